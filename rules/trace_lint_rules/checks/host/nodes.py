"""Rules about the tree and the header of a host ET or linked trace."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from trace_lint import ChakraTrace, HostTrace, Problem, Severity, Skip, rule
from trace_lint.text import listing, plural, shorten
from trace_lint.toolkit import devices, graphs
from trace_lint.toolkit.arrays import Ints, np
from trace_lint.toolkit.operations import KNOWN_SCHEMAS, backend_of, schema_version
from trace_lint_rules import hints
from trace_lint_rules.common.inputs import DAMAGED

#: Enough of a group's name, if it is a hash, to recognise it by.
_HASH_WIDTH = 20
_FLAT_SCHEMA = KNOWN_SCHEMAS[0]
#: What an unknown schema with nested nodes may be read as, oldest first.
_NESTED_SCHEMAS = KNOWN_SCHEMAS[1:-1]
_KEEP_CAPTURE = f"keep this capture: {hints.REPAIR}, then link again"
_REPAIR_HOST_ET = f"run {hints.REPAIR} with the host ET, and link again"
_AWAIT_WORKERS = (
    "wait for every asynchronous call, and call `dist.barrier()` before `profiler.step()`"
)


@rule(
    group="host",
    severity=Severity.ERROR,
    hint=f"{hints.DRIVE_OBSERVER}; or {_KEEP_CAPTURE}",
    fix=("repair", "link-again"),
    keys=("", "cycle", "root"),
)
def orphaned_subtree(trace: HostTrace) -> Iterator[Problem]:
    """Nodes do not reach the root, because an ancestor is absent from the file.

    ## Why it matters
    chakra_trace_link gives them no kernels and the converter deletes them, both without a word.
    In a DDP job that loses exactly the broadcasts, since the backward thread survives.

    ## When it is harmless
    You only replay the file with PARAM, which ignores the tree.

    ## Fix
    A node is written when its operator ends, so one that is open when the observer stops is
    never written. Let the profiler drive the observer. gloo ends a collective's node on a worker
    thread, which can be after DDP has gone on, so there also wait for asynchronous calls, and
    call `dist.barrier()` before `profiler.step()`. `trace-lint repair` attaches the subtree to its
    thread's root.
    """
    file = trace.summary
    if file.fault("truncated", "unreadable", "limit") or file.refused:
        raise Skip(DAMAGED, gap=True)
    if trace.parents_are_stale:
        raise Skip("the linker leaves the parents of a schema 1.0.1 trace wrong", gap=True)
    rows = np.flatnonzero(trace.orphaned)
    if not len(rows):
        return
    orphans = file.calls.mask("missing_ancestor", lambda node: node is not None)
    beneath = file.calls.where(orphans).tally("op")
    calls = listing(f"{count:,} {op}" for op, count in beneath.items())
    among = f"among them {calls}" if calls else "but no collective is cut off"
    message = f"{plural(len(rows), 'node')} cannot reach the root, {among}"
    yield _explain_orphans(message, trace, rows)


def _explain_orphans(message: str, trace: HostTrace, rows: Ints) -> Problem:
    record, tops = trace.record(rows[0]), trace.top[rows]
    if (tops < 0).any():
        return Problem(
            message,
            record=record,
            key="cycle",
            count=len(rows),
            cause="following their parents leads in a circle",
            hint="use the file as torch wrote it",
            caused_by=("duplicate-node-id",),
        )
    if trace.summary.has_root:
        absent = [node for node, _ in Counter(trace.parent_id[tops].tolist()).most_common()]
        parents = listing((f"node {node}" for node in absent), limit=2)
        when, prevent = _when_the_observer_stopped(trace, absent)
        key = ""
        cause = (
            f"the branch hangs from {parents}, which the file lacks: the observer was probably "
            f"stopped {when}"
        )
    else:
        key, cause = "root", "the process root, which is written last, is absent"
        prevent = hints.DRIVE_OBSERVER
    hint = f"{prevent}; or {_REPAIR_HOST_ET if trace.is_linked else _KEEP_CAPTURE}"
    return Problem(
        message,
        record=record,
        key=key,
        count=len(rows),
        cause=cause,
        hint=hint,
        fix=("repair", "link-again"),
        repairable=True,
    )


def _when_the_observer_stopped(trace: HostTrace, absent: list[int]) -> tuple[str, str]:
    """What the absent nodes probably are, and how to record them.

    Each call on gloo has one label node, such as ``gloo:all_reduce``, on the caller's thread. Ids
    grow with time, so an absent node may be such a label if more calls than labels precede it.
    If more labels are missing than there are absent nodes, an open step may be the cause too.
    """
    in_a_step = "while a profiler step or a record_function was still open"
    table = devices.table()
    calls = trace.summary.calls.where(trace.summary.calls.mask("backend", table.runs_on_threads))
    labels = trace.id[trace.mask(lambda name: table.runs_on_threads(backend_of(name)))]
    calls_before = np.sort(calls.numbers("record")).searchsorted(absent)
    labels_before = np.sort(labels).searchsorted(absent)
    unlabelled = len(calls) - len(labels)
    may_be_labels = unlabelled >= len(absent) and (calls_before > labels_before).all()
    if not may_be_labels:
        return in_a_step, hints.DRIVE_OBSERVER
    library = table.title(calls[0].backend)
    in_a_call = f"before a worker thread of {library} had ended a collective's node"
    if unlabelled == len(absent):
        return in_a_call, _AWAIT_WORKERS
    return f"{in_a_call}, or {in_a_step}", f"{_AWAIT_WORKERS}; also {hints.DRIVE_OBSERVER}"


@rule(
    group="host",
    severity=Severity.ERROR,
    hint="make the file again, with one writer and one id for each node",
)
def duplicate_node_id(trace: HostTrace | ChakraTrace) -> Iterator[Problem]:
    """Several nodes of a host ET, linked trace or Chakra graph have one id.

    ## Why it matters
    Tools index nodes by id, so the last one hides the others, and children get the wrong parent.

    ## When it is harmless
    The repeated nodes are identical.

    ## Fix
    In a host ET, a forked DataLoader worker usually wrote into the same file. Start the workers
    before the observer is registered, with `persistent_workers=True`, or use `num_workers=0`.
    """
    rows = graphs.repeated(trace.id)
    if not len(rows):
        return
    message = f"a later node repeats the id of {plural(len(rows), 'node')}"
    problem = Problem(message, record=trace.record(rows[0]), count=len(rows))
    if trace.summary.kind == "host":
        problem.cause = (
            "a forked process, such as a DataLoader worker, probably wrote into this file"
        )
        problem.hint = (
            "give the DataLoader `num_workers=0` or `multiprocessing_context='spawn'` while"
            " recording"
        )
    yield problem


@rule(
    group="host",
    severity=Severity.WARNING,
    hint=(
        "update Chakra and PARAM, or record with a torch that writes a schema they know (2.13 does)"
    ),
)
def unknown_schema_version(trace: HostTrace) -> Iterator[Problem]:
    """The file's schema version is not one that trace-lint knows. It is read as the nearest.

    ## Why it matters
    Chakra and PARAM compare the version with a fixed list, and refuse anything else.

    ## When it is harmless
    Your tools are newer than this list.

    ## Fix
    Update the tools. Do not relabel the file, since its nodes may differ.
    """
    schema = trace.summary.schema
    if schema is None:
        raise Skip("the file names no schema")
    if schema not in KNOWN_SCHEMAS:
        nearest = _FLAT_SCHEMA if trace.legacy else _nearest_nested_schema(schema)
        message = f"schema {shorten(schema)} is unknown, and was read as {nearest}"
        yield Problem(message, record="header")


def _nearest_nested_schema(schema: str) -> str:
    version = schema_version(schema)
    older = [known for known in _NESTED_SCHEMAS if schema_version(known) <= version]
    return older[-1] if older else _NESTED_SCHEMAS[0]


@rule(
    group="host",
    severity=Severity.WARNING,
    hint="call `init_process_group()` and every `new_group()` before `register_callback()`",
    keys=("absent", "cut", "names", "unlisted"),
)
def bad_process_groups(trace: HostTrace) -> Iterator[Problem]:
    """The table of process groups is absent or cut short, lacks a group, or has non-decimal names.

    ## Why it matters
    PARAM's comm_replay crashes on a group that the table lacks. It skips a group whose name is
    not a number, and replays its collectives on every rank.

    ## When it is harmless
    You do not replay or simulate the trace.

    ## Fix
    Create every group before the observer starts, without `use_local_synchronization=True`
    or `split_group`, which name a group by a hash.
    """
    used = sorted(filter(None, trace.summary.calls.tally("group")))
    if trace.group_table is not None:
        row, table = trace.group_table
        yield from _faults_of_table(trace, trace.record(row), table, used)
    elif used:
        yield Problem("the file has no `process_group:init` table", key="absent")
    else:
        raise Skip("no process groups are recorded")


def _faults_of_table(
    trace: HostTrace, record: str, table: object, used: list[str]
) -> Iterator[Problem]:
    listed = {group.name for group in trace.summary.groups}
    if not isinstance(table, list):
        message = "the `process_group:init` table is cut short"
        hint = "record with a current torch, which writes long tables whole, or create fewer groups"
        yield Problem(message, record=record, key="cut", hint=hint)
    elif unlisted := listing(name for name in used if name not in listed):
        message = f"collectives use group {unlisted}, which the `process_group:init` table lacks"
        yield Problem(message, record=record, key="unlisted")
    elif hashed := sorted(shorten(name, _HASH_WIDTH) for name in listed if not name.isdecimal()):
        message = f"the name of group {listing(hashed, limit=2)} is not a number"
        yield Problem(message, record=record, key="names", hint=hints.NUMBERED_GROUPS)
