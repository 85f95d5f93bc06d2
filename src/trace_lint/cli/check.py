"""``trace-lint check``."""

from __future__ import annotations

from typing import Annotated

import typer

from trace_lint.cli import options, output, tell
from trace_lint.cli.options import Color, Selectors
from trace_lint.cli.session import open_session
from trace_lint.errors import TraceLintError


def check(
    paths: options.Paths,
    targets: Annotated[
        Selectors,
        typer.Option("--for", metavar="TOOL[@VERSION][:STEP]", help="Fail unless it will work."),
    ] = None,
    select: Annotated[Selectors, typer.Option(metavar="RULE|GROUP", help="Run only these.")] = None,
    extend_select: Annotated[
        Selectors, typer.Option(metavar="RULE|GROUP", help="Run these as well.")
    ] = None,
    ignore: Annotated[
        Selectors, typer.Option(metavar="RULE|GROUP", help="Leave these out.")
    ] = None,
    require: Annotated[
        Selectors, typer.Option(metavar="RULE|GROUP", help="Fail if one of these is skipped.")
    ] = None,
    fail_on: Annotated[
        str | None,
        typer.Option(metavar="error|warning|note", help="The least severity that fails (error)."),
    ] = None,
    output_format: options.ReportFormat = "text",
    output_file: Annotated[
        str | None, typer.Option("--output-file", "-o", metavar="FILE", help="Write it to FILE.")
    ] = None,
    config: options.Config = None,
    isolated: options.Isolated = False,
    trust_settings: Annotated[
        bool,
        typer.Option(
            "--trust-settings", help="Let the settings that are found load plugins, once."
        ),
    ] = False,
    baseline: Annotated[
        str | None, typer.Option(metavar="FILE", help="Hide the findings that FILE accepts.")
    ] = None,
    write_baseline: Annotated[
        str | None, typer.Option(metavar="FILE", help="Accept today's findings in FILE.")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Compare with an earlier capture, or its JSON report."),
    ] = None,
    comm_groups: Annotated[
        str | None, typer.Option(metavar="FILE", help="ASTRA-sim's communicator-group file.")
    ] = None,
    files_only: Annotated[
        bool,
        typer.Option("--files-only", help="Check each file alone, and pass over other JSON."),
    ] = False,
    jobs: options.Jobs = None,
    no_cache: options.NoCache = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Read the files on a Dask cluster.")
    ] = None,
    exit_zero: Annotated[
        bool, typer.Option("--exit-zero", help="Exit with 0 even if there are findings.")
    ] = False,
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="Print no text when the check passes.")
    ] = False,
    verbose: options.Verbose = False,
    color: options.ColorOption = Color.AUTO,
) -> None:
    """Check traces. Exits with 0 if they pass, 1 if not, and 2 if they could not be checked."""
    from trace_lint.config import baseline as baselines
    from trace_lint.engine.check import run_check
    from trace_lint.report import formats

    if files_only and targets:
        raise TraceLintError("--for needs whole runs, so it cannot be used with --files-only")
    session = open_session(
        config,
        isolated,
        trust_settings,
        files_only=files_only,
        targets=targets,
        select=select,
        extend_select=extend_select,
        ignore=ignore,
        require=require,
        fail_on=fail_on,
        baseline="" if write_baseline else baseline,
        comm_groups=comm_groups,
        jobs=jobs,
        cache=False if no_cache else None,
    )
    outputs = [path for path in (output_file, write_baseline) if path is not None]
    if outputs:
        from trace_lint.cli import protect

        inputs = [*protect.inputs_of(paths, config, session.settings), *filter(None, [against])]
        if output_file is not None:
            protect.check_report_file(output_file, inputs, session.reader)
        if write_baseline is not None:
            protect.check_baseline_file(write_baseline, inputs, output_file)
    with output.progress_bar() as progress:
        result = run_check(paths, session, scheduler=scheduler, progress=progress, against=against)
    for path in outputs:
        protect.check_against_found(path, result.files)
    report = result.report
    for_people = output_format in ("text", "concise")
    if not (quiet and report.passed and for_people and output_file is None):
        terminal = output.terminal(color, to_file=output_file is not None)
        text = formats.render(report, output_format, terminal, verbose)
        output.emit(text, output_file, utf8=not for_people)
    for crash in report.crashes:
        tell(f"error: {crash.rule} crashed: {crash.error}")
    if report.exit_status == 2 and not report.crashes:
        tell("error: no selected rule could run on these files; -v gives the reasons")
    if write_baseline and report.exit_status != 2:
        baselines.write(write_baseline, result.seen)
        tell(f"these findings are now accepted in {write_baseline}")
    forgiven = report.exit_status == 1 and (exit_zero or write_baseline)
    raise typer.Exit(0 if forgiven else report.exit_status)
