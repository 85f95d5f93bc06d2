"""Counts a file's collectives and their bytes, step by step."""

from __future__ import annotations

import dataclasses
import functools
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trace_lint.model.collectives import Kernels
from trace_lint.model.sizes import sizes_of
from trace_lint.model.summary import Step, Summary
from trace_lint.model.vitals import StepVitals, Traffic, Vitals
from trace_lint.text import name_ranks, printable
from trace_lint.toolkit.arrays import Ints, Mask, among, different_rows, lookup, np

_DAMAGED = "the file is damaged, and has lost records"
#: A profiler that stops just after ``step()`` leaves a last step below this share of the others.
_STUB_SHARE = 0.1
#: More different sizes than this are compared by their total only, which keeps a report small.
_MOST_SIZES = 32
#: Traffic has a count for each kind and step, nearly all of them 0 if every step makes new groups.
#: Groups are merged once the counts exceed both this number and this many for each collective.
_MOST_COUNTS, _COUNTS_PER_COLLECTIVE = 250_000, 4


def whole_steps(file: Summary) -> list[Step]:
    """The steps, less a last one that the end of the recording or of the file cut off."""
    if len(file.steps) < 2:
        return file.steps
    *earlier, last = file.steps
    is_short = last.dur < _STUB_SHARE * statistics.median_low([step.dur for step in earlier])
    is_stub = is_short and last.number not in file.calls.tally("step")
    return earlier if is_stub or file.is_cut else file.steps


class _Issued(NamedTuple):
    """A file's calls, and then its kernels without a call, such as those of a graph."""

    #: The different operations, groups and dtypes, and each collective's among them.
    kinds: list[tuple[str, str | None, str | None]]
    kind: Ints
    #: Its position among the whole steps, or -1. Without steps, the window is the only one.
    step: Ints
    steps: int
    #: In bytes, or -1.
    size: Ints

    def where(self, chosen: Mask) -> _Issued:
        return self._replace(kind=self.kind[chosen], step=self.step[chosen], size=self.size[chosen])

    def in_steps(self) -> _Issued:
        return self.where(self.step >= 0)

    def without_groups(self) -> _Issued:
        kinds: dict[tuple[str, str | None, str | None], int] = {}
        merged = [kinds.setdefault((op, None, dtype), len(kinds)) for op, _, dtype in self.kinds]
        return self._replace(kinds=list(kinds), kind=np.array(merged)[self.kind])

    def per_step(self, weights: Ints | None = None) -> list[int]:
        totals = np.bincount(self.step + 1, weights, self.steps + 1)[1:]
        return list(map(int, totals.tolist()))

    def by_step(self, line: Ints, lines: int, weights: Ints | None = None) -> Ints:
        """A table with a column for each step. Each collective counts into the given line."""
        cells: Ints = np.bincount(line * self.steps + self.step, weights, lines * self.steps)
        return cells.reshape(lines, self.steps)


def _uncalled(file: Summary) -> Kernels:
    kernels = file.kernels.where(file.kernels.numbers("call") < 0)
    return kernels.where(~kernels.mask("before_window")) if kernels else kernels


def _issued(file: Summary) -> _Issued:
    kinds, kind = file.calls.kinds("op", "group", "dtype")
    step, size = file.calls.numbers("step"), sizes_of(file.calls)
    if kernels := _uncalled(file):
        more, kernel_kind = kernels.kinds("op", "group")
        kind = np.append(kind, kernel_kind + len(kinds))
        kinds += [(op, group, None) for op, group in more]
        step = np.append(step, kernels.numbers("step"))
        size = np.append(size, np.full(len(kernels), -1))
    numbers = np.array([whole.number for whole in whole_steps(file)], dtype=np.int64)
    step = lookup(numbers, step) if len(numbers) else np.zeros_like(step)
    return _Issued(kinds, kind, step, steps=max(1, len(numbers)), size=size)


def _why_uncounted(file: Summary) -> str | None:
    if file.lost_records:
        return _DAMAGED
    shows_calls = file.calls or file.stage != "kineto" or file.first_operator is not None
    return None if shows_calls or file.kernels else "no operators were recorded"


def counted(file: Summary) -> Vitals:
    """Vitals with only the figures that need no clock: collectives and bytes."""
    vitals = Vitals(by_step=StepVitals([step.number for step in whole_steps(file)]))
    if why := _why_uncounted(file):
        vitals.absent = dict.fromkeys(("collectives", "bytes"), why)
        return vitals
    issued = _issued(file)
    vitals.collectives = count = len(issued.kind)
    vitals.by_step.collectives = issued.per_step() if file.steps else None
    if unsized := int((issued.size < 0).sum()):
        vitals.absent["bytes"] = f"{unsized:,} of {count:,} collectives record no size or dtype"
    else:
        vitals.bytes = int(issued.size.sum(dtype=np.float64))
        vitals.by_step.bytes = issued.per_step(issued.size) if file.steps else None
    return vitals


def time_steps(file: Summary, vitals: Vitals) -> None:
    if lengths := [step.dur / 1000 for step in whole_steps(file)]:
        vitals.by_step.step_us, vitals.step_us = lengths, round(statistics.median(lengths), 3)
    else:
        vitals.absent["step_us"] = "no step is marked"


def vitals_of(file: Summary) -> Vitals:
    """A Kineto trace's vitals, or the few that a damaged file or one without times has."""
    if file.vitals and not file.lost_records:
        return file.vitals
    vitals, why = counted(file), "there is no Kineto trace"
    if file.vitals:
        why = _DAMAGED
        time_steps(file, vitals)
    untimed = (f.name for f in dataclasses.fields(vitals) if getattr(vitals, f.name) is None)
    reasons = {name: why for name in untimed if name not in ("rank", "memory_of")}
    vitals.absent = reasons | vitals.absent
    return vitals


def traffic_of(file: Summary) -> Iterator[Traffic]:
    """The rows of one file, with their ranks left to fill in."""
    issued, groups = _issued(file).in_steps(), file.known_groups
    most = max(_MOST_COUNTS, _COUNTS_PER_COLLECTIVE * len(issued.kind))
    if len(issued.kinds) * issued.steps > most:
        issued = issued.without_groups()
    count = len(issued.kinds)
    counts = issued.by_step(issued.kind, count).tolist()
    totals = issued.by_step(issued.kind, count, issued.size).tolist()
    unsized = set(issued.kind[issued.size < 0].tolist())
    sizes = _steady_sizes(issued)
    for kind, (op, group, dtype) in enumerate(issued.kinds):
        if not any(counts[kind]):
            continue
        known = groups.get(group or "")
        yield Traffic(
            ranks=[],
            op=op,
            group=group and printable(group),
            members=_name_members(tuple(known.ranks) or range(known.size)) if known else None,
            dtype=None if op == "barrier" else dtype and printable(dtype),
            counts=counts[kind],
            bytes=None if kind in unsized else list(map(int, totals[kind])),
            sizes=None if kind in unsized else sizes.get(kind),
        )


@functools.lru_cache(maxsize=1024)
def _name_members(members: Sequence[int]) -> str:
    return name_ranks(members)


def _steady_sizes(issued: _Issued) -> dict[int, dict[int, int]]:
    """For each kind whose steps are all alike, how many calls of each size a step has."""
    firsts, pair = different_rows([issued.kind, issued.size])
    kind = issued.kind[firsts]
    is_few = np.bincount(kind)[kind] <= _MOST_SIZES
    firsts, kind, kept = firsts[is_few], kind[is_few], is_few[pair]
    counts = issued.where(kept).by_step((is_few.cumsum() - 1)[pair[kept]], len(firsts))
    is_steady = ~among(kind, kind[(counts != counts[:, :1]).any(axis=1)])
    found = np.column_stack((kind, issued.size[firsts], counts[:, 0]))[is_steady]
    sizes: dict[int, dict[int, int]] = {}
    for steady_kind, size, calls in sorted(found.tolist()):
        sizes.setdefault(steady_kind, {})[size] = calls
    return sizes
