"""The picture of time: a strip for each rank, over the whole window."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, groupby
from typing import NamedTuple

from trace_lint.model.vitals import Vitals
from trace_lint.report.html.axis import Axis, Span, Tick
from trace_lint.report.model import RunReport, Timeline
from trace_lint.text import duration, plural

#: About a screen of strips is open, and the rest is folded away.
_OPEN_STRIPS, _STRIPS_IN_FOLD = 16, 128
#: In SVG units, the width below which a box would not be seen.
_THINNEST = 1.5
#: By the field of ``Strip`` that holds the marks.
_LEGEND = {
    "steps": "step",
    "gpu": "GPU busy",
    "collectives": "collective",
    "stall": "stall",
    "unanswered": "launches without a kernel",
    "stops": "records stop",
}


class Box(NamedTuple):
    x: float
    width: float


class Strip(NamedTuple):
    rank: int | None
    path: str
    at_fault: bool
    window: Box
    #: Each with its number.
    steps: list[tuple[int, Box]]
    #: Each with the GPU's busy level there, from 1 to 9.
    gpu: list[tuple[int, Box]]
    collectives: list[Box]
    stall: Box | None
    #: Where the host goes on launching, and no kernel of those launches is recorded.
    unanswered: Box | None
    stops: list[float]
    remarks: list[str]
    #: What a screen reader says in place of the picture.
    description: str


class StripChart(NamedTuple):
    legend: dict[str, str]
    ticks: list[Tick]
    breaks: list[float]
    #: How much time the breaks leave out.
    omitted: str
    #: The strips in view, by kind, each with the ranks of that kind that are not.
    shown: list[tuple[list[Strip], list[int | None]]]
    #: Every strip, unless all are in view.
    folds: list[list[Strip]]
    #: Whether it shows what a finding says, and so belongs next to the findings.
    has_remarks: bool


def strip_chart(run: RunReport, culprits: set[int]) -> StripChart | None:
    if not (lines := run.timelines):
        return None
    axis = Axis(chain.from_iterable(map(_moments, lines)), lambda gap: _is_empty(gap, lines))
    gaps = {row.rank: _gap(row) for row in run.vitals}
    strips = [_strip(line, axis, line.rank in culprits, gaps.get(line.rank)) for line in lines]
    is_short = len(strips) <= _OPEN_STRIPS
    firsts = () if is_short else range(0, len(strips), _STRIPS_IN_FOLD)
    return StripChart(
        legend={k: text for k, text in _LEGEND.items() if any(getattr(s, k) for s in strips)},
        ticks=axis.ticks(),
        breaks=[axis.x(start) for start, _ in axis.breaks],
        omitted=_spell(axis.omitted),
        shown=[(strips, [])] if is_short else _few_of_each_kind(strips),
        folds=[strips[first : first + _STRIPS_IN_FOLD] for first in firsts],
        has_remarks=any(strip.remarks for strip in strips),
    )


def _gap(vitals: Vitals) -> str | None:
    """What a rank's GPU records lack. Its strip would otherwise pass that off as idle time."""
    if why := vitals.absent.get("gpu_busy_us"):
        return f"the GPU's bars are unreliable: {why}"
    if vitals.collectives and (why := vitals.absent.get("comm_us")):
        return f"the collectives' bars are unreliable: {why}"
    return None


def _few_of_each_kind(strips: list[Strip]) -> list[tuple[list[Strip], list[int | None]]]:
    """Culprits first and then the rarest, so that one odd rank in a thousand is in view."""
    kinds = defaultdict(list)
    for strip in strips:
        marks = strip.at_fault, strip.stall, strip.unanswered, strip.stops, strip.remarks, strip.gpu
        kinds[tuple(map(bool, marks))].append(strip)
    few = max(1, _OPEN_STRIPS // 2 // len(kinds))
    ordered = sorted(kinds.values(), key=lambda alike: (not alike[0].at_fault, len(alike)))
    return [(alike[:few], [strip.rank for strip in alike[few:]]) for alike in ordered]


def _is_empty(gap: Span, lines: list[Timeline]) -> bool:
    """Whether a gap is in a stall, or outside all traces. Other idle time keeps its true share."""
    middle = sum(gap) / 2
    is_stalled = any(line.stall and line.stall[0] < middle < line.stall[1] for line in lines)
    return is_stalled or not any(line.start < middle < line.end for line in lines)


def _gpu_levels(line: Timeline) -> Iterator[tuple[int, float, float]]:
    """Each stretch in which the GPU is equally busy, with its level."""
    for start, end, digits in line.gpu_pieces or [(line.start, line.gpu_end, line.gpu)]:
        length, done = (end - start) / (len(digits) or 1), 0
        for digit, same in groupby(digits):
            first, done = done, done + len(list(same))
            if level := int(digit):
                yield level, start + first * length, start + done * length


def _moments(line: Timeline) -> Iterator[float]:
    yield from (line.start, line.end, *(line.stall or ()), line.gpu_stops or 0)
    for *_, start, end in chain(line.steps, line.collectives, _gpu_levels(line)):
        yield from (min(start, line.end), min(end, line.end))


def _spell(seconds: float) -> str:
    return duration(seconds * 1e9)


def _strip(line: Timeline, axis: Axis, at_fault: bool, gpu_gap: str | None) -> Strip:
    def box(start: float, end: float, limit: float = line.end) -> Box:
        """A box that is too thin grows, but never past the limit."""
        left, right, last = axis.x(max(start, line.start)), axis.x(min(end, limit)), axis.x(limit)
        width = round(max(right - left, _THINNEST), 1)
        return Box(left if left + width <= last else round(max(last - width, 0), 1), width)

    levels, gpu_until = list(_gpu_levels(line)), line.end
    stops = [line.end] if line.cut else []
    if line.gpu_stops is not None:
        # What was launched before the first loss still runs, and is recorded.
        last = max((end for *_, end in chain(levels, line.collectives)), default=line.start)
        gpu_until = min(max(last, line.gpu_stops), line.end)
        if axis.x(gpu_until) < axis.x(line.end):
            stops.append(gpu_until)
    remarks = list(_remarks(line, gpu_gap))
    facts = [f"{_spell(line.end - line.start)} long", f"{plural(len(line.steps), 'step')} drawn"]
    return Strip(
        rank=line.rank,
        path=line.path,
        at_fault=at_fault,
        window=box(line.start, line.end),
        steps=[(number, box(start, end)) for number, start, end in line.steps],
        gpu=[(level, box(start, end, gpu_until)) for level, start, end in levels],
        collectives=[box(start, end, gpu_until) for start, end in line.collectives],
        stall=line.stall and box(*line.stall, limit=line.stall[1]),
        unanswered=None if line.gpu_stops is None else box(line.gpu_stops, line.end),
        stops=[axis.x(stop) for stop in stops],
        remarks=remarks,
        description="; ".join([*facts, *["at fault"] * at_fault, *remarks]),
    )


def _remarks(line: Timeline, gpu_gap: str | None) -> Iterator[str]:
    if line.stall:
        yield line.stall_message or f"waits {_spell(line.stall[1] - line.stall[0])}"
    if line.gpu_stops is not None:
        since = _spell(line.gpu_stops - line.start)
        yield f"launches have no kernel from {since} into the trace onwards"
    elif line.gpu and gpu_gap and not line.cut:
        yield gpu_gap
    if line.cut:
        yield f"the file is cut after {_spell(line.end - line.start)}"
