"""Markdown, for a job summary or a bug report."""

from __future__ import annotations

import re
from collections.abc import Iterator

from trace_lint.report import runs, vitals, wording
from trace_lint.report.model import Finding, ReportData, RunReport
from trace_lint.text import name_ranks, plural

#: How many of each are shown. GitHub drops a job summary of more than 1 MiB.
_RUNS, _LEDGERS, _FINDINGS = 10, 3, 100
_ACTIVE = re.compile(r"[\\`*\[\]<>&|~#!$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def _text(text: str) -> str:
    """Text from a trace stays text: no markup, link, mention or HTML."""
    return _ACTIVE.sub(lambda match: f"&#{ord(match[0])};", text)


def _prose(text: str) -> str:
    """Our own sentences keep their code spans."""
    pieces = text.split("`")
    if len(pieces) % 2 == 0 or re.search(r"[<|\\]", "".join(pieces[1::2])) or "" in pieces[1:-1]:
        return _text(text)
    return "".join(
        f"`{piece}`" if index % 2 else _text(piece) for index, piece in enumerate(pieces)
    )


def _table(rows: list[list[str]], indent: str = "") -> list[str]:
    lines = ["| " + " | ".join(map(_prose, row)) + " |" for row in rows]
    return [
        "",
        *(indent + line for line in (lines[0], "|" + "---|" * len(rows[0]), *lines[1:])),
        "",
    ]


def _finding(finding: Finding, indent: str) -> Iterator[str]:
    yield f"{indent}- **{finding.severity}** `{finding.rule}`: {_prose(finding.message)}"
    if finding.culprits:
        yield f"{indent}  - **At fault: {wording.at_fault(finding)}**"
    for label, text in (
        ("At", wording.where(finding)),
        ("Cause", finding.cause),
        ("Waits", "; ".join(wording.chain(finding))),
        ("Fix", wording.fix(finding)),
    ):
        if text:
            yield f"{indent}  - {label}: {_prose(text)}"
    if commands := finding.commands[: wording.COMMANDS_SHOWN]:
        # Each line starts with a program's name, so none can close the fence.
        rest = [f"# {more}"] if (more := wording.commands_left_out(finding)) else []
        yield from (f"{indent}    {line}" for line in ("```sh", *commands, *rest, "```"))


def _run(run: RunReport, findings: list[Finding], shows_tools: bool) -> Iterator[str]:
    yield from ["", f"### {_text(runs.name(run))}", "", _text(wording.describe_run(run))]
    for lead, figures in vitals.brief(run, findings):
        yield from ["", lead + _text(figures)]
    if run.comparison and (changes := vitals.comparison_table(run, findings)):
        yield from ["", f"Against {_text(run.comparison.against)}:", *_table(changes)]
    if shows_tools and (rows := wording.readiness(run)):
        cells = [[r.tool, r.forecast.outcome, ", ".join(r.steps), r.forecast.reason] for r in rows]
        yield from _table([["tool", "outcome", "steps", "why"], *cells])
    tables = wording.ledger_tables(run)
    for ranks, counts in tables[:_LEDGERS]:
        yield from [
            "",
            f"Collectives on {name_ranks(ranks)}:",
            *_table(wording.ledger_table(counts)),
        ]
    if len(tables) > _LEDGERS:
        yield "`trace-lint collectives` shows the other ranks."


def render(report: ReportData) -> str:
    lines = [f"## trace-lint: {wording.verdict(report).lower()}", ""]
    lines += [f"{wording.tally(report).capitalize()}. {wording.coverage(report)}.", ""]
    for sentence in (*wording.describe_settings(report), *wording.describe_gaps(report)):
        lines += [_text(sentence), ""]
    for sentence in wording.unchecked(report):
        lines += [_prose(sentence), ""]
    lines += [
        f"- **crashed** {_text(crash.rule)}: {_text(crash.error)}" for crash in report.crashes
    ]
    families = list(wording.families(report.findings))
    for finding, consequences in families[:_FINDINGS]:
        lines += _finding(finding, "")
        lines += (line for consequence in consequences for line in _finding(consequence, "  "))
    if rest := families[_FINDINGS:]:
        lines.append(f"- {_text(wording.left_out(rest))}")
    by_run = runs.findings_by_run(report.findings)
    for index, run in enumerate(report.runs[:_RUNS]):
        lines += _run(run, by_run[index], report.shows_tools)
    if len(report.runs) > _RUNS:
        lines += ["", f"{plural(len(report.runs) - _RUNS, 'more run')} not shown."]
    return re.sub(r"\n{3,}", "\n\n", "\n".join([*lines, "", f"trace-lint {report.version}"])) + "\n"
