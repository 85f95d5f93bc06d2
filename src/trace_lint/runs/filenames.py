"""What file names and folders suggest. They only break ties that the contents leave."""

from __future__ import annotations

import functools
import re

from trace_lint.formats.packing import plain_name
from trace_lint.model.summary import Summary

#: Folders further apart are different jobs'. This reaches from ``job/host`` to ``job/kineto``.
NEAR_STEPS = 2

#: PARAM's linker writes ``NAME_plus.json`` for ``NAME.json``. Chakra's leaves the name to its user.
_ENDING = re.compile(r"(\.(json|gz|tmp|et|pt|trace)|[-_.](plus|linked))+$")
_EXPLICIT = re.compile(r"(?:rank|worker)[-_]?(\d{1,6})(?!\d)", re.I)
LAST_NUMBER = r"(?<!\d)(\d{1,6})\D*$"
_LAST = re.compile(r"(?:^|[-_.])(\d{1,5})$")


def rank_in_name(file: Summary, own_pattern: str | None = None) -> int | None:
    """``rank-3.json``, ``chakra.3.et``, ``host_3.json``, or a folder named ``rank_3`` or ``3``.

    A format's own pattern takes the place of these.
    """
    if own_pattern:
        match = re.search(own_pattern, file.name)
        return int(match[1]) if match else None
    stem, folder = _ENDING.sub("", plain_name(file.name)), _parts(file.folder)[-1:]
    for match in (
        _EXPLICIT.search(stem),
        _LAST.search(stem),
        *(_EXPLICIT.search(name) or re.fullmatch(r"(\d{1,5})", name) for name in folder),
    ):
        if match and (int(match[1]) != file.pid or "rank" in match[0].lower()):
            return int(match[1])
    return None


def pattern(file: Summary) -> str:
    """The name less its numbers and compression, which the files of a set have in common."""
    return re.sub(r"\d+", "#", re.sub(r"(\.gz|\.tmp)+$", "", plain_name(file.name)))


@functools.lru_cache(maxsize=65536)
def _parts(folder: str) -> tuple[str, ...]:
    return tuple(part for part in re.split(r"[\\/]", folder) if part)


def shared_depth(first: str, second: str) -> int:
    """How many leading parts two folders have in common."""
    a, b = _parts(first), _parts(second)
    pairs = enumerate(zip(a, b, strict=False))
    return next((i for i, (x, y) in pairs if x != y), min(len(a), len(b)))


def distance(first: str, second: str) -> int:
    """The steps from one folder to another."""
    return len(_parts(first)) + len(_parts(second)) - 2 * shared_depth(first, second)


def nested(first: str, second: str) -> bool:
    """Whether the folders are the same, or one lies in the other."""
    return shared_depth(first, second) == min(len(_parts(first)), len(_parts(second)))


def folder_pattern(file: Summary) -> tuple[str, ...]:
    """The folder, less a last part that only numbers a rank or a node."""
    parts = _parts(file.folder)
    numbered = parts and re.fullmatch(r"((rank|node|worker|gpu|host)[-_]?)?\d+", parts[-1], re.I)
    return (*parts[:-1], "#") if numbered else parts


def natural_order(path: str) -> list[int | str]:
    """A key by which ``iteration_5`` sorts before ``iteration_10``."""
    return [
        int(part) if position % 2 else part
        for position, part in enumerate(re.split("([0-9]+)", path))
    ]
