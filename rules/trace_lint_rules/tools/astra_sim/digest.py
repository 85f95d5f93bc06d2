"""A Chakra graph reduced, in the worker, to what decides whether ASTRA-sim finishes."""

from __future__ import annotations

import msgspec

from trace_lint import ChakraTrace, digest
from trace_lint.model import chakra, graph
from trace_lint.model.arrays import Ints, among, np
from trace_lint_rules.tools.chakra.facts import deleted_root


class Workload(msgspec.Struct):
    #: The first dependency on an absent id, and whether all are the converter's own.
    dangling: tuple[str, int] | None = None
    deleted_root: int | None = None
    has_free_node: bool = True
    never_run: int = 0
    repeated_ids: int = 0
    #: The id of the first node of each kind that it cannot take.
    metadata: int | None = None
    memory: int | None = None
    stranding_invalid: int | None = None
    #: Whether it has CPU or INVALID nodes, and whether a send or receive finishes last.
    odd_statistics: bool = False
    ends_in_p2p: bool = False
    #: What each gate waits for; None if it never runs. The first gates are the COMM nodes, in the
    #: summary's order, and the rest are points where several of them join.
    gates: list[list[int] | None] = []
    #: The COMM nodes that are issued at start-up, or straight after a send or receive.
    unguarded: list[int] = []


def _first(trace: ChakraTrace, rows: Ints) -> int | None:
    return trace.node_id(rows[0]) if len(rows) else None


@digest()
def workload(trace: ChakraTrace) -> Workload:
    found = Workload(deleted_root=deleted_root(trace), has_free_node=len(trace.order) > 0)
    for kind, (_, on) in trace.dangling.items():
        found.dangling = found.dangling or (kind, int(on[0]) % 2**64)
    if found.dangling or not found.has_free_node:
        return found
    runs, types = trace.order, trace.type
    hidden = graph.repeated(trace.id)
    found.never_run, found.repeated_ids = len(trace) - len(runs), len(hidden)
    found.metadata = _first(trace, runs[types[runs] == chakra.METADATA])
    found.memory = _first(
        trace, runs[among(types[runs], np.array([chakra.MEM_LOAD, chakra.MEM_STORE]))]
    )
    ready, finish = trace.schedule
    is_p2p = among(types, np.array([chakra.SEND, chakra.RECV]))
    found.odd_statistics = bool(
        ((types == chakra.INVALID) | (trace.is_cpu & (types == chakra.COMP))).any()
    )
    found.ends_in_p2p = bool(is_p2p[runs[finish[runs].argmax()]])

    # An INVALID node frees its dependants without issuing them, which is left to the next event.
    needed = np.zeros(len(trace), dtype=bool)
    needed[trace.edges.needs] = True
    invalid, others = (
        runs[(types[runs] == chakra.INVALID) & needed[runs]],
        runs[types[runs] != chakra.INVALID],
    )
    if len(invalid):
        running = np.searchsorted(np.sort(ready[others]), ready[invalid], side="right")
        running -= np.searchsorted(np.sort(finish[others]), ready[invalid], side="right")
        found.stranding_invalid = _first(trace, invalid[running <= 0])

    rows = np.array(list(trace.comm), dtype=np.int64)
    node, needs = trace.edges
    after_p2p = node[is_p2p[needs] & (finish[needs] >= ready[node])]
    found.unguarded = np.flatnonzero((ready[rows] == 0) | among(rows, after_p2p)).tolist()
    live = (among(rows, runs) & ~among(rows, hidden)).tolist()
    gates = _gates(trace) if needed[rows].any() else [set() for _ in live]
    found.gates = [
        sorted(waits) if at >= len(live) or live[at] else None for at, waits in enumerate(gates)
    ]
    return found


def _gates(trace: ChakraTrace) -> list[set[int]]:
    gates: list[set[int]] = [set() for _ in trace.comm]
    #: The gate that each node stands behind, and the nodes that are gates themselves.
    behind = [-1] * len(trace)
    own = set(trace.comm)
    for number, row in enumerate(trace.comm):
        behind[row] = number
    for node, needs in zip(*trace.ordered_edges, strict=True):
        gate = behind[needs]
        if gate < 0 or gate == behind[node]:
            continue
        if node in own:
            gates[behind[node]].add(gate)
        elif behind[node] < 0:
            behind[node] = gate
        else:
            gates.append({behind[node], gate})
            behind[node] = len(gates) - 1
            own.add(node)
    return gates
