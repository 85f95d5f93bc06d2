"""The forecast for HolisticTraceAnalysis: each folder, as HTA would load it."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Iterator
from dataclasses import replace

from trace_lint import Forecast, Run, Summary, forecaster
from trace_lint.model.names import schema_version as version_numbers
from trace_lint_rules import hints
from trace_lint_rules.tools.hta import facts
from trace_lint_rules.tools.hta.analyses import Analyses
from trace_lint_rules.tools.hta.digest import hta_trace
from trace_lint_rules.tools.hta.load import Folder
from trace_lint_rules.tools.hta.ranks import across_ranks

__all__ = ["hta", "hta_trace"]

PANDAS3 = "+pandas3"


def installed(package: str) -> tuple[int, ...] | None:
    try:
        return version_numbers(importlib.metadata.version(package))
    except importlib.metadata.PackageNotFoundError:
        return None


def versions() -> list[str]:
    """Every known version, led by the one that best matches what is installed beside us."""
    known, own = list(facts.VERSIONS), installed("HolisticTraceAnalysis")
    shown = ([name for name in known if own and version_numbers(name)[:2] <= own[:2]] or known[:1])[
        -1
    ]
    beside = [shown + PANDAS3] if (installed("pandas") or ()) >= (3,) else []
    return [*beside, shown, *(name for name in known if name != shown)]


@forecaster(
    tool="hta",
    steps=facts.STEPS,
    versions=versions,
    needs="Kineto traces",
    hint=hints.CUDA_ACTIVITY,
)
def hta(run: Run, version: str) -> Iterator[Forecast]:
    traces = run.stage("kineto")
    communicates = any(not call.moves_nothing for file in traces for call in file.calls)
    communicates = run.is_distributed and (communicates or any(file.kernels for file in traces))
    main = facts.STEPS[: 5 if communicates else 4]
    for folder in dict.fromkeys(file.folder for file in traces):
        for forecast in _folder(run.folders[folder], version):
            yield replace(forecast, main=forecast.step in main)


def _folder(files: list[Summary], name: str) -> Iterator[Forecast]:
    version = facts.VERSIONS[name.removesuffix(PANDAS3)]
    folder = Folder(files, version, name.endswith(PANDAS3))
    yield from folder.problems
    if not folder.ranks or any(problem.outcome == "crash" for problem in folder.problems):
        causes = tuple(rule for problem in folder.problems for rule in problem.caused_by)
        cause = next((p for p in folder.problems if p.outcome == "crash"), folder.problems[0])
        for step in facts.STEPS[1:]:
            yield Forecast(
                step,
                "blocked",
                f"loading fails: {cause.reason}",
                cause.hint,
                "",
                causes,
                cause.at,
                cause.key,
            )
        return
    yield from map(Forecast, facts.STEPS[1:])
    for rank in folder.ranks:
        yield from Analyses(rank, version).every_rank()
    yield from Analyses(folder.ranks[0], version).first_rank()
    yield from across_ranks(folder.ranks)
    for step, error in version.pandas3_crashes.items() if name.endswith(PANDAS3) else ():
        if step != "cupti_counter_data" or folder.ranks[0].view.counters:
            reason = f"in HTA {version.name}, it fails under pandas 3 even on a sound trace"
            yield Forecast(step, "crash", reason, "`pip install 'pandas<3'`", error, key="pandas3")
