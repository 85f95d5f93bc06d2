"""Rules that follow one rank's files, and its collectives, from stage to stage."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from trace_lint import Entry, Problem, Process, Run, Severity, Skip, Summary, rule
from trace_lint.analysis.pairing import Mismatch, name_agreement
from trace_lint.model.ledger_rows import as_table, count_rows
from trace_lint.text import listing, name_ranks, plural
from trace_lint_rules import hints
from trace_lint_rules.checks.inputs import DAMAGED, STAGE_NAMES

_TABLE_ROWS = 8


def _staged(run: Run, *, converted: bool = False) -> list[Process]:
    """The processes that have two stages to compare. A linked trace holds two by itself."""
    found = [p for p in run.processes if p.linked or len({f.kind[:6] for f in p.files}) > 1]
    if converted:
        found = [process for process in found if process.linked or process.chakra]
    if not found:
        raise Skip(
            "no linked or converted trace to compare"
            if converted
            else "no rank has files of two stages"
        )
    return found


@rule(
    group="pipeline",
    severity=Severity.ERROR,
    hint=(
        f"pair each rank's own files from one recording; to be sure of that, {hints.DRIVE_OBSERVER}"
    ),
)
def mismatched_pair(run: Run) -> Iterator[Problem]:
    """Files that are paired come from different runs, ranks or windows.

    ## Why it matters
    The linker compares neither names, pids nor ranks. It drops the kernels, or hangs them under
    the wrong operators, and exits with 0.

    ## When it is harmless
    The files only share a folder, and you will not link them. One window that lies inside the
    other is fine, and at most a note.

    ## Fix
    Record both files together, by passing the observer to the profiler.
    """
    for process in _staged(run):
        for mismatch in process.mismatches:
            first, second = mismatch.first, mismatch.second
            yield Problem(
                f"the {STAGE_NAMES[first.kind]} {first.name} and the {STAGE_NAMES[second.kind]}"
                f" {second.name} were not recorded together",
                first,
                key=mismatch.kind,
                cause=_evidence(mismatch),
                related=[second],
                hint=(
                    "link and convert again, from these files"
                    if mismatch.kind == "recording"
                    else None
                ),
            )
        whole = not any(file.lost_records for file in process.files)
        outside = sum(entry.outside_window for entry in process.ledger) * whole
        if outside and process.kineto and process.kineto.has_rf_ids and not process.mismatches:
            yield Problem(
                "the host ET and the Kineto trace cover different steps: only one has"
                f" {plural(outside, 'collective')}",
                process.kineto,
                key="coverage",
                severity=Severity.NOTE,
                hint=f"{hints.DRIVE_OBSERVER}, with `repeat=1` in the schedule",
            )


def _evidence(mismatch: Mismatch) -> str:
    first, second = mismatch.first, mismatch.second
    if mismatch.kind == "process":
        return (
            f"they come from different processes, {first.pid} and {second.pid}: another rank or"
            " another run"
        )
    if mismatch.kind == "recording":
        return f"their headers differ in pid and time: {first.lineage}, against {second.lineage}"
    if mismatch.kind == "ids":
        same, common = name_agreement(first, second)
        return (
            f"{common - same} of {common} sampled record function ids name different operators in"
            " the two"
        )
    if second.rf_range is None:
        return (
            "every Record function id in the Kineto trace is 0, so the observer was not running"
            " then"
        )
    ranges = ["{} to {}".format(*file.rf_range) for file in (first, second) if file.rf_range]
    return f"their record function ids, {' and '.join(ranges)}, have none in common: other steps"


def _operations(entries: list[Entry]) -> str:
    return listing(f"{count:,} {op}" for op, count in Counter(e.op for e in entries).most_common())


def _last_seen(entry: Entry, process: Process) -> tuple[Summary, str]:
    if process.linked and entry.lost_at != "kineto" and (entry.device_nodes or entry.linked):
        node = (
            entry.device_nodes[0].id if entry.device_nodes else entry.linked and entry.linked.record
        )
        return process.linked, f"node {node}"
    if process.kineto and (entry.kernels or entry.kineto):
        event = entry.kernels[0].record if entry.kernels else entry.kineto and entry.kineto.record
        return process.kineto, f"event {event}"
    return process.files[0], f"node {entry.host and entry.host.record}"


@rule(
    group="pipeline",
    severity=Severity.ERROR,
    hint="`trace-lint collectives PATH --each --lost` lists them, with their ids at each stage",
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
    for process in _staged(run):
        if any(file.lost_records for file in process.files):
            yield Skip(DAMAGED)
        alike: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        for entry in process.ledger:
            if entry.lost_at:
                alike[entry.lost_at, entry.loss.mechanism if entry.loss else ""].append(entry)
        table = as_table(count_rows(process), _TABLE_ROWS) if alike else []
        for (stage, mechanism), entries in alike.items():
            loss, (file, record) = entries[0].loss, _last_seen(entries[0], process)
            if stage == "kineto":
                fate = "have no kernel in the Kineto trace"
            elif stage == "linked":
                fate = "are lost while linking" + (
                    f" and never reach {process.chakra.name}" if process.chakra else ""
                )
            else:
                fate = (
                    f"are lost while {'converting' if process.linked else 'linking or converting'}"
                )
                fate += f" and never reach {process.chakra and process.chakra.name}"
            if len(entries) == 1:
                fate = (
                    fate.replace("are ", "is ", 1)
                    .replace("have ", "has ", 1)
                    .replace("never reach ", "never reaches ")
                )
            yield Problem(
                f"{len(entries):,} of {plural(len(process.ledger), 'collective')} on "
                f"{name_ranks([process.rank])} ({_operations(entries)}) {fate}",
                file,
                record,
                key=f"{stage} {mechanism}",
                count=len(entries),
                cause=loss and loss.cause,
                hint=loss and loss.hint,
                caused_by=loss.caused_by if loss else (),
                table=table,
            )


@rule(
    group="pipeline",
    severity=Severity.WARNING,
    hint="link the files as torch wrote them, with their `External id` arguments",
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
    for process in _staged(run, converted=True):
        doubled = [e for e in process.ledger if max(len(e.device_nodes), len(e.comm_nodes)) > 1]
        if not doubled:
            continue
        entry = doubled[0]
        file = process.linked if len(entry.device_nodes) > 1 else process.chakra
        nodes = entry.device_nodes if len(entry.device_nodes) > 1 else entry.comm_nodes
        problem = Problem(
            f"{plural(len(doubled), 'collective')} ({_operations(doubled)}) came out more than"
            f" once, such as {len(nodes):,} times",
            file,
            f"node {nodes[1].id}",
            count=len(doubled),
            caused_by=("mismatched-pair",),
        )
        if len(entry.kernels) > 1:
            problem.key, problem.cause = (
                "kernels",
                "the call launched several kernels, and each becomes a collective of the full size",
            )
            problem.hint = "keep one COMM node for the call, or divide `comm_size` among them"
        elif any(kernel.owner_copies > 1 for kernel in entry.kernels):
            problem.key, problem.cause = (
                "external-id",
                (
                    "operators share an External id, or have none, so the linker copies the kernel"
                    " under each"
                ),
            )
        elif entry.graph_call and any(part.copies > 1 for part in entry.graph_call.parts):
            problem.key, problem.cause = (
                "rf-id",
                "several host nodes have the call's rf_id, and each gets its kernel",
            )
            problem.hint = (
                "record again with one process writing the host ET: `num_workers=0` in the"
                " DataLoader"
            )
        yield problem


def _changes(entry: Entry) -> Iterator[tuple[str, str]]:
    call = entry.graph_call
    if entry.misattached and len(entry.device_nodes) == 1:
        yield (
            "owner",
            f"the kernel of {entry.op} hangs under another operator, whose size and group it takes",
        )
    if len(entry.comm_nodes) != 1 or (entry.call is None and not entry.kernels):
        return
    node = entry.comm_nodes[0]
    sizes = {part.input_bytes for part in call.parts} if call else set()
    if node.op != entry.op and entry.op not in ("send_recv", "unknown"):
        yield "type", f"{entry.op} became {node.op}"
    elif entry.group and node.group != entry.group:
        yield (
            "group",
            (
                f"{entry.op} in group {entry.group} came out with"
                f" {f'group {node.group}' if node.group else 'no group'}"
            ),
        )
    elif sizes - {None} and node.size is not None and node.size not in sizes:
        yield (
            "size",
            (
                f"{entry.op} of {max(filter(None, sizes), default=0):,} bytes came out with"
                f" {node.size:,}"
            ),
        )


_CHANGE_HINTS = {
    "type": (
        "the converter types a node by its kernel's name alone: correct `comm_type` in the .et, or"
        " leave the node out"
    ),
    "group": (
        "record with a current torch, which writes the group on the host node, or set `pg_name` in"
        " the .et"
    ),
}


@rule(
    group="pipeline",
    severity=Severity.WARNING,
    hint="link and convert again, from files that were recorded together",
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
    for process in _staged(run, converted=True):
        changed: dict[str, list[tuple[Entry, str]]] = defaultdict(list)
        for entry in process.ledger:
            for key, message in _changes(entry):
                changed[key].append((entry, message))
        for key, ((entry, message), *others) in changed.items():
            node = entry.device_nodes[0] if key == "owner" else entry.comm_nodes[0]
            yield Problem(
                message,
                process.linked if key == "owner" else process.chakra,
                f"node {node.id}",
                key=key,
                count=1 + len(others),
                hint=_CHANGE_HINTS.get(key),
                caused_by=("mismatched-pair",),
            )
