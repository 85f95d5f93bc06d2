"""Reads a job's log as a stream, in memory that does not grow with the log."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

from trace_lint.formats.logs import saved
from trace_lint.formats.logs.events import PROGRESS_SAMPLE, Scanner
from trace_lint.formats.logs.sieve import LONG_MARK, Sieve
from trace_lint.formats.source import CHUNK_BYTES, Source
from trace_lint.model.logs import JobLog
from trace_lint.model.summary import Summary
from trace_lint.toolkit import logs

#: A job fails at its end, so this much of the end is always searched in full.
_END_BYTES = 1 << 20
#: Before the end, a block is searched if it holds a long mark, while an allowance of lines lasts.
#: It covers the timeouts of many thousand ranks. It runs out in a log that is mostly errors, and
#: then grows so slowly that looking at lines takes about as long as reading the file does.
_FIRST_ALLOWANCE, _BYTES_PER_LINE = 100_000, 32 << 10
#: To restore and search a block costs as much as to look at one line for so many of its bytes.
_BLOCK_COST = 1 << 10
#: Of a log that is newest first, this much is read.
_NEWEST_BYTES = 8 << 20


def read(source: Source, summary: Summary, fields: Sequence[str]) -> JobLog:
    source.is_text = source.limits_expansion = False
    scanner = Scanner(logs.table())
    contents = scanner.contents
    if saved.is_newest_first(source.peek(CHUNK_BYTES)):
        _read_backwards(source, scanner)
    else:
        _read_forwards(source, scanner)
    scanner.finish()
    stated = (event.values.get("rank", "") for event in contents.events)
    summary.ranks = sorted({*contents.ranks, *(int(rank) for rank in stated if rank.isdecimal())})
    summary.records = len(contents.events) + contents.progress + len(contents.ranks)
    pids = {event.values.get("pid", "") for event in contents.events}
    summary.named_pids = sorted(int(pid) for pid in pids if pid.isdecimal())
    summary.has_errors = scanner.has_failure
    return JobLog(summary, {}, contents)


def _read_backwards(source: Source, scanner: Scanner) -> None:
    lines = source.read(_NEWEST_BYTES).removesuffix(b"\n").split(b"\n")
    scanner.search(_text(b"\n".join(reversed(lines)) + b"\n"), scanner.marks)
    scanner.contents.newest_first = True
    scanner.contents.has_gaps |= bool(source.peek(1))


def _read_forwards(source: Source, scanner: Scanner) -> None:
    sieve, allowance = Sieve(scanner.marks), _FIRST_ALLOWANCE
    short = [mark for mark in scanner.marks if len(mark.encode()) < LONG_MARK]
    end: deque[bytes] = deque()
    held = 0
    for block in _blocks(source):
        end.append(block)
        held += len(block)
        while held - len(end[0]) >= _END_BYTES:
            held -= len(block := end.popleft())
            allowance += len(block) // _BYTES_PER_LINE
            marks = sieve.long_marks_in(block)
            is_wanted = marks or scanner.in_traceback or not scanner.contents.lines
            if is_wanted and allowance > 0:
                allowance -= len(block) // _BLOCK_COST + scanner.search(
                    _text(block), [*marks, *short]
                )
            else:
                scanner.contents.has_gaps |= bool(marks)
                # Progress matters after an error, and as the sign of a job.
                sample = block[-PROGRESS_SAMPLE:] if scanner.wants_progress else b""
                scanner.contents.lines += block.count(b"\n", 0, len(block) - len(sample))
                scanner.pass_over(sample.decode(errors="replace"))
    last = b"".join(end)
    scanner.search(_text(last), scanner.marks)
    if last and not last.endswith(b"\n"):
        scanner.contents.lines += 1


def _blocks(source: Source) -> Iterator[bytes]:
    """The content in blocks of whole lines, but for a line that is longer than a block."""
    rest = b""
    while chunk := source.read():
        cut = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r") + 1
        if cut or len(rest) >= CHUNK_BYTES:
            yield rest + chunk[:cut]
            rest = b""
        rest += chunk[cut:]
    yield rest


def _text(block: bytes) -> str:
    return saved.restored(block.decode(errors="replace"))
