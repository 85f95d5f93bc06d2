"""The device's streams: their kernels and copies in order, and the launch of each."""

from __future__ import annotations

from collections.abc import Sequence

from trace_lint.model.kineto import DEVICE_ROLES
from trace_lint.model.labels import Label
from trace_lint.rewrite.convert.plan import Comm
from trace_lint.rewrite.convert.timeline import DEVICE, RankTimeline
from trace_lint.toolkit.arrays import Ints, Mask, lookup, np, rows_by_kind, take

#: Later than any time in a trace.
NEVER = 2**62
#: A runtime call that lasts this many nanoseconds did more than queue work, which takes about ten
#: microseconds.
SLOW_CALL = 50_000
#: The host can seem to wake this long before a kernel ends, as the two clocks differ a little.
CLOCK_SLACK = 10_000
#: What was held up by other work goes on within this long of its end.
RELEASE = 25_000


class Streams:
    """Arrays have a row for each kernel or copy, stream after stream, and then by time."""

    def __init__(self, timeline: RankTimeline, comms: Sequence[Comm]) -> None:
        trace = self._trace = timeline.trace
        #: A number for each device and stream.
        self.numbers: dict[tuple[str, str], int] = {}
        by_kernels: dict[tuple[int, ...], list[Comm]] = {}
        for comm in comms:
            by_kernels.setdefault(comm.origin.kernels, []).append(comm)
        rows, ends, heads = _joined(timeline, list(by_kernels))
        stream = trace.per_label(self._number, np.int64)[trace.label[rows]]
        order = np.lexsort((trace.ts[rows], stream))
        self.row, self.stream = rows[order], stream[order]
        self.start, self.end = trace.ts[self.row], ends[order]
        self.launch = trace.launch_of(self.row)
        self.issued = take(trace.ts, self.launch, NEVER)
        lasted = take(trace.dur, self.launch, 0)
        #: Whether its launch was slow and returned before it started, so that it waited for that.
        self.after_launch: Mask = (lasted >= SLOW_CALL) & (
            self.issued + lasted <= self.start + CLOCK_SLACK
        )
        self.issued += lasted * self.after_launch
        self.issued[np.isin(self.row, trace.launched_before_window)] = -NEVER
        positions = lookup(self.row, heads)
        # A collective whose launch was not recorded was issued by the end of its call.
        calls = timeline.rows_of([served[-1].origin.call for served in by_kernels.values()])
        unlaunched = (self.launch[positions] < 0) & (calls >= 0)
        self.issued[positions[unlaunched]] = trace.end(calls[unlaunched]) - 1
        #: The positions of each stream's work.
        self.lanes = rows_by_kind(self.stream, len(self.numbers))
        for lane in filter(len, self.lanes):
            self._put_in_order(lane)
        self.activity = timeline.add(
            DEVICE, row=self.row, start=self.start, end=self.end, issued=self.issued
        )
        self.previous = np.where(
            np.diff(self.stream, prepend=-1) == 0, np.arange(len(rows)) - 1, -1
        )
        timeline.follow(self.activity, self.activities(self.previous))
        self.is_comm: Mask = np.isin(np.arange(len(rows)), positions)
        served = zip(self.activity[positions].tolist(), by_kernels.values(), strict=True)
        timeline.comms.update(served)
        #: The thread that launched each, or -1.
        self.thread = np.where(self.launch < 0, -1, trace.track_of(self.launch))
        computing = (self.end - self.start) * ~self.is_comm
        #: The stream that computed for longest.
        self.main = int(np.bincount(self.stream, computing, minlength=1).argmax())

    def _number(self, label: Label) -> int:
        if label.role not in DEVICE_ROLES:
            return -1
        stream = label.tid if label.stream is None else label.stream
        return self.numbers.setdefault((str(label.pid), str(stream)), len(self.numbers))

    def _put_in_order(self, lane: Ints) -> None:
        # A stream runs one kernel at a time, so one that overlaps the last starts at its end.
        self.end[lane] = np.maximum.accumulate(self.end[lane])
        self.start[lane[1:]] = np.maximum(self.start[lane[1:]], self.end[lane[:-1]])
        # A kernel without a launch was issued no later than its own start, or the next launch.
        unknown = self.issued[lane] == NEVER
        issued = np.where(unknown, self.start[lane], self.issued[lane])
        at_latest = np.minimum.accumulate(issued[::-1])[::-1]
        self.issued[lane] = np.maximum.accumulate(np.where(unknown, at_latest, issued))

    def activities(self, positions: Ints) -> Ints:
        found: Ints = take(self.activity, positions)
        return found

    def last(self, lane: Ints, *, issued_by: Ints, ended_by: Ints | None = None) -> Ints:
        """The last of a stream's work that was issued, and had ended, by these times; or -1."""
        count = np.searchsorted(self.issued[lane], issued_by, side="right")
        if ended_by is not None:
            count = np.minimum(count, np.searchsorted(self.end[lane], ended_by, side="right"))
        found: Ints = take(lane, count - 1)
        return found

    def first(self, lane: Ints, *, issued_from: Ints, started_from: Ints | None = None) -> Ints:
        """The first of a stream's work that was issued, and started, no sooner; or -1."""
        skipped = np.searchsorted(self.issued[lane], issued_from)
        if started_from is not None:
            skipped = np.maximum(skipped, np.searchsorted(self.start[lane], started_from))
        return np.append(lane, -1)[skipped]

    def launched_around(self, rows: Ints) -> tuple[Ints, Ints]:
        """The computations that each host row's thread launched last before it and next; or -1."""
        before, after = np.full((2, len(rows)), -1, dtype=np.int64)
        threads = self._trace.track_of(rows)
        for thread in np.unique(threads).tolist():
            work = np.flatnonzero((self.thread == thread) & ~self.is_comm)
            launched = self._trace.ts[self.launch[work]]
            order, here = np.argsort(launched, kind="stable"), threads == thread
            count = np.searchsorted(launched[order], self._trace.ts[rows[here]])
            work = np.append(work[order], -1)
            before[here], after[here] = work[count - 1], work[count]
        return before, after


def _joined(timeline: RankTimeline, kernels: list[tuple[int, ...]]) -> tuple[Ints, Ints, Ints]:
    """The device's rows and their ends, with each collective's kernels joined to its first.

    The third array has that first row for each collective.
    """
    trace = timeline.trace
    every = timeline.rows_of([event for events in kernels for event in events])
    counts = np.array([len(events) for events in kernels], dtype=np.int64)
    heads = every[np.cumsum(counts) - counts]
    ends = trace.ts + trace.dur.clip(0)
    np.maximum.at(ends, np.repeat(heads, counts), ends[every])
    rows = np.union1d(np.setdiff1d(trace.sane(trace.with_role(*DEVICE_ROLES)), every), heads)
    return rows, ends[rows], heads
