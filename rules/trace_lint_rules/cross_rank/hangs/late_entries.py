"""Finds a call that a rank entered only after the others' timeout, and winds the dumps back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from trace_lint import CallState
from trace_lint.toolkit.arrays import np
from trace_lint_rules.cross_rank.hangs.dumps import Dump
from trace_lint_rules.cross_rank.hangs.job_state import MILLISECOND

#: How many of a group's last collectives are looked at. A job ends at a timeout, but DDP may have
#: queued half as many behind it. The earlier half shows how the ranks' clocks differ.
_LAST_CALLS = 64


class _Timeout(NamedTuple):
    #: When it struck, on the clock of most members, and how far each one's clock is ahead of that.
    moment: int
    clocks: dict[int, int]


def at_first_timeout(dumps: dict[int, Dump]) -> dict[int, Dump]:
    """The dumps as they were when ranks first gave up on a late one, or else as they are."""
    first = min(_timeouts(dumps), key=lambda timeout: timeout.moment, default=None)
    if first is None:
        return dumps
    return {
        rank: dump.until(first.moment + first.clocks.get(rank, 0)) for rank, dump in dumps.items()
    }


def _timeouts(dumps: dict[int, Dump]) -> Iterator[_Timeout]:
    holders = defaultdict(list)
    for dump in dumps.values():
        for group in dump.collectives.keys() - dump.recording.unnumbered:
            holders[group].append(dump)
    for group, holding in holders.items():
        ends = (dump.launches.state[dump.collectives[group][-1]] for dump in holding)
        is_in_doubt = len(holding) > 1 and min(ends) < CallState.COMPLETED
        if is_in_doubt and (timeout := _timeout_in(group, holding)):
            yield timeout


def _timeout_in(group: str, dumps: list[Dump]) -> _Timeout | None:
    numbers = [dump.launches.seq[dump.collectives[group]] for dump in dumps]
    first, last = max(seqs[0] for seqs in numbers), min(seqs[-1] for seqs in numbers)
    rows = [
        dump.collectives[group][(first <= seqs) & (seqs <= last)][-_LAST_CALLS:]
        for dump, seqs in zip(dumps, numbers, strict=True)
    ]
    if len(set(map(len, rows))) > 1 or len(rows[0]) < 2:
        return None
    # A row for each rank, and a column for each collective.
    entered, timeout_ms, state = (
        np.array([getattr(dump.launches, name)[r] for dump, r in zip(dumps, rows, strict=True)])
        for name in ("created", "timeout_ms", "state")
    )
    timeout = timeout_ms.max(axis=0).astype(float) * MILLISECOND
    if not (entered.all() and timeout.all()):
        return None
    behind = entered - np.sort(entered, axis=0)[(len(dumps) - 1) // 2]
    # The least of the earlier lags, since a rank that is late for one call is late for the next.
    earlier = behind[:, : entered.shape[1] // 2]
    clocks = earlier[np.arange(len(dumps)), np.abs(earlier).argmin(axis=1)]
    corrected = entered - clocks[:, np.newaxis]
    is_late = np.ptp(corrected, axis=0) > timeout
    # A lag that is less than a timeout may be a wait, and no error of a clock.
    is_late &= (np.ptp(entered, axis=0) > timeout) | (np.ptp(clocks) > timeout)
    failed = np.flatnonzero(is_late & (state.max(axis=0) < CallState.COMPLETED))
    if not len(failed):
        return None
    moment = int(corrected[:, failed[0]].min()) + int(timeout[failed[0]])
    return _Timeout(moment, dict(zip((dump.rank for dump in dumps), clocks.tolist(), strict=True)))
