"""Finds the collectives in a Kineto trace and ties each kernel to its call."""

from __future__ import annotations

import bisect
from collections import defaultdict, deque
from functools import cached_property
from typing import Any

import msgspec

from trace_lint.analysis.calls import CommRecord, batch_before, make_call, settle_backends
from trace_lint.model import names
from trace_lint.model.arrays import Ints, np
from trace_lint.model.collectives import Call, Kernel, Part
from trace_lint.model.kineto import KinetoTrace

_CLOCK_SLACK = 1_000_000


class _Span(msgspec.Struct, eq=False):
    """A call, or a batch marker, and where it lies."""

    track: int
    ts: int
    end: int
    records: list[CommRecord] = []
    rows: list[int] = []


def _integer(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**63 else None


def _comm_record(trace: KinetoTrace, row: int) -> CommRecord:
    name = trace.label_of(row).name
    part = Part(names.call_role(name) or "", int(trace.rf_id[row]))
    record = CommRecord(name, int(trace.index[row]), part)
    if args := trace.comm_args.get(row):
        record.collective = args.collective
        record.group = None if args.group is None else str(args.group)
        record.group_size, record.seq = args.group_size, _integer(args.seq)
        record.in_elements, record.out_elements = args.in_elements, args.out_elements
        record.dtype = args.dtype if isinstance(args.dtype, str) else None
        record.peer = _integer(args.destination_rank if args.collective == "send" else None)
        if args.collective == "recv":
            record.peer = _integer(args.source_rank)
    return record


def _spans(trace: KinetoTrace) -> list[_Span]:
    rows = trace.rows(lambda e: e.role in ("op", "annotation") and names.call_role(e.name))
    tracks = trace.track_of_label[trace.label[rows]]
    order = np.lexsort((-trace.dur[rows], trace.ts[rows], tracks))
    spans: list[_Span] = []
    for row, track in zip(rows[order].tolist(), tracks[order].tolist(), strict=True):
        record = _comm_record(trace, row)
        if record.is_bookkeeping:
            continue
        ts, end = int(trace.ts[row]), int(trace.end(row))
        last = spans[-1] if spans and spans[-1].track == track else None
        # Asynchronous annotations outlive their calls, so only a call or a record encloses.
        if not (
            last
            and ts < last.end + (end <= last.end)
            and record.part.role != "c10d"
            and last.records[0].part.role != "annotation"
        ):
            spans.append(_Span(track, ts, end))
        spans[-1].records.append(record)
        spans[-1].rows.append(row)
    return spans


class Collectives:
    def __init__(self, trace: KinetoTrace) -> None:
        self.trace = trace
        self.span_of: dict[int, _Span] = {}
        self.tracks: dict[int, list[Call]] = defaultdict(list)
        found = []
        for span in sorted(_spans(trace), key=lambda span: span.ts):
            if call := make_call(span.records):
                call.ts, call.dur = span.ts, span.end - span.ts
                self.span_of[call.record] = span
                found.append(call)
        found = settle_backends(found, trace.summary.backend)
        for call in found:
            self.tracks[self.span_of[call.record].track].append(call)
        self.calls = [call for call in found if call.op != names.BATCH]
        self.position = {call.record: i for i, call in enumerate(self.calls)}
        self.starts = {t: [call.ts or 0 for call in calls] for t, calls in self.tracks.items()}
        self.served: set[int] = set()
        self.batches = 0
        self.kernels = self._kernels()
        self._excuse()

    def _around(self, row: int) -> tuple[list[Call], int, Call | None]:
        """A host row's thread of calls, how many start before it, and the one it lies in."""
        trace = self.trace
        track, ts = int(trace.track_of_label[trace.label[row]]), int(trace.ts[row])
        calls = self.tracks.get(track, [])
        before = bisect.bisect_right(self.starts.get(track, []), ts)
        inside = before and ts <= self.span_of[calls[before - 1].record].end
        return calls, before, calls[before - 1] if inside else None

    def _within(self, rows: Ints, calls: list[Call]) -> list[tuple[int, Call]]:
        """The host rows (by position in ``rows``) that lie inside one of these calls."""
        trace, pairs = self.trace, []
        if not calls:
            return []
        order = np.argsort(trace.ts[rows], kind="stable")
        times = trace.ts[rows][order]
        for call in calls:
            span = self.span_of[call.record]
            near = order[np.searchsorted(times, span.ts) : np.searchsorted(times, span.end + 1)]
            same = trace.track_of_label[trace.label[rows[near]]] == span.track
            pairs += [(position, call) for position in near[same].tolist()]
        return pairs

    def _kernels(self) -> list[Kernel]:
        trace = self.trace
        device, launch = trace.launches
        named = trace.per_label(lambda e: e.role == "kernel" and names.is_comm_kernel(e.name))
        chosen = np.flatnonzero(named[trace.label[device]])
        chosen = chosen[np.argsort(trace.ts[device[chosen]], kind="stable")]
        pairs = list(zip(device[chosen].tolist(), launch[chosen].tolist(), strict=True))
        kernels = [self._kernel(*pair) for pair in pairs]
        self._attach_by_ids(kernels, pairs)
        self._attach_by_order(kernels)
        for row, launched_by, call in self._disguised():
            pairs.append((row, launched_by))
            kernels.append(self._kernel(row, launched_by))
            self._attach(kernels[-1], call)
        for kernel, (row, launched_by) in zip(kernels, pairs, strict=True):
            if launched_by >= 0 and (owner := self._owners.find(row, launched_by)) is not None:
                kernel.owner_rf_id = int(trace.rf_id[owner])
                kernel.owner_copies = self._owners.sharing(owner)
        return sorted(kernels, key=lambda kernel: kernel.ts)

    @cached_property
    def _owners(self) -> _Owners:
        return _Owners(self.trace)

    def _kernel(self, row: int, launch: int) -> Kernel:
        trace, label = self.trace, self.trace.label_of(row)
        op = names.operation(label.collective or "") or names.operation(label.name) or "unknown"
        ts, dur = int(trace.ts[row]), int(trace.dur[row])
        kernel = Kernel(label.name, label.cat, op, int(trace.index[row]), ts, dur)
        if (args := trace.comm_args.get(row)) and args.group not in (None, ""):
            kernel.group = str(args.group)
        if launch >= 0:
            kernel.launch_cat, kernel.launch = trace.label_of(launch)[:2]
        return kernel

    def _attach(self, kernel: Kernel, call: Call) -> None:
        kernel.call = self.position[call.record]
        self.served.add(call.record)

    def _attach_by_ids(self, kernels: list[Kernel], pairs: list[tuple[int, int]]) -> None:
        trace = self.trace
        by_external = {
            int(trace.external_id[row]): call
            for call in self.calls
            for row in self.span_of[call.record].rows
        }
        loose = []
        for kernel, (row, launch) in zip(kernels, pairs, strict=True):
            direct = launch >= 0 and not names.is_graph_launch(kernel.launch or "")
            call = self._around(launch)[2] if direct else None
            external = int(trace.external_id[row])
            if call is None and external > 0 and external != trace.correlation[row]:
                call = by_external.get(external)
            if call is not None and call.op != names.BATCH:
                self._attach(kernel, call)
            elif direct:
                loose.append((kernel, launch))
        for kernel, launch in loose:
            calls, before, inside = self._around(launch)
            marked = inside is not None or (before < len(calls) and calls[before].op == names.BATCH)
            while before and calls[before - 1].op == names.BATCH:
                before -= 1
            if batch := batch_before(calls[max(0, before - 4096) : before], self.served, marked):
                self.batches += 1
                for call in batch:
                    call.batch = self.batches
                self._attach(kernel, batch[-1])
            elif before and calls[before - 1].batch:
                self._attach(kernel, calls[before - 1])

    def _attach_by_order(self, kernels: list[Kernel]) -> None:
        """Kernels that no id ties to a call go to the waiting calls in the order of time."""
        waiting: dict[str, deque[Call]] = defaultdict(deque)
        for call in self._waiting():
            waiting[call.op].append(call)
        for kernel in kernels:
            if kernel.call is not None:
                continue
            vague = kernel.op in ("send_recv", "unknown")
            queues = [q for op, q in waiting.items() if q and (vague or op == kernel.op)]
            if kernel.op == "all_reduce" and waiting.get("barrier"):
                queues.append(waiting["barrier"])
            queues = [q for q in queues if (q[0].ts or 0) <= kernel.ts + _CLOCK_SLACK]
            if queues:
                self._attach(kernel, min(queues, key=lambda q: q[0].ts or 0).popleft())

    def _waiting(self) -> list[Call]:
        return [
            call
            for call in self.calls
            if call.backend == "nccl"
            and call.record not in self.served
            and not (call.batch or call.moves_nothing)
        ]

    def _disguised(self) -> list[tuple[int, int, Call]]:
        """Kernels of any name that a call without another kernel launched directly."""
        trace, found = self.trace, []
        device, launch = trace.launches
        is_kernel = trace.per_label(lambda e: e.role == "kernel" and not names.is_comm_kernel(e[1]))
        keep = (launch >= 0) & is_kernel[trace.label[device]]
        device, launch = device[keep], launch[keep]
        for position, call in self._within(launch, self._waiting()):
            row, launched_by = int(device[position]), int(launch[position])
            if names.is_graph_launch(trace.label_of(launched_by).name):
                continue
            owner = self._owners.find(row, launched_by)
            if owner in self.span_of[call.record].rows or trace.label_of(row).collective:
                found.append((row, launched_by, call))
        return found

    def _excuse(self) -> None:
        """Say, for each call without a kernel, what else its span shows."""
        trace, waiting = self.trace, self._waiting()
        if not waiting:
            return
        device, launch = trace.launches
        copies = trace.per_label(lambda e: e.role == "copy" and "set" not in e.cat)
        copying = launch[copies[trace.label[device]] & (launch >= 0)]
        for position, call in self._within(copying, waiting):
            # Staging copies belong to operators nested in the call, not to the call itself.
            row = int(copying[position])
            if self._owners.find(row, row) in self.span_of[call.record].rows:
                call.excuse = "copy"
        for excuse, rows in (
            ("window-end", trace.unfinished_launches),
            ("lost", trace.lost_launches),
        ):
            for _, call in self._within(rows, waiting):
                call.excuse = excuse
        times = np.array([call.ts for call in waiting], dtype=np.int64)
        for call, captured in zip(waiting, trace.during_capture(times).tolist(), strict=True):
            if captured or len(trace.with_role("counters")):
                call.excuse = "capture"


class _Owners:
    """Finds the operator that a launch belongs to."""

    def __init__(self, trace: KinetoTrace) -> None:
        self.trace = trace
        rows = trace.rows(
            lambda e: e.role in ("op", "annotation") and "ProfilerStep" not in e.name
        ).astype(np.int32)
        self.externals = np.sort(trace.external_id[rows])
        rows = rows[trace.per_label(lambda e: e.name != "nccl:coalesced")[trace.label[rows]]]
        tracks = trace.track_of_label[trace.label[rows]]
        self.by_track = {}
        for track in np.flatnonzero(np.bincount(tracks)).tolist():
            own = rows[tracks == track]
            own = own[np.argsort(trace.ts[own], kind="stable")]
            self.by_track[track] = (own, trace.ts[own], trace.external_id[own])

    def find(self, device_row: int, launch: int) -> int | None:
        trace = self.trace
        track = self.by_track.get(int(trace.track_of_label[trace.label[launch]]))
        if track is None:
            return None
        rows, times, externals = track
        before = int(times.searchsorted(trace.ts[launch]))
        if not before:
            return None
        # An operator's own launches follow it closely; the bound keeps this linear.
        start = max(0, before - 4096)
        same = np.flatnonzero(externals[start:before] == trace.external_id[device_row])
        return int(rows[start + same[-1]] if len(same) else rows[before - 1])

    def sharing(self, row: int) -> int:
        external = self.trace.external_id[row]
        return int(
            self.externals.searchsorted(external, "right") - self.externals.searchsorted(external)
        )
