"""Makes a large send wait until its receive is posted, as it does on a GPU.

ASTRA-sim sends at once. A late receiver would find its data there, however slow the network.
"""

from __future__ import annotations

from collections import defaultdict, deque
from itertools import groupby

from trace_lint import Comm, Conversion
from trace_lint.toolkit.operations import P2P

#: NCCL's buffers can take a smaller message before the receiver is ready.
_BUFFERED = 2**19


def sides_of_messages(plan: Conversion) -> list[dict[str, list[Comm]]]:
    """For each set of like messages, its sends and its receives, which match in order."""
    sides: dict[tuple[object, ...], dict[str, list[Comm]]] = defaultdict(lambda: defaultdict(list))
    for comm in (comm for comms in plan.comms.values() for comm in comms):
        if comm.op in P2P and not comm.replayed:
            sides[comm.source, comm.destination, comm.tag, comm.size][comm.op].append(comm)
    return list(sides.values())


def add_handshakes(plan: Conversion) -> None:
    counterpart: dict[Comm, Comm] = {}
    for by_op in sides_of_messages(plan):
        for send, receive in zip(by_op["send"], by_op["recv"], strict=False):
            counterpart[send], counterpart[receive] = receive, send
    large = {
        comm
        for comm, other in counterpart.items()
        if (comm.size or 0) >= _BUFFERED and comm.origin.kernels and other.origin.kernels
    }
    if not large:
        return
    safe = _StrictOrder(plan, counterpart, large).run()
    tag = max(comm.tag or 0 for comm in counterpart) + 1
    for rank, comms in plan.comms.items():
        for comm in (comm for comm in comms if comm in safe):
            comm.ready_tag = tag
            if comm.op == "send":
                said = (
                    "send: waits for a one-byte `[ready]` from its receiver, as ASTRA-sim would not"
                )
                plan.note(rank, said)


class _StrictOrder:
    """Runs each rank's calls one after another, to find the handshakes that cannot deadlock.

    A graph's nodes wait only for earlier calls, so what finishes here finishes there too.
    """

    def __init__(self, plan: Conversion, counterpart: dict[Comm, Comm], wanted: set[Comm]) -> None:
        self.counterpart, self.wanted = counterpart, set(wanted)
        #: Each rank's calls that have not finished, in batches that share a kernel.
        self.queues = {
            rank: deque(
                list(batch)
                for _, batch in groupby(
                    (comm for comm in comms if not comm.replayed),
                    lambda comm: comm.origin.kernels or comm,
                )
            )
            for rank, comms in plan.comms.items()
        }
        self.posted: set[Comm] = set()
        #: For each collective, the members that have reached it.
        self.meeting: dict[Comm, set[int]] = {}
        meetings: dict[tuple[str | None, int], set[int]] = defaultdict(set)
        for queue in self.queues.values():
            counts: dict[str | None, int] = defaultdict(int)
            for comm in (comm for batch in queue for comm in batch if comm.op not in P2P):
                counts[comm.group] += 1
                self.meeting[comm] = meetings[comm.group, counts[comm.group]]

    def run(self) -> set[Comm]:
        while any(self.queues.values()):
            if sum(map(self._advance, self.queues)):
                continue
            heads = [comm for queue in self.queues.values() if queue for comm in queue[0]]
            blocked = [c for c in heads if c.op == "send" and not self._can_finish(c)]
            if not blocked:
                # Only asynchronous calls let the job go on from here, in an unknown order.
                return {c for c in self.wanted if {c, self.counterpart[c]} <= self.posted}
            self.wanted -= {blocked[0], self.counterpart[blocked[0]]}
        return self.wanted

    def _advance(self, rank: int) -> bool:
        """Go on until the rank must wait, and say whether anything happened."""
        queue, before = self.queues[rank], (len(self.queues[rank]), len(self.posted))
        while queue:
            self.posted.update(queue[0])
            for comm in queue[0]:
                self.meeting.get(comm, set()).add(rank)
            if not all(map(self._can_finish, queue[0])):
                break
            queue.popleft()
        return before != (len(queue), len(self.posted))

    def _can_finish(self, comm: Comm) -> bool:
        if comm.op not in P2P:
            return len(self.meeting[comm]) >= len(comm.members or ())
        waits = comm in self.wanted or (comm.op == "recv" and comm in self.counterpart)
        return not waits or self.counterpart[comm] in self.posted
