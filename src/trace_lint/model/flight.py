"""What a flight-recorder dump says of a job's last collectives."""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import msgspec

from trace_lint.model.summary import Group
from trace_lint.model.trace import Trace
from trace_lint.toolkit.arrays import Ints, np

#: Dumps are read in the order of their names, so this many groups cover those that soon recur.
CACHED_GROUPS = 256


class CallState(IntEnum):
    """How far a launch in a dump has got. A later state compares greater."""

    SCHEDULED = 0  #: enqueued, and not seen to start
    STARTED = 1  #: seen to start on the GPU, and not to finish
    #: Given up by the recorder without a sign of success. Up to torch 2.14 gloo's calls end so,
    #: even failed ones, and nccl2's sends and receives do as soon as they are issued.
    RETIRED = 2
    COMPLETED = 3  #: seen to finish


class Transfer(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A send or a receive."""

    sends: bool  #: true for a send, False for a receive
    #: The other side's rank within the group, or None for any.
    peer: int | None
    elements: int = 0  #: the size of its tensor in elements, or 0 if that is not recorded


class CallArguments(msgspec.Struct, frozen=True, array_like=True):
    """What was launched: a collective, or sends and receives."""

    op: str  #: such as ``all_reduce`` or ``send``, or ``coalesced`` for a batch
    inputs: tuple[int, ...] = ()  #: the number of elements in each input tensor
    outputs: tuple[int, ...] = ()  #: the number of elements in each output tensor
    dtypes: tuple[str, ...] = ()
    transfers: tuple[Transfer, ...] = ()  #: its sends and receives, of which a collective has none
    #: For a coalesced collective, the elements of each call inside it.
    pieces: tuple[int, ...] = ()

    @property
    def sizes(self) -> tuple[int, ...]:
        """The numbers of elements on which all members must agree, if the operation has any."""
        if self.pieces:
            return self.pieces
        if self.op in ("all_gather", "reduce_scatter"):
            shard, shards = (self.inputs, self.outputs)[:: 1 if self.op == "all_gather" else -1]
            # With uneven shards each rank has a size of its own, and only the list is common.
            return shards if len(shard) == 1 and len(set(shards)) > 1 else shard
        if self.op in ("all_reduce", "reduce"):
            return self.inputs
        return self.outputs if self.op == "broadcast" else ()

    @property
    def signature(self) -> str:
        """All that the members of a group must agree on, in words."""
        sizes = " + ".join(f"{size:,}" for size in self.sizes)
        details = " x ".join(filter(None, [sizes, "+".join(self.dtypes)]))
        return f"{self.op}({details})" if details else self.op


def count_elements(shape: list[int]) -> int:
    """A damaged shape gives a number that still fits a column."""
    return min(max(math.prod(shape[:64]), 0), 2**62)


class RecordedCalls(NamedTuple):
    """A row for each launch, oldest first. A batch of sends and receives is one launch."""

    record: Ints  #: the ``record_id`` of its last entry in the dump
    #: An index into ``Recording.group_names``.
    group: Ints
    #: The collective's number in its group; -1 for sends and receives.
    seq: Ints
    state: Ints  #: its ``CallState``
    created: Ints  #: when the host enqueued it, in nanoseconds since the epoch, or 0 if unknown
    timeout_ms: Ints  #: its group's timeout at that time, or 0 if unknown
    #: An index into ``Recording.arguments``.
    arguments: Ints
    #: A checksum of ``CallArguments.signature``, or 0 if some of its entries are gone.
    signature: Ints
    #: 1 if no member can finish it until all have entered.
    synchronizes: Ints


class GroupCounters(NamedTuple):
    """A group's ``pg_status``."""

    enqueued: int  #: the number of the last launch, or -1
    completed: int  #: the number of the last launch that was seen to end, or -1


def pack_ranks(ranks: Sequence[int]) -> bytes:
    """Every member's dump lists the whole group. The steps between its ranks pack to little."""
    return zlib.compress(np.diff(ranks, prepend=0).astype("<i4").tobytes())


@functools.lru_cache(maxsize=CACHED_GROUPS)
def _unpack_ranks(data: bytes) -> tuple[int, list[int]]:
    """A ``Group``'s size and ranks."""
    ranks = np.frombuffer(zlib.decompress(data), "<i4").cumsum()
    return len(ranks), [] if np.array_equal(ranks, np.arange(len(ranks))) else ranks.tolist()


@functools.lru_cache(maxsize=16)
def _unpack_arguments(data: bytes) -> list[CallArguments]:
    """Most ranks make the same calls, and so share these."""
    return msgspec.msgpack.decode(data, type=list[CallArguments])


class Recording(msgspec.Struct, kw_only=True):
    """One rank's dump, in a form small enough to leave the worker."""

    version: str = ""
    packed_groups: dict[str, bytes] = {}
    #: By group name, what the job calls the group, such as ``default_pg``.
    descriptions: dict[str, str] = {}
    group_names: list[str] = []  #: the groups that have entries, in order of first use
    #: By group name, what its counters say, which is known even if the entries are gone.
    counters: dict[str, GroupCounters] = {}
    #: Whether those count every operation from 0, so that they are no collective's number.
    counts_operations: bool = False
    #: The groups in which it is known to have sent or received, which advances their counters too.
    with_messages: list[str] = []
    #: The groups whose collectives have no numbers that other ranks share.
    unnumbered: list[str] = []
    #: The groups that have no name, only a number that other ranks give to other groups.
    nameless: list[str] = []
    #: Where no members are listed: the size of the last group that the rank joined, or 0.
    last_group_size: int = 0
    #: Whether the rank made calls that leave no entry, as gloo's messages do up to torch 2.14.
    hides_calls: bool = False
    #: Whether an unfinished call may have lost its entry, as when a full buffer overwrites it.
    lost_pending: bool = False
    has_stacks: bool = False  #: whether its entries have stacks
    #: Whether every launch since the job began is there.
    is_whole: bool = False
    #: When the dump was taken, in nanoseconds since the epoch, if an entry shows it.
    taken: int | None = None
    #: The line of the user's code, by row, for the launches that a finding is likely to name.
    sites: dict[int, str] = {}
    #: Of those rows, the sends and receives that return before they end, as ``irecv`` does.
    posted: list[int] = []
    #: A view, so that decoding a digest does not copy what is most of it.
    packed_launches: memoryview = memoryview(b"")
    packed_arguments: bytes = b""

    @property
    def groups(self) -> dict[str, Group]:
        """The groups whose members the dump lists, by name."""
        return {
            name: Group(name, *_unpack_ranks(data)) for name, data in self.packed_groups.items()
        }

    @property
    def launches(self) -> RecordedCalls:
        """Every launch in the dump, as columns."""
        columns = np.frombuffer(self.packed_launches, "<i8")
        return RecordedCalls(*columns.reshape(len(RecordedCalls._fields), -1))

    @property
    def arguments(self) -> list[CallArguments]:
        """What was launched, for the values of ``launches.arguments``."""
        return list(_unpack_arguments(self.packed_arguments))


@dataclass(eq=False)
class FlightTrace(Trace):
    """One rank's flight-recorder dump."""

    recording: Recording  #: its groups and launches, which a digest can pass on whole


@dataclass(eq=False)
class RankStacks(Trace):
    """The file in which ``torch.distributed.debug`` collects every rank's stacks."""

    #: By rank, the line of the user's code that its main thread was at.
    sites: dict[int, str]
