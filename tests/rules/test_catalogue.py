import ast
import re
from pathlib import Path

import pytest

import trace_lint_rules
from helpers import FIXTURES, ROOT
from trace_lint.plugins import Rule
from trace_lint.report.catalogue import page
from trace_lint.testing import fired, lint

RULES = {m.name: m for m in trace_lint_rules.pack.members if isinstance(m, Rule)}
each_rule = pytest.mark.parametrize("name", RULES)


@each_rule
def test_is_documented(name):
    headings = re.findall(r"^## (.*)\n\S", RULES[name].doc, re.M)
    assert headings == ["Why it matters", "When it is harmless", "Fix"]
    assert RULES[name].headline.endswith(".")
    stale = "run scripts/make_docs.py"
    assert (ROOT / "docs" / "rules" / f"{name}.md").read_text() == page(RULES[name]), stale
    assert f"({name}.md)" in (ROOT / "docs" / "rules" / "README.md").read_text(), stale


def test_no_page_outlives_its_rule():
    assert {path.stem for path in (ROOT / "docs" / "rules").iterdir()} == {*RULES, "README"}


def test_the_pack_uses_only_the_public_api():
    public = re.compile(r"trace_lint($|\.model|\.analysis|\.formats|\.text$|\.rewrite\.records$)")
    imported = {
        node.module
        for path in Path(trace_lint_rules.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and re.match(r"trace_lint\b", node.module)
    }
    assert imported
    assert [module for module in imported if not public.match(module)] == []


@pytest.mark.parametrize(
    ("fixture", "expected"),
    [
        ("sound", {"dangling-dependency"}),
        ("sound-kineto", set()),
        ("gloo", set()),
        ("missing-nccl-kernels", {"missing-nccl-kernels", "empty-analysis"}),
        ("only-last-step", {"crashing-step", "empty-analysis"}),
        ("truncated", {"truncated-file", "crashing-step"}),
    ],
)
def test_fixtures(fixture, expected):
    assert fired(lint(FIXTURES / fixture), notes=False) == expected
