"""Decides which unfinished calls belong to a job that was still running when it was dumped.

A call counts as such only on evidence about the call itself, or about the ranks that take part in
it. What other groups did meanwhile says nothing of it.
"""

from __future__ import annotations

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
    lively = _lively_ranks(waits)
    moving = {}
    for call in (call for call in waits.blocked_calls if call not in stuck):
        waited = [launch.waited for launch in waits.launches(call) if launch.waited is not None]
        if waited and max(waited) < BRIEF_WAIT:
            moving[call] = SignOfLife(f"a call had waited only {duration(max(waited))}", True)
        elif ranks := lively.keys() & {*call.ranks, *call.lacks}:
            moving[call] = SignOfLife(lively[min(ranks)], False)
    queue = sorted(moving, key=lambda call: not moving[call].is_proof)
    for call in queue:
        for other in waits.behind(call):
            if other not in moving and other not in stuck:
                moving[other] = moving[call]
                queue.append(other)
    return moving


def _has_timed_out(waits: WaitGraph, call: BlockedCall) -> bool:
    return any(launch.timed_out for launch in waits.launches(call))


def _lively_ranks(waits: WaitGraph) -> dict[int, str]:
    """The ranks that went on while the dumps were being taken, and what shows it."""
    job, overtaken = waits.job, waits.overtaken
    lively = {
        rank: f"some dumps show calls of {job.name_group(group)} as finished that others lack"
        for rank, group in job.out_of_step.items()
    }
    # One GPU can fail in a collective that its peers finish, but half of a job's rarely do at once,
    # and a library on threads has no GPU to fail.
    are_many = len(overtaken) > 1 and len(overtaken) >= len(job.ranks) / 2
    if (are_many or job.on_threads) and not job.timed_out:
        words = "calls that are unfinished in some dumps are finished in others"
        lively = dict.fromkeys(overtaken, words) | lively
    return lively
