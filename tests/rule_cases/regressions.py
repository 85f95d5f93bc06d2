from dataclasses import replace

from helpers import cut, paced, set_args
from rule_cases import finds, passes, skips
from trace_lint.testing import Collective, Job
from trace_lint.testing.job import DDP

GRADIENTS = DDP[1]
METRIC = Collective("all_reduce", 100_000)


def pair(folder, before, after, stage="kineto"):
    before.write(folder / "before", "kineto")
    after.write(folder / "after", stage)


def without_steps(job):
    return job.drop(job.events("ProfilerStep"))


@passes("incomparable-runs")
@passes("collectives-changed")
@passes("slower-steps")
@passes("more-host-syncs")
@passes("more-exposed-communication")
def more_steps_with_other_numbers(folder):
    pair(folder, Job(steps=3), Job(steps=5, first_step=70))


@skips("collectives-changed", "kineto")
def no_earlier_run():
    return Job()


@finds("incomparable-runs")
@skips("slower-steps")
def another_world_size(folder):
    pair(folder, Job(2), Job(4))


@finds("incomparable-runs")
def other_ranks(folder):
    pair(folder, Job(ranks=[0]), Job(ranks=[1]))


@finds("incomparable-runs")
def another_backend(folder):
    pair(folder, Job(), Job(backend="gloo"))


@finds("incomparable-runs")
def another_model(folder):
    jobs = Job(operators=10), Job(operators=10)
    for model, job in enumerate(jobs):
        for at, event in enumerate(job.events("aten::mm")):
            event["name"] = f"aten::layer_{model}_{at % 10}"
    pair(folder, *jobs)


@finds("incomparable-runs")
def only_graphs(folder):
    pair(folder, Job(), Job(), "chakra")


@finds("incomparable-runs")
def steps_in_one_run_only(folder):
    pair(folder, Job(), without_steps(Job()))


@finds("incomparable-runs", steps=3)
@finds("collectives-changed", steps=2)
def no_steps_in_either(folder, steps):
    pair(folder, without_steps(Job()), without_steps(Job(steps=steps, collectives=[*DDP, METRIC])))


@finds("incomparable-runs")
def nothing_in_common(folder):
    pair(folder, Job(), Job(), "host")
    for path in folder.glob("after/host/*"):
        cut(path, 0.9)


@finds("incomparable-runs")
@skips("collectives-changed")
def a_damaged_reference(folder):
    pair(folder, Job(steps=4), Job(steps=4, collectives=[*DDP, METRIC]))
    for path in folder.glob("before/kineto/*"):
        cut(path, 0.5)


@finds("collectives-changed")
def every_collective_went(folder):
    pair(folder, Job(), Job(collectives=[]))


@finds("collectives-changed", stage="host")
@finds("collectives-changed", stage="kineto")
def an_all_reduce_came(folder, stage):
    pair(folder, Job(), Job(collectives=[*DDP, METRIC]), stage)


@finds("collectives-changed")
def a_broadcast_went(folder):
    pair(folder, Job(), Job(collectives=[GRADIENTS]))


@finds("collectives-changed", elements=4097)
@finds("collectives-changed", elements=8192)
@finds("collectives-changed", dtype="BFloat16")
def the_gradients_differ(folder, **changes):
    pair(folder, Job(), Job(collectives=[DDP[0], replace(GRADIENTS, **changes)]))


@passes("collectives-changed", members=[2, 3])
@finds("collectives-changed", members=[1, 3])
def a_group_has_another_name(folder, members):
    before = Job(4, collectives=[replace(METRIC, group="1")], groups={"1": [2, 3]})
    pair(folder, before, Job(4, collectives=[replace(METRIC, group="7")], groups={"7": members}))


@passes("collectives-changed", sizes=(1040, 970, 1100))
@finds("collectives-changed", sizes=(2040, 1970, 2100))
def sizes_vary_between_steps(folder, sizes):
    def job(own):
        calls = [Collective("all_to_all", size, steps=[at]) for at, size in enumerate(own, 1)]
        return Job(steps=3, collectives=calls)

    pair(folder, job((1000, 1050, 980)), job(sizes))


@finds("collectives-changed", steps=[3])
@finds("collectives-changed", steps=[2, 4])
def an_all_reduce_in_some_steps(folder, steps):
    pair(folder, Job(steps=4), Job(steps=4, collectives=[*DDP, replace(METRIC, steps=steps)]))


@passes("collectives-changed")
def shapes_in_one_run_only(folder):
    bare = Job(backend="gloo", detailed=True)
    set_args(bare.events(), dict.fromkeys(["Input Dims", "Input type", "Concrete Inputs"]))
    pair(folder, bare, Job(backend="gloo", detailed=True))


@passes("slower-steps", before=[100, 100, 100], after=[109, 109, 109])
@finds("slower-steps", before=[80, 100, 120], after=[100, 125, 140])  # It cannot tell.
@passes("slower-steps", before=[100, 100, 100], after=[900, 100, 100])
@finds("slower-steps", before=[100], after=[118])  # It cannot tell.
@finds("slower-steps", before=[100, 100, 100], after=[112, 112, 112])
@passes("slower-steps", before=[100, 100, 100], after=[50, 50, 50])
@passes(
    "slower-steps",
    settings="rules.slower-steps.tolerance = 0.6",
    before=[100, 100],
    after=[150, 150],
)
def step_times(folder, before, after):
    pair(folder, paced(Job(steps=len(before)), before), paced(Job(steps=len(after)), after))


@finds("more-host-syncs", before=[1, 1, 1], after=[3, 3, 3])
@passes("more-host-syncs", before=[1, 1, 1], after=[1, 9, 1])
@passes("more-host-syncs", before=[0, 1, 0], after=[1, 0, 1])
@passes("more-host-syncs", before=[3, 3, 3], after=[1, 1, 1])
@passes(
    "more-host-syncs", settings="rules.more-host-syncs.allowed = 2", before=[1, 1], after=[3, 3]
)
def syncs_on_rank_1(folder, before, after):
    def job(counts):
        made = Job(steps=len(counts))
        for call, count in zip(made.events("cudaMemcpyAsync", rank=1), counts, strict=True):
            sync = call | {"name": "cudaStreamSynchronize", "dur": 0, "args": {}}
            made.kineto[1]["traceEvents"] += [sync] * count
        return made

    pair(folder, job(before), job(after))


@skips("more-host-syncs")
def a_cpu_job(folder):
    pair(folder, Job(backend="gloo"), Job(backend="gloo"))


@finds("slower-steps", before=10, after=40, step=130)
@finds("more-exposed-communication", before=10, after=40, step=130)
@passes("more-exposed-communication", before=10, after=11.5, step=100)
@passes("more-exposed-communication", before=0.5, after=1.5, step=100)
@passes("more-exposed-communication", before=40, after=10, step=100)
def the_all_reduce_lasts(folder, before, after, step):
    def job(wait_ms, step_ms):
        calls = [replace(GRADIENTS, wait_us=wait_ms * 1000)]
        return paced(Job(steps=3, collectives=calls), [step_ms] * 3)

    pair(folder, job(before, 100), job(after, step))
