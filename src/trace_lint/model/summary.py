"""The small record of one file that leaves the worker: all that run rules can see of it."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Literal

import msgspec

from trace_lint.model.collectives import Calls, CommNodes, DeviceNodes, Kernels
from trace_lint.model.faults import Fault, FaultKind
from trace_lint.model.vitals import Vitals, Workload
from trace_lint.toolkit.arrays import Ints, blockwise, np

Stage = Literal["host", "kineto", "linked", "chakra"]  #: the type of a stage's name
#: The stages of the ledger, in order: ``host``, ``kineto``, ``linked`` and ``chakra``.
STAGES: tuple[Stage, ...] = ("host", "kineto", "linked", "chakra")
#: The kinds of file that no format reads: too damaged to tell, another profiler's or an archive,
#: of no concern, and JSON that does not parse.
UNREAD_KINDS = ("unknown", "foreign", "unrelated", "unparsable")
#: The header member, or Chakra attribute, in which a repaired file lists its repairs.
REPAIRS_KEY = "traceLintRepairs"
#: The defects, as those lists spell them, whose repair does not bring back what was lost.
CUT_SHORT, TREE_BROKEN = "truncated-file", "orphaned-subtree"
#: The defect for ``Summary.was_repaired`` which says that a repair dropped unreadable records.
RECORDS_DROPPED = "unreadable-records"
#: With more than one record in this many refused, what a file lacks proves nothing.
_REFUSED_ONE_IN = 10
#: A file with such an ending is read as the file inside it. Unlike gzip, no trace tool reads these.
PACKED_ENDINGS = (".zst", ".xz", ".bz2")
#: Each file's folder and name are asked for some twenty times. Few jobs leave more files than this.
_PATHS_REMEMBERED = 1 << 16


@functools.lru_cache(_PATHS_REMEMBERED)
def _split_path(path: str) -> tuple[str, str]:
    return os.path.split(path)


def unpacked_name(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith(PACKED_ENDINGS) else name


class Step(msgspec.Struct, gc=False, array_like=True):
    """One profiler step. A host ET gives only its number."""

    number: int  #: the N of ``ProfilerStep#N``
    ts: int = 0  #: the start on the host, in nanoseconds
    dur: int = 0  #: the length on the host, in nanoseconds


class Group(msgspec.Struct, gc=False, array_like=True):
    """A process group."""

    name: str  #: torch's name for it, which is ``0`` for the default group
    size: int  #: the number of members, or 0 if they are not known
    #: The global ranks. Empty for ranks 0 to ``size`` - 1, as torch writes it.
    ranks: list[int]
    #: Its libraries, such as ``cpu:gloo,cuda:nccl``.
    backend: str = ""

    @property
    def members(self) -> Sequence[int]:
        """The global ranks, also where ``ranks`` leaves them out."""
        return self.ranks or range(self.size)


class Summary(msgspec.Struct, eq=False):
    """What is kept of one file. Times are nanoseconds on its own clock; see ``base_time``."""

    #: The name of its ``Format`` or ``SideFile``, or one of ``UNREAD_KINDS``.
    kind: str
    description: str = ""  #: for a file that is no trace: what it holds, in words
    content_key: str = ""  #: the same as a name that no release changes, such as ``chrome-trace``
    content_hint: str = ""  #: how to get a trace in place of such a file, if that is known
    #: For an ``unknown`` file, the kind of the files that are named like it.
    likely_kind: str | None = None
    #: Its path or URL. In an archive, it is like ``traces.zip/rank-0.json``.
    path: str = ""
    url: str = ""  #: for a remote file, ``path`` with its password or token; never to be shown
    named: bool = False  #: given on the command line rather than found in a folder
    size: int = 0  #: in bytes, after inflating
    gzipped: bool = False  #: whether its content is gzip, whatever its name
    encoding: str = "utf-8"  #: ``utf-8``, ``utf-8-sig`` (with a byte-order mark) or ``utf-16``
    faults: list[Fault] = []  #: the damage that the reader met
    #: The notes that ``trace-lint repair`` left in it, as ``defect: description``.
    repairs: list[str] = []
    records: int = 0  #: events or nodes
    refused: int = 0  #: records left unread because they break the format's model
    spelled_rank: int | None = None  #: what a text search takes for the rank

    stated_rank: int | None = None  #: the rank that its header states
    implied_rank: int | None = None  #: the rank that its all-reduces in the default group record
    #: The rank that run assembly settled on.
    rank: int | None = None
    #: For a file that holds many ranks, those that it is known to tell of.
    ranks: list[int] = []
    world_size: int | None = None  #: the number of ranks in the job, if the file gives it
    #: As the file states it, such as ``nccl`` or ``cpu:gloo,cuda:nccl``; or empty.
    backend: str = ""
    groups: list[Group] = []  #: the process groups in the file's own table
    pid: int | None = None  #: the id of the process that was recorded
    host_name: str | None = None  #: Kineto: the machine that it was recorded on
    #: Whether several processes' traces were put into it, so that it is no one rank's.
    is_merged: bool = False
    #: What the host, linked and Chakra files of one recording share.
    lineage: str | None = None
    schema: str | None = None  #: the version of a host ET's schema, or of a dump

    #: Kineto: its ``baseTimeNanoseconds``, or 0. Add it to compare files' times.
    base_time: int = 0
    start: int | None = None  #: Kineto: when the first event starts, impossible times aside
    end: int | None = None  #: Kineto: when the last event ends
    first_operator: int | None = None  #: Kineto: when the first operator starts, if there is one
    #: The process and thread of the earliest host-side event.
    main_track: tuple[int | str, int | str] | None = None
    steps: list[Step] = []  #: in order of time
    #: The busy share of the GPU, 0 to 255, in equal slices from ``start`` to ``active_until``.
    gpu_activity: bytes = b""
    #: Where ``gpu_activity`` ends: at ``end``, or sooner if a long wait closes the trace.
    active_until: int | None = None
    #: When device records cease although launches go on.
    gpu_stops: int | None = None
    device_events: int = 0  #: how many events ran on a device
    runtime_events: int = 0  #: Kineto: how many calls to a device's runtime it has
    slices: int = 0  #: Kineto: how many events have a duration (``"ph": "X"``)
    #: Whether any slice is an operator, launch, kernel or the like, and not just a marker.
    has_work: bool = True
    #: Whether it shows work or tensors on a device. A Chakra graph always counts as such.
    uses_gpu: bool = False
    bare_array: bool = False  #: Kineto: whether it is a list of events without a header

    rf_range: tuple[int, int] | None = None  #: the lowest and highest record function id above 0
    rf_sample: dict[int, int] = {}  #: checksums of some operators' names, by record function id
    #: Whether operators carry a record function id at all, be it 0.
    has_rf_ids: bool = False
    has_root: bool = True  #: host and linked: whether the process's root node is there
    orphans: int = 0  #: host and linked: how many nodes do not reach the root

    #: The collectives. Each table reads as a list, and also gives whole columns.
    calls: Calls = msgspec.field(default_factory=Calls)
    kernels: Kernels = msgspec.field(default_factory=Kernels)  #: the communication kernels
    #: Linked: the communication kernels, as a table of ``DeviceNode``.
    device_nodes: DeviceNodes = msgspec.field(default_factory=DeviceNodes)
    #: Chakra: the COMM nodes, as a table of ``CommNode``.
    comm_nodes: CommNodes = msgspec.field(default_factory=CommNodes)
    #: Each digest's encoded result. Read one with the digest's ``of``.
    digests: dict[str, bytes] = {}

    #: The stage of the ledger that its format stands for, if any.
    stage: Stage | None = None
    is_side_file: bool = False  #: whether it is a ``SideFile``: no trace, but read with them
    #: Whether a ``foreign`` file is an archive, and so may hold traces.
    is_archive: bool = False
    #: Whether a ``foreign`` file is a trace of the job, in a schema that is not read.
    is_unread_trace: bool = False
    #: Whether a file that is no trace opens as a JSON object.
    is_json_object: bool = False
    #: Whether the header has all that ``lineage`` is made of.
    has_whole_lineage: bool = False
    #: The bytes that belong to no whole record or member, and that a repair drops.
    dropped_bytes: int = 0
    #: The groups that ``groups``, the file's table, lacks, and that its collectives describe.
    unlisted_groups: list[Group] = []
    families: list[str] = []  #: Kineto: the device families whose categories occur
    unknown_categories: list[str] = []  #: Kineto: the first few categories that have no role
    #: Kineto: the durations of all kernels, added up.
    kernel_time: int = 0
    #: Kineto: its figures as if no record were lost. A process's ``vitals`` allow for losses.
    vitals: Vitals | None = None
    workload: Workload | None = None  #: Kineto: what tells its job from another
    #: Kineto: when the host made the last launch whose kernel is recorded.
    last_answered_launch: int | None = None
    #: Kineto: how many launches of communication calls have lost their kernel.
    lost_comm_launches: int = 0
    #: Kineto: how many other launches have, and how many operators have lost their launch too.
    lost_other_work: int = 0
    #: For a log: whether it holds an exception or a line about a failure, even a caught one.
    has_errors: bool = False
    named_pids: list[int] = []  #: for a log: the ids of the processes that its launcher names
    #: If long pauses take most of the window: ``gpu_activity`` again, with its slices spent on the
    #: rest, as each stretch's start, end and slices.
    gpu_pieces: list[tuple[int, int, bytes]] = []

    def __post_init__(self) -> None:
        """Lists are accepted in place of the tables."""
        self.calls, self.kernels = Calls.of(self.calls), Kernels.of(self.kernels)
        self.device_nodes = DeviceNodes.of(self.device_nodes)
        self.comm_nodes = CommNodes.of(self.comm_nodes)

    @property
    def known_groups(self) -> dict[str, Group]:
        """The groups whose members the file gives, by name."""
        groups = (*self.groups, *self.unlisted_groups)
        return {group.name: group for group in groups if group.size}

    @property
    def calls_without_kernel(self) -> Calls:
        """A Kineto trace's calls that have no kernel, although their library runs kernels.

        Some have good reason: narrow them by ``expects_kernel`` and ``unexcused``.
        """
        answered = self.calls.answered(self.kernels.numbers("call"))
        return Calls() if answered.all() else self.calls.where(self.calls.runs_kernels & ~answered)

    @property
    def name(self) -> str:
        """The file's name, less the ``.zst``, ``.xz`` or ``.bz2`` of a trace read out of one."""
        name = _split_path(self.path)[1]
        return unpacked_name(name) if self.is_trace else name

    @property
    def source(self) -> str:
        """What to open to read the file again."""
        return self.url or self.path

    @property
    def folder(self) -> str:
        """The folder of ``path``."""
        return _split_path(self.path)[0]

    @property
    def is_trace(self) -> bool:
        """Whether a ``Format`` recognised it."""
        return self.kind not in UNREAD_KINDS and not self.is_side_file

    def pass_over(self, description: str, *, foreign: bool = False) -> None:
        """Say what a file is that is not a trace. ``foreign``: a user may have taken it for one."""
        self.kind, self.description = "foreign" if foreign else "unrelated", description

    def step_at(self, times: Ints) -> Ints:
        """The number of the step that each time lies in, or -1."""
        # A time before every step gets position -1, and so the entry that is added at the end.
        steps = [(step.number, step.ts, step.ts + step.dur) for step in self.steps]
        numbers, starts, ends = np.array([*steps, (-1, 0, 0)], np.int64).T

        def find(part: Ints) -> Ints:
            latest = starts[:-1].searchsorted(part, side="right") - 1
            return np.where(part <= ends[latest], numbers[latest], -1)

        return blockwise(find, times)

    def fault(self, *kinds: FaultKind) -> Fault | None:
        """Its first fault of any of these kinds."""
        for fault in self.faults:
            if fault.kind in kinds:
                return fault
        return None

    @property
    def is_cut(self) -> bool:
        """Whether its end is missing, now or before a repair closed it."""
        cut = self.fault("truncated", "unreadable", "limit")
        return cut is not None or self.was_repaired(CUT_SHORT)

    @property
    def lost_records(self) -> bool:
        """Whether records could not be read, so that something's absence proves nothing."""
        refused = self.refused * _REFUSED_ONE_IN > self.records
        if not self.faults and not self.repairs:
            return refused
        garbage = any(fault.key in ("garbage", "protobuf") for fault in self.faults)
        return self.is_cut or garbage or refused or self.was_repaired(RECORDS_DROPPED)

    def was_repaired(self, defect: str) -> bool:
        """Whether ``repairs`` has a note about this defect, such as ``truncated-file``."""
        return bool(self.repairs) and any(note.startswith(defect + ":") for note in self.repairs)
