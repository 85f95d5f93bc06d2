"""What each stream waited for: as the trace records it, or as its times show."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from trace_lint.rewrite.convert.consumers import OVERLAP, Consumers
from trace_lint.rewrite.convert.streams import NEVER, RELEASE, Streams
from trace_lint.rewrite.convert.threads import Threads
from trace_lint.rewrite.convert.timeline import RankTimeline
from trace_lint.toolkit.arrays import Ints, lookup, np, take

#: The arguments of a synchronisation record that name the event's stream and its recording call.
FIELDS = _STREAM, _RECORDED_BY = "wait_on_stream", "wait_on_cuda_event_record_corr_id"
#: A kernel that was late also waited for other work if that explains all but this share of it.
_UNEXPLAINED_SHARE = 0.2


class SyncRecords(NamedTuple):
    """Kineto's synchronisation records. Streams are numbers, and -1 is not known."""

    call: Ints
    stream: Ints
    #: For a wait on an event: the stream that it was recorded on, and when.
    event_stream: Ints
    event_time: Ints


class StreamWaits:
    """Work is given by its position in ``Streams``."""

    def __init__(self, timeline: RankTimeline, threads: Threads, streams: Streams) -> None:
        self.timeline, self.threads, self.streams = timeline, threads, streams
        self.trace = timeline.trace
        self.records = self._read_records()
        self._issued = [streams.issued[lane].tolist() for lane in streams.lanes]
        #: For each stream, the times of its waits and, after each, the last work of each other
        #: stream that it has waited for since its own last work.
        self._times: dict[int, list[int]] = defaultdict(list)
        self._awaited: dict[int, list[dict[int, int]]] = defaultdict(list)

    def add(self) -> None:
        streams, threads, records = self.streams, self.threads, self.records
        launch = threads.opened_by(streams.launch)
        self.timeline.follow(
            streams.activity, np.where(streams.after_launch, launch, threads.before(streams.launch))
        )
        usable = (records.call >= 0) & (records.stream >= 0) & (records.event_stream >= 0)
        recorded = SyncRecords(*(column[usable] for column in records))
        consumers = Consumers(self.timeline, streams, explained=recorded.call)
        by_user = np.isin(recorded.call, consumers.outside_calls)
        events = zip(recorded.event_stream[by_user], recorded.event_time[by_user], strict=True)
        awaited = {self._last_work(*event) for event in events}
        consumers.match(awaited)
        has_waited = self._replay(recorded, consumers.found)
        self._producers(np.setdiff1d(np.flatnonzero(streams.is_comm), has_waited))
        seen = [*awaited, *(position for _, _, position in consumers.found)]
        unseen = np.flatnonzero(streams.is_comm & ~consumers.shows_wait)
        self._earliest_consumers(np.setdiff1d(unseen, seen))
        self._held_up()

    def behind(self, stream: int, time: int) -> list[int]:
        """The work that must end before anything that is put on a stream at this time."""
        last = self._last_work(stream, time)
        return [*self._waited_for(stream, time).values(), *([last] if last >= 0 else [])]

    def _count(self, stream: int, time: int) -> int:
        """How much work had been issued to a stream. One that only waits has no lane."""
        return bisect_right(self._issued[stream], time) if 0 <= stream < len(self._issued) else 0

    def _last_work(self, stream: int, time: int) -> int:
        count = self._count(stream, time)
        return int(self.streams.lanes[stream][count - 1]) if count else -1

    def _waited_for(self, stream: int, time: int) -> dict[int, int]:
        waits = bisect_right(self._times[stream], time)
        if waits and self._count(stream, self._times[stream][waits - 1]) == self._count(
            stream, time
        ):
            return self._awaited[stream][waits - 1]
        return {}

    def _follow(self, later: Ints, earlier: Ints) -> None:
        self.timeline.follow(self.streams.activities(later), self.streams.activities(earlier))

    def _read_records(self) -> SyncRecords:
        trace, numbers = self.trace, dict(self.streams.numbers)

        def number(device: object, stream: object) -> int:
            is_known = type(stream) in (int, str) and stream not in (-1, 2**32 - 1)
            return numbers.setdefault((str(device), str(stream)), len(numbers)) if is_known else -1

        rows = trace.with_role("sync")
        found = []
        for row in rows.tolist():
            label, correlation = trace.label_of(row), trace.fields[_RECORDED_BY].get(row)
            is_id = type(correlation) is int and correlation != -1 and abs(correlation) < NEVER
            waiting = number(label.pid, label.stream)
            awaited = number(label.pid, trace.fields[_STREAM].get(row))
            found.append((waiting, awaited, correlation if is_id else NEVER))
        stream, event_stream, correlations = np.array(found, dtype=np.int64).reshape(-1, 3).T
        calls = trace.with_role("runtime")
        recorded_by = take(calls, lookup(trace.correlation[calls], correlations))
        event_stream = np.where(recorded_by < 0, -1, event_stream)
        return SyncRecords(trace.launch_of(rows), stream, event_stream, take(trace.ts, recorded_by))

    def _replay(self, recorded: SyncRecords, inferred: list[tuple[int, int, int]]) -> Ints:
        """Go through the waits in order of time. Returns the work that a sync record held back.

        A stream passes on what it has waited for, even if it runs nothing itself.
        """
        streams = self.streams
        columns = (self.trace.ts[recorded.call], *recorded[1:])
        waits = [(*wait, -1) for wait in zip(*(column.tolist() for column in columns), strict=True)]
        waits += [(time, stream, -1, -1, position) for time, stream, position in inferred]
        pairs, held_back = [], []
        for time, stream, event_stream, event_time, position in sorted(waits):
            earlier = [position] if position >= 0 else self.behind(event_stream, event_time)
            awaited = dict(self._waited_for(stream, time))
            for work in earlier:
                lane = int(streams.stream[work])
                awaited[lane] = max(work, awaited.get(lane, -1))
            self._times[stream].append(time)
            self._awaited[stream].append(awaited)
            count = self._count(stream, time)
            if earlier and stream < len(self._issued) and count < len(self._issued[stream]):
                later = streams.lanes[stream][count]
                pairs += [(later, work) for work in earlier]
                held_back += [later] if position < 0 else []
        self._follow(*np.array(pairs, dtype=np.int64).reshape(-1, 2).T)
        return np.array(held_back, dtype=np.int64)

    def _producers(self, collectives: Ints) -> None:
        """Order collectives after their inputs, where no sync record does.

        Each follows every stream's last kernel that was launched before it and ended before its
        start, and the collectives that such a stream has waited for since.
        """
        streams = self.streams
        issued, start = streams.issued[collectives], streams.start[collectives]
        for lane in streams.lanes:
            computing = lane[~streams.is_comm[lane]]
            self._follow(collectives, streams.last(computing, issued_by=issued, ended_by=start))
        pairs = [
            (later, work)
            for stream in [stream for stream, times in self._times.items() if times]
            for later, time in zip(collectives.tolist(), issued.tolist(), strict=True)
            for work in self._waited_for(stream, time - 1).values()
            if streams.end[work] <= streams.start[later] + OVERLAP
        ]
        self._follow(*np.array(pairs, dtype=np.int64).reshape(-1, 2).T)

    def _earliest_consumers(self, collectives: Ints) -> None:
        """For collectives whose waits the trace cannot show, as within a CUDA graph.

        Each precedes the first kernel that was launched after it and started after its end.
        """
        streams = self.streams
        issued, end = streams.issued[collectives], streams.end[collectives]
        for lane in streams.lanes:
            computing = lane[~streams.is_comm[lane]]
            self._follow(
                streams.first(computing, issued_from=issued, started_from=end), collectives
            )

    def _held_up(self) -> None:
        """Infer the remaining waits between streams from the times.

        Work is free to start once all that it is known to wait for has ended. If it starts much
        later, and right after work on another stream ends, then it waited for that work.
        """
        streams = self.streams
        by_end = np.argsort(streams.end, kind="stable")
        other = take(by_end, np.searchsorted(streams.end[by_end], streams.start, "right") - 1)
        released, free = take(streams.end, other, -NEVER), self.timeline.ready()[streams.activity]
        soon = np.maximum(RELEASE, (streams.start - free) * _UNEXPLAINED_SHARE)
        waited = (released > free + RELEASE) & (streams.start - released <= soon)
        self._follow(np.flatnonzero(waited), other[waited])
