"""The forecast for HolisticTraceAnalysis: each folder, as HTA would load it."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from trace_lint import Forecast, Run, Summary, forecaster
from trace_lint.model.names import schema_version as version_numbers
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


def _closest(own: tuple[int, ...]) -> str:
    """The newest known version that is no newer in its major and minor number, or the oldest."""
    oldest, *others = facts.VERSIONS
    reached = [name for name in others if version_numbers(name)[:2] <= own[:2]]
    return reached[-1] if reached else oldest


def _version_named(name: str) -> facts.Version:
    version = facts.VERSIONS[name.removesuffix(PANDAS3)]
    return msgspec.structs.replace(version, with_pandas3=name.endswith(PANDAS3))


@forecaster(
    tool="hta",
    steps=facts.STEPS,
    versions=versions,
    needs="Kineto traces",
    hint=hints.CUDA_ACTIVITY,
    uses=[hta_trace],
)
def hta(run: Run, version: str) -> Iterator[Forecast]:
    traces = run.stage("kineto")
    communicates = run.is_distributed and any(map(_communicates, traces))
    main = (*_MAIN_STEPS, facts.OVERLAP) if communicates else _MAIN_STEPS
    for folder in dict.fromkeys(file.folder for file in traces):
        for forecast in _folder(run.folders[folder], _version_named(version)):
            yield replace(forecast, main=forecast.step in main)


def _communicates(file: Summary) -> bool:
    return bool(file.kernels) or not file.calls.moves_nothing.all()


def _folder(files: list[Summary], version: facts.Version) -> Iterator[Forecast]:
    ranks, loading = load_folder(files, version)
    yield from loading
    crashes = [found for found in loading if found.outcome == "crash"]
    if crashes or not ranks:
        rules = tuple(rule for found in loading for rule in found.caused_by)
        cause = replace((crashes or loading)[0], caused_by=rules, repairable=False)
        yield from (failures.LOADING_FAILS.after(cause, step) for step in facts.ANALYSES)
        return
    yield from map(Forecast, facts.ANALYSES)
    for rank in ranks:
        yield from on_every_rank(rank)
    yield from on_first_rank(ranks[0])
    yield from across_ranks(ranks)
    if version.with_pandas3:
        yield from _under_pandas3(ranks[0])


def _under_pandas3(rank: Rank) -> Iterator[Forecast]:
    for step, error in rank.version.pandas3_crashes.items():
        # Without counters, that analysis returns before it reaches the call that fails.
        if step != facts.COUNTERS or rank.view.counters:
            yield failures.BROKEN_BY_PANDAS_3.forecast(step, version=rank.version.name, error=error)
