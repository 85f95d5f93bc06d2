"""What the page shows of the vitals, and of the comparison with an earlier run."""

from __future__ import annotations

from typing import NamedTuple

from trace_lint.model.comparison import PACE
from trace_lint.report import breakdown, vitals, wording
from trace_lint.report.html.findings import finding_tone
from trace_lint.report.model import ChangeRow, Finding, ReportData, RunReport

#: Beyond so many rows, single steps are left to ``trace-lint vitals --steps``.
_MOST_STEP_ROWS = 2000
#: More of these is neither better nor worse.
_NEUTRAL_FIGURES = ("collectives", "bytes")

#: Rows of cells, of which the first is the heading.
Table = list[list[str]]


class VitalsView(NamedTuple):
    brief: list[tuple[str, str]]
    ranks: Table
    steps: Table
    parts: Table
    largest: list[Table]
    absences: list[str]


class ChangeLine(NamedTuple):
    #: The figure's title, before, after and the change.
    cells: list[str]
    #: ``worse``, ``changed``, ``better`` or nothing.
    mark: str = ""
    tone: str = ""
    finding: Finding | None = None


class ChangeTable(NamedTuple):
    against: str
    unit: str
    lines: list[ChangeLine]
    not_compared: list[str]


def vitals_view(run: RunReport) -> VitalsView | None:
    if not run.vitals:
        return None
    step_rows = sum(len(row.by_step.step) for row in run.vitals)
    alike = breakdown.alike(run.vitals)
    return VitalsView(
        brief=list(vitals.brief(run)),
        ranks=vitals.rank_table(run.vitals),
        steps=vitals.step_table(run.vitals) if 0 < step_rows <= _MOST_STEP_ROWS else [],
        parts=breakdown.parts_table(alike) if alike else [],
        largest=list(breakdown.name_tables(alike)) if alike else [],
        absences=list(vitals.absences(run.vitals)),
    )


def change_table(run: RunReport, findings: list[Finding], report: ReportData) -> ChangeTable | None:
    """Only a finding marks a figure as worse, so the table cannot disagree with the verdict."""
    if (comparison := run.comparison) is None:
        return None
    rows = {row.figure: row for row in comparison.changes}
    about = {
        figure: finding for finding in reversed(findings) for figure in _figures(finding, rows)
    }
    lines = []
    for row, cells in vitals.changes(comparison):
        if finding := about.get(row.figure):
            mark = "changed" if row.figure in _NEUTRAL_FIGURES else "worse"
            lines.append(ChangeLine(cells, mark, finding_tone(finding, report), finding))
        else:
            lines.append(
                ChangeLine(cells, "better", "passed") if row.improved else ChangeLine(cells)
            )
    return ChangeTable(comparison.against, comparison.unit, lines, wording.not_compared(run))


def _figures(finding: Finding, rows: dict[str, ChangeRow]) -> list[str]:
    """The rows that a finding is about. Of several, those that moved."""
    # The pace has no row of its own where it is the host's step.
    named = ["step_us" if name == PACE and PACE not in rows else name for name in finding.figures]
    present = [name for name in named if name in rows]
    return [name for name in present if rows[name].before != rows[name].after] or present[:1]
