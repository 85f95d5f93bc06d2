"""What the page shows of the whole report, and of each run."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from trace_lint.model.logs import LOG_KIND
from trace_lint.model.problem import Severity
from trace_lint.report import runs, wording
from trace_lint.report.html.bars import BarChart, bar_chart
from trace_lint.report.html.figures import ChangeTable, VitalsView, change_table, vitals_view
from trace_lint.report.html.findings import FindingView, Fixes, ToolRow, families, tone, tool_rows
from trace_lint.report.html.ledger import LedgerTable, ledger_tables
from trace_lint.report.html.strips import StripChart, strip_chart
from trace_lint.report.model import File, Finding, ReportData, RunReport
from trace_lint.text import listing, plural, printable

#: At most this many failed runs are unfolded, or else the first run. The table leads to the rest.
_OPEN_RUNS = 10
#: A longer list of runs is folded: on a phone, it would push the first run off the first screen.
_LISTED_RUNS = 2
#: A run's verdict by its tone, in the order of the table of runs.
_VERDICTS = {"failed": "failed", "warned": "warnings", "passed": "passed"}


class RunView(NamedTuple):
    number: int
    name: str
    description: str
    tone: str
    verdict: str
    is_open: bool
    #: The findings that call for action, and those that only inform.
    problems: list[FindingView]
    notes: list[FindingView]
    changes: ChangeTable | None
    bars: BarChart | None
    strips: StripChart | None
    vitals: VitalsView | None
    ledger: list[LedgerTable]
    tools: list[ToolRow]
    files: list[File]


class PageView(NamedTuple):
    report: ReportData
    verdict: str
    tone: str
    capture: str
    facts: str
    #: What was not checked, and what the settings hide.
    caveats: list[str]
    #: The findings that belong to no run.
    findings: list[FindingView]
    #: Failures come first.
    runs: list[RunView]
    run_count: str
    folds_runs: bool
    #: By reason, the rules that were skipped.
    skipped: dict[str, str]


def page_view(report: ReportData) -> PageView:
    by_run = runs.findings_by_run(report.findings)
    tones = [tone(by_run[index], report) for index in range(len(report.runs))]
    order = sorted(range(len(tones)), key=lambda index: list(_VERDICTS).index(tones[index]))
    return PageView(
        report=report,
        verdict=wording.verdict(report),
        tone=tone(report.findings, report) if report.passed else "failed",
        capture=_capture(report),
        facts=f"{wording.tally(report).capitalize()}. {wording.coverage(report)}.",
        caveats=[*wording.unchecked(report), *wording.describe_settings(report)],
        findings=families(by_run[None], report, Fixes()),
        runs=[_run(report, index, by_run[index], place) for place, index in enumerate(order)],
        run_count=_run_count(Counter(tones)),
        folds_runs=len(tones) > _LISTED_RUNS,
        skipped=wording.skipped_by_reason(report),
    )


def _run(report: ReportData, index: int, findings: list[Finding], place: int) -> RunView:
    run, fixes, run_tone = report.runs[index], Fixes(), tone(findings, report)
    culprits = {rank for finding in findings for rank in finding.culprits}
    pressing = {
        finding.caused_by or finding.id
        for finding in findings
        if finding.severity != Severity.NOTE or report.fails(finding)
    }
    problems = [f for f in findings if (f.caused_by or f.id) in pressing]
    notes = [f for f in findings if (f.caused_by or f.id) not in pressing]
    return RunView(
        number=index + 1,
        name=runs.name(run),
        description=wording.describe_run(run),
        tone=run_tone,
        verdict="failure in log" if _logs_failure(run, findings, report) else _VERDICTS[run_tone],
        is_open=place < (_OPEN_RUNS if run_tone == "failed" else 1),
        problems=families(problems, report, fixes),
        notes=families(notes, report, fixes),
        changes=change_table(run, findings, report),
        bars=bar_chart(run, culprits),
        strips=strip_chart(run, culprits),
        vitals=vitals_view(run, findings),
        ledger=ledger_tables(run, culprits),
        tools=tool_rows(run, report, fixes),
        files=run.files,
    )


def _logs_failure(run: RunReport, findings: list[Finding], report: ReportData) -> bool:
    """Whether a log shows a failure that only warns, as it may be another job's than the traces."""
    logs = {file.path for file in run.files if file.kind == LOG_KIND}
    grave = {rule.name for rule in report.rules if rule.severity == Severity.ERROR}
    return tone(findings, report) == "warned" and any(
        finding.rule in grave and finding.severity == Severity.WARNING and place.path in logs
        for finding in findings
        for place in finding.locations[:1]
    )


def _run_count(tones: Counter[str]) -> str:
    """``2 of 12 runs failed, and 1 has warnings``."""
    every = plural(tones.total(), "run")
    text = (
        f"{tones['failed']:,} of {every} failed"
        if tones["failed"]
        else f"None of {every} failed the check"
    )
    if warned := tones["warned"]:
        text += f", and {warned:,} {'has' if warned == 1 else 'have'} warnings"
    return text


def _capture(report: ReportData) -> str:
    if not report.runs:
        return listing((file.path for file in report.other_files), limit=2)
    name = runs.name(*report.runs) if len(report.runs) == 1 else runs.location(report.runs)
    places = dict.fromkeys(runs.location([run]) for run in report.runs)
    is_scattered = len(places) > 1 and "." not in places
    if is_scattered and runs.location(report.runs) in (".", "/"):
        failed = {f.run for f in report.findings if report.fails(f)}
        failing = [runs.location([run]) for index, run in enumerate(report.runs) if index in failed]
        return listing(dict.fromkeys(failing) or places, limit=2)
    if runs.location(report.runs) == ".":
        # The page may be read on another machine, where `.` means nothing.
        return printable(Path.cwd().name) + name.removeprefix(".")
    return name
