"""Follows the Python tracebacks of one process, or of several that no prefix tells apart."""

from __future__ import annotations

import re
from collections import deque

from trace_lint.formats.flight.stacks import user_line
from trace_lint.formats.logs.secrets import masked
from trace_lint.model.logs import LogEvent

HEADER = "Traceback (most recent call last)"
_CHAIN = ("During handling of the above", "was the direct cause of the", "Original Traceback")
_IGNORED = "Exception ignored"
#: A line with none of these is no part of a traceback, unless it closely follows a frame.
FRAME_MARKS = ('File "', "╰─")
MARKS = (HEADER, *_CHAIN, *FRAME_MARKS, _IGNORED, "Error", "Exception", ".py:")

#: As Python writes a frame, and as Rich does.
_FRAME = re.compile(
    r'File "(?P<filename>[^"]{1,400})", line (?P<line>\d{1,9}), in (?P<name>[\w<>.]{1,200})'
)
_RICH_FRAME = re.compile(r"│ (?P<filename>\S{1,400}):(?P<line>\d{1,9}) in (?P<name>[\w<>.]{1,200})")
#: Stacks that list the innermost frame first: faulthandler's, and that of a failed collective.
_INNERMOST_FIRST = (
    re.compile(r'File "(?P<filename>[^"]{1,400})", line (?P<line>\d{1,9}) in (?P<name>\S{1,200})'),
    re.compile(r"#\d+ (?P<name>\S{1,200}) from (?P<filename>\S{1,400}):(?P<line>\d{1,9})\s*$"),
)
#: A distributed checkpoint's error goes on with the traceback of each rank that failed.
_OF_RANK = re.compile(r"last\): \(RANK (\d{1,6})\)")
_ENTRIES = ("<module>", "_run_module_as_main", "_bootstrap", "_wrap")
#: What fails in a finalizer does not end its process. Nor does what fails in a thread.
_ASIDE = ("_run_finalizers", "_run_exitfuncs", "__del__", "_exitfunc")
_CLASS = r"(?:\w{1,60}\.){0,9}(?P<error>(?:[A-Z_]\w{0,60}?)??(?:Error|Exception|Interrupt))"
_EXCEPTION = re.compile(rf"\s{{0,3}}{_CLASS}(?:\(\w+\))?(?:: |:?\s*$|(?=[A-Z]\w*Error\b))")
#: Within a traceback, after a prefix that no row knows or another process's text.
_LATER_EXCEPTION = re.compile(rf"(?<![\w.'\"]){_CLASS}: ")
_ANY_CLASS = re.compile(r" ?(?:\w{1,60}\.){0,9}(?P<error>[A-Z][a-z]+[A-Z]\w+|(?<=\.)\w+)(?:: |$)")
#: More than lie between the user's code and an error, and few enough to keep for each rank.
_MAX_FRAMES = 100
#: An exception's line follows its last frame within this many, even if ranks write at once.
_REACH = 200
#: After a frame come its source, a line of carets, and then perhaps an exception of any name.
AFTER_FRAME = 3


class Stack:
    def __init__(self) -> None:
        self.frames: deque[re.Match[str]] = deque(maxlen=_MAX_FRAMES)

    @property
    def site(self) -> str | None:
        frames = ({**f.groupdict(), "line": int(f["line"])} for f in reversed(self.frames))
        found = user_line(frames)
        return found and masked(found)


def innermost_first(message: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.search(message) for pattern in _INNERMOST_FIRST)), None)


class Tracebacks(Stack):
    def __init__(self) -> None:
        super().__init__()
        self._open = self._began = self._last_line = self._last_error = 0
        self._from_top = self._uncaught = self._chained = self._ignored = self._is_new = False
        self._aside = self._has_header = False
        self._of_rank: str | None = None

    @property
    def is_open(self) -> bool:
        return self._open > 0

    def cut_off(self, lines: int) -> LogEvent | None:
        """The traceback in which a log of so many lines ends, short of its exception."""
        is_unfinished = self.is_open and self._has_header and self._last_error < self._last_line
        is_at_end = lines - self._last_line <= AFTER_FRAME
        is_survived = self._ignored or self._aside
        return (
            LogEvent(line=self._began) if is_unfinished and is_at_end and not is_survived else None
        )

    def take(self, message: str, line: int, uncaught: bool) -> bool:
        """Note a line that leads up to an exception, and say whether it was one."""
        if line - self._last_line > _REACH:
            self._open, self._chained, self._ignored = 0, False, False
        is_header, chains = HEADER in message, any(mark in message for mark in _CHAIN)
        frame = _FRAME.search(message) or _RICH_FRAME.match(message)
        if not (is_header or frame or chains or _IGNORED in message):
            return False
        self._last_line = line
        self._chained |= chains
        self._ignored |= _IGNORED in message
        if of_rank := _OF_RANK.search(message):
            # It ends the process if the error that it is part of does.
            self.frames.clear()
            self._open, self._began, self._of_rank = 1, line, of_rank[1]
            self._from_top |= uncaught
        elif is_header or (frame and not self._open):
            if not self._open:
                self.frames.clear()
                self._from_top = False
            if not self._open or self._last_error > self._began:
                self._began = line
            # Frames straight after an exception are those of the one that it wraps.
            self._chained |= not is_header and 0 < line - self._last_error <= 2 < self._last_error
            self._open += message.count(HEADER) or 1
            # Frames without a header, after an exception, are part of that one's text.
            self._uncaught = uncaught and (is_header or not self._last_error)
            self._is_new, self._of_rank, self._has_header = True, None, is_header
        if frame:
            if self._is_new:
                self._aside = frame["filename"].endswith("threading.py") or frame["name"] in _ASIDE
                self._from_top |= frame["name"] in _ENTRIES and not self._aside
            self._is_new = False
            self.frames.append(frame)
        return True

    def exception(self, message: str, line: int) -> tuple[LogEvent, int] | None:
        """The exception that the message states, and where in the message it starts."""
        is_open = self.is_open and line - self._last_line <= _REACH
        found = _EXCEPTION.match(message)
        if not found and is_open and not message.startswith(("    ", "│")):
            follows_frame = line - self._last_line <= AFTER_FRAME and (
                self._last_line != self._last_error or self._began == line
            )
            found = _LATER_EXCEPTION.search(message)
            found = found or (_ANY_CLASS.match(message) if follows_frame else None)
        if not found:
            return None
        # A name such as `cv2.error` means nothing without its module.
        error = found[0].strip(": ") if found["error"].islower() else found["error"]
        event = LogEvent(line=line, error=error)
        if is_open:
            event.copies = max(1, min(self._open, message.count(event.error)))
            event.began, event.site, event.chained = self._began, self.site, self._chained
            event.from_top, event.aside = self._from_top, self._aside
            event.values = {"uncaught": " "} if self._uncaught else {}
            if self._of_rank:
                # The line's prefixes are those of the process that passed it on.
                event.values = {"rank": self._of_rank, "local": "", "task": "", "host": ""}
            self._open -= event.copies
        if self._ignored:
            event.values = {"ignored": " "}
        self._chained = self._ignored = False
        self._last_error = self._last_line = line
        return event, found.start()
