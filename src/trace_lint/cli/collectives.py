"""``trace-lint collectives``."""

from __future__ import annotations

from typing import Annotated

import typer

from trace_lint.cli import options, output
from trace_lint.cli.options import Color, Selectors
from trace_lint.cli.session import open_session, read_runs
from trace_lint.errors import TraceLintError, unknown


def collectives(
    paths: options.Paths,
    each: Annotated[
        bool, typer.Option("--each", help="List single collectives, with their ids at each stage.")
    ] = False,
    rank: options.Ranks = None,
    group: Annotated[Selectors, typer.Option(metavar="NAME", help="Only this group.")] = None,
    op: Annotated[Selectors, typer.Option(metavar="NAME", help="Only this operation.")] = None,
    lost: Annotated[bool, typer.Option("--lost", help="Only what was lost.")] = False,
    output_format: options.TableFormat = "text",
    config: options.Config = None,
    isolated: options.Isolated = False,
    jobs: options.Jobs = None,
    no_cache: options.NoCache = False,
    color: options.ColorOption = Color.AUTO,
) -> None:
    """Print the ledger: where each collective went, by rank, group and operation."""
    from trace_lint.report.terminal import collectives_command
    from trace_lint.toolkit.operations import CHAKRA_OPS, P2P

    for name in set(op or []) - (known := {*CHAKRA_OPS, *P2P, "send_recv", "unknown"}):
        raise unknown("operation", name, known)
    ranks = options.chosen_ranks(rank)
    session = open_session(config, isolated, jobs=jobs, cache=False if no_cache else None)
    result = read_runs(paths, session)
    chosen = collectives_command.Filter(ranks, group or [], op or [], lost)
    if output_format == "json":
        output.emit(
            collectives_command.render_json(result.report, result.runs, chosen, each), utf8=True
        )
    else:
        output.emit(
            collectives_command.render_text(
                result.report, result.runs, chosen, each, output.terminal(color)
            )
        )
    for crash in result.report.crashes:
        raise TraceLintError(f"{crash.rule} crashed: {crash.error}")
