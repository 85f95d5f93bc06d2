"""Reads a Kineto trace into columns."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from trace_lint.formats import identity, others
from trace_lint.formats.json.ahead import Decoded
from trace_lint.formats.json.batches import Batch, joined
from trace_lint.formats.json.stream import HeaderMember, JsonStream, load_member
from trace_lint.formats.json.structs import Violations, check_header, derive
from trace_lint.formats.kineto import schema
from trace_lint.formats.kineto.builder import KinetoBuilder
from trace_lint.formats.kineto.fields import Field, beyond_schema, describe
from trace_lint.formats.kineto.summary import summarize
from trace_lint.formats.source import Source
from trace_lint.model.faults import Place
from trace_lint.model.kineto import KinetoTrace
from trace_lint.model.labels import Label, Labels
from trace_lint.model.summary import Summary

_HEADER_KEYS = ("schemaVersion", "deviceProperties", "distributedInfo", "baseTimeNanoseconds")


@functools.cache
def event_decoder(fields: tuple[Field, ...] = ()) -> tuple[Any, type]:
    """The decoder of a list of events, and the struct that it makes of a slice."""
    slices = derive(schema.Slice, tag="ph", extra=beyond_schema(fields))
    event = slices | derive(schema.Flow, tag="ph") | derive(schema.OtherEvent, tag="ph")
    return msgspec.json.Decoder(list[event]).decode, slices  # type: ignore[valid-type]


def read(source: Source, summary: Summary, fields: Sequence[str] = ()) -> KinetoTrace | None:
    """The trace, or None, with the summary saying so, if the file proves to be something else."""
    wanted = describe(fields)
    decode, slice_type = event_decoder(wanted)
    stream = JsonStream(
        source, "traceEvents", "event", decode, Violations(schema.Event, source.faults)
    )
    builder, header = KinetoBuilder(wanted), {}

    def build_piece(batches: Iterator[Batch[Any]]) -> KinetoBuilder:
        piece = KinetoBuilder(wanted)
        for batch in batches:
            piece.add(batch, slice_type)
            del batch
        return piece

    opening = source.peek(0)
    for item in joined(stream.with_helpers(build_piece)):
        if isinstance(item, HeaderMember):
            header[item.key] = load_member(item, source)
        elif isinstance(item, Decoded):
            builder.merge(item.value, first_index=stream.count - item.records)
        else:
            builder.add(item, slice_type)
        del item  # The next batch then takes over its memory, which is still in the CPU's cache.
    labels = Labels.of(list(builder.labels))
    builder.labels.clear()
    if not stream.has_array and "traceEvents" not in header:
        if not source.faults and not {"schemaVersion", "deviceProperties"} <= header.keys():
            others.NOT_A_TRACE.note_in(summary)
            return None
    elif not _is_from_kineto(stream, header, labels.kinds, opening):
        others.OTHER_CHROME_TRACE.note_in(summary)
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
        comm_args=builder.comm_args(),
        bandwidth_rows=builder.bandwidth.array(),
        fields=builder.fields.by_key,
        allocations=builder.allocations.arrays(),
        operator_inputs=builder.operator_inputs,
    )
    summary.unlisted_groups = identity.unlisted_groups(summary, builder.described)
    summarize(trace)
    return trace


def _is_from_kineto(
    stream: JsonStream[Any], header: dict[str, Any], labels: list[Label], head: bytes
) -> bool:
    """Many profilers write ``traceEvents``. Kineto's header or its categories mark ours."""
    if any(key in header for key in _HEADER_KEYS):
        return True
    if not labels:
        return not stream.count or b'"cpu_op"' in head or b"process_labels" in head
    has_known_role = any(label.role not in ("kernel", "other") for label in labels)
    # Other profilers have a category `kernel` too, but without a stream.
    return has_known_role or any(k.role == "kernel" and k.stream is not None for k in labels)


def _read_header(summary: Summary, header: dict[str, Any], source: Source) -> None:
    checked = check_header(schema.KinetoHeader, header, source.faults)
    identity.read_repairs(summary, header)
    summary.base_time, summary.host_name = checked.base_time, checked.host_name
    if info := checked.distributed_info:
        summary.stated_rank = info.rank if info.rank is not None and info.rank >= 0 else None
        summary.world_size, summary.backend = info.world_size or None, info.backend
        summary.groups = identity.parse_groups(info.pg_config)
