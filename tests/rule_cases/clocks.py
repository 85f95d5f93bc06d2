from helpers import set_args
from rule_cases import finds, passes, skips
from trace_lint.testing import Collective, Job

MILLISECOND = 1000


@passes("clock-skew", "kineto", settings="[rules.clock-skew]\nmilliseconds = 300", ms=200)
@passes("clock-skew", "kineto", ms=0)
@passes("clock-skew", "kineto", ms=10)
@finds("clock-skew", "kineto", ms=10.1)
@finds("clock-skew", "kineto", ms=-200)
@finds("clock-skew", "kineto", ms=200)
@finds("clock-skew", "kineto", ms=10.000002)
def rank_1_is_ahead_by(job, ms):
    job.kineto[0]["baseTimeNanoseconds"] = 10**9
    job.kineto[1]["baseTimeNanoseconds"] = 10**9 + int(ms * 1e6)


@passes("clock-skew", "kineto", shifts=[50, -50])
@passes("clock-skew", "kineto", shifts=[50, 0])
@finds("clock-skew", "kineto", shifts=[50, 70])
def kernels_end_later_by(job, shifts):
    for kernel, ms in zip(job.events("AllReduce", rank=1), shifts, strict=True):
        kernel["ts"] += ms * MILLISECOND


@passes("clock-skew", "kineto", steps=2, group=None, extra_ms=60)
@finds("clock-skew", "kineto", steps=2, group=None, extra_ms=40)
@passes("clock-skew", "kineto", steps=1, group="0", extra_ms=60)
@finds("clock-skew", "kineto", steps=1, group="0", extra_ms=40)
def weak_evidence_must_agree_with_the_steps(steps, group, extra_ms):
    job = Job(steps=steps)
    set_args(job.events(), {"Process Group Name": group})
    job.kineto[1]["baseTimeNanoseconds"] = 200_000_000
    for kernel in job.events("AllReduce", rank=1):
        kernel["dur"] += extra_ms * MILLISECOND
    return job


@skips("clock-skew", "kineto")
def only_broadcasts():
    job = Job(collectives=[Collective("broadcast")])
    job.kineto[1]["baseTimeNanoseconds"] = 200_000_000
    return job


@skips("clock-skew", "kineto", hosts="aa")
@finds("clock-skew", "kineto", hosts="ab")
def gloo_ends_later_on_rank_1(hosts):
    job = Job(backend="gloo")
    job.kineto[1]["baseTimeNanoseconds"] = 200_000_000
    for rank, host in enumerate(hosts):
        job.kineto[rank]["host_name"] = host
    return job


@finds("clock-skew", "kineto", extra_ms=[49.999])
@passes("clock-skew", "kineto", extra_ms=[50])
@finds("clock-skew", "kineto", extra_ms=[-49])
@finds("clock-skew", "kineto", extra_ms=[10, 90, 90, 90])
@passes("clock-skew", "kineto", extra_ms=[10, 90, 90, 90, 90])
@finds("clock-skew", "kineto", extra_ms=[0, 10, 40])
@finds("clock-skew", "kineto", extra_ms=[-10, -90], ahead_ms=-200)
def ungrouped_calls_end_later_than_the_steps_suggest_by(extra_ms, ahead_ms=200):
    job = Job(steps=len(extra_ms), collectives=[Collective("all_reduce")])
    set_args(job.events(), {"Process Group Name": None})
    job.kineto[0]["baseTimeNanoseconds"] = 10**9
    job.kineto[1]["baseTimeNanoseconds"] = 10**9 + ahead_ms * 10**6
    for kernel, ms in zip(job.events("AllReduce", rank=1), extra_ms, strict=True):
        kernel["ts"] += ms * MILLISECOND
    return job


@finds("clock-skew", "kineto", ahead_ms=[0, 0, 0, 300])
@finds("clock-skew", "kineto", ahead_ms=[0, 40, 900, 900])
def each_pair_is_compared_with_its_first_rank(ahead_ms):
    groups = {"1": [0, 1], "2": [2, 3]}
    job = Job(4, collectives=[Collective("all_reduce", group=g) for g in groups], groups=groups)
    for rank, ms in enumerate(ahead_ms):
        job.kineto[rank]["baseTimeNanoseconds"] = 10**9 + ms * 10**6
    return job


@finds("clock-skew", "kineto")
def the_ranks_share_only_step_0():
    job = Job(steps=1, first_step=0)
    job.kineto[1] = Job(steps=2, first_step=0).kineto[1] | {"baseTimeNanoseconds": 200_000_000}
    return job


@finds("clock-skew", "kineto", backend="gloo", hosts="ba")
@finds("clock-skew", "kineto", backend="nccl", hosts="aa")
def only_threads_of_one_host_are_excused(backend, hosts):
    job = Job(backend=backend)
    job.kineto[1]["baseTimeNanoseconds"] = 200_000_000
    for rank, host in enumerate(hosts):
        job.kineto[rank]["host_name"] = host
    return job
