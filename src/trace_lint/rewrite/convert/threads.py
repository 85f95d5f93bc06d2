"""The host's threads, each cut into stretches that follow one another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trace_lint.model.kineto import DEVICE_ROLES, KinetoTrace
from trace_lint.model.labels import Label
from trace_lint.rewrite.convert.plan import Comm
from trace_lint.rewrite.convert.streams import SLOW_CALL
from trace_lint.rewrite.convert.timeline import DETACHED, HOST, RankTimeline
from trace_lint.toolkit import devices, operations
from trace_lint.toolkit.arrays import Ints, Mask, lookup, np, rows_by_kind, take
from trace_lint.toolkit.intervals import Intervals

#: A gap of fewer nanoseconds than this is added to the operator before it, and gets no node of
#: its own. That halves the number of nodes.
_SHORTEST_GAP = 50_000
#: A pause of fewer nanoseconds is taken for Python overhead, because it is too brief for another
#: thread to take over and hand back.
_SHORTEST_HAND_OVER = 200_000


def is_sync(label: Label) -> bool:
    table = devices.table()
    tests = (
        table.is_device_sync,
        table.is_implicit_sync,
        table.is_stream_sync,
        table.is_event_sync,
    )
    return label.role == "runtime" and any(test(label.name) for test in tests)


def _is_operator(label: Label) -> bool:
    """Labels such as ``gloo:send`` are excluded: they span the collective, past its call."""
    is_span = devices.table().runs_on_threads(operations.backend_of(label.name))
    return label.role in ("op", "annotation") and not is_span


def _computes(label: Label) -> bool:
    return label.role == "runtime" or label.name.startswith("aten::")


def _is_about_waiting(label: Label) -> bool:
    is_call = operations.call_role(label.name) is not None
    return label.role == "annotation" or is_call or "wait" in label.name.lower()


def _host_rows(trace: KinetoTrace, comms: Sequence[Comm]) -> Ints:
    """Operators and launches, and the synchronisations of the threads that have any."""
    launches = trace.launch_of(trace.with_role(*DEVICE_ROLES))
    rows = np.union1d(trace.rows(_is_operator), launches[launches >= 0])
    syncs = trace.rows(is_sync)
    rows = np.union1d(rows, syncs[np.isin(trace.track_of(syncs), trace.track_of(rows))])
    # What a worker thread does within a collective is part of that collective's time.
    spans: dict[int, list[tuple[int, int]]] = {}
    for origin in (comm.origin for comm in comms):
        if origin.worker is not None and origin.span:
            spans.setdefault(origin.worker, []).append(origin.span)
    tids = trace.per_label(lambda label: label.tid, object)
    for worker, worker_spans in spans.items():
        running, times = Intervals.union_of(*np.array(worker_spans).T), trace.ts[rows]
        within = running.before(times + 1) > running.before(times)
        rows = rows[~(within & (tids == worker)[trace.label[rows]])]
    return trace.sane(rows)


def _in_background(timeline: RankTimeline, comms: Sequence[Comm], tracks: Ints) -> Mask:
    """Whether each thread has no step, launch or collective, while another thread has."""
    trace = timeline.trace
    steps = trace.rows(lambda e: _is_operator(e) and operations.step_number(e.name) is not None)
    calls = timeline.rows_of([comm.origin.call for comm in comms])
    rows = np.concatenate((steps, calls, trace.launches.launch))
    in_front = np.isin(tracks, trace.track_of(rows[rows >= 0]))
    background: Mask = ~in_front & in_front.any()
    return background


def _cuts(
    rows: list[int], starts: list[int], ends: list[int], slow_calls: set[int]
) -> Iterator[tuple[int, int, bool]]:
    """Cut a thread's nested slices into stretches that do not overlap.

    Each cut gives the start of a stretch, the row of its innermost slice or -1, and whether that
    slice resumes there after a child has ended. The last cut is the thread's end. A slow call's
    stretch ends with the call, as its kernel may follow it.
    """
    stack: list[tuple[int, int]] = []
    last = max(ends)
    for row, start, end in zip([*rows, -1], [*starts, last], [*ends, last], strict=True):
        while stack and stack[-1][1] <= start:
            inner, closed = stack.pop()
            outer, until = stack[-1] if stack else (-1, start)
            if min(until, start) - closed >= (1 if inner in slow_calls else _SHORTEST_GAP):
                yield closed, outer, True
        yield start, row, False
        stack.append((row, min(end, stack[-1][1]) if stack else end))


class Threads:
    def __init__(self, timeline: RankTimeline, comms: Sequence[Comm]) -> None:
        self.timeline, trace = timeline, timeline.trace
        rows = _host_rows(trace, comms)
        rows = rows[np.lexsort((-trace.dur[rows], trace.ts[rows]))]
        tracks, track = np.unique(trace.track_of(rows), return_inverse=True)
        cuts = [self._cut(rows[on_track]) for on_track in rows_by_kind(track, len(tracks))]
        start, row, resumes, end = np.concatenate([np.zeros((0, 4), np.int64), *cuts]).T
        #: The stretches are the timeline's first activities, thread after thread.
        self.stretches = timeline.add(HOST, row=row, start=start, end=end, issued=end)
        self.track = np.repeat(tracks, [len(thread) for thread in cuts])
        self._opens = np.diff(self.track, prepend=-1) != 0
        self._start, self._end, self._begins = start, end, np.where(resumes, -1, row)
        timeline.follow(self.stretches, np.where(self._opens, -1, self.stretches - 1))

        label = take(trace.label, row)
        may_idle = (resumes > 0) | take(trace.per_label(_is_about_waiting), label, True)
        #: Whether the thread may have been blocked, as no operator is known to have computed.
        self._may_wait: Mask = may_idle & ~take(trace.per_label(_computes), label, False)
        #: Whether it may have waited for another thread.
        self.pauses: Mask = self._may_wait & (end - start >= _SHORTEST_HAND_OVER)
        #: Whether its thread only works beside the job's steps, as one that pins memory does.
        self._is_background = _in_background(timeline, comms, self.track)
        #: The stretches of such threads that no other thread is known to have waited for.
        self.unawaited: Mask = self._is_background.copy()

    def _cut(self, rows: Ints) -> Ints:
        trace = self.timeline.trace
        ends = trace.ts[rows] + trace.dur[rows].clip(0)
        slow = np.intersect1d(rows[trace.dur[rows] >= SLOW_CALL], trace.with_role("runtime"))
        found = _cuts(rows.tolist(), trace.ts[rows].tolist(), ends.tolist(), set(slow.tolist()))
        cuts = np.array(list(found), dtype=np.int64)
        return np.column_stack((cuts[:-1], cuts[1:, 0]))

    def opened_by(self, rows: Ints) -> Ints:
        """The stretch with which each slice begins, or -1."""
        return np.where(rows < 0, -1, lookup(self._begins, rows))

    def before(self, rows: Ints) -> Ints:
        """The stretch that ends where each slice begins, or -1."""
        stretch = self.opened_by(rows)
        return np.where(take(self._opens, stretch, True), -1, stretch - 1)

    def _running(self, rows: Ints, times: Ints) -> Ints:
        """On each row's thread, the first stretch that ends at this time or later; or -1."""
        found = np.full(len(rows), -1, dtype=np.int64)
        tracks = np.where(rows < 0, -1, self.timeline.trace.track_of(rows))
        for track in np.intersect1d(tracks, self.track).tolist():
            stretches, here = np.flatnonzero(self.track == track), tracks == track
            found[here] = np.append(stretches, -1)[
                np.searchsorted(self._end[stretches], times[here])
            ]
        return found

    def hand_over(self) -> None:
        """Infer the waits between host threads, which the trace does not record.

        A thread's first stretch follows the work that ended last before it. A long pause waits
        for the work that ended last during it. So the autograd thread follows the forward pass,
        and the optimizer follows the autograd thread. Work in the background was waited for only
        if the pause ended right after it.
        """
        timeline, end, pauses = self.timeline, self.timeline.end, self.pauses
        on_workers = (timeline.kind == DETACHED) & (end > timeline.start)
        busy = np.append(np.flatnonzero(~pauses), np.flatnonzero(on_workers))
        busy = busy[np.argsort(end[busy], kind="stable")]
        first, paused = np.flatnonzero(self._opens), np.flatnonzero(pauses)

        in_background = np.isin(busy, np.flatnonzero(self._is_background))

        def last_before(times: Ints) -> Ints:
            of_any, in_front = (
                take(work, np.searchsorted(end[work], times) - 1)
                for work in (busy, busy[~in_background])
            )
            return np.where(times - end[of_any] <= _SHORTEST_HAND_OVER, of_any, in_front)

        timeline.follow(first, last_before(self._start[first]))
        other = last_before(self._end[paused])
        meanwhile = (other >= 0) & (end[other] > self._start[paused])
        timeline.wait(paused[meanwhile], other[meanwhile])
        # What was waited for is all that its thread had done since its last pause.
        spell = np.cumsum(self._opens | pauses)
        awaited = other[meanwhile & ~self._is_background[paused] & (other < len(spell))]
        self.unawaited &= ~np.isin(spell, spell[awaited])

    def add_detached(self, comms: Sequence[Comm]) -> None:
        """Add the collectives that have no kernel: each between its call and its consumers."""
        if not comms:
            return
        timeline, trace = self.timeline, self.timeline.trace
        origins = [comm.origin for comm in comms]
        calls = timeline.rows_of([o.after if o.call is None else o.call for o in origins])
        called = take(trace.ts, calls, trace.summary.start or 0)
        called += take(trace.dur, calls, 0).clip(0) * [o.call is None for o in origins]
        spans = [o.span or (ts, ts) for o, ts in zip(origins, called.tolist(), strict=True)]
        start, end = np.array(spans, dtype=np.int64).T
        added = timeline.add(DETACHED, row=calls, start=start, end=end, issued=called)
        timeline.comms.update(
            (activity, [comm]) for activity, comm in zip(added.tolist(), comms, strict=True)
        )
        timeline.follow(added, self.before(calls))
        timeline.follow(added, take(added, _queued_behind(comms)))

        # No wait is recorded, but whatever reads the result starts after the collective's end.
        timed = np.array([origin.span is not None for origin in origins])
        added, running = added[timed], self._running(calls[timed], end[timed])
        blocked = take(self._may_wait, running, False)
        timeline.wait(running[blocked], added[blocked])
        is_last = np.append(self._opens[1:], True)
        timeline.follow(np.where(take(is_last, running, True) | blocked, -1, running + 1), added)


def _queued_behind(comms: Sequence[Comm]) -> Ints:
    """For each collective, the position of the one that it must follow, or -1.

    The collectives of one worker thread form a queue, and so do those of one group that have no
    recorded times.
    """
    latest: dict[int | str | None, int] = {}
    found = []
    for position, comm in enumerate(comms):
        is_queued = comm.origin.worker is not None or comm.origin.span is None
        queue = comm.group if comm.origin.worker is None else comm.origin.worker
        found.append(latest.get(queue, -1) if is_queued else -1)
        # A receive may have been posted ahead of the send that its peer waits for.
        if is_queued and comm.op != "recv":
            latest[queue] = position
    return np.array(found, dtype=np.int64)
