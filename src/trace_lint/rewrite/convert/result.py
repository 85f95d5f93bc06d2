"""What a conversion wrote, as ``convert`` returns it and as the command prints it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from trace_lint.engine.commands import quote
from trace_lint.model.problem import Severity
from trace_lint.report.result import Report
from trace_lint.report.terminal import text
from trace_lint.report.terminal.style import Terminal
from trace_lint.rewrite.convert.plan import Comm, Conversion
from trace_lint.rewrite.convert.rank import Graph
from trace_lint.rewrite.convert.source import DERIVED
from trace_lint.text import byte_size, duration, listing, name_ranks, plural, printable
from trace_lint.toolkit.operations import P2P

#: Without -v, a section shows no more ranks or tables than this.
_SHOWN = 8
#: Windows that differ by more than this share can put a simulation noticeably below the longest.
_UNEVEN_WINDOWS = 0.05
_RECORD_MORE = (
    "record again with `record_shapes=True`, which gives the sizes. Host ETs from an"
    " `ExecutionTraceObserver` add groups and peers, if you convert them with the traces. The"
    " kernels that a CUDA graph replays may stay unknown, and so may gloo's groups if some are"
    " never used."
)

_STATE_GROUPS = (
    "if you know which ranks take part in the collectives of unknown group, state them with"
    " `--group`, as in `--group all` or `--group all_gather=0-7`."
)
_FILL_RANKS = "`--fill-ranks` writes the ranks that were not recorded as copies of recorded ones."


def _time(microseconds: float) -> str:
    """With three digits at least, as two lengths that are nearly equal are shown side by side."""
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if size <= microseconds < 10 * size:
            return f"{microseconds / size:.3g} {unit}"
    return duration(microseconds * 1000)


class LedgerRow(NamedTuple):
    """The collectives of one rank that were recorded alike and written alike."""

    rank: int
    op: str
    group: str | None
    collectives: int
    #: The operation that their nodes have, or ``compute``.
    written_as: str
    #: None if some have no size.
    bytes: int | None


def ledger_rows(
    plan: Conversion, as_recorded: Mapping[Comm, tuple[str, str | None]]
) -> list[LedgerRow]:
    sizes: dict[tuple[int, str, str | None, str], list[int | None]] = defaultdict(list)
    for rank, comms in plan.comms.items():
        for comm in comms:
            op, group = as_recorded.get(comm, (comm.op, comm.group))
            sizes[rank, op, group, "compute" if comm.replayed else comm.op].append(comm.size)
    rows = []
    for (rank, op, group, written_as), alike in sizes.items():
        total = None if None in alike else sum(filter(None, alike))
        rows.append(LedgerRow(rank, op, group, len(alike), written_as, total))
    return rows


def count_undescribed(plan: Conversion) -> int:
    """How many collectives became compute nodes because the capture says too little of them."""

    def lacks_facts(comm: Comm) -> bool:
        if comm.op in P2P:
            return bool(comm.unknowns)
        return comm.members is None or (len(comm.members) > 1 and bool(comm.unknowns))

    return sum(c.replayed and lacks_facts(c) for comms in plan.comms.values() for c in comms)


def options_that_help(plan: Conversion) -> list[str]:
    """The options that would supply what the capture lacks."""
    comms = (comm for comms in plan.comms.values() for comm in comms if comm.op not in P2P)
    applies = {
        _STATE_GROUPS: any(c.members is None and set(c.unknowns) <= {"group"} for c in comms),
        _FILL_RANKS: len(plan.comms) < (plan.run.world_size or 0),
    }
    return [hint for hint, helps in applies.items() if helps]


@dataclass(frozen=True)
class Converted:
    out: str
    graphs: list[Graph]
    #: What each further file is, by name.
    other_files: dict[str, str]
    ledger: list[LedgerRow]
    #: What was not known or was changed: for each text, its number of collectives on each rank.
    notes: dict[str, dict[int, int]]
    #: The check of the capture, and that of the graphs.
    capture: Report
    report: Report
    #: How many collectives the tool gets as compute, because the capture does not describe them.
    undescribed: int = 0
    #: The commands that run the tool on the graphs, each as its words, and how to read its results.
    commands: list[list[str]] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    #: The options to try if it fails, in words.
    hints: list[str] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        return self.report.exit_status or int(self.undescribed > 0)

    def __bool__(self) -> bool:
        """Whether the graphs pass their check, and lack no collective for want of facts."""
        return self.exit_status == 0

    def __str__(self) -> str:
        return self.render(Terminal())

    def render(self, terminal: Terminal, verbose: bool = False) -> str:
        limit = None if verbose else _SHOWN
        lines = [
            *self._files(terminal, limit),
            *self._tables(terminal, limit),
            *self._notes(terminal),
            *self._warnings(terminal),
            terminal.paint("The check of the graphs:", "bold"),
        ]
        lead = "In the graphs" if self.undescribed else ""
        lines += ["", text.render(self.report, terminal, verbose, lead)]
        return "\n".join([*lines, *self._next_step(terminal), *self._shortfall(terminal)])

    def _next_step(self, terminal: Terminal) -> Iterator[str]:
        if not self.commands or self.report.exit_status:
            return
        yield terminal.paint("To simulate:", "bold")
        for words in self.commands:
            # Each flag gets a line of its own.
            parts = (("\\\n    " if w.startswith("--") else "") + quote(w) for w in words)
            yield "  " + " ".join(parts)
        yield ""
        for paragraph in (*self.advice, *self._what_is_timed()):
            yield from [*terminal.wrap("", printable(paragraph)), ""]

    def _what_is_timed(self) -> Iterator[str]:
        steps = {graph.steps for graph in self.graphs}
        if len(steps) == 1 and (count := steps.pop()):
            divide = f", so divide a time by {count:,} for their mean" if count > 1 else ""
            yield f"The graphs cover {plural(count, 'profiler step')}{divide}."
        windows = [graph.recorded_us for graph in self.graphs]
        ranks_meet = any(row.written_as != "compute" for row in self.ledger)
        if ranks_meet and max(windows) - min(windows) > max(windows) * _UNEVEN_WINDOWS:
            yield (
                f"The ranks were recorded for {_time(min(windows))} to {_time(max(windows))}. A"
                " simulation starts them together, so it leaves out the time in which one waited"
                " for another whose recording began later, or did no work."
            )

    def _shortfall(self, terminal: Terminal) -> Iterator[str]:
        """Report the collectives that became compute, which the check of the graphs cannot see."""
        if self.undescribed:
            total = plural(sum(row.collectives for row in self.ledger), "collective")
            said = (
                f"the graphs have {self.undescribed:,} of {total} as compute, since the capture"
                " does not describe them. These take their recorded time on any network, so the"
                " graphs cannot answer a question about bandwidth or latency."
            )
            yield from terminal.wrap("Failed: ", said, "failed")
        if self:
            if _FILL_RANKS in self.hints:
                yield from [*terminal.wrap("", _FILL_RANKS), ""]
            return
        lacks_facts = self.undescribed or any(row.bytes is None for row in self.ledger)
        for fix in (*self.hints, *([_RECORD_MORE] if lacks_facts else [])):
            yield from [*terminal.wrap("Fix: ", fix, "bold"), ""]

    def _files(self, terminal: Terminal, limit: int | None) -> Iterator[str]:
        wrote = f"Wrote {plural(len(self.graphs), 'graph')} to {printable(self.out)}"
        yield terminal.paint(wrote, "bold")
        recorded = [graph for graph in self.graphs if graph.copy_of is None]
        rows = [["file", "nodes", "critical path", "recorded"]]
        if any(graph.in_slots_us is not None for graph in recorded):
            rows[0][2] = "one slot each"
        for graph in recorded[:limit]:
            length = graph.critical_path_us if graph.in_slots_us is None else graph.in_slots_us
            rows.append([graph.name, f"{graph.nodes:,}", _time(length), _time(graph.recorded_us)])
        yield from terminal.table(rows)
        yield from text.more(len(recorded), limit)
        copies: dict[int, list[int]] = defaultdict(list)
        for graph in self.graphs:
            if graph.copy_of is not None:
                copies[graph.copy_of].append(graph.rank)
        for original, ranks in sorted(copies.items())[:limit]:
            said = f"{name_ranks(ranks)}: not recorded, and copied from rank {original}"
            yield from terminal.wrap("  ", said, hang=4)
        yield from text.more(len(copies), limit)
        for name, what in self.other_files.items():
            yield from terminal.wrap("  ", printable(f"{name}: {what}"), hang=4)
        yield ""

    def _tables(self, terminal: Terminal, limit: int | None) -> Iterator[str]:
        cells: dict[int, list[tuple[str, ...]]] = defaultdict(list)
        for row in self.ledger:
            size = "?" if row.bytes is None else byte_size(row.bytes)
            group = printable(row.group or "?")
            cells[row.rank].append((row.op, group, f"{row.collectives:,}", row.written_as, size))
        alike: dict[tuple[tuple[str, ...], ...], list[int]] = defaultdict(list)
        for rank, rank_cells in cells.items():
            alike[tuple(sorted(rank_cells))].append(rank)
        for rows, ranks in list(alike.items())[:limit]:
            yield terminal.paint(name_ranks(ranks) + (", each" if len(ranks) > 1 else ""), "bold")
            titles = ["collective", "group", "count", "written as", "bytes"]
            yield from [*terminal.table([titles, *map(list, rows)]), ""]
        yield from text.more(len(alike), limit)
        if not alike:
            yield from ["No collective was recognised in the capture.", ""]

    def _notes(self, terminal: Terminal) -> Iterator[str]:
        if not self.notes:
            return
        yield terminal.paint("Not as recorded, or not known", "bold")
        for said, counts in self.notes.items():
            total, most = sum(counts.values()), max(counts.values())
            where = f"{total:,} on {name_ranks(counts)}"
            if len(counts) > 1:
                is_even = total == most * len(counts)
                where = f"{most:,} on each of" if is_even else f"{total:,} in all, on"
                where += f" {name_ranks(counts)}"
            yield from terminal.wrap("  ", printable(f"{said} ({where})"), hang=4)
        yield ""

    def _warnings(self, terminal: Terminal) -> Iterator[str]:
        serious = (f for f in self.capture.findings if f.severity != Severity.NOTE)
        of_capture = (f for f in serious if not (f.is_forecast or f.stage in DERIVED))
        if rules := dict.fromkeys(f.rule for f in of_capture):
            said = f"The capture has findings, which `trace-lint check` shows: {listing(rules)}."
            yield from [*terminal.wrap("", said), ""]
