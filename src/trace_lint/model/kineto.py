"""A Kineto trace as columns, with one row for each slice (``"ph": "X"``)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from trace_lint.errors import unknown
from trace_lint.model.comm_args import CommArgs
from trace_lint.model.labels import Label, Labels
from trace_lint.model.trace import Trace
from trace_lint.toolkit import devices, operations
from trace_lint.toolkit.arrays import (
    Ints,
    Mask,
    among,
    blocks,
    blockwise,
    is_ascending,
    lookup,
    np,
    rows_where,
    take,
)

HOST_ROLES = ("op", "annotation", "python", "runtime")
DEVICE_ROLES = ("kernel", "copy", "device")

_SECOND = 10**9
#: Without a synchronisation, the last launches may still be queued when recording stops. Up to this
#: share of all launches may be, but at least a few, and no more than a launch queue holds.
_QUEUED_SHARE, _QUEUED_AT_LEAST, _QUEUED_AT_MOST = 0.05, 3, 1024
#: A start is impossible if its distance from the middle half of the events exceeds both this time
#: and this many times that half's length. No profiling window is so lopsided.
_FAR_AWAY, _FAR_AWAY_FACTOR = 3600 * _SECOND, 100
#: In a trace whose times were shifted to begin at zero, other events follow within this time.
_REBASED_WITHIN = _SECOND // 2
#: Quartiles are estimated from a sample of about this many times, which is exact enough.
_TIME_SAMPLE = 100_000
#: The rows of a role are cached up to this number. More take much memory, and are quick to find.
_MOST_ROWS_KEPT = 1_000_000
#: Later than any time in a trace, and small enough to add to one.
_NEVER = 2**62


class Launches(NamedTuple):
    """Kernels and copies (``device``) and, row for row, the call that launched each, or -1."""

    device: Ints
    launch: Ints


class FalseEnds(NamedTuple):
    """Kernels and copies and, row for row, what shows that each had ended sooner."""

    rows: Ints  #: their rows in the trace
    spanned: Ints  #: how many later ones of its stream start within it, if that is the evidence
    #: The nanoseconds by which it outlasts a synchronisation of its device, or 0.
    past_sync: Ints
    #: The nanoseconds by which it outlasts the host's window, if that is too long, or 0.
    past_window: Ints


class Allocations(NamedTuple):
    """The ``[memory]`` events: when each was, the bytes in use then, and whether on a device."""

    ts: Ints
    total: Ints
    on_device: Mask


@dataclass(eq=False, repr=False)
class KinetoTrace(Trace):
    """A Kineto trace as columns, with a row for each slice. Times are integer nanoseconds.
    An absent id is -1, and any other negative one has wrapped around. Ids have 32 bits where they
    fit.
    """

    labels: Labels  #: each distinct label, once
    label: Ints  #: each row's index into ``labels``
    index: Ints  #: the position in ``traceEvents``
    ts: Ints  #: the start
    dur: Ints  #: the duration
    correlation: Ints  #: what a launch and its kernel share
    external_id: Ints  #: what an operator and its launches share
    rf_id: Ints  #: the record function id, which the host ET has too
    #: The parsed ``args`` of communication events, by row.
    comm_args: CommArgs
    #: The rows that report a positive memory bandwidth.
    bandwidth_rows: Ints
    #: For each key that a selected rule or digest names in ``fields``: its values by row.
    fields: dict[str, dict[int, Any]]
    allocations: Allocations
    #: For the operators and labels of collectives, by row: the JSON text of their recorded
    #: shapes, types and values.
    operator_inputs: dict[int, tuple[bytes, bytes, bytes]] = field(default_factory=dict)
    #: The kernels and copies (``rows``) that cannot have lasted as long as is recorded, as later
    #: work of their stream, a synchronisation or the end of the host's window shows.
    false_ends: FalseEnds = field(init=False)
    _roles: dict[tuple[str, ...], Ints] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.label)

    def per_label(self, value: Callable[[Label], Any], dtype: Any = bool) -> Any:
        """An array to index with ``trace.label``."""
        return self.labels.each(value, dtype)

    def mask(self, test: Callable[[Label], Any]) -> Mask:
        """For each row, whether its label passes the test."""
        return blockwise(self.labels.each(test, bool).take, self.label)

    def mask_named(self, test: Callable[[str], Any]) -> Mask:
        """For each row, of any category, whether its name passes the test."""
        return blockwise(self.labels.named(test).take, self.label)

    def rows(self, test: Callable[[Label], Any]) -> Ints:
        """The rows whose label passes the test. It is quickest if it looks at the name last."""
        return self._rows_of(self.labels.each(test, bool))

    def rows_named(self, test: Callable[[str], Any]) -> Ints:
        """The rows of any category whose name passes the test."""
        return self._rows_of(self.labels.named(test))

    def _rows_of(self, passing: Mask) -> Ints:
        passed: Ints = passing.nonzero()[0]
        return blockwise(passing.take, self.label).nonzero()[0] if passed.size else passed

    def with_role(self, *roles: str) -> Ints:
        """The rows whose events have one of these roles."""
        if roles in self._roles:
            return self._roles[roles]
        for role in roles:
            if role not in devices.COMMON_ROLES:
                raise unknown("role", role, devices.COMMON_ROLES)
        rows = rows_where(blockwise(self.labels.have_role(roles).take, self.label))
        if len(rows) <= _MOST_ROWS_KEPT:
            self._roles[roles] = rows
        return rows

    @cached_property
    def step_markers(self) -> Ints:
        """The rows of any category whose name holds ``ProfilerStep``, with or without a number."""
        return self._rows_of(np.array(["ProfilerStep" in name for name in self.labels.names], bool))

    def label_of(self, row: Any) -> Label:
        """The label of one row."""
        return self.labels.at(self.label.item(row))

    def record(self, row: Any) -> str:
        """What a problem's ``record`` calls the row."""
        return f"event {self.index[row]}"

    def end(self, rows: Any) -> Ints:
        """When each of these rows ends: its start plus its duration."""
        ends: Ints = self.ts[rows] + self.dur[rows]
        return ends

    def runtime_calls(self, test: Callable[[str], Any]) -> Ints:
        """The runtime calls whose name passes the test, such as ``table().is_device_sync``."""
        calls = self._runtime_labels
        passing = np.zeros(len(self.labels.names), bool)
        passing[[number for number, name in calls if test(name)]] = True
        return self._rows_of(passing)

    @cached_property
    def _runtime_labels(self) -> list[tuple[int, str]]:
        numbers = self.labels.have_role(("runtime",)).nonzero()[0].tolist()
        return [(number, self.labels.names[number]) for number in numbers]

    def step_of(self, rows: Ints) -> Ints:
        """The number of the step that each row belongs to, or -1.

        A kernel or a copy belongs to the step that launched it, even if it ran in the next.
        """
        device, launch = self.launches
        launched_by = take(launch, lookup(device, rows))
        return self.summary.step_at(self.ts[np.where(launched_by >= 0, launched_by, rows)])

    @cached_property
    def track_of_label(self) -> Ints:
        """A number for each (pid, tid), by label."""
        return self.labels.numbered([(str(k.pid), str(k.tid)) for k in self.labels.kinds])

    def track_of(self, rows: Ints) -> Ints:
        """A number for each row's thread or stream."""
        return blockwise(lambda part: self.track_of_label[self.label[part]], rows)

    @cached_property
    def launches(self) -> Launches:
        """The kernels and copies (``device``) and, row for row, their ``launch``, or -1."""
        device = self.with_role("kernel", "copy")
        return Launches(device, self.launch_of(device))

    def launch_of(self, rows: Ints) -> Ints:
        """For each row of a device, the runtime call that has its correlation id, or -1."""
        calls = self.with_role("runtime")
        calls = calls[self.correlation[calls] != -1]
        launch: Ints = take(calls, lookup(self.correlation[calls], self.correlation[rows]))
        if self.is_merged:
            self._pair_in_file_order(rows, launch)
        return launch

    def _pair_in_file_order(self, device: Ints, launch: Ints) -> None:
        """Merged processes reuse ids, so pair the nth kernel of an id with its nth launch."""
        calls = self.runtime_calls(operations.is_kernel_launch)
        calls = calls[self.correlation[calls].argsort(kind="stable")]
        kernels = (among(device, self.with_role("kernel")) & (launch >= 0)).nonzero()[0]
        kernels = kernels[self.correlation[device[kernels]].argsort(kind="stable")]
        ids = self.correlation[device[kernels]]
        nth = np.arange(len(ids)) - ids.searchsorted(ids)
        position = self.correlation[calls].searchsorted(ids) + nth
        exists = position < self.correlation[calls].searchsorted(ids, side="right")
        launch[kernels[exists]] = calls[position[exists]]

    @cached_property
    def processes(self) -> list[str]:
        """The pids that run operators or launch kernels. A device's own track is no process."""
        on_device = {str(kind.pid) for kind in self.labels.kinds if kind.role in DEVICE_ROLES}
        working = dict.fromkeys(
            str(label.pid)
            for label in self.labels.with_role("op", "runtime")
            if label.role == "op" or operations.is_kernel_launch(label.name)
        )
        return [pid for pid in working if pid not in on_device]

    @property
    def is_merged(self) -> bool:
        """Whether it was put together from several traces: a profiler records one process."""
        return len(self.processes) > 1

    @cached_property
    def launched_before_window(self) -> Ints:
        """Kernels and copies whose launch precedes every launch that was recorded.

        Correlation ids grow with time. A trace without any launch gives no such evidence.
        """
        device, launch = self.launches
        alone, recorded = device[launch < 0], launch[launch >= 0]
        if not len(recorded):
            return alone[:0]
        ids, lowest = self.correlation[alone], self.correlation[recorded].min()
        # Ids of different signs lie on either side of a wrap-around, and tell nothing.
        older_id = (ids != -1) & (ids < lowest) & ((ids < 0) == (lowest < 0))
        is_early: Mask = older_id | (self.ts[alone] < self.ts[recorded].min())
        return alone[is_early]

    @cached_property
    def kernel_launches(self) -> Ints:
        """The calls that start a kernel or a graph, outside graph capture, in time order."""
        rows = self.runtime_calls(operations.is_kernel_launch)
        return self.by_start(rows[~self.during_capture(self.ts[rows])])

    def by_start(self, rows: Ints) -> Ints:
        """The rows in order of time. Those that start together keep their order."""
        starts = self.ts[rows]
        if is_ascending(starts):
            return rows
        order = starts.argsort(kind="stable")
        del starts
        return rows[order]

    @cached_property
    def _capture_marks(self) -> tuple[Ints, Ints]:
        begins = self.runtime_calls(devices.table().begins_capture)
        ends = self.runtime_calls(devices.table().ends_capture)
        return np.sort(self.ts[begins]), np.sort(self.ts[ends])

    def during_capture(self, times: Ints) -> Mask:
        """Whether a graph is being captured at each time. A launch then runs nothing."""
        begins, ends = self._capture_marks
        if not len(begins) and not len(ends):
            return np.zeros(len(times), dtype=bool)
        open_at_start = int(len(ends) > 0 and (not len(begins) or ends[0] < begins[0]))
        depth = begins.searchsorted(times) + open_at_start - ends.searchsorted(times)
        return depth > 0

    @cached_property
    def _answered(self) -> Mask:
        """For each of ``kernel_launches``, whether its kernel is recorded or it has no id."""
        recorded = self.correlation[self.with_role(*DEVICE_ROLES)]
        launched = self.correlation[self.kernel_launches]
        answered: Mask = (launched == -1) | among(launched, recorded)
        return answered

    @property
    def last_answered_launch(self) -> int | None:
        answered = self.kernel_launches[self._answered]
        return int(self.ts[answered[-1]]) if len(answered) else None

    @cached_property
    def cut_off_launches(self) -> Ints:
        """The launches that lack a kernel because the device's records end before it ran.

        They come after the last recorded launch of a stream that was busy to the end. Another
        stream may have recorded later launches by then.
        """
        silent = self.kernel_launches[~self._answered]
        if not len(silent):
            return silent
        device, launch = self.launches
        keep = (launch >= 0) & ~among(device, self.outliers)
        device, launch = device[keep], launch[keep]
        if not len(device):
            return silent[:0]
        tracks = self.track_of(device)
        busy = np.unique(tracks[self.end(device) >= self.ts[device].max()])
        last_launched = np.full(len(self.labels.kinds), -_NEVER)
        np.maximum.at(last_launched, tracks, self.ts[launch])
        since = int(last_launched[busy].min(initial=_NEVER))
        return silent[int(self.ts[silent].searchsorted(since, side="right")) :]

    @cached_property
    def queued_on_other_device(self) -> Ints:
        """Launches that were still queued when recording stopped, despite a synchronisation.

        The profiler waits only for the current device. If the work ran on another, that wait
        returns at once, and the device's records go on until then. If they had stopped because the
        buffer was full, they would end earlier.
        """
        queued, device = self.cut_off_launches, self.launches.device
        if not len(queued) or not self._has_other_devices:
            return queued[:0]
        known = devices.table()
        waits = self.runtime_calls(known.is_device_sync)
        waits = waits[self.ts[waits] > self.ts[queued[-1]]]
        awaited_stream = self._last_call(known.is_stream_sync) > self.ts[queued[0]]
        if awaited_stream or not len(waits):
            return queued[:0]
        device = self.sane(device)
        # The kernel that was running at the end has no record, and may be as long as any.
        recorded_until = self.end(device).max() + self.dur[device].max()
        return queued if recorded_until >= self.end(waits).min() else queued[:0]

    @property
    def _has_other_devices(self) -> bool:
        listed = self.header.get("deviceProperties")
        used = {str(kind.pid) for kind in self.labels.kinds if kind.role == "kernel"}
        return (isinstance(listed, list) and len(listed) > 1) or used != {"0"}

    def _last_call(self, test: Callable[[str], Any]) -> int:
        return int(self.ts[self.runtime_calls(test)].max(initial=-_NEVER))

    @cached_property
    def last_sync(self) -> int:
        """When the host last began to wait for a device or a stream; long ago, if it never did."""
        known = devices.table()
        return max(self._last_call(known.is_device_sync), self._last_call(known.is_stream_sync))

    @cached_property
    def unfinished_launches(self) -> Ints:
        """The last launches, if they were still queued when recording stopped."""
        if len(self.queued_on_other_device):
            return self.queued_on_other_device
        rows, answered = self.kernel_launches, self._answered.nonzero()[0]
        if not len(answered):
            return rows[:0]
        tail = rows[answered[-1] + 1 :]
        most = min(max(_QUEUED_AT_LEAST, len(rows) * _QUEUED_SHARE), _QUEUED_AT_MOST)
        if not len(tail) or len(tail) > most:
            return rows[:0]
        return tail[int(self.ts[tail].searchsorted(self.last_sync)) :]

    @cached_property
    def lost_launches(self) -> Ints:
        """Launches whose kernel should have been recorded and was not, in time order."""
        if len(self.with_role("counters")):
            return self.kernel_launches[:0]
        silent = self.kernel_launches[~self._answered]
        return silent[~among(silent, self.unfinished_launches)] if len(silent) else silent

    @cached_property
    def outliers(self) -> Ints:
        """Rows that start at an impossible time: at or before zero, or far from all the rest."""
        rows = self.with_role(*HOST_ROLES)
        stride = max(1, (len(rows) or len(self)) // _TIME_SAMPLE)
        times = self.ts[rows[::stride]] if len(rows) else self.ts[::stride]
        times = np.sort(times[times > 0])
        if not len(times):
            return self.ts[:0].nonzero()[0]
        low, high = int(times[len(times) // 4]), int(times[len(times) * 3 // 4])
        spans = self.with_role("span")
        margin = max(
            _FAR_AWAY, _FAR_AWAY_FACTOR * (high - low), int(self.dur[spans].max(initial=0))
        )
        margin = min(margin, _NEVER)
        far = (self.ts < low - margin) | (self.ts > high + margin)
        if self.ts.min() <= 0 and (positive := (self.ts > 0) & ~far).any():
            first = int(self.ts.min(where=positive, initial=_NEVER))
            last = int(self.ts.max(where=positive, initial=0))
            # In a trace rebased to zero, the other events follow closely.
            if first > max(_REBASED_WITHIN, _FAR_AWAY_FACTOR * (last - first)):
                far |= (self.ts <= 0) & (self.ts + self.dur < first)
        far[spans] = False
        return far.nonzero()[0]

    def sane(self, rows: Ints) -> Ints:
        """Those of the rows that are not outliers."""
        return rows[~among(rows, self.outliers)] if self.outliers.size else rows

    def label_counts(self, rows: Ints) -> Ints:
        """For each label, how many of these rows have it."""
        counts = np.zeros(len(self.labels), dtype=np.int64)
        for part in blocks(rows):
            np.add.at(counts, self.label[part], 1)
        return counts

    def by_track(self, rows: Ints) -> dict[int, Ints]:
        """The rows of each thread or stream that has any of them, in their own order."""
        parts: dict[int, list[Ints]] = defaultdict(list)
        for part in blocks(rows):
            tracks = self.track_of(part)
            order = tracks.argsort(kind="stable")
            tracks, ordered = tracks[order], part[order]
            changes = (tracks[1:] != tracks[:-1]).nonzero()[0] + 1
            for start, stop in pairwise([0, *changes.tolist(), len(part)]):
                parts[int(tracks[start])].append(ordered[start:stop])
        return {track: np.concatenate(parts.pop(track)) for track in sorted(parts)}
