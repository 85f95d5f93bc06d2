"""Which files of a folder HTA will load, and as which ranks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from trace_lint import Forecast, Summary
from trace_lint.model.names import step_number
from trace_lint.text import listing, plural
from trace_lint_rules import hints
from trace_lint_rules.tools.hta import facts
from trace_lint_rules.tools.hta.digest import HtaTrace, View, hta_trace
from trace_lint_rules.tools.loading import parse_failure, violates

_OWN_FOLDER = f"give HTA a folder with only the Kineto traces, as {hints.repair_for('hta')} makes"


class Rank(NamedTuple):
    number: int
    file: Summary
    trace: HtaTrace
    view: View
    trimmed: bool
    #: Whether any file of the folder has a step marker.
    stepped: bool


class Folder:
    """``problems`` holds what goes wrong in loading, and ``ranks`` what is loaded."""

    def __init__(self, files: list[Summary], version: facts.Version, pandas3: bool) -> None:
        self.version, self.pandas3 = version, pandas3
        self.traces = {
            f: hta_trace.of(f) for f in files if f.kind == "kineto" and hta_trace.name in f.digests
        }
        self.problems: list[Forecast] = []
        claims: dict[int, list[Summary]] = defaultdict(list)
        for file in files:
            if file.name.endswith((".json", ".gz")):
                claims[file.spelled_rank or 0].append(file)
            elif file.kind == "kineto":
                reason = (
                    f"HTA passes over {file.name}, since it opens only names that end in .json"
                    " or .gz"
                )
                self.problems.append(
                    Forecast(
                        "load",
                        "wrong",
                        reason,
                        "rename it",
                        "",
                        ("misleading-file-name",),
                        file,
                        "passed-over",
                    )
                )
        loaded = {}
        for rank, rivals in sorted(claims.items()):
            self.problems += self._contest(rank, rivals)
            if usable := [f for f in rivals if f in self.traces and self.traces[f].loadable]:
                loaded[rank] = usable[-1]
        names = {name for file in loaded.values() for name in self.traces[file].step_names}
        trimmed = sum(bool(version.step.match(name)) for name in names) > 1
        self.ranks = [
            self._rank(number, file, trimmed, bool(names)) for number, file in loaded.items()
        ]
        self.problems += self._result(bool(claims))

    def _rank(self, number: int, file: Summary, trimmed: bool, stepped: bool) -> Rank:
        trace = self.traces[file]
        at = trace.trimmed[self.version.name] if trimmed or trace.whole is None else trace.whole
        return Rank(number, file, trace, trace.views[at], trimmed, stepped)

    def _contest(self, rank: int, rivals: list[Summary]) -> Iterator[Forecast]:
        kinetos = [file for file in rivals if file.kind == "kineto"]
        for file in rivals:
            if failure := self._failure(file, rank, contested=len(rivals) > 1 and bool(kinetos)):
                yield failure
        misread = [f for f in kinetos if f.stated_rank not in (None, rank)]
        if len(kinetos) > 1 or (misread and len(self.traces) > 1):
            file = (misread or kinetos)[0]
            if misread:
                why = (
                    'it finds a rank by searching the text for `"rank": ` with a space, and in'
                    f" {file.name} "
                    + (
                        "there is none"
                        if file.spelled_rank is None
                        else "the first is not the header's"
                    )
                )
                hint = f"{hints.REPAIR} writes each rank where HTA looks"
            elif any(f.stated_rank is None for f in kinetos):
                why, hint = (
                    "a file without a rank counts as rank 0",
                    (
                        "keep one trace in each folder, or write the ranks with `trace-lint repair"
                        " --rank FILE=N`"
                    ),
                )
            else:
                why, hint = (
                    "it does not tell jobs or profiling cycles apart",
                    "keep one job and one profiling cycle in each folder",
                )
            names = listing((f.name for f in kinetos), 3)
            fate = (
                f"and keeps only one of the {len(kinetos):,}" if len(kinetos) > 1 else "by mistake"
            )
            reason = f"HTA takes {names} for rank {rank}, {fate}: {why}"
            yield Forecast(
                "load",
                "wrong",
                reason,
                hint,
                "",
                ("duplicate-rank", "unknown-rank"),
                file,
                "rank-discovery",
                repairable=bool(misread),
            )

    def _failure(self, file: Summary, rank: int, contested: bool) -> Forecast | None:
        def crash(key: str, reason: str, error: str, hint: str, *rules: str) -> Forecast:
            return Forecast("load", "crash", reason, hint, error, rules, file, key)

        if file.kind not in ("kineto", "unknown"):
            reason = f"HTA takes every .json and .gz file for a trace, so {file.name} "
            reason += (
                f"displaces rank {rank} if the file system lists it last"
                if contested
                else f"becomes rank {rank}"
            )
            parses = file.name.endswith(".json") and file.kind not in ("unparsable", "chakra-json")
            if parses and self.version.drops_empty_files:
                return (
                    Forecast("load", "wrong", reason, _OWN_FOLDER, at=file, key="other-files")
                    if contested
                    else None
                )
            return crash("other-files", reason, "", _OWN_FOLDER)
        if failure := parse_failure("load", file, inflates=True):
            return failure
        trace = self.traces.get(file)
        if file.bare_array:
            hint = f"wrap it in an object, as {hints.REPAIR} does"
            return crash(
                "bare-array",
                f"{file.name} is a bare array of events",
                "AttributeError: 'list' object has no attribute 'items'",
                hint,
            )
        broken = file.fault("schema") if file.refused * 2 > file.records else None
        if field := violates(file, "ts", "traceEvents") or (broken and broken.key):
            return crash(
                "schema",
                f"`{field}` has the wrong type in {file.name}",
                "TypeError",
                hints.AS_WRITTEN,
                "schema-violation",
            )
        if trace is None or not trace.loadable:
            reason, hint = (
                f"{file.name} has no events that HTA keeps",
                "record that rank again, or move its file away",
            )
            if self.version.drops_empty_files and file.records:
                return Forecast(
                    "load",
                    "wrong",
                    f"{reason}, so the rank is left out",
                    hint,
                    "",
                    ("empty-trace",),
                    file,
                    "no-events",
                )
            return crash(
                "no-events",
                reason,
                "KeyError: ['dur', 'cat']" if file.records else "KeyError: 'ts'",
                hint,
                "empty-trace",
            )
        if odd := [
            n for n in trace.step_names if n.startswith("ProfilerStep") and step_number(n) is None
        ]:
            error = "AttributeError: 'NoneType' object has no attribute 'group'"
            error = (
                "AssertionError: Failed to parse profiler step"
                if self.version.drops_empty_files
                else error
            )
            return crash(
                "step-name",
                f"the marker {odd[0][:60]} has no #number",
                error,
                "name your markers ProfilerStep#1 and so on, or let `prof.step()` write them",
            )
        if self.pandas3 and trace.index_overflows:
            reason = (
                "under pandas 3, event positions overflow a column that is sized for the small"
                " correlation ids"
            )
            return crash("pandas3", reason, "TypeError: Invalid value", "`pip install 'pandas<3'`")
        return None

    def _result(self, any_candidate: bool) -> Iterator[Forecast]:
        if not self.ranks:
            crashes = not any_candidate and not self.version.drops_empty_files
            reason, hint = (
                "HTA finds no trace that it can load",
                "name each trace *.json or *.json.gz",
            )
            yield Forecast(
                "load",
                "crash" if crashes else "empty",
                reason,
                hint,
                "ValueError" * crashes,
                ("misleading-file-name", "empty-trace"),
                key="nothing",
            )
        for rank in self.ranks:
            if not rank.view.events:
                steps = plural(len(rank.file.steps), "step")
                reason = (
                    "the folder has several step names, so HTA drops everything from each rank's"
                    f" last marker on, and that is all of {rank.file.name}, which has {steps}"
                )
                hint = "record the same steps, two or more, on every rank"
                yield Forecast(
                    "load",
                    "empty",
                    reason,
                    hint,
                    "",
                    ("missing-profiler-steps", "step-mismatch"),
                    rank.file,
                    "emptied",
                )
        trimmed = any(rank.trimmed for rank in self.ranks)
        yield Forecast("load", reason="HTA leaves out the last step" * trimmed)
