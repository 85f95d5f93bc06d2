"""Ties a log's events together: a launcher's table to its rows, and an error to its reasons."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass, field

from trace_lint import JobLog, LogContents, LogEvent, LogMessage, Summary, digest
from trace_lint.toolkit import logs
from trace_lint_rules.job_logs import messages

#: For an exception that no row knows.
EXCEPTION = LogMessage(name="exception", marks=("Error",))
#: torchrun's ``--log-dir`` has a folder for each attempt, and in it one for each local rank.
IN_TREE = re.compile(r"attempt_(?P<attempt>\d{1,6})[\\/](?P<local>\d{1,6})[\\/][^\\/]+$")
_WATCHDOG = re.compile(r"Rank (\d{1,6})\] [\w ]{0,30}watchdog thread terminated")
#: The lines of one entry of a table, or of one error's text, lie at most this far apart.
_SAME_ENTRY = 4
#: Linux's numbers, as shells and Slurm spell them.
_SIGNALS = {
    "Hangup": 1, "Interrupt": 2, "Illegal instruction": 4, "Aborted": 6, "Bus error": 7,
    "Killed": 9, "Out Of Memory": 9, "Segmentation fault": 11, "Terminated": 15,
    "Trace/breakpoint trap": 5, "Floating point exception": 8,
    "SIGHUP": 1, "SIGINT": 2, "SIGILL": 4, "SIGTRAP": 5, "SIGABRT": 6, "SIGBUS": 7, "SIGFPE": 8,
    "SIGKILL": 9, "SIGSEGV": 11, "SIGTERM": 15,
}  # fmt: skip
_SIGNAL_NAMES = {number: name for name, number in _SIGNALS.items() if name.startswith("SIG")}
#: A shell reports a signal as this much more than its number.
_SHELL_OFFSET = 128
STOP_SIGNALS = (1, signal.SIGINT, signal.SIGTERM)


@digest()
def contents(log: JobLog) -> LogContents:
    return log.contents


@dataclass(eq=False)
class Line:
    """An event, with what the lines around it add."""

    file: Summary
    event: LogEvent
    row: LogMessage
    #: The global rank and the host, where the log shows them.
    rank: int | None = None
    host: str | None = None
    #: For a line of `srun` about several tasks, their ranks.
    ranks: list[int] = field(default_factory=list)
    #: Whether it shows that a process ended, or was about to.
    is_fatal: bool = False
    #: Whether the launcher printed it, for a rank.
    is_reported: bool = False
    #: The other exceptions of its chain, and the lines that give its reason.
    details: list[LogEvent] = field(default_factory=list)

    def number(self, name: str) -> int | None:
        """The value of a named group, if it has one and that is a number."""
        value = self.event.values.get(name, "")
        return int(value) if value.removeprefix("-").isdecimal() else None

    @property
    def all_ranks(self) -> list[int]:
        return self.ranks if self.rank is None else [self.rank]

    @property
    def role(self) -> str:
        return self.row.role

    @property
    def writer(self) -> tuple[str | None, ...]:
        """All that tells its process from others in the same file."""
        return tuple(map(self.event.values.get, ("task", "process", "local", "rank")))

    @property
    def signal(self) -> int | None:
        """For an exit, the signal that caused it."""
        values, code = self.event.values, self.number("code") or 0
        if "signal" in values:
            return _SIGNALS.get(values["signal"])
        if code < 0 or "signalled" in values:
            return abs(code)
        # A launcher that passes on a negative code exits with it modulo 256.
        return next((n for n in (code - _SHELL_OFFSET, 256 - code) if n in _SIGNAL_NAMES), None)

    @property
    def how_it_ended(self) -> str:
        if self.signal:
            return f"was killed by {_SIGNAL_NAMES.get(self.signal, f'signal {self.signal}')}"
        code = self.number("code")
        return "ended" if code is None else f"exited with code {code}"


def lines_of(file: Summary, log: LogContents) -> list[Line]:
    rows = logs.table().messages
    order = {name: position for position, name in enumerate(rows)}
    in_tree = IN_TREE.search(file.path)
    lines: list[Line] = []
    latest: dict[tuple[str | None, ...], Line] = {}
    entries: dict[str | None, Line] = {}
    for event in log.events:
        if in_tree:
            event.values.setdefault("local", in_tree["local"])
        if watchdog := _WATCHDOG.search(event.text):
            event.values.setdefault("member", watchdog[1])
        line = Line(file, event, rows.get(event.kind, EXCEPTION))
        line.is_fatal = _is_fatal(line) or file.name == "error.json"
        _join_entry(line, entries)
        earlier = latest.get(line.writer)
        if earlier and event.chained and line.role != "exit" and earlier.role != "exit":
            _chain(earlier, line)
        elif earlier and _is_reason(earlier, line):
            _refine(earlier, line, order)
        else:
            lines.append(line)
            if event.error or (line.is_fatal and line.role != "exit"):
                latest[line.writer] = line
    return lines


def _is_fatal(line: Line) -> bool:
    event = line.event
    was_uncaught = event.from_top or "uncaught" in event.values
    # Only a process's last words are printed with its rank and without a traceback.
    last_words = bool(event.error) and event.began is None and "rank" in event.values
    aborted = any(mark.strip() in event.text for mark in messages.THROWN.marks)
    return line.row.fatal or line.role == "exit" or was_uncaught or last_words or aborted


def _join_entry(line: Line, entries: dict[str | None, Line]) -> None:
    """A launcher names a rank, and then gives its exit code or its traceback."""
    event, kind = line.event, line.row.name
    task = event.values.get("task")
    heading = entries.get(task)
    follows = heading and 0 <= (event.began or event.line) - heading.event.line <= _SAME_ENTRY
    is_part = kind in (messages.TABLE_RANK.name, messages.TABLE_EXIT.name)
    is_traceback = event.began is not None and line.role != "exit" and "rank" not in event.values
    if heading and ((follows and (is_part or is_traceback)) or (is_traceback and event.chained)):
        if is_traceback and not follows and not heading.is_reported:
            return
        named = {k: v for k, v in heading.event.values.items() if k in ("host", "rank", "local")}
        event.values = named | event.values
        line.is_reported = line.is_fatal = is_traceback or (line.is_fatal and not is_traceback)
        entries[task] = line
    elif kind in (messages.TABLE_HOST.name, messages.TABLE_RANK.name, messages.SPAWN_RAISED.name):
        entries[task] = line
    elif event.error:
        entries.pop(task, None)


def _chain(earlier: Line, later: Line) -> None:
    """Make one line of an exception and the one that it led to, under the more telling of them."""
    is_known = earlier.row is not EXCEPTION
    is_symptom = later.row.echo or later.role == "wait"
    earlier.is_fatal |= later.is_fatal
    if is_known and not (earlier.row.echo and not is_symptom and later.row is not EXCEPTION):
        keeps_earlier = earlier.row.name != messages.IMPORT.name and later.role != "stop"
    else:
        keeps_earlier = is_symptom and later.role != "stop"
    if keeps_earlier:
        earlier.details.append(later.event)
    else:
        earlier.details.append(earlier.event)
        later.event.site = later.event.site or earlier.event.site
        earlier.event, earlier.row = later.event, later.row


def _is_reason(error: Line, line: Line) -> bool:
    """Whether a line is part of an error's text, as what follows NCCL's "Last error:" is."""
    last = max([error.event.line, *(detail.line for detail in error.details)])
    is_text = (
        line.event.began is None and not line.row.fatal and not line.event.values.get("member")
    )
    can_explain = line.role in ("cause", "network", "startup")
    is_nccl = "nccl" in error.event.text.lower()
    return is_nccl and is_text and can_explain and line.event.line - last <= _SAME_ENTRY


def _refine(error: Line, reason: Line, order: dict[str, int]) -> None:
    """The last reason is the most exact, and the earliest row of the table the most specific."""
    error.details.insert(0, reason.event)
    error.row = min(error.row, reason.row, key=lambda row: order.get(row.name, len(order)))
