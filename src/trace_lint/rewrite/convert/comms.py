"""Turns the ledger's entries into the collectives that a graph must hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from trace_lint.formats.reader import Reader
from trace_lint.formats.source import reading_order
from trace_lint.model.collectives import Call
from trace_lint.model.kineto import KinetoTrace
from trace_lint.model.ledger import Entry
from trace_lint.model.run import Process, Run
from trace_lint.model.sizes import dtype_bytes
from trace_lint.rewrite.convert.peers import PlannedTransfer, settle_peers
from trace_lint.rewrite.convert.plan import Comm, Conversion, Origin
from trace_lint.rewrite.convert.stated_groups import StatedGroups
from trace_lint.text import name_ranks
from trace_lint.toolkit import devices, operations


def plan_conversion(
    run: Run, processes: dict[int, Process], reader: Reader, stated: StatedGroups
) -> Conversion:
    plan = Conversion(run, {})
    transfers = []
    traced = [(rank, process) for rank, process in processes.items() if process.kineto]
    traced.sort(key=lambda item: reading_order(item[1].by_kind["kineto"].source))
    kernel_arguments = {rank: _kernel_arguments(process, reader) for rank, process in traced}
    for rank, process in processes.items():
        entries = list(process.ledger)
        on_kernels = kernel_arguments.pop(rank, {})
        members = _members(run, process)
        comms = plan.comms[rank] = []
        for entry, origin in zip(entries, _origins(entries), strict=True):
            comm = _describe(entry, origin, on_kernels)
            if comm.group is not None or _is_of_torch(entry):
                comm.members = members.get(comm.group)
            size = comm.group_size = _first(_calls(entry), "group_size")
            if comm.group is None and size:
                comm.members = _members_by_size(size, comm.members, rank, run)
            if (
                comm.members is None
                and not comm.replayed
                and (group := stated.find(comm, rank, size))
            ):
                comm.members = group.members
                plan.note(
                    rank, f"{comm.op}: taken to be among {name_ranks(group.members)}, as stated"
                )
            comms.append(comm)
            if comm.op in operations.P2P:
                transfers.append(PlannedTransfer.of(comm, rank, _calls(entry), process))
            if remark := _remark(entry, comm):
                plan.note(rank, remark)
        comms.sort(key=_issue_order(process))
    stated.refuse_unused()
    settle_peers(transfers, run)
    return plan


def note_unknowns(plan: Conversion) -> None:
    """Say what the graphs' collectives lack. One that became compute has a note of that instead."""
    for rank, comms in plan.comms.items():
        for comm in comms:
            if not comm.replayed and (unknowns := comm.unknowns):
                said = f"{comm.op}: the capture gives no {' and no '.join(unknowns)}"
                if "group" in unknowns and comm.group_size:
                    said += f"; a `--group` for it must have {comm.group_size:,} ranks"
                plan.note(rank, said)


def _issue_order(process: Process) -> Callable[[Comm], float]:
    """The sort key of a collective: the time of its call or, without one, of its kernel."""
    times: dict[int | None, int] = {}
    for table in (process.kineto.calls, process.kineto.kernels) if process.kineto else ():
        times.update(zip(table.values("record"), table.values("ts"), strict=True))

    def key(comm: Comm) -> float:
        events = (comm.origin.call, *comm.origin.kernels, comm.origin.after)
        return next((times[event] for event in events if event is not None), float("-inf"))

    return key


def _calls(entry: Entry) -> list[Call]:
    return [call for call in (entry.host, entry.kineto) if call]


def _is_of_torch(entry: Entry) -> bool:
    """Whether it ran in one of torch's process groups, as a custom all-reduce need not."""
    libraries = (devices.table().library(call.backend) for call in _calls(entry))
    return any(library and library.backends for library in libraries)


def _origins(entries: list[Entry]) -> list[Origin]:
    shared: dict[int, list[int]] = defaultdict(list)
    for entry in entries:
        if entry.kineto and entry.kineto.batch:
            shared[entry.kineto.batch] += [kernel.record for kernel in entry.kernels]
    origins, latest = [], None
    for entry in entries:
        call = entry.kineto
        kernels = tuple(kernel.record for kernel in entry.kernels)
        if call is None:
            origins.append(Origin(kernels=kernels, after=None if kernels else latest))
            continue
        latest, kernels = call.record, tuple(shared.get(call.batch, kernels))
        span = None if kernels else _host_span(call)
        origins.append(Origin(call.record, kernels, span, call.worker, None, call.group, call.seq))
    return origins


def _host_span(call: Call) -> tuple[int, int] | None:
    if call.wait_ts is not None:
        return call.wait_ts, call.wait_ts + max(call.wait_dur, 0)
    if call.ts is None or devices.table().runs_on_device(call.backend):
        return None
    return call.ts, call.ts + max(call.dur, 0)


def _kernel_arguments(process: Process, reader: Reader) -> dict[int, Any]:
    """What kernels state of themselves, by event. It is read only if some have no call."""
    alone = (kernel for entry in process.ledger if not entry.call for kernel in entry.kernels)
    if process.kineto is None or not any(kernel.group for kernel in alone):
        return {}
    _, trace = reader.read_path(process.kineto.source)
    if not isinstance(trace, KinetoTrace):
        return {}
    return {int(trace.index[row]): args for row, args in trace.comm_args.items()}


def _first(records: Sequence[Any], field: str) -> Any:
    return next(
        (value for record in records if (value := getattr(record, field)) is not None), None
    )


def _describe(entry: Entry, origin: Origin, on_kernels: dict[int, Any]) -> Comm:
    calls = _calls(entry)
    stating = [*calls, *(on_kernels[event] for event in origin.kernels if event in on_kernels)]
    op = next((call.op for call in calls if call.op != "unknown"), entry.op)
    name = entry.kernels[0].name if entry.kernels else calls[0].name
    comm = Comm(op, name, origin, _size(op, stating), entry.group)
    if comm.size is None and entry.host:
        # Before schema 1.1.0, a host ET gives the tensors but no element counts.
        comm.size = next(filter(None, (part.input_bytes for part in entry.host.parts[::-1])), None)
    comm.rf_id = next((rf_id for call in calls for rf_id in call.rf_ids), None)
    if entry.kernels:
        comm.start = min(kernel.ts for kernel in entry.kernels)
        comm.duration = sum(kernel.dur for kernel in entry.kernels)
    elif origin.span:
        comm.duration = origin.span[1] - origin.span[0]
    comm.replayed = not calls and entry.kernels[0].before_window
    return comm


def _size(op: str, stating: Sequence[Any]) -> int | None:
    if op == "barrier":
        return 0
    sent, received = _first(stating, "in_elements"), _first(stating, "out_elements")
    members, dtype = _first(stating, "group_size"), _first(stating, "dtype")
    elements = sent
    # Only the root of a scatter has the input, and a list of lists is recorded without sizes.
    if not sent and received and op in ("scatter", "reduce_scatter"):
        elements = received * members if members else None
    elif not sent and received and op == "recv":
        elements = received
    width = dtype_bytes(dtype) if isinstance(dtype, str) else None
    if elements == 0:
        return 0
    is_known = elements is not None and width is not None and 0 < elements * width < 2**63
    return elements * width if is_known else None


def _members(run: Run, process: Process) -> dict[str | None, Sequence[int]]:
    """The members of each of a rank's groups, by name; under None, if all groups have the same.

    The rank's own files take precedence, as two ranks may give one name to different groups.
    """
    found: dict[str | None, Sequence[int]] = {"0": range(run.world_size)} if run.world_size else {}
    in_own_files = {
        name: group for file in process.files for name, group in file.known_groups.items()
    }
    for name, group in (run.groups | in_own_files).items():
        if process.rank in group.members:
            found[name] = group.members
    # Only a complete table of groups proves that a call of unknown group has these members.
    listed = [group for file in process.files for group in file.groups]
    if listed and all(group.size for group in listed):
        different = {tuple(members) for members in found.values()}
        if len(different) == 1:
            found[None] = different.pop()
    return found


def _members_by_size(
    size: int, assumed: Sequence[int] | None, rank: int, run: Run
) -> Sequence[int] | None:
    """The members of a group that has a size and no name, as older torch recorded it."""
    if size == 1:
        return [rank]
    if size == run.world_size:
        return range(size)
    return assumed if assumed and len(assumed) == size else None


def _remark(entry: Entry, comm: Comm) -> str | None:
    if comm.replayed:
        return f"{comm.op}: called before the window opened, so its kernel is a compute node"
    if comm.origin.call is None and not comm.origin.kernels:
        return f"{comm.op}: only the host ET has it, so it has no duration"
    is_idle = any(call.moves_nothing for call in _calls(entry))
    if not (comm.origin.kernels or comm.origin.span or is_idle):
        return f"{comm.op}: no kernel was recorded for it, so it has no duration"
    return None
