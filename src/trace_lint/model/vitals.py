"""A rank's vitals, and what else a later run is compared with.

These are dataclasses so that a worker's summary, a rule and the report share one definition.
Stored reports hold them: a field may be added, with a default, and none may change its meaning.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from trace_lint.model.breakdown import Breakdown

#: The figures that can be compared, such as ``step_us``, and what a sentence calls each.
FIGURES = {
    "step_us": "step time",
    "gpu_busy_us": "GPU busy",
    "comm_us": "communication",
    "exposed_comm_us": "exposed communication",
    "overlap_pct": "overlap",
    "collectives": "collectives",
    "bytes": "bytes",
    "host_syncs": "host syncs",
    "peak_memory": "peak memory",
}


def _figure(description: str) -> Any:
    return field(default=None, metadata={"description": description})


@dataclass
class StepVitals:
    """The figures of each whole step, as columns. Work belongs to the step that launched it."""

    #: The steps' numbers. Each other column has a value for each, or is None if absent.
    step: list[int] = field(default_factory=list)
    #: The step's length on the host, in microseconds like the other times.
    step_us: list[float] | None = None
    gpu_busy_us: list[float] | None = None  #: the union of its kernels, copies and memsets
    #: The union of its communication kernels, or of workers' spans.
    comm_us: list[float] | None = None
    exposed_comm_us: list[float] | None = None  #: the part of that during which nothing computes
    #: The percentage of communication that computation hides, or None in a step without any.
    overlap_pct: list[float | None] | None = None
    #: Its calls, and its communication kernels that have no call.
    collectives: list[int] | None = None
    bytes: list[int] | None = None  #: the larger of each collective's input and output, added up
    host_syncs: list[int] | None = None  #: its stream, device and event synchronisation calls
    peak_memory: list[int] | None = None  #: the most bytes that torch had allocated in it


@dataclass
class Vitals:
    """One rank's figures over its whole file. One that is null has its reason in `absent`."""

    rank: int | None = None  #: the global rank, or None if it is not known
    window_us: float | None = _figure("From the first event to the last.")
    step_us: float | None = _figure("The median step, on the host.")
    gpu_busy_us: float | None = _figure("The union of kernels, copies and memsets.")
    comm_us: float | None = _figure("The union of communication kernels, or of workers' spans.")
    exposed_comm_us: float | None = _figure("The part of that during which nothing computes.")
    exposed_comm_pct: float | None = _figure("Its share of the steps, or else of the window.")
    overlap_pct: float | None = _figure("The share of communication that computation hides.")
    collectives: int | None = _figure("Calls, and communication kernels that have no call.")
    bytes: int | None = _figure("The larger of each collective's input and output, added up.")
    host_syncs: int | None = _figure("Stream, device and event synchronisation calls.")
    #: Whether communication was timed on worker threads, as gloo's is, and not by kernels.
    on_threads: bool = False
    absent: dict[str, str] = field(default_factory=dict)  #: by figure, why it is None
    by_step: StepVitals = field(default_factory=StepVitals)  #: the same figures for each whole step
    peak_memory: int | None = _figure("The most bytes that torch had allocated.")
    #: Whose memory that is: the ``gpu``'s if its allocations are recorded, else the ``cpu``'s.
    memory_of: Literal["gpu", "cpu"] | None = None
    #: By operation, in GB/s as nccl-tests defines it, where sizes and times are recorded.
    bus_bandwidth: dict[str, float] = field(default_factory=dict)
    breakdown: Breakdown | None = None  #: where each step's time goes

    @property
    def pace(self) -> list[float]:
        """Each step's length, or the window's. Without a breakdown, that is the host's alone."""
        if self.breakdown:
            return self.breakdown.step_us
        return self.series("step_us") or ([self.window_us] if self.window_us else [])

    def series(self, figure: str) -> list[float]:
        """A figure in each step, or over the window if no step is marked. Empty if it is absent."""
        values = getattr(self.by_step, figure) if self.by_step.step else [getattr(self, figure)]
        return [value for value in values or () if value is not None]


@dataclass
class Traffic:
    """The collectives of one operation, group and dtype that each of these ranks issues."""

    ranks: list[int | None]  #: the global ranks, with None for an unknown one
    op: str  #: the operation, such as ``all_reduce``
    #: The process group's name, or None if it is not known or groups are too many to list.
    group: str | None = None
    members: str | None = _figure("The group's ranks. Unlike its name, they survive a relaunch.")
    #: The type of the elements, or None for a barrier or if it is not recorded.
    dtype: str | None = None
    #: How many there are in each whole step, or in the window if no step is marked.
    counts: list[int] = field(default_factory=list)
    bytes: list[int] | None = None  #: their bytes, likewise, or None if any lacks a size
    #: A step's calls, counted by their bytes, if all steps are alike.
    sizes: dict[int, int] | None = None


@dataclass
class Workload:
    """What tells one job from another."""

    #: The communication libraries of its calls, such as ``nccl``.
    libraries: list[str] = field(default_factory=list)
    #: The names of the lowest rank's most frequent operators.
    operators: list[str] = field(default_factory=list)
    operator_calls: int = 0  #: how many operators that rank ran in all
