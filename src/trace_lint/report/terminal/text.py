"""The ``text`` and ``concise`` formats."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from trace_lint.model.problem import Severity
from trace_lint.report import runs, vitals, wording
from trace_lint.report.model import Finding, ReportData, RunReport
from trace_lint.report.terminal import tools
from trace_lint.report.terminal.style import Terminal
from trace_lint.text import as_ranges, name_ranks, plural

#: Without -v, a report should fit a screen or two. It shows at most this many runs without
#: findings, and this many causes with their consequences.
_QUIET_RUNS = 5
_FAMILIES = 12
#: And this many reasons why something was not checked.
_GAPS = 4
_ARROW = "  => "
#: A width at which no line is wrapped.
_UNWRAPPED = 10_000


class _Page(NamedTuple):
    terminal: Terminal
    verbose: bool
    #: The fixes and commands that have been printed, and are not printed again.
    said: set[str]


def render(report: ReportData, terminal: Terminal, verbose: bool = False, lead: str = "") -> str:
    """``lead`` takes the verdict's place, for a command whose own outcome is another."""
    page, by_run = _Page(terminal, verbose, set()), runs.findings_by_run(report.findings)
    groups = [[index] for index in range(len(report.runs))] if verbose else runs.alike(report)
    quiet = [group for group in groups if not by_run[group[0]]]
    hidden = set() if verbose else {index for group in quiet[_QUIET_RUNS:] for index in group}
    lines: list[str] = []
    for group in groups:
        if group[0] not in hidden:
            lines += _heading(report, group, terminal)
            lines += _run(report.runs[group[0]], by_run[group[0]], report.shows_tools, page)
    if hidden:
        lines += [f"{plural(len(hidden), 'more run')} without findings; -v shows them.", ""]
    lines += _findings(by_run[None], page)
    if verbose and report.skipped:
        lines.append(terminal.paint("Skipped rules, by reason", "bold"))
        for why, rules in wording.skipped_by_reason(report).items():
            lines += terminal.wrap("  ", f"{why}: {rules}", hang=4)
        lines.append("")
    if verbose and (others := [file for file in report.other_files if file.kind != "unknown"]):
        for file in others:
            what = f"{file.path}: {file.description}" if file.description else file.path
            lines += terminal.wrap("passed over ", what, hang=len("skipped "))
        lines.append("")
    if not verbose and (gaps := wording.unchecked(report)):
        lines += (line for gap in gaps[:_GAPS] for line in terminal.wrap("", gap, hang=2))
        lines += more(len(gaps), _GAPS)
    return "\n".join([*lines, *_closing(report, terminal, lead)]) + "\n"


def _heading(report: ReportData, group: list[int], terminal: Terminal) -> Iterator[str]:
    first, *_ = members = [report.runs[index] for index in group]
    if len(report.runs) == 1:
        yield from terminal.wrap("Run: ", wording.describe_run(first), "bold")
        return
    if len(group) > 1:
        text = f"{runs.name(*members)}; {len(group):,} runs alike, of which this is the first"
        yield from terminal.wrap(f"Runs {as_ranges(index + 1 for index in group)}: ", text, "bold")
    text = f"{runs.name(first)}, {wording.describe_run(first)}"
    yield from terminal.wrap(f"Run {group[0] + 1}: ", text, "bold")


def _run(run: RunReport, findings: list[Finding], with_tools: bool, page: _Page) -> Iterator[str]:
    terminal = page.terminal
    if collectives := wording.describe_collectives(run):
        yield from terminal.wrap("Collectives: ", collectives, "bold")
    for lead, figures in vitals.brief(run, findings):
        yield from terminal.wrap(lead, figures, "bold")
    if with_tools and not page.verbose:
        yield from tools.line(run, terminal, any(finding.is_forecast for finding in findings))
    yield ""
    if run.comparison:
        yield from terminal.wrap("Against: ", run.comparison.against, "bold")
        if changes := vitals.comparison_table(run, findings):
            yield from terminal.table(changes)
        for sentence in wording.not_compared(run):
            yield from terminal.wrap("Not compared: ", sentence, "bold")
        yield ""
    yield from _findings([_with_ranks(finding, run) for finding in findings], page)
    if with_tools:
        yield from tools.table(run, terminal, page.verbose, page.said)


def _with_ranks(finding: Finding, run: RunReport) -> Finding:
    """A note shows no place, so one about only some ranks' traces has to name those ranks."""
    if finding.severity != Severity.NOTE or finding.stage != "kineto" or finding.is_forecast:
        return finding
    traced = {file.rank for file in run.files if file.kind == "kineto"}
    if not finding.ranks or not set(finding.ranks) < traced:
        return finding
    message = f"{finding.message} ({name_ranks(finding.ranks)})"
    return finding.model_copy(update={"message": message})


def _findings(findings: list[Finding], page: _Page) -> Iterator[str]:
    terminal, verbose, _ = page
    families = list(wording.families(findings))
    for finding, consequences in families if verbose else families[:_FAMILIES]:
        yield from _finding(finding, page, _Said([], []))
        sentences = list(filter(None, (finding.hint, finding.cause)))
        said = _Said([place.path for place in finding.locations[:1]], sentences)
        for consequence in consequences:
            if consequence.rule == finding.rule and not verbose:
                lead = f"{_ARROW}{consequence.severity.value}[{consequence.rule}] "
                text = f"likewise in {consequence.locations[0].path}"
                yield from terminal.wrap(lead, text, consequence.severity.value, hang=len(_ARROW))
            else:
                yield from _finding(consequence, page, said)
        yield ""
    if not verbose and (rest := families[_FAMILIES:]):
        yield from terminal.wrap("", f"{wording.left_out(rest)}; -v shows them.")
        yield ""


class _Said(NamedTuple):
    """The places and sentences that a family of findings has shown, and does not repeat."""

    paths: list[str]
    sentences: list[str]

    def covers(self, text: str) -> bool:
        return any(sentence in text for sentence in self.sentences)


def _finding(finding: Finding, page: _Page, said: _Said) -> Iterator[str]:
    terminal, verbose, _ = page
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
    if finding.cause and (verbose or not said.covers(finding.cause)):
        yield from terminal.wrap(f"{indent}cause  ", finding.cause)
        said.sentences.append(finding.cause)
    links = wording.chain(finding, len(finding.waits)) if verbose else wording.chain(finding)
    for position, link in enumerate(links):
        yield from terminal.wrap(indent + ("       " if position else "waits  "), link)
    # A forecast that follows from a finding goes away with that finding, so it needs no fix.
    if verbose or not (arrow and finding.is_forecast):
        said.sentences.append(finding.hint)
        yield from _fix(finding, indent, page)


def _fix(finding: Finding, indent: str, page: _Page) -> Iterator[str]:
    terminal, verbose, said = page
    commands = [command for command in finding.commands if command not in said]
    is_new = wording.fix(finding) not in said and not finding.obstacle
    # A consequence adds to its cause's fix only what is new, and can be done with these files.
    if commands or not finding.caused_by or (is_new and not finding.commands):
        text = wording.unsaid(wording.fix(finding), said)
        yield from terminal.wrap(f"{indent}fix    ", text, "ok")
    said.update((finding.hint, wording.fix(finding), *commands))
    # Nothing else is on a command's line, so that it can be copied whole.
    for command in commands if verbose else commands[: wording.COMMANDS_SHOWN]:
        yield f"{indent}         {terminal.paint(command, 'bold')}"
    if not verbose and (rest := commands[wording.COMMANDS_SHOWN :]):
        yield f"{indent}         # and {plural(len(rest), 'more command')}, which -v shows"


def _closing(report: ReportData, terminal: Terminal, lead: str = "") -> Iterator[str]:
    for crash in report.crashes:
        on = f" on {crash.path}" if crash.path else ""
        yield from terminal.wrap("crashed ", f"{crash.rule}{on}: {crash.error}", "error")
    for sentence in wording.describe_settings(report):
        yield from terminal.wrap("", sentence, hang=2)
    text = f"{wording.tally(report)}. {wording.coverage(report)}."
    style = "bold" if lead else wording.outcome(report)
    yield from terminal.wrap(f"{lead or wording.verdict(report)}: ", text, style, hang=2)


def more(count: int, limit: int | None) -> Iterator[str]:
    """The line that ends a list of which only the first ``limit`` items were shown."""
    if limit and count > limit:
        yield f"  and {count - limit:,} more; -v shows them"


def render_concise(report: ReportData, terminal: Terminal) -> str:
    lines = []
    for finding in report.findings:
        first = finding.locations[0] if finding.locations else None
        where = f"{first.path}:{wording.source_line(first)}: " if first else ""
        label = terminal.paint(f"{finding.severity.value}[{finding.rule}]", finding.severity.value)
        spread = f" (+{plural(finding.file_count - 1, 'file')})" if finding.file_count > 1 else ""
        lines.append(f"{where}{label} {finding.message}{spread}")
    lines += [*wording.describe_gaps(report), *wording.unchecked(report)]
    wide = Terminal(terminal.color, _UNWRAPPED)
    return "\n".join([*lines, *_closing(report, wide)]) + "\n"
