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
