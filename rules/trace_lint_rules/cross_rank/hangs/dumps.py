"""One rank's flight-recorder dump, as the rules see it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from trace_lint import (
    CallArguments,
    CallState,
    FlightTrace,
    RankStacks,
    RecordedCalls,
    Recording,
    Summary,
    digest,
)
from trace_lint.toolkit.arrays import Ints, np
from trace_lint_rules.cross_rank.hangs.job_state import MILLISECOND, Launch

#: A group's name, whether the rank sends, and the peer's rank within the group.
Channel = tuple[str, bool, int | None]


@digest()
def recording(trace: FlightTrace) -> Recording:
    return trace.recording


@digest()
def stack_sites(trace: RankStacks) -> dict[int, str]:
    return trace.sites


@dataclass(eq=False)
class Dump:
    rank: int
    file: Summary
    recording: Recording
    launches: RecordedCalls
    #: When it was taken, if that is known.
    taken: int | None
    #: For a dump that is wound back: the whole of it.
    original: Dump | None = field(default=None, repr=False)

    @cached_property
    def collectives(self) -> dict[str, Ints]:
        """By group, the rows of its collectives."""
        groups = np.where(self.launches.seq >= 0, self.launches.group, -1)
        names = enumerate(self.recording.group_names)
        return {name: rows for n, name in names if len(rows := np.flatnonzero(groups == n))}

    @cached_property
    def channels(self) -> dict[Channel, list[int]]:
        """The rows of its sends and receives. A batch is there once for each of its messages."""
        channels = defaultdict(list)
        for row in np.flatnonzero(self.launches.seq < 0).tolist():
            for transfer in self.arguments[self.launches.arguments[row]].transfers:
                channels[self.group_of(row), transfer.sends, transfer.peer].append(row)
        return dict(channels)

    @cached_property
    def arguments(self) -> list[CallArguments]:
        return self.recording.arguments

    def group_of(self, row: int) -> str:
        name: str = self.recording.group_names[self.launches.group[row]]
        return name

    def launch(self, row: int) -> Launch:
        rows, created = self.launches, int(self.launches.created[row])
        return Launch(
            group=self.group_of(row),
            seq=None if rows.seq[row] < 0 else int(rows.seq[row]),
            arguments=self.arguments[rows.arguments[row]] if rows.signature[row] else None,
            started=int(rows.state[row]) == CallState.STARTED,
            is_posted=row in self.recording.posted,
            site=self.recording.sites.get(row),
            record=f"record {rows.record[row]}",
            created=created or None,
            waited=max(self.taken - created, 0) if self.taken and created else None,
            timeout=int(rows.timeout_ms[row]) * MILLISECOND or None,
        )

    def until(self, moment: int) -> Dump:
        """The dump as of an earlier moment. What ended may have ended later, so it is unproven."""
        count = int((self.launches.created <= moment).sum())
        kept = RecordedCalls(*(column[:count] for column in self.launches))
        state = np.where(kept.state < CallState.RETIRED, CallState.SCHEDULED, CallState.RETIRED)
        return replace(self, launches=kept._replace(state=state), taken=moment, original=self)


def by_group(dumps: Iterable[Dump], unnumbered: Iterable[str]) -> dict[str, list[Dump]]:
    """For each group whose collectives have common numbers, the dumps that hold some."""
    left_out, holders = set(unnumbered), defaultdict(list)
    for dump in dumps:
        for group in dump.collectives.keys() - left_out:
            holders[group].append(dump)
    return holders
