"""Opt-in notes on how useful a sound capture is, after TraceLens's trace checks."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from trace_lint import KinetoTrace, Problem, Severity, Skip, rule
from trace_lint.text import duration, percent, plural, shorten
from trace_lint.toolkit import devices
from trace_lint.toolkit.arrays import Ints, lookup, np
from trace_lint.toolkit.operations import is_comm_kernel
from trace_lint_rules import hints

note = partial(rule, group="quality", severity=Severity.NOTE, default=False)

_MEGABYTE = 1e6
#: A kernel below this share of all compute time cannot move a step's time much.
_PROMINENT_SHARE = 0.05


def _kernels(trace: KinetoTrace) -> Ints:
    rows = trace.sane(trace.with_role("kernel"))
    if not len(rows):
        raise Skip("no GPU kernels")
    return rows


def _step_positions(trace: KinetoTrace, rows: Ints) -> Ints:
    """For each device row, the position of its step among the trace's steps, or -1."""
    numbers = [step.number for step in trace.summary.steps]
    if len(numbers) < 2:
        raise Skip("fewer than two steps")
    device, launch = trace.launches
    # A kernel without a launch may stem from before the window, and so counts for no step.
    launched = launch[lookup(device, rows)] >= 0
    return np.where(launched, lookup(np.array(numbers), trace.step_of(rows)), -1)


@note(fields=["Input Dims"], hint="record with `profile(record_shapes=True)`")
def missing_shapes(trace: KinetoTrace, *, least_share: float = 0.5) -> Iterator[Problem]:
    """Most `aten::` operators are recorded without their input shapes.

    ## Why it matters
    TraceLens cannot compute FLOPs or bytes.

    ## When it is harmless
    You need only times.

    ## Fix
    Pass `record_shapes=True`.
    """
    rows = trace.rows(lambda e: e.role == "op" and e.name.startswith("aten::")).tolist()
    if not rows:
        raise Skip("no aten:: operators")
    shaped = sum(row in trace.fields["Input Dims"] for row in rows)
    if shaped < least_share * len(rows):
        yield Problem(f"{percent(shaped, len(rows))} of aten:: operators have input shapes")


@note(hint="record a short window with `with_stack=True`; it makes traces much larger")
def missing_call_stacks(trace: KinetoTrace) -> Iterator[Problem]:
    """The trace has no Python frames.

    ## Why it matters
    Kernels cannot be attributed to modules or lines of source.

    ## When it is harmless
    Usually: stacks are the main source of huge files and invalid JSON.

    ## Fix
    Pass `with_stack=True`, for a step or two.
    """
    if not len(trace.with_role("python")):
        yield Problem("the trace has no python_function events")


@note(hint=hints.NO_GRAPHS)
def opaque_graph_launch(trace: KinetoTrace) -> Iterator[Problem]:
    """Kernels run inside CUDA graphs, so no operator stands behind them.

    ## Why it matters
    They have no operator or shapes, HTA leaves them out of launch statistics, and Chakra drops
    them.

    ## When it is harmless
    You need only kernel times.

    ## Fix
    Record once more with graphs off.
    """
    _kernels(trace)
    device, launch = trace.launches
    graphs = trace.per_label(lambda e: devices.table().is_graph_launch(e.name))
    rows = device[(launch >= 0) & graphs[trace.label[launch]]]
    if len(rows):
        share = percent(int(trace.dur[rows].sum()), int(trace.dur[device].sum()))
        yield Problem(
            f"graph launches account for {share} of GPU time",
            record=trace.record(rows[0]),
            count=len(rows),
        )


@note(
    hint=(
        "record fewer steps, with `with_stack=False`; or open it with `trace_processor --httpd"
        " FILE`"
    )
)
def large_trace(trace: KinetoTrace, *, megabytes: float = 500) -> Iterator[Problem]:
    """The trace is too large for a browser to open.

    ## Why it matters
    TensorBoard's trace view fails from about 500 MB, and Perfetto's can from about 900 MB.

    ## When it is harmless
    You analyse it with scripts.

    ## Fix
    Record fewer steps, and no stacks.
    """
    size = trace.summary.size / _MEGABYTE
    if size > megabytes:
        frames = percent(len(trace.with_role("python")), trace.summary.records)
        yield Problem(f"the trace is {size:,.0f} MB; {frames} of its events are Python frames")


@note(hint="warm up for more steps, so that compilation and autotuning are over")
def uneven_kernel_counts(trace: KinetoTrace, *, tolerance: float = 0.1) -> Iterator[Problem]:
    """Steps launch different numbers of kernels.

    ## Why it matters
    An average over the steps describes none of them.

    ## When it is harmless
    The work differs on purpose, as with gradient accumulation or dynamic shapes.

    ## Fix
    Warm up for longer, or record a whole period of the pattern.
    """
    step = _step_positions(trace, _kernels(trace))
    counts = np.bincount(step[step >= 0], minlength=len(trace.summary.steps))
    if counts.max() - counts.min() > tolerance * counts.max():
        yield Problem(
            f"steps launch from {counts.min():,} to {plural(int(counts.max()), 'kernel')}"
        )


@note(hint="warm up for more steps, and check for throttling with `nvidia-smi -q -d PERFORMANCE`")
def unstable_kernel_durations(trace: KinetoTrace, *, variation: float = 0.25) -> Iterator[Problem]:
    """A prominent compute kernel's time varies from step to step.

    ## Why it matters
    The GPU may be throttled or shared, and one step then says little about the job.

    ## When it is harmless
    Shapes change from step to step.

    ## Fix
    Warm up for longer, and record on an otherwise idle GPU.
    """
    rows = _kernels(trace)
    step = _step_positions(trace, rows)
    keep = (step >= 0) & trace.per_label(lambda e: not is_comm_kernel(e.name))[trace.label[rows]]
    rows, step = rows[keep], step[keep]
    totals = np.bincount(trace.label[rows], weights=trace.dur[rows])
    for label in np.flatnonzero(totals > _PROMINENT_SHARE * totals.sum()).tolist():
        is_this_kernel = trace.label[rows] == label
        times = np.bincount(
            step[is_this_kernel], trace.dur[rows[is_this_kernel]], len(trace.summary.steps)
        )
        if times.std() > variation * times.mean():
            name = shorten(trace.labels[label].name)
            yield Problem(
                f"{name} takes from {duration(times.min())} to {duration(times.max())} in a step"
            )
