"""What chakra_trace_link will do with one rank's host ET and Kineto trace."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import msgspec

from trace_lint import Entry, Forecast, KinetoTrace, Loss, Process, Summary, digest
from trace_lint.model import graph
from trace_lint.model.arrays import distinct, lookup, np
from trace_lint.model.collectives import DeviceNode
from trace_lint.text import listing, name_ranks, plural
from trace_lint_rules import hints
from trace_lint_rules.tools.chakra import facts, losses
from trace_lint_rules.tools.hta.digest import hta_trace, stream_of
from trace_lint_rules.tools.loading import parse_failure, violates


class LinkInput(msgspec.Struct):
    repeated_correlation: int | None
    negative_duration: bool
    has_cuda_runtime: bool
    has_cpu_op: bool
    #: Whether a launch that the pinned HTA knows has a GPU event, with and without the last step.
    paired: bool
    paired_before_last_step: bool


@digest()
def link_input(trace: KinetoTrace) -> LinkInput:
    launches = trace.rows(lambda e: e.cat in facts.LAUNCH_CATEGORIES and e.name in facts.LAUNCHES)
    repeated = graph.repeated(trace.correlation[launches])
    negative = np.flatnonzero(trace.dur < 0)
    is_operator = trace.per_label(
        lambda e: e.cat in ("cpu_op", "user_annotation") and "ProfilerStep" not in e.name
    )
    known = trace.rows(lambda e: e.name in facts.HTA_LAUNCHES)
    on_gpu = trace.correlation[trace.rows(lambda e: stream_of(e) >= 0)]
    paired = known[
        (trace.correlation[known] >= 0) & (lookup(on_gpu, trace.correlation[known]) >= 0)
    ]
    markers = trace.rows(lambda e: "ProfilerStep" in e.name)
    several = len({trace.labels[label].name for label in distinct(trace.label[markers])}) > 1
    return LinkInput(
        repeated_correlation=(
            int(trace.correlation[launches[repeated[0]]]) if len(repeated) else None
        ),
        negative_duration=bool(is_operator[trace.label[negative]].any()),
        has_cuda_runtime=any(label.cat == "cuda_runtime" for label in trace.labels),
        has_cpu_op=any(label.cat == "cpu_op" for label in trace.labels),
        paired=bool(len(paired)),
        paired_before_last_step=not several
        or bool((trace.ts[paired] < trace.ts[markers].max()).any()),
    )


def host_load_failure(step: str, host: Summary) -> Forecast | None:
    """The crash of PARAM's loader, which the linker and comm_replay share, on parsed JSON."""
    if host.schema not in facts.LINK_SCHEMAS:
        error = "ValueError: No corresponding node creation function found for schema version"
        hint = (
            "record with a torch that writes 1.1.1-chakra.0.0.4, such as 2.13, or update PARAM's"
            " et_replay"
        )
        rules = ("unknown-schema-version", "schema-violation")
        return Forecast(
            step,
            "crash",
            f"its loader does not know schema {host.schema}",
            hint,
            error,
            rules,
            host,
            "schema",
        )
    if field := violates(
        host, "strides", "pid", "id", "name", "ctrl_deps", "parent", "inputs", "outputs", "nodes"
    ):
        error = f"KeyError: '{field.rpartition('.')[2]}'"
        return Forecast(
            step,
            "crash",
            f"`{field}` is missing or mistyped in {host.name}",
            hints.HOST_ET_AS_WRITTEN,
            error,
            ("schema-violation",),
            host,
            "field",
        )
    return None


def link_failure(host: Summary, kineto: Summary) -> Forecast | None:
    """The first crash, in the order in which the linker would meet them."""

    def crash(
        key: str, reason: str, error: str, hint: str, *rules: str, at: Summary = kineto
    ) -> Forecast:
        return Forecast("link", "crash", reason, hint, error, rules, at, key)

    if failure := parse_failure("link", host, inflates=True) or host_load_failure("link", host):
        return failure
    if not host.has_root:
        return crash(
            "no-root",
            f"{host.name} has no process root",
            "KeyError: 1",
            f"restore it with {hints.REPAIR}",
            "orphaned-subtree",
            at=host,
        )
    if failure := parse_failure("link", kineto, inflates=True):
        return failure
    found, seen = link_input.of(kineto), hta_trace.of(kineto)
    if (
        field := violates(kineto, "id", "ts", "dur", "traceEvents")
        or "traceEvents" * kineto.bare_array
    ):
        error = "KeyError: 'id' field is None in Kineto operator" if field == "id" else "TypeError"
        return crash(
            "field",
            f"`{field}` is missing or mistyped in {kineto.name}",
            error,
            hints.KINETO_AS_WRITTEN,
            "schema-violation",
        )
    if found.repeated_correlation is not None:
        error = (
            f"ValueError: Duplicate correlation ID {found.repeated_correlation} found in"
            " kineto_id_cuda_launch_op_map"
        )
        return crash(
            "correlation",
            "two launches share a correlation id",
            error,
            hints.KINETO_AS_WRITTEN,
            "duplicate-correlation",
            "kernel-without-launch",
        )
    if found.negative_duration:
        error = "ValueError: Exclusive duration calculation error"
        return crash(
            "duration",
            "an operator has a negative duration",
            error,
            "set it to 0 in a copy, or record again",
            "bad-timestamp",
        )
    if not kineto.name.endswith((".json", ".gz")):
        return crash(
            "name",
            f"{kineto.name} does not end in .json or .gz",
            "ValueError",
            "rename it",
            "misleading-file-name",
        )
    if seen.index_overflows:
        reason = (
            "under pandas 3, event positions overflow a column that is sized for the small"
            " correlation ids"
        )
        return crash(
            "pandas3", reason, "TypeError: Invalid value", "`pip install 'pandas<3'` beside Chakra"
        )
    if not kineto.steps:
        error = "TypeError: cannot unpack non-iterable NoneType object"
        return crash(
            "no-steps",
            "the linker needs a ProfilerStep marker",
            error,
            f"add one with {hints.REPAIR}",
            "missing-profiler-steps",
        )
    if not found.has_cpu_op:
        reason = "the linker needs events of the category cpu_op"
        return crash(
            "no-operators",
            reason,
            "KeyError: 'cpu_op'",
            f"with a current torch, {hints.CUDA_ACTIVITY}",
        )
    if not found.has_cuda_runtime:
        reason = "the linker needs cuda_runtime events" + (
            "" if kineto.uses_gpu else ", so it cannot link a CPU-only job"
        )
        return crash(
            "no-runtime",
            reason,
            "KeyError: 'cuda_runtime'",
            f"run on a GPU, and {hints.CUDA_ACTIVITY}",
            "no-gpu-activity",
            "kernel-without-launch",
        )
    if not (found.paired and found.paired_before_last_step):
        error = "TypeError: 'NoneType' object is not subscriptable"
        if found.paired:
            return crash(
                "last-step",
                "every kernel is in the last step, which the linker's HTA drops",
                error,
                "record one step, or two that both do work",
            )
        reason = (
            "no GPU event has a launch that the linker's HTA knows; HIP, graph and cuLaunchKernelEx"
            " launches do not count"
        )
        hint = (
            "install HTA 0.6.1 beside Chakra, which knows all but graphs; for those,"
            f" {hints.NO_GRAPHS}"
        )
        return crash(
            "no-launch",
            reason,
            error,
            hint if kineto.device_events else hints.CUDA_ACTIVITY,
            "no-gpu-activity",
        )
    return parse_failure("link", host, inflates=False)


def _loss(entry: Entry, process: Process) -> Loss | None:
    """Why the linked trace will not show this collective's kernel once, under its own call."""
    call = entry.call
    if entry.outside_window and not process.mismatches and entry.kernels == []:
        return None
    if loss := losses.while_linking(entry, process):
        return loss
    if entry.kernels or call is None or call.moves_nothing:
        return None
    if call.backend == "gloo":
        return Loss(
            "gloo",
            "gloo runs no kernels, and only kernels become COMM nodes",
            "record the job on NCCL",
        )
    if process.kineto and process.kineto.world_size == 1:
        return None
    if call.excuse == "copy":
        return Loss(
            "copy",
            "it ran as a device copy, and only kernels become COMM nodes",
            "add its COMM node to the .et yourself",
        )
    return Loss(
        "no-kernel",
        "the Kineto trace has no kernel for it",
        hints.BUFFER,
        ("missing-nccl-kernels",),
    )


def predict_nodes(entry: Entry, process: Process) -> list[DeviceNode]:
    """The kernel nodes that linking will make for a collective."""
    call, nodes = entry.graph_call, []
    if call is None or losses.while_linking(entry, process):
        return []
    for kernel in entry.kernels:
        if losses.kernel_loss(kernel, entry, process):
            continue
        # A batch's kernel may belong to its marker, which has no inputs and no group of its own.
        part = next((part for part in call.parts if part.rf_id == kernel.owner_rf_id), None)
        node = DeviceNode(
            id=-1,
            name=kernel.name,
            op=kernel.op,
            rf_id=kernel.owner_rf_id or 0,
            ts=None,
            has_cat=True,
            call=None,
            group=(part and part.group)
            or (kernel.group if "ncclDevKernel" in kernel.name else None),
            input_bytes=part.input_bytes if part else 0,
            context=part.context if part else "",
            has_parent=True,
            under_thread=call.under_thread,
            shadowed=False,
        )
        nodes += [node] * min(100, max(kernel.owner_copies, part.copies if part else 1))
    return nodes


def describe(entries: list[Entry], process: Process, fate: str) -> str:
    ops = listing(f"{count:,} {op}" for op, count in Counter(e.op for e in entries).most_common())
    return (
        f"{len(entries):,} of {plural(len(process.ledger), 'collective')} on"
        f" {name_ranks([process.rank])} ({ops}) will {fate}"
    )


def link_damage(process: Process) -> Iterator[Forecast]:
    """What a link that finishes will have lost, doubled or misplaced."""
    lost = [(entry, loss) for entry in process.ledger if (loss := _loss(entry, process))]
    if lost:
        loss = lost[0][1]
        reason = f"{describe([entry for entry, _ in lost], process, 'be lost')}: {loss.cause}"
        rules = (*loss.caused_by, "dropped-collective")
        yield Forecast("link", "wrong", reason, loss.hint, "", rules, process.host, loss.mechanism)
    if process.mismatches and process.mismatches[0].kind != "recording":
        reason = "the two files were not recorded together, so operators get wrong times or none"
        yield Forecast(
            "link",
            "wrong",
            reason,
            hints.DRIVE_OBSERVER,
            "",
            ("mismatched-pair",),
            process.host,
            "mismatch",
        )
    if process.kineto and not process.kineto.has_rf_ids:
        reason = (
            "the Kineto trace has no Record function ids, so no operator gets a time or a kernel"
        )
        yield Forecast(
            "link",
            "wrong",
            reason,
            "record both files again with torch 2.4 or later",
            at=process.kineto,
            key="absent-record-ids",
        )
    if process.host and process.host.orphans:
        reason = f"{plural(process.host.orphans, 'orphaned node')} will get no time and no kernel"
        yield Forecast(
            "link",
            "wrong",
            reason,
            f"run {hints.REPAIR} first",
            "",
            ("orphaned-subtree",),
            process.host,
            "missing-ancestor",
        )
    if doubled := [entry for entry in process.ledger if len(predict_nodes(entry, process)) > 1]:
        reason = f"{describe(doubled, process, 'get several kernels')}, each at the full size"
        hint = (
            "link the files as torch wrote them; if a call really has several kernels, keep one"
            " COMM node for it"
        )
        yield Forecast(
            "link", "wrong", reason, hint, "", ("duplicated-collective",), process.kineto, "doubled"
        )
