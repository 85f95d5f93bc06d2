"""Slices that overlap on one track of a Kineto trace."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from trace_lint import Intervals, KinetoTrace, Problem, Severity, Skip, rule
from trace_lint.text import duration, percent, shorten
from trace_lint.toolkit.arrays import BLOCK, Ints, np, rows_where

#: The example is the worst among this many slices, which bounds the search on a bad track.
_EXAMINED = 50
#: Two names share the message, so each gets half the usual width.
_NAME_WIDTH = 30


class _Overlap(NamedTuple):
    #: How far an edge would have to move for the two to nest or to follow each other.
    length: int
    #: The rows of the two slices.
    first: int
    second: int


@rule(
    group="kineto",
    severity=Severity.NOTE,
    hint=(
        "attribute launches to operators by `External id`, and not by time; view it in Perfetto "
        "v57 or later, which keeps such slices"
    ),
    keys=("device", "host"),
)
def overlapping_slices(
    trace: KinetoTrace, *, tolerance_us: float = 20, kernel_share: float = 0.1
) -> Iterator[Problem]:
    """Operators on one thread, or kernels on one stream, overlap enough to distort an analysis.

    ## Why it matters
    A call tree that is built from times hangs a launch under the wrong operator, and a sum of
    kernel durations counts the same time twice. Perfetto before v57 drops such slices.

    ## When it is harmless
    You use neither. Python frames, annotations and `[memory]` events cross operators by design,
    and are not reported; nor are the short overlaps of dependent launches, or the 10 us by which
    torch's clock and the tracer's differ in sound captures.

    ## Fix
    Go by ids in place of times, and by the union of kernels in place of their sum.
    """
    if trace.is_merged:
        raise Skip("a merged trace may put several ranks on one track", gap=True)
    for rows in _tracks(trace, "op", "runtime"):
        overlap, involved = _worst_overlap(trace, rows)
        if overlap and overlap.length > tolerance_us * 1e3:
            yield _crossing_operators(trace, overlap, involved)
    yield from _kernels_counted_twice(trace, kernel_share)


def _crossing_operators(trace: KinetoTrace, overlap: _Overlap, involved: int) -> Problem:
    labels = map(trace.label_of, (overlap.first, overlap.second))
    names = " and ".join(shorten(label.name, _NAME_WIDTH) for label in labels)
    return Problem(
        f"operators overlap without nesting, such as {names} by {duration(overlap.length)}",
        record=trace.record(overlap.first),
        key="host",
        count=involved,
    )


def _kernels_counted_twice(trace: KinetoTrace, share: float) -> Iterator[Problem]:
    streams = list(_tracks(trace, "kernel"))
    if not any((trace.end(rows[:-1]) > trace.ts[rows[1:]]).any() for rows in streams):
        return
    summed = np.array([trace.dur[rows].sum() for rows in streams])
    busy = np.array([Intervals.of_rows(trace, rows).total for rows in streams])
    excess = int((summed - busy).sum())
    if excess > share * busy.sum():
        worst = streams[(summed - busy).argmax()]
        yield Problem(
            f"kernels of one stream overlap, so their durations add up to {duration(excess)}"
            f" ({percent(excess, int(busy.sum()))}) more than the streams were busy",
            record=trace.record(worst[(trace.end(worst)[:-1] - trace.ts[worst][1:]).argmax()]),
            key="device",
            hint="measure GPU time as the union of the kernels, and not as the sum",
            caused_by=("bad-timestamp",),
        )


def crossing(starts: Ints, ends: Ints) -> Ints:
    """The positions of the slices that overlap another without nesting.

    The slices must be sorted by start, longest first. A slice that nests properly lies inside as
    many others at its start as at its end.
    """
    size = len(starts)
    closing = size - 1 - ends[::-1].argsort(kind="stable")
    closed_before = np.empty(size, dtype=np.int64)
    closed_before[closing] = np.arange(size)
    at_start = np.arange(size) - ends[closing].searchsorted(starts, side="right")
    at_end = starts.searchsorted(ends) - closed_before - 1
    return rows_where(at_start != at_end)


def _tracks(trace: KinetoTrace, *roles: str) -> Iterator[Ints]:
    """The rows of each track that has several such slices, sorted by start, longest first."""
    chosen = rows_where(trace.mask(lambda label: label.role in roles) & (trace.dur > 0))
    for rows in trace.by_track(chosen).values():
        if len(rows) > 1:
            yield _longest_first(trace, trace.by_start(rows))


def _longest_first(trace: KinetoTrace, rows: Ints) -> Ints:
    """Put the longest first among slices that start together. Sorting only those is faster."""
    starts = trace.ts[rows]
    is_tied = np.zeros(len(rows), dtype=bool)
    is_tied[1:] = starts[1:] == starts[:-1]
    if not is_tied.any():
        return rows
    is_tied[:-1] |= is_tied[1:]
    tied = rows[is_tied]
    rows[is_tied] = tied[np.lexsort((-trace.dur[tied], trace.ts[tied]))]
    return rows


def _blocks(trace: KinetoTrace, rows: Ints) -> Iterator[Ints]:
    """A track in parts of about ``BLOCK`` slices, cut only where none is open."""
    start, size = 0, BLOCK
    while start + size < len(rows):
        part = rows[start : start + size]
        idle = np.maximum.accumulate(trace.end(part))[:-1] <= trace.ts[part[1:]]
        if idle.any():
            stop = start + int(idle.nonzero()[0][-1]) + 1
            yield rows[start:stop]
            start, size = stop, BLOCK
        else:
            size *= 2
    yield rows[start:]


def _worst_overlap(trace: KinetoTrace, rows: Ints) -> tuple[_Overlap | None, int]:
    """The pair of a track's slices that overlaps most, and the number of slices involved."""
    found = [_worst_in_block(trace, block) for block in _blocks(trace, rows)]
    worst = max(filter(None, (overlap for overlap, _ in found)), default=None)
    return worst, sum(involved for _, involved in found)


def _worst_in_block(trace: KinetoTrace, rows: Ints) -> tuple[_Overlap | None, int]:
    starts, ends = trace.ts[rows], trace.end(rows)
    involved, found = crossing(starts, ends), []
    for first in involved[:_EXAMINED].tolist():
        starting_inside = slice(first + 1, int(starts.searchsorted(ends[first])))
        outlasting = (ends[starting_inside] > ends[first]).nonzero()[0] + first + 1
        if not len(outlasting):
            continue
        later = outlasting[0]
        pair = int(rows[first]), int(rows[later])
        # Two runtime calls may overlap, as some devices log asynchronous requests as calls.
        if any(trace.label_of(row).role == "op" for row in pair):
            shifts = (
                ends[first] - starts[later],
                starts[later] - starts[first],
                ends[later] - ends[first],
            )
            found.append(_Overlap(int(min(shifts)), *pair))
    return max(found, default=None), len(involved)
