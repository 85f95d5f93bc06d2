"""Rules about launches and their kernels: whether each has the other, and an operator."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import KinetoTrace, Problem, Severity, Skip, rule
from trace_lint.text import duration, listing, percent, plural, shorten
from trace_lint.toolkit.arrays import Ints, Mask, among, np
from trace_lint_rules import hints
from trace_lint_rules.common.inputs import DAMAGED
from trace_lint_rules.common.missing_kernels import missing_calls
from trace_lint_rules.common.shared_ids import only_nested_calls_share, with_several_calls

#: Lost launches are one stretch, and not scattered, if they are this share of the launches
#: between the first and the last of them. A few kernels get through even a full buffer.
_SOLID_SHARE = 0.8


def _require_device_records(trace: KinetoTrace) -> None:
    if trace.summary.lost_records:
        raise Skip(DAMAGED, gap=True)
    if not len(trace.launches.device):
        raise Skip("no GPU kernels")


@rule(
    group="kineto",
    severity=Severity.WARNING,
    hint=hints.BUFFER,
    keys=("scattered", "start", "stop"),
)
def lost_gpu_records(trace: KinetoTrace) -> Iterator[Problem]:
    """Launches have no kernel: the profiler lost device records, or stopped before they ran.

    ## Why it matters
    The GPU looks idle where it was busy, so every breakdown is wrong without a warning.

    ## When it is harmless
    You switched CUDA tracing off with `toggle_collection_dynamic`. CUPTI counter mode, graph
    capture, and the last few launches before an unsynchronised stop are not reported.

    ## Fix
    If the kernels were still queued at the end, synchronise their device before the profiler
    stops. If records stop part-way, Kineto's buffer filled: record fewer steps or enlarge it. If
    they are missing at the start, use CUPTI 13.1 or later. On ROCm 7.2.1, use 7.2.2.
    """
    _require_device_records(trace)
    if len(trace.queued_on_other_device):
        yield _still_queued(trace, trace.queued_on_other_device)
    # If only NCCL kernels were lost, missing-nccl-kernels reports them in more detail.
    file = trace.summary
    reported = file.lost_comm_launches if missing_calls(file) else 0
    if len(trace.lost_launches) > reported:
        yield _lost(trace, trace.lost_launches)


def _without_kernel(trace: KinetoTrace, rows: Ints) -> str:
    launches = plural(len(trace.kernel_launches), "launch", "launches")
    return f"{len(rows):,} of {launches} {'has' if len(rows) == 1 else 'have'} no kernel"


def _elapsed(trace: KinetoTrace, row: int) -> str:
    return duration(int(trace.ts[row]) - (trace.summary.start or 0))


def _still_queued(trace: KinetoTrace, rows: Ints) -> Problem:
    device = trace.launches.device
    busy = shorten(str(trace.label_of(device[trace.end(device).argmax()]).pid))
    return Problem(
        f"{_without_kernel(trace, rows)}, from {_elapsed(trace, rows[0])} into the trace onwards",
        record=trace.record(rows[0]),
        key="stop",
        count=len(rows),
        records_stop=int(trace.ts[rows[0]]),
        cause=(
            f"they were still queued on device {busy} when the window closed: the profiler waits"
            " only for the current device"
        ),
        hint=(
            f"call `torch.accelerator.synchronize({busy})` before the profiler stops, or make that"
            f" device the current one, as with `torch.cuda.set_device({busy})`"
        ),
    )


def _lost(trace: KinetoTrace, lost: Ints) -> Problem:
    launches = trace.kernel_launches
    times, (since, until) = trace.ts[launches], trace.ts[lost[[0, -1]]].tolist()
    is_solid = len(lost) >= _SOLID_SHARE * ((since <= times) & (times <= until)).sum()
    is_cut_off = among(lost, trace.cut_off_launches).all()
    first, last = _elapsed(trace, lost[0]), _elapsed(trace, lost[-1])
    problem = Problem(_without_kernel(trace, lost), record=trace.record(lost[0]), count=len(lost))
    if is_cut_off or (is_solid and lost[-1] == launches[-1]):
        problem.key, problem.records_stop = "stop", since
        problem.message += f", from {first} into the trace onwards"
        problem.cause, problem.hint = _why_records_stop(trace, since, until)
    elif is_solid and lost[0] == launches[0]:
        problem.key = "start"
        problem.message += f", up to {last} into the trace"
        problem.cause, problem.hint = _why_records_start_late(trace)
    else:
        problem.key = "scattered"
        when = f"at {first}" if first == last else f"between {first} and {last}"
        problem.message += f", {when} into the trace"
        if "cupti_version" not in trace.header:
            problem.hint = f"on ROCm 7.2.1, use 7.2.2; otherwise {hints.BUFFER}"
    return problem


def _why_records_start_late(trace: KinetoTrace) -> tuple[str, str]:
    if tracer := hints.newer_tracer(trace.header):
        return (
            "records are missing from the start, as with a clock bug in CUPTI 12.6 to 13.0",
            f"use {tracer}, and give the schedule a warm-up step",
        )
    return "the tracer started late", "give the schedule a warm-up step, or one more"


def _why_records_stop(trace: KinetoTrace, since: int, until: int) -> tuple[str, str]:
    """The cause and the hint if the last launches, from ``since`` to ``until``, have no kernel."""
    device = trace.sane(trace.launches.device)
    was_still_busy = (trace.end(device) >= until).any()
    if was_still_busy and trace.last_sync <= since:
        return (
            "the device was still at work, and nothing waited for it: either the window closed on"
            " queued kernels, or Kineto's buffer was full",
            f"{hints.SYNC_BEFORE_STOP}; if they are still missing, {hints.BUFFER}",
        )
    return (
        "device records stop while launches go on, as when Kineto's buffer is full",
        hints.BUFFER,
    )


@rule(
    group="kineto",
    severity=Severity.NOTE,
    hint=(
        "call `torch.accelerator.synchronize()` just before the profiler starts or, with a "
        "schedule, before the `prof.step()` that ends the warm-up"
    ),
)
def work_before_window(trace: KinetoTrace, *, share: float = 0.1) -> Iterator[Problem]:
    """A notable share of the GPU's time goes to work that was launched before the window.

    ## Why it matters
    The host ran ahead, so the window opens on the kernels of an earlier step. Totals for a step
    are too high if they count those kernels, and no operator stands behind them.

    ## When it is harmless
    You attribute kernels to steps by their launches, or only view the timeline.

    ## Fix
    Let the device finish its queue before recording starts.
    """
    _require_device_records(trace)
    device, launch = trace.launches
    if not (launch >= 0).any():
        raise Skip("no kernel has a launch call", gap=True)
    early = trace.sane(trace.launched_before_window)
    time, total = (
        int(np.maximum(trace.dur[rows], 0).sum()) for rows in (early, trace.sane(device))
    )
    if time > share * total:
        yield Problem(
            f"{percent(time, total)} of GPU time ({duration(time)}, in"
            f" {plural(len(early), 'event')}) was launched before the window opened",
            record=trace.record(early[0]),
            count=len(early),
        )


@rule(
    group="kineto",
    severity=Severity.WARNING,
    hint=(
        f"{hints.AS_WRITTEN}, with its cuda_runtime and cuda_driver events; if it is "
        "unedited, record with a current torch, whose Kineto knows the newer launch calls"
    ),
    keys=("no-correlation", "no-launch"),
)
def kernel_without_launch(trace: KinetoTrace) -> Iterator[Problem]:
    """Kernels have no launch call with their correlation id.

    ## Why it matters
    HTA drops them from any trace of two steps or more, and chakra_trace_link always does.

    ## When it is harmless
    Kernels launched before the window opened, and those of a CUDA graph, are not reported.

    ## Fix
    Do not strip runtime events or `args.correlation` from a trace.
    """
    _require_device_records(trace)
    device, launch = trace.launches
    alone = device[launch < 0]
    alone = alone[~among(alone, trace.launched_before_window)]
    if len(alone):
        share = percent(int(trace.dur[alone].sum()), int(trace.dur[device].sum()))
        bare = bool((trace.correlation[alone] == -1).all())
        what = "have no correlation id" if bare else "have no launch call"
        yield Problem(
            f"{len(alone):,} of {plural(len(device), 'GPU event')} ({share} of GPU time) {what}",
            record=trace.record(alone[0]),
            key="no-correlation" if bare else "no-launch",
            count=len(alone),
        )


@rule(
    group="kineto",
    severity=Severity.WARNING,
    hint=hints.ONE_RECORDING,
)
def duplicate_correlation(trace: KinetoTrace) -> Iterator[Problem]:
    """Several launch calls share a kernel's correlation id.

    ## Why it matters
    HTA counts the kernel once for each call, which doubles its time. chakra_trace_link crashes.

    ## When it is harmless
    Many kernels sharing one graph launch are normal, and not reported.

    ## Fix
    Keep one process and one recording in each file. If the calls are nested in each other,
    `trace-lint repair --for hta` drops the inner ones.
    """
    if not len(trace.launches.device):
        raise Skip("no GPU kernels")
    if len(shared := with_several_calls(trace, trace.with_role("runtime"))):
        ids = np.unique(trace.correlation[shared])
        problem = Problem(
            f"more than one call has the correlation id of {plural(len(shared), 'GPU event')}, such"
            f" as {ids[0]}",
            record=trace.record(shared[0]),
            count=len(shared),
            caused_by=("merged-trace",),
        )
        if only_nested_calls_share(trace):
            problem.cause = "the calls are nested, as a driver call is in a runtime call"
            problem.hint = hints.DROP_NESTED_CALLS
            problem.fix = ("repair --for hta",)
        yield problem


@rule(
    group="kineto",
    severity=Severity.NOTE,
    hint=(
        "start the profiler on the thread that runs the model, or pass "
        "`experimental_config=_ExperimentalConfig(profile_all_threads=True)`"
    ),
    keys=("", "thread"),
)
def missing_cpu_operators(trace: KinetoTrace) -> Iterator[Problem]:
    """A thread launches kernels, and none of its operators was recorded.

    ## Why it matters
    Its kernels cannot be attributed to operators, and cannot be linked.

    ## When it is harmless
    You left the CPU out to keep the overhead low, or the thread is a library's and runs no torch.

    ## Fix
    Add `ProfilerActivity.CPU`. Operators are recorded only on the thread that started the
    profiler and on autograd's, unless you set `profile_all_threads=True`.
    """
    _require_device_records(trace)
    if not len(trace.with_role("op")):
        hint = f"record with `ProfilerActivity.CPU` too. If you did, {missing_cpu_operators.hint}"
        yield Problem("the trace has GPU events but no cpu_op events", hint=hint)
    elif len(rows := _unwatched_launches(trace)):
        threads = sorted(
            {shorten(str(trace.labels[label].tid)) for label in np.unique(trace.label[rows])}
        )
        yield Problem(
            f"no operator was recorded on thread {listing(threads)}, which made {len(rows):,} of"
            f" {plural(len(trace.kernel_launches), 'launch', 'launches')}",
            record=trace.record(rows[0]),
            key="thread",
            count=len(rows),
            cause="the profiler watches only the thread that started it, and autograd's",
        )


def _unwatched_launches(trace: KinetoTrace) -> Ints:
    launches = trace.kernel_launches
    is_operator = trace.per_label(lambda label: label.role in ("op", "annotation"))
    rows = launches[~among(trace.track_of(launches), trace.track_of_label[is_operator])]
    if not len(rows):
        return rows
    # The tracer may number a thread otherwise than torch does, and still name the operator.
    ids = trace.external_id[rows]
    has_owner = (ids != 0) & (ids != -1) & (ids != trace.correlation[rows])
    operators = trace.with_role("op", "annotation")
    is_attributed: Mask = has_owner & among(ids, trace.external_id[operators])
    return rows[~is_attributed]
