"""One collective as each stage records it."""

from __future__ import annotations

import msgspec


class Part(msgspec.Struct, gc=False, array_like=True):
    """One of the nested host records that make up a call."""

    role: str  #: ``c10d``, ``record`` (record_param_comms) or ``annotation`` (``nccl:*``)
    rf_id: int
    #: The rest is known for host and linked files only.
    node: int = -1
    #: The bytes of its input tensors; None when they are in a list of lists.
    input_bytes: int | None = 0
    group: str | None = None
    #: Its own name or, for a record, its parent's: what tells a send from a receive.
    context: str = ""
    #: How many nodes carry this ``rf_id``.
    copies: int = 1


class Call(msgspec.Struct, gc=False, array_like=True):
    """A collective, send or receive as the host issued it."""

    op: str
    name: str
    record: int  #: its event index or node id
    parts: list[Part]
    backend: str | None = None
    group: str | None = None
    group_size: int | None = None
    in_elements: int | None = None
    out_elements: int | None = None
    dtype: str | None = None
    #: The root, or the other side of a send or receive, numbered within the group.
    peer: int | None = None
    seq: int | None = None
    step: int | None = None
    ts: int | None = None
    dur: int = 0
    #: Kineto: why no kernel is expected (``copy``, ``capture``, ``window-end``), or ``lost``
    #: when the launch was recorded without one.
    excuse: str | None = None
    #: Calls that share a kernel have the same number, counted from 1.
    batch: int = 0
    #: Host and linked: the absent node that it hangs from, if it does not reach the root.
    missing_ancestor: int | None = None
    under_thread: bool = True
    #: Linked: whether the linker found it in the Kineto trace.
    timed: bool = False

    @property
    def rf_ids(self) -> list[int]:
        return [part.rf_id for part in self.parts if part.rf_id > 0]

    @property
    def moves_nothing(self) -> bool:
        """NCCL returns at once for a group of one rank or a message of no elements."""
        empty = self.in_elements == 0 and self.out_elements == 0 and self.op != "barrier"
        return self.group_size == 1 or empty


class Kernel(msgspec.Struct, gc=False, array_like=True):
    """A communication kernel in a Kineto trace."""

    name: str
    cat: str
    op: str
    record: int
    ts: int
    dur: int
    call: int | None = None  #: an index into the summary's calls
    group: str | None = None
    launch: str | None = None
    launch_cat: str | None = None
    #: The operator that it belongs to: the latest before its launch, on that thread, with its
    #: External id, or failing that with any. None if there is no such operator.
    owner_rf_id: int | None = None
    #: How many operators share the owner's External id.
    owner_copies: int = 1


class DeviceNode(msgspec.Struct, gc=False, array_like=True):
    """A communication kernel in a linked trace."""

    id: int
    name: str
    op: str
    rf_id: int
    ts: float | None
    has_cat: bool
    call: int | None
    group: str | None
    input_bytes: int | None
    context: str
    has_parent: bool
    under_thread: bool
    #: Whether a later node with the same id hides it.
    shadowed: bool


class CommNode(msgspec.Struct, gc=False, array_like=True):
    """A COMM node in a Chakra graph."""

    id: int
    name: str
    op: str  #: ``unknown`` without a usable ``comm_type``
    is_cpu: bool
    rf_id: int | None
    size: int | None
    group: str | None
    source: int | None
    destination: int | None
    tag: int | None
    #: The attributes above that are present with an unusable type, and that type.
    mistyped: dict[str, str]
    #: ``involved_dim``, if it is a list of booleans.
    dimensions: list[bool] | None
    #: When its dependencies finish, in microseconds, if nothing else competes.
    ready: float = 0.0
