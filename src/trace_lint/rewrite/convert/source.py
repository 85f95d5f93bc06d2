"""Decides whether a capture can be converted, and which of its files to convert."""

from __future__ import annotations

from trace_lint.engine.check import Result
from trace_lint.errors import TraceLintError
from trace_lint.model.logs import LOG_KIND
from trace_lint.model.problem import Severity
from trace_lint.model.run import Process, Run
from trace_lint.report.model import Finding
from trace_lint.report.result import CheckFailed
from trace_lint.runs.measure import follow
from trace_lint.text import listing, name_ranks, printable

#: The stages that Chakra's tools write. A conversion ignores these files and their findings.
DERIVED = ("linked", "chakra")


def choose(checked: Result) -> tuple[Run, dict[int, Process]]:
    """The one run and its ranks. Raises ``CheckFailed`` if the capture is damaged."""
    _refuse_damage(checked)
    runs = [run for run in checked.runs if run.stage("kineto")]
    if not runs:
        raise TraceLintError(
            "there is no Kineto trace, and only that records times and kernels: save one with"
            " `prof.export_chrome_trace(...)`"
        )
    if len(runs) > 1:
        firsts = listing([printable(run.stage("kineto")[0].path) for run in runs], limit=3)
        raise TraceLintError(
            f"these are {len(runs)} runs or profiling cycles ({firsts}); name the files of one"
        )
    recorded = [_as_recorded(p) for p in runs[0].processes if p.kineto or p.host]
    return runs[0], _by_rank(recorded)


def _as_recorded(process: Process) -> Process:
    files = {kind: file for kind, file in process.by_kind.items() if file.stage not in DERIVED}
    if len(files) == len(process.by_kind):
        return process
    return follow(Process(process.rank, process.rank_source, files))


def _refuse_damage(checked: Result) -> None:
    report = checked.report
    # That the job failed later on is no damage to what it had recorded.
    recorded = (f for f in checked.files if f.stage not in DERIVED and f.kind != LOG_KIND)
    sources = {printable(file.path): file for file in recorded}

    def is_damage(finding: Finding) -> bool:
        files = [sources[place.path] for place in finding.locations if place.path in sources]
        if finding.severity != Severity.ERROR or finding.is_forecast or not files:
            return False
        # The readers cope with damage that a repair can mend, unless records were lost.
        return not finding.repairable or any(file.lost_records for file in files)

    if damage := [f for f in report.findings if f.stage not in DERIVED and is_damage(f)]:
        shown = [finding.model_copy(update={"caused_by": None}) for finding in damage]
        raise CheckFailed(report.model_copy(update={"findings": shown, "exit_status": 1}))
    # Settings can silence a finding, but the records are lost all the same.
    for run in checked.runs:
        for file in (*run.stage("kineto"), *run.stage("host"), *run.damaged):
            is_incomplete = file.lost_records or not file.is_trace
            if is_incomplete and file.likely_kind not in DERIVED:
                raise TraceLintError(
                    f"{printable(file.path)} has lost records, so its graph would not be whole"
                )


def _by_rank(processes: list[Process]) -> dict[int, Process]:
    if untimed := [process.rank for process in processes if not process.kineto]:
        raise TraceLintError(f"there is a host ET but no Kineto trace for {name_ranks(untimed)}")
    if len(processes) == 1 and processes[0].rank is None:
        if any((file.world_size or 1) > 1 for file in processes[0].files):
            raise _no_rank(processes[0])
        return {0: processes[0]}
    ranks: dict[int, Process] = {}
    for process in processes:
        if process.rank is None:
            raise _no_rank(process)
        if ranks.setdefault(process.rank, process) is not process:
            raise TraceLintError(f"several traces are of rank {process.rank}; name one of them")
    return dict(sorted(ranks.items()))


def _no_rank(process: Process) -> TraceLintError:
    return TraceLintError(
        f"the rank of {printable(process.files[0].path)} is not known: give it one with"
        " `trace-lint repair` and its `--rank` option, and convert that copy"
    )
