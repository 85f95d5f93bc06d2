"""What each version of HolisticTraceAnalysis knows. A new version is a new entry in VERSIONS."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec.structs import replace

from trace_lint import Label

LOAD = "load"
TEMPORAL = "temporal_breakdown"
KERNELS = "gpu_kernel_breakdown"
IDLE = "idle_time_breakdown"
OVERLAP = "comm_comp_overlap"
LAUNCH_STATS = "cuda_kernel_launch_stats"
QUEUE = "queue_length_summary"
BANDWIDTH = "memory_bw_summary"
PROFILER_STEPS = "profiler_steps"
STRAGGLERS = "potential_stragglers"
ATEN = "aten_op_kernels_and_delay"
CRITICAL_PATH = "critical_path_analysis"
COUNTERS = "cupti_counter_data"
ANNOTATIONS = "gpu_user_annotation_breakdown"
SEQUENCES = "frequent_cuda_kernel_sequences"
ANALYSES = (
    TEMPORAL, KERNELS, IDLE, OVERLAP, LAUNCH_STATS, QUEUE, BANDWIDTH, PROFILER_STEPS, STRAGGLERS,
    ATEN, CRITICAL_PATH, COUNTERS, ANNOTATIONS, SEQUENCES,
)  # fmt: skip
STEPS = (LOAD, *ANALYSES)
#: These look at one rank, and the others at all.
ON_ONE_RANK = (ATEN, CRITICAL_PATH, SEQUENCES)

#: Set to 1, it keeps HTA from rounding times to microseconds.
NO_ROUNDING_VARIABLE = "HTA_DISABLE_NS_ROUNDING"

#: HTA opens only the files with these endings.
SUFFIXES = (".json", ".gz")
#: A single value of the wrong type in one of these fields makes loading fail.
STRICT_FIELDS = ("ts", "traceEvents")
STEP_NAME = "ProfilerStep"
#: With this many step names in a folder, HTA drops the last step.
STEPS_TO_TRIM = 2
MTIA_CATEGORY = "mtia_ccp_events"
MTIA_LAUNCH = "runFunction - job_prep_and_submit_for_execution"
IDLE_CATEGORIES = (
    "kernel",
    "gpu_memcpy",
    "gpu_memset",
    "Kernel",
    "Memcpy",
    "Memset",
    MTIA_CATEGORY,
)
STATS_LAUNCHES = (
    "cudaLaunchKernel",
    "cudaLaunchKernelExC",
    "cudaMemcpyAsync",
    "cudaMemsetAsync",
    MTIA_LAUNCH,
)
ATEN_LAUNCH = re.compile(r"cuda.*LaunchKernel|cuLaunchKernel|runFunction")
PATH_LAUNCH_CATEGORIES = ("cuda_runtime", "cuda_driver")
#: HTA seeks stragglers among the kernels with this prefix that last at least this share of a step.
STRAGGLER_PREFIX = "ncclKernel"
STRAGGLER_SHARE = 0.01
#: The device families whose kernels have no `stream` as torch writes them.
FAMILIES_WITHOUT_STREAM = ("xpu",)
#: Events that are no GPU work, and pass for it if they carry a `stream`.
ROLES_WITHOUT_STREAM = ("op", "annotation", "python", "runtime", "gpu_annotation")
#: Events that count as the GPU's even without a stream.
SYNC_NAMES = ("Event Sync", "Context Sync")

KernelClass = Literal["communication", "memory", "compute", "other"]


def is_in_call_stack(label: Label) -> bool:
    """HTA takes a track with pid or tid 0 for a GPU's, and builds no call stack for it."""
    return label.pid != 0 and label.tid != 0 and label.stream in (None, -1)


class HtaVersion(msgspec.Struct, frozen=True):
    name: str
    #: Kernel classes, each matched from the start of a name, in this order.
    comm: re.Pattern[str]
    memory: re.Pattern[str]
    not_compute: re.Pattern[str]
    #: The names that count as steps when it decides whether, and where, to trim.
    step: re.Pattern[str]
    queue_launches: tuple[str, ...]
    #: Whether a file without events is left out, where others crash on it.
    drops_empty_files: bool
    #: Whether it raises on a folder with no file to open, where others load nothing.
    needs_a_file: bool
    keeps_mtia_steps: bool
    unnumbered_step_error: str
    no_queue_error: str
    duplicate_error: str
    #: The steps that crash on any trace under pandas 3, with their errors.
    pandas3_crashes: dict[str, str]
    with_pandas3: bool = False
    rounds: bool = True

    def trims(self, step_names: Iterable[str]) -> bool:
        return sum(bool(self.step.match(name)) for name in step_names) >= STEPS_TO_TRIM

    def classify(self, name: str) -> KernelClass:
        return _classify(name, self.comm, self.memory, self.not_compute)


# The files of one job repeat each other's names, and a kernel's can run to kilobytes.
@functools.lru_cache(maxsize=4096)
def _classify(
    name: str, comm: re.Pattern[str], memory: re.Pattern[str], not_compute: re.Pattern[str]
) -> KernelClass:
    if comm.match(name):
        return "communication"
    if memory.match(name):
        return "memory"
    return "other" if not_compute.match(name) else "compute"


_0_5_0 = HtaVersion(
    name="0.5.0",
    comm=re.compile(r"nccl.*Kernel"),
    memory=re.compile(r"Memcpy|Memset|dma"),
    not_compute=re.compile(r".*(Memcpy|Sync)"),
    step=re.compile(r".*ProfilerStep"),
    queue_launches=(
        *STATS_LAUNCHES, "cuLaunchKernel", "hipLaunchKernel", "hipExtModuleLaunchKernel",
        "hipMemcpyAsync", "hipMemsetAsync", "hipMemcpyWithStream",
    ),
    drops_empty_files=False,
    needs_a_file=True,
    keeps_mtia_steps=False,
    unnumbered_step_error="AttributeError: 'NoneType' object has no attribute 'group'",
    no_queue_error="TypeError: 'NoneType' object is not subscriptable",
    duplicate_error="ValueError: cannot reindex on an axis with duplicate labels",
    pandas3_crashes={
        CRITICAL_PATH: "ValueError: Cannot specify both 'axis' and 'index'/'columns'",
        COUNTERS: "TypeError: The axis argument to unique is not supported",
    },
)  # fmt: skip
_0_6_1 = replace(
    _0_5_0,
    name="0.6.1",
    comm=re.compile(r"nccl|hip|hccl|.*ncclKernel"),
    not_compute=re.compile(
        r".*(Memcpy|Memset|dma|Sync)|cuda.*LaunchKernel|Stream Wait Event|runFunction|job_exe"
        r"|packet|pe_exe|cpum_exe_subgraph|collective_subgraph_execution"
    ),
    step=re.compile(r"ProfilerStep#\d"),
    queue_launches=(*_0_5_0.queue_launches, "cuLaunchKernelEx"),
    drops_empty_files=True,
    needs_a_file=False,
    keeps_mtia_steps=True,
    unnumbered_step_error="AssertionError: Failed to parse profiler step",
    no_queue_error=(
        "AssertionError: Queue length time series is required for kernel graph construction"
    ),
    duplicate_error="TypeError: list indices must be integers or slices, not Series",
    pandas3_crashes={},
)
#: Oldest first. The first is the one on PyPI, which is shown unless another is installed.
VERSIONS = {version.name: version for version in (_0_5_0, _0_6_1)}


def is_comm_in_every_version(kernel: str) -> bool:
    return all(version.comm.match(kernel) for version in VERSIONS.values())
