"""What the page shows of findings and forecasts. A fix or a command is shown once in a run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from trace_lint.report import wording
from trace_lint.report.html.waits import HangPicture, hang_picture
from trace_lint.report.model import Finding, ForecastRow, ReportData, RunReport

#: By fix or command, the id of the finding that shows it.
Fixes = dict[str, int]


class FindingView(NamedTuple):
    finding: Finding
    tone: str
    where: str
    fix: str
    #: The id of an earlier finding that has the same fix, and shows it.
    fix_above: int | None
    commands: list[str]
    hang: HangPicture | None
    consequences: list[FindingView]


class ToolRow(NamedTuple):
    """Steps of one tool that have the same outcome for the same reason."""

    tool: str
    steps: str
    forecast: ForecastRow
    tone: str
    fix: str
    causes: list[Finding]


def tone(findings: list[Finding], report: ReportData) -> str:
    """The class that colours these findings. Red is for what fails the check."""
    if any(map(report.fails, findings)):
        return "failed"
    return "warned" if wording.warns(findings) else "passed"


def finding_tone(finding: Finding, report: ReportData) -> str:
    """A note is grey: it is no good news."""
    shade = tone([finding], report)
    return "noted" if shade == "passed" else shade


def families(findings: list[Finding], report: ReportData, said: Fixes) -> list[FindingView]:
    def view(finding: Finding, consequences: Sequence[Finding] = ()) -> FindingView:
        fix = wording.fix(finding)
        unsaid = wording.unsaid(fix, said)
        shown_by = said.setdefault(fix, finding.id)
        said.setdefault(finding.hint, finding.id)
        world_size = None if finding.run is None else report.runs[finding.run].world_size
        return FindingView(
            finding=finding,
            tone=finding_tone(finding, report),
            where=wording.where(finding),
            fix=unsaid,
            fix_above=None if shown_by == finding.id else shown_by,
            commands=[c for c in finding.commands if said.setdefault(c, finding.id) == finding.id],
            hang=hang_picture(finding, world_size),
            consequences=[view(consequence) for consequence in consequences],
        )

    return [view(*family) for family in wording.families(findings)]


def tool_rows(run: RunReport, report: ReportData, said: Fixes) -> list[ToolRow]:
    by_id = {finding.id: finding for finding in report.findings}
    rows = []
    for tool, steps, forecast in wording.readiness(run) if report.shows_tools else ():
        hint = forecast.hint
        is_new = hint and hint not in said
        trouble = "failed" if forecast.asked and not report.passed else "noted"
        rows.append(
            ToolRow(
                tool=tool,
                steps=", ".join(steps),
                forecast=forecast,
                tone="passed" if forecast.outcome == "ok" else trouble,
                fix=wording.unsaid(hint, said) if is_new else "",
                causes=[by_id[number] for number in forecast.findings if number in by_id],
            )
        )
        if is_new:
            said[hint] = 0
    return rows
