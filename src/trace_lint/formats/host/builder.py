"""Collects batches of a host ET's nodes into columns."""

from __future__ import annotations

from itertools import compress
from typing import Any

import msgspec

from trace_lint.formats.columns import BOOL, INT32, GrowingColumn, Interner, packed
from trace_lint.formats.host import schema
from trace_lint.formats.json.batches import Batch
from trace_lint.model.faults import FaultLog, Place
from trace_lint.model.host import NodeDetail
from trace_lint.toolkit import devices, operations

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
#: torch writes a handful of attribute orders. A file with more must not fill the memory.
_MAX_LAYOUTS = 1000


def _is_id(value: Any) -> bool:
    return type(value) is int and -(2**63) <= value < 2**63


class HostBuilder:
    """Holds plain data alone, so that a helper process can hand one over to be merged."""

    def __init__(self, legacy: bool, faults: FaultLog) -> None:
        self.legacy, self.faults = legacy, faults
        self.names: Interner[str] = Interner()
        self.wanted: list[bool] = []
        self.name = GrowingColumn(INT32)
        self.id, self.parent_id, self.rf_id = GrowingColumn(), GrowingColumn(), GrowingColumn()
        self.tid, self.thread_dep = GrowingColumn(), GrowingColumn()
        self.sync_deps: list[tuple[int, int]] = []
        self.timed, self.has_cat = GrowingColumn(BOOL), GrowingColumn(BOOL)
        self.details: dict[int, NodeDetail] = {}
        self.call_ids: set[int] = set()
        self.layouts: dict[tuple[str, ...], tuple[int, int, str | None]] = {}
        self.without_strides: list[int] = []
        self.strideless = self.rows = 0
        self.uses_gpu = False
        families = devices.table().families.values()
        #: How the device of a tensor on an accelerator begins, such as ``"cuda:``.
        self.tensor_marks = [f'"{kind}:'.encode() for row in families for kind in row.tensors]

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

    def merge(self, other: HostBuilder) -> None:
        """Add the nodes that another builder has, if it met no fault and no kernel."""
        renumbered = packed([self.names[name] for name in other.names], INT32)
        self.name.extend_array(renumbered[other.name.array()])
        self.wanted += compress(other.wanted, (renumbered >= len(self.wanted)).tolist())
        for column in ("id", "parent_id", "rf_id", "tid", "thread_dep", "timed", "has_cat"):
            getattr(self, column).extend_array(getattr(other, column).array())
        self.sync_deps += [(self.rows + row, awaited) for row, awaited in other.sync_deps]
        self.details.update((self.rows + row, detail) for row, detail in other.details.items())
        self.call_ids |= other.call_ids
        self.without_strides = self.without_strides or other.without_strides
        self.strideless += other.strideless
        self.uses_gpu |= other.uses_gpu
        self.rows += other.rows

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
        self.wanted += [
            bool(
                operations.call_role(name)
                or operations.is_comm_kernel(name)
                or operations.is_functional(name)
                or "process_group:init" in name
            )
            for name in self.names.since(len(self.wanted))
        ]
        nodes, wanted = batch.records, self.wanted
        chosen = [row for row, number in enumerate(numbers) if wanted[number]]
        self.call_ids.update(nodes[row].id for row in chosen)
        chosen += [
            row for row, node in enumerate(nodes) if node.cat and parents[row] in self.call_ids
        ]
        texts = _split(batch.text) if chosen else []
        for row in sorted(set(chosen)):
            node = nodes[row]
            try:
                whole = msgspec.json.decode(texts[row])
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
            self.details[self.rows + row] = NodeDetail(
                values, types, attrs, node.ts, group, shapes or ()
            )
