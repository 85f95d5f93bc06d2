"""NumPy, imported on first use, and the array helpers that several modules share.

A run served from the cache never touches a column, and so never pays for the import.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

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
    "among",
    "busy_time",
    "distinct",
    "lookup",
    "merge_intervals",
    "np",
    "tally",
]


def lookup(keys: Ints, wanted: Ints) -> Ints:
    """For each wanted value, the position of its last occurrence in ``keys``, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1, dtype=np.int64)
    order = np.argsort(keys, kind="stable")
    found = order[np.searchsorted(keys[order], wanted, side="right") - 1]
    return np.where(keys[found] == wanted, found, -1)


def tally(keys: Ints, wanted: Ints) -> Ints:
    """For each wanted value, how often it occurs in ``keys``."""
    ordered = np.sort(keys, kind="stable")
    return np.searchsorted(ordered, wanted, side="right") - np.searchsorted(ordered, wanted)


def among(values: Ints, keys: Ints) -> Mask:
    """``np.isin``, which, like ``np.unique``, would cost the import of ``numpy.ma``."""
    return lookup(keys, values) >= 0


def distinct(values: Ints) -> list[int]:
    """The different values, in order."""
    ordered = np.sort(values)
    found: list[int] = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]).tolist()
    return found


def merge_intervals(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """The union of intervals, as sorted and disjoint ones."""
    if not len(starts):
        return starts, ends
    order = np.argsort(starts, kind="stable")
    starts, ends = starts[order], np.maximum.accumulate(np.maximum(starts, ends)[order])
    opens = np.flatnonzero(np.concatenate(([True], starts[1:] > ends[:-1])))
    return starts[opens], ends[np.append(opens[1:] - 1, len(ends) - 1)]


def busy_time(starts: Ints, ends: Ints) -> int:
    starts, ends = merge_intervals(starts, ends)
    return int((ends - starts).sum())
