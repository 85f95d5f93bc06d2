"""Repairs of a Kineto trace's rank and step markers."""

from __future__ import annotations

from trace_lint import Plan, Summary, repair
from trace_lint_rules.repairs.files import rewritable

_NS_PER_US = 1000


def _known_rank(plan: Plan, file: Summary) -> tuple[int | None, str]:
    """A file's rank, and where it comes from."""
    if file in plan.given_ranks:
        return plan.given_ranks[file], "as given"
    if file.stated_rank is not None:
        return file.stated_rank, "from its header"
    return file.implied_rank, "from its collectives"


@repair()
def write_rank(plan: Plan) -> None:
    """Put the rank first in the file, where HTA's text search finds it."""
    shared = {file for run in plan.runs if run.is_distributed for file in run.files}
    named = {p.kineto for run in plan.runs for p in run.processes if p.rank_source == "name"}
    for edit in rewritable(plan, "kineto"):
        file = edit.file
        rank, source = _known_rank(plan, file)
        if rank is None and file in shared:
            edit.obstacles.append(
                "the contents prove no rank; `--ranks-from-names` takes it from the name"
                if file in named
                else "neither the contents nor the name tell the rank; give `--rank FILE=N`"
            )
        if rank is None or rank == file.stated_rank == file.spelled_rank:
            continue
        info = plan.read(file).header.get("distributedInfo")
        others = {k: v for k, v in info.items() if k != "rank"} if isinstance(info, dict) else {}
        edit.leading["distributedInfo"] = {"rank": rank, **others}
        edit.change("rank", f"wrote the rank, {source}, where HTA looks for it")


@repair()
def add_step_marker(plan: Plan) -> None:
    """Add one marker, numbered as the other ranks' first step is."""
    edits = {edit.file: edit for edit in rewritable(plan, "kineto")}
    for run in plan.runs:
        traces = run.stage("kineto")
        number = min((step.number for file in traces for step in file.steps), default=1)
        for file in traces:
            needs_marker = file.has_work and not file.steps
            if not (needs_marker and file in edits and file.main_track):
                continue
            # Whole microseconds, since one fractional time makes HTA round all the others.
            start = (file.start or 0) // _NS_PER_US
            end = -(-(file.end or 0) // _NS_PER_US)  # rounded up
            edits[file].appended.append({
                "ph": "X",
                "cat": "user_annotation",
                "name": f"ProfilerStep#{number}",
                "pid": file.main_track[0],
                "tid": file.main_track[1],
                "ts": start,
                "dur": end - start,
                "args": {"added by": "trace-lint repair"},
            })  # fmt: skip
            edits[file].change(
                "missing-profiler-steps", f"added ProfilerStep#{number}, which spans the window"
            )
            edits[file].losses.append("where the real steps began and ended")
