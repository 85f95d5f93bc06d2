"""A file's content as a stream of bytes, whatever its compression, encoding or location."""

from __future__ import annotations

import codecs
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple, cast

from zlib_ng import zlib_ng

from trace_lint.errors import TraceLintError
from trace_lint.formats import limits
from trace_lint.formats.packing import CutShort
from trace_lint.model.faults import FaultLog
from trace_lint.model.summary import PACKED_ENDINGS, Summary
from trace_lint.urls import is_url, shown

#: The path that stands for standard input.
STDIN = "-"
GZIP_MAGIC = b"\x1f\x8b"
CHUNK_BYTES = 256 << 10
#: A search's match may lie across two chunks, if it is no longer than this.
SEAM_BYTES = 64
#: zlib's ``wbits`` for the gzip container with the largest window.
_GZIP_WBITS = 16 + zlib_ng.MAX_WBITS
_REMOTE_BLOCK_BYTES = 8 << 20
#: Damaged gzip is inflated in steps of this size, so that little before the damage is lost.
_SALVAGE_BYTES = 16


class TextSearch(NamedTuple):
    """A pack member; see ``text_search``."""

    pattern: re.Pattern[bytes]
    note: Callable[[Summary, re.Match[bytes]], None]


def on_disk(path: str) -> str:
    """The archive that holds a member, or else the path itself."""
    holder = path
    while holder and not os.path.lexists(holder):
        holder = os.path.dirname(holder)
    return holder if os.path.isfile(holder) else path


def reading_order(path: str) -> tuple[str, int]:
    """A sort key that puts an archive's members in its own order, and ties all other files.

    To step back in a compressed tar file is to inflate it again from its start.
    """
    if is_url(path) or (holder := on_disk(path)) == path:
        return "", 0
    from trace_lint.formats import archives

    return holder, archives.offset_of(holder, _member_name(path, holder))


def _member_name(path: str, archive: str) -> str:
    return os.path.relpath(path, archive).replace(os.sep, "/")


def open_binary(path: str, unpack: bool = True) -> BinaryIO:
    """A file, a URL or an archive's member. With ``unpack``, a packed file gives its content."""
    file = _open(path)
    if not (unpack and shown(path).endswith(PACKED_ENDINGS)):
        return file
    from trace_lint.formats import archives

    return archives.inflate(file, os.path.getsize(path) if os.path.isfile(path) else 0)


def _open(path: str) -> BinaryIO:
    if path == STDIN:
        return open(0, "rb", closefd=False)
    if not is_url(path):
        if (holder := on_disk(path)) == path:
            return open(path, "rb")
        from trace_lint.formats import archives

        return archives.open_member(holder, _member_name(path, holder))
    try:
        import fsspec
    except ImportError as error:
        raise TraceLintError(f"{path}: URLs need the `fsspec` extra of trace-lint") from error
    system, inner = fsspec.core.url_to_fs(path)
    return cast(BinaryIO, system.open(inner, "rb", block_size=_REMOTE_BLOCK_BYTES))


class Source:
    """Inflated UTF-8 (or binary) content. Damage to the container is logged and ends it."""

    def __init__(
        self,
        file: BinaryIO,
        faults: FaultLog,
        chunk_bytes: int = CHUNK_BYTES,
        searches: Sequence[TextSearch] = (),
        helpers: int = 0,
    ) -> None:
        #: How many processes a reader may fork to decode ahead of it.
        self.helpers = helpers
        self.faults = faults
        self.chunk_bytes = chunk_bytes
        self.gzipped = False
        self.encoding = "utf-8"
        #: The first match of each search that has had one.
        self.matches: list[tuple[TextSearch, re.Match[bytes]]] = []
        #: A reader clears this for content that is not worth searching.
        self.is_text = True
        #: A reader clears this if its memory does not follow the size, however well that packs.
        self.limits_expansion = True
        self.size = 0
        #: The bytes that a reader passed over, because they belong to no whole record.
        self.dropped = 0
        self._file = file
        self._unmatched = list(searches)
        self._seam = b""
        self._pending = b""
        self._pieces = self._decode(self._inflate())

    def peek(self, size: int) -> bytes:
        """The next ``size`` bytes or more, fewer only at the end, without consuming them."""
        parts, length = [self._pending], len(self._pending)
        while length < size and (piece := next(self._pieces, b"")):
            self._search(piece)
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

    def whole_dump(self) -> bytes:
        """All the content of a dump, of entries or of stacks, which cannot be read in parts."""
        data = self.peek(limits.MAX_DUMP_BYTES + 1)
        if len(data) > limits.MAX_DUMP_BYTES:
            message = f"the dump exceeds {limits.MAX_DUMP_BYTES >> 20} MiB"
            raise limits.LimitExceeded("dump-size", message)
        return data

    @property
    def open_searches(self) -> list[re.Pattern[bytes]]:
        return [search.pattern for search in self._unmatched]

    def place_in_file(self) -> tuple[int, int] | None:
        """For text that lies in a file as it is read: its descriptor, and the next byte's place."""
        is_file = isinstance(getattr(self._file, "raw", None), io.FileIO) and self._file.seekable()
        if not is_file or self.gzipped or self.encoding == "utf-16":
            return None
        return self._file.fileno(), self._file.tell() - len(self._pending)

    def skip(self, length: int) -> None:
        """Pass over text that has a ``place_in_file``, without reading or searching it."""
        unread = max(0, length - len(self._pending))
        self._pending = self._pending[length:]
        if unread:
            self._file.seek(unread, os.SEEK_CUR)
            self.size += unread
            self._seam = b""

    def lines(self) -> Iterator[bytes]:
        """The rest of the content, line by line, without the line ends."""
        rest = b""
        # Asking for as much again as is left over keeps the cost of a long line linear.
        while chunk := self.read(len(rest) + 1):
            *whole, rest = (rest + chunk).split(b"\n")
            yield from (line.removesuffix(b"\r") for line in whole)
            if len(rest) > limits.MAX_RECORD_BYTES:
                raise limits.too_large()
        if rest:
            yield rest

    def _search(self, piece: bytes) -> None:
        if not self._unmatched or not self.is_text:
            return
        text = self._seam + piece
        for search in list(self._unmatched):
            match = search.pattern.search(text)
            # A match that reaches the end of the chunk may go on in the next.
            if match and match.end() < len(text):
                self.matches.append((search, match))
                self._unmatched.remove(search)
        self._seam = text[-SEAM_BYTES:]

    def _inflate(self) -> Iterator[bytes]:
        try:
            yield from self._content()
        except CutShort:
            self.faults.add("truncated", "archive", "the archive that holds the trace ends early")

    def _content(self) -> Iterator[bytes]:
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
        inflater = zlib_ng.decompressobj(_GZIP_WBITS)
        while True:
            before = inflater.copy()
            try:
                piece = inflater.decompress(data, CHUNK_BYTES)
            except zlib_ng.error as error:
                self.faults.add("unreadable", "gzip", f"the gzip data is damaged ({error})")
                if salvaged := _salvage(before, data):
                    self.size += len(salvaged)
                    yield salvaged
                return
            self.size += len(piece)
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if self.limits_expansion:
                limits.check_expansion("the gzip data", self.size, taken)
            if piece:
                yield piece
            if inflater.eof:
                while not (data := data.lstrip(b"\0")):
                    if not (data := self._file.read(CHUNK_BYTES)):
                        return
                    taken += len(data)
                inflater = zlib_ng.decompressobj(_GZIP_WBITS)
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


def _salvage(inflater: zlib_ng._Decompress, data: bytes) -> bytes:
    """Inflate in small steps, up to the damage."""
    parts = []
    for start in range(0, len(data), _SALVAGE_BYTES):
        try:
            parts.append(inflater.decompress(data[start : start + _SALVAGE_BYTES]))
        except zlib_ng.error:
            break
    return b"".join(parts)


@contextmanager
def open_source(path: str | os.PathLike[str], faults: FaultLog) -> Iterator[Source]:
    with open_binary(os.fspath(path)) as file:
        yield Source(file, faults)
