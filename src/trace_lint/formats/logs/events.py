"""Turns a log's lines into events: who said what, and when, by the rows of the table."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from trace_lint.formats import limits
from trace_lint.formats.logs import tracebacks
from trace_lint.formats.logs.saved import time_in
from trace_lint.formats.logs.secrets import masked
from trace_lint.model.logs import LogContents, LogEvent
from trace_lint.text import shorten
from trace_lint.toolkit.logs import SOUND_ROLES, LogMessage, LogTable

#: A line can be of any length. This much of it, on either side of a mark, is looked at.
_MAX_LINE = 16 << 10
_MAX_MESSAGE, _MAX_QUOTE = 2000, 400
#: The text between two events is searched for progress in a few samples: some lines settle it.
PROGRESS_SAMPLE, _SAMPLES, _ENOUGH_PROGRESS, _SHORTEST = 2000, 16, 40, 4
#: Text before a mark is quoted too, unless it is longer than this or is a progress bar.
_MAX_LEAD = 160
#: Events that training followed serve only the note on earlier launches.
_MAX_SETTLED = 5000
#: So many lines of progress leave no doubt that the job went on.
_SETTLING = 100
#: A stack follows its event within this many lines, and a traceback is forgotten after them.
_NEAR = 200
#: Text that was held in a buffer is at most this many seconds older than the lines before it.
_BUFFERED = 6 * 3600
_WHO = ("task", "host", "process", "local", "rank")
Values = dict[str, str]


class Scanner:
    def __init__(self, table: LogTable) -> None:
        self.contents = LogContents()
        self.has_failure = False
        self._rows = list(table.messages.values())
        self._rows_of: dict[str, list[int]] = {mark: [] for mark in tracebacks.MARKS}
        for index, row in enumerate(self._rows):
            for mark in row.marks:
                self._rows_of.setdefault(mark, []).append(index)
        self._unmarked = [(row, re.compile(row.pattern)) for row in self._rows if not row.marks]
        self._prefixes = [re.compile(row.pattern) for row in table.prefixes.values()]
        self._anywhere = [re.compile(p.pattern) for p in table.prefixes.values() if p.anywhere]
        self._tracebacks: dict[tuple[str | None, ...], tracebacks.Tracebacks] = {}
        self._stack = tracebacks.Stack()
        self._ranks: set[int] = set()
        self._failed_at: int | None = None
        self._latest_frame = -_NEAR

    @property
    def marks(self) -> list[str]:
        return list(self._rows_of)

    @property
    def in_traceback(self) -> bool:
        return self.contents.lines - self._latest_frame < _NEAR

    @property
    def wants_progress(self) -> bool:
        events = self.contents.events
        return self.contents.progress - (events[-1].progress if events else 0) < _SETTLING

    def search(self, text: str, marks: Iterable[str]) -> int:
        """Take whole lines, and say how many of them had to be looked at one by one."""
        flat, contents = text.replace("\r", "\n"), self.contents
        marked = self._marked_lines(flat, marks)
        done = 0
        for (start, end), rows in sorted(marked.items()):
            self.pass_over(text[done:start])
            count = len(contents.events)
            for who, message in self._messages(flat[start:end]):
                self._take(who, message, sorted(rows), flat[start:end])
            # A line that only looked like an event may still show progress.
            is_plain = len(contents.events) == count and self._latest_frame <= contents.lines
            done = start if is_plain and not self._is_source(flat[start:end]) else end
        self.pass_over(text[done:])
        for pattern in self._anywhere:
            if "rank" in pattern.groupindex:
                self._ranks.update(map(int, {found["rank"] for found in pattern.finditer(text)}))
        last = next(self._messages(flat.rstrip()[-_MAX_MESSAGE:].rpartition("\n")[2]))[0]
        contents.ends_with_rank = "rank" in last or "local" in last
        contents.ranks = sorted(self._ranks)
        return len(marked)

    def finish(self) -> None:
        """A traceback without its exception names no cause, so it counts only if nothing does."""
        contents, rows = self.contents, self._rows_of[tracebacks.HEADER]
        roles = {row.name: row.role for row in self._rows}
        latest = (event for event in contents.events if event.progress == contents.progress)
        if rows and all(roles.get(event.kind) in SOUND_ROLES for event in latest):
            cuts = (state.cut_off(contents.lines) for state in self._tracebacks.values())
            if event := next(filter(None, cuts), None):
                self._add(event, self._rows[rows[-1]], {}, tracebacks.HEADER, "")

    def _is_source(self, line: str) -> bool:
        return self.in_traceback and "    " in line[:120]

    def _marked_lines(self, text: str, marks: Iterable[str]) -> dict[tuple[int, int], set[int]]:
        """By their start and end, the lines that hold a mark, and the rows that have it."""
        marked: dict[tuple[int, int], set[int]] = defaultdict(set)
        for mark in marks:
            offset = text.find(mark)
            while offset >= 0:
                start = text.rfind("\n", 0, offset) + 1
                end = _line_end(text, offset)
                if end - start > _MAX_LINE:
                    # Whole pieces, so that every mark finds the same ones.
                    start += (offset - start) // _MAX_LINE * _MAX_LINE
                    end = min(end, start + _MAX_LINE)
                marked[start, end].update(self._rows_of[mark])
                offset = text.find(mark, max(end, offset + 1))
                for _ in range(tracebacks.AFTER_FRAME if mark in tracebacks.FRAME_MARKS else 0):
                    start, end = end + 1, _line_end(text, end + 1)
                    if 0 < end - start <= _MAX_LINE and text[start - 1] == "\n":
                        marked[start, end].update(())
        return marked

    def pass_over(self, text: str) -> None:
        """Count the lines of text that holds no event, and look at samples of it for progress."""
        contents = self.contents
        first, contents.lines = contents.lines + 1, contents.lines + text.count("\n")
        if len(text) < _SHORTEST:
            return
        stride = max(len(text) // _SAMPLES, PROGRESS_SAMPLE) if self.has_failure else len(text)
        steps: list[int] = []
        for end in range(len(text), 0, -stride):
            for _, offset, line in self._unmarked_lines("progress", text, end):
                if not self._was_buffered(line):
                    steps.append(offset)
            if len(steps) >= _ENOUGH_PROGRESS:
                break
        for row, offset, line in list(self._unmarked_lines("end", text, len(text)))[-1:]:
            self._add(LogEvent(line=first + text.count("\n", 0, offset)), row, {}, line, line)
            contents.events[-1].progress += sum(step <= offset for step in steps)
        contents.progress += len(steps)

    def _unmarked_lines(
        self, role: str, text: str, end: int
    ) -> Iterator[tuple[LogMessage, int, str]]:
        """In the sample that ends there, the lines of rows without marks, and where they are."""
        start = max(end - PROGRESS_SAMPLE, 0)
        sample = text[start:end].replace("\r", "\n")
        for row, pattern in self._unmarked:
            offset = 0
            while row.role == role and (found := pattern.search(sample, offset)):
                offset = _line_end(sample, found.end()) + 1
                line = sample[sample.rfind("\n", 0, found.start()) + 1 : offset - 1]
                yield row, start + found.start(), line

    def _was_buffered(self, line: str) -> bool:
        """Standard output is often flushed only after the failure that it preceded."""
        time = time_in(line) if self._failed_at else None
        return bool(time and self._failed_at and 0 < self._failed_at - time < _BUFFERED)

    def _messages(self, line: str) -> Iterator[tuple[Values, str]]:
        """The messages in a line, each with what its prefixes say."""
        outer, offset = self._strip(line, 0)
        who = outer
        while starts := [m.start() for p in self._anywhere if (m := p.search(line, offset))]:
            yield who, line[offset : min(starts)]
            inner, after = self._strip(line, min(starts))
            who, offset = outer | inner, max(after, min(starts) + 1)
        yield who, line[offset:]

    def _strip(self, line: str, offset: int) -> tuple[Values, int]:
        who: Values = {}
        while True:
            for pattern in self._prefixes:
                if (found := pattern.match(line, offset)) and found.end() > offset:
                    who.update(_named(found))
                    offset = found.end()
                    break
            else:
                return who, offset

    def _take(self, who: Values, message: str, rows: list[int], whole: str) -> None:
        line, events = self.contents.lines + 1, self.contents.events
        if frame := tracebacks.innermost_first(message[:_MAX_MESSAGE]):
            if events and line - events[-1].line < _NEAR:
                self._stack.frames.appendleft(frame)
                events[-1].site = (
                    events[-1].site if len(self._stack.frames) > 99 else self._stack.site
                )
            return
        if len(self._tracebacks) > limits.MAX_LOGGED_TIMEOUTS:
            self._tracebacks.clear()
        key = tuple(map(who.get, _WHO))
        state = self._tracebacks.get(key) or tracebacks.Tracebacks()
        if state.take(message[:_MAX_LINE], line, bool(who.pop("uncaught", ""))):
            self._tracebacks[key], self._latest_frame = state, line
            if "Error: " not in message and "***" not in message:
                return
        event, start = state.exception(message[:_MAX_MESSAGE], line) or (None, 0)
        if event and "ignored" in event.values:
            return
        if not event and message.lstrip().startswith(
            ("raise ", "│") if state.is_open else "raise "
        ):
            return
        for row in (self._rows[index] for index in rows):
            if any(mark in message for mark in row.marks) and (found := _matches(row, message)):
                for values, offset in found:
                    # A progress bar or another rank's text can precede what matters.
                    is_noise = offset > _MAX_LEAD or "%|" in message[:offset]
                    quoted = message[start if event else offset * is_noise :]
                    self._add(event or LogEvent(line=line), row, values | who, quoted, whole)
                    event = None
                return
        if event:
            self._add(event, None, who, message[start:], whole)

    def _add(
        self, event: LogEvent, row: LogMessage | None, values: Values, text: str, whole: str
    ) -> None:
        contents, events = self.contents, self.contents.events
        if row and row.role == "harmless":
            return
        if row and row.role == "progress":
            contents.progress += 1
            return
        event.kind = row.name if row else ""
        event.text = shorten(masked(text[:_MAX_MESSAGE].strip()), _MAX_QUOTE)
        event.values = {name: value[:_MAX_QUOTE] for name, value in values.items()} | event.values
        event.progress, event.time = contents.progress, time_in(whole)
        if not row or row.role not in SOUND_ROLES:
            self.has_failure = True
            self._failed_at = event.time or self._failed_at
        if (
            len(events) > _MAX_SETTLED
            and event.progress - events[-_MAX_SETTLED // 2].progress >= _SETTLING
        ):
            del events[: -_MAX_SETTLED // 2]
        if len(events) >= limits.MAX_LOGGED_TIMEOUTS:
            events[:] = _without_repeats(events)
        events.append(event)
        self._stack.frames.clear()


def _line_end(text: str, offset: int) -> int:
    end = text.find("\n", offset)
    return len(text) if end < 0 else end


def _named(found: re.Match[str]) -> Values:
    return {name: value for name, value in found.groupdict().items() if value}


def _matches(row: LogMessage, message: str) -> list[tuple[Values, int]]:
    """For each time that the row's line is in the message: its groups, and where it starts."""
    if not row.pattern:
        return [({}, min(message.find(mark) for mark in row.marks if mark in message))]
    found = [(_named(match), match.start()) for match in re.finditer(row.pattern, message)]
    return found if found and found[0][0] else found[:1]


def _without_repeats(events: list[LogEvent]) -> Iterable[LogEvent]:
    """Of what one process said again and again, the last."""
    latest = {
        (e.kind, e.error, *map(e.values.get, _WHO), e.values.get("member")): e for e in events
    }
    if len(latest) > len(events) * 3 // 4:
        message = f"the log holds more than {len(events):,} timeouts and errors"
        raise limits.LimitExceeded("log-size", message)
    return sorted(latest.values(), key=lambda event: event.line)
