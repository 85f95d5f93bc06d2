"""For each rule, a function that writes a sound input, or with ``broken`` a faulty twin."""

import gzip

from helpers import FLAT, cut, launches_of, respell, set_args, update
from trace_lint.testing import Collective, Job, comm, comp, write_graph

CASES = {}
#: Thresholds that let a small input cross the line.
SETTINGS = "[rules.large-trace]\nmegabytes = 0.05\n"


def case(function):
    CASES[function.__name__.replace("_", "-")] = function
    return function


def altered(*stages, **options):
    """A case that alters a generated job."""

    def decorate(change):
        def write(folder, broken):
            job = Job(**options)
            if broken:
                change(job)
            job.write(folder, *stages)

        CASES[change.__name__.replace("_", "-")] = write
        return change

    return decorate


def damaged(change):
    """A case that damages the file of rank 1."""

    def write(folder, broken):
        Job().write(folder, kineto=FLAT)
        if broken:
            change(folder / "rank-1.json")

    CASES[change.__name__.replace("_", "-")] = write
    return change


@damaged
def unreadable_file(path):
    path.write_bytes(b"")


@damaged
def truncated_file(path):
    cut(path)


@damaged
def invalid_json(path):
    respell(path, b"aten::mm", b"aten\xff::mm")


@damaged
def schema_violation(path):
    respell(path, b'"dur": 5,', b'"dur": "5",')


@damaged
def unsupported_format(path):
    path.with_name("viz.json").write_text('[{"ph": "B", "name": "f", "ts": 1}]')


@damaged
def misleading_file_name(path):
    path.write_bytes(gzip.compress(path.read_bytes()))


@damaged
def limit_exceeded(path):
    respell(path, b'"args": {', b'"args": {"deep": ' + b"[" * 100_000 + b"]" * 100_000 + b",")


@damaged
def missing_rank(path):
    path.unlink()


@damaged
def duplicate_rank(path):
    path.with_name("copy.json").write_bytes(path.read_bytes())


@damaged
def wrong_analysis(path):
    respell(path, b'"rank": 1', b'"rank":1')


@altered("kineto")
def empty_trace(job):
    job.drop(job.events(rank=1))


@altered("kineto")
def no_gpu_activity(job):
    job.drop(job.events(cat="kernel") + job.events(cat="gpu_memcpy"))


@altered("kineto")
def missing_nccl_kernels(job):
    job.drop(job.events("Broadcast", cat="kernel"))


@altered("kineto")
def empty_analysis(job):
    job.drop(job.events("nccl", cat="kernel"))


@altered("kineto")
def crashing_step(job):
    set_args(job.events(), {"stream": None})


@altered("kineto")
def unrecognized_comm_kernel(job):
    update(job.events("nccl", cat="kernel"), name="void rccl_main_kernel<false>(Comm*)")


@altered("kineto")
def lost_gpu_records(job):
    job.drop(job.events(cat="kernel", rank=1)[2:])


@altered("kineto")
def kernel_without_launch(job):
    job.drop(launches_of(job, "AllReduce"))


@altered("kineto")
def duplicate_correlation(job):
    job.kineto[0]["traceEvents"].append(dict(launches_of(job, "sgemm")[0], cat="cuda_driver"))


@altered("kineto")
def missing_profiler_steps(job):
    job.drop(job.events("ProfilerStep"))


@altered("kineto")
def bad_timestamp(job):
    job.events(cat="kernel")[1]["ts"] = 0


@altered("kineto")
def overlapping_slices(job):
    job.events("aten::copy_")[0]["dur"] += 10


@altered("kineto")
def missing_collective_metadata(job):
    set_args(job.events(), {"Process Group Name": None})


@altered("kineto")
def stalled_collective(job):
    job.events("AllReduce", rank=0)[-1]["dur"] = 600e6


@altered("host")
def orphaned_subtree(job):
    job.drop(job.nodes("ProfilerStep#2"))


@altered("host")
def duplicate_node_id(job):
    job.host[0]["nodes"].append(job.nodes("aten::mm")[0])


@altered("host")
def unknown_schema_version(job):
    job.host[0]["schema"] = "1.2.0-chakra.0.0.4"


@altered("host")
def bad_process_groups(job):
    job.drop(job.nodes("process_group:init"))


@altered("host", "kineto")
def mismatched_pair(job):
    job.host[0]["pid"] = 77


@altered()
def dropped_collective(job):
    update(launches_of(job, "Broadcast"), name="cudaGraphLaunch")


@altered()
def duplicated_collective(job):
    kernel = job.events("Broadcast")[0]
    job.kineto[0]["traceEvents"].append(dict(kernel, ts=kernel["ts"] + 41, dur=1))


@case
def changed_collective(folder, broken):
    Job(collectives=[Collective("gather" if broken else "all_to_all")]).write(folder)


@case
def dangling_dependency(folder, broken):
    write_graph(folder / "g.0.et", [comp(1), comp(2, [9 if broken else 1])])


@case
def dependency_cycle(folder, broken):
    write_graph(folder / "g.0.et", [comp(1), comp(2, [3]), comp(3, [2 if broken else 1])])


@case
def invalid_comm_node(folder, broken):
    write_graph(folder / "g.0.et", [comm(1, "all_reduce", comm_size=1.5 if broken else 8)])


@altered("kineto")
def unknown_rank(job):
    for trace in job.kineto.values():
        del trace["distributedInfo"]


@altered("kineto")
def step_mismatch(job):
    update(job.events("ProfilerStep#2", rank=1), name="ProfilerStep#3")


@altered("kineto")
def clock_skew(job):
    job.kineto[1]["baseTimeNanoseconds"] = 200_000_000


@altered("kineto")
def collective_mismatch(job):
    set_args(job.events("record_param_comms", rank=1)[-1:], {"In msg nelems": 7})


@case
def unmatched_send_recv(folder, broken):
    send = Collective("send", 8, peer=1, ranks=[0])
    Job(collectives=[send, Collective("recv", 9 if broken else 8, ranks=[1])]).write(folder, "host")


@case
def aborted_run(folder, broken):
    job = Job()
    job.events("AllReduce", rank=0)[-1]["dur"] = 600e6
    job.write(folder, kineto=FLAT)
    if broken:
        cut(folder / "rank-1.json")


def add_sync(job, name, ts, **args):
    event = {"ph": "X", "cat": "cuda_sync", "name": name, "pid": 0, "tid": 7, "ts": ts, "dur": 1}
    job.kineto[0]["traceEvents"].append(event | {"args": {"stream": 7, **args}})


@case
def unresolved_event_wait(folder, broken):
    job = Job(1)
    record = dict(
        job.events(cat="cuda_runtime")[0], name="cudaEventRecord", args={"correlation": 5}
    )
    job.kineto[0]["traceEvents"].append(record)
    named = {"wait_on_cuda_event_record_corr_id": -1 if broken else 5}
    add_sync(job, "Stream Wait Event", record["ts"] + 50, **named)
    job.write(folder, "kineto")


@case
def kernel_outlives_sync(folder, broken):
    job = Job(1)
    kernel = job.events("sgemm")[-1]
    add_sync(job, "Stream Sync", kernel["ts"] + (1 if broken else kernel["dur"] - 1))
    job.write(folder, "kineto")


@altered("kineto")
def duplicate_sequence_number(job):
    for number, event in enumerate(job.events("autograd::engine")):
        event["name"] += str(number)
        event["args"]["Sequence number"] = 5


@altered("kineto")
def mistyped_argument(job):
    set_args(job.events(), {"bytes": "many"})


@altered("host")
def empty_operator_name(job):
    job.nodes("forward")[0]["name"] = ""


@altered("kineto")
def missing_cpu_operators(job):
    job.drop(job.events(cat="cpu_op"))


@altered("kineto")
def missing_shapes(job):
    set_args(job.events(), {"Input Dims": None})


@case
def missing_call_stacks(folder, broken):
    job = Job(1)
    if not broken:
        update(job.events("forward"), cat="python_function")
    job.write(folder, "kineto")


@altered("kineto")
def opaque_graph_launch(job):
    update(launches_of(job, "sgemm"), name="cudaGraphLaunch")


@case
def large_trace(folder, broken):
    Job(1, steps=20 if broken else 1).write(folder, "kineto")


@altered("kineto", steps=1)
def mostly_idle_gpu(job):
    job.events(cat="kernel")[-1]["ts"] += 5000


@altered("kineto")
def uneven_kernel_counts(job):
    job.drop(job.events("sgemm")[:1])


@altered("kineto")
def unstable_kernel_durations(job):
    job.events("sgemm")[-1]["dur"] = 900
