"""The rules about where a step's time goes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from trace_lint import (
    IDLE_PARTS,
    PARTS,
    Breakdown,
    KinetoTrace,
    Problem,
    Severity,
    Skip,
    growth,
    rule,
)
from trace_lint.text import as_ranges, duration, percent, plural
from trace_lint.toolkit import devices
from trace_lint_rules.common.inputs import DAMAGED

#: What the host does while the GPU idles, and what helps then.
_DOING = {
    "loading": "loads data",
    "compiling": "compiles",
    "checkpointing": "saves a checkpoint",
    "operators": "runs operators",
    "unrecorded": "is outside any operator",
}
_HINTS = {
    "loading": (
        "load ahead of the step: raise the DataLoader's `num_workers` and `prefetch_factor`, and"
        " set `pin_memory=True` and `persistent_workers=True`"
    ),
    "compiling": (
        "let compiling finish before the window, with `schedule(wait=..., warmup=...)`. If it"
        " never does, `TORCH_LOGS=recompiles` says why"
    ),
    "checkpointing": (
        "save less often, or in the background with `torch.distributed.checkpoint.async_save`"
    ),
    "operators": (
        "give each launch more work: use larger batches, `torch.compile` or CUDA graphs, and"
        " fused or `foreach` operators in place of Python loops"
    ),
    "unrecorded": (
        "the time is in Python, I/O or sleep: record a step with `with_stack=True`, or put"
        " `record_function` labels around the suspects"
    ),
}
#: A sentence names a second reason for idling if it has this share of the idle time.
_WORTH_NAMING = 0.2
#: One call that takes this share of the idle time is the thing to look at, not launching at large.
_ONE_CALL = 0.5
#: torch compiles in a job's first step, and often again in its second, once shapes prove dynamic.
_FIRST_STEADY_STEP = 2
#: For the same reason, only a third version of a function shows that it keeps being compiled.
_VERSIONS_OF_RECOMPILING = 3
#: The number of a compiled function, and of its version.
_REGION = re.compile(r"Torch-Compiled Region: (\d{1,9})/(\d{1,9})")


def _breakdown(trace: KinetoTrace) -> Breakdown:
    vitals = trace.summary.vitals
    if trace.summary.lost_records:
        raise Skip(DAMAGED, gap=True)
    if not vitals or not vitals.breakdown:
        raise Skip(vitals and vitals.absent["breakdown"])
    return vitals.breakdown


def _time(microseconds: float) -> str:
    return duration(microseconds * 1000)


@rule(
    group="quality",
    severity=Severity.NOTE,
    hint="see what the host does meanwhile, with `trace-lint vitals`",
    keys=("gap", "idle"),
    caused_by=["lost-gpu-records"],
    narrows_group=False,
)
def mostly_idle_gpu(
    trace: KinetoTrace, *, idle_share: float = 0.5, gap_share: float = 0.5, least_ms: float = 10
) -> Iterator[Problem]:
    """The GPU mostly waits for the host.

    ## Why it matters
    The host sets the job's pace, so faster kernels or links would not help. The GPU must idle for
    `idle-share` of most steps, or stall in a few for `gap-share` of all the time; and for
    `least-ms` in all. A wait in a collective does not count, nor one of the host for the GPU.

    ## When it is harmless
    The model is small and its speed does not matter, or the window holds start-up.

    ## Fix
    It depends on what the host does meanwhile, which the finding names: load data ahead, compile
    before the window, save in the background, or launch fewer and larger kernels.
    """
    if not len(trace.with_role("kernel", "device")):
        raise Skip("no GPU kernels")
    split = _breakdown(trace)
    if split.subject != "gpu":
        raise Skip("the GPU's records are incomplete", gap=True)
    idle = _waiting_for_host(split)
    stalled = [i for i, us in enumerate(idle) if us > idle_share * split.step_us[i]]
    lost = sum(idle[i] for i in stalled)
    is_usual, is_large = len(stalled) > len(idle) / 2, lost > gap_share * sum(split.step_us)
    if stalled and lost >= least_ms * 1000 and (is_usual or is_large):
        yield _idling(trace, split, stalled, "idle" if is_usual else "gap")


def _waiting_for_host(split: Breakdown) -> list[float]:
    """Each step's idle time, less the short gaps in which the host itself waits for the GPU."""
    calls = split.names.get("operators", {})
    blocked = sum(us for name, us in calls.items() if devices.table().may_wait(name))
    weights = {"operators": max(0, 1 - blocked / (split.mean("operators") or 1))}
    parts = [(split.parts[p], weights.get(p, 1)) for p in IDLE_PARTS if p in split.parts]
    return [sum(us[i] * weight for us, weight in parts) for i in range(len(split.step_us))]


def _name_steps(numbers: list[int]) -> str:
    return f"step{'s' * (len(numbers) > 1)} {as_ranges(numbers)}"


def _idling(trace: KinetoTrace, whole: Breakdown, stalled: list[int], key: str) -> Problem:
    # One long step would drown the usual ones, both in the figures and in the reason.
    long = set(whole.stalls()).intersection(stalled) if key == "idle" else set()
    split, steps = whole.of_steps([i for i in stalled if i not in long]), trace.summary.steps
    idle, length = split.mean(*IDLE_PARTS), split.mean()
    if key == "gap":
        message = (
            f"the GPU stalls in {_name_steps([steps[i].number for i in stalled])},"
            f" for {_time(idle * len(stalled))} of all {_time(sum(whole.step_us))}"
        )
    else:
        span = f"a {_time(length)} step" if steps else f"the window of {_time(length)}"
        message = f"the GPU is idle for {percent(idle, length)} of {span}"
        if long:
            message += f" (without {_name_steps([steps[i].number for i in sorted(long)])})"
        if len(stalled) < len(whole.step_us):
            message += f", in {len(stalled):,} of {len(whole.step_us):,} steps"
    main = max(IDLE_PARTS, key=split.mean)
    return Problem(
        f"{message}, mainly while the host {_DOING[main]}",
        key=key,
        cause=_reasons(split),
        hint=_hint(trace, split, main),
        caused_by=("recompilation",) if main == "compiling" else (),
    )


def _reasons(split: Breakdown) -> str:
    """What the host does while the GPU idles."""
    idle, causes = growth(None, split, *IDLE_PARTS)
    texts = []
    for cause in causes:
        if (us := split.mean(cause.part)) >= _WORTH_NAMING * idle:
            doing = "time outside any operator" if cause.part == "unrecorded" else PARTS[cause.part]
            name = f", with {percent(cause.us, idle)} in {cause.title}" if cause.name else ""
            texts.append(f"{percent(us, idle)} is {doing}{name}")
    return f"of the idle time, {'; '.join(texts)}"


def _hint(trace: KinetoTrace, split: Breakdown, part: str) -> str:
    hint = _HINTS[part]
    (cause,) = growth(None, split, part).causes
    if part == "unrecorded" and not len(trace.with_role("op")):
        return "record the host's operators too, with `ProfilerActivity.CPU`"
    is_one_call = cause.name and cause.us >= _ONE_CALL * split.mean(part)
    if part == "unrecorded" and is_one_call:
        hint = f"speed up the Python code or I/O in {cause.title}, or move it off the main thread"
    elif part == "operators" and is_one_call:
        hint = f"start with {cause.title}, which takes most of that time. Then {hint}"
    if part in ("operators", "unrecorded") and len(trace.with_role("python")):
        hint += ". `with_stack=True` slows the host too, so confirm this without it"
    if not trace.summary.steps and part != "compiling":
        hint += ". If the window holds start-up, move it with `schedule(wait=..., warmup=...)`"
    return hint


@rule(
    group="quality",
    severity=Severity.WARNING,
    hint=(
        "rerun with `TORCH_LOGS=recompiles` to see which guard fails. Then pad the shape that"
        " changes or `torch._dynamo.mark_dynamic` it, or pass a changing number as a tensor"
    ),
    narrows_group=False,
)
def recompilation(trace: KinetoTrace, *, share: float = 0.1) -> Iterator[Problem]:
    """`torch.compile` compiles again in steps that should be steady.

    ## Why it matters
    Each compilation stalls every rank, and after eight torch gives up and runs the function
    eagerly. Compiling must take `share` of the steady steps, which are all but the first recorded
    one and the profiler's steps 0 and 1. Without step markers, it must take that share of the
    window, in which three versions of one function run.

    ## When it is harmless
    The job has a few shapes, and has not yet seen them all. Then record later.

    ## Fix
    Find the failing guard with `TORCH_LOGS=recompiles`, and keep what it guards constant, or mark
    it as dynamic.
    """
    split, steps = _breakdown(trace), trace.summary.steps
    if "compiling" not in split.parts:
        if not len(trace.with_role("op", "annotation", "python")):
            raise Skip("no operators were recorded")
        return
    function, versions = _most_compiled(trace)
    steady = [i for i in range(1, len(split.step_us)) if steps[i].number >= _FIRST_STEADY_STEP]
    if not steady and len(versions) < _VERSIONS_OF_RECOMPILING:
        raise Skip(
            "no steady step is marked, so its compiling may be the job's first", optional=True
        )
    judged = split.of_steps(steady) if steady else split
    if judged.mean("compiling") > share * judged.mean():
        message = _compiling(judged, [steps[i].number for i in steady])
        yield Problem(message, cause=_versions(function, versions))


def _compiling(split: Breakdown, steady: list[int]) -> str:
    times = split.parts["compiling"]
    spent = f"compiling takes {percent(split.mean('compiling'), split.mean())} of"
    if not steady:
        return f"{spent} the window: {_time(sum(times))}"
    which = _name_steps([number for number, us in zip(steady, times, strict=True) if us])
    return f"{spent} {plural(len(steady), 'steady step')}: {_time(sum(times))}, in {which}"


def _versions(function: int, versions: set[int]) -> str | None:
    if len(versions) < 2:
        return None
    latest = f"`Torch-Compiled Region: {function}/{max(versions)}`"
    return f"torch's frame {function} runs in {len(versions)} versions, up to {latest}"


def _most_compiled(trace: KinetoTrace) -> tuple[int, set[int]]:
    """The compiled function of which most versions run, and their numbers."""
    versions = defaultdict(set)
    for region in filter(None, (_REGION.match(label.name) for label in trace.labels)):
        versions[int(region[1])].add(int(region[2]))
    return max(versions.items(), key=lambda item: len(item[1]), default=(0, set()))
