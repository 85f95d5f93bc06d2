"""The sentences and tables that several output formats share."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from typing import NamedTuple

from trace_lint.model.ledger_rows import as_table
from trace_lint.model.logs import LOG_KIND
from trace_lint.model.problem import Severity
from trace_lint.model.summary import STAGES
from trace_lint.report import runs
from trace_lint.report.model import (
    CollectiveRow,
    Finding,
    ForecastRow,
    Location,
    ReportData,
    RunReport,
)
from trace_lint.text import listing, name_ranks, plural

#: This many links of a chain of waits show how the fault spread, and leave room for the fix.
_LINKS = 5
#: Enough to repair, link and convert four ranks.
COMMANDS_SHOWN = 10
#: Enough to name every rule of a group, and a few besides.
_RULES_NAMED = 20
_VERDICTS = {
    "passed": "Passed",
    "warned": "Passed with warnings",
    "failed": "Failed",
    "incomplete": "Incomplete",
}


def warns(findings: list[Finding]) -> bool:
    return any(f.severity != Severity.NOTE for f in findings)


def outcome(report: ReportData) -> str:
    """How the check ended, as a key of ``_VERDICTS`` and a style of the terminal."""
    if not report.passed:
        return "incomplete" if report.exit_status == 2 else "failed"
    return "warned" if warns(report.findings) else "passed"


def verdict(report: ReportData) -> str:
    return _VERDICTS[outcome(report)]


def tally(report: ReportData) -> str:
    counts = Counter(finding.severity for finding in report.findings)
    parts = [plural(counts[level], level.value) for level in reversed(Severity) if counts[level]]
    text = ", ".join(parts) or "no findings"
    if report.suppressed or report.stale:
        text += f"; baseline: {report.suppressed:,} suppressed, {report.stale:,} stale"
    return text + (f"; {report.ignored:,} ignored by file" if report.ignored else "")


def coverage(report: ReportData) -> str:
    is_log = Counter(file.kind == LOG_KIND for run in report.runs for file in run.files)
    kinds = {file.kind for run in report.runs for file in run.files} - {LOG_KIND}
    noun = "graph" if kinds == {"chakra"} else "trace file"
    files = [plural(is_log[False], noun)] if is_log[False] or not is_log[True] else []
    files += [plural(is_log[True], "log")] if is_log[True] else []
    passed_over = sum(file.kind != "unknown" for file in report.other_files)
    text = f"{plural(len(report.checked), 'rule')} checked on {listing(files)}{_of_ranks(report)}"
    return text + (f"; {plural(passed_over, 'other file')} passed over" if passed_over else "")


def _of_ranks(report: ReportData) -> str:
    """That the files are from only some ranks, since the verdict then says nothing of the rest."""
    partial = []
    for run in report.runs:
        ranks = {file.rank for file in run.files}
        # A file without a rank, such as a job's log, may tell of any.
        if None not in ranks and len(ranks) < (run.world_size or 0):
            partial.append(f"{len(ranks):,} of {run.world_size:,} ranks")
    if not partial:
        return ""
    if len(report.runs) == 1:
        return f", from only {partial[0]}"
    return f", with ranks missing in {plural(len(partial), 'run')}"


def unchecked(report: ReportData) -> list[str]:
    """A sentence for each reason why something in these files was not checked."""
    rules: dict[str, list[str]] = defaultdict(list)
    for skip in report.skipped:
        if skip.gap:
            rules[skip.reason].append(skip.rule)
    return [f"Not fully checked: {why} ({listing(names, 3)})." for why, names in rules.items()]


def skipped_by_reason(report: ReportData) -> dict[str, str]:
    """For each reason, all the rules that were skipped for it."""
    rules: dict[str, list[str]] = defaultdict(list)
    for skip in report.skipped:
        rules[skip.reason].append(skip.rule + " (in part)" * skip.partly)
    return {why: ", ".join(names) for why, names in rules.items()}


def switched_off(report: ReportData) -> list[str]:
    """Each thing that the settings file does that can hide a finding."""
    if (settings := report.settings) is None:
        return []
    ranks, by_file = settings.expected_ranks, settings.per_file_ignores
    said = [
        settings.rules_off and f"switches off {listing(settings.rules_off, _RULES_NAMED)}",
        settings.excluded_files and f"excludes {plural(settings.excluded_files, 'file')}",
        *(f"ignores {listing(rules)} in {glob}" for glob, rules in by_file.items()),
        settings.baseline and f"accepts the findings in {settings.baseline}",
        *(f"makes {rule} a {severity}" for rule, severity in settings.severities.items()),
        settings.thresholds and f"sets thresholds of {listing(settings.thresholds, _RULES_NAMED)}",
        ranks is not None and f"expects {name_ranks(ranks) if ranks else 'no rank'}",
    ]
    return [phrase for phrase in said if isinstance(phrase, str)]


def describe_settings(report: ReportData) -> list[str]:
    """The sentence about the settings file, if there is one."""
    if report.settings is None:
        return []
    effects = "; ".join(switched_off(report))
    return [f"Settings: {report.settings.path}" + (f", which {effects}." if effects else "")]


def not_compared(run: RunReport) -> list[str]:
    """What ``--against`` left out of a run's comparison, and why."""
    if run.comparison is None:
        return []
    obstacle = run.comparison.obstacle
    return [f"every figure: {obstacle}"] if obstacle else run.comparison.left_out


def describe_gaps(report: ReportData) -> list[str]:
    """The same for all runs, as sentences, for formats that have no section for each run."""
    places: dict[str, list[str]] = defaultdict(list)
    for run in report.runs:
        for gap in not_compared(run):
            places[gap].append(runs.location([run]))
    return [
        f"Not compared: {gap}"
        + (f" (in {listing(names)})" if len(names) < len(report.runs) else "")
        for gap, names in places.items()
    ]


def describe_run(run: RunReport) -> str:
    ranks = {file.rank for file in run.files} - {None}
    kinds = Counter(file.kind for file in run.files)
    if ranks:
        who = name_ranks(ranks)
    elif kinds.keys().isdisjoint((*STAGES, "unknown")):
        who = "one job"
    elif max(kinds.values()) == 1:
        who = "one process"
    else:
        who = "no ranks"
    if ranks and run.world_size and run.world_size != len(ranks):
        who += f" of {run.world_size:,}"
    titles = {file.kind: file.title or file.kind for file in run.files} | {"unknown": "unreadable"}
    titles[LOG_KIND] = "log" if kinds[LOG_KIND] == 1 else "logs"
    in_order = sorted(dict.fromkeys([*STAGES, *kinds]), key=lambda kind: kind == "unknown")
    files = ", ".join(f"{kinds[kind]:,} {titles[kind]}" for kind in in_order if kinds[kind])
    if kinds.keys() == {LOG_KIND}:
        return f"{who}: {files}"
    return f"{who}: {files}; {plural(sum(file.records for file in run.files), 'record')}"


def threaded_library(run: RunReport) -> str:
    """The library that runs every collective on threads, if one does and none has a later stage."""
    rows = run.collectives
    libraries = {row.threaded_library for row in rows}
    goes_on = any(row.kineto or row.linked or row.chakra for row in rows)
    return libraries.pop() if len(libraries) == 1 and not goes_on else ""


def describe_collectives(run: RunReport) -> str | None:
    rows = run.collectives
    if not rows:
        return None
    counts = {
        stage: sum(values)
        for stage in STAGES
        if (values := [v for row in rows if (v := getattr(row, stage)) is not None])
    }
    issued = sum(row.calls for row in rows)
    kernels = [count for stage, count in counts.items() if stage != "host"]
    if not any(kernels):
        calls = plural(issued, "call")
        if library := threaded_library(run):
            return f"{calls} on {library}, which runs no kernels"
        return f"{calls}, no kernels" if kernels else calls
    lost = sum(sum(row.lost.values()) for row in rows)
    stages = " > ".join(f"{stage} {count:,}" for stage, count in counts.items())
    if counts.keys() == {"kineto"}:
        stages = f"{plural(issued, 'call')}, {plural(counts['kineto'], 'kernel')}"
    elif counts.keys() == {"chakra"}:
        graphs = sum(file.kind.startswith("chakra") for file in run.files)
        stages = f"{counts['chakra']:,} in {plural(graphs, 'graph')}"
    elif "host" not in counts and "kineto" in counts:
        stages = f"calls {issued:,} > {stages}"
    return stages + (f" ({lost:,} lost)" if lost else "")


def place(location: Location) -> str:
    details = [location.record] if location.record else []
    details += [f"line {location.line:,}"] if location.line else []
    details += [f"byte {location.offset:,}"] if location.offset is not None else []
    return location.path + (f" ({', '.join(details)})" if details else "")


def source_line(location: Location) -> int:
    """The line to point an editor at. Inside gzip or protobuf there is only the first."""
    return 1 if location.path.endswith("gz") else location.line or 1


def _beside(path: str, first: str) -> str:
    """A path, less the folder if that is the first's too."""
    return os.path.basename(path) if os.path.dirname(path) == os.path.dirname(first) else path


def where(finding: Finding) -> str:
    """The first place, and how far the finding spreads."""
    if not finding.locations:
        return ""
    paths = list(dict.fromkeys(location.path for location in finding.locations))
    text = place(finding.locations[0])
    if finding.file_count > 1:
        spread = f" ({name_ranks(finding.ranks)})" if len(finding.ranks) > 1 else ""
        others = [_beside(path, paths[0]) for path in paths[1:2]]
        rest = finding.file_count - 1 - len(others)
        others += [plural(rest, "more file")] if rest else []
        text += f", and likewise in {' and '.join(others)}{spread}"
    elif len(paths) > 1:
        text += f", with {listing(paths[1:], limit=2)}"
    told = finding.file_count == 1 and f"{finding.count:,} " in finding.message
    counted = finding.count > max(1, finding.file_count) and not told
    return text + (f"; {finding.count:,} in all" if counted else "")


def at_fault(finding: Finding) -> str:
    return name_ranks(finding.culprits) if finding.culprits else ""


def chain(finding: Finding, limit: int = _LINKS) -> list[str]:
    """Who waits for whom, a sentence for each link, unless the message has said it all."""
    hops = [wait.hops for wait in finding.waits if wait.hops]
    if len(finding.waits) < 2 or hops in ([], [1]):
        return []
    links = [
        f"{name_ranks(wait.ranks)} {'wait' if len(wait.ranks) > 1 else 'waits'}"
        + (f" for {name_ranks(wait.awaited)}" if wait.awaited else "")
        + f" in {wait.call}"
        for wait in finding.waits[:limit]
    ]
    if rest := {rank for wait in finding.waits[limit:] for rank in wait.ranks}:
        links.append(f"and behind these, {plural(len(rest), 'more rank')}")
    return links


def fix(finding: Finding) -> str:
    """The hint, after what it lacks."""
    hint = finding.hint
    if not finding.obstacle:
        return hint
    is_word = hint.partition(" ")[0].rstrip(",:").isalpha()
    return f"{finding.obstacle}. {hint[0].upper() + hint[1:] if is_word else hint}"


def unsaid(fix: str, said: Container[str]) -> str:
    """The fix, with ``as above`` in place of opening clauses that repeat an earlier fix."""
    clauses = fix.split("; ")
    for known in range(len(clauses), 0, -1):
        if "; ".join(clauses[:known]) in said:
            return "; ".join(["as above", *clauses[known:]])
    return fix


def commands_left_out(finding: Finding) -> str:
    rest = len(finding.commands[COMMANDS_SHOWN:])
    return f"and {plural(rest, 'more command')}, which -v shows" if rest else ""


def one_paragraph(finding: Finding) -> str:
    """The whole finding, for formats that have a single text field."""
    parts = {
        "": finding.message,
        "At fault: ": at_fault(finding),
        "Cause: ": finding.cause,
        "Waits: ": "; ".join(chain(finding)),
        "At: ": where(finding),
        "Fix: ": fix(finding),
        "Run:\n": "\n".join(finding.commands[:COMMANDS_SHOWN]),
        "... ": commands_left_out(finding),
    }
    return "\n".join(label + text for label, text in parts.items() if text)


def families(findings: list[Finding]) -> Iterator[tuple[Finding, list[Finding]]]:
    """Each cause, with its consequences."""
    following = defaultdict(list)
    for finding in findings:
        following[finding.caused_by].append(finding)
    return ((finding, following[finding.id]) for finding in following[None])


def left_out(rest: list[tuple[Finding, list[Finding]]]) -> str:
    """The count and the rules of the families that there is no room for."""
    rules = [finding.rule for cause, following in rest for finding in (cause, *following)]
    return f"{plural(len(rules), 'more finding')} ({listing(dict.fromkeys(rules), _RULES_NAMED)})"


class Readiness(NamedTuple):
    """Steps of one tool with the same outcome for the same reason."""

    tool: str
    steps: list[str]
    forecast: ForecastRow


def readiness(run: RunReport, every_tool: bool = False) -> list[Readiness]:
    tools = tools_ready(run)
    rows: dict[tuple[str, ...], Readiness] = {}
    for forecast in run.forecasts:
        if forecast.shown and (every_tool or forecast.tool in tools):
            tool = f"{forecast.tool} {forecast.version}"
            key = tool, forecast.outcome, forecast.reason, str(forecast.main or forecast.asked)
            rows.setdefault(key, Readiness(tool, [], forecast)).steps.append(forecast.step)
    return list(rows.values())


def tools_ready(run: RunReport) -> dict[str, bool]:
    """Whether each tool's main steps will work or, if it has none, all of its steps.

    The tools analyse GPU work. A CPU job hears only of those that work, or that were asked about.
    """
    by_tool = defaultdict(list)
    for forecast in run.forecasts:
        if forecast.shown:
            by_tool[forecast.tool].append(forecast)
    ready = {}
    for tool, steps in by_tool.items():
        works = all(step.outcome == "ok" for step in [s for s in steps if s.main] or steps)
        if works or run.uses_gpu or any(step.asked for step in steps):
            ready[tool] = works
    return ready


def ledger_tables(run: RunReport) -> list[tuple[list[int | None], list[CollectiveRow]]]:
    """The ledger once for each set of ranks whose counts are the same; sets with a loss first."""
    by_rank: dict[int | None, list[CollectiveRow]] = defaultdict(list)
    for row in run.collectives:
        by_rank[row.rank].append(row)
    alike: dict[object, tuple[list[int | None], list[CollectiveRow]]] = {}
    for rank, rows in by_rank.items():
        key = tuple(
            (r.op, r.group, r.calls, r.host, r.kineto, r.linked, r.chakra, r.note) for r in rows
        )
        alike.setdefault(key, ([], rows))[0].append(rank)
    return sorted(alike.values(), key=lambda pair: not any(row.lost for row in pair[1]))


def ledger_table(rows: list[CollectiveRow]) -> list[list[str]]:
    return as_table([vars(row) for row in rows])
