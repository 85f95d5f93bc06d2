"""Each way in which the Chakra pipeline loses one collective."""

from functools import partial

from helpers import update
from tool_cases import (
    add,
    drop,
    drop_launches,
    drop_nodes,
    drop_with_launches,
    edit,
    edit_args,
    edit_launches,
    recording,
)
from tool_cases.chakra import (
    COMM,
    calling,
    kernel_node,
    linked,
    pair,
    shift_record_ids,
    untouched,
)
from trace_lint.model.summary import REPAIRS_KEY
from trace_lint.testing import Collective, Job

STAGES = ("host", "kineto", "linked")
with_linked = partial(recording, stages=STAGES, ranks=[1])
LAUNCH = {"name": "cudaLaunchKernel", "cat": "cuda_runtime", "args": {"correlation": 90_000}}
KERNEL = {"name": "sgemm", "cat": "kernel", "args": {"correlation": 90_000, "stream": 7}}
REPAIRED = {REPAIRS_KEY: ["orphaned-subtree: restored the root of thread 1"]}


def without_kernel_node(*changes, stages=STAGES):
    return linked(lambda nodes: nodes.remove(kernel_node(nodes)), *changes, stages=stages)


def call_unrecorded(job):
    call = job.events("c10d::allreduce_")[0]
    drop_with_launches(name="AllReduce", cat="kernel", only=1)(job)
    inside = [e for e in job.events() if call["ts"] <= e["ts"] < call["ts"] + call["dur"]]
    job.drop([event for event in inside if event["tid"] == call["tid"]])


def as_copies(job):
    update(job.events(**COMM), name="Memcpy PtoP (Device -> Device)", cat="gpu_memcpy")


def under_the_process(job):
    update(job.nodes("ProfilerStep"), ctrl_deps=1)


def owned_by_a_stranger(job):
    """Kineto has an operator, around the launch, that the host ET lacks."""
    annotation = job.events("nccl:all_reduce")[0]
    launch = next(e for e in job.events("cudaLaunch") if e["ts"] > annotation["ts"])
    launch["args"]["External id"] = 9000
    job.events("AllReduce", cat="kernel")[0]["args"]["External id"] = 9000
    ids = {"External id": 9000, "Record function id": 9000}
    add(annotation | {"name": "wrapper", "ts": launch["ts"] - 1, "dur": 7, "args": ids})(job)


def shadow(nodes):
    nodes.append(nodes[4] | {"id": kernel_node(nodes)["id"]})


CASES = {
    "CALL_WITHOUT_KERNEL": pair(drop(**COMM, only=1)),
    "NO_KERNEL": pair(drop(**COMM, only=1)),
    "CALL_NOT_RECORDED": pair(call_unrecorded),
    "GLOO": pair(add(LAUNCH), add(KERNEL), backend="gloo"),
    "DEVICE_COPY": calling("all_gather", as_copies),
    "MISSING_ANCESTOR": with_linked(drop_nodes("ProfilerStep")),
    "MISSING_ANCESTOR_WITHOUT_HOST_ET": linked(untouched, drop_nodes("ProfilerStep")),
    "ABSENT_RECORD_IDS": pair(edit_args({"Record function id": None})),
    "DISJOINT_RECORD_IDS": pair(shift_record_ids(9000)),
    "SHIFTED_RECORD_IDS": pair(shift_record_ids(1)),
    "COALESCING": pair(collectives=[Collective(op, coalesced=True) for op in ("send", "recv")]),
    "KERNEL_CATEGORY": pair(edit({"cat": "Kernel"}, **COMM)),
    "MISSING_LAUNCH": pair(drop_launches(**COMM)),
    "CUDA_GRAPH": pair(edit_launches({"name": "cudaGraphLaunch"}, **COMM)),
    "UNKNOWN_LAUNCH": pair(edit_launches({"name": "cuLaunchCooperativeKernel"}, **COMM)),
    "UNKNOWN_LAUNCH, its category": pair(edit_launches({"cat": "Runtime"}, **COMM)),
    "not UNKNOWN_LAUNCH, the driver's": pair(
        edit_launches({"name": "cuLaunchKernelEx", "cat": "cuda_driver"}, **COMM)
    ),
    "LAUNCH_THREAD": pair(edit_launches({"tid": 77}, **COMM)),
    "MISSING_OWNER": calling("all_reduce", owned_by_a_stranger),
    "STALE_OUTPUT": without_kernel_node(lambda job: job.host[1].update(REPAIRED)),
    "REPAIRED_AFTER_LINKING": without_kernel_node(
        lambda job: job.host[1].update(REPAIRED), stages=("kineto", "linked")
    ),
    "UNKNOWN_WITHOUT_KINETO": without_kernel_node(stages=("host", "linked")),
    "UNKNOWN_IN_LINKING": without_kernel_node(),
    "DUPLICATE_ID": linked(shadow),
    "NO_CATEGORY": linked(lambda nodes: kernel_node(nodes).pop("cat")),
    "MISSING_PARENT": linked(lambda nodes: kernel_node(nodes).update(ctrl_deps=9000)),
    "UNRECOGNIZED_KERNEL": calling("all_reduce", kernel="mscclKernel"),
    "UNRECOGNIZED_KERNEL, without the linked trace": pair(
        collectives=[Collective("all_reduce", kernel="mscclKernel")],
        stages=("host", "kineto", "chakra"),
    ),
    "DELETED_AS_DANGLING": pair(under_the_process),
    "UNKNOWN_IN_CONVERTING": recording(
        stages=("linked",),
        ranks=[1],
        then=lambda folder: Job(ranks=[1], collectives=[]).write(folder, "chakra"),
    ),
}
