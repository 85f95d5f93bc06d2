"""The ways in which a collective is lost between two stages."""

from __future__ import annotations

from trace_lint import Entry, Loss, Process, loss_explainer
from trace_lint.model.collectives import Call, Kernel
from trace_lint.model.names import is_graph_launch
from trace_lint.text import shorten
from trace_lint_rules import hints
from trace_lint_rules.tools.chakra import facts

_RELINK = (
    "link again from this rank's own host ET and Kineto trace, with `chakra_trace_link "
    "--log-level DEBUG`, and read its warnings"
)
_TOGETHER = f"record both files in one go: {hints.DRIVE_OBSERVER}"
_DAMAGE = ("schema-violation", "invalid-json")


@loss_explainer
def chakra_pipeline(entry: Entry, process: Process) -> Loss | None:
    if entry.lost_at == "kineto":
        return _while_recording(entry)
    if entry.device_nodes:
        return while_converting(entry)
    loss = while_linking(entry, process)
    if loss is None and not process.linked and entry.kernels:
        loss = _by_name(entry.kernels[0].name) or _dangling(entry.graph_call)
    if loss is None and process.host and process.host.was_repaired("orphaned-subtree"):
        cause = "the host ET has been repaired, but the later files were made before that"
        return Loss("stale-output", cause, "link and convert again")
    if loss is None and process.linked and process.linked.was_repaired("orphaned-subtree"):
        cause = (
            "they were orphans when the trace was linked, so they got no kernels (orphaned-subtree)"
        )
        return Loss("missing-ancestor", cause, "repair the host ET, then link and convert again")
    if loss is None and not process.kineto:
        cause = (
            "without the Kineto trace the cause cannot be told. In order of likelihood: record ids "
            "that do not match, a CUDA graph, or a kernel that was never recorded"
        )
        return Loss("unknown", cause, "put the Kineto trace beside these files, and check again")
    return loss or Loss(
        "unknown", "nothing in the inputs accounts for it", _RELINK, ("mismatched-pair",)
    )


def _while_recording(entry: Entry) -> Loss:
    if entry.kineto:
        cause = "the Kineto trace has the call but no kernel"
        return Loss("no-kernel", cause, hints.BUFFER, ("missing-nccl-kernels",))
    cause = "the Kineto trace covers that time, but lacks the call"
    hint = f"{hints.KINETO_AS_WRITTEN}, recorded with `ProfilerActivity.CPU` too"
    return Loss("call-not-recorded", cause, hint, _DAMAGE)


def while_linking(entry: Entry, process: Process) -> Loss | None:
    """Why chakra_trace_link would not give this collective its kernel, as far as the files show."""
    call, graph = entry.linked or entry.host, process.host or process.linked
    if call and call.missing_ancestor is not None and graph:
        call = entry.host if entry.host and entry.host.missing_ancestor is not None else call
        cause = (
            f"their ancestor, node {call.missing_ancestor}, is absent (orphaned-subtree), and the "
            "linker gives no kernels to nodes that do not reach the root"
        )
        hint = f"{hints.DRIVE_OBSERVER}; or keep this capture: {hints.REPAIR}, then link again"
        if not process.host:
            hint = (
                f"{hints.DRIVE_OBSERVER}; or repair the host ET that this was linked from, and link"
                " again"
            )
        return Loss("missing-ancestor", cause, hint, ("orphaned-subtree",))
    if process.kineto and (loss := _by_ids(process)):
        return loss
    if entry.batch and not entry.kernels:
        cause = "coalesced calls share one kernel, and the linker gives it to one of them at most"
        hint = (
            "while recording, issue them one by one: `dist.isend` and `dist.irecv` in place of"
            " `batch_isend_irecv`"
        )
        return Loss("coalescing", cause, hint)
    losses = [kernel_loss(kernel, entry, process) for kernel in entry.kernels]
    return losses[0] if losses and all(losses) else None


def _by_ids(process: Process) -> Loss | None:
    if process.kineto and not process.kineto.has_rf_ids:
        cause = (
            "the Kineto trace has no Record function ids, by which the linker joins the two files"
        )
        return Loss("absent-record-ids", cause, "record both files again with torch 2.4 or later")
    for mismatch in process.mismatches:
        if mismatch.kind == "window":
            cause = "the two files have no record function id in common"
            return Loss("disjoint-record-ids", cause, _TOGETHER, ("mismatched-pair",))
        if mismatch.kind == "ids":
            cause = "the same record function ids name different operators in the two files"
            return Loss("shifted-record-ids", cause, _TOGETHER, ("mismatched-pair",))
    return None


def kernel_loss(kernel: Kernel, entry: Entry, process: Process) -> Loss | None:
    if kernel.cat != "kernel":
        cause = (
            f"the kernel's category is `{shorten(kernel.cat)}`, and the linker reads only `kernel`"
        )
        return Loss(
            "kernel-category",
            cause,
            "record with a current torch, or lower-case the category in a copy",
        )
    if kernel.launch is None:
        cause = "no launch call has the kernel's correlation id"
        hint = f"{hints.KINETO_AS_WRITTEN}, with its cuda_runtime and cuda_driver events"
        return Loss("missing-launch", cause, hint, ("kernel-without-launch",))
    if is_graph_launch(kernel.launch):
        return Loss(
            "cuda-graph",
            f"the kernel was started by {kernel.launch}, which the linker does not follow",
            hints.NO_GRAPHS,
        )
    if kernel.launch not in facts.LAUNCHES or kernel.launch_cat not in facts.LAUNCH_CATEGORIES:
        cause = (
            f"the linker does not know the launch call {shorten(kernel.launch)}"
            f" ({kernel.launch_cat})"
        )
        hint = "update Chakra, or add the call to `is_kernel_launch_op` in its kineto_operator.py"
        return Loss("unknown-launch", cause, hint)
    if kernel.owner_rf_id is None:
        cause = "the kernel was launched on a thread that has no earlier operator"
        hint = (
            "issue collectives on the profiled thread, or record with"
            " `_ExperimentalConfig(profile_all_threads=True)`"
        )
        return Loss("launch-thread", cause, hint)
    call = entry.graph_call
    if (
        (process.host or process.linked)
        and not entry.batch
        and (call is None or kernel.owner_rf_id not in call.rf_ids)
    ):
        cause = (
            f"the operator that launched the kernel, record function {kernel.owner_rf_id}, is not"
            " part of its call in the host ET"
        )
        return Loss(
            "missing-owner",
            cause,
            f"{hints.HOST_ET_AS_WRITTEN}, or {_TOGETHER}",
            ("orphaned-subtree", *_DAMAGE),
        )
    return None


def while_converting(entry: Entry) -> Loss:
    node = entry.device_nodes[0]
    if node.shadowed:
        cause = f"a later node has the kernel's id, {node.id}, and replaces it"
        return Loss("duplicate-id", cause, _RELINK, ("duplicate-node-id",))
    if not node.has_cat:
        cause = "the kernel's node has no `cat`, so the converter takes it for a CPU operator"
        return Loss("no-category", cause, "convert the linked trace as chakra_trace_link wrote it")
    if not node.has_parent:
        cause = "the kernel's parent is absent from the linked trace (orphaned-subtree)"
        return Loss("missing-ancestor", cause, _RELINK, ("orphaned-subtree",))
    if loss := _by_name(node.name):
        return loss
    if not node.under_thread:
        return _DANGLING
    cause = "nothing in the linked trace accounts for it, so the .et may stem from another one"
    hint = "convert again: `chakra_converter PyTorch --input LINKED --output FILE`"
    return Loss("unknown", cause, hint, ("mismatched-pair", "invalid-comm-node"))


_DANGLING = Loss(
    "deleted-as-dangling",
    "the node is not under a thread root, so the converter deletes it as dangling",
    "in the host ET, set its topmost operator's `ctrl_deps` to the id of its thread's root, and"
    " link again",
    ("orphaned-subtree",),
)


def _dangling(call: Call | None) -> Loss | None:
    return _DANGLING if call and not call.under_thread else None


def _by_name(name: str) -> Loss | None:
    if facts.is_comm_name(name):
        return None
    cause = (
        f"the converter takes {shorten(name)} for compute: it knows only ncclKernel and"
        " ncclDevKernel"
    )
    hint = (
        "record with NCCL's own kernels (on ROCm, `RCCL_MSCCL_ENABLE=0`), or rename the kernel in "
        "the linked trace, as in ncclDevKernel_AllReduce"
    )
    return Loss("unrecognized-kernel", cause, hint, ("unrecognized-comm-kernel",))
