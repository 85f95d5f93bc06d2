"""Reads a host Execution Trace, or a linked one, into columns."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from trace_lint.formats import identity, others
from trace_lint.formats.head import HEAD_BYTES
from trace_lint.formats.host import schema
from trace_lint.formats.host.builder import HostBuilder
from trace_lint.formats.host.summary import summarize
from trace_lint.formats.json.ahead import Decoded
from trace_lint.formats.json.batches import Batch
from trace_lint.formats.json.stream import HeaderMember, JsonStream, load_member
from trace_lint.formats.json.structs import Violations, check_header, derive
from trace_lint.formats.source import Source
from trace_lint.model.faults import FaultLog, Place
from trace_lint.model.host import HostTrace
from trace_lint.model.summary import Summary
from trace_lint.toolkit import operations

_PARENT_KEY = re.compile(rb'"(ctrl_deps|parent)"\s*:')
#: The first node, whose keys tell the layout, nearly always lies within this many bytes.
_FIRST_NODE_BYTES = 64 << 10


@functools.cache
def node_decoder(legacy: bool) -> Any:
    """Linking only adds optional fields, so one model reads host and linked files."""
    node = derive(schema.LinkedLegacyNode if legacy else schema.LinkedNode)
    return msgspec.json.Decoder(list[node]).decode  # type: ignore[valid-type]


def _build_piece(legacy: bool, batches: Iterator[Batch[Any]]) -> HostBuilder | None:
    """A helper's work. A piece with a fault or a kernel gives None, and the reader redoes it:
    only the reader can keep faults in order, and see a parent in an earlier piece.
    """
    piece = HostBuilder(legacy, FaultLog())
    for batch in batches:
        piece.add(batch)
        if piece.faults or any(node.cat for node in batch.records):
            return None
        del batch
    return piece


def read(source: Source, summary: Summary, fields: Sequence[str] = ()) -> HostTrace | None:
    """The trace, or None, with the summary saying so, if the file proves to be something else."""
    head = source.peek(_FIRST_NODE_BYTES)
    key = _PARENT_KEY.search(head) or _PARENT_KEY.search(source.peek(HEAD_BYTES))
    legacy = key is not None and key[1] == b"parent"
    model = schema.LinkedLegacyNode if legacy else schema.LinkedNode
    violations = Violations(model, source.faults)
    stream = JsonStream(source, "nodes", "record", node_decoder(legacy), violations)
    builder, header = HostBuilder(legacy, source.faults), {}
    for item in stream.with_helpers(functools.partial(_build_piece, legacy)):
        if isinstance(item, HeaderMember):
            header[item.key] = load_member(item, source)
        elif isinstance(item, Decoded):
            builder.merge(item.value)
        else:
            builder.add(item)
        del item  # The next batch then takes over its memory, which is still in the CPU's cache.
    if not stream.has_array and not source.faults:
        others.NOT_A_TRACE.note_in(summary)
        return None
    summary.records, summary.refused = stream.count, max(0, stream.count - builder.rows)
    summary.uses_gpu = builder.uses_gpu
    _read_header(summary, header, builder)
    trace = HostTrace(
        summary=summary,
        header=header,
        names=list(builder.names),
        name=builder.name.array(),
        id=builder.id.array(),
        parent_id=builder.parent_id.array(),
        rf_id=builder.rf_id.array(),
        tid=builder.tid.array(),
        timed=builder.timed.array(),
        has_cat=builder.has_cat.array(),
        thread_dep=builder.thread_dep.array(),
        details=builder.details,
        legacy=legacy,
        sync_deps=builder.sync_deps,
    )
    renumbered = np.any(trace.id[trace.is_root] == 0)
    summary.kind = "linked" if renumbered or trace.timed.any() or trace.has_cat.any() else "host"
    summarize(trace)
    return trace


def _read_header(summary: Summary, header: dict[str, Any], builder: HostBuilder) -> None:
    faults = builder.faults
    check_header(schema.HostHeader, header, faults)
    identity.read_lineage(summary, header)
    identity.read_repairs(summary, header)
    if not any(fault.kind in ("truncated", "unreadable", "limit") for fault in faults.all()):
        for key in schema.HEADER_KEYS:
            if header.get(key) is None:
                faults.add("schema", key, f"`{key}` is missing", Place("header"))
    known = summary.schema in operations.KNOWN_SCHEMAS
    if builder.strideless and known and operations.schema_version(summary.schema) >= (1, 1, 1):
        message = "`strides` is missing, which schema 1.1.1 requires"
        place = Place(f"node {builder.without_strides[0]}")
        faults.add("schema", "strides", message, place, builder.strideless)
