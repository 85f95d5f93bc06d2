"""The HTML report: one file, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from importlib import resources
from pathlib import Path

from trace_lint.report import runs, wording
from trace_lint.report.html import charts, strips, vitals_tables, waits
from trace_lint.report.html.charts import SCROLLER
from trace_lint.report.html.prose import prose
from trace_lint.report.model import Finding, ReportData, RunReport
from trace_lint.text import listing, plural, printable

#: At most this many failed runs are unfolded; the table of runs leads to the rest.
_OPEN_RUNS = 10
#: A run's verdict by the class that colours it, in the order of the table of runs.
_VERDICTS = {"failed": "failed", "warned": "warnings", "passed": "passed"}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def _badge(word: str, tone: str) -> str:
    return f'<span class="badge {tone}">{word}</span>'


def _tone(findings: list[Finding], report: ReportData) -> str:
    """Red is for what fails the check."""
    if any(map(report.fails, findings)):
        return "failed"
    return "warned" if wording.warns(findings) else "passed"


def _fix(finding: Finding, said: dict[str, int]) -> Iterator[str]:
    """``said`` maps each fix and command to the finding that shows it, so none is repeated."""
    fix = wording.fix(finding)
    rest = wording.unsaid(fix, said)
    first = said.setdefault(fix, finding.id)
    said.setdefault(finding.hint, finding.id)
    above = f'<a href="#finding-{first}">as above</a>'
    yield f"<dt>fix</dt><dd>{prose(rest) if first == finding.id else above}"
    if commands := [c for c in finding.commands if said.setdefault(c, finding.id) == finding.id]:
        lines = "\n".join(map(escape, commands))
        yield f'<pre tabindex="0" role="group" aria-label="commands">{lines}</pre>'
    yield "</dd>"


def _finding(finding: Finding, report: ReportData, said: dict[str, int]) -> Iterator[str]:
    """A finding without its closing tag, so that its consequences can go inside it."""
    tone = _tone([finding], report).replace("passed", "noted")
    yield f'<div class="finding {tone}" id="finding-{finding.id}">'
    badge = _badge(finding.severity.value, tone)
    yield f"<p>{badge} <b>{finding.rule}</b> {prose(finding.message)}</p>"
    if finding.culprits:
        yield f'<p class="culprits {tone}">At fault: {wording.at_fault(finding)}</p>'
    yield "<dl>"
    for label, text in (("at", wording.where(finding)), ("cause", finding.cause)):
        if text:
            yield f"<dt>{label}</dt><dd>{prose(text)}</dd>"
    yield from _fix(finding, said)
    yield "</dl>"
    yield from waits.drawing(finding)


def _findings(findings: list[Finding], report: ReportData, said: dict[str, int]) -> Iterator[str]:
    families = list(wording.families(findings))
    for finding, consequences in families:
        yield from _finding(finding, report, said)
        for consequence in consequences:
            yield from (*_finding(consequence, report, said), "</div>")
        yield "</div>"


def _readiness(run: RunReport, report: ReportData, said: dict[str, int]) -> Iterator[str]:
    rows = wording.readiness(run) if report.shows_tools else []
    main = [row for row in rows if row.forecast.main or row.forecast.asked]
    if rows:
        yield "<h3>Readiness</h3>"
    if main:
        yield from _forecasts(main, report, said)
    if side := [row for row in rows if row not in main]:
        yield "<details><summary>Side steps and other tools</summary>"
        yield from (*_forecasts(side, report, said), "</details>")


def _forecasts(
    rows: list[wording.Readiness], report: ReportData, said: dict[str, int]
) -> Iterator[str]:
    yield f'{SCROLLER}<table class="readiness"><tr><th>tool<th>outcome<th>steps<th>why'
    previous = ""
    for tool, steps, forecast in rows:
        why = prose(forecast.reason)
        why += f"<br><code>{escape(forecast.error)}</code>" if forecast.error else ""
        if forecast.hint and forecast.hint not in said:
            fix = prose(wording.unsaid(forecast.hint, said))
            why += f'<br><span class="quiet">fix: {fix}</span>'
            said[forecast.hint] = 0
        why += "".join(
            f' <a href="#finding-{n}">{report.findings[n - 1].rule}</a>' for n in forecast.findings
        )
        trouble = "failed" if forecast.asked else "noted"
        badge = _badge(forecast.outcome, "passed" if forecast.outcome == "ok" else trouble)
        name = escape(tool) if tool != previous else ""
        yield f"<tr><th>{name}<td>{badge}<td>{escape(', '.join(steps))}<td>{why}"
        previous = tool
    yield "</table></div>"


def _run(run: RunReport, findings: list[Finding], report: ReportData) -> Iterator[str]:
    said: dict[str, int] = {}
    yield f'<p class="quiet">{escape(wording.describe_run(run))}</p>'
    yield from _findings(findings, report, said)
    yield from vitals_tables.tables(run)
    yield from charts.ledger(run)
    yield from strips.strips(run, {rank for finding in findings for rank in finding.culprits})
    yield from _readiness(run, report, said)
    yield f"<details><summary>{plural(len(run.files), 'file')}</summary><ul>"
    for file in run.files:
        rank = "" if file.rank is None else f", rank {file.rank}"
        yield f"<li>{escape(file.path)} ({file.kind}{rank}, {plural(file.records, 'record')})"
    yield "</ul></details>"


def _runs(report: ReportData, by_run: dict[int | None, list[Finding]]) -> Iterator[str]:
    """A linked table of the runs, and then each in a fold. Failures come first."""
    tones = {index: _tone(by_run[index], report) for index in range(len(report.runs))}
    order = sorted(tones, key=lambda index: list(_VERDICTS).index(tones[index]))
    names = {index: escape(runs.name(report.runs[index])) for index in order}
    badges = {index: _badge(_VERDICTS[tone], tone) for index, tone in tones.items()}
    yield f'{SCROLLER}<table class="runs"><tr><th>verdict<th>run<th>findings'
    for index in order:
        causes = (f.rule for f in by_run[index] if not f.caused_by)
        link = f'<a href="#run-{index + 1}">{names[index]}</a>'
        yield f"<tr><td>{badges[index]}<td>{link}<td>{listing(dict.fromkeys(causes))}"
    yield "</table></div>"
    for place, index in enumerate(order):
        state = " open" if tones[index] == "failed" and place < _OPEN_RUNS else ""
        title = f"<h2>{badges[index]} Run {index + 1}: {names[index]}</h2>"
        # A link to something inside a fold opens it.
        yield f'<details class="run"{state}><summary>{title}</summary><div id="run-{index + 1}">'
        yield from (*_run(report.runs[index], by_run[index], report), "</div></details>")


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


def _body(report: ReportData) -> Iterator[str]:
    tone = _tone(report.findings, report) if report.passed else "failed"
    yield f'<h1 class="{tone}">{wording.verdict(report)}: {escape(_capture(report))}</h1>'
    facts = f"{wording.tally(report).capitalize()}. {wording.coverage(report)}"
    yield f'<p class="quiet">{escape(facts)}. trace-lint {report.version}</p>'
    for sentence in wording.describe_settings(report):
        yield f'<p class="quiet">{escape(sentence)}</p>'
    for crash in report.crashes:
        yield (
            f'<div class="finding failed"><p>{_badge("crash", "failed")}'
            f" <b>{escape(crash.rule)}</b> {escape(crash.error)}</p></div>"
        )
    by_run = runs.findings_by_run(report.findings)
    yield from _findings(by_run[None], report, {})
    if len(report.runs) > 1:
        yield from _runs(report, by_run)
    elif report.runs:
        yield from _run(report.runs[0], by_run[0], report)
    if report.skipped:
        yield "<details><summary>Skipped rules</summary><ul>"
        yield from (f"<li><b>{skip.rule}</b>: {prose(skip.reason)}" for skip in report.skipped)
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
        '<meta name="color-scheme" content="light dark">'
        f"<title>{escape(_capture(report))}: {wording.verdict(report).lower()} (trace-lint)</title>"
        "<style>body { margin: 0; background: Canvas; }</style></head>"
        f"<body>{fragment(report)}</body></html>\n"
    )
