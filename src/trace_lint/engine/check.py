"""The whole check: discover, read, assemble, run the rules and forecasts, and report."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from trace_lint.config import baseline
from trace_lint.config.session import Session
from trace_lint.engine import comparing
from trace_lint.engine.commands import Commands
from trace_lint.engine.findings import Collector
from trace_lint.engine.forecasting import forecast
from trace_lint.engine.reporting import build_report, settings_in_use
from trace_lint.errors import TraceLintError
from trace_lint.execution import inspect_file
from trace_lint.execution.scheduler import Progress, inspect_all
from trace_lint.formats.format import SideFile
from trace_lint.model.comparison import Capture, Comparison
from trace_lint.model.run import Run
from trace_lint.model.summary import Summary
from trace_lint.report.result import Report
from trace_lint.runs.admit import admit, require_input
from trace_lint.runs.assemble import assemble
from trace_lint.runs.discover import Found, discover
from trace_lint.runs.groups import name_groups
from trace_lint.runs.measure import measure
from trace_lint.urls import shown


class Result(msgspec.Struct):
    report: Report
    runs: list[Run]
    files: list[Summary]
    #: Every finding, as a baseline would list it.
    seen: set[baseline.Accepted]


def run_check(
    paths: Sequence[str],
    session: Session,
    *,
    scheduler: str | None = None,
    progress: Progress | None = None,
    against: str | Report | None = None,
) -> Result:
    settings = session.settings
    accepted = baseline.read(settings.baseline) if settings.baseline else set()
    side_files = {
        kind: _read_side_file(path, session.registry.side_files[kind], session)
        for kind, path in settings.side_files().items()
    }
    with inspect_file.paused_gc():
        earlier = [] if against is None else _read_earlier(against, session, scheduler)
        found, excluded = discover(paths, session.excludes)
        inspections, runs = _read(found, paths, session, scheduler, progress)
        files = [inspection.summary for inspection in inspections]
        collector = Collector(session, accepted)
        run_of = {
            file: number for number, run in reversed(list(enumerate(runs))) for file in run.files
        }
        for inspection in inspections:
            file = inspection.summary
            for outcome in inspection.outcomes:
                collector.add(outcome, run_of.get(file), file)
            for rule in session.rules:
                if Summary in rule.scopes:
                    outcome = inspect_file.apply(rule, file, session)
                    collector.add(outcome, run_of.get(file), file)
        _check_runs(runs, session, collector, side_files)
        comparisons = comparing.pair(runs, earlier) if earlier else []
        _compare(comparisons, session, collector)
        report = build_report(runs, files, session, collector)
        report.settings = settings_in_use(session, excluded)
        Commands(paths, runs, session).add_to(collector.groups.values())
        for reported, comparison in zip(report.runs, comparisons, strict=False):
            reported.comparison = comparing.report_of(comparison, _name_of(against))
    return Result(report, runs, files, collector.seen)


def _read(
    found: list[Found],
    paths: Sequence[str],
    session: Session,
    scheduler: str | None,
    progress: Progress | None,
) -> tuple[list[inspect_file.Inspection], list[Run]]:
    inspections = inspect_all(found, session, scheduler, progress)
    files = [inspection.summary for inspection in inspections]
    admit(files, found, session)
    require_input(files, paths, session)
    runs = assemble(files, session.registry.formats)
    for run in runs:
        name_groups(run.processes)
        measure(run)
    return inspections, runs


def _name_of(against: str | Report | None) -> str:
    return against if isinstance(against, str) else "an earlier report"


def _read_earlier(against: str | Report, session: Session, scheduler: str | None) -> list[Capture]:
    """The runs of a capture or of its report. What is wrong with them is not reported again."""
    path = _name_of(against)
    if not path:
        raise TraceLintError("--against is empty; is a variable unset?")
    if session.files_only:
        raise TraceLintError("--against needs whole runs, so it cannot be used with --files-only")
    if not any(Comparison in rule.scopes for rule in session.rules):
        raise TraceLintError("--against is given, but no selected rule compares two runs")
    try:
        if isinstance(against, Report):
            earlier = comparing.captures_in(against.model_dump(mode="json"))
        else:
            earlier = comparing.read_report(path)
        if earlier is None:
            found, _ = discover([path], session.excludes)
            _, runs = _read(found, [path], session, scheduler, None)
            earlier = list(map(comparing.capture_of, runs))
    except TraceLintError as error:
        raise TraceLintError(f"--against {path}: {error}") from error
    if not earlier:
        raise TraceLintError(f"--against {path}: it is neither a capture nor the report of one")
    return earlier


def _compare(comparisons: list[Comparison], session: Session, collector: Collector) -> None:
    rules = [rule for rule in session.rules if Comparison in rule.scopes]
    if not comparisons:
        why = "no earlier run is named with `--against`"
        collector.skips.update(((rule.name, why), None) for rule in rules)
    ignored = filter(None, map(session.registry.rules.get, session.settings.ignore))
    is_waived = any(rule.guards_comparison for rule in ignored)
    for number, comparison in enumerate(comparisons):
        outcomes = [inspect_file.apply(rule, comparison, session, fold=False) for rule in rules]
        for outcome in outcomes:
            outcome.gaps = []  # The comparison has its own list of what it left out.
            collector.add(outcome, number)
        if not (is_waived or any(outcome.ran or outcome.crash for outcome in outcomes)):
            collector.fail_uncompared(outcomes[0], number)


def _read_side_file(path: str, kind: SideFile, session: Session) -> Summary:
    summary, _ = session.reader.read_path(path)
    if summary.kind != kind.name:
        why = summary.faults[0].message if summary.faults else f"it is not like {kind.example}"
        raise TraceLintError(f"cannot use the {kind.noun} {path}: {why}")
    summary.path = shown(path)
    return summary


def _check_runs(
    runs: list[Run], session: Session, collector: Collector, side_files: dict[str, Summary]
) -> None:
    rules = [rule for rule in session.rules if Run in rule.scopes]
    if session.files_only:
        whole = [rule for rule in rules if not rule.standalone]
        collector.skips.update(
            ((rule.name, "only single files were checked"), None) for rule in whole
        )
        rules = [rule for rule in rules if rule.standalone]
    else:
        _prepare(runs, session, collector, side_files)
    for number, run in enumerate(runs):
        for rule in rules:
            collector.add(inspect_file.apply(rule, run, session, fold=False), number)


def _prepare(
    runs: list[Run], session: Session, collector: Collector, side_files: dict[str, Summary]
) -> None:
    for run in runs:
        run.expected_ranks = session.expected_ranks
        for kind in session.registry.side_files.values():
            kind.attach(run, side_files.get(kind.name))
        _explain_losses(run, session, collector)
    if session.needs_forecasts:
        for outcome in forecast(runs, session):
            collector.add(outcome, None)


def _explain_losses(run: Run, session: Session, collector: Collector) -> None:
    lost = [(entry, p) for p in run.processes for entry in p.ledger.lost]
    for explainer in session.registry.explainers:
        try:
            for entry, process in lost:
                if entry.loss is None and (loss := explainer.explain(entry, process)):
                    causes = session.known_causes(loss.caused_by, explainer.name, uses=None)
                    entry.loss = loss._replace(caused_by=causes)
        except Exception as error:
            collector.add(
                inspect_file.Outcome(explainer.name, crash=inspect_file.describe_crash(error)), None
            )
