"""Where the files of a repaired copy go, for the repairs that move them."""

from __future__ import annotations

import os
from collections import Counter

from trace_lint import Edit, Plan, Run


def rename(plan: Plan, edit: Edit, name: str) -> None:
    """Give a file this path in the copy or, if another has it, the nearest one that is free."""
    taken = {
        other.name for other in plan.edits.values() if other is not edit and not other.left_out
    }
    folder, base = os.path.split(name)
    edit.name, attempt = name, 1
    while edit.name in taken:
        attempt += 1
        edit.name = os.path.join(folder, f"copy{attempt}-{base}")


def keep_only(plan: Plan, chosen: dict[Run, list[Edit]], why: str) -> None:
    """Leave every other file out of the copy."""
    wanted = {edit for edits in chosen.values() for edit in edits}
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


def uncompress(edit: Edit) -> None:
    if edit.gzipped:
        edit.gzipped = False
        edit.change("compression", "uncompressed it")
