"""Finds traces that end in the timeout of a collective on threads, such as gloo's.

The timeout raises, and leaving the profiler's `with` block writes the trace. Nothing marks the
error there. What shows is a wait of a whole number of seconds, after which the rank does nothing.
The rank that hung is still in its block, and writes no trace.
"""

from __future__ import annotations

from trace_lint import KinetoTrace, Run, Summary, digest
from trace_lint.toolkit.arrays import np
from trace_lint_rules.cross_rank.stalls import Stall, stalls_in

_SECOND = 10**9
#: Nobody sets a shorter timeout, in seconds.
_SHORTEST = 2
#: On a busy machine, the waiting thread wakes up to this many nanoseconds after its timeout.
_LATE_WAKING = _SECOND // 10
#: A timeout is at least this many times as long as the same operation usually takes.
_TIMES_USUAL = 10


@digest()
def last_operator_start(trace: KinetoTrace) -> int | None:
    """When the last operator starts, in a trace that could hold a timeout."""
    file = trace.summary
    if file.kernels or (file.end or 0) - (file.start or 0) < _SHORTEST * _SECOND:
        return None
    operators = trace.sane(trace.with_role("op"))
    return int(trace.ts[operators].max()) if len(operators) else None


def timeouts(run: Run) -> list[Stall]:
    """The waits that end the traces, if one is a timeout and some rank has left no trace.

    A rank that was only late would go on, so every trace that there is must end in such a wait.
    Only one need be whole, as the first rank to give up closes its connections to the others.
    """
    traces = run.stage("kineto")
    if not untraced(run):
        return []
    waits = [wait for file in traces if (wait := _final_wait(file))]
    is_whole = any(wait.length % _SECOND < _LATE_WAKING for wait in waits)
    return waits if is_whole and len(waits) == len(traces) else []


def untraced(run: Run) -> set[int]:
    return set(range(run.world_size or 0)) - {file.rank for file in run.stage("kineto")}


def _final_wait(file: Summary) -> Stall | None:
    """The wait in which the rank stops working for good, if such a call was far quicker before.

    Work may go on in its first half, as a backward pass does beside the first bucket's all-reduce.
    """
    if file.lost_records or (last := last_operator_start.of(file)) is None:
        return None
    final = (stall for stall in stalls_in(file, _SHORTEST) if last < stall.start + stall.length / 2)
    if not (wait := next(final, None)):
        return None
    starts, lengths = file.calls.host_waits
    earlier = lengths[file.calls.mask("op", wait.op.__eq__) & (starts + lengths <= wait.start)]
    is_unusual = len(earlier) and wait.length >= _TIMES_USUAL * np.median(earlier)
    return wait if is_unusual else None
