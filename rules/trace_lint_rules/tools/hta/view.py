"""The figures that decide each of HTA's analyses, measured on the rows that it keeps."""

from __future__ import annotations

from typing import NamedTuple

import msgspec

from trace_lint import Intervals, Label
from trace_lint.toolkit.arrays import (
    Ints,
    among,
    blocks,
    different_rows,
    distinct,
    np,
    rows_where,
    tally,
)
from trace_lint.toolkit.operations import is_comm_kernel, step_number
from trace_lint_rules.tools.by_version import measure_by_version
from trace_lint_rules.tools.hta import facts
from trace_lint_rules.tools.hta.gaps import Gaps, measure_gaps
from trace_lint_rules.tools.hta.path import Window, measure_windows
from trace_lint_rules.tools.hta.rounding import Rounding, measure_rounding
from trace_lint_rules.tools.hta.table import NO_CUT, Kept, stream_of

#: A name is kept only as an example, and a templated kernel's can run to kilobytes.
_EXAMPLE_WIDTH = 200


class Times(msgspec.Struct):
    """GPU time, and what distorts it, in nanoseconds."""

    work: int = 0
    span: int = 0
    doubled: int = 0
    #: Time that looks busy only through events that are not work, and their main category.
    false_busy: int = 0
    false_busy_by: str = ""
    #: The summed length of those that are no sync records either, and so pass for kernels.
    false_kernels: int = 0
    #: The number of events with an impossible time.
    outliers: int = 0


class Confusion(msgspec.Struct):
    """Kernels of one class that HTA takes for another."""

    truth: facts.KernelClass
    taken_for: facts.KernelClass
    example: str
    nanoseconds: int = 0


class Classes(msgspec.Struct):
    """How one version classifies the GPU events."""

    any_classified: bool
    any_communication: bool
    has_bandwidth: bool
    confusions: list[Confusion]


class Queue(msgspec.Struct):
    """The launches that one version counts into the queue, and whether as many come out."""

    launches: int
    balanced: bool
    #: The GPU events whose launch it does not know, and the commonest such launch.
    omitted: int
    commonest_omitted: str


class Idle(msgspec.Struct):
    events: int
    has_gap: bool


class LaunchCounts(msgspec.Struct):
    """The GPU events that the launch statistics count and omit."""

    counted: int = 0
    uncorrelated: bool = False
    #: The further calls with a counted event's id, each of which gets a row too.
    repeated: int = 0
    omitted: int = 0
    commonest_omitted: str = ""
    #: The category of a launch that the critical path does not take for one.
    foreign_category: str = ""


class Aten(msgspec.Struct):
    """The launches inside aten operators, and whether each has exactly one GPU event."""

    launches: int = 0
    one_each: bool = True


class Candidate(NamedTuple):
    """The longest run of a kernel on one stream in one step."""

    stream: int
    step: int
    name: str
    microseconds: int


class Stragglers(msgspec.Struct):
    candidates: list[Candidate]
    #: The microseconds between which the steps and their kernels lie.
    start: int
    end: int


class View(msgspec.Struct):
    events: int
    gpu_events: int
    steps: list[int]
    gpu_annotations: int
    counters: int
    counter_launches: int
    times: Times
    gaps: Gaps
    rounding: Rounding
    #: With rounding, and without.
    window: Window
    exact_window: Window
    #: Whether a thread of the host has a name in place of a number.
    named_thread: bool
    idle: Idle
    launches: LaunchCounts
    aten: Aten
    stragglers: Stragglers | None
    #: By the name of the version.
    classes: dict[str, Classes]
    queues: dict[str, Queue]


def measure(kept: Kept) -> View:
    table, trace = kept.table, kept.trace
    markers = kept.on_host(table.markers)
    steps = [step_number(trace.label_of(row).name) for row in markers.tolist()]
    markers = markers[[step is not None for step in steps]]
    counted_launches = table.test(kept.calls, lambda e: e.name.startswith("cudaLaunchKernel"))
    window, exact_window = measure_windows(kept)
    return View(
        events=int(np.count_nonzero(kept.is_host)) + len(kept.gpu),
        gpu_events=len(kept.gpu),
        steps=sorted({step for step in steps if step is not None}),
        gpu_annotations=_count_on_host(kept, "gpu_user_annotation"),
        counters=_count_on_host(kept, "cuda_profiler_range"),
        counter_launches=int(counted_launches.sum()),
        times=_times(kept),
        gaps=measure_gaps(kept),
        rounding=measure_rounding(kept),
        window=window,
        exact_window=exact_window,
        named_thread=len(kept.host(_is_on_named_thread)) > 0,
        idle=_idle(kept),
        launches=_launches(kept),
        aten=_aten(kept),
        stragglers=_stragglers(kept, markers),
        classes=_classes_by_version(kept),
        queues=_queues_by_version(kept),
    )


def _count_on_host(kept: Kept, category: str) -> int:
    is_present = category in [kind.cat for kind in kept.trace.labels.kinds]
    return len(kept.host(lambda label: label.cat == category)) if is_present else 0


def _is_on_named_thread(label: Label) -> bool:
    return isinstance(label.tid, str) and facts.is_in_call_stack(label)


def _times(kept: Kept) -> Times:
    trace, gpu = kept.trace, kept.gpu
    if not len(gpu):
        return Times()
    work, others = gpu[kept.is_work], gpu[~kept.is_work]
    times = Times(
        work=int(trace.dur[work].sum()),
        span=int(trace.end(gpu).max()) - int(trace.ts[gpu].min()),
        doubled=int((trace.dur[work] * (kept.copies[kept.is_work] - 1)).sum()),
        outliers=len(gpu) - len(trace.sane(gpu)),
    )
    if len(others):
        looks_busy = Intervals.of_rows(trace, gpu).total
        times.false_busy = looks_busy - Intervals.of_rows(trace, work).total
        times.false_busy_by = trace.label_of(others[trace.dur[others].argmax()]).cat
        on_host = kept.table.test(others, lambda e: e.role in facts.ROLES_WITHOUT_STREAM)
        times.false_kernels = int(trace.dur[others[on_host]].sum())
    return times


def _time_by_label(kept: Kept) -> dict[int, float]:
    labels = kept.trace.label[kept.gpu]
    used = np.bincount(labels).nonzero()[0]
    times = np.bincount(labels, weights=kept.trace.dur[kept.gpu])[used]
    return dict(zip(used.tolist(), times.tolist(), strict=True))


def _classes_by_version(kept: Kept) -> dict[str, Classes]:
    times, names = _time_by_label(kept), kept.trace.labels.names
    taken_for = {
        name: tuple([version.classify(names[number]) for number in times])
        for name, version in facts.VERSIONS.items()
    }
    return measure_by_version(taken_for, lambda classes: _classes(kept, times, classes))


def _classes(
    kept: Kept, times: dict[int, float], classes: tuple[facts.KernelClass, ...]
) -> Classes:
    trace, taken = kept.trace, dict(zip(times, classes, strict=True))
    collectives = set(trace.summary.kernels.tally("name"))
    confusions: dict[tuple[str, str], Confusion] = {}
    for number, taken_for in taken.items():
        label = trace.labels.at(number)
        communicates = label.name in collectives or is_comm_kernel(label.name)
        truth: facts.KernelClass = "communication" if communicates else "compute"
        if label.role == "kernel" and taken_for not in (truth, "memory"):
            first = Confusion(truth, taken_for, label.name[:_EXAMPLE_WIDTH])
            confusions.setdefault((truth, taken_for), first).nanoseconds += int(times[number])
    with_bandwidth = trace.label[trace.bandwidth_rows[among(trace.bandwidth_rows, kept.gpu)]]
    return Classes(
        any_classified=any(taken_for != "other" for taken_for in taken.values()),
        any_communication="communication" in taken.values(),
        has_bandwidth=any(taken[number] == "memory" for number in set(with_bandwidth.tolist())),
        confusions=list(confusions.values()),
    )


def _queues_by_version(kept: Kept) -> dict[str, Queue]:
    """The versions know different launches, but mostly the same ones of those in a trace."""
    names = kept.trace.labels.names
    known = {
        name: frozenset(version.queue_launches).intersection(names)
        for name, version in facts.VERSIONS.items()
    }
    return measure_by_version(known, lambda launches: _queue(kept, launches))


def _queue(kept: Kept, launches: frozenset[str]) -> Queue:
    # HTA links a call by its GPU event's index, and takes index 0 for no link.
    linked = kept.gpu_ids[kept.trace.index[kept.gpu] > 0]
    enters = kept.table.test(kept.calls, lambda e: e.name in launches)
    enters &= among(kept.call_ids, linked)
    leaves = among(kept.gpu_ids, kept.call_ids[enters])
    balanced = int(kept.answers[enters].sum()) == int(kept.copies[leaves].sum())
    omitted = kept.launch[kept.is_work & (kept.launch >= 0) & ~leaves]
    return Queue(int(enters.sum()), balanced, len(omitted), _commonest_name(kept, omitted))


def _commonest_name(kept: Kept, rows: Ints) -> str:
    if not len(rows):
        return ""
    label = int(np.bincount(kept.trace.label[rows]).argmax())
    return kept.trace.labels[label].name[:_EXAMPLE_WIDTH]


def _idle(kept: Kept) -> Idle:
    table = kept.table
    counted = table.test(kept.gpu, lambda e: e.cat in facts.IDLE_CATEGORIES)
    rows = np.repeat(kept.gpu[counted], kept.copies[counted])
    streams = table.stream(rows)

    def idle_time(on_stream: Ints) -> int:
        starts = table.start(on_stream)
        order = starts.argsort(kind="stable")
        return int((starts[order[1:]] - table.end(on_stream[order[:-1]])).sum())

    has_gap = any(idle_time(rows[streams == stream]) for stream in distinct(streams).tolist())
    return Idle(events=len(rows), has_gap=has_gap)


def _launches(kept: Kept) -> LaunchCounts:
    trace = kept.trace
    known = kept.on_host(kept.table.counted_launches)
    counted = among(kept.gpu_ids, trace.correlation[known])
    launched = kept.is_work & (kept.launch >= 0)
    omitted = kept.launch[launched & ~counted]
    calls_of_each = tally(kept.call_ids, kept.gpu_ids[counted])
    found = LaunchCounts(
        counted=int(counted.sum()),
        uncorrelated=bool((kept.gpu_ids[counted] == -1).any()),
        repeated=int((calls_of_each[calls_of_each > 1] - 1).sum()),
        omitted=len(omitted),
        commonest_omitted=_commonest_name(kept, omitted),
    )
    calls = kept.launch[launched]
    foreign = calls[kept.table.test(calls, lambda e: e.cat not in facts.PATH_LAUNCH_CATEGORIES)]
    if len(foreign):
        found.foreign_category = trace.label_of(foreign[0]).cat[:_EXAMPLE_WIDTH]
    return found


def _inside_operators(kept: Kept, launches: Ints) -> Ints:
    """The launches that lie inside an aten operator. ``launches`` must be sorted by start."""
    table, starts = kept.table, kept.table.start(launches)
    is_operator = kept.trace.mask_named(lambda name: name.startswith("aten::"))
    is_operator &= kept.is_host
    # For each launch, the latest end among the operators that start since the launch before.
    reach = np.full(len(launches) + 1, -NO_CUT)
    for operators in blocks(rows_where(is_operator)):
        np.maximum.at(reach, starts.searchsorted(table.start(operators)), table.end(operators))
    del starts, is_operator
    return launches[np.maximum.accumulate(reach, out=reach)[:-1] >= table.end(launches)]


def _aten(kept: Kept) -> Aten:
    if not len(launches := kept.on_host(kept.table.aten_launches)):
        return Aten()
    inside = _inside_operators(kept, kept.trace.by_start(launches))
    gpu_events = tally(kept.launch.repeat(kept.copies), inside)
    return Aten(launches=len(inside), one_each=bool((gpu_events == 1).all()))


def _stragglers(kept: Kept, markers: Ints) -> Stragglers | None:
    table, trace = kept.table, kept.trace
    if not len(markers) or not len(kept.gpu):
        return None
    tied = (kept.launch >= 0) & (table.stream(kept.gpu) > 0)
    rows = kept.gpu[tied][table.start(kept.launch[tied]).argsort(kind="stable")]
    step = trace.step_of(rows)
    chosen = (step > 0) & table.test(rows, lambda e: e.name.startswith(facts.STRAGGLER_PREFIX))
    window = np.concatenate((rows[step >= 0], markers))
    return Stragglers(
        candidates=_longest(kept, rows[chosen], step[chosen]),
        start=int(table.start(window).min()),
        end=int(table.end(window).max()),
    )


def _longest(kept: Kept, rows: Ints, steps: Ints) -> list[Candidate]:
    if not len(rows):
        return []
    firsts, kind = different_rows([kept.trace.label[rows], steps])
    lengths = np.zeros(len(firsts), dtype=np.int64)
    np.maximum.at(lengths, kind, kept.table.end(rows) - kept.table.start(rows))
    longest: dict[tuple[int, int, str], int] = {}
    for first, length in zip(firsts.tolist(), lengths.tolist(), strict=True):
        label = kept.trace.label_of(rows[first])
        key = stream_of(label), int(steps[first]), label.name
        longest[key] = max(length, longest.get(key, 0))
    return [Candidate(*key, length) for key, length in longest.items()]
