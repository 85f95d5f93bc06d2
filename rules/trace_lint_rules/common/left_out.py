"""What a rule over two runs could not compare."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Comparison, Skip
from trace_lint.text import name_ranks


def left_out(runs: Comparison, figure: str) -> Iterator[Skip]:
    """Why some ranks are not compared. Raises ``Skip`` if no rank can be."""
    compared = set(runs.ranks_with(figure))
    whys = (runs.why_absent(figure, rank) for rank in runs.ranks if rank not in compared)
    yield from map(Skip, dict.fromkeys(whys))
    if alone := runs.before.ranks.keys() ^ runs.after.ranks.keys():
        yield Skip(f"only one of the runs has {name_ranks(alone)}")
