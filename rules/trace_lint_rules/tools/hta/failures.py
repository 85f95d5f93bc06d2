"""The ways in which HTA fails. ``$error`` comes from the version's facts."""

from __future__ import annotations

from dataclasses import replace

from trace_lint import Failure
from trace_lint_rules import hints

_REPAIR = hints.repair_for("hta")
_SAME_STEPS = "record the same steps, two or more, on every rank"
_ONE_CALL_EACH = "keep one call for each correlation id"
_STEP_RULES = ("missing-profiler-steps", "step-mismatch")
_NO_WINDOW = "UndefinedVariableError: name 'nan' is not defined"

# Which files it loads, and as which ranks.
PASSED_OVER = Failure(
    key="passed-over",
    outcome="wrong",
    reason="HTA passes over $file, since it opens only names that end in .json or .gz",
    hint="rename it",
    caused_by=("misleading-file-name",),
)
OTHER_FILE_BECOMES_RANK = Failure(
    key="other-files",
    outcome="crash",
    reason="HTA takes every .json and .gz file for a trace, so $file becomes rank $rank",
    hint=f"give HTA a folder with only the Kineto traces, as {_REPAIR} makes",
)
OTHER_FILE_DISPLACES_RANK = replace(
    OTHER_FILE_BECOMES_RANK,
    reason=(
        "HTA takes every .json and .gz file for a trace, so $file displaces rank $rank if the file"
        " system lists it last"
    ),
)
OTHER_FILE_HIDES_RANK = replace(OTHER_FILE_DISPLACES_RANK, outcome="wrong")
_TAKES = "HTA takes $files for rank $rank, $fate"
_SEARCHES = 'it finds a rank by searching the text for `"rank": ` with a space'
SEVERAL_RECORDINGS = Failure(
    key="rank-discovery",
    loses_ranks=True,
    outcome="wrong",
    reason=f"{_TAKES}: it does not tell jobs or profiling cycles apart",
    hint="keep one job and one profiling cycle in each folder",
    caused_by=("duplicate-rank", "unknown-rank"),
)
RANK_NOT_STATED = replace(
    SEVERAL_RECORDINGS,
    reason=f"{_TAKES}: a file without a rank counts as rank 0",
    hint="keep one trace in each folder, or write the ranks with `trace-lint repair --rank FILE=N`",
)
RANK_NOT_FOUND = replace(
    SEVERAL_RECORDINGS,
    reason=f"{_TAKES}: {_SEARCHES}, and in $file there is none",
    hint=f"{hints.REPAIR} writes each rank where HTA looks",
    repairable=True,
)
ANOTHER_RANK_FOUND = replace(
    RANK_NOT_FOUND, reason=f"{_TAKES}: {_SEARCHES}, and in $file the first is not the header's"
)
NOTHING_LOADED = Failure(
    key="nothing",
    outcome="empty",
    reason="HTA finds no trace that it can load",
    hint="name each trace *.json or *.json.gz",
    caused_by=("misleading-file-name", "empty-trace"),
)
NOTHING_TO_OPEN = replace(NOTHING_LOADED, outcome="crash", error="ValueError")

# Loading one file.
BARE_ARRAY = Failure(
    key="bare-array",
    outcome="crash",
    reason="$file is a bare array of events",
    hint=f"wrap it in an object, as {hints.REPAIR} does",
    error="AttributeError: 'list' object has no attribute 'items'",
)
BAD_FIELD = Failure(
    key="schema",
    outcome="crash",
    reason="`$field` has the wrong type in $file",
    hint=hints.AS_WRITTEN,
    error="TypeError",
    caused_by=("schema-violation",),
)
NO_EVENTS = Failure(
    key="no-events",
    outcome="crash",
    reason="$file has no events that HTA keeps",
    hint="record that rank again, or move its file away",
    error="KeyError: 'ts'",
    caused_by=("empty-trace",),
)
NO_SLICES = replace(NO_EVENTS, error="KeyError: ['dur', 'cat']")
RANK_LEFT_OUT = replace(
    NO_EVENTS, outcome="wrong", reason=f"{NO_EVENTS.reason}, so the rank is left out", error=""
)
UNNUMBERED_STEP = Failure(
    key="step-name",
    outcome="crash",
    reason="the marker $marker has no #number",
    hint="name your markers ProfilerStep#1 and so on, or let `prof.step()` write them",
    error="$error",
)
INDEX_OVERFLOW = Failure(
    key="pandas3",
    outcome="crash",
    reason=(
        "under pandas 3, event positions overflow a column that is sized for the small"
        " correlation ids"
    ),
    hint=hints.OLDER_PANDAS,
    error="TypeError: Invalid value",
)
RANK_TRIMMED_AWAY = Failure(
    key="emptied",
    outcome="empty",
    reason=(
        "the folder has several step names, so HTA drops everything from each rank's last marker"
        " on, and that is all of $file, which has $steps"
    ),
    hint=_SAME_STEPS,
    caused_by=_STEP_RULES,
)
LAST_STEP_LEFT_OUT = Failure(outcome="ok", reason="HTA leaves out the last step")
LOADING_FAILS = Failure(outcome="blocked", reason="loading fails: $cause")
BROKEN_BY_PANDAS_3 = Failure(
    key="pandas3",
    outcome="crash",
    reason="in HTA $version, it fails under pandas 3 even on a sound trace",
    hint=hints.OLDER_PANDAS,
    error="$error",
)

# Why no GPU event survives loading.
COUNTER_MODE = Failure(
    key="counter-mode",
    outcome="empty",
    reason="the trace was recorded in CUPTI counter mode, which has no kernel events",
    hint="record once more without `profiler_metrics`",
)
NO_GPU_EVENTS = Failure(
    key="no-gpu",
    outcome="empty",
    reason="no GPU event was recorded",
    hint=hints.CUDA_ACTIVITY,
    caused_by=("no-gpu-activity", "truncated-file"),
)
CPU_ONLY = replace(
    NO_GPU_EVENTS,
    reason="no GPU event was recorded, as in any CPU-only job",
    hint=f"HTA analyses GPU work; if there is any, {hints.CUDA_ACTIVITY}",
)
NO_EVENTS_LEFT = Failure(
    key="emptied",
    outcome="empty",
    reason="trimming the last step leaves this rank with no events",
    hint=_SAME_STEPS,
    caused_by=_STEP_RULES,
)
NO_STREAM = Failure(
    key="no-stream",
    outcome="empty",
    reason=(
        "none of the $count GPU events has an integer `args.stream`, so HTA takes them for CPU"
        " events"
    ),
    hint=f"{hints.AS_WRITTEN}, or set each kernel's `args.stream` to its `tid`",
)
NO_LAUNCH_CALLS = Failure(
    key="no-launch",
    outcome="empty",
    reason=(
        "no GPU event has a launch call, and HTA drops such events from a trace of two steps or"
        " more"
    ),
    hint=(
        f"{hints.AS_WRITTEN}, with its cuda_runtime events, or record a single step, which HTA does"
        " not trim"
    ),
    caused_by=("kernel-without-launch",),
)
ONLY_LAST_STEP = Failure(
    key="last-step",
    outcome="empty",
    reason="every GPU event belongs to the last step, which HTA drops",
    hint=hints.KEEP_LAST_STEP,
)

# The analyses that crash, where others give nothing, for want of what ``$cause`` names.
TEMPORAL_WITHOUT_GPU = Failure(
    outcome="crash",
    reason="$cause",
    error="IndexError: single positional indexer is out-of-bounds",
)
IDLE_WITHOUT_GPU = replace(TEMPORAL_WITHOUT_GPU, error="ValueError: No objects to concatenate")
PATH_WITHOUT_QUEUE = replace(TEMPORAL_WITHOUT_GPU, error="$error")
PATH_WITHOUT_EVENTS = replace(TEMPORAL_WITHOUT_GPU, error=_NO_WINDOW)

# What makes the breakdowns silently wrong.
IMPOSSIBLE_TIME = Failure(
    key="timestamp",
    outcome="wrong",
    reason=(
        "a GPU event with an impossible time stretches the window, so idle time will be near 100%"
    ),
    hint="remove that event from a copy, or record again",
    caused_by=("bad-timestamp",),
)
KERNELS_COUNTED_TWICE = Failure(
    key="doubled",
    outcome="wrong",
    reason=(
        "kernels are counted once for each call with their correlation id, which adds $share to GPU"
        " time"
    ),
    hint=_ONE_CALL_EACH,
    caused_by=("duplicate-correlation",),
)
_MISTAKEN = "$share of GPU time is {} that will be counted as {}, by names like $example"
_NEITHER = "neither compute nor communication"
COMMUNICATION_AS_COMPUTE = Failure(
    key="communication-as-compute",
    outcome="wrong",
    reason=_MISTAKEN.format("communication", "compute"),
    hint=f"{_REPAIR} renames those kernels",
    caused_by=("unrecognized-comm-kernel",),
)
COMMUNICATION_AS_OTHER = replace(
    COMMUNICATION_AS_COMPUTE,
    key="communication-as-other",
    reason=_MISTAKEN.format("communication", _NEITHER),
)
COMPUTE_AS_COMMUNICATION = Failure(
    key="compute-as-communication",
    outcome="wrong",
    reason=_MISTAKEN.format("compute", "communication"),
    hint="rename those kernels in a copy of the trace",
)
COMPUTE_AS_OTHER = replace(
    COMPUTE_AS_COMMUNICATION, key="compute-as-other", reason=_MISTAKEN.format("compute", _NEITHER)
)
FALSE_BUSY = Failure(
    key="false-busy",
    outcome="wrong",
    reason=(
        "$category events carry a stream, so HTA counts them as GPU work: $share of the window will"
        " look busy and is not"
    ),
    hint="remove `args.stream` from the $category events in a copy",
)
FALSE_BUSY_BY_SYNCS = replace(
    FALSE_BUSY, hint="for breakdowns, record without `enable_cuda_sync_events`"
)
ROUNDING = Failure(
    key="rounding",
    outcome="wrong",
    reason="HTA rounds starts up and ends down to a microsecond, which loses $share of GPU time",
    hint="run HTA with `HTA_DISABLE_NS_ROUNDING=1`",
)
RECORDS_STOP = Failure(
    key="records-stop",
    outcome="wrong",
    reason="device records stop part-way, so the result covers only the start of the window",
    hint=hints.BUFFER,
    caused_by=("lost-gpu-records",),
)

# The kernel and idle-time breakdowns.
NOTHING_CLASSIFIED = Failure(
    key="unclassified",
    outcome="empty",
    reason="HTA classifies none of the GPU events",
    hint="rename the kernels in a copy of the trace",
)
UNKNOWN_CATEGORIES = Failure(
    key="categories",
    outcome="crash",
    reason="no GPU event has a category that HTA knows",
    hint=hints.AS_WRITTEN,
    error=IDLE_WITHOUT_GPU.error,
)
NO_GAP = Failure(
    key="no-gap",
    outcome="empty",
    reason="no stream has a gap between two events, so the ratios are NaN",
    hint="record more work or more steps",
)

# The overlap.
COMMUNICATION_NOT_RECOGNIZED = Failure(
    key="comm-names",
    outcome="empty",
    reason="the overlap is NaN, because HTA does not take $kernel for communication",
    hint=f"{_REPAIR} renames the kernels",
    caused_by=("unrecognized-comm-kernel",),
)
COMMUNICATION_TRIMMED = Failure(
    key="comm-trimmed",
    outcome="empty",
    reason="the overlap is NaN, because trimming the last step drops every communication kernel",
    hint=hints.KEEP_LAST_STEP,
    caused_by=("kernel-without-launch",),
)
ALL_CALLS_WITHOUT_KERNEL = Failure(
    key="no-comm-kernels",
    outcome="empty",
    reason=(
        "the overlap is NaN, because HTA counts only NCCL kernels, not the nccl:* calls on the CPU"
    ),
    hint=hints.BUFFER,
    caused_by=("missing-nccl-kernels",),
)
SOME_CALLS_WITHOUT_KERNEL = Failure(
    key="some-kernels",
    outcome="wrong",
    reason="the overlap leaves out $calls without a kernel",
    hint=hints.BUFFER,
    caused_by=("missing-nccl-kernels",),
)
NO_COMMUNICATION = Failure(
    key="no-communication",
    outcome="empty",
    reason="the overlap is NaN, because the trace has no communication",
    hint="record a job that communicates over NCCL, with two ranks or more",
)
COMMUNICATION_ON_GLOO = replace(
    NO_COMMUNICATION, reason="the overlap is NaN, because gloo runs no kernels"
)
GROUP_OF_ONE = replace(
    NO_COMMUNICATION, reason="the overlap is NaN, because a group of one rank launches no kernels"
)

# The launch statistics and the queue length.
UNCORRELATED_LAUNCHES = Failure(
    key="uncorrelated",
    outcome="wrong",
    reason="without correlation ids, HTA pairs every CPU event with every kernel",
    hint=hints.AS_WRITTEN,
    caused_by=("kernel-without-launch",),
)
NO_TIED_LAUNCH = Failure(
    key="launches",
    outcome="empty",
    reason="no GPU event is tied to a launch call",
    hint=hints.AS_WRITTEN,
    caused_by=("kernel-without-launch",),
)
ONLY_UNKNOWN_LAUNCHES = Failure(
    key="launches",
    outcome="empty",
    reason="HTA finds no launch: it does not know $launch",
    hint="in a copy of the trace, rename those calls to cudaLaunchKernel",
)
ONLY_GRAPH_LAUNCHES = replace(ONLY_UNKNOWN_LAUNCHES, hint=hints.NO_GRAPHS)
SOME_UNKNOWN_LAUNCHES = replace(
    ONLY_UNKNOWN_LAUNCHES,
    outcome="wrong",
    reason="HTA omits $share of GPU events: it does not know $launch",
)
SOME_GRAPH_LAUNCHES = replace(SOME_UNKNOWN_LAUNCHES, hint=hints.NO_GRAPHS)
UNBALANCED_QUEUE = Failure(
    key="doubled",
    outcome="crash",
    reason="launches and GPU events do not pair one to one",
    hint=_ONE_CALL_EACH,
    error="AssertionError",
    caused_by=("duplicate-correlation",),
)

# The analyses of what is recorded only on request.
NO_BANDWIDTH = Failure(
    key="no-bandwidth",
    outcome="empty",
    reason="no copy or fill reports a bandwidth",
    hint="record a window with copies, on CUDA",
)
NO_ANNOTATIONS = Failure(
    key="no-annotations",
    outcome="empty",
    reason="the trace has no gpu_user_annotation events",
    hint="wrap the parts of a step in `record_function`, and record with a current torch",
)
NO_COUNTERS = Failure(
    key="no-counters",
    outcome="empty",
    reason="no CUPTI counters were recorded",
    hint=(
        "record with `_ExperimentalConfig(profiler_metrics=[...],"
        " profiler_measure_per_kernel=True)`"
    ),
)
UNEVEN_COUNTERS = replace(NO_COUNTERS, reason="counters and launches differ in number")

# The kernels of aten operators, and the critical path.
NO_ATEN_LAUNCH = Failure(
    key="no-aten",
    outcome="crash",
    reason="no CUDA kernel launch lies inside an aten:: operator",
    hint=f"{hints.CUDA_ACTIVITY}, in eager mode on CUDA",
    error="KeyError: 'thread_id'",
)
UNPAIRED_ATEN_LAUNCH = Failure(
    key="aten-pairs",
    outcome="crash",
    reason="a launch inside an aten:: operator has no GPU event, or several",
    hint=hints.BUFFER,
    error="ValueError: can only convert an array of size 1 to a Python scalar",
    caused_by=("lost-gpu-records", "duplicate-correlation", "kernel-without-launch"),
)
ATEN_WITHOUT_GPU = replace(TEMPORAL_WITHOUT_GPU, error=UNPAIRED_ATEN_LAUNCH.error)
ATEN_WITHOUT_GPU_OR_LAUNCH = replace(TEMPORAL_WITHOUT_GPU, error=NO_ATEN_LAUNCH.error)
SHARED_CORRELATION = Failure(
    key="doubled",
    outcome="crash",
    reason="several calls share a correlation id",
    hint=_ONE_CALL_EACH,
    error="$error",
    caused_by=("duplicate-correlation",),
)
RANK_WITHOUT_STEPS = Failure(
    key="no-steps",
    outcome="crash",
    reason="the folder has step markers, but none of this rank's survives loading",
    hint="record the same steps on every rank",
    error=_NO_WINDOW,
    caused_by=_STEP_RULES,
)
FOREIGN_LAUNCH_CATEGORY = Failure(
    key="launch-category",
    outcome="crash",
    reason="launches have the category $category, not cuda_runtime or cuda_driver",
    hint="record on CUDA or ROCm with a current torch",
    error="AssertionError: Could not find runtime index",
)

# The steps and the stragglers.
_TWO_RANKS = "load two ranks or more, with the same steps"
NO_STEPS = Failure(
    key="no-steps",
    outcome="empty",
    reason="no step marker survives loading",
    hint=hints.SCHEDULE,
    caused_by=_STEP_RULES,
)
STRAGGLERS_WITHOUT_STEPS = replace(
    NO_STEPS, outcome="crash", error="ValueError: invalid value for argument: profiler_steps=None"
)
NO_CANDIDATES = Failure(
    key="no-candidates",
    outcome="crash",
    reason="no ncclKernel* on a stream above 0, in a step above 0, lasts 1% of a step",
    hint="record a NCCL job, with a wait or warm-up step so that steps start above 0",
    error="ValueError: attempt to get argmax of an empty sequence",
)
CANDIDATES_NOT_RECOGNIZED = replace(
    NO_CANDIDATES,
    key="straggler-names",
    reason="HTA looks only for kernels named ncclKernel*, and these are $kernel",
    hint=f"{hints.repair_for('hta:potential_stragglers')} renames them",
)
NO_SHARED_CANDIDATE = Failure(
    key="one-rank",
    outcome="crash",
    reason="no two ranks share a communication kernel's name, stream and step",
    hint=_TWO_RANKS,
    error="TypeError: cannot unpack non-iterable float object",
)
UNEVEN_CANDIDATES = Failure(
    key="uneven-steps",
    outcome="crash",
    reason="in one step, only one rank has the kernel that HTA compares",
    hint=f"{_TWO_RANKS}, or pass `num_candidates=1`",
    error="IndexError: list index out of range",
)
