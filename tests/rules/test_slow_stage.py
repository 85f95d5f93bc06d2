"""A slow stage is blamed and a bubble is not, whatever the schedule."""

import random
from pathlib import Path

import pytest

from pipelines import pipeline
from trace_lint.testing import fired, lint, only


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
@pytest.mark.parametrize("seed", range(12))
def test_only_a_slow_stage_is_blamed(seed, backend):
    pick = random.Random(seed)
    costs = [20 * pick.uniform(0.95, 1.05) for _ in range(pick.randrange(2, 6))]
    shape = {"batches": pick.choice([2, 4, 8]), "interleaved": seed % 2, "backend": backend}
    even = lint(pipeline(costs, **shape).write(Path("even"), "kineto"), select="straggler")
    assert (even.checked, fired(even)) == (["straggler"], set())

    slow = pick.randrange(len(costs))
    costs[slow] *= pick.uniform(3, 10)
    uneven = lint(pipeline(costs, **shape).write(Path("uneven"), "kineto"), select="straggler")
    found = only(uneven, "straggler")
    assert found.culprits == [slow]
    assert ("is `gemm`" if backend == "nccl" else "is `stage`") in found.cause
