"""Tells whether the logs beside a run's traces and dumps are those of the same launch."""

from __future__ import annotations

import time

from trace_lint import CallState, Run
from trace_lint.toolkit.logs import time_of_year
from trace_lint_rules.common.kinds import FLIGHT
from trace_lint_rules.cross_rank.hangs import dumps
from trace_lint_rules.cross_rank.hangs.this_launch import chosen_dumps
from trace_lint_rules.job_logs.diagnosis import diagnosis_of
from trace_lint_rules.job_logs.lines import Line

#: In seconds. A log's times have no zone, and so are up to this far from a trace's.
_ZONES = 15 * 3600
#: A file from longer after a log's failure than this is taken for one from the year before.
_HALF_YEAR = 183 * 86_400


def _got_past(dump: dumps.Dump, line: Line) -> bool:
    """Whether a dump shows the end of the very collective that a log says timed out."""
    rows, seq = dump.collectives.get(line.event.values.get("group", "")), line.number("seq")
    if rows is None or seq is None:
        return False
    is_done = dump.launches.state[rows] == CallState.COMPLETED
    return bool((is_done & (dump.launches.seq[rows] >= seq)).any())


def doubt(run: Run) -> str | None:
    """Why the logs may not be those of the job that wrote the run's other files."""
    found = diagnosis_of(run)
    if any(launch.file.named for launch in found.launches):
        return None
    if not run.processes:
        return "it lies apart from the traces that were checked" if run.is_beside_traces else None
    lines = [line for launch in found.launches for line in launch.lines]
    failed_at = max((line.event.time for line in found.lines if line.event.time), default=None)
    if readable := chosen_dumps(run).dumps:
        made = max(int(dump.launches.created.max(initial=0)) for dump in readable.values())
        is_later = made and failed_at and _ZONES < _time_of(made) - failed_at < _HALF_YEAR
        numbered = [line for line in found.lines if {"group", "seq"} <= line.event.values.keys()]
        if numbered and all(_got_past(dump, numbered[0]) for dump in readable.values()):
            return "the dumps beside it got past that call, and so are of another launch"
        return "the dumps beside it are from later on" if is_later else None
    if run.of_kind(FLIGHT):
        return None
    pids = {line.number("pid") for line in lines} - {None}
    times = [line.event.time for line in lines if line.event.time]
    for file in run.files:
        began = file.start is not None and _time_of(file.base_time + file.start)
        is_then = bool(began and times and min(times) - _ZONES < began < max(times) + _ZONES)
        is_there = file.host_name in found.roster.hosts.values()
        is_listed = file.pid in pids and (is_then or not times or not began)
        if is_listed or (is_then and is_there and not pids):
            return None
    return "nothing shows that the traces beside it are of the same launch"


def _time_of(nanoseconds: int) -> int:
    moment = time.gmtime(min(max(nanoseconds, 0) // 10**9, 2**33))
    return time_of_year(*moment[1:6])
