"""Whether a Chakra graph ends where its linked trace does. Its own format has no end mark."""

from __future__ import annotations

import zlib
from collections.abc import Iterator

from trace_lint import ChakraTrace, HostTrace, Problem, Run, Severity, Skip, Summary, digest, rule
from trace_lint.text import plural
from trace_lint.toolkit.arrays import np
from trace_lint_rules.common.inputs import DAMAGED

#: A graph with a smaller share of the nodes up to its last one was filtered, or made otherwise.
_CONVERTED_SHARE = 0.9


@digest()
def converted_order(trace: HostTrace) -> bytes:
    """The ids that chakra_converter keeps, in its order: each operator, and then its kernels."""
    if not trace.is_linked or trace.parents_are_stale or len(np.unique(trace.id)) < len(trace):
        return b""
    rows = np.flatnonzero(trace.under_thread)
    is_kernel = trace.has_cat[rows]
    order = np.lexsort((is_kernel, np.where(is_kernel, trace.parent[rows], rows)))
    # Neighbouring ids differ by little, so their differences take a byte or less each.
    return zlib.compress(np.diff(trace.id[rows[order]], prepend=0).tobytes(), 1)


@digest()
def last_node(trace: ChakraTrace) -> int | None:
    return int(trace.id[-1]) if len(trace) else None


@rule(
    group="pipeline",
    severity=Severity.ERROR,
    hint="the converter was killed or the copy is incomplete: convert or copy it again",
    uses=[converted_order, last_node],
)
def truncated_graph(run: Run) -> Iterator[Problem | Skip]:
    """A Chakra graph lacks the last nodes of the linked trace that it was made from.

    ## Why it matters
    A `.et` file that is cut between two nodes reads as a whole one, and the simulation is short.

    ## When it is harmless
    You shortened the graph on purpose.

    ## Fix
    Convert the linked trace again, or copy the graph again.
    """
    pairs = [
        (p.linked, p.chakra)
        for p in run.processes
        if p.linked and p.chakra and p.linked.lineage == p.chakra.lineage
    ]
    if not pairs:
        raise Skip("no rank has a Chakra graph and its linked trace")
    obstacles = [_obstacle(linked, graph) for linked, graph in pairs]
    if all(obstacles):
        raise Skip(obstacles[0], gap=True)
    for (linked, graph), obstacle in zip(pairs, obstacles, strict=True):
        if obstacle:
            yield Skip(obstacle)
        elif absent := _absent_at_the_end(linked, graph):
            yield Problem(
                f"the graph ends after {plural(graph.records, 'node')}, without the last"
                f" {absent:,} of {linked.name}",
                graph,
                related=[linked],
            )


def _obstacle(linked: Summary, graph: Summary) -> str | None:
    """Why the two cannot be compared, if they cannot."""
    if linked.lost_records or graph.lost_records:
        return DAMAGED
    if linked.was_repaired("orphaned-subtree"):
        return "the linked trace was repaired, and the graph may be from before that"
    if not converted_order.of(linked):
        return "the linked trace's ids do not show which nodes the graph should have"
    return None


def _absent_at_the_end(linked: Summary, graph: Summary) -> int:
    if (last := last_node.of(graph)) is None:
        return 0
    order = np.frombuffer(zlib.decompress(converted_order.of(linked)), np.int64).cumsum()
    matches = np.flatnonzero(order == last)
    reached = int(matches[-1]) + 1 if len(matches) else 0
    # A graph may hold one record of metadata besides the nodes of the linked trace.
    is_a_prefix = _CONVERTED_SHARE * reached <= graph.records <= reached + 1
    return len(order) - reached if reached and is_a_prefix else 0
