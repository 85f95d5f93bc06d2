"""The HTML report's picture of the breakdown: a stacked bar for each rank."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trace_lint.model.breakdown import Breakdown
from trace_lint.report import breakdown
from trace_lint.report.breakdown import Ranked
from trace_lint.text import percent, plural

#: A narrower part has no room for its percentage, even on a phone.
_LABELLED_SHARE = 0.1


def bars(ranks: Sequence[Ranked], most_open: int) -> Iterator[str]:
    """All bars have one scale. Of many ranks, those that wait least and most stay open."""
    subject, longest = ranks[0][1].subject, max(split.mean() for _, split in ranks)
    yield '<p class="legend quiet">' + " ".join(
        f'<span><i class="part-{part}"></i>{breakdown.title(part, subject)}</span>'
        for part in breakdown.parts_shown(ranks)
    )
    yield "</p>"
    by_wait = sorted(range(len(ranks)), key=lambda i: ranks[i][1].mean("communication"))
    folded = set(by_wait[most_open // 2 : -most_open // 2])
    lines = [_bar(row.rank, split, longest) for row, split in ranks]
    yield from (line for position, line in enumerate(lines) if position not in folded)
    if folded:
        others = plural(len(folded), "more rank")
        yield f"<details><summary>{others}, with waits between those above</summary>"
        yield from (lines[position] for position in sorted(folded))
        yield "</details>"


def _bar(rank: int | None, split: Breakdown, longest: float) -> str:
    pieces = []
    for part in split.parts:
        us = split.mean(part)
        share = percent(us, split.mean())
        tip = f"{breakdown.title(part, split.subject)}, {breakdown.time(us)} ({share})"
        pieces.append(
            f'<i class="part-{part}" style="width:{100 * us / longest:.2f}%" title="{tip}">'
            f"{share if us >= _LABELLED_SHARE * longest else ''}</i>"
        )
    return (
        f'<div class="strip"><span>rank {"?" if rank is None else rank}'
        f' <span class="quiet">{breakdown.time(split.mean())}</span></span>'
        f'<div class="parts">{"".join(pieces)}</div></div>'
    )
