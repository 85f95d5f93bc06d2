"""Chooses the files by which ranks are compared, and says what they leave out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trace_lint import Run, Skip, Summary
from trace_lint.toolkit import devices
from trace_lint.toolkit.operations import PAIRWISE
from trace_lint_rules.common.inputs import DAMAGED, whole_files, without_merged
from trace_lint_rules.cross_rank.agreement import EQUAL_SIZE_OPS

#: The rules that find why the traces, or the graphs, of a sound job differ between ranks.
RECORDING_FAULTS = ("aborted-run", "duplicate-rank")
GRAPH_FAULTS = (*RECORDING_FAULTS, "dropped-collective", "invalid-comm-node", "empty-trace")
NO_SIZES = "sizes and types were not compared; `record_shapes=True` records them"


def is_graph(file: Summary) -> bool:
    return file.kind in ("chakra", "chakra-json")


def record_in(file: Summary, number: int) -> str:
    return f"event {number}" if file.kind == "kineto" else f"node {number}"


def comparable_files(run: Run) -> list[Summary]:
    """A file for each rank, all of the stage that best shows groups and order."""
    options = []
    for stage in ("kineto", "host", "linked", "chakra"):
        files = whole_files(run, stage) if stage in run.stages else []
        if len(files) > 1 and any(f.comm_nodes or f.calls.mask("group").any() for f in files):
            options.append(files)
    return max(options, key=len, default=[])


def common_steps(files: Sequence[Summary]) -> set[int] | None:
    """The steps that every file has, or None if one's markers are not all there."""
    repairs = ("missing-profiler-steps", "orphaned-subtree")
    if any(not f.steps or f.orphans or any(map(f.was_repaired, repairs)) for f in files):
        return None
    return set.intersection(*({step.number for step in file.steps} for file in files))


def files_to_compare(run: Run) -> list[Summary]:
    """The comparable files. If there are none, this skips the rule with the reason."""
    if files := comparable_files(run):
        return files
    for skip in without_merged(run):
        raise skip
    if len(run.ranks) < 2:
        raise Skip("fewer than two ranks")
    if any(file.lost_records for file in run.files if file.stage):
        raise Skip(DAMAGED, gap=True)
    if gap := next((gap for file in run.files if file.stage for gap in gaps_in(file)), None):
        raise Skip(gap, gap=True)
    if any(file.calls or file.comm_nodes for file in run.files):
        raise Skip("no two whole files record process groups", gap=True)
    raise Skip("no collective was recognised")


def gaps_in(file: Summary) -> Iterator[str]:
    """Why some of a file's collectives, or something about them, cannot be compared."""
    table, calls = devices.table(), file.calls
    collective = calls.mask("op", lambda op: op not in PAIRWISE)
    for backend in calls.where(collective & ~calls.mask("group")).tally("backend"):
        if table.runs_on_threads(backend):
            yield f"{table.title(backend)} records no group, and the files leave it ambiguous"
        else:
            yield f"some collectives of {table.title(backend)} have no recorded group"
    if ((file.kernels.numbers("call") < 0) & ~file.kernels.mask("before_window")).any():
        yield "some communication kernels have no recorded call"
    sized = calls.mask("op", EQUAL_SIZE_OPS.__contains__) & calls.mask("group")
    if (calls.numbers("in_elements")[sized] < 0).any():
        yield NO_SIZES
