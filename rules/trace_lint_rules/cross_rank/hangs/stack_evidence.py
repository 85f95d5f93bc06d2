"""What the stacks from ``torch.distributed.debug`` add to a finding."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from trace_lint import Run, Summary
from trace_lint.text import listing, name_ranks
from trace_lint_rules.common.kinds import STACKS
from trace_lint_rules.cross_rank.hangs.dumps import stack_sites

#: Ranks at more places than this are not told one by one.
_PLACES = 4


def latest_stacks(run: Run) -> Summary | None:
    """The server writes a file every minute, with the time in its name."""
    whole = (file for file in run.of_kind(STACKS) if file.records)
    return max(whole, key=lambda file: file.name, default=None)


def whereabouts(run: Run, ranks: Iterable[int] | None = None) -> str | None:
    """Where the stacks show these ranks, or all, the rarest place first."""
    if (file := latest_stacks(run)) is None:
        return None
    sites, ranks_at = stack_sites.of(file), defaultdict(list)
    for rank in sorted(sites.keys() & (sites if ranks is None else ranks)):
        ranks_at[sites[rank]].append(rank)
    places = sorted(ranks_at, key=lambda site: len(ranks_at[site]))
    told = [f"{name_ranks(ranks_at[site])} at {site}" for site in places]
    return f"{file.name} shows {listing(told, limit=_PLACES)}" if told else None
