"""Reads, from traces or graphs, the collectives that each member of each group issued."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any

import msgspec
from msgspec.structs import replace

from trace_lint import CommNode, Run, Summary
from trace_lint.toolkit import devices
from trace_lint.toolkit.arrays import ABSENT, Ints, np, sorted_by_kind
from trace_lint.toolkit.operations import DEFAULT_GROUP, P2P, PAIRWISE
from trace_lint_rules.cross_rank import agreement
from trace_lint_rules.cross_rank.agreement import Signature
from trace_lint_rules.cross_rank.comparable_files import common_steps, is_graph, record_in
from trace_lint_rules.cross_rank.timelines import CallTimes


class MemberCalls(msgspec.Struct, frozen=True, eq=False):
    """One rank's collectives in one group."""

    file: Summary
    signatures: tuple[Signature, ...]
    #: The event index or node id of each.
    records: Sequence[int] | Ints
    #: Whether its start and its end are known to be the same as the other members'.
    fixed_start: bool
    fixed_end: bool
    #: The step of each, if all members have markers.
    steps: tuple[int, ...] = ()
    #: False if the members have step markers, but no step in common.
    shares_window: bool = True
    #: Whether its library runs the calls on host threads.
    on_threads: bool = False
    #: Whether the rank also made calls whose group is unknown, and may be this one.
    partial: bool = False
    #: The sequence number of each, or -1, and the time of the first.
    seqs: Sequence[int] | Ints = ()
    first_time: int | None = None
    #: If some member has no step markers: the row of each among the file's calls, and their times.
    rows: Sequence[int] | Ints = ()
    times: Callable[[], CallTimes] | None = None

    @property
    def rank(self) -> int:
        return self.file.rank or 0

    def record_at(self, position: int) -> str:
        """Where its collective at this position is recorded, or its last if it has fewer."""
        return record_in(self.file, self.records[min(position, len(self.records) - 1)])

    @property
    def keeps_to_steps(self) -> bool:
        """Whether each step must hold the same collectives.

        gloo pairs whatever comes next, so after a skipped call only the steps show a fault.
        """
        return self.on_threads and self.fixed_end

    @property
    def first_seq(self) -> int | None:
        return int(self.seqs[0]) if len(self.seqs) and self.seqs[0] >= 0 else None

    @property
    def is_numbered(self) -> bool:
        """Whether its numbers count only this group's collectives. A batch's calls share one."""
        return self.first_seq is not None and set(np.diff(self.seqs).tolist()) <= {0, 1}

    def from_number(self, seq: int) -> MemberCalls:
        start = int(np.searchsorted(self.seqs, seq))
        return replace(
            self,
            signatures=self.signatures[start:],
            records=self.records[start:],
            seqs=self.seqs[start:],
            steps=(),
            on_threads=False,
            fixed_start=True,
            fixed_end=False,
        )


def are_alike(members: list[MemberCalls]) -> bool:
    """Whether all issued the same collectives in the same steps, so that no search is needed."""
    first = members[0]
    return all(
        member.signatures == first.signatures and member.steps == first.steps for member in members
    )


def is_conclusive(members: list[MemberCalls]) -> bool:
    """Whether a difference is a fault. A call that seems missing may be one of unknown group."""
    if not any(member.partial for member in members):
        return True
    outlines = {
        (tuple(signature.op for signature in member.signatures), member.steps) for member in members
    }
    return len(outlines) == 1


def _without_private_shapes(members: list[MemberCalls]) -> list[MemberCalls]:
    """Drop the shapes of any size for which the ranks have no shape in common.

    A shape tells collectives of one size apart, but ranks may also lay out one tensor differently.
    """
    if are_alike(members):
        return members
    kinds = [set(member.signatures) for member in members]
    if all(kind == kinds[0] for kind in kinds):
        return members
    shapes = [{(signature.size, signature.shape) for signature in kind} for kind in kinds]
    agreed = {size for size, _ in set.intersection(*shapes)}
    plain = {i: i if i.size in agreed else i._replace(shape=None) for i in set.union(*kinds)}
    return [
        replace(member, signatures=tuple(map(plain.__getitem__, member.signatures)))
        for member in members
    ]


def _is_torch_backend(backend: str | None) -> bool:
    """Whether torch issues its calls. A library called directly keeps an order of its own."""
    library = devices.table().library(backend)
    return library is None or bool(library.backends)


def _decoded(values: list[Any], positions: Ints) -> tuple[Any, ...]:
    """The value at each position. Equal entries are one object, which saves memory."""
    return tuple(map(values.__getitem__, positions.tolist()))


class _TraceCollectives:
    """The collectives in a Kineto, host or linked file, by group."""

    def __init__(self, file: Summary, signature_of: Callable[[tuple[Any, ...]], Signature]) -> None:
        self.file, calls = file, file.calls
        collective = calls.mask("op", lambda op: op not in PAIRWISE)
        collective &= calls.mask("backend", _is_torch_backend) & (calls.numbers("group_size") != 1)
        threaded, named = (
            calls.mask("backend", devices.table().runs_on_threads),
            calls.mask("group"),
        )
        # No rank can tell the group of a monitored barrier, so all leave it out alike.
        on_workers = calls.mask("name", lambda name: "monitored" not in name)
        self._unnamed_steps = set(
            calls.numbers("step")[collective & threaded & on_workers & ~named].tolist()
        )
        rows = (collective & named).nonzero()[0]
        calls = calls.where(collective & named)
        groups, group = calls.kinds("group")
        # Every column is sorted by group, so that a group's calls are a slice of it.
        order, spans = sorted_by_kind(group)
        self.by_group = {name: span for (name,), span in zip(groups, spans, strict=True)}
        kinds, kind = calls.kinds(*agreement.CALL_FIELDS)
        self._signatures = _decoded(list(map(signature_of, kinds)), kind[order])
        numbers, step = calls.coded("step")
        self._steps = _decoded([-1 if n is None else n for n in numbers], step[order])
        self._rows = rows[order]
        self._threaded = threaded[self._rows].tobytes()
        self._records, self._seqs = calls.numbers("record")[order], calls.numbers("seq")[order]
        self._times = calls.numbers("ts", ABSENT)[order]

    @functools.cached_property
    def _call_times(self) -> Callable[[], CallTimes]:
        return functools.cache(functools.partial(CallTimes, self.file))

    def member(self, group: str, steps: set[int] | None) -> MemberCalls:
        span = self.by_group.get(group, slice(0))
        signatures, call_steps = self._signatures[span], self._steps[span] if steps else ()
        threaded, times = self._threaded[span], self._times[span]
        records, seqs = self._records[span], self._seqs[span]
        if steps and not steps.issuperset(call_steps):
            kept = [step in steps for step in call_steps]
            signatures, call_steps = (
                tuple(compress(signatures, kept)),
                tuple(compress(call_steps, kept)),
            )
            threaded, times = bytes(compress(threaded, kept)), times[kept]
            records, seqs = records[kept], seqs[kept]
        unnamed = self._unnamed_steps & steps if steps else self._unnamed_steps
        first_time = times.item(0) if signatures else ABSENT
        return MemberCalls(
            self.file,
            signatures=signatures,
            records=records,
            fixed_start=bool(steps and self.file.steps[0].number not in steps),
            fixed_end=bool(steps),
            steps=call_steps,
            shares_window=steps is None or bool(steps),
            on_threads=all(threaded),
            partial=all(threaded) and bool(unnamed),
            seqs=seqs,
            first_time=None if first_time == ABSENT else first_time,
            rows=self._rows[span] if steps is None else (),
            times=self._call_times if steps is None else None,
        )


class _GraphCollectives:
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

    def member(self, group: str, steps: set[int] | None) -> MemberCalls:
        nodes = sorted(self.by_group.get(group, {}).values(), key=self._order)
        return MemberCalls(
            self.file,
            signatures=tuple(map(agreement.of_node, nodes)),
            records=[node.id for node in nodes],
            fixed_start=self._generated,
            fixed_end=True,
        )

    def _order(self, node: CommNode) -> tuple[float, int]:
        """A converter numbers nodes in the order of the recording. A generator need not."""
        return node.ready if self._generated else 0, node.id


def members_by_group(run: Run, files: list[Summary]) -> Iterator[tuple[str, list[MemberCalls]]]:
    """Each group's members that have a file, if two or more do."""
    # Members then share their signatures, which makes comparing them quick.
    signature_of = functools.cache(agreement.of_call)
    issued = {
        file: _GraphCollectives(file) if is_graph(file) else _TraceCollectives(file, signature_of)
        for file in files
    }
    users: dict[str, list[Summary]] = defaultdict(list)
    for file in files:
        for name in issued[file].by_group:
            users[name].append(file)
    by_rank = {file.rank: file for file in files}
    steps_of = functools.cache(common_steps)
    listings = {file: file.known_groups for file in files}
    for name, using in users.items():
        listed = run.groups[name].members if name in run.groups else []
        members = [by_rank[rank] for rank in listed if rank in by_rank]
        present = files if name == DEFAULT_GROUP else dict.fromkeys([*members, *using])
        if name == DEFAULT_GROUP and is_graph(files[0]) and (meant := _in_group_file(run, name)):
            present = [file for file in files if file.rank in meant or file in using]
        # Ranks that give one name to groups with different members are in different groups.
        by_members: dict[tuple[int, ...], list[Summary]] = defaultdict(list)
        for file in present:
            listed_group = listings[file].get(name)
            by_members[tuple(listed_group.ranks) if listed_group else ()].append(file)
        for sharing in (sharing for sharing in by_members.values() if len(sharing) > 1):
            steps = steps_of(tuple(sharing))
            yield name, _without_private_shapes([issued[f].member(name, steps) for f in sharing])


def _in_group_file(run: Run, name: str) -> set[int]:
    """The ranks that the graphs' group file gives a group. Even group 0 may be only some there."""
    listed = run.comm_groups.groups if run.comm_groups else []
    return {rank for group in listed if group.name == name for rank in group.ranks}
