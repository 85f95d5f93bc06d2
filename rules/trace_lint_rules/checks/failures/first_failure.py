"""The rules about a job's first failure, of which at most one fires."""

from __future__ import annotations

import signal
from collections.abc import Iterator

from trace_lint import LogMessage, Problem, Run, Severity, Skip, rule
from trace_lint.text import listing, name_ranks
from trace_lint_rules.cross_rank.hangs import log_evidence
from trace_lint_rules.cross_rank.hangs.verdict import USES, verdict_on
from trace_lint_rules.cross_rank.hangs.wording import sentences
from trace_lint_rules.job_logs import messages, wording
from trace_lint_rules.job_logs.diagnosis import Diagnosis, diagnosis_of
from trace_lint_rules.job_logs.lines import STOP_SIGNALS, Line

_FIX_THE_FRAME = "fix that error. The other ranks' errors, and the launcher's, only follow from it"
_CRASH = (
    "native code crashed: rerun with `PYTHONFAULTHANDLER=1` for the Python stack, and check that"
    " every extension was built for this torch and CUDA"
)
_BY_SIGNAL: dict[int | None, str] = {
    9: "SIGKILL most often comes from the kernel, for lack of host memory: `dmesg -T | grep -i oom`"
    " on that host shows it. If so, ask for more memory, use fewer loader workers, and load the"
    " weights once for each node",
    7: "SIGBUS most often means that `/dev/shm` is full: enlarge it, as with Docker's `--shm-size`",
    None: "its error is not in this log: give its standard error too, or put"
    " `torch.distributed.elastic.multiprocessing.errors.record` on `main`, so that torchrun"
    " prints it. Otherwise look for a `sys.exit`",
}
#: These come before any rank has started, or blame nobody even if their rank is known.
_OF_NO_RANK = (
    messages.SHELL_ERROR.name, messages.NO_PROGRAM.name, messages.NO_CONTAINER.name,
    messages.CUT_TRACEBACK.name,
)  # fmt: skip
#: What dumps may show to have come before.
_HANGS = ("collective-mismatch", "absent-rank", "deadlock", "hung-collective")
_LOST = (
    "a rank ended while its peers still needed it. If it crashed, add its node's log; if it"
    " finished early, give every rank the same number of steps"
)


@rule(
    group="failures",
    severity=Severity.ERROR,
    hint=_FIX_THE_FRAME,
    uses=USES,
    keys=("error", "exit", "lost", "signal"),
)
def failed_rank(run: Run) -> Iterator[Problem]:
    """A rank raised, crashed, ran out of memory, met a device error or was killed.

    ## Why it matters
    It took the job with it. Its peers then time out or lose their connections, and the launcher
    may list any of them as the root cause.

    ## When it is harmless
    Never. An error that training follows was caught, and is not reported.

    ## Fix
    Start from the line and the frame that the finding gives. Ignore the errors of the ranks that
    only followed.
    """
    if found := _first(run, "cause", "exit", "lost-peer"):
        line = found.first[0]
        problem = _lost(found) if found.role == "lost-peer" else _failed(found, line)
        problem.culprits = found.culprits
        if line.row.name == messages.OTHER_SIZE.name and _peers_disagree(run):
            # The rank that aborts is the one with the smaller size, which may be the right one.
            problem.culprits, problem.caused_by = [], ("collective-mismatch",)
        yield log_evidence.completed(run, problem, line)


@rule(group="failures", severity=Severity.ERROR, hint=messages.TERMINATED.hint, uses=USES)
def stopped_job(run: Run) -> Iterator[Problem]:
    """The scheduler, the launcher or a user stopped a job that had not failed.

    ## Why it matters
    The job did not finish, and the tracebacks that it prints as it ends look like a crash.

    ## When it is harmless
    You stopped it, or it is meant to run to its time limit and resume.

    ## Fix
    No rank is at fault. Remove the reason that the finding gives, and resume from a checkpoint.
    """
    if found := _first(run, "stop"):
        line = found.first[0]
        row = line.row if line.role == "stop" else _stop_by(line.signal)
        said = wording.evidence(line)
        if errors := [
            other for other in found.having("cause") if other.event.error and not other.row.echo
        ]:
            said.append(f"the last error before it is {wording.quote(errors[-1].event.text)}")
        problem = Problem(f"the job {row.title or 'was stopped'}", cause=sentences(*said))
        problem.hint, problem.caused_by = row.hint or None, _HANGS
        yield log_evidence.completed(run, problem, line)


@rule(group="failures", severity=Severity.ERROR, hint=messages.NCCL_SYSTEM.hint, uses=USES)
def network_error(run: Run) -> Iterator[Problem]:
    """The transport between ranks failed, and no rank had failed before it.

    ## Why it matters
    The rank that reports a broken link is only one end of it, so none is blamed.

    ## When it is harmless
    Never, once it has ended the job. Warnings that training follows are not reported.

    ## Fix
    Check that the logs of all nodes are there, since a peer that dies looks the same. Then test
    the link between the hosts that the line names.
    """
    if found := _first(run, "network"):
        yield log_evidence.completed(run, _unblamed(found), found.first[0])


@rule(group="failures", severity=Severity.ERROR, hint=messages.RENDEZVOUS.hint, uses=USES)
def startup_failure(run: Run) -> Iterator[Problem]:
    """The rendezvous, the store or the set-up of a communicator failed.

    ## Why it matters
    The ranks never found each other, which is seldom the fault of the training code. If the log
    shows which rank was missing, the finding is `absent-rank`.

    ## When it is harmless
    The job had finished, and only its launchers lost each other as they ended.

    ## Fix
    Check the address, the port and the number of nodes, and that each node runs one launcher.
    """
    if (found := _first(run, "startup")) and not log_evidence.named_absent(found):
        yield log_evidence.completed(run, _unblamed(found), found.first[0])


def _first(run: Run, *roles: str) -> Diagnosis | None:
    found = diagnosis_of(run)
    if not found.launches:
        raise Skip("no job's log")
    return found if found.role in roles else None


def _peers_disagree(run: Run) -> bool:
    try:
        return bool(verdict_on(run).mismatches)
    except Skip:
        return False


def _stop_by(number: int | None) -> LogMessage:
    rows = (messages.HANGUP, messages.INTERRUPTED, messages.TERMINATED)
    return rows[STOP_SIGNALS.index(number or signal.SIGTERM)]


def _unblamed(found: Diagnosis) -> Problem:
    line = found.first[0]
    ranks = sorted({other.rank for other in found.first if other.rank is not None})
    exited = {rank for exit_ in found.exits for rank in exit_.all_ranks}
    if not ranks and line.role == "network" and len(exited) == 1:
        ranks = sorted(exited)
    title = messages.COMMUNICATOR.name, messages.STORE_KEY.name
    what = messages.RENDEZVOUS.title if line.row.name in title else wording.what_happened(line)
    return Problem(
        f"{wording.who(ranks, found)} {what}",
        cause=sentences(*wording.evidence(line)),
        hint=line.row.hint or None,
        ranks=ranks,
    )


def _failed(found: Diagnosis, line: Line) -> Problem:
    culprits = found.culprits
    what = wording.what_happened(line)
    what = (
        what.replace("was ", "were ", 1) if len(culprits) > 1 and what.startswith("was ") else what
    )
    said = wording.evidence(line)
    ended = (e for e in found.exits if e.signal and not set(culprits).isdisjoint(e.all_ranks))
    if line.role != "exit" and (end := next(ended, None)) and end.signal not in STOP_SIGNALS:
        said.append(f"then it {end.how_it_ended}")
    if line.role == "exit" and not line.event.site:
        sites = (other.event.site for other in found.first if other.event.site)
        said += [f"it happened at {site}" for site in list(sites)[:1]]
    if not culprits and line.row.name not in _OF_NO_RANK:
        said.append("the log does not say which rank that was")
    said += _others(found, culprits)
    problem = Problem(f"{wording.who(culprits, found)} {what}", cause=sentences(*said))
    if line.role == "exit":
        problem.key, problem.hint = (
            "signal" if line.signal else "exit",
            _BY_SIGNAL.get(line.signal, _CRASH),
        )
    else:
        problem.key, problem.about = "error", [line.event.error or line.row.name]
        problem.hint = line.row.hint or None
    return problem


def _others(found: Diagnosis, culprits: list[int]) -> Iterator[str]:
    """What the remaining ranks did, and whom the launcher wrongly names."""
    line = found.first[0]
    errors = [other for other in found.having("cause") if other.is_fatal and not other.row.echo]
    errors = [other for other in errors if other.rank not in found.followers]
    if others := {other.event.error for other in errors} - {line.event.error, ""}:
        yield f"there is also {listing(sorted(others), limit=3)}, which may be a second fault"
    kills = [other for other in found.lines if other.row.name == messages.HOST_MEMORY.name]
    if kills and kills[0] not in found.first:
        yield f"host memory ran out: {wording.quote(kills[0].event.text)}"
    if victims := found.followers - set(culprits):
        yield f"{name_ranks(victims)} only followed"
    yield from wording.wrong_root_cause(found, culprits)


def _lost(found: Diagnosis) -> Problem:
    lost = name_ranks(found.followers) if found.followers else "ranks"
    gone = (
        wording.who(found.culprits, found)
        if found.culprits
        else "a rank that the log does not name"
    )
    return Problem(
        f"{lost} lost the connection to {gone}",
        key="lost",
        cause=sentences(*wording.evidence(found.first[0]), "the log holds no error of that rank"),
        hint=_LOST,
        caused_by=_HANGS,
    )
