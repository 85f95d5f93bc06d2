"""The rule about dumps that show no hang, and cannot rule one out."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Problem, Run, Severity, Skip, rule
from trace_lint.text import name_ranks
from trace_lint_rules.common.kinds import FLIGHT, STACKS
from trace_lint_rules.cross_rank.hangs import dump_hints, wording
from trace_lint_rules.cross_rank.hangs.job_state import Unseen
from trace_lint_rules.cross_rank.hangs.stack_evidence import latest_stacks, whereabouts
from trace_lint_rules.cross_rank.hangs.verdict import USES, Verdict, verdict_on
from trace_lint_rules.job_logs.diagnosis import diagnosis_of

_ADD_LOG = "if the job hung or failed, put its log beside the dumps, and check again"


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
        raise Skip("a log says how the job ended")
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
    if calls := [call for call, sign in verdict.moving.items() if not sign.is_proof]:
        call = max(calls, key=lambda call: (call.launch.seq or 0, len(call.ranks)))
        problem = Problem(
            f"the dumps do not show whether {name_ranks(call.ranks)} got through"
            f" {wording.name_launch(job, call.launch)}",
            key="moving",
            cause=f"the job went on while they were taken: {verdict.moving[call].words}",
            hint="if the job seems to hang, dump every rank again: a sound job has moved on",
            ranks=call.ranks,
        )
        yield wording.locate(problem, job, call.ranks[0], call.launch)
    elif not verdict.moving:
        unseen = {Unseen.BATCH, Unseen.LOST, *[Unseen.MESSAGE] * job.hides_calls}
        states = [state for state in job.ranks.values() if state.unseen in unseen]
        if states and states[0].unseen:
            yield Problem(
                f"the dumps cannot show whether {name_ranks(state.rank for state in states)}"
                " got through all sends and receives",
                states[0].file,
                key="messages",
                cause=f"nothing is pending, but {states[0].unseen.value}",
                ranks=[state.rank for state in states],
            )
        elif job.failure_looks_finished:
            yield Problem(
                "every rank made the same calls, but the dumps cannot show that the last succeeded",
                next(iter(job.ranks.values())).file,
                key="failure",
                severity=Severity.NOTE,
                cause=Unseen.FAILURE.value,
                ranks=list(job.ranks),
            )
