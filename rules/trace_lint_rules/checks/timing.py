"""Times in a Kineto trace that cannot be true."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import KinetoTrace, Problem, Severity, rule
from trace_lint.model import names
from trace_lint.model.arrays import Ints, np
from trace_lint.text import duration, plural, shorten

#: A stream runs its kernels in turn, and programmatic dependent launch lets only neighbours
#: overlap. So a kernel during which this many later ones start has a wrong end.
_MOST_SPANNED = 20


@rule(
    group="kineto",
    severity=Severity.ERROR,
    hint=(
        "record again with CUPTI 13.1 or later (on ROCm, a current torch) and a warm-up step; "
        "the true times cannot be recovered"
    ),
)
def bad_timestamp(trace: KinetoTrace, *, tolerance_us: float = 50) -> Iterator[Problem]:
    """An event has an impossible start or length, or a kernel precedes its launch.

    ## Why it matters
    Tools do not check times. One kernel at time 0 makes HTA report 100% idle, a negative duration
    crashes chakra_trace_link, and a kernel that spans dozens of later ones inflates every total.

    ## When it is harmless
    A kernel that precedes its launch is only a warning: the GPU's clock is a little off, which
    matters for launch delays alone. Traces rebased to zero are not reported.

    ## Fix
    Record again with CUPTI 13.1 or later, and with a warm-up step.
    """
    outliers = trace.outliers
    zero = trace.ts[outliers] <= 0
    if len(rows := outliers[zero]):
        message = _events_with("a start at or before time 0", trace, rows)
        yield Problem(message, record=trace.record(rows[0]), key="zero", count=len(rows))
    if len(rows := outliers[~zero]):
        message = _events_with("a start far outside the recorded window", trace, rows)
        yield Problem(message, record=trace.record(rows[0]), key="far", count=len(rows))
    if len(rows := np.flatnonzero(trace.dur < 0)):
        message = _events_with("a negative duration", trace, rows)
        yield Problem(message, record=trace.record(rows[0]), key="negative", count=len(rows))
    yield from _before_their_launch(trace, tolerance_us * 1e3)
    yield from _inflated(trace)


def _events_with(what: str, trace: KinetoTrace, rows: Ints) -> str:
    example = shorten(trace.label_of(rows[0]).name)
    return f"{plural(len(rows), 'event has', 'events have')} {what}, such as {example}"


def _before_their_launch(trace: KinetoTrace, tolerance_ns: float) -> Iterator[Problem]:
    device, launch = trace.launches
    keep = (launch >= 0) & ~np.isin(device, trace.outliers) & ~np.isin(launch, trace.outliers)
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
    # A merged trace may put several ranks' streams on one track.
    if trace.is_merged:
        return
    kernels = trace.sane(trace.with_role("kernel"))
    spanned = _later_kernels_spanned(trace, kernels)
    if not (spanned >= _MOST_SPANNED).any():
        return
    # The branches of a graph run side by side, under the stream that launched it.
    device, launch = trace.launches
    in_graphs = device[np.isin(launch, trace.runtime_calls(names.is_graph_launch))]
    spanned[np.isin(kernels, in_graphs)] = 0
    if count := int((spanned >= _MOST_SPANNED).sum()):
        worst = kernels[spanned.argmax()]
        yield Problem(
            f"{plural(count, 'kernel spans', 'kernels span')} many later ones on the same stream:"
            f" {shorten(trace.label_of(worst).name)} lasts {duration(int(trace.dur[worst]))}, over"
            f" {spanned.max():,} others",
            record=trace.record(worst),
            key="inflated",
            count=count,
            cause="a stream runs its kernels in turn, so the recorded end is wrong",
        )


def _later_kernels_spanned(trace: KinetoTrace, kernels: Ints) -> Ints:
    """For each kernel, how many later ones on its stream start before it ends."""
    numbers: dict[object, int] = {}
    by_label = trace.per_label(
        lambda e: numbers.setdefault((e.pid, e.tid, e.stream), len(numbers)), np.int32
    )
    streams = by_label[trace.label[kernels]]
    order = np.lexsort((trace.ts[kernels], streams))
    spanned = np.zeros(len(kernels), dtype=np.int64)
    for own in np.split(order, np.flatnonzero(np.diff(streams[order])) + 1):
        starts = trace.ts[kernels[own]]
        started = np.searchsorted(starts, trace.end(kernels[own]))
        spanned[own] = started - np.searchsorted(starts, starts, side="right")
    return spanned
