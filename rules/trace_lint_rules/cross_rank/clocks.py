"""Measures the offsets between ranks' clocks, from when the same collectives end."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from trace_lint import Summary
from trace_lint.toolkit.arrays import Floats, different_rows, np
from trace_lint_rules.cross_rank.occurrences import Occurrences, occurrences

#: These finish on every member at nearly the same moment.
_SYNCHRONISING = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier")
#: Ranks start a step at nearly the same moment, so a true skew is within this share of the
#: offset between their steps' starts.
_STEP_TOLERANCE = 0.25
#: Fewer agreeing collectives than this share could be chance.
_TRUSTED_SHARE = 0.25


class ClockPair(NamedTuple):
    """Two ranks' traces that share collectives."""

    file: Summary
    reference: Summary
    #: By how many nanoseconds each collective that they share ends later in ``file``.
    gaps: Floats
    #: Whether the group of each is recorded, so that they are surely the same collectives.
    grouped: bool

    @property
    def is_doubtful(self) -> bool:
        """Whether its gaps may be between different collectives."""
        return len(self.gaps) == 1 or not self.grouped


def compare_ends(files: list[Summary]) -> Iterator[ClockPair]:
    """Compare each collective's end with that in the first file to have the same one."""
    by_file = [_synchronising(file, ran) for file, ran in occurrences(files)]
    identities, first = np.unique(np.concatenate([r.identity for r in by_file]), return_index=True)
    first_end = np.concatenate([ran.end for ran in by_file])[first]
    first_file = np.repeat(np.arange(len(by_file)), [len(ran.end) for ran in by_file])[first]
    for position, (file, ran) in enumerate(zip(files, by_file, strict=True)):
        rows = identities.searchsorted(ran.identity)
        grouped = file.calls.mask("group")[ran.call]
        seen_in, later_by = first_file[rows], ran.end - first_end[rows]
        for other in seen_in[different_rows([seen_in])[0]].tolist():
            if other != position:
                shared = seen_in == other
                gaps = later_by[shared] + float(file.base_time - files[other].base_time)
                yield ClockPair(file, files[other], gaps, bool(grouped[shared].all()))


def differ_by_scheduling(pair: ClockPair) -> bool:
    """Whether both ranks run on threads of one host, so that they share a clock.

    Their gaps then only show that a busy host wakes threads at different times.
    """
    file, other = pair.file, pair.reference
    on_threads = not (file.kernels or other.kernels)
    return on_threads and bool(file.host_name) and file.host_name == other.host_name


def _synchronising(file: Summary, ran: Occurrences) -> Occurrences:
    in_step = file.calls.numbers("step") >= 0
    chosen = (file.calls.mask("op", _SYNCHRONISING.__contains__) & in_step)[ran.call]
    return ran if chosen.all() else Occurrences(*(column[chosen] for column in ran))


def steady_skew(pair: ClockPair) -> float | None:
    """The median gap, if enough of the gaps are to be trusted and all point one way."""
    gaps = pair.gaps
    if pair.is_doubtful:
        # Keep the gaps that agree with the steps' starts.
        by_steps = median(step_offsets(pair))
        gaps = gaps[np.abs(gaps - by_steps) < abs(by_steps) * _STEP_TOLERANCE]
    if len(gaps) < _TRUSTED_SHARE * len(pair.gaps):
        return None
    point_one_way = gaps.min() * gaps.max() > 0
    return float(np.median(gaps)) if point_one_way else None


def step_offsets(pair: ClockPair) -> list[int]:
    """By how many nanoseconds each step that they share starts later in ``pair.file``."""
    file, other = pair.file, pair.reference
    starts = {step.number: other.base_time + step.ts for step in other.steps}
    return [file.base_time + s.ts - starts[s.number] for s in file.steps if s.number in starts]
