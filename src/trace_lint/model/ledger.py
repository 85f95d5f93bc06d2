"""The ledger: each collective of one rank, with what every stage has of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from trace_lint.model.collectives import UNEXCUSED, Call, Calls, CommNode, DeviceNode, Kernel
from trace_lint.model.summary import STAGES, Stage
from trace_lint.model.table import OBJECTS_AT_ONCE, Rows, Table
from trace_lint.toolkit import devices
from trace_lint.toolkit.arrays import Ints, Mask, among, expand_ranges, np, take


class Loss(NamedTuple):
    """How a collective was lost. Packs supply these; see ``loss_explainer``."""

    mechanism: str  #: a short name for the way in which it was lost
    cause: str  #: why it was lost, in words
    hint: str  #: what the user can do about it
    caused_by: tuple[str, ...] = ()  #: the rules whose findings lead to this loss
    #: The steps that carry out the hint.
    fix: tuple[str, ...] = ()


class Entry(msgspec.Struct, eq=False):
    """One collective on one rank. What a stage lacks is None or empty."""

    host: Call | None = None  #: the call in the host ET
    kineto: Call | None = None  #: the call in the Kineto trace
    #: The call's nodes in the linked file.
    linked: Call | None = None
    kernels: list[Kernel] = []  #: its kernels in the Kineto trace
    device_nodes: list[DeviceNode] = []  #: its kernels in the linked file
    comm_nodes: list[CommNode] = []  #: its nodes in the Chakra graph
    #: Whether the linker put its kernel under something other than its call.
    misattached: bool = False
    #: Whether only one of the two recorders was running when it was called.
    outside_window: bool = False
    lost_at: Stage | None = None  #: the first stage that should have it and does not
    loss: Loss | None = None  #: how it was lost, if a ``loss_explainer`` knows

    @property
    def call(self) -> Call | None:
        """The call as the Kineto trace has it, or else the host ET or the linked file."""
        return self.kineto or self.host or self.linked

    @property
    def graph_call(self) -> Call | None:
        """The call as the host ET, or failing that the linked file, has it."""
        return self.host or self.linked

    @property
    def op(self) -> str:
        """The operation of its call or, without one, of its first kernel or node."""
        return (self.call or self._first()).op

    @property
    def group(self) -> str | None:
        """Its process group's name, from its calls or, without any, its first kernel or node."""
        for call in (self.kineto, self.host, self.linked):
            if call and call.group:
                return call.group
        return None if self.call else self._first().group

    def _first(self) -> Kernel | DeviceNode | CommNode:
        return (self.kernels or self.device_nodes or self.comm_nodes)[0]

    @property
    def needs_kernel(self) -> bool:
        """Whether this is a call that its library answers with a kernel."""
        calls = [call for call in (self.kineto, self.host, self.linked) if call]
        return (
            any(devices.table().runs_kernels(call.backend) for call in calls)
            and not any(call.moves_nothing for call in calls)
            and calls[0].excuse in UNEXCUSED
        )

    @property
    def batch(self) -> int:
        """The number of the batch whose kernel it shares, or 0."""
        return self.call.batch if self.call else 0

    def count(self, stage: Stage) -> int:
        """How many calls (for ``host``), kernels or nodes a stage has of it."""
        if stage == "host":
            return int(self.host is not None)
        if stage == "kineto":
            return len(self.kernels)
        return len(self.device_nodes if stage == "linked" else self.comm_nodes)


class CallsAt(NamedTuple):
    """One file's calls and, for each entry, its row among them or -1."""

    table: Calls  #: the file's calls, which are none if the rank lacks the file
    row: Ints  #: for each entry, its row in ``table``, or -1

    def spread(self, values: Any, default: Any = False) -> Any:
        """Turn an array over the calls into one over the entries, with a default for no call."""
        return take(values, self.row, default)

    def objects(self, entries: Ints) -> list[Call | None]:
        rows = self.row[entries]
        calls = iter(self.table.where(rows[rows >= 0]))
        return [next(calls) if row >= 0 else None for row in rows.tolist()]


@dataclass(eq=False)
class Attached:
    """One file's kernels or nodes and, for each of them, its entry or -1."""

    table: Table[Any]  #: the file's kernels or nodes
    entry: Ints  #: for each row of ``table``, its position in the ledger, or -1

    def counts(self, entries: int) -> Ints:
        if not len(self.entry):
            return np.zeros(entries, dtype=np.int64)
        return np.bincount(self.entry + 1, minlength=entries + 1)[1:]

    @cached_property
    def _by_entry(self) -> tuple[Ints, Ints]:
        order = self.entry.argsort(kind="stable")
        return order, self.entry[order]

    def objects(self, entries: Ints) -> list[list[Any]]:
        found: list[list[Any]] = [[] for _ in entries]
        if len(self.table):
            order, ordered = self._by_entry
            bounds = ordered.searchsorted(entries), ordered.searchsorted(entries, "right")
            owners, positions = expand_ranges(*bounds)
            for owner, row in zip(owners.tolist(), self.table.where(order[positions]), strict=True):
                found[owner].append(row)
        return found


@dataclass(eq=False, repr=False)
class Ledger(Rows[Entry]):
    """A read-only list of entries, kept as columns. Its arrays have a value for each entry."""

    host: CallsAt  #: the host ET's calls
    kineto: CallsAt  #: the Kineto trace's calls
    linked: CallsAt  #: the linked file's calls
    kernels: Attached  #: the Kineto trace's communication kernels
    device_nodes: Attached  #: the linked file's communication kernels
    comm_nodes: Attached  #: the Chakra graph's COMM nodes
    misattached: Mask  #: whether the linker put its kernel under something other than its call
    outside_window: Mask  #: whether only one of the two recorders was running when it was called
    #: The position in ``STAGES`` of the stage that lost it, or -1.
    lost_stage: Ints

    def __len__(self) -> int:
        return len(self.outside_window)

    def _between(self, start: int, stop: int) -> list[Entry]:
        rows = np.arange(start, stop)
        return [self._lost.get(row, made) for row, made in enumerate(self._make(rows), start)]

    def where(self, chosen: Mask) -> Iterator[Entry]:
        """The entries that a mask chooses."""
        positions = chosen.nonzero()[0]
        for start in range(0, len(positions), OBJECTS_AT_ONCE):
            rows = positions[start : start + OBJECTS_AT_ONCE]
            yield from map(self._lost.get, rows.tolist(), self._make(rows))

    def _make(self, rows: Ints) -> list[Entry]:
        calls = (stage.objects(rows) for stage in (self.host, self.kineto, self.linked))
        nodes = (file.objects(rows) for file in (self.kernels, self.device_nodes, self.comm_nodes))
        flags = self.misattached[rows].tolist(), self.outside_window[rows].tolist()
        lost_at = [None if lost < 0 else STAGES[lost] for lost in self.lost_stage[rows].tolist()]
        return list(map(Entry, *calls, *nodes, *flags, lost_at))

    @cached_property
    def _lost(self) -> dict[int, Entry]:
        rows = (self.lost_stage >= 0).nonzero()[0]
        return dict(zip(rows.tolist(), self._make(rows), strict=True)) if len(rows) else {}

    @property
    def lost(self) -> list[Entry]:
        """The entries that a stage lost. These objects are kept, and so is their ``loss``."""
        return list(self._lost.values())

    def counts(self, stage: Stage) -> Ints:
        """Each entry's ``count`` at a stage."""
        if stage == "host":
            return (self.host.row >= 0).astype(np.int64)
        by_stage = {"kineto": self.kernels, "linked": self.device_nodes, "chakra": self.comm_nodes}
        return by_stage[stage].counts(len(self))

    @property
    def doubled(self) -> Mask:
        """The entries that became several kernel nodes or COMM nodes."""
        return (self.counts("linked") > 1) | (self.counts("chakra") > 1)

    @cached_property
    def call_tables(self) -> list[CallsAt]:
        """The files that have calls, in the order in which ``Entry.call`` prefers them."""
        return [stage for stage in (self.kineto, self.host, self.linked) if stage.table]

    @cached_property
    def has_call(self) -> Mask:
        return (self.kineto.row >= 0) | (self.host.row >= 0) | (self.linked.row >= 0)

    @cached_property
    def before_window(self) -> Mask:
        """The entries that are only a kernel that was launched before the window opened."""
        earlier = self.kernels.entry[self.kernels.table.mask("before_window")]
        return among(np.arange(len(self)), earlier) & ~self.has_call

    @property
    def batched(self) -> Mask:
        batched = np.zeros(len(self), dtype=bool)
        for stage in reversed(self.call_tables):
            batched = np.where(stage.row >= 0, stage.spread(stage.table.mask("batch")), batched)
        return batched

    @property
    def needs_kernel(self) -> Mask:
        runs, idle = np.zeros((2, len(self)), dtype=bool)
        for stage in self.call_tables:
            runs |= stage.spread(stage.table.runs_kernels)
            idle |= stage.spread(stage.table.moves_nothing)
        # Only a Kineto trace gives excuses.
        needs: Mask = runs & ~idle & self.kineto.spread(self.kineto.table.unexcused, True)
        return needs

    def coded(self, field: str) -> tuple[list[Any], Ints]:
        """The different values of ``op`` or ``group``, and each entry's position among them."""
        positions: dict[Any, int] = {None: 0}
        codes = np.zeros(len(self), dtype=np.int64)
        for stage in reversed(self.call_tables):
            values, call_codes = stage.table.coded(field)
            known = np.array([positions.setdefault(v or None, len(positions)) for v in values])
            stated = stage.spread(known[call_codes], 0)
            codes = np.where(stated > 0, stated, codes)
        if (uncalled := ~self.has_call).any():
            values = [getattr(entry, field) for entry in self.where(uncalled)]
            codes[uncalled] = [positions.setdefault(value, len(positions)) for value in values]
        return list(positions), codes

    def values(self, field: str) -> list[Any]:
        """Each entry's ``op`` or ``group``."""
        values, codes = self.coded(field)
        return [values[code] for code in codes.tolist()]
