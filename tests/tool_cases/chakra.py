import copy
import json
from functools import partial

from helpers import update
from tool_cases import (
    drop,
    drop_field,
    drop_launches,
    drop_nodes,
    edit,
    edit_args,
    edit_attr,
    edit_launches,
    highest_id,
    no_work_before_last_step,
    recording,
    repeat_first_launch,
    rewrite,
    schema,
)
from trace_lint.testing import Collective

#: One rank of a job of two.
pair = partial(recording, stages=("host", "kineto"), ranks=[1])
COMM = {"name": "nccl", "cat": "kernel"}


def calling(op, *changes, **call):
    return pair(*changes, collectives=[Collective(op, **call)])


def in_document(name, change):
    """Alter a written JSON file."""

    def altered(data):
        document = json.loads(data)
        return json.dumps(change(document) or document).encode()

    return rewrite(name, altered)


def linked(change, *changes, stages=("linked",), **options):
    """A linked trace whose nodes are altered after it was made."""

    def alter(document):
        change(document["nodes"])

    then = in_document("linked/rank-1.json", alter)
    return recording(*changes, stages=stages, ranks=[1], then=then, **options)


def kernel_node(nodes):
    return next(node for node in nodes if node["name"].startswith("ncclDevKernel"))


def untouched(nodes):
    pass


def double_kernel(nodes):
    nodes.append(kernel_node(nodes) | {"id": 9000})


def move_kernel(nodes):
    other = next(node for node in nodes if node["name"] == "aten::mm")
    kernel_node(nodes).update(ctrl_deps=other["id"], attrs=other["attrs"])


def flow_without_id(job):
    next(e for e in job.kineto[1]["traceEvents"] if e["ph"] == "s").pop("id")


def nest_inputs(job):
    for node in job.nodes("record_param_comms"):
        inputs = node["inputs"]
        inputs["values"][0] = [[copy.copy(inputs["values"][0])]]
        inputs["types"][0] = "GenericList[GenericList[Tensor(float)]]"
        inputs["shapes"][0], inputs["strides"][0] = [[[1024]]], [[[1]]]


def without_group(job):
    edit_attr("pg_name", None)(job)
    update(job.events("nccl", cat="kernel"), name="ncclKernel_AllReduce")


def shift_record_ids(by):
    return edit_args({"Record function id": lambda old: old + by})


NEGATIVE = {"dur": -1}
LONG = {"steps": 1, "operators": 2200}

LINKING = {
    "not LINKING_FAILS, a sound pair": pair(),
    "LINKING_FAILS": pair(schema("2.0.0")),
    "not LINKING_FAILS, a linked trace is at hand": pair(
        drop(name="ProfilerStep"), stages=("host", "kineto", "linked")
    ),
    "NO_ROOT": pair(drop_nodes("|process]")),
    "BAD_KINETO_FIELD": pair(edit({"ts": "soon"}, name="aten::mm", only=1)),
    "BAD_KINETO_FIELD, a bare array": pair(
        then=in_document("kineto/rank-1.json", lambda document: document["traceEvents"])
    ),
    "BAD_KINETO_FIELD, a duration": pair(edit({"dur": "long"}, name="aten::mm", only=1)),
    "FLOW_WITHOUT_ID": pair(flow_without_id),
    "REPEATED_CORRELATION": pair(repeat_first_launch, ranks=[0]),
    "not REPEATED_CORRELATION, of a call that it ignores": pair(
        edit({"name": "cudaMemsetAsync"}, name="cudaMemcpyAsync"), repeat_first_launch, ranks=[0]
    ),
    "NEGATIVE_DURATION": pair(edit(NEGATIVE, name="aten::mm", only=1)),
    "not NEGATIVE_DURATION, zero": pair(edit({"dur": 0}, name="aten::mm", only=1)),
    "not NEGATIVE_DURATION, of a kernel": pair(edit(NEGATIVE, name="sgemm", only=1)),
    "UNKNOWN_SUFFIX": pair(paths={"kineto": "kineto/rank-{}.json.tmp"}),
    "INDEX_OVERFLOW": pair(highest_id(127), steps=5),
    "NO_STEPS": pair(drop(name="ProfilerStep")),
    "NO_OPERATORS": pair(edit({"cat": "Operator"}, cat="cpu_op")),
    "NO_RUNTIME": pair(drop(cat="cuda_runtime")),
    "CPU_ONLY": pair(backend="gloo"),
    "NO_KNOWN_LAUNCH": pair(edit({"name": "hipLaunchKernel"}, cat="cuda_runtime")),
    "NO_GPU_EVENTS": pair(drop(cat="kernel"), drop(cat="gpu_memcpy")),
    "ONLY_LAST_STEP": pair(no_work_before_last_step),
    "not ONLY_LAST_STEP, one step": pair(steps=1),
    "LOST_COLLECTIVES, in linking": pair(drop_launches(**COMM, only=1)),
    "LOST_COLLECTIVES, in converting": calling("all_reduce", kernel="mscclKernel"),
    "not LOST_COLLECTIVES, a job of one rank": pair(world_size=1, ranks=[0]),
    "NOT_RECORDED_TOGETHER": pair(shift_record_ids(9000), collectives=[]),
    "NO_RECORD_IDS": pair(edit_args({"Record function id": None}), collectives=[]),
    "UNTIMED_ORPHANS": pair(drop_nodes("ProfilerStep"), collectives=[]),
    "UNFOLLOWED_LAUNCHES": pair(edit_launches({"name": "cudaGraphLaunch"}, name="sgemm")),
    "NO_KERNEL_TO_LINK": pair(drop(cat="cuda_runtime"), collectives=[]),
    "SEVERAL_KERNELS": pair(edit_args({"External id": None})),
}
CONVERTING = {
    "BAD_HOST_FIELD": linked(untouched, lambda job: job.host[1].pop("start_ts")),
    "BAD_HOST_FIELD, of a node": linked(untouched, drop_field("outputs")),
    "BAD_HOST_ATTRIBUTE": linked(untouched, edit_attr("tid", None, node="aten::mm")),
    "UNSUPPORTED_SCHEMA": pair(schema("1.0.4-chakra.0.0.4")),
    "UNSUPPORTED_SCHEMA, a later one": linked(untouched, schema("2.0.0")),
    "UNPARSED_SCHEMA": linked(untouched, schema("1.1.1-chakra.1.0.0")),
    "UNTYPED_KERNEL": calling("all_reduce", kernel="ncclDevKernel_Generic"),
    "UNTYPED_OPERATION": calling("reduce"),
    "NESTED_TENSOR_LIST": calling("reduce_scatter", nest_inputs),
    "CYCLE": linked(lambda nodes: nodes[4].update(inter_thread_dep=nodes[6]["id"])),
    "not CYCLE, a dependency on an earlier node": linked(
        lambda nodes: nodes[6].update(inter_thread_dep=nodes[4]["id"])
    ),
    "ABSENT_DEPENDENCY": linked(lambda nodes: nodes[4].update(inter_thread_dep=99999)),
    "DEEP_CHAIN": linked(list.reverse, **LONG),
    "not DEEP_CHAIN, in order": linked(untouched, **LONG),
    "not DEEP_CHAIN, a short one": linked(list.reverse),
    "SEVERAL_COMM_NODES": linked(double_kernel),
    "CHANGED_TYPE": calling("gather"),
    "not CHANGED_TYPE, all_to_all": calling("all_to_all"),
    "WRONG_OWNER": linked(move_kernel, stages=("kineto", "linked")),
    "NO_PEER, a send": calling("send"),
    "NO_PEER, a receive": calling("recv"),
    "NO_GROUP": calling("all_reduce", without_group),
    "not NO_GROUP, the kernel has it": calling("all_reduce", edit_attr("pg_name", None)),
    "NO_SIZE": calling("all_reduce", elements=0),
    "NO_KERNEL_NODES": linked(lambda nodes: nodes.remove(kernel_node(nodes))),
    "NO_KERNEL_NODES, gloo": linked(untouched, backend="gloo"),
    "DELETED_ORPHANS": linked(untouched, drop_nodes("ProfilerStep"), collectives=[]),
}
CASES = LINKING | CONVERTING
