"""The rule about dumps that show no hang, and cannot rule one out."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Problem, Run, Severity, rule
from trace_lint.text import name_ranks
from trace_lint_rules.common.kinds import FLIGHT, STACKS
from trace_lint_rules.cross_rank.hangs import dump_hints, wording
from trace_lint_rules.cross_rank.hangs.job_state import Unseen
from trace_lint_rules.cross_rank.hangs.stack_evidence import latest_stacks, whereabouts
from trace_lint_rules.cross_rank.hangs.verdict import USES, Verdict, verdict_on
from trace_lint_rules.job_logs.diagnosis import diagnosis_of

_ADD_LOG = "if the job hung or failed, put its log beside the dumps, and check again"
_DUMP_AGAIN = f"dump every rank again: a sound job has moved on. Or, {_ADD_LOG}"


@rule(
    group="hangs",
    severity=Severity.WARNING,
    hint=_ADD_LOG,
    uses=USES,
    keys=("failure", "messages", "moving", "stacks"),
)
def inconclusive_dumps(run: Run) -> Iterator[Problem]:
    """The dumps show no hang, but would look the same had there been one.

    ## Why it matters
    Some calls leave no entry, or are marked as over whether or not they succeeded. Dumps that are
    taken one after another from a running job do not show how its last calls ended.

    ## When it is harmless
    You know that the job finished, or is still running.

    ## Fix
    Add the job's log, which has the timeouts. Dump a running job again: a sound one has moved on.
    """
    if diagnosis_of(run).first:
        return
    if len(run.files) == len(run.of_kind(STACKS)) and (stacks := latest_stacks(run)):
        yield Problem(
            "stacks alone cannot show a hang",
            stacks,
            key="stacks",
            cause=whereabouts(run),
            hint=f"add the job's log or its dumps. For those, {dump_hints.get_dumps(run)}",
        )
        return
    verdict = verdict_on(run)
    if run.of_kind(FLIGHT) and not (verdict.shows_hang or verdict.may_hide_failure):
        yield from _doubts(verdict)


def _doubts(verdict: Verdict) -> Iterator[Problem]:
    job = verdict.job
    unseen = {Unseen.BATCH, Unseen.LOST, *[Unseen.MESSAGE] * job.hides_calls}
    reasons = {rank: s.unseen for rank, s in job.ranks.items() if s.unseen and s.unseen in unseen}
    if calls := [call for call, sign in verdict.moving.items() if not sign.is_proof]:
        call = max(calls, key=lambda call: (call.launch.seq or 0, len(call.ranks)))
        problem = Problem(
            f"the dumps do not show whether {name_ranks(call.ranks)} got through"
            f" {wording.name_blocked(job, call)}",
            key="moving",
            cause=f"the job went on while they were taken: {verdict.moving[call].words}",
            hint=_DUMP_AGAIN,
            ranks=call.ranks,
        )
        yield wording.locate(problem, job, call.ranks[0], call.launch)
    elif verdict.moving:
        return
    elif job.out_of_step and job.failure_looks_finished:
        rank, group = min(job.out_of_step.items())
        reached = {r: s.reached[group] for r, s in job.ranks.items() if group in s.reached}
        fewest = min(reached.values(), default=0)
        problem = Problem(
            f"the members of {job.name_group(group)} made different numbers of calls,"
            f" {name_ranks(r for r, n in reached.items() if n == fewest)} the fewest",
            key="moving",
            cause=f"they were dumped in turn, or went on after an error: {Unseen.FAILURE.value}",
            ranks=sorted(job.out_of_step),
        )
        yield wording.locate(problem, job, rank, job.ranks[rank].last)
    elif reasons:
        problem = Problem(
            f"the dumps cannot show whether {name_ranks(reasons)} got through the last calls",
            key="messages",
            cause=f"nothing is pending, but {reasons[min(reasons)].value}",
            ranks=sorted(reasons),
        )
        yield wording.locate(problem, job, min(reasons), None)
    elif job.failure_looks_finished:
        problem = Problem(
            "the ranks made the same collectives, but the dumps cannot show that the job went well",
            key="failure",
            severity=Severity.NOTE,
            cause=wording.sentences(
                Unseen.FAILURE.value, Unseen.MESSAGE.value if job.records_no_messages else None
            ),
            ranks=list(job.ranks),
        )
        yield wording.locate(problem, job, min(job.ranks), None)
