"""Streams a JSON document whose bulk is one array of records.

The fast path guesses a record boundary near the end of the buffer and lets the decoder prove
it: text that starts on a boundary and parses as a list also ends on one. When that fails, the
same bytes are read again record by record, which locates and mends the faults.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, Generic, TypeVar

import msgspec

from trace_lint.formats import limits
from trace_lint.formats.json import scan as jsonscan
from trace_lint.formats.json.buffer import EndOfData, JsonBuffer, is_utf8
from trace_lint.formats.json.punctuation import (
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COLON,
    COMMA,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
)
from trace_lint.formats.source import Source
from trace_lint.model.faults import Place
from trace_lint.text import plural

T = TypeVar("T")
Decode = Callable[[bytes], list[T]]
OnInvalid = Callable[[bytes, Exception, Place], None]

_OPENING = re.compile(rb'\{\s{0,80}"[^"\\]{1,40}"')
_NEXT_MEMBER = re.compile(rb'"[A-Za-z_]{1,40}"\s*:')
_ANY_RECORD = rb'\{\s{0,80}"(?:ph|id)"\s*:'
_SLOW_BATCH = 1024


class Member(msgspec.Struct, frozen=True):
    """A top-level member other than the records."""

    key: str
    text: bytes


class Batch(msgspec.Struct, Generic[T], frozen=True):
    records: list[T]
    #: Each record's position in the array.
    indexes: Sequence[int]
    #: The same records, as one valid JSON array.
    text: bytes


class JsonStream(Generic[T]):
    """Yields the members and the batches of records in file order, logging every fault."""

    def __init__(
        self, source: Source, array: str, noun: str, decode: Decode[T], on_invalid: OnInvalid
    ) -> None:
        self.has_array = False
        self.bare = False
        self.count = 0
        self._buffer = JsonBuffer(source)
        self._array = array
        self._noun = noun
        self._decode = decode
        self._on_invalid = on_invalid
        self._gap = b""
        self._opening = b""

    def __iter__(self) -> Iterator[Member | Batch[T]]:
        buffer = self._buffer
        try:
            if buffer.next_byte() == OPEN_ARRAY:
                self.bare = True
                yield from self._records()
            else:
                yield from self._members()
        except EndOfData:
            where = f"after {self.count:,} whole {self._noun}s" if self.count else "in its header"
            place = buffer.place(None, len(buffer.data))
            buffer.log("truncated", "json", f"the file ends {where}", place)
            return
        except limits.LimitExceeded as error:
            buffer.log("limit", error.key, str(error), buffer.place(self._name()))
            return
        try:
            buffer.next_byte()
            buffer.flaw("trailing")
        except EndOfData:
            pass
        except limits.LimitExceeded as error:
            buffer.log("limit", error.key, str(error), buffer.place())

    def _name(self) -> str:
        return f"{self._noun} {self.count}"

    def _next_item(self, closer: int, first: bool) -> bool:
        """Consume the punctuation before an item. False, past the closer, if none follows."""
        buffer = self._buffer
        commas, place = 0, None
        while (byte := buffer.next_byte()) == COMMA:
            commas += 1
            place = buffer.place()
            buffer.position += 1
        if commas != (0 if first or byte == closer else 1) and (commas or byte in b'{"'):
            buffer.log("syntax", "comma", jsonscan.FLAWS["comma"], place or buffer.place())
        if byte == closer:
            buffer.position += 1
        return byte != closer

    def _members(self) -> Iterator[Member | Batch[T]]:
        buffer = self._buffer
        if buffer.next_byte() != OPEN_OBJECT:
            buffer.flaw("garbage")
            buffer.skip_to(_OPENING)
        buffer.position += 1
        first, held, members = True, 0, 0
        while self._next_item(CLOSE_OBJECT, first):
            first = False
            members += 1
            if held > limits.MAX_HEADER_BYTES or members > limits.MAX_HEADER_MEMBERS:
                raise limits.LimitExceeded("header", "the header is larger than any real trace's")
            try:
                key = self._key()
                if key == self._array and buffer.next_byte() == OPEN_ARRAY:
                    yield from self._records()
                    continue
                buffer.next_byte()
                text = buffer.value(key, member=True)
            except jsonscan.Unmendable as error:
                buffer.flaw("garbage", "header", error.offset)
                buffer.position = error.offset
                buffer.skip_to(_NEXT_MEMBER)
                first = True
                continue
            held += len(text)
            yield Member(key, text)

    def _key(self) -> str:
        buffer = self._buffer
        if buffer.next_byte() != QUOTE:
            raise jsonscan.Unmendable(buffer.position)
        key: str = msgspec.json.decode(buffer.value(None, key=True))
        if buffer.next_byte() != COLON:
            raise jsonscan.Unmendable(buffer.position)
        buffer.position += 1
        return key

    def _records(self) -> Iterator[Batch[T]]:
        self.has_array = True
        self._buffer.position += 1
        more = self._next_item(CLOSE_ARRAY, first=True)
        while more:
            buffer = self._buffer
            if len(buffer.data) - buffer.position < buffer.source.chunk_bytes // 2:
                buffer.fill()
            cut = -1
            if self._gap:
                cut = buffer.data.rfind(b"}" + self._gap + self._opening, buffer.position)
            if cut >= 0 and (batch := self._guess(cut + 1)):
                yield batch
            else:
                more = yield from self._one_by_one(buffer.offset + cut - buffer.position)

    def _guess(self, end: int) -> Batch[T] | None:
        buffer = self._buffer
        text = b"".join((b"[", memoryview(buffer.data)[buffer.position : end], b"]"))
        try:
            records = self._decode(text)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            return None
        if not is_utf8(text):
            return None
        buffer.position = end + len(self._gap)
        self.count += len(records)
        return Batch(records, range(self.count - len(records), self.count), text)

    def _one_by_one(self, until: int) -> Generator[Batch[T], None, bool]:
        """Read at least one record, and on to the offset ``until``. True if more follow."""
        records: list[T] = []
        indexes: list[int] = []
        texts: list[bytes] = []
        stop: Exception | None = None
        more = True
        try:
            while more:
                text, place = self._record()
                if text is not None:
                    try:
                        records += self._decode(b"[" + text + b"]")
                        indexes.append(self.count)
                        texts.append(text)
                    except RecursionError:
                        raise limits.too_deep() from None
                    except msgspec.DecodeError as error:
                        self._on_invalid(text, error, place)
                    self.count += 1
                    more = self._pass_gap()
                else:
                    more = self._buffer.next_byte() != CLOSE_ARRAY or self._next_item(
                        CLOSE_ARRAY, first=True
                    )
                if self._buffer.offset > until or len(records) >= _SLOW_BATCH:
                    break
        except (EndOfData, limits.LimitExceeded) as error:
            stop = error
        if records:
            yield Batch(records, indexes, b"[" + b",".join(texts) + b"]")
        if stop:
            raise stop
        return more

    def _record(self) -> tuple[bytes | None, Place]:
        buffer = self._buffer
        place = buffer.place(self._name())
        try:
            return buffer.value(place.record), place
        except jsonscan.Unmendable as error:
            buffer.flaw("garbage", place.record, error.offset)
            self.count += 1
            opening = re.escape(self._opening) + b"|" if self._opening else b""
            array_end = rb'|\](?=\s*(?:,\s*"(?:traceName|finish_ts|displayTimeUnit)"|\}\s*\Z))'
            buffer.skip_to(re.compile(opening + _ANY_RECORD + array_end))
            return None, place

    def _pass_gap(self) -> bool:
        """Step to the next record, and learn from it what a boundary looks like."""
        buffer = self._buffer
        data, start = buffer.data, buffer.position
        if not self._next_item(CLOSE_ARRAY, first=False):
            return False
        if buffer.data is data and (opening := _OPENING.match(data, buffer.position)):
            gap = data[start : buffer.position]
            if gap.count(b",") == 1:
                self._gap, self._opening = gap, opening[0]
        return True


def concatenated(source: Source) -> Iterator[tuple[bytes, Place]]:
    """The values of a file that holds one after another, as chakra_jsonizer writes them."""
    buffer, count = JsonBuffer(source), 0
    try:
        while True:
            try:
                buffer.next_byte()
            except EndOfData:
                return
            place = buffer.place(f"record {count}")
            try:
                yield buffer.value(place.record), place
                count += 1
            except jsonscan.Unmendable as error:
                buffer.flaw("garbage", place.record, error.offset)
                buffer.skip_to(re.compile(_ANY_RECORD))
    except EndOfData:
        message = f"the file ends after {plural(count, 'whole record')}"
        buffer.log("truncated", "json", message, buffer.place(None, len(buffer.data)))
    except limits.LimitExceeded as error:
        buffer.log("limit", error.key, str(error), buffer.place())


def load_member(member: Member, source: Source) -> Any:
    """A header member's value, or None, with a fault, for one that no parser accepts."""
    try:
        return msgspec.json.decode(member.text)
    except RecursionError:
        source.faults.add("limit", "nesting", str(limits.too_deep()), Place(member.key))
    except msgspec.DecodeError as error:
        source.faults.add("schema", member.key, f"{member.key}: {error}", Place("header"))
    return None
