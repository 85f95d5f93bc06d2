"""Walks the ranks' reduced graphs together, as ASTRA-sim issues their COMM nodes."""

from __future__ import annotations

import heapq
import re
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trace_lint import Summary
from trace_lint.model.collectives import CommNode
from trace_lint.model.forecast import Outcome
from trace_lint.text import name_ranks
from trace_lint_rules import hints
from trace_lint_rules.tools.astra_sim.digest import Workload

MODELLED = ("all_reduce", "all_to_all", "all_gather", "reduce_scatter")
#: With four chunks, a smaller all-gather has chunks of no bytes.
SMALLEST_GATHER = 4
_INVALID = ("invalid-comm-node",)
_Message = tuple[int | None, int | None, int | None, int | None]


class Stop(NamedTuple):
    """Why the simulation does not finish."""

    outcome: Outcome
    key: str
    file: Summary
    reason: str
    hint: str
    error: str = ""
    caused_by: tuple[str, ...] = ()


def group_number(node: CommNode) -> int | None:
    """The group as std::stoi reads it; 0 means every rank, and None that it throws."""
    digits = re.match(r"\s*([+-]?\d{1,9})(?!\d)", node.group or "0")
    return int(digits[1]) if digits else None


def thrown(node: CommNode, rank: int) -> tuple[str, str, str] | None:
    """What is wrong with a node that makes ASTRA-sim throw, the error, and a hint."""
    if node.is_cpu:
        return (
            "is on the CPU",
            "Comm node should not be on CPU",
            "convert again with a current Chakra, or set `is_cpu_op` to false",
        )
    if names := [name for name in node.mistyped if name not in ("rf_id", "involved_dim")]:
        return (
            f"holds `{names[0]}` with the wrong type",
            "std::bad_cast",
            "write `pg_name` as a string, and the rest as integers",
        )
    if node.op in ("send", "recv"):
        own, peer = (
            (node.source, node.destination)
            if node.op == "send"
            else (node.destination, node.source)
        )
        if own not in (None, rank):
            error = (
                f"{node.op.title()} node should be issued by the"
                f" {'sender' if node.op == 'send' else 'receiver'}"
            )
            return f"names rank {own} as its own", error, "correct `comm_src` and `comm_dst`"
        needed = {
            "comm_dst" if node.op == "send" else "comm_src": peer,
            "comm_size": node.size,
            "comm_tag": node.tag,
        }
    elif group_number(node) is None:
        return (
            f"has the group name {node.group}, which is not a number",
            "stoi",
            "number the groups in the .et and in the group file",
        )
    else:
        needed = {"comm_type": None if node.op == "unknown" else 0, "comm_size": node.size}
    for name, value in needed.items():
        if value is None:
            fill = f"; for converted traces, {hints.repair_for('astra-sim')} does" * (
                name in ("comm_src", "comm_dst")
            )
            return (
                f"has no `{name}`",
                f"Attribute {name} not found in node {node.id}",
                f"give it `{name}`{fill}",
            )
    if node.op not in (*MODELLED, "broadcast", "send", "recv"):
        return (
            f"is a {node.op}, which ASTRA-sim does not model",
            "Unsupported collective comm type",
            f"replace it with one of {', '.join(MODELLED)}",
        )
    return None


class _Rank:
    def __init__(self, number: int, file: Summary, load: Workload) -> None:
        self.number, self.file, self.nodes = number, file, file.comm_nodes
        self.unguarded = set(load.unguarded)
        self.waiting = [-1 if waits is None else len(waits) for waits in load.gates]
        self.dependants: dict[int, list[int]] = defaultdict(list)
        for gate, waits in enumerate(load.gates):
            for other in waits or ():
                self.dependants[other].append(gate)
        self.freed = [gate for gate, count in enumerate(self.waiting) if count == 0]
        self.queue: list[tuple[float, int, int]] = []
        #: The collective that holds the rank's one communication slot.
        self.holding: int | None = None
        self.issued = 0

    def finish(self, gate: int) -> None:
        for other in self.dependants.pop(gate, ()):
            self.waiting[other] -= 1
            if self.waiting[other] == 0:
                self.freed.append(other)


class Walk:
    """``stop`` says why the ranks do not all finish, and is None if they do."""

    def __init__(
        self, loads: Mapping[int, tuple[Summary, Workload]], groups: Mapping[int, Sequence[int]]
    ) -> None:
        self.ranks = {number: _Rank(number, *load) for number, load in loads.items()}
        self.groups = groups
        self.sent: Counter[_Message] = Counter()
        self.receiving: dict[_Message, deque[tuple[_Rank, int]]] = defaultdict(deque)
        self.gathering: dict[int, list[_Rank]] = defaultdict(list)
        self.active = deque(self.ranks.values())
        self.stop: Stop | None = None
        while self.active and not self.stop:
            self._advance(self.active.popleft())
        self.stop = self.stop or self._deadlock()

    @property
    def unreceived(self) -> int:
        return sum(self.sent.values())

    def _advance(self, rank: _Rank) -> None:
        while not self.stop:
            if rank.freed:
                gate = rank.freed.pop()
                if gate >= len(rank.nodes):
                    rank.finish(gate)
                elif rank.nodes[gate].op == "recv":
                    self._issue(rank, gate)
                else:
                    heapq.heappush(rank.queue, (rank.nodes[gate].ready, rank.nodes[gate].id, gate))
            elif rank.queue and rank.holding is None:
                rank.issued += 1
                self._issue(rank, heapq.heappop(rank.queue)[2])
            else:
                return

    def _halt(
        self,
        outcome: Outcome,
        key: str,
        rank: _Rank,
        node: CommNode,
        what: str,
        hint: str,
        error: str = "",
        rules: tuple[str, ...] = (),
    ) -> None:
        self.stop = Stop(
            outcome,
            key,
            rank.file,
            f"node {node.id} of rank {rank.number} {what}",
            hint,
            error,
            rules,
        )

    def _issue(self, rank: _Rank, gate: int) -> None:
        node = rank.nodes[gate]
        if "involved_dim" in node.mistyped and not node.is_cpu:
            error = "Expected bool_list in involved_dim but found another type."
            self._halt(
                "crash",
                "node",
                rank,
                node,
                "holds `involved_dim` with the wrong type",
                "write it as a `bool_list`",
                error,
                _INVALID,
            )
        elif defect := thrown(node, rank.number):
            # Only these are issued outside the handler that logs an exception and carries on.
            fatal = gate in rank.unguarded and (node.ready > 0 or rank.issued <= 1)
            self._halt(
                "crash" if fatal else "stall",
                "node",
                rank,
                node,
                defect[0],
                defect[2],
                defect[1],
                _INVALID,
            )
        elif node.op in ("send", "recv"):
            self._transfer(rank, gate, node)
        else:
            self._collective(rank, gate, node)

    def _transfer(self, rank: _Rank, gate: int, node: CommNode) -> None:
        if not node.size:
            self._halt(
                "crash",
                "empty-send",
                rank,
                node,
                "transfers 0 bytes",
                "remove the node",
                "Assertion `chunk_size > 0' failed",
            )
        elif node.op == "recv":
            message: _Message = node.source, rank.number, node.tag, node.size
            if self.sent[message]:
                self.sent[message] -= 1
                rank.finish(gate)
            else:
                self.receiving[message].append((rank, gate))
        elif node.destination not in self.ranks:
            error = "Assertion `0 <= dest && dest < npus_count' failed"
            self._halt(
                "crash",
                "destination",
                rank,
                node,
                f"sends to rank {node.destination}, which has no graph",
                "correct `comm_dst`",
                error,
                ("missing-rank",),
            )
        else:
            rank.finish(gate)
            message = rank.number, node.destination, node.tag, node.size
            if self.receiving[message]:
                receiver, waiting = self.receiving[message].popleft()
                receiver.finish(waiting)
                self.active.append(receiver)
            else:
                self.sent[message] += 1

    def _collective(self, rank: _Rank, gate: int, node: CommNode) -> None:
        number = group_number(node) or 0
        members = self.groups.get(number) if number else self.ranks
        if members is None:
            hint = (
                f"pass the group file with `--comm-groups FILE`; {hints.repair_for('astra-sim')}"
                " writes one"
            )
            self._halt(
                "crash",
                "group",
                rank,
                node,
                f"is in group {number}, which no group file lists",
                hint,
                f"communicator group {number} not found",
            )
        elif node.op == "broadcast":
            rank.finish(gate)
        elif rank.number not in members:
            self._halt(
                "crash",
                "outsider",
                rank,
                node,
                f"is in group {number}, of which its rank is no member",
                "correct the group file",
            )
        elif len(members) == 1:
            self._halt(
                "stall",
                "one-rank",
                rank,
                node,
                "is a collective in a group of one rank",
                "retype the node as COMP_NODE",
            )
        elif node.dimensions is not None and not any(node.dimensions):
            self._halt(
                "stall",
                "dimensions",
                rank,
                node,
                "involves no dimension",
                "set an entry of `involved_dim` to true",
            )
        elif node.op == "all_gather" and (node.size or 0) < SMALLEST_GATHER:
            self._halt(
                "stall",
                "tiny",
                rank,
                node,
                f"is an all_gather of {node.size} bytes",
                f"raise `comm_size` to {SMALLEST_GATHER} or more",
            )
        else:
            rank.holding = gate
            self.gathering[number].append(rank)
            if len(self.gathering[number]) == len(members):
                self._complete(self.gathering.pop(number))

    def _complete(self, ranks: list[_Rank]) -> None:
        nodes = [rank.nodes[rank.holding or 0] for rank in ranks]
        for rank, node in zip(ranks, nodes, strict=True):
            if (node.op, node.size) != (nodes[0].op, nodes[0].size):
                what = (
                    f"is {node.op} of {node.size} bytes, while rank {ranks[0].number} issues"
                    f" {nodes[0].op} of {nodes[0].size}"
                )
                self._halt(
                    "stall",
                    "mismatch",
                    rank,
                    node,
                    what,
                    "give every member the same collectives, in the same order of ids",
                    "",
                    ("collective-mismatch",),
                )
                return
        for rank in ranks:
            rank.finish(rank.holding or 0)
            rank.holding = None
            self.active.append(rank)

    def _deadlock(self) -> Stop | None:
        for (source, *_), waiting in self.receiving.items():
            for rank, gate in waiting:
                what = f"waits for a send from rank {source} that never comes"
                self._halt(
                    "stall",
                    "receive",
                    rank,
                    rank.nodes[gate],
                    what,
                    "give a send the same peer, tag and size",
                    "",
                    ("unmatched-send-recv", "dependency-cycle"),
                )
                return self.stop
        for number, ranks in self.gathering.items():
            absent = set(self.groups[number] if number else self.ranks) - {
                rank.number for rank in ranks
            }
            node = ranks[0].nodes[ranks[0].holding or 0]
            what = f"({node.op}) waits for {name_ranks(absent)}, which will never issue it"
            self._halt(
                "stall",
                "waiting",
                ranks[0],
                node,
                what,
                "give every member the same collectives",
                "",
                ("collective-mismatch", "dependency-cycle", "dropped-collective"),
            )
            break
        return self.stop
