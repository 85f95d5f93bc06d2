"""Runs the packs' forecasters, and marks the steps that ``--for`` asks for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from trace_lint.engine.session import Session, Target
from trace_lint.engine.worker import Outcome, describe_crash
from trace_lint.model.forecast import OUTCOMES, Forecast
from trace_lint.model.problem import Skip
from trace_lint.model.run import Run
from trace_lint.plugins import Forecaster


def forecast(runs: list[Run], session: Session) -> Iterator[Outcome]:
    """Fill in ``run.forecasts``, and yield an outcome for each forecaster that crashes."""
    for tool in session.registry.forecasters.values():
        targets = [target for target in session.targets if target.tool == tool.name]
        versions = list(tool.versions())
        targets = [target._replace(version=target.version or versions[0]) for target in targets]
        shown = {target.version for target in targets} or {versions[0]}
        unmet = set(targets)
        for run in runs:
            for version in versions:
                try:
                    steps = _worst_by_step(tool, run, version)
                except Skip:
                    continue
                except Exception as error:
                    yield Outcome(f"the {tool.name} forecast", crash=describe_crash(error))
                    break
                any_main = any(step.main for step in steps)
                for step in steps:
                    usual = step.main or not any_main
                    asking = {
                        target
                        for target in targets
                        if target.version == version
                        and (target.step == step.step or (target.step is None and usual))
                    }
                    unmet -= asking
                    facts = {"tool": tool.name, "version": version, "shown": version in shown}
                    run.forecasts.append(replace(step, asked=bool(asking), **facts))  # type: ignore[arg-type]
        for target in sorted(unmet, key=str) if runs else []:
            runs[0].forecasts.append(_without_input(tool, target, runs[0]))


def _worst_by_step(tool: Forecaster, run: Run, version: str) -> list[Forecast]:
    worst: dict[str, Forecast] = {}
    for step in tool.predict(run, version):
        if step.step not in tool.steps:
            raise ValueError(f"{step.step!r} is not among the steps of {tool.name}")
        earlier = worst.setdefault(step.step, step)
        if _badness(step) > _badness(earlier):
            worst[step.step] = step
    return [worst[name] for name in tool.steps if name in worst]


def _badness(step: Forecast) -> int:
    return OUTCOMES.index(step.outcome)


def _without_input(tool: Forecaster, target: Target, run: Run) -> Forecast:
    return Forecast(
        step=target.step or tool.steps[0],
        outcome="blocked",
        reason=f"it needs {tool.needs}, and none was found",
        hint=tool.hint,
        at=run.files[0],
        key="no-input",
        tool=tool.name,
        version=target.version or "",
        shown=True,
        asked=True,
    )
