"""The HTML report's tables of vitals, and of the comparison with an earlier run."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape

from trace_lint.report import breakdown, vitals, wording
from trace_lint.report.html.bars import bars
from trace_lint.report.html.charts import SCROLLER
from trace_lint.report.html.prose import prose
from trace_lint.report.model import RunReport
from trace_lint.text import plural

#: About a screen of ranks is open. Beyond so many rows, single steps are left to the command.
_OPEN_RANKS, _MOST_STEP_ROWS = 16, 2000


def _table(rows: list[list[str]]) -> Iterator[str]:
    yield (
        SCROLLER
        + '<table class="figures"><tr>'
        + "".join(f"<th>{escape(cell)}" for cell in rows[0])
    )
    yield from ("<tr>" + "".join(f"<td>{escape(cell)}" for cell in row) for row in rows[1:])
    yield "</table></div>"


def _folded(title: str, rows: list[list[str]]) -> Iterator[str]:
    yield f"<details><summary>{title}</summary>"
    yield from _table(rows)
    yield "</details>"


def tables(run: RunReport) -> Iterator[str]:
    if run.comparison:
        yield f"<h3>Against {escape(run.comparison.against)}</h3>"
        if changes := vitals.comparison_table(run):
            yield from _table(changes)
        for sentence in wording.not_compared(run):
            yield f"<p><b>Not compared: </b>{escape(sentence)}</p>"
    if not run.vitals:
        return
    yield "<h3>Vitals</h3>"
    yield from (f"<p><b>{lead}</b>{prose(text)}</p>" for lead, text in vitals.brief(run))
    ranks = vitals.rank_table(run.vitals)
    is_short = len(run.vitals) <= _OPEN_RANKS
    yield from _table(ranks) if is_short else _folded(plural(len(run.vitals), "rank"), ranks)
    if 0 < sum(len(row.by_step.step) for row in run.vitals) <= _MOST_STEP_ROWS:
        yield from _folded("Each step", vitals.step_table(run.vitals))
    for sentence in vitals.absences(run.vitals):
        yield f'<p class="quiet">Absent: {prose(sentence)}</p>'
    if alike := breakdown.alike(run.vitals):
        yield f"<h3>{breakdown.heading(alike)}</h3>"
        yield from bars(alike, _OPEN_RANKS)
        yield from _folded("The figures", breakdown.parts_table(alike))
        if largest := list(breakdown.name_tables(alike)):
            yield "<details><summary>The largest kernels and operators, and bandwidths</summary>"
            yield from (line for table in largest for line in _table(table))
            yield "</details>"
