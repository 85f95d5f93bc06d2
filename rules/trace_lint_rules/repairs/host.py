"""Repairs of a host ET's tree and header."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from trace_lint import Edit, HostTrace, Plan, repair
from trace_lint.model.arrays import np
from trace_lint.model.names import is_thread_root, schema_version
from trace_lint.rewrite.records import joined, members
from trace_lint.text import plural
from trace_lint_rules.repairs.files import rewritable


def _root_node(trace: HostTrace, role: str, node: int, parent: int, tid: int) -> dict[str, Any]:
    """A process or thread root, as torch writes it in this file's schema."""
    name = f"[pytorch|profiler|execution_trace|{role}]"
    attrs = {
        "rf_id": 0,
        "fw_parent": 0,
        "seq_id": -1,
        "scope": 7,
        "tid": tid,
        "fw_tid": 0,
        "op_schema": "",
    }
    if trace.legacy:
        lists = (
            "inputs",
            "input_shapes",
            "input_types",
            "outputs",
            "output_shapes",
            "output_types",
        )
        return {"name": name, "id": node, "parent": parent, **attrs, **{key: [] for key in lists}}
    keys = ("values", "shapes", "types", "strides")
    values: dict[str, Any] = {
        key: [] for key in keys[: 3 + (schema_version(trace.summary.schema) >= (1, 1, 1))]
    }
    types = {"seq_id": "int64", "op_schema": "string"}
    listed = [
        {"name": key, "type": types.get(key, "uint64"), "value": v} for key, v in attrs.items()
    ]
    return {
        "id": node,
        "name": name,
        "ctrl_deps": parent,
        "inputs": values,
        "outputs": values,
        "attrs": listed,
    }


def _reparent(key: str, moves: dict[tuple[bytes, bytes], int]) -> Callable[[bytes], bytes]:
    def change(text: bytes) -> bytes:
        fields = members(text)
        parent = moves.get((fields.get("id", b""), fields.get(key, b"")))
        return text if parent is None else joined(fields | {key: b"%d" % parent})

    return change


def _mend_tree(edit: Edit, trace: HostTrace) -> None:
    threads = trace.mask(is_thread_root)
    tops = np.flatnonzero((trace.parent < 0) & ~trace.is_root).tolist()
    taken = set(trace.id.tolist())
    fresh = max(max(taken), int(trace.parent_id.max())) + 1
    if trace.summary.has_root:
        root = int(trace.id[trace.is_root][0])
    else:
        usual = 0 if trace.is_linked else 1
        root, fresh = (usual, fresh) if usual not in taken else (fresh, fresh + 1)
        edit.change("roots", "restored the process root")
    root_of = dict(zip(trace.tid[threads].tolist(), trace.id[threads].tolist(), strict=True))
    moves = {}
    for row in sorted(tops, key=lambda row: int(trace.parent_id[row])):
        tid, absent = int(trace.tid[row]), int(trace.parent_id[row])
        if not threads[row] and tid not in root_of:
            reusable = absent != root and absent not in root_of.values()
            root_of[tid], fresh = (absent, fresh) if reusable else (fresh, fresh + 1)
            edit.appended.append(_root_node(trace, "thread", root_of[tid], root, tid))
            edit.change("orphaned-subtree", f"restored the root of thread {tid}")
        if (parent := root if threads[row] else root_of[tid]) != absent:
            moves[b"%d" % trace.id[row], b"%d" % absent] = parent
    if not trace.summary.has_root:
        edit.appended.append(_root_node(trace, "process", root, root, 0))
    if moves:
        edit.records.append(_reparent("parent" if trace.legacy else "ctrl_deps", moves))
        edit.change(
            "orphaned-subtree",
            f"attached {plural(len(moves), 'orphaned subtree')} to the thread's root",
        )
        relink = "the kernels that the orphans did not get: link again from the repaired host ET"
        edit.losses.append(
            relink if trace.is_linked else "the absent parents themselves, such as an open step"
        )


@repair()
def mend_host_trace(plan: Plan) -> None:
    for edit in rewritable(plan, "host", "linked"):
        file = edit.file
        broken = {fault.key for fault in file.faults}
        unclosed = "finish_ts" in broken or file.fault("truncated") is not None
        if not (unclosed or file.orphans):
            continue
        trace = plan.read(file)
        if not isinstance(trace, HostTrace):
            continue
        if file.orphans and not file.refused:
            _mend_tree(edit, trace)
        if "finish_ts" in broken or (unclosed and "finish_ts" not in trace.header):
            edit.trailing["finish_ts"] = (
                0 if "start_ts" in broken else trace.header.get("start_ts", 0)
            )
            edit.change("finish_ts", "set the missing finish_ts to start_ts")
            edit.losses.append("the time at which recording finished")
