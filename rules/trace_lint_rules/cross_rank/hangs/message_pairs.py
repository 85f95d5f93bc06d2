"""Finds, for a send or a receive in one dump, its other end in the peer's."""

from __future__ import annotations

from bisect import bisect_right
from typing import NamedTuple

from trace_lint import CallState, Transfer
from trace_lint.toolkit.arrays import Ints, np
from trace_lint_rules.cross_rank.hangs.dumps import Dump
from trace_lint_rules.cross_rank.hangs.job_state import JobState

#: The row of an end that lies before the first that is counted.
_EARLIER = -1


class OtherEnd(NamedTuple):
    rank: int
    #: Its row in that rank's dump, or None if the rank has not issued it.
    row: int | None


class MessagePairs:
    """Messages have no common numbers, so the nth send to a peer is paired with its nth receive."""

    def __init__(self, job: JobState, dumps: dict[int, Dump]) -> None:
        self._job, self._dumps = job, dumps
        self._origins: dict[tuple[int, int], tuple[int, int] | None] = {}

    def other_end(self, dump: Dump, row: int, transfer: Transfer) -> OtherEnd | None:
        """None if the dumps cannot tell."""
        group = dump.group_of(row)
        rank = self._job.peer(dump.rank, group, transfer)
        peer = None if rank is None else self._dumps.get(rank)
        if peer is None or dump.rank not in self._job.members[group]:
            return None
        if (dump.rank, peer.rank) not in self._origins:
            self._origins[dump.rank, peer.rank] = self._origin(dump, peer)
        origin = self._origins[dump.rank, peer.rank]
        if origin is None or (group, not transfer.sends, None) in peer.channels:
            return None
        if row <= origin[0]:
            return OtherEnd(peer.rank, _EARLIER)
        place = self._job.members[group].index(dump.rank)
        ours = dump.channels[group, transfer.sends, transfer.peer]
        theirs = peer.channels.get((group, not transfer.sends, place), [])
        earlier = bisect_right(ours, row) - bisect_right(ours, origin[0]) - 1
        position = bisect_right(theirs, origin[1]) + earlier
        return OtherEnd(peer.rank, theirs[position] if position < len(theirs) else None)

    def is_delivered(self, dump: Dump, row: int, transfer: Transfer) -> bool:
        """Whether the peer has finished its end."""
        end = self.other_end(dump, row, transfer)
        if end is None or end.row is None or end.row == _EARLIER:
            return False
        peer = self._dumps[end.rank]
        return bool((peer.original or peer).launches.state[end.row] == CallState.COMPLETED)

    def _origin(self, ours: Dump, theirs: Dump) -> tuple[int, int] | None:
        """The rows to count from: the job's start, or the last collective that both got through."""
        if ours.recording.is_whole and theirs.recording.is_whole:
            return -1, -1
        origins = []
        for group in ours.collectives.keys() & theirs.collectives.keys() - self._job.unnumbered:
            rows = _got_through(ours, group), _got_through(theirs, group)
            numbers = ours.launches.seq[rows[0]], theirs.launches.seq[rows[1]]
            _, our_places, their_places = np.intersect1d(*numbers, return_indices=True)
            if len(our_places):
                origins.append((int(rows[0][our_places[-1]]), int(rows[1][their_places[-1]])))
        return max(origins, default=None)


def _got_through(dump: Dump, group: str) -> Ints:
    """The rows of the collectives that ended, and that no member can end alone."""
    rows, launches = dump.collectives[group], dump.launches
    return rows.compress(
        (launches.state[rows] >= CallState.RETIRED) & (launches.synchronizes[rows] > 0)
    )
