"""The groups that the user states with ``--group``, for calls whose members the capture lacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from trace_lint.config.settings import parse_ranks
from trace_lint.errors import TraceLintError
from trace_lint.model.run import Run
from trace_lint.rewrite.convert.plan import Comm
from trace_lint.text import printable


class StatedGroup(NamedTuple):
    text: str
    #: The operation or the group's name that it is limited to, if any.
    only: str
    members: tuple[int, ...]


class StatedGroups:
    def __init__(self, texts: Sequence[str], run: Run) -> None:
        world_size = run.world_size or max(run.ranks, default=0) + 1
        self.groups = [_parse(text, world_size) for text in texts]
        self._recorded = run.ranks.keys() or {0}
        self._used: set[StatedGroup] = set()

    def find(self, comm: Comm, rank: int, size: int | None) -> StatedGroup | None:
        """The first that has this rank and the recorded size. Limited ones take precedence."""
        for only in (comm.group, comm.op, ""):
            for group in self.groups:
                fits = rank in group.members and size in (None, len(group.members))
                if group.only == only and fits:
                    self._used.add(group)
                    return group
        return None

    def refuse_unused(self) -> None:
        """One without a recorded rank is of use too, in filling in ranks."""
        for group in self.groups:
            if group not in self._used and not self._recorded.isdisjoint(group.members):
                raise TraceLintError(
                    f"--group {printable(group.text)} applies to no collective: each has known"
                    " members, or another operation, group name or group size"
                )


def _parse(text: str, world_size: int) -> StatedGroup:
    only, _, listed = text.rpartition("=")
    ranks = range(world_size) if listed == "all" else parse_ranks(listed)
    if not ranks:
        raise TraceLintError(
            f"--group {printable(text)} is not like `all`, `0-3,8`, `all_gather=0-7` or `NAME=0,4`"
        )
    if max(ranks) >= world_size:
        raise TraceLintError(
            f"--group {printable(text)} has rank {max(ranks)}, but the job's last rank is"
            f" {world_size - 1}"
        )
    return StatedGroup(text, only, tuple(sorted(ranks)))
