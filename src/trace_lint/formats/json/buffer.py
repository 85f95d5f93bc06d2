"""A sliding window over JSON text that hands out one checked value at a time."""

from __future__ import annotations

import re

import msgspec

from trace_lint.formats import limits
from trace_lint.formats.json import scan as jsonscan
from trace_lint.formats.source import Source
from trace_lint.model.faults import FaultKind, Place
from trace_lint.toolkit.arrays import np

_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode
#: A boundary between records is looked for this far ahead. Longer records are scanned instead.
_USUAL_RECORD_BYTES = 16 << 10
#: A value that outruns the buffer is scanned anew, so the buffer grows by this many times itself.
_GROWTH = 3
#: What ``skip_to`` looks for may lie across two chunks, if it is no longer than this.
_LONGEST_MATCH = 256
#: So much white space after a value is taken for the end of the file; no indentation is as long.
_BLANK_TAIL_BYTES = 4096


class EndOfData(Exception):
    """The file stops inside the document."""


def is_utf8(data: bytes) -> bool:
    """This needs a check of its own, since msgspec does not validate the text that it skips."""
    try:
        return data.isascii() or data.decode() is not None
    except UnicodeDecodeError:
        return False


def _is_sound(text: bytes) -> bool:
    try:
        _check_syntax(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    except RecursionError:
        raise limits.too_deep() from None
    return is_utf8(text)


def count_newlines(data: bytes, start: int, end: int) -> int:
    """NumPy counts a whole chunk several times faster, but takes longer to start."""
    if end - start < 4096:
        return data.count(b"\n", start, end)
    return int(np.count_nonzero(np.frombuffer(data, np.uint8)[start:end] == ord("\n")))


class JsonBuffer:
    def __init__(self, source: Source) -> None:
        self.source = source
        #: Where more text comes from, and how some is passed over.
        self.read, self.skip = source.read, source.skip
        self.data = b""
        self.position = 0
        self.final = False
        self._base = 0
        self._line = 1
        self._counted = 0

    @property
    def offset(self) -> int:
        return self._base + self.position

    def fill(self, at_least: int = 1) -> bool:
        """Drop what was consumed and read on. False at the end of the file."""
        more = b"" if self.final else self.read(at_least)
        if not more:
            self.final = True
            return False
        self._line_at(self.position)
        self._base += self.position
        self.data = self.data[self.position :] + more
        self.position = self._counted = 0
        return True

    def advance(self, length: int, newlines: int) -> None:
        """Step over so many bytes, which are known to be there and to hold so many lines."""
        unread = self.position + length - len(self.data)
        if unread <= 0:
            self.position += length
            return
        self._line = self._line_at(self.position) + newlines
        self._base += self.position + length
        self.data, self.position, self._counted = b"", 0, 0
        self.skip(unread)

    def _line_at(self, position: int) -> int:
        if position >= self._counted:
            self._line += count_newlines(self.data, self._counted, position)
        else:
            self._line -= count_newlines(self.data, position, self._counted)
        self._counted = position
        return self._line

    def place(self, record: str | None = None, position: int | None = None) -> Place:
        position = self.position if position is None else position
        return Place(record, self._line_at(position), self._base + position)

    def log(self, kind: FaultKind, key: str, message: str, place: Place) -> None:
        self.source.faults.add(kind, key, message, place)

    def flaw(self, key: str, place: Place) -> None:
        self.log("syntax", key, jsonscan.FLAWS[key], place)

    def next_byte(self) -> int:
        """Skip white space and show the byte after it."""
        if (byte := self.data[self.position : self.position + 1]) > b" ":
            return byte[0]
        while True:
            self.position = jsonscan.skip_space(self.data, self.position)
            if self.position < len(self.data):
                return self.data[self.position]
            if not self.fill():
                raise EndOfData

    def scan(self, ahead: int = 0, *, member: bool = False, key: bool = False) -> jsonscan.Mended:
        """The value that starts so many bytes ahead, without consuming it."""
        while True:
            start = self.position + ahead
            try:
                return self._scan(start, member, key)
            except jsonscan.NeedMore:
                held = len(self.data) - start
                if held > limits.MAX_RECORD_BYTES:
                    raise limits.too_large() from None
                if self.final:
                    raise EndOfData from None
                self.fill(max(1, min(_GROWTH * held, limits.MAX_RECORD_BYTES + 1 - held)))

    def take(self, value: jsonscan.Mended, record: str | None) -> bytes:
        """Consume the value that was just scanned, and log what had to be mended."""
        for flaw, position in value.flaws:
            self.flaw(flaw, self.place(record, position))
        self.position = value.end
        return value.text

    def take_object_before(self, boundary: bytes) -> bytes | None:
        """Consume the text up to the brace that starts ``boundary``, if it is one sound value."""
        end = self.data.find(boundary, self.position, self.position + _USUAL_RECORD_BYTES) + 1
        text = self.data[self.position : end]
        if not _is_sound(text):
            return None
        self.position = end
        return text

    def _scan(self, start: int, member: bool, key: bool) -> jsonscan.Mended:
        data = self.data
        try:
            end = jsonscan.value_end(data, start)
            text = data[start:end]
            # A stray quote can end a string early, so what follows a string is checked too.
            is_string_value = not key and text.startswith(b'"')
            if _is_sound(text) and (not is_string_value or self._ends_cleanly(end)):
                return jsonscan.Mended(text, end, [])
        except jsonscan.NeedMore:
            # At the end of the file, a string may only seem open because of a stray backslash.
            if key or not self.final or len(data) - start > limits.MAX_MENDED_BYTES:
                raise
        except jsonscan.Unmendable:
            pass
        if key:
            raise jsonscan.Unmendable(start)
        return jsonscan.mend(data, start, final=self.final, member=member)

    def _ends_cleanly(self, end: int) -> bool:
        end = jsonscan.skip_space(self.data, end)
        if end == len(self.data) and not self.final:
            raise jsonscan.NeedMore
        return end == len(self.data) or self.data[end] in b",}]"

    def at_last_byte(self, end: int) -> bool:
        """Whether only white space follows this position, to the end of the file."""
        if jsonscan.skip_space(self.data, end) < len(self.data):
            return False
        more = self.read(_BLANK_TAIL_BYTES)
        self.data += more
        return not more.strip()

    def following(self, end: int) -> bytes:
        """The first bytes after this position."""
        if len(self.data) - end < _LONGEST_MATCH and not self.final:
            self.data += self.read(_LONGEST_MATCH)
        return self.data[end : end + _LONGEST_MATCH]

    def skip_to(self, pattern: re.Pattern[bytes]) -> re.Match[bytes]:
        """Pass over damage, to the next match."""
        while not (match := pattern.search(self.data, self.position)):
            self.position = max(self.position, len(self.data) - _LONGEST_MATCH)
            if not self.fill():
                self.position = len(self.data)
                raise EndOfData
        self.position = match.start()
        return match

    def skip_rest(self) -> None:
        self.position = len(self.data)
        while self.fill():
            self.position = len(self.data)
