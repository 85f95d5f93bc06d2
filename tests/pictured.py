"""Jobs whose pictures could contradict their findings, for the tests of the page."""

from pathlib import Path

from helpers import FLAT, cut, paced
from trace_lint.testing import Collective, FlightJob, Job

STALL_US = 600e6


def late_rank(world_size=2):
    """Eight steps with a collective each. All wait 600 s in the last, until rank 1 comes."""
    job = paced(Job(world_size, 8, [Collective("all_reduce")]), [10] * 8)
    for rank in job.kineto:
        if rank != 1:
            job.events("AllReduce", rank=rank)[-1]["dur"] += STALL_US
    last_step = job.events("ProfilerStep", rank=1)[-1]
    for event in job.events(rank=1):
        if event is last_step:
            event["dur"] += STALL_US
        elif event["ts"] > last_step["ts"]:
            event["ts"] += STALL_US
    return job.write(Path("late"), kineto=FLAT)


def records_that_stop(copies_go_on=False):
    """The GPU is behind its host, so it works on after the first launch whose kernel is lost."""
    job = Job(steps=20, ranks=[0])
    kernels = job.events(cat="kernel")
    kept = len(kernels) // 4
    kernels[kept - 1]["dur"] += 1000
    if not copies_go_on:
        job.drop(
            [copy for copy in job.events(cat="gpu_memcpy") if copy["ts"] > kernels[kept]["ts"]]
        )
    return job.drop(kernels[kept:]).write(Path("stop"), kineto=FLAT)


def aborted_job():
    """Rank 1 goes on a little into rank 0's stall, and its file is cut there."""
    job = Job(steps=4)
    stalled = job.events("AllReduce", rank=0)[-1]
    stalled["dur"] = STALL_US
    job.events("ProfilerStep", rank=1)[-1]["dur"] += 20_000
    folder = job.write(Path("aborted"), kineto=FLAT)
    cut(folder / "rank-1.json", 0.98)
    return folder


def other_operation(world_size=4, odd=1):
    job = FlightJob(world_size).call().call("all_gather", ranks=[odd], state="started")
    job.call(ranks=set(range(world_size)) - {odd}, state="started").write(Path("mismatch"))
    return Path("mismatch")


def two_hops(world_size):
    """Rank 3 waits for rank 2, which made no call; the others wait for both."""
    job = FlightJob(world_size, groups={"1": [2, 3]}).call(group="1", ranks=[3], state="started")
    job.call(ranks=set(range(world_size)) - {2, 3}, state="started").write(Path("hang"))
    return Path("hang")


def regression():
    """The new run, and the one to compare it with."""
    old = paced(Job(), [100, 100]).write(Path("old"), "kineto")
    return paced(Job(), [287.2, 287.2]).write(Path("new"), "kineto"), old
