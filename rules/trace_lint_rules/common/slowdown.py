"""Whether a time is longer than in an earlier run, by more than two runs of one job differ.

A median misses a stall in every third step, and an uneven regression widens the margin that is
put on it. So single steps are judged as well, by the earlier run's spread alone.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from trace_lint import Change, Comparison, Severity

#: So few steps say little about their spread, so a slow step must clear twice the tolerance.
_FEW_STEPS = 2
#: A part is picked from many, on many ranks, so it must clear this many times the standard errors.
_STRICTER_FOR_A_PART = 2
#: With a margin for noise of this many times the tolerance, a pass says next to nothing.
_BLINDING_NOISE = 3


class SlowStep(NamedTuple):
    """A step of the new run, and the earlier one that it is held against."""

    before: float
    after: float


class Slowdown(NamedTuple):
    change: Change
    #: How much the median was allowed to grow, if it grew by more.
    margin: float | None
    slow_steps: list[SlowStep]
    #: The rank whose figures these are, if they are not the mean over several.
    rank: int | None = None


def hiccup(steps: list[float]) -> range:
    """The positions of the worst two steps in a row.

    They are two, because a pause can straddle two steps, or make other ranks wait in the next.
    """
    usual = statistics.median_low(steps)
    excess = [*(max(0, time - usual) for time in steps), 0]
    first = max(range(len(steps)), key=lambda step: excess[step] + excess[step + 1])
    return range(first, min(first + 2, len(steps)))


def _without_hiccup(steps: list[float]) -> list[float]:
    usual, worst = statistics.median_low(steps), hiccup(steps)
    return [min(time, usual) if step in worst else time for step, time in enumerate(steps)]


def _counterparts(before: list[float], after: list[float], errors: float) -> Iterator[SlowStep]:
    """Each new step, from the slowest down, with the slowest earlier one that can account for it.

    How many slow steps a window catches is a matter of chance. So the earlier run's slowest `n`
    account for `n` new ones and `errors` standard errors of that count, in runs of equal length.
    """
    earlier, count = sorted(before, reverse=True), 1
    for place, time in enumerate(sorted(after, reverse=True), start=1):
        scaled = place * len(before) / len(after)
        while count < len(before) and count + errors * math.sqrt(count) < scaled:
            count += 1
        yield SlowStep(earlier[count - 1], time)


def slowdown(change: Change, tolerance: float, errors: float, least: float = 0) -> Slowdown | None:
    """How the new run is slower, if it is. It may be by ``least`` in a step, however steady."""
    before, after = change
    is_short = min(len(before), len(after)) <= _FEW_STEPS
    noise = tolerance * change.before * (2 if is_short else 1) + errors * change.deviation

    def slow(steps: list[float]) -> list[SlowStep]:
        pairs = _counterparts(before, steps, errors)
        return [pair for pair in pairs if pair.after - pair.before > noise]

    margin = max(least, change.margin(tolerance, errors))
    if change.after - change.before > margin:
        return Slowdown(change, margin, slow(after))
    lost = sum(step.after - step.before for step in slow(_without_hiccup(after)))
    if lost / len(after) > max(least, tolerance * statistics.fmean(before)):
        return Slowdown(change, None, slow(after))
    return None


def slowdown_of_job(
    runs: Comparison, figure: str, tolerance: float, errors: float, least: float = 0
) -> Slowdown | None:
    """A slowdown in the mean over the ranks, provided that some rank shows one by itself.

    The mean evens out the ranks' noise, but it smears a pause that they feel in different steps.
    """
    if not (overall := slowdown(runs.change(figure), tolerance, errors, least)):
        return None
    ranks = runs.ranks_with(figure)
    by_rank = [
        found._replace(rank=rank if len(ranks) > 1 else None)
        for rank in ranks
        if (found := slowdown(runs.change(figure, [rank]), tolerance, errors, least))
    ]
    if overall.margin is not None and any(found.margin is not None for found in by_rank):
        return overall
    return max(by_rank, key=lambda found: statistics.fmean(found.change.steps_after), default=None)


def part_explains(step: Change, part: Change, tolerance: float, errors: float) -> bool:
    """Whether a step grew beyond the tolerance, and one part of it beyond doubt by as much.

    The noise of a step is that of all its parts, and can hide a change in one that is steady.
    """
    if min(map(len, part)) <= _FEW_STEPS:
        return False
    allowed = tolerance * step.before
    least = allowed + part.margin(0, _STRICTER_FOR_A_PART * errors)
    return step.after - step.before > allowed and part.after - part.before > least


def doubt(change: Change, tolerance: float, errors: float) -> Severity | None:
    """How gravely to say that a run which passed may still be slower than the tolerance allows.

    It is a warning if the run looks slower, or if the noise would hide even a large change.
    """
    allowed, grown = tolerance * change.before, change.after - change.before
    noise = change.margin(0, errors)
    if grown + noise <= allowed:
        return None
    if grown > allowed or noise > _BLINDING_NOISE * allowed:
        return Severity.WARNING
    return Severity.NOTE if noise > allowed else None
