"""Turns a dump's entries into launches: one for each collective, message or batch."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import filterfalse
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from trace_lint.formats.flight.stacks import is_posted, user_line
from trace_lint.model.flight import (
    CallArguments,
    CallState,
    GroupCounters,
    RecordedCalls,
    Recording,
    Transfer,
    count_elements,
)
from trace_lint.toolkit.operations import BATCH, P2P, PEER, ROOTED, operation

#: Stacks are kept for this many of the latest launches, of the first unfinished ones, and of the
#: first with each signature. Reading all would double the time.
_STACKS = 48
#: Sends finish out of order, but no job leaves more than this many behind the last that finished.
_MAX_OVERTAKEN = 16
_encode = msgspec.msgpack.Encoder().encode


class _Kind(NamedTuple):
    """What entries with the same name, group and tensors have in common."""

    group: int
    arguments: CallArguments
    #: Whether it closes a batch, and whether it only ever lies inside one.
    closes: bool = False
    inner: bool = False
    #: Whether the first entries inside it may have been overwritten.
    is_partial: bool = False


class _Kinds:
    def __init__(self, recording: Recording) -> None:
        self.all: list[_Kind] = []
        self.groups: dict[str, int] = {}
        self._recording = recording
        self._known: dict[object, int] = {}

    def of_entries(self, entries: list[Any]) -> list[int]:
        keys = [
            _encode(
                (e.profiling_name, e.process_group, e.input_sizes, e.output_sizes, e.input_dtypes)
            )
            for e in entries
        ]
        for key, entry in dict(zip(keys, entries, strict=True)).items():
            self._add(key, self._describe(entry))
        return list(map(self._known.__getitem__, keys))

    def of_batch(self, inner: list[int]) -> int:
        if (key := tuple(inner)) not in self._known:
            transfers = tuple(
                transfer for kind in inner for transfer in self.all[kind].arguments.transfers
            )
            self._add(
                key, _Kind(self.all[inner[0]].group, CallArguments(BATCH, transfers=transfers))
            )
        return self._known[key]

    def of_pieces(self, run: list[int], is_first: bool) -> int:
        """A coalesced collective, such as an uneven all-gather, with the sizes inside it."""
        if (key := (is_first, tuple(run))) not in self._known:
            *inner, closing = (self.all[kind] for kind in run)
            pieces = tuple(sum(kind.arguments.sizes) for kind in inner)
            dtypes = tuple(sorted({dtype for kind in inner for dtype in kind.arguments.dtypes}))
            group = self._recording.groups.get(list(self.groups)[closing.group])
            has_all = bool(inner and inner[0].inner and group and group.size == len(inner))
            arguments = CallArguments(closing.arguments.op, dtypes=dtypes, pieces=pieces)
            self._add(key, _Kind(closing.group, arguments, is_partial=is_first and not has_all))
        return self._known[key]

    def _add(self, key: object, kind: _Kind) -> None:
        self._known[key] = len(self.all)
        self.all.append(kind)

    def _describe(self, entry: Any) -> _Kind:
        (group, description), name = entry.process_group, entry.profiling_name
        if group not in self.groups:
            self.groups[group] = len(self.groups)
            self._recording.descriptions[group] = description
        closes = name.endswith(BATCH) and not entry.input_sizes
        return _Kind(self.groups[group], _arguments(entry), closes, inner=name.endswith("_oop"))


def _arguments(entry: Any) -> CallArguments:
    name = entry.profiling_name.rpartition(":")[2]
    op = operation(name.partition(" ")[0]) or name
    if op == "barrier":
        return CallArguments(op)
    inputs = tuple(map(count_elements, entry.input_sizes or ()))
    outputs = tuple(map(count_elements, entry.output_sizes or ()))
    if op in P2P:
        peer = PEER.search(name)
        elements = max(inputs + outputs, default=0)
        transfer = Transfer(op == "send", int(peer[1]) if peer else None, elements)
        return CallArguments(op, transfers=(transfer,))
    # Only the root of a scatter has inputs.
    dtypes = entry.output_dtypes if op == "scatter" else entry.input_dtypes
    op = f"sparse_{op}" if "sparse" in name else op
    return CallArguments(op, inputs, outputs, tuple(sorted(set(dtypes or ()))))


def fill(recording: Recording, entries: list[Any]) -> None:
    kinds = _Kinds(recording)
    kind_of = kinds.of_entries(entries)
    recording.group_names = list(kinds.groups)
    recording.taken = max(_discoveries(entries), default=None)
    latest = {entry.process_group[0]: entry for entry in entries}
    recording.with_messages = [group for group, entry in latest.items() if entry.p2p_seq_id]
    recording.has_stacks = any(map(attrgetter("frames"), entries))
    if any(kind.closes or kind.inner or kind.arguments.transfers for kind in kinds.all):
        recording.unnumbered += _unnumbered(entries, kind_of, kinds)
        entries, kind_of = _fold_batches(entries, kind_of, kinds, recording)
    recording.lost_pending = _lost_pending(entries, recording)
    launches = _columns(entries, kind_of, kinds.all)
    recording.packed_launches = memoryview(np.array(launches, "<i8").tobytes())
    recording.packed_arguments = _encode([kind.arguments for kind in kinds.all])
    for row in _rows_worth_a_stack(launches):
        frames = entries[row].frames
        if isinstance(frames, list) and (site := user_line(frames)):
            recording.sites[row] = site
            if launches.seq[row] < 0 and is_posted(frames):
                recording.posted.append(row)


def _lost_pending(entries: list[Any], recording: Recording) -> bool:
    """Whether the counters fail to show that all before each group's first entry has finished."""
    if recording.is_whole or (entries and entries[0].state == "completed"):
        return False
    if not recording.counters:
        return bool(entries) and not entries[0].retired
    firsts = {entry.process_group[0]: entry for entry in reversed(entries)}
    for group, counters in recording.counters.items():
        first = firsts.get(group)
        if first is None:
            finished = {counters.enqueued}
        elif recording.counts_operations:
            finished = {(first.op_id or 0) - 1}
        else:
            is_message = first.is_p2p or first.profiling_name.endswith(f":{BATCH}")
            number = first.p2p_seq_id if is_message else _number(first)
            finished = {number - 1, -1} if number == 1 else {number - 1}
        if not (first and first.retired) and counters.completed not in finished:
            return True
    return False


def _discoveries(entries: list[Any]) -> Iterator[int]:
    """Times at which a dump was taken: only then does the recorder poll unretired entries."""
    for entry in filterfalse(attrgetter("retired"), entries):
        if time := entry.time_discovered_completed_ns or entry.time_discovered_started_ns:
            yield time


def _number(entry: Any) -> int:
    number: int = entry.seq_id if entry.collective_seq_id is None else entry.collective_seq_id
    return number


def _unnumbered(entries: list[Any], kind_of: list[int], kinds: _Kinds) -> list[str]:
    latest: dict[int, int] = {}
    found = set()
    for entry, position in zip(entries, kind_of, strict=True):
        kind, number = kinds.all[position], _number(entry)
        has_one_counter = entry.collective_seq_id is None
        # Only a step of one counts: a dump that leaves out finished entries has larger jumps.
        advances = number == latest.get(kind.group, number) + 1
        if kind.arguments.transfers and (has_one_counter or advances):
            found.add(kind.group)
        latest[kind.group] = number
    return [name for name, group in kinds.groups.items() if group in found]


def _runs(entries: list[Any], kind_of: list[int], kinds: list[_Kind]) -> Iterator[range]:
    """The entries of each launch. Those inside a batch share its numbers, and never retire."""
    start = 0
    for row, entry in enumerate(entries):
        kind = kinds[kind_of[row]]
        if not entry.retired and row + 1 < len(entries) and not kind.closes:
            after, next_kind = entries[row + 1], kinds[kind_of[row + 1]]
            numbers = entry.pg_id, entry.p2p_seq_id, _number(entry)
            same_numbers = numbers == (after.pg_id, after.p2p_seq_id, _number(after))
            alike = bool(next_kind.arguments.transfers) == bool(kind.arguments.transfers)
            if same_numbers and (next_kind.closes or alike):
                continue
        yield range(start, row + 1)
        start = row + 1


def _fold_batches(
    entries: list[Any], kind_of: list[int], kinds: _Kinds, recording: Recording
) -> tuple[list[Any], list[int]]:
    """Each launch's last entry, which has its state, and the kind of the whole."""
    runs = list(_runs(entries, kind_of, kinds.all))
    finished = _finished_batches(entries, kind_of, kinds, runs, recording.counters)
    kept, kept_kinds = [], []
    for run in runs:
        last = kind_of[run[-1]]
        if run[-1] in finished:
            continue
        if len(run) > 1 and kinds.all[kind_of[run[0]]].arguments.transfers:
            last = kinds.of_batch(kind_of[run.start : run.stop])
        elif kinds.all[last].closes:
            is_first = run.start == 0 and not recording.is_whole
            last = kinds.of_pieces(kind_of[run.start : run.stop], is_first)
        kept.append(entries[run[-1]])
        kept_kinds.append(last)
    return kept, kept_kinds


def _finished_batches(
    entries: list[Any],
    kind_of: list[int],
    kinds: _Kinds,
    runs: list[range],
    status: dict[str, GroupCounters],
) -> set[int]:
    """The rows that are left over from finished batches.

    A dump of only active entries drops a finished batch's closing entry. It keeps the entries
    inside the batch, which never retire and so would look unfinished.
    """
    if any(entry.retired for entry in entries):
        return set()
    completed = [status[name].completed if name in status else -1 for name in kinds.groups]
    batched, behind, found = set(), {}, set()
    for run in runs:
        kind = kinds.all[kind_of[row := run[-1]]]
        if len(run) > 1:
            batched.add(kind.group)
        if kind.inner:
            found.add(row)
        elif kind.arguments.transfers and entries[row].p2p_seq_id <= completed[kind.group]:
            behind[row] = kind.group
    batched |= {group for group, n in Counter(behind.values()).items() if n > _MAX_OVERTAKEN}
    return found | {row for row, group in behind.items() if group in batched}


def _columns(entries: list[Any], kind_of: list[int], kinds: list[_Kind]) -> RecordedCalls:
    facts = [
        (
            kind.group,
            bool(kind.arguments.transfers) or (kind.is_partial and kind.arguments.op == BATCH),
            0 if kind.is_partial else zlib.crc32(kind.arguments.signature.encode()),
            kind.arguments.op not in (*ROOTED, *P2P, BATCH),
        )
        for kind in kinds
    ]
    arguments = np.array(kind_of, np.int64)
    group, is_p2p, signature, synchronizes = np.array(facts, np.int64).reshape(-1, 4)[arguments].T
    named = {"completed": int(CallState.COMPLETED), "started": int(CallState.STARTED)}
    state = np.array([named.get(entry.state, 0) for entry in entries], np.int64)
    retired = np.array([entry.retired for entry in entries], np.int64)
    return RecordedCalls(
        record=np.array([entry.record_id for entry in entries], np.int64),
        group=group,
        seq=np.where(is_p2p, -1, np.array(list(map(_number, entries)), np.int64)),
        state=np.maximum(state, retired * int(CallState.RETIRED)),
        created=np.array([entry.time_created_ns for entry in entries], np.int64),
        timeout_ms=np.array([entry.timeout_ms for entry in entries], np.int64),
        arguments=arguments,
        signature=signature,
        synchronizes=synchronizes,
    )


def _rows_worth_a_stack(launches: RecordedCalls) -> set[int]:
    rows = np.arange(len(launches.state))
    firsts = np.unique(launches.signature, return_index=True)[1]
    unfinished = rows[launches.state < CallState.RETIRED]
    chosen = rows[-_STACKS:], unfinished[:_STACKS], np.sort(firsts)[-_STACKS:]
    return set(np.concatenate(chosen).tolist())
