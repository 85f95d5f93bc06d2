"""Streams one file of a repaired copy to disk."""

from __future__ import annotations

import contextlib
import gzip
import shutil
from pathlib import Path
from typing import Any

import msgspec

from trace_lint.errors import TraceLintError
from trace_lint.files import atomic_file
from trace_lint.formats.json.stream import JsonStream, Member
from trace_lint.formats.source import Source, open_binary, open_source
from trace_lint.model.faults import FaultLog, Place
from trace_lint.model.summary import REPAIRS_KEY
from trace_lint.rewrite.plan import Edit
from trace_lint.rewrite.records import spaced

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


def write(edit: Edit, path: Path) -> None:
    with atomic_file(path) as raw:
        if not edit.changes:
            with open_binary(edit.file.path) as original:
                shutil.copyfileobj(original, raw)
            return
        notes = [*edit.file.repairs, *(f"{defect}: {what}" for defect, what in edit.changes)]
        with contextlib.ExitStack() as stack:
            source = stack.enter_context(open_source(edit.file.path, FaultLog()))
            out: Any = raw
            if edit.gzipped:
                out = stack.enter_context(gzip.GzipFile("", "wb", 4, raw, mtime=0))
            (_chakra if edit.file.kind == "chakra" else _json)(edit, source, out, notes)
            if source.size != edit.file.size:
                raise TraceLintError(f"{edit.file.path} changed while it was being repaired")


def _refuse(text: bytes, error: Exception, place: Place) -> None:
    raise TraceLintError(f"{place.record} cannot be copied: {error}")


def _json(edit: Edit, source: Source, out: Any, notes: list[str]) -> None:
    array = "traceEvents" if edit.file.kind == "kineto" else "nodes"
    trailing = {**edit.trailing, REPAIRS_KEY: notes}
    before = [spaced(key) + b": " + spaced(value) for key, value in edit.leading.items()]
    after: list[bytes] = []
    opened = written = False

    def add_records(text: bytes) -> None:
        nonlocal opened, written
        if not opened:
            out.write(b"{\n" + b",\n".join([*before, spaced(array) + b": [\n"]))
        out.write(b",\n" * (written and bool(text)) + text)
        opened, written = True, written or bool(text)

    for item in JsonStream(source, array, "record", _split, _refuse):
        if isinstance(item, Member):
            if item.key not in edit.leading and item.key not in trailing and item.key != array:
                (after if opened else before).append(spaced(item.key) + b": " + item.text)
        elif edit.records:
            texts = [bytes(record) for record in item.records]
            for change in edit.records:
                texts = list(map(change, texts))
            add_records(b",\n".join(texts))
        else:
            add_records(item.text[1:-1])
    add_records(b",\n".join(map(spaced, edit.appended)))
    after += [spaced(key) + b": " + spaced(value) for key, value in trailing.items()]
    out.write(b",\n".join([b"\n]", *after]) + b"\n}\n")


def _chakra(edit: Edit, source: Source, out: Any, notes: list[str]) -> None:
    from trace_lint.formats.chakra.proto import frame, frames, messages, unframe

    for batch, offset in frames(source):
        if offset == 0:
            metadata = messages().metadata.FromString(unframe(batch.pop(0)))
            earlier = next((attr for attr in metadata.attr if attr.name == REPAIRS_KEY), None)
            (earlier or metadata.attr.add(name=REPAIRS_KEY)).string_list.values[:] = notes
            out.write(frame(metadata))
        for framed in batch:
            node = messages().node.FromString(unframe(framed))
            altered = [change(node) for change in edit.nodes]
            out.write(frame(node) if any(altered) else framed)
