"""What each of HTA's analyses will make of one loaded rank. None means that nothing is amiss."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Forecast, Summary
from trace_lint.model import devices
from trace_lint.model.names import is_graph_launch
from trace_lint.text import percent, plural, shorten
from trace_lint_rules.tools.hta import facts, failures
from trace_lint_rules.tools.hta.causes import no_gpu, no_launch
from trace_lint_rules.tools.hta.distortions import MATTERS_MUCH, NAME_WIDTH, distortions
from trace_lint_rules.tools.hta.load import Rank

_EMPTY_WITHOUT_GPU = (
    facts.KERNELS,
    facts.OVERLAP,
    facts.LAUNCH_STATS,
    facts.QUEUE,
    facts.BANDWIDTH,
)


def on_every_rank(rank: Rank) -> Iterator[Forecast]:
    yield from filter(None, (_annotations(rank), _counters(rank)))
    if not rank.view.gpu_events:
        yield from _without_gpu(rank)
        return
    for analysis in (_kernels, _idle, _overlap, _bandwidth, _launch_stats, _queue):
        if found := analysis(rank):
            yield found
    yield from distortions(rank)


def on_first_rank(rank: Rank) -> Iterator[Forecast]:
    """The analyses that are run on one rank."""
    return filter(None, (_aten(rank), _critical_path(rank)))


def _without_gpu(rank: Rank) -> Iterator[Forecast]:
    cause = no_gpu(rank, facts.LOAD)
    yield failures.TEMPORAL_WITHOUT_GPU.after(cause, facts.TEMPORAL)
    yield failures.IDLE_WITHOUT_GPU.after(cause, facts.IDLE)
    for step in _EMPTY_WITHOUT_GPU:
        yield no_gpu(rank, step)


def _annotations(rank: Rank) -> Forecast | None:
    if rank.view.gpu_annotations:
        return None
    return failures.NO_ANNOTATIONS.forecast(facts.ANNOTATIONS, rank.file)


def _counters(rank: Rank) -> Forecast | None:
    if not rank.view.counters:
        return failures.NO_COUNTERS.forecast(facts.COUNTERS, rank.file)
    if rank.view.counters != rank.view.counter_launches:
        return failures.UNEVEN_COUNTERS.forecast(facts.COUNTERS, rank.file)
    return None


def _kernels(rank: Rank) -> Forecast | None:
    if rank.classes.any_classified:
        return None
    return failures.NOTHING_CLASSIFIED.forecast(facts.KERNELS, rank.file)


def _bandwidth(rank: Rank) -> Forecast | None:
    if rank.classes.has_bandwidth:
        return None
    return failures.NO_BANDWIDTH.forecast(facts.BANDWIDTH, rank.file)


def _idle(rank: Rank) -> Forecast | None:
    if rank.view.idle.has_gap:
        return None
    if rank.view.idle.events:
        return failures.NO_GAP.forecast(facts.IDLE, rank.file)
    if rank.view.times.work:
        return failures.UNKNOWN_CATEGORIES.forecast(facts.IDLE, rank.file)
    return failures.IDLE_WITHOUT_GPU.after(no_gpu(rank, facts.LOAD), facts.IDLE)


def _overlap(rank: Rank) -> Forecast | None:
    if not rank.classes.any_communication:
        return _no_communication(rank)
    if missing := _calls_without_kernel(rank.file):
        calls = plural(missing, "NCCL call")
        return failures.SOME_CALLS_WITHOUT_KERNEL.forecast(facts.OVERLAP, rank.file, calls=calls)
    return None


def _no_communication(rank: Rank) -> Forecast:
    file = rank.file
    if any(confusion.truth == "communication" for confusion in rank.classes.confusions):
        kernel = shorten(file.kernels[0].name, NAME_WIDTH)
        return failures.COMMUNICATION_NOT_RECOGNIZED.forecast(facts.OVERLAP, file, kernel=kernel)
    if file.kernels:
        failure = failures.COMMUNICATION_TRIMMED
    elif not file.calls:
        failure = failures.NO_COMMUNICATION
    elif file.world_size != 1 and _calls_without_kernel(file):
        failure = failures.ALL_CALLS_WITHOUT_KERNEL
    elif file.calls.mask("backend", devices.table().runs_on_threads).any():
        failure = failures.COMMUNICATION_ON_GLOO
    else:
        failure = failures.GROUP_OF_ONE
    return failure.forecast(facts.OVERLAP, file)


def _calls_without_kernel(file: Summary) -> int:
    bare = file.calls_without_kernel
    return int((bare.expects_kernel & bare.unexcused).sum())


def _launch_stats(rank: Rank) -> Forecast | None:
    launches = rank.view.launches
    total = launches.counted + launches.omitted
    if launches.uncorrelated:
        return failures.UNCORRELATED_LAUNCHES.forecast(facts.LAUNCH_STATS, rank.file)
    if not launches.counted:
        return no_launch(rank, facts.LAUNCH_STATS)
    if launches.omitted > MATTERS_MUCH * total:
        name, share = launches.commonest_omitted, percent(launches.omitted, total)
        by_graph = is_graph_launch(name)
        failure = failures.SOME_GRAPH_LAUNCHES if by_graph else failures.SOME_UNKNOWN_LAUNCHES
        return failure.forecast(facts.LAUNCH_STATS, rank.file, launch=name, share=share)
    return None


def _queue(rank: Rank) -> Forecast | None:
    if not rank.queue.balanced:
        return failures.UNBALANCED_QUEUE.forecast(facts.QUEUE, rank.file)
    if not rank.queue.launches:
        return no_launch(rank, facts.QUEUE)
    return None


def _aten(rank: Rank) -> Forecast | None:
    if not rank.view.aten.launches:
        failure, without_gpu = failures.NO_ATEN_LAUNCH, failures.ATEN_WITHOUT_GPU_OR_LAUNCH
    elif not rank.view.aten.one_each:
        failure, without_gpu = failures.UNPAIRED_ATEN_LAUNCH, failures.ATEN_WITHOUT_GPU
    else:
        return None
    if rank.view.gpu_events:
        return failure.forecast(facts.ATEN, rank.file)
    return without_gpu.after(no_gpu(rank, facts.LOAD), facts.ATEN)


def _critical_path(rank: Rank) -> Forecast | None:
    view, version, step = rank.view, rank.version, facts.CRITICAL_PATH
    if not view.gpu_events:
        failure = failures.PATH_WITHOUT_QUEUE if view.events else failures.PATH_WITHOUT_EVENTS
        return failure.after(no_gpu(rank, facts.LOAD), step, error=version.no_queue_error)
    if view.times.doubled or not rank.queue.balanced:
        return failures.SHARED_CORRELATION.forecast(step, rank.file, error=version.duplicate_error)
    if not rank.queue.launches:
        cause = no_launch(rank, facts.QUEUE)
        return failures.PATH_WITHOUT_QUEUE.after(cause, step, error=version.no_queue_error)
    if rank.stepped and not view.steps:
        return failures.RANK_WITHOUT_STEPS.forecast(step, rank.file)
    if category := view.launches.foreign_category:
        return failures.FOREIGN_LAUNCH_CATEGORY.forecast(step, rank.file, category=category)
    return None
