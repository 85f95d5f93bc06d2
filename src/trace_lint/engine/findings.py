"""Turns rules' problems into findings: filtered, grouped, and ordered with causes first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from trace_lint.config.baseline import Accepted
from trace_lint.config.session import Session
from trace_lint.execution.inspect_file import Outcome
from trace_lint.formats.format import Format, one_per_stage
from trace_lint.model.problem import Problem, Severity
from trace_lint.model.summary import Summary
from trace_lint.model.trace import Trace
from trace_lint.report.model import Crash, Finding, Location, Skipped, WaitRow
from trace_lint.runs import filenames
from trace_lint.text import printable

#: Enough to open; ``file_count`` and ``ranks`` give the whole spread.
MAX_LOCATIONS = 20
#: The stages of which each is made from the one before.
_DERIVATION = ("host", "linked", "chakra")
#: The key of the finding about a required rule that was skipped.
_SKIPPED = "skipped"


class ProblemGroup(msgspec.Struct, eq=False):
    """The problems that become one finding."""

    rule: str
    severity: Severity
    run: int | None
    problems: list[Problem] = []
    cause: ProblemGroup | None = None
    ranks: set[int | None] = set()
    finding: Finding | None = None

    @property
    def first(self) -> Problem:
        """The problem that words the finding: that of the lowest rank."""
        return min(self.problems, key=_rank_order)

    @property
    def root(self) -> ProblemGroup:
        group = self
        while group.cause:
            group = group.cause
        return group


class Collector:
    def __init__(self, session: Session, baseline: set[Accepted]) -> None:
        self.session = session
        self.baseline = {_with_todays_key(entry, session) for entry in baseline}
        self.groups: dict[tuple[object, ...], ProblemGroup] = {}
        self.checked: set[str] = set()
        self.skips: dict[tuple[str, str], None] = {}
        self._optional_skips: set[tuple[str, str]] = set()
        self._gaps: set[tuple[str, str]] = set()
        self.crashes: dict[str, Crash] = {}
        #: Everything that was found, as a baseline would list it.
        self.seen: set[Accepted] = set()
        self.unmatched = set(self.baseline)
        self.suppressed = self.ignored = 0

    def add(self, outcome: Outcome, run: int | None, file: Summary | None = None) -> None:
        name = outcome.rule
        if outcome.crash:
            path = printable(file.path) if file else None
            self.crashes.setdefault(name, Crash(rule=name, error=outcome.crash, path=path))
            return
        if outcome.ran:
            self.checked.add(name)
        for why in filter(None, outcome.skips):
            self.skips[name, printable(why)] = None
        for why in outcome.optional_skips:
            self._optional_skips.add((name, printable(why)))
        for why in outcome.gaps:
            self._gaps.add((name, printable(why)))
        for problem in outcome.problems:
            problem.at = problem.at or file
            uses = self.session.rule(name).uses
            problem.caused_by = self.session.known_causes(problem.caused_by, name, uses)
            self._add_problem(name, problem, run)

    def _add_problem(self, name: str, problem: Problem, run: int | None) -> None:
        """Decide whether the report holds a problem. No format or exit status decides again."""
        file, rule = problem.at, self.session.rule(name)
        chosen = self.session.settings.severity.get(name)
        severity = Severity(chosen or problem.severity or rule.severity)
        if rule.gate and problem.severity == Severity.ERROR:
            severity = Severity.ERROR
        problem.is_forecast |= rule.gate
        is_minor = problem.is_forecast and severity == Severity.NOTE
        is_wanted = not is_minor or self.session.names(rule)
        if file and self.session.ignores(file.path, name):
            self.ignored += is_wanted
            return
        stage = (file.likely_kind or file.kind) if file else None
        key = printable(problem.key)
        accepted = Accepted(name, stage, file.rank if file else None, key, severity.value)
        entries = {accepted._replace(about=subject) for subject in _subjects(problem)}
        is_accepted = self._match(accepted, entries)
        if not is_wanted:
            return
        self.seen |= entries
        if is_accepted:
            self.suppressed += 1
            return
        group = self.groups.setdefault(
            (run, name, key, severity, stage), ProblemGroup(name, severity, run)
        )
        group.problems.append(problem)
        group.ranks.update(file.rank for file in (file, *problem.related) if file)
        group.ranks.update(problem.ranks or ())

    def _match(self, whole: Accepted, entries: set[Accepted]) -> bool:
        """Whether the baseline accepts a problem, at its severity or at a graver one."""
        is_accepted = False
        for severity in list(Severity)[Severity(whole.severity).weight :] if self.baseline else ():
            graver = whole._replace(severity=severity.value)
            subjects = {entry._replace(severity=severity.value) for entry in entries}
            self.unmatched -= {graver, *subjects}
            is_accepted |= graver in self.baseline or subjects <= self.baseline
        return is_accepted

    def skipped(self) -> list[Skipped]:
        explained = {name for name, _ in self.skips} | self.checked | self.crashes.keys()
        formats = self.session.registry.formats.values()
        for rule in self.session.rules:
            if rule.name not in explained:
                self.skips[rule.name, _absent_input(rule.scopes, formats)] = None
        order = {rule.name: position for position, rule in enumerate(self.session.rules)}
        return [
            Skipped(
                rule=name,
                reason=reason,
                partly=name in self.checked,
                gap=(name, reason) in self._gaps,
            )
            for name, reason in sorted(self.skips, key=lambda skip: order[skip[0]])
        ]

    def fail_required(self) -> None:
        """Make an error of each skip of a required rule. No baseline or setting hides it."""
        for skip in self.skipped():
            is_optional = (skip.rule, skip.reason) in self._optional_skips
            if skip.rule in (
                self.session.settings.require if is_optional else self.session.required
            ):
                problem = Problem(
                    f"this rule is required, but was skipped{' in part' if skip.partly else ''}",
                    key=_SKIPPED,
                    cause=skip.reason,
                    hint="give it the input that it lacks, or take it out of `require`",
                )
                group = ProblemGroup(skip.rule, Severity.ERROR, run=None, problems=[problem])
                self.groups[skip.rule, _SKIPPED, skip.reason] = group

    def fail_uncompared(self, skipped: Outcome, run: int) -> None:
        """Make an error of a run that every selected rule over two runs has skipped."""
        problem = Problem(
            "no selected rule could compare this run with the earlier one",
            key=_SKIPPED,
            cause=skipped.skips[-1],
            hint="name a capture with `--against` that has what the selected rules compare",
        )
        group = ProblemGroup(skipped.rule, Severity.ERROR, run, problems=[problem])
        self.groups[skipped.rule, _SKIPPED, run] = group

    def findings(self) -> list[Finding]:
        groups = list(self.groups.values())
        by_rule: dict[tuple[int | None, str], list[ProblemGroup]] = defaultdict(list)
        for group in groups:
            by_rule[group.run, group.rule].append(group)
        for group in groups:
            rules = (*group.problems[0].caused_by, group.rule)
            candidates = (other for rule in rules for other in by_rule[group.run, rule])
            group.cause = next((c for c in candidates if _explains(c, group)), None)
        order = {rule.name: number for number, rule in enumerate(self.session.rules)}
        weight: dict[ProblemGroup, int] = defaultdict(int)
        for group in groups:
            weight[group.root] = max(weight[group.root], group.severity.weight)
        place = {group: number for number, group in enumerate(groups)}

        def position(group: ProblemGroup) -> tuple[int, ...]:
            root = group.root
            family = -1 if root.run is None else root.run, -weight[root], order[root.rule]
            return *family, place[root], group is not root, order[group.rule]

        groups.sort(key=position)
        ids = {group: number for number, group in enumerate(groups, start=1)}
        for group in groups:
            group.finding = self._finding(group, ids)
        return [group.finding for group in groups if group.finding]

    def _finding(self, group: ProblemGroup, ids: dict[ProblemGroup, int]) -> Finding:
        rule = self.session.rule(group.rule)
        problems = sorted(group.problems, key=_rank_order)
        first = group.first
        places = [(p.at, p.record, p.line, p.offset) for p in problems if p.at]
        places += [(file, None, None, None) for p in problems for file in p.related]
        locations = [
            Location(
                path=printable(place.path),
                rank=place.rank,
                record=record and printable(record),
                line=line,
                offset=offset,
            )
            for place, record, line, offset in list(dict.fromkeys(places))[:MAX_LOCATIONS]
        ]
        return Finding(
            id=ids[group],
            rule=rule.name,
            group=rule.group,
            severity=group.severity,
            message=printable(first.message),
            cause=first.cause and printable(first.cause),
            hint=printable(first.hint or rule.hint),
            count=sum(problem.count for problem in problems),
            locations=locations,
            file_count=len({problem.at for problem in problems if problem.at}),
            ranks=sorted({rank for problem in problems for rank in _ranks_of(problem)}),
            stage=(first.at.likely_kind or first.at.kind) if first.at else None,
            key=printable(first.key),
            run=group.run,
            caused_by=ids[group.root] if group.cause else None,
            table=[[printable(cell) for cell in row] for row in first.table],
            culprits=sorted({int(rank) for problem in problems for rank in problem.culprits}),
            waits=[
                WaitRow(ranks=w.ranks, awaited=w.awaited, call=printable(w.call), hops=w.hops)
                for w in sorted((w for p in problems for w in p.waits), key=lambda w: w.hops)
            ],
            figures=[printable(figure) for figure in first.figures],
            repairable=all(problem.repairable for problem in problems),
            is_forecast=first.is_forecast,
        )


def _with_todays_key(entry: Accepted, session: Session) -> Accepted:
    rule = session.registry.rules.get(entry.rule)
    return entry._replace(key=rule.renamed_keys.get(entry.key, entry.key)) if rule else entry


def _rank_order(problem: Problem) -> int:
    return (problem.at and problem.at.rank) or 0


def _ranks_of(problem: Problem) -> list[int]:
    if problem.ranks is not None:
        return problem.ranks
    return [problem.at.rank] if problem.at and problem.at.rank is not None else []


def _subjects(problem: Problem) -> set[str]:
    """What a baseline must accept, besides the kind of problem and its rank, to hide it."""
    subjects = {printable(subject) for subject in problem.about}
    subjects |= {f"rank {rank}" for rank in problem.ranks or ()}
    subjects |= {f"culprit {rank}" for rank in problem.culprits}
    file = problem.at
    if file and file.rank is None and file.faults:
        subjects.add(f"file {printable(filenames.pattern(file))}")
    return subjects or {""}


def _inherited(cause: Problem, effect: Problem) -> bool:
    """Whether a file has the same defect as the file that it was made from."""
    first, second = _generation(cause.at), _generation(effect.at)
    return cause.key == effect.key and first is not None and second is not None and first < second


def _generation(file: Summary | None) -> tuple[int, bool] | None:
    """How far along the chain of tools a file is. A stage's other encodings are made from it."""
    if file is None or file.stage not in _DERIVATION:
        return None
    return _DERIVATION.index(file.stage), file.kind != file.stage


def _explains(cause: ProblemGroup, effect: ProblemGroup) -> bool:
    if cause.rule == effect.rule and not _inherited(cause.problems[0], effect.problems[0]):
        return False
    only_a_note = cause.severity == Severity.NOTE and effect.severity != Severity.NOTE
    if cause.root is effect or only_a_note:
        return False
    return bool(cause.ranks & effect.ranks) or not effect.ranks or None in cause.ranks


def _absent_input(scopes: tuple[type, ...], formats: Iterable[Format]) -> str:
    wanted = [f for s in scopes if s is not Trace for f in formats if issubclass(f.trace, s)]
    return "no " + (" or ".join(each.noun for each in one_per_stage(wanted)) or "file for it")
