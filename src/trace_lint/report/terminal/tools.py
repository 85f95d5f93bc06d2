"""What the terminal says of the downstream tools: a line, or a table for those asked about."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from trace_lint.report import wording
from trace_lint.report.model import RunReport
from trace_lint.report.terminal.style import Terminal
from trace_lint.text import listing

_OUTCOME_WIDTH = len("blocked")


def line(run: RunReport, terminal: Terminal, is_explained: bool) -> Iterator[str]:
    """Which tools are ready, unless some were asked about."""
    tools = wording.tools_ready(run)
    if not tools or any(forecast.asked for forecast in run.forecasts):
        return
    ready = [tool for tool, is_ready in tools.items() if is_ready]
    others = [tool for tool in tools if tool not in ready]
    parts = [f"ready for {listing(ready, len(ready))}"] if ready else []
    if others:
        why = "" if is_explained and len(others) == 1 else f" (`--for {others[0]}` says why)"
        parts.append(f"not ready for {listing(others, len(others))}{why}")
    yield from terminal.wrap("Tools: ", "; ".join(parts), "bold")


def table(run: RunReport, terminal: Terminal, verbose: bool, said: set[str]) -> Iterator[str]:
    """Every step of the tools asked about or, with ``verbose``, of all. ``said`` holds fixes."""
    asked = {forecast.tool for forecast in run.forecasts if forecast.asked}
    by_tool: dict[str, list[wording.Readiness]] = defaultdict(list)
    for row in wording.readiness(run, every_tool=True):
        if verbose or row.forecast.tool in asked:
            by_tool[row.tool].append(row)
    if not by_tool:
        return
    yield terminal.paint("Readiness", "bold")
    width = max(map(len, by_tool))
    for tool, rows in by_tool.items():
        for outcome, text in _in_full(rows, said) if verbose else _in_brief(rows, run):
            name, padded = f"  {tool:<{width}}  ", f"{outcome:<{_OUTCOME_WIDTH}}"
            first, *rest = terminal.wrap(" " * len(f"{name}{padded}  "), text)
            lead = f"{name}{terminal.paint(padded, outcome)}  "
            yield from [lead + first.strip(), *rest]
            tool = ""
    yield ""


def _in_full(rows: list[wording.Readiness], said: set[str]) -> Iterator[tuple[str, str]]:
    for _, steps, forecast in rows:
        text = ", ".join(steps) + (f": {forecast.reason}" if forecast.reason else "")
        text += f" [{forecast.error}]" if forecast.error else ""
        if (hint := forecast.hint) and hint not in said:
            text += f". Fix: {wording.unsaid(hint, said)}"
            said.add(hint)
        yield forecast.outcome, text


def _in_brief(rows: list[wording.Readiness], run: RunReport) -> Iterator[tuple[str, str]]:
    by_outcome: dict[str, list[str]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.forecast.outcome != "ok"):
        by_outcome[row.forecast.outcome] += row.steps
    tool = rows[0].forecast.tool
    required = {"ok", *(step.outcome for step in run.forecasts if step.asked and step.tool == tool)}
    for outcome, steps in by_outcome.items():
        yield outcome, listing(steps, limit=3) + ("" if outcome in required else " (not required)")
