"""Where a step's time goes, and what takes longer in one breakdown than in another.

One comparison serves a single run (against nothing), two ranks and two runs. Stored reports hold
breakdowns: a field may be added, with a default, and none may change its meaning.
"""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from trace_lint.text import duration

#: The parts of a step, and what a sentence calls each. They are ``compute``, ``communication``
#: (the exposed part), ``copies``, ``waiting`` (the host waits for GPU work that is not recorded),
#: and those of ``IDLE_PARTS``.
PARTS = {
    "compute": "compute",
    "communication": "exposed communication",
    "copies": "copies",
    "waiting": "unrecorded GPU work",
    "loading": "loading data",
    "compiling": "compiling",
    "checkpointing": "saving a checkpoint",
    "operators": "host operators",
    "unrecorded": "nothing recorded",
}
#: The parts in which a GPU idles, by what the host does: ``loading``, ``compiling``,
#: ``checkpointing``, ``operators`` and ``unrecorded``.
IDLE_PARTS = ("loading", "compiling", "checkpointing", "operators", "unrecorded")
#: A rank's own work: every part but ``communication``, in which it may only wait for others.
WORK_PARTS = tuple(part for part in PARTS if part != "communication")
#: A breakdown keeps so many names in each table, which bounds a report's size.
NAMES_KEPT = 8
#: What torch's loader is called. Like a collective's name, it is no quotation from the trace.
DATA_LOADER = "DataLoader"
#: A name stands for its part if it has half of the part's growth, or a quarter of it and twice as
#: much as any other name.
_MOST, _MUCH, _LEAD = 0.5, 0.25, 2
#: A sentence names up to so many causes, each with at least this share of the largest.
_CAUSES_NAMED, _WORTH_NAMING = 3, 0.25
#: By this share, a cause may exceed the whole growth through noise in the other parts.
_NOISE = 0.1
#: A step that takes this many times the median skews a mean. Fewer microseconds more are jitter.
_STALL_FACTOR, _STALL_US = 2, 1000
#: How a sentence introduces a part in which no name stands out, where its title would not do.
_UNNAMED = {"unrecorded": "time outside any operator"}


@dataclass
class Breakdown:
    """One rank's steps, split into parts. Times are microseconds.

    A list has a value for each whole step or, if no step is marked, one for the whole window.
    A table by name has the mean over those steps, for the few largest names.
    """

    #: Whose time is split: the ``gpu``'s, the ``cpu``'s in a job without one, or only the
    #: ``host``'s if the GPU's records cannot be used.
    subject: Literal["gpu", "cpu", "host"]
    #: The pace: from the end of the step before until both host and GPU have finished this one.
    step_us: list[float]
    #: By key of ``PARTS``, less those that take no time. They add up to ``step_us``.
    parts: dict[str, list[float]]
    #: By part: the kernels, collectives, operators, labels or Python frames that take its time.
    names: dict[str, dict[str, float]] = field(default_factory=dict)
    #: The host's operators and runtime calls, by self time, whether or not the GPU is busy.
    host: dict[str, float] = field(default_factory=dict)
    #: The job's ``record_function`` labels, with all that they enclose but exposed communication.
    labels: dict[str, float] = field(default_factory=dict)
    #: How often a step waits for the GPU, by the outermost operator that waits.
    syncs: dict[str, float] = field(default_factory=dict)

    def mean(self, *parts: str) -> float:
        """The time of these parts in the mean step or, without any, that of the step."""
        columns = [self.parts.get(part, []) for part in parts] or [self.step_us]
        return sum(map(sum, columns)) / len(self.step_us)

    def stalls(self) -> list[int]:
        """The positions of the steps that take over twice the median one, and 1 ms more."""
        usual = statistics.median_low(self.step_us)
        longest = max(_STALL_FACTOR * usual, usual + _STALL_US)
        return [position for position, us in enumerate(self.step_us) if us > longest]

    def of_steps(self, positions: Sequence[int]) -> Breakdown:
        """The breakdown of the steps at these positions. A name keeps its share of its part."""
        parts = {part: [us[i] for i in positions] for part, us in self.parts.items()}
        chosen = replace(self, step_us=[self.step_us[i] for i in positions], parts=parts)
        scales = {part: chosen.mean(part) / (self.mean(part) or 1) for part in self.names}
        chosen.names = {
            part: {name: us * scales[part] for name, us in table.items()}
            for part, table in self.names.items()
        }
        return chosen


class Cause(NamedTuple):
    """A part that takes longer in the mean step."""

    part: str  #: a key of ``PARTS``
    #: The kernel, collective, operator or label that stands out in it, if one does.
    name: str | None
    us: float  #: the microseconds that the name adds or, without one, that the part does

    @property
    def title(self) -> str:
        """What a sentence calls it, such as ``DataLoader``, ``all_reduce`` or ``compiling``."""
        if self.name is None:
            return _UNNAMED.get(self.part, PARTS[self.part])
        is_plain = self.part == "communication" or self.name == DATA_LOADER
        return self.name if is_plain else f"`{self.name}`"


class Growth(NamedTuple):
    """How much longer the mean step is, and where."""

    total_us: float  #: the microseconds by which it is longer
    causes: list[Cause]  #: one for each part that grew, the largest first

    def describe(self) -> str:
        """Such as ``DataLoader +60 ms of the +64 ms``. Empty if no part grew."""
        named = [
            c for c in self.causes[:_CAUSES_NAMED] if c.us >= _WORTH_NAMING * self.causes[0].us
        ]
        if not named or self.total_us <= 0:
            return ", ".join(f"{cause.title} +{duration(cause.us * 1000)}" for cause in named)
        # Other parts may have shrunk. If that is only noise, the cause is all of the growth.
        is_net = named[0].us > (1 + _NOISE) * self.total_us
        times = (cause.us if is_net else min(cause.us, self.total_us) for cause in named)
        text = ", ".join(
            f"{c.title} +{duration(us * 1000)}" for c, us in zip(named, times, strict=True)
        )
        return f"{text} of {'a net' if is_net else 'the'} +{duration(self.total_us * 1000)}"


def growth(before: Breakdown | None, after: Breakdown, *parts: str) -> Growth:
    """What takes longer in ``after``: in the whole step, or in these parts alone.

    With None for ``before``, that is where the time of ``after`` goes.
    """
    before = before or Breakdown(after.subject, [0], {})
    added = {part: after.mean(part) - before.mean(part) for part in parts or PARTS}
    grown = sorted((part for part in added if added[part] > 0), key=lambda part: -added[part])
    causes = [_cause(before, after, part, added[part]) for part in grown]
    return Growth(after.mean(*parts) - before.mean(*parts), causes)


def _cause(before: Breakdown, after: Breakdown, part: str, added: float) -> Cause:
    longer = added_by_name(before.names.get(part, {}), after.names.get(part, {}))
    name = max(longer, key=longer.__getitem__, default=None)
    most, runner_up = sorted([*longer.values(), 0, 0], reverse=True)[:2]
    if most >= _MOST * added and most > runner_up:
        return Cause(part, name, min(most, added))
    is_on_host = part == "operators" or (part == "compute" and after.subject == "cpu")
    if is_on_host and before.parts:
        # Many operators share the growth, but one label may enclose them: take the innermost.
        longer = added_by_name(before.labels, after.labels)
        fitting = (name for name, us in longer.items() if _MOST * added <= us <= added / _MOST)
        if label := min(fitting, key=after.labels.__getitem__, default=None):
            return Cause(part, label, min(longer[label], added))
    if most >= max(_MUCH * added, _LEAD * runner_up):
        return Cause(part, name, most)
    return Cause(part, None, added)


def added_by_name(before: Mapping[str, float], after: Mapping[str, float]) -> dict[str, float]:
    """The names that have more in one table of a breakdown than in another, and how much more.

    A name that a full table lacks may have had as much as its smallest.
    """
    unlisted = min(before.values()) if len(before) >= NAMES_KEPT else 0
    added = {name: value - before.get(name, unlisted) for name, value in after.items()}
    return {name: value for name, value in added.items() if value > 0}


def growth_of_ranks(
    pairs: Mapping[int | None, tuple[Breakdown | None, Breakdown | None]],
) -> tuple[int | None, Growth] | None:
    """From each rank's breakdown in two runs: the rank that sets the pace, and its growth.

    Of the ranks whose steps grew, that is the one whose own work grew most: the others wait for
    it. It is None if no rank has two breakdowns of one subject.
    """
    known = {
        rank: (old, new)
        for rank, (old, new) in pairs.items()
        if old and new and old.subject == new.subject
    }
    if not known:
        return None
    added = {rank: new.mean() - old.mean() for rank, (old, new) in known.items()}
    most = max(added.values())
    slowed = (rank for rank in known if added[rank] >= min(most, _MOST * most))
    slowest = max(
        slowed, key=lambda r: known[r][1].mean(*WORK_PARTS) - known[r][0].mean(*WORK_PARTS)
    )
    return slowest, growth(*known[slowest])
