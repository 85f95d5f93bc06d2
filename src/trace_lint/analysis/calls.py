"""Merges a collective's nested host records into one call, for Kineto and host traces alike."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

import msgspec

from trace_lint.model import names
from trace_lint.model.collectives import Call, Part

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
        return (self.collective or "").startswith(_NOT_CALLS)


def make_call(records: Sequence[CommRecord]) -> Call | None:
    """The call that these nested records, outermost first, stand for."""
    spellings = [r.collective if r.part.role == "record" else r.name for r in records]
    op = next(filter(None, (names.operation(name) for name in spellings if name)), None)
    stated = next((r for r in records if r.part.role == "record" and r.collective), None)
    if op is None and stated is None:
        return None
    name = stated.collective if stated else next(filter(None, spellings))
    backend = next(filter(None, (names.backend_of(r.name) for r in records)), None)
    call = Call(op or "unknown", name or "", records[0].record, [r.part for r in records], backend)
    if stated:
        call.group = sys.intern(stated.group) if stated.group else None
        call.group_size, call.dtype, call.seq = stated.group_size, stated.dtype, stated.seq
        call.in_elements, call.out_elements = stated.in_elements, stated.out_elements
        call.peer = stated.peer
    if call.peer is None and op in names.P2P:
        call.peer = next((int(m[1]) for r in records if (m := _PEER.search(r.name))), None)
    return call


def settle_backends(calls: list[Call], stated: str) -> list[Call]:
    """Name each call's backend, and drop the ``gloo:*`` twins that run on worker threads."""

    def roles(call: Call) -> set[str]:
        return {part.role for part in call.parts}

    seen = {call.backend for call in calls}
    for call in calls:
        if call.backend is None and "record" in roles(call):
            others = seen - {None, "gloo", "nccl"}
            call.backend = min(filter(None, others)) if others and "nccl" not in seen else "nccl"
        elif call.backend is None and ("gloo" in seen or "gloo" in stated):
            call.backend = "gloo"
    if any(call.backend == "gloo" and "c10d" in roles(call) for call in calls):
        return [call for call in calls if call.backend != "gloo" or "c10d" in roles(call)]
    return calls


def batch_before(calls: Sequence[Call], served: set[int], marked: bool) -> list[Call]:
    """The calls at the end of one thread's list that a single later kernel serves.

    ``served`` holds the records of calls that have a kernel already. Without a ``coalesced``
    marker, only sends and receives are taken to wait for a shared kernel.
    """
    batch: list[Call] = []
    for call in reversed(calls):
        p2p = call.op in names.P2P
        if call.record in served or call.batch or call.backend == "gloo" or not (marked or p2p):
            break
        if batch:
            alike = p2p if batch[0].op in names.P2P else call.op == batch[0].op
            if not alike or call.group != batch[0].group:
                break
        batch.append(call)
    return batch[::-1]
