"""Decides which unfinished calls belong to a job that was still running when it was dumped.

A call counts as such only on evidence about the call itself, or about the ranks that take part in
it. What other groups did meanwhile says nothing of it.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from trace_lint.text import duration
from trace_lint_rules.cross_rank.hangs.job_state import SECOND
from trace_lint_rules.cross_rank.hangs.waits import BlockedCall, WaitGraph, reach

#: A sound job's ranks wait for each other all the time, but rarely this long.
BRIEF_WAIT = 5 * SECOND


class SignOfLife(NamedTuple):
    words: str
    #: Whether the call is known to be young. Otherwise the job moved, and may have hung since.
    is_proof: bool


def moving_calls(waits: WaitGraph) -> dict[BlockedCall, SignOfLife]:
    job = waits.job
    if job.from_logs:
        return {}
    timed_out = [call for call in waits.blocked_calls if _has_timed_out(waits, call)]
    stuck = reach(timed_out, waits.ahead)
    moving = {}
    for call in (call for call in waits.blocked_calls if call not in stuck):
        waited = [launch.waited for launch in waits.launches(call) if launch.waited is not None]
        if waited and max(waited) < BRIEF_WAIT:
            moving[call] = SignOfLife(f"a call had waited only {duration(max(waited))}", True)
        elif ranks := job.out_of_step.keys() & {*call.ranks, *call.lacks}:
            group = job.name_group(job.out_of_step[min(ranks)])
            words = f"some dumps show calls of {group} as finished that others lack"
            moving[call] = SignOfLife(words, False)
    _spread(moving, waits, stuck)
    if _are_one_call_apart(waits):
        # That is also how a job ends that has lost a rank, so it excuses no other absence.
        stopped = set(waits.ends) - waits.overtaken.keys()
        stuck |= dict.fromkeys((call for rank in stopped for call in waits.waiting_for[rank]), 0)
        sign = SignOfLife("calls that are unfinished in some dumps are finished in others", False)
        behind = (call for rank in waits.overtaken for call in waits.waiting_for.get(rank, ()))
        moving = dict.fromkeys((call for call in behind if call not in stuck), sign) | moving
        _spread(moving, waits, stuck)
    return moving


def _has_timed_out(waits: WaitGraph, call: BlockedCall) -> bool:
    return any(launch.timed_out for launch in waits.launches(call))


def _spread(
    moving: dict[BlockedCall, SignOfLife], waits: WaitGraph, stuck: Container[BlockedCall]
) -> None:
    """Add the calls that wait for a rank in one of these."""
    queue = sorted(moving, key=lambda call: not moving[call].is_proof)
    for call in queue:
        for other in waits.behind(call):
            if other not in moving and other not in stuck:
                moving[other] = moving[call]
                queue.append(other)


def _are_one_call_apart(waits: WaitGraph) -> bool:
    """Whether ranks that are still in a call which their peers have left were only dumped sooner.

    One GPU can fail in a collective that its peers finish, but half of a job's rarely do at once.
    """
    job, overtaken = waits.job, len(waits.overtaken)
    are_many = overtaken > 1 and overtaken >= len(job.ranks) / 2
    return are_many and not (job.timed_out or job.on_threads)
