"""Writing files so that an interrupt or a full disk never leaves half of one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from trace_lint.errors import TraceLintError


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise TraceLintError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file() and not path.is_dir():
        path.write_bytes(data)  # A pipe or a device, such as /dev/stdout, cannot be replaced.
        return
    with atomic_file(Path(os.path.realpath(path))) as file:
        file.write(data)
