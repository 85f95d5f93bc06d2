"""Records that were decoded together, and the joining of batches that are too small to pay."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")
Other = TypeVar("Other")

#: Turning a batch into columns has a fixed cost, which is negligible from this size on.
_ENOUGH_BYTES = 128 << 10


class Batch(msgspec.Struct, Generic[T], frozen=True):
    records: list[T]
    #: Each record's position in the array.
    indexes: Sequence[int]
    #: The same records, as one valid JSON array.
    text: bytes


def joined(items: Iterable[Batch[Any] | Other]) -> Iterator[Batch[Any] | Other]:
    """The same items, with neighbouring small batches made one.

    The first and the last record of a file come alone, and so do those beside each fault.
    """
    small: list[Batch[Any]] = []
    size = 0
    for item in items:
        is_small = isinstance(item, Batch) and len(item.text) < _ENOUGH_BYTES
        if small and (not is_small or size >= _ENOUGH_BYTES):
            yield _join(small)
            small, size = [], 0
        if is_small and isinstance(item, Batch):
            small.append(item)
            size += len(item.text)
        else:
            yield item
        del item  # Two large batches would be in memory while the next is decoded.
    if small:
        yield _join(small)


def _join(batches: list[Batch[T]]) -> Batch[T]:
    return Batch(
        [record for batch in batches for record in batch.records],
        [index for batch in batches for index in batch.indexes],
        b"[%s]" % b",".join([batch.text[1:-1] for batch in batches]),
    )
