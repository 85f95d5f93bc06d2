"""Rules that follow one rank's collectives from stage to stage."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from trace_lint import Entry, Problem, Process, Run, Severity, Skip, Summary, ledger_table, rule
from trace_lint.text import name_ranks, plural
from trace_lint_rules.common.inputs import (
    DAMAGED,
    converted_processes,
    count_by_op,
    staged_processes,
)
from trace_lint_rules.common.repairable import GROUPS_RENUMBERED

#: A longer table keeps only the rows with a loss, so that a finding fits on a screen.
_TABLE_ROWS = 8


def _operations(entries: list[Entry]) -> str:
    return count_by_op(entry.op for entry in entries)


@rule(
    group="pipeline",
    severity=Severity.ERROR,
    hint="`trace-lint collectives --each --lost` lists them, with their ids at each stage",
    fix=("collectives --each --lost",),
)
def dropped_collective(run: Run) -> Iterator[Problem | Skip]:
    """A collective is present at one stage and absent at a later one.

    ## Why it matters
    The linker and the converter exit with 0, and the simulation lacks that communication.

    ## When it is harmless
    You do not use the later file. gloo collectives, groups of one rank, and calls outside the
    window that both recorders share never have a kernel to lose, and are not reported.

    ## Fix
    It depends on the mechanism, which the finding names: a missing ancestor, a CUDA graph, an
    unknown launch call, absent or shifted record ids, coalescing, an unrecognised kernel name,
    or deletion as dangling.
    """
    for process in staged_processes(run):
        if any(file.lost_records for file in process.files):
            yield Skip(DAMAGED)
        alike: dict[tuple[str | None, str], list[Entry]] = defaultdict(list)
        for entry in process.ledger.lost:
            alike[entry.lost_at, entry.loss.mechanism if entry.loss else ""].append(entry)
        table = ledger_table(process, _TABLE_ROWS) if alike else []
        for (stage, mechanism), entries in alike.items():
            problem = _lost(entries, process, key=f"{stage} {mechanism}")
            problem.table = table
            yield problem


def _lost(entries: list[Entry], process: Process, key: str) -> Problem:
    first = entries[0]
    file, record = _last_seen(first, process)
    message = (
        f"{len(entries):,} of {plural(len(process.ledger), 'collective')} on "
        f"{name_ranks([process.rank])} ({_operations(entries)}) {_fate(entries, process)}"
    )
    problem = Problem(message, file, record, key=key, count=len(entries))
    problem.about = sorted({f"{e.op} in group {e.group}" if e.group else e.op for e in entries})
    if loss := first.loss:
        problem.cause, problem.caused_by = loss.cause, loss.caused_by
        problem.hint, problem.fix = loss.hint, loss.fix
    return problem


def _fate(entries: list[Entry], process: Process) -> str:
    have, are, reach = ("has", "is", "reaches") if len(entries) == 1 else ("have", "are", "reach")
    if entries[0].lost_at == "kineto":
        return f"{have} no kernel in the Kineto trace"
    if entries[0].lost_at == "linked":
        doing = "linking"
    else:
        doing = "converting" if process.linked else "linking or converting"
    consequence = f" and never {reach} {process.chakra.name}" if process.chakra else ""
    return f"{are} lost while {doing}{consequence}"


def _last_seen(entry: Entry, process: Process) -> tuple[Summary, str]:
    """The latest file that shows the collective, and its record there."""
    if process.linked and entry.lost_at != "kineto":
        if entry.device_nodes:
            return process.linked, f"node {entry.device_nodes[0].id}"
        if entry.linked:
            return process.linked, f"node {entry.linked.record}"
    event = entry.kernels[0] if entry.kernels else entry.kineto
    if process.kineto and event:
        return process.kineto, f"event {event.record}"
    return process.files[0], f"node {entry.host and entry.host.record}"


@rule(
    group="pipeline",
    severity=Severity.WARNING,
    hint="link the files as torch wrote them, with their `External id` arguments",
    keys=("", "external-id", "kernels", "rf-id"),
)
def duplicated_collective(run: Run) -> Iterator[Problem]:
    """One collective became several kernel nodes or COMM nodes.

    ## Why it matters
    Each copy carries the full size, so the simulation moves the data several times.

    ## When it is harmless
    You use only the graph's shape, and not its sizes.

    ## Fix
    The linker copies a kernel under every operator that shares its owner's ids, and the converter
    makes a COMM node of each kernel of a call. Remove the extra nodes, or divide their size.
    """
    for process in converted_processes(run):
        if doubled := list(process.ledger.where(process.ledger.doubled)):
            yield _doubled(doubled, process)


def _doubled(entries: list[Entry], process: Process) -> Problem:
    first = entries[0]
    if len(first.device_nodes) > 1:
        file, ids = process.linked, [node.id for node in first.device_nodes]
    else:
        file, ids = process.chakra, [node.id for node in first.comm_nodes]
    key, cause, hint = "", None, None
    if len(first.kernels) > 1:
        key = "kernels"
        cause = "the call launched several kernels, and each becomes a collective of the full size"
        hint = "keep one COMM node for the call, or divide `comm_size` among them"
    elif any(kernel.owner_copies > 1 for kernel in first.kernels):
        key = "external-id"
        cause = (
            "operators share an External id, or have none, so the linker copies the kernel"
            " under each"
        )
    elif first.graph_call and any(part.copies > 1 for part in first.graph_call.parts):
        key = "rf-id"
        cause = "several host nodes have the call's rf_id, and each gets its kernel"
        hint = (
            "record again with one process writing the host ET: `num_workers=0` in the DataLoader"
        )
    return Problem(
        f"{plural(len(entries), 'collective')} ({_operations(entries)}) came out more than once:"
        f" {'it' if len(entries) == 1 else 'the first'} became {plural(len(ids), 'node')}",
        file,
        f"node {ids[1]}",
        key=key,
        count=len(entries),
        cause=cause,
        hint=hint,
        caused_by=("mismatched-pair",),
    )


@rule(
    group="pipeline",
    severity=Severity.WARNING,
    hint="link and convert again, from files that were recorded together",
    fix=("link-again",),
    keys=("group", "owner", "size", "type"),
)
def changed_collective(run: Run) -> Iterator[Problem]:
    """A collective came out with another type, size or group.

    ## Why it matters
    The simulator models different traffic from the job's.

    ## When it is harmless
    The traffic is much the same, as when a barrier becomes an empty all-reduce.

    ## Fix
    The converter goes by the kernel's name, so a gather becomes an all-to-all. Correct the
    attributes in the .et.
    """
    for process in converted_processes(run):
        first_of_kind: dict[str, Problem] = {}
        ledger = process.ledger
        for entry in ledger.where(ledger.misattached | (ledger.counts("chakra") > 0)):
            for problem in filter(None, (_misattached(entry, process), _altered(entry, process))):
                problem.caused_by = ("mismatched-pair",)
                if first_of_kind.setdefault(problem.key, problem) is not problem:
                    first_of_kind[problem.key].count += 1
        yield from first_of_kind.values()


def _misattached(entry: Entry, process: Process) -> Problem | None:
    if not entry.misattached or len(entry.device_nodes) != 1:
        return None
    message = (
        f"the kernel of {entry.op} hangs under another operator, whose size and group it takes"
    )
    return Problem(message, process.linked, f"node {entry.device_nodes[0].id}", key="owner")


def _altered(entry: Entry, process: Process) -> Problem | None:
    """The first way in which a collective's COMM node differs from what was recorded."""
    if len(entry.comm_nodes) != 1 or (entry.call is None and not entry.kernels):
        return None
    node = entry.comm_nodes[0]
    file, record = process.chakra, f"node {node.id}"
    # A kernel without its call may not tell which operation it ran.
    if node.op != entry.op and entry.op not in ("send_recv", "unknown"):
        hint = (
            "the converter types a node by its kernel's name alone: correct `comm_type` in the"
            " .et, or leave the node out"
        )
        return Problem(f"{entry.op} became {node.op}", file, record, key="type", hint=hint)
    is_renumbered = node.group and file and file.was_repaired(GROUPS_RENUMBERED)
    if entry.group and node.group != entry.group and not is_renumbered:
        outcome = f"group {node.group}" if node.group else "no group"
        message = f"{entry.op} in group {entry.group} came out with {outcome}"
        hint = (
            "record with a current torch, which writes the group on the host node, or set"
            " `pg_name` in the .et"
        )
        return Problem(message, file, record, key="group", hint=hint)
    parts = entry.graph_call.parts if entry.graph_call else []
    sizes = {part.input_bytes for part in parts if part.input_bytes is not None}
    if sizes and node.size is not None and node.size not in sizes:
        message = f"{entry.op} of {max(sizes):,} bytes came out with {node.size:,}"
        return Problem(message, file, record, key="size")
    return None
