"""Whether a run is the job that ``--against`` names, and issues the same collectives."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import (
    PACE,
    Comparison,
    Problem,
    Severity,
    Skip,
    rule,
)
from trace_lint.text import listing, name_ranks
from trace_lint_rules import hints
from trace_lint_rules.common.left_out import left_out
from trace_lint_rules.common.traffic_changes import Difference, differences

#: A finding's table shows at most this many differences, to fit on a screen.
_ROWS = 8


@rule(
    group="regressions",
    severity=Severity.ERROR,
    hint="name a capture of the same job with `--against`, or make this run the one that it names",
    keys=("job", "no-collectives", "no-figures", "no-vitals", "ranks", "steps", "world-size"),
    guards_comparison=True,
)
def incomparable_runs(runs: Comparison) -> Iterator[Problem]:
    """The run that `--against` names is of another job or world size, or lacks what is compared.

    ## Why it matters
    The other rules over two runs are skipped, so without this one the gate would pass unchecked.
    A pass needs the times or the collectives of at least one rank to have been compared.

    ## When it is harmless
    The job was changed on purpose, and this run is to be the new reference.

    ## Fix
    Compare runs of one job at one world size, each recorded with a `schedule` and `step()`.
    """
    obstacle = runs.obstacle
    if obstacle:
        yield Problem(obstacle.reason, runs.file(), key=obstacle.kind, ranks=[])
    elif not any(_is_compared(runs, rank) for rank in runs.ranks):
        whys = (runs.why_absent(figure, runs.ranks[0]) for figure in (PACE, "collectives"))
        cause = "; ".join(dict.fromkeys(why or "neither run has a collective" for why in whys))
        message = "neither time nor collectives can be compared"
        yield Problem(message, runs.file(), key="no-figures", cause=cause)
    elif not any(runs.before.ranks[rank].series("collectives") for rank in runs.ranks):
        counted = [rank for rank in runs.ranks if runs.after.ranks[rank].series("collectives")]
        if counted:
            why = runs.why_absent("collectives", counted[0])
            message = f"the collectives cannot be compared: {why}"
            yield Problem(message, runs.file(), key="no-collectives", ranks=[])


def _is_compared(runs: Comparison, rank: int | None) -> bool:
    """Whether a rank's time can be compared, or it has collectives that can."""
    if not runs.why_absent(PACE, rank):
        return True
    if runs.why_absent("collectives", rank):
        return False
    return any(map(any, runs.change("collectives", [rank])))


@rule(
    group="regressions",
    severity=Severity.ERROR,
    hint=f"find the code that issues it; {hints.ACCEPT_CHANGE}",
    keys=("", "occasional"),
)
def collectives_changed(
    runs: Comparison, *, size_tolerance: float = 0.1
) -> Iterator[Problem | Skip]:
    """A step's collectives are not those of the earlier run.

    ## Why it matters
    An added collective makes every rank wait, and one that went may leave ranks out of step.
    Operation, group, count and dtype must be the same, and so must sizes that are the same in each
    step. Sizes that vary may move by `size-tolerance`, beyond their spread between steps.

    ## When it is harmless
    The change is meant. A collective that runs only now and then gets a note.

    ## Fix
    `trace-lint collectives --each` gives each one's step and size. Bucket sizes, sharding, mixed
    precision and logging of metrics are the usual causes.
    """
    yield from left_out(runs, "collectives")
    found, gaps = differences(runs, size_tolerance)
    yield from map(Skip, gaps)
    if steady := {change: ranks for change, ranks in found.items() if not change.is_occasional}:
        yield _changed(runs, steady, occasional=False)
    if rare := {change: ranks for change, ranks in found.items() if change.is_occasional}:
        yield _changed(runs, rare, occasional=True)


def _changed(
    runs: Comparison, found: dict[Difference, list[int | None]], occasional: bool
) -> Problem:
    ranks = sorted({rank for affected in found.values() for rank in affected if rank is not None})
    sentences = list(dict.fromkeys(change.sentence for change in found))
    rows = [
        [change.kind, name_ranks(affected), change.before, change.after]
        for change, affected in found.items()
    ]
    lead = "now and then, a step" if occasional else f"a {runs.unit}"
    return Problem(
        f"{lead} {listing(sentences, limit=2)}",
        runs.file(next(iter(ranks), None)),
        key="occasional" if occasional else "",
        severity=Severity.NOTE if occasional else None,
        count=len(found),
        table=[["collective", "on", "before", "after"], *rows[:_ROWS]],
        about=[change.kind for change in found],
        ranks=ranks,
        figures=("collectives", "bytes"),
    )
