"""What the analyses of HTA that compare ranks will make of a loaded folder."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import mean, stdev

from trace_lint import Forecast
from trace_lint.text import shorten
from trace_lint_rules import hints
from trace_lint_rules.tools.hta import facts
from trace_lint_rules.tools.hta.load import Rank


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
