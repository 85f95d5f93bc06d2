"""The repair that prepares a copy for HTA."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable

import msgspec

from trace_lint import Edit, Plan, repair
from trace_lint.rewrite.records import joined, members, spaced
from trace_lint.text import plural
from trace_lint_rules.repairs.files import rewritable
from trace_lint_rules.repairs.layout import folders, keep_only, rename
from trace_lint_rules.tools.hta import facts

#: As they stand in the file's text.
_KERNEL_CATEGORIES = (b'"kernel"', b'"Kernel"')


def _rename_kernels(names: set[str]) -> Callable[[bytes], bytes]:
    def change(text: bytes) -> bytes:
        # Most events are not kernels, and a search is far quicker than taking one apart.
        if not any(category in text for category in _KERNEL_CATEGORIES):
            return text
        fields = members(text)
        spelled = fields.get("name", b"")
        if fields.get("cat") not in _KERNEL_CATEGORIES or not spelled.startswith(b'"'):
            return text
        if (name := msgspec.json.decode(spelled)) not in names:
            return text
        args = members(fields.get("args", b"{}")) | {"original name": spelled}
        renamed = f"{facts.STRAGGLER_PREFIX}_{name.removeprefix('ncclDevKernel_')}"
        return joined(fields | {"name": spaced(renamed), "args": joined(args)})

    return change


def _is_recognized(kernel: str, step: str | None) -> bool:
    """Whether every version takes a kernel for communication, in the step that was asked for."""
    if step == facts.STRAGGLERS and not kernel.startswith(facts.STRAGGLER_PREFIX):
        return False
    return all(version.comm.match(kernel) for version in facts.VERSIONS.values())


def _flatten(plan: Plan, edits: list[Edit], folder: str) -> None:
    uses = Counter(os.path.basename(edit.name) for edit in edits)
    for edit in edits:
        name = os.path.basename(edit.name)
        if uses[name] > 1:
            name = f"rank-{edit.file.rank}.{name}"
        if not name.endswith(facts.SUFFIXES):
            name += ".json"
        rename(plan, edit, os.path.join(folder, name))


@repair(tool="hta")
def prepare_for_hta(plan: Plan) -> None:
    """One flat folder of Kineto traces for each run, with kernels that HTA counts."""
    chosen = {run: [plan.edits[p.kineto] for p in run.distinct if p.kineto] for run in plan.runs}
    keep_only(plan, chosen, "HTA takes one Kineto trace for each rank, and nothing else")
    for run, folder in folders(plan, chosen).items():
        _flatten(plan, chosen[run], folder)
    for edit in rewritable(plan, "kineto"):
        names = edit.file.kernels.values("name")
        if missed := [name for name in names if not _is_recognized(name, plan.step)]:
            edit.records.append(_rename_kernels(set(missed)))
            what = plural(len(missed), "communication kernel")
            edit.change(
                "unrecognized-comm-kernel",
                f"renamed {what} to ncclKernel_*, with the original name in args",
            )
