"""When a late rank is a straggler, and what the others are said to lose."""

import pytest

from rules.sketched_runs import a_run, ran, said, steps, timed
from trace_lint.model.vitals import StepVitals, Vitals
from trace_lint_rules.checks.ranks.straggler import straggler


def waiting(rank, *waits, step_ms=100, **figures):
    """In each step, the rank waits these milliseconds in one collective, which takes one more."""
    numbers = list(range(len(waits)))
    exposed = [1000 * (wait + 1) for wait in waits]
    by_step = StepVitals(numbers, [1000 * step_ms] * len(waits), exposed_comm_us=exposed)
    usual = {"comm_us": sum(exposed), "exposed_comm_us": sum(exposed), "window_us": 400_000}
    return timed(
        rank,
        *(ran(0, wait + 1, step=step) for step, wait in enumerate(waits)),
        steps=steps(*numbers),
        vitals=Vitals(by_step=by_step, **usual | figures),
    )


def late_by(delays, **more):
    """Rank 1 comes after rank 0 by these milliseconds in each step, or before it."""
    first = waiting(0, *(max(0, delay) for delay in delays), **more)
    return a_run(first, waiting(1, *(max(0, -delay) for delay in delays), **more))


@pytest.mark.parametrize(
    ("delays", "more", "loss"),
    [
        ([20, 20], {}, "20 ms of the median step (20%)"),
        ([19, 19], {}, None),
        ([30], {}, None),
        ([30, 0], {}, None),
        ([30, 50, 0], {}, "30 ms of the median step (30%)"),
        ([30, 30, 0, 0], {}, None),
        ([30, 40, 90, 0, 0], {}, "30 ms of the median step (30%)"),
        ([30, 30, 30, 0, 0, 0], {}, None),
        ([30, 30, -20], {}, None),
        ([30, 30, -19], {}, "30 ms of the median step (30%)"),
        ([30, 40, 50, -30], {}, "30 ms of the median step (30%)"),
        ([30, 30, 30, 0, -30], {}, None),
        ([30] * 6 + [-30] * 2, {}, "30 ms of the median step (30%)"),
        ([30] * 5 + [-30] * 2, {}, None),
        ([10, 10], {"step_ms": 25}, "10 ms of the median step (40%)"),
        ([9.995, 9.995], {"step_ms": 25}, None),
        ([50, 50], {"on_threads": True}, "50 ms of the median step (50%)"),
        ([49, 49], {"on_threads": True}, None),
    ],
)
def test_a_straggler_is_notably_late_in_most_steps(delays, more, loss):
    expected = [f"rank 1 arrives last, and rank 0 in group 0 loses {loss} waiting"] if loss else []
    assert said(straggler, late_by(delays, **more)) == expected


def test_of_two_late_ranks_the_later_gives_the_figures():
    waits = {300: 60, 301: 25, 302: 60, 303: 5, 304: 60}
    run = a_run(*(waiting(rank, wait, wait) for rank, wait in waits.items()))
    (found,) = straggler.check(run)
    assert found.message.endswith("in group 0 lose 55 ms of the median step (55%) waiting")
    assert (found.at.rank, found.culprits, found.ranks) == (303, [301, 303], [301, 303])
    assert [file.rank for file in found.related] == [300, 302, 304]


def test_collectives_without_a_group_or_steps_are_judged_after_the_first():
    def unmarked(rank, *lengths):
        total = 1000 * sum(lengths)
        return timed(
            rank,
            *(ran(0, length, group=None, step=None) for length in lengths),
            steps=[],
            vitals=Vitals(window_us=200_000, comm_us=total, exposed_comm_us=total),
        )

    late = unmarked(1, 1, 1, 1)
    assert said(straggler, a_run(unmarked(0, 91, 21, 20), late)) == []
    assert said(straggler, a_run(unmarked(0, 11, 21, 21), late)) == [
        "rank 1 arrives last, and rank 0 loses 50 ms of the window (25%) waiting"
    ]
