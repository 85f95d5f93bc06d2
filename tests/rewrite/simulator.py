"""Runs graphs as ASTRA-sim does: one slot each for host, device and network, and rings."""

import heapq
import json
from collections import Counter, defaultdict

from rewrite.converted import attributes
from trace_lint.toolkit import node_types
from trace_lint.toolkit.operations import CHAKRA_OPS

#: The messages that a collective sends one after another in a ring of n, in units of its size.
ROUNDS = {
    "all_reduce": lambda n: 2 * (n - 1) / n,
    "all_gather": lambda n: n - 1,
    "reduce_scatter": lambda n: (n - 1) / n,
    "all_to_all": lambda n: (n - 1) / n,
}


def simulate(graphs, folder, bandwidth):
    """When the last node ends, in microseconds. The bandwidth is in bytes per microsecond."""
    groups = json.loads((folder / "comm_groups.json").read_text()) | {"0": graphs}
    nodes = {(rank, node.id): node for rank, graph in enumerate(graphs) for node in graph.nodes}
    stated = {key: attributes(node) for key, node in nodes.items()}
    lacking = {key: len(node.data_deps) for key, node in nodes.items()}
    dependants, ready, holder = defaultdict(list), defaultdict(list), {}
    meetings, turns, events, now = defaultdict(list), Counter(), [], 0

    def slot(key):
        kinds = {node_types.COMP: stated[key]["is_cpu_op"], node_types.RECV: ("own", key)}
        return key[0], kinds.get(nodes[key].type, "network")

    def start(key):
        kind, attrs = nodes[key].type, stated[key]
        if kind == node_types.COMP:
            return [(now + nodes[key].duration_micros, key)]
        if kind == node_types.COLLECTIVE:
            channel, parties = attrs["pg_name"], len(groups[attrs["pg_name"]])
            size = attrs["comm_size"] * ROUNDS[CHAKRA_OPS[attrs["comm_type"]]](parties)
        else:
            channel = tuple(attrs[f"comm_{name}"] for name in ("src", "dst", "tag", "size"))
            parties, size = 2, attrs["comm_size"] * (kind == node_types.SEND)
        turns[key[0], channel] += 1
        met = meetings[channel, turns[key[0], channel]]
        met.append((now + size / bandwidth, key))
        # A send does not wait for its receive.
        ends = [met[-1]] if kind == node_types.SEND else []
        if len(met) == parties:
            ends += [(max(met)[0], k) for _, k in met if nodes[k].type != node_types.SEND]
        return ends

    for key, node in nodes.items():
        for needed in node.data_deps:
            dependants[key[0], needed].append(key)
        if not node.data_deps:
            ready[slot(key)].append(key)
    while True:
        for place, waiting in ready.items():
            if waiting and place not in holder:
                holder[place] = heapq.heappop(waiting)
                for end in start(holder[place]):
                    heapq.heappush(events, end)
        if not events:
            assert not holder, f"these nodes never end: {list(holder.values())}"
            return now
        now, key = heapq.heappop(events)
        del holder[slot(key)]
        for later in dependants[key]:
            lacking[later] -= 1
            if not lacking[later]:
                heapq.heappush(ready[slot(later)], later)
