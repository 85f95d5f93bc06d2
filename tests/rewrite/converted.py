"""Reads what `convert` wrote, node by node."""

from functools import cached_property
from pathlib import Path

import trace_lint
from trace_lint.formats.chakra.proto import attribute_value, frames, messages, unframe
from trace_lint.formats.source import open_source
from trace_lint.model.faults import FaultLog
from trace_lint.toolkit import node_types
from trace_lint.toolkit.operations import CHAKRA_OPS

SOURCE, OUT = Path("in"), Path("out")


class Graph:
    def __init__(self, path):
        with open_source(path, FaultLog()) as source:
            metadata, *framed = (each for batch, _ in frames(source) for each in batch)
        self.metadata = attributes(messages().metadata.FromString(unframe(metadata)))
        self.nodes = [messages().node.FromString(unframe(each)) for each in framed]
        for number, node in enumerate(self.nodes):
            # Ids count from 0 and dependencies point back, so none is absent and none circles.
            assert node.id == number
            assert all(other < number for other in node.data_deps)

    @cached_property
    def before(self):
        before = []
        for node in self.nodes:
            before.append(set(node.data_deps).union(*(before[n] for n in node.data_deps)))
        return before

    def named(self, text):
        return [node for node in self.nodes if text in node.name]

    def follows(self, later, earlier):
        return earlier.id in self.before[later.id]

    def are_free(self, first, second):
        return not self.follows(first, second) and not self.follows(second, first)

    @property
    def comm_nodes(self):
        return [node for node in self.nodes if node.type in node_types.COMM_TYPES]

    def comms(self, *names):
        """Each COMM node's operation and these attributes."""
        found = []
        for node in self.comm_nodes:
            own = attributes(node)
            op = {node_types.SEND: "send", node_types.RECV: "recv"}.get(node.type)
            found.append((op or CHAKRA_OPS[own["comm_type"]], *map(own.get, names)))
        return found

    def critical_path(self, **durations):
        """With other durations for the nodes whose names contain these words."""
        finish = []
        for node in self.nodes:
            lasts = next((d for w, d in durations.items() if w in node.name), node.duration_micros)
            finish.append(lasts + max((finish[n] for n in node.data_deps), default=0))
        return max(finish)


def attributes(node):
    return {attr.name: attribute_value(attr)[1] for attr in node.attr}


def convert(job, *stages, **options):
    """The result, and each rank's graph. Without a job, what is in SOURCE is converted."""
    if job:
        job.write(SOURCE, *(stages or ("host", "kineto")))
    result = trace_lint.convert(SOURCE, OUT, **{"isolated": True, "jobs": 1} | options)
    return result, [Graph(OUT / graph.name) for graph in result.graphs]
