"""The files that a rule can judge, and what to call them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from trace_lint import STAGES, Process, Run, Skip, Stage, Summary
from trace_lint.text import listing
from trace_lint_rules.common.kinds import NOUNS

DAMAGED = "records are missing from a damaged file"
MERGED = "a merged trace mixes several ranks' records"


def noun_for(file: Summary) -> str:
    """A file of another pack's format goes by the stage that it stands for."""
    return NOUNS.get(file.kind) or NOUNS.get(file.stage or "", "file")


def count_by_op(ops: Iterable[str]) -> str:
    """``3 all_reduce and 1 send``, from the operation of each call or a count for each."""
    return listing(f"{count:,} {op}" for op, count in Counter(ops).most_common())


def whole_traces(run: Run) -> list[Summary]:
    """The Kineto traces in which something's absence means that it was not recorded."""
    traces = run.stage("kineto")
    whole = [file for file in traces if not file.lost_records]
    if not whole:
        raise Skip(DAMAGED, gap=True) if traces else Skip("no Kineto trace")
    return whole


def partly(run: Run) -> Iterator[Skip]:
    """Yields a ``Skip`` if ``whole_traces`` left a file out."""
    if any(file.lost_records for file in run.stage("kineto")):
        yield Skip(DAMAGED)


def whole_files(run: Run, stage: Stage) -> list[Summary]:
    found = (process.at(stage) for process in run.ranks.values())
    return [f for f in found if f and not (f.lost_records or f.is_merged) and f.has_work]


def ranked_traces(run: Run) -> list[Summary]:
    """One whole Kineto trace for each rank, to compare with the others."""
    traces = whole_files(run, "kineto")
    if len(traces) < 2:
        too_few = Skip("fewer than two ranks have a whole Kineto trace")
        raise next(without_merged(run), too_few)
    return traces


def without_merged(run: Run) -> Iterator[Skip]:
    """Yields a ``Skip`` if a comparison of ranks leaves out a merged trace."""
    if any(file.is_merged for file in run.files):
        yield Skip(MERGED, gap=True)


def staged_processes(run: Run) -> list[Process]:
    """The processes that have two stages to compare. A linked trace holds two by itself."""
    found = [process for process in run.processes if _has_two_stages(process)]
    if not found:
        raise Skip("no rank has files of two stages")
    return found


def converted_processes(run: Run) -> list[Process]:
    """Those of the staged processes that have a linked trace or a Chakra graph."""
    found = [p for p in run.processes if _has_two_stages(p) and (p.linked or p.chakra)]
    if not found:
        raise Skip("no linked or converted trace to compare")
    return found


def _has_two_stages(process: Process) -> bool:
    return process.linked is not None or sum(process.at(s) is not None for s in STAGES) > 1
