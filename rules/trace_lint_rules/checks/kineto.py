"""Rules about what a Kineto trace holds at all."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Problem, Run, Severity, Skip, Summary, rule
from trace_lint.model import devices
from trace_lint.model.arrays import Mask, np
from trace_lint.text import alternatives, plural
from trace_lint_rules import hints
from trace_lint_rules.checks.inputs import partly, whole_traces


@rule(
    group="kineto",
    severity=Severity.ERROR,
    hint=(
        "run the model inside the profiler's window: with a schedule, call `prof.step()` at least "
        "wait + warmup + active times; and start the profiler on the thread that runs the model"
    ),
    standalone=True,
)
def empty_trace(run: Run) -> Iterator[Problem]:
    """No work was recorded.

    ## Why it matters
    There is nothing to analyse. HTA 0.5.0 crashes on the whole folder, and 0.6.1 leaves the rank
    out.

    ## When it is harmless
    The rank did nothing during the window, on purpose.

    ## Fix
    Make sure that the schedule reaches its active steps, and that the model runs on the
    profiled thread.
    """
    for file in run.files:
        if file.lost_records or file.refused or not file.is_trace:
            continue
        if file.stage == "kineto" and not file.has_work:
            what = "it has no events"
            if file.records:
                what = f"its {plural(file.records, 'event')} are only metadata and markers"
            yield Problem(f"no work was recorded: {what}", file)
        elif file.stage in ("host", "linked") and file.records <= 1:  # The root is always written.
            hint = f"{hints.DRIVE_OBSERVER}, or call `observer.start()` before the work"
            yield Problem("no operator was recorded", file, hint=hint)
        elif file.stage == "chakra" and not file.records:
            yield Problem("the graph has no nodes", file, hint="convert or generate it again")


@rule(group="kineto", severity=Severity.WARNING, hint=hints.SCHEDULE, standalone=True)
def missing_profiler_steps(run: Run) -> Iterator[Problem | Skip]:
    """A trace has no `ProfilerStep#N` marker. For a single process this is a note.

    ## Why it matters
    chakra_trace_link crashes, HTA finds no steps or stragglers, and HTA empties a rank that has
    no markers when the others have some.

    ## When it is harmless
    You only view the trace in Perfetto, or use TraceLens.

    ## Fix
    Give the profiler a schedule and call `prof.step()`. `trace-lint repair` adds one marker that
    spans the window.
    """
    for file in whole_traces(run):
        if file.steps or not file.has_work:
            continue
        problem = Problem("the trace has no ProfilerStep#N marker", file)
        if not run.is_distributed:
            problem.severity = Severity.NOTE
        # A repair needs a thread of the host to put the marker on.
        if file.main_track is not None:
            problem.repairable = True
            problem.hint = f"{hints.SCHEDULE}. Or add one with {hints.REPAIR}"
        yield problem
    yield from partly(run)


@rule(
    group="kineto",
    severity=Severity.NOTE,
    hint=(
        "record with a current torch, which writes the group, size and type of each collective, "
        "and create every process group before profiling starts"
    ),
    standalone=True,
)
def missing_collective_metadata(run: Run) -> Iterator[Problem]:
    """A NCCL collective is recorded without its group, size or type.

    ## Why it matters
    Collectives cannot be compared across ranks, bandwidth cannot be computed, and Chakra nodes
    get no group.

    ## When it is harmless
    You need only the times.

    ## Fix
    Record with a current torch. gloo never writes this data, and is not reported.
    """
    files = [file for p in run.processes for file in (p.kineto, p.host) if file]
    if not any(file.calls.runs_kernels.any() for file in files):
        libraries = [row.title for row in devices.table().libraries.values() if row.runs_kernels]
        raise Skip(f"no {alternatives(libraries)} collectives")
    for file in files:
        unrecorded = _unrecorded(file)
        bare = np.flatnonzero(file.calls.expects_kernel & np.any([*unrecorded.values()], axis=0))
        if len(bare):
            facts = alternatives(fact for fact, lacking in unrecorded.items() if lacking[bare[0]])
            yield Problem(
                f"no {facts} is recorded for {len(bare):,} of"
                f" {plural(len(file.calls), 'collective')}",
                file,
                f"{'node' if file.stage == 'host' else 'event'} {file.calls[int(bare[0])].record}",
                count=len(bare),
            )


def _unrecorded(file: Summary) -> dict[str, Mask]:
    """For each fact that the file should give about a call, the calls that lack it."""
    fields = {"group": "group"}
    # A host ET has the size and the type in its input tensors.
    if file.stage != "host":
        fields |= {"size": "in_elements", "type": "dtype"}
    return {fact: file.calls.mask(field, lambda v: v is None) for fact, field in fields.items()}
