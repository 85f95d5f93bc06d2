"""The output of ``trace-lint vitals``."""

from __future__ import annotations

from collections.abc import Sequence

import orjson

from trace_lint.model.vitals import Vitals
from trace_lint.report import breakdown, wording
from trace_lint.report.model import ReportData, RunReport
from trace_lint.report.terminal.style import Terminal
from trace_lint.report.vitals import absences, brief, rank_table, step_table


def _chosen(run: RunReport, ranks: Sequence[int]) -> list[Vitals]:
    return [row for row in run.vitals if not ranks or row.rank in ranks]


def render_json(report: ReportData, ranks: Sequence[int]) -> str:
    narrowed = (run.model_copy(update={"vitals": _chosen(run, ranks)}) for run in report.runs)
    runs = [run.model_dump(include={"files", "vitals"}) for run in narrowed]
    document = {"schema_version": report.schema_version, "runs": runs}
    return orjson.dumps(document, option=orjson.OPT_INDENT_2).decode() + "\n"


def render_text(report: ReportData, ranks: Sequence[int], steps: bool, terminal: Terminal) -> str:
    lines: list[str] = []
    for run in report.runs:
        lines += terminal.wrap("Run: ", wording.describe_run(run), "bold")
        if not (rows := _chosen(run, ranks)):
            lines += ["No rank matches." if run.vitals else "No Kineto trace or host ET.", ""]
            continue
        for lead, text in brief(run):
            lines += terminal.wrap(lead, text, "bold")
        lines += ["", *terminal.table(step_table(rows) if steps else rank_table(rows)), ""]
        if alike := breakdown.alike(rows):
            lines += _breakdown(alike, steps, terminal)
        for sentence in absences(rows):
            lines += terminal.wrap("absent  ", sentence)
        lines += [""] if lines[-1] else []
    return "\n".join(lines).rstrip() + "\n"


def _breakdown(ranks: Sequence[breakdown.Ranked], steps: bool, terminal: Terminal) -> list[str]:
    unit = breakdown.unit(ranks)
    lines = [terminal.paint(breakdown.heading(ranks, steps), "bold")]
    lines += [*terminal.table(breakdown.parts_table(ranks, steps)), ""]
    for position, table in enumerate(breakdown.name_tables(ranks)):
        if not position:
            lines += [terminal.paint(f"The largest, in the {unit}", "bold")]
        lines += [*terminal.table(table), ""]
    if bandwidths := breakdown.bandwidth_table(ranks):
        lines += [*terminal.table(bandwidths), ""]
    return lines
