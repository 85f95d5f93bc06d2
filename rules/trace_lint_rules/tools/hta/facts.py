"""What each version of HolisticTraceAnalysis knows. A new version is a new entry in VERSIONS."""

from __future__ import annotations

import re

import msgspec
from msgspec.structs import replace

STEPS = (
    "load", "temporal_breakdown", "gpu_kernel_breakdown", "idle_time_breakdown",
    "comm_comp_overlap", "cuda_kernel_launch_stats", "queue_length_summary", "memory_bw_summary",
    "profiler_steps", "potential_stragglers", "aten_op_kernels_and_delay",
    "critical_path_analysis", "cupti_counter_data", "gpu_user_annotation_breakdown",
)  # fmt: skip
MTIA_LAUNCH = "runFunction - job_prep_and_submit_for_execution"
IDLE_CATEGORIES = (
    "kernel",
    "gpu_memcpy",
    "gpu_memset",
    "Kernel",
    "Memcpy",
    "Memset",
    "mtia_ccp_events",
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
STRAGGLER_PREFIX = "ncclKernel"
#: Events that count as the GPU's even without a stream.
SYNC_NAMES = ("Event Sync", "Context Sync")


class Version(msgspec.Struct, frozen=True):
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
    keeps_mtia_steps: bool
    no_queue_error: str
    duplicate_error: str
    #: The steps that crash on any trace under pandas 3, with their errors.
    pandas3_crashes: dict[str, str]

    def classify(self, name: str) -> str:
        if self.comm.match(name):
            return "communication"
        if self.memory.match(name):
            return "memory"
        return "other" if self.not_compute.match(name) else "compute"


_0_5_0 = Version(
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
    keeps_mtia_steps=False,
    no_queue_error="TypeError: 'NoneType' object is not subscriptable",
    duplicate_error="ValueError: cannot reindex on an axis with duplicate labels",
    pandas3_crashes={
        "critical_path_analysis": "ValueError: Cannot specify both 'axis' and 'index'/'columns'",
        "cupti_counter_data": "TypeError: The axis argument to unique is not supported",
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
    keeps_mtia_steps=True,
    no_queue_error=(
        "AssertionError: Queue length time series is required for kernel graph construction"
    ),
    duplicate_error="TypeError: list indices must be integers or slices, not Series",
    pandas3_crashes={},
)
#: Oldest first. The first is the one on PyPI, which is shown unless another is installed.
VERSIONS = {version.name: version for version in (_0_5_0, _0_6_1)}
