"""Which last step is only what the profiler recorded after the final ``step()``."""

import pytest

from trace_lint import Step, Summary
from trace_lint.formats.traffic import whole_steps


@pytest.mark.parametrize(
    ("lengths", "whole"),
    [([100, 100, 9], 2), ([100, 100, 10], 3), ([100, 30_000, 100], 3), ([100, 30_000, 9], 2)],
)
def test_one_long_step_does_not_make_a_stub_of_the_last(lengths, whole):
    steps = [Step(number, sum(lengths[:number]), dur) for number, dur in enumerate(lengths)]
    assert whole_steps(Summary("kineto", steps=steps)) == steps[:whole]
