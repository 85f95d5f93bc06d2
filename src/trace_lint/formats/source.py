"""A file's content as a stream of bytes, whatever its compression, encoding or location."""

from __future__ import annotations

import codecs
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from trace_lint.errors import TraceLintError
from trace_lint.formats import limits
from trace_lint.model.faults import FaultLog

GZIP_MAGIC = b"\x1f\x8b"
CHUNK_BYTES = 256 << 10
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_SPELLED_RANK = re.compile(rb'"rank":[ \t]+(\d{1,18})')
_SEAM_BYTES = 64


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def open_binary(path: str) -> BinaryIO:
    if not is_url(path):
        return open(path, "rb")
    try:
        import fsspec
    except ImportError as error:
        raise TraceLintError(f"{path}: URLs need the `fsspec` extra of trace-lint") from error
    system, inner = fsspec.core.url_to_fs(path)
    return cast(BinaryIO, system.open(inner, "rb", block_size=8 << 20))


class Source:
    """Inflated UTF-8 (or binary) content. Damage to the container is logged and ends it."""

    def __init__(self, file: BinaryIO, faults: FaultLog, chunk_bytes: int = CHUNK_BYTES) -> None:
        self.faults = faults
        self.chunk_bytes = chunk_bytes
        self.gzipped = False
        self.encoding = "utf-8"
        #: The first ``"rank": N`` in the text, which is what a text search takes for the rank.
        self.spelled_rank: int | None = None
        #: A reader clears this for binary content, which is not worth that search.
        self.is_text = True
        self.size = 0
        self._file = file
        self._seam = b""
        self._pending = b""
        self._pieces = self._decode(self._inflate())

    def peek(self, size: int) -> bytes:
        """The next ``size`` bytes or more, fewer only at the end, without consuming them."""
        parts, length = [self._pending], len(self._pending)
        while length < size and (piece := next(self._pieces, b"")):
            self._find_rank(piece)
            parts.append(piece)
            length += len(piece)
        self._pending = b"".join(filter(None, parts))
        return self._pending

    def read(self, at_least: int = 1) -> bytes:
        """The next chunk; empty at the end."""
        data = self.peek(at_least)
        size = max(at_least, self.chunk_bytes)
        self._pending = data[size:]
        return data[:size]

    def _find_rank(self, piece: bytes) -> None:
        if self.spelled_rank is not None or not self.is_text:
            return
        text = self._seam + piece
        match = _SPELLED_RANK.search(text)
        if match and match.end() < len(text):
            self.spelled_rank = int(match[1])
        self._seam = text[-_SEAM_BYTES:]

    def _inflate(self) -> Iterator[bytes]:
        data = self._file.read(CHUNK_BYTES)
        self.gzipped = data.startswith(GZIP_MAGIC)
        if self.gzipped:
            yield from self._gunzip(data)
            return
        while data:
            self.size += len(data)
            yield data
            data = self._file.read(CHUNK_BYTES)

    def _gunzip(self, data: bytes) -> Iterator[bytes]:
        # Not gzip.GzipFile, which discards what it has inflated when it meets damage.
        taken = len(data)
        inflater = zlib.decompressobj(31)
        while True:
            before = inflater.copy()
            try:
                piece = inflater.decompress(data, CHUNK_BYTES)
            except zlib.error as error:
                self.faults.add("unreadable", "gzip", f"the gzip data is damaged ({error})")
                if salvaged := _salvage(before, data):
                    yield salvaged
                return
            self.size += len(piece)
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if self.size > max(limits.EXPANSION_GRACE_BYTES, limits.MAX_EXPANSION * taken):
                raise limits.LimitExceeded(
                    "expansion", f"the gzip data expands more than {limits.MAX_EXPANSION} times"
                )
            if piece:
                yield piece
            if inflater.eof:
                while not (data := data.lstrip(b"\0")):
                    if not (data := self._file.read(CHUNK_BYTES)):
                        return
                    taken += len(data)
                inflater = zlib.decompressobj(31)
            elif not data and not piece:
                if not (data := self._file.read(CHUNK_BYTES)):
                    self.faults.add("truncated", "gzip", "the gzip data ends early")
                    return
                taken += len(data)

    def _decode(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        first = next(pieces, b"")
        if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            self.encoding = "utf-16"
            decoder = codecs.getincrementaldecoder("utf-16")("replace")
            while first:
                if text := decoder.decode(first):
                    yield text.encode()
                first = next(pieces, b"")
            return
        if first.startswith(codecs.BOM_UTF8):
            self.encoding = "utf-8-sig"
            first = first[len(codecs.BOM_UTF8) :]
        if first:
            yield first
        yield from pieces


def _salvage(inflater: zlib._Decompress, data: bytes) -> bytes:
    """Inflate in small steps, up to the damage."""
    parts = []
    for start in range(0, len(data), 16):
        try:
            parts.append(inflater.decompress(data[start : start + 16]))
        except zlib.error:
            break
    return b"".join(parts)


@contextmanager
def open_source(path: str | os.PathLike[str], faults: FaultLog) -> Iterator[Source]:
    with open_binary(os.fspath(path)) as file:
        yield Source(file, faults)
