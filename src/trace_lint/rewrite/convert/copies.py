"""Fills in the ranks that were not recorded with copies of ranks in the same role.

Ranks are laid out as a mesh: a rank's number has a digit for each axis, and a group along an axis
has evenly spaced members. The members of a group make the same calls, so ranks that differ only
along such axes have one role. Those that send to each other, as a pipeline's stages do, do not.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

from msgspec.structs import replace

from trace_lint.errors import TraceLintError
from trace_lint.rewrite.convert.plan import Comm, Conversion
from trace_lint.text import name_ranks
from trace_lint.toolkit import p2p
from trace_lint.toolkit.operations import P2P

Members = tuple[int, ...]


class _Role:
    """A recorded rank, and the digits in which the ranks of its role may differ from it."""

    def __init__(self, rank: int, comms: Sequence[Comm], world: int, stated: set[Members]) -> None:
        self.rank = rank
        peers = {end for c in comms if c.op in P2P for end in (c.source, c.destination)} - {rank}
        groups = {tuple(sorted(c.members or ())) for c in comms if c.op not in P2P}
        groups = {members for members in groups if len(members) > 1}
        # Ranks in any roles can meet in the world group, so it counts only if it is the sole one,
        # or if the user has stated that the smaller ones recur throughout.
        smaller = [members for members in groups if len(members) < world]
        if not all(_recurs(members, stated, world) for members in smaller):
            groups = set(smaller)
        axes = [_axis(members, world) for members in groups if peers.isdisjoint(members)]
        spans = [axis for axis in axes if axis]
        places = sorted({place for span in spans for place in span})
        is_mesh = all(high % low == 0 for low, high in pairwise(places))
        #: The place value and the base of each digit.
        self.digits = [
            (low, high // low)
            for low, high in pairwise(places)
            if is_mesh and any(first <= low and high <= last for first, last in spans)
        ]

    def has(self, rank: int) -> bool:
        return self.moved(self.rank, to=rank) == rank

    def moved(self, rank: int, to: int) -> int:
        """The rank that is to ``to`` what this one is to the recorded rank."""
        for place, base in self.digits:
            digit = rank // place % base
            rank += ((digit + to // place - self.rank // place) % base - digit) * place
        return rank


def _axis(members: Members, world: int) -> tuple[int, int] | None:
    """A group's stride and its stride times its size, if groups like it cover the job exactly."""
    stride = members[1] - members[0]
    span = stride * len(members)
    is_even = members == tuple(range(members[0], members[0] + span, stride))
    return (stride, span) if is_even and world % span == 0 and members[0] % span < stride else None


def _recurs(members: Members, stated: set[Members], world: int) -> bool:
    axis = _axis(members, world)
    alike = sum(len(other) > 1 and _axis(other, world) == axis for other in stated | {members})
    return axis is not None and alike * len(members) == world


def fill_ranks(plan: Conversion, stated: Collection[Members]) -> None:
    world = plan.run.world_size
    if not world:
        raise TraceLintError("no trace gives the world size, so there are no ranks to fill in")
    absent = [rank for rank in range(world) if rank not in plan.comms]
    if not absent:
        return
    called = {rank: [c for c in comms if not c.replayed] for rank, comms in plan.comms.items()}
    _refuse_unknowns(called)
    roles = [_Role(rank, comms, world, set(stated)) for rank, comms in called.items()]
    alike = {rank: [role for role in roles if role.has(rank)] for rank in absent}
    if unmatched := [rank for rank in absent if not alike[rank]]:
        raise TraceLintError(
            f"the groups do not show {name_ranks(unmatched)} to have the role of a recorded rank:"
            f" record rank {unmatched[0]} too, and one rank of every pipeline stage"
        )
    names = {tuple(sorted(group.members)): name for name, group in plan.run.groups.items()}
    for rank in absent:
        role = alike[rank][rank % len(alike[rank])]
        plan.copies[rank] = role.rank
        plan.comms[rank] = _copies(plan.comms[role.rank], role, rank, names)
    plan.comms = dict(sorted(plan.comms.items()))
    _refuse_disagreement(plan)


def _refuse_unknowns(called: dict[int, list[Comm]]) -> None:
    for rank, comms in called.items():
        for comm in comms:
            if comm.op in P2P and "peer" in comm.unknowns:
                raise TraceLintError(
                    f"the peer of a {comm.op} of rank {rank} is not known, so neither is that"
                    " rank's role: convert its host ET too, or record every rank"
                )
            if comm.op not in P2P and comm.members is None:
                how = "as in `--group all`"
                if comm.group_size:
                    how = f"which must list {comm.group_size:,} ranks, as its group has that many"
                raise TraceLintError(
                    f"the capture does not say which ranks take part in rank {rank}'s {comm.op}, so"
                    f" its role is not known: state them with `--group`, {how}"
                )


def _copies(comms: Iterable[Comm], role: _Role, rank: int, names: dict[Members, str]) -> list[Comm]:
    groups: dict[tuple[str | None, Members], tuple[str | None, Members]] = {}
    copies = []
    for comm in comms:
        copy = replace(comm)
        if comm.members is not None:
            name, members = key = comm.group, tuple(comm.members)
            if key not in groups:
                moved = tuple(sorted(role.moved(member, rank) for member in members))
                if name and set(moved) != set(members):
                    name = names.get(moved, f"{name}@{moved[0]}")
                groups[key] = name, moved
            copy.group, copy.members = groups[key]
        if comm.source is not None and comm.destination is not None:
            copy.source = role.moved(comm.source, rank)
            copy.destination = role.moved(comm.destination, rank)
        copies.append(copy)
    return copies


def _refuse_disagreement(plan: Conversion) -> None:
    """With the copies, all members of a group must make the same calls, and peers must answer."""
    calls: dict[frozenset[int], dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    links = set()
    for rank, comms in plan.comms.items():
        for comm in (comm for comm in comms if not comm.replayed):
            if comm.op in P2P:
                links.add((comm.op, (comm.source, comm.destination)))
            else:
                calls[frozenset(comm.members or ())][rank].append(comm.op)
    for members, by_rank in calls.items():
        recorded = {rank: ops for rank, ops in by_rank.items() if rank not in plan.copies}
        if _differ(recorded.values()):
            raise TraceLintError(
                f"{name_ranks(recorded)} make different calls among {name_ranks(members)}, so"
                " copies cannot match them all: check `--group`, or convert only one of them"
            )
    odd = [
        members
        for members, by_rank in calls.items()
        if by_rank.keys() != members or _differ(by_rank.values())
    ]
    odd += [frozenset(e for e in ends if e is not None) for _, ends in p2p.unmatched(links)]
    if ranks := next((ranks for ranks in odd if not ranks.isdisjoint(plan.copies)), None):
        raise TraceLintError(
            f"with copies, {name_ranks(ranks)} would not make matching calls, so their roles"
            f" differ: record {name_ranks(ranks & plan.copies.keys())} too"
        )


def _differ(sequences: Iterable[list[str]]) -> bool:
    """Whether ranks call different operations. One recording can end before another."""
    return any(len(set(ops)) > 1 for ops in zip(*sequences, strict=False))
