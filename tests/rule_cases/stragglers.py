from helpers import paced, set_args, update
from pipelines import pipeline
from rule_cases import finds, passes, skips
from trace_lint.testing import Collective, Job

MESH = {"1": [0, 1], "2": [2, 3], "3": [0, 2], "4": [1, 3]}
LOW_SHARE = "rules.straggler.share = 0.01"


def waiting(waits, op="all_reduce", calls=1, **options):
    """Steps of 100 ms. `waits` has, for each step, the milliseconds of each rank's collectives."""
    collectives = [
        Collective(op, ranks=[rank], steps=[step], wait_us=1000 * wait / calls)
        for step, own in enumerate(waits, start=1)
        for rank, wait in enumerate(own)
        for _ in range(calls)
    ]
    return paced(Job(len(waits[0]), len(waits), collectives, **options), [100] * len(waits))


@finds("straggler", "kineto", waits=[(60, 60, 1, 60)] * 3)
@finds("straggler", "kineto", waits=[(60, 60, 1, 2), (60, 60, 2, 1)])
@finds("straggler", "kineto", waits=[(1, 60), (60, 1), (60, 1), (60, 1)])
@passes("straggler", "kineto", waits=[(60, 60, 60, 60)] * 3)
@passes("straggler", "kineto", waits=[(60, 1, 1, 1)] * 3)
@passes("straggler", "kineto", waits=[(15, 1)] * 3)
@finds("straggler", "kineto", settings="rules.straggler.share = 0.1", waits=[(15, 1)] * 3)
@passes("straggler", "kineto", waits=[(60, 1), (1, 60), (60, 1)])
@passes("straggler", "kineto", waits=[(60, 1), (1, 1), (1, 1)])
@skips("straggler", "host", waits=[(60, 1)] * 3)
def ranks_wait(waits):
    return waiting(waits)


@passes("straggler", "kineto", wait=40)
@finds("straggler", "kineto", wait=60)
def on_worker_threads(wait):
    job = paced(Job(2, 3, [Collective("all_reduce")], backend="gloo", detailed=True), [100] * 3)
    update(job.events("gloo:all_reduce", rank=0), dur=1000 * wait)
    return job


@passes("straggler", "kineto", calls=1)
@finds("straggler", "kineto", calls=4)
def a_single_step(calls):
    return waiting([(60, 1)], calls=calls)


@finds("straggler", "kineto", waits=(1, 60, 60, 60))
@passes("straggler", "kineto", waits=(1, 1, 60, 60))
def in_a_broadcast(waits):
    return waiting([waits] * 3, "broadcast")


@finds("straggler", "kineto")
def the_clocks_differ():
    job = waiting([(60, 1)] * 3)
    for event in job.events(rank=0):
        event["ts"] += 2_000_000
    return job


@finds("straggler", "kineto", doing="kernel")
@finds("straggler", "kineto", doing="label")
@finds("straggler", "kineto", doing="operators")
def the_culprit_is_busy(doing):
    job = waiting([(60, 1)] * 3)
    for at, mark in enumerate(job.events("ProfilerStep", rank=1)):
        extra = mark | {"ts": mark["ts"] + 5000, "dur": 58_000, "args": {}}
        if doing == "kernel":
            job.events("sgemm", rank=1)[2 * at + 1]["dur"] = 58_000
        elif doing == "label":
            job.kineto[1]["traceEvents"].append(extra | {"name": "load_batch"})
        else:
            job.kineto[1]["traceEvents"] += [
                extra
                | {"cat": "cpu_op", "name": f"op{n}", "ts": extra["ts"] + n * 9000, "dur": 8999}
                for n in range(6)
            ]
    return job


@finds("straggler", "kineto")
def rank_1_is_late_because_it_waits_for_rank_3():
    waits = {"3": {0: 1, 2: 1}, "4": {1: 60, 3: 1}, "1": {0: 60, 1: 1}, "2": {2: 60, 3: 1}}
    calls = [
        Collective("all_reduce", group=group, ranks=[rank], wait_us=1000 * wait)
        for group, own in waits.items()
        for rank, wait in own.items()
    ]
    return paced(Job(4, 3, calls, groups=MESH), [100] * 3)


@passes("straggler", "kineto")
def a_pipeline_whose_last_stage_waits_for_the_first():
    calls = [
        Collective("send", peer=1, ranks=[0]),
        Collective("recv", peer=0, ranks=[1], wait_us=20_000),
        Collective("send", peer=0, ranks=[1]),
        Collective("recv", peer=1, ranks=[0], wait_us=20_000),
        Collective("all_reduce", ranks=[0], wait_us=1000),
        Collective("all_reduce", ranks=[1], wait_us=40_000),
    ]
    return paced(Job(2, 3, calls), [100] * 3)


@finds("straggler", "kineto", settings=LOW_SHARE, waits=[(11, 1)] * 2)
@passes("straggler", "kineto", settings=LOW_SHARE, waits=[(10.9, 1)] * 2)
@finds("straggler", "kineto", waits=[(21, 1)] * 2)
@passes("straggler", "kineto", waits=[(20.9, 1)] * 2)
@passes("straggler", "kineto", waits=[(60, 1), (60, 1), (1, 1), (1, 1)])
@finds("straggler", "kineto", waits=[(60, 1), (1, 1), (40, 1)])
@finds("straggler", "kineto", waits=[(60, 1), (60, 1), (1, 20.9)])
@passes("straggler", "kineto", waits=[(60, 1), (60, 1), (1, 21)])
@passes("straggler", "kineto", settings=LOW_SHARE, waits=[(60, 1), (60, 1), (5, 15)])
@passes("straggler", "kineto", waits=[(60, 1)] * 3 + [(1, 60), (1, 1)])
@finds("straggler", "kineto", waits=[(60, 1)] * 5 + [(1, 60)])
@passes("straggler", "kineto", waits=[(60, 1)] * 4 + [(1, 60)] * 2)
@finds("straggler", "kineto", waits=[(70, 30, 60, 1, 50)] * 2)
@finds("straggler", "kineto", waits=[(1, 40, 50, 60, 70, 80)] * 2)
@finds("straggler", "kineto", waits=[(60, 1)] * 3 + [(1, 1)] * 2)
@passes("straggler", "kineto", waits=[(60, 1)] * 3 + [(1, 1)] * 3)
@finds("straggler", "kineto", waits=[(60, 1)] * 4 + [(1, 60), (1, 1)])
@passes("straggler", "kineto", waits=[(60, 1)] * 4 + [(1, 60), (1, 1), (1, 1)])
def waits_at_the_thresholds(waits):
    return waiting(waits)


@finds("straggler", "kineto", longer=50)
@passes("straggler", "kineto", longer=49.9)
def a_worker_thread_waits_longer_by(longer):
    job = paced(Job(2, 2, [Collective("all_reduce")], backend="gloo"), [100] * 2)
    update(job.events("gloo:all_reduce", rank=0), dur=1000 * (longer + 1))
    update(job.events("gloo:all_reduce", rank=1), dur=1000)
    return job


@finds("straggler", "kineto", waits=(1, 30, 60, 60))
@passes("straggler", "kineto", waits=(1, 29, 60, 60))
@passes("straggler", "kineto", waits=(1, 35, 40, 80))
def a_broadcast_is_long_on_all_others_or_not(waits):
    return waiting([waits] * 2, "broadcast")


@finds("straggler", "kineto", calls=2, wait=60)
@passes("straggler", "kineto", calls=2, wait=19)
def the_first_call_of_a_window_without_steps_is_left_out(calls, wait):
    job = waiting([(wait + 2, 2)], calls=calls)
    return job.drop(job.events("ProfilerStep"))


@skips("straggler", "kineto")
def the_ranks_recorded_other_steps():
    job = waiting([(60, 1)])
    update(job.events("ProfilerStep", rank=1), name="ProfilerStep#8")
    return job


@finds("straggler", "kineto", extra=0)
@finds("straggler", "kineto", extra=1)
def one_rank_has_a_call_of_its_own_and_another_has_none(extra):
    calls = [Collective("all_gather", ranks=[extra], wait_us=500)]
    calls += [
        Collective("all_reduce", ranks=[0], wait_us=60_000),
        Collective("all_reduce", ranks=[1]),
    ]
    return paced(Job(3, 2, calls), [100] * 2)


@skips("straggler", "kineto")
def the_ranks_have_no_call_in_common():
    calls = [Collective("all_gather", ranks=[0], wait_us=60_000), Collective("barrier", ranks=[1])]
    return paced(Job(2, 2, calls), [100] * 2)


@finds("straggler", "kineto", first=25, second=45)
@finds("straggler", "kineto", first=45, second=25)
@finds("straggler", "kineto", first=30, second=30)
def rank_0_delays_two_groups(first, second):
    calls = [
        Collective("all_reduce", group=group, ranks=[rank], wait_us=1000 * wait if rank else 500)
        for group, wait in (("1", first), ("3", second))
        for rank in MESH[group]
    ]
    return paced(Job(3, 2, calls, groups={name: MESH[name] for name in "13"}), [100] * 2)


@finds("straggler", "kineto", milliseconds=4.9, backend="nccl")
@passes("straggler", "kineto", milliseconds=5.1, backend="nccl")
@finds("straggler", "kineto", milliseconds=4.9, backend="gloo")
@passes("straggler", "kineto", milliseconds=5.1, backend="gloo")
def a_message_makes_it_a_pipeline_if_it_lasts(milliseconds, backend):
    calls = [Collective("send", peer=1, ranks=[0]), Collective("recv", peer=0, ranks=[1])]
    job = paced(Job(2, 2, [Collective("all_reduce"), *calls], backend=backend), [100] * 2)
    message, reduction = ("SendRecv", "AllReduce")
    if backend == "gloo":
        message, reduction = "gloo:recv", "gloo:all_reduce"
    update(job.events(message, rank=1), dur=1000 * milliseconds)
    update(job.events(reduction, rank=0), dur=60_000)
    return job


@finds("straggler", "kineto")
def a_straggler_within_one_stage_of_a_pipeline():
    calls = [Collective("send", peer=rank + 2, ranks=[rank]) for rank in (0, 1)]
    calls += [Collective("recv", peer=rank - 2, ranks=[rank], wait_us=10_000) for rank in (2, 3)]
    calls += [
        Collective("all_reduce", ranks=[rank], wait_us=1000 * wait)
        for rank, wait in enumerate([1, 1, 60, 30])
    ]
    return paced(Job(4, 2, calls), [100] * 2)


def spend(job, rank, cat, name, milliseconds, start=1):
    """Add a slice to each of a rank's steps. Device work gets a stream of its own."""
    for mark in job.events("ProfilerStep", rank=rank):
        track = (
            {"pid": 0, "tid": 9, "args": {"stream": 9}} if cat in ("kernel", "gpu_memcpy") else {}
        )
        times = {"ts": mark["ts"] + 1000 * start, "dur": 1000 * milliseconds}
        event = mark | {"cat": cat, "name": name, "args": {}} | track | times
        job.kineto[rank]["traceEvents"].append(event)


@finds("straggler", "kineto", own=40, peer=10)
@finds("straggler", "kineto", own=20, peer=10)
def the_culprit_reads_for_longer(own, peer):
    job = waiting([(61, 1)] * 2)
    for rank, milliseconds in enumerate([peer, own]):
        name = f"<built-in method read of Loader object at 0x7f{rank}a>"
        spend(job, rank, "python_function", name, milliseconds, start=62 - 60 * rank)
    return job


@finds("straggler", "kineto")
def the_innermost_of_nested_frames_is_named():
    job = waiting([(61, 1)] * 2)
    spend(job, 1, "python_function", "train.py(9): step", 90)
    spend(job, 1, "python_function", "data.py(3): " + "decode_" * 12, 75, start=2)
    spend(job, 1, "python_function", "data.py(8): open", 20, start=3)
    return job


@finds("straggler", "kineto", kernels=[("a", 10), ("b", 25), ("c", 15)], peer=0)
@finds("straggler", "kineto", kernels=[("a", 12), ("b", 12), ("c", 12)], peer=0)
@finds("straggler", "kineto", kernels=[("a", 45)], peer=15)
@finds("straggler", "kineto", kernels=[("a", 20), ("b", 10), ("c", 10)], peer=0)
@finds("straggler", "kineto", kernels=[("a", 19), ("b", 11), ("c", 10)], peer=0)
def the_culprit_runs_kernels(kernels, peer):
    job, start = waiting([(61, 1)] * 2), 2
    for name, milliseconds in kernels:
        spend(job, 1, "kernel", name, milliseconds, start)
        start += milliseconds
    spend(job, 0, "kernel", "a", peer, start=70)
    return job


@finds("straggler", "kineto", own=8, peer=2)
@finds("straggler", "kineto", own=15, peer=13)
def the_culprit_runs_operators_of_5_ms(own, peer):
    job = waiting([(61, 1)] * 2)
    for rank, count in enumerate([peer, own]):
        for at in range(count):
            spend(job, rank, "cpu_op", f"aten::op{at}", 5, start=2 + 6 * at)
    return job


@finds("straggler", "kineto")
def the_culprit_of_an_unnamed_group_computes_for_three_steps():
    job = waiting([(61, 1)] * 3)
    set_args(job.events(), {"Process Group Name": None})
    spend(job, 1, "gpu_memcpy", "Memcpy DtoH " * 8, 50, start=5)
    return job


@finds("straggler", "kineto")
def a_wait_on_threads_is_no_part_of_the_gpus_time():
    job = paced(Job(2, 2, [Collective("all_reduce")], backend="gloo"), [100] * 2)
    update(job.events("gloo:all_reduce", rank=0), dur=90_000)
    spend(job, 0, "kernel", "gemm", 5, start=94)
    spend(job, 1, "kernel", "gemm", 75, start=5)
    return job


@finds("straggler", "kineto")
def a_group_without_a_wait_comes_before_the_one_with_it():
    groups = {"1": [0, 1], "2": [0, 1], "3": [0, 2]}
    calls = [Collective("all_reduce", group=name) for name in "12"]
    calls += [Collective("all_reduce", group="3", ranks=[0], wait_us=500)]
    calls += [Collective("all_reduce", group="3", ranks=[2], wait_us=60_000)]
    calls += [Collective("barrier", group="1", ranks=[1], wait_us=500)]
    return paced(Job(3, 2, calls, groups=groups), [100] * 2)


@finds("straggler", "kineto", costs=(10, 30, 10), backend="nccl")
@finds("straggler", "kineto", costs=(30, 10), backend="gloo")
@passes("straggler", "kineto", costs=(10, 10, 10, 10), backend="nccl")
@passes("straggler", "kineto", costs=(10, 11, 10, 12), backend="nccl")
def the_stages_of_a_pipeline_cost(costs, backend):
    return pipeline(costs, backend=backend)
