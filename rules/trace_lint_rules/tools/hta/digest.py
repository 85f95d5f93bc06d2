"""A Kineto trace as HTA will see it, tallied in the worker with and without its last step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec

from trace_lint import KinetoTrace, Label, digest
from trace_lint.model.arrays import Ints, Mask, among, busy_time, distinct, lookup, np, tally
from trace_lint.model.names import is_comm_kernel, step_number
from trace_lint_rules.tools.hta import facts

_NO_CUT = 2**62


class Classes(msgspec.Struct):
    """One version's view of the GPU events. Times are nanoseconds."""

    classified: int = 0
    communication: int = 0
    #: By "what it is>what HTA takes it for": the time, and an example.
    confused: dict[str, tuple[int, str]] = {}
    has_bandwidth: bool = False
    queued: int = 0
    queue_balanced: bool = True


class View(msgspec.Struct):
    events: int = 0
    steps: list[int] = []
    gpu_events: int = 0
    gpu_time: int = 0
    span: int = 0
    #: What distorts the times.
    rounding_loss: int = 0
    doubled_time: int = 0
    false_busy: int = 0
    false_busy_by: str = ""
    outliers: int = 0
    classes: dict[str, Classes] = {}
    idle_events: int = 0
    idle_gap: bool = False
    launch_rows: int = 0
    launches_uncorrelated: bool = False
    launches_omitted: int = 0
    omitted_launch: str = ""
    aten_launches: int = 0
    aten_one_each: bool = True
    foreign_launch_category: str = ""
    kernel_first: bool = False
    counters: int = 0
    counter_launches: int = 0
    gpu_annotations: int = 0
    #: Straggler candidates (stream, step, name, microseconds) and their window, in microseconds.
    candidates: list[tuple[int, int, str, int]] = []
    step_window: tuple[int, int] | None = None


class HtaTrace(msgspec.Struct):
    """``trimmed`` maps a version to an index into ``views``, as ``whole`` is one."""

    views: list[View]
    whole: int | None
    trimmed: dict[str, int]
    step_names: list[str]
    loadable: int
    device_events: int
    with_stream: int
    with_launch: int
    #: Whether pandas 3 refuses an event index in a column sized for the correlation ids.
    index_overflows: bool


def stream_of(label: Label) -> int:
    try:
        return max(-1, min(int(-1 if label.stream is None else label.stream), 2**31 - 1))
    except ValueError:
        return -1


def is_loaded(label: Label) -> bool:
    return label.cat not in ("", "Trace")


class Table:
    """The rows that HTA loads, split as it splits them. Its times are whole microseconds."""

    def __init__(self, trace: KinetoTrace) -> None:
        self.trace = trace
        self.streams = trace.per_label(stream_of, np.int32)
        loaded = trace.mask(is_loaded)
        on_stream = loaded & (self.streams >= 0)[trace.label]
        correlated = trace.correlation >= 0
        gpu_side = (on_stream & correlated) | (
            loaded & trace.mask(lambda e: e.name in facts.SYNC_NAMES)
        )
        self.cpu_side = loaded & ~gpu_side
        self.gpu = np.flatnonzero(on_stream)
        self.follows_launch = gpu_side[self.gpu]
        self.calls = np.flatnonzero(self.cpu_side & correlated)
        found = lookup(trace.correlation[self.calls], trace.correlation[self.gpu])
        #: For each GPU row, its call's row or -1.
        self.launch = np.where(self.follows_launch, np.append(self.calls, -1)[found], -1)

    def start(self, rows: Any) -> Ints:
        starts: Ints = -(-self.trace.ts[rows] // 1000)
        return starts

    def end(self, rows: Any) -> Ints:
        return self.trace.end(rows) // 1000

    def test(self, rows: Ints, test: Callable[[Label], Any]) -> Mask:
        passing: Mask = self.trace.per_label(lambda e: bool(test(e)))[self.trace.label[rows]]
        return passing

    def cut(self, is_step: Callable[[str], Any]) -> int:
        """Trimming keeps the host events that start no later than this many nanoseconds."""
        markers = self.trace.rows(lambda e: is_step(e.name))
        markers = markers[self.cpu_side[markers]]
        return (int(self.start(markers).max()) - 1) * 1000 if len(markers) else -_NO_CUT

    def index_overflows(self) -> bool:
        trace, linked = self.trace, self.launch >= 0
        rows = np.concatenate((self.gpu[linked], self.launch[linked]))
        highest = int(trace.correlation.max(initial=0)), int(trace.index[rows].max(initial=0))
        return any(highest[0] <= limit < highest[1] for limit in (127, 32_767))


@digest()
def hta_trace(trace: KinetoTrace) -> HtaTrace:
    table = Table(trace)
    names = sorted({e.name for e in trace.labels if is_loaded(e) and "ProfilerStep" in e.name})
    on_mtia = any(label.cat == "mtia_ccp_events" for label in trace.labels)
    cuts = {
        v.name: _NO_CUT if on_mtia and v.keeps_mtia_steps else table.cut(v.step.match)
        for v in facts.VERSIONS.values()
    }
    # With two step names of its own, a trace is trimmed whatever else the folder holds.
    always = all(sum(bool(v.step.match(n)) for n in names) > 1 for v in facts.VERSIONS.values())
    ordered = sorted({*cuts.values(), *([] if always else [_NO_CUT])})
    device, launch = trace.launches
    return HtaTrace(
        views=[_Tally(table, cut).view for cut in ordered],
        whole=None if always else ordered.index(_NO_CUT),
        trimmed={version: ordered.index(cut) for version, cut in cuts.items()},
        step_names=names[:2] + [name for name in names[2:] if step_number(name) is None][:2],
        loadable=int(table.cpu_side.sum()) + len(table.gpu),
        device_events=len(device),
        with_stream=int((table.streams[trace.label[device]] >= 0).sum()),
        with_launch=int((launch >= 0).sum()),
        index_overflows=table.index_overflows(),
    )


class _Tally:
    def __init__(self, table: Table, cut: int) -> None:
        self.table, self.trace, self.cut = table, table.trace, cut
        trace, gpu = table.trace, table.gpu
        self.calls = table.calls[trace.ts[table.calls] <= cut]
        copies = np.ones(len(gpu), dtype=np.int64)
        if cut != _NO_CUT:
            through_launch = tally(trace.correlation[self.calls], trace.correlation[gpu])
            copies = np.where(table.follows_launch, through_launch, trace.ts[gpu] <= cut)
        kept = copies > 0
        self.gpu, self.copies, self.launch = gpu[kept], copies[kept], table.launch[kept]
        #: For each call, how many GPU rows have its correlation id.
        self.answers = tally(
            np.repeat(trace.correlation[self.gpu], self.copies), trace.correlation[self.calls]
        )

        self.view = view = View(gpu_events=len(self.gpu))
        view.events = int((table.cpu_side & (trace.ts <= cut)).sum()) + len(self.gpu)
        self.markers = self._host(lambda e: step_number(e.name) is not None)
        view.steps = sorted(
            {step_number(trace.label_of(row).name) or 0 for row in self.markers.tolist()}
        )
        view.gpu_annotations = len(self._host(lambda e: e.cat == "gpu_user_annotation"))
        view.counters = len(self._host(lambda e: e.cat == "cuda_profiler_range"))
        view.counter_launches = int(
            table.test(self.calls, lambda e: e.name.startswith("cudaLaunchKernel")).sum()
        )
        view.classes = {v.name: self._classes(v) for v in facts.VERSIONS.values()}
        self._aten()
        if len(self.gpu):
            self._times()
            self._idle()
            self._launches()
            self._stragglers()

    def _host(self, test: Callable[[Label], Any]) -> Ints:
        rows = self.trace.rows(test)
        kept: Mask = self.table.cpu_side[rows] & (self.trace.ts[rows] <= self.cut)
        return rows[kept]

    def _times(self) -> None:
        table, trace, view, gpu = self.table, self.trace, self.view, self.gpu
        real = table.test(gpu, lambda e: e.role in ("kernel", "copy", "device"))
        rows = gpu[real]
        view.gpu_time = int(trace.dur[rows].sum())
        view.rounding_loss = view.gpu_time - 1000 * int((table.end(rows) - table.start(rows)).sum())
        view.doubled_time = int((trace.dur[rows] * (self.copies[real] - 1)).sum())
        view.outliers = len(gpu) - len(trace.sane(gpu))
        view.span = int(trace.end(gpu).max()) - int(trace.ts[gpu].min())
        if not real.all():
            view.false_busy = busy_time(trace.ts[gpu], trace.end(gpu)) - busy_time(
                trace.ts[rows], trace.end(rows)
            )
            view.false_busy_by = trace.label_of(gpu[~real][trace.dur[gpu[~real]].argmax()]).cat

    def _classes(self, version: facts.Version) -> Classes:
        trace, gpu, classes = self.trace, self.gpu, Classes()
        labels = trace.label[gpu]
        counts, times = np.bincount(labels), np.bincount(labels, weights=trace.dur[gpu])
        collectives = {kernel.name for kernel in trace.summary.kernels}
        memory = []
        for number in np.flatnonzero(counts).tolist():
            label = trace.labels[number]
            taken = version.classify(label.name)
            classes.classified += int(counts[number]) * (taken != "other")
            classes.communication += int(counts[number]) * (taken == "communication")
            memory += [number] * (taken == "memory")
            truth = (
                "communication"
                if label.name in collectives or is_comm_kernel(label.name)
                else "compute"
            )
            if label.role == "kernel" and taken not in (truth, "memory"):
                time, example = classes.confused.get(f"{truth}>{taken}", (0, label.name[:200]))
                classes.confused[f"{truth}>{taken}"] = time + int(times[number]), example
        classes.has_bandwidth = bool(
            among(gpu[among(labels, np.array(memory))], trace.bandwidth_rows).any()
        )

        # A call counts as linked unless its GPU event is the very first of the file.
        linked = self.gpu[trace.index[self.gpu] > 0]
        known = self.table.test(self.calls, lambda e: e.name in version.queue_launches)
        known &= lookup(trace.correlation[linked], trace.correlation[self.calls]) >= 0
        queued = lookup(trace.correlation[self.calls[known]], trace.correlation[gpu]) >= 0
        classes.queued = int(known.sum())
        classes.queue_balanced = int(self.answers[known].sum()) == int(self.copies[queued].sum())
        return classes

    def _idle(self) -> None:
        table = self.table
        counted = table.test(self.gpu, lambda e: e.cat in facts.IDLE_CATEGORIES)
        rows = np.repeat(self.gpu[counted], self.copies[counted])
        streams = table.streams[self.trace.label[rows]]
        self.view.idle_events = len(rows)
        for stream in distinct(streams):
            own = rows[streams == stream]
            own = own[np.argsort(table.start(own), kind="stable")]
            if (table.start(own[1:]) - table.end(own[:-1])).sum() != 0:
                self.view.idle_gap = True
                return

    def _launches(self) -> None:
        table, trace, view = self.table, self.trace, self.view
        known = self._host(lambda e: e.name in facts.STATS_LAUNCHES)
        counted = lookup(trace.correlation[known], trace.correlation[self.gpu]) >= 0
        view.launch_rows = int(counted.sum())
        view.launches_uncorrelated = bool((trace.correlation[self.gpu[counted]] < 0).any())
        work = (self.launch >= 0) & table.test(
            self.gpu, lambda e: e.role in ("kernel", "copy", "device")
        )
        omitted = self.launch[work & ~counted]
        view.launches_omitted = len(omitted)
        if len(omitted):
            view.omitted_launch = trace.labels[
                int(np.bincount(trace.label[omitted]).argmax())
            ].name[:200]
        foreign = self.launch[work][
            table.test(self.launch[work], lambda e: e.cat not in facts.PATH_LAUNCH_CATEGORIES)
        ]
        view.foreign_launch_category = trace.label_of(foreign[0]).cat[:200] if len(foreign) else ""
        view.kernel_first = bool((trace.index[self.gpu[work]] == 0).any())

    def _aten(self) -> None:
        table, view = self.table, self.view
        launches = self._host(lambda e: facts.ATEN_LAUNCH.match(e.name))
        operators = self._host(lambda e: e.name.startswith("aten::"))
        if not len(launches) or not len(operators):
            return
        operators = operators[np.argsort(self.trace.ts[operators], kind="stable")]
        before = np.searchsorted(table.start(operators), table.start(launches), side="right")
        reach = np.maximum.accumulate(table.end(operators))
        inside = launches[(before > 0) & (reach[before - 1] >= table.end(launches))]
        view.aten_launches = len(inside)
        view.aten_one_each = bool((tally(np.repeat(self.launch, self.copies), inside) == 1).all())

    def _stragglers(self) -> None:
        table, trace, view = self.table, self.trace, self.view
        if not len(self.markers):
            return
        streams = table.streams[trace.label[self.gpu]]
        tied = (self.launch >= 0) & (streams > 0)
        rows, launched = self.gpu[tied], table.start(self.launch[tied])
        order = np.argsort(launched, kind="stable")
        rows, launched = rows[order], launched[order]
        step = np.full(len(rows), -1)
        for marker in self.markers.tolist():
            first, last = launched.searchsorted([table.start(marker), table.end(marker)])
            step[first:last] = step_number(trace.label_of(marker).name) or 0
        window = np.concatenate((rows[step >= 0], self.markers))
        view.step_window = int(table.start(window).min()), int(table.end(window).max())
        chosen = (step > 0) & table.test(rows, lambda e: e.name.startswith(facts.STRAGGLER_PREFIX))
        longest: dict[tuple[int, int, str], int] = {}
        lengths = (table.end(rows[chosen]) - table.start(rows[chosen])).tolist()
        for row, number, length in zip(
            rows[chosen].tolist(), step[chosen].tolist(), lengths, strict=True
        ):
            label = trace.label_of(row)
            key = stream_of(label), number, label.name
            longest[key] = max(length, longest.get(key, 0))
        view.candidates = [(*key, length) for key, length in longest.items()]
