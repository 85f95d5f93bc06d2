"""Rules about a Chakra graph, and the references of the linked trace that it is made from."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import ChakraTrace, CommNode, HostTrace, Problem, Severity, Skip, rule
from trace_lint.text import listing, plural
from trace_lint.toolkit import graphs, node_types
from trace_lint.toolkit.arrays import Ints, np
from trace_lint.toolkit.operations import P2P
from trace_lint_rules import hints
from trace_lint_rules.common.inputs import DAMAGED
from trace_lint_rules.tools.chakra.facts import deleted_root

#: A message names this many absent ids, and counts the others.
_IDS_NAMED = 3
#: A message follows a cycle for this many nodes, which is enough to find it by.
_CYCLE_SHOWN = 6
#: The attributes of a COMM node that are not an ``int64_val``.
_ATTRIBUTE_TYPES = {"pg_name": "string_val", "involved_dim": "bool_list"}


@rule(
    group="chakra",
    severity=Severity.ERROR,
    hint=(
        "convert or generate the graph again; a script that removes nodes must remove them from "
        "the other nodes' dependencies too"
    ),
    keys=("ctrl_deps", "data_deps", "inter_thread_dep", "root", "sync_dep"),
)
def dangling_dependency(trace: ChakraTrace | HostTrace) -> Iterator[Problem]:
    """A node of a graph or a linked trace depends on an id that no node has.

    ## Why it matters
    ASTRA-sim refuses to load the graph. In a linked trace, chakra_converter crashes on an absent
    `inter_thread_dep`, and deletes the nodes whose parent is absent.

    ## When it is harmless
    Every output of chakra_converter refers to the root that it deleted. Nothing is lost by that,
    so it is a note, shown only if you name this rule; `--for astra-sim` fails on it. An absent
    `sync_dep` is a warning.

    ## Fix
    `trace-lint repair --for astra-sim` drops the references to the root.
    """
    if trace.summary.lost_records:
        raise Skip(DAMAGED, gap=True)
    if isinstance(trace, HostTrace):
        yield from _in_linked_trace(trace)
        return
    root = deleted_root(trace)
    for kind, (rows, on) in trace.dangling.items():
        to_root = (on == root) & (kind == "ctrl_deps")
        if to_root.any():
            yield _refers_to_deleted_root(trace, rows[to_root], root)
        if not to_root.all():
            yield _refers_to_absent_nodes(trace, kind, rows[~to_root], on[~to_root])


def _in_linked_trace(trace: HostTrace) -> Iterator[Problem]:
    if not trace.is_linked:
        raise Skip("no Chakra graph or linked trace")
    if trace.summary.refused:
        raise Skip(DAMAGED, gap=True)
    for kind, (rows, on) in trace.dangling.items():
        problem = _refers_to_absent_nodes(trace, kind, rows, on)
        problem.hint = "link again, and do not remove nodes from the linked trace"
        problem.fix = ("link-again",)
        if kind == "sync_dep":
            problem.severity = Severity.WARNING
        elif kind != "inter_thread_dep":
            problem.hint = f"run {hints.REPAIR} with the host ET, and link again"
            problem.fix = ("repair", "link-again")
        yield problem


def _refers_to_deleted_root(trace: ChakraTrace, rows: Ints, root: int | None) -> Problem:
    return Problem(
        f"the graph refers to node {root}, the root that chakra_converter deleted",
        record=trace.record(rows[0]),
        key="root",
        severity=Severity.NOTE,
        is_forecast=True,
        cause="nothing was lost, but ASTRA-sim refuses such a graph",
        hint=f"before simulating it, run {hints.repair_for('astra-sim')}",
        # A JSON dump is not repaired, nor can it be simulated.
        fix=("repair --for astra-sim",) if trace.summary.kind == "chakra" else (),
    )


def _refers_to_absent_nodes(
    trace: ChakraTrace | HostTrace, kind: str, rows: Ints, ids: Ints
) -> Problem:
    # Node ids are unsigned, but the columns hold them as signed integers.
    absent = np.unique(ids).astype(np.uint64)
    named = listing(map(str, absent.tolist()), _IDS_NAMED)
    whole = "graph" if isinstance(trace, ChakraTrace) else "linked trace"
    return Problem(
        f"`{kind}` names node{'s' * (len(absent) > 1)} {named}, which the {whole} lacks",
        record=trace.record(rows[0]),
        key=kind,
        count=len(rows),
        caused_by=("orphaned-subtree",),
    )


@rule(
    group="chakra",
    severity=Severity.ERROR,
    hint="convert again with a current Chakra, or remove one of the dependencies in the cycle",
    fix=("convert-again",),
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
    if cycle := graphs.find_cycle(len(trace), trace.edges, trace.order):
        ids = [str(trace.node_id(row)) for row in cycle[:_CYCLE_SHOWN]]
        path = " -> ".join([*ids, ids[0] if len(cycle) <= _CYCLE_SHOWN else "..."])
        stuck = plural(len(trace) - len(trace.order), "node")
        yield Problem(
            f"dependencies form a cycle ({path}), so {stuck} can never run",
            record=trace.record(cycle[0]),
        )


@rule(
    group="chakra",
    severity=Severity.ERROR,
    hint="correct the node in whatever made the graph",
    keys=(
        "comm_dst",
        "comm_size",
        "comm_src",
        "comm_type",
        "cpu",
        "peer",
        "type comm_size",
        "type involved_dim",
        "type pg_name",
    ),
)
def invalid_comm_node(trace: ChakraTrace) -> Iterator[Problem]:
    """A COMM node is on the CPU, or lacks a usable type, size or peer.

    ## Why it matters
    ASTRA-sim throws when it reaches the node, and usually exits with 0 and no result.

    ## When it is harmless
    chakra_converter never writes the peers of sends and receives. That is a note, shown only if
    you name this rule; `--for astra-sim` fails on it.

    ## Fix
    Write the attribute with an integer value. `trace-lint repair --for astra-sim` fills in peers
    from the host ET.
    """
    converted = trace.summary.lineage is not None
    for node in trace.summary.comm_nodes:
        defects = [_on_the_cpu(converted)] if node.is_cpu else _bad_attributes(node, converted)
        for problem in defects:
            problem.record = f"node {node.id}"
            yield problem


def _on_the_cpu(converted: bool) -> Problem:
    reconvert = "convert again with a current Chakra, which types only kernels as COMM"
    hint, fix = (reconvert, ("convert-again",)) if converted else ("set `is_cpu_op` to false", ())
    return Problem("a COMM node is marked `is_cpu_op`", key="cpu", hint=hint, fix=fix)


def _bad_attributes(node: CommNode, converted: bool) -> Iterator[Problem]:
    for name, kind in node.mistyped.items():
        hint = f"write `{name}` as `{_ATTRIBUTE_TYPES.get(name, 'int64_val')}`"
        yield Problem(f"a COMM node holds `{name}` as {kind}", key=f"type {name}", hint=hint)
    for name in _lacking(node, converted):
        if name not in node.mistyped:
            hint = f"give the node `{name}`, as an `int64_val`"
            if name == "comm_size":
                hint = f"convert a capture that was recorded with `record_shapes=True`, or {hint}"
            yield Problem(f"a COMM node has no valid `{name}`", key=name, hint=hint)
    if converted and node.op in P2P and _peer(node) is None:
        repair = hints.repair_for("astra-sim")
        yield Problem(
            "a send or receive has no peer, since chakra_converter never writes one",
            key="peer",
            severity=Severity.NOTE,
            is_forecast=True,
            hint=f"with the host ET or linked trace beside it, {repair} fills it in",
            fix=(
                "need-host-calls",
                "repair --for astra-sim",
            ),
        )


def _peer(node: CommNode) -> int | None:
    return node.destination if node.op == "send" else node.source


def _lacking(node: CommNode, converted: bool) -> Iterator[str]:
    """The attributes that the node needs, and has no usable value for."""
    if node.size is None or node.size < 0:
        yield "comm_size"
    if node.op == "unknown":
        yield "comm_type"
    peer = _peer(node)
    lacks_peer = node.op in P2P and (peer is None or peer < 0)
    if lacks_peer and not converted:
        yield "comm_dst" if node.op == "send" else "comm_src"


@rule(
    group="chakra",
    severity=Severity.WARNING,
    hint=(
        "add each GPU node to the `data_deps` of the next on its stream, and of the nodes that "
        "use its result"
    ),
)
def unordered_graph(trace: ChakraTrace) -> Iterator[Problem]:
    """Nothing depends on any GPU node. For chakra_converter's output, a note.

    ## Why it matters
    A simulator starts a collective before the compute that feeds it has finished, and nothing
    waits for its result. The step comes out too short.

    ## When it is harmless
    You use only the nodes' sizes and durations. A graph of nothing but independent collectives
    is a benchmark, and is not reported.

    ## Fix
    Write the order of each stream, and the waits between streams, as dependencies.
    """
    if trace.summary.lost_records:
        raise Skip(DAMAGED, gap=True)
    is_comm = np.isin(trace.type, node_types.COMM_TYPES)
    on_gpu = ~trace.is_cpu & (is_comm | (trace.type == node_types.COMP))
    is_benchmark, is_ordered = is_comm.all(), on_gpu[trace.edges.needs].any()
    if on_gpu.sum() < 2 or is_benchmark or is_ordered:
        return
    problem = Problem(
        f"no node depends on any of the {int(on_gpu.sum()):,} GPU nodes, so a simulator runs"
        " collectives without waiting for compute",
        record=trace.record(on_gpu.argmax()),
        count=int(on_gpu.sum()),
    )
    if trace.summary.lineage is not None:
        problem.severity = Severity.NOTE
        problem.cause = "chakra_converter makes every kernel a leaf"
        problem.hint = "`trace-lint convert` writes graphs that keep the order"
        problem.fix = ("convert",)
    yield problem


@rule(
    group="chakra",
    severity=Severity.WARNING,
    hint="give the nodes `duration_micros` and `comm_size` in whatever made the graph",
)
def empty_workload(trace: ChakraTrace) -> Iterator[Problem]:
    """Every duration and every size in a graph is zero.

    ## Why it matters
    The simulation finishes without an error, and its time describes no work.

    ## When it is harmless
    You use only the graph's shape. A graph with sizes and no durations is not reported.

    ## Fix
    Fill them in. For a converted graph, link again with the Kineto trace of the same recording.
    """
    if trace.summary.lost_records:
        raise Skip(DAMAGED, gap=True)
    nodes, converted = trace.summary.comm_nodes, trace.summary.lineage is not None
    has_work = trace.duration.any() or nodes.mask("size").any()
    if has_work or not (trace.type == node_types.COMP).any():
        return
    if not nodes and not converted:
        raise Skip("a generated graph without communication may give its work as `num_ops`")
    relink = "link again, with a Kineto trace that was recorded together with the host ET"
    yield Problem(
        f"every duration and size is 0, in a graph of {plural(len(trace), 'node')}",
        hint=relink if converted else None,
        fix=("link-again",) if converted else (),
        caused_by=("mismatched-pair", "orphaned-subtree"),
    )
