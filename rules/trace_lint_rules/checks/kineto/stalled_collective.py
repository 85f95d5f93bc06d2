"""The rule about a collective that waits for minutes."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Problem, Run, Severity, Skip, Summary, rule
from trace_lint.text import duration, name_ranks
from trace_lint_rules.cross_rank.hangs import dump_evidence, dump_hints
from trace_lint_rules.cross_rank.hangs.verdict import USES
from trace_lint_rules.cross_rank.stalls import (
    STALL_SECONDS,
    Attendance,
    Attendances,
    Stall,
    stalls_in,
)


@rule(
    group="kineto",
    severity=Severity.WARNING,
    hint=dump_hints.GET_DUMPS,
    standalone=True,
    uses=USES,
)
def stalled_collective(run: Run, *, seconds: float = STALL_SECONDS) -> Iterator[Problem]:
    """A collective waits for minutes, near NCCL's timeout.

    ## Why it matters
    A kernel's time includes waiting for its peers, so some rank was very late or never came. The
    wait also swamps every breakdown of the trace.

    ## When it is harmless
    One rank compiles, loads data or writes a checkpoint while the others wait for it.

    ## Fix
    Look at the ranks that were late, and use PyTorch's flight recorder for the rest. If your
    timeout is not the default ten minutes, set `seconds` to about half of it.
    """
    traces = [file for file in run.stage("kineto") if _shows_waits(file)]
    if not traces:
        raise Skip("no Kineto trace shows how long a collective ran")
    every = {file: found for file in traces if (found := stalls_in(file, seconds))}
    stalls = [found[0] for found in every.values()]
    # In a merged trace, a wait is real but cannot be matched with the other ranks' calls.
    comparable = len(run.ranks) > 1 and not any(file.is_merged for file in traces)
    attendances = Attendances(run) if stalls and comparable else None
    # A rank that is late because it waited in another collective is no culprit.
    waiting = {stall.file.rank for stall in stalls}
    for stall in stalls:
        attendance = attendances.of(stall) if attendances else None
        culprits = sorted({*attendance.late, *attendance.absent} - waiting) if attendance else []
        problem = _stall(stall, attendance, culprits)
        # Only a rank's first stall is told, but a baseline must not hide a new one behind it.
        problem.about = sorted({stall.subject for stall in every[stall.file]})
        yield dump_evidence.explained(run, problem)


def _shows_waits(file: Summary) -> bool:
    return bool(file.kernels) or not file.calls.runs_kernels.all()


def _stall(stall: Stall, attendance: Attendance | None, culprits: list[int]) -> Problem:
    waiter = "the process" if stall.file.rank is None else f"rank {stall.file.rank}"
    if culprits:
        where = f"for {name_ranks(culprits)} in {stall}"
    elif attendance and (held_up := {*attendance.late, *attendance.absent}):
        where = f"in {stall}, as {name_ranks(held_up)} waited in another collective"
    else:
        where = f"in {stall}; the traces cannot tell who was late"
    kernels = stall.file.kernels
    is_false = stall.record in kernels.where(kernels.mask("has_false_end")).values("record")
    return Problem(
        f"{waiter} waited {duration(stall.length)} {where}",
        stall.file,
        f"event {stall.record}",
        cause=str(attendance) if attendance else None,
        caused_by=("aborted-run", "bad-timestamp") if is_false else ("aborted-run",),
        interval=(stall.start, stall.start + stall.length),
        culprits=culprits,
    )
