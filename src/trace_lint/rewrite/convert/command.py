"""The whole conversion: check the capture, plan, write each rank, and check what was written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgspec

from trace_lint.config.session import Session
from trace_lint.engine.check import Result, run_check
from trace_lint.errors import TraceLintError, unknown
from trace_lint.execution.pool import run_in_pool
from trace_lint.execution.scheduler import available_cpus, can_fork
from trace_lint.files import write_atomically
from trace_lint.formats.source import reading_order
from trace_lint.model.run import Process
from trace_lint.rewrite.convert import source
from trace_lint.rewrite.convert.comms import note_unknowns, plan_conversion
from trace_lint.rewrite.convert.copies import fill_ranks
from trace_lint.rewrite.convert.plan import Conversion, graph_name, pieces_of, ready_signal
from trace_lint.rewrite.convert.rank import Graph, Task, convert_rank
from trace_lint.rewrite.convert.result import (
    Converted,
    count_undescribed,
    ledger_rows,
    options_that_help,
)
from trace_lint.rewrite.convert.stated_groups import StatedGroups
from trace_lint.rewrite.staging import all_or_nothing, check_output, refuse_crashes
from trace_lint.toolkit.operations import CHAKRA_OPS, P2P
from trace_lint.urls import is_url

#: Fewer bytes than this are converted in less time than a pool of workers takes to start.
_POOL_BYTES = 2 << 20


def run_convert(
    paths: Sequence[str],
    out: str,
    tool: str | None,
    session: Session,
    *,
    groups: Sequence[str] = (),
    fill: bool = False,
) -> Converted:
    for path in paths:
        check_output(path, out)
    converters = session.registry.converters
    if tool is not None and tool not in converters:
        raise unknown("tool to convert for", tool, converters)
    captured = run_check(paths, _aimed(session, None))
    refuse_crashes(captured.report)
    run, processes = source.choose(captured)
    stated = StatedGroups(groups, run)
    plan = plan_conversion(run, processes, session.reader, stated)
    plan.out = out
    if fill:
        fill_ranks(plan, [group.members for group in stated.groups])
    as_recorded = {c: (c.op, c.group) for comms in plan.comms.values() for c in comms}
    # Kernels called before the window are compute nodes for any tool, so they do not count as lost.
    uncalled = count_undescribed(plan)
    if tool is not None:
        converters[tool].adapt(plan)
    note_unknowns(plan)
    with all_or_nothing(Path(out)) as staging:
        graphs = _write_graphs(_tasks(plan, processes, staging.folder), session)
        _write_other_files(plan, staging.folder)
        staging.place()
        written = run_check([out], _aimed(session, tool))
        _verify(plan, written)
    return Converted(
        out=out,
        graphs=sorted(graphs, key=lambda graph: graph.rank),
        other_files={name: what for name, (_, what) in plan.new_files.items()},
        ledger=ledger_rows(plan, as_recorded),
        notes=plan.notes,
        capture=captured.report,
        report=written.report,
        undescribed=max(0, count_undescribed(plan) - uncalled),
        commands=plan.commands,
        advice=plan.advice,
        hints=options_that_help(plan),
    )


def _aimed(session: Session, tool: str | None) -> Session:
    """The session with this tool, if it has forecasts, as its only target."""
    targets = [tool] if tool in session.registry.forecasters else []
    if targets == list(session.settings.targets):
        return session
    return replace(session, settings=session.settings.model_copy(update={"targets": targets}))


def _tasks(plan: Conversion, processes: dict[int, Process], folder: Path) -> list[Task]:
    return [
        Task(
            file.source,
            file.size,
            rank,
            comms,
            plan.layout,
            folder / graph_name(rank),
            plan.copies.get(rank),
        )
        for rank, comms in plan.comms.items()
        if (file := processes[plan.copies.get(rank, rank)].kineto)
    ]


def _write_graphs(tasks: list[Task], session: Session) -> list[Graph]:
    decode = msgspec.msgpack.Decoder(Graph).decode
    tasks = sorted(tasks, key=lambda task: (reading_order(task.path), -task.size))
    asked = session.settings.jobs
    jobs = min(asked or available_cpus(), len(tasks))
    is_worth_a_pool = asked or sum(task.size for task in tasks[1:]) > _POOL_BYTES
    if jobs == 1 or not is_worth_a_pool:
        return [decode(convert_rank(task, session)) for task in tasks]
    fork = can_fork() and not any(is_url(task.path) for task in tasks)
    with closing(run_in_pool(tasks, session, jobs, fork, lambda: None, convert_rank)) as results:
        return [decode(data) for _, data in results]


def _write_other_files(plan: Conversion, folder: Path) -> None:
    for name, (content, _) in plan.new_files.items():
        if Path(name).name != name or (folder / name).exists():
            raise TraceLintError(f"a further file of the conversion cannot be named {name}")
        write_atomically(folder / name, content)


def _verify(plan: Conversion, written: Result) -> None:
    """The graphs, read back, must hold exactly the collectives of the plan."""
    refuse_crashes(written.report)
    files = {file.name: file for file in written.files}
    for rank, comms in plan.comms.items():
        signals = [ready_signal(comm) for comm in comms if comm.ready_tag is not None]
        due = Counter(
            (c.op if c.op in (*CHAKRA_OPS, *P2P) else "unknown", c.size, c.source, c.destination)
            for comm in (*comms, *signals)
            for c in pieces_of(comm)
            if not c.replayed
        )
        file = files.get(graph_name(rank))
        nodes = file.comm_nodes if file else []
        found = Counter((n.op, n.size, n.source, n.destination) for n in nodes)
        if file is None or file.faults or found != due:
            raise TraceLintError(
                f"{graph_name(rank)} does not read back as it was planned, so nothing was written"
            )
