"""The rule about the traces of a job that died."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Problem, Run, Severity, Skip, Summary, rule
from trace_lint.text import duration, listing, name_ranks, plural
from trace_lint_rules.cross_rank.hangs import dump_evidence, dump_hints
from trace_lint_rules.cross_rank.hangs.verdict import USES
from trace_lint_rules.cross_rank.stalls import STALL_SECONDS, Stall, ended_early, stalls_in
from trace_lint_rules.cross_rank.timeouts import last_operator_start, timeouts, untraced


@rule(
    group="ranks",
    severity=Severity.ERROR,
    hint=dump_hints.GET_DUMPS,
    keys=("", "timeout"),
    uses=(*USES, last_operator_start),
)
def aborted_run(run: Run, *, seconds: float = STALL_SECONDS) -> Iterator[Problem]:
    """The files show a job that died, by two of: a stall, a cut file, a rank that stops early.

    ## Why it matters
    The traces describe a failure, not the steady state. NCCL leaves no mark of an abort in a
    trace, so these signs are all there is. A rank stops early if its collectives end before the
    others', or if it left only a cut host ET where the others have a Kineto trace too.

    On gloo, a timeout is enough: some rank has no trace, and the others' traces end in a wait of a
    whole number of seconds, in a collective that was at least ten times as quick before.

    ## When it is harmless
    The failure is what you set out to record. A rank that is not profiled, and is late by whole
    seconds for the very last call of the recording, also looks like a timeout. So if
    `expected-ranks` shows that no profiled rank is missing, this is only a warning.

    ## Fix
    Read the log of the ranks whose files are cut, and rerun with the flight recorder.
    """
    if not run.is_distributed:
        raise Skip("a single process")
    cut = list(filter(_was_interrupted, run.files))
    stalls = [stall for file in run.stage("kineto") for stall in stalls_in(file, seconds)]
    early = ended_early(run) if cut or stalls else []
    # The Kineto trace is written at the end, so a rank that died leaves only its host ET.
    lone_hosts = [p.host for p in run.processes if p.host and not p.kineto]
    unsaved = [host for host in lone_hosts if host in cut] if run.stage("kineto") else []
    has_two_signs = sum(map(bool, (cut, stalls, early or unsaved))) >= 2
    if has_two_signs:
        first, *others = dict.fromkeys([*(stall.file for stall in stalls[:1]), *early, *cut])
        signs = _signs_of_death(stalls, [*early, *unsaved], cut)
        stopped = {file.rank for file in early} - {stall.file.rank for stall in stalls}
        culprits = sorted(rank for rank in stopped if rank is not None)
        lead = f"{name_ranks(culprits)} stopped first, and the" if culprits else "the"
        message = f"{lead} job died: {'; '.join(signs)}"
        yield dump_evidence.explained(
            run, Problem(message, first, related=others, culprits=culprits)
        )
    elif waits := timeouts(run):
        yield dump_evidence.explained(run, _timed_out(run, waits))


def _timed_out(run: Run, waits: list[Stall]) -> Problem:
    """It blames nobody: a rank without a trace may have hung, or only not have been profiled."""
    longest, absent = max(waits, key=lambda wait: wait.length), untraced(run)
    is_on_purpose = bool(run.expected_ranks and absent.isdisjoint(run.expected_ranks))
    why = "which may only have been late" if is_on_purpose else "and a rank that hangs writes none"
    return Problem(
        f"the job seems to have hung: {name_ranks(wait.file.rank for wait in waits)} waited"
        f" {duration(longest.length)} in {longest}, and did nothing after it",
        longest.file,
        f"event {longest.record}",
        key="timeout",
        severity=Severity.WARNING if is_on_purpose else None,
        cause=f"that is how a timeout ends a trace. There is no trace of {name_ranks(absent)},"
        f" {why}",
        related=[wait.file for wait in waits if wait is not longest],
        interval=(longest.start, longest.start + longest.length),
    )


def _was_interrupted(file: Summary) -> bool:
    """Whether a file that the job itself writes is empty or cut short."""
    if (file.likely_kind or file.kind) not in ("kineto", "host", "unknown"):
        return False
    return any(
        fault.key in ("json", "empty") or (fault.kind, fault.key) == ("truncated", "gzip")
        for fault in file.faults
    )


def _signs_of_death(stalls: list[Stall], early: list[Summary], cut: list[Summary]) -> Iterator[str]:
    if stalls:
        longest = max(stalls, key=lambda stall: stall.length)
        ranks = name_ranks(stall.file.rank for stall in stalls)
        up_to = "up to " if len({duration(stall.length) for stall in stalls}) > 1 else ""
        yield f"{ranks} waited {up_to}{duration(longest.length)} in {longest}"
    if early:
        calls = early[0].calls
        last = f" after {calls[-1].op}, its collective {len(calls):,}" if calls else ""
        yield f"{name_ranks([early[0].rank])} stops early{last}"
    if cut:
        names = listing((file.name for file in cut), limit=2)
        yield f"{plural(len(cut), 'file is', 'files are')} cut short ({names})"
