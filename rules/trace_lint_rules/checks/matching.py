"""Finds the same collective on different ranks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from trace_lint import Run, Summary
from trace_lint.model.collectives import Call
from trace_lint.model.names import P2P

_LONGEST_SHIFT = 2000
_CLOCK_TOLERANCE = 1_000_000


class Item(NamedTuple):
    """A collective, with only what every member of its group must agree on."""

    op: str
    size: str | None
    dtype: str | None

    def __str__(self) -> str:
        return (
            self.op
            + (f" of {self.size}" if self.size else "")
            + (f" ({self.dtype})" if self.dtype else "")
        )


class Member(NamedTuple):
    """One rank's collectives in one group."""

    file: Summary
    items: tuple[Item, ...]
    records: list[str]
    first: Call | None
    #: Whether its start and its end are known to be the same as the other members'.
    fixed_start: bool
    fixed_end: bool


def _item(call: Call) -> Item:
    # Rooted operations, all-to-all and the list forms may differ in size from rank to rank.
    even = call.op in ("all_reduce", "broadcast", "reduce") or "base" in call.name
    if call.op in ("barrier", "all_to_all") or not even:
        return Item(call.op, None, None)
    return Item(
        call.op, None if call.in_elements is None else f"{call.in_elements:,} elements", call.dtype
    )


def witnesses(run: Run) -> list[Summary]:
    """A file for each rank, all of the stage that best shows groups and order."""
    options = []
    for stage in ("kineto", "host", "linked", "chakra"):
        files = [
            f
            for p in run.ranks.values()
            if (f := p.at(stage)) and not f.lost_records and f.has_work
        ]
        named = any(call.group for file in files for call in file.calls)
        if len(files) > 1 and (named or any(file.comm_nodes for file in files)):
            options.append(files)
    return max(options, key=len, default=[])


def common_steps(files: list[Summary]) -> set[int] | None:
    """The steps that every file has, or None if one's markers are not all there."""
    repairs = ("missing-profiler-steps", "orphaned-subtree")
    if any(not f.steps or f.orphans or any(map(f.was_repaired, repairs)) for f in files):
        return None
    return set.intersection(*({step.number for step in file.steps} for file in files))


def members_by_group(run: Run, files: list[Summary]) -> Iterator[tuple[str, list[Member] | None]]:
    """Each group's members that have a file, or None if they share no step."""
    used: dict[str, dict[Summary, list[int]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        for at, call in enumerate(file.calls):
            if call.group and call.op not in P2P and call.group_size != 1:
                used[call.group][file].append(at)
        # A generated graph without groups means all ranks; a converted one has lost the name.
        default = None if file.lineage else "0"
        for at, node in enumerate(file.comm_nodes):
            if (group := node.group or default) and node.op not in P2P and not node.is_cpu:
                used[group][file].append(at)
    by_rank = {file.rank: file for file in files}
    for name, users in used.items():
        listed = run.groups.get(name)
        if name == "0":
            present = files
        else:
            ranks = listed.members if listed else []
            present = list({**dict.fromkeys(by_rank[r] for r in ranks if r in by_rank), **users})
        for circle in _circles(name, present):
            if circle[0].kind.startswith("chakra"):
                yield name, [_graph_member(file, users.get(file, [])) for file in circle]
            elif (steps := common_steps(circle)) == set():
                yield name, None
            else:
                yield name, [_call_member(file, users.get(file, []), steps) for file in circle]


def _circles(name: str, files: list[Summary]) -> list[list[Summary]]:
    """Ranks that give one name to groups with different members are in different groups."""
    circles: dict[object, list[Summary]] = defaultdict(list)
    for file in files:
        own = next((group for group in file.groups if group.name == name), None)
        circles[tuple(own.ranks) if own else ()].append(file)
    return [circle for circle in circles.values() if len(circle) > 1]


def _call_member(file: Summary, chosen: list[int], steps: set[int] | None) -> Member:
    calls = [c for c in (file.calls[at] for at in chosen) if steps is None or c.step in steps]
    noun = "event" if file.kind == "kineto" else "node"
    earlier = bool(steps) and file.steps[0].number not in (steps or ())
    return Member(
        file,
        tuple(map(_item, calls)),
        [f"{noun} {call.record}" for call in calls],
        calls[0] if calls else None,
        fixed_start=earlier,
        fixed_end=steps is not None,
    )


def _graph_member(file: Summary, chosen: list[int]) -> Member:
    nodes = [file.comm_nodes[at] for at in chosen]
    nodes = list({node.id: node for node in nodes}.values())
    nodes.sort(key=lambda node: (0 if file.lineage else node.ready, node.id))
    uneven = ("all_to_all", "gather", "scatter", "barrier")
    items = tuple(
        Item(n.op, None if n.op in uneven or n.size is None else f"{n.size:,} bytes", None)
        for n in nodes
    )
    return Member(file, items, [f"node {node.id}" for node in nodes], None, not file.lineage, True)


def _may_start_later(late: Member, early: Member) -> bool:
    """Whether ``late`` can have missed the first collectives of ``early`` by not yet recording."""
    if late.fixed_start or (not late.items and late.fixed_end):
        return False
    if late.first and early.first and late.first.seq is not None and early.first.seq is not None:
        return late.first.seq > early.first.seq
    if early.first and early.first.ts is not None and late.file.first_operator is not None:
        recording = late.file.base_time + late.file.first_operator
        return early.file.base_time + early.first.ts < recording + _CLOCK_TOLERANCE
    return True


def first_difference(a: Member, b: Member) -> int | None:
    """Where two members part, or None if their windows' edges account for the difference."""
    for late, early in ((a, b), (b, a)):
        shifts = min(len(early.items), _LONGEST_SHIFT) if _may_start_later(late, early) else 0
        for shift in range(shifts + 1):
            rest = len(early.items) - shift
            shared = min(rest, len(late.items))
            if rest != len(late.items) and late.fixed_end:
                continue
            if shift and 2 * shared <= min(len(a.items), len(b.items)):
                break
            if early.items[shift : shift + shared] == late.items[:shared]:
                return None
    pairs = enumerate(zip(a.items, b.items, strict=False))
    return next((at for at, (x, y) in pairs if x != y), min(len(a.items), len(b.items)))


Occurrence = tuple[str | None, int | None, str, int]


def occurrences(file: Summary) -> dict[Occurrence, tuple[Call, int, int]]:
    """Each collective that ran, by group, step, operation and ordinal: its call, start and end."""
    spans = {k.call: (k.ts, k.ts + k.dur) for k in file.kernels if k.call is not None}
    seen: Counter[tuple[str | None, int | None, str]] = Counter()
    found = {}
    for at, call in enumerate(file.calls):
        kind = call.group, call.step, call.op
        seen[kind] += 1
        if at in spans:
            found[(*kind, seen[kind])] = call, *spans[at]
    return found
