"""Finds the operator that a launch belongs to."""

from __future__ import annotations

from trace_lint.model.kineto import KinetoTrace
from trace_lint.model.labels import Label
from trace_lint.toolkit import operations
from trace_lint.toolkit.arrays import (
    Ints,
    among,
    distinct,
    np,
    rows_by_kind,
    rows_where,
    take,
    tally,
)

#: Launches follow their operator closely. One that is further back only happens to share the id.
_FURTHEST = 4096


def _is_operator(label: Label) -> bool:
    return label.role in ("op", "annotation") and "ProfilerStep" not in label.name


def _is_batch_label(label: Label) -> bool:
    """A label such as ``nccl:coalesced``, which stands beside a batch and owns no launch."""
    return (
        label.role in ("op", "annotation")
        and label.name.endswith(":" + operations.BATCH)
        and operations.backend_of(label.name) is not None
    )


class Owners:
    def __init__(self, trace: KinetoTrace) -> None:
        self.trace = trace
        self._operators = rows_where(trace.mask(_is_operator))
        self._batch_labels = trace.per_label(_is_batch_label)

    def find(self, external_ids: Ints, launches: Ints) -> Ints:
        """For each launch, the row of the latest operator before it on its thread, or -1.

        One that has the given External id is preferred to a later one that does not.
        """
        trace = self.trace
        candidates = self._operators
        if self._batch_labels.any():
            candidates = candidates[~self._batch_labels[trace.label[candidates]]]
        operators = trace.by_track(candidates)
        found = np.full(len(launches), -1, dtype=np.int64)
        for track, here in enumerate(rows_by_kind(trace.track_of(launches))):
            if not len(here) or track not in operators:
                continue
            on_thread = trace.by_start(operators.pop(track))
            before = trace.ts[on_thread].searchsorted(trace.ts[launches[here]])
            same = _latest_equal(trace.external_id[on_thread], external_ids[here], before)
            is_near = (same >= 0) & (before - same <= _FURTHEST)
            found[here] = take(on_thread, np.where(is_near, same, before - 1))
        return found

    def sharing(self, rows: Ints) -> Ints:
        """How many operators have the External id of each of these rows."""
        ids, wanted = self.trace.external_id[self._operators], self.trace.external_id[rows]
        return tally(ids[among(ids, wanted)], wanted)


def _latest_equal(values: Ints, wanted: Ints, before: Ints) -> Ints:
    """For each wanted value, its last position in ``values`` that lies before a bound, or -1."""
    different = distinct(wanted)
    wanted_number = different.searchsorted(wanted)
    positions = among(values, different).nonzero()[0]
    # One number orders the occurrences by value, and then by position.
    stride = len(values) + 1
    keys = np.sort(different.searchsorted(values[positions]) * stride + positions)
    latest = take(keys, keys.searchsorted(wanted_number * stride + before) - 1)
    return np.where(latest // stride == wanted_number, latest % stride, -1)
