"""Reads a Chakra graph, as protobuf or as chakra_jsonizer's dump, into columns."""

from __future__ import annotations

import functools
import re
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from google.protobuf.message import DecodeError

from trace_lint.formats import chakra_proto, limits
from trace_lint.formats import chakra_schema as schema
from trace_lint.formats.columns import Column
from trace_lint.formats.jsonstream import concatenated
from trace_lint.formats.source import Source
from trace_lint.formats.structs import Violations, derive
from trace_lint.model import identity
from trace_lint.model.chakra import COMM_TYPES, Attributes, ChakraTrace, Dependencies, summarize
from trace_lint.model.faults import Place
from trace_lint.model.summary import Summary

#: The attribute is_cpu_op = true, on the wire. Finding it costs far less than listing attributes.
_CPU_ON_WIRE = b"\x0a\x09is_cpu_op\xd8\x01\x01"
_CPU_IN_DUMP = re.compile(
    rb'"is_cpu_op"\s*,\s*"boolVal"\s*:\s*true|"boolVal"\s*:\s*true\s*,\s*"name"\s*:\s*"is_cpu_op"'
)
_WRAP = 2**64


class _Builder:
    def __init__(self) -> None:
        self.id, self.duration, self.type = Column("Q"), Column("Q"), Column("i")
        self.is_cpu = Column("?")
        self.counts, self.deps = (Column("i"), Column("i")), (Column("Q"), Column("Q"))
        self.comm: dict[int, tuple[str, Attributes]] = {}
        self.rows = 0

    def add(self, nodes: list[Any], is_cpu: list[bool]) -> list[int]:
        """Append the nodes, and give back their types."""
        types = [node.type for node in nodes]
        self.type.extend(types)
        self.is_cpu.extend(is_cpu)
        self.id.extend([node.id for node in nodes])
        self.duration.extend([node.duration_micros for node in nodes])
        listed = [node.ctrl_deps[:] for node in nodes], [node.data_deps[:] for node in nodes]
        for counts, deps, lists in zip(self.counts, self.deps, listed, strict=True):
            counts.extend(list(map(len, lists)))
            deps.extend(list(chain.from_iterable(lists)))
        self.rows += len(nodes)
        return types

    def finish(self, source: Source, summary: Summary, header: dict[str, Any]) -> ChakraTrace:
        identity.read_lineage(summary, header)
        identity.read_repairs(summary, header)
        summary.records = self.rows + summary.refused
        ctrl, data = (
            Dependencies(np.repeat(np.arange(self.rows), counts.array()), deps.array())
            for counts, deps in zip(self.counts, self.deps, strict=True)
        )
        trace = ChakraTrace(
            summary=summary,
            header=header,
            id=self.id.array(),
            type=self.type.array(),
            duration=self.duration.array(),
            is_cpu=self.is_cpu.array(),
            ctrl_deps=ctrl,
            data_deps=data,
            comm=self.comm,
        )
        unknown = np.flatnonzero((trace.type < 0) | (trace.type >= len(schema.NODE_TYPES)))
        if len(unknown):
            message = f"`type` is {trace.type[unknown[0]]}, which is no Chakra node type"
            place = Place(trace.record(unknown[0]))
            source.faults.add("schema", "type", message, place, len(unknown))
        summarize(trace)
        return trace


def _attributes(message: Any) -> Attributes:
    return {attr.name: chakra_proto.attribute_value(attr) for attr in message.attr}


def read_protobuf(source: Source, summary: Summary) -> ChakraTrace:
    summary.kind = "chakra"
    builder, messages = _Builder(), chakra_proto.messages()
    header: dict[str, Any] | None = None
    for frames, offset in chakra_proto.frames(source):
        if header is None:
            first = frames.pop(0)
            metadata = _parse(messages.metadata, first, source, Place("metadata", None, 0))
            if metadata is None:
                source.faults.add("unreadable", "not-chakra", "the file is not Chakra protobuf")
                break
            header = {name: value for name, (_, value) in _attributes(metadata).items()}
            offset += len(first)
        # A length is one byte, so a run of NULs would otherwise read as that many empty nodes.
        if frames.count(b"\0") > 1:
            at = offset + sum(map(len, frames[: frames.index(b"\0")]))
            message = "a run of NUL bytes stands where nodes should be"
            source.faults.add("unreadable", "protobuf", message, Place(None, None, at))
            frames = [each for each in frames if each != b"\0"]
        try:
            nodes = messages.nodes.FromString(b"\x0a".join([b"", *frames])).nodes[:]
        except DecodeError:
            nodes, frames = _one_by_one(frames, offset, builder.rows, source)
        first_row = builder.rows
        types = builder.add(nodes, [_CPU_ON_WIRE in each for each in frames])
        for at in np.flatnonzero(np.array(types) >= min(COMM_TYPES)).tolist():
            if types[at] in COMM_TYPES:
                builder.comm[first_row + at] = nodes[at].name, _attributes(nodes[at])
    return builder.finish(source, summary, header or {})


def _parse(message: Any, framed: bytes, source: Source, place: Place) -> Any:
    try:
        return message.FromString(chakra_proto.unframe(framed))
    except DecodeError:
        source.faults.add("unreadable", "protobuf", "a record is not valid protobuf", place)
        return None


def _one_by_one(
    frames: list[bytes], offset: int, count: int, source: Source
) -> tuple[list[Any], list[bytes]]:
    nodes, kept = [], []
    for number, framed in enumerate(frames, count + 1):
        place = Place(f"record {number}", None, offset)
        if (node := _parse(chakra_proto.messages().node, framed, source, place)) is not None:
            nodes.append(node)
            kept.append(framed)
        offset += len(framed)
    return nodes, kept


class _DumpedNode(msgspec.Struct, gc=False):
    id: int
    type: int
    duration_micros: int
    ctrl_deps: list[int]
    data_deps: list[int]


@functools.cache
def _dump_decoder(model: Any) -> Any:
    return msgspec.json.Decoder(derive(model)).decode


def _dumped_attributes(text: bytes) -> Attributes:
    """Protobuf's JSON spells ``int64_val`` as ``int64Val``, and 64-bit numbers as strings."""
    attributes: Attributes = {}
    for attr in msgspec.json.decode(text).get("attr", []):
        for key, value in attr.items():
            kind = re.sub("(Val|List)$", lambda match: "_" + match[0].lower(), key)
            if kind.endswith("_list"):
                value = value.get("values", []) if isinstance(value, dict) else None
                if kind == "bool_list":
                    value = [bool(item) for item in value] if isinstance(value, list) else None
            elif kind.endswith(("32_val", "64_val")):
                digits = re.fullmatch(r"-?[0-9]{1,19}", str(value))
                kind, value = (kind, max(-(2**63), int(value))) if digits else ("text_val", value)
            elif kind in ("bool_val", "string_val"):
                value = bool(value) if kind == "bool_val" else str(value)
            elif not kind.endswith("_val"):
                continue
            attributes[attr.get("name", "")] = kind, value
    return attributes


def read_dump(source: Source, summary: Summary) -> ChakraTrace:
    summary.kind = "chakra-json"
    builder, header = _Builder(), {}
    for position, (text, place) in enumerate(concatenated(source)):
        model = schema.Node if position else schema.GlobalMetadata
        try:
            record = _dump_decoder(model)(text)
            if not position:
                header = {name: value for name, (_, value) in _dumped_attributes(text).items()}
                continue
            kind = schema.NODE_TYPES.index(record.type)
            if kind in COMM_TYPES:
                builder.comm[builder.rows] = record.name, _dumped_attributes(text)
        except msgspec.DecodeError as error:
            Violations(model, source.faults)(text, error, place)
            summary.refused += 1
            continue
        except RecursionError:
            source.faults.add("limit", "nesting", str(limits.too_deep()), place)
            break
        node = _DumpedNode(
            int(record.id) % _WRAP,
            kind,
            int(record.duration_micros) % _WRAP,
            [int(dep) % _WRAP for dep in record.ctrl_deps],
            [int(dep) % _WRAP for dep in record.data_deps],
        )
        builder.add([node], [_CPU_IN_DUMP.search(text) is not None])
    return builder.finish(source, summary, header)
