"""The runtime calls in which the host waited for the device. That time is no work of its own."""

from __future__ import annotations

from trace_lint.rewrite.convert.streams import CLOCK_SLACK, NEVER, RELEASE, SLOW_CALL
from trace_lint.rewrite.convert.threads import is_sync
from trace_lint.rewrite.convert.waits import StreamWaits
from trace_lint.toolkit import devices
from trace_lint.toolkit.arrays import Ints, lookup, np, take

#: About how many launches CUDA's driver queues before the next one blocks.
_USUAL_QUEUE = 1024
#: With fewer launches than this outstanding, a slow launch is slow for a reason of its own.
_SHORTEST_QUEUE = 8
#: Events take room in the queue too, so it can be full at this share of its greatest depth.
_FULL_SHARE = 0.75


def add_host_waits(waits: StreamWaits) -> None:
    calls = waits.trace.rows(is_sync)
    table = devices.table()
    on_all = waits.trace.runtime_calls(
        lambda n: table.is_device_sync(n) or table.is_implicit_sync(n)
    )
    _device_syncs(waits, on_all)
    _narrow_syncs(waits, np.setdiff1d(calls, on_all))
    _blocking_copies(waits)
    _full_queue(waits)


def _block(waits: StreamWaits, calls: Ints, work: Ints) -> None:
    """Make each call wait for the work at a position, unless it returned before that ended."""
    streams = waits.streams
    has_ended = take(streams.end, work, NEVER) <= waits.trace.end(calls) + CLOCK_SLACK
    waiting = waits.threads.opened_by(calls[has_ended])
    waits.timeline.wait(waiting, streams.activities(work[has_ended]))


def _last_ended(waits: StreamWaits, calls: Ints, lane: Ints) -> Ints:
    """The last of this work that was issued before each call, and had ended when it returned."""
    returned = waits.trace.end(calls) + CLOCK_SLACK
    return waits.streams.last(lane, issued_by=waits.trace.ts[calls], ended_by=returned)


def _device_syncs(waits: StreamWaits, calls: Ints) -> None:
    trace, streams = waits.trace, waits.streams
    is_implicit = np.isin(calls, trace.runtime_calls(devices.table().is_implicit_sync))
    for lane in streams.lanes:
        # A free that returned while the stream was busy did not wait for it.
        issued = streams.last(lane, issued_by=trace.ts[calls])
        _block(waits, calls, np.where(is_implicit, issued, _last_ended(waits, calls, lane)))


def _narrow_syncs(waits: StreamWaits, calls: Ints) -> None:
    """The calls that wait for one stream or one event, which a sync record may name.

    Without a record, a stream sync is for the stream on which its thread last launched, and an
    event sync for the computation that ended last. Either is also for any work that it returned
    right after.
    """
    trace, streams, records = waits.trace, waits.streams, waits.records
    record = lookup(records.call, calls)
    on_event = take(records.event_stream, record) >= 0
    named = np.where(on_event, take(records.event_stream, record), take(records.stream, record))
    times = np.where(on_event, take(records.event_time, record), trace.ts[calls])
    on_stream = np.isin(calls, trace.runtime_calls(devices.table().is_stream_sync))
    current = take(streams.stream, streams.launched_around(calls)[0], streams.main)
    stream = np.where((named < 0) & on_stream, current, named)
    pairs = [
        (call, work)
        for call, number, time in zip(calls.tolist(), stream.tolist(), times.tolist(), strict=True)
        for work in waits.behind(number, time)
    ]
    _block(waits, *np.array(pairs, dtype=np.int64).reshape(-1, 2).T)

    calls, on_stream = calls[named < 0], on_stream[named < 0]
    latest = np.full(len(calls), -1, dtype=np.int64)
    for lane in streams.lanes:
        last = _last_ended(waits, calls, lane)
        end = take(streams.end, last, -NEVER)
        is_likely = (end > trace.ts[calls]) | ~(on_stream | take(streams.is_comm, last, True))
        latest = np.where(is_likely & (end > take(streams.end, latest, -NEVER)), last, latest)
    _block(waits, calls, latest)


def _blocking_copies(waits: StreamWaits) -> None:
    """A slow call that returned only after its copy waited for it.

    A quick one did not, although a short copy can end before its call returns.
    """
    trace, streams = waits.trace, waits.streams
    is_slow = take(trace.dur, streams.launch, 0) >= SLOW_CALL
    is_copy = np.isin(streams.row, trace.with_role("copy"))
    copies = np.flatnonzero(is_copy & is_slow & ~streams.after_launch)
    _block(waits, streams.launch[copies], copies)


def _full_queue(waits: StreamWaits) -> None:
    """Let the host run only as far ahead of the device as the driver's queue allows.

    A launch was blocked if it returned just as work ended that lies about a full queue before it.
    Every other launch waits for such work too, which had ended in the capture, and may not have on
    a slower network.
    """
    trace, streams = waits.trace, waits.streams
    launched = np.flatnonzero(streams.launch >= 0)
    # A graph's launch takes one place, until the last of its work has ended.
    launched = launched[np.argsort(-streams.end[launched], kind="stable")]
    launched = launched[np.unique(streams.launch[launched], return_index=True)[1]]
    launched = launched[np.argsort(trace.ts[streams.launch[launched]], kind="stable")]
    if len(launched) <= _SHORTEST_QUEUE:
        return
    calls, place = streams.launch[launched], np.arange(len(launched))
    returned = trace.end(calls)
    # The queue holds each launch until it and all before it have ended.
    drained = np.maximum.accumulate(streams.end[launched])
    left = np.minimum(np.searchsorted(drained, returned, side="right"), place)
    depth, freed = place + 1 - left, take(drained, left - 1, -NEVER)
    freeing = np.searchsorted(drained, freed)
    is_blocked = (
        (trace.dur[calls] >= SLOW_CALL)
        & (freed > trace.ts[calls])
        & (returned - freed <= RELEASE)
        & (place - freeing >= max(_SHORTEST_QUEUE, depth.max() * _FULL_SHARE))
    )
    room = int(depth.max() if is_blocked.any() else max(depth.max(), _USUAL_QUEUE))
    _block(waits, calls[room:], launched[:-room])
    _block(waits, calls[is_blocked], launched[freeing[is_blocked]])
