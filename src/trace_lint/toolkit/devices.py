"""Device families and communication libraries: the rows that packs and settings supply.

The engine names no device and no library. Readers and rules ask ``table()`` instead.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import msgspec

from trace_lint.errors import TraceLintError
from trace_lint.toolkit.installed import members_by_pack

__all__ = ["DeviceFamily", "DeviceTable", "Library", "table"]

#: The files of one job repeat each other's names, of which a model has a few thousand.
_NAMES_REMEMBERED = 4096

#: The categories that Kineto writes on any device, by what their events are.
COMMON_ROLES: dict[str, tuple[str, ...]] = {
    "op": ("cpu_op", "Operator"),
    "annotation": ("user_annotation",),
    "python": ("python_function",),
    "runtime": ("Runtime",),
    "kernel": ("kernel", "Kernel"),
    "copy": ("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"),
    "device": (),
    "counters": (),
    "sync": (),
    "gpu_annotation": ("gpu_user_annotation",),
    "span": ("Trace",),
}


class DeviceFamily(msgspec.Struct, frozen=True, kw_only=True):
    """How one kind of accelerator appears in a trace.

    Patterns are regular expressions, searched for in the names of its runtime calls.
    """

    name: str  #: a row with an earlier one's name adds to it
    #: What messages call it. The default is its name.
    title: str = ""
    #: The library through which Kineto records it.
    tracer: str = ""
    #: Its own categories of Kineto events, by role, such as ``{"runtime": ("cuda_runtime",)}``.
    categories: dict[str, tuple[str, ...]] = {}
    #: The device types of its tensors in a host ET.
    tensors: tuple[str, ...] = ()
    #: Calls that start a kernel or a graph.
    launches: tuple[str, ...] = ()
    graph_launches: tuple[str, ...] = ()  #: those of them that start a graph
    #: Calls that open graph capture, during which a launch runs nothing.
    capture_begins: tuple[str, ...] = ()
    capture_ends: tuple[str, ...] = ()  #: calls that close it
    #: Calls that wait for the whole device.
    device_syncs: tuple[str, ...] = ()
    stream_syncs: tuple[str, ...] = ()  #: the same, for one stream
    event_syncs: tuple[str, ...] = ()  #: the same, for one event
    #: Calls that wait for the whole device before they do work of their own, such as a free.
    implicit_syncs: tuple[str, ...] = ()
    #: Calls that copy, and may first wait for the earlier work of their stream.
    copy_calls: tuple[str, ...] = ()
    #: Calls that make a stream wait for an event, and do not hold up the host.
    stream_waits: tuple[str, ...] = ()
    #: Calls that record an event, for others to wait on.
    event_records: tuple[str, ...] = ()
    #: Calls that only ask, select or wait. The profiler makes such calls itself.
    queries: tuple[str, ...] = ()
    #: Advice, by situation. The built-in rows show which situations the rules ask for.
    hints: dict[str, str] = {}


class Library(msgspec.Struct, frozen=True, kw_only=True):
    """How one communication library appears in a trace. Its name is a call's ``backend``."""

    name: str  #: a row with an earlier one's name adds to it
    #: What messages call it. The default is its name.
    title: str = ""
    #: Its names as a torch backend, which are also what its ``nccl:all_reduce`` labels start with.
    backends: tuple[str, ...] = ()
    #: Regular expressions, searched for in the names of kernels.
    kernels: tuple[str, ...] = ()
    #: The operation of kernels whose names do not spell it, by regular expression.
    operations: dict[str, str] = {}
    #: Regular expressions for its own operators, if it is not called through ``c10d::``.
    operators: tuple[str, ...] = ()
    #: Whether it answers each call that moves data with a kernel.
    runs_kernels: bool = False
    #: Whether it runs each call on a worker thread of the host, under a label of its own there.
    runs_on_threads: bool = False
    #: The device family that it runs on.
    device: str = ""
    #: Advice, by situation.
    hints: dict[str, str] = {}


Row = TypeVar("Row", DeviceFamily, Library)


def _extended(row: Row, more: Row) -> Row:
    """A row with another's additions: lists grow, and single values are replaced where given."""

    def combined(old: Any, new: Any) -> Any:
        if isinstance(old, tuple):
            return tuple(dict.fromkeys((*old, *new)))
        if isinstance(old, dict):
            return old | {key: combined(old.get(key, value), value) for key, value in new.items()}
        return new or old

    fields = row.__struct_fields__
    return type(row)(**{f: combined(getattr(row, f), getattr(more, f)) for f in fields})


def _by_name(rows: Iterable[Row]) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for row in rows:
        if row.name in found:
            found[row.name] = _extended(found[row.name], row)
        else:
            found[row.name] = msgspec.structs.replace(row, title=row.title or row.name)
    return found


class _Patterns:
    """Some fields' regular expressions, over all rows."""

    def __init__(self, rows: Iterable[DeviceFamily | Library], *fields: str) -> None:
        self._searches = []
        for row, field in itertools.product(rows, fields):
            for pattern in getattr(row, field):
                try:
                    self._searches.append((re.compile(pattern).search, (row.name, pattern)))
                except re.error as error:
                    raise TraceLintError(
                        f"`{field}` of {row.name}: `{pattern}` is no regular expression: {error}"
                    ) from None
        self.match = functools.lru_cache(_NAMES_REMEMBERED)(self._match)

    def _match(self, name: str) -> tuple[str, str] | None:
        """The first row that has a pattern for this name, and that pattern."""
        for search, found in self._searches:
            if search(name):
                return found
        return None

    def owner(self, name: str) -> str | None:
        found = self.match(name)
        return found[0] if found else None

    def __call__(self, name: str) -> bool:
        return self.match(name) is not None


class DeviceTable:
    """Every known family and library. A row that repeats a name extends the earlier one."""

    def __init__(self, rows: Sequence[DeviceFamily | Library] = ()) -> None:
        #: The device families, by name.
        self.families = _by_name(row for row in rows if isinstance(row, DeviceFamily))
        #: The communication libraries, by name.
        self.libraries = _by_name(row for row in rows if isinstance(row, Library))
        families = self.families.values()

        self.roles = dict(COMMON_ROLES)  #: every known category, by role
        for family in families:
            for role, categories in family.categories.items():
                if role not in self.roles:
                    raise TraceLintError(
                        f"`categories` of {family.name}: `{role}` is not one of the roles "
                        + ", ".join(COMMON_ROLES)
                    )
                self.roles[role] += categories
        #: The role of each known category.
        self.role_of = {cat: role for role, cats in self.roles.items() for cat in cats}

        self.is_launch = _Patterns(families, "launches")
        #: Tests a runtime call's name: whether it starts a graph.
        self.is_graph_launch = _Patterns(families, "graph_launches")
        self.begins_capture = _Patterns(families, "capture_begins")
        self.ends_capture = _Patterns(families, "capture_ends")
        #: Tests a runtime call's name: whether it waits for the whole device.
        self.is_device_sync = _Patterns(families, "device_syncs")
        self.is_stream_sync = _Patterns(families, "stream_syncs")
        self.is_query = _Patterns(families, "queries")
        self.is_event_sync = _Patterns(families, "event_syncs")
        self.is_implicit_sync = _Patterns(families, "implicit_syncs")
        #: Whether the host may wait for the device in a call: a synchronisation, or a copy.
        self.may_wait = _Patterns(
            families, "device_syncs", "stream_syncs", "event_syncs", "copy_calls"
        )
        self.is_stream_wait = _Patterns(families, "stream_waits")
        #: Tests a runtime call's name: whether it records an event.
        self.records_event = _Patterns(families, "event_records")

        self._kernels = _Patterns(self.libraries.values(), "kernels")
        self._operators = _Patterns(self.libraries.values(), "operators")
        self._operations = _Patterns(self.libraries.values(), "operations")
        self._backends = {b: row for row in self.libraries.values() for b in row.backends}

    def library(self, backend: str | None) -> Library | None:
        """The library behind a call's or a file's ``backend``."""
        return self.libraries.get(backend or "") or self._backends.get(backend or "")

    def library_of_label(self, name: str) -> Library | None:
        """The library that writes a label such as ``nccl:all_reduce``."""
        prefix, colon, rest = name.partition(":")
        return self._backends.get(prefix) if colon and not rest.startswith(":") else None

    def library_of_kernel(self, name: str) -> Library | None:
        """The library that a kernel of this name belongs to, if any."""
        return self.libraries.get(self._kernels.owner(name) or "")

    def library_of_operator(self, name: str) -> Library | None:
        return self.libraries.get(self._operators.owner(name) or "")

    def operation_of_kernel(self, name: str) -> str | None:
        """The operation that a row's ``operations`` gives for a kernel."""
        match = self._operations.match(name)
        return self.libraries[match[0]].operations[match[1]] if match else None

    def family_of_category(self, category: str) -> DeviceFamily | None:
        """The family whose own category this is."""
        owners = (
            f for f in self.families.values() for cats in f.categories.values() if category in cats
        )
        return next(owners, None)

    def libraries_in(self, stated: str) -> list[Library]:
        """The libraries in a backend string such as ``cpu:gloo,cuda:nccl``."""
        words = re.findall(r"[\w-]+", stated)
        return [self._backends[word] for word in words if word in self._backends]

    def family_of(self, library: Library) -> DeviceFamily | None:
        """The device family that a library runs on, if it is known."""
        return self.families.get(library.device)

    def runs_kernels(self, backend: str | None) -> bool:
        """Whether the library is known to answer each call that moves data with a kernel."""
        library = self.library(backend)
        return library is not None and library.runs_kernels

    def runs_on_device(self, backend: str | None) -> bool:
        """Whether the library works on an accelerator, even if not every call leaves a kernel."""
        library = self.library(backend)
        return library is not None and (library.runs_kernels or bool(library.device))

    def runs_on_threads(self, backend: str | None) -> bool:
        """Whether the library is known to run its calls on worker threads, as gloo does."""
        library = self.library(backend)
        return library is not None and library.runs_on_threads

    def title(self, backend: str | None) -> str:
        """What messages call the library. An unknown one keeps the name given."""
        library = self.library(backend)
        return library.title if library else backend or "an unknown backend"


_in_use: ContextVar[DeviceTable] = ContextVar("trace_lint_devices")


def table() -> DeviceTable:
    """The table of this thread's latest check or, before any, that of the installed packs."""
    return _in_use.get(None) or _installed()


def use(chosen: DeviceTable) -> None:
    _in_use.set(chosen)


@functools.cache
def _installed() -> DeviceTable:
    members = (member for of_pack in members_by_pack() for member in of_pack)
    return DeviceTable([m for m in members if isinstance(m, (DeviceFamily, Library))])
