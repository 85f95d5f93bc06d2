"""The rule about a rank that never entered the call that others wait in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from trace_lint import Problem, Run, Severity, Skip, rule
from trace_lint.text import duration, name_ranks
from trace_lint.toolkit.operations import ROOTED
from trace_lint_rules.cross_rank.hangs import log_evidence, wording
from trace_lint_rules.cross_rank.hangs.dump_hints import EVERY_RANK, with_dumps
from trace_lint_rules.cross_rank.hangs.same_job import doubt
from trace_lint_rules.cross_rank.hangs.stack_evidence import whereabouts
from trace_lint_rules.cross_rank.hangs.this_launch import chosen_dumps
from trace_lint_rules.cross_rank.hangs.verdict import USES, Verdict, skip_if_unclear, verdict_on
from trace_lint_rules.cross_rank.hangs.waits import BlockedCall
from trace_lint_rules.cross_rank.hangs.wording import name_blocked, name_with_site
from trace_lint_rules.job_logs.diagnosis import diagnosis_of

_STUCK_HOST = (
    "the host is stuck, or took another path: while it hangs, `py-spy dump --pid PID` on that rank"
    " shows where. Look between its last call and the missed one for data loading, a checkpoint,"
    " a lock, or a branch that only some ranks take"
)
_AT_THAT_LINE = (
    "look at what that rank does at that line: data loading, a checkpoint, a lock, or a branch that"
    " only some ranks take"
)
_TOO_SLOW = (
    "look between its last call and the missed one for slow data loading, evaluation or a"
    " checkpoint. If that work has to take so long, give `init_process_group` a longer `timeout=`"
)
_NEVER_TIMED_OUT = (
    "this backend dumps only a rank that times out, so that rank may be alive: it was stuck or took"
    " another path where its own log ends, unless the log shows a crash;"
    f" {EVERY_RANK}"
)
_STUCK_GPU = (
    "the GPU is stuck or has failed: look for an error in that rank's log and in `dmesg` on its"
    " node, and rerun without that node. If it recurs elsewhere, suspect the kernels before the"
    " call"
)
_DEAD = (
    "read that rank's own log for a crash or an out-of-memory kill; with none, it was stuck where"
    " its own log ends. If its files were only not collected, add them and check again"
)
_NO_WORD = (
    "the log shows no failure of that rank, so it was stuck or took another path: look for data"
    " loading, a checkpoint, or a branch that only some ranks take. While it hangs,"
    " `py-spy dump --pid PID` on that rank shows where"
)
_ENDED = (
    "its peers lost their connections to it, so that rank had ended: look for an early exit or"
    " fewer batches there, or add its node's log if it may have crashed"
)
_RANK_0_IS_BUSY = (
    "the others waited in a barrier, as they do while rank 0 alone prepares data, evaluates or"
    " saves: do that work before the job or on every rank, or give `init_process_group` a longer"
    " `timeout=`"
)
_AHEAD = (
    "either the code diverged, so that the ranks paired calls that do not belong together, or that"
    " rank's GPU is stuck. Look first for uneven batches or a branch that only some ranks take;"
    " then at `dmesg` on its node"
)
#: What a finding says that the rank did about the launch, by its key.
_FATES = {
    "host": "never entered",
    "unstarted": "queued but never started",
    "device": "never got to",
    "silent": "left no sign of entering",
    "late": "came too late for",
}
#: Culprits that were last seen at more places than this are not told one by one.
_PLACES = 4


@rule(
    group="hangs",
    severity=Severity.ERROR,
    hint=_STUCK_HOST,
    uses=USES,
    keys=("device", "host", "late", "silent", "unstarted"),
)
def absent_rank(run: Run) -> Iterator[Problem | Skip]:
    """Ranks wait in a collective, send or receive that another rank never entered.

    ## Why it matters
    The job hangs until its timeout. The ranks that report the timeout, and that the launcher
    lists as the root cause, are the ones that waited.

    ## When it is harmless
    The dumps were taken while the job ran, in a moment when one rank was late, and hold no time
    that shows it. Dump again: a sound job has moved on.

    ## Fix
    Look at the rank at fault, and not at those that wait. The finding says whether its host
    never made the call or made it after the others' timeout, its GPU never ran it, or it left no
    word at all.
    """
    named = list(log_evidence.absence(run))
    yield from named
    if named:
        return
    yield from skip_if_unclear(run)
    verdict = verdict_on(run)
    by_fate = defaultdict(list)
    for rank in verdict.absent:
        by_fate[_fate(verdict, rank)].append(rank)
    for fate, ranks in by_fate.items():
        yield log_evidence.qualified(run, _absence(run, verdict, fate, ranks))


def _fate(verdict: Verdict, rank: int) -> str:
    if verdict.waits.is_unknown(rank):
        return "silent"
    if rank in verdict.waits.unstarted:
        return "unstarted"
    if verdict.job.ranks[rank].resumed_after is not None:
        return "late"
    return "device" if rank in verdict.waits.overtaken else "host"


def _absence(run: Run, verdict: Verdict, fate: str, ranks: list[int]) -> Problem:
    job, waits = verdict.job, verdict.waits
    blocked_calls = list(
        dict.fromkeys(blocked for rank in ranks for blocked in waits.waiting_for[rank])
    )
    # A collective says more than a message does about where the rank should have been.
    blocked = max(
        blocked_calls, key=lambda blocked: (blocked.launch.seq is not None, len(blocked.ranks))
    )
    lacked = [rank for rank in ranks if rank in blocked.lacks]
    call, waiting = name_blocked(job, blocked), name_ranks(blocked.ranks)
    absence = f"{name_ranks(lacked)} {_FATES[fate]}"
    if blocked.launch.seq is None:
        answers = {"recv" if transfer.sends else "send" for transfer in blocked.launch.transfers}
        answer = answers.pop() if len(answers) == 1 else "call"
        message = f"{absence} the matching {answer} while {waiting} waited in {call}"
    else:
        message = f"{absence} {call}, where {waiting} waited"
    if others := sorted(set(ranks) - set(lacked)):
        message += f"; likewise {name_ranks(others)} elsewhere"
    stacks = whereabouts(run, ranks) if fate in ("host", "silent") else None
    problem = Problem(
        message,
        key=fate,
        count=len(ranks),
        cause=wording.sentences(
            stacks,
            *_last_seen(run, verdict, fate, [*lacked, *others]),
            blocked.launch.site and f"the waiting call is at {blocked.launch.site}",
            wording.how_long(job, blocked.ranks),
        ),
        hint=_AT_THAT_LINE if stacks else _hint(run, verdict, fate, blocked),
        culprits=ranks,
        waits=wording.chain(waits, blocked_calls, ranks),
        caused_by=("collective-mismatch", "failed-rank"),
    )
    if fate == "silent":
        return wording.locate(problem, job, blocked.ranks[0], job.ranks[blocked.ranks[0]].current)
    state = job.ranks[lacked[0]]
    return wording.locate(problem, job, state.rank, state.current or state.last)


def _last_seen(run: Run, verdict: Verdict, fate: str, ranks: list[int]) -> Iterator[str]:
    """A sentence for each set of culprits of which the same is known."""
    alike = defaultdict(list)
    for rank in ranks:
        alike[_known_of(run, verdict, fate, rank)].append(rank)
    for (before, after), together in list(alike.items())[:_PLACES]:
        yield f"{before}{name_ranks(together)} {after}"
    if rest := [rank for together in list(alike.values())[_PLACES:] for rank in together]:
        yield f"{name_ranks(rest)} stopped at other calls"


def _known_of(run: Run, verdict: Verdict, fate: str, rank: int) -> tuple[str, str]:
    """What comes before the rank in a sentence, and what after."""
    job = verdict.job
    if rank in job.stuck_watchdogs:
        return "the watchdog of ", "was itself stuck, as when a call to the GPU blocks"
    if fate == "silent" and any(file.rank == rank for file in chosen_dumps(run).stale):
        return "the dump of ", "is from an earlier launch, and was set aside"
    if fate == "silent":
        what = "logged no timeout" if job.from_logs else "left no dump"
        return "", f"{what}, unlike the ranks that waited"
    if fate == "unstarted":
        return "the host of ", "made the call, but its GPU was still busy with earlier work"
    if launch := verdict.waits.overtaken.get(rank):
        call = name_with_site(job, rank, launch)
        if job.from_logs:
            return "", f"had not left {call}, which its peers had got past"
        return "the GPU of ", f"never finished {call}, although its peers did"
    state = job.ranks[rank]
    if state.current:
        return "", f"had posted a {name_with_site(job, rank, state.current)}, and went no further"
    last = f", and last finished {name_with_site(job, rank, state.last)}" if state.last else ""
    if state.resumed_after is not None:
        return "", f"went on {duration(state.resumed_after)} after the timeout{last}"
    return "", f"had nothing pending{last}"


def _hint(run: Run, verdict: Verdict, fate: str, blocked: BlockedCall) -> str:
    log = diagnosis_of(run)
    if log.role == "lost-peer" and log.culprits == sorted(verdict.absent) and not doubt(run):
        return _ENDED
    hint = {"host": _STUCK_HOST, "silent": _DEAD, "late": _TOO_SLOW}.get(fate, _STUCK_GPU)
    if verdict.job.from_logs:
        hint = {"silent": _NO_WORD, "device": _AHEAD}.get(fate, hint)
        call = blocked.launch.arguments
        is_barrier = call and (
            call.op == "barrier" or (call.op, call.sizes) == ("all_reduce", (1,))
        )
        if is_barrier and verdict.absent == [0] and fate != "device":
            hint = _RANK_0_IS_BUSY
    elif fate == "silent" and verdict.job.only_failed_ranks_dump:
        hint = _NEVER_TIMED_OUT
    elif fate == "silent" and log.launches:
        hint = _NO_WORD
    if fate == "host" and verdict.job.records_no_messages:
        hint += ". It may also be in a send or a receive, which this backend does not record"
        lasts = (state.last for r in sorted(blocked.lacks) if (state := verdict.job.ranks.get(r)))
        if last := next((launch for launch in lasts if launch and launch.op in ROOTED), None):
            hint += f". Or that {last.op} failed unseen: check that all ranks pass the same root"
    if fate == "host" and len(blocked.ranks) < len(blocked.lacks):
        extra = (
            f"most members did not make this call, so check first that {name_ranks(blocked.ranks)}"
        )
        hint = f"{extra} should: it may lie in a branch such as `if rank == 0`. Otherwise {hint}"
    return with_dumps(run, verdict.job, hint)
