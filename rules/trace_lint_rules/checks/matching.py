"""Lines up the collectives that the members of each process group issued."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trace_lint import Run, Summary
from trace_lint.model.arrays import np
from trace_lint.model.collectives import CommNode
from trace_lint.model.names import P2P
from trace_lint.model.table import ABSENT, rows_by_kind

#: Windows that open at different points miss at most this many collectives. The bound keeps the
#: search for the shift quick.
_LONGEST_SHIFT = 2000
#: Clocks of different hosts that are kept in step agree to about a millisecond.
_CLOCK_TOLERANCE = 1_000_000
#: Every member gives these the same size. Rooted operations, all-to-all and the list forms may
#: differ from rank to rank.
_EVEN = ("all_reduce", "broadcast", "reduce")
_UNEVEN_IN_GRAPHS = ("all_to_all", "gather", "scatter", "barrier")
DEFAULT_GROUP = "0"


class Item(NamedTuple):
    """A collective, with only what every member of its group must agree on."""

    op: str
    size: str | None = None
    dtype: str | None = None

    def __str__(self) -> str:
        size = f" of {self.size}" if self.size else ""
        dtype = f" ({self.dtype})" if self.dtype else ""
        return self.op + size + dtype


class Member(NamedTuple):
    """One rank's collectives in one group."""

    file: Summary
    items: tuple[Item, ...]
    #: The event index or node id of each.
    records: Sequence[int]
    #: Whether its start and its end are known to be the same as the other members'.
    fixed_start: bool
    fixed_end: bool
    #: The sequence number and the time of its first collective, where they are recorded.
    first_seq: int | None = None
    first_time: int | None = None


def is_graph(file: Summary) -> bool:
    return file.kind in ("chakra", "chakra-json")


def record_in(file: Summary, number: int) -> str:
    return f"event {number}" if file.kind == "kineto" else f"node {number}"


def witnesses(run: Run) -> list[Summary]:
    """A file for each rank, all of the stage that best shows groups and order."""
    options = []
    for stage in ("kineto", "host", "linked", "chakra"):
        found = (process.at(stage) for process in run.ranks.values())
        files = [file for file in found if file and not file.lost_records and file.has_work]
        if len(files) > 1 and any(f.comm_nodes or f.calls.mask("group").any() for f in files):
            options.append(files)
    return max(options, key=len, default=[])


def common_steps(files: list[Summary]) -> set[int] | None:
    """The steps that every file has, or None if one's markers are not all there."""
    repairs = ("missing-profiler-steps", "orphaned-subtree")
    if any(not f.steps or f.orphans or any(map(f.was_repaired, repairs)) for f in files):
        return None
    return set.intersection(*({step.number for step in file.steps} for file in files))


def _item(op: str, name: str, elements: int | None, dtype: str | None) -> Item:
    # The forms that take one tensor, such as _allgather_base, are even too.
    if op in ("barrier", "all_to_all") or not (op in _EVEN or "base" in name):
        return Item(op)
    return Item(op, None if elements is None else f"{elements:,} elements", dtype)


class _Calls:
    """The collectives in a Kineto, host or linked file, by group."""

    def __init__(self, file: Summary) -> None:
        self.file = file
        shared = file.calls.mask("group") & (file.calls.numbers("group_size") != 1)
        calls = file.calls.where(shared & file.calls.mask("op", lambda op: op not in P2P))
        groups, group = calls.kinds("group")
        rows = rows_by_kind(group, len(groups))
        self.by_group = {name: own for (name,), own in zip(groups, rows, strict=True)}
        kinds, kind = calls.kinds("op", "name", "in_elements", "dtype")
        self._items = [_item(*each) for each in kinds]
        fields = (calls.numbers(field, ABSENT) for field in ("record", "step", "seq", "ts"))
        self._columns = np.array([kind, *fields])

    def member(self, group: str, steps: set[int] | None) -> Member:
        columns = self._columns[:, self.by_group.get(group, [])]
        if steps is not None:
            columns = columns[:, [step in steps for step in columns[2].tolist()]]
        kind, records, _, seqs, times = columns
        first_seq, first_time = (_first(values[:1].tolist()) for values in (seqs, times))
        return Member(
            self.file,
            items=tuple(map(self._items.__getitem__, kind.tolist())),
            records=records,
            fixed_start=steps is not None and self.file.steps[0].number not in steps,
            fixed_end=steps is not None,
            first_seq=first_seq,
            first_time=first_time,
        )


def _first(numbers: list[int]) -> int | None:
    return numbers[0] if numbers and numbers[0] != ABSENT else None


class _Nodes:
    """The collectives in a Chakra graph, by group."""

    def __init__(self, file: Summary) -> None:
        self.file = file
        # A generated graph without groups means all ranks; a converted one has lost the name.
        self._generated = not file.lineage
        default = DEFAULT_GROUP if self._generated else None
        self.by_group: dict[str, dict[int, CommNode]] = defaultdict(dict)
        for node in file.comm_nodes:
            if (group := node.group or default) and node.op not in P2P and not node.is_cpu:
                self.by_group[group][node.id] = node

    def member(self, group: str, steps: set[int] | None) -> Member:
        nodes = sorted(self.by_group.get(group, {}).values(), key=self._order)
        return Member(
            self.file,
            items=tuple(map(self._item, nodes)),
            records=[node.id for node in nodes],
            fixed_start=self._generated,
            fixed_end=True,
        )

    def _order(self, node: CommNode) -> tuple[float, int]:
        """A converter numbers nodes in the order of the recording. A generator need not."""
        return node.ready if self._generated else 0, node.id

    @staticmethod
    def _item(node: CommNode) -> Item:
        if node.op in _UNEVEN_IN_GRAPHS or node.size is None:
            return Item(node.op)
        return Item(node.op, f"{node.size:,} bytes")


def members_by_group(run: Run, files: list[Summary]) -> Iterator[tuple[str, list[Member] | None]]:
    """Each group's members that have a file, or None if they share no step."""
    issued = {file: _Nodes(file) if is_graph(file) else _Calls(file) for file in files}
    users: dict[str, list[Summary]] = defaultdict(list)
    for file in files:
        for name in issued[file].by_group:
            users[name].append(file)
    by_rank = {file.rank: file for file in files}
    listings = {file: {group.name: group for group in reversed(file.groups)} for file in files}
    for name, using in users.items():
        listed = run.groups[name].members if name in run.groups else []
        members = [by_rank[rank] for rank in listed if rank in by_rank]
        present = files if name == DEFAULT_GROUP else dict.fromkeys([*members, *using])
        if name == DEFAULT_GROUP and is_graph(files[0]) and (meant := _in_group_file(run, name)):
            present = [file for file in files if file.rank in meant or file in using]
        # Ranks that give one name to groups with different members are in different groups.
        circles: dict[tuple[int, ...], list[Summary]] = defaultdict(list)
        for file in present:
            own = listings[file].get(name)
            circles[tuple(own.ranks) if own else ()].append(file)
        for circle in (circle for circle in circles.values() if len(circle) > 1):
            steps = common_steps(circle)
            if steps == set():
                yield name, None
            else:
                yield name, [issued[file].member(name, steps) for file in circle]


def _in_group_file(run: Run, name: str) -> set[int]:
    """The ranks that the graphs' group file gives a group. Even group 0 may be only some there."""
    listed = run.comm_groups.groups if run.comm_groups else []
    return {rank for group in listed if group.name == name for rank in group.ranks}


def _may_start_later(late: Member, early: Member) -> bool:
    """Whether ``late`` can have missed the first collectives of ``early`` by not yet recording."""
    if late.fixed_start or (not late.items and late.fixed_end):
        return False
    if late.first_seq is not None and early.first_seq is not None:
        return late.first_seq > early.first_seq
    if early.first_time is not None and late.file.first_operator is not None:
        recording = late.file.base_time + late.file.first_operator
        return early.file.base_time + early.first_time < recording + _CLOCK_TOLERANCE
    return True


def _agree_when_shifted(late: Member, early: Member) -> bool:
    """Whether ``late`` has the collectives of ``early``, less some that it can have missed."""
    longest = min(len(early.items), _LONGEST_SHIFT) if _may_start_later(late, early) else 0
    shortest = min(len(late.items), len(early.items))
    for shift in range(longest + 1):
        rest = len(early.items) - shift
        if rest != len(late.items) and late.fixed_end:
            continue
        shared = min(rest, len(late.items))
        # A shift that leaves only half to compare would explain any difference.
        if shift and 2 * shared <= shortest:
            return False
        if early.items[shift : shift + shared] == late.items[:shared]:
            return True
    return False


def first_difference(a: Member, b: Member) -> int | None:
    """Where two members part, or None if their windows' edges account for the difference."""
    if _agree_when_shifted(a, b) or _agree_when_shifted(b, a):
        return None
    pairs = enumerate(zip(a.items, b.items, strict=False))
    return next((at for at, (x, y) in pairs if x != y), min(len(a.items), len(b.items)))
