import ast
import inspect
import re
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest

import trace_lint_rules
from helpers import FIXTURES, ROOT
from trace_lint.plugins.members import Rule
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


def engine_names(path):
    """Each name that a file takes from one of the engine's modules, with that module."""
    tree, modules = ast.parse(path.read_text()), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == "trace_lint.toolkit":
            modules |= {alias.name: f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "trace_lint":
            yield from ((node.module, alias.name) for alias in node.names)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules:
            yield modules[node.value.id], node.attr


def test_the_pack_uses_only_published_names():
    """import-linter says which modules it may import, and this which of their names."""
    paths = Path(trace_lint_rules.__file__).parent.rglob("*.py")
    used = {pair for path in paths for pair in engine_names(path)}
    assert ("trace_lint.toolkit.devices", "table") in used
    assert [(m, name) for m, name in used if name not in import_module(m).__all__] == []


@each_rule
def test_a_rule_fits_on_a_screen(name):
    """A longer one mixes detection with wording: give either a function of its own."""
    (function,) = ast.parse(inspect.getsource(RULES[name].check)).body
    assert function.end_lineno - function.lineno + 1 <= 40


@pytest.mark.parametrize(
    ("fixture", "expected"),
    [
        ("sound", set()),
        ("sound-kineto", set()),
        ("gloo", set()),
        ("missing-nccl-kernels", {"missing-nccl-kernels", "empty-analysis", "wrong-analysis"}),
        ("only-last-step", {"crashing-step", "empty-analysis"}),
        ("truncated", {"truncated-file", "crashing-step"}),
    ],
)
def test_fixtures(fixture, expected):
    assert fired(lint(FIXTURES / fixture), notes=False) == expected


def test_no_two_classes_share_a_name():
    sources = (path.read_text() for top in ("src", "rules") for path in (ROOT / top).rglob("*.py"))
    names = Counter(name for text in sources for name in re.findall(r"^class (\w+)", text, re.M))
    assert [name for name, count in names.items() if count > 1] == []
