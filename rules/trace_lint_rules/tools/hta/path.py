"""What the critical-path analysis meets in its window: the first step, or the whole trace."""

from __future__ import annotations

from collections.abc import Callable

import msgspec

from trace_lint.toolkit import graphs
from trace_lint.toolkit.arrays import Ints, Mask, among, blocks, blockwise
from trace_lint_rules.tools.hta import facts
from trace_lint_rules.tools.hta.table import Kept


class Window(msgspec.Struct):
    """Of the window's host events, HTA keeps those that have a length."""

    has_operators: bool
    #: Whether two calls share the correlation id of a GPU event.
    shared_correlation: bool
    #: HTA gives a call without a GPU event the link 0, which is also the first event's index.
    #: If that is a GPU event, every such call passes for its launch.
    first_event_claimed: bool


def measure_windows(kept: Kept) -> tuple[Window, Window]:
    """With rounding, and without."""
    operators = kept.host(lambda e: e.cat in ("cpu_op", *facts.PATH_LAUNCH_CATEGORIES))
    return _measure(kept, operators, rounds=True), _measure(kept, operators, rounds=False)


def _measure(kept: Kept, operators: Ints, *, rounds: bool) -> Window:
    trace, is_within = kept.trace, _window_test(kept, rounds)
    within = blockwise(is_within, kept.calls)
    ids, answered = kept.call_ids[within], kept.answers[within] > 0
    first = kept.gpu_ids[trace.index[kept.gpu] == 0]
    return Window(
        has_operators=any(is_within(part).any() for part in blocks(operators)),
        shared_correlation=len(graphs.repeated(ids[answered])) > 0,
        first_event_claimed=len(first) > 0 and int((~answered | among(ids, first)).sum()) > 1,
    )


def _window_test(kept: Kept, rounds: bool) -> Callable[[Ints], Mask]:
    """A test of whether rows start in the window, and have a length."""
    table, trace = kept.table, kept.trace
    markers = kept.on_host(table.markers)

    def is_within(rows: Ints) -> Mask:
        passes = table.end(rows) > table.start(rows) if rounds else trace.dur[rows] > 0
        if len(markers):
            starts = trace.ts[rows]
            passes &= (starts >= trace.ts[markers[0]]) & (starts <= trace.end(markers[0]))
        return passes

    return is_within
