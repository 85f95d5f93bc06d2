from helpers import FLAT, cut, launches_of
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
