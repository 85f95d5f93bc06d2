"""Repairs that make the converter's output run in ASTRA-sim."""

from __future__ import annotations

import os
from collections.abc import Callable
from itertools import chain, count
from typing import Any

from trace_lint import ChakraTrace, CommNode, Edit, Entry, Plan, Process, Run, repair
from trace_lint.text import plural
from trace_lint.toolkit import node_types
from trace_lint.toolkit.operations import P2P
from trace_lint_rules.repairs.layout import rename, uncompress
from trace_lint_rules.tools.astra_sim import facts
from trace_lint_rules.tools.astra_sim.numbering import number_groups
from trace_lint_rules.tools.chakra.facts import deleted_root


def _drop_dependency(root: int) -> Callable[[Any], bool]:
    def change(node: Any) -> bool:
        found = root in node.ctrl_deps
        if found:
            node.ctrl_deps[:] = [other for other in node.ctrl_deps if other != root]
        return found

    return change


def _retype_metadata(node: Any) -> bool:
    found: bool = node.type == node_types.METADATA
    if found:
        node.type = node_types.COMP
    return found


def _fill_peers(peers: dict[int, tuple[int, int]]) -> Callable[[Any], bool]:
    def change(node: Any) -> bool:
        if node.id not in peers:
            return False
        present = {attr.name for attr in node.attr}
        source, destination = peers[node.id]
        # NCCL has no tags, and matches sends with receives in order, as equal tags do.
        for name, value in {"comm_src": source, "comm_dst": destination, "comm_tag": 0}.items():
            if name not in present:
                node.attr.add(name=name, int32_val=value)
        return True

    return change


def _lacks_peer(node: CommNode) -> bool:
    peer = node.destination if node.op == "send" else node.source
    return node.op in P2P and peer is None


def _recorded_peer(run: Run, entry: Entry, op: str) -> int | None:
    """The global rank at the other end of a send or receive, as the host ET has it."""
    call, group = entry.graph_call, run.groups.get(entry.group or "")
    if call and group and call.op == op and call.peer is not None and call.peer < group.size:
        return group.members[call.peer]
    return None


def _peers(run: Run, process: Process, edit: Edit) -> dict[int, tuple[int, int]]:
    """The source and destination of each send or receive that lacks its peer, by node id."""
    rank, peers, unknown = process.rank or 0, {}, 0
    for entry in process.ledger:
        for node in filter(_lacks_peer, entry.comm_nodes):
            if (peer := _recorded_peer(run, entry, node.op)) is None:
                unknown += 1
            else:
                peers[node.id] = (rank, peer) if node.op == "send" else (peer, rank)
    if unknown:
        edit.obstacles.append(
            "no host ET gives the peer of"
            f" {plural(unknown, 'send or receive', 'sends or receives')}"
        )
    return peers


def _mend_graph(plan: Plan, run: Run, process: Process, edit: Edit) -> None:
    trace = plan.read(edit.file)
    if not isinstance(trace, ChakraTrace):
        return
    uncompress(edit)
    if (root := deleted_root(trace)) is not None:
        edit.nodes.append(_drop_dependency(root))
        edit.change(
            "dangling-dependency", f"dropped the references to the deleted root, node {root}"
        )
    if (trace.type == node_types.METADATA).any():
        edit.nodes.append(_retype_metadata)
        edit.change("metadata", "retyped the METADATA node as COMP")
    if peers := _peers(run, process, edit):
        edit.nodes.append(_fill_peers(peers))
        edit.change(
            "invalid-comm-node", "filled in the peers of sends and receives from the host ET"
        )


def _name_graphs(plan: Plan, ranks: dict[Edit, int]) -> None:
    """ASTRA-sim takes one prefix for all ranks, so a run's graphs are named together."""
    if not ranks:
        return
    prefixes = {
        facts.workload_prefix(e.name.removesuffix(".gz"), rank) for e, rank in ranks.items()
    }
    folder = os.path.commonpath([os.path.dirname(edit.name) for edit in ranks])
    fresh = (os.path.join(folder, f"chakra-{n}" if n > 1 else "chakra") for n in count(1))
    taken = {edit.name for edit in plan.edits.values() if edit not in ranks and not edit.left_out}
    for prefix in chain(filter(None, prefixes) if len(prefixes) == 1 else (), fresh):
        names = {edit: prefix + facts.workload_suffix(rank) for edit, rank in ranks.items()}
        if taken.isdisjoint(names.values()):
            break
    for edit, name in names.items():
        edit.name = name + ".gz" if edit.gzipped else name


@repair(tool="astra-sim")
def prepare_for_astra_sim(plan: Plan) -> None:
    turn = {edit: number for number, edit in enumerate(plan.of_kind("chakra"))}
    for run in plan.runs:
        graphs = [
            (p, plan.edits[p.by_kind["chakra"]]) for p in run.distinct if "chakra" in p.by_kind
        ]
        for process, edit in sorted(graphs, key=lambda graph: turn.get(graph[1], 0)):
            if not edit.file.faults:
                _mend_graph(plan, run, process, edit)
            for file in process.files:
                if file.stage == "chakra" and file is not edit.file:
                    plan.edits[file].left_out = "it is a dump of the graph as it was before"
        # A graph that is alone is simulated as rank 0.
        ranks = {edit: p.rank or 0 for p, edit in graphs if p.rank is not None or len(graphs) == 1}
        _name_graphs(plan, ranks)
        for _, edit in graphs:
            if edit not in ranks and not edit.gzipped:
                rename(plan, edit, edit.name.removesuffix(".gz"))
        if graphs:
            number_groups(plan, run, {process.rank or 0: edit for process, edit in graphs})
