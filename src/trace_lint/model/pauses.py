"""The long stretches of a trace in which nothing starts or ends, such as a wait of minutes.

A time strip may shorten them, so its detail has to be spent on the rest.
"""

from __future__ import annotations

from trace_lint.toolkit.arrays import np
from trace_lint.toolkit.intervals import Intervals

#: A pause takes at least this share of the window, so that a strip has few of them.
LONG_PAUSE = 0.1
#: Pauses count only if together they take this share, and so squeeze all else out of sight.
MOSTLY_PAUSED = 0.75


def pauses(spans: Intervals, length: int) -> list[tuple[int, int]]:
    """The long spans and the long gaps, in order, in a window from 0 to ``length``."""
    # Spans and gaps take turns, so each lies between two neighbouring edges.
    edges = np.zeros(2 * len(spans.starts) + 2, np.int64)
    edges[1:-1:2], edges[2:-1:2], edges[-1] = spans.starts, spans.ends, length
    edges = np.minimum(np.maximum(edges, 0), length)
    starts, ends = edges[:-1], edges[1:]
    is_long = ends - starts >= max(LONG_PAUSE * length, 1)
    found = list(zip(starts[is_long].tolist(), ends[is_long].tolist(), strict=True))
    paused = sum(end - start for start, end in found)
    return found if paused >= MOSTLY_PAUSED * length else []
