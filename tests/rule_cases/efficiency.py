from rule_cases import finds, passes, skips
from sketches import event, label, launched, nccl, operator
from trace_lint.testing import Job

LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
COMPILE = "_compile.compile_inner (dynamo_timed)"
#: What the host can do while the GPU idles, from a start and for a length.
DOING = {
    "loading": lambda ts, dur: [label(LOADER, ts, dur)],
    "compiling": lambda ts, dur: [operator(COMPILE, ts, dur)],
    "saving": lambda ts, dur: [label("save_checkpoint", ts, dur)],
    "one operator": lambda ts, dur: [operator("aten::nonzero", ts, dur)],
    "many operators": lambda ts, dur: [
        operator(f"aten::op{n}", ts + n * dur / 10, dur / 10) for n in range(10)
    ],
    "a frame": lambda ts, dur: [event("python_function", "train.py(3): log", ts, dur)],
    "a sync": lambda ts, dur: [event("cuda_runtime", "cudaStreamSynchronize", ts, dur)],
    "a copy": lambda ts, dur: [event("cuda_runtime", "hipMemcpyWithStream", ts, dur)],
    "nothing": lambda ts, dur: [],
}


def idling(idle, doing="nothing", first=2, step_ms=100):
    """Each step idles for these milliseconds and then computes. `first=None` marks no steps."""
    job, events = Job(1, 0, []), [operator("aten::empty", 0, 1)]
    for position, milliseconds in enumerate(idle):
        start, wait, length = 1000 * step_ms * position, 1000 * milliseconds, 1000 * step_ms
        if first is not None:
            events.append(label(f"ProfilerStep#{first + position}", start, length))
        events += DOING[doing](start, wait) if wait else []
        events += launched("gemm", start + max(0, wait - 10), position + 1, dur=length - wait - 10)
    job.kineto[0]["traceEvents"] = events
    return job


@finds("mostly-idle-gpu", "kineto", doing="loading")
@finds("mostly-idle-gpu", "kineto", doing="compiling")
@finds("mostly-idle-gpu", "kineto", doing="saving")
@finds("mostly-idle-gpu", "kineto", doing="one operator")
@finds("mostly-idle-gpu", "kineto", doing="many operators")
@finds("mostly-idle-gpu", "kineto", doing="a frame")
@finds("mostly-idle-gpu", "kineto", doing="nothing")
@passes("mostly-idle-gpu", "kineto", doing="a sync")
@passes("mostly-idle-gpu", "kineto", doing="a copy")
def the_host_holds_the_gpu_up(doing):
    return idling([80] * 3, doing)


@finds("mostly-idle-gpu", "kineto", idle=[51, 51, 0])
@passes("mostly-idle-gpu", "kineto", idle=[49, 49, 49])
@passes("mostly-idle-gpu", "kineto", idle=[90, 0, 0])
@finds("mostly-idle-gpu", "kineto", idle=[0, 90, 0], settings="rules.mostly-idle-gpu.gap-share=0.2")
@passes("mostly-idle-gpu", "kineto", idle=[3, 3, 3], step_ms=4)
@finds("mostly-idle-gpu", "kineto", idle=[3, 3, 3, 3], step_ms=4)
@finds("mostly-idle-gpu", "kineto", idle=[80, 80], first=None)
def the_gpu_idles_for(idle, **more):
    return idling(idle, "loading", **more)


@passes("mostly-idle-gpu", "kineto")
def the_gpu_waits_in_a_collective():
    job = idling([90])
    job.kineto[0]["traceEvents"] += nccl("all_reduce", 5, external=9)
    job.kineto[0]["traceEvents"] += launched("ncclKernel_AllReduce", 10, 9, external=9, dur=89_000)
    return job


@skips("mostly-idle-gpu", "kineto")
def kernels_are_missing():
    job = idling([10] * 4)
    return job.drop(job.events("gemm")[1:3])


@finds("mostly-idle-gpu", "kineto")
def the_host_is_not_recorded():
    job = idling([80] * 2)
    return job.drop(job.events(cat="cpu_op"))


@finds("recompilation", "kineto", idle=[80, 80, 80])
@finds("recompilation", "kineto", idle=[0, 0, 31, 0])
@passes("recompilation", "kineto", idle=[0, 0, 29, 0])
@passes("recompilation", "kineto", idle=[90, 0, 0])
@passes("recompilation", "kineto", idle=[90, 90, 0], first=0)
@finds("recompilation", "kineto", idle=[90, 90, 90], first=0)
@passes("recompilation", "kineto", idle=[0, 0])
@skips("recompilation", "kineto", idle=[90])
def steps_compile_for(idle, **more):
    return idling(idle, "compiling", **more)


@finds("recompilation", "kineto", regions=["0/0", "1/2", "1/3", "1/4"])
@skips("recompilation", "kineto", regions=["0/0", "0/1", "1/0", "2/0"])
def a_window_without_steps_runs(regions):
    job = idling([50] * 4, "compiling", first=None)
    job.kineto[0]["traceEvents"] += [
        operator(f"Torch-Compiled Region: {region}", 100_000 * position + 60_000, 100)
        for position, region in enumerate(regions)
    ]
    return job
