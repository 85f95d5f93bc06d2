"""How a step's collectives, and its times, may differ from those of an earlier run."""

from helpers import paced, set_args
from rule_cases import finds, passes
from rule_cases.regressions import pair, syncs_on_rank_1, without_steps
from trace_lint.testing import Collective, Job


def calling(steps, op="all_reduce", **options):
    """A job of one rank whose steps hold calls of these numbers of elements, of 4 bytes each."""
    calls = [Collective(op, size, steps=[at]) for at, own in enumerate(steps, 1) for size in own]
    return Job(2, len(steps), [Collective("broadcast"), *calls], ranks=[0], **options)


@finds("collectives-changed", before=[2, 2, 2], after=[5, 5, 5])
@finds("collectives-changed", before=[5, 5, 5], after=[2, 2, 2])
@finds("collectives-changed", before=[1, 1, 4], after=[2, 2, 2])
@finds("collectives-changed", before=[1, 1, 4], after=[2, 2])
@finds("collectives-changed", before=[1, 1, 4], after=[2])
@finds("collectives-changed", before=[1, 1], after=[2])
@finds("collectives-changed", before=[2, 2, 2], after=[2, 7, 2])
@finds("collectives-changed", before=[2, 7, 2], after=[2, 2, 2])
@finds("collectives-changed", before=[1, 1], after=[1, 3, 1, 3, 1])
@finds("collectives-changed", before=[1, 1], after=[3, 1, 1, 3, 1])
@finds("collectives-changed", before=[1, 1], after=[1, 1, 1, 1, 3, 3, 1])
@finds("collectives-changed", before=[2, 2, 2], after=[1, 1, 5, 1, 2, 2])
@passes("collectives-changed", before=[1, 3, 1], after=[3, 1, 1, 3])
@passes("collectives-changed", before=[1, 3], after=[2, 3])
def the_steps_hold_so_many_calls(folder, before, after):
    pair(folder, *(calling([[10] * count for count in own]) for own in (before, after)))


@finds("collectives-changed", before=[1], after=[1, 2, 3, 4, 5])
@finds("collectives-changed", before=[1, 2], after=[1, 3, 4])
@finds("collectives-changed", before=[1, 2, 3], after=[1, 4, 5])
@finds("collectives-changed", before=[9], after=[5])
@finds("collectives-changed", before=[5000, 7000], after=[5001, 7001])
@finds("collectives-changed", before=[1, 4], after=[2, 3])
@passes("collectives-changed", before=[1, 4], after=[4, 1])
@finds("collectives-changed", before=[1], after=[1, 1], op="barrier")
def each_step_holds_the_sizes(folder, before, after, op="all_reduce"):
    pair(folder, calling([before] * 2, op), calling([after] * 2, op))


@finds("collectives-changed", op="all_reduce", before=[100], after=[101])
@passes("collectives-changed", op="all_to_all", before=[100], after=[120])
@finds("collectives-changed", op="all_to_all", before=[100], after=[121])
@passes("collectives-changed", op="all_to_all", before=[100, 100], after=[80])
@finds("collectives-changed", op="all_to_all", before=[100, 100], after=[79])
@finds("collectives-changed", op="all_to_all", before=[100, 100], after=[101, 101])
@passes("collectives-changed", op="all_to_all", before=[100, 100, 100], after=[110, 110, 111])
@finds("collectives-changed", op="all_to_all", before=[100, 100, 100], after=[111, 111, 112])
@passes("collectives-changed", op="all_to_all", before=[100, 100, 101], after=[105, 105, 105])
def the_one_call_of_each_step_has_the_size(folder, op, before, after):
    pair(folder, *(calling([[size] for size in own], op) for own in (before, after)))


@finds("collectives-changed", usual=101, logged=5)
@finds("collectives-changed", usual=99, logged=5)
@passes("collectives-changed", usual=100, logged=900)
def only_steps_with_the_usual_count_are_compared_in_size(folder, usual, logged):
    before = calling([[100], [], [100, 5], [100]])
    pair(folder, before, calling([[usual], [usual, logged], [usual], []]))


@finds("collectives-changed", bare=["before"], count=2)
@finds("collectives-changed", bare=["after"], count=2)
@finds("collectives-changed", bare=["before", "after"], count=2)
@passes("collectives-changed", bare=["before"], count=1)
@passes("collectives-changed", bare=["after"], count=1)
def groups_and_types_are_not_recorded(folder, bare, count):
    jobs = {"before": calling([[10]] * 2), "after": calling([[10] * count] * 2)}
    for name in bare:
        set_args(jobs[name].events(), {"Process Group Name": None, "dtype": None})
    pair(folder, **jobs)


@finds("collectives-changed", groups=8, listed=True)
@finds("collectives-changed", groups=9, listed=False)
def rank_2_gains_a_call_in_many_groups(folder, groups, listed):
    members = {str(n): [2, 2 + n] for n in range(1, groups + 1)}
    calls = [Collective("all_gather", group=name, ranks=[2]) for name in members]
    options = {"groups": members if listed else {}, "ranks": [0, 2]}
    pair(folder, Job(12, 2, [], **options), Job(12, 2, calls, **options))


@passes("collectives-changed")
def each_run_has_a_rank_that_the_other_lacks(folder):
    pair(folder, Job(4, ranks=[0, 1]), Job(4, ranks=[1, 3]))


@finds("collectives-changed")
def windows_without_steps_differ(folder):
    jobs = (Job(1, 1, [Collective("all_reduce", size)]) for size in (10, 20))
    pair(folder, *map(without_steps, jobs))


def timed(step, wait=None, busy=None, backend="nccl", busy_from=50):
    """Three steps of `step` ms, with a collective of `wait` ms or a kernel of `busy` ms."""
    job = paced(Job(2, 3, [Collective("all_reduce")], ranks=[0], backend=backend), [step] * 3)
    for mark, call in zip(
        job.events("ProfilerStep"),
        job.events("gloo:" if backend == "gloo" else "AllReduce"),
        strict=True,
    ):
        mark["dur"] = 1000 * step
        call.update(ts=mark["ts"] + 1000, dur=1000 * (wait or 1))
    for kernel in job.events("sgemm")[1::2] if busy else []:
        kernel.update(ts=kernel["ts"] + 1000 * busy_from, dur=1000 * busy)
    return job


@passes("slower-steps", step=110)
@finds("slower-steps", step=110.1)
@finds("slower-steps", step=130, wait=25)
@finds("slower-steps", step=130, wait=24.9)
@finds("slower-steps", step=130, busy=40)
@finds("slower-steps", step=130, backend="gloo")
def a_step_of_100_ms_with_a_wait_of_10_becomes(folder, step, wait=10, busy=10, backend="nccl"):
    busy_before, busy = (10, busy) if backend == "nccl" else (None, None)
    pair(folder, timed(100, 10, busy_before, backend), timed(step, wait, busy, backend))


@passes("more-exposed-communication", before=20, after=24)
@finds("more-exposed-communication", before=20, after=24.1)
@passes("more-exposed-communication", before=5, after=7)
@finds("more-exposed-communication", before=5, after=7.1)
@passes("more-exposed-communication", before=5, after=15, backend="gloo")
@finds("more-exposed-communication", before=5, after=15.1, backend="gloo")
def in_a_step_of_100_ms_the_wait_grows(folder, before, after, backend="nccl"):
    pair(folder, timed(100, before, backend=backend), timed(100, after, backend=backend))


@finds("more-exposed-communication")
def a_collective_that_was_wholly_hidden(folder):
    pair(folder, timed(100, 10, busy=20, busy_from=0), timed(100, 10, busy=20))


@finds("slower-steps")
def a_job_without_collectives_computes_for_longer(folder):
    jobs = [paced(Job(1, 3, []), [step] * 3) for step in (100, 130)]
    for kernel in jobs[1].events("sgemm")[1::2]:
        kernel["dur"] = 30_000
    pair(folder, *jobs)


@finds("more-exposed-communication", after=2000)
@passes("more-exposed-communication", after=1050)
def without_steps_a_wait_of_1_ms_grows(folder, after):
    jobs = (Job(2, 1, [Collective("all_reduce", wait_us=wait)]) for wait in (1000, after))
    pair(folder, *map(without_steps, jobs))


@finds("more-host-syncs", before=[2, 2, 5], after=[3, 4, 6, 7])
@finds("more-host-syncs", before=[3, 3], after=[7, 7], settings="rules.more-host-syncs.allowed = 3")
@passes(
    "more-host-syncs", before=[3, 3], after=[6, 6], settings="rules.more-host-syncs.allowed = 3"
)
def the_syncs_of_each_step(folder, before, after):
    syncs_on_rank_1(folder, before, after)
