"""The picture of the ledger: how many collectives each stage kept, lost or added."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trace_lint.model.summary import STAGES
from trace_lint.report import wording
from trace_lint.report.model import CollectiveRow, RunReport

#: About a screen of tables is open, and the rest is folded away.
_OPEN_LEDGERS = 3
#: The stages that should have one node for each collective, or for each of its kernels.
_DERIVED = ("linked", "chakra")


class StageCell(NamedTuple):
    stage: str
    #: None if the stage has no file.
    number: int | None
    lost: int = 0
    extra: int = 0
    #: The bar's parts, each with its width in percent.
    widths: Sequence[tuple[str, float]] = ()


class LedgerTable(NamedTuple):
    """Ranks whose counts are the same."""

    ranks: list[int | None]
    culprits: set[int]
    is_open: bool
    stages: Sequence[str]
    rows: list[tuple[CollectiveRow, list[StageCell]]]


def ledger_tables(run: RunReport, culprits: set[int]) -> list[LedgerTable]:
    """The culprits' tables come first, and one other stays open to compare them with."""
    alike = wording.ledger_tables(run)
    blamed = [pair for pair in alike if not culprits.isdisjoint(pair[0])]
    others = [pair for pair in alike if culprits.isdisjoint(pair[0])]
    if blamed:
        others.sort(key=lambda pair: -len(pair[0]))
    tables = []
    for place, (ranks, rows) in enumerate(blamed + others):
        stages = [stage for stage in STAGES if any(getattr(row, stage) is not None for row in rows)]
        if wording.threaded_library(run):
            # It runs no kernels, and an empty bar would look like a loss.
            stages = [stage for stage in stages if stage != "kineto"]
        tables.append(
            LedgerTable(
                ranks=ranks,
                culprits=culprits.intersection(ranks),
                is_open=place < max(_OPEN_LEDGERS, len(blamed) + 1),
                stages=stages,
                rows=[(row, list(_cells(row, stages))) for row in rows],
            )
        )
    return tables


def _cells(row: CollectiveRow, stages: Sequence[str]) -> Iterator[StageCell]:
    expected, lost_earlier = max(row.calls + row.before_window, row.kineto or 0), 0
    for stage in stages:
        count, lost = getattr(row, stage), row.lost.get(stage, 0)
        if count is None:
            yield StageCell(stage, None)
            continue
        extra = max(0, count - expected) if stage in _DERIVED else 0
        whole = max(row.calls, count + lost + lost_earlier, 1)
        parts = {"kept": count - extra, "extra": extra, "lost": lost, "gone": lost_earlier}
        widths = [(part, round(100 * size / whole, 1)) for part, size in parts.items() if size]
        yield StageCell(stage, count, lost, extra, widths)
        lost_earlier += lost
