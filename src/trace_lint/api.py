"""The Python entry point."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from trace_lint.engine import settings as config_file
from trace_lint.engine.execute import can_fork
from trace_lint.engine.pipeline import run_check
from trace_lint.engine.session import Session
from trace_lint.errors import TraceLintError
from trace_lint.model.problem import Severity
from trace_lint.report.result import CheckFailed, Report

if TYPE_CHECKING:
    from trace_lint.rewrite.convert.result import Converted

__all__ = ["CheckFailed", "check", "convert"]

PathLike = str | os.PathLike[str]
Names = str | Sequence[str] | None


def _listed(paths: PathLike | Iterable[PathLike]) -> list[str]:
    listed = [paths] if isinstance(paths, (str, os.PathLike)) else list(paths)
    if not listed:
        raise TraceLintError("no path was given")
    return [os.fspath(path) for path in listed]


def _jobs(asked: int | None, settings: config_file.Settings, paths: list[str]) -> int | None:
    """Spawned workers import the caller's script again, so they start only on request."""
    would_spawn = not can_fork() or "://" in str(paths)
    return 1 if asked is None and settings.jobs is None and would_spawn else asked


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
    against: PathLike | None = None,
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
    listed = _listed(paths)
    settings, root = config_file.load(config, isolated)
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
        jobs=_jobs(jobs, settings, listed),
        cache=cache,
    )
    session = Session(settings, root, files_only)
    earlier = None if against is None else os.fspath(against)
    report = run_check(listed, session, scheduler=scheduler, against=earlier).report
    return report.raise_for_failure() if raise_on_failure else report


def convert(
    paths: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    for_tool: str | None = None,
    config: PathLike | None = None,
    isolated: bool = False,
    jobs: int | None = None,
    cache: bool | None = None,
) -> Converted:
    """Write a Chakra graph for each rank of a capture, as ``trace-lint convert`` does.

    Raises ``CheckFailed`` for a damaged capture, and ``TraceLintError`` where the command would
    exit with 2. The result is false if the graphs fail their own check.
    """
    from trace_lint.rewrite.convert.command import run_convert

    listed = _listed(paths)
    settings, root = config_file.load(config, isolated)
    settings = config_file.override(settings, jobs=_jobs(jobs, settings, listed), cache=cache)
    return run_convert(listed, os.fspath(out), for_tool, Session(settings, root))
