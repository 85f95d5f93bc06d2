"""Winds dumps back to a timeout that a rank slept through, so that they show it absent.

A rank that comes after the others' timeout still makes the call, and then every dump holds it.
What shows the fault is a pause in that rank's entries, across the moment when the others gave up.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator

from trace_lint import CallState
from trace_lint.toolkit.arrays import Floats, np
from trace_lint_rules.cross_rank.hangs.dumps import Dump, by_group
from trace_lint_rules.cross_rank.hangs.job_state import MILLISECOND

#: A job ends at a timeout, so the call that failed is among a rank's last. DDP queues the most.
_LAST_CALLS = 32
#: Each moment that is tried costs a whole analysis. The first is nearly always the right one.
_ATTEMPTS = 3


class _Pauses:
    """Tells how long the longest pause is that goes on at a moment, whichever rank made it."""

    def __init__(self, spans: list[list[int]]) -> None:
        changes = sorted({moment for span in spans for moment in span})
        ahead, longest = sorted(spans, reverse=True), []
        begun: list[tuple[int, int]] = []
        for moment in changes:
            while ahead and ahead[-1][0] <= moment:
                start, end = ahead.pop()
                heapq.heappush(begun, (start - end, end))
            while begun and begun[0][1] <= moment:
                heapq.heappop(begun)
            longest.append(-begun[0][0] if begun else 0)
        self._changes, self._longest = np.array(changes, float), np.array([0, *longest], float)

    def longest_at(self, moments: Floats) -> Floats:
        return self._longest[self._changes.searchsorted(moments, side="right")]


def at_timeouts(dumps: dict[int, Dump]) -> Iterator[dict[int, Dump]]:
    """The dumps as of each moment at which ranks may have given up on one that had paused."""
    waiting = [d for d in dumps.values() if (d.launches.state[-1:] < CallState.COMPLETED).any()]
    timeouts = [int(dump.launches.timeout_ms.min()) * MILLISECOND for dump in waiting]
    shortest = min(filter(None, timeouts), default=0)
    pauses = {
        rank: np.flatnonzero(np.diff(dump.launches.created) > shortest)[-1:]
        for rank, dump in (dumps.items() if shortest else ())
    }
    paused = {rank: int(rows[0]) for rank, rows in pauses.items() if len(rows)}
    if not paused:
        return
    estimated = _clocks(dumps, shortest)
    for clocks in (estimated, {}) if estimated else ({},):
        spans = _Pauses(
            [
                (dumps[r].launches.created[row : row + 2] - clocks.get(r, 0)).tolist()
                for r, row in paused.items()
            ]
        )
        moments = {_gave_up(dump, clocks.get(dump.rank, 0), spans) for dump in waiting}
        for moment in sorted(filter(None, moments))[:_ATTEMPTS]:
            yield {rank: _until(dump, moment + clocks.get(rank, 0)) for rank, dump in dumps.items()}


def _gave_up(dump: Dump, clock: int, pauses: _Pauses) -> int | None:
    """When one of a rank's last calls ran out of time, if another rank was then in a pause."""
    launches = dump.launches
    rows = np.flatnonzero(launches.state < CallState.RETIRED)[:1]
    if not len(rows):
        rows = np.arange(len(launches.state))[-_LAST_CALLS:]
        rows = rows[launches.state[rows] == CallState.RETIRED]
    timeouts = launches.timeout_ms[rows].astype(float) * MILLISECOND
    deadlines = launches.created[rows] - clock + timeouts
    # If this rank paused about as long, so did the job, and only the two clocks differ.
    shared = np.diff(launches.created[max(rows[0] - 1, 0) : rows[-1] + 1]).max(initial=0)
    missed = pauses.longest_at(deadlines) - shared > timeouts
    # Earlier calls may have been answered in time, which winding back to this one shows.
    found = rows[missed & (timeouts > 0)]
    if not len(found):
        return None
    return (
        int(launches.created[found[-1]]) - clock + int(launches.timeout_ms[found[-1]]) * MILLISECOND
    )


def _until(dump: Dump, moment: int) -> Dump:
    """A rank whose first call of all lies later has a wrong clock, and is not cut."""
    created = dump.launches.created
    is_all_later = dump.recording.is_whole and len(created) > 1 and created[0] > moment
    return dump.until(int(created[-1]) if is_all_later else moment)


def _clocks(dumps: dict[int, Dump], timeout: int) -> dict[int, int]:
    """By how much ranks' clocks are ahead, where no wait could explain that they differ."""
    unnumbered = (group for dump in dumps.values() for group in dump.recording.unnumbered)
    holders = by_group(dumps.values(), unnumbered)
    clocks: dict[int, int] = {}
    for group, holding in sorted(holders.items(), key=lambda item: (-len(item[1]), item[0])):
        known = next((dump for dump in holding if dump.rank in clocks), holding[0])
        clocks.setdefault(known.rank, 0)
        for dump in (dump for dump in holding if dump.rank not in clocks):
            ours, theirs = dump.collectives[group], known.collectives[group]
            numbers = dump.launches.seq[ours], known.launches.seq[theirs]
            _, here, there = np.intersect1d(*numbers, return_indices=True)
            if len(here) > 1:
                lags = dump.launches.created[ours[here]] - known.launches.created[theirs[there]]
                # The last calls may be the late ones, and a wait only adds to a lag.
                lag = int(min(lags[: max(2, len(lags) // 2)], key=abs))
                clocks[dump.rank] = clocks[known.rank] + (lag if abs(lag) > timeout / 2 else 0)
    return {rank: clock for rank, clock in clocks.items() if clock}
