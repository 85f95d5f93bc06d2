"""Tells which kernels on different ranks ran the same collective."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from trace_lint import Summary
from trace_lint.model.arrays import Ints, lookup, np


class Occurrences(NamedTuple):
    """A Kineto trace's collectives that ran. Each array has a value for each of them."""

    #: Its row among the file's calls.
    call: Ints
    #: The same number on every rank, made from its group, step and operation, and its ordinal
    #: among the calls with those three.
    identity: Ints
    #: When its kernel ran, on the file's own clock.
    start: Ints
    end: Ints


def occurrences(files: Iterable[Summary]) -> dict[Summary, Occurrences]:
    numbers: dict[tuple[object, ...], int] = {}
    found = {}
    for file in files:
        kinds, kind = file.calls.kinds("group", "step", "op")
        shared = np.array([numbers.setdefault(each, len(numbers)) for each in kinds], np.int64)
        identity = shared[kind] << 32 | _ordinals(kind)
        kernel = lookup(file.kernels.numbers("call"), np.arange(len(file.calls)))
        ran = np.flatnonzero(kernel >= 0)
        start, length = (file.kernels.numbers(field)[kernel[ran]] for field in ("ts", "dur"))
        found[file] = Occurrences(ran, identity[ran], start, start + length)
    return found


def _ordinals(kind: Ints) -> Ints:
    """For each row, how many earlier rows are of its kind."""
    order = np.argsort(kind, kind="stable")
    ordinals = np.empty(len(kind), dtype=np.int64)
    ordinals[order] = np.arange(len(kind)) - np.searchsorted(kind[order], kind[order])
    return ordinals
