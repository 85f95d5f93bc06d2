"""What each of HTA's analyses will make of one loaded rank."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import mean, stdev

from trace_lint import Forecast
from trace_lint.model.forecast import Outcome
from trace_lint.text import percent, plural, shorten
from trace_lint_rules import hints
from trace_lint_rules.forecasts import hta_facts as facts
from trace_lint_rules.forecasts.hta_load import Rank

#: The share of GPU time from which a distortion makes a result wrong; for rounding, and for the
#: launches that the statistics omit, where a little is always there, the larger one.
_MATTERS, _MATTERS_MUCH = 0.01, 0.1
_TEMPORAL, _KERNELS, _IDLE, _OVERLAP = facts.STEPS[1:5]
_NO_CONCAT = "ValueError: No objects to concatenate"
_NO_WINDOW = "UndefinedVariableError: name 'nan' is not defined"
_STRIPPED = "use the trace as torch wrote it"


class Analyses:
    def __init__(self, rank: Rank, version: facts.Version) -> None:
        self.rank, self.version = rank, version
        self.file, self.view = rank.file, rank.view
        self.classes = rank.view.classes[version.name]

    def say(self, outcome: Outcome, key: str, reason: str, hint: str, *rules: str) -> Forecast:
        return Forecast("", outcome, reason, hint, "", rules, self.file, key)

    def no_gpu(self) -> Forecast:
        """Why no GPU event survives loading."""
        file, trace = self.file, self.rank.trace
        if self.view.counters:
            reason = "the trace was recorded in CUPTI counter mode, which has no kernel events"
            return self.say(
                "empty", "counter-mode", reason, "record once more without `profiler_metrics`"
            )
        if not file.device_events:
            reason = "no GPU event was recorded" + (
                "" if file.uses_gpu else ", as in any CPU-only job"
            )
            hint = (
                hints.CUDA_ACTIVITY
                if file.uses_gpu
                else f"HTA analyses GPU work; if there is any, {hints.CUDA_ACTIVITY}"
            )
            return self.say("empty", "no-gpu", reason, hint, "no-gpu-activity", "truncated-file")
        if not self.view.events:
            reason = "trimming the last step leaves this rank with no events"
            hint = "record the same steps, two or more, on every rank"
            return self.say(
                "empty", "emptied", reason, hint, "missing-profiler-steps", "step-mismatch"
            )
        if trace.device_events and not trace.with_stream:
            reason = (
                f"none of the {trace.device_events:,} GPU events has an integer `args.stream`, so"
                " HTA takes them for CPU events"
            )
            return self.say(
                "empty",
                "no-stream",
                reason,
                f"{_STRIPPED}, or set each kernel's `args.stream` to its `tid`",
            )
        if not trace.with_launch:
            reason = (
                "no GPU event has a launch call, and HTA drops such events from a trace of two"
                " steps or more"
            )
            hint = (
                f"{_STRIPPED}, with its cuda_runtime events, or record a single step, which HTA"
                " does not trim"
            )
            return self.say("empty", "no-launch", reason, hint, "kernel-without-launch")
        reason = "every GPU event belongs to the last step, which HTA drops"
        hint = (
            "call `TraceAnalysis(..., include_last_profiler_step=True)`, or record more active"
            " steps"
        )
        return self.say("empty", "last-step", reason, hint)

    def distortions(self) -> Iterator[tuple[tuple[str, ...], Forecast]]:
        """What makes results silently wrong, and in which steps."""
        view, total = self.view, self.view.gpu_time
        if view.outliers:
            reason = (
                "a GPU event with an impossible time stretches the window, so idle time will be"
                " near 100%"
            )
            yield (
                (_TEMPORAL, _IDLE),
                self.say(
                    "wrong",
                    "timestamp",
                    reason,
                    "remove that event from a copy, or record again",
                    "bad-timestamp",
                ),
            )
        if view.doubled_time > _MATTERS * total:
            reason = (
                "kernels are counted once for each call with their correlation id, which adds"
                f" {percent(view.doubled_time, total)} to GPU time"
            )
            yield (
                (_KERNELS, _IDLE, "cuda_kernel_launch_stats"),
                self.say(
                    "wrong",
                    "doubled",
                    reason,
                    "keep one call for each correlation id",
                    "duplicate-correlation",
                ),
            )
        for confusion, (time, example) in self.classes.confused.items():
            truth, taken = confusion.split(">")
            if truth == "communication" or time > _MATTERS * total:
                fate = (
                    "counted as neither compute nor communication"
                    if taken == "other"
                    else f"counted as {taken}"
                )
                reason = (
                    f"{percent(time, total)} of GPU time is {truth} that will be {fate}, by names"
                    f" like {shorten(example, 50)}"
                )
                hint = (
                    f"{hints.repair_for('hta')} renames those kernels"
                    if truth == "communication"
                    else "rename those kernels in a copy of the trace"
                )
                rules = ["unrecognized-comm-kernel"] * (truth == "communication")
                yield (
                    (_TEMPORAL, _KERNELS, _OVERLAP),
                    self.say("wrong", f"{truth}-as-{taken}", reason, hint, *rules),
                )
        if view.false_busy > _MATTERS * view.span:
            reason = (
                f"{view.false_busy_by} events carry a stream, so HTA counts them as GPU work:"
                f" {percent(view.false_busy, view.span)} of the window will look busy and is not"
            )
            hint = "for breakdowns, record without `enable_cuda_sync_events`"
            hint = (
                hint
                if view.false_busy_by == "cuda_sync"
                else f"remove `args.stream` from the {view.false_busy_by} events in a copy"
            )
            yield (_TEMPORAL,), self.say("wrong", "false-busy", reason, hint)
        if view.rounding_loss > _MATTERS_MUCH * total:
            reason = (
                "HTA rounds starts up and ends down to a microsecond, which loses"
                f" {percent(view.rounding_loss, total)} of GPU time"
            )
            yield (
                (_TEMPORAL, _KERNELS, _IDLE),
                self.say("wrong", "rounding", reason, "run HTA with `HTA_DISABLE_NS_ROUNDING=1`"),
            )
        if self.file.gpu_stops is not None:
            reason = (
                "device records stop part-way, so the result covers only the start of the window"
            )
            yield (
                (_TEMPORAL, _KERNELS, _IDLE, _OVERLAP),
                self.say("wrong", "records-stop", reason, hints.BUFFER, "lost-gpu-records"),
            )

    def every_rank(self) -> Iterator[Forecast]:
        view = self.view
        if not view.gpu_annotations:
            hint = "wrap the parts of a step in `record_function`, and record with a current torch"
            yield replace(
                self.say(
                    "empty", "no-annotations", "the trace has no gpu_user_annotation events", hint
                ),
                step="gpu_user_annotation_breakdown",
            )
        if not view.counters or view.counters != view.counter_launches:
            reason = (
                "counters and launches differ in number"
                if view.counters
                else "no CUPTI counters were recorded"
            )
            hint = (
                "record with `_ExperimentalConfig(profiler_metrics=[...],"
                " profiler_measure_per_kernel=True)`"
            )
            yield replace(self.say("empty", "no-counters", reason, hint), step="cupti_counter_data")
        if not view.gpu_events:
            why = self.no_gpu()
            yield replace(
                why,
                step=_TEMPORAL,
                outcome="crash",
                error="IndexError: single positional indexer is out-of-bounds",
            )
            yield replace(why, step=_IDLE, outcome="crash", error=_NO_CONCAT)
            for step in (
                _KERNELS,
                _OVERLAP,
                "cuda_kernel_launch_stats",
                "queue_length_summary",
                "memory_bw_summary",
            ):
                yield replace(why, step=step)
            return
        for step, found in self._gpu_steps():
            yield replace(found, step=step)
        for steps, distortion in self.distortions():
            yield from (replace(distortion, step=step) for step in steps)

    def _gpu_steps(self) -> Iterator[tuple[str, Forecast]]:
        view, classes = self.view, self.classes
        if not classes.classified:
            yield (
                _KERNELS,
                self.say(
                    "empty",
                    "unclassified",
                    "HTA classifies none of the GPU events",
                    "rename the kernels in a copy of the trace",
                ),
            )
        if not view.idle_events:
            why = (
                self.no_gpu()
                if not view.gpu_time
                else self.say(
                    "crash", "categories", "no GPU event has a category that HTA knows", _STRIPPED
                )
            )
            yield _IDLE, replace(why, outcome="crash", error=_NO_CONCAT)
        elif not view.idle_gap:
            yield (
                _IDLE,
                self.say(
                    "empty",
                    "no-gap",
                    "no stream has a gap between two events, so the ratios are NaN",
                    "record more work or more steps",
                ),
            )
        if not classes.communication:
            yield _OVERLAP, self._no_communication()
        elif missing := self._calls_without_kernel():
            reason = f"the overlap leaves out {plural(missing, 'NCCL call')} without a kernel"
            yield (
                _OVERLAP,
                self.say("wrong", "some-kernels", reason, hints.BUFFER, "missing-nccl-kernels"),
            )
        if not classes.has_bandwidth:
            yield (
                "memory_bw_summary",
                self.say(
                    "empty",
                    "no-bandwidth",
                    "no copy or fill reports a bandwidth",
                    "record a window with copies, on CUDA",
                ),
            )
        yield from (("cuda_kernel_launch_stats", found) for found in self._launch_stats())
        yield from (("queue_length_summary", found) for found in self._queue())

    def _calls_without_kernel(self) -> int:
        served = {kernel.call for kernel in self.file.kernels}
        calls = (
            call
            for at, call in enumerate(self.file.calls)
            if at not in served and call.backend == "nccl"
        )
        return sum(not (c.batch or c.moves_nothing) and c.excuse in (None, "lost") for c in calls)

    def _no_communication(self) -> Forecast:
        file = self.file
        if any(key.startswith("communication>") for key in self.classes.confused):
            reason = (
                f"the overlap is NaN, because HTA does not take {shorten(file.kernels[0].name, 50)}"
                " for communication"
            )
            return self.say(
                "empty",
                "comm-names",
                reason,
                f"{hints.repair_for('hta')} renames the kernels",
                "unrecognized-comm-kernel",
            )
        if file.kernels:
            reason = (
                "the overlap is NaN, because trimming the last step drops every communication"
                " kernel"
            )
            hint = (
                "call `TraceAnalysis(..., include_last_profiler_step=True)`, or record more active"
                " steps"
            )
            return self.say("empty", "comm-trimmed", reason, hint, "kernel-without-launch")
        if file.world_size != 1 and self._calls_without_kernel():
            reason = (
                "the overlap is NaN, because HTA counts only NCCL kernels, not the nccl:* calls on"
                " the CPU"
            )
            return self.say(
                "empty", "no-comm-kernels", reason, hints.BUFFER, "missing-nccl-kernels"
            )
        why = (
            "gloo runs no kernels"
            if any(c.backend == "gloo" for c in file.calls)
            else "a group of one rank launches no kernels"
        )
        reason = (
            f"the overlap is NaN, because {why if file.calls else 'the trace has no communication'}"
        )
        return self.say(
            "empty",
            "no-communication",
            reason,
            "record a job that communicates over NCCL, with two ranks or more",
        )

    def _unknown_launch(self, outcome: Outcome, reason: str) -> Forecast:
        launch = self.view.omitted_launch
        hint = (
            hints.NO_GRAPHS
            if "Graph" in launch
            else "in a copy of the trace, rename those calls to cudaLaunchKernel"
        )
        if not launch:
            return self.say(
                outcome,
                "launches",
                "no GPU event is tied to a launch call",
                _STRIPPED,
                "kernel-without-launch",
            )
        return self.say(outcome, "launches", f"{reason}: it does not know {launch}", hint)

    def _launch_stats(self) -> Iterator[Forecast]:
        view = self.view
        total = view.launch_rows + view.launches_omitted
        if view.launches_uncorrelated:
            reason = "without correlation ids, HTA pairs every CPU event with every kernel"
            yield self.say("wrong", "uncorrelated", reason, _STRIPPED, "kernel-without-launch")
        elif not view.launch_rows:
            yield self._unknown_launch("empty", "HTA finds no launch")
        elif view.launches_omitted > _MATTERS_MUCH * total:
            yield self._unknown_launch(
                "wrong", f"HTA omits {percent(view.launches_omitted, total)} of GPU events"
            )

    def _queue(self) -> Iterator[Forecast]:
        if not self.classes.queue_balanced:
            found = self.say(
                "crash",
                "doubled",
                "launches and GPU events do not pair one to one",
                "keep one call for each correlation id",
                "duplicate-correlation",
            )
            yield replace(found, error="AssertionError")
        elif not self.classes.queued:
            yield self._unknown_launch("empty", "HTA finds no launch")

    def first_rank(self) -> Iterator[Forecast]:
        """The analyses that are run on one rank."""
        for step, (found, error) in (
            ("aten_op_kernels_and_delay", self._aten()),
            ("critical_path_analysis", self._path()),
        ):
            if found:
                yield replace(found, step=step, outcome="crash", error=error)

    def _aten(self) -> tuple[Forecast | None, str]:
        view = self.view
        if not view.aten_launches:
            reason = "no CUDA kernel launch lies inside an aten:: operator"
            found = self.say(
                "crash", "no-aten", reason, f"{hints.CUDA_ACTIVITY}, in eager mode on CUDA"
            )
            return found if view.gpu_events else self.no_gpu(), "KeyError: 'thread_id'"
        if not view.aten_one_each:
            reason = "a launch inside an aten:: operator has no GPU event, or several"
            found = self.say(
                "crash",
                "aten-pairs",
                reason,
                hints.BUFFER,
                "lost-gpu-records",
                "duplicate-correlation",
                "kernel-without-launch",
            )
            return (
                found if view.gpu_events else self.no_gpu(),
                "ValueError: can only convert an array of size 1 to a Python scalar",
            )
        return None, ""

    def _path(self) -> tuple[Forecast | None, str]:
        view, version = self.view, self.version
        if not view.gpu_events:
            return (
                self.no_gpu(),
                (version.no_queue_error if view.events else _NO_WINDOW),
            )
        if view.doubled_time or not self.classes.queue_balanced:
            return (
                self.say(
                    "crash",
                    "doubled",
                    "several calls share a correlation id",
                    "keep one call for each correlation id",
                    "duplicate-correlation",
                ),
                version.duplicate_error,
            )
        if not self.classes.queued:
            return self._unknown_launch("crash", "HTA finds no launch"), version.no_queue_error
        if self.rank.stepped and not view.steps:
            reason = "the folder has step markers, but none of this rank's survives loading"
            rules = "missing-profiler-steps", "step-mismatch"
            return self.say(
                "crash", "no-steps", reason, "record the same steps on every rank", *rules
            ), _NO_WINDOW
        if view.foreign_launch_category:
            reason = (
                f"launches have the category {view.foreign_launch_category}, not cuda_runtime or"
                " cuda_driver"
            )
            return (
                self.say(
                    "crash",
                    "launch-category",
                    reason,
                    "record on CUDA or ROCm with a current torch",
                ),
                "AssertionError: Could not find runtime index",
            )
        return None, ""


def across_ranks(ranks: list[Rank]) -> Iterator[Forecast]:
    steps = {step for rank in ranks for step in rank.view.steps}
    if not steps:
        found = Forecast(
            "profiler_steps",
            "empty",
            "no step marker survives loading",
            hints.SCHEDULE,
            "",
            ("missing-profiler-steps", "step-mismatch"),
            key="no-steps",
        )
        yield found
        error = "ValueError: invalid value for argument: profiler_steps=None"
        yield replace(found, step="potential_stragglers", outcome="crash", error=error)
    elif failure := _stragglers(ranks, len(steps)):
        key, reason, hint, error = failure
        yield Forecast("potential_stragglers", "crash", reason, hint, error, key=key)


def _stragglers(ranks: list[Rank], steps: int) -> tuple[str, str, str, str] | None:
    windows = [rank.view.step_window for rank in ranks if rank.view.step_window]
    span = max((w[1] for w in windows), default=0) - min((w[0] for w in windows), default=0)
    lengths: dict[tuple[int, str], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for rank in ranks:
        for stream, step, name, length in rank.view.candidates:
            if length >= span / steps / 100:
                lengths[stream, name][step].append(length)
    if not lengths:
        error = "ValueError: attempt to get argmax of an empty sequence"
        kernels = [kernel for rank in ranks for kernel in rank.file.kernels[:50]]
        if kernels and not any(
            kernel.name.startswith(facts.STRAGGLER_PREFIX) for kernel in kernels
        ):
            reason = (
                "HTA looks only for kernels named ncclKernel*, and these are"
                f" {shorten(kernels[0].name, 40)}"
            )
            return (
                "straggler-names",
                reason,
                f"{hints.repair_for('hta:potential_stragglers')} renames them",
                error,
            )
        reason = "no ncclKernel* on a stream above 0, in a step above 0, lasts 1% of a step"
        return (
            "no-candidates",
            reason,
            "record a NCCL job, with a wait or warm-up step so that steps start above 0",
            error,
        )
    spreads = {
        key: mean(spread)
        for key, by_step in lengths.items()
        if (spread := [stdev(same) for same in by_step.values() if len(same) > 1])
    }
    hint = "load two ranks or more, with the same steps"
    if not spreads:
        reason = "no two ranks share a communication kernel's name, stream and step"
        return "one-rank", reason, hint, "TypeError: cannot unpack non-iterable float object"
    if any(len(same) < 2 for same in lengths[max(spreads, key=lambda key: spreads[key])].values()):
        reason = "in one step, only one rank has the kernel that HTA compares"
        return (
            "uneven-steps",
            reason,
            f"{hint}, or pass `num_candidates=1`",
            "IndexError: list index out of range",
        )
    return None
