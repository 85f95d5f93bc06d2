"""``trace-lint vitals``."""

from __future__ import annotations

from typing import Annotated

import typer

from trace_lint.cli import options, output
from trace_lint.cli.options import Color
from trace_lint.cli.session import open_session, read_runs
from trace_lint.errors import TraceLintError


def vitals(
    paths: options.Paths,
    steps: Annotated[bool, typer.Option("--steps", help="List each step.")] = False,
    rank: options.Ranks = None,
    output_format: options.TableFormat = "text",
    config: options.Config = None,
    isolated: options.Isolated = False,
    jobs: options.Jobs = None,
    no_cache: options.NoCache = False,
    color: options.ColorOption = Color.AUTO,
) -> None:
    """Print each rank's step time, GPU time, communication and host synchronisations."""
    from trace_lint.report.terminal import vitals_command as tables

    ranks = options.chosen_ranks(rank)
    session = open_session(config, isolated, jobs=jobs, cache=False if no_cache else None)
    report = read_runs(paths, session).report
    if output_format == "json":
        output.emit(tables.render_json(report, ranks), utf8=True)
    else:
        output.emit(tables.render_text(report, ranks, steps, output.terminal(color)))
    for crash in report.crashes:
        raise TraceLintError(f"{crash.rule} crashed: {crash.error}")
