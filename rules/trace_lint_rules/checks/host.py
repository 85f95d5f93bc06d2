"""Rules about the tree and the header of a host ET or linked trace."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from trace_lint import ChakraTrace, HostTrace, Problem, Severity, Skip, rule
from trace_lint.model import graph
from trace_lint.model.arrays import np
from trace_lint.model.names import KNOWN_SCHEMAS, schema_version
from trace_lint.text import listing, plural, shorten
from trace_lint_rules import hints
from trace_lint_rules.checks.inputs import DAMAGED


@rule(
    group="host",
    severity=Severity.ERROR,
    hint=f"{hints.DRIVE_OBSERVER}; or keep this capture: {hints.REPAIR}, then link again",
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
    never written. Let the profiler drive the observer. `trace-lint repair` attaches the subtree
    to its thread's root.
    """
    file = trace.summary
    if file.fault("truncated", "unreadable", "limit") or file.refused:
        raise Skip(DAMAGED)
    if trace.parents_are_stale:
        raise Skip("the linker leaves the parents of a schema 1.0.1 trace wrong")
    rows = np.flatnonzero(trace.orphaned)
    if not len(rows):
        return
    tops = trace.top[rows]
    absent = Counter(trace.parent_id[tops[tops >= 0]].tolist())
    beneath = Counter(call.op for call in file.calls if call.missing_ancestor is not None)
    among = listing(f"{count:,} {op}" for op, count in beneath.items())
    nodes = plural(len(rows), "node")
    problem = Problem(
        f"{nodes} cannot reach the root"
        + (f", among them {among}" if among else ", none of them a collective"),
        record=trace.record(rows[0]),
        count=len(rows),
        repairable=bool(absent) and bool((tops >= 0).all()),
    )
    if not problem.repairable:
        problem.key, problem.cause = "cycle", "following their parents leads in a circle"
        problem.hint, problem.caused_by = "use the file as torch wrote it", ("duplicate-node-id",)
    elif not file.has_root:
        problem.key = "root"
        problem.cause = "the process root, which is written last, is absent"
    else:
        parents = listing((f"node {node}" for node, _ in absent.most_common()), 2)
        problem.cause = (
            f"they hang from {parents}, which the file lacks: the observer was probably stopped "
            "while a profiler step or a record_function was still open"
        )
    if trace.is_linked:
        problem.hint = (
            problem.hint
            or f"{hints.DRIVE_OBSERVER}; or run {hints.REPAIR} with the host ET, and link again"
        )
    yield problem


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
    rows = graph.repeated(trace.id)
    if len(rows):
        recorded = trace.summary.kind == "host"
        yield Problem(
            f"a later node repeats the id of {plural(len(rows), 'node')}",
            record=trace.record(rows[0]),
            count=len(rows),
            cause=(
                "a forked process, such as a DataLoader worker, probably wrote into this file"
                if recorded
                else None
            ),
            hint=(
                "give the DataLoader `num_workers=0` or `multiprocessing_context='spawn'` while"
                " recording"
                if recorded
                else None
            ),
        )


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
        older = [
            known
            for known in KNOWN_SCHEMAS[1:-1]
            if schema_version(known) <= schema_version(schema)
        ]
        nearest = KNOWN_SCHEMAS[0] if trace.legacy else (older or KNOWN_SCHEMAS[1:2])[-1]
        yield Problem(
            f"schema {shorten(schema)} is unknown, and was read as {nearest}", record="header"
        )


@rule(
    group="host",
    severity=Severity.WARNING,
    hint="call `init_process_group()` and every `new_group()` before `register_callback()`",
)
def bad_process_groups(trace: HostTrace) -> Iterator[Problem]:
    """The table of process groups is absent or cut short, lacks a group, or has non-decimal names.

    ## Why it matters
    PARAM's comm_replay crashes on a group that the table lacks. It skips a group whose name is
    not a number, and replays its collectives on every rank.

    ## When it is harmless
    You do not replay or simulate the trace.

    ## Fix
    Create every group before the observer starts, without `use_local_synchronization=True`,
    which names a group by a hash.
    """
    file, table = trace.summary, trace.group_table
    used = sorted({call.group for call in file.calls if call.group})
    if table is None and not used:
        raise Skip("no process groups are recorded")
    listed = {group.name for group in file.groups}
    problem = Problem("", record=table and trace.record(table[0]))
    if table is None:
        problem.key, problem.message = "absent", "the file has no `process_group:init` table"
    elif not isinstance(table[1], list):
        problem.key, problem.message = "cut", "the `process_group:init` table is cut short"
        problem.hint = (
            "record with a current torch, which writes long tables whole, or create fewer groups"
        )
    elif unlisted := [name for name in used if name not in listed]:
        problem.key = "unlisted"
        problem.message = (
            f"collectives use group {listing(unlisted)}, which the `process_group:init` table lacks"
        )
    elif hashed := sorted(shorten(name, 20) for name in listed if not name.isdecimal()):
        problem.key, problem.message = (
            "names",
            f"the name of group {listing(hashed, 2)} is not a number",
        )
        problem.hint = (
            "create groups without `use_local_synchronization=True`, which names them by a hash"
        )
    if problem.key:
        yield problem
