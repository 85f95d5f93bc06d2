import gzip
import json
import subprocess
import tempfile
from pathlib import Path

from helpers import COMMAND
from tool_cases import drop_launches, recording, rewrite, written
from tool_cases.chakra import move_kernel
from trace_lint.model.summary import STAGES
from trace_lint.testing import Collective, GraphNode, comm, comp, write_graph
from trace_lint.toolkit import node_types


def graphs(*ranks, groups=None, then=None, name="chakra.{}.et"):
    """A graph for each rank; None leaves a rank out."""

    def build(folder):
        for rank, nodes in enumerate(ranks):
            if nodes is not None:
                write_graph(folder / name.format(rank), nodes)
        if groups:
            (folder / "groups.json").write_text(json.dumps(groups))
        if then:
            then(folder)

    return build


def both(*nodes, **options):
    return graphs(nodes, nodes, **options)


def second(node):
    """Rank 1 issues this node, as node 2, after some compute."""
    node.data_deps = [1]
    return graphs([comp(1)], [comp(1), node])


def send(node, after=(), **attrs):
    return comm(node, "send", after, **{"comm_dst": 1} | attrs)


def recv(node, after=(), **attrs):
    return comm(node, "recv", after, **{"comm_src": 0} | attrs)


def reduce(node, after=(), **attrs):
    return comm(node, "all_reduce", after, **attrs)


def converted(*changes, stages=("host", "kineto", "chakra"), **options):
    """A job through Chakra, with its graphs repaired for ASTRA-sim."""

    def build(folder):
        with tempfile.TemporaryDirectory() as source:
            recording(*changes, stages=stages, **options)(Path(source))
            command = ["repair", source, "--for", "astra-sim", "--out", str(folder), "--isolated"]
            subprocess.run([*COMMAND, *command], check=True, capture_output=True)

    return build


def under_another_operator(job):
    linked = job.linked

    def misplaced(rank):
        document = linked(rank)
        move_kernel(document["nodes"])
        return document

    job.linked = misplaced


def two_kernels(job):
    for rank, trace in job.kineto.items():
        trace["traceEvents"] += [e | {"ts": e["ts"] + 41} for e in job.events("ncclDev", rank=rank)]


IN_GROUP_1 = reduce(1, pg_name="1")
ON_CPU = comp(1, is_cpu_op=True)
INVALID = GraphNode(1, node_types.INVALID)

CASES = {
    "MISNAMED": graphs([comp(1)], name="graph.et"),
    "SEVERAL_PREFIXES": recording(
        stages=("host", "kineto", "chakra"),
        then=lambda folder: (folder / "chakra/chakra.1.et").rename(folder / "chakra/b.1.et"),
    ),
    "GZIPPED": both(comp(1), then=rewrite("chakra.1.et", gzip.compress)),
    "DAMAGED": both(comp(1), comp(2), then=rewrite("chakra.1.et", lambda data: data[:-3])),
    "UNREADABLE": both(comp(1), then=rewrite("chakra.1.et", lambda data: b"")),
    "not UNREADABLE, a file of another stage": converted(then=written("host/rank-2.json", b"")),
    "MISSING_RANK, the last": converted(
        then=lambda folder: (folder / "chakra/chakra.1.et").unlink()
    ),
    "MISSING_RANK": graphs([comp(1)], None, [comp(1)]),
    "ONE_RANK": graphs([comp(1)]),
    "DELETED_ROOT": recording(stages=("chakra",)),
    "DANGLING_DEPENDENCY": graphs([comp(1)], [comp(1), comp(2, [9])]),
    "DANGLING_DEPENDENCY, the largest id": both(comp(1), comp(2, [2**64 - 1])),
    "NO_FREE_NODE": both(comp(1, [2]), comp(2, [1])),
    "METADATA_NODE": both(comp(1), GraphNode(2, node_types.METADATA)),
    "MEMORY_NODE": both(comp(1), GraphNode(2, node_types.MEM_LOAD)),
    "MEMORY_NODE, a store": both(GraphNode(1, node_types.MEM_STORE)),
    "GROUP_ZERO_LISTED": both(IN_GROUP_1, groups={"0": [0, 1], "1": [0, 1]}),
    "GROUP_FILE_WITH_NAMES": both(reduce(1, pg_name="pp_0"), groups={"pp_0": [0, 1]}),
    "not GROUP_FILE_WITH_NAMES, the graphs use none of them": both(comp(1), groups={"x1": [0, 1]}),
    "LACKS_COLLECTIVES": converted(drop_launches(name="Broadcast", cat="kernel")),
    "not LACKS_COLLECTIVES, a sound job": converted(),
    "LACKS_HOST_COLLECTIVES": converted(backend="gloo"),
    "RETYPED_COLLECTIVE": converted(collectives=[Collective("gather")]),
    "not RETYPED_COLLECTIVE, a barrier": converted(collectives=[Collective("barrier")]),
    "DOUBLED_COLLECTIVES": converted(two_kernels),
    "MISATTACHED_COLLECTIVES": converted(under_another_operator, stages=STAGES),
    "COMM_ON_CPU": second(reduce(2, is_cpu_op=True)),
    "MISTYPED_ATTRIBUTE": second(reduce(2, pg_name=1)),
    "not MISTYPED_ATTRIBUTE, one that is never read": both(reduce(1, rf_id="x")),
    "SEND_BY_ANOTHER_RANK": second(send(2, comm_src=0, comm_dst=0)),
    "RECEIVE_BY_ANOTHER_RANK": second(recv(2, comm_dst=0)),
    "not SEND_BY_ANOTHER_RANK, its own": graphs([send(1, comm_src=0)], [recv(1, comm_dst=1)]),
    "GROUP_NOT_A_NUMBER": second(reduce(2, pg_name="a1f")),
    "not GROUP_NOT_A_NUMBER, it starts with one": both(
        reduce(1, pg_name="1af"), groups={"1": [0, 1]}
    ),
    "MISSING_ATTRIBUTE, a type": second(reduce(2, comm_type=None)),
    "MISSING_ATTRIBUTE, a size": second(reduce(2, comm_size=None)),
    "MISSING_ATTRIBUTE, a receive's size": second(recv(2, comm_size=None)),
    "MISSING_ATTRIBUTE, a tag": second(recv(2, comm_tag=None)),
    "MISSING_PEER, of a send": second(send(2, comm_dst=None)),
    "MISSING_PEER, of a receive": second(recv(2, comm_src=None)),
    "UNMODELLED_COLLECTIVE": second(comm(2, "barrier")),
    "UNMODELLED_COLLECTIVE, after waiting for the slot": both(reduce(1), comm(2, "barrier")),
    "not UNMODELLED_COLLECTIVE, at the start it is a crash": both(comm(1, "barrier")),
    "not UNMODELLED_COLLECTIVE, after a send it is a crash": graphs(
        [send(1), comm(2, "barrier", [1])], [recv(1)]
    ),
    "MISTYPED_DIMENSIONS": second(reduce(2, involved_dim=1)),
    "EMPTY_TRANSFER": second(recv(2, comm_size=0)),
    "UNKNOWN_DESTINATION": second(send(2, comm_dst=2)),
    "UNLISTED_GROUP": both(IN_GROUP_1),
    "not UNLISTED_GROUP, a group of some ranks": graphs(
        [comp(1)], [IN_GROUP_1], [IN_GROUP_1], groups={"1": [1, 2]}
    ),
    "NOT_A_MEMBER": both(IN_GROUP_1, groups={"1": [1, 2]}),
    "GROUP_OF_ONE": both(IN_GROUP_1, groups={"1": [0]}),
    "NO_DIMENSION": both(reduce(1, involved_dim=[False, False])),
    "not NO_DIMENSION, one is involved": both(reduce(1, involved_dim=[False, True])),
    "TINY_GATHER": both(comm(1, "all_gather", comm_size=3)),
    "not TINY_GATHER, four bytes": both(comm(1, "all_gather", comm_size=4)),
    "not TINY_GATHER, an all_reduce": both(reduce(1, comm_size=3)),
    "COLLECTIVE_MISMATCH, of operation": graphs([reduce(1)], [comm(1, "all_gather")]),
    "COLLECTIVE_MISMATCH, of size": graphs([reduce(1)], [reduce(1, comm_size=8)]),
    "not COLLECTIVE_MISMATCH, the earlier start goes first": graphs(
        [reduce(1), comm(2, "all_gather", [1])], [comp(1), comm(2, "all_gather", [1]), reduce(3)]
    ),
    "GROUP_ZERO_OUT_OF_STEP": graphs(
        *[[IN_GROUP_1, reduce(2, [1])]] * 2, [reduce(2)], groups={"1": [0, 1]}
    ),
    "not GROUP_ZERO_OUT_OF_STEP, every rank has run as many": both(
        IN_GROUP_1, reduce(2, [1]), groups={"1": [0, 1]}
    ),
    "RECEIVE_WITHOUT_SEND, another tag": graphs([send(1, comm_tag=5)], [recv(1)]),
    "RECEIVE_WITHOUT_SEND, one too many": graphs([send(1)], [recv(1), recv(2, [1])]),
    "RECEIVE_WITHOUT_SEND, a join waits for both": graphs(
        [send(1), recv(2, comm_src=1), comp(3, [1, 2]), send(4, [3])],
        [recv(1), recv(2), comp(3, [1, 2]), send(4, [3], comm_dst=0)],
    ),
    "not RECEIVE_WITHOUT_SEND, a join that completes": graphs(
        [recv(1, comm_src=1), recv(2, comm_src=1), comp(3, [1, 2]), send(4, [3])],
        [send(1, comm_dst=0), send(2, comm_dst=0), recv(3)],
    ),
    "ABSENT_MEMBERS": graphs([comp(1)], [reduce(1)], [comp(1)]),
    "ABSENT_MEMBERS, one is behind a cycle": graphs(
        [reduce(1)], [comp(1), comp(2, [3]), reduce(3, [2])]
    ),
    "not ABSENT_MEMBERS, a broadcast waits for nobody": second(comm(2, "broadcast")),
    "SEND_WITHOUT_RECEIVE": graphs([send(1), send(2), send(3)], [recv(1)]),
    "STRANDED_BY_INVALID_NODE": both(INVALID, comp(2, [1])),
    "not STRANDED_BY_INVALID_NODE, another node runs": both(INVALID, comp(2, [1]), comp(3)),
    "not STRANDED_BY_INVALID_NODE, nothing needs it": both(INVALID),
    "TRANSFER_FINISHES_LAST": graphs([ON_CPU, send(2, [1])], [recv(1)]),
    "not TRANSFER_FINISHES_LAST, compute follows": graphs(
        [ON_CPU, send(2, [1]), comp(3, [2])], [recv(1)]
    ),
    "CYCLE": both(comp(1), comp(2, [3]), comp(3, [2])),
    "REPEATED_IDS": both(comp(1), comp(1)),
    "NO_OVERLAP_STATISTICS": both(ON_CPU),
}
