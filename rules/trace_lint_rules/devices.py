"""The one table of device families and communication libraries.

Settings and other packs add rows, or extend these by name. Rules ask the table, through
``trace_lint.model.devices.table()``, and spell out no device or library themselves.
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
    event_records=("EventRecord",),
    hints={
        "record": hints.CUDA_ACTIVITY,
        "no-records": (
            "rerun with `KINETO_LOG_LEVEL=0` and read stderr. Likely causes, in order: a CUDA"
            " toolkit on `LD_LIBRARY_PATH` (take it off); nsys or another CUPTI client (run without"
            " it); `TEARDOWN_CUPTI=1` between sessions (unset it);"
            " `CUPTI_ERROR_INSUFFICIENT_PRIVILEGES` (give the container `--cap-add=SYS_ADMIN`)"
        ),
    },
)
XPU = DeviceFamily(name="xpu", title="XPU", categories={"runtime": ("xpu_runtime", "xpu_driver")})
MTIA = DeviceFamily(
    name="mtia",
    title="MTIA",
    categories={"runtime": ("mtia_runtime",), "device": ("mtia_ccp_events",)},
)
HPU = DeviceFamily(name="hpu", title="Gaudi", categories={"device": ("hpu_op",)})
#: torch's slot for a device that lives outside its tree.
PRIVATE_USE = DeviceFamily(
    name="privateuse1",
    categories={"runtime": ("privateuse1_runtime", "privateuse1_driver")},
)

NCCL = Library(
    name="nccl",
    title="NCCL",
    backends=("nccl", "rccl"),
    kernels=(r"(?i)(?<![a-z])(?:nccl|rccl|msccl)",),
    runs_kernels=True,
    device="cuda",
    hints={
        "no-launch": (
            "rerun with `NCCL_DEBUG=INFO KINETO_LOG_LEVEL=0`: either CUPTI does not see NCCL's "
            "launch call (use a current torch, and take CUDA toolkits off `LD_LIBRARY_PATH`), or "
            "NCCL moved the data without a kernel"
        ),
    },
)
GLOO = Library(name="gloo", backends=("gloo",), runs_on_threads=True)
XCCL = Library(
    name="xccl",
    title="XCCL",
    backends=("xccl",),
    kernels=(r"(?i)(?<![a-z])oneccl",),
    device="xpu",
)
HCCL = Library(name="hccl", title="HCCL", backends=("hccl",), kernels=(r"(?i)(?<![a-z])hccl",))
UCC = Library(name="ucc", title="UCC", backends=("ucc",))
MPI = Library(name="mpi", title="MPI", backends=("mpi",))
