"""Puts the report together from the runs and the collected findings."""

from __future__ import annotations

import os
from collections import defaultdict

from trace_lint.config.session import Session
from trace_lint.engine.findings import Collector
from trace_lint.model.ledger_rows import count_rows
from trace_lint.model.pauses import pauses
from trace_lint.model.problem import Problem, Severity
from trace_lint.model.run import Run
from trace_lint.model.summary import Summary
from trace_lint.report import model
from trace_lint.report.result import Report
from trace_lint.text import printable
from trace_lint.toolkit.intervals import Intervals

#: A time strip is too narrow to show more steps or collectives than this apart.
_MARKS = 200
#: Turns a busy share from 0 to 255 into a digit, rounding up so that any work shows.
_DIGITS = bytes(ord("0") + -(-level * 9 // 255) for level in range(256))


def build_report(
    runs: list[Run], files: list[Summary], session: Session, collector: Collector
) -> Report:
    collector.fail_required()
    findings = collector.findings()
    by_run = defaultdict(list)
    for finding in findings:
        by_run[finding.run].append(finding)
    problems = defaultdict(list)
    for group in collector.groups.values():
        for problem in group.problems:
            problems[problem.at].append(problem)
    fail_on = session.settings.fail_on
    failed = any(finding.severity.weight >= fail_on.weight for finding in findings)
    placed = {file for run in runs for file in run.files}
    skipped = collector.skipped()
    # A batch of changed files need hold no trace.
    unchecked = not collector.checked and bool(runs or not session.files_only)
    return Report(
        fail_on=fail_on,
        exit_status=2 if collector.crashes or (unchecked and not failed) else int(failed),
        findings=findings,
        skipped=skipped,
        checked=[rule.name for rule in session.rules if rule.name in collector.checked],
        crashes=list(collector.crashes.values()),
        runs=[
            model.RunReport(
                world_size=run.world_size,
                files=[_file(file, session) for file in run.files],
                collectives=_collectives(run),
                forecasts=_forecasts(run, by_run[number]),
                timelines=_timelines(run, problems),
                uses_gpu=run.uses_gpu,
                vitals=run.vitals,
                traffic=run.traffic,
                workload=run.workload,
            )
            for number, run in enumerate(runs)
        ],
        other_files=[_file(file, session) for file in files if file not in placed],
        suppressed=collector.suppressed,
        stale=sum(entry.rule in collector.checked for entry in collector.unmatched),
        ignored=collector.ignored,
        shows_tools=any(rule.gate for rule in session.rules),
        rules=[
            model.RuleInfo(
                name=r.name, severity=r.severity, headline=r.headline, doc=r.doc, hint=r.hint
            )
            for r in map(session.rule, dict.fromkeys(finding.rule for finding in findings))
        ],
    )


def settings_in_use(session: Session, excluded_files: int) -> model.SettingsInUse | None:
    if session.loaded is None or session.loaded.path is None:
        return None
    settings = session.loaded.settings
    # `--select` replaces the file's selection, and other flags can switch its rules on again.
    has_a_say = session.settings.select == settings.select
    on = {rule.name for rule in session.rules} | session.selected_by(settings)
    baseline = settings.baseline if settings.baseline == session.settings.baseline else None
    default = [name for name, rule in session.registry.rules.items() if rule.default]
    return model.SettingsInUse(
        path=printable(os.path.relpath(session.loaded.path)),
        rules_off=[name for name in default if has_a_say and name not in on],
        excluded_files=excluded_files,
        per_file_ignores={printable(k): v for k, v in settings.per_file_ignores.items()},
        baseline=printable(os.path.relpath(baseline)) if baseline else None,
        severities={k: v for k, v in settings.severity.items() if v != Severity.ERROR},
        thresholds=list(settings.rules),
        expected_ranks=None if session.expected_ranks is None else sorted(session.expected_ranks),
    )


def _file(file: Summary, session: Session) -> model.File:
    reported = model.File(
        path=printable(file.path),
        kind=file.kind,
        rank=file.rank,
        records=file.records,
        bytes=file.size,
        description=printable(file.description),
    )
    if file_format := session.registry.formats.get(file.kind):
        reported.title = file_format.title
    return reported


def _collectives(run: Run) -> list[model.CollectiveRow]:
    return [model.CollectiveRow(**row) for p in run.distinct for row in count_rows(p)]


def _forecasts(run: Run, findings: list[model.Finding]) -> list[model.ForecastRow]:
    return [
        model.ForecastRow(
            tool=forecast.tool,
            version=forecast.version,
            step=forecast.step,
            outcome=forecast.outcome,
            reason=printable(forecast.reason),
            hint=printable(forecast.hint),
            error=printable(forecast.error),
            main=forecast.main,
            asked=forecast.asked,
            shown=forecast.shown,
            findings=[finding.id for finding in findings if finding.rule in forecast.caused_by],
        )
        for forecast in run.forecasts
    ]


def _timelines(run: Run, problems: dict[Summary | None, list[Problem]]) -> list[model.Timeline]:
    timed = [
        (f, f.start, f.end)
        for f in run.stage("kineto")
        if f.start is not None and f.end is not None
    ]
    origin = min((file.base_time + start for file, start, _ in timed), default=0)
    return [_timeline(file, start, end, origin, problems[file]) for file, start, end in timed]


def _timeline(
    file: Summary, start: int, end: int, origin: int, problems: list[Problem]
) -> model.Timeline:
    def seconds(ts: int) -> float:
        return round((file.base_time + ts - origin) / 1e9, 6)

    until = end if file.active_until is None else file.active_until
    marks = _collective_marks(file, start, end)
    steps = file.steps[: -1 : 1 + len(file.steps) // _MARKS] + file.steps[-1:]
    stall, message = next(((p.interval, p.message) for p in problems if p.interval), (None, ""))
    stop = next((p.records_stop for p in problems if p.records_stop is not None), None)
    return model.Timeline(
        rank=file.rank,
        path=printable(file.path),
        start=seconds(start),
        end=seconds(end),
        steps=[(step.number, seconds(step.ts), seconds(step.ts + step.dur)) for step in steps],
        gpu_end=seconds(until),
        gpu=file.gpu_activity.translate(_DIGITS).decode(),
        gpu_pieces=[
            (seconds(begin), seconds(finish), shares.translate(_DIGITS).decode())
            for begin, finish, shares in file.gpu_pieces
        ],
        collectives=[(seconds(begin), seconds(finish)) for begin, finish in marks],
        gpu_stops=None if stop is None else seconds(stop),
        cut=file.is_cut,
        stall=stall and (seconds(stall[0]), seconds(stall[1])),
        stall_message=printable(message),
    )


def _collective_marks(file: Summary, start: int, end: int) -> list[tuple[int, int]]:
    """When collectives ran, with those merged that are too close to draw apart."""
    if file.kernels:
        begins, lengths = file.kernels.numbers("ts"), file.kernels.numbers("dur")
    else:
        begins, lengths = file.calls.where(~file.calls.runs_kernels).host_waits
    inside = (start <= begins) & (begins <= end)
    ran = Intervals.union_of(begins[inside] - start, (begins + lengths)[inside] - start)
    paused = sum(finish - begin for begin, finish in pauses(ran, end - start))
    closest = (end - start - paused) // _MARKS
    merged = Intervals.union_of(ran.starts + start, ran.ends + start + closest)
    return list(zip(merged.starts.tolist(), (merged.ends - closest).tolist(), strict=True))
