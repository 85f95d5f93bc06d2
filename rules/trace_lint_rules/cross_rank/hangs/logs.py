"""Reads the job's state from the timeouts in logs, which list no members and number by group."""

from __future__ import annotations

import signal
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from trace_lint import CallArguments, Run
from trace_lint.toolkit.operations import BATCH, DEFAULT_GROUP, P2P, operation
from trace_lint_rules.cross_rank.hangs.job_state import (
    MILLISECOND,
    UNKNOWN_NUMBER,
    JobState,
    Launch,
    RankState,
)
from trace_lint_rules.job_logs import launches, messages
from trace_lint_rules.job_logs.diagnosis import Diagnosis, diagnosis_of
from trace_lint_rules.job_logs.lines import Line
from trace_lint_rules.job_logs.ranks import MAX_RANKS
from trace_lint_rules.job_logs.wording import line_number

#: A larger ratio of output to input is no group's size.
_MAX_GROUP_SIZE = 1 << 17
_UNNAMED = ""
#: What nccl2 calls a group that has no name.
_NAMELESS = "nccl2"
_NO_CALL = (messages.DUMP_SIGNAL.name, messages.STUCK_WATCHDOG.name, messages.AFTERMATH.name)
#: The lines with which a watchdog's output does not end.
_BEFORE_ABORT = (
    messages.TIMEOUT.name, messages.OTHER_TIMEOUT.name, messages.COUNTERS.name,
    messages.STACK.name, messages.AFTERMATH.name,
)  # fmt: skip


@dataclass(eq=False)
class _Timeout:
    """All that one process logged about one call that it gave up on."""

    line: Line
    #: Its global rank, and its rank in the group.
    rank: int
    member: int
    seq: int
    values: dict[str, str]
    site: str | None = None
    group: str = _UNNAMED

    def number(self, name: str) -> int:
        value = self.values.get(name, "")
        return int(value) if value.isdecimal() else 0

    @property
    def arguments(self) -> CallArguments | None:
        if "op" not in self.values:
            return None
        op = operation(self.values["op"]) or self.values["op"].lower()
        if "inputs" not in self.values or op == "barrier":
            return CallArguments(op)
        inputs, outputs = self.number("inputs"), self.number("outputs")
        # A coalesced gather or scatter has its real sizes. A batch of messages has 0, or -1.
        if op == BATCH and inputs != outputs and min(inputs, outputs) > 0:
            op = "all_gather" if inputs < outputs else "reduce_scatter"
        return CallArguments(op, (inputs,), (outputs,))


def job_state(run: Run) -> JobState:
    found = diagnosis_of(run)
    job = JobState(from_logs=True, unnumbered={_UNNAMED})
    if not found.having("wait"):
        return job
    timeouts = _identified(_timeouts(found))
    for timeout in timeouts:
        state = job.ranks.setdefault(timeout.rank, RankState(timeout.rank, timeout.line.file))
        launch, group = _launch(timeout, found), timeout.group
        state.current = state.current or launch
        job.descriptions[group] = timeout.values.get("description", "")
        if launch.seq is not None and group not in state.unfinished:
            state.unfinished[group] = launch
            state.reached[group] = timeout.number("enqueued") or timeout.seq
    for line in found.having("wait"):
        rank = line.number("member") if line.rank is None else line.rank
        if rank is None or rank >= MAX_RANKS:
            continue
        if line.row.name == messages.STUCK_WATCHDOG.name:
            job.stuck_watchdogs.setdefault(rank, (line.file, line_number(line, found)))
        elif line.row.name == messages.DUMP_SIGNAL.name and rank not in job.ranks:
            job.ranks[rank] = _signalled(rank, line, found)
    job.folded = any("folded" in line.event.values for line in found.lines)
    found.roster.present.update(job.ranks)
    _find_members(job, timeouts, max([found.roster.size - 1, *(run.expected_ranks or ())]))
    job.excused = _unheard(found, job)
    if run.expected_ranks:
        job.excused |= set(job.members[DEFAULT_GROUP]) - run.expected_ranks
    return job


def _timeouts(found: Diagnosis) -> list[_Timeout]:
    timeouts: dict[tuple[object, ...], _Timeout] = {}
    latest: dict[int | None, _Timeout] = {}
    ended: set[int | None] = set()
    for line in found.lines:
        kind, rank = line.row.name, line.rank
        if kind == messages.STACK.name and rank in latest:
            latest[rank].site = line.event.site
        is_counters = kind == messages.COUNTERS.name
        # A rank that waited longer loses its connection to the first that gives up.
        is_call = (line.role in ("wait", "lost-peer") and kind not in _NO_CALL) or is_counters
        member, seq = line.number("member"), line.number("seq") or UNKNOWN_NUMBER
        if not is_call or (member is None and (rank is None or rank in latest)):
            continue
        member = (rank or 0) if member is None else member
        if kind == messages.ABORT.name and rank is None and latest:
            continue  # The runtime prints the exception once more, without the rank's prefix.
        if kind == messages.TIMEOUT.name and rank in ended and seq <= latest[rank].seq:
            # A rank that had ended fails again, so the job was restarted.
            timeouts, latest, ended = {}, {}, set()
        if member >= MAX_RANKS:
            continue
        key = (rank, None if rank is not None else line.number("task"), member, seq)
        timeout = timeouts.setdefault(
            key, _Timeout(line, member if rank is None else rank, member, seq, {})
        )
        timeout.values = line.event.values | timeout.values
        timeout.site = timeout.site or (line.event.site if line.event.began else None)
        if rank is not None:
            if kind == messages.ABORT.name and timeout.line is not line:
                ended.add(rank)
            latest[rank] = timeout
    return list(timeouts.values())


def _identified(timeouts: list[_Timeout]) -> list[_Timeout]:
    """Give each timeout a global rank and a group, which old logs do not state.

    Those without a group are taken for the default group's, if nothing contradicts that.
    """
    tasks = {(timeout.line.number("task"), timeout.member) for timeout in timeouts}
    one_task_each = len({task for task, _ in tasks} - {None}) == len(tasks) > 1
    has_sizes = any("inputs" in timeout.values for timeout in timeouts)
    for timeout in timeouts:
        if has_sizes and timeout.values.keys().isdisjoint(("inputs", "timeout")):
            timeout.values.pop("op", None)  # The line is cut short, and would seem to differ.
        task = timeout.line.number("task")
        if timeout.line.rank is None and one_task_each and task is not None:
            timeout.rank = task
        timeout.group = timeout.values.get("group", _UNNAMED).replace(_NAMELESS, _UNNAMED)
    unnamed = [timeout for timeout in timeouts if not timeout.group]
    numbers = {timeout.seq for timeout in timeouts if timeout.group in (_UNNAMED, DEFAULT_GROUP)}
    is_world = all(timeout.rank == timeout.member for timeout in unnamed)
    is_world &= len({timeout.member for timeout in unnamed}) == len(unnamed)
    is_world &= all(timeout.group in (_UNNAMED, DEFAULT_GROUP) for timeout in timeouts)
    is_world &= len({timeout.seq for timeout in unnamed} - {UNKNOWN_NUMBER}) <= 1
    for timeout in unnamed if is_world else ():
        timeout.group, timeout.seq = DEFAULT_GROUP, timeout.seq or max(numbers)
    return timeouts


def _launch(timeout: _Timeout, found: Diagnosis) -> Launch:
    arguments, waited = timeout.arguments, timeout.number("waited") * MILLISECOND
    is_message = arguments is not None and arguments.op in (*P2P, BATCH)
    return Launch(
        group=timeout.group,
        seq=None if is_message else timeout.seq,
        arguments=arguments,
        site=timeout.site,
        line=line_number(timeout.line, found),
        waited=waited or None,
        timeout=timeout.number("timeout") * MILLISECOND or waited or None,
    )


def _signalled(rank: int, line: Line, found: Diagnosis) -> RankState:
    enqueued, completed = (max(line.number(name) or 0, 0) for name in ("enqueued", "completed"))
    # Old releases print garbage when nothing has completed.
    completed = completed if completed <= enqueued else 0
    state = RankState(rank, line.file, reached={DEFAULT_GROUP: enqueued}, partial=True)
    launch = Launch(
        group=DEFAULT_GROUP, seq=completed, arguments=None, line=line_number(line, found)
    )
    state.last = launch if completed else None
    if enqueued > completed:
        state.current = replace(launch, seq=completed + 1)
        state.unfinished[DEFAULT_GROUP] = state.current
    return state


def _is_cut(found: Diagnosis, silent: set[int]) -> bool:
    """Whether a log begins or ends among the timeouts, and so may have lost some."""
    waits = found.having("wait")
    caught = {line.rank for line in waits if line.row.name == messages.TIMEOUT.name}
    aborted = {line.rank for line in waits if line.row.name == messages.ABORT.name} - {None}
    if caught and aborted - caught:
        return True
    for launch in (launch for launch in found.launches if launch.failure):
        first, last = launch.failure[0], launch.failure[-1]
        is_at_end = last.role in ("wait", "fact") and launch.end == last.event.line
        if is_at_end and aborted and last.rank in caught - aborted:
            return True
        # Where all the watchdogs' lines are whole, one silent rank stands out; several do not.
        is_excerpt = first.event.line == 1 and len(silent) > 1
        is_broken = is_excerpt or _lacks_start(launch) or _lacks_end(launch)
        if launch.log.has_gaps or (is_broken and len(found.launches) == 1):
            return True
    return False


def _members(launch: launches.JobLaunch, *names: str) -> set[int | None]:
    return {line.number("member") for line in launch.failure if line.row.name in names} - {None}


def _lacks_start(launch: launches.JobLaunch) -> bool:
    """Whether no training precedes the failure, and a watchdog's lines begin after its timeout."""
    first, caught = launch.failure[0], _members(launch, messages.TIMEOUT.name)
    if not caught or first.event.progress:
        return False
    later = _members(launch, messages.COUNTERS.name, messages.ABORT.name)
    return first.row.name == messages.AFTERMATH.name or not later <= caught


def _lacks_end(launch: launches.JobLaunch) -> bool:
    """Whether it ends before a watchdog has aborted, or before a launcher has reported that."""
    last = launch.failure[-1]
    if any(line.role in ("exit", "stop") for line in launch.failure):
        return False
    # Half a line may follow.
    is_at_end = launch.end - last.event.line <= 1
    has_aborted = last.number("member") in _members(launch, messages.ABORT.name)
    is_unfinished = is_at_end and last.row.name in _BEFORE_ABORT and not has_aborted
    return is_unfinished or bool(launch.of_kind(messages.START.name))


def _unheard(found: Diagnosis, job: JobState) -> set[int]:
    """The silent ranks whose timeout the logs may just lack."""
    silent = set(job.members[DEFAULT_GROUP]) - job.ranks.keys() - job.stuck_watchdogs.keys()
    if _is_cut(found, silent):
        return silent
    # A rank that aborted had timed out too, even if the launcher had begun to end it.
    by_abort = {line.rank for line in found.having("exit") if line.signal == signal.SIGABRT}
    return {
        rank
        for rank in silent
        if rank in by_abort or not found.roster.has_output_of(rank, len(job.members[DEFAULT_GROUP]))
    }


def _implied_size(timeout: _Timeout) -> int:
    """A gather's output, or a scatter's input, is as many times larger as there are members."""
    call, least = timeout.arguments, timeout.member + 1
    if call is None or call.op not in ("all_gather", "reduce_scatter") or not call.inputs:
        return least
    small, large = sorted((call.inputs[0], call.outputs[0]))
    is_size = small and large % small == 0 and large // small <= _MAX_GROUP_SIZE
    return max(least, large // small) if is_size else least


def _stride(places: dict[int, int]) -> int | None:
    """The step between members' global ranks, if it is even, as in a device mesh."""
    (first, origin), *others = sorted(places.items())
    strides = {divmod(rank - origin, local - first) for local, rank in others}
    stride, remainder = strides.pop() if len(strides) == 1 else (0, 0)
    return stride if stride > 0 and not remainder else None


def _find_members(job: JobState, timeouts: list[_Timeout], highest_known: int) -> None:
    places: dict[str, dict[int, int]] = defaultdict(dict)
    users: dict[str, set[int]] = defaultdict(set)
    sizes: Counter[str] = Counter()
    # Groups that the job describes alike are of one dimension of its mesh, and so of one shape.
    kind = {group: job.describe(group) or group for group in job.descriptions}
    for timeout in timeouts:
        rank, group = timeout.rank, timeout.group
        users[group].add(rank)
        if places[group].setdefault(timeout.member, rank) != rank:
            job.unnumbered.add(group)  # Old releases give different groups one number.
        sizes[kind[group]] = max(sizes[kind[group]], _implied_size(timeout))
    strides = {kind[group]: step for group, known in places.items() if (step := _stride(known))}
    for group, known in places.items():
        stride = _stride(known) if len(known) > 1 else strides.get(kind[group])
        local, rank = min(known.items())
        first = rank - local * (stride or 0)
        if stride and first >= 0 and group not in job.unnumbered:
            job.members[group] = range(first, first + stride * sizes[kind[group]], stride)
        else:
            job.members[group] = sorted(users[group])
            job.inferred.add(group)
    highest = max([highest_known, *job.ranks, *job.stuck_watchdogs])
    world = max(highest + 1, sizes[kind.get(DEFAULT_GROUP, DEFAULT_GROUP)])
    job.members[DEFAULT_GROUP] = range(world)
    job.inferred.discard(DEFAULT_GROUP)


def add_to(job: JobState, logged: JobState) -> None:
    """Add what a log knows to the state from the dumps, if it tells of the same failure."""
    job.gave_up = {rank for rank, state in logged.ranks.items() if state.current}
    same_failure = False
    for rank, theirs in logged.ranks.items():
        ours, timed_out = job.ranks.get(rank), theirs.current
        if not (ours and ours.current and timed_out):
            continue
        if timed_out.waited and _is_among(timed_out, ours):
            ours.current = replace(ours.current, waited=timed_out.waited, timeout=timed_out.timeout)
            same_failure = True
    if same_failure:
        job.stuck_watchdogs = logged.stuck_watchdogs
        for rank, theirs in logged.ranks.items():
            if rank not in job.ranks and theirs.reached.keys() <= job.members.keys():
                job.ranks[rank] = theirs


def _is_among(logged: Launch, state: RankState) -> bool:
    launches = [state.current, *state.unfinished.values()]
    return any(
        launch
        and (
            logged.seq == UNKNOWN_NUMBER
            or (launch.seq == logged.seq and logged.group in (launch.group, _UNNAMED))
        )
        for launch in launches
    )
