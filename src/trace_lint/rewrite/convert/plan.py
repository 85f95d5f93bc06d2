"""The plan of a conversion: each rank's collectives, which a pack may adapt to its tool."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from trace_lint.model.run import Run
from trace_lint.toolkit.operations import CHAKRA_OPS, P2P


class Origin(msgspec.Struct, gc=False):
    """Where a collective lies in the Kineto trace. Events are positions in ``traceEvents``."""

    #: The event of its call, and those of its kernels, which a batch shares.
    call: int | None = None
    kernels: tuple[int, ...] = ()
    #: If it ran on the host: its start and end in nanoseconds, and its worker thread.
    span: tuple[int, int] | None = None
    worker: int | None = None
    #: For a call that only the host ET has: the event of the last call before it.
    after: int | None = None
    #: Its group's name and its sequence number as recorded, by which a wait refers to it.
    group: str | None = None
    seq: int | None = None


class Comm(msgspec.Struct, eq=False, gc=False):
    """One collective, send or receive of one rank. What the capture does not say is None."""

    op: str
    name: str
    origin: Origin
    #: In bytes: one shard for the gathers, and the whole input for everything else.
    size: int | None = None
    group: str | None = None
    #: Global ranks.
    members: Sequence[int] | None = None
    source: int | None = None
    destination: int | None = None
    tag: int | None = None
    rf_id: int | None = None
    #: Whether it is written as a compute node, which only takes the recorded time.
    replayed: bool = False
    #: How long it ran on this rank, in nanoseconds, with any wait for the other members.
    duration: int | None = None
    #: For a send or receive: the tag of a further message of one byte, by which the receiver tells
    #: the sender that it is ready. Without it, a tool may send before the receive is posted.
    ready_tag: int | None = None
    #: When its first kernel started, in nanoseconds on this rank's clock.
    start: int | None = None
    #: How many nodes it is written as, which share its size. A send can go between two of them.
    pieces: int = 1
    #: How many members its group has, which the capture may say without naming them.
    group_size: int | None = None

    @property
    def unknowns(self) -> list[str]:
        """What a simulator would need to know of it, and the capture does not say."""
        is_transfer = self.op in P2P
        lacks = {
            "operation": not is_transfer and self.op not in CHAKRA_OPS,
            "size": self.size is None,
            "group": not is_transfer and self.group is None and self.members is None,
            "peer": is_transfer and None in (self.source, self.destination),
        }
        return [what for what, lacking in lacks.items() if lacking]


class Layout(msgspec.Struct):
    """How every rank's graph is laid out."""

    #: Whether a stream's delay nodes are written as the device's, and only for time in which no
    #: kernel computed. Then they hold nothing else up in a tool that runs one node at a time.
    delays_on_device: bool = False
    #: Whether each collective also waits for the collective and the sends issued before it.
    one_at_a_time: bool = False
    #: Whether the tool has one slot for the host and one for the device. Time in which several
    #: threads or several streams worked is then given to only one of them.
    one_slot_each: bool = False


class Conversion(msgspec.Struct, eq=False):
    run: Run
    #: Each rank's collectives, in the order in which they were called.
    comms: dict[int, list[Comm]]
    layout: Layout = msgspec.field(default_factory=Layout)
    #: Further files, by name: their content, and what they are.
    new_files: dict[str, tuple[bytes, str]] = {}
    #: What the user is told: for each text, how many collectives it applies to on each rank.
    notes: dict[str, dict[int, int]] = {}
    #: For each rank that was not recorded and is filled in, the rank that it is a copy of.
    copies: dict[int, int] = {}
    #: The folder that is written, as the user named it.
    out: str = ""
    #: The commands that run the tool on what is written, each as its words.
    commands: list[list[str]] = []
    #: Paragraphs on how to read the tool's results, shown after the commands.
    advice: list[str] = []

    def note(self, rank: int, text: str) -> None:
        """Say something about one collective. Equal texts are counted."""
        counts = self.notes.setdefault(text, {})
        counts[rank] = counts.get(rank, 0) + 1


def ready_signal(transfer: Comm) -> Comm:
    """This rank's side of the message that goes the other way before a send or receive."""
    return Comm(
        op="recv" if transfer.op == "send" else "send",
        name="[ready]",
        origin=transfer.origin,
        size=1,
        source=transfer.destination,
        destination=transfer.source,
        tag=transfer.ready_tag,
    )


def pieces_of(comm: Comm) -> list[Comm]:
    """What is written for a collective: itself, or pieces whose sizes add up to its own."""
    if comm.pieces == 1 or comm.size is None:
        return [comm]
    size, larger = divmod(comm.size, comm.pieces)
    return [msgspec.structs.replace(comm, size=size + (n < larger)) for n in range(comm.pieces)]


def graph_name(rank: int) -> str:
    return f"chakra.{rank}.et"
