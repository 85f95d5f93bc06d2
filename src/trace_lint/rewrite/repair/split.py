"""Gives each recording in a file that holds several a file of its own."""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import count, pairwise
from pathlib import Path

from trace_lint.errors import TraceLintError
from trace_lint.formats.limits import MAX_ARCHIVE_MEMBERS
from trace_lint.formats.packing import copy_name
from trace_lint.formats.source import Source, open_source
from trace_lint.model.faults import FaultLog
from trace_lint.model.summary import Summary
from trace_lint.rewrite.repair.plan import Edit, to_copy
from trace_lint.rewrite.repair.write import GZIP_LEVEL, write

#: Where a document starts, by a first key that no object within one has; or a key of a record.
_MARK = re.compile(
    rb'(?P<start>\{\s{0,80}"(?:(?:schemaVersion|deviceProperties|distributedInfo|traceEvents'
    rb'|baseTimeNanoseconds|finish_ts)"\s?:|schema"\s?:\s?"\d))'
    rb'|[\]}]\s{0,80}(?P<bare>\[)\s{0,80}\{|"(?:ph|ctrl_deps|parent)"\s?:'
)
#: No match of that is longer.
_MARK_BYTES = 256


def find_cuts(edits: Iterable[Edit]) -> dict[Edit, list[int]]:
    """For each file with several recordings, the offsets at which the later ones start."""
    suspects = to_copy(edit for edit in edits if _may_hold_several(edit.file))
    return {edit: cuts for edit in suspects if (cuts := _cuts(edit.file))}


def _may_hold_several(file: Summary) -> bool:
    """What follows a whole recording is trailing data. After a cut one, it reads as damage."""
    keys = {fault.key for fault in file.faults}
    is_unsafe = file.fault("unreadable", "limit") or "moving" in keys
    is_json = file.stage is not None and file.stage != "chakra"
    return is_json and not is_unsafe and not keys.isdisjoint(("trailing", "garbage"))


def _marks(source: Source) -> Iterator[tuple[int, str | None]]:
    """The offset of each mark, and the name of its group in the pattern."""
    text, base, is_last = b"", 0, False
    while not is_last:
        chunk = source.read()
        text, is_last = text + chunk, not chunk
        done = len(text) if is_last else max(0, len(text) - _MARK_BYTES)
        for match in _MARK.finditer(text):
            if match.start() < done:
                yield base + match.start(match.lastgroup or 0), match.lastgroup
        text, base = text[done:], base + done


def _cuts(file: Summary) -> list[int]:
    """Only a stretch with a record in it counts as a recording, be it without a header."""
    end = next((f.places[0].offset for f in file.faults if f.key == "trailing"), None)
    starts: list[int] = []
    start = 0
    with open_source(file.source, FaultLog()) as source:
        for offset, kind in _marks(source):
            if end is not None and offset >= end:
                starts, start, end = starts or [0], end, None
            # Two brackets prove little, so they count only in a file that opens as a list.
            if kind == "start" or (kind == "bare" and file.bare_array):
                start = offset
            elif kind is None and start not in starts[-1:]:
                starts.append(start)
            if len(starts) > MAX_ARCHIVE_MEMBERS:
                raise TraceLintError(f"{file.path} holds over {MAX_ARCHIVE_MEMBERS:,} recordings")
    return starts[1:]


def lay_out(edits: list[Edit], cuts: dict[Edit, list[int]], folder: Path) -> dict[str, list[str]]:
    """Put the files that will be copied in a folder, and give the names of those that it split."""
    taken = {edit.name for edit in edits}
    parts = {}
    for edit in to_copy(edits):
        path = folder / edit.name
        path.parent.mkdir(parents=True, exist_ok=True)
        if edit in cuts:
            parts[edit.original] = _write_parts(edit, cuts[edit], folder, taken)
        elif os.path.isfile(edit.file.source):
            (folder / edit.original).symlink_to(os.path.abspath(edit.file.source))
        else:
            write(edit, path, None)
    return parts


def _write_parts(edit: Edit, cuts: list[int], folder: Path, taken: set[str]) -> list[str]:
    """A recording that only repeats an earlier one gets no file."""
    further = (name for n in count(2) if (name := copy_name(edit.name, n)) not in taken)
    names: dict[bytes, str] = {}
    name, rest = edit.name, b""
    with open_source(edit.file.source, FaultLog()) as source:
        for start, stop in pairwise([0, *cuts, sys.maxsize]):
            checksum, left = hashlib.sha256(), stop - start
            with contextlib.ExitStack() as stack:
                out = stack.enter_context(open(folder / name, "wb"))
                send = out.write
                if edit.gzipped:
                    send = stack.enter_context(gzip.GzipFile("", "wb", GZIP_LEVEL, out, 0)).write
                while left and (rest := rest or source.read()):
                    text, rest = rest[:left], rest[left:]
                    send(text)
                    checksum.update(text.translate(None, b"\r\n"))
                    left -= len(text)
            if names.setdefault(checksum.digest(), name) == name:
                taken.add(name)
                name = next(further)
            else:
                (folder / name).unlink()
    return list(names.values())
