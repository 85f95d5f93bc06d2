"""Why HTA will lose or distort a loaded rank's data, in words that several analyses share."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Forecast
from trace_lint.model.forecast import Outcome
from trace_lint.text import percent, shorten
from trace_lint_rules import hints
from trace_lint_rules.tools.hta import facts
from trace_lint_rules.tools.hta.load import Rank

#: The share of GPU time from which a distortion makes a result wrong; for rounding, and for the
#: launches that the statistics omit, where a little is always there, the larger one.
MATTERS, MATTERS_MUCH = 0.01, 0.1
_TEMPORAL, _KERNELS, _IDLE, _OVERLAP = facts.STEPS[1:5]


class Causes:
    """Its forecasts name no step: the analysis that suffers from one fills that in."""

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
                f"{hints.AS_WRITTEN}, or set each kernel's `args.stream` to its `tid`",
            )
        if not trace.with_launch:
            reason = (
                "no GPU event has a launch call, and HTA drops such events from a trace of two"
                " steps or more"
            )
            hint = (
                f"{hints.AS_WRITTEN}, with its cuda_runtime events, or record a single step,"
                " which HTA does not trim"
            )
            return self.say("empty", "no-launch", reason, hint, "kernel-without-launch")
        reason = "every GPU event belongs to the last step, which HTA drops"
        return self.say("empty", "last-step", reason, hints.KEEP_LAST_STEP)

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
        if view.doubled_time > MATTERS * total:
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
            if truth == "communication" or time > MATTERS * total:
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
        if view.false_busy > MATTERS * view.span:
            reason = (
                f"{view.false_busy_by} events carry a stream, so HTA counts them as GPU work:"
                f" {percent(view.false_busy, view.span)} of the window will look busy and is not"
            )
            hint = (
                "for breakdowns, record without `enable_cuda_sync_events`"
                if view.false_busy_by == "cuda_sync"
                else f"remove `args.stream` from the {view.false_busy_by} events in a copy"
            )
            yield (_TEMPORAL,), self.say("wrong", "false-busy", reason, hint)
        if view.rounding_loss > MATTERS_MUCH * total:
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

    def calls_without_kernel(self) -> int:
        served = {kernel.call for kernel in self.file.kernels}
        calls = (
            call
            for at, call in enumerate(self.file.calls)
            if at not in served and call.backend == "nccl"
        )
        return sum(not (c.batch or c.moves_nothing) and c.excuse in (None, "lost") for c in calls)

    def no_communication(self) -> Forecast:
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
            return self.say(
                "empty", "comm-trimmed", reason, hints.KEEP_LAST_STEP, "kernel-without-launch"
            )
        if file.world_size != 1 and self.calls_without_kernel():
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

    def unknown_launch(self, outcome: Outcome, reason: str) -> Forecast:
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
                hints.AS_WRITTEN,
                "kernel-without-launch",
            )
        return self.say(outcome, "launches", f"{reason}: it does not know {launch}", hint)
