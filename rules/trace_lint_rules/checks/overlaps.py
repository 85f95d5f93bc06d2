"""Slices that overlap on one track of a Kineto trace."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from trace_lint import KinetoTrace, Problem, Severity, rule
from trace_lint.model.arrays import Ints, np
from trace_lint.model.kineto import DEVICE_ROLES
from trace_lint.text import duration, shorten

#: The example is the worst among this many slices, which bounds the search on a bad track.
_EXAMINED = 50
#: Two names share the message, so each gets half the usual width.
_NAME_WIDTH = 30
#: These span other slices of their track by design.
_SPANNING_ROLES = ("gpu_annotation", "sync", "span")


class _Overlap(NamedTuple):
    length: int
    #: The rows of the two slices.
    first: int
    second: int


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
    for rows in _tracks(trace):
        overlap, involved = _worst_overlap(trace, rows)
        if overlap is None:
            continue
        first, second = trace.label_of(overlap.first), trace.label_of(overlap.second)
        key, hint = "host", None
        if first.role in DEVICE_ROLES:
            key = "device"
        elif "python" in (first.role, second.role):
            key, hint = "python", f"{overlapping_slices.hint}, or record with `with_stack=False`"
        names = " and ".join(shorten(label.name, _NAME_WIDTH) for label in (first, second))
        yield Problem(
            f"{key} slices overlap without nesting, such as {names} by {duration(overlap.length)}",
            record=trace.record(overlap.first),
            key=key,
            count=involved,
            hint=hint,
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


def _tracks(trace: KinetoTrace) -> Iterator[Ints]:
    """The rows of each track that has several slices, sorted by start, longest first."""
    drawn = trace.per_label(lambda label: label.role not in _SPANNING_ROLES)
    tracks = np.where(drawn, trace.track_of_label, -1).astype(np.int32)[trace.label]
    tracks[trace.dur <= 0] = -1
    order = np.argsort(tracks, kind="stable").astype(np.int32)  # Half the memory.
    _left_out, *by_track = np.split(order, np.cumsum(np.bincount(tracks + 1)))
    for unsorted in by_track:
        if len(unsorted) < 2:
            continue
        rows: Any = unsorted[np.argsort(trace.ts[unsorted], kind="stable")]
        starts = trace.ts[rows]
        # Sorting by two keys is slower, and only ties need it.
        if (starts[1:] == starts[:-1]).any():
            rows = rows[np.lexsort((-trace.dur[rows], starts))]
        yield rows


def _worst_overlap(trace: KinetoTrace, rows: Ints) -> tuple[_Overlap | None, int]:
    """The pair of a track's slices that overlaps most, and the number of slices involved."""
    starts, ends = trace.ts[rows], trace.end(rows)
    involved, found = crossing(starts, ends), []
    for at in involved[:_EXAMINED].tolist():
        starting_inside = slice(at + 1, int(starts.searchsorted(ends[at])))
        outlasting = np.flatnonzero(ends[starting_inside] > ends[at]) + at + 1
        if len(outlasting):
            later = outlasting[0]
            found.append(_Overlap(int(ends[at] - starts[later]), int(rows[at]), int(rows[later])))
    return max(found, default=None), len(involved)
