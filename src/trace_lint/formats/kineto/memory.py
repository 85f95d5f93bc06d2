"""Peak memory, from the ``[memory]`` events that ``profile_memory=True`` records."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from trace_lint.formats.columns import BOOL, GrowingColumn
from trace_lint.formats.kineto import times
from trace_lint.model.kineto import Allocations, KinetoTrace
from trace_lint.model.vitals import Vitals
from trace_lint.toolkit.arrays import lookup, np

EVENT_NAME = "[memory]"
#: The ``Device Type`` of the host's memory.
_CPU = 0


class AllocationColumns:
    """Collects the events that state how much is allocated."""

    def __init__(self) -> None:
        self._columns = GrowingColumn(), GrowingColumn(), GrowingColumn(BOOL)

    def add(self, events: Iterable[Any]) -> None:
        stating = [
            event
            for event in events
            if event.args
            and type(total := event.args.total_allocated) is int
            and 0 <= total < 2**63
            and event.ts is not None
        ]
        if stating:
            ts, totals, on_device = self._columns
            ts.extend_array(times.nanoseconds([event.ts for event in stating]))
            totals.extend([event.args.total_allocated for event in stating])
            on_device.extend([event.args.device_type not in (_CPU, None) for event in stating])

    def merge(self, other: AllocationColumns) -> None:
        for ours, theirs in zip(self._columns, other._columns, strict=True):
            ours.extend_array(theirs.array())

    def arrays(self) -> Allocations:
        return Allocations(*(column.array() for column in self._columns))


def measure_peaks(trace: KinetoTrace, vitals: Vitals) -> None:
    """Fill in the GPU's peaks or, if none of its allocations is recorded, the CPU's."""
    ts, totals, on_device = trace.allocations
    vitals.memory_of = "gpu" if on_device.any() else "cpu"
    if vitals.memory_of == "gpu":
        ts, totals = ts[on_device], totals[on_device]
    vitals.peak_memory = int(totals.max())
    if steps := vitals.by_step.step:
        # A step that allocates nothing holds what was allocated before it.
        order = ts.argsort(kind="stable")
        starts = [step.ts for step in trace.summary.steps[: len(steps)]]
        held = np.append(0, totals[order])[ts[order].searchsorted(starts)]
        step = lookup(np.array(steps), trace.summary.step_at(ts))
        peaks = np.append(held, 0)
        np.maximum.at(peaks, step, totals)
        vitals.by_step.peak_memory = peaks[:-1].tolist()
