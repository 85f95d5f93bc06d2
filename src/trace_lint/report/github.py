"""GitHub Actions annotations."""

from __future__ import annotations

from trace_lint.model.problem import Severity
from trace_lint.report import wording
from trace_lint.report.model import ReportData
from trace_lint.report.sarif import repository_path
from trace_lint.text import listing, plural

#: GitHub shows this many annotations of each level in a step.
_SHOWN = 10
_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY = _MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def _command(level: str, message: str, **properties: object) -> str:
    listed = ",".join(
        f"{key}={str(value).translate(_PROPERTY)}" for key, value in properties.items()
    )
    return f"::{level} {listed}::{message.translate(_MESSAGE)}"


def render(report: ReportData) -> str:
    lines = [
        _command("error", f"{c.rule} crashed: {c.error}", title="trace-lint")
        for c in report.crashes
    ]
    settings = list(wording.describe_settings(report))
    gaps = "\n".join([*wording.describe_gaps(report), *wording.unchecked(report)])
    lines += (_command("notice", notice, title="trace-lint") for notice in settings)
    for severity in reversed(Severity):
        level = "notice" if severity == Severity.NOTE else severity.value
        findings = [finding for finding in report.findings if finding.severity == severity]
        room = _SHOWN - (len(settings) + bool(gaps) if severity == Severity.NOTE else 0)
        shown = findings if len(findings) <= room else findings[: room - 1]
        for finding in shown:
            place = {}
            for location in finding.locations[:1]:
                place = {
                    "file": repository_path(location.path),
                    "line": wording.source_line(location),
                }
            lines.append(
                _command(level, wording.one_paragraph(finding), **place, title=finding.rule)
            )
        if rest := findings[len(shown) :]:
            rules = listing(dict.fromkeys(finding.rule for finding in rest), limit=_SHOWN)
            lines.append(
                _command(level, f"{plural(len(rest), 'more finding')}: {rules}", title="trace-lint")
            )
    if gaps:
        lines.append(_command("notice", gaps, title="trace-lint"))
    return "".join(line + "\n" for line in lines)
