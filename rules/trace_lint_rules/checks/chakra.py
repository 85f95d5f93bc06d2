"""Rules about a Chakra graph."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import ChakraTrace, Problem, Severity, Skip, rule
from trace_lint.model import graph
from trace_lint.model.arrays import np
from trace_lint.model.collectives import CommNode
from trace_lint.model.names import P2P
from trace_lint.text import listing, plural
from trace_lint_rules import hints
from trace_lint_rules.checks.inputs import DAMAGED
from trace_lint_rules.tools.chakra.facts import deleted_root


@rule(
    group="chakra",
    severity=Severity.ERROR,
    hint=(
        "convert or generate the graph again; a script that removes nodes must remove them from "
        "the other nodes' dependencies too"
    ),
)
def dangling_dependency(trace: ChakraTrace) -> Iterator[Problem]:
    """A node depends on an id that no node has. For the converter's deleted root, a warning.

    ## Why it matters
    ASTRA-sim refuses to load the graph.

    ## When it is harmless
    Every output of chakra_converter refers to the root that it deleted. Nothing is lost by that,
    and tools that read only `data_deps` do not notice.

    ## Fix
    `trace-lint repair --for astra-sim` drops the references to the root.
    """
    if trace.summary.lost_records:
        raise Skip(DAMAGED)
    root = deleted_root(trace)
    for kind, (rows, on) in trace.dangling.items():
        own = (on == root) & (kind == "ctrl_deps")
        if own.any():
            yield Problem(
                f"the graph refers to node {root}, the root that chakra_converter deleted",
                record=trace.record(rows[own][0]),
                key="root",
                severity=Severity.WARNING,
                cause="every converted graph does; it is not your fault, and nothing was lost",
                hint=f"before simulating it, run {hints.repair_for('astra-sim')}",
            )
        if (~own).any():
            absent = listing((str(i % 2**64) for i in np.unique(on[~own])[:50].tolist()), 3)
            yield Problem(
                f"`{kind}` names node {absent}, which the graph lacks",
                record=trace.record(rows[~own][0]),
                key=kind,
                count=int((~own).sum()),
                caused_by=("orphaned-subtree",),
            )


@rule(
    group="chakra",
    severity=Severity.ERROR,
    hint="convert again with a current Chakra, or remove one of the dependencies in the cycle",
)
def dependency_cycle(trace: ChakraTrace) -> Iterator[Problem]:
    """Nodes depend on each other in a circle.

    ## Why it matters
    They and everything behind them never run. ASTRA-sim crashes, stalls, or reports the time of
    what is left as if it were the whole.

    ## When it is harmless
    Never.

    ## Fix
    Remove one dependency of the cycle, in whatever made the graph.
    """
    if cycle := graph.find_cycle(len(trace), trace.edges, trace.order):
        ids = [str(trace.node_id(row)) for row in cycle[:6]]
        path = " -> ".join([*ids, ids[0] if len(cycle) <= 6 else "..."])
        stuck = plural(len(trace) - len(trace.order), "node")
        yield Problem(
            f"dependencies form a cycle ({path}), so {stuck} can never run",
            record=trace.record(cycle[0]),
        )


def _defects(node: CommNode, converted: bool) -> Iterator[tuple[str, str, str]]:
    if node.is_cpu:
        old = "convert again with a current Chakra, which types only kernels as COMM"
        yield "cpu", "is marked `is_cpu_op`", old if converted else "set `is_cpu_op` to false"
        return
    for name, kind in node.mistyped.items():
        wanted = {"pg_name": "string_val", "involved_dim": "bool_list"}.get(name, "int64_val")
        yield f"type {name}", f"holds `{name}` as {kind}", f"write `{name}` as `{wanted}`"
    required = {"comm_size": node.size}
    if node.op not in P2P:
        required["comm_type"] = None if node.op == "unknown" else 0
    elif not converted:
        required["comm_dst" if node.op == "send" else "comm_src"] = (
            node.destination if node.op == "send" else node.source
        )
    for name, value in required.items():
        if (value is None or value < 0) and name not in node.mistyped:
            yield name, f"has no valid `{name}`", f"give the node `{name}`, as an `int64_val`"


@rule(group="chakra", severity=Severity.ERROR, hint="correct the node in whatever made the graph")
def invalid_comm_node(trace: ChakraTrace) -> Iterator[Problem]:
    """A COMM node is on the CPU, or lacks a usable type, size or peer.

    ## Why it matters
    ASTRA-sim throws when it reaches the node, and usually exits with 0 and no result.

    ## When it is harmless
    chakra_converter never writes the peers of sends and receives, which is only a warning.

    ## Fix
    Write the attribute with an integer value. `trace-lint repair --for astra-sim` fills in peers
    from the host ET.
    """
    converted = trace.summary.lineage is not None
    for node in trace.summary.comm_nodes:
        record = f"node {node.id}"
        for key, what, hint in _defects(node, converted):
            yield Problem(f"a COMM node {what}", record=record, key=key, hint=hint)
        peer = node.destination if node.op == "send" else node.source
        if converted and node.op in P2P and peer is None and not node.is_cpu:
            yield Problem(
                "a send or receive has no peer, since chakra_converter never writes one",
                record=record,
                key="peer",
                severity=Severity.WARNING,
                hint=(
                    f"with the host ET or linked trace beside it, {hints.repair_for('astra-sim')}"
                    " fills it in"
                ),
            )
