"""Lines up dumps and logs by sequence number, and finds where a group's members disagree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from trace_lint.toolkit.arrays import np
from trace_lint_rules.cross_rank import agreement, blame
from trace_lint_rules.cross_rank.hangs.dumps import Dump, by_group
from trace_lint_rules.cross_rank.hangs.job_state import JobState, Launch, UnequalSizes


class Mismatch(NamedTuple):
    group: str
    seq: int
    #: Each member's call, by rank.
    launches: dict[int, Launch]
    variants: list[agreement.Variant]
    #: Where all made the same all-to-all, the splits on which they disagree.
    splits: list[UnequalSizes]

    @property
    def culprits(self) -> list[int]:
        if self.splits:
            return blame.for_unequal_sizes([(s.sender, s.receiver) for s in self.splits])
        return blame.for_mismatch(self.variants)


def find(job: JobState, dumps: dict[int, Dump]) -> list[Mismatch]:
    """The first mismatch of each group."""
    found: dict[str, Mismatch] = {}
    for group, seq, launches in (*_in_history(job, dumps), *_at_the_end(job)):
        if group in found:
            continue
        issued = {r: agreement.of_launch(c.arguments) for r, c in launches.items() if c.arguments}
        variants = agreement.variants(issued)
        splits = [] if len(variants) > 1 else _unequal_splits(job, group, launches)
        if len(variants) > 1 or splits:
            found[group] = Mismatch(group, seq, launches, variants, splits)
    return list(found.values())


#: A group, a sequence number, and each rank's launch with that number.
_LinedUp = Iterator[tuple[str, int, dict[int, Launch]]]


def _in_history(job: JobState, dumps: dict[int, Dump]) -> _LinedUp:
    """For each group, the first number at which the dumps' checksums differ."""
    for group, holding in sorted(by_group(dumps.values(), job.unnumbered).items()):
        seqs = np.concatenate([d.launches.seq[d.collectives[group]] for d in holding])
        signatures = np.concatenate([d.launches.signature[d.collectives[group]] for d in holding])
        order = np.argsort(seqs, kind="stable")
        order = order[signatures[order] != 0]
        seqs, signatures = seqs[order], signatures[order]
        differing = seqs[1:][(seqs[1:] == seqs[:-1]) & (signatures[1:] != signatures[:-1])]
        if len(differing):
            seq, launches = int(differing[0]), {}
            for dump in holding:
                rows = dump.collectives[group]
                for row in rows[dump.launches.seq[rows] == seq][:1].tolist():
                    launches[dump.rank] = dump.launch(row)
            yield group, seq, launches


def _at_the_end(job: JobState) -> _LinedUp:
    """The launches that ranks last finished or are blocked in, which is all that a log holds."""
    calls: dict[tuple[str, int], dict[int, Launch]] = defaultdict(dict)
    for rank, state in job.ranks.items():
        # A log knows less of the arguments than a dump, so the two would always differ.
        if job.from_logs or state.file.rank is not None:
            for launch in (state.last, *state.unfinished.values()):
                if launch and launch.seq is not None and launch.group not in job.unnumbered:
                    calls[launch.group, launch.seq][rank] = launch
    return ((group, seq, launches) for (group, seq), launches in sorted(calls.items()))


def _unequal_splits(job: JobState, group: str, launches: dict[int, Launch]) -> list[UnequalSizes]:
    """In an all-to-all of lists, what each rank sends another must be what that one expects."""
    members = () if group in job.inferred else job.members.get(group, ())
    calls = {}
    for local, rank in enumerate(members):
        call = launches[rank].arguments if rank in launches else None
        if (
            call
            and call.op == "all_to_all"
            and len(call.inputs) == len(call.outputs) == len(members)
        ):
            calls[local] = call
    return [
        UnequalSizes(
            members[source], members[target], sent.inputs[target], received.outputs[source]
        )
        for source, sent in calls.items()
        for target, received in calls.items()
        if sent.inputs[target] != received.outputs[source]
    ]
