"""The time axis that a run's strips share, with its breaks and ticks. Times are seconds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

from trace_lint.model.pauses import LONG_PAUSE, MOSTLY_PAUSED

#: A strip's width in SVG units.
WIDTH = 1000
#: Together, the pauses are drawn as long as this share of the rest.
_SHORTENED = 0.25
#: At most so many labels fit on a phone, and so far apart they do not touch.
_MOST_TICKS, _TICKS_APART = 6, 160
_UNITS = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6))
#: A report's times are rounded to this.
_RESOLUTION = 1e-6

Span = tuple[float, float]


class Tick(NamedTuple):
    x: float
    label: str


class Axis:
    """Time runs at one rate, but for the middle of each pause, which takes no room."""

    def __init__(self, moments: Iterable[float], may_shorten: Callable[[Span], bool]) -> None:
        """Something starts or ends at each of the ``moments``, so no break may hide one."""
        times = sorted({0.0, *(moment for moment in moments if moment > 0)})
        self.end = max(times[-1], _RESOLUTION)
        long = (gap for gap in pairwise(times) if gap[1] - gap[0] >= LONG_PAUSE * self.end)
        pauses = list(filter(may_shorten, long))
        rest = self.end - sum(end - start for start, end in pauses)
        if not _RESOLUTION <= rest <= (1 - MOSTLY_PAUSED) * self.end:
            pauses = []
        margin = rest * _SHORTENED / (2 * len(pauses) or 1)
        #: The stretches that are left out.
        self.breaks = [(start + margin, end - margin) for start, end in pauses]
        self.omitted = sum(end - start for start, end in self.breaks)

    def x(self, seconds: float) -> float:
        drawn = seconds
        for start, end in self.breaks:
            drawn -= max(min(seconds, end) - start, 0)
        return round(min(max(drawn / (self.end - self.omitted), 0), 1) * WIDTH, 1)

    def ticks(self) -> list[Tick]:
        """Round times. Each stretch between breaks gets one before any gets a second."""
        step = _round_step((self.end - self.omitted) / _MOST_TICKS)
        edges = [0.0, *(edge for gap in self.breaks for edge in gap), self.end]
        stretches = [
            _round_times(*pair, step) for pair in zip(edges[::2], edges[1::2], strict=True)
        ]
        firsts = [times[0] for times in stretches]
        ticks: list[Tick] = []
        for seconds in [*firsts, *(time for times in stretches for time in times[1:])]:
            if all(abs(self.x(seconds) - tick.x) >= _TICKS_APART for tick in ticks):
                ticks.append(Tick(self.x(seconds), _label(seconds)))
        return sorted(ticks)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 2.5, 5, 10) if factor * power >= least)


def _round_times(start: float, end: float, step: float) -> list[float]:
    """The multiples of the step in a stretch or, if it holds none, of a finer one."""
    times = [number * step for number in range(math.ceil(start / step), math.floor(end / step) + 1)]
    return times or _round_times(start, end, step / 10)


def _label(seconds: float) -> str:
    """Unlike a duration in a sentence, it keeps the digits that tell it from its neighbours."""
    if not seconds:
        return "0"
    unit, size = next((pair for pair in _UNITS if round(seconds / pair[1], 6) >= 1), _UNITS[-1])
    return f"{seconds / size:,.6f}".rstrip("0").rstrip(".") + f" {unit}"
