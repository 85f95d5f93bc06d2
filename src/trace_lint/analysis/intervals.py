"""Arithmetic on sets of time spans."""

from __future__ import annotations

from typing import NamedTuple

from trace_lint.model.arrays import Floats, Ints, expand_ranges, np


class Intervals(NamedTuple):
    """Sorted spans that neither touch nor overlap. Make them with ``Intervals.union_of``.

    ``a | b`` is the time in either, ``a & b`` the time in both, ``a - b`` the time in ``a`` alone.
    """

    starts: Ints
    ends: Ints

    @classmethod
    def union_of(cls, starts: Ints, ends: Ints) -> Intervals:
        """The time that any of these spans covers. One that ends before it starts is an instant."""
        if not len(starts):
            return cls(starts, ends)
        order = np.argsort(starts, kind="stable")
        starts, ends = starts[order], np.maximum.accumulate(np.maximum(starts, ends)[order])
        opens = np.flatnonzero(np.concatenate(([True], starts[1:] > ends[:-1])))
        return cls(starts[opens], ends[np.append(opens[1:] - 1, len(ends) - 1)])

    @property
    def total(self) -> int:
        return int((self.ends - self.starts).sum())

    def before(self, times: Ints | Floats) -> Ints:
        """For each time, how much of these spans has passed by then."""
        if not len(self.starts):
            return np.zeros(len(times), dtype=np.int64)
        passed = np.cumsum(self.ends - self.starts)
        latest = np.searchsorted(self.starts, times, side="right") - 1
        to_come = np.maximum(self.ends[latest] - times, 0)
        return np.where(latest < 0, 0, passed[latest] - to_come)

    def within(self, starts: Ints, ends: Ints) -> Ints:
        """For each window, such as a step, how much of it these spans cover."""
        return self.before(ends) - self.before(starts)

    def __or__(self, other: Intervals) -> Intervals:
        return Intervals.union_of(
            np.concatenate((self.starts, other.starts)), np.concatenate((self.ends, other.ends))
        )

    def __and__(self, other: Intervals) -> Intervals:
        # Each of our spans meets a run of theirs, from the first that ends after it starts.
        first = np.searchsorted(other.ends, self.starts, side="right")
        ours, theirs = expand_ranges(first, np.searchsorted(other.starts, self.ends))
        starts = np.maximum(self.starts[ours], other.starts[theirs])
        ends = np.minimum(self.ends[ours], other.ends[theirs])
        return Intervals.union_of(starts[starts < ends], ends[starts < ends])

    def __sub__(self, other: Intervals) -> Intervals:
        always = np.iinfo(np.int64)
        gaps = Intervals(np.append(always.min, other.ends), np.append(other.starts, always.max))
        return self & gaps
