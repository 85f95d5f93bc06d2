"""What the page shows of the vitals, and of the comparison with an earlier run."""

from __future__ import annotations

from typing import NamedTuple

from trace_lint.report import breakdown, vitals, wording
from trace_lint.report.html.findings import finding_tone
from trace_lint.report.model import Finding, ReportData, RunReport

#: Beyond so many rows, single steps are left to ``trace-lint vitals --steps``.
_MOST_STEP_ROWS = 2000
#: More of these is neither better nor worse.
_NEUTRAL_FIGURES = ("collectives", "bytes")
_REMARK_TONES = {"better": "passed", "cannot tell": "noted"}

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
    #: ``worse``, ``changed``, ``better``, ``cannot tell`` or nothing.
    mark: str = ""
    tone: str = ""
    finding: Finding | None = None


class ChangeTable(NamedTuple):
    against: str
    heading: str
    lines: list[ChangeLine]
    not_compared: list[str]


def vitals_view(run: RunReport, findings: list[Finding]) -> VitalsView | None:
    if not run.vitals:
        return None
    step_rows = sum(len(row.by_step.step) for row in run.vitals)
    alike = breakdown.alike(run.vitals)
    tables = [*breakdown.name_tables(alike), breakdown.bandwidth_table(alike)] if alike else []
    return VitalsView(
        brief=list(vitals.brief(run, findings)),
        ranks=vitals.rank_table(run.vitals),
        steps=vitals.step_table(run.vitals) if 0 < step_rows <= _MOST_STEP_ROWS else [],
        parts=breakdown.parts_table(alike) if alike else [],
        largest=[table for table in tables if table],
        absences=list(vitals.absences(run.vitals)),
    )


def change_table(run: RunReport, findings: list[Finding], report: ReportData) -> ChangeTable | None:
    """Only a finding marks a figure as worse, so the table cannot disagree with the verdict."""
    if (comparison := run.comparison) is None:
        return None
    lines = []
    for figure, cells, finding, remark in vitals.changes(comparison, findings):
        if finding:
            mark = "changed" if figure in _NEUTRAL_FIGURES else "worse"
            lines.append(ChangeLine(cells, mark, finding_tone(finding, report), finding))
        else:
            lines.append(ChangeLine(cells, remark, _REMARK_TONES.get(remark, "")))
    heading = vitals.comparison_heading(run)
    return ChangeTable(comparison.against, heading, lines, wording.not_compared(run))
