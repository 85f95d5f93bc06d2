"""Turns a timeline into the nodes of a graph. Times are microseconds."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from trace_lint.model.labels import Label
from trace_lint.rewrite.convert.plan import Comm, Layout, pieces_of, ready_signal
from trace_lint.rewrite.convert.slots import NO_SLOT, ON_DEVICE, ON_HOST, ON_NETWORK, Slots
from trace_lint.rewrite.convert.timeline import HOST
from trace_lint.toolkit import operations
from trace_lint.toolkit.arrays import np, take

#: The names of the nodes that stand for no recorded slice.
BETWEEN_OPERATORS, DELAY, END = "[between operators]", "[delay]", "[end]"
#: A node that is ready more microseconds than this before its recorded start gets a delay node.
_LONGEST_LEAD = 20


class PlannedNode(msgspec.Struct, gc=False):
    #: A collective, the label of a recorded slice, or one of the names above.
    what: Comm | Label | str
    slot: int
    #: The positions of the nodes that it waits for.
    needs: list[int]
    #: Its recorded times, and how long it holds its slot.
    start: int
    end: int
    held: int
    rf_id: int = 0

    @property
    def duration(self) -> int:
        """A tool works out the length of a collective, so its node keeps the recorded one."""
        return self.held if self.slot in (ON_HOST, ON_DEVICE) else self.end - self.start


class _Span(NamedTuple):
    start: int
    end: int
    held: int

    def part(self, number: int, count: int) -> _Span:
        """One of ``count`` equal parts."""
        length = self.end - self.start
        start, end = (self.start + length * n // count for n in (number, number + 1))
        return _Span(start, end, self.held * (number + 1) // count - self.held * number // count)


def make_nodes(slots: Slots, layout: Layout) -> list[PlannedNode]:
    """Each node comes after those that it waits for."""
    nodes = _NodeMaker(slots, layout).make()
    return _by_recorded_end(nodes) if layout.one_slot_each else nodes


class _NodeMaker:
    def __init__(self, slots: Slots, layout: Layout) -> None:
        self.slots, self.layout = slots, layout
        self.nodes: list[PlannedNode] = []
        #: When each node ends in the capture, as far as the nodes before it explain that.
        self._finish: list[int] = []
        #: The latest collective, and the sends since then.
        self._in_turn: list[int] = []
        #: By group, what its latest collective waited for.
        self._last_needs: dict[str | None, list[int]] = {}

    def make(self) -> list[PlannedNode]:
        timeline, trace, layout = self.slots.timeline, self.slots.timeline.trace, self.layout
        # Times are rounded, and not durations, so that the errors do not add up along a thread.
        origin = timeline.start.min() if len(timeline) else 0
        starts, ends = ((t - origin + 500) // 1000 for t in (timeline.start, timeline.end))
        nothing = np.zeros(len(timeline), dtype=np.int64)
        overlapped = self.slots.overlapped() if layout.one_slot_each else nothing
        held = (ends - starts - (overlapped + 500) // 1000).clip(0)
        spans = list(map(_Span, starts.tolist(), ends.tolist(), held.tolist()))
        excused = self.slots.busy_while_due() if layout.delays_on_device else nothing
        excused_us = (excused // 1000).tolist()
        labels, on_host = take(trace.label, timeline.row).tolist(), timeline.kind == HOST
        what = {
            label: trace.labels[label] if label >= 0 else BETWEEN_OPERATORS for label in set(labels)
        }
        rf_ids = np.where(on_host, take(trace.rf_id, timeline.row), 0).tolist()
        slots = np.where(on_host, ON_HOST, ON_DEVICE).tolist()
        made: list[list[int]] = [[]] * len(timeline)
        for activity, awaited in timeline.ordered():
            span, slot, comms = spans[activity], slots[activity], timeline.comms.get(activity)
            needs = [node for earlier in awaited for node in made[earlier]]
            if comms:
                needs = self._in_order(comms[0], needs)
            ready = max(map(self._finish.__getitem__, needs)) if needs else 0
            begins = max(ready, min(ready + excused_us[activity], span.start))
            if (late := span.start - begins) > _LONGEST_LEAD:
                delay = _Span(begins, span.start, late)
                delayed = slot if layout.delays_on_device else ON_HOST
                needs = [*needs, self._add(DELAY, delayed, needs, delay, begins)]
                begins = span.start
            if comms:
                made[activity] = self._add_batch(comms, needs, span, begins)
            else:
                label, rf_id = what[labels[activity]], rf_ids[activity]
                made[activity] = [self._add(label, slot, needs, span, begins, rf_id)]
        loose = set(range(len(self.nodes))).difference(*(node.needs for node in self.nodes))
        last = int(ends.max(initial=0))
        self._add(END, ON_HOST, sorted(loose), _Span(last, last, 0), last)
        return self.nodes

    def _in_order(self, comm: Comm, needs: list[int]) -> list[int]:
        """What a collective must also wait for, to have the same place on every rank."""
        if comm.op in operations.P2P or comm.replayed:
            return needs
        # Without times, it would be ready when it was called: ahead of as many collectives as this
        # rank's device had yet to run. Waiting for what the last one waited for holds nothing up.
        if not (comm.origin.kernels or comm.origin.span):
            needs = [*needs, *self._last_needs.get(comm.group, ())]
        # A send leaves the slot by itself, but a collective keeps it until all members have come.
        return sorted({*needs, *(self._in_turn if self.layout.one_at_a_time else ())})

    def _add_batch(
        self, comms: list[Comm], needs: list[int], span: _Span, begins: int
    ) -> list[int]:
        """The nodes of the collectives that share a kernel."""
        instant = _Span(span.start, span.start, 0)
        signals = {
            comm: self._add_comm(ready_signal(comm), needs, instant, begins)
            for comm in comms
            if comm.ready_tag is not None
        }
        if self.layout.one_slot_each:
            sharing = sum(comm.op != "recv" or comm.replayed for comm in comms)
            span = span._replace(held=span.held // max(sharing, 1))
        return [
            self._add_pieces(c, [*needs, signals[c]] if c in signals else needs, span, begins)
            for c in comms
        ]

    def _add_pieces(self, comm: Comm, needs: list[int], span: _Span, begins: int) -> int:
        """The pieces follow one another and share the time. Returns the last."""
        pieces = pieces_of(comm)
        for number, piece in enumerate(pieces):
            part = span.part(number, len(pieces))
            needs = [self._add_comm(piece, needs, part, begins + part.start - span.start)]
        return needs[0]

    def _add_comm(self, comm: Comm, needs: list[int], span: _Span, begins: int) -> int:
        slot = ON_DEVICE if comm.replayed else NO_SLOT if comm.op == "recv" else ON_NETWORK
        needs = self._in_order(comm, needs)
        node = self._add(comm, slot, needs, span, begins, comm.rf_id or 0)
        if slot == ON_NETWORK and comm.op == "send":
            self._in_turn.append(node)
        elif slot == ON_NETWORK:
            self._in_turn, self._last_needs[comm.group] = [node], needs
        return node

    def _add(
        self,
        what: Comm | Label | str,
        slot: int,
        needs: list[int],
        span: _Span,
        begins: int,
        rf_id: int = 0,
    ) -> int:
        self.nodes.append(PlannedNode(what, slot, needs, *span, rf_id))
        self._finish.append(
            max(min(begins, span.start) + span.end - span.start, begins + span.held)
        )
        return len(self.nodes) - 1


def _by_recorded_end(nodes: list[PlannedNode]) -> list[PlannedNode]:
    """A slot takes the first node that is ready. In this order, no stream's backlog hogs it."""
    due: list[int] = []
    for node in nodes:
        due.append(max((node.end, *map(due.__getitem__, node.needs))))
    # A piece comes just before what needs it, so that a send which is ready goes first.
    needed_by = [due[-1]] * len(nodes)
    for position, node in reversed(list(enumerate(nodes))):
        if isinstance(node.what, Comm) and node.what.pieces > 1:
            due[position] = needed_by[position]
        for earlier in node.needs:
            needed_by[earlier] = min(needed_by[earlier], due[position])
    order = np.argsort(due, kind="stable")
    place = np.argsort(order).tolist()
    for node in nodes:
        node.needs = [place[earlier] for earlier in node.needs]
    return [nodes[position] for position in order.tolist()]


def critical_path(nodes: Sequence[PlannedNode]) -> int:
    ends: list[int] = []
    for node in nodes:
        ends.append(max(map(ends.__getitem__, node.needs), default=0) + node.duration)
    return max(ends)


def time_in_slots(nodes: Sequence[PlannedNode]) -> int:
    """When the last node ends, if each slot runs one at a time, the first that is ready first."""
    slots, needs = [node.slot for node in nodes], [node.needs for node in nodes]
    lacking = list(map(len, needs))
    dependants: list[list[int]] = [[] for _ in needs]
    ready: list[list[int]] = [[] for _ in range(NO_SLOT + 1)]
    for node, needed in enumerate(needs):
        for earlier in needed:
            dependants[earlier].append(node)
        if not needed:
            ready[slots[node]].append(node)
    running: list[tuple[int, int]] = []
    is_busy, now = [False] * len(ready), 0
    while True:
        for slot, waiting in enumerate(ready):
            while waiting and not is_busy[slot]:
                node = heapq.heappop(waiting)
                heapq.heappush(running, (now + nodes[node].held, node))
                is_busy[slot] = slot != NO_SLOT
        if not running:
            return now
        now, node = heapq.heappop(running)
        is_busy[slots[node]] = False
        for later in dependants[node]:
            lacking[later] -= 1
            if not lacking[later]:
                heapq.heappush(ready[slots[later]], later)
