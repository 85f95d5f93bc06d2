"""Words that several hints share.

A hint names a command and the flags that matter. The line to paste, with its paths, comes from
``fixes.py``.
"""

from collections.abc import Mapping

REPAIR = "`trace-lint repair`"
CUDA_ACTIVITY = "record with `profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])`"
DRIVE_OBSERVER = (
    "let the profiler drive the observer: `profile(..., execution_trace_observer=observer)`"
)
SCHEDULE = (
    "pass `schedule=torch.profiler.schedule(wait=1, warmup=1, active=6, repeat=1)` and call "
    "`prof.step()` in every iteration; `step()` without a schedule writes no marker"
)
BUFFER = (
    "record fewer steps, or set `KINETO_CONFIG` to a file that holds "
    "`ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB=512` (on ROCm, `ROCTRACER_MAX_EVENTS=20000000`)"
)
SYNC_BEFORE_STOP = "call `torch.accelerator.synchronize()` before the profiler stops"
READ_LOG = "rerun with `KINETO_LOG_LEVEL=0` and read stderr"
ONE_RECORDING = "keep one process and one recording in each file, as torch wrote them"
DROP_NESTED_CALLS = (
    "`trace-lint repair --for hta` drops the calls that are nested in another with their id"
)
READ_KINETO_LOG = "rerun with `KINETO_LOG_LEVEL=0`, and read on stderr why Kineto got no records"
RECORD_HOST_ET = (
    "record one: `observer = ExecutionTraceObserver().register_callback(f'rank-{rank}.json')`, "
    "then `profile(..., execution_trace_observer=observer)`"
)
ACCEPT_CHANGE = "if the change is meant, make this run the one that `--against` names"
REST_IS_LOST = (
    "the end of the file is lost: copy it again, or record again and let the job finish writing it"
)
AS_WRITTEN = "use the trace as torch wrote it"
HOST_ET_AS_WRITTEN = "use the host ET as torch wrote it"
KINETO_AS_WRITTEN = "use the Kineto trace as torch wrote it"
KEEP_LAST_STEP = (
    "call `TraceAnalysis(..., include_last_profiler_step=True)`, or record more active steps"
)
CURRENT_SCHEMA = "record with a torch that writes 1.1.1-chakra.0.0.4, such as 2.13"
RECORD_WITH_IDS = "record both files again with torch 2.4 or later"
OLDER_PANDAS = "`pip install 'pandas<3'`"
NO_GRAPHS = "record with CUDA graphs off (in vLLM, `--enforce-eager`)"
NUMBERED_GROUPS = (
    "create groups with plain `new_group`: `use_local_synchronization=True` and `split_group` name"
    " them by a hash, and DeviceMesh calls `split_group` if `init_process_group` got a `device_id`"
)

#: CUPTI 13.1, as a header's `cupti_version` gives it. It fixed the clock bug of 12.6 to 13.0.
_SOUND_CUPTI = 130100


def newer_tracer(header: Mapping[str, object]) -> str | None:
    """The tracer that is known to record better times than this trace's, if there is one."""
    if "roctracer_version" in header or "hip_runtime_version" in header:
        return None
    version = header.get("cupti_version")
    return None if isinstance(version, int) and version >= _SOUND_CUPTI else "CUPTI 13.1 or later"


def repair_for(tool: str) -> str:
    return f"`trace-lint repair --for {tool}`"
