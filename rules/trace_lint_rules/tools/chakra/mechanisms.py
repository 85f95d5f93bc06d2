"""The mechanisms by which a single collective is lost. Each key is a mechanism's name."""

from __future__ import annotations

from dataclasses import replace

from trace_lint_rules import hints
from trace_lint_rules.tools.outcomes import convert_avoids, wrong

_RELINK = (
    "link again from this rank's own host ET and Kineto trace, with `chakra_trace_link "
    "--log-level DEBUG`, and read its warnings"
)
_TOGETHER = f"record both files in one go: {hints.DRIVE_OBSERVER}"
_RENAME = f"{hints.repair_for('chakra')} renames it; then link and convert again"
_DAMAGE = ("schema-violation", "invalid-json")

# While recording.
CALL_WITHOUT_KERNEL = wrong(
    key="no-kernel",
    reason="the Kineto trace has the call but no kernel: $cause",
    hint="$advice",
    caused_by=("missing-nccl-kernels",),
)
NO_KERNEL = replace(CALL_WITHOUT_KERNEL, reason="the Kineto trace has no kernel for it")
CALL_NOT_RECORDED = wrong(
    key="call-not-recorded",
    reason="the Kineto trace covers that time, but lacks the call",
    hint=f"{hints.KINETO_AS_WRITTEN}, recorded with `ProfilerActivity.CPU` too",
    caused_by=_DAMAGE,
)
GLOO = convert_avoids(
    key="gloo",
    reason="gloo runs no kernels, and only kernels become COMM nodes",
    hint="record the job on NCCL",
)
DEVICE_COPY = convert_avoids(
    key="copy",
    reason="it ran as a device copy, and only kernels become COMM nodes",
    hint="add its COMM node to the .et yourself",
)

# While linking.
MISSING_ANCESTOR = convert_avoids(
    key="missing-ancestor",
    reason=(
        "their ancestor, node $ancestor, is absent (orphaned-subtree), and the linker gives no"
        " kernels to nodes that do not reach the root"
    ),
    hint=f"{hints.DRIVE_OBSERVER}; or keep this capture: {hints.REPAIR}, then link again",
    fix=("repair", "link-again"),
    caused_by=("orphaned-subtree",),
)
MISSING_ANCESTOR_WITHOUT_HOST_ET = replace(
    MISSING_ANCESTOR,
    hint=f"{hints.DRIVE_OBSERVER}; or repair the host ET that this was linked from, and link again",
    fix=("link-again",),
)
ABSENT_RECORD_IDS = convert_avoids(
    key="absent-record-ids",
    reason="the Kineto trace has no Record function ids, by which the linker joins the two files",
    hint=hints.RECORD_WITH_IDS,
)
DISJOINT_RECORD_IDS = wrong(
    key="disjoint-record-ids",
    reason="the two files have no record function id in common",
    hint=_TOGETHER,
    caused_by=("mismatched-pair",),
)
SHIFTED_RECORD_IDS = replace(
    DISJOINT_RECORD_IDS,
    key="shifted-record-ids",
    reason="the same record function ids name different operators in the two files",
)
COALESCING = convert_avoids(
    key="coalescing",
    reason="coalesced calls share one kernel, and the linker gives it to one of them at most",
    hint=(
        "while recording, issue them one by one: `dist.isend` and `dist.irecv` in place of"
        " `batch_isend_irecv`"
    ),
)
KERNEL_CATEGORY = convert_avoids(
    key="kernel-category",
    reason="the kernel's category is `$category`, and the linker reads only `kernel`",
    hint="record with a current torch, or lower-case the category in a copy",
)
MISSING_LAUNCH = convert_avoids(
    key="missing-launch",
    reason="no launch call has the kernel's correlation id",
    hint=f"{hints.KINETO_AS_WRITTEN}, with its cuda_runtime and cuda_driver events",
    caused_by=("kernel-without-launch",),
)
CUDA_GRAPH = convert_avoids(
    key="cuda-graph",
    reason="the kernel was started by $launch, which the linker does not follow",
    hint=f"{hints.NO_GRAPHS}; or keep this capture: {_RENAME}",
    fix=("repair --for chakra", "link-again"),
)
UNKNOWN_LAUNCH = convert_avoids(
    key="unknown-launch",
    reason="the linker does not know the launch call $launch ($category)",
    hint=_RENAME,
    fix=("repair --for chakra", "link-again"),
)
LAUNCH_THREAD = convert_avoids(
    key="launch-thread",
    reason="the kernel was launched on a thread that has no earlier operator",
    hint=(
        "issue collectives on the profiled thread, or record with"
        " `_ExperimentalConfig(profile_all_threads=True)`"
    ),
)
MISSING_OWNER = convert_avoids(
    key="missing-owner",
    reason=(
        "the operator that launched the kernel, record function $rf_id, is not part of its call in"
        " the host ET"
    ),
    hint=f"{hints.HOST_ET_AS_WRITTEN}, or {_TOGETHER}",
    caused_by=("orphaned-subtree", *_DAMAGE),
)
STALE_OUTPUT = wrong(
    key="stale-output",
    reason="the host ET has been repaired, but the later files were made before that",
    hint="link and convert again",
    fix=("link-again",),
)
REPAIRED_AFTER_LINKING = wrong(
    key="missing-ancestor",
    reason="they were orphans when the trace was linked, so they got no kernels (orphaned-subtree)",
    hint="repair the host ET, then link and convert again",
    fix=("link-again",),
)
UNKNOWN_WITHOUT_KINETO = wrong(
    key="unknown",
    reason=(
        "without the Kineto trace the cause cannot be told. In order of likelihood: record ids "
        "that do not match, a CUDA graph, or a kernel that was never recorded"
    ),
    hint="put the Kineto trace beside these files, and check again",
)
UNKNOWN_IN_LINKING = convert_avoids(
    key="unknown",
    reason="nothing in the inputs accounts for it",
    hint=_RELINK,
    fix=("link-again",),
    caused_by=("mismatched-pair",),
)

# While converting.
DUPLICATE_ID = wrong(
    key="duplicate-id",
    reason="a later node has the kernel's id, $id, and replaces it",
    hint=_RELINK,
    fix=("link-again",),
    caused_by=("duplicate-node-id",),
)
NO_CATEGORY = wrong(
    key="no-category",
    reason="the kernel's node has no `cat`, so the converter takes it for a CPU operator",
    hint="convert the linked trace as chakra_trace_link wrote it",
)
MISSING_PARENT = wrong(
    key="missing-ancestor",
    reason="the kernel's parent is absent from the linked trace (orphaned-subtree)",
    hint=_RELINK,
    fix=("link-again",),
    caused_by=("orphaned-subtree",),
)
UNRECOGNIZED_KERNEL = convert_avoids(
    key="unrecognized-kernel",
    reason="the converter takes $kernel for compute: it knows only ncclKernel and ncclDevKernel",
    hint=_RENAME,
    fix=("repair --for chakra", "link-again"),
    caused_by=("unrecognized-comm-kernel",),
)
DELETED_AS_DANGLING = convert_avoids(
    key="deleted-as-dangling",
    reason="the node is not under a thread root, so the converter deletes it as dangling",
    hint=(
        "in the host ET, set its topmost operator's `ctrl_deps` to the id of its thread's root, and"
        " link again"
    ),
    fix=("link-again",),
    caused_by=("orphaned-subtree",),
)
UNKNOWN_IN_CONVERTING = wrong(
    key="unknown",
    reason="nothing in the linked trace accounts for it, so the .et may stem from another one",
    hint="convert again: `chakra_converter PyTorch`",
    fix=("convert-again",),
    caused_by=("mismatched-pair", "invalid-comm-node"),
)
