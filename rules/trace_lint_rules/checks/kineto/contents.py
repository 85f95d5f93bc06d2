"""Rules about what a Kineto trace holds at all."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import KinetoTrace, Problem, Run, Severity, Skip, Summary, rule
from trace_lint.text import alternatives, listing, plural, shorten
from trace_lint.toolkit import devices
from trace_lint.toolkit.arrays import Mask, np
from trace_lint_rules import hints
from trace_lint_rules.common.inputs import partly, whole_traces
from trace_lint_rules.cross_rank.hangs.dump_evidence import empty_dumps
from trace_lint_rules.cross_rank.hangs.dumps import recording


@rule(
    group="kineto",
    severity=Severity.ERROR,
    hint=(
        "run the model inside the profiler's window: with a schedule, call `prof.step()` at least "
        "wait + warmup + active times; and start the profiler on the thread that runs the model"
    ),
    standalone=True,
    uses=(recording,),
    keys=("", "dump"),
)
def empty_trace(run: Run) -> Iterator[Problem]:
    """No work was recorded: at most markers, and calls that query a device or wait for it.

    ## Why it matters
    There is nothing to analyse. HTA 0.5.0 crashes on the whole folder, and 0.6.1 leaves the rank
    out.

    ## When it is harmless
    The rank did nothing during the window, on purpose.

    ## Fix
    Make sure that the schedule reaches its active steps, and that the model runs on the
    profiled thread. For flight-recorder dumps, turn the recorder on.
    """
    yield from empty_dumps(run)
    for file in run.files:
        if file.lost_records or file.refused or not file.is_trace:
            continue
        if file.stage == "kineto" and not file.has_work:
            yield _no_work(file, run)
        elif file.stage in ("host", "linked") and file.records <= 1:  # The root is always written.
            hint = f"{hints.DRIVE_OBSERVER}, or call `observer.start()` before the work"
            yield Problem("no operator was recorded", file, hint=hint)
        elif file.stage == "chakra" and not file.records:
            yield Problem("the graph has no nodes", file, hint="convert or generate it again")


def _no_work(file: Summary, run: Run) -> Problem:
    problem = Problem("no work was recorded: ", file)
    if file.runtime_events:
        problem.message += "the trace has only queries and synchronisations of the device"
        problem.hint = (
            "check that the model runs on the device, and record with `ProfilerActivity.CPU` too; "
            + empty_trace.hint
        )
    elif file.records:
        problem.message += f"it has only metadata and markers ({plural(file.records, 'event')})"
    else:
        problem.message += "it has no events"
    if any(other.device_events for other in run.stage("kineto")):
        problem.cause = (
            "this rank did nothing in the window, or its device buffer filled during warm-up,"
            " after which torch 2.13 ends the cycle"
        )
        problem.hint = f"{problem.hint or empty_trace.hint}. For a full buffer, {hints.BUFFER}"
    return problem


@rule(
    group="kineto",
    severity=Severity.WARNING,
    hint="check and analyse the files that the ranks wrote, and keep this one for viewing",
)
def merged_trace(trace: KinetoTrace) -> Iterator[Problem]:
    """One file holds the events of several ranks.

    ## Why it matters
    Each process numbers its launches and operators by itself, so tools join one rank's kernels
    to another's calls. They also take the file for a single rank, and ranks cannot be compared.

    ## When it is harmless
    You only view it in Perfetto.

    ## Fix
    Use the files that the ranks wrote.
    """
    if trace.is_merged:
        pids = listing(shorten(pid) for pid in trace.processes)
        yield Problem(
            f"the trace holds {len(trace.processes):,} processes, with the pids {pids}",
            count=len(trace.processes),
            cause="a profiler records one process, so several traces were merged into this one",
        )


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
            problem.repairable, problem.fix = True, ("repair",)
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
        bare = (file.calls.expects_kernel & np.any([*unrecorded.values()], axis=0)).nonzero()[0]
        if len(bare):
            facts = alternatives(fact for fact, lacking in unrecorded.items() if lacking[bare[0]])
            where = " in the host ET" if file.stage == "host" else ""
            yield Problem(
                f"no {facts} is recorded for {len(bare):,} of"
                f" {plural(len(file.calls), 'collective')}{where}",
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
