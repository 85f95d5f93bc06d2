"""Loads a pickle of plain data, and refuses any other before the unpickler sees it.

Overriding ``find_class`` keeps code from running, but a few bytes could still make the unpickler
allocate gigabytes for its memo, or hash a tuple that nests without end. So every opcode is checked
first, by a regular expression: ``pickletools`` takes twenty times as long as loading does.
"""

from __future__ import annotations

import functools
import io
import pickle
import pickletools
import re
from operator import countOf, itemgetter
from typing import Any, NoReturn

from trace_lint.formats import limits

#: The opcodes that make a tuple, or a list in the same way.
_TUPLES = b")tl\x85\x86\x87"
_EDITED = {b"": b""} | {bytes([code]): bytes([code]) + pickle.BINPERSID for code in _TUPLES}
#: The opcodes that put values into a container, so that many in a row mean deep nesting.
_CLOSERS = b"aesutl\x85\x86\x87"
#: The opcodes that name, build or call a class or a function.
_CODE = b"cRbio\x81\x82\x83\x84\x92\x93PQ"
#: For the opcodes of text, the bytes of the length that leads it.
_LENGTH_BYTES = {pickle.BINUNICODE[0]: 4, pickle.SHORT_BINUNICODE[0]: 1}
#: For the other opcodes of plain data that have an argument, its bytes.
_ARGUMENT_BYTES = dict(zip(b"\x8a\x80KqhMJrjG\x95", (1, 1, 1, 1, 1, 2, 4, 4, 4, 8, 8), strict=True))
#: Enough for any 64-bit integer. Longer ones can be made to collide as keys.
_INTEGER_BYTES = 9
#: Each length of text is a branch to compile. Longer text is rare, and is stepped over in Python.
_SHORT_TEXT_BYTES = 32
#: How much is matched at once, which bounds the list of matches.
_WINDOW_BYTES = 64 << 10


class Refused(Exception):
    """The pickle holds something other than plain data."""

    def __init__(self, opcode: int, offset: int) -> None:
        names = {ord(known.code): known.name for known in pickletools.opcodes}
        super().__init__(names.get(opcode, f"0x{opcode:02x}"))
        self.offset = offset
        self.runs_code = opcode in _CODE


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("it names a class or a function")

    persistent_load = list


def load(data: bytes) -> Any:
    """The pickle's value, with lists for tuples. Raises ``EOFError`` if it is cut short."""
    checked = _without_tuples(data)
    try:
        # Without a buffer to peek into, the unpickler would call read() for every opcode.
        return _Unpickler(io.BufferedReader(io.BytesIO(checked))).load()
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise pickle.UnpicklingError(str(error)) from error


@functools.cache
def _harmless_runs(memo_blocks: int) -> re.Pattern[bytes]:
    """Matches a run of harmless opcodes, and that of a tuple if one follows.

    At any other opcode it matches all the rest, with both groups empty. A memo index may lie in
    the first block of 65,536 or in ``memo_blocks`` more.
    """

    def sized(opcode: bytes, longest: int, padding: bytes = b"") -> bytes:
        lengths = (rb"\x%02x%b.{%d}" % (n, padding, n) for n in range(longest, -1, -1))
        return b"%b(?:%b)" % (opcode, b"|".join(lengths))

    # Branches are tried in order, so the commonest come first.
    harmless = b"|".join([
        rb"h.|\]r..\0\0|r..\0\0|a|K.|M..|\(|j....",
        sized(rb"\x8a", _INTEGER_BYTES),
        sized(b"X", _SHORT_TEXT_BYTES, rb"\0\0\0"),
        rb"J....|[\]}esuN\x88\x89\x94]|q.|r..[\0-\x%02x]\0|G.{8}|\x80." % memo_blocks,
        sized(rb"\x8c", _SHORT_TEXT_BYTES),
    ])  # fmt: skip
    # A turn of a repeat costs more than an opcode does, and holds memory until the match ends.
    run = b"(?:%b){0,100}" % (b"(?:%b|)" % harmless * 4)
    tuples = b"[%b]" % re.escape(_TUPLES)
    too_deep = rb"[aesu]{%d}|[tl\x85-\x87]{%d}" % (limits.MAX_DEPTH, limits.MAX_DEPTH)
    pattern = b"(?!%b)(?=%b|%b)(%b)(%b?)|.+" % (too_deep, harmless, tuples, run, tuples)
    return re.compile(pattern, re.DOTALL)


def _without_tuples(data: bytes) -> bytearray:
    """Check each opcode, and edit the pickle so that ``persistent_load`` makes each tuple a list.

    A list cannot be a key, so the unpickler never hashes a deeply nested value.
    """
    pattern = _harmless_runs(min(len(data) >> 16, 0xFF))
    containers = 0
    if len(data) > limits.MAX_DUMP_CONTAINERS:  # This counts a few bytes of arguments too.
        containers = data.count(pickle.EMPTY_LIST) + data.count(pickle.EMPTY_DICT)
    edited, offset, memo_is_too_large = bytearray(), 0, False
    while not data.startswith(pickle.STOP, offset):
        runs = pattern.findall(data, offset, offset + _WINDOW_BYTES)
        if text := b"".join([run + _EDITED[last] for run, last in runs]):
            tuples = len(runs) - countOf(map(itemgetter(1), runs), b"")
            end, containers = offset + len(text) - tuples, containers + tuples
        else:
            # These take as long as a container does, and so count as one.
            end, containers = _past_opcode(data, offset), containers + 1
            memo_is_too_large |= data.startswith(pickle.LONG_BINPUT, offset)
            # The edits make a frame's length wrong. It only serves buffering, so it is left out.
            text = b"" if data.startswith(pickle.FRAME, offset) else data[offset:end]
        if containers > limits.MAX_DUMP_CONTAINERS:
            raise limits.too_many_containers()
        edited += text
        offset = end
    # Damage often looks like a large index, and has by now shown itself as what it is.
    if memo_is_too_large:
        message = "the pickle asks for a memo larger than itself"
        raise limits.LimitExceeded("dump-expansion", message)
    return edited + pickle.STOP


def _past_opcode(data: bytes, offset: int) -> int:
    """The end of a long text, a frame or a large index. Raises why any other starts no run."""
    if offset >= len(data):
        raise EOFError
    opcode, start = data[offset], offset + 1
    if width := _LENGTH_BYTES.get(opcode):
        return start + width + int.from_bytes(data[start : start + width], "little")
    end = start + _ARGUMENT_BYTES.get(opcode, 0)
    if end > len(data) or (opcode == pickle.LONG1[0] and data[start] <= _INTEGER_BYTES):
        raise EOFError
    if opcode in pickle.FRAME + pickle.LONG_BINPUT:
        return end
    if opcode in _CLOSERS:
        raise limits.too_deep()
    raise Refused(opcode, offset)
