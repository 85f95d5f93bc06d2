"""Reads a Kineto trace into columns."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from trace_lint.formats import identity, others
from trace_lint.formats.columns import INT32, Column, Interner
from trace_lint.formats.json.stream import Batch, JsonStream, Member, load_member
from trace_lint.formats.json.structs import Violations, check_header, derive
from trace_lint.formats.kineto import inputs, schema
from trace_lint.formats.kineto.inputs import InputsText
from trace_lint.formats.kineto.summary import summarize
from trace_lint.formats.source import Source
from trace_lint.model import names
from trace_lint.model.faults import Place
from trace_lint.model.kineto import KinetoTrace, Label
from trace_lint.model.summary import Summary

#: Below this many microseconds, a double still holds a time to the nanosecond.
_EXACT_BELOW = 2**43
#: Times are clipped here, so that a start plus a duration fits 64 bits of nanoseconds.
_LARGEST = 4e15
_FRACTIONAL_TS = re.compile(rb'"ts"\s*:\s*-?\d+[.eE]')
_HEADER_KEYS = ("schemaVersion", "deviceProperties", "distributedInfo", "baseTimeNanoseconds")
#: What else is kept of an event: its collective's facts, its bandwidth, or its inputs.
_COMM, _COPY, _INPUTS = 1, 2, 3
_UNPARSED = dict.fromkeys(("group_ranks", "input_dims", "input_types", "concrete_inputs"))


class _Digits(msgspec.Struct, gc=False):
    ts: msgspec.Raw = msgspec.Raw(b"0")


_decode_digits = msgspec.json.Decoder(list[_Digits]).decode


@functools.cache
def event_decoder(fields: tuple[str, ...] = ()) -> tuple[Any, type]:
    """The decoder of a list of events, and the struct that it makes of a slice."""
    builtin = {info.alias or name for name, info in schema.Args.model_fields.items()}
    extra = {f"extra_{i}": key for i, key in enumerate(fields) if key not in builtin}
    slices = derive(schema.Slice, tag="ph", extra=extra)
    event = slices | derive(schema.Flow, tag="ph") | derive(schema.OtherEvent, tag="ph")
    return msgspec.json.Decoder(list[event]).decode, slices  # type: ignore[valid-type]


def _nanoseconds(microseconds: Any) -> Any:
    microseconds = np.clip(microseconds, -_LARGEST, _LARGEST)
    whole = np.floor(microseconds)
    return whole.astype(np.int64) * 1000 + np.rint((microseconds - whole) * 1000).astype(np.int64)


def _exact_nanoseconds(digits: bytes) -> int:
    whole, _, fraction = digits.partition(b".")
    if whole.isdigit() and fraction.isdigit() and len(whole) <= 16 and len(fraction) <= 3:
        value = int(whole + fraction.ljust(3, b"0"))
    else:
        value = round(Decimal(digits.decode()) * 1000) if float(digits) else 0
    return max(-int(_LARGEST) * 1000, min(value, int(_LARGEST) * 1000))


def _interest(label: Label) -> int:
    if label.collective or label.name == names.RECORD_PARAM_COMMS:
        return _COMM
    if label.role in ("kernel", "device") and names.is_comm_kernel(label.name):
        return _COMM
    if label.role in ("copy", "device"):
        return _COPY
    return _INPUTS if label.role in ("op", "annotation") and names.call_role(label.name) else 0


class _Builder:
    def __init__(self, fields: Sequence[str], slice_type: type) -> None:
        self.slice_type = slice_type
        self.labels: Interner[tuple[Any, ...]] = Interner()
        self.interest = bytearray()
        self.label, self.index = Column(INT32), Column(INT32)
        self.ts, self.dur, self.correlation = Column(), Column(), Column()
        self.external_id, self.rf_id, self.bandwidth = Column(), Column(), Column()
        self.comm_args: dict[int, Any] = {}
        self.operator_inputs: dict[int, InputsText] = {}
        self._texts: dict[InputsText, InputsText] = {}
        self.described: dict[str, identity.Described] = {}
        known = {info.alias or name: name for name, info in schema.Args.model_fields.items()}
        self.attributes = {key: known.get(key, f"extra_{i}") for i, key in enumerate(fields)}
        self.fields: dict[str, dict[int, Any]] = {key: {} for key in fields}
        self.rows = self.accepted = 0

    def add(self, batch: Batch[Any]) -> None:
        self.accepted += len(batch.records)
        wanted = self.slice_type
        is_slice = [type(event) is wanted for event in batch.records]
        events = list(compress(batch.records, is_slice))
        if not events:
            return
        args = [e.args for e in events]
        known, before = self.labels, len(self.labels)
        labels = [
            known[e.cat, e.name, e.pid, e.tid, a.stream, a.collective]
            for e, a in zip(events, args, strict=True)
        ]
        self._classify(before)
        self.label.extend(labels)
        self.index.extend(list(compress(batch.indexes, is_slice)))
        self.correlation.extend([a.correlation for a in args])
        self.rf_id.extend([a.rf_id for a in args])
        self.external_id.extend(
            [a.legacy_external_id if a.external_id < 0 else a.external_id for a in args]
        )
        self.dur.extend_array(_nanoseconds(np.array([e.dur for e in events])))
        ts = np.array([e.ts for e in events])
        if np.abs(ts).max() >= _EXACT_BELOW and _FRACTIONAL_TS.search(batch.text):
            digits = compress(_decode_digits(batch.text), is_slice)
            self.ts.extend([_exact_nanoseconds(bytes(event.ts)) for event in digits])
        else:
            self.ts.extend_array(_nanoseconds(ts))
        self._keep_rare(labels, args)
        self.rows += len(events)

    def _classify(self, before: int) -> None:
        newest = reversed(self.labels)
        for key in reversed([next(newest) for _ in range(len(self.labels) - before)]):
            self.interest.append(_interest(Label(*key)))

    def _keep_comm_args(self, row: int, args: Any) -> None:
        if args.group is not None and str(args.group) not in self.described:
            ranks = args.group_ranks and inputs.decode(args.group_ranks)
            members = identity.Described(
                args.group_size, ranks, args.group_start, args.group_stride
            )
            self.described[str(args.group)] = members
        # Text that is left unparsed would keep its whole chunk of the file in memory.
        if args.group_ranks or args.input_dims or args.input_types or args.concrete_inputs:
            args = msgspec.structs.replace(args, **_UNPARSED)
        self.comm_args[row] = args

    def _keep_inputs(self, row: int, args: Any) -> None:
        parts = (args.input_dims, args.input_types, args.concrete_inputs)
        dims, types, concrete = (bytes(part or b"[]") for part in parts)
        text = dims, types, concrete
        self.operator_inputs[row] = self._texts.setdefault(text, text)

    def _keep_rare(self, labels: list[int], args: list[Any]) -> None:
        interest = np.frombuffer(self.interest, dtype=np.uint8)[labels]
        for at in np.flatnonzero(interest == _COMM).tolist():
            self._keep_comm_args(self.rows + at, args[at])
        for at in np.flatnonzero(interest == _INPUTS).tolist():
            if args[at].input_dims:
                self._keep_inputs(self.rows + at, args[at])
        copies = np.flatnonzero(interest == _COPY).tolist()
        self.bandwidth.extend(
            [self.rows + at for at in copies if type(b := args[at].bandwidth) is float and b > 0]
        )
        for key, attribute in self.attributes.items():
            self.fields[key].update(
                (row, inputs.decode(value) if attribute in _UNPARSED else value)
                for row, each in enumerate(args, self.rows)
                if (value := getattr(each, attribute)) is not None
            )


def read(source: Source, summary: Summary, fields: Sequence[str] = ()) -> KinetoTrace | None:
    """The trace, or None, with the summary saying so, if the file proves to be something else."""
    decode, slice_type = event_decoder(tuple(fields))
    stream = JsonStream(
        source, "traceEvents", "event", decode, Violations(schema.Event, source.faults)
    )
    builder, header = _Builder(fields, slice_type), {}
    opening = source.peek(0)
    for item in stream:
        if isinstance(item, Member):
            header[item.key] = load_member(item, source)
        else:
            builder.add(item)
    labels = [Label(*key) for key in builder.labels]
    if not stream.has_array and "traceEvents" not in header:
        if not source.faults and not {"schemaVersion", "deviceProperties"} <= header.keys():
            summary.pass_over(others.NOT_A_TRACE)
            return None
    elif not _is_from_kineto(stream, header, labels, opening):
        summary.pass_over(others.OTHER_CHROME_TRACE, foreign=True)
        return None
    summary.records, summary.refused = stream.count, max(0, stream.count - builder.accepted)
    summary.bare_array = stream.bare
    _read_header(summary, header, source)
    if not stream.has_array and not source.faults:
        source.faults.add("schema", "traceEvents", "`traceEvents` is not a list", Place("header"))
    trace = KinetoTrace(
        summary=summary,
        header=header,
        labels=labels,
        label=builder.label.array(),
        index=builder.index.array(),
        ts=builder.ts.array(),
        dur=builder.dur.array(),
        correlation=builder.correlation.array(),
        external_id=builder.external_id.array(),
        rf_id=builder.rf_id.array(),
        comm_args=builder.comm_args,
        bandwidth_rows=builder.bandwidth.array(),
        fields=builder.fields,
        operator_inputs=builder.operator_inputs,
    )
    summary.unlisted_groups = identity.unlisted_groups(summary, builder.described)
    summarize(trace)
    return trace


def _is_from_kineto(
    stream: JsonStream[Any], header: dict[str, Any], labels: list[Label], head: bytes
) -> bool:
    """Many profilers write ``traceEvents``. Kineto's header or its categories mark ours."""
    return (
        any(key in header for key in _HEADER_KEYS)
        or any(label.role not in ("kernel", "other") for label in labels)
        or any(label.role == "kernel" and label.stream is not None for label in labels)
        or (not labels and (not stream.count or b'"cpu_op"' in head or b"process_labels" in head))
    )


def _read_header(summary: Summary, header: dict[str, Any], source: Source) -> None:
    checked = check_header(schema.KinetoHeader, header, source.faults)
    identity.read_repairs(summary, header)
    summary.base_time, summary.host_name = checked.base_time, checked.host_name
    if info := checked.distributed_info:
        summary.stated_rank = info.rank if info.rank is not None and info.rank >= 0 else None
        summary.world_size, summary.backend = info.world_size or None, info.backend
        summary.groups = identity.parse_groups(info.pg_config)
