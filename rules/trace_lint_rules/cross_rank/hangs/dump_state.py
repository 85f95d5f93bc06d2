"""Reads the job's state from flight-recorder dumps: what each rank got through, and waits in."""

from __future__ import annotations

from collections import defaultdict

from trace_lint import CallState, Run, Summary, Transfer
from trace_lint.toolkit import devices
from trace_lint.toolkit.arrays import Mask, np
from trace_lint.toolkit.operations import BATCH, DEFAULT_GROUP, NCCL2_BACKENDS
from trace_lint_rules.common.kinds import FLIGHT
from trace_lint_rules.cross_rank.hangs.dumps import Dump
from trace_lint_rules.cross_rank.hangs.job_state import JobState, Launch, RankState, Unseen
from trace_lint_rules.cross_rank.hangs.message_pairs import MessagePairs
from trace_lint_rules.cross_rank.hangs.unproven import Unproven


def dump_files(run: Run) -> list[Summary]:
    """The run's dumps, including those too damaged to be recognised."""
    return [file for file in run.files if FLIGHT in (file.kind, file.likely_kind)]


def job_state(run: Run, dumps: dict[int, Dump]) -> JobState:
    backends = {dump.file.backend for dump in dumps.values()}
    job = JobState(
        on_threads=any(map(devices.table().runs_on_threads, backends)),
        hides_calls=any(dump.recording.hides_calls for dump in dumps.values()),
        only_failed_ranks_dump=not backends.isdisjoint(NCCL2_BACKENDS),
    )
    job.records_no_messages = job.on_threads and not any(d.recording.groups for d in dumps.values())
    _find_groups(job, run, dumps)
    counted = _groups_counted_by_collective(dumps)
    for rank, dump in dumps.items():
        job.ranks[rank] = RankState(rank, dump.file, reached=_reached(dump, counted))
    job.excused = {f.rank for f in dump_files(run) if f.rank is not None and not is_readable(f)}
    if run.expected_ranks:
        job.excused |= set(job.members[DEFAULT_GROUP]) - run.expected_ranks
    job.excused -= dumps.keys()
    pairs = MessagePairs(job, dumps)
    is_open = {rank: _pending(dump, job, pairs) for rank, dump in dumps.items()}
    Unproven(job, dumps, pairs, is_open).settle()
    finished = _finished(job, dumps, is_open)
    if job.on_threads:
        _close_unmarked(job, dumps, is_open, finished)
    for rank, dump in dumps.items():
        state = job.ranks[rank]
        _place(state, dump, is_open[rank], pairs)
        if job.on_threads:
            state.posted = list(map(dump.launch, _open_messages(dump, is_open[rank])))
        if dump.recording.lost_pending:
            _allow_for_lost_entries(state, dump, is_open[rank], counted)
    _find_outdated(job, dumps, finished, pairs)
    return job


def is_readable(file: Summary) -> bool:
    """With an entry lost, a rank would seem never to have made that call."""
    return file.kind == FLIGHT and file.schema is not None and not file.refused


def _find_groups(job: JobState, run: Run, dumps: dict[int, Dump]) -> None:
    users = defaultdict(list)
    listed = dict(run.groups)
    for rank, dump in dumps.items():
        listed |= dump.recording.groups
        job.descriptions |= dump.recording.descriptions
        job.unnumbered.update(dump.recording.unnumbered)
        for group in dump.recording.group_names:
            users[group].append(rank)
    job.members = {**users, DEFAULT_GROUP: range(_world_size(run, dumps, users))}
    job.members |= {name: group.members for name, group in listed.items()}
    job.members |= {name: () for dump in dumps.values() for name in dump.recording.nameless}
    job.inferred = job.members.keys() - listed.keys() - {DEFAULT_GROUP}


def _world_size(run: Run, dumps: dict[int, Dump], users: dict[str, list[int]]) -> int:
    """The least that the files allow, for dumps that list only the size of a rank's last group."""
    sizes = {dump.recording.last_group_size for dump in dumps.values()}
    world = max(run.world_size or 0, max(run.ranks) + 1, *sizes)
    size = max(sizes)
    has_short_group = any(len(ranks) < size for ranks in users.values())
    # Groups of one size usually divide the world, so the last ranks have no dump.
    return world + -world % size if len(sizes) == 1 and has_short_group else world


def _groups_counted_by_collective(dumps: dict[int, Dump]) -> set[str]:
    """The groups whose counters are the numbers of collectives. Messages advance them too."""
    recordings = [dump.recording for dump in dumps.values()]
    if any(recorded.counts_operations or recorded.hides_calls for recorded in recordings):
        return set()
    groups = {group for recorded in recordings for group in recorded.counters}
    return groups.difference(*(r.with_messages + r.unnumbered for r in recordings))


def _reached(dump: Dump, counted: set[str]) -> dict[str, int]:
    """By group, the number of the last collective that the rank issued, where that is known."""
    recorded, whole = dump.recording, dump.original or dump
    reached = {group: n.enqueued for group, n in recorded.counters.items() if group in counted}
    if recorded.is_whole:
        reached = dict.fromkeys([DEFAULT_GROUP, *recorded.groups], 0)
    reached |= {g: int(whole.launches.seq[rows[0]]) - 1 for g, rows in whole.collectives.items()}
    return reached | {g: int(dump.launches.seq[rows].max()) for g, rows in dump.collectives.items()}


def _pending(dump: Dump, job: JobState, pairs: MessagePairs) -> Mask:
    is_open: Mask = dump.launches.state < CallState.RETIRED
    # On threads a message is marked only when the host waits for it, which a stalled one does not.
    for row in _open_messages(dump, is_open) if job.on_threads else ():
        transfers = dump.launch(row).transfers
        is_open[row] = not all(pairs.is_delivered(dump, row, transfer) for transfer in transfers)
    return is_open


def _open_messages(dump: Dump, is_open: Mask) -> list[int]:
    rows: list[int] = np.flatnonzero(is_open & (dump.launches.seq < 0)).tolist()
    return rows


def _place(state: RankState, dump: Dump, is_open: Mask, pairs: MessagePairs) -> None:
    for group, rows in dump.collectives.items():
        if len(open_rows := rows[is_open[rows]]):
            state.unfinished[group] = dump.launch(int(open_rows[0]))
    running = np.flatnonzero(dump.launches.state == CallState.STARTED)
    if len(waiting := np.flatnonzero(is_open)):
        row = int(running[0] if len(running) else waiting[0])
        state.current = launch = dump.launch(row)
        state.delivered = {t for t in launch.transfers if pairs.is_delivered(dump, row, t)}
        if launch.op == BATCH:
            state.unpaired = {t for t in launch.transfers if not pairs.other_end(dump, row, t)}
    if len(done := np.flatnonzero(~is_open)):
        state.last = dump.launch(int(done[-1]))
    if dump.original and len(later := dump.original.launches.created[len(is_open) :]):
        state.resumed_after = int(later[0]) - (dump.taken or 0)


def _allow_for_lost_entries(state: RankState, dump: Dump, is_open: Mask, counted: set[str]) -> None:
    """A full buffer may have lost even unfinished calls, and a dump may have been made without any.

    Then only a finished entry, or a counter, shows how far the rank got.
    """
    state.unseen = Unseen.LOST
    for group in state.reached:
        rows, counters = dump.collectives.get(group), dump.recording.counters.get(group)
        if rows is not None and not is_open[rows[0]]:
            continue
        completed = max(counters.completed, 0) if counters and group in counted else -1
        state.finished_at_most[group] = completed
        if not dump.file.records and 0 <= completed < state.reached[group]:
            launch = Launch(group=group, seq=completed + 1, arguments=None)
            state.current, state.unfinished[group] = state.current or launch, launch


def _finished(
    job: JobState, dumps: dict[int, Dump], is_open: dict[int, Mask]
) -> dict[str, dict[int, int]]:
    """By group and rank, the last finished collective that no member can finish alone."""
    finished: dict[str, dict[int, int]] = defaultdict(dict)
    for rank, dump in dumps.items():
        proves = ~is_open[rank] & (dump.launches.synchronizes > 0)
        for group in dump.collectives.keys() - job.unnumbered:
            rows = dump.collectives[group]
            finished[group][rank] = int(dump.launches.seq[rows[proves[rows]]].max(initial=0))
    return finished


def _close_unmarked(
    job: JobState,
    dumps: dict[int, Dump],
    is_open: dict[int, Mask],
    finished: dict[str, dict[int, int]],
) -> None:
    """A thread marks a call a moment after it ends, so a rank that exits often has one pending."""
    for group, numbers in finished.items():
        furthest = max(numbers.values())
        for rank in () if job.has_silent_member(group) else numbers:
            rows = dumps[rank].collectives[group]
            over = rows[is_open[rank][rows] & (dumps[rank].launches.seq[rows] <= furthest)]
            if len(over):
                is_open[rank][over] = False
                job.ranks[rank].unseen = job.ranks[rank].unseen or Unseen.UNMARKED


def _find_outdated(
    job: JobState, dumps: dict[int, Dump], finished: dict[str, dict[int, int]], pairs: MessagePairs
) -> None:
    """At any one moment, nothing can be finished that another rank has yet to issue."""
    issued_by_all = job.issued_by_all()
    furthest = {group: max(numbers.values()) for group, numbers in finished.items()}
    for rank, state in job.ranks.items():
        for group in state.reached.keys() & furthest.keys():
            is_ahead = finished[group].get(rank, 0) > issued_by_all[group]
            if is_ahead or state.reached[group] < furthest[group]:
                job.out_of_step[rank] = group
    if any(state.current for state in job.ranks.values()):
        for dump in (dump for dump in dumps.values() if dump.recording.is_whole):
            _find_outdated_senders(job, dump, dumps, pairs)


def _find_outdated_senders(
    job: JobState, receiver: Dump, dumps: dict[int, Dump], pairs: MessagePairs
) -> None:
    """A send can finish into a buffer, but no receive before its send."""
    states = receiver.launches.state
    for (group, sends, peer), rows in receiver.channels.items():
        last = next((row for row in reversed(rows) if states[row] == CallState.COMPLETED), None)
        if not sends and last is not None:
            end = pairs.other_end(receiver, last, Transfer(sends, peer))
            if end and end.row is None and dumps[end.rank].recording.is_whole:
                job.out_of_step |= dict.fromkeys((receiver.rank, end.rank), group)
