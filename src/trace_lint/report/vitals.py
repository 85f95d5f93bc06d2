"""Vitals as sentences and tables."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from trace_lint.model.breakdown import growth_of_ranks
from trace_lint.model.vitals import FIGURES, Vitals
from trace_lint.report import breakdown
from trace_lint.report.model import ChangeRow, ComparisonReport, RunReport
from trace_lint.text import byte_size, listing, name_ranks

_HEADINGS = FIGURES | {"step_us": "time", "comm_us": "comm", "exposed_comm_us": "exposed"}
_MAY_BE_ABSENT = FIGURES | {"breakdown": "the breakdown"}
#: The figures of the brief lines, and those for which the extreme ranks are named. The first that
#: differs between ranks is shown, since ranks that wait for each other have equal step times.
_IN_BRIEF = ("step_us", "gpu_busy_us", "comm_us", "exposed_comm_us", "host_syncs")
_WITH_EXTREMES = ("exposed_comm_us", "step_us")
#: Ranks that differ by less than this share of a step are alike.
_EXTREME_SHARE = 0.1
#: The worst step is shown if it takes this many times the median, and these microseconds more.
_FAR_FACTOR, _FAR_US = 1.5, 1000
#: The host's time for a step is shown beside its pace if they differ by this share.
_SAME_PACE = 0.1


def spell(figure: str, value: float | None) -> str:
    if value is None:
        return "-"
    if figure.endswith("_us"):
        return breakdown.time(value)
    if figure.endswith("_pct"):
        return f"{value:.0f}%"
    return (
        byte_size(value)
        if figure in ("bytes", "peak_memory")
        else f"{value:,.1f}".removesuffix(".0")
    )


def _median_position(lengths: Sequence[float]) -> int:
    """Of two middle steps the shorter: their mean would describe no step."""
    return lengths.index(statistics.median_low(lengths))


def _in_step(vitals: Vitals, figure: str, position: int) -> float | None:
    """A figure in the step at this position, or over the window if no step is marked."""
    column = getattr(vitals.by_step, figure) if vitals.by_step.step else [getattr(vitals, figure)]
    return column[position] if column else None


def _typical(vitals: Vitals, figure: str) -> float | None:
    """A figure in the rank's median step. Without times, the figure's own median has to do."""
    if vitals.pace:
        return _in_step(vitals, figure, _median_position(vitals.pace))
    series = vitals.series(figure)
    return statistics.median_low(series) if series else None


def _comparable(run: RunReport) -> list[Vitals]:
    """The ranks that mark steps or, if none does, all: a window cannot be compared with a step."""
    return [vitals for vitals in run.vitals if vitals.by_step.step] or run.vitals


def brief(run: RunReport) -> Iterator[tuple[str, str]]:
    """The median step, the worst, where the time goes, and how ranks differ, with their leads."""
    rows = _comparable(run)
    yield from _steps(rows)
    if ranks := breakdown.alike(rows):
        yield f"{breakdown.SUBJECTS[ranks[0][1].subject]}: ", breakdown.sentence(ranks)
    if late := breakdown.waited_for(ranks):
        yield "Waited for: ", late
    elif extremes := _extremes(rows):
        yield "Extremes: ", extremes


class _RankStep(NamedTuple):
    """One step of one rank, or its window if it marks none."""

    row: Vitals
    position: int

    @property
    def pace(self) -> float:
        return self.row.pace[self.position]

    def figure(self, name: str) -> float | None:
        return _in_step(self.row, name, self.position)


def _steps(rows: Sequence[Vitals]) -> Iterator[tuple[str, str]]:
    """Each line has the figures of one step on one rank. Medians of figures would fit none."""
    by_number: dict[int, list[_RankStep]] = defaultdict(list)
    for row in rows:
        for position, number in enumerate((row.by_step.step or [0]) if row.pace else ()):
            by_number[number].append(_RankStep(row, position))
    if not by_number:
        return
    steps = list(by_number.values())
    paces = [statistics.median_high(step.pace for step in ranks) for ranks in steps]
    usual = steps[_median_position(paces)]
    usual.sort(key=lambda step: (step.figure("exposed_comm_us") or 0, step.pace))
    median = usual[len(usual) // 2]
    if figures := _figures(median):
        yield "Median step: " if rows[0].by_step.step else "Whole window: ", figures
    worst = max((step for ranks in steps for step in ranks), key=lambda step: step.pace)
    typical = statistics.median_low(worst.row.pace)
    if worst.pace >= max(_FAR_FACTOR * typical, typical + _FAR_US):
        number = worst.row.by_step.step[worst.position]
        where = f" on {name_ranks([worst.row.rank])}" * (len(rows) > 1)
        why = _why_slower(usual, by_number[number], named=worst.row.rank)
        yield "Worst step: ", f"step {number}{where}, {_figures(worst)}{why}"


def _figures(step: _RankStep) -> str:
    texts = []
    for figure in _IN_BRIEF:
        if not (value := step.figure(figure)):
            continue
        text = spell(figure, value)
        if figure == "step_us" and abs(step.pace - value) > _SAME_PACE * step.pace:
            text = f"{spell(figure, step.pace)} ({text} on the host)"
        texts.append(f"{_HEADINGS[figure]} {text}")
    return ", ".join(texts)


def _why_slower(*steps: Sequence[_RankStep], named: int | None) -> str:
    """The part that the second step adds most to the first. Names are known only for all steps."""
    usual, slowest = (
        {
            row.rank: replace(row.breakdown.of_steps([position]), names={}, labels={})
            for row, position in ranks
            if row.breakdown
        }
        for ranks in steps
    )
    found = growth_of_ranks({rank: (usual.get(rank), slowest[rank]) for rank in slowest})
    if not found or not found[1].causes:
        return ""
    cause = found[1].causes[0]
    where = f" on {name_ranks([found[0]])}" * (found[0] != named and cause.part != "communication")
    return f"; {cause.title} +{breakdown.time(cause.us)}{where}"


def _extremes(rows: Sequence[Vitals]) -> str:
    step = max((statistics.median_low(row.pace) for row in rows if row.pace), default=0)
    for figure in _WITH_EXTREMES:
        known = [(statistics.median_low(s), row.rank) for row in rows if (s := row.series(figure))]
        if not known:
            continue
        least, most = (pick(known, key=lambda pair: pair[0]) for pick in (min, max))
        is_notable = most[0] - least[0] >= _EXTREME_SHARE * step
        if is_notable and spell(figure, least[0]) != spell(figure, most[0]):
            ends = (f"{spell(figure, v)} on {name_ranks([rank])}" for v, rank in (least, most))
            return f"{FIGURES[figure]} from {' to '.join(ends)}"
    return ""


def _shown(rows: Sequence[Vitals]) -> list[str]:
    return [figure for figure in FIGURES if any(figure not in row.absent for row in rows)]


def _rank(vitals: Vitals) -> str:
    return "?" if vitals.rank is None else str(vitals.rank)


def rank_table(rows: Sequence[Vitals]) -> list[list[str]]:
    """Each rank's median step, or its window if it marks no steps."""
    figures = _shown(rows)
    table = [["rank", "steps", *(_HEADINGS[figure] for figure in figures)]]
    for row in rows:
        cells = (spell(figure, _typical(row, figure)) for figure in figures)
        table.append([_rank(row), str(len(row.by_step.step) or "-"), *cells])
    return table


def step_table(rows: Sequence[Vitals]) -> list[list[str]]:
    figures = _shown(rows)
    table = [["rank", "step", *(_HEADINGS[figure] for figure in figures)]]
    for row in rows:
        columns = {figure: getattr(row.by_step, figure) for figure in figures}
        for index, number in enumerate(row.by_step.step):
            cells = (spell(figure, column and column[index]) for figure, column in columns.items())
            table.append([_rank(row), str(number), *cells])
        totals = (None if figure == "step_us" else getattr(row, figure) for figure in figures)
        table.append([_rank(row), "file", *map(spell, figures, totals)])
    return table


def absences(rows: Sequence[Vitals]) -> Iterator[str]:
    """A sentence for each reason why figures are absent."""
    ranks: dict[tuple[str, str], list[int | None]] = defaultdict(list)
    for row in rows:
        for why in dict.fromkeys(row.absent.values()):
            titles = [
                title for figure, title in _MAY_BE_ABSENT.items() if row.absent.get(figure) == why
            ]
            if titles:
                ranks[listing(titles, limit=len(titles)), why].append(row.rank)
    for (figures, why), lacking in ranks.items():
        on = f" on {name_ranks(lacking)}" if len(lacking) < len(rows) else ""
        yield f"{figures}{on}: {why}"


def comparison_table(run: RunReport) -> list[list[str]]:
    """Before and after, or nothing if the run was compared with no other."""
    if run.comparison is None or not run.comparison.changes:
        return []
    rows = [[*cells, "better" if row.improved else ""] for row, cells in changes(run.comparison)]
    return [[f"per {run.comparison.unit}", "before", "after", "change", ""], *rows]


def changes(comparison: ComparisonReport) -> Iterator[tuple[ChangeRow, list[str]]]:
    """Each figure that is worth a row, with its title, its two values and the change."""
    for row in comparison.changes:
        if row.before == row.after == 0:
            continue
        values = (spell(row.figure, value) for value in (row.before, row.after))
        title = FIGURES.get(row.figure) or ("step pace" if comparison.unit == "step" else "time")
        yield row, [title, *values, _change(row.figure, row.before, row.after)]


def _change(figure: str, before: float | None, after: float | None) -> str:
    if before is None or after is None:
        return "-"
    if before == after:
        return "same"
    if figure.endswith("_pct"):
        points = round(after - before)
        return f"{points:+} point{'' if abs(points) == 1 else 's'}" if points else "same"
    return f"{after / before - 1:+.1%}" if before else f"+{spell(figure, after)}"
