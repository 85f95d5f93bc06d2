"""Where each rank was when the job stopped, whether a dump or a log says so."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from trace_lint import CallArguments, Summary, Transfer
from trace_lint.toolkit import p2p
from trace_lint.toolkit.operations import BATCH, DEFAULT_GROUP, P2P, ROOTED

#: In nanoseconds.
MILLISECOND, SECOND = 10**6, 10**9
#: The ``seq`` of a call for which a log gives none. Real ones count from 1.
UNKNOWN_NUMBER = 0
#: What torch calls a group that the job has not described.
_NO_DESCRIPTION = ("", "undefined", "default_pg")


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One rank's call of a collective, or its sends and receives."""

    group: str
    #: Its number in the group. Sends and receives have none that other ranks share.
    seq: int | None
    #: None if a log gives only the number.
    arguments: CallArguments | None
    started: bool = False
    #: Whether the host did not wait for it in the call itself, as with ``irecv``.
    is_posted: bool = False
    site: str | None = None
    record: str | None = None
    line: int | None = None
    #: In nanoseconds, where known.
    created: int | None = None
    waited: int | None = None
    timeout: int | None = None

    @property
    def op(self) -> str:
        return self.arguments.op if self.arguments else "collective"

    @property
    def timed_out(self) -> bool:
        return bool(self.waited and self.timeout and self.waited >= self.timeout)

    @property
    def transfers(self) -> tuple[Transfer, ...]:
        return self.arguments.transfers if self.arguments else ()

    @property
    def synchronizes(self) -> bool:
        """Whether no member can finish it until all have entered."""
        return self.op not in (*ROOTED, *P2P, BATCH)


class Unseen(Enum):
    """Why a rank may be waiting although its dump shows nothing pending."""

    MESSAGE = "up to torch 2.14, gloo records no send, receive or `monitored_barrier`"
    BATCH = "a send or a receive can be marked as finished before it is"
    FAILURE = "this backend records a call that failed as one that finished"
    UNMARKED = "a call that its peers finished may have failed on it"
    LOST = "its buffer was too small to keep the entries of that time"


@dataclass(eq=False)
class RankState:
    """How far one rank got."""

    rank: int
    file: Summary
    #: The launch that it is blocked in, and the last that it got through.
    current: Launch | None = None
    last: Launch | None = None
    #: By group: the number of the last collective that it issued, and its first unfinished one.
    reached: dict[str, int] = field(default_factory=dict)
    unfinished: dict[str, Launch] = field(default_factory=dict)
    #: By group, a bound on ``finished``, where unfinished calls may have lost their entries.
    finished_at_most: dict[str, int] = field(default_factory=dict)
    #: Where messages do not queue behind each other, as on gloo: all that are unfinished.
    posted: list[Launch] = field(default_factory=list)
    #: The messages of ``current`` whose other end is finished.
    delivered: set[Transfer] = field(default_factory=set)
    #: If that is a batch: its messages that may have been delivered, for all that the dumps show.
    unpaired: set[Transfer] = field(default_factory=set)
    unseen: Unseen | None = None
    #: If it went on after the others' timeout: how long after it, in nanoseconds.
    resumed_after: int | None = None
    #: Whether all that is known of it is its place in the default group.
    partial: bool = False

    @property
    def may_wait_elsewhere(self) -> bool:
        """Whether ``current`` may name other ranks than it really waits for."""
        return self.unseen is Unseen.LOST or bool(self.unpaired)

    def finished(self, group: str) -> int:
        """The number of the last collective that it is known to have got through."""
        launch = self.unfinished.get(group)
        last = launch.seq - 1 if launch and launch.seq is not None else self.reached.get(group, -1)
        return min(last, self.finished_at_most.get(group, last))


@dataclass
class JobState:
    """The state of each rank that left a dump or a log line, and of the groups."""

    ranks: dict[int, RankState] = field(default_factory=dict)
    members: dict[str, Sequence[int]] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    #: The groups whose numbers cannot be compared across ranks.
    unnumbered: set[str] = field(default_factory=set)
    #: The groups that may have more members than are known.
    inferred: set[str] = field(default_factory=set)
    #: Ranks whose silence is no sign of failure: their dump is damaged, or none was expected.
    excused: set[int] = field(default_factory=set)
    #: Beside dumps: the ranks that a log shows to have given up on a call.
    gave_up: set[int] = field(default_factory=set)
    #: By rank, where its watchdog was itself reported stuck.
    stuck_watchdogs: dict[int, tuple[Summary, int]] = field(default_factory=dict)
    #: The ranks whose dumps are of another moment than a peer's, each with a group that shows it.
    out_of_step: dict[int, str] = field(default_factory=dict)
    #: Whether the library runs on the host's threads, and so has no GPU to wait for.
    on_threads: bool = False
    #: Whether a rank's last call is marked as over, as it would also be had it failed.
    failure_looks_finished: bool = False
    #: Whether a rank writes its dump only if it fails itself, as under nccl2.
    only_failed_ranks_dump: bool = False
    #: Whether the recorder is gloo's own, which has no entries for sends and receives.
    records_no_messages: bool = False
    #: Whether its counters show that the job made such calls.
    hides_calls: bool = False
    from_logs: bool = False
    #: Whether a log shows one rank's line in place of several ranks'.
    folded: bool = False

    @property
    def timed_out(self) -> bool:
        launches = (state.current for state in self.ranks.values() if state.current)
        return any(launch.timed_out for launch in launches)

    def name_group(self, group: str) -> str:
        if group == DEFAULT_GROUP:
            return "the default group"
        if not group:
            return "a group that the log does not name"
        return f"group {group}{self.describe(group)}"

    def describe(self, group: str) -> str:
        """What the job calls the group, in parentheses, if anything."""
        description = self.descriptions.get(group, "")
        return "" if description in _NO_DESCRIPTION else f" ({description})"

    def global_rank(self, group: str, local: int | None) -> int | None:
        return (
            None if group in self.inferred else p2p.global_rank(self.members.get(group, ()), local)
        )

    def peer(self, rank: int, group: str, transfer: Transfer) -> int | None:
        """The global rank at the other end of a message. In a pair, it need not be stated."""
        members = () if group in self.inferred else self.members.get(group, ())
        if transfer.peer is None and len(members) == 2 and rank in members:
            return members[1 - members.index(rank)]
        return self.global_rank(group, transfer.peer)

    def knows_parties(self, rank: int, launch: Launch) -> bool:
        """Whether all who take part are known. A log names no peer, nor does a receive from any."""
        if launch.seq is not None:
            return launch.group not in self.inferred
        peers = [self.peer(rank, launch.group, transfer) for transfer in launch.transfers]
        return bool(peers) and None not in peers

    def silent(self) -> set[int]:
        """The ranks that left neither a dump nor a log line."""
        return set(self.members[DEFAULT_GROUP]) - self.ranks.keys()

    def has_silent_member(self, group: str) -> bool:
        """If a member died in a call, some may have got through it while it failed on others."""
        if not self._suspected:
            return False
        return group in self.inferred or any(
            rank in self._suspected for rank in self.members[group]
        )

    @cached_property
    def _suspected(self) -> set[int]:
        return self.silent() - self.excused

    def issued_by_all(self) -> dict[str, int]:
        """By group, the last collective that every member has issued, as far as is known."""
        least: dict[str, int] = {}
        for state in self.ranks.values():
            for group in state.reached.keys() - self.unnumbered:
                least[group] = min(state.reached[group], least.get(group, state.reached[group]))
        return least


class UnequalSizes(NamedTuple):
    """A message, or one split of an all-to-all, whose receiver expects another size."""

    sender: int
    receiver: int
    sent: int
    expected: int
