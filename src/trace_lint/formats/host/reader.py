"""Reads a host Execution Trace, or a linked one, into columns."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from trace_lint.formats import identity, others
from trace_lint.formats.columns import BOOL, INT32, Column, Interner
from trace_lint.formats.head import HEAD_BYTES
from trace_lint.formats.host import schema
from trace_lint.formats.host.summary import summarize
from trace_lint.formats.json.stream import Batch, JsonStream, Member, load_member
from trace_lint.formats.json.structs import Violations, check_header, derive
from trace_lint.formats.source import Source
from trace_lint.model import devices, names
from trace_lint.model.faults import FaultLog, Place
from trace_lint.model.host import HostTrace, NodeDetail
from trace_lint.model.summary import Summary

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_PARENT_KEY = re.compile(rb'"(ctrl_deps|parent)"\s*:')
#: The first node, whose keys tell the layout, nearly always lies within this many bytes.
_FIRST_NODE_BYTES = 64 << 10
#: torch writes a handful of attribute orders. A file with more must not fill the memory.
_MAX_LAYOUTS = 1000


@functools.cache
def node_decoder(legacy: bool) -> Any:
    """Linking only adds optional fields, so one model reads host and linked files."""
    node = derive(schema.LinkedLegacyNode if legacy else schema.LinkedNode)
    return msgspec.json.Decoder(list[node]).decode  # type: ignore[valid-type]


def _is_id(value: Any) -> bool:
    return type(value) is int and -(2**63) <= value < 2**63


class _Builder:
    def __init__(self, legacy: bool, faults: FaultLog) -> None:
        self.legacy, self.faults = legacy, faults
        self.names: Interner[str] = Interner()
        self.wanted: list[bool] = []
        self.name = Column(INT32)
        self.id, self.parent_id, self.rf_id = Column(), Column(), Column()
        self.tid, self.thread_dep = Column(), Column()
        self.sync_deps: list[tuple[int, int]] = []
        self.timed, self.has_cat = Column(BOOL), Column(BOOL)
        self.details: dict[int, NodeDetail] = {}
        self.call_ids: set[int] = set()
        self.layouts: dict[tuple[str, ...], tuple[int, int, str | None]] = {}
        self.without_strides: list[int] = []
        self.strideless = self.rows = 0
        self.uses_gpu = False
        families = devices.table().families.values()
        #: How the device of a tensor on an accelerator begins, such as ``"cuda:``.
        self.tensor_marks = [f'"{kind}:'.encode() for each in families for kind in each.tensors]

    def add(self, batch: Batch[Any]) -> None:
        nodes = batch.records
        ids = [node.id for node in nodes]
        self.id.extend(ids)
        numbers = [self.names[node.name] for node in nodes]
        self.name.extend(numbers)
        self.timed.extend([node.ts is not None for node in nodes])
        self.has_cat.extend([node.cat not in (None, "cpu_op", "user_annotation") for node in nodes])
        self.thread_dep.extend([node.inter_thread_dep or 0 for node in nodes])
        self.sync_deps += [
            (row, awaited)
            for row, node in enumerate(nodes, self.rows)
            if node.sync_dep
            for awaited in node.sync_dep
        ]
        if self.legacy:
            parents = [node.parent for node in nodes]
            self.rf_id.extend([node.rf_id for node in nodes])
            self.tid.extend([node.tid if type(node.tid) is int else 0 for node in nodes])
        else:
            parents = [node.ctrl_deps for node in nodes]
            self._attributes(nodes)
        self.parent_id.extend(parents)
        self._details(batch, numbers, parents)
        self.uses_gpu = self.uses_gpu or any(mark in batch.text for mark in self.tensor_marks)
        self.rows += len(nodes)

    def _attributes(self, nodes: list[Any]) -> None:
        rf_ids, tids = [], []
        for node in nodes:
            attrs = node.attrs
            layout = tuple([attr.name for attr in attrs])
            rf_at, tid_at, absent = self.layouts.get(layout) or self._learn(layout)
            rf_id = attrs[rf_at].value if rf_at >= 0 else 0
            tid = attrs[tid_at].value if tid_at >= 0 else 0
            if absent:
                message = f"`attrs` has no `{absent}`"
                self.faults.add("schema", f"attrs.{absent}", message, Place(f"node {node.id}"))
            if not (_is_id(rf_id) and _is_id(tid)):
                message = "the `rf_id` or `tid` attribute is not an integer"
                self.faults.add("schema", "attrs.value", message, Place(f"node {node.id}"))
                rf_id = tid = 0
            rf_ids.append(rf_id)
            tids.append(tid)
        self.rf_id.extend(rf_ids)
        self.tid.extend(tids)
        bare = [n.id for n in nodes if n.inputs.strides is None or n.outputs.strides is None]
        self.strideless += len(bare)
        self.without_strides = self.without_strides or bare[:1]

    def _learn(self, layout: tuple[str, ...]) -> tuple[int, int, str | None]:
        rf_at, tid_at = (layout.index(key) if key in layout else -1 for key in ("rf_id", "tid"))
        absent = next((key for key in schema.STANDARD_ATTRS if key not in layout), None)
        if len(self.layouts) < _MAX_LAYOUTS:
            self.layouts[layout] = rf_at, tid_at, absent
        return rf_at, tid_at, absent

    def _details(self, batch: Batch[Any], numbers: list[int], parents: list[int]) -> None:
        """Decode in full the communication nodes, and kernels of any name beneath them."""
        newest = reversed(self.names)
        self.wanted += [
            bool(
                names.call_role(name)
                or names.is_comm_kernel(name)
                or names.is_functional(name)
                or "process_group:init" in name
            )
            for name in reversed([next(newest) for _ in range(len(self.names) - len(self.wanted))])
        ]
        nodes, wanted = batch.records, self.wanted
        chosen = [at for at, number in enumerate(numbers) if wanted[number]]
        self.call_ids.update(nodes[at].id for at in chosen)
        chosen += [at for at, node in enumerate(nodes) if node.cat and parents[at] in self.call_ids]
        texts = _split(batch.text) if chosen else []
        for at in sorted(set(chosen)):
            node = nodes[at]
            try:
                whole = msgspec.json.decode(texts[at])
            except msgspec.DecodeError as error:
                self.faults.add("schema", "inputs", f"`inputs`: {error}", Place(f"node {node.id}"))
                continue
            if self.legacy:
                values, types, attrs = whole["inputs"], whole["input_types"], {}
                shapes = whole.get("input_shapes")
            else:
                values, types = whole["inputs"]["values"], whole["inputs"]["types"]
                shapes = whole["inputs"].get("shapes")
                attrs = {attr.name: attr.value for attr in node.attrs}
            group = str(node.pg_name) if node.pg_name not in (None, "") else None
            self.details[self.rows + at] = NodeDetail(
                values, types, attrs, node.ts, group, shapes or ()
            )


def read(source: Source, summary: Summary, fields: Sequence[str] = ()) -> HostTrace | None:
    """The trace, or None, with the summary saying so, if the file proves to be something else."""
    head = source.peek(_FIRST_NODE_BYTES)
    key = _PARENT_KEY.search(head) or _PARENT_KEY.search(source.peek(HEAD_BYTES))
    legacy = key is not None and key[1] == b"parent"
    model = schema.LinkedLegacyNode if legacy else schema.LinkedNode
    violations = Violations(model, source.faults)
    stream = JsonStream(source, "nodes", "record", node_decoder(legacy), violations)
    builder, header = _Builder(legacy, source.faults), {}
    for item in stream:
        if isinstance(item, Member):
            header[item.key] = load_member(item, source)
        else:
            builder.add(item)
    if not stream.has_array and not source.faults:
        summary.pass_over(others.NOT_A_TRACE)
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


def _read_header(summary: Summary, header: dict[str, Any], builder: _Builder) -> None:
    faults = builder.faults
    check_header(schema.HostHeader, header, faults)
    identity.read_lineage(summary, header)
    identity.read_repairs(summary, header)
    if not any(fault.kind in ("truncated", "unreadable", "limit") for fault in faults.all()):
        for key in schema.HEADER_KEYS:
            if header.get(key) is None:
                faults.add("schema", key, f"`{key}` is missing", Place("header"))
    known = summary.schema in names.KNOWN_SCHEMAS
    if builder.strideless and known and names.schema_version(summary.schema) >= (1, 1, 1):
        message = "`strides` is missing, which schema 1.1.1 requires"
        place = Place(f"node {builder.without_strides[0]}")
        faults.add("schema", "strides", message, place, builder.strideless)
