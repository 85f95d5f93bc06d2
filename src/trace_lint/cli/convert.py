"""``trace-lint convert``."""

from __future__ import annotations

from typing import Annotated

import typer

from trace_lint.cli import options, output, tell
from trace_lint.cli.options import Color
from trace_lint.cli.session import open_session


def convert(
    paths: options.Paths,
    out: Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder for the graphs.")],
    tool: Annotated[
        str | None, typer.Option("--for", metavar="TOOL", help="Adapt the graphs to this tool.")
    ] = None,
    groups: Annotated[
        list[str] | None,
        typer.Option(
            "--group",
            metavar="RANKS",
            help="The members of a group that the capture lacks: all, 0-7, or all_gather=0-7 to"
            " limit it to an operation or a group's name. Can be repeated.",
        ),
    ] = None,
    fill_ranks: Annotated[
        bool,
        typer.Option(
            "--fill-ranks", help="Write the ranks that were not recorded as copies of others."
        ),
    ] = False,
    config: options.Config = None,
    isolated: options.Isolated = False,
    jobs: options.Jobs = None,
    no_cache: options.NoCache = False,
    verbose: options.Verbose = False,
    color: options.ColorOption = Color.AUTO,
) -> None:
    """Write a Chakra graph for each rank. Exits with 1 if the capture or the graphs fail."""
    from trace_lint.report.result import CheckFailed
    from trace_lint.report.terminal import text
    from trace_lint.rewrite.convert.command import run_convert

    session = open_session(config, isolated, jobs=jobs, cache=False if no_cache else None)
    try:
        converted = run_convert(paths, out, tool, session, groups=groups or (), fill=fill_ranks)
    except CheckFailed as damaged:
        output.emit(text.render(damaged.report, output.terminal(color), verbose))
        tell("the capture is damaged, so nothing was written")
        if any(finding.repairable for finding in damaged.report.findings):
            tell("a repaired copy would lack records too: to convert, copy or record it again")
        if all(finding.stage == "host" for finding in damaged.report.findings):
            tell("the Kineto traces can be converted without their host ETs: name only those")
        raise typer.Exit(1) from None
    output.emit(converted.render(output.terminal(color), verbose))
    raise typer.Exit(converted.exit_status)
