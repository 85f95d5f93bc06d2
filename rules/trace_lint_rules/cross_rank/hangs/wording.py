"""The phrases that the rules about hangs share."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from trace_lint import Problem, Run, Wait
from trace_lint.text import duration, listing
from trace_lint_rules.cross_rank.hangs.dump_state import dump_files
from trace_lint_rules.cross_rank.hangs.job_state import UNKNOWN_NUMBER, JobState, Launch
from trace_lint_rules.cross_rank.hangs.sequence_alignment import Mismatch
from trace_lint_rules.cross_rank.hangs.waits import BlockedCall, WaitGraph, reach

#: Up to this many waits at one distance from the fault are told one by one.
_SEPARATE = 4


def left_no_dump(run: Run, ranks: Collection[int]) -> str:
    """What to say of ranks for which no dump was read. There may be a damaged one."""
    is_damaged = any(file.rank in ranks for file in dump_files(run))
    return "left no readable dump" if is_damaged else "left no dump"


def name_launch(job: JobState, rank: int, launch: Launch, signature: str = "") -> str:
    """``all_reduce #12 of group 3 (tp)``, or ``recv from rank 2 in the default group``."""
    group, op = job.name_group(launch.group), signature or launch.op
    if launch.seq == UNKNOWN_NUMBER and launch.line:
        return f"{op} in {group}" if launch.arguments else "the call that timed out"
    if launch.seq is not None:
        return f"{op} #{launch.seq} of {group}"
    parts = []
    for transfer in launch.transfers:
        verb, toward = ("send", "to") if transfer.sends else ("recv", "from")
        peer = job.peer(rank, launch.group, transfer)
        parts.append(verb if peer is None else f"{verb} {toward} rank {peer}")
    return f"{listing(dict.fromkeys(parts)) or launch.op} in {group}"


def name_blocked(job: JobState, blocked: BlockedCall) -> str:
    return name_launch(job, blocked.ranks[0], blocked.launch)


def name_with_site(job: JobState, rank: int, launch: Launch) -> str:
    return name_launch(job, rank, launch) + (f", called at {launch.site}" if launch.site else "")


def how_long(job: JobState, ranks: Iterable[int]) -> str | None:
    """How long these ranks waited, or why it matters that the files do not say."""
    launches = [launch for rank in ranks if (launch := job.ranks[rank].current)]
    longest = max(launches, key=lambda launch: launch.waited or 0)
    if longest.waited:
        until = "the abort" if longest.timed_out else "the dump"
        return f"the wait lasted {duration(longest.waited)} until {until}"
    if job.out_of_step:
        return "other ranks went on while the dumps were taken, so dump again to be sure"
    return None


def sentences(*parts: str | None) -> str:
    first, *others = list(filter(None, parts)) or [""]
    for part in others:
        # A quotation may end its sentence.
        first += (" " if first.endswith('."') else ". ") + part[0].upper() + part[1:]
    return first


def chain(
    waits: WaitGraph,
    first: Iterable[BlockedCall],
    ends: Collection[int] = (),
    mismatch: Mismatch | None = None,
) -> list[Wait]:
    """Who waits for whom, from these calls outwards. Alike waits at one distance are one row."""
    job = waits.job
    distances = reach(
        first, lambda blocked: () if blocked.ranks[0] in ends else waits.behind(blocked)
    )
    distances = {
        blocked: distance for blocked, distance in distances.items() if blocked.ranks[0] not in ends
    }
    of_rank = {rank: distance for blocked, distance in distances.items() for rank in blocked.ranks}
    of_rank |= dict.fromkeys(ends, -1)
    crowded = {
        distance for distance, count in Counter(distances.values()).items() if count > _SEPARATE
    }
    alike: dict[tuple[int, str, str, BlockedCall | None], list[BlockedCall]] = defaultdict(list)
    rows: list[Wait] = []
    for blocked, distance in distances.items():
        if mismatch and _is_at(blocked.launch, mismatch):
            rows += _sides(job, blocked, mismatch)
            continue
        description = job.descriptions.get(blocked.launch.group, "")
        for part in _by_operation(job, blocked):
            alone = None if distance in crowded else part
            alike[distance, part.launch.op, description, alone].append(part)
    for (distance, op, _, _), blocked_calls in alike.items():
        lacked = {rank for blocked in blocked_calls for rank in blocked.lacks}
        nearer = {rank for rank in lacked if of_rank.get(rank, distance) < distance}
        what = name_blocked(job, blocked_calls[0])
        if len(blocked_calls) > 1:
            groups = list(dict.fromkeys(blocked.launch.group for blocked in blocked_calls))
            several = f"{len(groups):,} groups" + job.describe(groups[0])
            what = f"{op} in {several if len(groups) > 1 else job.name_group(groups[0])}"
        ranks = sorted(rank for blocked in blocked_calls for rank in blocked.ranks)
        rows.append(
            Wait(ranks=ranks, awaited=sorted(nearer or lacked), call=what, hops=distance + 1)
        )
    return sorted(rows, key=lambda row: (row.hops, -len(row.ranks), row.ranks))


def _by_operation(job: JobState, blocked: BlockedCall) -> list[BlockedCall]:
    """Ranks that are blocked at one number of a group need not have called the same operation."""
    parts: dict[str, BlockedCall] = {}
    for rank in blocked.ranks:
        current = job.ranks[rank].current
        differs = current and current.arguments and current.op != blocked.launch.op
        launch = current if current and differs else blocked.launch
        parts.setdefault(launch.op, BlockedCall(launch, lacks=blocked.lacks)).ranks.append(rank)
    return list(parts.values())


def _is_at(launch: Launch, mismatch: Mismatch) -> bool:
    """Whether the ranks of a mismatch made different calls, and this is one of them."""
    is_there = launch.group == mismatch.group and launch.seq == mismatch.seq
    return is_there and not mismatch.splits


def _sides(job: JobState, blocked: BlockedCall, mismatch: Mismatch) -> Iterator[Wait]:
    """Each side of a mismatch in the call that it made. The others wait for the culprits."""
    unplaced, culprits = set(blocked.ranks), set(mismatch.culprits)
    awaited = sorted(blocked.lacks | culprits)
    for variant in mismatch.variants:
        launch = mismatch.launches[variant.ranks[0]]
        if launch.arguments and (ranks := sorted(unplaced.intersection(variant.ranks))):
            unplaced.difference_update(ranks)
            call = name_launch(job, ranks[0], launch, launch.arguments.signature)
            if culprits and culprits.isdisjoint(ranks):
                yield Wait(ranks=ranks, awaited=awaited, call=call, hops=1)
            else:
                yield Wait(ranks=ranks, awaited=sorted(blocked.lacks), call=call, hops=0)
    if unplaced:
        unknown = Launch(group=mismatch.group, seq=mismatch.seq, arguments=None)
        call = name_launch(job, min(unplaced), unknown)
        yield Wait(ranks=sorted(unplaced), awaited=awaited, call=call, hops=1)


def locate(problem: Problem, job: JobState, rank: int, launch: Launch | None) -> Problem:
    """Point at a rank's launch, and list the culprits and all who wait as the problem's ranks."""
    problem.at = job.ranks[rank].file
    involved = (other for wait in problem.waits for other in (*wait.ranks, *wait.awaited))
    problem.ranks = sorted({rank, *problem.culprits, *(problem.ranks or ()), *involved})
    if launch:
        problem.record, problem.line = launch.record, launch.line
    return problem
