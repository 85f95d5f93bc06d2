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
    least = max(LONG_PAUSE * length, 1)
    gaps = np.concatenate(([0], spans.ends)), np.concatenate((spans.starts, [length]))
    found: list[tuple[int, int]] = []
    for starts, ends in (spans, gaps):
        is_long = ends - starts >= least
        for start, end in zip(starts[is_long].tolist(), ends[is_long].tolist(), strict=True):
            if min(end, length) - max(start, 0) >= least:
                found.append((max(start, 0), min(end, length)))
    paused = sum(end - start for start, end in found)
    return sorted(found) if paused >= MOSTLY_PAUSED * length else []
