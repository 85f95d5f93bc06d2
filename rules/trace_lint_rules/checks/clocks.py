"""Whether the ranks share a clock."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from trace_lint import Problem, Run, Severity, Skip, Summary, rule
from trace_lint.text import duration
from trace_lint_rules.checks.inputs import ranked_traces
from trace_lint_rules.checks.matching import occurrences

#: These finish on every member at nearly the same moment.
_SYNCHRONISING = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier")


@rule(
    group="ranks",
    severity=Severity.WARNING,
    hint=(
        "synchronise the hosts' clocks with chrony or PTP and record again; until then, compare "
        "durations across ranks, and not start times"
    ),
)
def clock_skew(run: Run, *, milliseconds: float = 10) -> Iterator[Problem]:
    """The ranks' clocks disagree, going by when the same collectives end.

    ## Why it matters
    HTA does not align clocks, so it blames the wrong straggler, and merged timelines are off.

    ## When it is harmless
    You compare only durations.

    ## Fix
    Synchronise the clocks of the hosts.
    """
    earliest: dict[object, tuple[Summary, int]] = {}
    offsets: dict[tuple[Summary, Summary], list[tuple[int, bool]]] = defaultdict(list)
    for file in ranked_traces(run):
        for key, (call, _, end) in occurrences(file).items():
            if call.op in _SYNCHRONISING and call.step is not None:
                other, then = earliest.setdefault(key, (file, file.base_time + end))
                if other is not file:
                    offsets[file, other].append(
                        (file.base_time + end - then, call.group is not None)
                    )
    if not offsets:
        raise Skip("the ranks share no collective kernel within a step")
    for (file, other), found in offsets.items():
        gaps = [gap for gap, _ in found]
        if min(map(abs, gaps)) <= milliseconds * 1e6:
            continue
        if len(found) == 1 or not all(known for _, known in found):
            # These may be different collectives, so keep those that agree with the steps' starts.
            by_steps = _step_offset(file, other)
            gaps = [gap for gap in gaps if abs(gap - by_steps) < abs(by_steps) / 4]
        if 4 * len(gaps) >= len(found) and min(gaps) * max(gaps) > 0:
            skew = median(gaps)
            yield Problem(
                f"the clock of rank {file.rank} is about {duration(abs(skew))} "
                f"{'ahead of' if skew > 0 else 'behind'} that of rank {other.rank}",
                file,
                related=[other],
            )


def _step_offset(file: Summary, other: Summary) -> float:
    starts = {step.number: other.base_time + step.ts for step in other.steps}
    return median(
        file.base_time + s.ts - starts[s.number] for s in file.steps if s.number in starts
    )
