"""Reduces a Kineto trace's columns to its summary."""

from __future__ import annotations

from itertools import chain, pairwise
from math import ceil

from trace_lint.formats.bandwidth import bus_bandwidths
from trace_lint.formats.identity import implied_rank, sample_record_ids
from trace_lint.formats.kineto import vitals
from trace_lint.formats.kineto.collectives import Collectives
from trace_lint.formats.kineto.false_ends import find_false_ends
from trace_lint.model.kineto import DEVICE_ROLES, HOST_ROLES, KinetoTrace
from trace_lint.model.labels import Label
from trace_lint.model.pauses import pauses
from trace_lint.model.summary import Step
from trace_lint.toolkit import devices, operations
from trace_lint.toolkit.arrays import Ints, among, blocks, np
from trace_lint.toolkit.intervals import Intervals

#: Enough slices for a strip as wide as a page.
ACTIVITY_SLICES = 120
#: If the window is this many times longer than the span in which device work starts, the strip
#: ends a quarter after that span.
_LONG_TAIL = 3
#: A longer number is no process id, and would not fit 64 bits.
_PID_DIGITS = 18
#: The category of the profiler's own work.
_PROFILERS_OWN = "overhead"
#: Categories without a role, which torch writes about the host or about the profiler itself.
_OF_NO_DEVICE = ("", _PROFILERS_OWN, "cpu_instant_event", "fwdbwd", "ac2g", "external_correlation")
#: An operator may have nothing to launch, as on an empty tensor, but not so many in a row.
_SILENT_OPERATORS = 3
#: A message names no more than a few.
_CATEGORIES_KEPT = 5


def summarize(trace: KinetoTrace) -> None:
    summary = trace.summary
    trace.false_ends = find_false_ends(trace)
    _window(trace)
    _steps(trace)
    operators = trace.with_role("op", "annotation")
    sample_record_ids(summary, trace.rf_id[operators], trace.label[operators], trace.labels.names)

    found = Collectives(trace)
    summary.calls, summary.kernels = found.calls, found.kernels
    of_world = (f for f in trace.comm_args.facts if f.group_name == operations.DEFAULT_GROUP)
    ranks = (facts.own_rank for facts in of_world if facts.collective == "allreduce")
    summary.implied_rank = implied_rank({rank for rank in ranks if type(rank) is int})

    summary.device_events = len(trace.with_role(*DEVICE_ROLES, "counters"))
    summary.runtime_events, summary.slices = len(trace.with_role("runtime")), len(trace)
    summary.has_work = any(map(_is_work, trace.labels))
    summary.uses_gpu = bool(
        summary.device_events
        or len(trace.kernel_launches)
        or summary.calls.mask("backend", devices.table().runs_on_device).any()
    )
    summary.kernel_time = int(np.maximum(trace.dur[trace.with_role("kernel", "device")], 0).sum())
    _categories(trace)
    _losses(trace, found)
    _activity(trace)
    summary.vitals = vitals.measure(trace)
    summary.workload = vitals.workload(trace, summary.vitals)
    summary.vitals.bus_bandwidth = bus_bandwidths(summary)


def _is_work(label: Label) -> bool:
    if label.role == "runtime":
        return not devices.table().is_query(label.name)
    is_marker = label.role in ("span", "gpu_annotation") or label.name.startswith("ProfilerStep")
    return not (is_marker or label.role == "sync" or label.cat == _PROFILERS_OWN)


def _categories(trace: KinetoTrace) -> None:
    table, summary = devices.table(), trace.summary
    categories = sorted({kind.cat for kind in trace.labels.kinds})
    families = filter(None, map(table.family_of_category, categories))
    summary.families = list(dict.fromkeys(family.name for family in families))
    unknown = [c for c in categories if c not in table.role_of and c not in _OF_NO_DEVICE]
    summary.unknown_categories = unknown[:_CATEGORIES_KEPT]


def _window(trace: KinetoTrace) -> None:
    summary = trace.summary
    host = trace.sane(trace.with_role(*HOST_ROLES))
    if len(host):
        start, row = _earliest(trace, host)
        _widen_window(trace, start, host)
        first = trace.label_of(row)
        summary.main_track = first.pid, first.tid
        pid = trace.labels[int(trace.label_counts(host).argmax())].pid
        summary.pid = int(pid) if str(pid).isdecimal() and len(str(pid)) <= _PID_DIGITS else None
        summary.is_merged = trace.is_merged
    device = trace.sane(trace.with_role(*DEVICE_ROLES))
    if len(false := trace.false_ends.rows):
        device = device[~among(device, false)]
    if len(device):
        _widen_window(trace, _earliest(trace, device)[0], device)
    if len(operators := trace.sane(trace.with_role("op"))):
        summary.first_operator = _earliest(trace, operators)[0]


def _widen_window(trace: KinetoTrace, start: int, rows: Ints) -> None:
    summary = trace.summary
    end = max(int(trace.end(part).max()) for part in blocks(rows))
    summary.start = start if summary.start is None else min(start, summary.start)
    summary.end = max(start, end, start if summary.end is None else summary.end)


def _earliest(trace: KinetoTrace, rows: Ints) -> tuple[int, int]:
    """The first start among some rows, and the first row that has it."""
    firsts = (int(part[trace.ts[part].argmin()]) for part in blocks(rows))
    return min((int(trace.ts[row]), row) for row in firsts)


def _steps(trace: KinetoTrace) -> None:
    steps = []
    for row in trace.step_markers.tolist():
        label = trace.label_of(row)
        number = operations.step_number(label.name)
        if number is not None and label.role != "gpu_annotation":
            steps.append(Step(number, int(trace.ts[row]), int(trace.dur[row])))
    trace.summary.steps = sorted(steps, key=lambda step: step.ts)


def _activity(trace: KinetoTrace) -> None:
    summary, rows = trace.summary, trace.sane(trace.with_role(*DEVICE_ROLES))
    if not len(rows) or summary.start is None or summary.end is None:
        return
    # One collective that waits for minutes at the end would leave no slice for the rest.
    latest = int(trace.ts[rows].max()) - summary.start
    summary.active_until = summary.start + latest * 5 // 4
    if summary.end - summary.start < _LONG_TAIL * latest or not latest:
        summary.active_until = summary.end
    origin, length = summary.start, summary.end - summary.start
    active = Intervals(*(times - origin for times in Intervals.of_rows(trace, rows)))
    summary.gpu_activity = _busy(active, 0, summary.active_until - origin, ACTIVITY_SLICES)
    if paused := pauses(active, length):
        rest = length - sum(end - start for start, end in paused)
        for start, end in pairwise(sorted({0, *chain(*paused), length})):
            slices = 1 if (start, end) in paused else ceil(ACTIVITY_SLICES * (end - start) / rest)
            shares = _busy(active, start, end, slices)
            summary.gpu_pieces.append((origin + start, origin + end, shares))


def _busy(active: Intervals, start: int, end: int, slices: int) -> bytes:
    """The busy share of each slice from 0 to 255, rounded up so that any work shows."""
    edges = np.linspace(start, max(start + 1, end), slices + 1)
    shares = np.diff(active.before(edges)) / (edges[1] - start)
    return bytes(np.ceil(shares.clip(0, 1) * 255).astype(np.uint8))


def _losses(trace: KinetoTrace, collectives: Collectives) -> None:
    summary, lost = trace.summary, trace.lost_launches
    summary.last_answered_launch = last = trace.last_answered_launch
    summary.lost_comm_launches = int(collectives.made_by_calls(lost).sum())
    others = len(lost) - summary.lost_comm_launches
    summary.lost_other_work = others + _operators_after_tracing(trace)
    if not len(lost) or lost[-1] != trace.kernel_launches[-1]:
        return
    # If only communication kernels are missing, and from earlier on, the other records go on.
    rows = trace.sane(trace.with_role(*DEVICE_ROLES))
    if len(rows) and (others or last is None or trace.ts[lost[0]] >= last):
        summary.gpu_stops = int(trace.end(rows).max())


def _operators_after_tracing(trace: KinetoTrace) -> int:
    """How many operators of the kinds that launched kernels run after the last runtime call.

    A full buffer ends the records of runtime calls too, while torch goes on recording operators.
    """
    launches = trace.kernel_launches
    if not len(launches):
        return 0
    operators, until = trace.with_role("op"), trace.ts[trace.with_role("runtime")].max()
    late = operators[(trace.ts > until)[operators]]
    if len(late) < _SILENT_OPERATORS:
        return 0
    ids = trace.external_id[launches]
    owners = operators[among(trace.external_id[operators], ids[(ids != 0) & (ids != -1)])]
    computes = trace.per_label(lambda label: not operations.call_role(label.name))
    silent = int((computes & (trace.label_counts(owners) > 0))[trace.label[late]].sum())
    return silent if silent >= _SILENT_OPERATORS else 0
