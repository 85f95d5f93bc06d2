"""The arguments that several commands take."""

from __future__ import annotations

from enum import Enum
from typing import Annotated

import typer

from trace_lint.errors import TraceLintError, unknown


class Color(str, Enum):
    AUTO = "auto"
    ALWAYS = "always"
    NEVER = "never"


def _report_format(name: str) -> str:
    from trace_lint.report.formats import FORMATS

    return _one_of(FORMATS, name)


def _one_of(formats: tuple[str, ...], name: str) -> str:
    if name not in formats:
        raise unknown("output format", name, formats)
    return name


ReportFormat = Annotated[
    str,
    typer.Option(
        metavar="FORMAT",
        help="text, concise, json, sarif, junit, github, markdown or html.",
        callback=_report_format,
    ),
]
TableFormat = Annotated[
    str,
    typer.Option(
        metavar="FORMAT",
        help="text or json.",
        callback=lambda name: _one_of(("text", "json"), name),
    ),
]
Selectors = list[str] | None
Paths = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="Traces, logs, folders, URLs, or - for a log."),
]
Config = Annotated[str | None, typer.Option(metavar="FILE", help="Read the settings from FILE.")]
Isolated = Annotated[bool, typer.Option("--isolated", help="Read no settings file.")]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, metavar="N", help="Worker processes (default: all CPUs)."),
]
Ranks = Annotated[
    list[str] | None,
    typer.Option("--rank", metavar="RANKS", help="Only these ranks, such as 2 or 0-3,8."),
]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Read every file again.")]
ColorOption = Annotated[Color, typer.Option("--color", help="When to colour the output.")]
Verbose = Annotated[
    bool,
    typer.Option("--verbose", "-v", help="Show every forecast, note and skipped rule in full."),
]


def chosen_ranks(texts: list[str] | None) -> list[int]:
    """The ranks that every ``--rank`` names, together."""
    from trace_lint.config.settings import parse_ranks

    chosen: set[int] = set()
    for text in texts or ():
        if (ranks := parse_ranks(text)) is None:
            raise TraceLintError(f"--rank {text}: give ranks such as 2 or 0-3,8")
        chosen |= ranks
    return sorted(chosen)
