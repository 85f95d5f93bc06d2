"""What to call a run, and which runs are so alike that one can stand for the rest."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

from trace_lint.model.logs import LOG_KIND
from trace_lint.report.model import Finding, ReportData, RunReport


def findings_by_run(findings: Sequence[Finding]) -> dict[int | None, list[Finding]]:
    by_run = defaultdict(list)
    for finding in findings:
        by_run[finding.run].append(finding)
    return by_run


def location(runs: Sequence[RunReport]) -> str:
    """The only file of these runs, or the folder that holds them all.

    A log often lies above its job's traces, where the folder would not tell one run from another.
    """
    traces = [file for run in runs for file in run.files if file.kind != LOG_KIND]
    files = traces if len(runs) == 1 and traces else [file for run in runs for file in run.files]
    paths = [file.path for file in files]
    if len(paths) == 1:
        return paths[0]
    folder = os.path.dirname(os.path.commonprefix(paths))  # noqa: RUF071
    return folder or "."


def name(*runs: RunReport) -> str:
    """``traces/iteration_5, steps 3-5``."""
    steps = [step[0] for run in runs for line in run.timelines for step in line.steps]
    if not steps:
        return location(runs)
    first, last = min(steps), max(steps)
    return f"{location(runs)}, " + (f"steps {first}-{last}" if first < last else f"step {first}")


def _likeness(run: RunReport, findings: list[Finding]) -> Hashable:
    """What alike runs share. Digits in paths are ignored, as they differ between cycles."""
    return (
        frozenset((re.sub(r"\d+", "#", f.path), f.kind, f.rank) for f in run.files),
        tuple((f.rule, f.key, f.severity, *f.ranks, None, *f.culprits) for f in findings),
        tuple(forecast.outcome for forecast in run.forecasts if forecast.main or forecast.asked),
    )


def alike(report: ReportData) -> list[list[int]]:
    """The runs' indices, in groups that have the same files, findings and readiness."""
    by_run = findings_by_run(report.findings)
    groups = defaultdict(list)
    for index, run in enumerate(report.runs):
        # A comparison's figures are each run's own.
        groups[index if run.comparison else _likeness(run, by_run[index])].append(index)
    return list(groups.values())
