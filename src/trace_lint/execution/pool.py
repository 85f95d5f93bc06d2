"""The per-file step in worker processes, which stop with their parent however it stops."""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
from collections.abc import Callable, Generator
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol, TypeVar

from trace_lint.config.session import Recipe, Session
from trace_lint.errors import TraceLintError
from trace_lint.execution import inspect_file
from trace_lint.formats.format import Lazy
from trace_lint.text import listing

# Not concurrent.futures: it can neither stop a busy worker nor say which file killed one.

#: How long a worker whose pipe has closed is given to leave its exit status.
_EXIT_SECONDS = 5
#: A message each way costs a tenth of what a small file does, so small files travel in batches.
_BATCH_FILES, _BATCH_BYTES = 16, 4 << 20
#: With fewer files than this left for each worker, a batch could leave the others idle at the end.
_FEW_FILES = 64


class _Sized(Protocol):
    @property
    def path(self) -> str: ...
    @property
    def size(self) -> int: ...


File = TypeVar("File", bound=_Sized)
#: What a worker does with each file. It must be a function that can be imported.
Step = Callable[[Any, Session], bytes]


def _serve(
    pipe: Connection, session: Session | Recipe, inherited: list[Connection], step: Step
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for other in inherited:
        other.close()
    ready = session if isinstance(session, Session) else Session(*session)
    try:
        while True:
            pipe.send([_attempt(step, file, ready) for file in pipe.recv()])
    except (EOFError, OSError):
        return


def _attempt(step: Step, file: Any, session: Session) -> bytes | str:
    """The step's result, or why it failed."""
    try:
        return step(file, session)
    except TraceLintError as error:
        return str(error)
    except Exception as error:
        return inspect_file.describe_crash(error)


def _next_batch(pending: list[File], jobs: int) -> list[File]:
    batch = [pending.pop()]
    while len(pending) > _FEW_FILES * jobs and len(batch) < _BATCH_FILES:
        if pending[-1].size + sum(file.size for file in batch) > _BATCH_BYTES:
            break
        batch.append(pending.pop())
    return batch


def run_in_pool(
    files: list[File],
    session: Session,
    jobs: int,
    fork: bool,
    started: Callable[[], object],
    step: Step = inspect_file.inspect,
) -> Generator[tuple[File, bytes], None, None]:
    context: Any = multiprocessing.get_context("fork" if fork else "spawn")
    recipe = session if fork else session.recipe
    if fork:
        # The first format is the commonest, and its reader imports most of what the others need.
        read = next(iter(session.registry.formats.values())).read
        if isinstance(read, Lazy):
            read.load()
    pending = files[::-1]
    processes: dict[Any, Any] = {}
    busy: dict[Any, list[File]] = {}

    def hand_over(pipe: Connection) -> None:
        busy[pipe] = _next_batch(pending, jobs)
        # If the worker has died, waiting for its answer shows that.
        with contextlib.suppress(OSError):
            pipe.send(busy[pipe])

    try:
        for _ in range(jobs):
            ours, theirs = context.Pipe()
            inherited = [*processes, ours] if fork else []
            arguments = theirs, recipe, inherited, step
            process = context.Process(target=_serve, args=arguments, daemon=True)
            process.start()
            theirs.close()
            processes[ours] = process
            hand_over(ours)
        started()
        while busy:
            pipe: Any = wait(list(busy))[0]
            batch = busy.pop(pipe)
            try:
                results = pipe.recv()
            except (EOFError, OSError):
                processes[pipe].join(_EXIT_SECONDS)
                paths = listing([file.path for file in batch], limit=_BATCH_FILES)
                raise TraceLintError(
                    f"a worker died (exit status {processes[pipe].exitcode}) while reading "
                    f"{paths}, so the check is incomplete; if it ran out of memory, "
                    "lower --jobs"
                ) from None
            if pending:
                hand_over(pipe)
            for file, result in zip(batch, results, strict=True):
                if isinstance(result, str):
                    raise TraceLintError(f"reading {file.path} failed: {result}")
                yield file, result
    finally:
        for process in processes.values():
            process.kill()
        for pipe, process in processes.items():
            process.join()
            pipe.close()
