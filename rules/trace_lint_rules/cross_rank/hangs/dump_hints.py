"""How to get flight-recorder dumps, for the job's library and release of torch."""

from __future__ import annotations

from trace_lint import Problem, Run
from trace_lint.toolkit import devices
from trace_lint.toolkit.operations import schema_version
from trace_lint_rules.common.kinds import FLIGHT
from trace_lint_rules.cross_rank.hangs.job_state import JobState
from trace_lint_rules.cross_rank.hangs.this_launch import chosen_dumps
from trace_lint_rules.cross_rank.hangs.wording import sentences
from trace_lint_rules.job_logs import messages
from trace_lint_rules.job_logs.diagnosis import diagnosis_of

#: For a job whose library is not known.
GET_DUMPS = "turn on PyTorch's flight recorder, and run `trace-lint` on its dumps"
#: For a backend that dumps only a rank that fails.
EVERY_RANK = (
    "to get every rank's dump and stack, call"
    " `torch.distributed.debug.start_debug_server(dump_dir=DIR)` in the job"
)
_NO_STACKS = (
    "the dumps have no stacks to name the calls' lines: for those, write pickles and not JSON, with"
    " `TORCH_INCLUDE_STACK_TRACE=1`"
)
#: The dump version of torch 2.8, which renamed some `TORCH_NCCL_` variables to `TORCH_FR_`.
_RENAMED_IN_DUMP = (2, 9)
#: A host ET with a schema below this one is from well before torch 2.8.
_OLDER_THAN_HOST_SCHEMA = (1, 1, 1)
_OF_GLOO = (messages.GLOO_TIMEOUT.name, messages.BARRIER.name)


def library_hint(run: Run, *situations: str) -> str | None:
    """The first hint that the run's libraries have for one of these situations."""
    table = devices.table()
    stated = {file.backend for file in run.files} | _in_logs(run)
    libraries = [row for backend in sorted(stated) for row in table.libraries_in(backend)]
    if not libraries:
        called = {str(b) for file in run.files for b in set(file.calls.values("backend"))}
        libraries = [row for backend in sorted(called) if (row := table.library(backend))]
    # A job with both NCCL and gloo usually hangs in NCCL, so libraries on threads come last.
    libraries.sort(key=lambda row: row.runs_on_threads)
    known = (row.hints.get(situation) for row in libraries for situation in situations)
    return next(filter(None, known), None)


def _in_logs(run: Run) -> set[str]:
    """The libraries whose timeouts the logs hold."""
    kinds = {line.row.name for line in diagnosis_of(run).having("wait")}
    return {"gloo" if kind in _OF_GLOO else "nccl" for kind in kinds}


def get_dumps(run: Run) -> str:
    return library_hint(run, f"dumps{_release(run)}", "dumps") or GET_DUMPS


def with_dumps(run: Run, job: JobState, hint: str) -> str:
    """The hint and, if the job left only logs, how to get dumps."""
    return f"{hint}. Dumps tell more than a log: {get_dumps(run)}" if job.from_logs else hint


def about_stacks(run: Run, problem: Problem) -> Problem:
    """If a finding rests on dumps without stacks, say so, and how to get them."""
    dumps = [dump for dump in chosen_dumps(run).dumps.values() if dump.file.records]
    is_of_dumps = problem.at is not None and problem.at.kind == FLIGHT
    if is_of_dumps and dumps and not any(dump.recording.has_stacks for dump in dumps):
        problem.cause = sentences(problem.cause, _NO_STACKS)
    return problem


def _release(run: Run) -> str:
    if versions := [schema_version(f.schema) for f in run.of_kind(FLIGHT) if f.schema]:
        return "-from-2.8" if min(versions) >= _RENAMED_IN_DUMP else "-before-2.8"
    schemas = [schema_version(file.schema) for file in run.stage("host") if file.schema]
    return "-before-2.8" if schemas and max(schemas) < _OLDER_THAN_HOST_SCHEMA else ""
