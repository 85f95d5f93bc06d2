"""Which waits are stalls, what the other ranks did meanwhile, and when a job has died."""

import pytest

from rules.sketched_runs import MILLISECOND, a_run, a_trace, ran, said, timed
from sketches import a_call, a_kernel
from trace_lint.model.faults import Fault
from trace_lint.model.summary import Group
from trace_lint_rules.checks.kineto.stalled_collective import stalled_collective
from trace_lint_rules.checks.ranks.aborted_run import aborted_run
from trace_lint_rules.cross_rank.stalls import stalls_in

SECOND = 10**9
CUT = {"faults": [Fault(kind="truncated", key="json", message="it ends early", count=1, places=[])]}


def test_long_waits_of_kernels_and_threads_come_in_order_of_time():
    gloo = {"backend": "gloo", "group": "g"}
    file = a_trace(
        0,
        a_call("broadcast", group="a", step=0, record=1, ts=1, dur=9 * SECOND),
        a_call("barrier", record=2, ts=2, dur=5, wait_ts=4000, wait_dur=2 * SECOND, **gloo),
        a_call("recv", record=3, step=4, ts=1500, dur=7 * SECOND, **gloo),
        a_call("send", record=4, ts=3, dur=2 * SECOND - 1, **gloo),
        kernels=[
            a_kernel(1, None, record=5, dur=3 * SECOND, op="reduce"),
            a_kernel(3, 0, record=6, dur=2 * SECOND),
            a_kernel(5, 0, record=7, dur=2 * SECOND - 1),
        ],
    )
    assert [(str(w), w.record, w.start, w.length) for w in stalls_in(file, 2)] == [
        ("reduce", 5, 1000, 3 * SECOND),
        ("recv of group g in step 4", 3, 1500, 7 * SECOND),
        ("broadcast of group a in step 0", 6, 3000, 2 * SECOND),
        ("barrier of group g", 2, 4000, 2 * SECOND),
    ]


def stalls(*files):
    return list(stalled_collective.check(a_run(*files), seconds=2))


def test_each_member_is_accounted_for_on_a_common_clock():
    def member(rank, *later, base=0, **fields):
        return timed(rank, ran(10, 1), *later, base_time=base * MILLISECOND, **fields)

    group = Group("0", 8, list(range(300, 308)))
    (found,) = stalls(
        member(300, ran(100, 4000), ran(5000, 3000, group="1"), base=700, groups=[group]),
        member(301, ran(2800, 1)),
        member(302, ran(2001, 1), base=800),
        member(303, ran(4700, 1)),
        member(304),
        member(305, **CUT),
        member(307, ran(20, 1)),
        member(308),
    )
    assert found.message == (
        "rank 300 waited 4 s for ranks 302-304 in all_reduce of group 0 in step 1"
    )
    assert found.cause == (
        "late: ranks 302-303, by up to 3.9 s; never reached by rank 304; the trace is cut before it"
        " on rank 305; no trace for rank 306"
    )
    assert (found.record, found.culprits) == ("event 51", [302, 303, 304])
    assert found.interval == (100 * MILLISECOND, 4100 * MILLISECOND)
    assert found.about == ["all_reduce in group 0", "all_reduce in group 1"]


def test_a_rank_that_waited_elsewhere_is_late_and_not_to_blame():
    first, second = stalls(
        timed(0, ran(0, 4000, group="a"), groups=[Group("a", 2, [0, 1])]),
        timed(1, ran(0, 3000, group="b"), ran(3000, 1, group="a")),
        timed(2, ran(2900, 1, group="b"), groups=[Group("b", 2, [1, 2])]),
    )
    assert first.message.endswith("as rank 1 waited in another collective")
    assert (first.cause, first.culprits) == ("late: rank 1, by up to 3 s", [])
    assert (second.cause, second.culprits) == ("late: rank 2, by up to 2.9 s", [2])


@pytest.mark.parametrize(
    ("op", "fields", "cause"),
    [
        ("all_reduce", {}, "every traced rank entered it in time"),
        (
            "all_reduce",
            {"world_size": 3},
            "every traced rank entered it in time; no trace for rank 2",
        ),
        ("all_reduce", {"is_merged": True}, None),
        ("send", {}, None),
    ],
)
def test_an_unlisted_group_is_everyone(op, fields, cause):
    (found,) = stalls(timed(0, ran(0, 4000, op)), timed(1, ran(5, 1, op), **fields))
    assert (found.cause, found.culprits) == (cause, [])


def died(*files):
    return said(aborted_run, a_run(*files), seconds=2)


def host(rank, *ops, **fields):
    return a_trace(rank, *map(a_call, ops), stage="host", **fields)


@pytest.mark.parametrize(
    ("ops", "last"),
    [
        (["barrier"], " after barrier, its collective 1"),
        (["barrier", "recv", "recv", "reduce"], " after reduce, its collective 4"),
        ([], ""),
        (["reduce"], None),
        (["barrier", "reduce", "gather"], None),
    ],
)
def test_a_cut_host_et_stops_early_if_it_is_the_beginning_of_another(ops, last):
    found = died(host(0, "barrier", "send", "reduce", "gather"), host(1, *ops, **CUT))
    signs = f"rank 1 stops early{last}; 1 file is cut short (host-1.json)"
    assert found == ([] if last is None else [f"rank 1 stopped first, and the job died: {signs}"])


def test_one_sign_is_no_death_and_two_are():
    start = ran(0, 1)
    longer, shorter = timed(0, start, ran(9, 5000)), timed(1, start, ran(9, 3000))
    assert died(longer, shorter) == []
    assert died(timed(0, start, start), timed(1, start)) == []
    assert died(timed(0, start), timed(1, start, **CUT)) == []
    assert died(longer, shorter, timed(2, start)) == [
        "rank 2 stopped first, and the job died: ranks 0-1 waited up to 5 s in all_reduce of"
        " group 0 in step 1; rank 2 stops early after all_reduce, its collective 1"
    ]
    assert died(shorter, timed(2, start, **CUT)) == [
        "the job died: rank 1 waited 3 s in all_reduce of group 0 in step 1;"
        " 1 file is cut short (kineto-2.json)"
    ]


def test_a_rank_with_only_a_host_et_is_untraced():
    (found,) = stalls(timed(0, ran(0, 4000), world_size=3), timed(1, ran(5, 1)), host(2))
    assert found.cause == "every traced rank entered it in time; no trace for rank 2"


@pytest.mark.parametrize(("group", "deaths"), [("1", 1), (None, 0)])
def test_a_rank_has_not_stopped_early_if_a_call_without_a_group_may_be_the_missing_one(
    group, deaths
):
    start = ran(0, 1, backend="gloo")
    stalled = timed(0, start, ran(9, 5000, backend="gloo"))
    assert len(died(stalled, timed(1, start, ran(9, 1, backend="gloo", group=group)))) == deaths
