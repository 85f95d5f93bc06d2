"""The notes on a log's last launch, if it did not fail, and on the launches before it."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Problem, Run, Severity, Skip, rule
from trace_lint.text import plural
from trace_lint_rules.cross_rank.hangs.wording import sentences
from trace_lint_rules.job_logs import wording
from trace_lint_rules.job_logs.diagnosis import Diagnosis, diagnose, diagnosis_of
from trace_lint_rules.job_logs.lines import IN_TREE, contents


@rule(
    group="failures",
    severity=Severity.NOTE,
    hint="nothing to fix",
    uses=[contents],
    keys=("earlier", "finished", "open-end"),
)
def log_outcome(run: Run) -> Iterator[Problem]:
    """A log shows no failure, with or without the job's end; or an earlier launch in it failed.

    ## Why it matters
    A log that just stops may be that of a job that is running, that hangs, or that was killed
    without a word. Of several launches in a log, only the last is judged.

    ## When it is harmless
    The job finished, or the earlier failure is one that you have mended.

    ## Fix
    If the job did fail, give its standard error too, from every node. To have an earlier launch
    judged, cut the log after it.
    """
    found = diagnosis_of(run)
    if not found.launches:
        raise Skip("no job's log")
    # Traces and dumps say more of a sound job than its log does.
    if not found.first and not run.processes:
        yield _no_failure(found)
    yield from _earlier(found)


def _no_failure(found: Diagnosis) -> Problem:
    lines = [line for launch in found.launches for line in launch.lines]
    said = []
    if caught := [line for line in lines if line.event.began is not None]:
        text = wording.quote(caught[-1].event.text)
        said.append(
            f"the job went on after {text}, at line {wording.line_number(caught[-1], found)}"
        )
    for launch in found.launches:
        end = next((line for line in reversed(launch.lines) if line.role == "end"), None)
        # A few steps of evaluation may follow the end of training.
        if end and launch.progress - end.event.progress < 10:
            cause = sentences(f"the log says {wording.quote(end.event.text)}", *said)
            problem = Problem(
                "the log shows that the job finished, and no failure", key="finished", cause=cause
            )
            return wording.point_at(problem, end, found)
    return Problem(
        "the log shows no failure, and no line that is known to mark the job's end",
        found.launches[0].file,
        key="open-end",
        cause=sentences(*said) if said else None,
        hint="if the job did not finish, it still runs, hangs or was killed without a word: give"
        " its standard error too, and ask the scheduler. While it hangs, run"
        " `py-spy dump --pid PID`",
    )


def _earlier(found: Diagnosis) -> Iterator[Problem]:
    failed = [launch for launch in found.earlier if launch.failure]
    # A merged log repeats what the files of each attempt hold.
    failed = [launch for launch in failed if not IN_TREE.search(launch.file.path)] or failed
    attempts = {
        launch: (IN_TREE.search(launch.file.path) or {"attempt": launch})["attempt"]
        for launch in failed
    }
    if failed:
        last = diagnose([one for one in failed if attempts[one] == attempts[failed[-1]]], [])
        count = len(set(attempts.values()))
        for line in last.first[:1]:
            problem = Problem(
                f"{plural(count, 'earlier launch', 'earlier launches')} failed or"
                f" {'was' if count == 1 else 'were'} stopped",
                key="earlier",
                cause=f"{'it' if count == 1 else 'the last of them'} ended with"
                f" {wording.quote(line.event.text)}",
                hint="only the last launch is judged; for an earlier one, cut the log after it",
                ranks=last.culprits,
            )
            yield wording.point_at(problem, line, last)
