"""Finds the kernels and copies whose recorded end the rest of the trace contradicts."""

from __future__ import annotations

from trace_lint.model.kineto import HOST_ROLES, FalseEnds, KinetoTrace
from trace_lint.toolkit import devices, operations
from trace_lint.toolkit.arrays import Ints, Mask, among, lookup, np, rows_by_kind, rows_where, take

_MILLISECOND, _SECOND = 10**6, 10**9
#: A stream runs its work in turn, and programmatic dependent launch lets only neighbours
#: overlap. So a kernel during which this many later ones start has a false end.
_MOST_SPANNED = 20
#: So has one that outlasts this many of its successors by this long.
_MOST_OUTLASTED, _BRIEFLY = 3, _MILLISECOND
#: Neither a dependent launch nor the error between the host's clock and the device's is this long.
_CLEARLY = 100 * _MILLISECOND
#: Hardly any computation takes this long, so weaker evidence will do against one that does.
_RARELY = _SECOND
#: A collective that lasts this long may have hung until its timeout, after the host had stopped.
_HUNG = 300 * _SECOND
_NEVER = 2**62


def find_false_ends(trace: KinetoTrace) -> FalseEnds:
    # A merged trace may put several ranks' streams on one track.
    work = trace.sane(trace.launches.device)[: 0 if trace.is_merged else None]
    spanned = _spanned_on_stream(trace, work)
    suspect = (spanned > 0) | (trace.dur[work] > _CLEARLY)
    rows, spanned = work[suspect], spanned[suspect]
    if not len(rows):
        return FalseEnds(rows, rows, rows, rows)
    waits = trace.labels.passing(trace.label[rows], lambda e: operations.is_comm_kernel(e.name))
    past_sync = _past_sync(trace, rows, waits)
    past_window = _past_window(trace, rows, waits)
    false = (spanned > 0) | (past_sync > 0) | (past_window > 0)
    return FalseEnds(rows[false], spanned[false], past_sync[false], past_window[false])


def _earliest_from(times: Ints) -> Ints:
    """For each position, and one past the last, the earliest of the times from there on."""
    earliest: Ints = np.minimum.accumulate(np.append(times, _NEVER)[::-1])[::-1]
    return earliest


def _spanned_on_stream(trace: KinetoTrace, work: Ints) -> Ints:
    by_label = trace.labels.numbered([(k.pid, k.tid, k.stream) for k in trace.labels.kinds])
    spanned = np.zeros(len(work), dtype=np.int64)
    for on_stream in rows_by_kind(by_label[trace.label[work]]):
        in_order = on_stream[trace.ts[work[on_stream]].argsort(kind="stable")]
        starts, ends = trace.ts[work[in_order]], trace.end(work[in_order])
        if not len(overlapping := rows_where(ends[:-1] > starts[1:])):
            continue
        is_long = ends[overlapping] - starts[overlapping] > _BRIEFLY
        spans_many = ends[overlapping] > np.append(starts, _NEVER).take(
            overlapping + _MOST_SPANNED, mode="clip"
        )
        if len(suspects := overlapping[is_long | spans_many]):
            false = suspects[_is_out_of_turn(trace, work[in_order], suspects)]
            started = starts.searchsorted(ends[false])
            spanned[in_order[false]] = started - starts.searchsorted(starts[false], side="right")
    return spanned


def _is_out_of_turn(trace: KinetoTrace, stream: Ints, suspects: Ints) -> Mask:
    """Whether the work that follows each of these positions shows that it had ended."""
    starts, ends, ids = trace.ts[stream], trace.end(stream), trace.correlation[stream]
    # The branches of a graph run side by side, so its successors are those of later launches.
    following = 1 + np.where(ids[suspects] == -1, suspects, lookup(ids, ids[suspects]))
    end, last = ends[suspects], len(stream)
    spans_many = np.append(starts, _NEVER)[np.minimum(following + _MOST_SPANNED - 1, last)] < end
    next_few = np.minimum(following[:, None] + np.arange(_MOST_OUTLASTED), last)
    outlasts_few = np.append(ends, _NEVER)[next_few].max(axis=1) < end - _BRIEFLY
    outlasts_one = _earliest_from(ends)[following] < end - _CLEARLY
    # Graphs that were launched on different streams may be recorded on one.
    in_graph = among(
        trace.launch_of(stream[suspects]), trace.runtime_calls(operations.is_graph_launch)
    )
    found: Mask = ((spans_many | outlasts_few) & ~in_graph) | outlasts_one
    return found


def _past_sync(trace: KinetoTrace, rows: Ints, waits: Mask) -> Ints:
    syncs = trace.by_start(trace.sane(trace.runtime_calls(devices.table().is_device_sync)))
    launch = trace.launch_of(rows)
    issued = np.minimum(trace.ts[rows], take(trace.ts, launch, _NEVER) + take(trace.dur, launch, 0))
    returned = _earliest_from(trace.end(syncs))[trace.ts[syncs].searchsorted(issued)]
    excess = trace.end(rows) - returned
    # A synchronisation waits for the current device, which is the first unless the job chose one.
    used = {str(kind.pid) for kind in trace.labels.kinds if kind.role in ("kernel", "copy")}
    allowed = _CLEARLY if used == {"0"} else np.where(waits, _NEVER, _RARELY)
    return np.where(np.minimum(excess, trace.dur[rows]) > allowed, excess, 0)


def _past_window(trace: KinetoTrace, rows: Ints, waits: Mask) -> Ints:
    """Only finished work is recorded, and the profiler waits for the device before it stops."""
    host_rows = trace.sane(trace.with_role(*HOST_ROLES))
    if not len(host_rows):
        return np.zeros_like(rows)
    host = np.append(host_rows, trace.with_role("span"))
    closed = int(trace.end(host).max())
    window = int(trace.end(host_rows).max()) - int(trace.ts[host_rows].min())
    excess = trace.end(rows) - closed
    is_too_long = np.minimum(excess, trace.dur[rows]) > max(window, _RARELY)
    return np.where(is_too_long & ~(waits & (trace.dur[rows] >= _HUNG)), excess, 0)
