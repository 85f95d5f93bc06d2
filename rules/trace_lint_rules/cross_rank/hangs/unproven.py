"""Settles the calls that a dump marks as over without saying that they succeeded.

Up to torch 2.14 gloo marks a call that failed as it does one that finished, and nccl2 marks a
batch's sends and receives as it issues them. Such a call is still open if a peer never issued it.
Where that cannot be told, the rank may be waiting although its dump shows nothing pending.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from trace_lint import CallState
from trace_lint.toolkit.arrays import Ints, Mask, np
from trace_lint.toolkit.operations import DEFAULT_GROUP
from trace_lint_rules.cross_rank.hangs.dumps import Dump
from trace_lint_rules.cross_rank.hangs.job_state import MILLISECOND, JobState, Unseen
from trace_lint_rules.cross_rank.hangs.message_pairs import MessagePairs

#: DDP queues up to about this many buckets, which fail together. If more calls ended although a
#: member never made them, the job went on for whole steps.
_MAX_QUEUED = 32
#: Only so many of a rank's last messages are paired. One that a peer lacks is among the last.
_LAST_MESSAGES = 128


@dataclass
class Unproven:
    job: JobState
    dumps: dict[int, Dump]
    pairs: MessagePairs
    #: By rank, which of its launches are unfinished. ``settle`` adds to them.
    is_open: dict[int, Mask]
    _placed: dict[str, bool] = field(default_factory=dict)

    def settle(self) -> None:
        retiring = [d for d in self.dumps.values() if (d.launches.state == CallState.RETIRED).any()]
        if retiring:
            self._collectives(retiring)
            self._messages(retiring)
        for rank, dump in self.dumps.items():
            if dump.original and not len(dump.launches.state) and not dump.recording.is_whole:
                self.job.ranks[rank].unseen = Unseen.LOST
        # Messages in a group that has no collectives leave no sign at all.
        world = len(self.job.members[DEFAULT_GROUP])
        has_subgroups = any(d.recording.last_group_size != world for d in self.dumps.values())
        if self.job.hides_calls or (self.job.records_no_messages and has_subgroups):
            for state in self.job.ranks.values():
                state.unseen = Unseen.MESSAGE

    def _collectives(self, dumps: list[Dump]) -> None:
        issued_by_all = self.job.issued_by_all()
        ahead: dict[str, dict[Dump, Ints]] = defaultdict(dict)
        for dump in dumps:
            for group in dump.collectives.keys() & issued_by_all.keys():
                rows = dump.collectives[group]
                if len(rows := rows[dump.launches.seq[rows] > issued_by_all[group]]):
                    ahead[group][dump] = rows
        for calls in filter(_may_have_failed, ahead.values()):
            for dump, rows in calls.items():
                self.is_open[dump.rank][rows] |= dump.launches.state[rows] == CallState.RETIRED
        are_all_heard = not self.job.silent()
        all_whole = are_all_heard and all(dump.recording.is_whole for dump in self.dumps.values())
        for dump in dumps:
            if dump.launches.state[-1] == CallState.RETIRED and dump.launches.seq[-1] >= 0:
                self.job.failure_looks_finished |= dump.original is None
                if not self._all_are_placed(dump.group_of(-1), all_whole):
                    self.job.ranks[dump.rank].unseen = Unseen.FAILURE

    def _all_are_placed(self, group: str, all_whole: bool) -> bool:
        """Whether it is known of each member of a group how far it got in it."""
        job, members = self.job, self.job.members[group]
        if group not in self._placed:
            are_known = group not in job.inferred or (all_whole and len(members) > 1)
            reach = (rank in job.ranks and group in job.ranks[rank].reached for rank in members)
            self._placed[group] = are_known and group not in job.unnumbered and all(reach)
        return self._placed[group]

    def _messages(self, dumps: list[Dump]) -> None:
        #: By rank, the first row that it may be waiting in.
        stuck_from: dict[int, int] = {}
        #: By rank: the rows of its dump that answer another rank's row.
        answers: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        for dump in dumps:
            for row in self._last_messages(dump):
                for transfer in dump.launch(row).transfers:
                    end = self.pairs.other_end(dump, row, transfer)
                    peer = self.job.peer(dump.rank, dump.group_of(row), transfer)
                    is_silent = peer is not None and peer not in self.dumps
                    if end and end.row is not None:
                        answers[end.rank].append((end.row, dump.rank, row))
                    elif end or (is_silent and not dump.original and peer not in self.job.excused):
                        self.is_open[dump.rank][row] = True
                    else:
                        stuck_from.setdefault(dump.rank, row)
                        self.job.ranks[dump.rank].unseen = Unseen.BATCH
        for rank, is_open in self.is_open.items():
            if is_open.any():
                stuck_from[rank] = min(int(is_open.argmax()), stuck_from.get(rank, len(is_open)))
        # A message also waits if its other end is queued behind something that does.
        changed = list(stuck_from)
        for peer in changed:
            for answer, rank, row in answers[peer]:
                if answer > stuck_from[peer] and row < stuck_from.get(rank, row + 1):
                    stuck_from[rank] = row
                    self.job.ranks[rank].unseen = Unseen.BATCH
                    changed.append(rank)

    def _last_messages(self, dump: Dump) -> list[int]:
        """The rows of the retired messages that follow the last completed collective."""
        launches = dump.launches
        finished = np.flatnonzero((launches.state == CallState.COMPLETED) & (launches.seq >= 0))
        rows = np.flatnonzero((launches.state == CallState.RETIRED) & (launches.seq < 0))
        last: list[int] = rows[rows > finished.max(initial=-1)][-_LAST_MESSAGES:].tolist()
        return last


def _may_have_failed(ahead: dict[Dump, Ints]) -> bool:
    """Whether the calls that these ranks made ahead of the others may have failed.

    A rank can get through a broadcast without some members, but ends at its first other call,
    unless it had queued several alike, as DDP does. If it caught the error and went on, its next
    call came a timeout later.
    """
    ends = set()
    for dump, rows in ahead.items():
        launches = dump.launches
        if len(rows) > _MAX_QUEUED and not dump.original:
            return False
        needing_all = rows[np.logical_or.accumulate(launches.synchronizes[rows] > 0)].tolist()
        if dump.original or _has_run_out(dump, needing_all[:1]):
            return True
        if len({(call.op, call.site) for call in map(dump.launch, needing_all)}) > 1:
            return False
        ends.update(launches.seq[needing_all[-1:]].tolist())
    return len(ends) <= 1


def _has_run_out(dump: Dump, rows: list[int]) -> bool:
    """Whether the call after one of these came only when its time was up."""
    created, timeouts = dump.launches.created, dump.launches.timeout_ms
    pauses = ((row, int(np.diff(created[row : row + 2]).sum())) for row in rows)
    return any(0 < int(timeouts[row]) * MILLISECOND <= pause for row, pause in pauses)
