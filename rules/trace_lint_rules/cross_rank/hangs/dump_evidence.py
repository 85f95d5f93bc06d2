"""What dumps and logs add to the rules that otherwise read traces."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Problem, Run, Severity, Skip, Summary
from trace_lint.text import duration, name_ranks
from trace_lint.toolkit.operations import DEFAULT_GROUP
from trace_lint_rules.common.kinds import FLIGHT
from trace_lint_rules.cross_rank.hangs import dump_hints, wording
from trace_lint_rules.cross_rank.hangs.dump_state import dump_files, is_readable
from trace_lint_rules.cross_rank.hangs.dumps import recording
from trace_lint_rules.cross_rank.hangs.job_state import Unseen
from trace_lint_rules.cross_rank.hangs.same_job import doubt
from trace_lint_rules.cross_rank.hangs.this_launch import chosen_dumps
from trace_lint_rules.cross_rank.hangs.verdict import verdict_on
from trace_lint_rules.job_logs.diagnosis import diagnosis_of

#: The rules that say why a job hung or failed.
HANG_RULES = (
    "failed-rank", "stopped-job", "network-error", "startup-failure", "absent-rank", "deadlock",
    "hung-collective",
)  # fmt: skip
_NO_DUMP = (
    "read that rank's log: one that has died writes no dump, and under nccl2 nor does one that"
    " never timed out. If it is on another node, copy its dump here"
)


def explained(run: Run, problem: Problem) -> Problem:
    """Tie a stall in the traces to what the dumps say of it, or say how to get dumps."""
    if diagnosis_of(run).first and not doubt(run):
        problem.caused_by = (*HANG_RULES, "collective-mismatch", *problem.caused_by)
        problem.hint = "see what the log shows, and fix that"
    elif _dumps_explain(run):
        problem.caused_by = (*HANG_RULES, "collective-mismatch", *problem.caused_by)
        problem.hint = "see what the dumps show, and fix that"
    elif run.of_kind(FLIGHT):
        problem.hint = "the dumps show no hang, so look at what the late ranks did at that time"
    else:
        problem.hint = f"a trace cannot show why a rank did not arrive: {dump_hints.get_dumps(run)}"
    return problem


def _dumps_explain(run: Run) -> bool:
    try:
        verdict = verdict_on(run)
    except Skip:
        return False
    return verdict.shows_hang and not verdict.job.from_logs


def unnamed_dump(dump: Summary) -> Iterator[Problem]:
    if dump.records and dump.world_size != 1:
        yield Problem(
            "nothing tells this dump's rank, so it was not searched for a hang",
            dump,
            key="dump",
            severity=Severity.ERROR,
            hint="end each dump's name with its global rank, as in rank_0",
        )


def empty_dumps(run: Run) -> Iterator[Problem]:
    """One empty dump among others is a rank that made no call, which the hang rules judge."""
    files = [file for file in run.of_kind(FLIGHT) if is_readable(file)]
    if not any(file.records or recording.of(file).counters for file in files):
        for file in files:
            yield Problem(
                "the dump has no entries and no counters, so nothing in it can be checked",
                file,
                key="dump",
                cause="the recorder was off, or is another backend's, or no collective ran",
                hint=(
                    "rerun with `TORCH_FR_BUFFER_SIZE=2000 TORCH_NCCL_TRACE_BUFFER_SIZE=2000`. If"
                    ' you dump by hand, use `_dump_fr_trace(backend="nccl2")` for nccl2, and'
                    " `_dump_nccl_trace()` for the older NCCL backend"
                ),
                caused_by=HANG_RULES,
            )


def copied_dumps(run: Run) -> Iterator[Problem]:
    for copy, kept in chosen_dumps(run).copies.items():
        yield Problem(
            f"{copy.name} was set aside: {kept.name} is also rank {kept.rank}'s, and is no older",
            copy,
            key="dump",
            severity=Severity.NOTE,
            related=[kept],
            hint="keep one dump for each rank",
        )


def stale_dumps(run: Run) -> Iterator[Problem]:
    chosen = chosen_dumps(run)
    why = ", unless its clock is wrong" if chosen.may_be_clocks else ", and does not fit it"
    for file, age in chosen.stale.items():
        yield Problem(
            f"{file.name} was set aside: it is from an earlier launch",
            file,
            key="stale",
            cause=f"it ends {duration(age)} before the newest dump{why}",
            hint="give each launch's dumps a folder of their own",
        )


def expected_dumps(run: Run) -> frozenset[int] | None:
    """The ranks of the job, as far as its dumps show them."""
    try:
        job = verdict_on(run).job
    except Skip:
        return None
    return None if job.from_logs else frozenset(job.members[DEFAULT_GROUP])


def not_needed(run: Run, absent: frozenset[int], noun: str) -> str | None:
    """The hint for missing files, if the log explains why those ranks left none."""
    is_explained = absent.issubset(diagnosis_of(run).culprits) and not doubt(run)
    return (
        f"the log shows that rank's failure, so its {noun} is not needed" if is_explained else None
    )


def missing_dumps(run: Run, expected: frozenset[int]) -> Iterator[Problem]:
    files = dump_files(run)
    present = {file.rank for file in files}
    if files and None not in present and (absent := expected - present):
        hint = not_needed(run, absent, "dump") or _NO_DUMP
        problem = Problem(
            f"no dump for {name_ranks(absent)}, of {len(expected):,} in all",
            files[0],
            key="flight",
            count=len(absent),
            hint=hint,
            caused_by=("duplicate-rank", *HANG_RULES),
            ranks=sorted(absent),
        )
        # Where most are missing, they were not collected.
        at_most_half = len(absent) <= len(present)
        if at_most_half and (suspicion := _may_have_died(run, absent)):
            problem.severity, problem.cause = Severity.ERROR, suspicion
            problem.hint = f"{hint}; if it was not meant to dump, set `expected-ranks`"
        yield problem


def _may_have_died(run: Run, absent: frozenset[int]) -> str | None:
    try:
        verdict = verdict_on(run)
    except Skip:
        return None
    state = next((state for state in verdict.job.ranks.values() if state.last), None)
    if not (verdict.may_hide_failure and state and state.last):
        return None
    return wording.sentences(
        f"if the job failed, suspect {name_ranks(absent)}",
        f"the other dumps cannot show whether it did, since {Unseen.FAILURE.value}",
        f"rank {state.rank} ended with "
        f"{wording.name_with_site(verdict.job, state.rank, state.last)}",
    )
