"""Finds the user's own line in a stack."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from trace_lint.text import shorten

_MAX_FRAMES, _MAX_CHARACTERS = 200, 200
_TORCH = re.compile(r"(^|[\\/])torch[\\/]|^<|[\\/]lib[\\/]python[\d.]+[\\/](?!(site|dist)-)")
_INSTALLED = re.compile(r"[\\/](site|dist)-packages[\\/]")


def user_line(frames: Iterable[Any]) -> str | None:
    """The innermost frame outside torch and, if that is a library's, the user's that called it."""
    library = None
    for frame in islice(frames, _MAX_FRAMES):
        path = frame.get("filename") if isinstance(frame, dict) else None
        if not isinstance(path, str) or not path.endswith(".py"):
            continue
        if not (file := _outside_torch(path[-_MAX_CHARACTERS:])):
            continue
        name, line = frame.get("name"), frame.get("line")
        if not isinstance(name, str) or not isinstance(line, int):
            continue
        shown, is_installed = file
        place = f"{shown}:{line} in {shorten(name)}"
        if not is_installed:
            return f"{place}, through {library}" if library else place
        library = library or place
    return library


@functools.lru_cache(maxsize=4096)
def _outside_torch(path: str) -> tuple[str, bool] | None:
    """Unless the file is torch's or Python's: its path to show, and whether it is a library's."""
    if _TORCH.search(path):
        return None
    return _INSTALLED.split(path)[-1], bool(_INSTALLED.search(path))


def is_posted(frames: Iterable[Any]) -> bool:
    """Whether a message came from ``isend`` or ``irecv``, and not from their blocking callers."""
    names = [frame.get("name") for frame in islice(frames, _MAX_FRAMES) if isinstance(frame, dict)]
    return ("isend" in names and "send" not in names) or ("irecv" in names and "recv" not in names)
