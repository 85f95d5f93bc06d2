"""Writes nodes as a Chakra graph, under the attribute names of Chakra's converter."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, BinaryIO

from trace_lint.formats.chakra.proto import behind_length, frame, messages
from trace_lint.model.labels import Label
from trace_lint.rewrite.convert.nodes import PlannedNode
from trace_lint.rewrite.convert.plan import Comm
from trace_lint.rewrite.convert.slots import ON_HOST
from trace_lint.toolkit import node_types, operations
from trace_lint.version import __version__

_SCHEMA_VERSION = "0.0.4"
_INT32 = 2**31
_COMM_TYPES = {op: number for number, op in enumerate(operations.CHAKRA_OPS)}


def _template(name: str, *, on_host: bool, kind: int = node_types.COMP, **numbers: Any) -> bytes:
    """The encoded fields that many nodes share. Encoded parts of a message join to the whole."""
    node = messages().node(name=name, type=kind)
    node.attr.add(name="is_cpu_op", bool_val=on_host)
    for key, value in numbers.items():
        if type(value) is int:
            node.attr.add(name=key, int64_val=value)
    encoded: bytes = node.SerializeToString()
    return encoded


def _comm_template(comm: Comm) -> bytes:
    if comm.replayed:
        return _template(comm.name, on_host=False)
    common = _template(
        comm.name,
        on_host=False,
        kind={"send": node_types.SEND, "recv": node_types.RECV}.get(comm.op, node_types.COLLECTIVE),
        comm_type=_COMM_TYPES.get(comm.op),
        comm_size=comm.size,
    )
    node = messages().node()
    ends = {"comm_src": comm.source, "comm_dst": comm.destination, "comm_tag": comm.tag}
    for key, value in ends.items():
        if value is not None:
            node.attr.add(name=key, int32_val=value % _INT32)
    if comm.group is not None:
        node.attr.add(name="pg_name", string_val=comm.group)
    return common + bytes(node.SerializeToString())


def _node_template(what: Comm | Label | str, slot: int) -> bytes:
    if isinstance(what, Comm):
        return _comm_template(what)
    if isinstance(what, str):
        return _template(what, on_host=slot == ON_HOST)
    if slot == ON_HOST:
        return _template(what.name, on_host=True, tid=what.tid)
    return _template(what.name, on_host=False, stream=what.stream)


def write_nodes(
    nodes: Sequence[PlannedNode], out: BinaryIO, world_size: int | None, copy_of: int | None
) -> None:
    metadata = messages().metadata(version=_SCHEMA_VERSION)
    metadata.attr.add(name="writer", string_val=f"trace-lint {__version__}")
    # Without the world size, a run that lacks its last ranks would look whole.
    if world_size:
        metadata.attr.add(name="world_size", int64_val=world_size)
    if copy_of is not None:
        metadata.attr.add(name="copy_of_rank", int64_val=copy_of)
    out.write(frame(metadata))
    template = functools.cache(_node_template)
    # Filling in the same two messages for every node is much faster than making new ones.
    message, with_rf_id = messages().node(), messages().node()
    rf_id = with_rf_id.attr.add(name="rf_id")
    for number, node in enumerate(nodes):
        message.Clear()
        message.id, message.start_time_micros = number, node.start
        message.duration_micros = node.duration
        message.data_deps.extend(node.needs)
        body = message.SerializeToString() + template(node.what, node.slot)
        if node.rf_id > 0:
            rf_id.int64_val = node.rf_id
            body += with_rf_id.SerializeToString()
        out.write(behind_length(body))
