"""Merges a collective's nested host records into one call, for Kineto and host traces alike."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence

import msgspec

from trace_lint.model import devices, names
from trace_lint.model.collectives import Call, Part

#: The other side in a label such as ``nccl:send 1->2``, numbered within the group.
_PEER = re.compile(r"(?:->|<-)(\d{1,9})")
_NOT_CALLS = ("wait", "init", "split", "register", "abort", "shutdown")


class CommRecord(msgspec.Struct):
    """A ``c10d::*``, ``record_param_comms`` or ``nccl:*`` record, with what it states."""

    name: str
    record: int
    part: Part
    collective: str | None = None
    group: str | None = None
    group_size: int | None = None
    in_elements: int | None = None
    out_elements: int | None = None
    dtype: str | None = None
    peer: int | None = None
    seq: int | None = None

    @property
    def is_bookkeeping(self) -> bool:
        return is_bookkeeping(self.collective)


def is_bookkeeping(collective: str | None) -> bool:
    """Whether a record with this collective name is about waiting or set-up, and no call."""
    return (collective or "").startswith(_NOT_CALLS)


def stating_record(records: Sequence[CommRecord]) -> int | None:
    """The position of the record that states the call's group and sizes, if one does."""
    stating = (at for at, r in enumerate(records) if r.part.role == "record" and r.collective)
    return next(stating, None)


def make_call(records: Sequence[CommRecord]) -> Call | None:
    """The call that these nested records, outermost first, stand for."""
    spellings = [r.collective if r.part.role == "record" else r.name for r in records]
    op = next(filter(None, (names.operation(name) for name in spellings if name)), None)
    position = stating_record(records)
    stated = None if position is None else records[position]
    if op is None and stated is None:
        return None
    name = stated.collective if stated else next(filter(None, spellings))
    backend = next(filter(None, (names.backend_of(r.name) for r in records)), None)
    call = Call(op or "unknown", name or "", records[0].record, [r.part for r in records], backend)
    if stated:
        call.group = stated.group or None
        call.group_size, call.dtype, call.seq = stated.group_size, stated.dtype, stated.seq
        call.in_elements, call.out_elements = stated.in_elements, stated.out_elements
        call.peer = stated.peer
    if call.peer is None and op in names.P2P:
        call.peer = next((int(m[1]) for r in records if (m := _PEER.search(r.name))), None)
    return call


def _has_part(call: Call, role: str) -> bool:
    return any(part.role == role for part in call.parts)


def settle_backends(calls: list[Call], stated: str) -> list[Call]:
    """Name each call's backend, and drop the twins, such as ``gloo:*``, on worker threads."""
    table = devices.table()
    labelled = sorted({call.backend for call in calls if call.backend})
    named = [*labelled, *(library.name for library in table.libraries_in(stated))]
    threaded = next(filter(table.runs_on_threads, named), None)
    # A record without a label is of a library that the file has labels of, or else of the first
    # in the table that runs kernels. Libraries on worker threads write no records.
    recording = [
        *filter(table.runs_kernels, labelled),
        *(backend for backend in labelled if not table.runs_on_threads(backend)),
        *filter(table.runs_kernels, table.libraries),
    ]
    for call in calls:
        if call.backend is None:
            call.backend = next(iter(recording), None) if _has_part(call, "record") else threaded
    with_twins = {
        c.backend for c in calls if table.runs_on_threads(c.backend) and _has_part(c, "c10d")
    }
    return [call for call in calls if call.backend not in with_twins or _has_part(call, "c10d")]


def batch_before(calls: Sequence[Call], served: Container[int], marked: bool) -> list[Call]:
    """The calls at the end of one thread's list that a single later kernel serves.

    ``served`` holds the records of calls that have a kernel already. Without a ``coalesced``
    marker, only sends and receives are taken to wait for a shared kernel.
    """
    batch: list[Call] = []
    for call in reversed(calls):
        p2p = call.op in names.P2P
        taken = call.record in served or call.batch
        if taken or devices.table().runs_on_threads(call.backend) or not (marked or p2p):
            break
        if batch:
            alike = p2p if batch[0].op in names.P2P else call.op == batch[0].op
            if not alike or call.group != batch[0].group:
                break
        batch.append(call)
    return batch[::-1]
