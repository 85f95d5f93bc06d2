"""The rows of a Kineto trace that HTA loads, and those that survive its trimming."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from trace_lint import KinetoTrace, Label
from trace_lint.toolkit.arrays import Ints, Mask, blockwise, lookup, np, rows_where, take, tally
from trace_lint_rules.tools.hta import facts

NS_PER_US = 1000
#: A cut later than any event, which therefore keeps them all.
NO_CUT = 2**62
_LARGEST_STREAM = 2**31 - 1
#: The largest values of int8 and int16, to which HTA narrows a column if it can.
_NARROW_LIMITS = (127, 32_767)

Test = Callable[[Label], Any]


def stream_of(label: Label) -> int:
    """The stream as HTA reads it, which is -1 for an event of the host."""
    if label.stream is None:
        return -1
    try:
        stream = int(label.stream)
    except ValueError:
        return -1
    return max(-1, min(stream, _LARGEST_STREAM))


def is_loaded(label: Label) -> bool:
    return label.cat not in ("", "Trace")


def _narrow(rows: Ints) -> Ints:
    return rows.astype(np.int32)


class LoadedRows:
    """The rows that HTA loads, split as it splits them."""

    def __init__(self, trace: KinetoTrace) -> None:
        self.trace = trace
        self._streams = trace.per_label(stream_of, np.int32)
        loaded = trace.mask(is_loaded)
        on_stream = loaded & blockwise((self._streams >= 0).take, trace.label)
        correlated = trace.correlation >= 0
        syncs = trace.rows_named(facts.SYNC_NAMES.__contains__)
        gpu_side = on_stream & correlated
        gpu_side[syncs] = loaded[syncs]
        self.cpu_side = loaded & ~gpu_side
        self.gpu = rows_where(on_stream)
        #: For each GPU row, whether trimming goes by its call's time instead of its own.
        self.follows_launch = gpu_side[self.gpu]
        self.calls = rows_where(self.cpu_side & correlated)
        found = lookup(trace.correlation[self.calls], trace.correlation[self.gpu])
        #: For each GPU row, its call's row or -1.
        self.launch = _narrow(np.where(self.follows_launch, take(self.calls, found), -1))
        #: The rows whose names hold that of a step marker.
        self.markers = trace.step_markers

    @cached_property
    def counted_launches(self) -> Ints:
        return rows_where(self.trace.mask_named(facts.STATS_LAUNCHES.__contains__))

    @cached_property
    def aten_launches(self) -> Ints:
        return rows_where(self.trace.mask_named(facts.ATEN_LAUNCH.match))

    def start(self, rows: Ints) -> Ints:
        """In microseconds, rounded up."""
        starts: Ints = blockwise(lambda part: -(-self.trace.ts[part] // NS_PER_US), rows)
        return starts

    def end(self, rows: Ints) -> Ints:
        """In microseconds, rounded down."""
        ends: Ints = blockwise(lambda part: self.trace.end(part) // NS_PER_US, rows)
        return ends

    def stream(self, rows: Ints) -> Ints:
        streams: Ints = self._streams[self.trace.label[rows]]
        return streams

    def test(self, rows: Ints, test: Test) -> Mask:
        return self.trace.labels.passing(self.trace.label[rows], test)

    def cut(self, version: facts.HtaVersion) -> int:
        """Trimming keeps the host events that start no later than this many nanoseconds."""
        on_mtia = any(kind.cat == facts.MTIA_CATEGORY for kind in self.trace.labels.kinds)
        if on_mtia and version.keeps_mtia_steps:
            return NO_CUT
        starts = [start for name, start in self._step_starts if version.step.match(name)]
        return (max(starts) - 1) * NS_PER_US if starts else -NO_CUT

    @cached_property
    def _step_starts(self) -> list[tuple[str, int]]:
        rows = self.markers[self.cpu_side[self.markers]]
        names = map(self.trace.labels.names.__getitem__, self.trace.label[rows].tolist())
        return list(zip(names, self.start(rows).tolist(), strict=True))

    def index_overflows(self) -> bool:
        """Whether pandas 3 refuses an event index in a column sized for the correlation ids."""
        trace, linked = self.trace, self.launch >= 0
        rows = np.concatenate((self.gpu[linked], self.launch[linked]))
        highest_id = int(trace.correlation.max(initial=0))
        highest_index = int(trace.index[rows].max(initial=0))
        return any(highest_id <= limit < highest_index for limit in _NARROW_LIMITS)


class Kept:
    """The rows of a table that survive a cut."""

    def __init__(self, table: LoadedRows, cut: int) -> None:
        self.table, self.trace, self.cut = table, table.trace, cut
        trace, gpu = table.trace, table.gpu
        #: For each row of the trace, whether it is the host's, and survives.
        self.is_host: Mask = table.cpu_side & (trace.ts <= cut)
        self.calls = self.on_host(table.calls)
        #: The correlation ids of the calls; and below, those of the GPU rows.
        self.call_ids = trace.correlation[self.calls]
        copies = np.ones(len(gpu), dtype=np.int64)
        if cut != NO_CUT:
            through_launch = tally(self.call_ids, trace.correlation[gpu])
            copies = np.where(table.follows_launch, through_launch, trace.ts[gpu] <= cut)
        kept = copies > 0
        self.gpu, self.launch = gpu[kept], table.launch[kept]
        #: Trimming joins GPU rows to calls, which repeats a row for each call with its id.
        self.copies = _narrow(copies[kept])
        self.gpu_ids = trace.correlation[self.gpu]
        #: For each call, how many GPU rows have its correlation id.
        self.answers = _narrow(tally(self.gpu_ids.repeat(self.copies), self.call_ids))
        #: For each GPU row, whether it is work, and not a wait or an annotation with a stream.
        self.is_work = table.test(self.gpu, lambda e: e.role in ("kernel", "copy", "device"))

    def host(self, test: Test) -> Ints:
        """The surviving host rows whose labels pass a test."""
        return rows_where(self.trace.mask(test) & self.is_host)

    def on_host(self, rows: Ints) -> Ints:
        """Those of the rows that are the host's, and survive."""
        return rows[self.is_host[rows]]
