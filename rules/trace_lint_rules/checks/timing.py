"""Rules about the times in one Kineto trace."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import KinetoTrace, Problem, Severity, rule
from trace_lint.model.arrays import Ints, among, np
from trace_lint.text import duration, plural, shorten

_EXAMINED = 50


@rule(
    group="kineto",
    severity=Severity.ERROR,
    hint=(
        "record again with CUPTI 13.1 or later (on ROCm, a current torch) and a warm-up step; "
        "the true times cannot be recovered"
    ),
)
def bad_timestamp(trace: KinetoTrace, *, tolerance_us: float = 50) -> Iterator[Problem]:
    """An event's time is zero, negative or far outside the window, or a kernel precedes its launch.

    ## Why it matters
    Tools do not check times. One kernel at time 0 makes HTA report 100% idle, and a negative
    duration crashes chakra_trace_link.

    ## When it is harmless
    A kernel that precedes its launch is only a warning: the GPU's clock is a little off, which
    matters for launch delays alone. Traces rebased to zero are not reported.

    ## Fix
    Record again with CUPTI 13.1 or later, and with a warm-up step.
    """
    outliers = trace.outliers
    zero = trace.ts[outliers] <= 0
    for key, rows, what in (
        ("zero", outliers[zero], "a start at or before time 0"),
        ("far", outliers[~zero], "a start far outside the recorded window"),
        ("negative", np.flatnonzero(trace.dur < 0), "a negative duration"),
    ):
        if len(rows):
            name = shorten(trace.label_of(rows[0]).name)
            verb = "has" if len(rows) == 1 else "have"
            message = f"{plural(len(rows), 'event')} {verb} {what}, such as {name}"
            yield Problem(message, record=trace.record(rows[0]), key=key, count=len(rows))
    device, launch = trace.launches
    keep = (launch >= 0) & ~among(device, outliers) & ~among(launch, outliers)
    lead = trace.ts[launch[keep]] - trace.ts[device[keep]]
    if early := int((lead > tolerance_us * 1000).sum()):
        yield Problem(
            f"GPU work starts before its launch in {plural(early, 'case')}, by up to"
            f" {duration(int(lead.max()))}",
            record=trace.record(device[keep][lead.argmax()]),
            key="before-launch",
            count=early,
            severity=Severity.WARNING,
            cause="the GPU's clock and the host's disagree",
            hint=(
                "do not rely on launch delays or the critical path here; to get them, record "
                "again with a current torch and a warm-up step"
            ),
        )


def crossing(starts: Ints, ends: Ints) -> Ints:
    """Of slices sorted by start, longest first: those not equally deep at both their ends."""
    size = len(starts)
    closing = size - 1 - np.argsort(ends[::-1], kind="stable")
    closed_before = np.empty(size, dtype=np.int64)
    closed_before[closing] = np.arange(size)
    at_start = np.arange(size) - np.searchsorted(ends[closing], starts, side="right")
    at_end = np.searchsorted(starts, ends) - closed_before - 1
    return np.flatnonzero(at_start != at_end)


def _overlaps(trace: KinetoTrace) -> Iterator[tuple[int, int, int]]:
    """For each track with overlaps: the pair that overlaps most, and the slices involved."""
    drawn = trace.per_label(lambda e: e.role not in ("gpu_annotation", "sync", "span"))
    tracks = np.where(drawn, trace.track_of_label, -1).astype(np.int32)[trace.label]
    tracks[trace.dur <= 0] = -1
    order = np.argsort(tracks, kind="stable").astype(np.int32)
    sizes = np.bincount(tracks + 1)
    for size, stop in zip(sizes[1:].tolist(), np.cumsum(sizes)[1:].tolist(), strict=True):
        if size < 2:
            continue
        rows = order[stop - size : stop]
        rows = rows[np.argsort(trace.ts[rows], kind="stable")]
        starts = trace.ts[rows]
        if (starts[1:] == starts[:-1]).any():
            rows = rows[np.lexsort((-trace.dur[rows], starts))]
        ends = trace.end(rows)
        involved, pairs = crossing(starts, ends), []
        for at in involved[:_EXAMINED].tolist():
            inside = slice(at + 1, int(starts.searchsorted(ends[at])))
            for later in (np.flatnonzero(ends[inside] > ends[at])[:1] + at + 1).tolist():
                pairs.append((int(ends[at] - starts[later]), int(rows[at]), int(rows[later])))
        if pairs:
            yield *max(pairs)[1:], len(involved)


@rule(
    group="kineto",
    severity=Severity.NOTE,
    hint="view it in Perfetto v57 or later, which keeps such slices",
)
def overlapping_slices(trace: KinetoTrace) -> Iterator[Problem]:
    """Slices on one track neither nest nor follow each other.

    ## Why it matters
    Perfetto before v57 drops them without a word, and call trees built from them are off.

    ## When it is harmless
    Nearly always: kernels with programmatic dependent launch really overlap, and host overlaps
    under a microsecond are clock jitter.

    ## Fix
    Use Perfetto v57 or later. If Python frames are involved, record with `with_stack=False`.
    """
    for first, second, involved in _overlaps(trace):
        overlap = int(trace.end(first) - trace.ts[second])
        a, b = trace.label_of(first), trace.label_of(second)
        key = "python" if "python" in (a.role, b.role) else "host"
        key = "device" if a.role in ("kernel", "copy", "device") else key
        yield Problem(
            f"{key} slices overlap without nesting, such as {shorten(a.name, 30)} and "
            f"{shorten(b.name, 30)} by {duration(overlap)}",
            record=trace.record(first),
            key=key,
            count=involved,
            hint=(
                f"{overlapping_slices.hint}, or record with `with_stack=False`"
                if key == "python"
                else None
            ),
        )
