"""The picture of a hang: the chain of waits, and a map of the ranks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trace_lint.report.model import Finding, WaitRow

#: What each shade means. Only a culprit is ``fault``.
_LEGEND = {
    "fault": "at fault",
    "awaited": "waited for, but not shown to be at fault",
    "near": "waits where the hang begins",
    "far": "waits for those",
    "further": "further back",
    "apart": "not known to wait",
}
#: The shades of those who wait, by their distance from the fault.
_BY_HOPS = ("near", "near", "far", "further")
#: A longer chain, or a wider one, is summed up.
_LEVELS, _BOXES = 6, 6
#: Up to this many ranks, each cell is large and bears its number; past the last, no map is drawn.
_NUMBERED_RANKS, _MAPPED_RANKS = 128, 16_384
#: The cells that stay together on a line: a whole number of eight-GPU nodes that fits a phone.
_LARGE_BLOCK, _SMALL_BLOCK = 8, 32


class WaitBox(NamedTuple):
    ranks: Sequence[int]
    shade: str
    #: Empty for ranks that are in no known call, and for a box that sums up others.
    call: str = ""
    awaited: Sequence[int] = ()


class WaitLevel(NamedTuple):
    """The boxes at one distance from the fault."""

    boxes: list[WaitBox]
    #: Whether they wait for a rank in a level above.
    has_arrow: bool


class HangPicture(NamedTuple):
    levels: list[WaitLevel]
    #: How many ranks wait behind the last level.
    beyond: int
    #: Each rank with its shade.
    blocks: list[list[tuple[int, str]]]
    is_numbered: bool
    legend: dict[str, str]


def hang_picture(finding: Finding, world_size: int | None) -> HangPicture | None:
    if not finding.waits:
        return None
    by_level = defaultdict(list)
    for level, box in _boxes(finding):
        by_level[level].append(box)
    rows = [by_level[level] for level in sorted(by_level)]
    shades = {rank: box.shade for row in reversed(rows) for box in row for rank in box.ranks}
    count = max(world_size or 0, 1 + max(shades, default=0))
    cells = [(rank, shades.get(rank, "apart")) for rank in range(count * (count <= _MAPPED_RANKS))]
    across = _LARGE_BLOCK if count <= _NUMBERED_RANKS else _SMALL_BLOCK
    drawn = {shade for _, shade in cells} | set(shades.values())
    return HangPicture(
        levels=list(_levels(rows[:_LEVELS])),
        beyond=len({rank for row in rows[_LEVELS:] for box in row for rank in box.ranks}),
        blocks=[cells[first : first + across] for first in range(0, len(cells), across)],
        is_numbered=count <= _NUMBERED_RANKS,
        legend={shade: text for shade, text in _LEGEND.items() if shade in drawn},
    )


def _boxes(finding: Finding) -> Iterator[tuple[int, WaitBox]]:
    """Each box with its level. Culprits never share a box with those who only wait."""
    culprits = set(finding.culprits)
    waiting = {rank for wait in finding.waits for rank in wait.ranks}
    if ends := culprits - waiting:
        yield 0, WaitBox(sorted(ends), "fault")
    nearest = (wait for wait in finding.waits if wait.hops <= 1)
    if unexplained := {rank for wait in nearest for rank in wait.awaited} - waiting - culprits:
        yield 0, WaitBox(sorted(unexplained), "awaited")
    # A finding gathers the chains of its problems, which may have links in common.
    links: dict[object, WaitRow] = {}
    for wait in finding.waits:
        links.setdefault((*wait.ranks, wait.call), wait)
    for wait in links.values():
        if blamed := [rank for rank in wait.ranks if rank in culprits]:
            yield 0, WaitBox(blamed, "fault", wait.call, wait.awaited)
        if others := [rank for rank in wait.ranks if rank not in culprits]:
            shade = _BY_HOPS[min(wait.hops, len(_BY_HOPS) - 1)]
            yield max(wait.hops, 1), WaitBox(others, shade, wait.call, wait.awaited)


def _levels(rows: list[list[WaitBox]]) -> Iterator[WaitLevel]:
    above: set[int] = set()
    for boxes in rows:
        has_arrow = any(not above.isdisjoint(box.awaited) for box in boxes)
        above.update(rank for box in boxes for rank in box.ranks)
        if rest := boxes[_BOXES:]:
            others = sorted({rank for box in rest for rank in box.ranks})
            boxes = [*boxes[:_BOXES], WaitBox(others, rest[0].shade)]
        yield WaitLevel(boxes, has_arrow)
