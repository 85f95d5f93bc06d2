"""Helper processes that decode the pieces of one large file ahead of its reader.

The reader stays in charge. The text is cut where records seem to end, and each piece goes to a
helper. When the reader stands exactly at the start of a piece that decoded without a fault, it
takes the result and steps over the text. Any other piece it reads itself, so its report, faults
and offsets included, is the same as without helpers.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import signal
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

from trace_lint.formats.limits import LimitExceeded
from trace_lint.formats.source import Source

#: A piece is this many chunks. Its result still fits a socket's buffer, so no helper waits.
_CHUNKS_IN_PIECE = 2
#: Each helper has a piece in hand and the next one waiting.
_PIECES_PER_HELPER = 2

#: From a JSON array of records to their number and a value that can be pickled, or to None.
Work = Callable[[bytes], "tuple[int, Any] | None"]


class Decoded(NamedTuple):
    """What a helper made of a piece."""

    #: The bytes to step over, to the start of the next record.
    length: int
    records: int
    value: Any


@dataclass
class _Piece:
    start: int
    length: int
    pipe: Connection


class ReadAhead:
    """Takes the place of a source's ``read``, once the boundary between its records is known."""

    def __init__(self, source: Source, work: Work, gap: bytes, opening: bytes) -> None:
        self._source, self._gap, self._boundary = source, gap, b"}" + gap + opening
        self._slots = source.helpers * _PIECES_PER_HELPER
        # Helpers share this memory, which spares each piece a trip through a pipe.
        self._slot_bytes = 2 * _CHUNKS_IN_PIECE * source.chunk_bytes
        self._memory = mmap.mmap(-1, self._slots * self._slot_bytes)
        self._sent = 0
        self._pieces: deque[_Piece] = deque()
        #: The text that the reader has yet to get, and that which is not yet part of a piece.
        self._unread: deque[bytes] = deque()
        self._uncut, self._uncut_from = b"", 0
        self._refusal: LimitExceeded | None = None
        self._helpers: list[tuple[int, Connection]] = []
        with contextlib.suppress(OSError):  # Fewer helpers only take longer.
            for _ in range(source.helpers):
                self._helpers.append(self._fork(work))
        self._slots = len(self._helpers) * _PIECES_PER_HELPER

    def _fork(self, work: Work) -> tuple[int, Connection]:
        ours, theirs = Pipe()
        if pid := os.fork():
            theirs.close()
            return pid, ours
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            # A helper ends when its pipe does, so it must hold no other end of any.
            for pipe in (ours, *(pipe for _, pipe in self._helpers)):
                pipe.close()
            while True:
                start, stop = theirs.recv()
                theirs.send(work(b"".join((b"[", memoryview(self._memory)[start:stop], b"]"))))
        finally:
            os._exit(0)

    def start_at(self, offset: int, text: bytes) -> None:
        """Begin with the text that the reader has already, from a record's start."""
        self._uncut, self._uncut_from = text, offset

    def read(self, at_least: int = 1) -> bytes:
        parts, size = [], 0
        while size < at_least and (self._unread or self._fetch()):
            parts.append(self._unread.popleft())
            size += len(parts[-1])
        if not parts and self._refusal:
            raise self._refusal
        return b"".join(parts)

    def _read_piece(self) -> bytes:
        chunks: list[bytes] = []
        try:
            while not self._refusal and len(chunks) < _CHUNKS_IN_PIECE:
                chunks.append(self._source.read())
        except LimitExceeded as refusal:
            self._refusal = refusal  # The reader must meet it only where it would have.
        return b"".join(chunks)

    def _fetch(self) -> bool:
        """Read on in the file, and hand a helper the piece that this completes, if one is free."""
        if not (text := self._read_piece()):
            return False
        self._unread.append(text)
        joined = self._uncut + text
        end = joined.rfind(self._boundary) + 1
        # Without a boundary, the next piece starts in mid-record and fails, but ends on one.
        length = end + len(self._gap) if end else len(joined)
        if 0 < end <= self._slot_bytes and len(self._pieces) < self._slots:
            self._send(memoryview(joined)[:end], length)
        self._uncut, self._uncut_from = joined[length:], self._uncut_from + length
        return True

    def _send(self, text: memoryview, length: int) -> None:
        start = self._sent % self._slots * self._slot_bytes
        pipe = self._helpers[self._sent % len(self._helpers)][1]
        self._memory[start : start + len(text)] = text
        with contextlib.suppress(OSError):
            pipe.send((start, start + len(text)))
        self._pieces.append(_Piece(self._uncut_from, length, pipe))
        self._sent += 1

    def take(self, offset: int) -> Decoded | None:
        """The result of the piece that starts at this offset, if there is one and it is sound."""
        while self._pieces and self._pieces[0].start < offset:
            self._result(self._pieces.popleft())
        while (
            len(self._pieces) < self._slots and len(self._unread) <= self._slots and self._fetch()
        ):
            pass
        if not self._pieces or self._pieces[0].start != offset:
            return None
        piece = self._pieces.popleft()
        result = self._result(piece)
        return None if result is None else Decoded(piece.length, *result)

    @staticmethod
    def _result(piece: _Piece) -> tuple[int, Any] | None:
        try:
            result: tuple[int, Any] | None = piece.pipe.recv()
        except (EOFError, OSError):
            return None  # The helper died, so the reader does its work.
        return result

    def next_start(self, offset: int) -> int | None:
        """Where the first piece after this offset starts."""
        starts = (*(piece.start for piece in self._pieces), self._uncut_from)
        return next((start for start in starts if start > offset), None)

    def close(self) -> None:
        for pid, pipe in self._helpers:
            pipe.close()
            os.kill(pid, signal.SIGKILL)
        for pid, _ in self._helpers:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
        self._helpers, self._slots = [], 0
        self._pieces.clear()
