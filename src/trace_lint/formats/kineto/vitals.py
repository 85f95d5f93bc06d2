"""Measures a Kineto trace's vitals, and says why where the capture cannot support one."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import cast

from trace_lint.formats import traffic
from trace_lint.formats.kineto.breakdown import DeviceWork, NamedSpans, break_down
from trace_lint.formats.kineto.host_work import COMPILING, HostWork
from trace_lint.formats.kineto.memory import measure_peaks
from trace_lint.model.kineto import KinetoTrace
from trace_lint.model.vitals import Vitals, Workload
from trace_lint.text import plural, printable
from trace_lint.toolkit import devices, operations
from trace_lint.toolkit.arrays import Ints, Mask, among, is_ascending, lookup, np
from trace_lint.toolkit.intervals import Intervals

#: With more than this share of its kernels missing, a total would mislead.
_MISSING_SHARE = 0.05
#: So many operators' names tell one job from another.
_OPERATORS_KEPT = 64
_OF_COMMUNICATION = ("comm_us", "exposed_comm_us", "exposed_comm_pct", "overlap_pct")
_NO_ALLOCATIONS = "it is recorded only with `profile_memory=True`"
_MERGED = "the file holds several processes"


def measure(trace: KinetoTrace) -> Vitals:
    meter = _Meter(trace)
    meter.steps()
    meter.busy()
    meter.communication()
    meter.syncs()
    meter.memory()
    meter.breakdown()
    return meter.vitals


def _calls_by_name(trace: KinetoTrace, rows: Ints) -> Counter[str]:
    calls: Counter[str] = Counter()
    counts = trace.label_counts(rows)
    for label in counts.nonzero()[0].tolist():
        if not operations.call_role(name := trace.labels.names[label]):
            calls[name] += int(counts[label])
    return calls


def workload(trace: KinetoTrace, vitals: Vitals) -> Workload:
    rows = trace.with_role("op")
    calls = _calls_by_name(trace, rows)
    total = calls.total()
    if vitals.breakdown and "compiling" in vitals.breakdown.parts:
        # The compiler's own operators would make a job that starts to recompile look like another.
        compiling = Intervals.of_rows(trace, HostWork(trace).rows(COMPILING))
        starts = trace.ts[rows]
        calls = _calls_by_name(trace, rows[compiling.within(starts, starts + 1) == 0])
    frequent = sorted(calls, key=lambda name: (-calls[name], name))[:_OPERATORS_KEPT]
    return Workload(
        libraries=sorted(map(printable, filter(None, trace.summary.calls.tally("backend")))),
        operators=sorted(map(printable, frequent)),
        operator_calls=total,
    )


def _microseconds(nanoseconds: float) -> float:
    return round(float(nanoseconds) / 1000, 3)


def _percent(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 2) if whole else None


def _narrow(positions: Ints) -> Ints:
    """In 32 bits, which halves the memory of a column that is kept."""
    return cast("Ints", positions.astype(np.int32))


def _new_parts(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """The part of each span that none before it covers, so that the parts add up to the union."""
    if not is_ascending(starts):
        order = starts.argsort(kind="stable")
        new_starts, new_ends = np.empty_like(starts), np.empty_like(ends)
        new_starts[order], new_ends[order] = _new_parts(starts[order], ends[order])
        return new_starts, new_ends
    new_starts, covered = starts.copy(), np.maximum.accumulate(np.maximum(starts, ends))
    np.maximum(starts[1:], covered[:-1], out=new_starts[1:])
    return new_starts, covered


class _Meter:
    """Fills in one trace's vitals."""

    def __init__(self, trace: KinetoTrace) -> None:
        self.trace, self.file = trace, trace.summary
        self.vitals = traffic.counted(self.file)
        self._numbers = np.array(self.vitals.by_step.step, dtype=np.int64)
        self._work = trace.sane(trace.with_role("kernel", "copy", "device"))
        self._host = HostWork(trace)
        #: When each collective held the rank up, with no moment counted twice.
        self._waits: NamedSpans | None = None
        self._syncs = self._work[:0]
        self._unusable = _MERGED if trace.is_merged else None
        if trace.is_merged:
            self._omit(_MERGED, "collectives", "bytes")

    def _omit(self, why: str, *figures: str) -> None:
        for figure in figures:
            self.vitals.absent[figure] = why
            setattr(self.vitals, figure, None)
            if hasattr(self.vitals.by_step, figure):
                setattr(self.vitals.by_step, figure, None)

    def _per_step(self, steps: Ints, weights: Ints | None = None) -> list[float]:
        """Totals by the step's position. Whatever is of no whole step has -1, and is left out."""
        totals = np.bincount(steps + 1, weights, len(self._numbers) + 1)
        listed: list[float] = totals[1:].tolist()
        return listed

    def _times(self, steps: Ints, lengths: Ints) -> tuple[float, list[float] | None]:
        by_step = list(map(_microseconds, self._per_step(steps, lengths)))
        return _microseconds(lengths.sum(dtype=np.float64)), by_step or None

    def steps(self) -> None:
        file, vitals = self.file, self.vitals
        if file.start is None or file.end is None:
            self._omit("nothing was recorded", "window_us")
        else:
            vitals.window_us = _microseconds(file.end - file.start)
        traffic.time_steps(file, vitals)

    @cached_property
    def _why_no_device_time(self) -> str | None:
        if not len(self._work):
            return "no GPU activity was recorded"
        lost, launched = len(self.trace.lost_launches), len(self.trace.kernel_launches)
        if lost > _MISSING_SHARE * launched:
            return f"{lost:,} of {launched:,} launches have no kernel"
        if false := len(self.trace.false_ends.rows):
            return f"{plural(false, 'GPU event has', 'GPU events have')} a false end"
        recorded = len(self.trace.with_role("kernel", "copy", "device"))
        untimed = recorded - int((self.trace.dur[self._work] >= 0).sum())
        if untimed > _MISSING_SHARE * recorded:
            return f"{untimed:,} of {recorded:,} GPU events have an impossible time"
        return None

    @cached_property
    def _work_steps(self) -> Ints:
        """For each kernel and copy, the position of its step among the whole steps, or -1."""
        return _narrow(lookup(self._numbers, self.trace.step_of(self._work)))

    @cached_property
    def _comm_kernel(self) -> Ints:
        """For each kernel and copy, its row among the file's communication kernels, or -1."""
        return _narrow(lookup(self.file.kernels.numbers("record"), self.trace.index[self._work]))

    @cached_property
    def _device(self) -> DeviceWork:
        trace, work = self.trace, self._work
        computes = (self._comm_kernel < 0) & ~among(work, trace.with_role("copy"))
        return DeviceWork(
            work, self._work_steps, computes, Intervals.of_rows(trace, work[computes])
        )

    def busy(self) -> None:
        if why := self._unusable or self._why_no_device_time:
            self._omit(why, "gpu_busy_us")
            return
        starts, ends = _new_parts(self.trace.ts[self._work], self.trace.end(self._work))
        is_backlog = among(self._work, self.trace.launched_before_window)
        times = self._times(np.where(is_backlog, -1, self._work_steps), ends - starts)
        self.vitals.gpu_busy_us, self.vitals.by_step.gpu_busy_us = times

    @cached_property
    def _why_kernels_lack(self) -> str | None:
        """Why a GPU's records cannot tell when it communicated and when it idled."""
        file = self.file
        if file.uses_gpu and self._why_no_device_time:
            return self._why_no_device_time
        silent = file.calls_without_kernel
        lost = int((silent.expects_kernel & silent.unexcused).sum()) if file.world_size != 1 else 0
        if lost > _MISSING_SHARE * (lost + len(file.kernels)):
            return f"{lost:,} of {len(file.calls):,} collectives have no kernel"
        return None

    def _why_no_communication_time(self, threaded: Mask) -> str | None:
        file = self.file
        if self._why_kernels_lack:
            return self._why_kernels_lack
        if file.kernels or threaded.any():
            return None
        if file.world_size != 1 and not file.calls.moves_nothing.all():
            return "the trace does not show when its collectives ran"
        if (file.world_size or 1) > 1 and not file.calls:
            return "no collective was recognised"
        return self.vitals.absent.get("collectives")

    def communication(self) -> None:
        trace, calls, vitals = self.trace, self.file.calls, self.vitals
        threaded = calls.mask("backend", devices.table().runs_on_threads)
        threaded &= calls.numbers("wait_dur") > 0
        if why := self._unusable or self._why_no_communication_time(threaded):
            self._omit(why, *_OF_COMMUNICATION)
            return
        communicates = self._comm_kernel >= 0
        rows, steps = self._work[communicates], self._work_steps[communicates]
        starts, lengths = trace.ts[rows], trace.dur[rows]
        vitals.on_threads = not len(rows) and bool(threaded.any())
        if vitals.on_threads:
            starts, lengths = (column[threaded] for column in calls.host_waits)
            steps = lookup(self._numbers, calls.numbers("step")[threaded])
            names, op = calls.coded("op")
            op = op[threaded]
        else:
            names, op = self.file.kernels.coded("op")
            op = op[self._comm_kernel[communicates]]
        spans = NamedSpans(starts, starts + lengths, op, names)
        starts, ends = _new_parts(spans.starts, spans.ends)
        computing = self._device.computing if self.file.uses_gpu else self._host.computing
        hidden = computing.within(starts, ends)
        bare = ends - starts - hidden
        if vitals.on_threads and any(name in operations.P2P for name in names):
            starts, ends = _new_parts(self._held_up_since(spans), spans.ends)
            bare = ends - starts - computing.within(starts, ends)
        self._waits = NamedSpans(starts, ends, op, names) if len(starts) else None
        vitals.comm_us, vitals.by_step.comm_us = self._times(steps, bare + hidden)
        exposed = self._times(steps, bare)
        vitals.exposed_comm_us, vitals.by_step.exposed_comm_us = exposed
        self._shares(vitals.comm_us, vitals.exposed_comm_us)

    def _held_up_since(self, spans: NamedSpans) -> Ints:
        """The label of an `isend` is open until it is waited for, while its thread goes on."""
        starts, ends, op, names = spans
        is_message = np.array([name in operations.P2P for name in names])[op]
        return np.where(is_message, self._host.still_since(starts, ends), starts)

    def _shares(self, comm: float, exposed: float) -> None:
        vitals, by_step = self.vitals, self.vitals.by_step
        span = sum(by_step.step_us or [vitals.window_us or 0])
        vitals.exposed_comm_pct = _percent(sum(vitals.series("exposed_comm_us")), span)
        if vitals.exposed_comm_pct is None:
            self._omit("the steps take no time", "exposed_comm_pct")
        vitals.overlap_pct = _percent(comm - exposed, comm)
        pairs = zip(by_step.comm_us or [], by_step.exposed_comm_us or [], strict=True)
        by_step.overlap_pct = [_percent(whole - bare, whole) for whole, bare in pairs] or None
        if vitals.overlap_pct is None:
            self._omit("no time went on communication", "overlap_pct")

    def syncs(self) -> None:
        trace, known = self.trace, devices.table()
        tests = known.is_device_sync, known.is_stream_sync, known.is_event_sync
        rows = trace.runtime_calls(lambda name: any(test(name) for test in tests))
        why = self._unusable
        if not self.file.runtime_events:
            why = why or "no calls to a GPU's runtime were recorded"
        elif not len(rows) and not len(trace.kernel_launches):
            why = why or "no launch or synchronisation was recognised among the runtime's calls"
        if why:
            self._omit(why, "host_syncs")
            return
        self.vitals.host_syncs = len(rows)
        steps = lookup(self._numbers, self.file.step_at(trace.ts[rows]))
        self.vitals.by_step.host_syncs = list(map(int, self._per_step(steps))) or None
        self._syncs = rows[steps >= 0] if self.file.steps else rows

    def memory(self) -> None:
        if self._unusable or not len(self.trace.allocations.ts):
            self._omit(self._unusable or _NO_ALLOCATIONS, "peak_memory")
        else:
            measure_peaks(self.trace, self.vitals)

    def breakdown(self) -> None:
        if not self._unusable:
            launched = len(self.trace.kernel_launches)
            stop_early = self.file.lost_other_work > _MISSING_SHARE * launched
            is_whole = self.file.uses_gpu and not self._why_kernels_lack and not stop_early
            device = self._device if is_whole else None
            self.vitals.breakdown = break_down(self._host, device, self._waits, self._syncs)
        if not self.vitals.breakdown:
            why = "the steps have impossible times" if self.file.steps else "nothing was recorded"
            self._omit(self._unusable or why, "breakdown")
