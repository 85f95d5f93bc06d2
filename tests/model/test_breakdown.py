"""The breakdown against traces whose truth is known, and the comparison of two breakdowns."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest

from sketches import event, kernel, kineto, label, launch, launched, nccl, operator
from trace_lint import PARTS, Breakdown, added_by_name, growth, growth_of_ranks
from trace_lint.formats.kineto import breakdown as measuring
from trace_lint.testing import Collective, Job, lint

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
ACTIVITIES = {
    "loading": LOADER,
    "compiling": "backend_compile (dynamo_timed)",
    "checkpointing": "save_checkpoint",
}


def split(*events, **info):
    return kineto(*events, **info).vitals.breakdown


def step(number, ts, dur):
    return label(f"ProfilerStep#{number}", ts, dur)


def runtime(name, ts, dur):
    return event("cuda_runtime", name, ts, dur)


def gloo(ts, dur):
    """A call of 2 us, and the worker's span that follows it."""
    return [operator("c10d::allreduce_", ts, 2), label("gloo:all_reduce", ts + 2, dur - 2, tid=101)]


def phase(part, ts, dur, number, on_gpu):
    """Events that fill this time with one part, and whatever may lie within it or behind it."""
    if part in ACTIVITIES:
        return [label(ACTIVITIES[part], ts, dur), operator("aten::stack", ts + 1, dur // 2)]
    if part == "operators":
        return [operator("Backward", ts, dur, tid=102), operator("Inner", ts + 1, 3, tid=102)]
    if part == "unrecorded":
        return [label("forward", ts, dur)]
    if part == "waiting":
        return [operator("aten::item", ts, dur), runtime("cudaStreamSynchronize", ts, dur)]
    if not on_gpu:
        if part == "communication":
            relu = (
                operator("aten::relu", ts, dur),
                operator("_c10d_functional::wait_tensor", ts, dur),
            )
            call, span = gloo(ts, dur)
            return [call, span | {"ts": call["ts"], "dur": dur}, *relu]
        return [operator("aten::linear", ts, dur), operator("aten::mm", ts + 1, dur - 1)]
    name = {"compute": "gemm", "copies": "Memcpy HtoD", "communication": "ncclKernel_AllReduce"}[
        part
    ]
    cat = "gpu_memcpy" if part == "copies" else "kernel"
    ran = kernel(name, ts, number, dur=dur, cat=cat, external=number)
    call = nccl("all_reduce", ts, 8, external=number) if part == "communication" else []
    return [*call, launch(ts + 3, number, external=number), ran, label(LOADER, ts + 9, dur - 9)]


@pytest.mark.parametrize("on_gpu", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_the_parts_are_those_that_a_trace_was_made_of(seed, on_gpu):
    pick, events, truth, now = random.Random(seed), [], [], 0
    possible = [part for part in PARTS if on_gpu or part not in ("copies", "waiting")]
    for number in range(pick.randrange(1, 6)):
        start, parts = now, Counter()
        for part in ["compute", "communication", *pick.choices(possible, k=pick.randrange(12))]:
            length = pick.randrange(200 if part == "waiting" else 20, 900)
            events += phase(part, now, length, len(events) + 1, on_gpu)
            parts[part] += length
            now += length
        events.append(step(number, start, now - start))
        truth.append(parts)
    pick.shuffle(events)
    found = split(*events, world_size=2)
    assert found.subject == ("gpu" if on_gpu else "cpu")
    assert found.step_us == [parts.total() for parts in truth]
    assert found.parts == {p: [parts[p] for parts in truth] for p in sum(truth, Counter())}
    assert found.names["communication"] == {"all_reduce": round(found.mean("communication"), 1)}


@pytest.mark.parametrize("seed", range(10))
def test_overlapping_streams_are_counted_as_by_the_microsecond(seed):
    pick, job = random.Random(seed), Job(steps=3, operators=6)
    moments = {part: set() for part in ("compute", "communication", "copies", "operators")}
    for work in job.events(rank=0):
        if work["pid"] == 0:
            work["dur"] = pick.randrange(1, work["dur"] + 1)
            is_comm = "nccl" in work["name"]
            part = (
                "communication" if is_comm else "compute" if work["cat"] == "kernel" else "copies"
            )
        elif work["cat"] != "user_annotation":
            part = "operators"
        else:
            continue
        moments[part].update(range(int(work["ts"]), int(work["ts"] + work["dur"])))
    found = lint(job.write(Path("traces"), "kineto")).runs[0].vitals[0].breakdown
    start = int(job.events("ProfilerStep", rank=0)[0]["ts"])
    for position, length in enumerate(map(int, found.step_us)):
        truth = Counter(
            next((part for part in moments if moment in moments[part]), "unrecorded")
            for moment in range(start, start + length)
        )
        assert {p: us[position] for p, us in found.parts.items() if us[position]} == truth
        start += length
    assert start > max(moments["compute"] | moments["communication"])


def test_the_gpu_sets_the_pace_while_the_host_runs_ahead():
    events = [step(n, 20 * n, 20) for n in range(3)]
    for n, (start, length) in enumerate([(10, 500), (510, 900), (1410, 500)]):
        events += [launch(20 * n, n + 1), kernel("gemm", start, n + 1, dur=length)]
    found = split(*events)
    assert (found.step_us, found.parts["compute"]) == ([510, 900, 500], [500, 900, 500])


def test_a_backlog_from_before_the_window_is_no_part_of_the_first_step():
    events = [step(1, 0, 20), launch(5, 9), kernel("gemm", 300, 9, dur=100)]
    found = split(*events, kernel("earlier", 2, 8, dur=298))
    assert (found.step_us, found.names) == ([100], {"compute": {"gemm": 100}})


def test_a_backlog_is_not_among_the_gpu_time_of_a_step():
    events = [step(1, 0, 20), launch(5, 9), kernel("gemm", 300, 9, dur=100)]
    found = kineto(*events, kernel("earlier", 2, 8, dur=298)).vitals
    assert (found.by_step.gpu_busy_us, found.gpu_busy_us) == ([100], 398)


@pytest.mark.parametrize("call", ["cudaDeviceSynchronize", "hipMemcpyWithStream"])
def test_a_wait_for_work_that_is_not_recorded_is_no_host_operator(call):
    work = launch(0, 1), kernel("gemm", 4000, 1, dur=1000)
    found = split(step(1, 0, 5000), operator("aten::to", 0, 5000), runtime(call, 100, 4900), *work)
    assert found.parts == {"compute": [1000], "waiting": [3900], "operators": [100]}
    assert found.names["waiting"] == {call: 3900}


def test_the_gaps_between_kernels_in_a_wait_are_no_unrecorded_work():
    work = [[launch(10 * n, n + 1), kernel("add", 200 * n + 100, n + 1, dur=100)] for n in range(9)]
    found = split(step(1, 0, 1800), runtime("cudaDeviceSynchronize", 100, 1700), *work)
    assert (found.parts["compute"], "waiting" in found.parts) == ([900], False)


def test_a_wait_is_told_from_operators_where_the_kernels_are_lost():
    found = split(step(1, 0, 1000), launch(5, 1), runtime("cudaStreamSynchronize", 100, 900))
    assert (found.subject, found.parts["waiting"]) == ("host", [900])


def test_an_open_isend_is_exposed_only_once_its_thread_has_finished_other_work():
    send = operator("c10d::send", 0, 4), label("gloo:send", 2, 98)
    work = label(LOADER, 10, 30), operator("aten::mm", 50, 30)
    found = kineto(step(1, 0, 100), *send, *work, world_size=2).vitals
    assert found.by_step.exposed_comm_us == found.breakdown.parts["communication"] == [20]
    assert (found.comm_us, found.overlap_pct) == (50, 60)


def test_a_receive_that_is_posted_early_does_not_swallow_the_next_step():
    early = launched("ncclKernel_SendRecv", 70, 2, dur=115)
    early[1]["tid"] = 20
    work = [*launched("gemm", 0, 1, dur=50), *launched("gemm", 100, 3, dur=80)]
    assert split(step(1, 0, 100), step(2, 100, 100), work, early).step_us == [110, 90]


def test_a_gap_belongs_to_the_step_before_it_unless_steps_are_missing():
    work = operator("aten::mm", 0, 5)
    assert split(step(1, 0, 90), step(2, 100, 90), step(7, 900, 90), work).step_us == [100, 90, 90]


def test_without_steps_the_window_is_the_step():
    span = event("Trace", "PyTorch Profiler (0)", -5000, 9000, pid="Spans")
    found = split(span, label(LOADER, 0, 60), operator("aten::mm", 70, 30))
    assert found.parts == {"compute": [30], "loading": [60], "unrecorded": [10]}


def test_a_step_at_an_impossible_time_leaves_no_breakdown():
    found = kineto(step(1, 0, 90), step(2, 1.7e15, 90), operator("aten::mm", 0, 5)).vitals
    assert (found.breakdown, found.absent["breakdown"]) == (None, "the steps have impossible times")


def test_a_gpu_job_that_lost_its_kernels_shows_only_its_host():
    found = split(step(1, 0, 100), operator("aten::mm", 0, 30), launch(5, 1))
    assert (found.subject, found.parts) == ("host", {"operators": [30], "unrecorded": [70]})


def test_a_loader_within_a_label_for_loading_is_counted_once():
    found = split(step(1, 0, 100), label("load_batch", 0, 90), label(LOADER, 5, 80))
    assert found.names == {"loading": {"DataLoader": 80, "load_batch": 10}}


def test_a_loader_in_the_background_explains_only_time_with_nothing_else():
    found = split(step(1, 0, 100), operator("aten::mm", 0, 30), label(LOADER, 0, 90, tid=5))
    assert found.parts == {"compute": [30], "loading": [60], "unrecorded": [10]}


@pytest.mark.parametrize(
    ("cat", "name", "part"),
    [
        ("cpu_op", LOADER, "loading"),
        ("user_annotation", "## next_batch ##", "loading"),
        ("user_annotation", "[pl][profile][_TrainingEpochLoop].train_dataloader_next", "loading"),
        ("user_annotation", "get_batch_size", "unrecorded"),
        ("python_function", "my_dataloader/train.py(7): main", "unrecorded"),
        ("python_function", "torch/serialization.py(900): save", "checkpointing"),
        (
            "python_function",
            "torch/distributed/checkpoint/state_dict_saver.py(9): save",
            "checkpointing",
        ),
        ("python_function", "torch/utils/checkpoint.py(343): checkpoint", "unrecorded"),
        ("user_annotation", "activation_checkpoint", "unrecorded"),
        ("cpu_op", "CheckpointFunctionBackward", "operators"),
        ("cpu_op", "entire_frame_compile", "compiling"),
        ("cpu_op", "TorchDynamo Cache Lookup", "operators"),
        ("cpu_op", "## Call CompiledFxGraph f3k ##", "compute"),
    ],
)
def test_what_a_name_means(cat, name, part):
    assert split(step(1, 0, 2000), event(cat, name, 0, 2000)).parts == {part: [2000]}


@pytest.mark.parametrize(
    ("inside", "hidden"),
    [
        ([operator("_c10d_functional::wait_tensor", 12, 88)], 0),
        ([operator("PythonSubclass", 11, 90), operator("c10d_functional::wait_tensor", 12, 88)], 0),
        ([], 0),
        ([operator("aten::mm", 20, 30)], 30),
        ([operator("aten::mm", 20, 30, tid=102)], 30),
        ([operator("aten::copy_", 20, 30, tid=101)], 0),
    ],
)
def test_an_operator_that_waits_for_its_collective_hides_none_of_it(inside, hidden):
    found = kineto(step(1, 0, 120), operator("aten::relu", 5, 105), gloo(10, 90), inside).vitals
    assert (found.comm_us, found.exposed_comm_us) == (88, 88 - hidden)


def test_an_operator_that_follows_the_call_hides_it():
    found = kineto(step(1, 0, 120), gloo(10, 90), operator("aten::mm", 12, 100)).vitals
    assert found.overlap_pct == 100


def test_host_names_have_their_self_time_and_labels_all_they_enclose():
    found = split(
        step(1, 0, 1000),
        label("forward", 0, 900),
        operator("aten::linear", 0, 500),
        operator("aten::addmm", 0, 300),
        operator("aten::t", 300, 50),
        operator("aten::addmm", 100, 100, tid=102),
        operator("aten::view", 600, 1),
    )
    assert found.host == {"aten::addmm": 400, "aten::linear": 150, "aten::t": 50}
    assert (found.labels, found.names["unrecorded"]) == ({"forward": 900}, {"forward": 399})


def test_sampled_self_times_are_close_to_the_exact_ones(monkeypatch):
    pick, events, now = random.Random(0), [], 0
    for _ in range(3000):
        outer, inner = pick.randrange(10, 90), pick.randrange(1, 10)
        events += [operator(f"op{pick.randrange(3)}", now, outer), operator("inner", now, inner)]
        now += outer + 3
    exact = split(*events)
    monkeypatch.setattr(measuring, "_SAMPLES", 4000)
    sampled = split(*events)
    assert sampled.parts == exact.parts
    assert sampled.host != exact.host
    assert sampled.host == pytest.approx(exact.host, abs=0.02 * now)


def test_a_sync_is_named_for_the_outermost_operator_that_waits():
    def sync(name, ts, **more):
        return event("cuda_runtime", name, ts, 5, **more)

    item = [operator("aten::item", 30, 20), operator("aten::_local_scalar_dense", 30, 10)]
    syncs = [sync("cudaStreamSynchronize", 32), sync("cudaEventSynchronize", 33, tid=5)]
    syncs += [sync("cudaDeviceSynchronize", ts) for ts in (60, 160, 900)]
    found = split(step(1, 0, 100), step(2, 100, 100), launched("gemm", 0, 1), item, syncs)
    assert found.syncs == {
        "cudaDeviceSynchronize": 1,
        "aten::item": 0.5,
        "cudaEventSynchronize": 0.5,
    }


def allocated(ts, total, device=1, phase="i"):
    args = {"Total Allocated": total, "Device Type": device}
    return event("cpu_instant_event", "[memory]", ts, 0, args=args) | {"ph": phase}


@pytest.mark.parametrize("phase", ["i", "X"])
def test_peak_memory_is_the_gpus_and_lasts_through_a_step_that_allocates_nothing(phase):
    totals = [(5, 70, 1), (9, 30, 1), (20, 999, 0), (210, 50, 1), (220, "many", 1), (230, -1, 1)]
    events = [step(n, 100 * n, 100) for n in range(3)] + [allocated(*t, phase) for t in totals]
    found = kineto(*events).vitals
    assert (found.memory_of, found.peak_memory, found.by_step.peak_memory) == (
        "gpu",
        70,
        [70, 30, 50],
    )
    found = kineto(operator("aten::mm", 0, 9), allocated(1, 999, 0, phase)).vitals
    assert (found.memory_of, found.series("peak_memory")) == ("cpu", [999])


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_bus_bandwidth_is_that_of_nccl_tests(backend):
    calls = [Collective(op, 250_000, wait_us=100) for op in ("all_reduce", "broadcast", "barrier")]
    job = Job(4, collectives=calls, backend=backend, detailed=True)
    found = lint(job.write(Path("traces"), "kineto")).runs[0].vitals[0]
    assert found.bus_bandwidth == {"all_reduce": 15, "broadcast": 10}


def test_a_breakdown_takes_a_few_kilobytes_however_many_names_there_are():
    events = [step(n, 10_000 * n, 10_000) for n in range(5)]
    for n in range(500):
        events += [label(f"{n % 20}" + "l" * 200, 100 * n, 90)]
        events += [operator(f"{n % 20}" + "o" * 200, 100 * n, 60)]
        events += launched(f"{n % 20}" + "k" * 200, 100 * n, n + 1, dur=30)
    assert 3000 < len(json.dumps(vars(split(*events)))) < 5000


def made_of(names=None, labels=None, **parts):
    """A breakdown of one step, from milliseconds."""

    def in_us(table):
        return {name: 1000 * ms for name, ms in (table or {}).items()}

    tables = {part: in_us(table) for part, table in (names or {}).items()}
    columns = {part: [us] for part, us in in_us(parts).items()}
    return Breakdown("gpu", [1000 * sum(parts.values())], columns, tables, labels=in_us(labels))


BEFORE = made_of({"compute": {"a": 30, "b": 20}}, compute=50, operators=10, communication=20)
SAME = {"compute": 50, "operators": 10, "communication": 20}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({}, ""),
        (
            {"loading": 60, "compute": 54, "names": {"loading": {"DataLoader": 60}}},
            "DataLoader +60 ms of the +64 ms",
        ),
        ({"compute": 80, "names": {"compute": {"a": 31, "b": 49}}}, "`b` +29 ms of the +30 ms"),
        ({"compute": 80, "names": {"compute": {"a": 45, "b": 35}}}, "compute +30 ms of the +30 ms"),
        ({"operators": 50, "names": {"operators": {"x": 12, "y": 6}}}, "`x` +12 ms of the +40 ms"),
        (
            {"operators": 50, "names": {"operators": {"x": 12, "y": 7}}},
            "host operators +40 ms of the +40 ms",
        ),
        (
            {"operators": 50, "labels": {"all": 70, "log": 35, "io": 5}},
            "`log` +35 ms of the +40 ms",
        ),
        (
            {"compiling": 30, "unrecorded": 10},
            "compiling +30 ms, time outside any operator +10 ms of the +40 ms",
        ),
        ({"compiling": 30, "communication": 19}, "compiling +29 ms of the +29 ms"),
        ({"compiling": 30, "communication": 5}, "compiling +30 ms of a net +15 ms"),
        ({"compiling": 10, "communication": 5}, "compiling +10 ms"),
    ],
)
def test_growth_names_what_stands_out(changes, said):
    assert growth(BEFORE, made_of(**SAME | changes)).describe() == said


def test_a_name_that_a_full_table_lacks_is_not_taken_for_new():
    before = {f"k{n}": 10 + n for n in range(8)}
    assert added_by_name(before, {"other": 11, "k7": 17}) == {"other": 1}


def test_between_runs_the_cause_is_on_the_rank_that_the_others_wait_for():
    waits, loads = made_of(**SAME | {"communication": 81}), made_of(**SAME, loading=60)
    rank, found = growth_of_ranks({0: (BEFORE, waits), 1: (BEFORE, loads), 2: (None, loads)})
    assert (rank, found.describe()) == (1, "loading data +60 ms of the +60 ms")
    rank, _ = growth_of_ranks({0: (BEFORE, waits), 1: (BEFORE, made_of(**SAME, loading=1))})
    assert (rank, growth_of_ranks({0: (None, waits)})) == (0, None)
