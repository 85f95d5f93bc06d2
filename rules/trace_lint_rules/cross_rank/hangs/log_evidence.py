"""Joins what a log says of a failure to the dumps and traces beside it."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Problem, Run, Severity, Skip
from trace_lint.text import listing, name_ranks
from trace_lint_rules.cross_rank import blame
from trace_lint_rules.cross_rank.hangs import wording
from trace_lint_rules.cross_rank.hangs.dump_hints import about_stacks
from trace_lint_rules.cross_rank.hangs.same_job import doubt
from trace_lint_rules.cross_rank.hangs.verdict import verdict_on
from trace_lint_rules.job_logs import wording as log_wording
from trace_lint_rules.job_logs.diagnosis import Diagnosis, diagnosis_of
from trace_lint_rules.job_logs.lines import Line
from trace_lint_rules.job_logs.ranks import numbers_in
from trace_lint_rules.job_logs.wording import NO_HOST

_OTHER_COUNTS = (
    "a rank skipped or added a call of this kind. But the check also counts sends, receives and"
    " `monitored_barrier`: if ranks rightly differ in those, turn `TORCH_DISTRIBUTED_DEBUG` off"
)


def completed(run: Run, problem: Problem, line: Line) -> Problem:
    """Point a problem at its line, and add what the dumps know."""
    found = diagnosis_of(run)
    log_wording.point_at(problem, line, found)
    problem.ranks = sorted({*(problem.ranks or ()), *problem.culprits, *found.followers})
    if run.processes and not doubt(run):
        problem.ranks = sorted({*problem.ranks, *run.ranks, *range(run.world_size or 0)})
        problem.cause = wording.sentences(problem.cause, *_in_dumps(run, problem.culprits))
    return qualified(run, problem)


def _in_dumps(run: Run, culprits: list[int]) -> Iterator[str]:
    try:
        verdict = verdict_on(run)
    except Skip:
        return
    job = verdict.job
    if job.from_logs:
        return
    for blocked in verdict.waits.blocked_calls[:1]:
        call = wording.name_with_site(job, blocked.ranks[0], blocked.launch)
        yield f"the dumps show {name_ranks(blocked.ranks)} in {call}"
    if missing := [rank for rank in culprits if rank not in job.ranks]:
        yield f"{name_ranks(missing)} {wording.left_no_dump(run, missing)}"


def qualified(run: Run, problem: Problem) -> Problem:
    """Add what else the log says of a hang. If the log may be another job's, only warn."""
    found = diagnosis_of(run)
    if found.role == "wait" and problem.at in run.shared:
        problem.cause = (
            wording.sentences(problem.cause, *_around_hang(found, problem.culprits)) or None
        )
    if problem.at and problem.at in run.shared and (why := doubt(run)):
        problem.severity = Severity.WARNING
        problem.message = f"in {problem.at.name}, {problem.message}"
        problem.cause = wording.sentences(
            problem.cause, f"{why}; name the log to make this an error"
        )
    return about_stacks(run, problem)


def _around_hang(found: Diagnosis, culprits: list[int]) -> Iterator[str]:
    if hosts := sorted({found.roster.hosts.get(rank, "") for rank in culprits} - NO_HOST):
        yield f"{name_ranks(culprits)} ran on {listing(hosts, limit=2)}"
    before = [line for line in found.lines[: found.lines.index(found.first[0])] if line.event.began]
    if errors := [line for line in before if line.role == "cause"]:
        yield f"shortly before, a process logged {log_wording.quote(errors[-1].event.text)}"
    yield from log_wording.wrong_root_cause(found, culprits)


def named_absent(found: Diagnosis) -> tuple[list[int], Line] | None:
    """The ranks that the decisive lines say they waited for, if those did not wait themselves."""
    for line in found.first if found.role in ("wait", "startup") else ():
        awaited = set(numbers_in(line.event.values.get("awaited", "")))
        # A communicator's ranks count within its group.
        is_global = line.rank is None or line.number("member") in (None, line.rank)
        if line.role == "startup":
            alike = (other.event.values.get("awaited", "") for other in found.first)
            awaited = {rank for text in alike for rank in numbers_in(text)} - found.followers
            # Its peer hung up, and so was not late but gone.
            is_global &= "imeout" in line.event.text or found.roster.is_one_node
        if awaited and is_global:
            return sorted(awaited), line
    return None


def absence(run: Run) -> Iterator[Problem]:
    found = diagnosis_of(run)
    if named := named_absent(found):
        ranks, line = named
        waiting = found.followers - set(ranks)
        where = f", where {name_ranks(waiting)} waited" if waiting else ""
        problem = Problem(
            f"{log_wording.who(ranks, found)} {line.row.title or 'never came'}{where}",
            key="host",
            cause=wording.sentences(*log_wording.evidence(line)),
            hint=line.row.hint or None,
            culprits=ranks,
        )
        yield completed(run, problem, line)


def disagreement(run: Run) -> Iterator[Problem]:
    """What torch's own checks found, from each rank's account of itself and of a peer."""
    found = diagnosis_of(run)
    if found.role != "mismatch":
        return
    line = found.first[0]
    told: dict[int, str] = {}
    for side, what in (("peer", "theirs"), ("member", "own")):
        for other in found.first:
            if (rank := other.number(side)) is not None:
                told[rank] = other.event.values.get(what) or told.get(rank) or "something else"
    counts = {other.number("member"): other.number("count") for other in found.first}
    only_counts_differ = len(set(told.values())) == 1 and len(set(counts.values()) - {None}) > 1
    if only_counts_differ:
        told = {rank: f"sequence number {counts.get(rank)}" for rank in told if counts.get(rank)}
    sides: dict[str, list[int]] = {}
    for rank, what in sorted(told.items()):
        sides.setdefault(what, []).append(rank)
    is_world = all(other.rank in (None, other.number("member")) for other in found.first)
    culprits = blame.minority(list(sides.values())) if is_world and sides else []
    accounts = (f"{what} on {name_ranks(ranks)}" for what, ranks in sides.items())
    said = log_wording.evidence(line)
    if not culprits:
        said.append("no side is the majority" if is_world else "those ranks count within a group")
    problem = Problem(
        f"{line.row.title or 'a check'} found {listing(accounts, limit=3) or 'that ranks differ'}",
        key="arguments",
        cause=wording.sentences(*said),
        hint=_OTHER_COUNTS if only_counts_differ else line.row.hint or None,
        culprits=[] if only_counts_differ else culprits,
    )
    yield completed(run, problem, line)
