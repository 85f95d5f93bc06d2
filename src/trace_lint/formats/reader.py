"""Reads any file once: recognises it, and hands it to its format's reader."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import BinaryIO

from trace_lint.formats import limits
from trace_lint.formats.recognize import HEAD_BYTES, TRACE_NAME, recognize
from trace_lint.formats.source import CHUNK_BYTES, Source, open_binary
from trace_lint.model.faults import FaultLog
from trace_lint.model.summary import Group, Summary
from trace_lint.model.trace import Trace


def read_path(path: str, fields: Sequence[str] = ()) -> tuple[Summary, Trace | None]:
    """A file's summary and, if it is a trace, its columns. Damage is logged, never raised."""
    name = os.path.basename(path)
    try:
        with open_binary(path) as file:
            return read_file(file, name, fields)
    except OSError as error:
        return unreadable(name, error.strerror or str(error)), None


def unreadable(name: str, reason: str, *, always: bool = False) -> Summary:
    """The summary of something that cannot be read: a fault, if its name suggests a trace."""
    if not always and not TRACE_NAME.search(name):
        return Summary("unrelated", f"a file that cannot be read ({reason})")
    faults = FaultLog()
    faults.add("unreadable", "access", f"it cannot be read: {reason}")
    return Summary("unknown", faults=faults.all())


def read_file(
    file: BinaryIO, name: str, fields: Sequence[str] = (), chunk_bytes: int = CHUNK_BYTES
) -> tuple[Summary, Trace | None]:
    faults = FaultLog()
    source = Source(file, faults, chunk_bytes)
    summary, trace = Summary("unknown"), None
    try:
        trace = _dispatch(source, summary, name, fields)
    except limits.LimitExceeded as error:
        faults.add("limit", error.key, str(error))
    summary.size, summary.gzipped, summary.encoding = source.size, source.gzipped, source.encoding
    summary.spelled_rank = source.spelled_rank
    damaged_gzip = any(fault.key == "gzip" for fault in faults.all())
    if summary.kind in ("unrelated", "unparsable") and damaged_gzip and ".json" in name:
        summary.kind = "unknown"
    if summary.is_trace or summary.kind == "unknown":
        # Damaged gzip cuts the text inside it short, which is no second fault.
        summary.faults = [
            fault
            for fault in faults.all()
            if not (damaged_gzip and fault.kind == "truncated" and fault.key != "gzip")
        ]
    return summary, trace


def _dispatch(source: Source, summary: Summary, name: str, fields: Sequence[str]) -> Trace | None:
    verdict = recognize(source, name)
    if verdict.reader == "kineto":
        from trace_lint.formats.kineto import reader as kineto

        return kineto.read(source, summary, fields)
    if verdict.reader == "host":
        from trace_lint.formats.host import reader as host

        return host.read(source, summary)
    if verdict.reader != "none":
        from trace_lint.formats.chakra import reader as chakra

        read = chakra.read_protobuf if verdict.reader == "chakra" else chakra.read_dump
        return read(source, summary)
    summary.kind, summary.description = verdict.kind, verdict.description
    summary.groups = [
        Group(group, len(ranks), [rank for rank in ranks if 0 <= rank < 2**31])
        for group, ranks in (verdict.groups or {}).items()
    ]
    if name.endswith((".json", ".gz")):
        source.peek(HEAD_BYTES)
    return None
