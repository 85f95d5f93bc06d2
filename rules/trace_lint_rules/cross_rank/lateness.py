"""Measures how late each rank arrives at collectives, from their durations alone.

All members leave a collective at about the same time, so the one that spends least time in it
came last. That needs no common clock. But a rank may be late only because it waited elsewhere, so
a rank answers for no more than the time by which it waits less, over the step, than its peers.

The stages of a pipeline wait for each other by design, and each has the same bubble. There, a rank
is late by as much as it both works more and waits less than the typical stage.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from trace_lint import WORK_PARTS, Breakdown, Summary, Vitals
from trace_lint.toolkit.arrays import Floats, Ints, among, lookup, np, sorted_by_kind
from trace_lint.toolkit.operations import P2P, PAIRWISE, ROOTED
from trace_lint_rules.cross_rank.occurrences import Occurrences, occurrences

#: A run is a pipeline if some rank spends this share of its window in sends and receives.
_PIPELINE_SHARE = 0.05
#: A stage is slow only if the evidence for it takes this share of a step; less is noise.
_EVIDENT_SHARE = 0.05


class _Arrivals(NamedTuple):
    """One rank's collectives in one group."""

    file: Summary
    identity: Ints
    #: In microseconds, as 32-bit floats.
    length: Floats
    #: The position of each one's step among the steps that all ranks have, or -1.
    step: Ints
    is_rooted: Ints


class _Waits(NamedTuple):
    """How long some ranks wait, in all their groups. Arrays are microseconds by rank and step."""

    #: How much less each waits than the typical rank, which is ``peer``.
    less: Floats
    #: How much more each waits than the rank that waits least.
    more: Floats
    peer: Summary
    step_us: Floats
    #: By rank, over all steps: the most that it can be blamed for.
    less_in_all: list[float]


class Lateness(NamedTuple):
    """One rank in the group that it keeps waiting most. Arrays are microseconds in each step."""

    file: Summary
    group: str | None
    members: list[Summary]
    #: The member whose wait is typical.
    peer: Summary
    #: What the others lose to it; and the same without the first collective of the window, which
    #: also holds the difference between the times at which the profilers started.
    lost: Floats
    lost_after_start: Floats
    #: How much longer it waits than the member that waits least.
    waited: Floats
    step_us: Floats
    #: Whether ``members`` are the stages of a pipeline, and no group.
    is_stage: bool = False


def shared_steps(files: list[Summary]) -> list[int]:
    steps = (set(file.vitals.by_step.step) for file in files if file.vitals)
    return sorted(set.intersection(*steps))


def _in_steps(vitals: Vitals, series: list[float], steps: list[int]) -> Floats:
    """A rank's series in each of these steps or, without any, over the window."""
    if not steps:
        return np.array(series)
    return np.array(series)[lookup(np.array(vitals.by_step.step), np.array(steps))]


def _vitals(file: Summary) -> Vitals:
    assert file.vitals
    return file.vitals


def _pairwise_share(file: Summary) -> float:
    kernels, calls = file.kernels, file.calls
    is_pairwise = calls.mask("op", PAIRWISE.__contains__)
    if not is_pairwise.any():
        return 0.0
    on_device = kernels.numbers("dur")[among(kernels.numbers("call"), is_pairwise.nonzero()[0])]
    on_threads = calls.numbers("wait_dur")[is_pairwise]
    window = max(1, (file.end or 0) - (file.start or 0))
    return float(on_device.sum() + on_threads.sum()) / window


def _is_pipeline(files: list[Summary]) -> bool:
    return any(_pairwise_share(file) > _PIPELINE_SHARE for file in files)


def _stage(file: Summary) -> Hashable:
    """What the ranks of one pipeline stage have in common: their order of sends and receives."""
    return file.calls.mask("op", "send".__eq__)[file.calls.mask("op", P2P.__contains__)].tobytes()


def _by_group(
    file: Summary, ran: Occurrences, steps: list[int]
) -> Iterator[tuple[str | None, _Arrivals]]:
    calls = file.calls
    step = np.zeros(len(ran.call), dtype=np.int32)
    if steps:
        step = lookup(np.array(steps), calls.numbers("step")[ran.call]).astype(np.int32)
    is_shared = ~(calls.mask("op", PAIRWISE.__contains__) | calls.moves_nothing)[ran.call]
    is_rooted = calls.mask("op", ROOTED.__contains__)[ran.call].astype(np.int8)
    length = ((ran.end - ran.start) / 1000).astype(np.float32)
    names, group = calls.coded("group")
    rows = (is_shared & (step >= 0)).nonzero()[0]
    order, spans = sorted_by_kind(group[ran.call[rows]], len(names))
    rows = rows[order]
    columns: list[Any] = [column[rows] for column in (ran.identity, length, step, is_rooted)]
    for name, span in zip(names, spans, strict=True):
        if span.start < span.stop:
            yield name, _Arrivals(file, *[column[span] for column in columns])


def _meetings(
    files: list[Summary], steps: list[int]
) -> Iterator[tuple[str | None, list[_Arrivals]]]:
    """The members of each group, split by pipeline stage, since stages wait by design."""
    is_pipeline = _is_pipeline(files)
    found: dict[tuple[str | None, Hashable, Hashable], list[_Arrivals]] = defaultdict(list)
    for file, ran in occurrences(files):
        groups, stage = file.known_groups, _stage(file) if is_pipeline else None
        for name, arrivals in _by_group(file, ran, steps):
            lowest = groups[name].members[0] if name in groups else None
            members = found[name, lowest, stage]
            if members and members[0].identity.tobytes() == arrivals.identity.tobytes():
                first = members[0]  # Sharing its columns saves their memory.
                arrivals = _Arrivals(
                    file, first.identity, arrivals.length, first.step, first.is_rooted
                )
            members.append(arrivals)
    return ((name, members) for (name, *_), members in found.items() if len(members) > 1)


def _lengths(members: list[_Arrivals]) -> tuple[Floats, Ints]:
    """The lengths, by member, of the collectives that all have; and their rows in the first's."""
    first = members[0].identity
    others = {
        index: lookup(m.identity, first)
        for index, m in enumerate(members)
        if m.identity is not first
    }
    common = np.ones(len(first), dtype=bool)
    for rows in others.values():
        common &= rows >= 0
    rows = common.nonzero()[0]
    lengths = [
        m.length[others[index][rows] if index in others else rows]
        for index, m in enumerate(members)
    ]
    return np.stack(lengths), rows


def _waits(files: list[Summary], steps: list[int]) -> _Waits:
    middle = len(files) // 2
    exposed = np.stack(
        [_in_steps(v, v.series("exposed_comm_us"), steps) for v in map(_vitals, files)]
    )
    peer = files[int(exposed.sum(axis=1).argsort(kind="stable")[middle])]
    less = (np.sort(exposed, axis=0)[middle] - exposed).clip(0)
    return _Waits(
        less=less,
        less_in_all=less.sum(axis=1).tolist(),
        more=exposed - exposed.min(axis=0),
        peer=peer,
        step_us=_in_steps(_vitals(peer), _vitals(peer).pace, steps),
    )


def _in_group(name: str | None, members: list[_Arrivals], waits: _Waits) -> Iterator[Lateness]:
    lengths, rows = _lengths(members)
    if not len(rows):
        return
    middle, files = len(members) // 2, [member.file for member in members]
    ordered = np.sort(lengths, axis=0)
    typical = ordered[middle].copy()
    # A member can leave a rooted collective early without being late. So a short stay there shows
    # lateness only if all the other members stay long.
    several_are_short = ordered[1] < ordered[-1] / 2
    typical[(members[0].is_rooted[rows] > 0) & several_are_short] = 0
    del ordered
    step, count, less = members[0].step[rows], len(waits.step_us), waits.less
    for index, file in enumerate(files):
        late = (typical - lengths[index]).clip(0)
        yield Lateness(
            file=file,
            group=name,
            members=files,
            peer=waits.peer,
            lost=np.minimum(np.bincount(step, late, count), less[index]),
            lost_after_start=np.minimum(np.bincount(step[1:], late[1:], count), less[index]),
            waited=waits.more[index],
            step_us=waits.step_us,
        )


def lateness(files: list[Summary], steps: list[int]) -> list[Lateness]:
    """For each rank that shares collectives with another, the group that it delays most."""
    worst: dict[Summary, Lateness] = {}
    lost: dict[Summary, float] = defaultdict(lambda: -1.0)
    known: dict[tuple[Summary, ...], _Waits] = {}
    for name, members in _meetings(files, steps):
        member_files = tuple(member.file for member in members)
        waits = known[member_files] = known.get(member_files) or _waits(list(member_files), steps)
        if all(
            limit <= lost[file] for file, limit in zip(member_files, waits.less_in_all, strict=True)
        ):
            continue
        for late in _in_group(name, members, waits):
            if (total := float(late.lost.sum())) > lost[late.file]:
                worst[late.file], lost[late.file] = late, total
    return [worst[file] for file in files if file in worst]


def stage_lateness(files: list[Summary], steps: list[int]) -> list[Lateness]:
    """For each rank of a pipeline, what the other stages lose to it. Empty for any other job."""
    splits = {
        file: split
        for file in (files if _is_pipeline(files) else ())
        if (split := _vitals(file).breakdown) and file.calls.mask("op", PAIRWISE.__contains__).any()
    }
    if len(splits) < 2:
        return []
    stages, middle = list(splits), len(splits) // 2
    pace = np.stack([_in_steps(_vitals(file), splits[file].step_us, steps) for file in stages])
    wait = np.zeros_like(pace)
    for position, file in enumerate(stages):
        if waited := splits[file].parts.get("communication"):
            wait[position] = _in_steps(_vitals(file), waited, steps)
    work = pace - wait
    works_more = work - np.sort(work, axis=0)[-1 - middle]
    lost = np.minimum(works_more, np.sort(wait, axis=0)[middle] - wait).clip(0)
    peer = stages[int(wait.sum(axis=1).argsort(kind="stable")[middle])]
    lost[[not _is_evidently_slower(splits[file], splits[peer]) for file in stages]] = 0
    more, step_us = wait - wait.min(axis=0), pace[stages.index(peer)]
    return [
        Lateness(file, None, stages, peer, lost[i], lost[i], more[i], step_us, is_stage=True)
        for i, file in enumerate(stages)
    ]


def _is_evidently_slower(stage: Breakdown, peer: Breakdown) -> bool:
    """Whether it has more recorded work, or keeps its peer waiting for messages.

    Time in which nothing is recorded proves nothing by itself, as it may be a wait too.
    """

    def recorded(split: Breakdown) -> float:
        labelled = sum(split.names.get("unrecorded", {}).values())
        return split.mean(*WORK_PARTS) - split.mean("unrecorded") + labelled

    def in_messages(split: Breakdown) -> float:
        return sum(split.names.get("communication", {}).get(op, 0) for op in PAIRWISE)

    evidence = max(recorded(stage) - recorded(peer), in_messages(peer) - in_messages(stage))
    return evidence >= _EVIDENT_SHARE * peer.mean()


def is_late(rank: Lateness, share: float, least: float) -> bool:
    """Whether it is late in most steps, and still in half if each step it waits cancels one."""
    notable = np.maximum(share * rank.step_us, least)
    lost = rank.lost if len(rank.lost) > 1 else rank.lost_after_start
    in_step = lost >= notable
    late, waiting = int(in_step.sum()), int((~in_step & (rank.waited >= notable)).sum())
    half = len(lost) / 2
    return late > half and late - waiting >= half
