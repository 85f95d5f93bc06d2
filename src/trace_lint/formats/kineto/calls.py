"""Finds the collective calls among a Kineto trace's host events, and where each lies."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trace_lint.formats.calls import merging, workers
from trace_lint.formats.calls.operators import Argument, Facts, count, facts_of
from trace_lint.formats.columns import Interner
from trace_lint.formats.kineto.inputs import InputsText, parse_inputs
from trace_lint.model.collectives import Calls, Part
from trace_lint.model.kineto import KinetoTrace
from trace_lint.model.labels import Label
from trace_lint.model.table import Column, or_absent
from trace_lint.toolkit import operations
from trace_lint.toolkit.arrays import (
    ABSENT,
    Ints,
    Mask,
    distinct,
    expand_ranges,
    lookup,
    np,
    rows_by_kind,
    take,
)
from trace_lint.toolkit.devices import table

#: The operations whose labels record the call's whole input. That of a scatter has the output on
#: some ranks, that of an all-to-all of lists may have one of them, and a barrier's is a dummy.
_LABELLED_WITH_INPUT = (
    "all_reduce", "broadcast", "reduce", "all_gather", "reduce_scatter", *operations.P2P,
)  # fmt: skip


@dataclass(eq=False)
class Spans:
    """The calls and batch markers of a trace, in order of time. Each array has a row for each."""

    trace: KinetoTrace
    calls: Calls
    track: Ints
    start: Ints
    end: Ints
    #: The trace's row of each part of each call, and the call that it is part of.
    part_rows: Ints
    part_of: Ints

    @cached_property
    def is_marker(self) -> Mask:
        return self.calls.mask("op", lambda op: op == operations.BATCH)

    @cached_property
    def by_track(self) -> dict[int, Ints]:
        """The spans of each thread."""
        return {track: spans for track, spans in enumerate(rows_by_kind(self.track)) if len(spans)}

    def around(self, rows: Ints) -> Ints:
        """For each host row, the last span that began on its thread, if still open; or else -1."""
        found = np.full(len(rows), -1, dtype=np.int64)
        of_track = rows_by_kind(self.trace.track_of(rows), max(self.by_track, default=0) + 1)
        for track, spans in self.by_track.items():
            here = of_track[track]
            times = self.trace.ts[rows[here]]
            latest = take(spans, self.start[spans].searchsorted(times, side="right") - 1)
            found[here] = np.where(times <= self.end[latest], latest, -1)
        return found

    def containing(self, rows: Ints, spans: Ints) -> tuple[Ints, Ints]:
        """Each host row that lies in one of these spans: its position in ``rows``, and the span."""
        order = self.trace.ts[rows].argsort(kind="stable")
        times = self.trace.ts[rows[order]]
        first = times.searchsorted(self.start[spans])
        which, near = expand_ranges(first, times.searchsorted(self.end[spans], side="right"))
        positions, spans = order[near], spans[which]
        same_thread = self.trace.track_of(rows[positions]) == self.track[spans]
        return positions[same_thread], spans[same_thread]


def find_spans(trace: KinetoTrace) -> Spans:
    rows = trace.rows(_is_part)
    tracks = trace.track_of(rows)
    order = np.lexsort((-trace.dur[rows], trace.ts[rows], tracks))
    rows, tracks = rows[order], tracks[order]
    bounds = _nests(trace, rows, tracks)
    shapes, shape = _shapes(trace, rows, bounds)

    # What a nest is follows from its labels alone, so each different shape is worked out once.
    records = [[_record(trace.labels[label]) for label in labels] for labels in shapes]
    made = [merging.make_call(nest) for nest in records]
    stated = merging.stated_backends(trace.summary)
    settled = merging.settle_backends(list(filter(None, made)), stated, _libraries_seen(trace))
    position = {id(call): index for index, call in enumerate(settled)}
    kind = np.array([position.get(id(call), -1) for call in made], dtype=np.int64)[shape]

    nests = (kind >= 0).nonzero()[0]
    nests = nests[trace.ts[rows[bounds[nests]]].argsort(kind="stable")]
    heads = rows[bounds[nests]]
    part_of, parts = expand_ranges(bounds[nests], bounds[nests + 1])
    calls = Calls.of(settled).where(kind[nests])
    calls = calls.replace(
        record=trace.index[heads],
        ts=trace.ts[heads],
        dur=trace.dur[heads],
        step=or_absent(trace.summary.step_at(trace.ts[heads])),
        parts=calls.nested("parts")[0].replace(rf_id=trace.rf_id[rows[parts]]),
    )
    stating = [merging.stating_record(nest) for nest in records]
    by_shape = np.array([-1 if index is None else index for index in stating], dtype=np.int64)
    offset = by_shape[shape[nests]]
    calls = _with_stated_facts(calls, trace, np.where(offset < 0, -1, rows[bounds[nests] + offset]))
    calls = _with_recorded_sizes(calls, trace, rows[parts], part_of)
    calls = merging.settle_by_group(calls, trace.summary.groups)
    calls = _with_operator_facts(calls, trace, heads)
    calls = _with_label_inputs(calls, trace, rows[parts], part_of)
    spans = Spans(
        trace, calls, tracks[bounds[nests]], trace.ts[heads], trace.end(heads), rows[parts], part_of
    )
    if "send_recv" in calls.tally("op") or calls.mask("backend", table().runs_on_threads).any():
        spans.calls = _followed_across_records(spans, labels=rows)
    return spans


def _libraries_seen(trace: KinetoTrace) -> list[str]:
    """The libraries that have kernels in the trace."""
    on_device = (label.name for label in trace.labels.with_role("kernel", "device"))
    return [library.name for library in map(table().library_of_kernel, on_device) if library]


def _followed_across_records(spans: Spans, labels: Ints) -> Calls:
    """Complete the calls from the batch that issued them, or the worker thread that ran them."""
    trace, calls = spans.trace, list(spans.calls)
    for on_thread in spans.by_track.values():
        merging.adopt_queued([calls[index] for index in on_thread.tolist()])
    is_threaded = trace.per_label(
        lambda e: _is_part(e) and table().runs_on_threads(operations.backend_of(e.name))
    )
    labels = labels[is_threaded[trace.label[labels]]]
    labels = labels[trace.ts[labels].argsort(kind="stable")]
    owners = take(spans.part_of, lookup(spans.part_rows, labels)).tolist()
    arguments = functools.cache(parse_inputs)
    elsewhere = []
    for row, owner in zip(labels.tolist(), owners, strict=True):
        label, text = trace.label_of(row), trace.operator_inputs.get(row)
        tensor = next(iter(arguments(text) if text else []), Argument())
        span = workers.WorkerSpan(
            op=operations.operation(label.name) or "unknown",
            ts=int(trace.ts[row]),
            dur=int(trace.dur[row]),
            thread=label.tid if isinstance(label.tid, int) else None,
            elements=tensor.elements,
            dtype=tensor.dtype,
        )
        if owner < 0:
            elsewhere.append(span)
        else:
            workers.note_span(calls[owner], span)
    workers.match_spans([c for c in calls if table().runs_on_threads(c.backend)], elsewhere)
    return Calls.of(calls)


def _with_operator_facts(calls: Calls, trace: KinetoTrace, heads: Ints) -> Calls:
    """Fill in what no record states from the inputs of each call's operator."""
    if not trace.operator_inputs or not calls:
        return calls
    different: Interner[tuple[int, InputsText | None]] = Interner()
    texts = map(trace.operator_inputs.get, heads.tolist())
    keys = zip(trace.label[heads].tolist(), texts, strict=True)
    kind = np.array([different[key] for key in keys])
    facts = [
        facts_of(trace.labels[label].name, parse_inputs(text)) if text else Facts()
        for label, text in different
    ]
    filled: dict[str, Any] = {}
    for field, values in zip(Facts._fields, zip(*facts, strict=True), strict=True):
        if any(value is not None for value in values):
            pairs = zip(calls.values(field), kind.tolist(), strict=True)
            filled[field] = [values[index] if stated is None else stated for stated, index in pairs]
    return calls.replace(**filled)


def _with_label_inputs(calls: Calls, trace: KinetoTrace, part_rows: Ints, part_of: Ints) -> Calls:
    """Fill in sizes and types from the inputs of each call's label, such as ``nccl:all_reduce``.

    An operator's list of tensors is recorded without its type and, in older torch, without its
    shapes. The label has the same tensors one by one.
    """
    if not trace.operator_inputs:
        return calls
    unsized = (calls.numbers("in_elements", ABSENT) == ABSENT) & calls.mask(
        "op", _LABELLED_WITH_INPUT.__contains__
    )
    untyped = calls.mask("dtype", lambda dtype: dtype is None) & calls.mask("in_elements")
    if not (unsized | untyped).any():
        return calls
    is_label = trace.labels.passing(trace.label[part_rows], lambda e: e.role == "annotation")
    chosen = is_label & (unsized | untyped)[part_of]
    dtypes, elements = calls.values("dtype"), calls.values("in_elements")
    arguments = functools.cache(parse_inputs)
    for row, call in zip(part_rows[chosen].tolist(), part_of[chosen].tolist(), strict=True):
        tensors = arguments(text) if (text := trace.operator_inputs.get(row)) else []
        if not tensors:
            continue
        dtypes[call] = dtypes[call] or tensors[0].dtype
        is_one_type = all(t.dtype == dtypes[call] and t.elements is not None for t in tensors)
        if unsized[call] and is_one_type:
            elements[call] = count(sum(tensor.elements or 0 for tensor in tensors))
    return calls.replace(dtype=dtypes, in_elements=elements)


def _is_part(label: Label) -> bool:
    on_host = label.role in ("op", "annotation")
    return (
        on_host
        and bool(operations.call_role(label.name))
        and not merging.is_bookkeeping(label.collective)
    )


def _record(label: Label) -> merging.CommRecord:
    part = Part(operations.call_role(label.name) or "", rf_id=0)
    return merging.CommRecord(label.name, 0, part, label.collective)


def _nests(trace: KinetoTrace, rows: Ints, tracks: Ints) -> Ints:
    """Where each nest of records begins among the rows, and where the last one ends."""

    columns = (tracks, trace.ts[rows], trace.end(rows), trace.label[rows])
    used = distinct(trace.label[rows]).tolist()
    roles = {label: operations.call_role(trace.labels.names[label]) for label in used}
    firsts = []
    open_track, open_end = -1, 0
    for position, track, start, end, label in zip(
        itertools.count(), *(column.tolist() for column in columns)
    ):
        is_enclosed = track == open_track and (start < open_end or start == open_end >= end)
        if roles[label] == "c10d" or not is_enclosed:
            firsts.append(position)
            # Asynchronous labels outlive their calls, so only a call or a record encloses.
            open_track, open_end = (-1 if roles[label] == "annotation" else track), end
    return np.array([*firsts, len(rows)], dtype=np.int64)


def _shapes(trace: KinetoTrace, rows: Ints, bounds: Ints) -> tuple[list[tuple[int, ...]], Ints]:
    """The different sequences of labels that the nests have, and each nest's among them."""
    labels, edges = tuple(trace.label[rows].tolist()), bounds.tolist()
    shapes: Interner[tuple[int, ...]] = Interner()
    shape = [shapes[labels[start:stop]] for start, stop in itertools.pairwise(edges)]
    return list(shapes), np.array(shape, dtype=np.int64)


def _with_stated_facts(calls: Calls, trace: KinetoTrace, rows: Ints) -> Calls:
    """Add the group, sizes and peer that each call's record states. A row of -1 states nothing."""
    facts, kind = trace.comm_args.facts, trace.comm_args.kind_of(rows)
    if not facts:
        return calls

    # A kind of -1 takes the last value.
    unstated = [None] if (kind < 0).any() else []

    def column(values: list[Any]) -> Column:
        return Column.of_values(values + unstated, kind)

    # The rank in a send's or a receive's record is the peer's. It is used only where no label,
    # such as `nccl:send 1->2`, gave the peer, since that is more reliable.
    peers = calls.numbers("peer", ABSENT)
    unlabelled = calls.mask("op", operations.P2P.__contains__) & (peers == ABSENT)
    if unlabelled.any():
        recorded = column([count(f.own_rank) for f in facts]).numbers(len(kind))
        peers[unlabelled] = recorded[unlabelled]
    return calls.replace(
        group=trace.comm_args.group_names.take(kind),
        group_size=column([f.group_size for f in facts]),
        in_elements=column([f.in_elements for f in facts]),
        out_elements=column([f.out_elements for f in facts]),
        dtype=column([f.dtype if type(f.dtype) is str else None for f in facts]),
        seq=or_absent(trace.comm_args.seq_of(rows)),
        peer=peers,
        global_peer=column(
            [_global_peer(f) if f.collective in operations.P2P else None for f in facts]
        ),
    )


def _with_recorded_sizes(calls: Calls, trace: KinetoTrace, part_rows: Ints, part_of: Ints) -> Calls:
    """Add the group's size from a record that has no collective's name, as older torch wrote it."""
    sizes = [0 if facts.collective else facts.group_size or 0 for facts in trace.comm_args.facts]
    if not any(sizes):
        return calls
    of_part = take(np.array(sizes), trace.comm_args.kind_of(part_rows), 0)
    recorded = np.zeros(len(calls), dtype=np.int64)
    np.maximum.at(recorded, part_of, of_part)
    stated = calls.numbers("group_size", ABSENT)
    return calls.replace(group_size=np.where((stated == ABSENT) & (recorded > 0), recorded, stated))


def _global_peer(args: Any) -> int | None:
    return count(args.destination_rank if args.collective == "send" else args.source_rank)
