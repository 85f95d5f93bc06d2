"""Who waits for whom in small sets of dumps, and what is taken for the cause."""

import random

import pytest

from rules.sketched_hangs import (
    DONE,
    QUEUED,
    RETIRED,
    RUNNING,
    SECOND,
    a_dump,
    a_log,
    batch,
    call,
    recv,
    send,
    timeout,
)
from rules.sketched_runs import a_run
from trace_lint_rules.cross_rank.hangs.verdict import verdict_on
from trace_lint_rules.cross_rank.hangs.waits import reach

#: Rank 0 of a case is this one, since Python keeps one object for each smaller number.
FIRST = 300
TIMED_OUT = {"taken": 700 * SECOND, "timeout_ms": 600_000}


def judged(*launches, groups=None, **fields):
    """The verdict on one list of launches for each rank, or None for a rank without a dump."""
    listed = {"0": range(len(launches))} | (groups or {})
    members = {name: [FIRST + rank for rank in own] for name, own in listed.items()}
    files = [
        a_dump(FIRST + at, *own, members=members, **fields)
        for at, own in enumerate(launches)
        if own is not None
    ]
    return verdict_on(a_run(*files))


def short(ranks):
    return sorted(rank - FIRST for rank in ranks)


def blocked_calls(verdict):
    return [(short(blocked.ranks), short(blocked.lacks)) for blocked in verdict.waits.blocked_calls]


def rooted(seq, state=DONE):
    return call(seq, state, op="broadcast")


@pytest.mark.parametrize(
    ("launches", "overtaken"),
    [
        ([[call(5, RUNNING)], [call(4)], [call(5)]], [0]),
        ([[call(5, RUNNING)], [call(6, RUNNING)], [call(3)]], [0]),
        ([[call(5, RUNNING)], [call(4)], [call(5, RUNNING)]], []),
        ([[rooted(5, RUNNING)], [rooted(5)], [rooted(7)]], [0]),
        ([[rooted(5, RUNNING)], [rooted(5)]], [0]),
        ([[rooted(5, RUNNING)], [rooted(5)], [rooted(4)]], []),
        ([[rooted(5, RUNNING)], [rooted(5)], None], []),
        ([[rooted(1, RUNNING)], [rooted(1)], []], []),
        ([[rooted(1, RUNNING)], None], []),
        ([[rooted(0, RUNNING)], None], []),
        ([[rooted(1, RUNNING)]], []),
    ],
)
def test_one_peer_proves_that_a_collective_is_over_and_a_rooted_one_takes_all(launches, overtaken):
    assert short(judged(*launches).waits.overtaken) == overtaken


@pytest.mark.parametrize(("received", "lacks"), [(2, [2]), (3, [2]), (4, None)])
def test_a_send_is_over_once_the_peer_has_finished_more_receives(received, lacks):
    sends = [*[send(0, DONE, "p")] * 3, send(0, group="p")]
    found = judged([], sends, [recv(1, DONE, "p")] * received, groups={"p": [2, 1]})
    assert blocked_calls(found) == ([([1], lacks)] if lacks else [])
    assert short(found.waits.overtaken) == ([] if lacks else [1])


@pytest.mark.parametrize(
    ("launches", "expected", "unstarted"),
    [
        ([[call(5, RUNNING)], [call(4)], [call(5, RUNNING)], None], [([0, 2], [1, 3])], []),
        ([[call(5, RUNNING)], [call(5, QUEUED)]], [([0], [1])], [1]),
        ([[call(5, QUEUED)], [call(5, QUEUED)]], [([0, 1], [])], []),
        ([[rooted(5, RUNNING)], [rooted(5)], [rooted(6)], [rooted(4)]], [([0], [3])], []),
        ([[send(1)], [recv(0)]], [([0], []), ([1], [])], []),
        ([[send(1)], [recv(None)]], [([0], []), ([1], [])], []),
        ([[send(1)], [send(0)]], [([0], [1]), ([1], [0])], []),
        ([[send(1)], [recv(2)], []], [([0], [1]), ([1], [2])], []),
        ([[send(1)], [recv(0, QUEUED)]], [([0], [1])], [1]),
        ([[send(1, QUEUED)], [recv(0, QUEUED)]], [([0], []), ([1], [])], []),
        ([[batch(send(1), recv(2), send(3))], [recv(0)], [], []], [([0], [2, 3]), ([1], [])], []),
        ([[send(1)], [recv(0, group="p")]], [([0], [1]), ([1], [])], []),
    ],
)
def test_what_each_blocked_call_lacks(launches, expected, unstarted):
    found = judged(*launches, is_whole=False)
    assert (blocked_calls(found), short(found.waits.unstarted)) == (expected, unstarted)


def test_in_a_group_without_common_numbers_all_who_wait_are_in_one_call():
    found = judged([call(5, RUNNING)], [call(9, RUNNING)], [call(12)], unnumbered=["0"])
    assert (blocked_calls(found), short(found.absent)) == ([([0, 1], [2])], [2])


@pytest.mark.parametrize(
    ("sending", "unequal"),
    [
        (send(1, size=1000), []),
        (send(1, size=999), [(0, 1, 999, 1000)]),
        (batch(recv(1), send(2), send(1, size=1001)), [(0, 1, 1001, 1000)]),
        (batch(send(1, size=999), send(1, size=1000)), []),
    ],
)
def test_a_blocked_send_and_its_receive_may_differ_in_size(sending, unequal):
    found = judged([sending], [recv(0, size=1000)], [], is_whole=False).waits.unequal_messages()
    assert [(rank - FIRST, peer - FIRST, *sizes) for rank, peer, *sizes in found] == unequal


def distances(start, peers):
    found, front = {}, {start}
    for hops in range(len(peers)):
        found |= dict.fromkeys(front, hops)
        front = {peer for rank in front for peer in peers[rank] if peers[peer]} - found.keys()
    return found


def test_circles_and_distances_in_random_graphs_of_receives():
    for seed in range(60):
        pick, ranks = random.Random(seed), set(range(7))
        peers = [pick.sample(sorted(ranks - {r}), pick.choice([0, 1, 1, 1, 1, 2])) for r in ranks]
        launches = [[batch(*map(recv, own))] if own else [] for own in peers]
        waits = judged(*launches, is_whole=False).waits
        onward = {rank: distances(rank, peers) for rank in ranks if peers[rank]}
        for rank, expected in onward.items():
            found = reach([waits.blocked_in[FIRST + rank]], waits.ahead)
            assert {
                blocked.ranks[0] - FIRST: hops for blocked, hops in found.items()
            } == expected, seed
        closed = {
            tuple(sorted(own))
            for rank, own in onward.items()
            if len(own) > 1 and all(rank in onward[other] for other in own)
        }
        circles = [
            tuple(short(blocked.ranks[0] for blocked in circle)) for circle in waits.circles()
        ]
        assert sorted(circles) == sorted(closed), seed
        assert short(waits.ends) == sorted({p for own in peers for p in own if not peers[p]}), seed


def cause(verdict):
    found = {
        "running": next((sign.words for sign in verdict.moving.values()), None),
        "absent": short(verdict.absent),
        "circles": [short(r for blocked in own for r in blocked.ranks) for own in verdict.circles],
        "hung": [short(blocked.ranks) for blocked in verdict.hung],
    }
    return {name: value for name, value in found.items() if value}


IN_5, PAST_5, BEFORE_5 = [call(5, RUNNING)], [call(5)], [call(4)]
IN_6 = [call(6, RUNNING)]
EXPIRED = [call(5, RUNNING, created=SECOND)]
OUT_OF_STEP = {"running": "calls that are unfinished in some dumps are finished in others"}


@pytest.mark.parametrize(
    ("launches", "fields", "expected"),
    [
        ([IN_5, IN_5], {}, {"hung": [[0, 1]]}),
        ([IN_5, BEFORE_5, None, IN_5], {}, {"absent": [1]}),
        # Ranks without a dump are to blame if there is one, or if more ranks have a dump.
        ([IN_5, None], {}, {"absent": [1]}),
        ([IN_5, None, None], {}, {"hung": [[0]]}),
        ([IN_5] * 2 + [None] * 2, {}, {"hung": [[0, 1]]}),
        ([IN_5] * 3 + [None] * 2, {}, {"absent": [3, 4]}),
        # Some are still in a collective that others have left.
        ([IN_5, PAST_5], {}, {}),
        ([IN_5] * 3 + [IN_6] * 3, {}, OUT_OF_STEP),
        ([IN_5] * 3 + [IN_6] * 4, {}, {"absent": [0, 1, 2]}),
        ([IN_5, PAST_5 + IN_6, PAST_5 + IN_6], {"backend": "gloo"}, {"absent": [0]}),
        ([IN_5, IN_6], {}, {"absent": [0]}),
        # If a member died in it, the others may have failed there or not.
        ([IN_5, IN_6, IN_6, None], {}, {"absent": [3]}),
        ([EXPIRED] * 3 + [[call(6, RUNNING)]] * 3, TIMED_OUT, {"absent": [0, 1, 2]}),
        ([EXPIRED] * 3 + [[call(6, RUNNING)]] * 2, TIMED_OUT, {"hung": [[0, 1, 2]]}),
        ([EXPIRED, [call(6, RUNNING)], EXPIRED, [call(6)]], TIMED_OUT, {"hung": [[0, 2]]}),
        # Waits at a mismatch or after it are its effect, and earlier ones are not.
        ([IN_5, [call(5, RUNNING, size=9)], BEFORE_5], {}, {}),
        ([[call(4, size=9), *IN_5], BEFORE_5], {}, {}),
        (
            [[*IN_5, call(6, QUEUED)], [*IN_5, call(6, QUEUED, size=9)], BEFORE_5],
            {},
            {"absent": [2]},
        ),
        # Of two that wait for each other's message, one alone may have missed a collective.
        ([[*BEFORE_5, recv(1)], [recv(0), call(5, QUEUED)]], {}, {"circles": [[0, 1]]}),
        ([[*BEFORE_5, recv(1)], [recv(2), call(5, QUEUED)], IN_5], {}, {"absent": [0]}),
        ([[*BEFORE_5, recv(1)], [*BEFORE_5, recv(2)], IN_5], {}, {"circles": [[0, 1, 2]]}),
        ([[*BEFORE_5, recv(1)], IN_5], {}, {"circles": [[0, 1]]}),
        ([[recv(1)], [recv(2), call(5, QUEUED)], IN_5], {}, {"circles": [[0, 1, 2]]}),
        ([[send(1)], [recv(0)]], {}, {"hung": [[0], [1]]}),
        ([[send(1)], [recv(0, size=9)]], {}, {}),
    ],
)
def test_the_cause(launches, fields, expected):
    assert cause(judged(*launches, is_whole=False, **fields)) == expected


@pytest.mark.parametrize(
    ("longest", "expected"),
    [(4.9, {"running": "a call had waited only 4.9 s"}), (5, {"hung": [[0, 1, 2]]})],
)
def test_a_job_is_running_while_its_longest_wait_is_brief(longest, expected):
    created = [9 * SECOND, round((10 - longest) * SECOND), 0]
    launches = [[call(5, RUNNING, created=time)] for time in created]
    assert cause(judged(*launches, taken=10 * SECOND)) == expected


GIVEN_UP = [call(5, RETIRED)]


@pytest.mark.parametrize(
    ("launches", "may_hide"),
    [
        ([GIVEN_UP, None], True),
        ([PAST_5, None], False),
        ([GIVEN_UP, GIVEN_UP], False),
        ([IN_5, None], False),
        ([GIVEN_UP, [call(4, RETIRED)], None], False),
        ([GIVEN_UP, [call(5, RETIRED, size=9)], None], False),
    ],
)
def test_only_a_call_without_a_sign_of_success_can_hide_a_dead_rank(launches, may_hide):
    assert judged(*launches, backend="gloo").may_hide_failure == may_hide


@pytest.mark.parametrize(
    ("fields", "expected_ranks", "absent"),
    [
        ({}, None, [3, 4]),
        ({"stuck": {4: 9}}, None, [4]),
        ({"folded": True}, None, []),
        ({}, frozenset({0, 1, 2, 4}), []),
        ({"highest_rank": 5}, None, []),
        ({"signals": {3: (4, 4)}}, None, [3]),
        ({"signals": {3: (5, 4)}}, None, [4]),
    ],
)
def test_silence_in_a_log_tells_unless_something_explains_it(fields, expected_ranks, absent):
    log = a_log(*map(timeout, range(3)), **{"highest_rank": 4} | fields)
    assert verdict_on(a_run(shared=[log], expected_ranks=expected_ranks)).absent == absent


def test_of_several_overtaken_launches_that_of_the_lowest_rank_hung():
    earlier = [call(4, RUNNING, created=SECOND)]
    found = judged(EXPIRED, earlier, EXPIRED, [call(6)], is_whole=False, **TIMED_OUT)
    assert cause(found) == {"hung": [[0, 2]]}


@pytest.mark.parametrize(("group", "is_unknown"), [("0", False), ("a", True)])
def test_a_signal_tells_only_of_the_default_group(group, is_unknown):
    signals = {1: (4, 4)}
    log = a_log(timeout(0, group=group), timeout(2, group=group), signals=signals)
    waits = verdict_on(a_run(shared=[log])).waits
    assert (waits.ends, waits.is_unknown(1)) == ([1], is_unknown)
