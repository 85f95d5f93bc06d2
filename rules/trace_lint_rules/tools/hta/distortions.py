"""What makes HTA's results silently wrong, and which analyses each thing reaches."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Failure, Forecast
from trace_lint.text import percent, shorten
from trace_lint_rules.tools.hta import failures
from trace_lint_rules.tools.hta.facts import IDLE, KERNELS, LAUNCH_STATS, OVERLAP, TEMPORAL
from trace_lint_rules.tools.hta.load import Rank

#: A distortion of more than this share makes a result wrong: it shows in a table of percentages.
MATTERS = 0.01
#: The same for rounding and for omitted launches, of which every real trace has a little.
MATTERS_MUCH = 0.1

#: Enough of a kernel's name to know it by.
NAME_WIDTH = 50

#: By what kernels are, and what HTA takes them for.
_CONFUSIONS = {
    ("communication", "compute"): failures.COMMUNICATION_AS_COMPUTE,
    ("communication", "other"): failures.COMMUNICATION_AS_OTHER,
    ("compute", "communication"): failures.COMPUTE_AS_COMMUNICATION,
    ("compute", "other"): failures.COMPUTE_AS_OTHER,
}


def distortions(rank: Rank) -> Iterator[Forecast]:
    def spoils(failure: Failure, steps: tuple[str, ...], **evidence: str) -> list[Forecast]:
        return [failure.forecast(step, rank.file, **evidence) for step in steps]

    times = rank.view.times
    if times.outliers:
        yield from spoils(failures.IMPOSSIBLE_TIME, (TEMPORAL, IDLE))
    if times.doubled > MATTERS * times.work:
        share = percent(times.doubled, times.work)
        yield from spoils(
            failures.KERNELS_COUNTED_TWICE, (KERNELS, IDLE, LAUNCH_STATS), share=share
        )
    for confusion in rank.classes.confusions:
        if confusion.truth == "communication" or confusion.nanoseconds > MATTERS * times.work:
            yield from spoils(
                _CONFUSIONS[confusion.truth, confusion.taken_for],
                (TEMPORAL, KERNELS, OVERLAP),
                share=percent(confusion.nanoseconds, times.work),
                example=shorten(confusion.example, NAME_WIDTH),
            )
    if times.false_busy > MATTERS * times.span:
        by_syncs = times.false_busy_by == "cuda_sync"
        failure = failures.FALSE_BUSY_BY_SYNCS if by_syncs else failures.FALSE_BUSY
        share = percent(times.false_busy, times.span)
        yield from spoils(failure, (TEMPORAL,), category=times.false_busy_by, share=share)
    if times.rounding_loss > MATTERS_MUCH * times.work:
        share = percent(times.rounding_loss, times.work)
        yield from spoils(failures.ROUNDING, (TEMPORAL, KERNELS, IDLE), share=share)
    if rank.file.gpu_stops is not None:
        yield from spoils(failures.RECORDS_STOP, (TEMPORAL, KERNELS, IDLE, OVERLAP))
