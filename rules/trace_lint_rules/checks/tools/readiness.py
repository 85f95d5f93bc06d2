"""Rules that report the forecasts for main steps, and for those that ``--for`` names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from trace_lint import Forecast, Problem, Run, Severity, Skip, rule
from trace_lint.text import listing

_HINT = "`trace-lint -v` shows every forecast, with its reason"
#: Sound ways to lay out a folder. A tool that stops at one misleads nobody, and nothing is lost.
_LAYOUTS = ("other-files", "subfolders")
_VERBS = {
    "wrong": "be wrong",
    "empty": "give nothing",
    "crash": "crash",
    "stall": "stall",
    "blocked": "not start",
}


def _watched(run: Run) -> list[Forecast]:
    return [step for step in run.forecasts if step.shown and (step.main or step.asked)]


def _problems(run: Run, *outcomes: str) -> Iterator[Problem]:
    watched = _watched(run)
    if not watched:
        raise Skip("no tool's main step has its input")
    failing = {s.tool for s in watched if s.asked and s.outcome not in ("ok", "blocked")}
    alike: dict[tuple[object, ...], list[Forecast]] = defaultdict(list)
    for step in watched:
        # Report a blocked step only if it was asked for, and no other step of that tool that was
        # asked for fails. Otherwise that step's finding already gives the cause.
        is_news = step.outcome != "blocked" or (step.asked and step.tool not in failing)
        if step.outcome in outcomes and is_news:
            cause = step.key or step.reason
            alike[step.tool, step.version, step.outcome, cause, step.asked].append(step)
    for steps in alike.values():
        yield _problem(steps, run)


def _problem(steps: list[Forecast], run: Run) -> Problem:
    """One problem for the steps of a tool that fail alike."""
    first = steps[0]
    errors = [f'"{error}"' for error in dict.fromkeys(step.error for step in steps) if error]
    quoted = f" with {listing(errors, limit=2)}" if errors else ""
    crashes = {(s.tool, s.key) for s in _watched(run) if s.outcome == "crash"}
    # What crashes some steps often empties others. That is one cause, and so one family.
    follows_crash = first.outcome != "crash" and crashes == {(first.tool, first.key)}
    return Problem(
        f"{first.tool} {first.version}: {listing(step.step for step in steps)} will"
        f" {_VERBS[first.outcome]}{quoted}",
        first.at or run.files[0],
        key=f"{first.tool} {first.outcome} {first.key}".strip(),
        cause=first.reason,
        hint=first.hint or None,
        fix=first.fix,
        severity=_severity(first, run),
        caused_by=(*first.caused_by, "crashing-step") if follows_crash else first.caused_by,
        repairable=first.repairable,
    )


def _severity(step: Forecast, run: Run) -> Severity:
    if step.asked:
        return Severity.ERROR
    if step.outcome == "crash" and step.key in _LAYOUTS:
        return Severity.NOTE
    # The tools analyse GPU work, so a CPU job loses little, unless its files hide their ranks.
    return Severity.WARNING if run.uses_gpu or step.loses_ranks else Severity.NOTE


@rule(group="tools", hint=_HINT, gate=True)
def crashing_step(run: Run) -> Iterator[Problem]:
    """A tool's main step will crash or stall, or one named by `--for` cannot run.

    ## Why it matters
    You would learn it after the tool has loaded every file, from a stack trace.

    ## When it is harmless
    You do not use that tool. On a CPU-only job, or if the tool only needs another layout of the
    folder, this is a note that `--extend-select tools` shows. With `--for`, it is an error.

    ## Fix
    The finding quotes the error, and gives its cause and the remedy.
    """
    return _problems(run, "crash", "stall", "blocked")


@rule(group="tools", hint=_HINT, gate=True)
def empty_analysis(run: Run) -> Iterator[Problem]:
    """A tool's main step, or one named by `--for`, will give nothing, None or NaN.

    ## Why it matters
    The tool does not say what it lacked.

    ## When it is harmless
    You do not use that step. On a CPU-only job this is a note that `--extend-select tools` shows.
    With `--for`, it is an error.

    ## Fix
    The finding says what the step needs, and how to record it.
    """
    return _problems(run, "empty")


@rule(group="tools", hint=_HINT, gate=True)
def wrong_analysis(run: Run) -> Iterator[Problem]:
    """A tool's main step, or one named by `--for`, will finish with a wrong or incomplete result.

    ## Why it matters
    Nothing else will ever tell you.

    ## When it is harmless
    The error, which the finding sizes where it can, is too small for your purpose.

    ## Fix
    The finding says what the tool misreads, and how to avoid it.
    """
    return _problems(run, "wrong")
