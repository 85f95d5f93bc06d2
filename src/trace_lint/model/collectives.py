"""Collectives as each stage records them: one as an object, and a file's as a table."""

from __future__ import annotations

import msgspec

from trace_lint.model.table import Table
from trace_lint.toolkit import devices
from trace_lint.toolkit.arrays import Ints, Mask, np

#: The ``excuse`` of a call that has none, and of one whose launch was recorded without a kernel.
UNEXCUSED = (None, "lost")


class Part(msgspec.Struct, gc=False, array_like=True):
    """One of the nested host records that make up a call."""

    #: ``c10d`` (the operator), ``record`` (record_param_comms) or ``annotation`` (``nccl:*``).
    role: str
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
    """A collective, send or receive as the host issued it. What is not recorded is None."""

    op: str  #: such as ``all_reduce``, ``broadcast`` or ``send``
    name: str  #: of its operator
    record: int  #: its event index or node id
    parts: list[Part]  #: the nested records that make it up
    backend: str | None = None  #: the library, such as ``nccl``
    group: str | None = None  #: the process group's name
    group_size: int | None = None  #: the number of ranks in the group
    in_elements: int | None = None  #: the size of its input, in elements
    out_elements: int | None = None  #: the size of its output, in elements
    dtype: str | None = None  #: the type of its elements, such as ``Float`` or ``BFloat16``
    #: The root, or the other side of a send or receive, numbered within the group.
    peer: int | None = None
    seq: int | None = None  #: its sequence number within the group
    step: int | None = None  #: the number of the profiler step
    ts: int | None = None  #: the start on the host, in nanoseconds
    dur: int = 0  #: Kineto: how long it took on the host, in nanoseconds
    #: Kineto: why no kernel is expected (``copy``, ``capture``, ``window-end``), or ``lost``
    #: when the launch was recorded without one.
    excuse: str | None = None
    #: Calls that share a kernel have the same number, counted from 1.
    batch: int = 0
    #: Host and linked: the absent node that it hangs from, if it does not reach the root.
    missing_ancestor: int | None = None
    under_thread: bool = True  #: host and linked: whether it descends from a thread's root node
    #: Linked: whether the linker found it in the Kineto trace.
    timed: bool = False
    #: The root, where the operator's own arguments give it. A record's may be the caller's rank.
    root: int | None = None
    #: Kineto: the other side of a send or receive, as a global rank.
    global_peer: int | None = None
    tag: int | None = None  #: the tag of a send or receive
    #: Host and linked: the operator of a functional reduction, such as ``sum``.
    reduction: str | None = None
    #: Kineto, for a library on worker threads: when the collective began to run.
    wait_ts: int | None = None
    wait_dur: int = 0  #: how long it ran from then, in nanoseconds, or 0
    worker: int | None = None  #: the id of the worker thread that ran it
    #: The dimensions of its input, such as ``64x32``, if that is one tensor.
    shape: str | None = None

    @property
    def rf_ids(self) -> list[int]:
        """The record function ids of those of its parts that have one."""
        return [part.rf_id for part in self.parts if part.rf_id > 0]

    @property
    def moves_nothing(self) -> bool:
        """Whether it has one rank or no elements, so that its library returns at once."""
        empty = self.in_elements == 0 and self.out_elements == 0 and self.op != "barrier"
        return self.group_size == 1 or empty

    @property
    def expects_kernel(self) -> bool:
        """Whether its library answers it with a kernel, of its own or shared with a batch."""
        return devices.table().runs_kernels(self.backend) and not self.moves_nothing


class Kernel(msgspec.Struct, gc=False, array_like=True):
    """A communication kernel in a Kineto trace."""

    name: str  #: the event's name
    cat: str  #: the event's category
    op: str  #: the operation, as for a call
    record: int  #: its event index
    ts: int  #: the start on the device, in nanoseconds
    dur: int  #: how long it ran, in nanoseconds
    call: int | None = None  #: an index into the summary's calls
    group: str | None = None  #: the process group's name, if the kernel's own arguments give it
    launch: str | None = None  #: the name of the runtime call that launched it
    launch_cat: str | None = None  #: the category of that runtime call
    #: The operator that it belongs to: the latest before its launch, on that thread, with its
    #: External id, or failing that with any. None if there is no such operator.
    owner_rf_id: int | None = None
    #: How many operators share the owner's External id.
    owner_copies: int = 1
    #: Whether it was launched before the window opened, so that its call is not recorded.
    before_window: bool = False
    #: The step that launched it.
    step: int | None = None
    #: Whether the trace shows that it cannot have lasted for ``dur``.
    has_false_end: bool = False


class DeviceNode(msgspec.Struct, gc=False, array_like=True):
    """A communication kernel in a linked trace."""

    id: int  #: the node's id
    name: str  #: the kernel's name
    op: str  #: the operation that its name spells, or ``unknown``
    rf_id: int  #: the record function id on the node
    ts: float | None  #: the start that the linker wrote, in microseconds
    has_cat: bool  #: whether the node has a ``cat`` of device work
    call: int | None  #: an index into the summary's calls, or None if it belongs to none
    group: str | None  #: its ``pg_name``
    #: The bytes of its input tensors, or None if they are in a list of lists.
    input_bytes: int | None
    #: The name of its parent or, if that is a record_param_comms, of that one's parent.
    context: str
    has_parent: bool  #: whether its parent is in the file
    under_thread: bool  #: whether it descends from a thread's root node
    #: Whether a later node with the same id hides it.
    shadowed: bool


class CommNode(msgspec.Struct, gc=False, array_like=True):
    """A COMM node in a Chakra graph. An attribute that is absent or mistyped is None."""

    id: int  #: the node's id
    name: str
    op: str  #: ``unknown`` without a usable ``comm_type``
    is_cpu: bool  #: whether its ``is_cpu_op`` is true
    rf_id: int | None
    size: int | None  #: its ``comm_size``, in bytes
    group: str | None  #: its ``pg_name``
    source: int | None  #: its ``comm_src``
    destination: int | None  #: its ``comm_dst``
    tag: int | None  #: its ``comm_tag``
    #: The attributes that are present with an unusable type, and that type.
    mistyped: dict[str, str]
    #: ``involved_dim``, if it is a list of booleans.
    dimensions: list[bool] | None
    #: When its dependencies finish, in microseconds, if nothing else competes.
    ready: float = 0.0


class Parts(Table[Part]):
    row_type = Part


class Calls(Table[Call]):
    """A file's calls, in the order that they were made. Masks are named like a call's tests."""

    row_type = Call
    nested_types = {"parts": Parts}  # noqa: RUF012 (a class variable of Table)

    @property
    def moves_nothing(self) -> Mask:
        """The calls in a group of one rank, or with no elements to move."""
        empty = self.numbers("in_elements") == 0
        if empty.any():
            empty &= (self.numbers("out_elements") == 0) & self.mask("op", "barrier".__ne__)
        mask: Mask = (self.numbers("group_size") == 1) | empty
        return mask

    @property
    def runs_kernels(self) -> Mask:
        """The calls of libraries that communicate with kernels."""
        return self.mask("backend", devices.table().runs_kernels)

    @property
    def expects_kernel(self) -> Mask:
        """The calls that their library answers with a kernel."""
        return self.runs_kernels & ~self.moves_nothing

    @property
    def unexcused(self) -> Mask:
        """The calls for which nothing in the trace explains the lack of a kernel."""
        return self.mask("excuse", lambda excuse: excuse in UNEXCUSED)

    @property
    def rf_ids(self) -> tuple[Ints, Ints]:
        """Every record function id of every call, and the row of the call that has it."""
        parts, row = self.nested("parts")
        ids = parts.numbers("rf_id")
        return ids[ids > 0], row[ids > 0]

    def has_part(self, role: str) -> Mask:
        """The calls with a part of this role: ``c10d``, ``record`` or ``annotation``."""
        parts, row = self.nested("parts")
        return np.bincount(row[parts.mask("role", role.__eq__)], minlength=len(self)) > 0

    @property
    def host_waits(self) -> tuple[Ints, Ints]:
        """When each call ran on the host, and for how long.

        That is its span on a worker thread, unless the call itself blocked for far longer.
        """
        start, length, waited = map(self.numbers, ("ts", "dur", "wait_dur"))
        if (on_worker := (waited * 2 > length).nonzero()[0]).size:
            start[on_worker] = self.numbers("wait_ts")[on_worker]
            length[on_worker] = waited[on_worker]
        return start, length

    def answered(self, served: Ints) -> Mask:
        """The calls that have a kernel, or share one. ``served`` holds each kernel's ``call``."""
        mask: Mask = self.numbers("batch") > 0
        mask[served[served >= 0]] = True
        return mask


class Kernels(Table[Kernel]):
    """A file's communication kernels, in the order that they started."""

    row_type = Kernel


class DeviceNodes(Table[DeviceNode]):
    row_type = DeviceNode


class CommNodes(Table[CommNode]):
    row_type = CommNode
