"""The repair that prepares a copy for HTA."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable

import msgspec

from trace_lint import Plan, repair
from trace_lint.rewrite.records import joined, members, spaced
from trace_lint.text import plural
from trace_lint_rules.repairs.files import rewritable
from trace_lint_rules.repairs.layout import folders, keep_only, rename
from trace_lint_rules.tools.hta import facts


def _rename_kernels(names: set[str]) -> Callable[[bytes], bytes]:
    def change(text: bytes) -> bytes:
        if b"ernel" not in text:
            return text
        fields = members(text)
        name = msgspec.json.decode(fields["name"]) if fields.get("name", b"")[:1] == b'"' else None
        if name not in names or fields.get("cat") not in (b'"kernel"', b'"Kernel"'):
            return text
        args = members(fields.get("args", b"{}")) | {"original name": fields["name"]}
        renamed = f"{facts.STRAGGLER_PREFIX}_{name.removeprefix('ncclDevKernel_')}"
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
            if not all(version.comm.match(kernel.name) for version in facts.VERSIONS.values())
            or (
                plan.step == "potential_stragglers"
                and not kernel.name.startswith(facts.STRAGGLER_PREFIX)
            )
        ]
        if missed:
            edit.records.append(_rename_kernels(set(missed)))
            what = plural(len(missed), "communication kernel")
            edit.change(
                "unrecognized-comm-kernel",
                f"renamed {what} to ncclKernel_*, with the original name in args",
            )
