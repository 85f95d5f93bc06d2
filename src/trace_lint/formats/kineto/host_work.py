"""Tells what the host's threads were doing, from the names of their events."""

from __future__ import annotations

import functools
import re
from functools import cached_property

from trace_lint.model.kineto import KinetoTrace
from trace_lint.model.labels import Label
from trace_lint.toolkit import operations
from trace_lint.toolkit.arrays import (
    ABSENT,
    Ints,
    Mask,
    among,
    blockwise,
    lookup,
    np,
    rows_where,
    take,
)
from trace_lint.toolkit.intervals import Intervals

#: What an event is. Those from ``OPERATOR`` on are operators and calls to a device's runtime.
IGNORED, FRAME, LABEL, LOADING, COMPILING, CHECKPOINTING, OPERATOR, COMPUTES, WAITS = range(9)

#: Torch's own labels and frames first, then the labels that frameworks and users commonly write.
#: Torch has no label for a checkpoint. Activation checkpointing must not match.
_ACTIVITIES = {
    CHECKPOINTING: re.compile(
        r"torch/serialization\.py\(\d+\): save$|checkpoint/state_dict_saver\.py\(\d+\): \w*save$"
        r"|safetensors/torch\.py\(\d+\): save|\): _?save_checkpoint$"
        r"|(?i:^(?!.*\.py\(|<).*(?:(?:save|saving|write)[\W_]*(?:checkpoint|ckpt|model\b)"
        r"|(?:checkpoint|ckpt)[\W_]*sav|\b(?:torch|dcp)\.(?:async_)?save\b)|^\W*checkpoint\W*$)"
    ),
    COMPILING: re.compile(
        r" \(dynamo_timed\)$|^(?:dynamo|entire_frame_compile|backend_compile|inductor_compile)$"
        r"|_dynamo/convert_frame\.py\(\d+\): _compile$"
        r"|triton/compiler/compiler\.py\(\d+\): compile$"
    ),
    LOADING: re.compile(
        r"^enumerate\(Data(?:Loader|Pipe)\)#|utils/data/dataloader\.py\(\d+\): __(?:next|iter)__$"
        r"|(?i:^(?!.*\.py\(|<|nn\.Module).*(?:data[ _-]?load|load(?:ing)?[ _-]?(?:data|batch)"
        r"|(?:next|get|fetch)[ _-]?batch(?![a-z]|_(?:size|norm))))"
    ),
}
#: What computes in a CPU job. Other operators, such as autograd's, only enclose work or a wait.
_COMPUTING = ("aten::", "## Call CompiledFxGraph")
_WAITING = re.compile(r"_?c10d_functional\w*::|.*::wait_tensors?$")
#: A shorter Python frame counts towards its caller. That leaves few of a trace's millions.
_LONG_FRAME_NS = 10**6
#: The files of one job repeat each other's names.
_NAMES_REMEMBERED = 4096


@functools.lru_cache(_NAMES_REMEMBERED)
def _kind_of_name(role: str, name: str) -> int:
    if role == "op" and name.startswith(_COMPUTING):
        return COMPUTES
    # A tensor subclass, such as DTensor, has this event within each of its operators.
    if name.startswith("ProfilerStep") or name == "PythonSubclass":
        return IGNORED
    # Old versions of torch give labels the category of operators, so any name is looked at.
    for kind, pattern in _ACTIVITIES.items():
        if pattern.search(name) and (role != "op" or "::" not in name):
            return kind
    if role == "op":
        return WAITS if _WAITING.match(name) else OPERATOR
    return LABEL if role == "annotation" else FRAME


def _kind_of(label: Label) -> int:
    role = label.role
    if role not in ("op", "annotation"):
        return OPERATOR if role == "runtime" else FRAME if role == "python" else IGNORED
    kind = _kind_of_name(role, label.name)
    if kind != COMPUTES and (call := operations.call_role(label.name)):
        # A label such as `gloo:recv` can outlive its call, while the thread does something else.
        return IGNORED if call == "annotation" else WAITS
    return kind


class HostWork:
    """The events of a trace's host, by what they are."""

    def __init__(self, trace: KinetoTrace) -> None:
        self.trace = trace
        self._of_label = trace.per_label(_kind_of, np.int8)
        #: What each row is.
        self.kind = blockwise(self._of_label.take, trace.label)
        self._present = set(self._of_label.tolist())
        if FRAME in self._present:
            self._classify_frames()
        self.kind[trace.outliers] = IGNORED

    def _classify_frames(self) -> None:
        trace = self.trace
        is_frame = self.kind == FRAME
        rows = rows_where(is_frame & (trace.dur >= _LONG_FRAME_NS))
        self.kind[is_frame] = IGNORED
        labels, again = np.unique(trace.label[rows], return_inverse=True)
        kinds = [_kind_of_name("python", trace.labels.names[label]) for label in labels.tolist()]
        self.kind[rows] = np.array(kinds, dtype=np.int8)[again]
        self._present.update(kinds)

    def rows(self, kind: int) -> Ints:
        return rows_where(self.kind == kind) if kind in self._present else self.trace.label[:0]

    @cached_property
    def operators(self) -> Ints:
        """The rows of operators and of calls to a device's runtime."""
        return rows_where(self.kind >= OPERATOR)

    @cached_property
    def _is_main(self) -> Mask:
        """For each label, whether it is of the thread that marks the steps, or else the first."""
        trace, first = self.trace, self.trace.summary.main_track
        labels = trace.labels.with_role("annotation", "op") if trace.summary.steps else ()
        steps = ((e.pid, e.tid) for e in labels if e.name.startswith("ProfilerStep"))
        main = next(steps, first)
        is_main: Mask = np.array([(k.pid, k.tid) == main for k in trace.labels.kinds])
        return is_main[trace.labels.kind]

    def split(self, kind: int) -> tuple[Ints, Ints]:
        """The rows of a kind on the main thread, and those on others, such as a prefetcher."""
        if not len(rows := self.rows(kind)):
            return rows, rows
        on_main = self._is_main[self.trace.label[rows]]
        return rows[on_main], rows[~on_main]

    @cached_property
    def computing(self) -> Intervals:
        """When a CPU job computes. A thread that waits does not, whatever encloses the wait."""
        trace, calls = self.trace, self.trace.summary.calls
        waits = trace.by_track(self.rows(WAITS))
        workers = set(calls.tally("worker")) if waits else set()
        found = []
        for track, rows in trace.by_track(self.rows(COMPUTES)).items():
            if track in waits:
                busy = self._without_unrecorded_waits(rows, waits[track])
                found.append(busy - Intervals.of_rows(trace, waits[track]))
            elif trace.label_of(rows[0]).tid not in workers:  # A worker's copies are communication.
                found.append(Intervals.of_rows(trace, rows))
        nothing = Intervals(trace.ts[:0], trace.ts[:0])
        return functools.reduce(Intervals.__or__, found) if found else nothing

    def _without_unrecorded_waits(self, rows: Ints, waits: Ints) -> Intervals:
        """One thread's operators, less each collective that both starts and ends inside one.

        ``Work.wait()`` leaves no event on gloo, but such an operator has waited for the result.
        """
        trace, calls = self.trace, self.trace.summary.calls
        busy = Intervals.of_rows(trace, rows)
        starts, ends = calls.numbers("ts"), calls.numbers("wait_ts") + calls.numbers("wait_dur")
        enclosed = (ends > starts) & (busy.within(starts, ends) == ends - starts)
        if not enclosed.any():
            return busy
        enclosed &= among(calls.numbers("record"), trace.index[waits])
        waiting = Intervals.union_of(starts[enclosed], ends[enclosed])
        meanwhile = rows[waiting.within(trace.ts[rows], trace.ts[rows] + 1) > 0]
        return (busy - waiting) | Intervals.of_rows(trace, meanwhile)

    def still_since(self, starts: Ints, ends: Ints) -> Ints:
        """For each span, when the main thread last finished something in it, or else its start."""
        rows = rows_where((self.kind >= LABEL) & blockwise(self._is_main.take, self.trace.label))
        finished = np.sort(self.trace.end(rows))
        since: Ints = np.maximum(starts, take(finished, finished.searchsorted(ends) - 1, ABSENT))
        return since

    def waiters(self, syncs: Ints) -> Ints:
        """For each runtime call, the outermost ``aten::`` operator around it, or else the call."""
        trace, found = self.trace, syncs.copy()
        operators = trace.by_track(self.rows(COMPUTES))
        for track, calls in trace.by_track(syncs).items():
            if track not in operators:
                continue
            rows = operators[track]
            rows = rows[np.lexsort((-trace.dur[rows], trace.ts[rows]))]
            reach = np.maximum.accumulate(trace.end(rows))
            first = rows.take(reach.searchsorted(trace.end(calls)), mode="clip")
            around = (trace.ts[first] <= trace.ts[calls]) & (trace.end(first) >= trace.end(calls))
            found[lookup(syncs, calls[around])] = first[around]
        return found
