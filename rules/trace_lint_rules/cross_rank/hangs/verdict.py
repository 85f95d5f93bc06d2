"""Decides, once for each run, what stopped the job."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from trace_lint import Run, Skip
from trace_lint_rules.common.kinds import FLIGHT
from trace_lint_rules.cross_rank.hangs import dump_state, dumps, logs, sequence_alignment
from trace_lint_rules.cross_rank.hangs.job_state import JobState, Unseen
from trace_lint_rules.cross_rank.hangs.late_entries import at_timeouts
from trace_lint_rules.cross_rank.hangs.progress import BRIEF_WAIT, SignOfLife, moving_calls
from trace_lint_rules.cross_rank.hangs.same_job import doubt
from trace_lint_rules.cross_rank.hangs.sequence_alignment import Mismatch
from trace_lint_rules.cross_rank.hangs.this_launch import chosen_dumps
from trace_lint_rules.cross_rank.hangs.waits import BlockedCall, WaitGraph
from trace_lint_rules.job_logs.diagnosis import diagnosis_of
from trace_lint_rules.job_logs.lines import contents

#: What every rule that asks for the verdict lists in its ``uses``.
USES = (dumps.recording, dumps.stack_sites, contents)


@dataclass
class Verdict:
    """Of ``absent``, ``circles`` and ``hung``, at most one is filled."""

    job: JobState
    waits: WaitGraph
    mismatches: list[Mismatch]
    #: The unfinished calls that are taken for those of a running job.
    moving: dict[BlockedCall, SignOfLife]
    absent: list[int] = field(default_factory=list)
    circles: list[list[BlockedCall]] = field(default_factory=list)
    hung: list[BlockedCall] = field(default_factory=list)
    #: With ``hung``: the ranks of which one stopped, if the files do not show which.
    suspects: list[int] = field(default_factory=list)

    @property
    def shows_hang(self) -> bool:
        return bool(self.absent or self.circles or self.hung or self.mismatches)

    @property
    def stuck(self) -> list[BlockedCall]:
        return [call for call in self.waits.blocked_calls if call not in self.moving]

    @property
    def may_hide_failure(self) -> bool:
        """Whether all looks finished, but only a dump that is missing could show that it was."""
        looks_finished = not (self.waits.blocked_calls or self.mismatches or self.job.out_of_step)
        return looks_finished and self.job.failure_looks_finished and bool(self.job.silent())


_verdicts: WeakKeyDictionary[Run, Verdict] = WeakKeyDictionary()


def verdict_on(run: Run) -> Verdict:
    if run not in _verdicts:
        _verdicts[run] = _judge(run)
    return _verdicts[run]


def skip_if_unclear(run: Run) -> Iterator[Skip]:
    verdict = verdict_on(run)
    if verdict.moving and not verdict.stuck:
        yield Skip(f"the dumps are of a running job: {next(iter(verdict.moving.values())).words}")
    elif verdict.may_hide_failure:
        yield Skip(f"a rank has no whole dump, and {Unseen.FAILURE.value}")


def _judge(run: Run) -> Verdict:
    chosen, told = chosen_dumps(run), diagnosis_of(run)
    if not chosen.dumps and told.role != "wait":
        raise Skip(_why_nothing(run, has_dumps=False))
    found, logged, verdict = chosen.dumps, logs.job_state(run), None
    if any(dump.file.records or dump.recording.counters for dump in found.values()):
        names_cause = told.role in ("network", "startup", "mismatch") or (
            told.role in ("cause", "exit") and bool(told.culprits)
        )
        is_explained = names_cause and not doubt(run)

        def judged(dumped: dict[int, dumps.Dump]) -> Verdict:
            job = dump_state.job_state(run, dumped)
            if chosen.may_be_clocks:
                job.excused |= {file.rank for file in chosen.stale if file.rank is not None}
            logs.add_to(job, logged)
            return _weigh(job, dumped, is_explained)

        verdict = next(filter(_shows_late_rank, map(judged, at_timeouts(found))), None)
        verdict = verdict or judged(found)
    # Dumps that show no hang may be from before it, or from a backend that records none.
    if told.role == "wait" and not (verdict and verdict.shows_hang):
        return _weigh(logged, {}, is_explained=False)
    if verdict is None:
        raise Skip(_why_nothing(run, bool(found)))
    return verdict


def _shows_late_rank(verdict: Verdict) -> bool:
    states = filter(None, map(verdict.job.ranks.get, verdict.absent or verdict.suspects))
    return verdict.job.timed_out and any(state.resumed_after is not None for state in states)


def _weigh(job: JobState, found: dict[int, dumps.Dump], is_explained: bool) -> Verdict:
    """``is_explained``: whether a log shows the failure that the ranks were left waiting by."""
    waits = WaitGraph(job)
    verdict = Verdict(job, waits, sequence_alignment.find(job, found), moving_calls(waits))
    if not is_explained:
        _find_cause(verdict)
    return verdict


def _why_nothing(run: Run, has_dumps: bool) -> str:
    if has_dumps:
        return "the dumps are empty: the recorder was off, or no collective ran"
    if run.of_kind(FLIGHT):
        return "no dump is whole and has a rank in its name"
    return "no flight-recorder dump, and no timeout in a log"


def _find_cause(verdict: Verdict) -> None:
    """Look for absent ranks, then a deadlock, then silent ranks, and last a hung collective."""
    job, waits = verdict.job, verdict.waits
    since = {mismatch.group: mismatch.seq for mismatch in verdict.mismatches}

    def follows_mismatch(blocked: BlockedCall) -> bool:
        seq = blocked.launch.seq
        return seq is not None and seq >= since.get(blocked.launch.group, seq + 1)

    def holds_others_up(rank: int) -> bool:
        """Not if they went astray at a mismatch, or may only be passing through their calls."""
        if rank in waits.overtaken and waits.overtaken[rank].group in since:
            return False
        calls = waits.waiting_for[rank]
        return any(not follows_mismatch(call) and call not in verdict.moving for call in calls)

    awaited = list(filter(holds_others_up, waits.ends))
    unknown = [rank for rank in awaited if waits.is_unknown(rank)]
    in_doubt = _in_doubt(verdict, [rank for rank in awaited if rank not in unknown])
    # If most ranks are overtaken, the fault is not in each one's GPU. Threads have none.
    most_are_overtaken = len(waits.overtaken) > len(job.ranks) / 2
    cleared = waits.overtaken if most_are_overtaken or job.on_threads else ()
    verdict.absent = sorted(set(awaited).difference(unknown, in_doubt, cleared))
    circles = [
        circle
        for circle in waits.circles()
        if not any(follows_mismatch(call) or call in verdict.moving for call in circle)
        and not any(job.ranks[rank].may_wait_elsewhere for call in circle for rank in call.ranks)
    ]
    verdict.absent += [rank for circle in circles for rank in _stopped_hosts(circle, waits)]
    if verdict.absent:
        return
    verdict.circles = [] if unknown else circles
    if verdict.circles or any(map(follows_mismatch, waits.blocked_calls)):
        return
    if stuck := [rank for rank in unknown if rank in job.stuck_watchdogs]:
        verdict.absent = stuck
    elif _silence_is_telling(unknown, waits):
        verdict.absent = unknown
    elif in_doubt:
        verdict.suspects = sorted(_possibly_stopped(job).union(in_doubt))
        verdict.hung = list(dict.fromkeys(c for r in in_doubt for c in waits.waiting_for[r]))
    elif circles:
        verdict.circles = circles
    elif not _arguments_explain_it(verdict):
        verdict.hung = _hung(verdict)


def _possibly_stopped(job: JobState) -> set[int]:
    """The ranks that are not known to wait."""
    return job.silent() | {rank for rank, state in job.ranks.items() if not state.current}


def _in_doubt(verdict: Verdict, awaited: list[int]) -> list[int]:
    """Those that may be waiting unseen for another rank, or may not be waited for after all."""
    job, waits = verdict.job, verdict.waits

    def may_be_served(call: BlockedCall, rank: int) -> bool:
        unpaired = job.ranks[call.ranks[0]].unpaired
        return any(job.peer(call.ranks[0], call.launch.group, end) == rank for end in unpaired)

    lost = [rank for rank in awaited if job.ranks[rank].unseen is Unseen.LOST]
    idle = [rank for rank in awaited if not job.ranks[rank].current and rank not in lost]
    if not idle or (len(_possibly_stopped(job)) == 1 and not verdict.mismatches):
        return lost
    return lost + [
        rank
        for rank in idle
        if job.ranks[rank].unseen or all(may_be_served(c, rank) for c in waits.waiting_for[rank])
    ]


def only_posted(circle: list[BlockedCall], job: JobState) -> list[int]:
    """The ranks whose message is pending whether or not they wait for it. A GPU always waits."""
    return [call.ranks[0] for call in circle if call.launch.is_posted and job.on_threads]


def _stopped_hosts(circle: list[BlockedCall], waits: WaitGraph) -> list[int]:
    """The ranks of a circle that only seem to wait in a message, because their host has stopped.

    A pipeline posts its messages ahead of time. Such a rank stands out if it has failed to issue a
    collective that its peers wait in, and at most half of the circle's messages are like that; or
    if the log has the others' timeouts, and none of its own.
    """

    def has_stopped(rank: int) -> bool:
        state = waits.job.ranks[rank]
        awaited = (blocked.launch for blocked in waits.waiting_for.get(rank, ()))
        return not state.unfinished and any(
            launch.seq is not None and state.reached.get(launch.group, launch.seq) < launch.seq
            for launch in awaited
        )

    gave_up = waits.job.gave_up
    silent = [rank for rank in only_posted(circle, waits.job) if rank not in gave_up]
    if silent and any(rank in gave_up for blocked in circle for rank in blocked.ranks):
        return silent
    messages = [blocked for blocked in circle if blocked.launch.seq is None]
    stopped = [blocked.ranks[0] for blocked in messages if has_stopped(blocked.ranks[0])]
    at_most_half = len(stopped) <= len(messages) / 2
    return stopped if len(messages) > 1 and at_most_half else []


def _silence_is_telling(unknown: list[int], waits: WaitGraph) -> bool:
    """Whether the ranks without a dump or a log line can be taken for dead.

    A dead rank writes nothing, but where many are silent, their files were just not collected.
    """
    job = waits.job
    if not unknown or job.folded or not job.excused.isdisjoint(unknown):
        return False
    if job.only_failed_ranks_dump and len(job.silent()) > 1:
        # The first rank to fail ends the job, so one that waited for another may be silent too,
        # unless the job has no other call to wait in.
        if len(unknown) == 1:  # Unless the user has picked one dump out of many.
            return len(job.ranks) > 1 or not next(iter(job.ranks.values())).file.named
        if len(job.members) > 1 or any(call.launch.seq is None for call in waits.blocked_calls):
            return False
    heard = sum(not state.partial or bool(state.current) for state in job.ranks.values())
    everyone = {rank for members in job.members.values() for rank in members}
    silent = len(everyone.union(job.ranks)) - heard
    return silent < heard or silent == 1


def _arguments_explain_it(verdict: Verdict) -> bool:
    """Whether a message has two sizes, or a mismatch left some ranks behind their peers."""
    left_behind = bool(verdict.mismatches and verdict.waits.overtaken)
    return left_behind or any(verdict.waits.unequal_messages())


def _hung(verdict: Verdict) -> list[BlockedCall]:
    """A launch that only some members finished or else the calls that wait for no other call."""
    waits, stuck = verdict.waits, verdict.stuck
    awaited = {rank for call in stuck for rank in call.lacks}
    overtaken = {
        rank: launch
        for rank, launch in waits.overtaken.items()
        if rank in awaited or waits.job.timed_out or (launch.waited or 0) >= BRIEF_WAIT
    }
    if overtaken:
        launch = overtaken[min(overtaken)]
        same = (launch.group, launch.seq)
        ranks = [r for r, other in waits.overtaken.items() if (other.group, other.seq) == same]
        return [BlockedCall(launch, ranks)]
    return [blocked for blocked in stuck if not any(waits.ahead(blocked))] or stuck
