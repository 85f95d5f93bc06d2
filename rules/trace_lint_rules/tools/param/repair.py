"""The repair that prepares a copy for comm_replay."""

from __future__ import annotations

import os

from trace_lint import Plan, repair
from trace_lint_rules.repairs.layout import folders, keep_only, rename


@repair(tool="param")
def prepare_for_param(plan: Plan) -> None:
    """A folder of host ETs named rank-N.json for each run."""
    chosen = {
        run: [plan.edits[file] for p in run.distinct if (file := p.host or p.linked)]
        for run in plan.runs
    }
    keep_only(plan, chosen, "comm_replay takes one host ET for each rank, and nothing else")
    for run, folder in folders(plan, chosen).items():
        for edit in chosen[run]:
            if edit.file.rank is None:
                edit.obstacles.append("its rank is unknown; name it rank-N.json yourself")
                continue
            suffix = ".json.gz" if edit.gzipped else ".json"
            rename(plan, edit, os.path.join(folder, f"rank-{edit.file.rank}{suffix}"))
