"""The whole repair: check, plan, write the copy, and check that."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from trace_lint.config.session import Session
from trace_lint.engine.check import Result, run_check
from trace_lint.errors import TraceLintError
from trace_lint.files import cannot_write, interruptible, write_atomically
from trace_lint.formats.source import STDIN
from trace_lint.model.summary import Summary, unpacked_name
from trace_lint.report.result import Report
from trace_lint.rewrite.repair import split
from trace_lint.rewrite.repair.plan import Edit, Plan, to_copy
from trace_lint.rewrite.repair.write import write
from trace_lint.rewrite.staging import all_or_nothing, check_output, refuse_crashes
from trace_lint.runs.filenames import rank_in_name
from trace_lint.urls import is_url, shown


@dataclass(frozen=True)
class Request:
    path: str
    out: str | None
    #: Whether the session's target is also the tool to prepare the copy for.
    for_target: bool
    ranks: list[str]
    ranks_from_names: bool
    dry_run: bool


@dataclass(frozen=True)
class Repaired:
    plan: Plan
    before: Report
    out: str | None
    after: Report | None
    #: The files that held several recordings, and the names that those got.
    parts: dict[str, list[str]]

    @property
    def incomplete(self) -> list[Edit]:
        """The files of which the copy lacks all or part, and does not record that it does."""
        parts = {name for names in self.parts.values() for name in names}
        return [
            edit
            for edit in self.plan.edits.values()
            if (any(f.key in ("access", "archive") for f in edit.file.faults) and not edit.changes)
            or (edit.original in parts and not edit.file.is_trace)
        ]

    @property
    def remnants(self) -> list[Edit]:
        return [edit for edit in self.plan.edits.values() if edit.is_remnant and not edit.left_out]


def run_repair(request: Request, session: Session) -> Repaired:
    if request.path in (STDIN, "/dev/stdin"):
        raise TraceLintError("standard input cannot be repaired; name a file or a folder")
    if request.out is not None:
        check_output(request.path, request.out)
    if request.for_target and len(session.targets) != 1:
        raise TraceLintError("a copy can be prepared for one tool at a time")
    session = session if session.repairing else replace(session, repairing=True)
    result = _check(request.path, session)
    before, edits = result.report, _edits(request.path, result)
    given = {os.path.normpath(edit.file.path): edit.name for edit in edits.values()}
    parts: dict[str, list[str]] = {}
    with interruptible(), ExitStack() as scratch:
        # Each recording is checked and repaired as a file of its own, among the run's others.
        while cuts := split.find_cuts(edits.values()):
            folder = scratch.enter_context(tempfile.TemporaryDirectory(prefix="trace-lint-"))
            try:
                parts |= split.lay_out(list(edits.values()), cuts, Path(folder))
            except OSError as error:
                raise cannot_write(folder, error) from error
            result = _check(folder, _unfiltered(session))
            left_out = {file: edit for file, edit in edits.items() if edit.left_out}
            edits = left_out | _edits(folder, result)
        plan = _plan(request, result, edits, given, session)
        if request.dry_run or request.out is None:
            return Repaired(plan, before, request.out, None, parts)
        with all_or_nothing(Path(request.out)) as staging:
            _write_files(plan, staging.folder)
            staging.place()
    return Repaired(plan, before, request.out, run_check([request.out], session).report, parts)


def _check(path: str, session: Session) -> Result:
    result = run_check([path], session)
    refuse_crashes(result.report)
    return result


def _unfiltered(session: Session) -> Session:
    """For files that `exclude` has let through already, under other paths."""
    settings = session.settings.model_copy(update={"exclude": [], "cache": False})
    return replace(session, settings=settings)


def _edits(path: str, result: Result) -> dict[Summary, Edit]:
    edits = {}
    for file in result.files:
        if file.named:
            name = os.path.basename(file.path)
        elif is_url(file.path):
            name = file.path.removeprefix(shown(path)).lstrip("/")
        else:
            name = os.path.relpath(file.path, path)
        edit = edits[file] = Edit(file, name, name, file.gzipped)
        keys = {fault.key for fault in file.faults}
        if "access" in keys or ("archive" in keys and not file.size):
            edit.left_out = "cannot be read" if "access" in keys else "cannot be read to its end"
        elif file.is_trace or file.is_side_file or file.is_unread_trace or file.kind == "unknown":
            edit.name = unpacked_name(name)
        else:
            edit.left_out = "not part of a run"
    return edits


def _plan(
    request: Request,
    result: Result,
    edits: dict[Summary, Edit],
    given: dict[str, str],
    session: Session,
) -> Plan:
    """``given`` has the name in the copy for each path of the input."""
    target = session.targets[0] if request.for_target else None
    plan = Plan(result.runs, edits, session.registry.reader(), target.step if target else None)
    plan.given_ranks = _given_ranks(request, result, edits, given)
    # The repairs for a tool come last, so that they see the names that the others chose.
    for repair in sorted(session.registry.repairs, key=lambda repair: repair.tool is not None):
        if repair.tool is None or (target and repair.tool == target.tool):
            repair.plan(plan)
    names = Counter([*(edit.name for edit in edits.values() if not edit.left_out), *plan.new_files])
    for name, count in names.items():
        leaves_the_copy = os.path.isabs(name) or ".." in Path(name).parts
        if count > 1 or leaves_the_copy:
            raise TraceLintError(f"the plan cannot give one file, inside the copy, the name {name}")
    if not any(edit.file.is_trace and not edit.left_out for edit in edits.values()):
        needed = f" that {target.tool} reads" if target else ""
        raise TraceLintError(
            f"{request.path} holds no readable trace{needed}, so nothing was written"
        )
    return plan


def _given_ranks(
    request: Request, result: Result, edits: dict[Summary, Edit], names: dict[str, str]
) -> dict[Summary, int]:
    traces = [file for file in result.files if file.stage == "kineto"]
    given = {}
    for file in traces if request.ranks_from_names else []:
        if file.stated_rank is None and (rank := rank_in_name(file)) is not None:
            given[file] = rank
    for text in request.ranks:
        name, _, number = text.rpartition("=")
        name = names.get(os.path.normpath(name), os.path.normpath(name))
        matching = [f for f in traces if name in (f.name, edits[f].original, edits[f].name)]
        if len(matching) != 1 or not number.isdecimal():
            raise TraceLintError(f"--rank {text}: give FILE=N, where FILE names one Kineto trace")
        given[matching[0]] = int(number)
    return given


def _write_files(plan: Plan, folder: Path) -> None:
    for edit in to_copy(plan.edits.values()):
        write(edit, folder / edit.name, plan.reader.formats.get(edit.file.kind))
    for name, (content, _) in plan.new_files.items():
        write_atomically(folder / name, content)
