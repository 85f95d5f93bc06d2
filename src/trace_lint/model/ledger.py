"""Follows single collectives from the host call to the Chakra node, by their ids."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import msgspec

from trace_lint.analysis import pairing
from trace_lint.model import names
from trace_lint.model.collectives import Call, CommNode, DeviceNode, Kernel
from trace_lint.model.summary import Stage, Summary

if TYPE_CHECKING:
    from trace_lint.model.run import Process


class Loss(NamedTuple):
    """How a collective was lost. Packs supply these; see ``loss_explainer``."""

    mechanism: str
    cause: str
    hint: str
    caused_by: tuple[str, ...] = ()


class Entry(msgspec.Struct, eq=False):
    """One collective on one rank. What a stage lacks is None or empty."""

    host: Call | None = None
    kineto: Call | None = None
    #: The call's nodes in the linked file.
    linked: Call | None = None
    kernels: list[Kernel] = []
    device_nodes: list[DeviceNode] = []
    comm_nodes: list[CommNode] = []
    #: Whether the linker put its kernel under something other than its call.
    misattached: bool = False
    #: Whether only one of the two recorders was running when it was called.
    outside_window: bool = False
    lost_at: Stage | None = None
    loss: Loss | None = None

    @property
    def call(self) -> Call | None:
        return self.kineto or self.host or self.linked

    @property
    def graph_call(self) -> Call | None:
        """The call as the host ET, or failing that the linked file, has it."""
        return self.host or self.linked

    @property
    def op(self) -> str:
        return (self.call or self._first()).op

    @property
    def group(self) -> str | None:
        for call in (self.kineto, self.host, self.linked):
            if call and call.group:
                return call.group
        return None if self.call else self._first().group

    def _first(self) -> Kernel | DeviceNode | CommNode:
        return (self.kernels or self.device_nodes or self.comm_nodes)[0]

    @property
    def needs_kernel(self) -> bool:
        """Whether this is a call that NCCL answers with a kernel."""
        calls = [call for call in (self.kineto, self.host, self.linked) if call]
        return (
            any(call.backend == "nccl" for call in calls)
            and not any(call.moves_nothing for call in calls)
            and calls[0].excuse in (None, "lost")
        )

    @property
    def batch(self) -> int:
        return self.call.batch if self.call else 0

    def count(self, stage: Stage) -> int:
        if stage == "host":
            return int(self.host is not None)
        if stage == "kineto":
            return len(self.kernels)
        return len(self.device_nodes if stage == "linked" else self.comm_nodes)


def build_ledger(process: Process) -> list[Entry]:
    host, kineto, linked = process.host, process.kineto, process.linked
    entries = [Entry(host=call) for call in host.calls] if host else []
    of_linked = _join_linked_calls(entries, linked) if linked else []
    if kineto:
        _join_kineto(entries, kineto, host or linked)
    if linked:
        _join_device_nodes(entries, linked, of_linked, kineto is not None)
    if process.chakra:
        _join_comm_nodes(entries, process.chakra, linked is not None)
    if linked and not kineto:
        _mark_untimed(entries, linked)
    alone = process.kineto is not None and process.kineto.world_size == 1
    for entry in entries:
        entry.lost_at = _lost_at(entry, process, alone)
    return entries


def _by_rf_id(entries: list[Entry]) -> dict[int, Entry]:
    return {
        rf_id: entry for entry in entries if (call := entry.graph_call) for rf_id in call.rf_ids
    }


def _join_linked_calls(entries: list[Entry], linked: Summary) -> list[Entry]:
    known, joined = _by_rf_id(entries), []
    for call in linked.calls:
        entry = next((known[i] for i in call.rf_ids if i in known), None)
        if entry is None or entry.linked:
            entries.append(entry := Entry())
        entry.linked = call
        joined.append(entry)
    return joined


def _join_kineto(entries: list[Entry], kineto: Summary, graph: Summary | None) -> None:
    by_ids = graph is not None and pairing.ids_agree(graph, kineto)
    known = _by_rf_id(entries) if by_ids else {}
    in_order = not by_ids and [e.op for e in entries] == [call.op for call in kineto.calls]
    joined = list(entries) if in_order else []
    for entry, call in zip(joined, kineto.calls, strict=False):
        entry.kineto = call
    for call in [] if in_order else kineto.calls:
        found = next((known[i] for i in call.rf_ids if i in known), None)
        if found is None or found.kineto:
            entries.append(found := Entry())
            found.outside_window = by_ids and not _covers(graph, call)
        found.kineto = call
        joined.append(found)
    if by_ids:
        # A call whose middle record is absent from the tree falls into two, which Kineto unites.
        seen = {rf_id for call in kineto.calls for rf_id in call.rf_ids}
        halves = {e for i, e in known.items() if i in seen and e.kineto is None}
        entries[:] = [entry for entry in entries if entry not in halves]
    for entry in entries:
        if entry.kineto is None and entry.graph_call:
            entry.outside_window = not (by_ids and _covers(kineto, entry.graph_call))
    for kernel in kineto.kernels:
        if kernel.call is None:
            entries.append(Entry(kernels=[kernel]))
        else:
            joined[kernel.call].kernels.append(kernel)


def _covers(file: Summary | None, call: Call) -> bool:
    low, high = (file and file.rf_range) or (0, 0)
    return any(low <= rf_id <= high for rf_id in call.rf_ids)


def _join_device_nodes(
    entries: list[Entry], linked: Summary, of_linked: list[Entry], has_kineto: bool
) -> None:
    # The linker copies a kernel's name and start, which identify it whatever it hangs under.
    by_kernel = {(k.name, k.ts / 1000): entry for entry in entries for k in entry.kernels}
    for node in linked.device_nodes:
        under = None if node.call is None else of_linked[node.call]
        entry = by_kernel.get((node.name, node.ts or 0.0))
        if entry is None and has_kineto and not names.is_comm_kernel(node.name):
            continue  # A compute kernel that wrong ids have hung under a call.
        entry = entry or under
        if entry is None:
            entries.append(entry := Entry())
        elif entry is not under and entry.linked and not entry.batch:
            entry.misattached = entry.misattached or linked.schema != "1.0.1"
        entry.device_nodes.append(node)


def _join_comm_nodes(entries: list[Entry], chakra: Summary, has_linked: bool) -> None:
    by_id = {(node.id, node.name): entry for entry in entries for node in entry.device_nodes}
    by_rf_id = _by_rf_id(entries)
    for entry in entries:
        for rf_id in entry.kineto.rf_ids if entry.kineto else []:
            by_rf_id.setdefault(rf_id, entry)
        for kernel in entry.kernels:
            by_rf_id.setdefault(kernel.owner_rf_id or -1, entry)
    by_rf_id.pop(-1, None)
    for node in chakra.comm_nodes:
        if node.is_cpu:
            continue
        found = by_id.get((node.id, node.name)) if has_linked else None
        found = found or by_rf_id.get(node.rf_id or 0)
        if found is None:
            entries.append(found := Entry())
        found.comm_nodes.append(node)


def _mark_untimed(entries: list[Entry], linked: Summary) -> None:
    """A reachable call that the linker gave no time lay outside the Kineto trace."""
    if any(call.timed for call in linked.calls) and not linked.was_repaired("orphaned-subtree"):
        for entry in entries:
            call = entry.linked
            entry.outside_window = bool(call and not call.timed and call.missing_ancestor is None)


def _lost_at(entry: Entry, process: Process, alone: bool) -> Stage | None:
    """The first stage that should have the collective and does not."""
    if entry.outside_window:
        return None
    due = entry.needs_kernel and not alone
    for stage in ("kineto", "linked", "chakra"):
        file = process.at(stage)
        if file is None:
            continue
        if entry.count(stage) or (stage == "kineto" and entry.batch):
            due = True
        elif due:
            return None if file.lost_records else stage
    return None
