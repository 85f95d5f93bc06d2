"""Times in a Kineto trace that cannot be true."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import KinetoTrace, Problem, Severity, rule
from trace_lint.text import duration, plural, shorten
from trace_lint.toolkit.arrays import among
from trace_lint_rules import hints


@rule(
    group="kineto",
    severity=Severity.ERROR,
    hint=(
        "record again with CUPTI 13.1 or later (on ROCm, a current torch) and a warm-up step; "
        "the true times cannot be recovered"
    ),
    keys=("before-launch", "far", "inflated", "negative", "zero"),
)
def bad_timestamp(trace: KinetoTrace, *, tolerance_us: float = 50) -> Iterator[Problem]:
    """An event has an impossible start or length, or a kernel precedes its launch.

    ## Why it matters
    Tools do not check times. One kernel at time 0 makes HTA report 100% idle, a negative duration
    crashes chakra_trace_link, and a kernel with a false end inflates every total. An end is false
    if later work of the stream, a synchronisation or the host's whole window ends long before it.

    ## When it is harmless
    A kernel that precedes its launch is only a warning: the GPU's clock is a little off, which
    matters for launch delays alone. Traces rebased to zero are not reported.

    ## Fix
    Record again with CUPTI 13.1 or later, and with a warm-up step.
    """
    for problem in _impossible_times(trace, tolerance_us):
        if problem.hint is None and not hints.newer_tracer(trace.header):
            problem.hint = (
                "record again, with a warm-up step, and report it to Kineto if it recurs; the true"
                " times cannot be recovered"
            )
        yield problem


def _impossible_times(trace: KinetoTrace, tolerance_us: float) -> Iterator[Problem]:
    outliers = trace.outliers
    zero = trace.ts[outliers] <= 0
    for key, what, rows in (
        ("zero", "a start at or before time 0", outliers[zero]),
        ("far", "a start far outside the recorded window", outliers[~zero]),
        ("negative", "a negative duration", (trace.dur < 0).nonzero()[0]),
    ):
        if len(rows):
            events = plural(len(rows), "event has", "events have")
            message = f"{events} {what}, such as {shorten(trace.label_of(rows[0]).name)}"
            yield Problem(message, record=trace.record(rows[0]), key=key, count=len(rows))
    yield from _before_their_launch(trace, tolerance_us * 1e3)
    yield from _inflated(trace)


def _before_their_launch(trace: KinetoTrace, tolerance_ns: float) -> Iterator[Problem]:
    device, launch = trace.launches
    keep = (launch >= 0) & ~among(device, trace.outliers) & ~among(launch, trace.outliers)
    device, launch = device[keep], launch[keep]
    lead = trace.ts[launch] - trace.ts[device]
    if early := int((lead > tolerance_ns).sum()):
        yield Problem(
            f"GPU work starts before its launch in {plural(early, 'case')}, by up to"
            f" {duration(int(lead.max()))}",
            record=trace.record(device[lead.argmax()]),
            key="before-launch",
            count=early,
            severity=Severity.WARNING,
            cause="the GPU's clock and the host's disagree",
            hint=(
                "do not rely on launch delays or the critical path here; to get them, record "
                "again with a current torch and a warm-up step"
            ),
        )


def _inflated(trace: KinetoTrace) -> Iterator[Problem]:
    rows, spanned, past_sync, past_window = trace.false_ends
    if not len(rows):
        return
    worst = trace.dur[rows].argmax()
    if spanned[worst]:
        evidence = f"over {plural(int(spanned[worst]), 'later one')} on its stream"
        cause = "a stream runs its kernels in turn"
    elif past_sync[worst]:
        evidence = f"until {duration(int(past_sync[worst]))} after a synchronisation returned"
        cause = "a synchronisation waits for all earlier kernels of its device"
    else:
        evidence = f"until {duration(int(past_window[worst]))} after the host's last event"
        cause = "only finished kernels are recorded, and the host did not wait that long"
    yield Problem(
        f"{plural(len(rows), 'GPU event has', 'GPU events have')} a false end:"
        f" {shorten(trace.label_of(rows[worst]).name)} lasts"
        f" {duration(int(trace.dur[rows[worst]]))}, {evidence}",
        record=trace.record(rows[worst]),
        key="inflated",
        count=len(rows),
        cause=cause,
    )
