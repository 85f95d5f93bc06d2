"""Splits each step of a Kineto trace into parts, and finds the names that take each part's time.

Every moment of a step goes to the first of some layers that covers it, so the parts add up.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from trace_lint.formats.kineto import host_work
from trace_lint.formats.kineto.host_work import HostWork
from trace_lint.formats.traffic import whole_steps
from trace_lint.model.breakdown import DATA_LOADER, NAMES_KEPT, PARTS, WORK_PARTS, Breakdown
from trace_lint.model.kineto import KinetoTrace
from trace_lint.text import printable, shorten
from trace_lint.toolkit import devices
from trace_lint.toolkit.arrays import Floats, Ints, Mask, among, blocks, np
from trace_lint.toolkit.intervals import Intervals

_PART_NUMBERS = {part: number for number, part in enumerate(PARTS)}
#: The number for time that belongs to no whole step.
_NO_PART = len(PARTS)
#: A name with less than this share of its table's time explains nothing.
_NOTABLE_SHARE = 0.01
#: Labels differ by thread and stream too, so this many are looked at to find the largest names.
_LABELS_MERGED = 64
#: With more events than this on a thread, their self times are sampled at so many moments. That
#: bounds the cost, and is exact to about 0.2% of the step. The parts are always exact.
_SAMPLES = 1 << 15
_NAME_WIDTH = 80
#: A shorter wait for a GPU that shows no work is the call's own cost, or a gap between kernels.
_LEAST_WAIT_NS = 200_000
#: So many bits hold the number of a layer.
_LAYER_BITS = 4
#: Floats are exact up to so many nanoseconds, 104 days. Steps that far apart have false times.
_LONGEST = 2**53
#: Later than any time in a trace.
_NEVER = 2**63 - 1
#: What makes a name long, or differs between two runs of one job.
_NOISE = re.compile(
    r"^void |at::native::|\(anonymous namespace\)::|^autograd::engine::evaluate_function: "
    r"| at 0x[0-9a-f]+|(?<=## Call CompiledFxGraph) \w+"
)
_TORCH_LOADER = re.compile(r"enumerate\(DataLoader\)#|.*utils/data/dataloader\.py")


class NamedSpans(NamedTuple):
    """Spans of time, each with the position of its name in a list."""

    starts: Ints
    ends: Ints
    name: Ints
    names: Sequence[str]


class DeviceWork(NamedTuple):
    """A GPU's kernels and copies, as rows of the trace."""

    rows: Ints
    #: For each row, the position among the whole steps of the step that launched it, or -1.
    step: Ints
    #: Whether each row computes, and the time that those cover.
    computes: Mask
    computing: Intervals


def break_down(
    host: HostWork, device: DeviceWork | None, communication: NamedSpans | None, syncs: Ints
) -> Breakdown | None:
    """None without usable times. The spans of ``communication`` must not overlap."""
    trace = host.trace
    subject: Literal["gpu", "cpu", "host"] = "gpu" if device else "cpu"
    if trace.summary.uses_gpu and not device:
        subject = "host"
    steps = _steps(trace, device)
    if not steps.total or int(steps.ends[-1]) - int(steps.starts[0]) > _LONGEST:
        return None
    line = _Timeline(steps, _layers(host, subject, device, communication))
    parts = line.parts()
    by_name = _Names(trace, line)

    tables = {}
    if device and "compute" in parts:
        tables["compute"] = by_name.of_rows(device.rows[device.computes])
    if "copies" in parts:
        tables["copies"] = by_name.of_rows(trace.sane(trace.with_role("copy")), "copies")
    if "loading" in parts:
        loaders = _innermost(trace, host.rows(host_work.LOADING))
        tables["loading"] = by_name.of_spans([loaders], "loading")
    if communication and "communication" in parts:
        tables["communication"] = by_name.of_spans([communication], "communication")
    innermost = [_innermost(trace, rows) for rows in trace.by_track(host.operators).values()]
    for part in ("operators", "compute" if subject == "cpu" else "waiting"):
        if part in parts:
            tables[part] = by_name.of_spans(innermost, part)
    labels = host.split(host_work.LABEL)[0]
    enclosing = np.concatenate((labels, host.split(host_work.FRAME)[0]))
    if len(enclosing) and "unrecorded" in parts:
        tables["unrecorded"] = by_name.of_spans([_innermost(trace, enclosing)], "unrecorded")
    return Breakdown(
        subject=subject,
        step_us=((steps.ends - steps.starts) / 1000).tolist(),
        parts=parts,
        names={part: tables[part] for part in PARTS if tables.get(part)},
        host=by_name.of_spans(innermost, *(WORK_PARTS if subject == "cpu" else ())),
        labels=by_name.of_rows(labels, *WORK_PARTS),
        syncs=by_name.counted(host.waiters(syncs)) if len(syncs) else {},
    )


def _steps(trace: KinetoTrace, device: DeviceWork | None) -> Intervals:
    """When each step begins and ends. Without step markers, the window is the only one."""
    file = trace.summary
    if not file.steps:
        window = [] if file.start is None else [file.start, file.end]
        return Intervals(np.array(window[:1], np.int64), np.array(window[1:], np.int64))
    steps = whole_steps(file)
    host_ends = [step.ts + max(step.dur, 0) for step in steps]
    for position, (step, following) in enumerate(pairwise(steps)):
        if following.number == step.number + 1:
            host_ends[position] = following.ts
    starts, ends = np.array([[step.ts for step in steps], host_ends], np.int64)
    if device:
        starts[0], ends = _on_device(trace, device, int(starts[0]), ends)
    ends = np.maximum.accumulate(np.maximum(starts, ends))
    np.maximum(starts[1:], ends[:-1], out=starts[1:])
    return Intervals(starts, ends)


def _on_device(trace: KinetoTrace, device: DeviceWork, start: int, ends: Ints) -> tuple[int, Ints]:
    """The first step's start and each step's end, where the GPU lags behind the host.

    A step lasts until its kernels have run. Its other work, such as a receive that is posted
    early, prolongs it only until the next step computes.
    """
    # Work of no whole step has position -1, and so goes to the extra slot at the end.
    done, computed = np.append(ends, 0), np.append(ends, 0)
    begun = np.full(len(done), _NEVER)
    of_step = np.where(among(device.rows, trace.launched_before_window), -1, device.step)
    kernels, step = device.rows[device.computes], of_step[device.computes]
    np.maximum.at(done, of_step, trace.end(device.rows))
    np.maximum.at(computed, step, trace.end(kernels))
    np.minimum.at(begun, step, trace.ts[kernels])
    begun[-1] = _NEVER
    ends = np.maximum(computed[:-1], np.minimum(done[:-1], begun[1:]))
    # The first step is not charged for a backlog from before the window.
    earlier = device.rows[of_step < 0]
    earlier = earlier[trace.ts[earlier] < min(begun[0], ends[0])]
    return max(start, int(min(trace.end(earlier).max(initial=start), begun[0], ends[0]))), ends


def _layers(
    host: HostWork, subject: str, device: DeviceWork | None, communication: NamedSpans | None
) -> list[tuple[str, Intervals]]:
    """What claims a moment, in order of precedence."""
    trace = host.trace

    def covered(*pairs: tuple[str, Ints]) -> list[tuple[str, Intervals]]:
        return [(part, Intervals.of_rows(trace, rows)) for part, rows in pairs if len(rows)]

    saving, saving_elsewhere = host.split(host_work.CHECKPOINTING)
    loading, loading_elsewhere = host.split(host_work.LOADING)
    compiling = host.rows(host_work.COMPILING)
    activities = covered(("checkpointing", saving), ("compiling", compiling), ("loading", loading))
    # A thread in the background explains only the time in which nothing else is recorded.
    rest = covered(
        ("operators", host.operators),
        ("checkpointing", saving_elsewhere),
        ("loading", loading_elsewhere),
    )
    exposed = [("communication", Intervals.union_of(*communication[:2]))] if communication else []
    if device:
        copies = covered(("copies", trace.sane(trace.with_role("copy"))))
        busy = [("compute", device.computing), *exposed, *copies]
        return [*busy, *_waiting(trace, busy), *activities, *rest]
    if subject == "host":
        return [*activities, *exposed, *_waiting(trace, []), *rest]
    return [*activities, ("compute", host.computing), *exposed, *rest]


def _waiting(trace: KinetoTrace, busy: list[tuple[str, Intervals]]) -> list[tuple[str, Intervals]]:
    """When the host waits for a GPU that shows no work.

    The GPU then runs another process's work, or some that was launched before the window.
    """
    calls = trace.sane(trace.runtime_calls(devices.table().may_wait))
    waits = Intervals.of_rows(trace, calls[trace.dur[calls] >= _LEAST_WAIT_NS])
    for _, work in busy:
        is_long = waits.ends - waits.starts - work.within(*waits) >= _LEAST_WAIT_NS
        if not is_long.any():
            return []
        waits = Intervals(waits.starts[is_long], waits.ends[is_long]) - work
    is_long = waits.ends - waits.starts >= _LEAST_WAIT_NS
    return [("waiting", Intervals(waits.starts[is_long], waits.ends[is_long]))]


@functools.cache
def _part_by_layers(parts: tuple[str, ...]) -> Any:
    """The part for each set of layers, given as bits. The lowest bit is that of the steps."""
    table = np.full(2 << len(parts), _PART_NUMBERS["unrecorded"], np.int8)
    for layer, part in reversed(list(enumerate(parts, 1))):
        table[np.arange(len(table)) & (1 << layer) > 0] = _PART_NUMBERS[part]
    table[::2] = _NO_PART
    return table


@functools.cache
def _is_among(parts: tuple[str, ...]) -> Mask:
    """By a part's number, whether it is one of these."""
    return np.array([part in parts for part in (*PARTS, None)])


class _Timeline:
    """The steps, cut at every edge of every layer into pieces that are of one part each."""

    def __init__(self, steps: Intervals, layers: list[tuple[str, Intervals]]) -> None:
        self.steps, self._origin = steps, steps.starts[0]
        spans = [steps, *(intervals for _, intervals in layers)]
        table = _part_by_layers(tuple(part for part, _ in layers))
        sizes = [2 * len(intervals.starts) for intervals in spans]
        edges = np.concatenate([times for intervals in spans for times in intervals])
        # An edge's lowest bits carry its layer through a sort in place, which saves memory.
        edges -= self._origin
        np.minimum(np.maximum(edges, 0, out=edges), _LONGEST, out=edges)
        edges <<= _LAYER_BITS
        edges |= np.arange(len(spans), dtype=np.int8).repeat(sizes)
        edges.sort()
        toggles = np.uint16(1) << (edges.astype(np.uint16) & (2**_LAYER_BITS - 1))
        edges >>= _LAYER_BITS
        # Between edges at one time lies a piece of any part, and of no length.
        self._part = table[np.bitwise_xor.accumulate(toggles, out=toggles)[:-1]]
        #: Counted from the first step's start, times are small enough for floats to be exact.
        self._edges = edges.view(np.float64)
        for floats, integers in zip(blocks(self._edges), blocks(edges), strict=True):
            floats[:] = integers

    def parts(self) -> dict[str, list[float]]:
        """The microseconds of each part in each step."""
        later_starts, width = self.steps.starts[1:] - self._origin, _NO_PART + 1
        cells = np.zeros(len(self.steps.starts) * width)
        pieces = (blocks(column) for column in (self._edges[:-1], self._edges[1:], self._part))
        for starts, ends, part in zip(*pieces, strict=True):
            cell = later_starts.searchsorted(starts, side="right") * width + part
            cells += np.bincount(cell, ends - starts, len(cells))
        table = (cells.reshape(-1, width).T / 1000).tolist()
        return {part: us for part, us in zip(PARTS, table, strict=False) if any(us)}

    def meter(self, parts: tuple[str, ...]) -> Callable[[Ints, Ints], Floats | Ints]:
        """A function that tells, for each of some spans, how much of it is of these parts.

        With no parts, that is how much of it lies in a step, which is quicker to tell.
        """
        if not parts:
            return self.steps.within
        origin, edges = self._origin, self._edges
        passed = np.zeros(len(edges))
        np.subtract(edges[1:], edges[:-1], out=passed[1:], where=_is_among(parts)[self._part])
        passed.cumsum(out=passed)
        return lambda starts, ends: (
            np.interp(ends - origin, edges, passed) - np.interp(starts - origin, edges, passed)
        )


class _Names:
    """Makes the tables of a breakdown: the largest names, and their mean over the steps."""

    def __init__(self, trace: KinetoTrace, line: _Timeline) -> None:
        self._trace, self._line = trace, line
        self._steps = len(line.steps.starts)

    def of_rows(self, rows: Ints, *parts: str) -> dict[str, float]:
        trace, names = self._trace, self._trace.labels.names
        spans = (NamedSpans(trace.ts[b], trace.end(b), trace.label[b], names) for b in blocks(rows))
        return self.of_spans(spans, *parts) if len(rows) else {}

    def of_spans(self, pieces: Iterable[NamedSpans], *parts: str) -> dict[str, float]:
        """By the time that they share with these parts. All pieces have one list of names."""
        within = self._line.meter(parts)
        totals = np.zeros(1)
        names: Sequence[str] = ()
        for starts, ends, name, names in pieces:
            totals = totals + np.bincount(
                name, within(starts, np.maximum(starts, ends)), len(names)
            )
        least = _NOTABLE_SHARE * totals.sum()
        largest = _largest(totals, names)
        return {name: round(ns / self._steps / 1000, 1) for name, ns in largest if ns >= least}

    def counted(self, rows: Ints) -> dict[str, float]:
        largest = _largest(np.bincount(self._trace.label[rows]), self._trace.labels.names)
        return {name: round(count / self._steps, 3) for name, count in largest}


def _largest(totals: Floats | Ints, names: Sequence[str]) -> list[tuple[str, float]]:
    positions = totals.nonzero()[0]
    if len(positions) > _LABELS_MERGED:
        positions = positions[totals[positions].argsort(kind="stable")[-_LABELS_MERGED:]]
    merged: dict[str, float] = defaultdict(float)
    for position, total in zip(positions.tolist(), totals[positions].tolist(), strict=True):
        merged[_tidy(names[position])] += total
    return sorted(merged.items(), key=lambda item: (-item[1], item[0]))[:NAMES_KEPT]


@functools.lru_cache(maxsize=4096)
def _tidy(name: str) -> str:
    if _TORCH_LOADER.match(name):
        return DATA_LOADER
    return shorten(printable(_NOISE.sub("", name)), _NAME_WIDTH)


def _innermost(trace: KinetoTrace, rows: Ints) -> NamedSpans:
    """Cuts one thread's events into pieces, each named for the innermost event that is open."""
    if len(rows) > _SAMPLES:
        starts, ends, rows = _sampled(trace, rows)
    else:
        rows = rows[trace.dur[rows] > 0]
        starts, ends = trace.ts[rows], trace.end(rows)
    if not np.count_nonzero(starts[1:] < ends[:-1]):
        return NamedSpans(starts, ends, trace.label[rows], trace.labels.names)
    outer_first = np.lexsort((-trace.dur[rows], trace.ts[rows]))
    edges = np.concatenate((ends, starts[outer_first]))
    order = edges.argsort(kind="stable")
    edges, opens = edges[order], order >= len(rows)
    depth = np.where(opens, 1, -1).cumsum()
    # The piece after an edge belongs to the event that last opened at the same depth.
    by_depth = depth.argsort(kind="stable")[np.count_nonzero(depth == 0) :]
    opener = by_depth[np.maximum.accumulate(np.arange(len(by_depth)) * opens[by_depth])]
    label = trace.label[rows[outer_first[order[opener] - len(rows)]]]
    return NamedSpans(edges[by_depth], edges[by_depth + 1], label, trace.labels.names)


def _sampled(trace: KinetoTrace, rows: Ints) -> tuple[Ints, Ints, Ints]:
    """The rows that cover one of some evenly spaced moments, with times rounded to those."""
    file = trace.summary
    spacing = ((file.end or 0) - (file.start or 0)) // _SAMPLES | 1
    rows = np.concatenate(
        [b[trace.ts[b] // spacing < trace.end(b) // spacing] for b in blocks(rows)]
    )
    return trace.ts[rows] // spacing * spacing, trace.end(rows) // spacing * spacing, rows
