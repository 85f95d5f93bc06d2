from helpers import FLAT, cut, set_args, update
from rule_cases import finds, passes, skips
from trace_lint.testing import Collective, Job, comp, write_graph

SECOND = 1_000_000


@passes("empty-trace")
@passes("missing-profiler-steps", "kineto")
@skips("missing-profiler-steps", "host")
@passes("missing-collective-metadata", "host", "kineto")
@passes("bad-timestamp", "kineto")
@passes("overlapping-slices", "kineto")
def a_sound_job(job):
    pass


@finds("empty-trace", "kineto")
@passes("missing-profiler-steps", "kineto")
def only_metadata(job):
    job.drop(job.events(rank=1))


@finds("empty-trace", "kineto")
def only_step_markers(job):
    job.drop([event for event in job.events(rank=1) if "ProfilerStep" not in event["name"]])


@finds("empty-trace", "kineto")
def no_events(job):
    job.kineto[1]["traceEvents"] = []


@finds("empty-trace", "host", nodes=1)
@passes("empty-trace", "host", nodes=2)
def a_host_et_of(job, nodes):
    job.drop(job.nodes(rank=1)[:-nodes])


@finds("empty-trace", nodes=0)
@passes("empty-trace", nodes=1)
def a_graph_of(folder, nodes):
    write_graph(folder / "g.0.et", [comp(1)] * nodes)


@passes("empty-trace")
@passes("missing-profiler-steps")
def cut_before_any_work(file):
    cut(file, 0.035)


@finds("missing-profiler-steps", "kineto", world_size=1)
@finds("missing-profiler-steps", "kineto", world_size=2)
def no_markers(world_size):
    job = Job(world_size)
    return job.drop(job.events("ProfilerStep"))


@finds("missing-profiler-steps", "kineto")
def only_device_records(job):
    job.drop([event for event in job.events() if event["cat"] != "kernel"])


@finds(
    "missing-collective-metadata", "kineto", gone=["Process Group Name", "In msg nelems", "dtype"]
)
@finds("missing-collective-metadata", "kineto", gone=["In msg nelems", "dtype"])
@finds("missing-collective-metadata", "kineto", gone=["Process Group Name"])
def collectives_without(job, gone):
    set_args(job.events(), dict.fromkeys(gone))


@passes("missing-collective-metadata", "host", gone="dtype")
@finds("missing-collective-metadata", "host", gone="pg_name")
def a_host_call_without(job, gone):
    node = job.nodes("record_param_comms", rank=1)[0]
    node["attrs"] = [attr for attr in node["attrs"] if attr["name"] != gone]
    node["inputs"]["values"][2] = 0


@passes("missing-collective-metadata", "kineto")
def an_empty_message_without_a_type():
    job = Job(collectives=[Collective("all_reduce", 0)])
    set_args(job.events(), {"dtype": None})
    return job


@skips("missing-collective-metadata", "kineto")
def a_gloo_job():
    return Job(backend="gloo")


@finds("bad-timestamp", "kineto", ts=1)
@finds("bad-timestamp", "kineto", ts=1.8e19)
@passes("bad-timestamp", "kineto", dur=0)
@finds("bad-timestamp", "kineto", dur=-0.001)
@finds("bad-timestamp", "kineto", ts=0)
def a_kernel_with(**changes):
    job = Job(start_us=10_000 * SECOND)
    job.events("sgemm")[1].update(changes)
    return job


@finds("bad-timestamp", "kineto", minutes=61)
@passes("bad-timestamp", "kineto", minutes=59)
def late_kernels(job, minutes):
    for kernel in job.events("sgemm")[:2]:
        kernel["ts"] += minutes * 60 * SECOND


@finds("bad-timestamp", "kineto", start_us=SECOND)
@passes("bad-timestamp", "kineto", start_us=SECOND // 4)
def one_operator_at_zero(start_us):
    job = Job(start_us=start_us)
    job.events("aten::mm")[0]["ts"] = 0
    return job


@passes("bad-timestamp", "kineto", settings="[rules.bad-timestamp]\ntolerance-us = 60", lead=51)
@finds("bad-timestamp", "kineto", lead=51)
@passes("bad-timestamp", "kineto", lead=50)
@finds("bad-timestamp", "kineto", lead=50.01)
def a_kernel_before_its_launch(job, lead):
    job.events("sgemm")[1]["ts"] = job.events(cat="cuda_runtime")[3]["ts"] - lead


@passes("bad-timestamp", "kineto", spanned=30, launch="cudaGraphLaunch")
@finds("bad-timestamp", "kineto", spanned=20)
@passes("bad-timestamp", "kineto", spanned=19)
@finds("overlapping-slices", "kineto", spanned=20)
@passes("overlapping-slices", "kineto", spanned=1)
def a_kernel_lasts_over_later_ones(spanned, launch="cudaLaunchKernel"):
    job = Job(1, steps=1, collectives=[], operators=40)
    kernels = job.events("sgemm")
    kernels[0]["dur"] = kernels[spanned]["ts"] - kernels[0]["ts"] + 3
    update(job.events("cudaLaunchKernel"), name=launch)
    return job


@passes("overlapping-slices", "kineto", cat="cpu_op", longer=20)
@passes("overlapping-slices", "kineto", cat="cpu_instant_event", longer=21)
@passes("overlapping-slices", "kineto", cat="user_annotation", longer=21)
@passes("overlapping-slices", "kineto", cat="python_function", longer=21)
@finds("overlapping-slices", "kineto", cat="cpu_op", longer=21)
@finds("overlapping-slices", "kineto", cat="cpu_op", longer=20.01)
def an_operator_runs_into_the_next(job, cat, longer):
    first, second = job.events("aten::copy_")[0], job.events("aten::mm")[0]
    first.update(cat=cat, tid=9, dur=100 + longer)
    second.update(tid=9, ts=first["ts"] + 100, dur=100)


@finds("merged-trace")
@passes("missing-nccl-kernels", device=0)
@passes("missing-nccl-kernels")
@finds("duplicate-correlation")
@skips("overlapping-slices")
def two_ranks_in_one_file(folder, device=100):
    job = Job()
    update(job.events(cat="kernel", rank=1) + job.events(cat="gpu_memcpy", rank=1), pid=device)
    job.kineto[0]["traceEvents"] += job.kineto.pop(1)["traceEvents"]
    job.write(folder, "kineto")


@passes("merged-trace", "kineto")
def one_process_on_two_devices(job):
    update(job.events("nccl", cat="kernel"), pid=1)


@passes("empty-trace", "kineto", name="cudaMalloc")
@finds("empty-trace", "kineto", name="cudaStreamIsCapturing")
@finds("empty-trace", "kineto", name="hipGetDeviceCount")
def a_synchronisation_and(name):
    job = Job(1, collectives=[])
    job.drop([event for event in job.events() if event["cat"] != "cuda_runtime"])
    update(job.events(), name=name)
    job.events()[-1]["name"] = "cudaDeviceSynchronize"
    return job


@passes("overlapping-slices", "kineto")
def slices_that_start_together(job):
    step = job.events("ProfilerStep")[0]
    update(job.events("aten::copy_")[:1], ts=step["ts"], dur=20)
    job.kineto[0]["traceEvents"].reverse()


@finds("empty-trace")
def a_cut_file_comes_before_an_empty_one(folder):
    job = Job()
    cut(job.drop(job.events(rank=1)).write(folder, kineto=FLAT) / "rank-0.json")


@finds("empty-trace", "host")
def a_host_et_without_even_a_root(job):
    job.host[1]["nodes"] = []


@finds("missing-profiler-steps", "kineto")
def only_the_last_rank_has_no_markers(job):
    job.drop(job.events("ProfilerStep", rank=1))
