"""Standard output, output files and the progress bar."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trace_lint.cli.options import Color
from trace_lint.errors import TraceLintError
from trace_lint.files import write_atomically
from trace_lint.report.terminal import Terminal

if TYPE_CHECKING:
    from trace_lint.formats.reader import Reader

#: Less than this is read before a bar could be seen.
_BAR_BYTES = 32 << 20
#: Longer lines are hard to read, however wide the window is.
_WIDEST = 120
#: How our own JSON and SARIF reports begin. They quote traces, and so can look like one.
_REPORT_OPENINGS = (b'"schema_version"', b'"$schema"')


def terminal(color: Color = Color.AUTO, to_file: bool = False) -> Terminal:
    on_screen = sys.stdout.isatty() and not to_file
    wanted = on_screen and os.environ.get("TERM") != "dumb"
    wanted = wanted or (bool(os.environ.get("FORCE_COLOR")) and not to_file)
    automatic = wanted and not os.environ.get("NO_COLOR")
    width = min(_WIDEST, shutil.get_terminal_size().columns) if on_screen else Terminal().width
    return Terminal(color == Color.ALWAYS or (color == Color.AUTO and automatic), width)


def emit(text: str, path: str | None = None, *, utf8: bool = False) -> None:
    if path is not None:
        write_atomically(Path(path), text.encode())
        return
    encoding = "utf-8" if utf8 else sys.stdout.encoding or "utf-8"
    try:
        sys.stdout.buffer.write(text.encode(encoding, "backslashreplace"))
        sys.stdout.flush()
    except OSError as error:
        # Python flushes again at exit, which must not fail a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise TraceLintError(f"cannot write the report: {error.strerror}") from error


def protect_traces(path: str | None, reader: Reader) -> None:
    """Refuse an output file that is a trace, before any work is done."""
    if path is None or not os.path.isfile(path):
        return
    from trace_lint.formats.head import Head
    from trace_lint.formats.source import open_source
    from trace_lint.model.faults import FaultLog

    try:
        with open_source(path, FaultLog()) as source:
            head = Head(source, os.path.basename(path))
            own = head.opening.lstrip(b"{ \n").startswith(_REPORT_OPENINGS)
            is_trace = not own and reader.format_of(head) is not None
    except OSError:
        return
    if is_trace:
        raise TraceLintError(f"{path} is a trace, and will not be overwritten")


@contextmanager
def progress_bar() -> Iterator[Any]:
    """A callback that draws a bar on standard error, if that is a terminal and the work is long."""
    bar: Any = None

    def advance(done: int, total: int) -> None:
        nonlocal bar
        if bar is None and total >= _BAR_BYTES:
            from rich import console, progress

            bar = progress.Progress(
                progress.SpinnerColumn(),
                "reading traces",
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                console=console.Console(stderr=True),
                transient=True,
            )
            bar.add_task("", total=total)
            bar.start()
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)

    try:
        yield advance if sys.stderr.isatty() else None
    finally:
        if bar is not None:
            bar.stop()
