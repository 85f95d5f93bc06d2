"""Counts the verdicts on random jobs with a known fault: `python benchmarks/hangs.py [JOBS]`."""

from __future__ import annotations

import sys
import tempfile
from collections import Counter
from pathlib import Path

from trace_lint.testing import lint

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import random_hangs  # type: ignore[import-not-found]

#: The tests use the seeds below this one.
FIRST_SEED = 300_000


def main(jobs: int) -> None:
    counts: Counter[tuple[str, str, str]] = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + jobs):
        with tempfile.TemporaryDirectory() as folder:
            truth = random_hangs.write(seed, Path(folder))
            outcome = random_hangs.outcome(truth, lint(folder))
        kind = {None: "finished", "running": "running"}.get(truth.fault, "failed")
        counts[kind, outcome, truth.writer] += 1
        if outcome not in random_hangs.acceptable(truth):
            print(f"seed {seed}: {outcome}, with {truth.writer} and the fault {truth.fault}")
    print(f"{'':32}", *(f"{writer:>10}" for writer in random_hangs.WRITERS))
    for row in sorted({key[:2] for key in counts}):
        cells = (f"{counts[(*row, writer)]:>10,}" for writer in random_hangs.WRITERS)
        print(f"{', '.join(row):32}", *cells)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
