"""Two runs of one job, as a rule over two runs sees them."""

from __future__ import annotations

import math
import re
import statistics
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from trace_lint.model.problem import Skip
from trace_lint.model.run import Run
from trace_lint.model.summary import Summary
from trace_lint.model.vitals import FIGURES, Traffic, Vitals, Workload
from trace_lint.text import listing, name_ranks, plural

#: The share, 0.1, by which a figure may grow between runs. On a shared machine, two launches of one
#: job differ by some percent, however even their steps.
TOLERANCE = 0.1
#: A difference within this many standard errors, 3, is put down to the spread between steps.
STANDARD_ERRORS = 3.0
#: For normal noise, the standard deviation is 1.4826 times the median absolute deviation, and a
#: median's standard error is 1.2533 times a mean's.
_DEVIATION_PER_MAD, _MEDIAN_ERROR = 1.4826, 1.2533
#: Runs that have less than this share of their operators in common are of different jobs, provided
#: that each has at least this many operators to judge by.
_COMMON_OPERATORS, _TELLING_OPERATORS = 0.4, 8
#: What tells one compilation of a function from the next, in the names of its events.
_COMPILED_VERSION = re.compile(r"(?<=^Torch-Compiled Region).*|(?<=^## Call CompiledFxGraph).*")
#: Windows without steps hold the same iterations if their operator counts are this close.
_SAME_WINDOW = 0.1
#: The figure ``pace_us``, which only a comparison has: the time that a step costs the job, on the
#: host or on the GPU, whichever is later. Without step markers, it is the window's length.
PACE = "pace_us"


@dataclass(eq=False)
class Capture:
    """What a comparison needs of a run. Its JSON report holds all of it."""

    world_size: int | None  #: the number of ranks in the job, if it is known
    vitals: list[Vitals]  #: a row for each rank that was measured
    traffic: list[Traffic]  #: each step's collectives, by operation, group and dtype
    workload: Workload  #: what tells its job from another

    @cached_property
    def ranks(self) -> dict[int | None, Vitals]:
        """The rows of ``vitals``, by rank."""
        return {row.rank: row for row in reversed(self.vitals)}

    @cached_property
    def traffic_by_rank(self) -> dict[int | None, list[Traffic]]:
        """The rows of ``traffic`` that each rank has a part in."""
        found: dict[int | None, list[Traffic]] = {rank: [] for rank in self.ranks}
        for row in self.traffic:
            for rank in row.ranks:
                found.setdefault(rank, []).append(row)
        return found

    @property
    def has_steps(self) -> bool:
        return any(row.by_step.step for row in self.vitals)


class Change(NamedTuple):
    """One figure in each step of the two runs."""

    steps_before: list[float]  #: its value in each step of the earlier run
    steps_after: list[float]  #: its value in each step of the new run

    @property
    def before(self) -> float:
        """The median of the earlier run's steps."""
        return statistics.median(self.steps_before)

    @property
    def after(self) -> float:
        """The median of the new run's steps."""
        return statistics.median(self.steps_after)

    @property
    def deviation(self) -> float:
        """The standard deviation of the earlier run's steps. One slow step does not widen it."""
        return _deviation(self.steps_before)

    def margin(self, tolerance: float = TOLERANCE, errors: float = STANDARD_ERRORS) -> float:
        """How far apart the medians of two runs of one job may be.

        A single step shows no spread, so the tolerance is doubled in its place.
        """
        lone = min(map(len, self)) == 1
        error = math.hypot(*(_MEDIAN_ERROR * _deviation(v) / math.sqrt(len(v)) for v in self))
        return tolerance * self.before * (2 if lone else 1) + errors * error


def _deviation(values: list[float]) -> float:
    middle = statistics.median(values)
    return _DEVIATION_PER_MAD * statistics.median(abs(value - middle) for value in values)


def _paces(before: Vitals, after: Vitals) -> Change:
    """A rank's pace, by the best measure that both runs have."""
    if before.breakdown and after.breakdown and before.breakdown.subject == after.breakdown.subject:
        return Change(before.pace, after.pace)
    rows = before, after
    on_host = [row.series("step_us" if row.by_step.step else "window_us") for row in rows]
    on_gpu = [row.series("gpu_busy_us") for row in rows]
    if not (all(on_host) and all(on_gpu)):
        return Change(*on_host)
    # A step costs at least the time for which it keeps the GPU busy.
    old, new = (list(map(max, host, gpu)) for host, gpu in zip(on_host, on_gpu, strict=True))
    return Change(old, new)


class Obstacle(NamedTuple):
    """Why two runs cannot be compared."""

    #: ``no-vitals``, ``world-size``, ``job``, ``ranks`` or ``steps``.
    kind: str
    reason: str


@dataclass(eq=False)
class Comparison:
    """A run, and the earlier one that ``--against`` names."""

    run: Run  #: the new run
    before: Capture  #: the figures of the earlier run
    after: Capture  #: the figures of the new run

    @property
    def unit(self) -> str:
        """What is compared: a ``step`` or, if neither run marks any, the whole ``window``."""
        return "step" if self.after.has_steps else "window"

    @cached_property
    def common_operators(self) -> float:
        """The share of the two runs' frequent operators that both have; 1 if that is unknown."""
        old, new = (
            {_COMPILED_VERSION.sub("", name) for name in run.workload.operators}
            for run in (self.before, self.after)
        )
        # A report without breakdowns lists the compiler's operators too, which may be all it has.
        is_older = not any(row.breakdown for row in self.before.vitals)
        compiles = any(r.breakdown and "compiling" in r.breakdown.parts for r in self.after.vitals)
        if min(len(old), len(new)) < _TELLING_OPERATORS or (is_older and compiles):
            return 1.0
        return len(old & new) / len(old | new)

    @cached_property
    def obstacle(self) -> Obstacle | None:
        """Why the runs cannot be compared, as a ``kind`` and a ``reason``; None if they can."""
        before, after = self.before, self.after
        if not (before.vitals and after.vitals):
            which = "the earlier run" if after.vitals else "this run"
            return Obstacle("no-vitals", f"{which} has no Kineto trace or host ET")
        if before.world_size and after.world_size and before.world_size != after.world_size:
            sizes = f"{plural(before.world_size, 'rank')} before, {after.world_size:,} now"
            return Obstacle("world-size", f"the world sizes differ: {sizes}")
        if not before.ranks.keys() & after.ranks.keys():
            ranks = f"{name_ranks(before.ranks)} before, {name_ranks(after.ranks)} now"
            return Obstacle("ranks", f"no rank is in both runs: {ranks}")
        if difference := self._difference_of_jobs():
            return Obstacle("job", f"these are different jobs: {difference}")
        return self._obstacle_of_steps()

    def _difference_of_jobs(self) -> str | None:
        old, new = self.before.workload, self.after.workload
        if old.libraries and new.libraries and set(old.libraries).isdisjoint(new.libraries):
            return f"{listing(old.libraries)} before, {listing(new.libraries)} now"
        if self.common_operators < _COMMON_OPERATORS:
            return f"they have {self.common_operators:.0%} of their operators in common"
        return None

    def _obstacle_of_steps(self) -> Obstacle | None:
        if self.before.has_steps != self.after.has_steps:
            which = "the earlier run" if self.after.has_steps else "this run"
            return Obstacle("steps", f"{which} marks no steps")
        old, new = self.before.workload.operator_calls, self.after.workload.operator_calls
        same_window = abs(new - old) < _SAME_WINDOW * old
        if not self.after.has_steps and not same_window:
            counts = f"{plural(old, 'operator')} before, {new:,} now"
            return Obstacle("steps", f"no step is marked, and the windows may differ: {counts}")
        return None

    @cached_property
    def ranks(self) -> list[int | None]:
        """The ranks that both runs have. Raises ``Skip`` if the runs cannot be compared."""
        if self.obstacle:
            raise Skip(self.obstacle.reason)
        common = self.before.ranks.keys() & self.after.ranks.keys()
        return sorted(common, key=lambda rank: -1 if rank is None else rank)

    def file(self, rank: int | None = None) -> Summary:
        """A file of the new run to report a problem at: that rank's, if it has one."""
        process = self.run.ranks.get(-1 if rank is None else rank)
        measured = (candidate.measured for candidate in (process, *self.run.distinct) if candidate)
        return next(filter(None, measured), self.run.files[0])

    def _of_rank(self, figure: str, rank: int | None) -> Change:
        before, after = self.before.ranks[rank], self.after.ranks[rank]
        if figure == PACE:
            return _paces(before, after)
        return Change(before.series(figure), after.series(figure))

    def why_absent(self, figure: str, rank: int | None) -> str | None:
        """Why a figure of this rank cannot be compared, if it cannot."""
        old, new = self._of_rank(figure, rank)
        sides = (self.after, new, "this run"), (self.before, old, "the earlier run")
        for capture, values, which in sides:
            vitals = capture.ranks[rank]
            if capture.has_steps and not vitals.by_step.step:
                return f"in {which}, some ranks mark no steps"
            if not values:
                measured = f"{self.unit}_us" if figure == PACE else figure
                return f"in {which}, {vitals.absent.get(measured, 'it is not recorded')}"
        return self._why_unlike(figure, self.before.ranks[rank], self.after.ranks[rank])

    def _why_unlike(self, figure: str, before: Vitals, after: Vitals) -> str | None:
        """Why a figure that both runs have does not measure the same thing in them."""
        if figure == "peak_memory" and before.memory_of != after.memory_of:
            return "one run records the GPU's memory, and the other only the CPU's"
        # Reports without a breakdown count a wait inside an operator of a CPU job as computation.
        is_older = after.breakdown and after.breakdown.subject == "cpu" and not before.breakdown
        waits = (name.endswith("::wait_tensor") for name in self.before.workload.operators)
        if figure in ("exposed_comm_us", "overlap_pct") and is_older and any(waits):
            return "the earlier report took `wait_tensor` for computation; write it again"
        return None

    def ranks_with(self, figure: str) -> list[int | None]:
        """The ranks that have a figure in both runs. Raises ``Skip`` if there is none."""
        if figure not in (known := (*FIGURES, PACE)):
            raise KeyError(f"`{figure}` is not one of the figures {', '.join(known)}")
        ranks = [rank for rank in self.ranks if not self.why_absent(figure, rank)]
        if not ranks:
            raise Skip(self.why_absent(figure, self.ranks[0]))
        return ranks

    def change(self, figure: str, ranks: list[int | None] | None = None) -> Change:
        """A figure, or ``PACE``, in each step: the mean over these ranks, or all that have it."""
        by_rank = [self._of_rank(figure, rank) for rank in ranks or self.ranks_with(figure)]
        old, new = (
            list(map(statistics.fmean, zip(*side, strict=False)))
            for side in zip(*by_rank, strict=True)
        )
        return Change(old, new)
