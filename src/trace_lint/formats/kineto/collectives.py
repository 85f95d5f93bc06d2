"""Finds the communication kernels in a Kineto trace, and ties each to its call."""

from __future__ import annotations

import bisect
from collections import defaultdict, deque
from functools import cached_property

from trace_lint.formats.calls.merging import batch_before
from trace_lint.formats.kineto.calls import find_spans
from trace_lint.formats.kineto.owners import Owners
from trace_lint.model.collectives import Call, Calls, Kernel, Kernels
from trace_lint.model.kineto import KinetoTrace
from trace_lint.model.labels import Label
from trace_lint.model.table import Column, or_absent
from trace_lint.toolkit import devices, graphs, operations
from trace_lint.toolkit.arrays import (
    ABSENT,
    Ints,
    Mask,
    among,
    different_rows,
    lookup,
    np,
    rows_where,
    take,
)

#: A kernel can seem to start this long before its call, as the two clocks differ a little.
_CLOCK_SLACK = 1_000_000
#: No batch holds more calls than this. The bound keeps the search for batches linear.
_LARGEST_BATCH = 4096
#: The other operations that a kernel of each kind may run.
_ALSO_RUNS = {
    "all_reduce": ("barrier",),
    "send_recv": ("send", "recv", "all_to_all", "gather", "scatter"),
}
_MEMSETS = ("gpu_memset", "Memset")
#: The ``excuse`` of a call without a kernel. Where several apply, the last is given.
_EXCUSES = (None, "copy", "window-end", "lost", "capture")


def _is_comm_kernel(label: Label) -> bool:
    return label.role in ("kernel", "device") and operations.is_comm_kernel(label.name)


def _operation(label: Label) -> str:
    return operations.operation(label.collective or "") or operations.kernel_operation(label.name)


class Collectives:
    """Finds a trace's ``calls`` and ``kernels``, and ties them by id, batch and then order."""

    def __init__(self, trace: KinetoTrace) -> None:
        self.trace = trace
        self._spans = find_spans(trace)
        #: For each span, the number of its batch, or 0.
        self._batch = np.zeros(len(self._spans.calls), dtype=np.int64)

        named = trace.rows(_is_comm_kernel)
        #: For each kernel: its row, that of its launch or -1, and its span or -1.
        self._rows = trace.by_start(named)
        self._launches = trace.launch_of(self._rows) if len(named) else named
        self._span_of = self._spans_by_ids()
        self._attach_batches()
        self._attach_by_order()
        waiting = self._waiting()
        if len(waiting):
            self._add_disguised(waiting)
            waiting = self._waiting()

        is_call = ~self._spans.is_marker
        self.calls = self._current().replace(excuse=self._excuses(waiting)).where(is_call)
        self.kernels = self._kernels(take(is_call.cumsum() - 1, self._span_of))

    @cached_property
    def _owners(self) -> Owners:
        return Owners(self.trace)

    @cached_property
    def _graph_launches(self) -> Ints:
        return self.trace.runtime_calls(operations.is_graph_launch)

    def made_by_calls(self, launches: Ints) -> Mask:
        """Whether each launch lies in a call or, as that of a batch does, follows one directly."""
        trace = self.trace
        if not (len(launches) and self.calls):
            return np.zeros(len(launches), dtype=bool)
        owners = self._owners.find(trace.external_id[launches], launches)
        return (self._spans.around(launches) >= 0) | among(owners, self._spans.part_rows)

    def _is_direct(self, launches: Ints) -> Mask:
        """Whether each launch is recorded, and starts one kernel and not a graph."""
        return (launches >= 0) & ~among(launches, self._graph_launches)

    def _before_window(self, rows: Ints) -> Mask:
        if (self._launches >= 0).all():
            return np.zeros(len(rows), dtype=bool)
        return among(rows, self.trace.launched_before_window)

    def _current(self) -> Calls:
        return self._spans.calls.replace(batch=self._batch)

    def _waiting(self) -> Ints:
        """The spans of the calls that may have a kernel and have none yet."""
        calls = self._current()
        waiting = ~calls.answered(self._span_of) & ~self._spans.is_marker
        if waiting.any():
            waiting &= calls.mask("backend", devices.table().runs_on_device) & ~calls.moves_nothing
        return waiting.nonzero()[0]

    def _spans_by_ids(self) -> Ints:
        """A kernel's call is the one that its launch lies in, or that has its External id."""
        trace, spans = self.trace, self._spans
        found = np.where(self._is_direct(self._launches), spans.around(self._launches), -1)
        if len(loose := rows_where(found < 0)):
            rows = self._rows[loose]
            external = trace.external_id[rows]
            # Without an operator's id, Kineto repeats the correlation id there.
            has_id = (external != 0) & (external != -1) & (external != trace.correlation[rows])
            parts = rows_where(~spans.is_marker[spans.part_of])
            same_id = lookup(trace.external_id[spans.part_rows[parts]], external)
            found[loose] = np.where(has_id, take(spans.part_of[parts], same_id), -1)
        return np.where(take(spans.is_marker, found, False), -1, found)

    def _attach_batches(self) -> None:
        """A kernel that is launched just after a run of calls serves them all."""
        trace, spans = self.trace, self._spans
        loose = ((self._span_of < 0) & self._is_direct(self._launches)).nonzero()[0]
        if not len(loose):
            return
        launches = self._launches[loose]
        in_span, tracks = spans.around(launches) >= 0, trace.track_of(launches)
        records = spans.calls.numbers("record")
        served = set(records[self._span_of[self._span_of >= 0]].tolist())
        threads = {
            track: _Thread(on_thread, list(spans.calls.where(on_thread)))
            for track, on_thread in spans.by_track.items()
            if track in tracks
        }
        batches = 0
        for position, kernel in enumerate(loose.tolist()):
            if (thread := threads.get(int(tracks[position]))) is None:
                continue
            stop, marked = thread.calls_before(int(trace.ts[launches[position]]))
            earlier = thread.calls[max(0, stop - _LARGEST_BATCH) : stop]
            if batch := batch_before(earlier, served, marked or in_span[position]):
                batches += 1
                self._batch[thread.spans[stop - len(batch) : stop]] = batches
                for call in batch:
                    call.batch = batches
            if earlier and earlier[-1].batch:
                self._span_of[kernel] = thread.spans[stop - 1]

    def _attach_by_order(self) -> None:
        """Kernels that no id ties to a call go to the waiting calls in the order of time."""
        trace, start = self.trace, self._spans.start
        loose = ((self._span_of < 0) & ~self._before_window(self._rows)).nonzero()[0]
        if not len(loose):
            return
        spans = self._waiting()
        waiting: dict[str, deque[int]] = defaultdict(deque)
        for span, op in zip(
            spans.tolist(), self._spans.calls.where(spans).values("op"), strict=True
        ):
            waiting[op].append(span)
        for kernel, row in zip(loose.tolist(), self._rows[loose].tolist(), strict=True):
            label = trace.label_of(row)
            library = devices.table().library_of_kernel(label.name)
            if library and not library.backends:
                continue  # The waiting calls are c10d's, which does not call this library.
            op = _operation(label)
            begun = {
                called: queue
                for called, queue in waiting.items()
                if queue and start[queue[0]] <= trace.ts[row] + _CLOCK_SLACK
            }
            queues = [begun[called] for called in (op, *_ALSO_RUNS.get(op, ())) if called in begun]
            # A generic kernel runs any operation, and so does an old NCCL's SendRecv.
            if not queues and op in ("unknown", "send_recv"):
                queues = list(begun.values())
            if queues:
                self._span_of[kernel] = min(queues, key=lambda queue: start[queue[0]]).popleft()

    def _owned_by(self, spans: Ints, rows: Ints, launches: Ints) -> Mask:
        """Whether each launch belongs to its span's own records, and not to operators in them."""
        owners = self._owners.find(self.trace.external_id[rows], launches)
        # nccl2's labels have no prefix that marks them as part of a call, so any label within the
        # call counts. That lets in no staging work, which is launched from operators.
        is_label = self.trace.per_label(lambda label: label.role == "annotation")
        in_label = is_label[self.trace.label[owners]] & (
            self.trace.ts[owners] >= self._spans.start[spans]
        )
        mask: Mask = take(self._spans.part_of, lookup(self._spans.part_rows, owners)) == spans
        mask |= in_label & (owners >= 0)
        return mask

    def _add_disguised(self, waiting: Ints) -> None:
        """Add kernels of any name that a call without another kernel launched directly."""
        trace = self.trace
        device, launch = trace.launches
        is_other = trace.per_label(lambda e: e.role == "kernel" and not _is_comm_kernel(e))
        others = (is_other[trace.label[device]] & self._is_direct(launch)).nonzero()[0]
        positions, spans = self._spans.containing(launch[others], waiting)
        rows, launches = device[others[positions]], launch[others[positions]]
        says_so = trace.per_label(lambda e: bool(e.collective))[trace.label[rows]]
        chosen = (says_so | self._owned_by(spans, rows, launches)).nonzero()[0]
        # A launch within nested calls is listed once for each. Keep the last: the innermost.
        chosen = np.delete(chosen, graphs.repeated(rows[chosen]))
        self._rows = np.append(self._rows, rows[chosen])
        self._launches = np.append(self._launches, launches[chosen])
        self._span_of = np.append(self._span_of, spans[chosen])

    def _excuses(self, waiting: Ints) -> Column:
        """For each call without a kernel, what else its span shows."""
        trace, spans = self.trace, self._spans
        if not len(waiting):
            return Column(only=None)
        excuse = np.zeros(len(spans.calls), dtype=np.int64)
        device, launch = trace.launches
        is_copy = trace.per_label(lambda e: e.role == "copy" and e.cat not in _MEMSETS)
        copying = launch[is_copy[trace.label[device]] & (launch >= 0)]
        positions, inside = spans.containing(copying, waiting)
        # Staging copies belong to operators nested in the call, not to the call itself.
        own_copy = self._owned_by(inside, copying[positions], copying[positions])
        counting = len(trace.with_role("counters")) > 0
        for name, chosen in (
            ("copy", inside[own_copy]),
            ("window-end", spans.containing(trace.unfinished_launches, waiting)[1]),
            ("lost", spans.containing(trace.lost_launches, waiting)[1]),
            ("capture", waiting[trace.during_capture(spans.start[waiting]) | counting]),
        ):
            excuse[chosen] = _EXCUSES.index(name)
        return Column.of_values(_EXCUSES, excuse)

    def _kernels(self, call_of: Ints) -> Kernels:
        trace = self.trace
        if not len(self._rows):
            return Kernels()
        order = trace.ts[self._rows].argsort(kind="stable")
        rows, launches = self._rows[order], self._launches[order]
        owners = np.where(launches < 0, -1, self._owners.find(trace.external_id[rows], launches))
        firsts, kind = different_rows([trace.label[rows], take(trace.label, launches)])
        kinds = Kernels.of([self._named(rows[first], launches[first]) for first in firsts])
        return kinds.where(kind).replace(
            record=trace.index[rows],
            ts=trace.ts[rows],
            dur=trace.dur[rows],
            call=or_absent(call_of[order]),
            group=trace.comm_args.group_names.take(trace.comm_args.kind_of(rows)),
            before_window=Column.of_flags(self._before_window(rows) & (call_of[order] < 0)),
            step=or_absent(trace.summary.step_at(trace.ts[np.where(launches < 0, rows, launches)])),
            has_false_end=Column.of_flags(among(rows, trace.false_ends.rows)),
            owner_rf_id=take(trace.rf_id, owners, ABSENT),
            owner_copies=np.where(owners < 0, 1, self._owners.sharing(owners)),
        )

    def _named(self, row: int, launch: int) -> Kernel:
        """What the kernels with this one's label and launch call have in common."""
        label = self.trace.label_of(row)
        kernel = Kernel(label.name, label.cat, _operation(label), record=0, ts=0, dur=0)
        if launch >= 0:
            launched_by = self.trace.label_of(launch)
            kernel.launch, kernel.launch_cat = launched_by.name, launched_by.cat
        return kernel


class _Thread:
    """One thread's calls and batch markers, as objects."""

    def __init__(self, spans: Ints, calls: list[Call]) -> None:
        self.spans, self.calls = spans, calls
        self._starts = [call.ts or 0 for call in calls]

    def calls_before(self, time: int) -> tuple[int, bool]:
        """How many calls began by this time, less final markers; and whether a marker is next."""
        stop = bisect.bisect_right(self._starts, time)
        marker_follows = stop < len(self.calls) and self.calls[stop].op == operations.BATCH
        while stop and self.calls[stop - 1].op == operations.BATCH:
            stop -= 1
        return stop, marker_follows
