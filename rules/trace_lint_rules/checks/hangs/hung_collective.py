"""The rule about a hang for which no rank can be blamed."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Problem, Run, Severity, Skip, rule
from trace_lint.text import duration, listing, name_ranks, plural
from trace_lint.toolkit.operations import DEFAULT_GROUP
from trace_lint_rules.cross_rank.hangs import dump_hints, log_evidence, wording
from trace_lint_rules.cross_rank.hangs.dump_hints import with_dumps
from trace_lint_rules.cross_rank.hangs.progress import BRIEF_WAIT
from trace_lint_rules.cross_rank.hangs.stack_evidence import whereabouts
from trace_lint_rules.cross_rank.hangs.verdict import USES, Verdict, skip_if_unclear, verdict_on
from trace_lint_rules.cross_rank.hangs.waits import BlockedCall
from trace_lint_rules.cross_rank.hangs.wording import name_blocked, name_launch
from trace_lint_rules.job_logs import wording as log_wording
from trace_lint_rules.job_logs.diagnosis import diagnosis_of

_NETWORK = "suspect the network: check the links between these ranks' nodes"
_NEVER_WORKED = (
    "it is one of the group's first collectives, so the transport may never have worked: run"
    " nccl-tests on the same GPUs. On one node, try `NCCL_P2P_DISABLE=1`; if that helps, turn off"
    " ACS or the IOMMU. On several, check `NCCL_SOCKET_IFNAME`"
)
_APART = (
    "the ranks are at different calls: look for uneven batches, or a branch that only some ranks"
    " take. They may also be in different groups"
)
#: Setting up a job takes about this many collectives, so up to here no data may have moved yet.
_FIRST_CALLS = 5
_UNFOLD = (
    "Ray folded the lines that ranks repeat: read each worker's log, or set `RAY_DEDUP_LOGS=0`"
)


@rule(
    group="hangs",
    severity=Severity.ERROR,
    hint=_NETWORK,
    uses=USES,
    keys=("all", "elsewhere", "incomplete", "members", "partly", "suspects", "watchdog"),
)
def hung_collective(run: Run) -> Iterator[Problem | Skip]:
    """A collective never finished, and no rank can be blamed: all entered it, as far as is known.

    ## Why it matters
    With every member there and their arguments alike, what remains is the network, a GPU, the
    library, or what no dump records: the root, the reduction and the splits.

    ## When it is harmless
    The dumps were taken while the job ran, within one long collective, and hold no time that
    shows it. Dump again: a sound job has moved on.

    ## Fix
    Collect any files that are missing. Then rerun with the library's own logging, test the links
    between the nodes, and check that all ranks pass the same root and splits.
    """
    yield from skip_if_unclear(run)
    verdict = verdict_on(run)
    if log_evidence.named_absent(diagnosis_of(run)):
        return
    if verdict.suspects:
        problem = _among_suspects(run, verdict)
    elif verdict.hung:
        problem = _hang(run, verdict, max(verdict.hung, key=lambda blocked: len(blocked.ranks)))
    elif verdict.job.from_logs and not verdict.shows_hang:
        problem = _unexplained(run, verdict)
    else:
        return
    yield log_evidence.qualified(run, problem)


def _among_suspects(run: Run, verdict: Verdict) -> Problem:
    job, blocked = verdict.job, max(verdict.hung, key=lambda blocked: len(blocked.ranks))
    states = (job.ranks[rank] for rank in verdict.suspects if rank in job.ranks)
    why = "the buffers are too short to show which of a batch's messages were delivered"
    if unseen := next((state.unseen for state in states if state.unseen), None):
        why = f"a rank with nothing pending may itself be waiting, since {unseen.value}"
    silent = job.silent()
    problem = Problem(
        f"{name_ranks(blocked.ranks)} waited in {name_blocked(job, blocked)}, and the dumps"
        " cannot tell which rank stopped first",
        key="suspects",
        cause=wording.sentences(
            f"suspect {name_ranks(verdict.suspects)}",
            why,
            f"{name_ranks(silent)} {wording.left_no_dump(run, silent)}" if silent else None,
            whereabouts(run, verdict.suspects),
        ),
        hint=(
            "read those ranks' logs, first of any without a dump: one that only waited has a"
            " timeout or a lost connection there. Give trace-lint the log too"
        ),
        waits=wording.chain(verdict.waits, verdict.hung),
        ranks=verdict.suspects,
        caused_by=("failed-rank", "truncated-file", "unreadable-file"),
    )
    return wording.locate(problem, job, blocked.ranks[0], job.ranks[blocked.ranks[0]].current)


def _hang(run: Run, verdict: Verdict, blocked: BlockedCall) -> Problem:
    job, launch, first = verdict.job, blocked.launch, blocked.ranks[0]
    hint = f"{_NETWORK}. {dump_hints.library_hint(run, 'network') or 'Rerun with its logging on'}"
    is_first = job.from_logs and 0 < (launch.seq or 0) <= _FIRST_CALLS
    if is_first and not blocked.lacks:
        hint = _NEVER_WORKED
    message = (
        f"{name_ranks(blocked.ranks)} entered {name_blocked(job, blocked)}, and never finished it"
    )
    places: dict[str, list[int]] = {}
    for rank in blocked.ranks if job.from_logs else ():
        places.setdefault(name_launch(job, rank, job.ranks[rank].current or launch), []).append(
            rank
        )
    if (
        len(places) > 1
        and len({call.seq for r in blocked.ranks if (call := job.ranks[r].current)}) > 1
    ):
        calls = (f"{name_ranks(ranks)} in {place}" for place, ranks in places.items())
        message, hint = f"ranks timed out in different calls: {listing(calls, limit=3)}", _APART
    may_hide_members = job.from_logs and not (run.expected_ranks and launch.group == DEFAULT_GROUP)
    if blocked.lacks and all(job.ranks.get(r) and job.ranks[r].current for r in blocked.lacks):
        key = "incomplete"
        why = f"it may wait for {name_ranks(blocked.lacks)}, but the dumps are too short to tell"
        hint = "rerun with a larger `TORCH_FR_BUFFER_SIZE`, and dump finished entries too"
    elif blocked.lacks:
        lacking = name_ranks(blocked.lacks)
        key, why = "incomplete", f"nothing tells what {lacking} did, so no rank can be blamed"
        unheard = name_ranks(blocked.lacks if job.from_logs else blocked.lacks | job.silent())
        hint = f"add whole files for {unheard}, and check again; if those left none, suspect them"
        hint = _UNFOLD if job.folded else hint
        if job.only_failed_ranks_dump:
            hint += f"; {dump_hints.EVERY_RANK}"
    elif first in verdict.waits.overtaken:
        key, why = "partly", "other members did finish it, so no rank can be blamed"
    elif not job.knows_parties(first, launch):
        key, why = "members", "the files do not say who else takes part, so no rank can be blamed"
        silent = set() if job.from_logs else job.silent()
        first_of_all = f", first {name_ranks(silent)}, without a dump" if silent else ""
        hint = (
            f"look for a member that is not among these ranks{first_of_all}; failing that, {hint}"
        )
    elif may_hide_members:
        key = "all"
        why = "no member is known to be absent, but a log hides one above the highest of these"
        hint = (
            f"if the group has ranks above {blocked.ranks[-1]}, suspect them, and read their logs."
            f" Otherwise {hint}"
        )
    else:
        key, why = "all", "every member is there, so no rank can be blamed"
        why = wording.sentences(why, _last_to_enter(verdict, blocked))
    site = launch.site and f"it was called at {launch.site}"
    problem = Problem(
        message,
        key=key,
        count=len(verdict.hung),
        cause=wording.sentences(
            why, whereabouts(run, blocked.lacks), site, wording.how_long(job, blocked.ranks)
        ),
        hint=with_dumps(run, job, hint),
        waits=[] if hint.endswith(_APART) else wording.chain(verdict.waits, verdict.hung),
        ranks=blocked.ranks,
        caused_by=("failed-rank", "truncated-file", "unreadable-file"),
    )
    return wording.locate(problem, job, first, job.ranks[first].current)


def _last_to_enter(verdict: Verdict, blocked: BlockedCall) -> str | None:
    """A dump can state a longer timeout than the job set later, so a long lag is worth telling."""
    launches = zip(blocked.ranks, verdict.waits.launches(blocked), strict=True)
    entered = {rank: launch.created for rank, launch in launches if launch.created}
    first = min(entered.values(), default=0)
    if not (late := [rank for rank, time in entered.items() if time - first >= BRIEF_WAIT]):
        return None
    lag = duration(max(entered.values()) - first)
    return (
        f"by their clocks, {name_ranks(late)} entered it {lag} after the first: if the job's"
        " timeout was shorter, that is the cause"
    )


def _unexplained(run: Run, verdict: Verdict) -> Problem:
    """A log that tells of a hang, and names no collective."""
    job = verdict.job
    if stuck := job.stuck_watchdogs:
        file, line = stuck[min(stuck)]
        return Problem(
            f"the watchdog itself got stuck on {name_ranks(stuck)}",
            file,
            line=line,
            key="watchdog",
            cause="a GPU call blocked, or a thread held the GIL; the log names no collective",
            hint=with_dumps(run, job, "while it hangs, run `py-spy dump --native --pid PID`"),
        )
    found = diagnosis_of(run)
    if not job.ranks or any(not state.partial for state in job.ranks.values()):
        first = found.first[0]
        outcome = "failed or timed out" if first.row.echo else "timed out"
        problem = Problem(
            f"a call {outcome}, and the log does not show which rank it waited for",
            key="members",
            cause=wording.sentences(*log_wording.evidence(first)),
            hint=with_dumps(run, job, "look for a rank that was stuck, or took another path"),
        )
        return log_wording.point_at(problem, first, found)
    return Problem(
        f"{plural(len(job.ranks), 'rank')} heard of a timeout on a rank that the log lacks",
        next(iter(job.ranks.values())).file,
        key="elsewhere",
        hint=with_dumps(run, job, "add the other nodes' logs, and check again"),
    )
