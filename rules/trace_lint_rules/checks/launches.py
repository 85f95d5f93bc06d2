"""Rules about launches and their kernels: whether each has the other."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import (
    KinetoTrace,
    Problem,
    Severity,
    Skip,
    rule,
)
from trace_lint.model.arrays import np, tally
from trace_lint.text import duration, percent, plural
from trace_lint_rules import hints
from trace_lint_rules.checks.inputs import DAMAGED

#: Lost launches are one stretch, and not scattered, if they are this share of the launches
#: between the first and the last of them. A few kernels get through even a full buffer.
_SOLID_SHARE = 0.8


def _traced_device(trace: KinetoTrace) -> None:
    if trace.summary.lost_records:
        raise Skip(DAMAGED)
    if not len(trace.launches.device):
        raise Skip("no GPU kernels")


@rule(group="kineto", severity=Severity.WARNING, hint=hints.BUFFER)
def lost_gpu_records(trace: KinetoTrace) -> Iterator[Problem]:
    """Launches have no kernel, because the profiler lost device records.

    ## Why it matters
    The GPU looks idle where it was busy, so every breakdown is wrong without a warning.

    ## When it is harmless
    You switched CUDA tracing off with `toggle_collection_dynamic`. CUPTI counter mode, graph
    capture, and the last few launches before an unsynchronised stop are not reported.

    ## Fix
    If records stop part-way, Kineto's buffer filled: record fewer steps or enlarge it. If they
    are missing at the start, use CUPTI 13.1 or later. On ROCm 7.2.1, use 7.2.2.
    """
    _traced_device(trace)
    lost, launches = trace.lost_launches, trace.kernel_launches
    # Lost NCCL kernels alone are missing-nccl-kernels, which says more.
    if len(lost) <= trace.summary.calls.tally("excuse").get("lost", 0):
        return
    times, (since, until) = trace.ts[launches], trace.ts[lost[[0, -1]]].tolist()
    is_solid = len(lost) >= _SOLID_SHARE * ((since <= times) & (times <= until)).sum()
    first, last = (duration(time - (trace.summary.start or 0)) for time in (since, until))
    message = f"{len(lost):,} of {plural(len(launches), 'launch', 'launches')} have no kernel"
    problem = Problem(message, record=trace.record(lost[0]), count=len(lost))
    if is_solid and lost[-1] == launches[-1]:
        problem.key = "stop"
        problem.message += f", from {first} into the trace onwards"
        problem.cause = "device records stop while launches go on, as when Kineto's buffer is full"
    elif is_solid and lost[0] == launches[0]:
        problem.key = "start"
        problem.message += f", up to {last} into the trace"
        problem.cause = (
            "records are missing from the start, as with a clock bug in CUPTI 12.6 to 13.0"
        )
        problem.hint = "use CUPTI 13.1 or later, and give the schedule a warm-up step"
    else:
        problem.key = "scattered"
        problem.message += f", between {first} and {last} into the trace"
        problem.hint = f"on ROCm 7.2.1, use 7.2.2; otherwise {hints.BUFFER}"
    yield problem


@rule(
    group="kineto",
    severity=Severity.WARNING,
    hint=(
        f"{hints.AS_WRITTEN}, with its cuda_runtime and cuda_driver events; if it is "
        "unedited, record with a current torch, whose Kineto knows the newer launch calls"
    ),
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
    _traced_device(trace)
    device, launch = trace.launches
    alone = np.setdiff1d(device[launch < 0], trace.launched_before_window)
    if len(alone):
        share = percent(int(trace.dur[alone].sum()), int(trace.dur[device].sum()))
        bare = bool((trace.correlation[alone] < 0).all())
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
    hint=(
        "keep one call for each correlation id: do not merge traces into one file, and if driver "
        "calls are nested in runtime calls, remove those cuda_driver events from a copy"
    ),
)
def duplicate_correlation(trace: KinetoTrace) -> Iterator[Problem]:
    """Several launch calls share a kernel's correlation id.

    ## Why it matters
    HTA counts the kernel once for each call, which doubles its time. chakra_trace_link crashes.

    ## When it is harmless
    Many kernels sharing one graph launch are normal, and not reported.

    ## Fix
    Keep one process and one recording in each file.
    """
    device, launch = trace.launches
    if not len(device):
        raise Skip("no GPU kernels")
    linked = device[launch >= 0]
    shared = linked[
        tally(trace.correlation[trace.with_role("runtime")], trace.correlation[linked]) > 1
    ]
    if len(shared):
        ids = np.unique(trace.correlation[shared])
        yield Problem(
            f"more than one call has the correlation id of {plural(len(shared), 'GPU event')}, such"
            f" as {ids[0]}",
            record=trace.record(shared[0]),
            count=len(shared),
        )
