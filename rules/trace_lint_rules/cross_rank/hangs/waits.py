"""Who waits for whom, and where the waiting ends."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from trace_lint import Transfer
from trace_lint.toolkit.operations import DEFAULT_GROUP
from trace_lint_rules.cross_rank.hangs.job_state import JobState, Launch, RankState, UnequalSizes


@dataclass(eq=False)
class BlockedCall:
    """The ranks that are blocked in one collective, or one rank in its sends and receives."""

    launch: Launch
    ranks: list[int] = field(default_factory=list)
    #: The ranks that it cannot finish without.
    lacks: set[int] = field(default_factory=set)


class WaitGraph:
    def __init__(self, job: JobState) -> None:
        self.job = job
        #: By rank, a launch that it has not finished although its peers have.
        self.overtaken = dict(self._overtaken())
        #: The ranks whose GPU has not started a launch although a peer's has.
        self.unstarted: set[int] = set()
        self.blocked_calls = self._blocked_calls()
        self.blocked_in = {
            rank: blocked for blocked in self.blocked_calls for rank in blocked.ranks
        }
        self.waiting_for: dict[int, list[BlockedCall]] = defaultdict(list)
        for blocked in self.blocked_calls:
            blocked.lacks = set(self._lacked(blocked))
            for rank in blocked.lacks:
                self.waiting_for[rank].append(blocked)

    def _overtaken(self) -> Iterator[tuple[int, Launch]]:
        job = self.job
        finished: dict[str, list[int]] = defaultdict(list)
        for state in job.ranks.values():
            for group in state.reached.keys() - job.unnumbered:
                finished[group].append(state.finished(group))
        for numbers in finished.values():
            numbers.sort()

        has_silent_member = functools.cache(job.has_silent_member)

        def is_over(launch: Launch) -> bool:
            numbers = finished[launch.group]
            if launch.seq is None or not numbers:
                return False
            if launch.synchronizes:
                return numbers[-1] >= launch.seq
            # One member can finish a rooted collective alone, so all the others must have finished.
            all_are_known = len(numbers) == len(job.members[launch.group]) > 1
            return all_are_known and numbers[1] >= launch.seq

        for rank, state in job.ranks.items():
            if launch := next(filter(is_over, state.unfinished.values()), None):
                if job.from_logs or not has_silent_member(launch.group):
                    yield rank, launch
            elif (
                state.delivered and state.current and state.delivered >= {*state.current.transfers}
            ):
                yield rank, state.current

    def launches(self, blocked: BlockedCall) -> Iterator[Launch]:
        """What each rank that is blocked in a call knows of it."""
        return filter(None, (self.job.ranks[rank].current for rank in blocked.ranks))

    def _counterpart(self, rank: int, launch: Launch, transfer: Transfer) -> Transfer | None:
        """The other end of a send or receive, if the peer is blocked in it."""
        peer = self.job.peer(rank, launch.group, transfer)
        state = None if peer is None else self.job.ranks.get(peer)
        theirs = state.posted or [state.current] if state and state.current else []
        for other in (t for call in theirs if call.group == launch.group for t in call.transfers):
            fits = other.peer is None or self.job.global_rank(launch.group, other.peer) == rank
            if fits and other.sends != transfer.sends:
                return other
        return None

    def _blocked_calls(self) -> list[BlockedCall]:
        by_call: dict[object, dict[int, Launch]] = defaultdict(dict)
        for rank, state in sorted(self.job.ranks.items()):
            if (launch := state.current) is None or rank in self.overtaken:
                continue
            if launch.seq is None:
                if self._only_peer_started(rank, launch):
                    self.unstarted.add(rank)
                else:
                    by_call[rank][rank] = launch
            else:
                is_numbered = launch.group not in self.job.unnumbered
                by_call[launch.group, launch.seq if is_numbered else None][rank] = launch
        blocked_calls = []
        for launches in by_call.values():
            if any(launch.started for launch in launches.values()):
                self.unstarted |= {rank for rank in launches if _is_only_queued(launches[rank])}
            ranks = [rank for rank in launches if rank not in self.unstarted]
            best = max(ranks, key=lambda rank: launches[rank].arguments is not None)
            blocked_calls.append(BlockedCall(launches[best], ranks))
        return blocked_calls

    def _only_peer_started(self, rank: int, launch: Launch) -> bool:
        answered = (t for t in launch.transfers if self._counterpart(rank, launch, t))
        peers = (self.job.peer(rank, launch.group, transfer) for transfer in answered)
        answers = (self.job.ranks[peer].current for peer in peers if peer is not None)
        return not launch.started and any(answer and answer.started for answer in answers)

    def _lacked(self, blocked: BlockedCall) -> Iterator[int]:
        job, launch = self.job, blocked.launch
        if launch.seq is None:
            yield from self._lacked_peers(blocked.ranks[0], launch)
            return
        is_numbered = launch.group not in job.unnumbered
        for rank in job.members.get(launch.group, ()):
            state = job.ranks.get(rank)
            is_through = state and is_numbered and _is_past(state, launch.group, launch.seq)
            if self.blocked_in.get(rank) is not blocked and not is_through:
                yield rank

    def _lacked_peers(self, rank: int, launch: Launch) -> Iterator[int]:
        for transfer in launch.transfers:
            peer = self.job.peer(rank, launch.group, transfer)
            if peer is None or transfer in self.job.ranks[rank].delivered:
                continue
            if peer not in self.blocked_in or not self._counterpart(rank, launch, transfer):
                yield peer

    def unequal_messages(self) -> Iterator[UnequalSizes]:
        """The sends whose peer is blocked in a receive of another size."""
        for blocked in self.blocked_calls:
            sender, launch = blocked.ranks[0], blocked.launch
            sends = [transfer for transfer in launch.transfers if transfer.sends]
            if len({send.peer for send in sends}) < len(sends):
                continue  # Of several sends to one peer, nothing tells which it is receiving.
            for send in sends:
                receiver = self.job.peer(sender, launch.group, send)
                receive = self._counterpart(sender, launch, send)
                if receiver in self.blocked_in and receive and receive.elements != send.elements:
                    yield UnequalSizes(sender, receiver, send.elements, receive.elements)

    def is_unknown(self, rank: int) -> bool:
        """Whether nothing says what the rank was doing about the launches that lack it."""
        state = self.job.ranks.get(rank)
        if state is None or not state.partial:
            return state is None
        return all(blocked.launch.group != DEFAULT_GROUP for blocked in self.waiting_for[rank])

    @property
    def ends(self) -> list[int]:
        """The ranks that are waited for, and wait for nobody."""
        return sorted(rank for rank in self.waiting_for if rank not in self.blocked_in)

    def ahead(self, blocked: BlockedCall) -> Iterator[BlockedCall]:
        """The calls that hold up the ranks that this one lacks."""
        return (self.blocked_in[rank] for rank in sorted(blocked.lacks) if rank in self.blocked_in)

    def behind(self, blocked: BlockedCall) -> Iterator[BlockedCall]:
        """The calls that lack a rank that is blocked in this one."""
        return (other for rank in blocked.ranks for other in self.waiting_for.get(rank, ()))

    def circles(self) -> Iterator[list[BlockedCall]]:
        """The sets of blocked calls that wait for each other, and for no other call."""
        settled: set[BlockedCall] = set()
        for blocked in self.blocked_calls:
            while blocked not in settled:
                onward, back = reach([blocked], self.ahead), reach([blocked], self.behind)
                if further := [other for other in onward if other not in back]:
                    blocked = further[-1]
                    continue
                settled.update(back)
                if len(onward) > 1:
                    yield list(onward)


def _is_past(state: RankState, group: str, seq: int) -> bool:
    """Whether a rank finished a collective, or has issued it and waits in a later one."""
    waits_in = state.current.seq if state.current and state.current.group == group else None
    return state.finished(group) >= seq or (waits_in or 0) > seq


def _is_only_queued(launch: Launch) -> bool:
    """Only dumps record GPU starts, so a call from a log never counts."""
    is_from_log = launch.line is not None
    return not launch.started and not is_from_log


def reach(
    first: Iterable[BlockedCall], step: Callable[[BlockedCall], Iterable[BlockedCall]]
) -> dict[BlockedCall, int]:
    """Every blocked call that can be reached, with the number of steps to it, nearest first."""
    distances = dict.fromkeys(first, 0)
    queue = list(distances)
    for blocked in queue:
        for other in step(blocked):
            if other not in distances:
                distances[other] = distances[blocked] + 1
                queue.append(other)
    return distances
