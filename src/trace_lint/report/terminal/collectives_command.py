"""The output of ``trace-lint collectives``."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import orjson

from trace_lint.model.ledger import Entry
from trace_lint.model.ledger_rows import entry_durations, entry_sizes, remark
from trace_lint.model.run import Process, Run
from trace_lint.model.summary import STAGES
from trace_lint.report import vitals, wording
from trace_lint.report.model import CollectiveRow, ReportData, RunReport
from trace_lint.report.terminal.style import Terminal
from trace_lint.text import name_ranks, plural, printable

#: Sets of ranks with counts of their own; more than this many tables are not read.
_TABLES = 16


@dataclass(frozen=True)
class Filter:
    ranks: list[int] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    ops: list[str] = field(default_factory=list)
    lost: bool = False

    def admits(self, rank: int | None, group: str | None, op: str, lost: object) -> bool:
        wanted = ((self.ranks, rank), (self.groups, group), (self.ops, op))
        return all(not w or value in w for w, value in wanted) and bool(lost or not self.lost)


def _single(entry: Entry, process: Process, size: int, length: float) -> dict[str, Any]:
    call = entry.call
    calls = list(filter(None, (entry.kineto, entry.host, entry.linked)))
    return {
        "rank": process.rank,
        "op": entry.op,
        "group": entry.group and printable(entry.group),
        "step": call and call.step,
        "elements": next((c.in_elements for c in calls if c.in_elements is not None), None),
        "bytes": None if size < 0 else size,
        "dtype": next((printable(c.dtype) for c in calls if c.dtype), None),
        "duration_us": None if length < 0 else length / 1000,
        "host": [entry.host.record] if entry.host else [],
        "kineto": [kernel.record for kernel in entry.kernels],
        "linked": [node.id for node in entry.device_nodes],
        "chakra": [node.id for node in entry.comm_nodes],
        "lost_at": entry.lost_at,
        "mechanism": entry.loss and entry.loss.mechanism,
        "note": printable(remark(entry, process)),
    } | {stage: None for stage in STAGES if not process.at(stage)}


def _singles(run: Run, chosen: Filter) -> list[dict[str, Any]]:
    return [
        _single(entry, process, size, length)
        for process in run.distinct
        for entry, size, length in zip(
            process.ledger,
            entry_sizes(process.ledger).tolist(),
            entry_durations(process.ledger).tolist(),
            strict=True,
        )
        if chosen.admits(process.rank, entry.group, entry.op, entry.lost_at)
    ]


def _narrowed(run: RunReport, chosen: Filter) -> RunReport:
    rows = [row for row in run.collectives if chosen.admits(row.rank, row.group, row.op, row.lost)]
    return run.model_copy(update={"collectives": rows})


def render_json(report: ReportData, runs: list[Run], chosen: Filter, one_by_one: bool) -> str:
    listed = []
    for run, reported in zip(runs, report.runs, strict=True):
        listed.append(_narrowed(reported, chosen).model_dump(include={"files", "collectives"}))
        if one_by_one:
            listed[-1]["entries"] = _singles(run, chosen)
    document = {"schema_version": report.schema_version, "runs": listed}
    return orjson.dumps(document, option=orjson.OPT_INDENT_2).decode() + "\n"


def render_text(
    report: ReportData, runs: list[Run], chosen: Filter, one_by_one: bool, terminal: Terminal
) -> str:
    lines: list[str] = []
    for run, reported in zip(runs, report.runs, strict=True):
        lines += [*terminal.wrap("Run: ", wording.describe_run(reported), "bold"), ""]
        narrowed = _narrowed(reported, chosen)
        if not run.stages:
            lines += ["The ledger counts collectives in traces, and this run has none.", ""]
        elif not narrowed.collectives:
            lines += ["No collectives match." if reported.collectives else "No collectives.", ""]
        elif one_by_one:
            lines += _single_lines(run, chosen, terminal)
        else:
            lines += _count_lines(narrowed, terminal)
        if cut := [printable(file.name) for file in run.files if file.lost_records]:
            lines += [
                f"Counts are incomplete: {plural(len(cut), 'file')} damaged, such as {cut[0]}.",
                "",
            ]
    if any(row.lost for run in report.runs for row in run.collectives):
        lines.append("`trace-lint check` gives the cause and the fix of each loss.")
    return "\n".join(lines).rstrip() + "\n"


def _amounts(rows: list[CollectiveRow], ranks: list[list[CollectiveRow]]) -> list[list[str]]:
    """The columns of bytes, dtypes and time, for the median of ranks whose rows are these."""

    def median(figure: str, index: int) -> str:
        known = [
            value for rank_rows in ranks if (value := getattr(rank_rows[index], figure)) is not None
        ]
        return vitals.spell(figure, statistics.median(known) if known else None)

    table = [["bytes", "dtypes", "time"]]
    for index in range(len(rows)):
        dtypes = sorted({dtype for rank_rows in ranks for dtype in rank_rows[index].dtypes or ()})
        table.append(
            [median("bytes", index), ",".join(dtypes) or "-", median("duration_us", index)]
        )
    return table


def _count_lines(run: RunReport, terminal: Terminal) -> Iterator[str]:
    by_rank = defaultdict(list)
    for row in run.collectives:
        by_rank[row.rank].append(row)
    tables = wording.ledger_tables(run)
    # Where every row would have the same remark, it is made once.
    library = wording.threaded_library(run)
    if library:
        yield from [f"All of these are on {library}, which runs no kernels.", ""]
    for ranks, rows in tables[:_TABLES]:
        yield terminal.paint(name_ranks(ranks) + (", each" if len(ranks) > 1 else ""), "bold")
        amounts = _amounts(rows, [by_rank[rank] for rank in ranks])
        if library:
            rows = [row if row.lost else row.model_copy(update={"note": ""}) for row in rows]
        pairs = zip(wording.ledger_table(rows), amounts, strict=True)
        yield from [*terminal.table([[*row[:-1], *more, row[-1]] for row, more in pairs]), ""]
    if rest := [rank for ranks, _ in tables[_TABLES:] for rank in ranks]:
        yield from [f"Not shown: {name_ranks(rest)}. Choose some with --rank.", ""]


def _single_lines(run: Run, chosen: Filter, terminal: Terminal) -> Iterator[str]:
    titles = {"host": "host node", "kineto": "kernel event", "linked": "linked node"}
    facts = ("rank", "step", "op", "group", "elements")
    table = [[*facts, *(titles.get(stage, ".et node") for stage in run.stages), ""]]
    for single in _singles(run, chosen):
        cells = ["?" if single[fact] is None else str(single[fact]) for fact in facts]
        cells += [",".join(map(str, single[stage] or [])) or "-" for stage in run.stages]
        table.append([*cells, single["note"]])
    yield from [*terminal.table(table), ""]
