"""How often the test of `slower-steps` fails a changed job, and how often an unchanged one.

    python benchmarks/gate.py [--pairs N] [--seed N]

It draws the step times of two runs, and prints the tables of docs/gate.md.
"""

from __future__ import annotations

import argparse
import random
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from trace_lint import STANDARD_ERRORS, TOLERANCE, Change, Severity
from trace_lint_rules.common.slowdown import doubt, part_explains, slowdown

#: From the dice and the number of steps, the factor by which each step is longer.
Factors = Callable[[random.Random, int], list[float]]
#: Each run as a whole is up to this share faster or slower.
_DRIFT = 0.02
PAIRS = 2000
STEPS = (2, 3, 5, 10, 30, 100)


def _hiccup(dice: random.Random, steps: int) -> list[float]:
    slow = dice.randrange(steps)
    return [5 if step == slow else 1 for step in range(steps)]


def _stalls(dice: random.Random, steps: int) -> list[float]:
    phase = dice.randrange(3)
    return [3 if step % 3 == phase else 1 for step in range(steps)]


def _steady(factor: float) -> Factors:
    return lambda _, steps: [factor] * steps


def _uneven(dice: random.Random, steps: int) -> list[float]:
    return [dice.uniform(1.1, 3) for _ in range(steps)]


#: The standard deviation of a step's logarithm, and the factors of the earlier and the new run.
KINDS: dict[str, tuple[float, Factors, Factors]] = {
    "Unchanged": (0.05, _steady(1), _steady(1)),
    "Unchanged, with 20% noise": (0.2, _steady(1), _steady(1)),
    "Unchanged, but one step takes 5 times as long": (0.05, _steady(1), _hiccup),
    "Unchanged, and every third step stalls in both runs": (0.05, _stalls, _stalls),
    "20% slower, with 2% noise": (0.02, _steady(1), _steady(1.2)),
    "20% slower": (0.05, _steady(1), _steady(1.2)),
    "50% slower": (0.05, _steady(1), _steady(1.5)),
    "50% slower, with 20% noise": (0.2, _steady(1), _steady(1.5)),
    "50% slower than a run with a hiccup": (0.05, _hiccup, _steady(1.5)),
    "Each step takes 1.1 to 3 times as long": (0.05, _steady(1), _uneven),
    "Every third step takes 3 times as long": (0.05, _steady(1), _stalls),
}


def failing_share(kind: str, steps: int, pairs: int = PAIRS, seed: int = 0) -> float:
    noise, *runs = KINDS[kind]
    dice = random.Random(f"{seed} {kind} {steps}")

    def times(factors: Factors) -> list[float]:
        drift = 1 + dice.uniform(-_DRIFT, _DRIFT)
        return [drift * factor * dice.lognormvariate(0, noise) for factor in factors(dice, steps)]

    changes = (Change(*map(times, runs)) for _ in range(pairs))
    return sum(bool(slowdown(change, TOLERANCE, STANDARD_ERRORS)) for change in changes) / pairs


class Split(NamedTuple):
    """A step of two parts, each with its own noise."""

    noise: float  #: of all but the loader
    loader_share: float = 0.1
    loader_noise: float = 0.05
    added: float = 0  #: what the new run's loader adds, as a share of the step


SPLITS = {
    "No change": Split(0.05),
    "No change, with 20% noise": Split(0.2),
    "No change, and half is a loader with 30% noise": Split(0.05, 0.5, 0.3),
    "The loader adds 17%": Split(0.05, added=0.17),
    "The loader adds 17%, with 20% noise": Split(0.2, added=0.17),
}


def verdict_shares(kind: str, steps: int, pairs: int = PAIRS, seed: int = 0) -> str:
    """How often the whole rule gives an error, a warning and a note."""
    split, dice = SPLITS[kind], random.Random(f"{seed} {kind} {steps}")

    def parts(added: float) -> list[list[float]]:
        drift = 1 + dice.uniform(-_DRIFT, _DRIFT)
        rest = 1 - split.loader_share, split.noise
        return [
            [drift * share * dice.lognormvariate(0, noise) for _ in range(steps)]
            for share, noise in (rest, (split.loader_share + added, split.loader_noise))
        ]

    def verdict() -> Severity | None:
        runs, limits = (parts(0), parts(split.added)), (TOLERANCE, STANDARD_ERRORS)
        step = Change(*([sum(times) for times in zip(*run, strict=True)] for run in runs))
        part = max(map(Change, *runs), key=lambda change: change.after - change.before)
        fails = slowdown(step, *limits) or part_explains(step, part, *limits)
        return Severity.ERROR if fails else doubt(step, *limits)

    counts = Counter(verdict() for _ in range(pairs))
    error, warning, note = (100 * counts[severity] / pairs for severity in reversed(Severity))
    return f"{error:.1f} / {warning:.0f} / {note:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=PAIRS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print("| Steps in each run |", " | ".join(map(str, STEPS)), "|")
    print("|---|" + "--:|" * len(STEPS))
    for kind in KINDS:
        shares = (failing_share(kind, steps, args.pairs, args.seed) for steps in STEPS)
        print(f"| {kind} |", " | ".join(f"{share:.1%}" for share in shares), "|", flush=True)
    print("\n| Error / warning / note, in % |", " | ".join(map(str, STEPS)), "|")
    print("|---|" + "--:|" * len(STEPS))
    for kind in SPLITS:
        cells = (verdict_shares(kind, steps, args.pairs, args.seed) for steps in STEPS)
        print(f"| {kind} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
