"""Runs the packs' forecasters, and marks the steps that ``--for`` asks for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from trace_lint.config.session import Session, Target
from trace_lint.execution.inspect_file import Outcome, describe_crash, undeclared_use
from trace_lint.model.forecast import OUTCOMES, Forecast
from trace_lint.model.problem import Skip
from trace_lint.model.run import Run
from trace_lint.plugins.members import Forecaster

_BADNESS = {outcome: position for position, outcome in enumerate(OUTCOMES)}


def forecast(runs: list[Run], session: Session) -> Iterator[Outcome]:
    """Fill in ``run.forecasts``, and yield an outcome for each forecaster that crashes."""
    for tool in session.registry.forecasters.values():
        yield from _forecast_tool(tool, runs, session)


def _forecast_tool(tool: Forecaster, runs: list[Run], session: Session) -> Iterator[Outcome]:
    versions = list(tool.versions())
    targets = {
        target._replace(version=target.version or versions[0])
        for target in session.targets
        if target.tool == tool.name
    }
    shown = {target.version for target in targets} or {versions[0]}
    name, unmet = f"the {tool.name} forecast", set(targets)
    options = session.tool_options(tool.name)
    for run in runs:
        for version in versions:
            try:
                steps = _worst_by_step(tool, tool.predict(run, version, **options))
                causes = [session.known_causes(s.caused_by, name, tool.uses) for s in steps]
            except Skip as skip:
                if mistake := undeclared_use(skip, tool.uses, session):
                    yield Outcome(name, crash=mistake)
                    unmet.clear()
                continue
            except Exception as error:
                yield Outcome(name, crash=describe_crash(error))
                unmet.clear()  # The crash fails the check, and says nothing of the tool's input.
                break
            for step, caused_by in zip(steps, causes, strict=True):
                asking = {t for t in targets if t.version == version and _asks(t, step, steps)}
                unmet -= asking
                filled_in: dict[str, Any] = {
                    "tool": tool.name,
                    "version": version,
                    "shown": version in shown,
                    "asked": bool(asking),
                    "caused_by": caused_by,
                }
                run.forecasts.append(Forecast(**vars(step) | filled_in))
    if runs:
        for target in sorted(unmet, key=str):
            runs[0].forecasts.append(_without_input(tool, target, runs[0]))


def _asks(target: Target, step: Forecast, steps: list[Forecast]) -> bool:
    """A target without a step means the tool's main steps or, if it has none, all of them."""
    if target.step:
        return target.step == step.step
    return step.main or not any(other.main for other in steps)


def _worst_by_step(tool: Forecaster, steps: Iterable[Forecast]) -> list[Forecast]:
    worst: dict[str, Forecast] = {}
    for step in steps:
        if step.step not in tool.steps:
            raise ValueError(f"{step.step!r} is not among the steps of {tool.name}")
        if step.outcome not in OUTCOMES:
            raise ValueError(f"{step.outcome!r} is not among the outcomes {', '.join(OUTCOMES)}")
        if step.step not in worst or _BADNESS[step.outcome] > _BADNESS[worst[step.step].outcome]:
            worst[step.step] = step
    return [worst[name] for name in tool.steps if name in worst]


def _without_input(tool: Forecaster, target: Target, run: Run) -> Forecast:
    return Forecast(
        step=target.step or tool.steps[0],
        outcome="blocked",
        reason=f"it needs {tool.needs}, and none was found",
        hint=tool.hint,
        fix=tool.fix,
        at=run.files[0],
        key="no-input",
        tool=tool.name,
        version=target.version or "",
        shown=True,
        asked=True,
    )
