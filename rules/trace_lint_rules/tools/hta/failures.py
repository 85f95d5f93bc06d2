"""The ways in which HTA fails. ``$error`` comes from the version's facts."""

from __future__ import annotations

from dataclasses import replace

from trace_lint import Failure
from trace_lint_rules import hints
from trace_lint_rules.tools.outcomes import crash, empty, wrong

_REPAIR = hints.repair_for("hta")
_SAME_STEPS = "record the same steps, two or more, on every rank"
_NO_ROUNDING = (
    "run HTA with `HTA_DISABLE_NS_ROUNDING=1`; tell trace-lint by the same variable, or by"
    " `ns-rounding = false` under `[tools.hta]`"
)
_ADD_STREAMS = f"{_REPAIR} gives each kernel its track as `stream`"
_NAME_KERNELS = "if it uses a library of its own, name its kernels in the `libraries` setting"
_STEP_RULES = ("missing-profiler-steps", "step-mismatch")
_NO_WINDOW = "UndefinedVariableError: name 'nan' is not defined"

# Which files it loads, and as which ranks.
PASSED_OVER = wrong(
    key="passed-over",
    reason="HTA passes over $file, since it opens only names that end in .json or .gz",
    hint="rename it to end in .json, or in .json.gz if it is gzipped",
    caused_by=("misleading-file-name",),
)
PACKED = replace(
    PASSED_OVER,
    hint=f"unpack it, as {hints.REPAIR} does",
    fix=("repair",),
    caused_by=(),
    repairable=True,
)
OTHER_FILE_BECOMES_RANK = crash(
    key="other-files",
    reason="HTA takes every .json and .gz file for a trace, so $file becomes rank $rank",
    hint=f"give HTA a folder with only the Kineto traces, as {_REPAIR} makes",
    fix=("repair --for hta",),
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
SEVERAL_RECORDINGS = wrong(
    key="rank-discovery",
    reason=f"{_TAKES}: it does not tell jobs or profiling cycles apart",
    hint="keep one job and one profiling cycle in each folder",
    caused_by=("duplicate-rank", "unknown-rank"),
)
RANK_NOT_STATED = replace(
    SEVERAL_RECORDINGS,
    reason=f"{_TAKES}: a file without a rank counts as rank 0",
    hint=(
        f"keep one trace in each folder; {hints.REPAIR} writes the ranks if you add `--rank FILE=N`"
        " or `--ranks-from-names`"
    ),
    fix=("repair", "give-ranks"),
    loses_ranks=True,
)
RANK_NOT_FOUND = replace(
    SEVERAL_RECORDINGS,
    reason=f"{_TAKES}: {_SEARCHES}, and in $file there is none",
    hint=f"{hints.REPAIR} writes each rank where HTA looks",
    loses_ranks=True,
    fix=("repair",),
    repairable=True,
)
ANOTHER_RANK_FOUND = replace(
    RANK_NOT_FOUND, reason=f"{_TAKES}: {_SEARCHES}, and in $file the first is not the header's"
)
NOTHING_LOADED = empty(
    key="nothing",
    reason="HTA finds no trace that it can load",
    hint="name each trace *.json or *.json.gz",
    caused_by=("misleading-file-name", "empty-trace"),
)
NOTHING_TO_OPEN = replace(NOTHING_LOADED, outcome="crash", error="ValueError")
SOME_IN_SUBFOLDERS = wrong(
    key="subfolders",
    reason="HTA reads a single folder, and passes over $traces of this run in subfolders",
    hint=f"{_REPAIR} puts them in one folder",
    fix=("repair --for hta",),
)
ALL_IN_SUBFOLDERS = replace(
    SOME_IN_SUBFOLDERS, outcome="crash", error="ValueError: min() arg is an empty sequence"
)
NONE_LOADED_FROM_SUBFOLDERS = replace(SOME_IN_SUBFOLDERS, outcome="empty")

# Loading one file.
BARE_ARRAY = crash(
    key="bare-array",
    reason="$file is a bare array of events",
    hint=f"wrap it in an object, as {hints.REPAIR} does",
    fix=("repair",),
    error="AttributeError: 'list' object has no attribute 'items'",
    repairable=True,
)
BAD_FIELD = crash(
    key="schema",
    reason="`$field` has the wrong type in $file",
    hint=hints.AS_WRITTEN,
    error="TypeError",
    caused_by=("schema-violation",),
)
NO_EVENTS = crash(
    key="no-events",
    reason="$file has no events that HTA keeps",
    hint="record that rank again, or move its file away",
    error="KeyError: 'ts'",
    caused_by=("empty-trace",),
)
NO_SLICES = replace(NO_EVENTS, error="KeyError: ['dur', 'cat']")
RANK_LEFT_OUT = replace(
    NO_EVENTS, outcome="wrong", reason=f"{NO_EVENTS.reason}, so the rank is left out", error=""
)
MERGED = wrong(
    key="merged",
    reason="$file holds several processes, and HTA takes them all for one rank",
    hint="give HTA the traces that it was merged from",
    caused_by=("merged-trace",),
)
UNNUMBERED_STEP = crash(
    key="step-name",
    reason="the marker $marker has no #number",
    hint="name your markers ProfilerStep#1 and so on, or let `prof.step()` write them",
    error="$error",
)
INDEX_OVERFLOW = crash(
    key="pandas3",
    reason=(
        "under pandas 3, event positions overflow a column that is sized for the small"
        " correlation ids"
    ),
    hint=hints.OLDER_PANDAS,
    error="TypeError: Invalid value",
)
RANK_TRIMMED_AWAY = empty(
    key="emptied",
    reason=(
        "the folder has several step names, so HTA drops everything from each rank's last marker"
        " on, and that is all of $file, which has $steps"
    ),
    hint=_SAME_STEPS,
    caused_by=_STEP_RULES,
)
LAST_STEP_LEFT_OUT = Failure(outcome="ok", reason="HTA leaves out the last step")
LOADING_FAILS = Failure(outcome="blocked", reason="loading fails: $cause")
LOADED_IN_PART = wrong(reason="$cause")
BROKEN_BY_PANDAS_3 = crash(
    key="pandas3",
    reason="in HTA $version, it fails under pandas 3 even on a sound trace",
    hint=hints.OLDER_PANDAS,
    error="$error",
)

# Why no GPU event survives loading.
COUNTER_MODE = empty(
    key="counter-mode",
    reason="the trace was recorded in CUPTI counter mode, which has no kernel events",
    hint="record once more without `profiler_metrics`",
)
NO_GPU_EVENTS = empty(
    key="no-gpu",
    reason="no GPU event was recorded",
    hint="$record",
    caused_by=("no-gpu-activity", "truncated-file"),
)
NO_DEVICE_RECORDS = replace(
    NO_GPU_EVENTS,
    reason="calls to the device were recorded, but no GPU event",
    hint=hints.READ_KINETO_LOG,
)
CPU_ONLY = replace(
    NO_GPU_EVENTS,
    reason="no GPU event was recognised",
    hint=(
        f"HTA analyses GPU work; if there is any, {hints.CUDA_ACTIVITY}, or describe another device"
        " in the `devices` setting"
    ),
)
NO_EVENTS_LEFT = empty(
    key="emptied",
    reason="trimming the last step leaves this rank with no events",
    hint=_SAME_STEPS,
    caused_by=_STEP_RULES,
)
NO_STREAM = empty(
    key="no-stream",
    reason=(
        "none of the $count GPU events has an integer `args.stream`, so HTA takes them for CPU"
        " events"
    ),
    hint=_ADD_STREAMS,
    fix=("repair --for hta",),
)
DEVICE_WITHOUT_STREAMS = replace(
    NO_STREAM,
    reason=(
        "HTA tells GPU events by `args.stream`, which $device does not write, so it takes all"
        " $count for CPU events"
    ),
)
NO_LAUNCH_CALLS = empty(
    key="no-launch",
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
ONLY_LAST_STEP = empty(
    key="last-step",
    reason="every GPU event belongs to the last step, which HTA drops",
    hint=hints.KEEP_LAST_STEP,
)

# The analyses that crash, where others give nothing, for want of what ``$cause`` names.
TEMPORAL_WITHOUT_GPU = crash(
    reason="$cause",
    error="IndexError: single positional indexer is out-of-bounds",
)
IDLE_WITHOUT_GPU = replace(TEMPORAL_WITHOUT_GPU, error="ValueError: No objects to concatenate")
PATH_WITHOUT_QUEUE = replace(TEMPORAL_WITHOUT_GPU, error="$error")
PATH_WITHOUT_EVENTS = replace(TEMPORAL_WITHOUT_GPU, error=_NO_WINDOW)
SEQUENCES_WITHOUT_EVENTS = replace(
    TEMPORAL_WITHOUT_GPU, error="ValueError: cannot set a frame with no defined index and a scalar"
)

# What makes the breakdowns silently wrong.
IMPOSSIBLE_TIME = wrong(
    key="timestamp",
    reason=(
        "a GPU event with an impossible time stretches the window, so idle time will be near 100%"
    ),
    hint="remove that event from a copy, or record again",
    caused_by=("bad-timestamp",),
)
INFLATED_KERNELS = wrong(
    key="inflated",
    reason="$share of GPU time is that of kernels with a false end",
    hint="record again; the true times cannot be recovered",
    caused_by=("bad-timestamp",),
)
KERNELS_COUNTED_TWICE = wrong(
    key="doubled",
    reason=(
        "kernels are counted once for each call with their correlation id, which adds $share to GPU"
        " time"
    ),
    hint="$advice",
    fix=("repair --for hta",),
    caused_by=("duplicate-correlation",),
)
LAUNCHES_COUNTED_TWICE = replace(
    KERNELS_COUNTED_TWICE,
    reason="each call with a kernel's correlation id gets a row, which adds $share to the launches",
)
_MISTAKEN = "$share of GPU time is {} that will be counted as {}, by names like $example"
_NEITHER = "neither compute nor communication"
COMMUNICATION_AS_COMPUTE = wrong(
    key="communication-as-compute",
    reason=_MISTAKEN.format("communication", "compute"),
    hint=f"{_REPAIR} renames those kernels",
    fix=("repair --for hta",),
    caused_by=("unrecognized-comm-kernel",),
)
COMMUNICATION_AS_OTHER = replace(
    COMMUNICATION_AS_COMPUTE,
    key="communication-as-other",
    reason=_MISTAKEN.format("communication", _NEITHER),
)
COMPUTE_AS_COMMUNICATION = wrong(
    key="compute-as-communication",
    reason=_MISTAKEN.format("compute", "communication"),
    hint="rename those kernels in a copy of the trace",
)
COMPUTE_AS_OTHER = replace(
    COMPUTE_AS_COMMUNICATION, key="compute-as-other", reason=_MISTAKEN.format("compute", _NEITHER)
)
FALSE_BUSY = wrong(
    key="false-busy",
    reason=(
        "$category events carry a stream, so HTA counts them as GPU work: $share of the window will"
        " look busy and is not"
    ),
    hint=f"{_REPAIR} drops `stream` from the $category events",
    fix=("repair --for hta",),
)
FALSE_KERNELS = replace(
    FALSE_BUSY,
    reason="operators carry a stream, so HTA counts them as kernels, which adds $share to GPU time",
    hint=f"{_REPAIR} drops `stream` from them",
)
FALSE_BUSY_BY_SYNCS = replace(
    FALSE_BUSY, hint="for breakdowns, record without `enable_cuda_sync_events`", fix=()
)
ROUNDING = wrong(
    key="rounding",
    reason="HTA rounds starts up and ends down to a microsecond, which loses $share of GPU time",
    hint=_NO_ROUNDING,
)
RECORDS_STOP = wrong(
    key="records-stop",
    reason="device records stop part-way, so the result covers only the start of the window",
    hint=hints.BUFFER,
    caused_by=("lost-gpu-records",),
)
KERNELS_LOST = replace(
    RECORDS_STOP, key="lost-kernels", reason="$share of the kernel launches have no kernel"
)
SOME_WITHOUT_STREAM = wrong(
    key="no-stream",
    reason="HTA leaves out $share of GPU time, in events without an integer `args.stream`",
    hint=_ADD_STREAMS,
    fix=("repair --for hta",),
)
SOME_TRIMMED = replace(
    NO_LAUNCH_CALLS,
    outcome="wrong",
    reason="trimming the last step also drops events without a launch call: $share of GPU time",
)
SOME_WITHOUT_LAUNCH = wrong(
    key="no-launch",
    reason="HTA omits $share of GPU events, which have no launch call",
    hint=hints.AS_WRITTEN,
    caused_by=("kernel-without-launch",),
)

# What rounding does to the shortest events.
_BELOW_ZERO = "HTA rounds starts up and ends down, so an event within one microsecond lasts -1"
ROUNDED_BELOW_ZERO = crash(
    key="rounding",
    reason=f"{_BELOW_ZERO}, and the times no longer add up",
    hint=_NO_ROUNDING,
    error="AssertionError",
)
PATH_ROUNDED_AWAY = replace(
    ROUNDED_BELOW_ZERO, reason="rounding to microseconds leaves no operator with a length"
)
UNSORTABLE_EVENTS = replace(
    ROUNDED_BELOW_ZERO,
    reason=f"{_BELOW_ZERO}, and cannot be sorted beside one that lasts 0",
    error="ValueError: Unexpected case",
)
CALL_STACKS_OFF = replace(
    ROUNDING, reason=f"{_BELOW_ZERO}, and takes its parent's place in the call stack"
)
ROUNDED_AWAY = replace(
    ROUNDING,
    outcome="empty",
    reason="rounding to microseconds leaves no kernel with a length",
    hint="record a window with kernels that last several microseconds",
)

# The temporal, kernel and idle-time breakdowns.
NEGATIVE_GPU_TIME = crash(
    key="timestamp",
    reason="a GPU event has a negative duration, so the times do not add up",
    hint=IMPOSSIBLE_TIME.hint,
    error="AssertionError",
    caused_by=("bad-timestamp",),
)
NOTHING_CLASSIFIED = empty(
    key="unclassified",
    reason="HTA classifies none of the GPU events",
    hint="rename the kernels in a copy of the trace",
)
UNKNOWN_CATEGORIES = crash(
    key="categories",
    reason="no GPU event has a category that HTA knows",
    hint=hints.AS_WRITTEN,
    error=IDLE_WITHOUT_GPU.error,
)
NO_GAP = empty(
    key="no-gap",
    reason="no stream has a gap between two events, so the ratios are NaN",
    hint="record more work or more steps",
)

# The overlap.
COMMUNICATION_NOT_RECOGNIZED = empty(
    key="comm-names",
    reason="the overlap is NaN, because HTA does not take $kernel for communication",
    hint=f"{_REPAIR} renames the kernels",
    fix=("repair --for hta",),
    caused_by=("unrecognized-comm-kernel",),
)
COMMUNICATION_TRIMMED = empty(
    key="comm-trimmed",
    reason="the overlap is NaN, because trimming the last step drops every communication kernel",
    hint=hints.KEEP_LAST_STEP,
    caused_by=("kernel-without-launch",),
)
ALL_CALLS_WITHOUT_KERNEL = empty(
    key="no-comm-kernels",
    reason=(
        "the overlap is NaN, because HTA counts only communication kernels, not calls on the CPU"
    ),
    hint="$advice",
    caused_by=("missing-nccl-kernels",),
)
SOME_CALLS_WITHOUT_KERNEL = wrong(
    key="some-kernels",
    reason="the result leaves out $calls without a kernel",
    hint="$advice",
    caused_by=("missing-nccl-kernels",),
)
NO_COMMUNICATION = empty(
    key="no-communication",
    reason="the overlap is NaN, because no communication kernel was recognised",
    hint=f"this analysis needs a job that communicates with kernels; {_NAME_KERNELS}",
)
COMMUNICATION_ON_GLOO = replace(
    NO_COMMUNICATION,
    reason="the overlap is NaN, because gloo runs no kernels",
    hint="HTA can measure it only if the job communicates on the GPU, as over NCCL",
)
COMMUNICATION_BY_COPIES = replace(
    NO_COMMUNICATION,
    reason="the overlap is NaN, because the collectives ran as device copies, not as kernels",
    hint="HTA counts them under MEMORY in `gpu_kernel_breakdown`; read their overlap there",
)
GROUP_OF_ONE = replace(
    NO_COMMUNICATION,
    reason="the overlap is NaN, because a group of one rank launches no kernels",
    hint="record collectives in a group of several ranks",
)

# The launch statistics and the queue length.
UNCORRELATED_LAUNCHES = wrong(
    key="uncorrelated",
    reason="without correlation ids, HTA pairs every CPU event with every kernel",
    hint=hints.AS_WRITTEN,
    caused_by=("kernel-without-launch",),
)
NO_TIED_LAUNCH = empty(
    key="launches",
    reason="no GPU event is tied to a launch call",
    hint=hints.AS_WRITTEN,
    caused_by=("kernel-without-launch",),
)
ONLY_UNKNOWN_LAUNCHES = empty(
    key="launches",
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
UNBALANCED_QUEUE = crash(
    key="doubled",
    reason="launches and GPU events do not pair one to one",
    hint="$advice",
    fix=("repair --for hta",),
    error="AssertionError",
    caused_by=("duplicate-correlation",),
)

# The analyses of what is recorded only on request.
NO_BANDWIDTH = empty(
    key="no-bandwidth",
    reason="no copy or fill reports a bandwidth",
    hint="record a window with copies, on CUDA",
)
COPIES_ROUNDED_AWAY = replace(
    ROUNDING, outcome="empty", reason=f"{_BELOW_ZERO}, as every copy here does"
)
NEGATIVE_COPIES = replace(
    NEGATIVE_GPU_TIME, outcome="empty", reason="every copy has a negative duration", error=""
)
NO_ANNOTATIONS = empty(
    key="no-annotations",
    reason="the trace has no gpu_user_annotation events",
    hint="wrap the parts of a step in `record_function`, and record with a current torch",
)
NO_COUNTERS = empty(
    key="no-counters",
    reason="no CUPTI counters were recorded",
    hint=(
        "with torch 2.13 or older, record with `_ExperimentalConfig(profiler_metrics=[...],"
        " profiler_measure_per_kernel=True)`; 2.14 ignores these arguments, and 2.15 refuses them"
    ),
)
UNEVEN_COUNTERS = replace(
    NO_COUNTERS,
    reason="counters and launches differ in number",
    hint="record a window in which cudaLaunchKernel starts every kernel, without CUDA graphs",
)

# The kernels of aten operators, and the critical path.
NO_ATEN_LAUNCH = crash(
    key="no-aten",
    reason="no CUDA kernel launch lies inside an aten:: operator",
    hint="this analysis needs an eager-mode CUDA job, recorded with its CPU operators",
    error="KeyError: 'thread_id'",
)
UNPAIRED_ATEN_LAUNCH = crash(
    key="aten-pairs",
    reason="a launch inside an aten:: operator has no GPU event, or several",
    hint=hints.BUFFER,
    error="ValueError: can only convert an array of size 1 to a Python scalar",
    caused_by=("lost-gpu-records", "duplicate-correlation", "kernel-without-launch"),
)
ATEN_WITHOUT_GPU = replace(TEMPORAL_WITHOUT_GPU, error=UNPAIRED_ATEN_LAUNCH.error)
ATEN_WITHOUT_GPU_OR_LAUNCH = replace(TEMPORAL_WITHOUT_GPU, error=NO_ATEN_LAUNCH.error)
SHARED_CORRELATION = crash(
    key="doubled",
    reason="several calls share a correlation id",
    hint="$advice",
    fix=("repair --for hta",),
    error="$error",
    caused_by=("duplicate-correlation",),
)
RANK_WITHOUT_STEPS = crash(
    key="no-steps",
    reason="the folder has step markers, but none of this rank's survives loading",
    hint="record the same steps on every rank",
    error=_NO_WINDOW,
    caused_by=_STEP_RULES,
)
FOREIGN_LAUNCH_CATEGORY = crash(
    key="launch-category",
    reason="launches have the category $category, not cuda_runtime or cuda_driver",
    hint="record on CUDA or ROCm with a current torch",
    error="AssertionError: Could not find runtime index",
)
GPU_EVENT_FIRST = crash(
    key="gpu-event-first",
    reason="the file starts with a GPU event, so every call without one passes for its launch",
    hint=f"{_REPAIR} puts a metadata event first",
    fix=("repair --for hta",),
    error="$error",
)
EMPTY_PATH = crash(
    key="empty-path",
    reason="no operator or launch with a length lies in the first step",
    hint="pass the `instance_id` of a step that does work",
    error="AssertionError",
)

# The frequent kernel sequences.
NAMED_THREAD = crash(
    key="named-thread",
    reason="a thread's `tid` is text, and HTA's call stacks need a number",
    hint="record with a current torch, and remove from a copy any events that a script added",
    error="TypeError: bad operand type for abs(): 'str'",
)
AMBIGUOUS_KERNEL = replace(
    SHARED_CORRELATION, error="ValueError: The truth value of a Series is ambiguous"
)

# The steps and the stragglers.
_BY_HAND = "HTA cannot compare them; `trace-lint collectives` lists each rank's collectives"
NO_STEPS = empty(
    key="no-steps",
    reason="no step marker survives loading",
    hint=hints.SCHEDULE,
    caused_by=_STEP_RULES,
)
STRAGGLERS_WITHOUT_STEPS = replace(
    NO_STEPS, outcome="crash", error="ValueError: invalid value for argument: profiler_steps=None"
)
NO_CANDIDATES = crash(
    key="no-candidates",
    reason="no ncclKernel* that HTA keeps has a launch call and a stream above 0",
    hint=f"run collectives on a stream of their own, and {hints.AS_WRITTEN}",
    error="ValueError: attempt to get argmax of an empty sequence",
)
NO_KERNEL_TO_COMPARE = replace(
    NO_CANDIDATES,
    reason="HTA compares communication kernels, and none was recognised",
    hint=f"this analysis needs a job that communicates with kernels; {_NAME_KERNELS}",
)
SHORT_CANDIDATES = replace(
    NO_CANDIDATES,
    reason="no ncclKernel* lasts 1% of a step",
    hint="no rank waits long in a collective, so there is no straggler to find",
)
ONLY_STEP_ZERO = replace(
    NO_CANDIDATES,
    reason="HTA passes over step 0, and keeps no other",
    hint="record with a wait or warm-up step, so that steps start above 0",
)
CANDIDATES_NOT_RECOGNIZED = replace(
    NO_CANDIDATES,
    key="straggler-names",
    reason="HTA looks only for kernels named ncclKernel*, and these are $kernel",
    hint=f"{hints.repair_for('hta:potential_stragglers')} renames them",
    fix=("repair --for hta:potential_stragglers",),
)
NO_SHARED_CANDIDATE = crash(
    key="one-rank",
    reason="no two ranks share a communication kernel's name, stream and step",
    hint=_BY_HAND,
    fix=("collectives",),
    error="TypeError: cannot unpack non-iterable float object",
)
ONE_RANK = replace(
    NO_SHARED_CANDIDATE,
    reason="HTA compares ranks, and loads only one",
    hint="put the traces of two ranks or more in the folder",
    fix=(),
)
LONG_ON_ONE_RANK = replace(
    NO_SHARED_CANDIDATE,
    reason="HTA compares kernels that last 1% of a step, and each does so on one rank only",
    hint="that rank is the one that waits, so look for the straggler among the others",
    fix=(),
)
UNEVEN_CANDIDATES = crash(
    key="uneven-steps",
    reason="in one step, only one rank has the kernel that HTA compares",
    hint="pass `num_candidates=1`",
    error="IndexError: list index out of range",
)
