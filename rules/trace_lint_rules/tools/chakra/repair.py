"""The repair that prepares a copy for Chakra's linker and converter."""

from __future__ import annotations

from trace_lint import KinetoTrace, Plan, repair
from trace_lint_rules.repairs.files import rewritable
from trace_lint_rules.repairs.layout import rename, uncompress
from trace_lint_rules.tools.chakra import renaming
from trace_lint_rules.tools.hta.facts import SUFFIXES


@repair(tool="chakra")
def prepare_for_chakra(plan: Plan) -> None:
    """Plain host and linked traces, with kernels and launches under names that Chakra knows."""
    for edit in rewritable(plan, "host", "linked"):
        if edit.gzipped:
            uncompress(edit)
            name = edit.name.removesuffix(".gz")
            rename(plan, edit, name if name.endswith(".json") else name + ".json")
    for edit in plan.of_kind("kineto"):
        if not edit.name.endswith(SUFFIXES):
            rename(plan, edit, edit.name + ".json")
    for edit in rewritable(plan, "kineto"):
        renaming.rename_kernels(edit)
        if isinstance(trace := plan.read(edit.file), KinetoTrace):
            renaming.rename_launches(edit, trace)
    for edit in rewritable(plan, "linked"):
        renaming.rename_kernel_nodes(edit)
