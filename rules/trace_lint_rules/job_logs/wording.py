"""The phrases in which findings tell what a log shows."""

from __future__ import annotations

from trace_lint import Problem
from trace_lint.text import listing, name_ranks, shorten
from trace_lint_rules.job_logs import messages
from trace_lint_rules.job_logs.diagnosis import Diagnosis
from trace_lint_rules.job_logs.lines import Line

#: Enough for an exception's class and its first sentences.
_QUOTED = 240
#: Names that do not say which machine to look at.
NO_HOST = frozenset(("", "localhost"))


def quote(text: str) -> str:
    return f'"{shorten(text, _QUOTED)}"'


def line_number(line: Line, found: Diagnosis) -> int:
    """Its place in the file, which for a log that is newest first counts from the other end."""
    log = next(launch.log for launch in found.launches if launch.file is line.file)
    return max(log.lines + 1 - line.event.line if log.newest_first else line.event.line, 1)


def point_at(problem: Problem, line: Line, found: Diagnosis) -> Problem:
    problem.at, problem.line = line.file, line_number(line, found)
    return problem


def who(ranks: list[int], found: Diagnosis) -> str:
    """``ranks 2-3 on node7``, or what else tells the process of the decisive line."""
    line = found.first[0]
    hosts = [found.roster.hosts[rank] for rank in ranks if rank in found.roster.hosts]
    if len(hosts) < len(ranks) and not found.roster.is_one_node:
        hosts = []
    hosts = hosts or ([line.host] if line.host and len(ranks) <= 1 else [])
    where = f" on {listing(dict.fromkeys(hosts), limit=2)}" if set(hosts) - NO_HOST else ""
    return (name_ranks(ranks) if ranks else line.event.values.get("process", "a process")) + where


def what_happened(line: Line) -> str:
    if line.role == "exit":
        return line.how_it_ended
    return line.row.title or (f"raised {line.event.error}" if line.event.error else "failed")


def evidence(line: Line) -> list[str]:
    """The decisive line, what goes with it, and where the user's code was."""
    said = [f"the log says {quote(line.event.text)}"]
    details = [detail for detail in line.details if detail.text != line.event.text]
    if details:
        said.append(f"with it comes {quote(details[0].text)}")
    if line.event.site:
        said.append(f"it happened at {line.event.site}")
    return said


def wrong_root_cause(found: Diagnosis, culprits: list[int]) -> list[str]:
    """Why the launcher names a rank that only followed, if it does."""
    firsts = [line.rank for line in found.exits if line.row.name == messages.FIRST_EXIT.name]
    if len(firsts) == 1 and firsts[0] in found.followers - set(culprits):
        return [f"the launcher names rank {firsts[0]} only because it noticed that exit first"]
    return []
