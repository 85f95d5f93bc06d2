"""The command line. One boundary turns errors, interrupts and bugs into exit statuses."""

from __future__ import annotations

import gc
import os
import sys
from typing import Any, TextIO

from trace_lint.errors import TraceLintError
from trace_lint.text import printable
from trace_lint.urls import without_secrets

COMMANDS = (
    "check",
    "collectives",
    "vitals",
    "repair",
    "convert",
    "rules",
    "explain",
    "schema",
    "trust",
)
_WRITING_COMMANDS = {"repair", "convert"}
_OWN_FLAGS = ("--help", "-h", "--version", "-V")
#: A shell's status for a command that SIGINT ended.
_INTERRUPTED = 130
#: More objects than the imports make, so that no collection runs among them.
_GC_THRESHOLD = 200_000
#: Once a block of this size has been freed, glibc keeps twice as much free memory (mallopt(3)).
#: Otherwise it hands back each file's buffers, and the next file faults their pages in again.
_REUSED_BYTES = 4 << 20


class _WithoutSecrets:
    """Standard error for Typer and other libraries, whose messages can quote an argument."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(without_secrets(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def main() -> None:
    """The console script. Collecting garbage among its imports would take a fifth of a run."""
    # NumPy's BLAS would start a thread for each core, and nothing here multiplies matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    bytes(_REUSED_BYTES)
    gc.set_threshold(_GC_THRESHOLD)
    if not _WRITING_COMMANDS.intersection(sys.argv[1:2]):
        gc.disable()  # A check pauses it anyway, and would then collect just before it exits.
    if sys.stderr and any(without_secrets(word) != word for word in sys.argv):
        sys.stderr = _WithoutSecrets(sys.stderr)
    try:
        run(sys.argv[1:])
    finally:
        gc.freeze()


def run(arguments: list[str]) -> None:
    """Run a command, and raise ``SystemExit`` with its status."""
    if arguments and arguments[0] not in (*COMMANDS, *_OWN_FLAGS):
        arguments = ["check", *arguments]
    try:
        from trace_lint.cli.app import app_with

        # Typer builds every command that it is given, even to run one.
        named = [name for name in arguments[:1] if name in COMMANDS]
        app_with(named or COMMANDS)(args=arguments, prog_name="trace-lint")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except TraceLintError as error:
        _fail(str(error))
    except MemoryError:
        _fail("out of memory, so the check is incomplete; lower --jobs")
    except Exception as error:
        if os.environ.get("TRACE_LINT_DEBUG"):
            import traceback

            traceback.print_exc()
        _fail(f"a bug stopped the check: {error!r}. TRACE_LINT_DEBUG=1 shows where")


def tell(message: str) -> None:
    """Print to standard error. If that is closed or full, the exit status has to do."""
    if sys.stderr is None:
        return
    try:
        print(f"trace-lint: {printable(message)}", file=sys.stderr, flush=True)
    except OSError:
        # Python flushes again at exit, and would change the status if that failed.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _fail(message: str) -> None:
    tell(f"error: {message}")
    sys.exit(2)
