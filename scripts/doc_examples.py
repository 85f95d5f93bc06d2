"""Runs the examples of a page of the manual, and fills in what they print.

The blocks of a page run in order, in an empty folder with a copy of ``fixtures``:

- A block with a title is written to the file of that name.
- A Python block without a title is run.
- In a console block, each line that starts with ``$ trace-lint`` is run. The other lines are
  replaced by its whole output, which is 100 columns wide, as in any pipe.
"""

from __future__ import annotations

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from trace_lint.cli import run
from trace_lint_rules.tools.hta import forecast as hta

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r'^```(?P<language>\w+)(?: title="(?P<title>.*?)")?\n(?P<text>(?s:.*?))^```', re.M
)
PROMPT = "$ trace-lint"
#: What the pages show in place of the temporary folder, and of the hash of a path within it.
SHOWN_HOME, SHOWN_HASH = "/home/you", "HASH"
_OUTPUT_VARIABLES = ("NO_COLOR", "FORCE_COLOR", "TRACE_LINT_DEBUG", "HTA_DISABLE_NS_ROUNDING")


@contextlib.contextmanager
def _clean_folder() -> Iterator[None]:
    """Work in a new folder, without the user's cache, settings, colours or installed HTA."""
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        shutil.copytree(ROOT / "fixtures", home / "project" / "fixtures")
        variables = {k: v for k, v in os.environ.items() if k not in _OUTPUT_VARIABLES}
        variables.update(TRACE_LINT_CACHE_DIR=f"{home}/cache", XDG_CONFIG_HOME=f"{home}/.config")
        stack.enter_context(mock.patch.dict(os.environ, variables, clear=True))
        stack.enter_context(mock.patch.object(hta, "installed", return_value=None))
        stack.callback(os.chdir, Path.cwd())
        os.chdir(home / "project")
        yield


def _output(command: str) -> str:
    written = io.BytesIO()
    printed = io.TextIOWrapper(written, encoding="utf-8", write_through=True)
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        try:
            run(shlex.split(command.removeprefix(PROMPT)))
        except SystemExit as stop:
            if stop.code not in (0, 1):
                raise RuntimeError(
                    f"{command} could not run: {written.getvalue().decode()}"
                ) from None
    text = written.getvalue().decode().replace(str(Path.cwd().parent), SHOWN_HOME)
    return re.sub(r"\b[0-9a-f]{64}\b", SHOWN_HASH, text)


def _run(block: re.Match[str]) -> str:
    if block["title"]:
        Path(block["title"]).write_text(block["text"], encoding="utf-8")
    elif block["language"] == "python":
        subprocess.run([sys.executable, "-c", block["text"]], check=True, stdout=subprocess.DEVNULL)
    elif block["language"] == "console":
        commands = [line for line in block["text"].splitlines() if line.startswith(PROMPT)]
        session = "".join(f"{command}\n{_output(command)}" for command in commands)
        return f"```console\n{session}```"
    return block[0]


def with_output(text: str) -> str:
    """The text of a page, with what its commands print today."""
    with _clean_folder():
        return BLOCK.sub(_run, text)
