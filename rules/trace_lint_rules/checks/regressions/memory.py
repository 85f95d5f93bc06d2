"""Whether a run needs more memory than the one that ``--against`` names."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from trace_lint import (
    STANDARD_ERRORS,
    TOLERANCE,
    Change,
    Comparison,
    Problem,
    Severity,
    Skip,
    Vitals,
    rule,
)
from trace_lint.text import byte_size, percent, plural
from trace_lint_rules.common.left_out import left_out
from trace_lint_rules.hints import ACCEPT_CHANGE

#: Peaks that rise in each of so many steps are described as a leak. With more, a miscount
#: is ruled out: it would not recur in every step.
_LEAKING_STEPS, _SURELY_LEAKING_STEPS = 3, 5
_LEAK_HINT = "look for a tensor that outlives its step, such as a loss kept without `.detach()`"


@rule(
    group="regressions",
    severity=Severity.ERROR,
    hint=f"look for a larger batch, a wider dtype or more saved activations; {ACCEPT_CHANGE}",
)
def more_memory(
    runs: Comparison,
    *,
    tolerance: float = TOLERANCE,
    standard_errors: float = STANDARD_ERRORS,
    least_mb: float = 1.0,
) -> Iterator[Problem | Skip]:
    """A rank's peak memory is higher than in the earlier run.

    ## Why it matters
    The peak decides whether the job fits, so one step is enough. It may grow by `tolerance` and by
    `standard-errors` of the earlier run's spread between steps, and by any amount below `least-mb`.
    Both runs must be recorded with `profile_memory=True`.

    ## When it is harmless
    The change is meant, and the device has room for it.

    ## Fix
    The cause says whether the peak rises from step to step, as in a leak.
    `torch.cuda.memory._record_memory_history()` finds the code that allocates it.
    """
    _need_memory(runs)
    yield from left_out(runs, "peak_memory")
    for rank in runs.ranks_with("peak_memory"):
        before, after = change = runs.change("peak_memory", [rank])
        spread = standard_errors * change.deviation
        if _rises(before):
            # Such a peak depends on how many steps were recorded, and its spread is no noise.
            spread = _rise(before) * max(0, len(after) - len(before))
            before = before[: len(after)]
        margin = max(least_mb * 1e6, tolerance * max(before) + spread)
        if max(_without_unseen_frees(after, runs.after.ranks[rank])) > max(before) + margin:
            yield _higher_peak(runs, rank, Change(before, after), margin)


def _need_memory(runs: Comparison) -> None:
    """Skip, as optional, where memory was never part of the comparison."""
    before, after = ([run.ranks[rank] for rank in runs.ranks] for run in (runs.before, runs.after))
    if any(row.series("peak_memory") for row in before):
        return
    if not any(row.series("peak_memory") for row in after):
        raise Skip("neither run has its memory, which `profile_memory=True` records", optional=True)
    if not any("peak_memory" in row.absent for row in before):
        raise Skip("the earlier report is too old to hold memory; write it again", optional=True)


def _rises(peaks: list[float]) -> bool:
    return len(peaks) > 1 and all(a < b for a, b in itertools.pairwise(peaks))


def _rise(peaks: list[float]) -> float:
    return (peaks[-1] - peaks[0]) / (len(peaks) - 1)


def _without_unseen_frees(peaks: list[float], vitals: Vitals) -> list[float]:
    """The peaks, less as much of their rise as may only be the profiler's miscount.

    It misses a free on a worker thread, which now and then is the last to hold a collective's
    tensor. A rise in every step is not put down to that.
    """
    is_leak = len(peaks) >= _SURELY_LEAKING_STEPS and _rises(peaks)
    if is_leak or not (vitals.memory_of == "cpu" and vitals.on_threads):
        return peaks
    if not vitals.by_step.step:
        return [peaks[0] - (vitals.bytes or 0)]
    moved = itertools.accumulate(vitals.series("bytes") or [math.inf] * len(peaks))
    # What is miscounted stays so, and is therefore in the peak of every later step.
    lasting = reversed(list(itertools.accumulate(reversed(peaks), min)))
    return [
        peak - max(0, min(floor - peaks[0], most))
        for peak, floor, most in zip(peaks, lasting, moved, strict=False)
    ]


def _higher_peak(runs: Comparison, rank: int | None, change: Change, margin: float) -> Problem:
    old, new = map(max, change)
    peaks, device = change.steps_after, (runs.after.ranks[rank].memory_of or "").upper()
    share = f" (+{percent(new - old, old)})" if old else ""
    problem = Problem(
        f"peak {device} memory went from {byte_size(old)} to {byte_size(new)}{share},"
        f" where up to {byte_size(margin)} more is allowed",
        runs.file(rank),
        figures=("peak_memory",),
    )
    if len(peaks) >= _LEAKING_STEPS and _rises(peaks) and peaks[-1] - peaks[0] > margin:
        problem.cause = f"it rises by {byte_size(_rise(peaks))} a step, as in a leak"
        problem.hint = f"{_LEAK_HINT}; {ACCEPT_CHANGE}"
    elif len(peaks) > 1:
        higher = sum(peak > old + margin for peak in peaks)
        problem.cause = f"the limit is passed in {higher:,} of {plural(len(peaks), 'step')}"
    return problem
