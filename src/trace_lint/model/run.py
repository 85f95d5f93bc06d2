"""A run: the files of one job, by rank."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from trace_lint.model.ledger import Ledger
from trace_lint.model.summary import STAGES, Group, Stage, Summary
from trace_lint.model.vitals import Traffic, Vitals, Workload

if TYPE_CHECKING:
    from trace_lint.model.forecast import Forecast

T = TypeVar("T")


class PairMismatch(NamedTuple):
    """Why two files of one rank do not belong together."""

    #: ``process``: their pids differ. ``window``: they have no record function id in common.
    #: ``ids``: the same ids name other operators. ``recording``: one was not made from the other.
    kind: Literal["process", "window", "ids", "recording"]
    first: Summary  #: one of the two files
    second: Summary  #: the other
    #: For ``ids``: how many sampled record function ids name the same operator, and of how many.
    name_agreement: tuple[int, int] = (0, 0)


@dataclass(eq=False)
class Process:
    """The files of one rank, with at most one of each kind."""

    rank: int | None = None  #: the global rank, or None if nothing shows it
    #: Where the rank comes from: ``header``, ``collectives``, ``name``, or empty.
    rank_source: str = ""
    #: Its files, by the name of their format.
    by_kind: dict[str, Summary] = field(default_factory=dict)
    #: The pairs of its files that were not recorded together.
    mismatches: list[PairMismatch] = field(default_factory=list)
    #: Each collective of this rank, followed through the stages at hand.
    ledger: Ledger = field(init=False, repr=False)
    #: Its figures, if it has a Kineto trace, a host ET or a linked trace.
    vitals: Vitals | None = None

    @property
    def files(self) -> list[Summary]:
        """All its files."""
        return list(self.by_kind.values())

    @property
    def host(self) -> Summary | None:
        """Its host ET."""
        return self.at("host")

    @property
    def kineto(self) -> Summary | None:
        """Its Kineto trace."""
        return self.at("kineto")

    @property
    def linked(self) -> Summary | None:
        """Its linked trace."""
        return self.at("linked")

    @property
    def chakra(self) -> Summary | None:
        """The protobuf file or, without one, its dump."""
        return self.at("chakra")

    def at(self, stage: Stage) -> Summary | None:
        """The file that stands for a stage: of the format so named, or else of another."""
        if stage in self.by_kind:
            return self.by_kind[stage]
        for kind in self.by_kind:
            if self.by_kind[kind].stage == stage:
                return self.by_kind[kind]
        return None

    @property
    def measured(self) -> Summary | None:
        """The file that its vitals come from."""
        return self.kineto or self.host or self.linked


@dataclass(eq=False)
class Run:
    """The files of one job, by rank."""

    processes: list[Process]  #: in rank order
    #: Files too damaged to be recognised whose names and folder place them in this run.
    damaged: list[Summary] = field(default_factory=list)
    #: For each folder of the run, every file that was looked at in it, traces or not.
    folders: dict[str, list[Summary]] = field(default_factory=dict)
    #: The ``expected-ranks`` setting.
    expected_ranks: frozenset[int] | None = None
    #: ASTRA-sim's communicator-group file, named in the settings or found beside the graphs.
    comm_groups: Summary | None = None
    #: What each step of each tool's versions will do with this run.
    forecasts: list[Forecast] = field(default_factory=list)
    #: The files that hold many ranks, and so belong to no one process.
    shared: list[Summary] = field(default_factory=list)
    #: Each step's collectives by operation, group and dtype. Ranks that agree share a row.
    traffic: list[Traffic] = field(default_factory=list)
    #: Whether it has only logs, while other runs of the check have traces or dumps.
    is_beside_traces: bool = False
    #: What ``once`` has worked out. The runs of one check have the same dictionary.
    worked_out: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def once(self, key: Hashable, work_out: Callable[[], T]) -> T:
        """Work something out for the first run that asks, such as a fact of a shared folder."""
        if key not in self.worked_out:
            self.worked_out[key] = work_out()
        result: T = self.worked_out[key]
        return result

    @cached_property
    def files(self) -> list[Summary]:
        """Every file once: those of the processes, then the shared and the damaged ones."""
        found = [file for process in self.processes for file in process.files]
        return [*dict.fromkeys(found), *self.shared, *self.damaged]

    def of_kind(self, kind: str) -> list[Summary]:
        """The files of one format, in rank order."""
        return [file for file in self.files if file.kind == kind]

    def stage(self, stage: Stage) -> list[Summary]:
        """Each process's file of this stage."""
        return [file for process in self.processes if (file := process.at(stage))]

    @cached_property
    def stages(self) -> list[Stage]:
        """Those of host, kineto, linked and chakra that are at hand."""
        return [stage for stage in STAGES if self.stage(stage)]

    @cached_property
    def ranks(self) -> dict[int, Process]:
        """The first process of each known rank, in rank order."""
        ranks: dict[int, Process] = {}
        for process in self.processes:
            if process.rank is not None:
                ranks.setdefault(process.rank, process)
        return dict(sorted(ranks.items()))

    @cached_property
    def distinct(self) -> list[Process]:
        """The processes, less those that repeat a rank."""
        return [*self.ranks.values(), *(p for p in self.processes if p.rank is None)]

    @cached_property
    def vitals(self) -> list[Vitals]:
        """A row for each rank that has a Kineto trace, a host ET or a linked trace."""
        return [process.vitals for process in self.distinct if process.vitals]

    @cached_property
    def workload(self) -> Workload:
        """That of the lowest rank that has a Kineto trace."""
        found = (process.kineto.workload for process in self.distinct if process.kineto)
        return next(filter(None, found), Workload())

    @cached_property
    def world_size(self) -> int | None:
        """The largest that any file gives, or None if none gives one."""
        return max((file.world_size for file in self.files if file.world_size), default=None)

    @cached_property
    def groups(self) -> dict[str, Group]:
        """The process groups that any file lists, by name."""
        return {name: group for file in self.files for name, group in file.known_groups.items()}

    @cached_property
    def uses_gpu(self) -> bool:
        """Whether any file shows the use of a device."""
        return any(file.uses_gpu for file in self.files)

    @cached_property
    def is_distributed(self) -> bool:
        """Whether it has several processes, or a world size above 1."""
        return (self.world_size or 1) > 1 or len(self.processes) > 1
