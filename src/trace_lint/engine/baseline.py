"""Baselines: accepted findings, matched by what survives a new capture of the same job."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import orjson

from trace_lint.errors import TraceLintError
from trace_lint.files import write_atomically

FORMAT_VERSION = 1


class Accepted(NamedTuple):
    rule: str
    stage: str | None
    rank: int | None
    key: str
    #: Part of the match, so that an accepted note cannot hide an error.
    severity: str


def read(path: str) -> set[Accepted]:
    try:
        document = orjson.loads(Path(path).read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise TraceLintError(f"the baseline {path} does not exist; see --write-baseline") from None
    except (OSError, ValueError) as error:
        raise TraceLintError(f"cannot read the baseline {path}: {error}") from error
    version = document.get("baseline_version") if isinstance(document, dict) else None
    if type(version) is not int:
        raise TraceLintError(f"{path} is not a trace-lint baseline")
    if version != FORMAT_VERSION:
        raise TraceLintError(
            f"{path} has baseline format {version}, and this trace-lint reads {FORMAT_VERSION}; "
            "upgrade trace-lint"
        )
    try:
        return {
            Accepted(entry["rule"], entry["stage"], rank, entry["key"], entry["severity"])
            for entry in document["accepted"]
            for rank in entry["ranks"]
        }
    except (KeyError, TypeError) as error:
        raise TraceLintError(f"the baseline {path} has a damaged entry: {error!r}") from error


def write(path: str, accepted: Iterable[Accepted]) -> None:
    if Path(path).exists() and Path(path).stat().st_size:
        read(path)  # Only a baseline is ever overwritten.
    ranks: dict[tuple[str, str | None, str, str], set[int | None]] = {}
    for each in accepted:
        ranks.setdefault((each.rule, each.stage, each.key, each.severity), set()).add(each.rank)
    entries = [
        dict(zip(("rule", "stage", "key", "severity"), kind, strict=True))
        | {"ranks": sorted(ranks[kind], key=lambda rank: -1 if rank is None else rank)}
        for kind in sorted(ranks, key=str)
    ]
    document = {"baseline_version": FORMAT_VERSION, "accepted": entries}
    write_atomically(Path(path), orjson.dumps(document, option=orjson.OPT_INDENT_2) + b"\n")
