"""Vitals as sentences and tables."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from trace_lint.model.vitals import FIGURES, Vitals
from trace_lint.report.model import RunReport
from trace_lint.text import byte_size, duration, listing, name_ranks

_HEADINGS = FIGURES | {"step_us": "time", "comm_us": "comm", "exposed_comm_us": "exposed"}
#: The figures of the brief lines, and those for which the extreme ranks are named. The last that
#: differs between ranks is shown, since ranks that wait for each other have equal step times.
_IN_BRIEF = ("step_us", "gpu_busy_us", "comm_us", "exposed_comm_us", "host_syncs")
_WITH_EXTREMES = ("step_us", "exposed_comm_us")


def spell(figure: str, value: float | None) -> str:
    if value is None:
        return "-"
    if figure.endswith("_us"):
        return duration(value * 1000) if value else "0"
    if figure.endswith("_pct"):
        return f"{value:.0f}%"
    return (
        byte_size(value)
        if figure in ("bytes", "peak_memory")
        else f"{value:,.1f}".removesuffix(".0")
    )


def _typical(vitals: Vitals, figure: str) -> float | None:
    series = vitals.series(figure)
    return statistics.median(series) if series else None


def _comparable(run: RunReport) -> list[Vitals]:
    """The ranks that mark steps or, if none does, all: a window cannot be compared with a step."""
    return [vitals for vitals in run.vitals if vitals.by_step.step] or run.vitals


def brief(run: RunReport) -> Iterator[tuple[str, str]]:
    """The median rank, and the extreme ones, each after its lead."""
    rows = _comparable(run)
    medians, ranges = [], []
    for figure in _IN_BRIEF:
        known = [(value, v.rank) for v in rows if (value := _typical(v, figure)) is not None]
        if not known:
            continue
        title = _HEADINGS[figure]
        medians.append(f"{title} {spell(figure, statistics.median(v for v, _ in known))}")
        least, most = (pick(known, key=lambda pair: pair[0]) for pick in (min, max))
        if figure in _WITH_EXTREMES and spell(figure, least[0]) != spell(figure, most[0]):
            ends = (f"{spell(figure, v)} on {name_ranks([rank])}" for v, rank in (least, most))
            ranges.append(f"{FIGURES[figure]} from {' to '.join(ends)}")
    if medians:
        yield "Median step: " if rows[0].by_step.step else "Whole window: ", ", ".join(medians)
    if ranges:
        yield "Extremes: ", ranges[-1]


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
            titles = [title for figure, title in FIGURES.items() if row.absent.get(figure) == why]
            if titles:
                ranks[listing(titles, limit=len(FIGURES)), why].append(row.rank)
    for (figures, why), lacking in ranks.items():
        on = f" on {name_ranks(lacking)}" if len(lacking) < len(rows) else ""
        yield f"{figures}{on}: {why}"


def comparison_table(run: RunReport) -> list[list[str]]:
    """Before and after, or nothing if the run was compared with no other."""
    if run.comparison is None or not run.comparison.changes:
        return []
    table = [[f"per {run.comparison.unit}", "before", "after", "change", ""]]
    for row in run.comparison.changes:
        values = (spell(row.figure, value) for value in (row.before, row.after))
        change = _change(row.figure, row.before, row.after)
        title = FIGURES.get(row.figure) or (
            "step pace" if run.comparison.unit == "step" else "time"
        )
        table.append([title, *values, change, "better" if row.improved else ""])
    return table


def _change(figure: str, before: float | None, after: float | None) -> str:
    if before is None or after is None:
        return "-"
    if before == after:
        return "same"
    if figure.endswith("_pct"):
        points = round(after - before)
        return f"{points:+} point{'' if abs(points) == 1 else 's'}" if points else "same"
    return f"{after / before - 1:+.1%}" if before else f"+{spell(figure, after)}"
