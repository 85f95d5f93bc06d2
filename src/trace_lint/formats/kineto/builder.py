"""Collects batches of Kineto events into columns."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from trace_lint.formats import identity
from trace_lint.formats.columns import INT32, GrowingColumn, IdColumn, Interner, packed
from trace_lint.formats.json.batches import Batch
from trace_lint.formats.kineto import inputs, memory, times
from trace_lint.formats.kineto.fields import Field, FieldValues
from trace_lint.formats.kineto.inputs import InputsText
from trace_lint.model.comm_args import CommArgs, CommFacts
from trace_lint.toolkit import devices, operations

#: What else is kept of an event: its collective's facts, its bandwidth, its inputs, or the memory
#: in use. torch's Python exporter writes allocations as slices, and Kineto as instants.
_NOTHING, _COMM, _COPY, _INPUTS, _MEMORY = range(5)
_NEGATED = bytes.maketrans(b"\0\1", b"\1\0")


def _interest(role: str | None, name: str, collective: str | None) -> int:
    if collective or name == operations.RECORD_PARAM_COMMS:
        return _COMM
    if role in ("kernel", "device") and operations.is_comm_kernel(name):
        return _COMM
    if role in ("copy", "device"):
        return _COPY
    if name == memory.EVENT_NAME:
        return _MEMORY
    return _INPUTS if role in ("op", "annotation") and operations.call_role(name) else _NOTHING


def _as_array(indexes: Sequence[int]) -> Any:
    is_unbroken = indexes[-1] - indexes[0] == len(indexes) - 1
    return np.arange(indexes[0], indexes[-1] + 1) if is_unbroken else np.array(indexes)


def _size_among_inputs(args: Any) -> int | None:
    if args.input_types and args.concrete_inputs:
        return inputs.group_size(bytes(args.input_types), args.concrete_inputs)
    stated: int | None = args.group_size
    return stated


def _facts_of(args: list[Any]) -> list[tuple[Any, ...]]:
    """The fields of ``CommFacts``, without ``seq``. Spelled out, they are read faster."""
    return [
        (
            a.collective, a.dtype, a.in_elements, a.out_elements,
            a.group_size or _size_among_inputs(a), a.group,
            a.own_rank, a.source_rank, a.destination_rank, None,
        )
        for a in args
    ]  # fmt: skip


def _hashable(facts: tuple[Any, ...]) -> tuple[Any, ...]:
    """A list or an object is no rank and no type."""
    return tuple(None if isinstance(value, (list, dict)) else value for value in facts)


class KinetoBuilder:
    """Holds plain data alone, so that a helper process can hand one over to be merged."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.labels: Interner[tuple[Any, ...]] = Interner()
        self.label, self.index = GrowingColumn(INT32), GrowingColumn(INT32)
        self.ts, self.dur = GrowingColumn(), GrowingColumn()
        self.correlation, self.external_id, self.rf_id = IdColumn(), IdColumn(), IdColumn()
        self.bandwidth = GrowingColumn()
        self.allocations = memory.AllocationColumns()
        self.fields = FieldValues(fields)
        self.operator_inputs: dict[int, InputsText] = {}
        #: What the first collective of each group says about its members.
        self.described: dict[str, identity.Described] = {}
        self.rows = self.accepted = 0
        self._interest = bytearray()
        self._texts: dict[InputsText, InputsText] = {}
        self._facts: Interner[tuple[Any, ...]] = Interner()
        self._comm_rows, self._comm_kind = GrowingColumn(INT32), GrowingColumn(INT32)
        self._comm_seq = IdColumn()

    def add(self, batch: Batch[Any], slice_type: type) -> None:
        self.accepted += len(batch.records)
        is_slice = bytes([type(event) is slice_type for event in batch.records])
        if not all(is_slice):
            others = compress(batch.records, is_slice.translate(_NEGATED))
            self.allocations.add([event for event in others if hasattr(event, "args")])
        events = batch.records if all(is_slice) else list(compress(batch.records, is_slice))
        if not events:
            return
        args = [e.args for e in events]
        number = self.labels
        labels = packed(
            [number[e.cat, e.name, e.pid, e.tid, e.args.stream, e.args.collective] for e in events],
            INT32,
        )
        self.label.extend_array(labels)
        self.index.extend_array(_as_array(batch.indexes)[np.frombuffer(is_slice, bool)])
        self.correlation.extend([a.correlation for a in args])
        self.rf_id.extend([a.rf_id for a in args])
        self.external_id.extend(
            [a.legacy_external_id if a.external_id == -1 else a.external_id for a in args]
        )
        self.dur.extend_array(times.nanoseconds([e.dur for e in events]))
        self.ts.extend_array(times.starts([e.ts for e in events], batch.text, is_slice))
        self._keep_rare(labels, events, args)
        self.fields.add(args, self.rows)
        self.rows += len(events)

    def _keep_rare(self, labels: Any, events: list[Any], args: list[Any]) -> None:
        role_of = devices.table().role_of.get
        self._interest += bytes(
            _interest(role_of(cat), name, collective)
            for cat, name, _, _, _, collective in self.labels.since(len(self._interest))
        )
        interest = np.frombuffer(self._interest, dtype=np.uint8)[labels]
        if not np.count_nonzero(interest):
            return
        if len(chosen := (interest == _COMM).nonzero()[0]):
            self._keep_comm_args(chosen + self.rows, [args[row] for row in chosen.tolist()])
        for row in (interest == _INPUTS).nonzero()[0].tolist():
            if (given := args[row]).input_dims:
                # Copied, since unparsed text would keep its whole chunk of the file in memory.
                types, concrete = given.input_types or b"[]", given.concrete_inputs or b"[]"
                text = bytes(given.input_dims), bytes(types), bytes(concrete)
                self.operator_inputs[self.rows + row] = self._texts.setdefault(text, text)
        if _MEMORY in self._interest:
            self.allocations.add(compress(events, (interest == _MEMORY).tolist()))
        copies = (interest == _COPY).nonzero()[0].tolist()
        self.bandwidth.extend(
            [self.rows + row for row in copies if type(b := args[row].bandwidth) is float and b > 0]
        )

    def _keep_comm_args(self, rows: Any, args: list[Any]) -> None:
        before = len(self._facts)
        try:
            kinds = list(map(self._facts.__getitem__, _facts_of(args)))
        except TypeError:
            kinds = [self._facts[_hashable(facts)] for facts in _facts_of(args)]
        self._comm_rows.extend_array(rows)
        self._comm_kind.extend(kinds)
        self._comm_seq.extend(
            [seq if type(seq := given.seq) is int and 0 <= seq < 2**63 else -1 for given in args]
        )
        for given in args if len(self._facts) > before else ():
            if given.group is not None and str(given.group) not in self.described:
                ranks = given.group_ranks and inputs.decode(given.group_ranks)
                members = identity.Described(
                    given.group_size, ranks, given.group_start, given.group_stride
                )
                self.described[str(given.group)] = members

    def merge(self, other: KinetoBuilder, first_index: int) -> None:
        """Add the events that another builder has, as if they had been added here."""
        label_numbers = packed([self.labels[label] for label in other.labels], INT32)
        self.label.extend_array(label_numbers[other.label.array()])
        self._interest += bytes(
            compress(other._interest, (label_numbers >= len(self._interest)).tolist())
        )
        self.index.extend_array(other.index.array() + first_index)
        for column in ("ts", "dur", "correlation", "external_id", "rf_id", "_comm_seq"):
            getattr(self, column).extend_array(getattr(other, column).array())
        self.bandwidth.extend_array(other.bandwidth.array() + self.rows)
        fact_numbers = packed([self._facts[facts] for facts in other._facts], INT32)
        self._comm_kind.extend_array(fact_numbers[other._comm_kind.array()])
        self._comm_rows.extend_array(other._comm_rows.array() + self.rows)
        for row, text in other.operator_inputs.items():
            self.operator_inputs[self.rows + row] = self._texts.setdefault(text, text)
        self.allocations.merge(other.allocations)
        self.fields.merge(other.fields, self.rows)
        for group, members in other.described.items():
            self.described.setdefault(group, members)
        self.rows += other.rows
        self.accepted += other.accepted

    def comm_args(self) -> CommArgs:
        facts = list(map(CommFacts._make, self._facts))
        return CommArgs(
            facts, self._comm_rows.array(), self._comm_kind.array(), self._comm_seq.array()
        )
