"""Snapshots of what the rules are handed: each file's summary, and the ledger that joins them."""

import msgspec
import pytest

from helpers import FIXTURES, cut, launches_of, read, set_args, update
from trace_lint.testing import Collective, Job, lint

FACTS = (
    "kind", "records", "stated_rank", "implied_rank", "world_size", "backend", "pid", "start",
    "end", "first_operator", "main_track", "active_until", "gpu_stops", "device_events",
    "runtime_events", "slices", "has_work", "uses_gpu", "rf_range", "has_rf_ids", "has_root",
    "orphans",
)  # fmt: skip
INPUTS = {}


def shown(*stages):
    def decorate(function):
        INPUTS[function.__name__] = function, stages
        return function

    return decorate


def one_step(*collectives, **options):
    options = {"steps": 1, "ranks": [1], "start_us": 1000} | options
    return Job(collectives=collectives, **options)


def add(job, event, **changes):
    job.kineto[1]["traceEvents"].append(event | changes)


@shown()
def two_steps():
    job = Job(ranks=[1], start_us=1000)
    for event in job.events("record_param_comms"):
        event["args"] |= {"Rank": 1, "Seq": 7}
    return job


@shown()
def coalesced_batches():
    p2p = [Collective(op, coalesced=True) for op in ("send", "recv")]
    mixed = [Collective(op, coalesced=True) for op in ("broadcast", "all_reduce", "all_reduce")]
    return one_step(*p2p, Collective("barrier"), *mixed)


@shown("kineto", "host")
def a_batch_stops_at_another_group():
    calls = [Collective("send", group=group, coalesced=True) for group in "011"]
    return one_step(*calls, groups={"1": [0, 1]})


@shown("kineto")
def batches_without_a_marker():
    job = one_step(*(Collective(op, coalesced=True) for op in ("all_reduce", "send", "recv")))
    return job.drop(job.events("nccl:coalesced"))


@shown("kineto")
def a_batch_with_two_kernels():
    job = one_step(*[Collective("send", coalesced=True)] * 2)
    (kernel,), (launch,) = job.events("SendRecv"), launches_of(job, "SendRecv")
    for event in (kernel, launch):
        add(job, event, ts=event["ts"] + 1, args=event["args"] | {"correlation": 9})
    return job


@shown("kineto")
def peers_stated_in_arguments():
    job = one_step(Collective("send"), Collective("recv"), world_size=8)
    for event in job.events("record_param_comms"):
        event["args"] |= {"Src Rank": 5, "Dst Rank": 6}
    return job


@shown("kineto")
def kernels_tied_by_external_id():
    job = one_step(Collective("all_reduce"), Collective("all_reduce"))
    job.events("AllReduce")[0]["ts"] += 500
    return job.drop(launches_of(job, "AllReduce"))


@shown("kineto")
def kernels_tied_by_order():
    job = one_step(*map(Collective, ["barrier", "gather", "broadcast", "all_reduce", "all_gather"]))
    job.events("Broadcast")[0]["ts"] += 500
    job.events("AllGather")[0]["ts"] -= 1100  # Too long before its call to be the clocks' fault.
    set_args(
        job.events(cat="kernel"), dict.fromkeys(["correlation", "External id", "Collective name"])
    )
    return job


@shown("kineto", "host", "linked")
def kernels_under_other_names():
    return one_step(Collective("all_reduce", kernel="ring(int)"), Collective("broadcast"))


@shown("kineto", "host")
def each_excuse_for_having_no_kernel():
    job = one_step(
        *map(Collective, ["broadcast", "all_gather", "reduce_scatter"]),
        Collective("all_to_all", 0),
        Collective("all_reduce", backward=True),
    )
    update(launches_of(job, "Broadcast"), name="cudaMemcpyAsync")
    update(job.events("Broadcast"), cat="gpu_memcpy", name="Memcpy DtoD")
    job.drop(launches_of(job, "SendRecv"))
    call = job.events("c10d::_allgather")[0]
    for mark, ts in (("Begin", call["ts"] - 1), ("End", call["ts"] + call["dur"])):
        add(job, call, cat="cuda_runtime", name=f"cudaStream{mark}Capture", ts=ts, dur=1, args={})
    kernels = ("AllGather", "ReduceScatter", "SendRecv", "AllReduce")
    return job.drop([event for name in kernels for event in job.events(name)])


@shown("kineto")
def records_that_stop():
    job = one_step(Collective("broadcast"), steps=3)
    return job.drop(job.events(cat="kernel")[4:])


@shown("kineto")
def a_long_last_wait_and_a_call_between_steps():
    job = one_step(Collective("all_reduce", backward=True))
    job.events("AllReduce")[0]["dur"] = 10_000
    job.events("ProfilerStep")[0]["dur"] = 20
    return job


@shown("kineto", "host")
def only_the_records_of_calls():
    job = one_step(Collective("all_reduce"), Collective("send"), Collective("broadcast"))
    job.events("record_param_comms")[2]["args"]["Collective name"] = "wait"
    for node in job.nodes("record_param_comms"):
        node["attrs"] = node["attrs"][:7]  # As an old torch writes them: all is in the inputs.
    return job.drop(job.events("c10d::") + job.events("nccl:"))


@shown()
def on_gloo():
    return one_step(Collective("all_reduce"), Collective("barrier"), backend="gloo")


@shown("host", "linked")
def orphans_and_lists_of_tensors():
    job = one_step(Collective("broadcast"), Collective("all_reduce", backward=True))
    for node, depth in zip(job.nodes("c10d::"), (1, 2), strict=True):
        inputs = node["inputs"]
        for _ in range(depth):
            inputs["values"][0] = [inputs["values"][0]] * 2
            inputs["types"][0] = f"GenericList[{inputs['types'][0]}]"
    return job.drop(job.nodes("forward"))


def fields(record):
    """Those that differ from their defaults."""
    for field in msgspec.structs.fields(record):
        value = getattr(record, field.name)
        if field.name != "parts" and value not in (field.default, None):
            yield f"{field.name}={value}"


def describe_file(path):
    file = read(path.read_bytes(), path.name)[0]
    yield ", ".join(f"{n}={getattr(file, n)}" for n in FACTS if getattr(file, n) is not None)
    yield f"  steps: {[(step.number, step.ts, step.dur) for step in file.steps]}"
    for table in (file.calls, file.kernels, file.device_nodes, file.comm_nodes):
        for record in table:
            yield f"  {type(record).__name__} {' '.join(fields(record))}"
            yield from (f"    {' '.join(fields(part))}" for part in getattr(record, "parts", []))


def describe_ledger(folder):
    for run in lint(folder).runs:
        for row in run.collectives:
            yield "ledger " + " ".join(f"{k}={v}" for k, v in row if _is_telling(k, v))
        yield from (f"GPU of rank {line.rank}: {line.gpu}" for line in run.timelines)


@pytest.mark.parametrize("name", INPUTS)
def test_generated(name, tmp_path, snapshot):
    build, stages = INPUTS[name]
    build().write(tmp_path, *stages)
    lines = [line for path in sorted(tmp_path.glob("*/*")) for line in describe_file(path)]
    snapshot(f"summaries/{name}", "\n".join([*lines, *describe_ledger(tmp_path), ""]))


def test_the_ledger_of_a_recorded_gloo_job(snapshot):
    snapshot("summaries/recorded_gloo", "\n".join([*describe_ledger(FIXTURES / "gloo"), ""]))


def test_the_ledger_does_not_blame_a_cut_file(tmp_path, snapshot):
    cut(Job(ranks=[1]).write(tmp_path) / "linked/rank-1.json", 0.5)
    snapshot("summaries/a_cut_linked_trace", "\n".join([*describe_ledger(tmp_path), ""]))


def _is_telling(key, value):
    return value not in (None, "", {}) and (key, value) != ("before_window", 0)
