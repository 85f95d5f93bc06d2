"""Writes docs/rules, docs/reference.md, the terminal's picture, and the output of every example."""

from __future__ import annotations

import io
import os
import shutil
from pathlib import Path

import doc_examples
import make_reference
from rich.console import Console
from rich.text import Text

import trace_lint
import trace_lint_rules
from trace_lint.plugins.members import Rule
from trace_lint.report import catalogue, formats
from trace_lint.report.terminal.style import Terminal

ROOT = Path(__file__).resolve().parents[1]
PICTURED = "fixtures/missing-nccl-kernels"


def write_rules(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    rules = [member for member in trace_lint_rules.pack.members if isinstance(member, Rule)]
    lines = ["# Rules", "", "`scripts/make_docs.py` writes these pages from the rules' docstrings."]
    for group, members in catalogue.by_group(rules):
        lines += ["", f"## {group}", "", "| Rule | Severity | Finds |", "|---|---|---|"]
        for rule in members:
            (folder / f"{rule.name}.md").write_text(catalogue.page(rule))
            level = rule.severity.value + ", opt-in" * (not rule.default)
            lines.append(f"| [{rule.name}]({rule.name}.md) | {level} | {rule.headline} |")
    (folder / "README.md").write_text("\n".join(lines) + "\n")


def write_picture(path: Path) -> None:
    report = trace_lint.check(PICTURED, isolated=True, cache=False)
    console = Console(file=io.StringIO(), width=100, record=True, color_system="truecolor")
    console.print(Text.from_ansi(formats.render(report, "text", Terminal(color=True)).rstrip()))
    picture = console.export_svg(title=f"trace-lint {PICTURED}")
    # Rich's template fetches a web font; the picture should need nothing.
    start, end = picture.index("@font-face"), picture.index("}", picture.rindex("@font-face")) + 1
    path.write_text(picture[:start] + picture[end:])


if __name__ == "__main__":
    os.chdir(ROOT)
    write_rules(ROOT / "docs" / "rules")
    (ROOT / "docs" / "reference.md").write_text(make_reference.page())
    write_picture(ROOT / "docs" / "terminal.svg")
    for page in doc_examples.PAGES:
        page.write_text(doc_examples.with_output(page.read_text("utf-8")), "utf-8")
