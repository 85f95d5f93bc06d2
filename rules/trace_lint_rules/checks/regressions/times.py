"""Whether a run takes longer, or waits more, than the one that ``--against`` names."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from trace_lint import (
    FIGURES,
    PACE,
    STANDARD_ERRORS,
    TOLERANCE,
    WORK_PARTS,
    Breakdown,
    Cause,
    Change,
    Comparison,
    Problem,
    Severity,
    Skip,
    added_by_name,
    growth,
    growth_of_ranks,
    rule,
)
from trace_lint.text import duration, listing, name_ranks, percent, plural
from trace_lint_rules.common.left_out import left_out
from trace_lint_rules.common.slowdown import Slowdown, doubt, hiccup, part_explains, slowdown_of_job
from trace_lint_rules.common.traffic_changes import rose
from trace_lint_rules.hints import ACCEPT_CHANGE

#: A hiccup would drown the cause in a mean if it adds this share of a usual step, and so many times
#: as much as any other step.
_NOTABLE_HICCUP, _OUTLIER = 0.25, 3
#: A rank is named if, on the median rank, the same part grew by less than this share as much.
_ALONE = 0.5
#: Less overlap, by this many percentage points, is worth saying.
_LOST_OVERLAP = 10
#: What to do about the part of a step that grew most.
_HINTS = {
    "compute": "look for larger shapes, another dtype or a kernel that is no longer fused",
    "communication": "look for a collective that grew or lost its `async_op`, or a slower network",
    "copies": "look for a new `.to()` or `.cpu()`, or for memory that is no longer pinned",
    "waiting": "look for another process on the same GPU, with `nvidia-smi` or the like",
    "loading": "look at the dataset, its storage and the loader's `num_workers`",
    "compiling": "run with `TORCH_LOGS=recompiles` to see which guard fails",
    "checkpointing": "save less often, or with `torch.distributed.checkpoint.async_save`",
    "operators": "look for new work on the host, or for more and smaller operators",
    "unrecorded": "look for new Python code, I/O or sleep in it",
}
#: For time outside any operator that no label or frame names. torch.save writes no event.
_UNNAMED_HINT = (
    "it is Python, I/O or sleep, such as `torch.save` or garbage collection: put `record_function`"
    " labels around the suspects, or record both runs with `with_stack=True`"
)
#: The findings that say why a part grew.
_EXPLAINED_BY = {
    "communication": ("collectives-changed", "straggler", "more-exposed-communication"),
    "compiling": ("recompilation", "straggler"),
}


def _time(microseconds: float) -> str:
    return duration(microseconds * 1000)


def _span(times: list[float]) -> str:
    return " to ".join(dict.fromkeys(map(_time, (min(times), max(times)))))


def _from_to(change: Change, rank: int | None) -> str:
    on_rank = f" on rank {rank}" * (rank is not None)
    grown = change.after - change.before
    sign = "-" if grown < 0 else "+"
    is_visible = 0 < change.before <= 100 * abs(grown)
    share = f" ({sign}{percent(abs(grown), change.before)})" if is_visible else ""
    return f"from {_time(change.before)} to {_time(change.after)}{share}{on_rank}"


def _in_mean_step(total_us: float, found: Slowdown) -> str:
    """A cause is a part of the mean step. That needs saying if the message has another figure."""
    change = found.change
    has_steps = max(map(len, change)) > 1
    differs = _time(total_us) != _time(change.after - change.before)
    return " in the mean step" * (has_steps and differs and found.margin is not None)


def _slow_steps(found: Slowdown, verb: str) -> str:
    """``2 of 6 steps take 690 ms in place of 104 ms, which adds 195 ms to the mean step``."""
    old, new = (list(side) for side in zip(*found.slow_steps, strict=True))
    steps = len(found.change.steps_after)
    return (
        f"{len(new):,} of {plural(steps, 'step')} {verb} {_span(new)} in place of {_span(old)},"
        f" which adds {_time((sum(new) - sum(old)) / steps)} to the mean step"
    )


def _steady(breakdown: Breakdown | None) -> Breakdown | None:
    """The breakdown, less a hiccup that is far longer than any other step."""
    if breakdown is None:
        return None
    times, worst = breakdown.step_us, hiccup(breakdown.step_us)
    others = [time for step, time in enumerate(times) if step not in worst]
    usual = statistics.median_low(times)
    longest = usual + max(_NOTABLE_HICCUP * usual, _OUTLIER * (max(others, default=0) - usual))
    return breakdown.of_steps([step for step, time in enumerate(times) if time <= longest])


def _breakdowns(runs: Comparison, figure: str) -> dict[int | None, tuple[Breakdown, Breakdown]]:
    """Both breakdowns of each rank that has two of one subject."""
    pairs = {
        rank: [_steady(run.ranks[rank].breakdown) for run in (runs.before, runs.after)]
        for rank in runs.ranks_with(figure)
    }
    return {
        rank: (old, new)
        for rank, (old, new) in pairs.items()
        if old and new and old.subject == new.subject
    }


@rule(
    group="regressions",
    severity=Severity.ERROR,
    hint=f"compare `trace-lint vitals --steps` of the two runs; {ACCEPT_CHANGE}",
    caused_by=["collectives-changed", "straggler"],
    keys=("", "inconclusive"),
)
def slower_steps(
    runs: Comparison, *, tolerance: float = TOLERANCE, standard_errors: float = STANDARD_ERRORS
) -> Iterator[Problem | Skip]:
    """Steps take longer than in the earlier run: most of them, or some again and again.

    ## Why it matters
    It is the job's speed. A step lasts until both the host and the GPU have finished it; without
    step markers, the whole window is compared. The median may grow by `tolerance`, and by
    `standard-errors` of the spread between steps. Steps that are slower than the earlier run's
    spread explains may add `tolerance` to the run, besides one hiccup. Noisy steps fail too if
    one part of them, such as loading data, alone adds `tolerance` far beyond its own noise.

    If the steps are too few or too uneven to tell, a warning or a note says so, with the growth
    that would have failed. The check then passes, unless you add `--fail-on warning`.

    ## When it is harmless
    The machine was another, or busier; or the profiler recorded more, as with `with_stack=True`.

    ## Fix
    The cause names what takes the added time: the loader, a kernel, a collective, compiling or a
    checkpoint. `trace-lint vitals --steps` shows each step of either run.
    """
    yield from left_out(runs, PACE)
    if found := slowdown_of_job(runs, PACE, tolerance, standard_errors):
        yield _slower(runs, found)
    elif problem := (
        _slower_part(runs, tolerance, standard_errors)
        or _inconclusive(runs, tolerance, standard_errors)
    ):
        yield problem


def _went(runs: Comparison, change: Change, rank: int | None = None) -> str:
    what = "the median step" if runs.unit == "step" else "the window"
    return f"{what} went {_from_to(change, rank)}"


def _slower(runs: Comparison, found: Slowdown) -> Problem:
    if found.margin is None:
        message = _slow_steps(found, "take")
    else:
        went = _went(runs, found.change, found.rank)
        message = f"{went}, where up to {_time(found.margin)} more is allowed"
    return _with_cause(Problem(message, runs.file(), ranks=[], figures=(PACE,)), runs, found)


def _slower_part(runs: Comparison, tolerance: float, errors: float) -> Problem | None:
    """Steps whose growth is within their noise, but far beyond that of the part that explains it.

    Communication is no such part, as it holds the noise of every other rank.
    """
    step = runs.change(PACE)
    if step.after - step.before <= tolerance * step.before:
        return None  # As most runs do, which spares them the work for each rank and part.
    pairs = _breakdowns(runs, PACE)
    parts = {
        (rank, part): Change(*(split.parts.get(part, [0] * len(split.step_us)) for split in pair))
        for rank, pair in pairs.items()
        for part in WORK_PARTS
    }
    added = {place: change.after - change.before for place, change in parts.items()}
    if not added:
        return None
    rank, part = most = max(added, key=added.__getitem__)
    if not part_explains(step, parts[most], tolerance, errors):
        return None
    is_alone = statistics.median_low(added[other, part] for other in pairs) < _ALONE * added[most]
    grown = growth(*pairs[rank], part).causes
    cause = grown[0] if grown else Cause(part, None, added[most])
    return Problem(
        f"{_went(runs, step)}, where up to {_time(tolerance * step.before)} more is allowed",
        runs.file(),
        cause=f"the steps are noisy, but {cause._replace(name=None).title} grew far beyond its own"
        f" noise, {_from_to(parts[most], rank if is_alone else None)}"
        + f", mostly in {cause.title}"
        * bool(cause.name),
        hint=_hint(cause),
        caused_by=_EXPLAINED_BY.get(part, ("straggler",)),
        ranks=[],
        figures=(PACE,),
    )


def _inconclusive(runs: Comparison, tolerance: float, errors: float) -> Problem | None:
    """Say so if the steps passed only because they are too few or too uneven to fail."""
    change, rank = runs.change(PACE), None
    if change.after - change.before > change.margin(tolerance, errors):
        # The mean over the ranks fails, so it is each rank's own noise that lets the run pass.
        by_rank = {each: runs.change(PACE, [each]) for each in runs.ranks_with(PACE)}
        rank, change = max(by_rank.items(), key=lambda item: item[1].after - item[1].before)
    if not change.before or not (severity := doubt(change, tolerance, errors)):
        return None
    needed = percent(change.margin(tolerance, errors), change.before)
    if min(map(len, change)) == 1:
        why = f"with a single {runs.unit}"
        hint = "record at least six steps in each run, with a `schedule` and `step()`"
    else:
        why = "the steps vary so much that"
        # Four times the steps halve a standard error.
        more = 4 * max(map(len, change))
        then = percent(change.margin(tolerance, errors / 2), change.before)
        hint = (
            f"record both runs again, on a quieter machine or for longer: {more:,}"
            f" steps in each would catch +{then}"
        )
    spans = (f"{plural(len(steps), runs.unit)} of {_span(steps)}" for steps in change)
    return Problem(
        f"cannot tell whether the job got slower: {_went(runs, change, rank)}, but {why} only"
        f" +{needed} would fail" + "; record more steps" * (severity == Severity.NOTE),
        runs.file(),
        key="inconclusive",
        severity=severity,
        cause="the earlier run has {}, and this one {}".format(*spans),
        hint=f"{hint}. With `--fail-on {severity}`, such a check fails",
        caused_by=_EXPLAINED_BY["communication"],
        ranks=[],
    )


def _hint(cause: Cause) -> str:
    is_unnamed = cause.part == "unrecorded" and not cause.name
    return f"{_UNNAMED_HINT if is_unnamed else _HINTS[cause.part]}; {ACCEPT_CHANGE}"


def _with_cause(problem: Problem, runs: Comparison, found: Slowdown) -> Problem:
    """Say where the time went, what to do about that, and which findings tell more."""
    pairs = _breakdowns(runs, PACE)
    if (slowest := growth_of_ranks(pairs)) and slowest[1].causes:
        rank, grown = slowest
        part = grown.causes[0].part
        added = {other: growth(*pair, part).total_us for other, pair in pairs.items()}
        usual = statistics.median_low(added.values())
        is_alone = part != "communication" and usual < _ALONE * added[rank]
        problem.cause = grown.describe() + _in_mean_step(grown.total_us, found)
        problem.cause += f", on {name_ranks([rank])}" * is_alone
        problem.hint = _hint(grown.causes[0])
        problem.caused_by = _EXPLAINED_BY.get(part, ("straggler",))
    else:
        problem.cause = _figure_that_grew(runs, found)
    return problem


def _figure_that_grew(runs: Comparison, found: Slowdown) -> str | None:
    """Without breakdowns: the figure that has at least half of the added time, if one does."""

    def added(change: Change) -> float:
        return statistics.fmean(change.steps_after) - statistics.fmean(change.steps_before)

    pace = runs.change(PACE)
    for figure in ("exposed_comm_us", "gpu_busy_us"):
        try:
            grown = added(runs.change(figure))
        except Skip:
            continue
        if 2 * grown >= added(pace) > 0:
            share = f"+{_time(grown)} of the +{_time(added(pace))}"
            return f"{FIGURES[figure]} {share}{_in_mean_step(added(pace), found)}"
    return None


@rule(
    group="regressions",
    severity=Severity.ERROR,
    hint=f"look for a new `.item()`, `.cpu()`, `print(tensor)` or `synchronize()`; {ACCEPT_CHANGE}",
)
def more_host_syncs(runs: Comparison, *, allowed: int = 0) -> Iterator[Problem | Skip]:
    """The host waits for the GPU more often in a step than in the earlier run.

    ## Why it matters
    Each synchronisation empties the GPU's queue, and the GPU idles until the host has refilled it.
    Up to `allowed` more in a step pass, and so do more in an odd step.

    ## When it is harmless
    The step is bound by the host anyway.

    ## Fix
    The cause names the operators that wait. `torch.cuda.set_sync_debug_mode("warn")` gives the
    line of Python for most of them.
    """
    yield from left_out(runs, "host_syncs")
    for rank in runs.ranks_with("host_syncs"):
        change = runs.change("host_syncs", [rank])
        if rose([count + allowed for count in change.steps_before], change.steps_after):
            now = plural(round(statistics.median_high(change.steps_after)), "time")
            yield Problem(
                f"the host synchronises {now} in a {runs.unit}, up from {change.before:,.0f}",
                runs.file(rank),
                cause=_waiting_operators(runs, rank),
                figures=("host_syncs",),
            )


def _waiting_operators(runs: Comparison, rank: int | None) -> str | None:
    old, new = (run.ranks[rank].breakdown for run in (runs.before, runs.after))
    if not new or not (added := added_by_name(old.syncs if old else {}, new.syncs)):
        return None
    sign, lead = ("+", "the added waits are") if old else ("", "this run's waits are")
    counts = (
        f"`{name}` ({sign}{round(added[name], 1):,g})"
        for name in sorted(added, key=added.__getitem__, reverse=True)
    )
    return f"{lead} in {listing(counts, limit=3)}"


@rule(
    group="regressions",
    severity=Severity.ERROR,
    hint=f"look for a collective that lost its `async_op`, or a rank that is late; {ACCEPT_CHANGE}",
    caused_by=["collectives-changed", "straggler", "slower-steps"],
)
def more_exposed_communication(
    runs: Comparison,
    *,
    tolerance: float = 2 * TOLERANCE,
    standard_errors: float = STANDARD_ERRORS,
    step_share: float = 0.02,
    step_share_on_threads: float = 0.1,
) -> Iterator[Problem | Skip]:
    """More of a step goes on communication that no computation hides than in the earlier run.

    ## Why it matters
    That time adds to the step. It is judged as in `slower-steps`, and may also grow by any amount
    below `step-share` of a step. Spans on worker threads, such as gloo's, wait for the scheduler
    too, and so have `step-share-on-threads`.

    ## When it is harmless
    The network was busier, or the ranks were placed further apart.

    ## Fix
    If the overlap fell, see what now waits for a collective. If not, look for a straggler.
    """
    yield from left_out(runs, "exposed_comm_us")
    vitals = runs.after.ranks[runs.ranks_with("exposed_comm_us")[0]]
    share = step_share_on_threads if vitals.on_threads else step_share
    least = share * statistics.median(vitals.pace or [0])
    if not (found := slowdown_of_job(runs, "exposed_comm_us", tolerance, standard_errors, least)):
        return
    if found.margin is None:
        message = _slow_steps(found, "have exposed communication of")
    else:
        message = (
            f"exposed communication in a {runs.unit} went {_from_to(found.change, found.rank)}"
        )
    cause = _exposed_collective(runs, found)
    yield Problem(message, runs.file(), cause=cause, ranks=[], figures=("exposed_comm_us",))


def _exposed_collective(runs: Comparison, found: Slowdown) -> str | None:
    """The collective that is exposed for longer, on the median rank, and the overlap if it fell."""
    pairs = _breakdowns(runs, "exposed_comm_us")
    grown = {rank: growth(*pair, "communication") for rank, pair in pairs.items()}
    ordered = sorted(grown, key=lambda rank: grown[rank].total_us)
    said = []
    for rank in ordered[len(ordered) // 2 :]:
        if grown[rank].causes and grown[rank].causes[0].name:
            # The message has the mean over the ranks, which this rank's figure may be far from.
            is_uneven = grown[ordered[0]].total_us < _ALONE * grown[rank].total_us
            step = _in_mean_step(grown[rank].total_us, found)
            on_rank = f", on {name_ranks([rank])}" * (is_uneven or bool(step and len(grown) > 1))
            said.append(grown[rank].describe() + step + on_rank)
            break
    if ranks := [rank for rank in runs.ranks if not runs.why_absent("overlap_pct", rank)]:
        overlap = runs.change("overlap_pct", ranks)
        if overlap.before - overlap.after >= _LOST_OVERLAP:
            said.append(f"the overlap fell from {overlap.before:.0f}% to {overlap.after:.0f}%")
    return "; ".join(said) or None
