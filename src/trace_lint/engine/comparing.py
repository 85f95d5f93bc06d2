"""Reads the earlier runs that ``--against`` names, and pairs each new run with one of them."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import orjson
from pydantic import BaseModel, ConfigDict, ValidationError

from trace_lint.errors import TraceLintError
from trace_lint.formats.limits import LimitExceeded
from trace_lint.formats.source import open_source
from trace_lint.model.comparison import PACE, TOLERANCE, Capture, Comparison
from trace_lint.model.faults import FaultLog
from trace_lint.model.problem import Skip
from trace_lint.model.run import Run
from trace_lint.model.vitals import FIGURES, Traffic, Vitals, Workload
from trace_lint.report.model import ChangeRow, ComparisonReport, ReportData
from trace_lint.text import listing, name_ranks, printable
from trace_lint.urls import is_url, shown

#: A report has one of these keys near its start, in whatever order a formatter has left them.
_MARK = re.compile(rb'"(?:schema_version|fail_on|exit_status|timelines|forecasts)"\s*:')
_OPENING_BYTES = 1 << 20
#: The report of 1,024 ranks takes a few megabytes.
_MOST_BYTES = 256 << 20
_LOWER_IS_BETTER = (PACE, "step_us", "exposed_comm_us", "host_syncs", "peak_memory")
_NOISY = (PACE, "exposed_comm_us")


class _StoredRun(BaseModel):
    """Only what a comparison needs, so that the rest of a report is free to change."""

    model_config = ConfigDict(defer_build=True)

    world_size: int | None = None
    vitals: list[Vitals] = []
    traffic: list[Traffic] = []
    workload: Workload | None = None


class _Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)

    schema_version: int
    version: str = ""
    runs: list[_StoredRun]


def capture_of(run: Run) -> Capture:
    return Capture(run.world_size, run.vitals, run.traffic, run.workload)


def read_report(path: str) -> list[Capture] | None:
    """The runs in a JSON report, or None if the path is anything else."""
    if os.path.exists(path) and Path(path).is_fifo():
        raise TraceLintError("it is a pipe, and those are not read; save the report to a file")
    is_file = shown(path).endswith((".json", ".json.gz")) if is_url(path) else os.path.isfile(path)
    if not is_file:
        return None
    try:
        with open_source(path, FaultLog()) as source:
            if not _MARK.search(source.peek(_OPENING_BYTES)[:_OPENING_BYTES]):
                return None
            data = bytearray()
            while len(data) <= _MOST_BYTES and (chunk := source.read(_OPENING_BYTES)):
                data += chunk
        if len(data) > _MOST_BYTES:
            raise TraceLintError(f"it is larger than {_MOST_BYTES >> 20} MiB, which no report is")
        return captures_in(orjson.loads(data))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where = ".".join(map(str, error["loc"]))
        raise TraceLintError(f"the report is damaged: `{where}`: {error['msg']}") from None
    except (OSError, ValueError, LimitExceeded) as error:
        raise TraceLintError(f"it cannot be read as a JSON report: {error}") from error


def captures_in(document: object) -> list[Capture] | None:
    """The runs in a parsed JSON report, or None if the document is anything else."""
    if not isinstance(document, dict) or "runs" not in document:
        return None
    known, version = (
        ReportData.model_fields["schema_version"].default,
        document.get("schema_version"),
    )
    if isinstance(version, int) and version > known:
        raise TraceLintError(
            f"the report has schema version {version}, and this trace-lint reads up to {known};"
            " upgrade trace-lint"
        )
    stored = _Stored.model_validate(document)
    captures = [
        Capture(run.world_size, run.vitals, run.traffic, run.workload)
        for run in stored.runs
        if run.workload
    ]
    if stored.runs and not captures:
        writer = f"trace-lint {stored.version}" if stored.version else "another command"
        raise TraceLintError(
            f"this report, by {writer}, lacks the vitals and each step's collectives that a"
            " comparison needs. Name the capture itself, or write its report again with"
            " `--output-format json`"
        )
    return captures


def pair(runs: Sequence[Run], earlier: Sequence[Capture]) -> list[Comparison]:
    """Each run with the earlier one most like it and, among equals, the nearest in order."""

    def best(position: int, run: Run) -> Comparison:
        after = capture_of(run)
        options = [Comparison(run, before, after) for before in earlier]

        def likeness(other: int) -> tuple[float, ...]:
            option = options[other]
            ranks = len(option.before.ranks.keys() & after.ranks.keys())
            same_traffic = _kinds(option.before) == _kinds(after)
            similar = round(option.common_operators, 1)
            return not option.obstacle, ranks, similar, same_traffic, -abs(other - position)

        return options[max(range(len(options)), key=likeness)]

    return [best(position, run) for position, run in enumerate(runs)]


def _kinds(capture: Capture) -> set[tuple[object, ...]]:
    return {(row.op, row.members, row.dtype, max(row.counts, default=0)) for row in capture.traffic}


def report_of(comparison: Comparison, against: str) -> ComparisonReport:
    obstacle = comparison.obstacle
    return ComparisonReport(
        against=printable(against),
        unit=comparison.unit,
        obstacle=obstacle and printable(obstacle.reason),
        changes=[] if obstacle else _rows(comparison),
        left_out=[] if obstacle else list(map(printable, _left_out(comparison))),
    )


def _left_out(comparison: Comparison) -> Iterator[str]:
    """The ranks and figures that were not compared, and why."""
    before, after = comparison.before.ranks, comparison.after.ranks
    for ranks, other, which in ((before, after, "this run"), (after, before, "the earlier run")):
        if alone := ranks.keys() - other.keys():
            yield f"{name_ranks(alone)}, which {which} lacks"
    titles: dict[tuple[str, str], list[str]] = defaultdict(list)
    for figure, title in FIGURES.items():
        compared = PACE if figure == "step_us" else figure
        whys = {
            rank: why
            for rank in comparison.ranks
            if (why := comparison.why_absent(compared, rank))
            and (_is_missed(figure, before[rank]) or _is_missed(figure, after[rank]))
        }
        if whys:
            on = f" on {name_ranks(whys)}" if len(whys) < len(comparison.ranks) else ""
            titles[on, next(iter(whys.values()))].append(title)
    for (on, why), figures in titles.items():
        yield f"{listing(figures, limit=len(FIGURES))}{on}: {why}"


def _is_missed(figure: str, vitals: Vitals) -> bool:
    """Whether a reader expects this figure of this rank, unlike a CPU job's GPU time."""
    if figure in ("step_us", "collectives"):
        return True
    if figure == "gpu_busy_us" and vitals.breakdown:
        return vitals.breakdown.subject != "cpu"
    if figure in ("bytes", "exposed_comm_us") and any(vitals.series("collectives")):
        return True
    return bool(vitals.series(figure))


def _rows(comparison: Comparison) -> list[ChangeRow]:
    rows = {figure: row for figure in (PACE, *FIGURES) if (row := _row(comparison, figure))}
    if (pace := rows.get(PACE)) and (host := rows.get("step_us")):
        # A host that only runs further ahead of its GPU has not made the job faster.
        host.improved &= pace.improved
    return list(rows.values())


def _row(comparison: Comparison, figure: str) -> ChangeRow | None:
    try:
        change = comparison.change(figure)
    except Skip:
        return None
    margin = 0 if figure == "host_syncs" else change.margin()
    improved = figure in _LOWER_IS_BETTER and change.before - change.after > margin
    before, after = round(change.before, 3), round(change.after, 3)
    noisy = figure in _NOISY and change.margin(TOLERANCE, 0) < after - before <= margin
    return ChangeRow(figure=figure, before=before, after=after, improved=improved, noisy=noisy)
