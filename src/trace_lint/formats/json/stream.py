"""Streams a JSON document whose bulk is one array of records.

The fast path guesses a record boundary near the end of the buffer and lets the decoder prove
it: text that starts on a boundary and parses as a list also ends on one. When that fails, it
reaches less far, until a few records are left. Those are read one by one, which locates and mends
the faults.

Damage can make an inner bracket look like the end of the array or of the document. So the members
after such an end are yielded only once the rest has been read, and are dropped if records follow.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator
from enum import Enum, auto
from typing import Any, Generic, TypeVar

import msgspec

from trace_lint.formats import limits
from trace_lint.formats.json import scan as jsonscan
from trace_lint.formats.json.ahead import Decoded, ReadAhead
from trace_lint.formats.json.batches import Batch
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
from trace_lint.formats.json.recovery import OBJECT, Recovery
from trace_lint.formats.source import Source
from trace_lint.model.faults import Place
from trace_lint.text import plural

T = TypeVar("T")
Decode = Callable[[bytes], list[T]]
OnInvalid = Callable[[bytes, Exception, Place], None]

_OPENING = re.compile(rb'\{\s{0,80}"[^"\\]{1,40}"')
#: The keys that tell a record from the objects within it, by the name of the array.
_MARKS = {"traceEvents": ("ph",), "nodes": ("id", "name")}
#: The members that writers put after the records, and that no record has.
_CLOSING_KEYS = ("traceName", "displayTimeUnit", "finish_ts", "traceLintRepairs")
_CLOSING_KEY = rb'"(?:%s)"\s*:' % "|".join(_CLOSING_KEYS).encode()
#: Where reading can go on after damage in the header, and after damage further on.
_IN_HEADER = re.compile(OBJECT + rb'|"[A-Za-z_]{1,40}"\s*:')
_AFTER_HEADER = re.compile(OBJECT + b"|" + _CLOSING_KEY + rb"|\](?=\s*\}\s*\Z)")
#: A file that has lost its header opens with a record, which ends within this many bytes.
_FIRST_RECORD_BYTES = 16 << 10
_SLOW_BATCH = 1024
#: After a failed guess, the next reaches this fraction as far, down to a few records.
_RETREAT, _LEAST_REACH = 4, 2 << 10
_HEADER = "header"


class _State(Enum):
    """Where in the document the buffer stands."""

    MEMBER = auto()
    ARRAY = auto()
    RECORD = auto()
    AFTER_ARRAY = auto()
    AFTER_DOCUMENT = auto()
    END = auto()


class HeaderMember(msgspec.Struct, frozen=True):
    """A top-level member other than the records."""

    key: str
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
        self._recovery = Recovery(self._buffer, _MARKS[array])
        self._array = array
        self._noun = noun
        self._decode = decode
        self._on_invalid = on_invalid
        self._gap = b""
        self._opening = b""
        #: The members not yet yielded: those that are sure, and those that may be an inner
        #: object's, with the offset from which they were read.
        self._sure: list[HeaderMember] = []
        self._doubted: list[HeaderMember] = []
        self._doubted_from: int | None = None
        self._header_bytes = self._header_members = 0
        #: Where the item that is being read starts, and where reading last went on after damage.
        self._item_from = 0
        self._resumed_at = -1
        #: How far the next guess reaches, and the offset within which the last one failed.
        self._reach = self._furthest = 2 * source.chunk_bytes
        self._fault_before = -1
        self._digest: Callable[[Iterator[Batch[T]]], Any] | None = None
        self._ahead: ReadAhead | None = None

    def __iter__(self) -> Iterator[HeaderMember | Batch[T]]:
        return (item for item in self._items() if not isinstance(item, Decoded))

    def with_helpers(
        self, digest: Callable[[Iterator[Batch[T]]], Any]
    ) -> Iterator[HeaderMember | Batch[T] | Decoded]:
        """The same items, but for batches that the source's helpers have digested already.

        ``digest`` runs in a helper, and gives a value that can be pickled, or None to decline.
        """
        self._digest = digest if self._buffer.source.helpers else None
        try:
            yield from self._items()
        finally:
            if self._ahead:
                self._ahead.close()

    def _items(self) -> Iterator[HeaderMember | Batch[T] | Decoded]:
        buffer = self._buffer
        try:
            yield from self._document()
        except EndOfData:
            whole = plural(self.count, f"whole {self._noun}")
            where = f"after {whole}" if self.count else "in its header"
            place = buffer.place(None, len(buffer.data))
            buffer.log("truncated", "json", f"the file ends {where}", place)
            buffer.position = len(buffer.data)
            buffer.source.dropped += buffer.offset - self._item_from
        except limits.LimitExceeded as error:
            buffer.log("limit", error.key, str(error), buffer.place(self._name()))
        yield from self._release()

    def _document(self) -> Iterator[HeaderMember | Batch[T] | Decoded]:
        state = self._open()
        while state is not _State.END:
            if state in (_State.ARRAY, _State.RECORD):
                yield from self._release()
                state = yield from self._records(state)
            elif state is _State.AFTER_DOCUMENT:
                state = self._close()
            else:
                state = self._members(first=state is _State.MEMBER)

    def _release(self) -> list[HeaderMember]:
        members = self._sure + self._doubted
        self._sure, self._doubted, self._doubted_from = [], [], None
        return members

    def _open(self) -> _State:
        buffer = self._buffer
        opening = buffer.source.peek(_FIRST_RECORD_BYTES)[:_FIRST_RECORD_BYTES].lstrip()
        if buffer.next_byte() == OPEN_ARRAY:
            self.bare = True
            return _State.ARRAY
        if buffer.next_byte() != OPEN_OBJECT or self._opens_with_record(opening):
            buffer.flaw("garbage", buffer.place())
            return self._resume(buffer.offset)
        buffer.position += 1
        return _State.MEMBER

    def _opens_with_record(self, opening: bytes) -> bool:
        if not opening or f'"{self._array}"'.encode() in opening:
            return False
        try:
            return self._recovery.is_record(opening[: jsonscan.value_end(opening, 0)])
        except (jsonscan.NeedMore, jsonscan.Unmendable):
            return False

    def _close(self) -> _State:
        """After what looks like the end: nothing, data that is not ours, or more records."""
        buffer = self._buffer
        try:
            byte = buffer.next_byte()
        except EndOfData:
            return _State.END
        start, place = buffer.offset, buffer.place()
        seems_closed = any(member.key in _CLOSING_KEYS for member in self._doubted)
        starts_another = byte in b"{[" and not self._recovery.at_record()
        is_trailing_data = self.has_array and (seems_closed or starts_another)
        if not is_trailing_data:
            try:
                return self._pass_damage(start, place)
            except EndOfData:
                pass
        buffer.flaw("trailing", place)
        buffer.skip_rest()
        buffer.source.dropped += buffer.offset - start
        return _State.END

    def _pass_damage(self, start: int, place: Place) -> _State:
        """Drop what lies between ``start``, or the members in doubt, and what can be read."""
        start = start if self._doubted_from is None else self._doubted_from
        is_new = start != self._resumed_at
        state = self._resume(start)
        if is_new:
            self._buffer.flaw("garbage", place)
        return state

    def _lose(self, error: jsonscan.Unmendable, record: str | None) -> _State:
        """Go on after the item at hand, which cannot be read."""
        buffer = self._buffer
        place = buffer.place(record, error.offset)
        if record != _HEADER:  # Where a member should be, a record may start.
            self._recovery.step_off(error)
        elif buffer.next_byte() == QUOTE:
            buffer.position += 1
        try:
            return self._pass_damage(self._item_from, place)
        except EndOfData:
            buffer.flaw("garbage", place)
            raise

    def _resume(self, start: int) -> _State:
        buffer = self._buffer
        in_header = self.bare or not self.has_array
        at_record = self._recovery.skip(_IN_HEADER if in_header else _AFTER_HEADER)
        buffer.source.dropped += buffer.offset - start
        self._item_from = self._resumed_at = self._doubted_from = buffer.offset
        self._doubted = []
        if at_record:
            return _State.RECORD
        if buffer.next_byte() == QUOTE:
            return _State.MEMBER
        buffer.position += 1
        return _State.AFTER_ARRAY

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
        expected = 0 if first or byte == closer else 1
        is_omitted = commas < expected and byte in b'{"'
        if commas > expected or is_omitted:
            buffer.flaw("comma", place or buffer.place())
        if byte == closer:
            buffer.position += 1
        return byte != closer

    def _members(self, first: bool) -> _State:
        buffer = self._buffer
        while self._next_item(CLOSE_OBJECT, first):
            first, self._item_from = False, buffer.offset
            try:
                key = self._key()
                if buffer.next_byte() == OPEN_ARRAY and key == self._array:
                    self.bare = False
                    return _State.ARRAY
                value = self._recovery.value(member=True, suspect=self._resumed_at >= 0)
                text = buffer.take(value, key)
            except jsonscan.Unmendable as error:
                return self._lose(error, _HEADER)
            self._hold(HeaderMember(key, text))
        return _State.AFTER_DOCUMENT

    def _hold(self, member: HeaderMember) -> None:
        (self._sure if self._doubted_from is None else self._doubted).append(member)
        self._item_from = self._buffer.offset
        self._header_bytes += len(member.text)
        self._header_members += 1
        too_many = self._header_members > limits.MAX_HEADER_MEMBERS
        if too_many or self._header_bytes > limits.MAX_HEADER_BYTES:
            raise limits.LimitExceeded("header", "the header is larger than any real trace's")

    def _key(self) -> str:
        buffer = self._buffer
        if buffer.next_byte() != QUOTE:
            raise jsonscan.Unmendable(buffer.position)
        key: str = msgspec.json.decode(buffer.take(buffer.scan(key=True), None))
        if buffer.next_byte() != COLON:
            raise jsonscan.Unmendable(buffer.position)
        buffer.position += 1
        return key

    def _records(self, state: _State) -> Generator[Batch[T] | Decoded, None, _State]:
        buffer = self._buffer
        self.has_array = True
        if state is _State.ARRAY:
            buffer.position += 1
            self._item_from = buffer.offset
            state = _State.RECORD if self._next_item(CLOSE_ARRAY, first=True) else self._end_array()
        while state is _State.RECORD:
            if decoded := self._from_helper():
                yield decoded
                continue
            if len(buffer.data) - buffer.position < buffer.source.chunk_bytes // 2:
                buffer.fill()
            cut = self._cut()
            if cut >= 0 and (batch := self._guess(cut + 1)):
                yield batch
                del batch  # Two batches would be in memory while the next is decoded.
            elif cut - buffer.position > _LEAST_REACH:
                self._reach = (cut - buffer.position) // _RETREAT
                self._fault_before = buffer.offset + cut - buffer.position
            else:
                state = yield from self._one_by_one(buffer.offset + cut - buffer.position)
                # More faults often follow, so `_cut` lengthens the reach again only gradually.
                self._fault_before = -1
        return state

    def _cut(self) -> int:
        """The position of the brace that seems to close the last record within reach, or -1."""
        buffer = self._buffer
        if not self._gap:
            return -1
        if buffer.offset >= self._fault_before:
            self._reach = min(self._furthest, _RETREAT * max(self._reach, 1))
        reach = self._reach
        # Stopping where a helper's piece starts lets the reader take that one.
        if self._ahead and (start := self._ahead.next_start(buffer.offset)):
            reach = min(reach, start - buffer.offset + len(self._opening))
        boundary = b"}" + self._gap + self._opening
        return buffer.data.rfind(boundary, buffer.position, buffer.position + reach)

    def _from_helper(self) -> Decoded | None:
        buffer = self._buffer
        if self._ahead is None and self._digest and self._gap:
            self._ahead = ReadAhead(buffer, self._digested, self._gap, self._opening)
        decoded = self._ahead.take(buffer.offset) if self._ahead else None
        if decoded:
            buffer.advance(decoded.length, decoded.newlines)
            self.count += decoded.records
        return decoded

    def _digested(self, texts: Iterator[bytes]) -> tuple[int, Any] | None:
        """A helper's work. Its records are numbered from 0."""
        count, is_sound = 0, True

        def batches() -> Iterator[Batch[T]]:
            nonlocal count, is_sound
            for text in texts:
                if not (records := self._sound_records(text)):
                    is_sound = False
                    return
                count += len(records)
                yield Batch(records, range(count - len(records), count), text)
                del records

        value = self._digest(batches()) if self._digest else None
        return (count, value) if is_sound and value is not None else None

    def _end_array(self) -> _State:
        self._item_from = self._doubted_from = self._buffer.offset
        return _State.AFTER_DOCUMENT if self.bare else _State.AFTER_ARRAY

    def _sound_records(self, text: bytes) -> list[T] | None:
        try:
            return self._decode(text) if is_utf8(text) else None
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            return None

    def _guess(self, end: int) -> Batch[T] | None:
        buffer = self._buffer
        text = b"".join((b"[", memoryview(buffer.data)[buffer.position : end], b"]"))
        if (records := self._sound_records(text)) is None:
            return None
        buffer.position = end + len(self._gap)
        self.count += len(records)
        return Batch(records, range(self.count - len(records), self.count), text)

    def _one_by_one(self, until: int) -> Generator[Batch[T], None, _State]:
        """Read at least one record, and on to the offset ``until``."""
        buffer = self._buffer
        records: list[T] = []
        indexes: list[int] = []
        texts: list[bytes] = []
        stop: Exception | None = None
        state = _State.RECORD
        try:
            while state is _State.RECORD:
                self._item_from, self._doubted_from = buffer.offset, None
                place = buffer.place(self._name())
                try:
                    text = self._record(place)
                except jsonscan.Unmendable as error:
                    state = self._lose(error, place.record)
                    continue
                if decoded := self._decoded(text, place):
                    records += decoded
                    indexes.append(self.count)
                    texts.append(text)
                self.count += 1
                state = self._pass_gap()
                if buffer.offset > until or len(records) >= _SLOW_BATCH:
                    break
        except (EndOfData, limits.LimitExceeded) as error:
            stop = error
        if records:
            yield Batch(records, indexes, b"[" + b",".join(texts) + b"]")
        if stop:
            raise stop
        return state

    def _record(self, place: Place) -> bytes:
        buffer = self._buffer
        if self._gap and (text := buffer.take_object_before(b"}" + self._gap + self._opening)):
            return text
        value = self._recovery.value()
        if value.flaws and value.text[0] == QUOTE:
            raise jsonscan.Unmendable(buffer.position)
        return buffer.take(value, place.record)

    def _decoded(self, text: bytes, place: Place) -> list[T]:
        try:
            return self._decode(b"[" + text + b"]")
        except RecursionError:
            raise limits.too_deep() from None
        except msgspec.DecodeError as error:
            self._on_invalid(text, error, place)
            return []

    def _pass_gap(self) -> _State:
        """Step to the next record, and learn from it what a boundary looks like."""
        buffer = self._buffer
        data, start = buffer.data, buffer.position
        if self._gap and data.startswith(self._gap + self._opening, start):
            buffer.position += len(self._gap)
            return _State.RECORD
        self._item_from = buffer.offset
        if not self._next_item(CLOSE_ARRAY, first=False):
            return self._end_array()
        if buffer.data is data and (opening := _OPENING.match(data, buffer.position)):
            gap = data[start : buffer.position]
            if gap.count(b",") == 1:
                self._gap, self._opening = gap, opening[0]
        return _State.RECORD


def concatenated(source: Source) -> Iterator[tuple[bytes, Place]]:
    """The values of a file that holds one after another, as chakra_jsonizer writes them."""
    buffer, count = JsonBuffer(source), 0
    recovery = Recovery(buffer, marks=["id"])
    try:
        while True:
            try:
                buffer.next_byte()
            except EndOfData:
                return
            place = buffer.place(f"record {count}")
            try:
                if buffer.next_byte() != OPEN_OBJECT:
                    raise jsonscan.Unmendable(buffer.position)
                yield buffer.take(recovery.value(), place.record), place
                count += 1
            except jsonscan.Unmendable as error:
                buffer.flaw("garbage", buffer.place(place.record, error.offset))
                recovery.step_off(error)
                recovery.skip()
    except EndOfData:
        message = f"the file ends after {plural(count, 'whole record')}"
        buffer.log("truncated", "json", message, buffer.place(None, len(buffer.data)))
    except limits.LimitExceeded as error:
        buffer.log("limit", error.key, str(error), buffer.place())


def load_member(member: HeaderMember, source: Source) -> Any:
    """A header member's value, or None, with a fault, for one that no parser accepts."""
    try:
        return msgspec.json.decode(member.text)
    except RecursionError:
        source.faults.add("limit", "nesting", str(limits.too_deep()), Place(member.key))
    except msgspec.DecodeError as error:
        source.faults.add("schema", member.key, f"{member.key}: {error}", Place("header"))
    return None
