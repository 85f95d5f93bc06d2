"""Where flight-recorder dumps put each rank, and what they show of progress and mismatches."""

import pytest

from rules.sketched_hangs import (
    DONE,
    QUEUED,
    RETIRED,
    RUNNING,
    Issued,
    a_dump,
    call,
    recv,
    send,
)
from rules.sketched_runs import a_run
from trace_lint.model.flight import CallArguments, GroupCounters
from trace_lint_rules.cross_rank.hangs import dump_state, sequence_alignment
from trace_lint_rules.cross_rank.hangs.job_state import Launch
from trace_lint_rules.cross_rank.hangs.this_launch import chosen_dumps


def job_state(*files, **fields):
    run = a_run(*files, **fields)
    return dump_state.job_state(run, chosen_dumps(run).dumps)


def test_a_launch_has_its_rows_facts():
    launches = call(0, created=40), send(1, group="a"), call(7, QUEUED, "a", created=990)
    file = a_dump(0, *launches, taken=900, timeout_ms=3, sites={1: "train.py:9"})
    dump = chosen_dumps(a_run(file)).dumps[0]
    first, second, third = (each.arguments for each in launches)
    in_a = {"group": "a", "timeout": 3_000_000}
    assert [dump.launch(row) for row in range(3)] == [
        Launch(
            group="0",
            seq=0,
            arguments=first,
            record="record 100",
            created=40,
            waited=860,
            timeout=3_000_000,
        ),
        Launch(
            seq=None, arguments=second, record="record 101", started=True, site="train.py:9", **in_a
        ),
        Launch(seq=7, arguments=third, record="record 102", created=990, waited=0, **in_a),
    ]
    assert {name: list(rows) for name, rows in dump.collectives.items()} == {"0": [0], "a": [2]}


@pytest.mark.parametrize(
    ("launches", "current", "last", "unfinished"),
    [
        ([call(1), call(2), call(3)], None, 102, {}),
        ([call(1), call(2), call(3, QUEUED), call(4, QUEUED)], 102, 101, {"0": 3}),
        ([send(1, QUEUED), call(1, RUNNING), call(1, RUNNING, "a")], 101, None, {"0": 1, "a": 1}),
        ([call(1, QUEUED), send(1, DONE), recv(1, DONE)], 100, 102, {"0": 1}),
        ([call(2, RETIRED), call(3, RETIRED)], None, 101, {}),
        ([call(3, RETIRED), call(4, RETIRED), call(5, RETIRED)], 101, 100, {"0": 4}),
    ],
)
def test_a_ranks_state_while_its_peer_has_issued_three(launches, current, last, unfinished):
    state = job_state(a_dump(0, *launches), a_dump(1, call(3))).ranks[0]
    records = [launch and int(launch.record.split()[1]) for launch in (state.current, state.last)]
    assert records == [current, last]
    assert {group: launch.seq for group, launch in state.unfinished.items()} == unfinished


@pytest.mark.parametrize(
    ("writer", "reached"),
    [
        ({}, {"0": 8, "a": 4}),
        ({"counts_operations": True}, {"0": 8}),
        ({"hides_calls": True}, {"0": 8}),
    ],
)
def test_counters_say_how_far_a_rank_got_only_where_they_count_collectives(writer, reached):
    counters = {"0": GroupCounters(9, 9), "a": GroupCounters(4, 4), "p": GroupCounters(6, 6)}
    found = job_state(
        a_dump(0, call(2, group="a"), call(3, group="a"), members={"b": [0, 1]}, **writer),
        a_dump(1, call(8), is_whole=False, counters=counters),
        a_dump(2, send(0, DONE, "p")),
    )
    expected = [{"0": 0, "b": 0, "a": 3}, reached, {"0": 0}]
    assert [state.reached for state in found.ranks.values()] == expected


@pytest.mark.parametrize(("world", "size"), [(None, 6), (8, 8)])
def test_members_are_listed_or_else_inferred_and_silence_may_be_excused(world, size):
    damaged = a_dump(5, call(1))
    damaged.refused = 1
    found = job_state(
        a_dump(0, call(1, group="a"), call(1, group="b"), members={"a": [0, 4]}, world=world),
        a_dump(2, call(1), call(1, group="b"), unnumbered=["b"], descriptions={"b": "tp"}),
        damaged,
        expected_ranks=frozenset({0, 2, 3, 4, 5, 6, 9}),
    )
    assert found.members == {"0": range(size), "a": [0, 4], "b": [0, 2]}
    assert (found.inferred, found.unnumbered, found.descriptions) == ({"b"}, {"b"}, {"b": "tp"})
    assert found.excused == {1, 5, 7} & set(range(size))


def retired(count):
    return [call(seq, RETIRED) for seq in range(2, 2 + count)]


@pytest.mark.parametrize(
    ("ahead", "out_of_step"),
    [
        ([[call(2)]], [0, 1]),
        ([[call(2, op="broadcast")]], []),
        ([[call(2, RUNNING)]], []),
        ([retired(1)], []),
        ([retired(2)], []),
        ([retired(32)] * 3, []),
        ([retired(33)] * 2, [0, 1, 2]),
        ([retired(1), retired(3), retired(2)], [0, 1, 2, 3]),
        ([[*retired(1), call(3, RETIRED, op="barrier")]] * 2, [0, 1, 2]),
        ([retired(2), [*retired(1), call(3, QUEUED)]], []),
    ],
)
def test_calls_that_ended_without_a_member_are_progress_unless_they_may_have_failed(
    ahead, out_of_step
):
    files = [a_dump(rank, call(1), *more) for rank, more in enumerate([[], *ahead])]
    assert sorted(job_state(*files).out_of_step) == out_of_step


@pytest.mark.parametrize(("pause", "is_open"), [(5_999, False), (6_000, True)])
def test_a_call_failed_if_the_next_came_a_timeout_later(pause, is_open):
    calls = call(2, RETIRED, created=1), call(3, RETIRED, op="barrier", created=1 + pause * 10**6)
    found = job_state(a_dump(0, call(1)), a_dump(1, call(1), *calls, timeout_ms=6_000))
    assert bool(found.ranks[1].current) == is_open


@pytest.mark.parametrize(
    ("sent", "received", "out_of_step"),
    [(3, 4, [4, 6]), (3, 3, []), (3, 2, []), (0, 1, [4, 6]), (0, 0, [])],
)
def test_receiving_more_than_was_sent_is_progress(sent, received, out_of_step):
    found = job_state(
        a_dump(4, *[send(0, DONE, "p")] * sent, send(2, DONE, "p"), members={"p": [6, 4, 5]}),
        a_dump(5, call(1, RUNNING)),
        a_dump(6, *[recv(1, DONE, "p")] * received),
    )
    assert sorted(found.out_of_step) == out_of_step


@pytest.mark.parametrize(("sent", "is_delivered"), [(1, False), (2, True)])
def test_in_wrapped_dumps_messages_are_counted_from_the_last_common_collective(sent, is_delivered):
    wrapped = {"is_whole": False, "members": {"0": [0, 1, 2]}}
    found = job_state(
        a_dump(0, *[send(1, DONE)] * 5, call(7), *[send(1, DONE)] * sent, **wrapped),
        a_dump(1, call(6), recv(0, DONE), call(7), recv(0, DONE), recv(0), **wrapped),
    )
    assert bool(found.ranks[1].delivered) == is_delivered


def mismatched(*files):
    return sequence_alignment.find(job_state(*files), chosen_dumps(a_run(*files)).dumps)


def test_each_group_has_its_first_mismatch_wherever_the_dumps_begin():
    def sized(rank, first, sizes, in_a):
        calls = [call(seq, size=size) for seq, size in enumerate(sizes, first)]
        others = call(2, group="a", size=in_a), call(1, group="old", size=rank)
        return a_dump(rank, *others, *calls, call(20), unnumbered=["old"])

    found = mismatched(
        sized(0, 1, [1, 2, 3, 4, 5, 6], in_a=8),
        sized(1, 3, [3, 9, 5, 7], in_a=8),
        sized(2, 2, [2, 3, 4, 5, 6], in_a=9),
        sized(3, 5, [5, 6], in_a=9),
    )
    assert [
        (each.group, each.seq, [v.ranks for v in each.variants], each.culprits) for each in found
    ] == [
        ("0", 4, [[0, 2], [1]], [1]),
        ("a", 2, [[0, 1], [2, 3]], []),
    ]
    assert [launch.record[-3:] for launch in found[0].launches.values()] == ["105", "103", "104"]


def exchanges(members, expecting, *, dumped=None, listed=True):
    """Place i sends 10 i + j elements to place j, and j expects that or what ``expecting`` says."""
    places = range(len(members))
    for at in dumped or places:
        sent = tuple(10 * at + other for other in places)
        expected = tuple(expecting.get((other, at), 10 * other + at) for other in places)
        launch = Issued(1, RUNNING, "a", CallArguments("all_to_all", sent, expected))
        yield a_dump(members[at], launch, members={"a": members} if listed else None)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (exchanges([3, 5, 7], {}), []),
        (exchanges([3, 5, 7], {(2, 1): 99}), [([], (7, 5, 21, 99))]),
        (exchanges([3, 5, 7], {(2, 1): 0, (0, 1): 0}), [([5], (3, 5, 1, 0))]),
        (exchanges([3, 5, 7], {(2, 1): 99}, dumped=[0, 1]), []),
        (exchanges([3, 5, 7], {(2, 1): 99}, listed=False), []),
        (exchanges(range(300), {(299, 1): 5}, dumped=[1, 2, 299]), [([], (299, 1, 2991, 5))]),
    ],
)
def test_what_a_rank_sends_in_an_all_to_all_is_what_its_peer_must_expect(files, expected):
    assert [(each.culprits, each.splits[0]) for each in mismatched(*files)] == expected


@pytest.mark.parametrize(("peer", "members"), [(None, [0, 1]), (3, [0, 1]), (0, [0, 2])])
def test_receives_from_a_rank_that_cannot_be_placed_show_no_progress(peer, members):
    receiver = a_dump(1, *[recv(peer, DONE, "p")] * 3, call(1, RUNNING))
    assert not job_state(a_dump(0, members={"p": [*members, 9]}), receiver).out_of_step
