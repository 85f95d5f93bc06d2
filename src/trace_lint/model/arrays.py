"""NumPy, imported on first use, and the array helpers that several modules share.

Commands that read no trace, such as ``explain``, never pay for the import.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from trace_lint import compat

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Floats = NDArray[np.float64]
    Ints = NDArray[np.int64]
    Mask = NDArray[np.bool_]
else:

    class _NumPy:
        def __getattr__(self, name: str) -> Any:
            value = getattr(importlib.import_module("numpy"), name)
            setattr(self, name, value)
            return value

    np = _NumPy()
    Floats = Ints = Mask = Any

__all__ = [
    "Floats",
    "Ints",
    "Mask",
    "expand_ranges",
    "lookup",
    "np",
    "take",
    "tally",
]


def lookup(keys: Ints, wanted: Ints) -> Ints:
    """For each wanted value, the position of its last occurrence in ``keys``, or -1."""
    if not len(keys) or not len(wanted):
        return np.full(len(wanted), -1, dtype=np.int64)
    # Ids mostly come in order already, and then neither the time nor the memory to sort is spent.
    if (keys[1:] >= keys[:-1]).all():
        found = keys.searchsorted(wanted, side="right") - 1
    else:
        order = keys.argsort(kind="stable")
        found = order[keys[order].searchsorted(wanted, side="right") - 1]
    found[keys[found] != wanted] = -1
    return found


def tally(keys: Ints, wanted: Ints) -> Ints:
    """For each wanted value, how often it occurs in ``keys``."""
    ordered = np.sort(keys, kind="stable")
    return np.searchsorted(ordered, wanted, side="right") - np.searchsorted(ordered, wanted)


def expand_ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Every number of every ``range(start, stop)``: which range it is of, and the number."""
    lengths = np.maximum(stops - starts, 0)
    of_range = np.repeat(np.arange(len(lengths)), lengths)
    offsets = starts - (np.cumsum(lengths) - lengths)
    return of_range, np.arange(len(of_range)) + offsets[of_range]


def take(values: Any, rows: Ints, default: Any = -1) -> Any:
    """``values[rows]``, with the default where a row is -1."""
    if not len(values):
        return np.full(len(rows), default)
    return np.where(rows < 0, np.asarray(default), values[rows])


if not TYPE_CHECKING:
    __getattr__ = compat.moved_from(__name__)
