"""What chakra_converter will do, and the forecast for both of Chakra's steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from trace_lint import Entry, Forecast, HostTrace, Process, Run, Summary, digest, forecaster
from trace_lint.model.arrays import lookup, np
from trace_lint.model.collectives import DeviceNode
from trace_lint.model.names import P2P, is_thread_root
from trace_lint.text import shorten
from trace_lint_rules import hints
from trace_lint_rules.tools.chakra import facts, losses
from trace_lint_rules.tools.chakra.link import (
    describe,
    link_damage,
    link_failure,
    predict_nodes,
)
from trace_lint_rules.tools.loading import parse_failure, violates

_GRAPH_FAILURES = {
    "cycle": (
        "an `inter_thread_dep` closes a cycle",
        "Exception: Cyclic dependency detected",
        "set that `inter_thread_dep` to null in the linked trace",
    ),
    "absent": (
        "an `inter_thread_dep` names an absent node",
        "KeyError",
        "link again, and do not remove nodes from the linked trace",
    ),
    "deep": (
        "a long chain of nodes is listed before its dependencies",
        "RecursionError: maximum recursion depth exceeded",
        "sort the linked trace's nodes by id",
    ),
}


@digest()
def convert_graph(trace: HostTrace) -> tuple[str, int] | None:
    """Why the converter's search for cycles will raise, and at which node."""
    if not trace.is_linked or trace.legacy:
        return None
    parent, is_gpu = trace.parent.tolist(), trace.has_cat.tolist()
    visible = np.flatnonzero(lookup(trace.id, trace.id) == np.arange(len(trace)))
    children: dict[int, list[int]] = defaultdict(list)
    for row in visible[np.argsort(trace.id[visible])[::-1]].tolist():
        if not is_gpu[row]:
            children[parent[row]].append(row)
    waits = np.where(trace.thread_dep != 0, lookup(trace.id, trace.thread_dep), -2).tolist()
    # Each operator depends on the one before it in its thread's tree. Kernels are leaves.
    needs: dict[int, list[int]] = {}
    for root in np.flatnonzero(trace.mask(is_thread_root)).tolist():
        pending, previous = [root], -2
        while pending:
            if (row := pending.pop()) not in needs:
                needs[row] = [other for other in (waits[row], previous) if other != -2]
                previous = row
                pending += children[row]
    failure = _search(needs, visible.tolist())
    return failure and (failure[0], int(trace.id[failure[1]]))


def _search(needs: dict[int, list[int]], rows: list[int]) -> tuple[str, int] | None:
    on_path: dict[int, bool] = {}
    for start in rows:
        if start in on_path:
            continue
        on_path[start] = True
        path = [(start, iter(needs.get(start, ())))]
        while path:
            row, remaining = path[-1]
            other = next(remaining, None)
            if other is None:
                on_path[path.pop()[0]] = False
            elif other < 0 or on_path.get(other):
                return "absent" if other < 0 else "cycle", row
            elif other not in on_path:
                if len(path) >= facts.RECURSION_LIMIT:
                    return "deep", start
                on_path[other] = True
                path.append((other, iter(needs.get(other, ()))))
    return None


def _crash(file: Summary, key: str, reason: str, error: str, hint: str, *rules: str) -> Forecast:
    return Forecast("convert", "crash", reason, hint, error, rules, file, key)


def _file_failure(file: Summary) -> Forecast | None:
    """A crash on the header or the nodes, which a linked trace inherits from its host ET."""
    if field := violates(
        file,
        "schema",
        "pid",
        "time",
        "start_ts",
        "finish_ts",
        "id",
        "name",
        "ctrl_deps",
        "inputs",
        "outputs",
        "attrs",
    ):
        name = field.rpartition(".")[2]
        error = (
            f"AttributeError: 'PyTorchNode' object has no attribute '{name}'"
            if "attrs." in field
            else f"KeyError: '{name}'"
        )
        return _crash(
            file,
            "field",
            f"`{field}` is missing or mistyped in {file.name}",
            error,
            hints.HOST_ET_AS_WRITTEN,
            "schema-violation",
        )
    if file.schema not in facts.CONVERT_SCHEMAS:
        error = f"ValueError: Unsupported schema version '{file.schema}'"
        if file.schema == facts.UNPARSED_SCHEMA:
            error = "AttributeError: 'PyTorchNode' object has no attribute 'parent'"
        hint = "record with a torch that writes 1.1.1-chakra.0.0.4, such as 2.13"
        return _crash(
            file,
            "schema",
            f"the converter cannot read schema {file.schema}",
            error,
            hint,
            "unknown-schema-version",
        )
    return None


def _node_failure(file: Summary, entry: Entry, node: DeviceNode) -> Forecast | None:
    if not (node.has_cat and node.has_parent and facts.is_comm_name(node.name)) or node.shadowed:
        return None
    if facts.comm_type(node.name, node.context) is None:
        error = (
            f"ValueError: The name '{shorten(node.name, 50)}' does not correspond to a recognized"
            " collective"
        )
        hint = (
            "rename the kernel in the linked trace after a type that it knows, such as"
            " ncclDevKernel_AllReduce or ncclDevKernel_SendRecv"
        )
        return _crash(
            file,
            "kernel-name",
            f"the converter cannot type the kernel of {entry.op} by its name",
            error,
            hint,
        )
    if node.input_bytes is None:
        hint = (
            "use the tensor form of the collective, such as `reduce_scatter_tensor`, while"
            " recording"
        )
        return _crash(
            file,
            "tensor-list",
            f"the input of {entry.op} is a list of tensor lists",
            "IndexError: list index out of range",
            hint,
        )
    return None


def _damage(entry: Entry, nodes: list[DeviceNode]) -> tuple[str, str, str, tuple[str, ...]] | None:
    """What conversion does to a collective that has kernel nodes: a key, a fate, a hint, causes."""
    whole = [n for n in nodes if n.has_cat and n.has_parent and n.under_thread and not n.shadowed]
    whole = [node for node in whole if facts.is_comm_name(node.name)]
    if not whole:
        loss = losses.while_converting(Entry(device_nodes=nodes))
        return (
            loss.mechanism,
            f"be lost: {loss.cause}",
            loss.hint,
            (*loss.caused_by, "dropped-collective"),
        )
    if len(whole) > 1:
        return (
            "doubled",
            "become several COMM nodes, each at the full size",
            "keep one COMM node for each call",
            ("duplicated-collective",),
        )
    node, changed = whole[0], ("changed-collective",)
    op = facts.comm_type(node.name, node.context)
    if op != entry.op and entry.op not in ("send_recv", "unknown"):
        return (
            "type",
            f"change type, as {entry.op} to {op}",
            "correct `comm_type` in the .et",
            changed,
        )
    if entry.misattached:
        return (
            "owner",
            "take the size and group of another operator",
            hints.DRIVE_OBSERVER,
            ("mismatched-pair", *changed),
        )
    if op in P2P:
        return (
            "peers",
            "have no peer, which the converter never writes",
            f"afterwards, run {hints.repair_for('astra-sim')}",
            ("invalid-comm-node",),
        )
    if node.group is None:
        return (
            "group",
            "have no `pg_name`",
            "record with a current torch, which writes the group on the host node",
            changed,
        )
    if not node.input_bytes:
        return "size", "have a `comm_size` of 0", "set `comm_size` in the .et", changed
    return None


def _convert(process: Process, file: Summary, nodes: list[list[DeviceNode]]) -> Iterator[Forecast]:
    if failure := _file_failure(file):
        yield failure
    damaged: dict[str, list[Entry]] = defaultdict(list)
    first: dict[str, tuple[str, str, str, tuple[str, ...]]] = {}
    for entry, own in zip(process.ledger, nodes, strict=True):
        yield from filter(None, (_node_failure(file, entry, node) for node in own[:3]))
        if own and (damage := _damage(entry, own)):
            damaged[damage[0]].append(entry)
            first.setdefault(damage[0], damage)
    for key, entries in damaged.items():
        _, fate, hint, rules = first[key]
        yield Forecast(
            "convert", "wrong", describe(entries, process, fate), hint, "", rules, file, key
        )
    yield Forecast("convert")


def _from_linked(process: Process, linked: Summary) -> Iterator[Forecast]:
    if failure := parse_failure("convert", linked, inflates=False):
        yield failure
    yield from _convert(process, linked, [entry.device_nodes for entry in process.ledger])
    if found := convert_graph.of(linked):
        reason, error, hint = _GRAPH_FAILURES[found[0]]
        yield _crash(linked, found[0], f"{reason}, at node {found[1]}", error, hint)
    bare = [
        entry
        for entry in process.ledger
        if not entry.device_nodes
        and (entry.lost_at or (entry.call and entry.call.backend == "gloo"))
    ]
    if bare:
        loss = bare[0].loss
        reason = describe(bare, process, "get no COMM node, having no kernel in the linked trace")
        rules = (*(loss.caused_by if loss else ()), "dropped-collective")
        yield Forecast(
            "convert",
            "wrong",
            reason,
            loss.hint if loss else "record the job on NCCL",
            "",
            rules,
            linked,
            loss.mechanism if loss else "gloo",
        )
    if linked.orphans:
        reason = "the converter will delete the orphaned nodes"
        yield Forecast(
            "convert",
            "wrong",
            reason,
            f"run {hints.REPAIR} and link again",
            "",
            ("orphaned-subtree",),
            linked,
            "missing-ancestor",
        )


def _rank(process: Process) -> Iterator[Forecast]:
    host, kineto, linked = process.host, process.kineto, process.linked
    if host and kineto and (failure := link_failure(host, kineto)):
        yield failure
        if not linked:
            yield replace(
                failure,
                step="convert",
                outcome="blocked",
                reason=f"linking fails: {failure.reason}",
                error="",
            )
    elif host and kineto:
        damage = list(link_damage(process))
        yield from (*damage, Forecast("link"))
        if not linked:
            yield from (replace(found, step="convert") for found in damage)
            yield from _convert(
                process, host, [predict_nodes(entry, process) for entry in process.ledger]
            )
    if linked:
        yield from _from_linked(process, linked)


@forecaster(
    tool="chakra",
    steps=("link", "convert"),
    versions=(facts.VERSION,),
    needs="a host ET beside the Kineto trace of the same rank or, to convert, a linked trace",
    hint=f"for the host ET, {hints.RECORD_HOST_ET}",
)
def chakra(run: Run, version: str) -> Iterator[Forecast]:
    for process in run.distinct:
        yield from (replace(found, main=True) for found in _rank(process))
    for file in run.damaged:
        linkable = file.likely_kind in ("host", "kineto") and {"host", "kineto"} <= {*run.stages}
        if linkable and (failure := parse_failure("link", file, inflates=True)):
            yield replace(failure, main=True)
