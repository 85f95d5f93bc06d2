"""The ``text`` and ``concise`` formats."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from trace_lint.model.problem import Severity
from trace_lint.report import vitals, wording
from trace_lint.report.model import Finding, ReportData, RunReport
from trace_lint.report.terminal import Terminal
from trace_lint.text import listing, plural

#: Without -v, a report should fit a screen or two: so many runs without findings, so many causes.
_QUIET_RUNS = 5
_FAMILIES = 12
_ARROW = "  => "
_OUTCOME_WIDTH = len("blocked")
#: A width at which no line is wrapped.
_UNWRAPPED = 10_000


def render(report: ReportData, terminal: Terminal, verbose: bool = False) -> str:
    by_run: dict[int | None, list[Finding]] = defaultdict(list)
    for finding in report.findings:
        by_run[finding.run].append(finding)
    lines: list[str] = []
    quiet = [at for at in range(len(report.runs)) if at not in by_run]
    hidden = set() if verbose else set(quiet[_QUIET_RUNS:])
    for at, run in enumerate(report.runs):
        if at not in hidden:
            lines += _heading(run, at, len(report.runs), terminal)
            lines += _findings(by_run[at], terminal, verbose)
            lines += _readiness(run, terminal, verbose)
    if hidden:
        lines += [f"{plural(len(hidden), 'more run')} without findings; -v shows them.", ""]
    lines += _findings(by_run[None], terminal, verbose)
    if verbose and report.skipped:
        for skip in report.skipped:
            lead = "skipped in part " if skip.partly else "skipped "
            lines += terminal.wrap(lead, f"{skip.rule}: {skip.reason}", hang=len("skipped "))
        lines.append("")
    if verbose and (others := [file for file in report.other_files if file.kind != "unknown"]):
        for file in others:
            what = f"{file.path}: {file.description}" if file.description else file.path
            lines += terminal.wrap("passed over ", what, hang=len("skipped "))
        lines.append("")
    return "\n".join([*lines, *_closing(report, terminal, verbose)]) + "\n"


def _heading(run: RunReport, at: int, runs: int, terminal: Terminal) -> Iterator[str]:
    text = wording.describe_run(run)
    if runs > 1:
        first = run.files[0].path
        stem = os.path.commonprefix([file.path for file in run.files])  # noqa: RUF071
        text = f"{first if len(run.files) == 1 else stem + '*'}, {text}"
    yield from terminal.wrap(f"Run {at + 1}: " if runs > 1 else "Run: ", text, "bold")
    if collectives := wording.describe_collectives(run):
        yield from terminal.wrap("Collectives: ", collectives, "bold")
    for lead, figures in vitals.brief(run):
        yield from terminal.wrap(lead, figures, "bold")
    yield ""
    if run.comparison and (changes := vitals.comparison_table(run)):
        yield from terminal.wrap("Against: ", run.comparison.against, "bold")
        yield from [*terminal.table(changes), ""]


def _findings(findings: list[Finding], terminal: Terminal, verbose: bool) -> Iterator[str]:
    families = list(wording.families(findings))
    for finding, consequences in families if verbose else families[:_FAMILIES]:
        yield from _finding(finding, terminal, verbose, _Said([], []))
        said = _Said([place.path for place in finding.locations[:1]], [finding.hint])
        for consequence in consequences:
            if consequence.rule == finding.rule and not verbose:
                lead = f"{_ARROW}{consequence.severity.value}[{consequence.rule}] "
                text = f"likewise in {consequence.locations[0].path}"
                yield from terminal.wrap(lead, text, consequence.severity.value, hang=len(_ARROW))
            else:
                yield from _finding(consequence, terminal, verbose, said)
        yield ""
    if not verbose and (rest := families[_FAMILIES:]):
        rules = listing(dict.fromkeys(finding.rule for finding, _ in rest))
        yield from terminal.wrap(
            "", f"{plural(len(rest), 'more finding')} ({rules}); -v shows them."
        )
        yield ""


class _Said(NamedTuple):
    """The places and sentences that a family of findings has shown, and does not repeat."""

    paths: list[str]
    sentences: list[str]


def _finding(finding: Finding, terminal: Terminal, verbose: bool, said: _Said) -> Iterator[str]:
    arrow = _ARROW if finding.caused_by else ""
    indent = " " * (len(arrow) or 2)
    label = f"{arrow}{finding.severity.value}[{finding.rule}] "
    yield from terminal.wrap(label, finding.message, finding.severity.value, len(indent))
    if finding.severity == Severity.NOTE and not verbose:
        return
    if finding.culprits:
        yield from terminal.wrap(f"{indent}blame  ", wording.at_fault(finding), "error")
    elsewhere = not finding.is_forecast and any(
        p.path not in said.paths for p in finding.locations[:1]
    )
    if finding.locations and (verbose or not arrow or elsewhere):
        yield from terminal.wrap(f"{indent}at     ", wording.where(finding))
    if finding.table:
        yield from ["", *terminal.table(finding.table, indent + "  "), ""]
    if finding.cause and (
        verbose or not any(sentence in finding.cause for sentence in said.sentences)
    ):
        yield from terminal.wrap(f"{indent}cause  ", finding.cause)
        said.sentences.append(finding.cause)
    links = wording.chain(finding, len(finding.waits)) if verbose else wording.chain(finding)
    for at, link in enumerate(links):
        yield from terminal.wrap(indent + ("       " if at else "waits  "), link)
    # A tool's trouble ends with its cause, so its own hint would only distract.
    if verbose or (finding.hint not in said.sentences and not (arrow and finding.is_forecast)):
        yield from terminal.wrap(f"{indent}fix    ", finding.hint, "ok")
        said.sentences.append(finding.hint)


def _readiness(run: RunReport, terminal: Terminal, verbose: bool) -> Iterator[str]:
    by_tool: dict[str, list[wording.Readiness]] = defaultdict(list)
    for row in wording.readiness(run):
        by_tool[row.tool].append(row)
    if not by_tool:
        return
    yield terminal.paint("Readiness", "bold")
    width = max(map(len, by_tool))
    for tool, rows in by_tool.items():
        for outcome, text in _in_full(rows) if verbose else _in_brief(rows):
            name, padded = f"  {tool:<{width}}  ", f"{outcome:<{_OUTCOME_WIDTH}}"
            first, *rest = terminal.wrap(" " * len(f"{name}{padded}  "), text)
            lead = f"{name}{terminal.paint(padded, outcome)}  "
            yield from [lead + first.strip(), *rest]
            tool = ""
    yield ""


def _in_full(rows: list[wording.Readiness]) -> Iterator[tuple[str, str]]:
    for _, steps, forecast in rows:
        text = ", ".join(steps) + (f": {forecast.reason}" if forecast.reason else "")
        text += f" [{forecast.error}]" if forecast.error else ""
        yield forecast.outcome, text + (f". Fix: {forecast.hint}" if forecast.hint else "")


def _in_brief(rows: list[wording.Readiness]) -> Iterator[tuple[str, str]]:
    by_outcome: dict[str, list[wording.Readiness]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.forecast.outcome != "ok"):
        by_outcome[row.forecast.outcome].append(row)
    total = sum(len(row.steps) for row in rows)
    for outcome, alike in by_outcome.items():
        steps = [step for row in alike for step in row.steps]
        text = listing(steps, limit=3)
        # A finding gives the reason for a main step; for a tool's only step, nothing else does.
        forecast = alike[0].forecast
        if total == 1 and outcome != "ok" and not (forecast.main or forecast.asked):
            text += f": {forecast.reason}"
        yield outcome, text


def _closing(report: ReportData, terminal: Terminal, verbose: bool) -> Iterator[str]:
    for crash in report.crashes:
        on = f" on {crash.path}" if crash.path else ""
        yield from terminal.wrap("crashed ", f"{crash.rule}{on}: {crash.error}", "error")
    verdict = wording.verdict(report)
    text = f"{wording.tally(report)}. {wording.coverage(report)}."
    more = report.skipped or report.other_files or any(run.forecasts for run in report.runs)
    text += " -v gives the reasons." if more and not verbose else ""
    yield from terminal.wrap(f"{verdict}: ", text, verdict, hang=2)


def render_concise(report: ReportData, terminal: Terminal) -> str:
    lines = []
    for finding in report.findings:
        first = finding.locations[0] if finding.locations else None
        where = f"{first.path}:{wording.source_line(first)}: " if first else ""
        label = terminal.paint(f"{finding.severity.value}[{finding.rule}]", finding.severity.value)
        more = f" (+{plural(finding.file_count - 1, 'file')})" if finding.file_count > 1 else ""
        lines.append(f"{where}{label} {finding.message}{more}")
    wide = Terminal(terminal.color, _UNWRAPPED)
    return "\n".join([*lines, *_closing(report, wide, verbose=True)]) + "\n"
