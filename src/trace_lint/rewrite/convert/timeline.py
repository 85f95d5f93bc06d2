"""One rank's work as activities with recorded times, and what each of them waited for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from trace_lint.model.kineto import KinetoTrace
from trace_lint.rewrite.convert.plan import Comm
from trace_lint.toolkit.arrays import Ints, lookup, np

#: What an activity is: a stretch of a host thread, work on a stream, or a collective without any.
HOST, DEVICE, DETACHED = range(3)


class RankTimeline:
    """Columns with a row for each activity. Times are nanoseconds.

    ``issued`` is when the host asked for an activity or, for its own work, finished it. Nothing
    can wait for what was issued later, so that order is one in which the graph can run.
    """

    def __init__(self, trace: KinetoTrace) -> None:
        self.trace = trace
        #: ``row`` is the activity's slice in the trace, or -1.
        self.kind = self.row = self.start = self.end = self.issued = np.zeros(0, dtype=np.int64)
        #: The collectives that an activity stands for: several, if they share a kernel.
        self.comms: dict[int, list[Comm]] = {}
        self._edges: list[tuple[Ints, Ints]] = []

    def __len__(self) -> int:
        return len(self.kind)

    def add(self, kind: int, *, row: Ints, start: Ints, end: Ints, issued: Ints) -> Ints:
        """Add activities, and return their numbers."""
        numbers = np.arange(len(self), len(self) + len(row))
        self.kind = np.append(self.kind, np.full(len(row), kind))
        self.row, self.issued = np.append(self.row, row), np.append(self.issued, issued)
        self.start, self.end = np.append(self.start, start), np.append(self.end, end)
        return numbers

    def follow(self, later: Ints, earlier: Ints) -> None:
        """Make each activity wait for another. A pair with a -1 is passed over."""
        both = (later >= 0) & (earlier >= 0)
        self._edges.append((later[both], earlier[both]))

    def wait(self, waiting: Ints, awaited: Ints) -> None:
        """Like ``follow``, for host activities that were blocked.

        Their start moves to the end of what they awaited, so the wait is not also counted as work.
        """
        self.follow(waiting, awaited)
        waiting, awaited = self._edges[-1]
        np.maximum.at(self.start, waiting, np.minimum(self.end[awaited], self.end[waiting]))

    def rows_of(self, events: list[Any]) -> Ints:
        """The trace's rows for positions in ``traceEvents``; -1 for None."""
        known = [-1 if event is None else event for event in events]
        return lookup(self.trace.index, np.array(known, dtype=np.int64))

    def ready(self) -> Ints:
        """When the last of what each activity is known to wait for had ended."""
        ready = np.full(len(self), self.start.min(initial=2**62))
        for later, earlier in self._edges:
            in_order = self.issued[earlier] <= self.issued[later]
            np.maximum.at(ready, later[in_order], self.end[earlier[in_order]])
        return ready

    def ordered(self) -> Iterator[tuple[int, list[int]]]:
        """Each activity and those that it waits for, all of which come before it."""
        order = np.lexsort((np.where(self.kind == DEVICE, self.start, 0), self.kind, self.issued))
        place = np.argsort(order)
        later, earlier = (place[np.concatenate(side)] for side in zip(*self._edges, strict=True))
        # Clocks that disagree can suggest a wait for something later, which would close a cycle.
        pairs = np.unique((later * len(self) + earlier)[earlier < later])
        later, earlier = np.divmod(pairs, max(len(self), 1))
        bounds = np.searchsorted(later, np.arange(len(self) + 1)).tolist()
        needs = order[earlier].tolist()
        for position, activity in enumerate(order.tolist()):
            yield activity, needs[bounds[position] : bounds[position + 1]]
