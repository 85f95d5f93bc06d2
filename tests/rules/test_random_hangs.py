"""The verdict on random jobs, whose fault is known. `benchmarks/hangs.py` runs many more."""

import pytest

import random_hangs
from trace_lint.testing import lint


@pytest.mark.parametrize("first", range(0, 240, 20))
def test_no_failed_job_passes_no_innocent_is_blamed_and_no_sound_job_fails(first, tmp_path):
    for seed in range(first, first + 20):
        truth = random_hangs.write(seed, tmp_path / str(seed))
        outcome = random_hangs.outcome(truth, lint(tmp_path / str(seed)))
        assert outcome in random_hangs.acceptable(truth), (seed, truth[:3])
