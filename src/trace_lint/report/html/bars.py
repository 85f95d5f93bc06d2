"""The picture of the breakdown: a stacked bar for the whole run, and one for each rank."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from trace_lint.model.breakdown import Breakdown
from trace_lint.report import breakdown
from trace_lint.report.model import RunReport
from trace_lint.text import percent

#: A narrower part has no room for its percentage, even on a phone.
_LABELLED_SHARE = 0.1
#: A part that is narrower than this, in percent, cannot be seen, and so is in no legend.
_VISIBLE_WIDTH = 0.5
#: About a screen of ranks is open.
_OPEN_BARS = 16


class BarPart(NamedTuple):
    key: str
    title: str
    time: str
    share: str
    #: In percent of the longest bar.
    width: float
    is_labelled: bool


class Bar(NamedTuple):
    rank: int | None
    time: str
    at_fault: bool
    parts: list[BarPart]


class BarChart(NamedTuple):
    heading: str
    #: The mean over the ranks.
    whole: Bar
    #: Its parts that can be seen, the largest first.
    largest: list[BarPart]
    #: A lead and a sentence for the usual steps, if a few long ones skew the bar.
    without_stalls: tuple[str, str] | None
    #: By class, the titles of the parts that can be seen in any rank's bar.
    legend: dict[str, str]
    #: The ranks that have a bar, unless the run has no other.
    ranks: list[int | None]
    #: The culprits and the ranks that wait least and most; and the others. All have one scale.
    shown: list[Bar]
    folded: list[Bar]


def bar_chart(run: RunReport, culprits: set[int]) -> BarChart | None:
    if not (ranks := breakdown.alike(run.vitals)):
        return None
    splits, keys = [split for _, split in ranks], breakdown.parts_shown(ranks)
    longest = max(split.mean() for split in splits)
    bars = [
        _bar([split], keys, longest)._replace(rank=row.rank, at_fault=row.rank in culprits)
        for row, split in ranks
    ]
    by_wait = sorted(range(len(bars)), key=lambda place: splits[place].mean("communication"))
    blamed = [place for place, bar in enumerate(bars) if bar.at_fault][:_OPEN_BARS]
    folded = set(by_wait[_OPEN_BARS // 2 : -_OPEN_BARS // 2]).difference(blamed)
    whole = _bar(splits, keys, fmean(split.mean() for split in splits))
    seen = {part.key: part.title for bar in bars for part in _visible(bar)}
    return BarChart(
        heading=f"{breakdown.SUBJECTS[splits[0].subject]} in the {breakdown.unit(ranks)}",
        whole=whole,
        largest=sorted(_visible(whole), key=lambda part: -part.width),
        without_stalls=breakdown.without_stalls(ranks),
        legend={f"part-{key}": seen[key] for key in keys if key in seen},
        ranks=[bar.rank for bar in bars] if len(run.vitals) > 1 else [],
        shown=[bar for place, bar in enumerate(bars) if place not in folded],
        folded=[bars[place] for place in sorted(folded)],
    )


def _visible(bar: Bar) -> list[BarPart]:
    return [part for part in bar.parts if part.width >= _VISIBLE_WIDTH]


def _bar(splits: Sequence[Breakdown], keys: list[str], longest: float) -> Bar:
    total, parts = fmean(split.mean() for split in splits), []
    for key in keys:
        if us := fmean(split.mean(key) for split in splits):
            width = us / (longest or us)
            parts.append(
                BarPart(
                    key=key,
                    title=breakdown.title(key, splits[0].subject),
                    time=breakdown.time(us),
                    share=percent(us, total),
                    width=round(100 * width, 2),
                    is_labelled=width >= _LABELLED_SHARE,
                )
            )
    return Bar(None, breakdown.time(total), False, parts)
