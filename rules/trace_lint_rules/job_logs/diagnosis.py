"""Decides, once for each run, what its logs show to have failed first, and who only followed."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

from trace_lint import Run
from trace_lint.toolkit.logs import SOUND_ROLES
from trace_lint_rules.common.kinds import WATCHDOG_LOG
from trace_lint_rules.job_logs import messages, ranks
from trace_lint_rules.job_logs.launches import JobLaunch, launches_in
from trace_lint_rules.job_logs.lines import EXCEPTION, IN_TREE, STOP_SIGNALS, Line, contents

#: The lines in which a launcher names a rank's exit most exactly come first.
_EXACTNESS = (messages.TABLE_EXIT.name, messages.FIRST_EXIT.name, messages.SPAWN_EXIT.name)
#: The tracebacks that one failure leads to lie within so many lines.
_ONE_FAILURE = 300
#: A script prints at most so many lines before its job begins: a banner, `nvidia-smi`, settings.
_PREAMBLE = 100


@dataclass
class Diagnosis:
    #: The last launch in each log, and the launches before those.
    launches: list[JobLaunch]
    earlier: list[JobLaunch]
    roster: ranks.Roster
    #: The lines of the failure, less those that only follow a stop.
    lines: list[Line] = field(default_factory=list)
    #: The decisive line, and those that say the same of other ranks. Empty if nothing failed.
    first: list[Line] = field(default_factory=list)

    @property
    def role(self) -> str | None:
        """The role of the decisive line. A rank that SIGTERM or SIGINT ended was stopped."""
        if not self.first:
            return None
        line = self.first[0]
        is_stop = line.role == "exit" and line.signal in STOP_SIGNALS
        return "stop" if is_stop else line.role

    def having(self, *roles: str) -> list[Line]:
        return [line for line in self.lines if line.role in roles]

    @cached_property
    def _closed(self) -> set[str | None]:
        """The processes that a launcher ended, because another had failed."""
        closing = (line for line in self.lines if line.row.name == messages.CLOSING.name)
        return {line.event.values.get("pid") for line in closing}

    @cached_property
    def exits(self) -> list[Line]:
        """The reports of processes that ended by themselves."""
        found = [
            line
            for line in self.having("exit")
            if not line.row.echo and line.event.values.get("pid", "") not in self._closed
        ]
        exactness = {name: position for position, name in enumerate(_EXACTNESS)}
        return sorted(found, key=lambda line: exactness.get(line.row.name, len(exactness)))

    @cached_property
    def followers(self) -> set[int]:
        """The ranks whose first word is that they waited for another, or lost one."""
        seen: dict[int, bool] = {}
        for line in self.lines:
            rank = _rank_or_member(line)
            is_word = line.is_fatal or line.role == "wait"
            if rank is not None and is_word and line.role not in (*SOUND_ROLES, "exit"):
                seen.setdefault(rank, _is_symptom(line))
        return {rank for rank, follows in seen.items() if follows}

    @cached_property
    def silent(self) -> list[int]:
        """The ranks that did not follow, if the others all did and silence can be trusted."""
        symptoms = [line for line in self.lines if line.role in ("wait", "lost-peer")]
        if not symptoms or any(_rank_or_member(line) is None for line in symptoms):
            return []
        size = max(self.roster.size, max(self.followers, default=0) + 1)
        rest = sorted(set(range(size)) - self.followers)
        is_minority = len(rest) < len(self.followers) or len(rest) == 1
        return rest if is_minority and all(self.roster.has_output_of(r, size) for r in rest) else []

    @cached_property
    def culprits(self) -> list[int]:
        if self.role == "lost-peer":
            return self.silent
        if self.role not in ("cause", "exit"):
            return []
        named = {rank for line in self.first for rank in line.all_ranks}
        unnamed = [line for line in self.first if line.rank is None and line.role == "cause"]
        if any(line.number("member") is not None for line in unnamed):
            # A watchdog's last words, which the runtime repeats without torch's prefix.
            return sorted(
                named or {m for line in unnamed if (m := line.number("member")) is not None}
            )
        if unnamed or not named:
            named.update(self._behind(unnamed, named))
        return sorted(named)

    def _behind(self, unnamed: list[Line], named: set[int]) -> set[int]:
        """The ranks behind errors that carry no rank, as far as other lines show them."""
        if not unnamed:
            return set(self.silent) if len(self.silent) == 1 else set()
        raised = [line for line in unnamed if line.event.error]
        count = sum(line.event.copies for line in raised if line.event.from_top)
        others = [
            line
            for line in self.having("cause", "wait", "lost-peer", "network", "startup")
            if line.is_fatal and line not in self.first and line.row.name != "store-gone"
        ]
        spoke = self.followers | {line.rank for line in others if line.rank is not None}
        fitting = [
            line
            for line in self.exits
            if line.signal not in STOP_SIGNALS and (not line.signal if raised else line.signal)
        ] or [line for line in self.exits if line.signal == signal.SIGABRT and len(unnamed) == 1]
        if unnamed[0].row.name == messages.HOST_MEMORY.name:
            fitting = [line for line in fitting if line.signal == signal.SIGKILL]
        if any(_rank_or_member(line) is None for line in others):
            # Some that exited only followed. The first to exit did not, unless they timed out.
            has_waits = any(line.role == "wait" for line in others)
            firsts = [line for line in fitting if line.row.name == messages.FIRST_EXIT.name]
            fitting = [] if has_waits else firsts[:1]
        elif count == self.roster.size > 0 and not named and not others:
            return set(range(count))
        if exited := {rank for line in fitting for rank in line.all_ranks} - spoke:
            return exited
        if named:
            return set()
        if self.silent and len(self.silent) <= max(count, 1):
            return set(self.silent)
        # On one node, a process that filled a GPU by itself is the rank of that number.
        devices = [line.number("device") for line in raised]
        is_own = self.roster.is_one_node and len(set(devices)) == len(devices)
        return {d for d in devices if is_own and d is not None and d < self.roster.size}


def _rank_or_member(line: Line) -> int | None:
    """Before torch 2.2, a watchdog gives only its rank in the group, most often the world."""
    return line.number("member") if line.rank is None else line.rank


def _is_symptom(line: Line) -> bool:
    return line.row.echo or line.role in ("wait", "stop")


_diagnoses: WeakKeyDictionary[Run, Diagnosis] = WeakKeyDictionary()


def diagnosis_of(run: Run) -> Diagnosis:
    if run not in _diagnoses:
        files = [file for file in run.of_kind(WATCHDOG_LOG) if file.digests]
        by_file = {file: launches_in(file, contents.of(file)) for file in files}
        attempts = {f: int(tree["attempt"]) for f in files if (tree := IN_TREE.search(f.path))}
        latest = max(attempts.values(), default=0)
        # A merged log is the one that people read, so findings point there.
        current = sorted(
            (f for f in files if attempts.get(f, latest) == latest), key=attempts.__contains__
        )
        last = [by_file[file][-1] for file in current]
        earlier = [
            launch for in_file in by_file.values() for launch in in_file if launch not in last
        ]
        _diagnoses[run] = found = diagnose(last, earlier)
        if not found.first and not run.processes:
            found.first = _stopped_script(last)[:1]
            found.lines += found.first
    return _diagnoses[run]


def diagnose(launches: list[JobLaunch], earlier: list[JobLaunch]) -> Diagnosis:
    found = Diagnosis(launches, earlier, ranks.identify(launches))
    found.lines = [line for launch in launches for line in _until_stopped(launch.failure)]
    reasons = found.having("cause", "network", "wait", "mismatch", "lost-peer")
    if any(not _is_aftermath(line) and (line.is_fatal or line.row.title) for line in reasons):
        found.lines = [line for line in found.lines if not _is_aftermath(line)]
    found.first = next(filter(None, _candidates(found)), []) if launches else []
    return found


def _stopped_script(launches: list[JobLaunch]) -> list[Line]:
    """The shell's errors that end a log, if no log of the job shows that it began."""
    lines = [line for launch in launches for line in launch.lines]
    has_begun = any(launch.log.progress or launch.log.ranks for launch in launches)
    is_short = sum(launch.log.lines for launch in launches) <= _PREAMBLE
    if has_begun or not is_short or any(line.role in ("start", "end") for line in lines):
        return []
    return [
        Line(line.file, line.event, messages.SHELL_ERROR)
        for launch in launches
        for line in launch.of_kind(messages.BAD_PATH.name)
        if line.event.line == launch.log.lines
    ]


def _is_aftermath(line: Line) -> bool:
    return line.row.name == messages.AFTERMATH.name


def _until_stopped(lines: list[Line]) -> Iterator[Line]:
    """What a job prints as it is stopped is no failure. Slurm gives its reason late, though."""
    is_stopped = False
    for line in lines:
        is_reason = line.role == "stop" or line.row.name == messages.HOST_MEMORY.name
        if not is_stopped or is_reason or line.role == "fact" or line.is_reported:
            yield line
        is_stopped |= line.role == "stop"


def _candidates(found: Diagnosis) -> Iterator[list[Line]]:
    """Lines that may be the first failure, those with the best claim first."""
    errors, waits, stops = _own_errors(found), found.having("wait"), found.having("stop")
    causes = [line for line in errors if line.role == "cause"]
    transport = [line for line in errors if line.role != "cause"]
    unexplained = [line for line in found.exits if line.signal not in STOP_SIGNALS]
    quiet = [e for e in unexplained if e.all_ranks and found.followers.isdisjoint(e.all_ranks)]
    # An error that may have been caught explains a job's end, but not its being stopped.
    has_ended = not stops or any(line.is_fatal for line in found.lines if line.role != "stop")
    logged = [line for line in causes if line.event.began and has_ended]

    # A rank's own failure: its error, or the signal that ended it.
    yield _alike(causes, lambda line: line.is_fatal and line.event.error)
    yield _alike(causes, lambda line: line.is_fatal)
    yield _alike(causes, lambda line: has_ended and line.event.error and line.row.title)
    yield _alike([line for line in found.exits if _is_crash(line, found)])

    # A failure between ranks.
    yield found.having("mismatch")
    yield _alike(transport, lambda line: line.is_fatal)
    yield _alike(transport, lambda line: has_ended and line.row.name == messages.INFINIBAND.name)

    # A hang, unless the rank that the others waited for had quit.
    quit_early = [line for line in quiet if line.rank is not None and not line.signal]
    if waits and quit_early and all(_rank_or_member(line) is not None for line in waits):
        yield _alike(logged) or _alike(quit_early)
    yield waits

    # An error that was only logged. Others wrap it, and those from long before were survived.
    yield _alike(logged, lambda line: logged[-1].event.line - line.event.line < _ONE_FAILURE)
    echoes = [line for line in found.lines if line.row.echo and line.role not in ("exit", "stop")]
    echoes = [line for line in echoes if line.is_fatal or not stops]
    if has_ended and not any(line.is_fatal for line in echoes):
        yield _alike(errors[::-1], lambda line: line.event.error or line.row.title)
    if not unexplained:
        yield _alike(stops, lambda line: not line.row.echo)

    # Nothing shows the cause: a rank that ended without a word, or else only the echoes.
    if all(line.rank is not None or line.row.name == messages.STORE_GONE.name for line in echoes):
        yield _alike(quiet)
    yield _alike(echoes, lambda line: "awaited" in line.event.values)
    yield _alike(echoes, lambda line: line.role != "cause" and (line.is_fatal or line.event.error))
    yield _alike(echoes, lambda line: line.is_fatal or not unexplained)
    yield _alike(unexplained)
    yield _alike(stops)
    yield _alike(found.exits or found.having("exit"))


def _alike(lines: list[Line], test: Callable[[Line], object] = bool) -> list[Line]:
    """The first line that passes the test, and those that say the same."""
    chosen = next(filter(test, lines), None)
    if chosen is None:
        return []
    return [chosen, *(line for line in lines if line is not chosen and _is_alike(line, chosen))]


def _own_errors(found: Diagnosis) -> list[Line]:
    """The errors of ranks that had not been waiting. A call that was aborted returns garbage."""
    errors = []
    waited: set[int | None] = set()
    files_with_waits = set()
    for line in found.lines:
        if line.role == "wait" or (line.role == "lost-peer" and line.is_fatal):
            if line.row.name != messages.DUMP_SIGNAL.name:
                waited.add(_rank_or_member(line))
            files_with_waits.add(line.file)
        elif line.role in ("cause", "network", "startup") and not line.row.echo:
            rank = _rank_or_member(line)
            is_telling = line.row.name in (messages.GPU_MEMORY.name, messages.HOST_MEMORY.name)
            follows = (
                line.file in files_with_waits and not is_telling if rank is None else rank in waited
            )
            if not follows:
                errors.append(line)
    return errors


def _is_crash(exit_: Line, found: Diagnosis) -> bool:
    """Whether a signal ended a process that had reported nothing. A watchdog ends it by SIGABRT."""
    if not exit_.signal or exit_.signal in STOP_SIGNALS:
        return False
    if exit_.all_ranks and found.followers.issuperset(exit_.all_ranks):
        return False
    # Lightning reports the rank that ended, and then kills the others and itself.
    is_reported = any(line.row.name == messages.SPAWN_EXIT.name for line in found.exits)
    if is_reported and not exit_.all_ranks and exit_.signal == signal.SIGKILL:
        return False
    reports = [
        line
        for line in found.having("wait", "network", "startup", "lost-peer", "mismatch")
        if (line.is_fatal or _is_aftermath(line)) and line.row.name != messages.STORE_GONE.name
    ]
    if exit_.signal == signal.SIGABRT:
        return not any(
            line.role != "lost-peer" or line.rank in (None, exit_.rank) for line in reports
        )
    # srun kills what is left once a task has failed.
    came_after = (
        line.file is exit_.file and line.event.line < exit_.event.line for line in reports
    )
    is_named = exit_.rank is not None
    return is_named or not (found.having("wait") and any(came_after))


def _is_alike(line: Line, chosen: Line) -> bool:
    if chosen.role == "exit":
        return (line.signal, line.number("code") == 0) == (chosen.signal, False)
    if chosen.is_fatal and not (line.is_fatal or line.event.began):
        return False
    memory = {messages.GPU_MEMORY.name, messages.GPU_TAKEN.name}
    if line.row is EXCEPTION or chosen.row is EXCEPTION:
        return line.row is chosen.row and line.event.error == chosen.event.error
    return line.row.name == chosen.row.name or {line.row.name, chosen.row.name} == memory
