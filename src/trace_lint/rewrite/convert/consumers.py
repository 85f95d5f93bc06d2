"""Matches a rank's waits with the collectives that they were for, where no sync record says it.

``work.wait()`` makes the current stream wait for an event at the collective's end. The trace has
the runtime call, and around it a ``wait`` record, unless the wait was on a future, as DDP's are.
Only newer torch gives that record the collective's sequence number.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from trace_lint.model.kineto import KinetoTrace
from trace_lint.model.labels import Label
from trace_lint.rewrite.convert.streams import NEVER, Streams
from trace_lint.rewrite.convert.timeline import RankTimeline
from trace_lint.toolkit import devices, operations
from trace_lint.toolkit.arrays import Ints, Mask, np, take

#: Work that follows other work on the same device can seem to start this long before its end.
OVERLAP = 2_000
#: A wait is matched among this many of the oldest and of the newest collectives that are still
#: open. The bound keeps the search linear.
_CONSIDERED = 32
_BACKWARD_NODE = "autograd::engine::evaluate_function"
_REDUCTIONS = ("all_reduce", "reduce_scatter")


class _Work(NamedTuple):
    """A collective on a stream other than the main one."""

    issued: int
    #: Its position among the streams' work.
    position: int
    stream: int
    start: int
    end: int
    op: str
    group: str | None
    #: The row of the backward node that called it, or -1.
    node: int

    @property
    def reduces_gradients(self) -> bool:
        return self.node >= 0 and self.op in _REDUCTIONS


class _Wait(NamedTuple):
    time: int
    #: The stream that is taken to be current, and when its next computation started.
    stream: int
    deadline: int
    #: When that computation could have started, had it waited for no other stream.
    free: int
    #: The collective that its thread called just before, with no launch in between; or -1.
    follows: int
    node: int
    is_recorded: bool
    group: str | None
    seq: int | None


class Consumers:
    """``found`` has the time of each wait, its stream, and the position of its collective."""

    def __init__(self, timeline: RankTimeline, streams: Streams, explained: Ints) -> None:
        """``explained`` are the runtime calls for which a sync record names the event."""
        self.timeline, self.streams, self.trace = timeline, streams, timeline.trace
        self.found: list[tuple[int, int, int]] = []
        trace = self.trace
        self._nodes = trace.rows(lambda e: e.role == "op" and e.name.startswith(_BACKWARD_NODE))
        self._positions = np.flatnonzero(streams.is_comm)
        activities = streams.activity[self._positions].tolist()
        self._served = [timeline.comms[activity] for activity in activities]
        self._calls = timeline.rows_of([served[0].origin.call for served in self._served])
        launches = streams.launch[self._positions]
        is_direct = ~np.isin(launches, trace.runtime_calls(operations.is_graph_launch))
        stream_waits = trace.runtime_calls(devices.table().is_stream_wait)
        #: For each of the streams' work, whether it is a collective whose wait would be recorded.
        self.shows_wait: Mask = np.zeros(len(streams.row), dtype=bool)
        self.shows_wait[self._positions] = (self._calls >= 0) & is_direct & (len(stream_waits) > 0)
        self._works = self._read_works()
        #: The runtime calls that are no part of a collective's own call.
        self.outside_calls = stream_waits[~self._within_calls(stream_waits)]
        self._waits = self._read_waits(explained)
        #: The collectives that the main stream has waited for, and those that another one has.
        self._done: set[int] = set()
        self._relayed: set[int] = set()

    def match(self, awaited: set[int]) -> None:
        """Fill ``found``, going from the surest evidence to the least.

        ``awaited`` are the collectives whose waits sync records give.
        """
        self._done |= awaited
        unnumbered = self._match_by_number()
        self._match_in_order([wait for wait in unnumbered if wait.is_recorded], are_all=False)
        self._match_in_order([wait for wait in unnumbered if not wait.is_recorded], are_all=True)

    def _read_works(self) -> dict[int, _Work]:
        streams, positions = self.streams, self._positions
        columns = (streams.issued, np.arange(len(streams.row)), streams.stream, streams.start)
        rows = np.column_stack([column[positions] for column in (*columns, streams.end)]).tolist()
        nodes = _enclosing(self.trace, self._calls, self._nodes).tolist()
        works = (
            _Work._make((*row, served[0].op, served[0].origin.group, node))
            for row, served, node in zip(rows, self._served, nodes, strict=True)
        )
        # What runs on the main stream needs no wait.
        needs_wait = streams.is_comm & ((streams.stream != streams.main) | streams.is_comm.all())
        return {work.position: work for work in sorted(works) if needs_wait[work.position]}

    def _within_calls(self, rows: Ints) -> Mask:
        """A collective's call has waits of its own, which order it after its input."""
        trace = self.trace
        made = [comm.origin.call for comms in self.timeline.comms.values() for comm in comms]
        calls = self.timeline.rows_of(made)
        batches = trace.rows(_is_batch)
        return _enclosing(trace, rows, np.append(calls[calls >= 0], batches)) >= 0

    def _read_waits(self, explained: Ints) -> list[_Wait]:
        trace, streams = self.trace, self.streams
        named = trace.rows(lambda e: e.role == "op" and e.collective == "wait")
        bare = self.outside_calls[_enclosing(trace, self.outside_calls, named) < 0]
        rows = np.setdiff1d(np.append(named, bare), explained)
        rows = trace.by_start(np.setdiff1d(rows, _enclosing(trace, explained, named)))
        # Older torch writes the record without a name.
        records = trace.rows(lambda e: e.role == "op" and e.name == operations.RECORD_PARAM_COMMS)
        is_recorded = _enclosing(trace, rows, records) >= 0

        before, after = streams.launched_around(rows)
        latest_call = _latest(trace, rows, self._calls)
        follows = take(self._positions, latest_call)
        is_direct = take(streams.issued, follows, -NEVER) > take(streams.issued, before, -NEVER)
        follows = np.where(is_direct, follows, -1)
        # A blocking call waits on the stream that made its input, as FSDP's do on a side stream.
        made_input = take(streams.stream, before, streams.main)
        is_aside = is_direct & is_recorded & (made_input != streams.main)
        stream = np.where(is_aside | (after < 0), made_input, take(streams.stream, after))
        consumer = np.full(len(rows), -1, dtype=np.int64)
        for number, lane in enumerate(streams.lanes):
            here = stream == number
            consumer[here] = streams.first(
                lane[~streams.is_comm[lane]], issued_from=trace.ts[rows[here]]
            )
        free = take(self.timeline.ready(), streams.activities(consumer), NEVER)
        columns = (
            trace.ts[rows], stream, take(streams.start, consumer, NEVER), free, follows,
            _enclosing(trace, rows, self._nodes), is_recorded,
        )  # fmt: skip
        stated = (trace.comm_args.get(row) for row in rows.tolist())
        return [
            _Wait._make((*values, args and args.group_name, args and args.seq))
            for args, *values in zip(stated, *(column.tolist() for column in columns), strict=True)
        ]

    def _match_by_number(self) -> list[_Wait]:
        """Match the waits that give a sequence number, and return the rest."""
        numbered: dict[tuple[str | None, int], list[_Work]] = defaultdict(list)
        for position, served in zip(self._positions.tolist(), self._served, strict=True):
            for origin in (comm.origin for comm in served):
                if origin.seq is not None and position in self._works:
                    for group in {origin.group, None}:
                        numbered[group, origin.seq].append(self._works[position])
        rest = []
        for wait in self._waits:
            alike = [] if wait.seq is None else numbered.get((wait.group, wait.seq), [])
            # Sends and receives are counted apart from collectives, so a number can recur.
            issued = sorted(work for work in alike if work.issued <= wait.time)
            if not issued:
                rest.append(wait)
                continue
            still_open = [work for work in issued if work.position not in self._done] or issued[-1:]
            if possible := [work for work in still_open if _is_possible(wait, work)]:
                self._settle(wait, min(possible, key=lambda work: self._doubt(wait, work)))
        return rest

    def _match_in_order(self, waits: Sequence[_Wait], are_all: bool) -> None:
        """Give each wait one of the open collectives. ``are_all``: no other waits are left."""
        works = [work for work in self._works.values() if work.position not in self._done]
        for period, called in self._between_syncs(waits, works):
            # With more collectives than waits, the oldest were awaited with a later one, or never.
            surplus = sum(work.issued <= period[-1].time for work in called) - len(period)
            to_come, still_open = called[::-1], dict[int, _Work]()
            for wait in period:
                while to_come and to_come[-1].issued <= wait.time:
                    work = to_come.pop()
                    still_open[work.position] = work
                if not (candidates := self._candidates(wait, still_open)):
                    surplus += 1
                    continue
                best = candidates[0]
                spare = [work for work in candidates if work.stream == best.stream]
                has_evidence = _held_up(wait, best) or best.position == wait.follows
                if best.reduces_gradients and best.op == "reduce_scatter" and not wait.is_recorded:
                    # FSDP waits once, after the backward pass, for the stream that runs them all.
                    chosen = spare
                else:
                    chosen = (
                        spare[: 1 + max(surplus, 0)] if are_all and not has_evidence else [best]
                    )
                surplus -= len(chosen) - 1
                for work in chosen:
                    self._settle(wait, work)
                    if work.position in self._done:
                        del still_open[work.position]

    def _between_syncs(
        self, waits: Sequence[_Wait], works: Sequence[_Work]
    ) -> Iterator[tuple[list[_Wait], list[_Work]]]:
        """A device sync ends all that is open, so each period between two is matched alone."""
        syncs = self.trace.runtime_calls(devices.table().is_device_sync)
        times = sorted(self.trace.ts[syncs].tolist())
        periods: dict[int, tuple[list[_Wait], list[_Work]]] = defaultdict(lambda: ([], []))
        for wait in waits:
            periods[bisect_left(times, wait.time)][0].append(wait)
        for work in works:
            periods[bisect_left(times, work.issued)][1].append(work)
        return (period for period in periods.values() if period[0])

    def _candidates(self, wait: _Wait, still_open: dict[int, _Work]) -> list[_Work]:
        """The collectives that a wait may be for, the likeliest first."""
        oldest_and_newest = {
            *islice(still_open.values(), _CONSIDERED),
            *islice(reversed(still_open.values()), _CONSIDERED),
        }
        # Autograd has waits between streams of its own, and gradients are awaited after it ends.
        is_autograds = wait.node >= 0 and not wait.is_recorded
        possible = [
            work
            for work in oldest_and_newest
            if _is_possible(wait, work)
            and (wait.group is None or work.group in (None, wait.group))
            and (wait.stream == self.streams.main or work.position not in self._relayed)
            and (_held_up(wait, work) or not (is_autograds and work.reduces_gradients))
        ]
        oldest = min(possible, default=None)
        return sorted(possible, key=lambda work: self._doubt(wait, work, oldest))

    def _doubt(self, wait: _Wait, work: _Work, oldest: _Work | None = None) -> tuple[int, ...]:
        """Sorts the collectives that a wait may be for. Each line outweighs those below it."""
        # After a run of like calls, as in prefetching, the wait is for the first and not the last.
        is_one_of_a_run = oldest is not None and (oldest.op, oldest.group) == (work.op, work.group)
        return (
            -work.end if _held_up(wait, work) else NEVER,
            not (wait.node >= 0 and wait.node == work.node),
            wait.is_recorded and work.reduces_gradients,
            is_one_of_a_run or work.position != wait.follows,
            work.issued,
        )

    def _settle(self, wait: _Wait, work: _Work) -> None:
        self.found.append((wait.time, wait.stream, work.position))
        (self._done if wait.stream == self.streams.main else self._relayed).add(work.position)


def _is_possible(wait: _Wait, work: _Work) -> bool:
    """Whether the stream's next computation started only after the collective's end."""
    return work.end <= wait.deadline + OVERLAP


def _held_up(wait: _Wait, work: _Work) -> bool:
    """Whether that computation was ready, and yet started only after the collective's end."""
    return wait.free < work.end <= wait.deadline + OVERLAP


def _is_batch(label: Label) -> bool:
    on_host = label.role in ("op", "annotation")
    return on_host and bool(operations.backend_of(label.name)) and operations.BATCH in label.name


def _latest(trace: KinetoTrace, rows: Ints, others: Ints) -> Ints:
    """For each row, the position of the last of ``others`` to begin before on its thread; or -1."""
    found = np.full(len(rows), -1, dtype=np.int64)
    threads, of_others = (np.where(r < 0, -1, trace.track_of(r)) for r in (rows, others))
    for thread in np.intersect1d(threads[rows >= 0], of_others).tolist():
        on_thread, here = np.flatnonzero(of_others == thread), threads == thread
        on_thread = on_thread[np.argsort(trace.ts[others[on_thread]], kind="stable")]
        begun = np.searchsorted(trace.ts[others[on_thread]], trace.ts[rows[here]], side="right")
        found[here] = take(on_thread, begun - 1)
    return found


def _enclosing(trace: KinetoTrace, rows: Ints, outer: Ints) -> Ints:
    """For each row, the one of ``outer`` within which it begins; or -1."""
    found = take(outer, _latest(trace, rows, outer))
    return np.where((found >= 0) & (trace.ts[rows] < trace.end(found)), found, -1)
