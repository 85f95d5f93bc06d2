"""The forecast for HolisticTraceAnalysis: each folder, as HTA would load it."""

from __future__ import annotations

import importlib.metadata
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import msgspec

from trace_lint import Forecast, Run, Summary, forecaster
from trace_lint.toolkit.operations import schema_version as version_numbers
from trace_lint_rules import hints
from trace_lint_rules.tools.hta import facts, failures
from trace_lint_rules.tools.hta.analyses import on_every_rank, on_first_rank
from trace_lint_rules.tools.hta.digest import hta_trace
from trace_lint_rules.tools.hta.load import Rank, load_folder
from trace_lint_rules.tools.hta.ranks import across_ranks

#: The suffix of a version that runs beside pandas 3.
PANDAS3 = "+pandas3"
_MAIN_STEPS = (facts.LOAD, facts.TEMPORAL, facts.KERNELS, facts.IDLE)


def installed(package: str) -> tuple[int, ...] | None:
    try:
        return version_numbers(importlib.metadata.version(package))
    except importlib.metadata.PackageNotFoundError:
        return None


def versions() -> list[str]:
    """Every known version, led by the one that best matches what is installed beside us."""
    shown = _closest(installed("HolisticTraceAnalysis") or ())
    names = [shown, *(name for name in facts.VERSIONS if name != shown)]
    has_pandas3 = (installed("pandas") or ()) >= (3,)
    return [shown + PANDAS3, *names] if has_pandas3 else names


def _closest(version: tuple[int, ...]) -> str:
    """The newest known version that is no newer in its major and minor number, or the oldest."""
    oldest, *others = facts.VERSIONS
    reached = [name for name in others if version_numbers(name)[:2] <= version[:2]]
    return reached[-1] if reached else oldest


def _version_named(name: str, *, rounds: bool) -> facts.HtaVersion:
    version = facts.VERSIONS[name.removesuffix(PANDAS3)]
    return msgspec.structs.replace(version, with_pandas3=name.endswith(PANDAS3), rounds=rounds)


@forecaster(
    tool="hta",
    steps=facts.STEPS,
    versions=versions,
    needs="Kineto traces",
    hint=hints.CUDA_ACTIVITY,
    uses=[hta_trace],
)
def hta(run: Run, version: str, *, ns_rounding: bool = True) -> Iterator[Forecast]:
    traces = run.stage("kineto")
    communicates = run.is_distributed and any(map(_communicates, traces))
    main = (*_MAIN_STEPS, facts.OVERLAP) if communicates else _MAIN_STEPS
    rounds = ns_rounding and os.environ.get(facts.NO_ROUNDING_VARIABLE) != "1"
    for folder, below in _folders(run):
        files = [] if folder is None else run.folders[folder]
        predict = partial(_distinct, files, below, _version_named(version, rounds=rounds), main)
        # A folder can hold a thousand runs, and HTA loads it in the same way for each.
        yield from run.once((hta_trace.name, version, folder, main, *below), predict)


def _folders(run: Run) -> Iterator[tuple[str | None, list[Summary]]]:
    """Each folder that a user would load, and the run's traces further down.

    That is each folder with every rank or, if there is none, the folder above them all.
    """
    traces = run.stage("kineto")
    ranks: dict[str, set[int | None]] = defaultdict(set)
    for file in traces:
        ranks[file.folder].add(file.rank)
    everyone = {file.rank for file in traces}
    if whole := [folder for folder, present in ranks.items() if present == everyone]:
        yield from ((folder, []) for folder in whole)
    elif traces:
        top = min(ranks, key=len)
        is_above_all = all(
            folder.startswith(os.path.join(top, "")) for folder in ranks.keys() - {top}
        )
        loaded = top if is_above_all else None
        yield loaded, [file for file in traces if file.folder != loaded]


def _communicates(file: Summary) -> bool:
    return bool(file.kernels) or not file.calls.moves_nothing.all()


def _distinct(
    files: list[Summary], below: list[Summary], version: facts.HtaVersion, main: tuple[str, ...]
) -> list[Forecast]:
    """The first forecast for each step and outcome.

    The engine would drop the others too, but only after every run of the folder had yielded them,
    which takes time in proportion to the square of the number of files.
    """
    first: dict[tuple[str, str], Forecast] = {}
    for forecast in _folder(files, below, version):
        first.setdefault((forecast.step, forecast.outcome), forecast)
    return [replace(forecast, main=forecast.step in main) for forecast in first.values()]


def _folder(
    files: list[Summary], below: list[Summary], version: facts.HtaVersion
) -> Iterator[Forecast]:
    ranks, loading = load_folder(files, below, version)
    yield from loading
    crashes = [found for found in loading if found.outcome == "crash"]
    if crashes or not ranks:
        rules = tuple(rule for found in loading for rule in found.caused_by)
        cause = replace((crashes or loading)[0], caused_by=rules, repairable=False)
        yield from (failures.LOADING_FAILS.after(cause, step) for step in facts.ANALYSES)
        return
    yield from map(Forecast, facts.ANALYSES)
    for rank in ranks:
        found = on_every_rank(rank)
        yield from (f for f in found if rank is ranks[0] or f.step not in facts.ON_ONE_RANK)
    yield from on_first_rank(ranks[0])
    yield from across_ranks(ranks)
    if in_part := next((found for found in loading if found.outcome != "ok"), None):
        yield from (failures.LOADED_IN_PART.after(in_part, step) for step in facts.ANALYSES)
    if version.with_pandas3:
        yield from _under_pandas3(ranks[0])


def _under_pandas3(rank: Rank) -> Iterator[Forecast]:
    for step, error in rank.version.pandas3_crashes.items():
        # Without counters, that analysis returns before it reaches the call that fails.
        if step != facts.COUNTERS or rank.view.counters:
            yield failures.BROKEN_BY_PANDAS_3.forecast(step, version=rank.version.name, error=error)
