"""Vitals as sentences and tables."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from trace_lint.model.breakdown import growth_of_ranks
from trace_lint.model.comparison import PACE
from trace_lint.model.vitals import FIGURES, Vitals
from trace_lint.report import breakdown
from trace_lint.report.model import ChangeRow, ComparisonReport, Finding, RunReport
from trace_lint.text import byte_size, listing, name_ranks, percent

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
#: A comparison has one row for the two if they are within this share in both runs.
_ONE_ROW = 0.02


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


def brief(run: RunReport, findings: Sequence[Finding] = ()) -> Iterator[tuple[str, str]]:
    """The median step, the worst, where the time goes, and how ranks differ, with their leads.

    What a comparison or a finding measures in its own way is left to it.
    """
    rows = _comparable(run)
    compared = run.comparison.changes if run.comparison else []
    yield from _steps(rows, with_median=not any(row.figure == PACE for row in compared))
    if ranks := breakdown.alike(rows):
        yield breakdown.in_all_steps(ranks)
        if usual := breakdown.without_stalls(ranks):
            yield usual
    if late := breakdown.waited_for(ranks):
        if not any(late.ranks <= set(finding.culprits) for finding in findings):
            yield "Waited for: ", late.text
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


def _steps(rows: Sequence[Vitals], with_median: bool) -> Iterator[tuple[str, str]]:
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
    if with_median and (figures := _figures(median)):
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
        known = [(statistics.median_low(s), row) for row in rows if (s := row.series(figure))]
        if not known:
            continue
        least, most = (pick(known, key=lambda pair: pair[0]) for pick in (min, max))
        # The medians choose the ranks, and the figures shown are those of the table of ranks.
        ends = [(_typical(row, figure) or 0, row.rank) for _, row in (least, most)]
        (low, _), (high, _) = ends
        is_notable = min(most[0] - least[0], high - low) >= _EXTREME_SHARE * step
        if is_notable and spell(figure, low) != spell(figure, high):
            texts = (spell(figure, v) + f" on rank {rank}" * (rank is not None) for v, rank in ends)
            return f"{FIGURES[figure]} from {' to '.join(texts)}"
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


class ComparedFigure(NamedTuple):
    """A figure in the two runs."""

    figure: str
    #: Its title, its two values and the change.
    cells: list[str]
    #: The finding that is about it or, without one, ``better``, ``cannot tell`` or nothing.
    finding: Finding | None
    remark: str


def comparison_table(run: RunReport, findings: Sequence[Finding]) -> list[list[str]]:
    """Before and after, or nothing if the run was compared with no other."""
    if run.comparison is None or not run.comparison.changes:
        return []
    rows = [[*line.cells, line.remark] for line in changes(run.comparison, findings)]
    return [[comparison_heading(run), "before", "after", "change", ""], *rows]


def comparison_heading(run: RunReport) -> str:
    """What the comparison's figures are."""
    unit = "median step" if run.comparison and run.comparison.unit == "step" else "window"
    return unit + ", mean of ranks" * (len(run.vitals) > 1)


def changes(comparison: ComparisonReport, findings: Sequence[Finding]) -> Iterator[ComparedFigure]:
    """Each figure that is worth a row."""
    rows = {row.figure: row for row in comparison.changes}
    titles = FIGURES | {PACE: "step pace" if comparison.unit == "step" else "time"}
    if _host_keeps_pace(rows):
        # The pace stands for both, since it is what a finding quotes.
        del rows["step_us"]
        titles[PACE] = FIGURES["step_us"]
    about = {name: finding for finding in reversed(findings) for name in _named(finding, rows)}
    for figure, row in rows.items():
        if row.before == row.after == 0:
            continue
        values = (spell(figure, value) for value in (row.before, row.after))
        cells = [titles[figure], *values, _change(figure, row.before, row.after)]
        remark = "better" if row.improved else "cannot tell" * row.noisy
        yield ComparedFigure(figure, cells, about.get(figure), "" if figure in about else remark)


def _host_keeps_pace(rows: dict[str, ChangeRow]) -> bool:
    if not ((pace := rows.get(PACE)) and (host := rows.get("step_us"))):
        return False
    pairs = (pace.before, host.before), (pace.after, host.after)
    return all(math.isclose(a or 0, b or 0, rel_tol=_ONE_ROW) for a, b in pairs)


def _named(finding: Finding, rows: dict[str, ChangeRow]) -> list[str]:
    """The rows that a finding is about. Of several, those that moved."""
    named = [PACE if name == "step_us" and name not in rows else name for name in finding.figures]
    present = [name for name in named if name in rows]
    return [name for name in present if rows[name].before != rows[name].after] or present[:1]


def _change(figure: str, before: float | None, after: float | None) -> str:
    if before is None or after is None:
        return "-"
    if before == after:
        return "same"
    if figure.endswith("_pct"):
        points = round(after - before)
        return f"{points:+} point{'' if abs(points) == 1 else 's'}" if points else "same"
    if not before:
        return f"+{spell(figure, after)}"
    share = abs(after - before) / before
    if share < 0.001:
        return "under 0.1%"
    # From 1% on, this is rounded as in a finding.
    size = f"{share:.1%}" if share < 0.01 else percent(abs(after - before), before)
    return ("+" if after > before else "-") + size
