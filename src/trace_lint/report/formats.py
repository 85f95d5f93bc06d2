"""The output formats, by name."""

from __future__ import annotations

import importlib

from trace_lint.errors import unknown
from trace_lint.report.model import ReportData
from trace_lint.report.terminal.style import Terminal

FORMATS = ("text", "concise", "json", "sarif", "junit", "github", "markdown", "html")


def render(
    report: ReportData, name: str, terminal: Terminal | None = None, verbose: bool = False
) -> str:
    if name not in FORMATS:
        raise unknown("output format", name, FORMATS)
    if name == "json":
        return report.model_dump_json(indent=1) + "\n"
    if name in ("text", "concise"):
        from trace_lint.report.terminal import text

        if name == "concise":
            return text.render_concise(report, terminal or Terminal())
        return text.render(report, terminal or Terminal(), verbose)
    module = "html.page" if name == "html" else name
    return str(importlib.import_module(f"trace_lint.report.{module}").render(report))
