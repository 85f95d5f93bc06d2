from helpers import paced, update
from rule_cases import finds, passes, skips
from trace_lint.testing import Collective, Job

MESH = {"1": [0, 1], "2": [2, 3], "3": [0, 2], "4": [1, 3]}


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


@skips("straggler", "kineto")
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
