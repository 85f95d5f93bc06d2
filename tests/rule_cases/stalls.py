from helpers import FLAT, cut, launches_of, paced, set_args, update
from rule_cases import finds, passes, skips
from trace_lint.testing import Collective, Job

SECOND = 1_000_000


def waiting(seconds=590, world_size=3, **options):
    job = Job(world_size, steps=1, **options)
    job.events("AllReduce", rank=0)[0]["dur"] = seconds * SECOND
    return job


def never_arrives(job, rank):
    call = job.events("c10d::allreduce_", rank=rank)[-1]
    return job.drop([event for event in job.events(rank=rank) if event["ts"] >= call["ts"]])


@passes("stalled-collective", "kineto", settings="[rules.stalled-collective]\nseconds = 301", s=300)
@skips("stalled-collective", "host", s=300)
@passes("stalled-collective", "kineto", s=299)
@finds("stalled-collective", "kineto", s=300)
@passes("aborted-run", "kineto", s=300)
def rank_0_waits(s):
    return waiting(s)


@finds("stalled-collective", "kineto", late=294)
@finds("stalled-collective", "kineto", late=296)
def rank_2_enters(late):
    job = waiting()
    job.events("AllReduce", rank=2)[0]["ts"] += late * SECOND
    return job


@finds("stalled-collective")
@finds("aborted-run")
def every_fate_at_once(folder):
    job = never_arrives(waiting(world_size=5, ranks=[0, 1, 2, 3]), 2)
    job.events("AllReduce", rank=1)[0]["ts"] += 500 * SECOND
    cut(job.write(folder, kineto=FLAT) / "rank-3.json", 0.5)


@finds("stalled-collective", "kineto", ranks=[0])
@finds("stalled-collective", "kineto", ranks=[0, 1])
def some_ranks_have_no_trace(ranks):
    return waiting(ranks=ranks)


@finds("stalled-collective", "kineto")
def in_a_subgroup():
    calls = [Collective("all_reduce", group="1")]
    return waiting(collectives=calls, groups={"1": [0, 2]})


@finds("stalled-collective", "kineto")
def a_kernel_without_its_call():
    job = waiting()
    job.drop(launches_of(job, "AllReduce"))
    return job.drop([event for event in job.events() if event["cat"] != "kernel"])


@passes("stalled-collective", "kineto", backend="nccl")
@finds("stalled-collective", "kineto", backend="gloo")
def a_long_call_on_the_host(backend):
    job = Job(steps=1, backend=backend)
    job.events("c10d::allreduce_", rank=1)[0]["dur"] = 300 * SECOND
    return job


@passes("aborted-run", seconds=299, share=0.95)
@finds("aborted-run", seconds=300, share=0)
@finds("aborted-run", seconds=300, share=0.95)
def a_wait_and_a_cut_file(folder, seconds, share):
    cut(waiting(seconds).write(folder, kineto=FLAT) / "rank-1.json", share)


@passes("aborted-run", "kineto", seconds=1)
@finds("aborted-run", "kineto", seconds=590)
def a_rank_never_arrives(seconds):
    return never_arrives(waiting(seconds), 2)


@passes("aborted-run", share=0.99)
@finds("aborted-run", share=0.5)
def a_host_et_is_cut(folder, share):
    cut(Job().write(folder, host=FLAT) / "rank-1.json", share)


@finds("aborted-run")
def a_cut_host_et_and_no_kineto_trace(folder):
    cut(Job().write(folder, "host", "kineto") / "host/rank-1.json", 0.99)
    (folder / "kineto/rank-1.json").unlink()


@passes("aborted-run")
def a_wait_and_a_cut_linked_trace(folder):
    cut(waiting().write(folder, "kineto", "linked") / "linked/rank-1.json")


@skips("aborted-run", "kineto")
def a_single_process():
    return Job(1)


@finds("stalled-collective", "kineto", late=[295, 0])
@finds("stalled-collective", "kineto", late=[400, 500])
def the_second_of_three_calls_is_entered_late_on_clocks_with_other_bases(late):
    job = Job(3, 1, [Collective("all_reduce")] * 3)
    _, stalled, after = job.events("AllReduce", rank=0)
    stalled["dur"] = 590 * SECOND
    after["ts"] += 590 * SECOND
    for rank, seconds in enumerate(late, start=1):
        job.kineto[rank]["baseTimeNanoseconds"] = (7 + rank) * 10**9
        for kernel in job.events("AllReduce", rank=rank)[1:]:
            kernel["ts"] += (seconds - rank) * SECOND
    job.kineto[0]["baseTimeNanoseconds"] = 7 * 10**9
    return job


@finds("stalled-collective")
@finds("aborted-run")
def rank_0_stalls_twice_and_rank_1_for_longer(folder):
    calls = [
        Collective("broadcast", ranks=[0], wait_us=300 * SECOND),
        Collective("broadcast", ranks=[1, 2, 3, 4]),
        Collective("all_reduce", ranks=[0], wait_us=400 * SECOND),
        Collective("all_reduce", ranks=[1], wait_us=700 * SECOND),
        Collective("all_reduce", ranks=[2, 3, 4]),
    ]
    Job(5, 1, calls).write(folder, kineto=FLAT)
    for rank in (2, 3, 4):
        cut(folder / FLAT.format(rank), 0.99)


@finds("stalled-collective", "kineto", backend="nccl")
@finds("stalled-collective", "kineto", backend="gloo")
def a_long_receive(backend):
    calls = [
        Collective("recv", peer=1, ranks=[0], wait_us=300 * SECOND),
        Collective("send", peer=0, ranks=[1]),
    ]
    return Job(2, 1, calls, backend=backend)


@finds("stalled-collective", "kineto", world_size=3)
@finds("stalled-collective", "kineto", world_size=None)
def a_stall_in_an_unnamed_group(world_size):
    job = never_arrives(waiting(ranks=[0, 1]), 1)
    set_args(job.events(), {"Process Group Name": None, "Group size": None})
    for rank, trace in job.kineto.items():
        trace["distributedInfo"] = {"rank": rank} | ({"world_size": 3} if world_size else {})
    return job


@finds("stalled-collective", "kineto")
def a_stall_on_threads_that_may_be_in_either_pair():
    calls = [Collective("all_reduce", group="1", wait_us=300 * SECOND)]
    calls += [Collective("all_reduce", group="2")]
    return Job(4, 1, calls, groups={"1": [0, 1], "2": [2, 3]}, backend="gloo")


@finds("aborted-run", "kineto", others=[[1], [1, 2], [1, 2, 3]])
@finds("aborted-run", "kineto", others=[[]])
@passes("aborted-run", "kineto", others=[[2, 3]])
@passes("aborted-run", "kineto", others=[[0]])
@passes("aborted-run", "kineto", others=[[1]], marked=False)
def rank_0_stalls_in_its_third_call_and_others_made(others, marked=True):
    calls = [Collective("all_reduce", size, ranks=[0]) for size in (1, 2)]
    calls.append(Collective("all_reduce", 3, ranks=[0], wait_us=300 * SECOND))
    for rank, sizes in enumerate(others, start=1):
        calls += [Collective("all_reduce", size, ranks=[rank]) for size in sizes]
    job = Job(len(others) + 1, 1, calls)
    return job if marked else job.drop(job.events("ProfilerStep"))


@finds("aborted-run", own=["send", "broadcast"])
@passes("aborted-run", own=["all_reduce"])
@passes("aborted-run", own=["reduce"])
@passes("aborted-run", own=["broadcast", "barrier"])
def a_host_et_is_cut_after(folder, own):
    calls = [Collective(op, ranks=[0]) for op in ("broadcast", "barrier")]
    calls += [Collective(op, ranks=[1]) for op in own]
    cut(Job(2, 1, calls).write(folder, host=FLAT) / "rank-1.json", 0.99)


@finds("aborted-run")
def a_wait_and_a_gzip_stream_without_its_end(folder):
    path = waiting().write(folder, kineto=FLAT + ".gz") / "rank-1.json.gz"
    path.write_bytes(path.read_bytes()[:-4])


@finds("stalled-collective", schema="1.1.0-chakra.0.0.4")
@finds("stalled-collective", schema="1.1.1-chakra.0.0.4")
@finds("stalled-collective", schema="1.2.0-chakra.0.0.4")
def an_old_host_et_dates_the_advice(folder, schema):
    job = waiting(world_size=2)
    update(job.host.values(), schema=schema)
    job.write(folder, "kineto", "host")


@finds("stalled-collective", "kineto", backend="nccl")
@finds("stalled-collective", "kineto", backend="xccl")
def without_a_stated_backend_the_calls_choose_the_advice(backend):
    job = Job(2, 1, [Collective("all_reduce", wait_us=300 * SECOND)], backend=backend)
    for rank, trace in job.kineto.items():
        trace["distributedInfo"] = {"rank": rank, "world_size": 2}
    return job


@finds("stalled-collective", "kineto")
def a_rank_without_a_trace_comes_before_the_absent_one():
    return never_arrives(waiting(ranks=[0, 2]), 2)


@finds("aborted-run", "kineto")
@finds("aborted-run", "kineto", waits=[1, 1, 1_800_020])
@finds("aborted-run", "kineto", others=[4700])
@passes("aborted-run", "kineto", others=[1])
@passes("aborted-run", "kineto", others=[5000, 5000])
@passes("aborted-run", "kineto", waits=[1, 1, 1])
@passes("aborted-run", "kineto", waits=[1, 1, 1004])
@passes("aborted-run", "kineto", waits=[1, 1, 5400])
@passes("aborted-run", "kineto", waits=[1, 5004, 1])
@passes("aborted-run", "kineto", waits=[4000, 4000, 5004])
@passes("aborted-run", "kineto", waits=[5004])
@passes("aborted-run", "kineto", works_at=5005)
@passes("aborted-run", "kineto", works_at=4000)
def gloo_traces_end_in_a_wait(waits=(1, 1, 5004), others=(), works_at=None):
    """Of three ranks, rank 0 has a trace, and so does one for each last wait in `others`.

    Times are milliseconds. Rank 0 may run an operator at `works_at` into its last wait.
    """
    by_rank = [waits, *([*waits[:-1], last] for last in others)]
    calls = [
        Collective("all_reduce", ranks=range(3), steps=[step], wait_us=1)
        for step in range(1, len(waits) + 1)
    ]
    job = Job(3, len(waits), calls, backend="gloo", ranks=list(range(len(by_rank))))
    paced(job, [max(step) + 10 for step in zip(*by_rank, strict=True)])
    for rank, own in enumerate(by_rank):
        for span, ms in zip(job.events("gloo:all_reduce", rank=rank), own, strict=True):
            span["dur"] = 1000 * ms
    if works_at:
        began = job.events("gloo:all_reduce", rank=0)[-1]["ts"]
        late = job.events("aten::", rank=0)[-1] | {"ts": began + 1000 * works_at, "args": {}}
        job.kineto[0]["traceEvents"].append(late)
    return job
