"""The Python entry point."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from trace_lint.config import settings as config_file
from trace_lint.config.session import Session
from trace_lint.engine.check import run_check
from trace_lint.errors import TraceLintError
from trace_lint.execution.scheduler import can_fork
from trace_lint.model.problem import Severity
from trace_lint.model.trace import Trace
from trace_lint.plugins.members import Rule
from trace_lint.report.result import CheckFailed, Report
from trace_lint.urls import shown

if TYPE_CHECKING:
    from trace_lint.rewrite.convert.result import Converted
    from trace_lint.rewrite.repair.command import Repaired

__all__ = ["CheckFailed", "check", "convert", "load", "repair_copy"]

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


def _own_rules(rules: Iterable[Rule], scheduler: str | None) -> tuple[Rule, ...]:
    listed = (rules,) if isinstance(rules, Rule) else tuple(rules)
    for given in listed:
        if not isinstance(given, Rule):
            raise TraceLintError(f"`rules` takes functions decorated with `@rule`, not {given!r}")
    if listed and scheduler:
        raise TraceLintError("a cluster cannot run `rules`; name their file in `plugins`")
    return listed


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
    against: PathLike | Report | None = None,
    comm_groups: PathLike | None = None,
    files_only: bool = False,
    jobs: int | None = None,
    cache: bool | None = None,
    scheduler: str | None = None,
    raise_on_failure: bool = False,
    rules: Iterable[Rule] = (),
) -> Report:
    """Check files and folders, as ``trace-lint check`` does with the flags of the same names.

    Raises ``TraceLintError`` where the command would exit with 2 before it has a report, and,
    with ``raise_on_failure``, ``CheckFailed`` where it would exit with 1. ``rules`` are further
    rules, such as those defined in a notebook. ``against`` may also be an earlier ``Report``.
    """
    listed, given_rules = _listed(paths), _own_rules(rules, scheduler)
    if given_rules:
        # No cache entry can tell that their code has changed, and only a fork inherits them.
        cache, jobs = False, jobs if can_fork() and "://" not in str(listed) else 1
    loaded = config_file.load(config, isolated)
    session = Session.of(
        loaded,
        files_only=files_only,
        members=given_rules,
        targets=for_tools,
        select=select,
        extend_select=extend_select,
        ignore=ignore,
        require=require,
        fail_on=fail_on,
        baseline=baseline and os.fspath(baseline),
        comm_groups=comm_groups and os.fspath(comm_groups),
        jobs=_jobs(jobs, loaded.settings, listed),
        cache=cache,
    )
    earlier = against if against is None or isinstance(against, Report) else os.fspath(against)
    report = run_check(listed, session, scheduler=scheduler, against=earlier).report
    return report.raise_for_failure() if raise_on_failure else report


def convert(
    paths: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    for_tool: str | None = None,
    groups: str | Sequence[str] = (),
    fill_ranks: bool = False,
    config: PathLike | None = None,
    isolated: bool = False,
    jobs: int | None = None,
    cache: bool | None = None,
) -> Converted:
    """Write a Chakra graph for each rank of a capture, as ``trace-lint convert`` does.

    Raises ``CheckFailed`` for a damaged capture, and ``TraceLintError`` where the command would
    exit with 2. The result is false if the graphs fail their own check, or if the tool gets a
    collective as compute because the capture does not describe it.
    """
    from trace_lint.rewrite.convert.command import run_convert

    listed = _listed(paths)
    loaded = config_file.load(config, isolated)
    session = Session.of(loaded, jobs=_jobs(jobs, loaded.settings, listed), cache=cache)
    stated = [groups] if isinstance(groups, str) else groups
    return run_convert(listed, os.fspath(out), for_tool, session, groups=stated, fill=fill_ranks)


def load(
    path: PathLike,
    *,
    fields: Sequence[str] = (),
    config: PathLike | None = None,
    isolated: bool = False,
) -> Trace:
    """One file's columns, as a rule would receive them. ``fields`` are as in ``rule``.

    Damage is listed in ``trace.summary.faults``. What is no trace raises ``TraceLintError``.
    """
    name = os.fspath(path)
    if os.path.isdir(name):
        raise TraceLintError(f"{name} is a folder; `load` takes one file")
    reader = Session.of(config_file.load(config, isolated)).registry.reader(fields)
    summary, trace = reader.read_path(name)
    if trace is None:
        why = summary.faults[0].message if summary.faults else f"it is {summary.description}"
        raise TraceLintError(f"cannot load {name}: {why}")
    summary.path, summary.named, summary.rank = shown(name), True, summary.stated_rank
    return trace


def repair_copy(
    path: PathLike,
    out: PathLike,
    *,
    for_tool: str | None = None,
    ranks: Mapping[str, int] | None = None,
    ranks_from_names: bool = False,
    dry_run: bool = False,
    config: PathLike | None = None,
    isolated: bool = False,
    jobs: int | None = None,
    cache: bool | None = None,
) -> Repaired:
    """Write a repaired copy of a capture and check it, as ``trace-lint repair`` does."""
    from trace_lint.rewrite.repair.command import Request, run_repair

    source = os.fspath(path)
    loaded = config_file.load(config, isolated)
    session = Session.of(
        loaded,
        repairing=True,
        targets=for_tool,
        jobs=_jobs(jobs, loaded.settings, [source]),
        cache=cache,
    )
    request = Request(
        source,
        os.fspath(out),
        for_target=for_tool is not None,
        ranks=[f"{name}={rank}" for name, rank in (ranks or {}).items()],
        ranks_from_names=ranks_from_names,
        dry_run=dry_run,
    )
    return run_repair(request, session)
