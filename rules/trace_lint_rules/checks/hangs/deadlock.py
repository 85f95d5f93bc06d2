"""The rule about ranks that wait for each other."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Problem, Run, Severity, Skip, rule
from trace_lint.text import listing, name_ranks
from trace_lint_rules.cross_rank import blame
from trace_lint_rules.cross_rank.hangs import log_evidence, wording
from trace_lint_rules.cross_rank.hangs.stack_evidence import whereabouts
from trace_lint_rules.cross_rank.hangs.verdict import (
    USES,
    Verdict,
    only_posted,
    skip_if_unclear,
    verdict_on,
)
from trace_lint_rules.cross_rank.hangs.waits import BlockedCall
from trace_lint_rules.cross_rank.hangs.wording import name_blocked


@rule(
    group="hangs",
    severity=Severity.ERROR,
    hint=(
        "the code diverged: make every rank issue these calls in the same order. Pair each send"
        " with a receive, or issue both in one `batch_isend_irecv`"
    ),
    uses=USES,
)
def deadlock(run: Run) -> Iterator[Problem | Skip]:
    """Ranks wait for each other in a circle.

    ## Why it matters
    None of them can go on, so no timeout is long enough.

    ## When it is harmless
    Never, if the dumps are of one moment. But a gloo rank that has posted an `irecv` and then
    stalls looks the same, and the finding then says so.

    ## Fix
    Use the groups in the same order on every rank, and let one side of each exchange send while
    the other receives. If most of the circle waits in one call, the rest are blamed; otherwise
    all of it is.
    """
    yield from skip_if_unclear(run)
    verdict = verdict_on(run)
    for circle in verdict.circles:
        in_order = sorted(circle, key=lambda blocked: (len(blocked.ranks), blocked.ranks))
        yield log_evidence.qualified(run, _deadlock(run, verdict, in_order))


def _deadlock(run: Run, verdict: Verdict, circle: list[BlockedCall]) -> Problem:
    job = verdict.job
    ranks = [rank for blocked in circle for rank in blocked.ranks]
    places = (f"{name_ranks(blocked.ranks)} in {name_blocked(job, blocked)}" for blocked in circle)
    sites = [
        f"{name_ranks(blocked.ranks)} called {blocked.launch.op} at {blocked.launch.site}"
        for blocked in circle[:3]
        if blocked.launch.site
    ]
    said = [*sites, *filter(None, [wording.how_long(job, ranks)])]
    problem = Problem(
        f"{name_ranks(ranks)} wait for each other: {listing(places, limit=3)}",
        cause=wording.sentences(*said) if said else None,
        culprits=blame.for_deadlock([blocked.ranks for blocked in circle]),
        waits=wording.chain(verdict.waits, circle),
    )
    if posted := only_posted(circle, job):
        problem.culprits = posted if len(posted) == 1 else []
        problem.cause = wording.sentences(
            f"{name_ranks(posted)} only posted a message, and may be stalled elsewhere",
            whereabouts(run, ranks),
            problem.cause,
        )
        problem.hint = (
            "add the job's log, in which a stalled rank has no timeout. If all of them wait for"
            f" their messages, {deadlock.hint}"
        )
    return wording.locate(problem, job, ranks[0], job.ranks[ranks[0]].current)
