"""Measures what a hang or an abort leaves in the traces: long waits, and ranks that end early."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from trace_lint import Run, Summary
from trace_lint.text import duration, name_ranks
from trace_lint.toolkit.arrays import rows_where
from trace_lint.toolkit.operations import PAIRWISE
from trace_lint_rules.cross_rank.comparable_files import comparable_files, is_graph
from trace_lint_rules.cross_rank.member_calls import is_conclusive, members_by_group
from trace_lint_rules.cross_rank.occurrences import occurrences

#: Half of NCCL's default timeout.
STALL_SECONDS = 300
#: A rank that arrives after this share of a wait has passed is the reason for most of it.
_LATE_SHARE = 0.5


class Stall(NamedTuple):
    file: Summary
    op: str
    group: str | None
    step: int | None
    record: int
    start: int
    length: int

    @property
    def subject(self) -> str:
        return f"{self.op} in group {self.group}" if self.group else self.op

    def __str__(self) -> str:
        group = f" of group {self.group}" if self.group else ""
        return self.op + group + ("" if self.step is None else f" in step {self.step}")


def stalls_in(file: Summary, seconds: float) -> list[Stall]:
    """The collectives that took at least this long, in order of time."""
    least, found = seconds * 1e9, []
    for kernel in file.kernels.where(file.kernels.numbers("dur") >= least):
        call = None if kernel.call is None else file.calls[kernel.call]
        op, group, step = (
            (call.op, call.group, call.step) if call else (kernel.op, kernel.group, None)
        )
        found.append(Stall(file, op, group, step, kernel.record, kernel.ts or 0, kernel.dur))
    # A library without kernels waits on the host.
    starts, lengths = file.calls.host_waits
    for row in rows_where(~file.calls.runs_kernels & (lengths >= least)).tolist():
        call, start, length = file.calls[row], int(starts[row]), int(lengths[row])
        found.append(Stall(file, call.op, call.group, call.step, call.record, start, length))
    return sorted(found, key=lambda stall: stall.start)


@dataclass
class Attendance:
    """What the members of a group did about a collective that one of them waited in."""

    late: dict[int, int] = field(default_factory=dict)  #: the delay, by rank
    absent: list[int] = field(default_factory=list)
    cut: list[int] = field(default_factory=list)
    untraced: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        said = []
        if self.late:
            longest = duration(max(self.late.values()))
            said.append(f"late: {name_ranks(self.late)}, by up to {longest}")
        if self.absent:
            said.append(f"never reached by {name_ranks(self.absent)}")
        if self.cut:
            said.append(f"the trace is cut before it on {name_ranks(self.cut)}")
        if not said:
            said.append("every traced rank entered it in time")
        if self.untraced:
            said.append(f"no trace for {name_ranks(self.untraced)}")
        return "; ".join(said)


class Attendances:
    """Finds each collective's attendance once, however many ranks stalled in it."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.files = {rank: p.kineto for rank, p in run.ranks.items() if p.kineto}
        self.ran = dict(occurrences(list(self.files.values())))
        self.known: dict[int, Attendance] = {}

    def of(self, stall: Stall) -> Attendance | None:
        ran = self.ran.get(stall.file)
        if ran is None or stall.op in PAIRWISE or stall.start not in ran.start:
            return None
        # Without its group, the members of a collective on threads are not known.
        if stall.group is None and not stall.file.kernels:
            return None
        identity = int(ran.identity[ran.start == stall.start][0])
        if identity not in self.known:
            self.known[identity] = self._attendance(stall, identity)
        return self.known[identity]

    def _attendance(self, stall: Stall, identity: int) -> Attendance:
        group, began = self.run.groups.get(stall.group or ""), stall.file.base_time + stall.start
        everyone = range(self.run.world_size or 0) or list(self.files)
        found = Attendance()
        for rank in group.members if group else everyone:
            if (file := self.files.get(rank)) is None:
                found.untraced.append(rank)
                continue
            starts = self.ran[file].start[self.ran[file].identity == identity].tolist()
            if not starts:
                (found.cut if file.is_cut else found.absent).append(rank)
            elif (delay := file.base_time + starts[0] - began) > stall.length * _LATE_SHARE:
                found.late[rank] = delay
        return found


def ended_early(run: Run) -> list[Summary]:
    """Files whose collectives are the beginning of another rank's, and no more."""
    early: dict[Summary, None] = {}
    for _, members in members_by_group(run, comparable_files(run)):
        longest = max((member.signatures for member in members), key=len)
        for member in members if is_conclusive(members) else []:
            done = len(member.signatures)
            if member.fixed_end and done < len(longest) and member.signatures == longest[:done]:
                early[member.file] = None
    # A host ET is written as the job runs, so where it is cut is where the process died.
    issued = {
        f: [op for op in f.calls.values("op") if op not in PAIRWISE] for f in run.stage("host")
    }
    most = max(issued.values(), key=len, default=[])
    for file, ops in issued.items():
        if file.fault("truncated") and len(ops) < len(most) and ops == most[: len(ops)]:
            early[file] = None
    return [file for file in early if not is_graph(file)]
