"""What each of HTA's analyses will make of one loaded rank."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from trace_lint import Forecast
from trace_lint.text import percent, plural
from trace_lint_rules import hints
from trace_lint_rules.tools.hta import facts
from trace_lint_rules.tools.hta.causes import MATTERS_MUCH, Causes

_TEMPORAL, _KERNELS, _IDLE, _OVERLAP = facts.STEPS[1:5]
_NO_CONCAT = "ValueError: No objects to concatenate"
_NO_WINDOW = "UndefinedVariableError: name 'nan' is not defined"


class Analyses(Causes):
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
                    "crash",
                    "categories",
                    "no GPU event has a category that HTA knows",
                    hints.AS_WRITTEN,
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
            yield _OVERLAP, self.no_communication()
        elif missing := self.calls_without_kernel():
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

    def _launch_stats(self) -> Iterator[Forecast]:
        view = self.view
        total = view.launch_rows + view.launches_omitted
        if view.launches_uncorrelated:
            reason = "without correlation ids, HTA pairs every CPU event with every kernel"
            yield self.say(
                "wrong", "uncorrelated", reason, hints.AS_WRITTEN, "kernel-without-launch"
            )
        elif not view.launch_rows:
            yield self.unknown_launch("empty", "HTA finds no launch")
        elif view.launches_omitted > MATTERS_MUCH * total:
            yield self.unknown_launch(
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
            yield self.unknown_launch("empty", "HTA finds no launch")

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
            return self.unknown_launch("crash", "HTA finds no launch"), version.no_queue_error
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
