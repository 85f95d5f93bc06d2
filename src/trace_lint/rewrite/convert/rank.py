"""Converts one rank. This is the step that runs in parallel."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import msgspec

from trace_lint.config.session import Session
from trace_lint.errors import TraceLintError
from trace_lint.execution.inspect_file import paused_gc
from trace_lint.files import atomic_file
from trace_lint.model.kineto import KinetoTrace
from trace_lint.rewrite.convert import encode, waits
from trace_lint.rewrite.convert.host_waits import add_host_waits
from trace_lint.rewrite.convert.nodes import critical_path, make_nodes, time_in_slots
from trace_lint.rewrite.convert.plan import Comm, Layout
from trace_lint.rewrite.convert.slots import Slots
from trace_lint.rewrite.convert.streams import Streams
from trace_lint.rewrite.convert.threads import Threads
from trace_lint.rewrite.convert.timeline import RankTimeline
from trace_lint.toolkit import devices


class Task(NamedTuple):
    #: The Kineto trace, and its size when it was checked.
    path: str
    size: int
    rank: int
    comms: list[Comm]
    layout: Layout
    out: Path
    #: The rank whose trace it is, if that is another.
    copy_of: int | None


class Graph(msgspec.Struct):
    """One written graph."""

    rank: int
    name: str
    nodes: int
    #: Its longest chain of nodes, and the time from the first recorded work to the last.
    critical_path_us: int
    recorded_us: int
    #: For a tool with slots: how long the graph takes in them, if collectives last as recorded.
    in_slots_us: int | None = None
    #: The recorded rank that it was copied from, if it was.
    copy_of: int | None = None
    #: How many profiler steps it covers; 0 if the trace marks none.
    steps: int = 0


def convert_rank(task: Task, session: Session) -> bytes:
    """Write the graph, and return its encoded ``Graph``."""
    devices.use(session.devices)
    with paused_gc():
        summary, trace = session.registry.reader(waits.FIELDS).read_path(task.path)
        if not isinstance(trace, KinetoTrace) or summary.size != task.size:
            raise TraceLintError(f"{task.path} changed while it was being converted")
        if trace.is_merged:
            raise TraceLintError(
                f"{task.path} holds several processes; convert the traces that it was merged from"
            )
        nodes = make_nodes(_lay_out(trace, task.comms), task.layout)
        with atomic_file(task.out) as file:
            encode.write_nodes(nodes, file, summary.world_size, task.copy_of)
        graph = Graph(
            rank=task.rank,
            name=task.out.name,
            nodes=len(nodes),
            critical_path_us=critical_path(nodes),
            recorded_us=((summary.end or 0) - (summary.start or 0)) // 1000,
            in_slots_us=time_in_slots(nodes) if task.layout.one_slot_each else None,
            copy_of=task.copy_of,
            steps=len(summary.steps),
        )
    return msgspec.msgpack.encode(graph)


def _lay_out(trace: KinetoTrace, comms: list[Comm]) -> Slots:
    timeline = RankTimeline(trace)
    threads = Threads(timeline, comms)
    streams = Streams(timeline, [comm for comm in comms if comm.origin.kernels])
    threads.add_detached([comm for comm in comms if not comm.origin.kernels])
    threads.hand_over()
    stream_waits = waits.StreamWaits(timeline, threads, streams)
    stream_waits.add()
    add_host_waits(stream_waits)
    return Slots(timeline, threads, streams)
