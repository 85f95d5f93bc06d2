"""Follows single collectives from the host call to the Chakra node, by their ids."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from trace_lint.model.collectives import Calls, CommNodes, DeviceNodes, Kernels
from trace_lint.model.ledger import Attached, CallsAt, Ledger
from trace_lint.model.run import Process
from trace_lint.model.summary import STAGES, TREE_BROKEN, Summary
from trace_lint.runs import same_recording
from trace_lint.toolkit import operations
from trace_lint.toolkit.arrays import Ints, Mask, lookup, np, take

Key = TypeVar("Key")


def build_ledger(process: Process) -> Ledger:
    host, kineto, linked, chakra = map(process.at, STAGES)
    joins = _Joins(host.calls if host else Calls())
    if linked:
        joins.add_linked_calls(linked)
    if kineto:
        joins.add_kineto(kineto, host or linked)
    if linked:
        joins.add_device_nodes(linked, has_kineto=kineto is not None)
    if chakra:
        joins.add_comm_nodes(chakra)
    ledger = joins.ledger()
    if linked and not kineto:
        _mark_untimed(ledger, linked)
    _mark_losses(ledger, process)
    return ledger


def _none() -> Ints:
    return np.zeros(0, dtype=np.int64)


class _Joins:
    """Gives each call, kernel and node of each file the number of its entry."""

    def __init__(self, host_calls: Calls) -> None:
        self.size = len(host_calls)
        self.calls = {"host": host_calls, "kineto": Calls(), "linked": Calls()}
        self.entry_of = {"host": np.arange(self.size), "kineto": _none(), "linked": _none()}
        self.kernels = Attached(Kernels(), _none())
        self.device_nodes = Attached(DeviceNodes(), _none())
        self.comm_nodes = Attached(CommNodes(), _none())
        #: Entries, by number.
        self.outside_window = self.superseded = self.misattached = _none()

    def _with_new_entries(self, entries: Ints) -> Ints:
        """These numbers, with that of a new entry for each -1."""
        new = entries < 0
        entries = np.where(new, self.size + new.cumsum() - 1, entries)
        self.size += int(new.sum())
        return entries

    def _new_entry(self) -> int:
        self.size += 1
        return self.size - 1

    def _rows(self, stage: str) -> Ints:
        """For each entry, its row among a file's calls, or -1."""
        rows = np.full(self.size, -1, dtype=np.int64)
        rows[self.entry_of[stage]] = np.arange(len(self.entry_of[stage]))
        return rows

    def _graph_ids(self) -> tuple[Ints, Ints]:
        """The record function ids of the host's calls, or else the linked, and their entries."""
        ids, entries = [], []
        for stage in ("host", "linked"):
            rf_ids, row = self.calls[stage].rf_ids
            entry = self.entry_of[stage][row]
            counts = (stage == "host") | (entry >= len(self.calls["host"]))
            ids.append(rf_ids[counts])
            entries.append(entry[counts])
        return np.concatenate(ids), np.concatenate(entries)

    def _match(self, calls: Calls) -> Ints:
        """Each call's entry by the first of its ids that one has, or -1. No entry takes two."""
        known_ids, known_entries = self._graph_ids()
        ids, row = calls.rf_ids
        entry = take(known_entries, lookup(known_ids, ids))
        row, entry = row[entry >= 0], entry[entry >= 0]
        first_id = np.unique(row, return_index=True)[1]
        row, entry = row[first_id], entry[first_id]
        first_claim = np.unique(entry, return_index=True)[1]
        matched = np.full(len(calls), -1, dtype=np.int64)
        matched[row[first_claim]] = entry[first_claim]
        return matched

    def add_linked_calls(self, linked: Summary) -> None:
        self.entry_of["linked"] = self._with_new_entries(self._match(linked.calls))
        self.calls["linked"] = linked.calls

    def add_kineto(self, kineto: Summary, graph: Summary | None) -> None:
        calls, known = kineto.calls, self.size
        if graph and same_recording.ids_agree(graph, kineto):
            self._join_by_ids(kineto, graph)
        elif known == len(calls) and self._operations() == calls.values("op"):
            self.entry_of["kineto"] = np.arange(known)
        else:
            self.entry_of["kineto"] = self._with_new_entries(np.full(len(calls), -1))
            self.outside_window = np.arange(known)
        self.calls["kineto"] = calls
        of_calls = take(self.entry_of["kineto"], kineto.kernels.numbers("call"))
        self.kernels = Attached(kineto.kernels, self._with_new_entries(of_calls))

    def _operations(self) -> list[str]:
        """The operations of the entries so far: the host's, then those only the linked file has."""
        host, linked = self.calls["host"], self.calls["linked"]
        return host.values("op") + linked.where(self.entry_of["linked"] >= len(host)).values("op")

    def _join_by_ids(self, kineto: Summary, graph: Summary) -> None:
        known, matched = self.size, self._match(kineto.calls)
        entries = self.entry_of["kineto"] = self._with_new_entries(matched)
        ids, row = kineto.calls.rf_ids
        only_kineto = np.setdiff1d(entries[matched < 0], entries[row[_covers(graph, ids)]])

        graph_ids, graph_entries = self._graph_ids()
        only_graph = np.setdiff1d(np.arange(known), matched)
        # A call whose middle record is absent from the tree falls into two, which Kineto unites.
        in_both = take(graph_entries, lookup(graph_ids, ids))
        self.superseded = np.intersect1d(only_graph, in_both)
        uncovered = np.setdiff1d(only_graph, graph_entries[_covers(kineto, graph_ids)])
        self.outside_window = np.append(only_kineto, uncovered)

    def add_device_nodes(self, linked: Summary, has_kineto: bool) -> None:
        # The linker copies a kernel's name and start, which identify it whatever it hangs under.
        kernels = self.kernels.table
        starts = (ts / 1000 for ts in kernels.values("ts"))
        identities = zip(kernels.values("name"), starts, strict=True)
        by_kernel = _latest_entries(identities, self.kernels.entry)
        nodes = linked.device_nodes
        above = take(self.entry_of["linked"], nodes.numbers("call"))
        entries = []
        for name, ts, under in zip(
            nodes.values("name"), nodes.values("ts"), above.tolist(), strict=True
        ):
            if (name, ts or 0.0) in by_kernel:
                entries.append(by_kernel[name, ts or 0.0])
            elif has_kineto and not operations.is_comm_kernel(name):
                entries.append(-1)  # A compute kernel that wrong ids have hung under a call.
            else:
                entries.append(under if under >= 0 else self._new_entry())
        entry = np.array(entries, dtype=np.int64)
        self.device_nodes = Attached(nodes, entry)
        # The linker leaves the parents of a 1.0.1 trace stale, so they prove nothing.
        if linked.schema != "1.0.1":
            self.misattached = entry[(entry >= 0) & (entry != above)]

    def add_comm_nodes(self, chakra: Summary) -> None:
        nodes = self.device_nodes.table
        live = np.where(
            np.isin(self.device_nodes.entry, self.superseded), -1, self.device_nodes.entry
        )
        by_id = _latest_entries(zip(nodes.values("id"), nodes.values("name"), strict=True), live)
        by_rf_id = self._entries_by_rf_id()
        entries = []
        for node in chakra.comm_nodes:
            if node.is_cpu:
                entries.append(-1)
                continue
            found = by_id.get((node.id, node.name), by_rf_id.get(node.rf_id or 0))
            entries.append(self._new_entry() if found is None else found)
        self.comm_nodes = Attached(chakra.comm_nodes, np.array(entries, dtype=np.int64))

    def _entries_by_rf_id(self) -> dict[int, int]:
        """By the ids in the host ET or linked file or, failing that, the first use in Kineto."""
        call_ids, row = self.calls["kineto"].rf_ids
        ids = np.append(call_ids, self.kernels.table.numbers("owner_rf_id"))
        entries = np.append(self.entry_of["kineto"][row], self.kernels.entry)
        last_first = (ids > 0).nonzero()[0][(-entries[ids > 0]).argsort()]
        found = dict(zip(ids[last_first].tolist(), entries[last_first].tolist(), strict=True))
        ids, entries = self._graph_ids()
        live = ~np.isin(entries, self.superseded)
        return found | dict(zip(ids[live].tolist(), entries[live].tolist(), strict=True))

    def _marked(self, entries: Ints) -> Mask:
        mask = np.zeros(self.size, dtype=bool)
        mask[entries] = True
        return mask

    def ledger(self) -> Ledger:
        kept = ~self._marked(self.superseded)
        renumbered = np.where(kept, kept.cumsum() - 1, -1)

        def calls(stage: str) -> CallsAt:
            return CallsAt(self.calls[stage], self._rows(stage)[kept].astype(np.int32))

        def attached(records: Attached) -> Attached:
            return Attached(records.table, take(renumbered, records.entry).astype(np.int32))

        ledger = Ledger(
            host=calls("host"),
            kineto=calls("kineto"),
            linked=calls("linked"),
            kernels=attached(self.kernels),
            device_nodes=attached(self.device_nodes),
            comm_nodes=attached(self.comm_nodes),
            misattached=self._marked(self.misattached)[kept],
            outside_window=self._marked(self.outside_window)[kept],
            lost_stage=np.full(int(kept.sum()), -1, dtype=np.int8),
        )
        if len(self.misattached):
            # The kernel of a batch rightly hangs under just one of its calls.
            ledger.misattached &= (ledger.linked.row >= 0) & ~ledger.batched
        return ledger


def _latest_entries(keys: Iterable[Key], entries: Ints) -> dict[Key, int]:
    """For each key, the last entry that has it. Entries of -1 are left out."""
    found: dict[Key, int] = {}
    for key, entry in zip(keys, entries.tolist(), strict=True):
        if entry > found.get(key, -1):
            found[key] = entry
    return found


def _covers(file: Summary, rf_ids: Ints) -> Mask:
    """Whether the file's recorder was running when each of these ids was given out."""
    low, high = file.rf_range or (0, 0)
    return (low <= rf_ids) & (rf_ids <= high)


def _mark_untimed(ledger: Ledger, linked: Summary) -> None:
    """A reachable call that the linker gave no time lay outside the Kineto trace."""
    timed = linked.calls.mask("timed")
    if timed.any() and not linked.was_repaired(TREE_BROKEN):
        reachable = linked.calls.mask("missing_ancestor", lambda ancestor: ancestor is None)
        ledger.outside_window = ledger.linked.spread(reachable & ~timed)


def _mark_losses(ledger: Ledger, process: Process) -> None:
    """Note, for each collective, the first stage that should have it and does not."""
    kineto = process.at("kineto")
    alone = kineto is not None and kineto.world_size == 1
    due, followed = ledger.needs_kernel & (not alone), ~ledger.outside_window
    for position, stage in enumerate(STAGES):
        file = process.at(stage)
        if file is None or stage == "host":
            continue
        present = ledger.counts(stage) > 0
        if stage == "kineto":
            present |= ledger.batched
        absent = followed & due & ~present
        if not file.lost_records:
            ledger.lost_stage[absent] = position
        due, followed = due | present, followed & ~absent
