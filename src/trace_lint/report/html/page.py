"""The HTML report: one file, with no script and nothing to fetch."""

from __future__ import annotations

import functools

import jinja2

from trace_lint.report.html.view import page_view
from trace_lint.report.model import ReportData
from trace_lint.text import name_ranks, plural


def render(report: ReportData) -> str:
    return _templates().get_template("page.html").render(page=page_view(report))


def fragment(report: ReportData) -> str:
    """The report for a notebook. Its styles apply only inside it."""
    return _templates().get_template("report.html").render(page=page_view(report))


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"backticks": _split_at_backticks, "ranks": name_ranks, "plural": plural}
    return templates


def _split_at_backticks(text: str) -> list[str]:
    """Words and code in turn. With an odd backtick, nothing is known to be code."""
    pieces = text.split("`")
    return pieces if len(pieces) % 2 else [text]
