from helpers import launches_of, set_args, update
from rule_cases import finds, passes, skips
from trace_lint.testing import Job


@passes("missing-cpu-operators", "kineto")
@passes("missing-shapes", "kineto")
@finds("missing-call-stacks", "kineto")
@passes("opaque-graph-launch", "kineto")
@passes("large-trace", "kineto", settings="[rules.large-trace]\nmegabytes = 0.02")
@passes("uneven-kernel-counts", "kineto")
@passes("unstable-kernel-durations", "kineto")
def a_sound_job(job):
    pass


@skips("missing-cpu-operators", "kineto")
@skips("opaque-graph-launch", "kineto")
@skips("mostly-idle-gpu", "kineto")
def a_gloo_job():
    return Job(backend="gloo")


@finds("missing-cpu-operators", "kineto")
@skips("missing-shapes", "kineto")
def no_operators(job):
    job.drop(job.events(cat="cpu_op"))


@passes("missing-cpu-operators", "kineto", watched=True)
@finds("missing-cpu-operators", "kineto", watched=False)
def launches_on_a_thread_of_their_own(job, watched):
    launches = launches_of(job, "sgemm")
    update(launches, tid=77)
    if not watched:
        set_args(launches, {"External id": None})


@passes("missing-shapes", "kineto", count=3)
@finds("missing-shapes", "kineto", count=4)
def of_six_operators_some_lack_shapes(job, count):
    set_args(job.events("aten::")[:count], {"Input Dims": None})


@passes("missing-call-stacks", "kineto")
@finds("large-trace", "kineto", settings="[rules.large-trace]\nmegabytes = 0.01")
def with_python_frames(job):
    update(job.events("forward"), cat="python_function")


@finds("opaque-graph-launch", "kineto")
def compute_runs_in_graphs(job):
    update(launches_of(job, "sgemm"), name="cudaGraphLaunch")


@skips("uneven-kernel-counts", "kineto", steps=1, fewer=2)
@passes("uneven-kernel-counts", "kineto", steps=2, fewer=1)
@finds("uneven-kernel-counts", "kineto", steps=2, fewer=2)
def of_ten_kernels_a_step_has(steps, fewer):
    job = Job(1, steps, collectives=[], operators=10)
    return job.drop(job.events("sgemm")[:fewer])


@passes("uneven-kernel-counts", "kineto")
def a_kernel_launched_before_the_window(job):
    extra = job.events("sgemm")[0] | {"tid": 8, "args": {"correlation": 1, "stream": 8}}
    job.kineto[0]["traceEvents"].append(extra)


@passes("unstable-kernel-durations", "kineto", kernel="Memcpy", longer=900)
@passes("unstable-kernel-durations", "kineto", kernel="AllReduce", longer=900)
@passes("unstable-kernel-durations", "kineto", kernel="sgemm", longer=80)
@finds("unstable-kernel-durations", "kineto", kernel="sgemm", longer=81)
def one_run_takes(job, kernel, longer):
    job.events(kernel)[-1]["dur"] += longer


@passes("unstable-kernel-durations", "kineto", dur=12)
@finds("unstable-kernel-durations", "kineto", dur=13)
def a_small_kernel_in_one_step(job, dur):
    job.events(cat="gpu_memcpy")[-1].update(cat="kernel", name="small", dur=dur)


@finds("opaque-graph-launch", "kineto")
def a_graph_launch_comes_last_and_another_kernel_has_no_launch():
    job = Job(1, steps=1, collectives=[], operators=4)
    _, second, *last = launches_of(job, "sgemm")
    update(last, name="cudaGraphLaunch")
    job.kineto[0]["traceEvents"].sort(key=lambda event: event["name"] == "cudaGraphLaunch")
    return job.drop([second])


@finds("large-trace", "kineto", settings="[rules.large-trace]\nmegabytes = 2")
def a_header_of_three_megabytes():
    job = Job(1)
    job.kineto[0]["note"] = "x" * 3_000_000
    return job


@passes("uneven-kernel-counts", "kineto", fewer=[0, 2, 0], kernels=20)
@finds("uneven-kernel-counts", "kineto", fewer=[1, 0, 3], kernels=20)
@finds("uneven-kernel-counts", "kineto", fewer=[0, 0, 2], kernels=2)
def three_steps_lack(fewer, kernels):
    job = Job(1, 3, collectives=[], operators=kernels)
    every = job.events("sgemm")
    return job.drop([every[at * kernels + n] for at, own in enumerate(fewer) for n in range(own)])


@passes("unstable-kernel-durations", "kineto", times=(5, 5), unlaunched=900)
@passes("unstable-kernel-durations", "kineto", times=(1, 11), steady=57)
@finds("unstable-kernel-durations", "kineto", times=(1, 11), steady=56)
def a_kernel_beside_four_steady_ones(times, steady=60, unlaunched=None):
    job = Job(1, collectives=[])
    update(job.events("sgemm"), dur=steady)
    for copy, length in zip(job.events(cat="gpu_memcpy"), times, strict=True):
        copy.update(cat="kernel", name="small", dur=length)
    if unlaunched:
        extra = {"dur": unlaunched, "args": {"correlation": 1, "stream": 7}}
        job.kineto[0]["traceEvents"].append(job.events("small")[-1] | extra)
    return job
