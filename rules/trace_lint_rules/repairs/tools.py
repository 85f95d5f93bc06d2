"""Repairs that prepare a copy for HTA, Chakra or PARAM."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable

import msgspec

from trace_lint import Edit, Plan, Run, repair
from trace_lint.rewrite.records import joined, members, spaced
from trace_lint.text import plural
from trace_lint_rules.repairs.files import rename, rewritable
from trace_lint_rules.tools.hta import facts as hta_facts


def keep_only(plan: Plan, wanted: set[Edit], why: str) -> None:
    for edit in plan.edits.values():
        if edit not in wanted and not edit.left_out:
            edit.left_out = why


def folders(plan: Plan, chosen: dict[Run, list[Edit]]) -> dict[Run, str]:
    """One folder for each run's files: the one that they share, or a new one."""
    common = {
        run: os.path.commonpath([os.path.dirname(edit.name) for edit in edits])
        for run, edits in chosen.items()
        if edits
    }
    if len(common) == 1:
        return dict.fromkeys(common, "")
    claims = Counter(common.values())
    return {
        run: folder
        if claims[folder] == 1
        else os.path.join(folder, f"run-{plan.runs.index(run) + 1}")
        for run, folder in common.items()
    }


def set_compression(edit: Edit, gzipped: bool) -> None:
    if edit.gzipped != gzipped:
        edit.gzipped = gzipped
        edit.change("compression", "gzipped it" if gzipped else "uncompressed it")


def _rename_kernels(names: set[str]) -> Callable[[bytes], bytes]:
    def change(text: bytes) -> bytes:
        if b"ernel" not in text:
            return text
        fields = members(text)
        name = msgspec.json.decode(fields["name"]) if fields.get("name", b"")[:1] == b'"' else None
        if name not in names or fields.get("cat") not in (b'"kernel"', b'"Kernel"'):
            return text
        args = members(fields.get("args", b"{}")) | {"original name": fields["name"]}
        renamed = f"{hta_facts.STRAGGLER_PREFIX}_{name.removeprefix('ncclDevKernel_')}"
        return joined(fields | {"name": spaced(renamed), "args": joined(args)})

    return change


@repair(tool="hta")
def prepare_for_hta(plan: Plan) -> None:
    """One flat folder of Kineto traces for each run, with kernels that HTA counts."""
    chosen = {run: [plan.edits[p.kineto] for p in run.distinct if p.kineto] for run in plan.runs}
    keep_only(
        plan,
        {e for edits in chosen.values() for e in edits},
        "HTA takes one Kineto trace for each rank, and nothing else",
    )
    for run, folder in folders(plan, chosen).items():
        names = Counter(os.path.basename(edit.name) for edit in chosen[run])
        for edit in chosen[run]:
            name = os.path.basename(edit.name)
            name = f"rank-{edit.file.rank}.{name}" if names[name] > 1 else name
            rename(
                plan,
                edit,
                os.path.join(folder, name if name.endswith((".json", ".gz")) else name + ".json"),
            )
    for edit in rewritable(plan, "kineto"):
        missed = [
            kernel.name
            for kernel in edit.file.kernels
            if not all(version.comm.match(kernel.name) for version in hta_facts.VERSIONS.values())
            or (
                plan.step == "potential_stragglers"
                and not kernel.name.startswith(hta_facts.STRAGGLER_PREFIX)
            )
        ]
        if missed:
            edit.records.append(_rename_kernels(set(missed)))
            what = plural(len(missed), "communication kernel")
            edit.change(
                "unrecognized-comm-kernel",
                f"renamed {what} to ncclKernel_*, with the original name in args",
            )


@repair(tool="chakra")
def prepare_for_chakra(plan: Plan) -> None:
    """The linker and the converter read host and linked traces only as plain JSON."""
    for edit in rewritable(plan, "host", "linked"):
        if edit.gzipped:
            set_compression(edit, False)
            name = edit.name.removesuffix(".gz")
            rename(plan, edit, name if name.endswith(".json") else name + ".json")
    for edit in plan.of_kind("kineto"):
        if not edit.name.endswith((".json", ".gz")):
            rename(plan, edit, edit.name + ".json")


@repair(tool="param")
def prepare_for_param(plan: Plan) -> None:
    """A folder of host ETs named rank-N.json for each run."""
    chosen = {
        run: [plan.edits[f] for p in run.distinct if (f := p.host or p.linked)] for run in plan.runs
    }
    keep_only(
        plan,
        {e for edits in chosen.values() for e in edits},
        "comm_replay takes one host ET for each rank, and nothing else",
    )
    for run, folder in folders(plan, chosen).items():
        for edit in chosen[run]:
            if edit.file.rank is None:
                edit.obstacles.append("its rank is unknown; name it rank-N.json yourself")
            else:
                rename(
                    plan,
                    edit,
                    os.path.join(folder, f"rank-{edit.file.rank}.json{'.gz' * edit.gzipped}"),
                )
