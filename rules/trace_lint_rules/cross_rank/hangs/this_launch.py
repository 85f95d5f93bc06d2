"""Chooses one dump for each rank, and sets aside copies and what an earlier launch left."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

from trace_lint import Run, Summary
from trace_lint_rules.common.kinds import FLIGHT
from trace_lint_rules.cross_rank.hangs import dump_state, sequence_alignment
from trace_lint_rules.cross_rank.hangs.dumps import Dump, recording
from trace_lint_rules.cross_rank.hangs.job_state import SECOND

#: To start a job again takes longer than this.
_RELAUNCH = 5 * SECOND
#: Dumps that are collected from a running job are closer in time than this.
_ONE_COLLECTION = 300 * SECOND
#: A clock that is set for the wrong time zone is off by no more than this.
_WRONG_ZONE = 15 * 3600 * SECOND


class Chosen(NamedTuple):
    dumps: dict[int, Dump]
    #: Each further file of a rank, with the one that counts.
    copies: dict[Summary, Summary]
    #: The dumps of an earlier launch, with how much older their last entries are, in nanoseconds.
    stale: dict[Summary, int]
    #: Whether those fit the others so well that they may only have a wrong clock.
    may_be_clocks: bool


_chosen: WeakKeyDictionary[Run, Chosen] = WeakKeyDictionary()


def chosen_dumps(run: Run) -> Chosen:
    if run not in _chosen:
        _chosen[run] = _choose(run)
    return _chosen[run]


def _choose(run: Run) -> Chosen:
    found = []
    for process in run.processes:
        file = process.by_kind.get(FLIGHT)
        if file and process.rank is not None and dump_state.is_readable(file):
            recorded = recording.of(file)
            found.append(Dump(process.rank, file, recorded, recorded.launches, recorded.taken))
    dumps: dict[int, Dump] = {}
    for dump in sorted(found, key=lambda dump: (dump.rank, -_end(dump), len(dump.file.name))):
        dumps.setdefault(dump.rank, dump)
    copies = {dump.file: dumps[dump.rank].file for dump in found if dump is not dumps[dump.rank]}
    older, may_be_clocks = _stale(run, dumps)
    newest = max(map(_end, dumps.values()), default=0)
    stale = {dump.file: newest - _end(dump) for dump in older}
    kept = {rank: dump for rank, dump in dumps.items() if dump.file not in stale}
    return Chosen(kept, copies, stale, may_be_clocks)


def _end(dump: Dump) -> int:
    return int(dump.launches.created[-1:].sum())


def _stale(run: Run, dumps: dict[int, Dump]) -> tuple[list[Dump], bool]:
    """The older dumps that are set aside, and whether they may only have a wrong clock."""
    newest = max(dumps.values(), key=_end, default=None)
    if newest is None or not _end(newest):
        return [], False
    cutoff = _end(newest) - _ONE_COLLECTION
    if newest.recording.is_whole:
        cutoff = max(cutoff, int(newest.launches.created[0]) - _RELAUNCH)
    older = [dump for dump in dumps.values() if 0 < _end(dump) < cutoff]
    if not older:
        return [], False
    job = dump_state.job_state(run, dumps)
    has_hung = any(state.current for state in job.ranks.values())

    def does_not_fit(dump: Dump) -> bool:
        sizes = {dump.file.world_size, newest.file.world_size} - {None}
        is_beyond_clocks = has_hung and _end(newest) - _end(dump) > _WRONG_ZONE
        return dump.rank in job.out_of_step or len(sizes) > 1 or is_beyond_clocks

    if any(map(does_not_fit, older)):
        return older, False
    # A job that is run again can hang at the same call. If then no rank is absent, suspect these.
    is_unexplained = all(state.current for state in job.ranks.values()) and not job.silent()
    are_few = len(older) < len(dumps) / 2
    if is_unexplained and are_few and not sequence_alignment.find(job, dumps):
        return older, True
    return [], False
