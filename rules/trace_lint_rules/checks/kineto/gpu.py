"""Rules about whether a device, and the communication on it, was recorded."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Calls, Problem, Process, Run, Severity, Skip, Summary, rule
from trace_lint.text import listing, plural, shorten
from trace_lint.toolkit import devices
from trace_lint_rules import hints
from trace_lint_rules.checks.kineto.other_captures import (
    began,
    capture_with_kernels,
    computes_on_cpu,
)
from trace_lint_rules.common.inputs import count_by_op, partly, whole_traces
from trace_lint_rules.common.missing_kernels import (
    explain,
    family_of,
    library_of,
    missing_calls,
    record_hint,
)

_ADD_ROW = "the `devices` setting can describe one"
#: Names are cut to this width, because several of them share one sentence.
_NAME_WIDTH = 30


@rule(
    group="kineto",
    severity=Severity.ERROR,
    hint=hints.CUDA_ACTIVITY,
    standalone=True,
    uses=[computes_on_cpu],
    keys=("lost", "not-traced"),
)
def no_gpu_activity(run: Run) -> Iterator[Problem | Skip]:
    """The job used a GPU, and the trace has no device records.

    ## Why it matters
    HTA loads the files and then fails with "No objects to concatenate", and its overlap is NaN.
    chakra_trace_link crashes.

    ## When it is harmless
    You meant to record only the CPU. CPU and gloo jobs are not reported, unless another capture
    of the same process in the folder has kernels, and this one shows no computing on the CPU.

    ## Fix
    Include `ProfilerActivity.CUDA`. If it was included, CUPTI did not start or lost its records,
    and says why only on stderr, with `KINETO_LOG_LEVEL=0`.
    """
    lacking = {file for file in whole_traces(run) if file.has_work and not file.device_events}
    for process in run.processes:
        file = process.kineto
        if file is None or file not in lacking:
            continue
        evidence = _evidence_of_device(file, process)
        if other := capture_with_kernels(file, run):
            yield _one_capture(file, other, evidence)
        elif evidence:
            yield _no_activity(file, evidence)
        elif unknown := _unknown_device(file):
            yield Skip(unknown)
    yield from partly(run)


def _evidence_of_device(file: Summary, process: Process) -> str | None:
    """What shows that a job used an accelerator, in words that follow "the job"."""
    table = devices.table()
    if calls := int(file.calls.mask("backend", table.runs_on_device).sum()):
        return f"made {plural(calls, library_of(file).title + ' call')}"
    if file.uses_gpu:
        return "launched kernels"
    if process.host and process.host.uses_gpu:
        return f"has tensors on a device in {process.host.name}"
    if table.runs_on_device(file.backend):
        return f"runs on the {library_of(file).title} backend"
    return None


def _unknown_device(file: Summary) -> str | None:
    """Why a trace without device records may yet be of a job on a device."""
    table = devices.table()
    if file.unknown_categories:
        categories = listing(shorten(name, _NAME_WIDTH) for name in file.unknown_categories)
        return f"events of category {categories} are of no known device; {_ADD_ROW}"
    for family in (table.families[name] for name in file.families):
        if not family.launches:
            return f"the launch calls of {family.title} are not known; {_ADD_ROW}"
    for backend in file.calls.tally("backend"):
        if backend and not table.runs_on_threads(backend):
            return f"it is not known on which device {shorten(table.title(backend))} runs"
    return None


def _no_activity(file: Summary, evidence: str) -> Problem:
    family, message = family_of(file), f"the job {evidence}, but no GPU event was recorded"
    tracer = family.tracer or "its tracer"
    diagnose = family.hints.get("no-records", hints.READ_LOG)
    if file.runtime_events:
        cause = (
            f"{family.title} calls were traced, so {tracer} started and then lost the device's"
            " records"
        )
        return Problem(message, file, key="lost", cause=cause, hint=diagnose)
    cause = (
        f"there are no {family.title} calls either: {family.title} was not requested, or {tracer}"
        " never started"
    )
    hint = f"{record_hint(file)}. If you did, {diagnose}"
    return Problem(message, file, key="not-traced", cause=cause, hint=hint)


def _one_capture(file: Summary, other: Summary, evidence: str | None) -> Problem:
    family, is_first = family_of(file), began(file) <= began(other)
    problem = _no_activity(file, evidence or "used a GPU in another capture")
    problem.cause = (
        f"the same process recorded kernels {'later' if is_first else 'earlier'}, in {other.name},"
        f" so {family.tracer or 'its tracer'} works there, but was not running for this capture"
    )
    diagnose = family.hints.get("first-capture" if is_first else "later-capture", hints.READ_LOG)
    problem.hint = f"every time, {record_hint(file)}. If you did, {diagnose}"
    return problem


@rule(
    group="kineto",
    severity=Severity.ERROR,
    hint=hints.READ_LOG,
    standalone=True,
    keys=("all", "one-rank", "some"),
)
def missing_nccl_kernels(run: Run) -> Iterator[Problem | Skip]:
    """NCCL calls have no kernel on the GPU. For groups of one rank this is a note.

    ## Why it matters
    HTA measures communication by kernels alone, so its overlap is NaN or too low, and Chakra
    makes no COMM node. The `nccl:*` events on the CPU only mark the calls.

    ## When it is harmless
    A group of one rank, or an empty message, launches no kernel. Calls that run as a copy, share
    a coalesced kernel, or are made during graph capture are not reported. A kernel under another
    name is `unrecognized-comm-kernel`.

    ## Fix
    If the other kernels stop too, Kineto's buffer was full: record fewer steps, or enlarge it. If
    they go on, the tracer missed only NCCL's, and no buffer helps: use the CUPTI and NCCL that
    come with a current torch. Without launches, check that the group has more than one rank.
    """
    traces = [file for file in whole_traces(run) if file.calls.runs_kernels.any()]
    yield from map(Skip, _libraries_not_judged(whole_traces(run)))
    if not traces:
        raise Skip("no NCCL collective was recognised")
    for file in traces:
        bare, one_rank = file.calls_without_kernel, file.world_size == 1
        alone = bare.where((bare.numbers("group_size") == 1) | one_rank)
        if alone and file.device_events:
            yield _in_group_of_one(file, alone)
        if not one_rank and (missing := missing_calls(file)):
            yield _missing(file, missing)
    yield from partly(run)


def _libraries_not_judged(files: list[Summary]) -> Iterator[str]:
    table = devices.table()
    for backend in dict.fromkeys(name for file in files for name in file.calls.tally("backend")):
        if not table.runs_kernels(backend) and not table.runs_on_threads(backend):
            yield f"it is unknown which calls of {shorten(table.title(backend))} run a kernel"


def _in_group_of_one(file: Summary, calls: Calls) -> Problem:
    hint = "nothing is lost: such a call moves no data"
    if (file.world_size or 1) == 1:
        hint = "to measure communication, run with two ranks or more: `torchrun --nproc-per-node=2`"
    return Problem(
        f"no kernel for {plural(len(calls), library_of(file).title + ' call')} in a group of one"
        " rank, which launches none",
        file,
        f"event {calls[0].record}",
        key="one-rank",
        count=len(calls),
        severity=Severity.NOTE,
        hint=hint,
    )


def _missing(file: Summary, calls: Calls) -> Problem:
    library, total = library_of(file), int(file.calls.runs_kernels.sum())
    verb = "has" if len(calls) == 1 else "have"
    operations = count_by_op(calls.tally("op"))
    why = explain(file)
    return Problem(
        f"{len(calls):,} of {plural(total, library.title + ' call')} {verb} no kernel on the GPU"
        f" ({operations})",
        file,
        f"event {calls[0].record}",
        key="all" if len(calls) == total else "some",
        count=len(calls),
        cause=why.cause,
        hint=why.hint,
        caused_by=why.caused_by,
    )
