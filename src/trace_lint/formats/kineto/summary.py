"""Reduces a Kineto trace's columns to its summary."""

from __future__ import annotations

import bisect

from trace_lint.analysis.intervals import merge_intervals
from trace_lint.formats.identity import sample_record_ids
from trace_lint.formats.kineto.collectives import Collectives
from trace_lint.formats.limits import MAX_WORLD_SIZE
from trace_lint.model import names
from trace_lint.model.arrays import np
from trace_lint.model.kineto import DEVICE_ROLES, HOST_ROLES, KinetoTrace
from trace_lint.model.summary import Step

ACTIVITY_SLICES = 120


def summarize(trace: KinetoTrace) -> None:
    summary = trace.summary
    _window(trace)
    _steps(trace)
    operators = trace.with_role("op", "annotation")
    label_names = [label.name for label in trace.labels]
    sample_record_ids(summary, trace.rf_id[operators], trace.label[operators], label_names)

    found = Collectives(trace)
    summary.calls, summary.kernels = found.calls, found.kernels
    starts = [step.ts for step in summary.steps]
    for call in summary.calls:
        if before := bisect.bisect_right(starts, call.ts or 0):
            step = summary.steps[before - 1]
            call.step = step.number if (call.ts or 0) <= step.ts + step.dur else None
    own = {
        args.own_rank
        for args in trace.comm_args.values()
        if str(args.group) == "0" and type(args.own_rank) is int and args.collective == "allreduce"
    }
    if len(own) == 1 and 0 <= min(own) <= MAX_WORLD_SIZE:
        summary.implied_rank = own.pop()

    summary.device_events = len(trace.with_role(*DEVICE_ROLES, "counters"))
    summary.runtime_events, summary.slices = len(trace.with_role("runtime")), len(trace)
    summary.has_work = any(
        label.role not in ("span", "gpu_annotation") and not label.name.startswith("ProfilerStep")
        for label in trace.labels
    )
    summary.uses_gpu = bool(
        summary.device_events
        or len(trace.kernel_launches)
        or any(call.backend == "nccl" for call in summary.calls)
    )
    _activity(trace)


def _window(trace: KinetoTrace) -> None:
    summary = trace.summary
    host = trace.sane(trace.with_role(*HOST_ROLES))
    for rows in (host, trace.sane(trace.with_role(*DEVICE_ROLES))):
        if len(rows):
            start, end = int(trace.ts[rows].min()), int(trace.end(rows).max())
            summary.start = start if summary.start is None else min(start, summary.start)
            summary.end = max(start, end, start if summary.end is None else summary.end)
    if len(host):
        first = trace.label_of(host[trace.ts[host].argmin()])
        summary.main_track = first.pid, first.tid
        pid = trace.labels[int(np.bincount(trace.label[host]).argmax())].pid
        summary.pid = int(pid) if str(pid).isdecimal() and len(str(pid)) < 19 else None
    if len(operators := trace.sane(trace.with_role("op"))):
        summary.first_operator = int(trace.ts[operators].min())


def _steps(trace: KinetoTrace) -> None:
    rows = trace.rows(
        lambda e: e.role != "gpu_annotation" and names.step_number(e.name) is not None
    )
    steps = [
        Step(
            names.step_number(trace.label_of(row).name) or 0,
            int(trace.ts[row]),
            int(trace.dur[row]),
        )
        for row in rows.tolist()
    ]
    trace.summary.steps = sorted(steps, key=lambda step: step.ts)


def _activity(trace: KinetoTrace) -> None:
    summary, rows = trace.summary, trace.sane(trace.with_role(*DEVICE_ROLES))
    if not len(rows) or summary.start is None or summary.end is None:
        return
    # One collective that waits for minutes at the end would leave no slice for the rest.
    latest = int(trace.ts[rows].max()) - summary.start
    summary.active_until = summary.start + latest * 5 // 4
    if summary.end - summary.start < 3 * latest or not latest:
        summary.active_until = summary.end
    starts, ends = merge_intervals(trace.ts[rows] - summary.start, trace.end(rows) - summary.start)
    done = np.concatenate(([0], np.cumsum(ends - starts)))
    edges = np.linspace(0, max(1, summary.active_until - summary.start), ACTIVITY_SLICES + 1)
    times = np.column_stack((starts, ends)).ravel()
    busy = np.diff(np.interp(edges, times, np.column_stack((done[:-1], done[1:])).ravel()))
    summary.gpu_activity = np.ceil(np.clip(busy / edges[1], 0, 1) * 255).astype(np.uint8).tobytes()
    lost = trace.lost_launches
    if len(lost) and lost[-1] == trace.kernel_launches[-1]:
        summary.gpu_stops = int(trace.end(rows).max())
