"""The Python entry point."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from trace_lint.engine import settings as config_file
from trace_lint.engine.execute import can_fork
from trace_lint.engine.pipeline import run_check
from trace_lint.engine.session import Session
from trace_lint.errors import TraceLintError
from trace_lint.model.problem import Severity
from trace_lint.report.result import CheckFailed, Report

__all__ = ["CheckFailed", "check"]

PathLike = str | os.PathLike[str]
Names = str | Sequence[str] | None


def check(
    paths: PathLike | Iterable[PathLike],
    *,
    for_tools: Names = None,
    select: Names = None,
    extend_select: Names = None,
    ignore: Names = None,
    require: Names = None,
    fail_on: Severity | str | None = None,
    config: PathLike | None = None,
    isolated: bool = False,
    baseline: PathLike | None = None,
    comm_groups: PathLike | None = None,
    files_only: bool = False,
    jobs: int | None = None,
    cache: bool | None = None,
    scheduler: str | None = None,
    raise_on_failure: bool = False,
) -> Report:
    """Check files and folders, as ``trace-lint check`` does with the flags of the same names.

    Raises ``TraceLintError`` where the command would exit with 2 before it has a report, and,
    with ``raise_on_failure``, ``CheckFailed`` where it would exit with 1.
    """
    listed = [paths] if isinstance(paths, (str, os.PathLike)) else list(paths)
    if not listed:
        raise TraceLintError("no path was given")
    settings, root = config_file.load(config, isolated)
    # Spawned workers import the caller's script again, so they start only on request.
    if jobs is None and settings.jobs is None and (not can_fork() or "://" in str(listed)):
        jobs = 1
    settings = config_file.override(
        settings,
        targets=for_tools,
        select=select,
        extend_select=extend_select,
        ignore=ignore,
        require=require,
        fail_on=fail_on,
        baseline=baseline and os.fspath(baseline),
        comm_groups=comm_groups and os.fspath(comm_groups),
        jobs=jobs,
        cache=cache,
    )
    session = Session(settings, root, files_only)
    report = run_check([os.fspath(path) for path in listed], session, scheduler=scheduler).report
    return report.raise_for_failure() if raise_on_failure else report
