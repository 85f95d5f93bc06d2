"""What the critical-path analysis meets in its window: the first step, or the whole trace."""

from __future__ import annotations

import msgspec

from trace_lint.model import graph
from trace_lint.model.arrays import Ints, np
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


def measure_window(kept: Kept, *, rounds: bool) -> Window:
    trace = kept.trace
    operators = kept.host(lambda e: e.cat in ("cpu_op", *facts.PATH_LAUNCH_CATEGORIES))
    ids = trace.correlation[_within(kept, kept.calls, rounds)]
    answered = np.isin(ids, trace.correlation[kept.gpu])
    first = kept.gpu[trace.index[kept.gpu] == 0]
    claims = ~answered | np.isin(ids, trace.correlation[first])
    return Window(
        has_operators=len(_within(kept, operators, rounds)) > 0,
        shared_correlation=len(graph.repeated(ids[answered])) > 0,
        first_event_claimed=len(first) > 0 and int(claims.sum()) > 1,
    )


def _within(kept: Kept, rows: Ints, rounds: bool) -> Ints:
    table, trace = kept.table, kept.trace
    if len(markers := kept.on_host(table.markers)):
        starts = trace.ts[rows]
        rows = rows[(starts >= trace.ts[markers[0]]) & (starts <= trace.end(markers[0]))]
    return rows[table.end(rows) > table.start(rows) if rounds else trace.dur[rows] > 0]
