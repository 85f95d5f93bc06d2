"""The one table of device families and communication libraries.

Settings and other packs add rows, or extend these by name. Rules ask the table, through
``trace_lint.toolkit.devices.table()``, and spell out no device or library themselves.
"""

from trace_lint import DeviceFamily, Library
from trace_lint_rules import hints

#: ROCm writes CUDA's categories and tensors, and calls that start with ``hip``.
CUDA = DeviceFamily(
    name="cuda",
    title="CUDA",
    tracer="CUPTI",
    categories={
        "runtime": ("cuda_runtime", "cuda_driver"),
        "sync": ("cuda_sync",),
        "counters": ("cuda_profiler_range",),
    },
    tensors=("cuda",),
    launches=(r"^(?:cu|cuda|hip)\w*Launch(?!HostFunc)",),
    graph_launches=("GraphLaunch",),
    capture_begins=("StreamBeginCapture",),
    capture_ends=("StreamEndCapture",),
    device_syncs=("DeviceSynchronize",),
    stream_syncs=("StreamSynchronize",),
    event_syncs=("EventSynchronize",),
    implicit_syncs=(r"^(?:cuda|cuMem|hip|hipHost)Free(?:Host)?(?:_v2)?$",),
    copy_calls=(r"^[a-z]+\w*Memcpy",),
    stream_waits=("StreamWaitEvent",),
    queries=(r"[a-z](?:Get|Is|Peek|Query|Synchronize|SetDevice)(?![a-z])",),
    event_records=("EventRecord",),
    hints={
        "record": hints.CUDA_ACTIVITY,
        "no-records": (
            "rerun with `KINETO_LOG_LEVEL=0` and read stderr. Likely causes, in order: a CUDA"
            " toolkit on `LD_LIBRARY_PATH` (take it off); nsys or another CUPTI client (run without"
            " it); `TEARDOWN_CUPTI=1` between sessions (unset it);"
            " `CUPTI_ERROR_INSUFFICIENT_PRIVILEGES` (give the container `--cap-add=SYS_ADMIN`)"
        ),
        "first-capture": (
            "CUPTI may not have been ready: give the schedule a warm-up step, or discard the first"
            " capture. If the job opens an empty profiler at start-up, as"
            " `_init_for_cuda_graphs()` does, try without it"
        ),
        "later-capture": (
            "CUPTI did not start again: unset `TEARDOWN_CUPTI`, or take one capture in each process"
        ),
    },
)
XPU = DeviceFamily(
    name="xpu",
    title="XPU",
    tracer="PTI",
    categories={"runtime": ("xpu_runtime", "xpu_driver"), "sync": ("xpu_sync",)},
    tensors=("xpu",),
    # Level Zero's own launches lie within these.
    launches=(r"^(?:ur|pi|piext)Enqueue\w*KernelLaunch",),
    stream_syncs=(r"^(?:ur|pi)QueueFinish",),
    event_syncs=(r"^(?:urEventWait|piEventsWait)$",),
    hints={
        "record": "record with `profile(activities=[ProfilerActivity.CPU, ProfilerActivity.XPU])`",
        "no-records": (
            "check that `torch.profiler.supported_activities()` lists XPU, then rerun with"
            " `KINETO_LOG_LEVEL=0` and read stderr"
        ),
    },
)
MTIA = DeviceFamily(
    name="mtia",
    title="MTIA",
    categories={"runtime": ("mtia_runtime",), "device": ("mtia_ccp_events",)},
    tensors=("mtia",),
    hints={
        "record": "record with `profile(activities=[ProfilerActivity.CPU, ProfilerActivity.MTIA])`"
    },
)
HPU = DeviceFamily(name="hpu", title="Gaudi", categories={"device": ("hpu_op",)})
#: torch's slot for a device that lives outside its tree.
PRIVATE_USE = DeviceFamily(
    name="privateuse1",
    categories={"runtime": ("privateuse1_runtime", "privateuse1_driver")},
)

#: The watchdog goes by the old name of the buffer's size in every release.
_NCCL_DUMPS = (
    "rerun with `TORCH_NCCL_TRACE_BUFFER_SIZE=2000 TORCH_NCCL_DUMP_ON_TIMEOUT=1"
    " {}=DUMPS/rank_`, and run `trace-lint DUMPS/`"
)
NCCL = Library(
    name="nccl",
    title="NCCL",
    backends=("nccl", "rccl", "nccl2", "nccl-legacy", "nccl-lazy", "ncclx", "rcclx"),
    kernels=(r"(?i)(?<![a-z])(?:nccl|rccl|msccl)",),
    runs_kernels=True,
    device="cuda",
    hints={
        "no-launch": (
            "rerun with `NCCL_DEBUG=INFO KINETO_LOG_LEVEL=0`: either CUPTI does not see NCCL's "
            "launch call (use a current torch, and take CUDA toolkits off `LD_LIBRARY_PATH`), or "
            "NCCL moved the data without a kernel"
        ),
        "no-kernel": (
            "record with the CUPTI and NCCL that come with a current torch (take others off"
            " `LD_LIBRARY_PATH` and `LD_PRELOAD`), and with `KINETO_LOG_LEVEL=0`, which counts the"
            " records dropped as `Out-of-range` on stderr. On ROCm 7.2.1, use 7.2.2"
        ),
        "network": "Rerun with `NCCL_DEBUG=INFO`, and run nccl-tests on the same nodes",
        "dumps": _NCCL_DUMPS.format("TORCH_NCCL_DEBUG_INFO_TEMP_FILE") + " (torch 2.3 or later)",
        "dumps-before-2.8": _NCCL_DUMPS.format("TORCH_NCCL_DEBUG_INFO_TEMP_FILE"),
        "dumps-from-2.8": _NCCL_DUMPS.format("TORCH_FR_DUMP_TEMP_FILE"),
    },
)
GLOO = Library(
    name="gloo",
    backends=("gloo",),
    runs_on_threads=True,
    hints={
        "network": "Check that `GLOO_SOCKET_IFNAME` names an interface that reaches every node",
        "dumps": (
            "rerun with `TORCH_FR_BUFFER_SIZE=2000`, and have every rank write"
            " `torch._C._distributed_c10d._dump_fr_trace()` to `DUMPS/rank_N` when a call fails and"
            " on SIGTERM, as docs/hangs.md shows; then run `trace-lint DUMPS/`"
        ),
    },
)
#: oneCCL can launch from threads of its own, so a call need not show its kernel.
XCCL = Library(
    name="xccl",
    title="XCCL",
    backends=("xccl",),
    kernels=(r"(?i)(?<![a-z])oneccl",),
    device="xpu",
)
#: MTIA, Gaudi and Ascend each have a library of this name, so it implies no device.
HCCL = Library(name="hccl", title="HCCL", backends=("hccl",), kernels=(r"(?i)(?<![a-z])hccl",))
UCC = Library(name="ucc", title="UCC", backends=("ucc",))
MPI = Library(name="mpi", title="MPI", backends=("mpi",))

# The libraries below are called directly, and not as a backend of torch.distributed.

SYMMETRIC_MEMORY = Library(
    name="symm-mem",
    title="symmetric memory",
    kernels=(
        r"\b(?:multimem_\w+|(?:one|two)_shot_all_reduce)_kernel",
        r"\bsymmetric_memory::\w*(?:barrier|signal)_kernel",
    ),
    operators=(
        r"^symm_mem::(?:multimem_|one_shot_|two_shot_|reduce_scatter_out|all_to_all_vdev)",
        r"^symm_mem::nvshmem_(?:all_to_all|broadcast)",
    ),
    operations={r"\bsymmetric_memory::\w*signal_kernel": "send_recv"},
)
#: vLLM's kernels, which SGLang and AITER have copies of, and its QuickReduce for ROCm.
CUSTOM_ALL_REDUCE = Library(
    name="custom-all-reduce",
    title="vLLM's or SGLang's all-reduce",
    kernels=(r"cross_device_reduce_", r"allreduce_prototype_"),
    operators=(r"^(?:_C_custom_ar|sgl_kernel)::(?:qr_)?all_reduce",),
    operations={r"cross_device_reduce_": "all_reduce"},
)
#: TensorRT-LLM's kernels, which FlashInfer ships too. Some also normalise the result.
TENSORRT_LLM = Library(
    name="trtllm",
    title="TensorRT-LLM's or FlashInfer's all-reduce",
    kernels=(r"allreduce_fusion_kernel", r"(?i)(?:one|two)ShotAllReduce\w*Kernel"),
)
#: Its ``get_dispatch_layout`` only computes.
DEEP_EP = Library(
    name="deepep",
    title="DeepEP",
    kernels=(r"\bdeep_ep::(?!.*get_dispatch_layout)",),
    operations={r"\bdeep_ep::[\w:]*barrier": "barrier", r"\bdeep_ep::": "all_to_all"},
)
MORI = Library(
    name="mori",
    title="MoRI",
    kernels=(r"\bEp(?:Dispatch|Combine)\w*Kernel",),
    operations={r"\bEp(?:Dispatch|Combine)": "all_to_all"},
)
NVSHMEM = Library(
    name="nvshmem",
    title="NVSHMEM",
    kernels=(r"^[^(]*\b(?:nvshmem|rocshmem)", r"_on_stream_kernel"),
)
#: Transformer Engine's overlap of tensor-parallel communication.
USERBUFFERS = Library(
    name="userbuffers",
    title="Transformer Engine's userbuffers",
    kernels=(r"\bk?userbuffers_",),
    operations={
        r"userbuffers_\w+_ag\b": "all_gather",
        r"userbuffers_\w+_rs": "reduce_scatter",
        r"\buserbuffers_\w*sum": "all_reduce",
        r"\bkuserbuffers_p": "send_recv",
    },
)
