"""The HTML report: one file, with no script and nothing to fetch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from html import escape
from importlib import resources

from trace_lint.report import html_charts, html_vitals, html_waits, wording
from trace_lint.report.model import Finding, ReportData, RunReport
from trace_lint.text import plural

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def _prose(text: str) -> str:
    pieces = escape(text).split("`")
    if len(pieces) % 2 == 0:
        return escape(text)
    return "".join(f"<code>{piece}</code>" if at % 2 else piece for at, piece in enumerate(pieces))


def _badge(word: str) -> str:
    return f'<span class="badge {word}">{word}</span>'


def _finding(finding: Finding, consequences: list[Finding]) -> Iterator[str]:
    level = finding.severity.value
    yield f'<div class="finding {level}" id="finding-{finding.id}">'
    yield f"<p>{_badge(level)} <b>{finding.rule}</b> {_prose(finding.message)}</p>"
    if finding.culprits:
        yield f'<p class="culprits">At fault: {wording.at_fault(finding)}</p>'
    yield "<dl>"
    for label, text in (
        ("at", wording.where(finding)),
        ("cause", finding.cause),
        ("fix", finding.hint),
    ):
        if text:
            yield f"<dt>{label}</dt><dd>{_prose(text)}</dd>"
    yield "</dl>"
    yield from html_waits.drawing(finding)
    for consequence in consequences:
        yield from _finding(consequence, [])
    yield "</div>"


def _findings(findings: list[Finding]) -> Iterator[str]:
    for finding, consequences in wording.families(findings):
        yield from _finding(finding, consequences)


def _readiness(run: RunReport, report: ReportData) -> Iterator[str]:
    rows = wording.readiness(run)
    if not rows:
        return
    yield '<h3>Readiness</h3><table class="readiness"><tr><th>tool<th>outcome<th>steps<th>why'
    previous = ""
    for tool, steps, forecast in rows:
        why = _prose(forecast.reason)
        why += f"<br><code>{escape(forecast.error)}</code>" if forecast.error else ""
        why += (
            f'<br><span class="quiet">fix: {_prose(forecast.hint)}</span>' if forecast.hint else ""
        )
        why += "".join(
            f' <a href="#finding-{n}">{report.findings[n - 1].rule}</a>' for n in forecast.findings
        )
        name = escape(tool) if tool != previous else ""
        yield f"<tr><th>{name}<td>{_badge(forecast.outcome)}<td>{escape(', '.join(steps))}<td>{why}"
        previous = tool
    yield "</table>"


def _body(report: ReportData) -> Iterator[str]:
    verdict = wording.verdict(report)
    yield f'<h1 class="{verdict.lower()}">{verdict}: {escape(wording.tally(report))}</h1>'
    yield f'<p class="quiet">{escape(wording.coverage(report))}. trace-lint {report.version}</p>'
    for crash in report.crashes:
        yield (
            f'<div class="finding error"><p>{_badge("crash")} <b>{escape(crash.rule)}</b>'
            f" {escape(crash.error)}</p></div>"
        )
    by_run = defaultdict(list)
    for finding in report.findings:
        by_run[finding.run].append(finding)
    yield from _findings(by_run[None])
    for at, run in enumerate(report.runs):
        yield f"<section><h2>Run {at + 1}: {escape(wording.describe_run(run))}</h2>"
        yield from _findings(by_run[at])
        yield from html_vitals.tables(run)
        yield from html_charts.ledger(run)
        yield from html_charts.strips(run)
        yield from _readiness(run, report)
        yield f"<details><summary>{plural(len(run.files), 'file')}</summary><ul>"
        for file in run.files:
            rank = "" if file.rank is None else f", rank {file.rank}"
            yield f"<li>{escape(file.path)} ({file.kind}{rank}, {plural(file.records, 'record')})"
        yield "</ul></details></section>"
    if report.skipped:
        yield "<details><summary>Skipped rules</summary><ul>"
        yield from (f"<li><b>{skip.rule}</b>: {_prose(skip.reason)}" for skip in report.skipped)
        yield "</ul></details>"


def fragment(report: ReportData) -> str:
    """The report for a notebook. Its styles apply only inside it."""
    style = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    return f'<style>{style}</style><div class="trace-lint">' + "\n".join(_body(report)) + "</div>"


def render(report: ReportData) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>trace-lint: {wording.verdict(report).lower()}</title></head>"
        f"<body>{fragment(report)}</body></html>\n"
    )
