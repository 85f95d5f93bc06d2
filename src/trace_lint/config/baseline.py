"""Baselines: accepted findings, matched by what survives a new capture of the same job."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import orjson

from trace_lint.errors import TraceLintError
from trace_lint.files import is_stream, write_atomically

FORMAT_VERSION = 2
#: One of its two keys comes first, within so many characters.
_MARK, _OPENING_CHARACTERS = re.compile('"(baseline_version|accepted)"'), 1 << 20


class Accepted(NamedTuple):
    rule: str
    stage: str | None
    rank: int | None
    key: str
    #: The gravest that it accepts, so that an accepted note cannot hide an error.
    severity: str
    #: One thing that the problem is about, such as ``group 0``; empty if it names none. None, as
    #: in every entry of format 1, accepts it whatever it is about.
    about: str | None = None


def read(path: str) -> set[Accepted]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            # A trace that was named by mistake may be larger than the memory.
            opening = file.read(_OPENING_CHARACTERS)
            document = orjson.loads(opening + file.read()) if _MARK.search(opening) else {}
    except FileNotFoundError:
        raise TraceLintError(f"the baseline {path} does not exist; see --write-baseline") from None
    except (OSError, ValueError) as error:
        raise TraceLintError(f"cannot read the baseline {path}: {error}") from error
    version = document.get("baseline_version") if isinstance(document, dict) else None
    if type(version) is not int:
        raise TraceLintError(f"{path} is not a trace-lint baseline")
    if not 1 <= version <= FORMAT_VERSION:
        raise TraceLintError(
            f"{path} has baseline format {version}, and this trace-lint reads 1 to"
            f" {FORMAT_VERSION}; upgrade trace-lint"
        )
    try:
        return {
            Accepted(entry["rule"], entry["stage"], rank, entry["key"], entry["severity"], about)
            for entry in document["accepted"]
            for rank in entry["ranks"]
            for about in entry.get("about", [None])
        }
    except (AttributeError, KeyError, TypeError) as error:
        raise TraceLintError(f"the baseline {path} has a damaged entry: {error!r}") from error


def check_replaceable(path: str) -> None:
    """Only a baseline is ever overwritten."""
    if os.path.exists(path) and not is_stream(Path(path)) and os.path.getsize(path):
        try:
            read(path)
        except TraceLintError as error:
            raise TraceLintError(f"{error}; it will not be overwritten") from error


def write(path: str, accepted: Iterable[Accepted]) -> None:
    check_replaceable(path)
    subjects: dict[Accepted, set[str]] = defaultdict(set)
    for entry in accepted:
        subjects[entry._replace(about=None)].add(entry.about or "")
    ranks: dict[tuple[object, ...], list[int | None]] = defaultdict(list)
    for entry, about in subjects.items():
        kind = entry.rule, entry.stage, entry.key, entry.severity, tuple(sorted(about))
        ranks[kind].append(entry.rank)
    entries = [
        dict(zip(("rule", "stage", "key", "severity", "about"), kind, strict=True))
        | {"ranks": sorted(ranks[kind], key=lambda rank: -1 if rank is None else rank)}
        for kind in sorted(ranks, key=str)
    ]
    document = {"baseline_version": FORMAT_VERSION, "accepted": entries}
    write_atomically(Path(path), orjson.dumps(document, option=orjson.OPT_INDENT_2) + b"\n")
