"""The rule about a rank that keeps the others waiting."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from trace_lint import WORK_PARTS, Problem, Run, Severity, Skip, growth, rule
from trace_lint.text import duration, listing, name_ranks, percent
from trace_lint_rules.cross_rank.lateness import (
    Lateness,
    is_late,
    lateness,
    shared_steps,
    stage_lateness,
)

_EVEN_STAGES = "move layers or other work from this stage to the others, and check its node"
#: A further reason for being late is named if it has this share of the extra time.
_WORTH_NAMING = 0.2


@rule(
    group="ranks",
    severity=Severity.WARNING,
    hint="see what only this rank does, such as logging or loading data, and check its node",
    caused_by=["stalled-collective", "aborted-run", "collective-mismatch", "recompilation"],
)
def straggler(
    run: Run, *, share: float = 0.2, least_ms: float = 10, least_ms_on_threads: float = 50
) -> Iterator[Problem | Skip]:
    """A rank keeps the others waiting, for a notable share of most steps.

    ## Why it matters
    A job runs at the pace of its last rank, and the others' wait looks like slow communication.
    They must lose `share` of a step, and `least-ms`, in most steps. Worker threads such as gloo's
    also wait for the scheduler, so they have `least-ms-on-threads`. Ranks that are all slow, late
    in turn, or late because they waited elsewhere are no finding. In a pipeline, a stage is
    late if it works that much longer than the typical stage; a bubble, which all share, is not.

    ## When it is harmless
    Only this rank was profiled in detail, or its profiler is what slows it.

    ## Fix
    If the same rank is late on another node, even out its work. If not, replace the node.
    """
    traces = [process.kineto for process in run.ranks.values() if process.kineto]
    timed = [p.kineto for p in run.ranks.values() if p.kineto and p.vitals and p.vitals.comm_us]
    if len(timed) < 2:
        raise Skip("fewer than two ranks show how long their collectives ran")
    steps = shared_steps(timed)
    if not steps and any(file.steps for file in timed):
        raise Skip("the ranks have no step in common", gap=True)
    measured = lateness(timed, steps) + stage_lateness(timed, steps)
    if not measured:
        raise Skip("no collective is in the traces of two ranks")
    if len({rank.file for rank in measured}) < len(traces):
        yield Skip("some ranks have no timed collective in common with another")
    least = least_ms_on_threads if any(row.on_threads for row in run.vitals) else least_ms
    late = [rank for rank in measured if is_late(rank, share, least * 1000)]
    if late:
        # A rank that is late among its own stage's ranks is slow itself, and its stage is not.
        late = [rank for rank in late if not rank.is_stage] or late
        yield _problem(late, "the median step" if steps else "the window")


def _problem(late: list[Lateness], when: str) -> Problem:
    worst = max(late, key=lambda rank: float(rank.lost.sum()))
    culprits = [rank.file.rank for rank in late if rank.file.rank is not None]
    waiting = [file for file in worst.members if file.rank not in culprits]
    # Of two middle steps the lesser, as in the vitals.
    lost, step = (statistics.median_low(us.tolist()) for us in (worst.lost, worst.step_us))
    group = f" in group {worst.group}" if worst.group else ""
    verb, rest = ("hold", "up the pipeline") if worst.is_stage else ("arrive", "last")
    return Problem(
        f"{name_ranks(culprits)} {verb}{'s' * (len(culprits) == 1)} {rest}, and"
        f" {name_ranks(file.rank for file in waiting)}{group}"
        f" {'lose' if len(waiting) > 1 else 'loses'} {duration(lost * 1000)} of {when}"
        f" ({percent(lost, step)}) waiting",
        worst.file,
        cause=_cause(worst),
        hint=_EVEN_STAGES if worst.is_stage else None,
        related=waiting,
        culprits=culprits,
        ranks=culprits,
    )


def _cause(late: Lateness) -> str | None:
    """What the late rank does for longer than one that waits.

    It is given in shares. Names have only mean times, which would rival the message's median.
    """
    theirs, ours = (file.vitals and file.vitals.breakdown for file in (late.peer, late.file))
    if not theirs or not ours or theirs.subject != ours.subject:
        return None
    if not (causes := growth(theirs, ours, *WORK_PARTS).causes):
        return None
    added = sum(ours.mean(cause.part) - theirs.mean(cause.part) for cause in causes)
    named = [causes[0], *(cause for cause in causes[1:] if cause.us >= _WORTH_NAMING * added)]
    shares = listing(f"{percent(cause.us, added)} is {cause.title}" for cause in named)
    is_unnamed = causes[0][:2] == ("unrecorded", None)
    return (
        f"{name_ranks([late.file.rank])} works for longer than {name_ranks([late.peer.rank])}:"
        f" of the extra time, {shares}"
        + ". That is Python, I/O or sleep, which `with_stack=True` would name"
        * is_unnamed
    )
