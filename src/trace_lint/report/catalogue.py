"""The rules' own documentation: the list, and the page of one rule."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import orjson

from trace_lint.model.problem import Severity
from trace_lint.plugins.members import Rule
from trace_lint.report.terminal.style import Terminal


def by_group(rules: list[Rule]) -> list[tuple[str, list[Rule]]]:
    groups = dict.fromkeys(rule.group for rule in rules)
    return [(group, [rule for rule in rules if rule.group == group]) for group in groups]


def as_text(rules: list[Rule], selected: Mapping[str, Severity], terminal: Terminal) -> str:
    """``selected`` gives the severity of each rule that is on."""
    width = max(len(rule.name) for rule in rules)
    lines = []
    for group, members in by_group(rules):
        lines.append(terminal.paint(group, "bold"))
        for rule in members:
            level = selected.get(rule.name)
            lead = f"  {rule.name:<{width}}  {level.value if level else 'off':<7}  "
            lines += terminal.wrap(lead, rule.headline, level.value if level else "dim")
    lines += ["", "`trace-lint explain RULE` says more. `--extend-select RULE` turns one on."]
    return "\n".join(lines) + "\n"


def as_json(rules: list[Rule], selected: Collection[str]) -> str:
    listed = [
        {
            "name": rule.name,
            "group": rule.group,
            "severity": rule.severity.value,
            "default": rule.default,
            "selected": rule.name in selected,
            "headline": rule.headline,
            "hint": rule.hint,
            "settings": {key.replace("_", "-"): value for key, value in rule.options.items()},
        }
        for rule in rules
    ]
    return orjson.dumps(listed, default=str, option=orjson.OPT_INDENT_2).decode() + "\n"


def page(rule: Rule) -> str:
    """A rule's page in Markdown, for ``explain`` and for docs/rules."""
    state = "on by default" if rule.default else f"off until `--extend-select {rule.name}`"
    parts = [
        f"# {rule.name}",
        f"Group `{rule.group}`, severity {rule.severity}, {state}.",
        rule.doc,
    ]
    if "## Fix" not in rule.doc:
        parts += ["## Fix", "\n".join(Terminal(width=92).wrap("", rule.hint))]
    if rule.options:
        values = (
            f"{k.replace('_', '-')} = {orjson.dumps(v, default=str).decode()}"
            for k, v in rule.options.items()
        )
        parts += ["## Settings", "\n".join([f"```toml\n[rules.{rule.name}]", *values, "```"])]
    return "\n\n".join(parts) + "\n"
