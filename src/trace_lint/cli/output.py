"""Standard output, output files and the progress bar."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trace_lint.cli.options import Color
from trace_lint.errors import TraceLintError
from trace_lint.files import write_atomically
from trace_lint.report.terminal.style import Terminal

#: Less than this is read before a bar could be seen.
_BAR_BYTES = 32 << 20
#: Longer lines are hard to read, however wide the window is.
_WIDEST = 120


def _is_terminal(stream: Any) -> bool:
    """Python gives None for a standard stream that was closed."""
    return stream is not None and bool(stream.isatty())


def terminal(color: Color = Color.AUTO, to_file: bool = False) -> Terminal:
    on_screen = _is_terminal(sys.stdout) and not to_file
    wanted = on_screen and os.environ.get("TERM") != "dumb"
    wanted = wanted or (bool(os.environ.get("FORCE_COLOR")) and not to_file)
    automatic = wanted and not os.environ.get("NO_COLOR")
    width = min(_WIDEST, shutil.get_terminal_size().columns) if on_screen else Terminal().width
    return Terminal(color == Color.ALWAYS or (color == Color.AUTO and automatic), width)


def emit(text: str, path: str | None = None, *, utf8: bool = False) -> None:
    """Write the text to the file or else to standard output."""
    if path is not None:
        write_atomically(Path(path), text.encode())
        return
    if sys.stdout is None:
        raise TraceLintError("cannot write the report: standard output is closed")
    encoding = "utf-8" if utf8 else sys.stdout.encoding or "utf-8"
    try:
        sys.stdout.buffer.write(text.encode(encoding, "backslashreplace"))
        sys.stdout.flush()
    except OSError as error:
        # Python flushes again at exit, which must not fail a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise TraceLintError(f"cannot write the report: {error.strerror}") from error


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
        yield advance if _is_terminal(sys.stderr) else None
    finally:
        if bar is not None:
            bar.stop()
