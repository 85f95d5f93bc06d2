"""Why a loaded rank lacks what several of HTA's analyses need."""

from __future__ import annotations

from trace_lint import Failure, Forecast
from trace_lint.model.names import is_graph_launch
from trace_lint_rules.tools.hta import failures
from trace_lint_rules.tools.hta.load import Rank


def no_gpu(rank: Rank, step: str) -> Forecast:
    """Why no GPU event survives loading."""
    return _why_no_gpu(rank).forecast(step, rank.file, count=f"{rank.trace.device_events:,}")


def _why_no_gpu(rank: Rank) -> Failure:
    if rank.view.counters:
        return failures.COUNTER_MODE
    if not rank.file.device_events:
        return failures.NO_GPU_EVENTS if rank.file.uses_gpu else failures.CPU_ONLY
    if not rank.view.events:
        return failures.NO_EVENTS_LEFT
    if rank.trace.device_events and not rank.trace.with_stream:
        return failures.NO_STREAM
    if not rank.trace.with_launch:
        return failures.NO_LAUNCH_CALLS
    return failures.ONLY_LAST_STEP


def no_launch(rank: Rank, step: str) -> Forecast:
    """Why HTA finds no launch for any GPU event."""
    launch = rank.view.launches.commonest_omitted
    if not launch:
        return failures.NO_TIED_LAUNCH.forecast(step, rank.file)
    by_graph = is_graph_launch(launch)
    failure = failures.ONLY_GRAPH_LAUNCHES if by_graph else failures.ONLY_UNKNOWN_LAUNCHES
    return failure.forecast(step, rank.file, launch=launch)
