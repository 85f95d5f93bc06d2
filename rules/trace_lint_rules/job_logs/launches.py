"""Splits a log into launches, and keeps of each the lines that its failure, if any, consists of."""

from __future__ import annotations

from dataclasses import dataclass, field

from trace_lint import LogContents, Summary
from trace_lint.toolkit.logs import SOUND_ROLES
from trace_lint_rules.job_logs import messages
from trace_lint_rules.job_logs.lines import Line, lines_of

#: So many lines of progress after an error show that it was caught. One or two can be a peer's.
_CAUGHT = 3
#: So many after a process has died show a new launch. Fewer can be what the others had buffered.
_RELAUNCHED = 10
#: So do this many lines of any kind, if one of them shows progress.
_LONG_AFTER = 500
#: A launcher's banner that is flushed at its exit is followed by fewer lines than this.
_LATE_BANNER = 8
#: An error that nothing shows to be fatal is taken for it within so many lines of the log's end.
_LAST_LINES = 12
#: For one that a row knows, within so many: a stack of C++ may follow it.
_LAST_PAGE = 100
#: The lines that count even without an exception's class before them.
_NEVER_ROUTINE = (
    messages.INFINIBAND.name, messages.HARDWARE.name, messages.BAD_ACCESS.name,
    messages.SHARED_GPU.name, messages.COMMUNICATOR.name, messages.UNREACHABLE.name,
    messages.SHARED_MEMORY.name, messages.LOADER_WORKER.name, messages.RAY_WORKER.name,
    messages.NATIVE_CRASH.name, messages.NO_PROGRAM.name, messages.SHELL_ERROR.name,
    messages.NO_CONTAINER.name, messages.CUT_TRACEBACK.name,
)  # fmt: skip
_SPAWN = (messages.SPAWN_RAISED.name, messages.SPAWN_EXIT.name)
_ONE_FOR_EACH_REPORT = (messages.LAUNCHER_ERROR.name, *_SPAWN)


@dataclass(eq=False)
class JobLaunch:
    """One start of the job, as one file shows it."""

    file: Summary
    log: LogContents
    lines: list[Line] = field(default_factory=list)
    #: The number of its last line, and the count of progress there.
    end: int = 0
    progress: int = 0
    #: The lines of its failure. Empty if it did not fail.
    failure: list[Line] = field(default_factory=list)
    #: Whether its file holds no other launch that failed or trained.
    is_only: bool = False

    def of_kind(self, *names: str) -> list[Line]:
        return [line for line in self.lines if line.row.name in names]


def launches_in(file: Summary, log: LogContents) -> list[JobLaunch]:
    """Oldest first. There is always one."""
    launches = [JobLaunch(file, log)]
    for part in _between_banners(lines_of(file, log), log):
        for lines in _between_deaths(part):
            if launches[-1].lines:
                launches[-1].end = lines[0].event.line - 1
                launches[-1].progress = lines[0].event.progress
                launches.append(JobLaunch(file, log))
            launches[-1].lines = lines
    launches[-1].end, launches[-1].progress = log.lines, log.progress
    for launch in launches:
        launch.failure = _failure(launch)
    last = launches[-1]
    deaths = [line for line in last.lines if _is_death(line) or line.role == "stop"]
    if deaths and not last.failure and last.progress > deaths[-1].event.progress:
        # Only training followed, of a launch that printed no banner.
        last.end, last.progress = deaths[-1].event.line, deaths[-1].event.progress
        later = [line for line in last.lines if line.event.line > last.end]
        del last.lines[len(last.lines) - len(later) :]
        last.failure = _failure(last)
        launches.append(JobLaunch(file, log, later, log.lines, log.progress))
    elif _was_restarted(last):
        launches.append(JobLaunch(file, log, end=log.lines, progress=log.progress))
    launches[0].is_only = len(launches) == 1
    return launches


def _is_trouble(line: Line) -> bool:
    return line.role not in SOUND_ROLES


def _between_banners(lines: list[Line], log: LogContents) -> list[list[Line]]:
    parts: list[list[Line]] = [[]]
    for line in lines:
        if line.role == "start" and any(other.role not in ("start", "fact") for other in parts[-1]):
            parts.append([])
        parts[-1].append(line)
    if len(parts) > 1:
        banner, *after = parts[-1]
        is_bare = banner.event.progress == log.progress and not any(a.event.error for a in after)
        if is_bare and log.lines - banner.event.line < _LATE_BANNER:
            parts[-2:] = [parts[-2] + parts[-1]]
    return [part for part in parts if part]


def _between_deaths(lines: list[Line]) -> list[list[Line]]:
    """Without a banner, a new launch shows by long training, or by what dies a second time."""
    cuts, reports = [0], 0
    died: dict[object, tuple[int, object]] = {}
    latest: Line | None = None
    has_launcher = any(line.role == "exit" for line in lines)
    for index, line in enumerate(lines):
        start = None
        if latest and _went_on(latest, line.event.progress, line.event.line):
            # Other nodes flush their output, and then report that they lost this one.
            is_late = line.event.line - latest.event.line >= _LONG_AFTER
            if is_late or not all(map(_may_be_echo, lines[index : index + _LAST_PAGE])):
                start = index
            latest = None
        reports += line.row.name in _ONE_FOR_EACH_REPORT
        who, how = _death(line, reports)
        if not start and who in died and died[who][1] != how:
            start = _next_launch(lines, died[who][0], index)
        if start and start > cuts[-1]:
            cuts.append(start)
            died = {}
        if who:
            died[who] = index, how
        if line.role in ("exit", "stop") or (_is_death(line) and not has_launcher):
            latest = line
    return [lines[start:end] for start, end in zip(cuts, [*cuts[1:], len(lines)], strict=True)]


def _may_be_echo(line: Line) -> bool:
    return line.row.echo or line.role in ("exit", "fact") or line.is_reported


def _death(line: Line, reports: int) -> tuple[object, object]:
    """What the line shows to have died, if that dies only once in a launch, and how."""
    values, kind = line.event.values, line.row.name
    rank, local = line.number("rank"), line.number("local")
    if kind == messages.TABLE_EXIT.name and rank is not None and local is not None:
        return ("node", rank - local), reports
    if kind == messages.FIRST_EXIT.name and "agent" in values:
        return ("agent", values["agent"], values.get("task"), values.get("host")), values["pid"]
    if kind in _SPAWN:
        return ("spawn", values.get("task"), values.get("host"), rank), reports
    if "uncaught" in values and line.role == "cause" and not line.row.echo:
        return ("rank", line.writer), line.event.text
    return None, None


def _next_launch(lines: list[Line], before: int, index: int) -> int | None:
    """Where the launch begins in which something died again: at its ranks' first error."""
    if lines[index].role != "exit" or lines[index].row.name in _SPAWN:
        return index
    for position in range(before + 1, index):
        line = lines[position]
        if _is_trouble(line) and not (line.role == "stop" or _may_be_echo(line)):
            return position
    return None


def _went_on(death: Line, progress: int, line: int) -> bool:
    steps, lines = progress - death.event.progress, line - death.event.line
    return min(steps, lines) >= _RELAUNCHED or (steps > 0 and lines >= _LONG_AFTER)


def _failure(launch: JobLaunch) -> list[Line]:
    """The lines since training last went on, if they show that the launch failed."""
    troubles = list(filter(_is_trouble, launch.lines))
    end = next((line for line in reversed(launch.lines) if line.role == "end"), None)
    proofs = [line for line in troubles if _proves_failure(line, launch, end)]
    if not proofs:
        return []
    first = proofs[0]
    # What follows a rank's death can be its peers' progress, or output that was buffered.
    has_exit_code = any(line.role == "exit" and not line.signal for line in proofs)
    for line in reversed(troubles[: troubles.index(first)]):
        if first.role == "stop" or first.event.line - line.event.line > _LONG_AFTER:
            break
        if _is_death(line) or (line.is_fatal and has_exit_code and not first.event.error):
            first = line
    return [line for line in launch.lines if line.event.progress > first.event.progress - _CAUGHT]


def _is_death(line: Line) -> bool:
    return line.role == "exit" or "uncaught" in line.event.values


def _proves_failure(line: Line, launch: JobLaunch, end: Line | None) -> bool:
    event = line.event
    went_on = _went_on(line, launch.progress, launch.end)
    is_after_end = end and end.event.line < event.line and end.event.progress == event.progress
    if is_after_end and (line.row.name == messages.TERMINATED.name or _is_killed_helper(line)):
        return False
    if _is_death(line) or line.row.fatal:
        return not went_on
    after = launch.progress - event.progress
    if line.is_fatal:
        has_finished = after and end and end.event.line > event.line
        return after < _CAUGHT and not (has_finished or went_on)
    # A thread's error leaves its process alive, but its timeout shows that the job hung.
    is_aside = event.aside and line.role != "wait"
    if after or is_aside or (end and end.event.progress == launch.progress):
        return False
    if line.role == "startup" and line.row.echo and event.progress:
        return False  # Launchers lose each other as a sound job ends.
    # Nothing shows that it was fatal, so it counts only if the log ends with it.
    distance = launch.end - max([event.line, *(detail.line for detail in line.details)])
    if line.role in ("wait", "mismatch") or line.row.name in _NEVER_ROUTINE:
        return distance <= _LAST_PAGE
    if event.error and line.row.title:
        return distance <= (_LAST_LINES if line.row.echo else _LAST_PAGE)
    is_routine = line.row.name == messages.BROKEN_PIPE.name
    return bool(event.error) and not is_routine and distance <= (_LAST_LINES if event.began else 1)


def _is_killed_helper(line: Line) -> bool:
    """Whether it may be a server or a monitor, which a script kills when its work is done."""
    return line.row.name == messages.SHELL_EXIT.name and line.event.values["signal"] == "Killed"


def _was_restarted(launch: JobLaunch) -> bool:
    """torchrun reports a failed rank and then raises, unless it starts the ranks again."""
    last = next(filter(_is_trouble, reversed(launch.lines)), None)
    is_report = last is not None and last.row.name == messages.FIRST_EXIT.name
    return is_report and launch.log.ends_with_rank
