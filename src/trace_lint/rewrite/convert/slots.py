"""Fits a rank's work to a tool with one slot each for the host, the device and the network."""

from __future__ import annotations

from trace_lint.rewrite.convert.streams import Streams
from trace_lint.rewrite.convert.threads import Threads
from trace_lint.rewrite.convert.timeline import DETACHED, HOST, RankTimeline
from trace_lint.toolkit.arrays import Ints, Mask, np, rows_by_kind
from trace_lint.toolkit.intervals import Intervals

#: A receive takes no slot.
ON_HOST, ON_DEVICE, ON_NETWORK, NO_SLOT = range(4)


class Slots:
    """Arrays have a row for each of the timeline's activities. Times are nanoseconds."""

    def __init__(self, timeline: RankTimeline, threads: Threads, streams: Streams) -> None:
        self.timeline, self.threads, self.streams = timeline, threads, streams
        self.slot = np.where(timeline.kind == HOST, ON_HOST, ON_DEVICE)
        for activity, comms in timeline.comms.items():
            if not all(comm.replayed for comm in comms):
                only_receives = all(comm.op == "recv" for comm in comms)
                self.slot[activity] = NO_SLOT if only_receives else ON_NETWORK
        self._is_unawaited = self._of_stretches(threads.unawaited)

    def _of_stretches(self, chosen: Mask) -> Mask:
        return np.append(chosen, np.zeros(len(self.timeline) - len(chosen), dtype=bool))

    def overlapped(self) -> Ints:
        """How much of each activity's time is given to another one in its slot.

        The thread or stream with the most activities keeps all its time, and each further one the
        time that is left. A pause gives way to any work, and work in the background that nothing
        waited for takes no time at all.
        """
        timeline, threads, streams = self.timeline, self.threads, self.streams
        lane = np.zeros(len(timeline), dtype=np.int64)
        lane[threads.stretches], lane[streams.activity] = threads.track, streams.stream
        lane[timeline.kind == DETACHED] = len(streams.lanes)
        is_pause = self._of_stretches(threads.pauses)
        lost = (timeline.end - timeline.start) * self._is_unawaited
        for slot in (ON_HOST, ON_DEVICE, ON_NETWORK):
            taken = Intervals(*np.zeros((2, 0), dtype=np.int64))
            for tier in (~is_pause, is_pause):
                members = np.flatnonzero((self.slot == slot) & tier & ~self._is_unawaited)
                members = members[np.argsort(timeline.start[members], kind="stable")]
                for rows in sorted(filter(len, rows_by_kind(lane[members])), key=len, reverse=True):
                    work = members[rows]
                    start, end = timeline.start[work], timeline.end[work]
                    # Collectives on worker threads overlap one another too.
                    alone_from = np.append(start[0], np.maximum.accumulate(end)[:-1]).clip(
                        start, end
                    )
                    lost[work] = alone_from - start + taken.within(alone_from, end)
                    taken |= Intervals.union_of(start, end)
        return lost

    def busy_while_due(self) -> Ints:
        """How much of each activity's late start passed before its slot last fell idle.

        A delay node for that time would hold up the work that filled it.
        """
        timeline = self.timeline
        idle = np.zeros(len(timeline), dtype=np.int64)
        for slot, delayed in ((ON_HOST, self.slot == ON_HOST), (ON_DEVICE, self.slot != ON_HOST)):
            work = np.flatnonzero((self.slot == slot) & ~self._is_unawaited)
            busy = Intervals.union_of(timeline.start[work], timeline.end[work])
            start = timeline.start[delayed]
            busy_until = np.append(timeline.start.min(initial=2**62), busy.ends)
            idle[delayed] = (start - busy_until[np.searchsorted(busy.starts, start)]).clip(0)
        idle[self._is_unawaited] = 0
        late: Ints = (timeline.start - timeline.ready() - idle).clip(0)
        return late
