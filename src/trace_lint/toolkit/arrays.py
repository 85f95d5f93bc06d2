"""NumPy, imported on first use, and the array helpers that several modules share.

Commands that read no trace, such as ``explain``, never pay for the import.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, cast

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Floats = NDArray[np.float64]  #: the type of an array of floats
    Ints = NDArray[np.int64]  #: the type of an array of integers
    Mask = NDArray[np.bool_]  #: the type of an array of booleans
else:

    class _NumPy:
        def __getattr__(self, name: str) -> Any:
            value = getattr(importlib.import_module("numpy"), name)
            setattr(self, name, value)
            return value

    np = _NumPy()  #: NumPy, imported when one of its names is first used
    Floats = Ints = Mask = Any

__all__ = [
    "ABSENT", "BLOCK", "Floats", "Ints", "Mask", "among", "blocks", "blockwise", "different_rows",
    "distinct", "lookup", "np", "ordinals", "rows_by_kind", "rows_where", "sorted_by_kind", "take",
    "tally",
]  # fmt: skip

#: Long arrays are worked on this many rows at a time. The temporary arrays then stay in the CPU's
#: cache, and take little memory even for a trace of gigabytes.
BLOCK = 1 << 16
#: Stands for None among a column's numbers.
ABSENT = -(2**63)
#: From this many values on, a table with a slot for each number is quicker than binary searches,
#: unless it takes more than so many slots or keys for each value.
_WORTH_A_TABLE, _SLOTS_PER_VALUE = 1 << 11, 32


def blocks(rows: Any) -> Iterator[Any]:
    """An array in consecutive parts."""
    return (rows[start : start + BLOCK] for start in range(0, len(rows), BLOCK))


def blockwise(compute: Callable[[Any], NDArray[Any]], rows: Any) -> NDArray[Any]:
    """``compute(rows)``, for a function that gives a value for each row by itself."""
    if len(rows) <= BLOCK:
        return compute(rows)
    first = compute(rows[:BLOCK])
    values = np.empty(len(rows), first.dtype)
    values[:BLOCK] = first
    for part, target in zip(blocks(rows[BLOCK:]), blocks(values[BLOCK:]), strict=True):
        target[:] = compute(part)
    return values


def rows_where(mask: Mask) -> Ints:
    """``np.flatnonzero``. The rows of a long mask have 32 bits, which halves their memory."""
    if mask.size <= BLOCK:
        return mask.nonzero()[0]
    rows: Any = np.empty(np.count_nonzero(mask), np.int32)
    done = 0
    for number, part in enumerate(blocks(mask)):
        found = part.nonzero()[0] + number * BLOCK
        rows[done : done + len(found)] = found
        done += len(found)
    return cast("Ints", rows)


def is_ascending(values: Ints) -> bool:
    """Whether values are in order. Ids and times mostly are, which saves sorting them."""
    # A search of the bytes takes a tenth of the time of `any()` for a short array.
    return 1 not in (values[1:] < values[:-1]).tobytes()


def distinct(values: Ints) -> Ints:
    """The different values, in order: ``np.unique``, without its set-up."""
    ordered = values.copy()
    ordered.sort()
    return np.concatenate((ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]))


def _searchable(keys: Ints, wanted: Ints) -> Ints:
    """The keys in a type that spares each search a conversion of them all."""
    if keys.dtype == wanted.dtype:
        return keys
    return keys.astype(np.promote_types(keys.dtype, wanted.dtype), copy=False)


def _sorted(keys: Ints) -> Ints:
    return keys if is_ascending(keys) else np.sort(keys, kind="stable")


class _Slots(NamedTuple):
    """Values and the keys in their range, both counted from the lowest value."""

    values: Ints
    keys: Ints
    size: int
    #: The position of the first of these keys among all.
    first_key: int


def _slots(ordered: Ints, values: Ints) -> _Slots | None:
    """The slots of a table, for values that lie close together, as a block's ids do."""
    if values.size < _WORTH_A_TABLE or ordered.dtype.kind != "i":
        return None
    # In the keys' own type, or each search would convert them all.
    lowest, highest = map(ordered.dtype.type, (values.min(), values.max()))
    start, stop = ordered.searchsorted(lowest), ordered.searchsorted(highest, side="right")
    size = int(highest) - int(lowest) + 1
    if max(size, int(stop - start)) > _SLOTS_PER_VALUE * len(values):
        return None
    origin = np.int64(lowest)
    return _Slots(values - origin, ordered[start:stop] - origin, size, int(start))


def among(values: Ints, keys: Ints) -> Mask:
    """``np.isin``, without its set-up on short arrays or its temporary copies of long ones."""
    if not (size := len(values)) or not len(keys):
        return np.zeros(size, dtype=bool)
    ordered = _searchable(_sorted(np.asarray(keys)), values := np.asarray(values))

    def test(part: Ints) -> Any:
        if slots := _slots(ordered, part):
            is_key = np.zeros(slots.size, dtype=bool)
            is_key[slots.keys] = True
            return is_key[slots.values]
        return ordered.take(ordered.searchsorted(part), mode="clip") == part

    found: Mask = blockwise(test, values)
    return found


def _last_positions(ordered: Ints, wanted: Ints) -> Ints:
    if slots := _slots(ordered, wanted):
        position = np.full(slots.size, -1)
        # Of several values for one slot, NumPy assigns the last.
        position[slots.keys] = np.arange(len(slots.keys)) + slots.first_key
        return position[slots.values]
    last = ordered.searchsorted(wanted, side="right") - 1
    last[ordered[last] != wanted] = -1
    return last


def lookup(keys: Ints, wanted: Ints) -> Ints:
    """For each wanted value, the position of its last occurrence in ``keys``, or -1."""
    if not len(keys) or not len(wanted):
        return np.full(len(wanted), -1, dtype=np.int64)
    order = None if is_ascending(keys) else keys.argsort(kind="stable")
    ordered = _searchable(keys if order is None else keys[order], wanted := np.asarray(wanted))

    def find(part: Ints) -> Ints:
        found = _last_positions(ordered, part)
        return found if order is None else take(order, found)

    return blockwise(find, wanted)


def tally(keys: Ints, wanted: Ints) -> Ints:
    """For each wanted value, how often it occurs in ``keys``."""
    ordered = _searchable(_sorted(np.asarray(keys)), wanted := np.asarray(wanted))

    def count(part: Ints) -> Ints:
        if slots := _slots(ordered, part):
            return np.bincount(slots.keys, minlength=slots.size)[slots.values]
        return ordered.searchsorted(part, side="right") - ordered.searchsorted(part)

    return blockwise(count, wanted)


def expand_ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Every number of every ``range(start, stop)``: which range it is of, and the number."""
    lengths = np.maximum(stops - starts, 0)
    of_range = np.arange(len(lengths)).repeat(lengths)
    offsets = starts - (lengths.cumsum() - lengths)
    return of_range, np.arange(len(of_range)) + offsets[of_range]


def take(values: Any, rows: Ints, default: Any = -1) -> NDArray[Any]:
    """``values[rows]``, with the default where a row is -1, which NumPy takes for the last."""
    if not len(values):
        return np.full(len(rows), default)
    return np.where(rows < 0, np.asarray(default), values[rows])


def different_rows(columns: Sequence[Ints]) -> tuple[Ints, Ints]:
    """The first row of each different kind, in order, and the number of each row's kind.

    This takes about a tenth of the time of ``np.unique`` with ``axis=0``.
    """
    size = len(columns[0])
    varied = [column for column in columns if 1 in (column != column[:1]).tobytes()]
    if not varied:
        return np.arange(min(size, 1)), np.zeros(size, dtype=np.int64)
    order = np.lexsort(varied)
    opens = np.zeros(size, dtype=bool)
    opens[0] = True
    for column in varied:
        ordered = column[order]
        opens[1:] |= ordered[1:] != ordered[:-1]
    firsts = order[opens]
    by_appearance = firsts.argsort()
    kind = np.empty(size, dtype=np.int64)
    kind[order] = by_appearance.argsort()[opens.cumsum() - 1]
    return firsts[by_appearance], kind


def sorted_by_kind(kind: Ints, count: int = 0) -> tuple[Ints, list[slice]]:
    """The rows in order of kind, and the part of them that each of at least ``count`` kinds has."""
    bounds = [0, *np.bincount(kind, minlength=count).cumsum().tolist()]
    return kind.argsort(kind="stable"), [slice(start, stop) for start, stop in pairwise(bounds)]


def rows_by_kind(kind: Ints, count: int = 0) -> list[Ints]:
    """For each kind, and for at least ``count`` of them, the rows that are of it."""
    order, spans = sorted_by_kind(kind, count)
    return [order[span] for span in spans]


def ordinals(kind: Ints) -> Ints:
    """For each row, how many earlier rows are of its kind."""
    order, counts = kind.argsort(kind="stable"), np.bincount(kind)
    earlier = np.empty(len(kind), dtype=np.int64)
    earlier[order] = np.arange(len(kind)) - (counts.cumsum() - counts).repeat(counts)
    return earlier
