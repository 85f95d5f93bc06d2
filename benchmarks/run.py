"""Measures trace-lint beside its peers, as whole processes, and prints a Markdown table.

    python benchmarks/run.py WORK_DIR [--hta-python PYTHON] [--torchfrtrace PATH] [--only NAME ...]

The inputs, about 9 GB, are made in WORK_DIR and kept. Needs a POSIX system.
"""

from __future__ import annotations

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from inputs import Inputs

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / "benchmarks" / "peers.py"
Command = list[object]

# A child's peak memory starts from its parent's, so a process of a few MB does the measuring.
_MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
lines = child.stdout.read().count(b"\\n")
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, lines, status)
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    lines: float


class Row(NamedTuple):
    work: str
    measured: str
    value: float
    limit: float
    at_least: bool = False

    @property
    def holds(self) -> bool:
        return self.value >= self.limit if self.at_least else self.value <= self.limit


def once(command: Command) -> Cost:
    output = subprocess.check_output([sys.executable, "-S", "-c", _MEASURE, *map(str, command)])
    wall, cpu, peak, lines, status = map(float, output.split())
    if status:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return Cost(wall, cpu, peak * (1 if sys.platform == "darwin" else 1024) / 1e6, lines)


def lint(path: Path, *flags: object) -> Command:
    program = Path(sys.executable).with_name("trace-lint")
    return [program, "check", path, "--isolated", *(flags or ("--no-cache", "--jobs", 1))]


def halves(folder: Path) -> Command:
    """Two separate commands at once, each with half of the files: what the machine allows."""
    files = sorted(folder.iterdir())
    first, second = (
        shlex.join(map(str, [*lint(own[0]), *own[1:]])) for own in (files[::2], files[1::2])
    )
    return ["sh", "-c", f"{first} & {second} && wait $!"]


class Suite:
    def __init__(
        self, inputs: Inputs, repeats: int, hta_python: str | None, torchfrtrace: str | None
    ) -> None:
        self.inputs, self.repeats = inputs, repeats
        self.hta_python, self.torchfrtrace = hta_python, torchfrtrace

    def measure(self, *commands: Command, times: int = 1) -> list[Cost]:
        """Medians, with the commands taking turns so that a slow spell hits them alike."""
        rounds = [[once(command) for command in commands] for _ in range(self.repeats * times)]
        return [
            Cost(*map(statistics.median, zip(*costs, strict=True)))
            for costs in zip(*rounds, strict=True)
        ]

    def against(
        self, work: str, path: Path, peer: str, limit: float, times: int = 1
    ) -> tuple[Row, Cost]:
        ours, theirs = self.measure(lint(path), [sys.executable, PEERS, peer, path], times=times)
        said = f"{ours.cpu:.2f} s against {theirs.cpu:.2f} s"
        return Row(f"{work}, CPU time against {peer}", said, ours.cpu / theirs.cpu, limit), ours

    def kineto(self) -> Iterator[Row]:
        row, ours = self.against("300 MB Kineto", self.inputs.kineto(300), "orjson", 0.8)
        yield row
        yield Row("the same, peak MB", "", ours.megabytes, 300)

    def hta(self) -> Iterator[Row]:
        if self.hta_python:
            path = self.inputs.kineto(300)
            ours, hta = self.measure(lint(path), [self.hta_python, PEERS, "hta", path])
            said = f"{ours.cpu:.2f} s against {hta.cpu:.1f} s"
            yield Row(
                "300 MB Kineto, times faster than HTA's load", said, hta.cpu / ours.cpu, 7, True
            )

    def gigabytes(self) -> Iterator[Row]:
        # Ten runs last as long as the large one, and so meet as many of the machine's slow spells.
        small = shlex.join(map(str, lint(self.inputs.kineto(300))))
        ten, large = self.measure(
            ["sh", "-c", " && ".join([small] * 10)], lint(self.inputs.kineto(3000))
        )
        said = f"{large.cpu:.1f} s against {ten.cpu / 10:.2f} s"
        yield Row("3 GB against 300 MB, CPU time", said, 10 * large.cpu / ten.cpu, 11)
        yield Row("3 GB, peak MB", "", large.megabytes, 1500)

    def host(self) -> Iterator[Row]:
        yield self.against("300 MB host ET", self.inputs.host(300), "orjson", 0.6)[0]

    def chakra(self) -> Iterator[Row]:
        yield self.against("100 MB `.et`", self.inputs.chakra(100), "protobuf", 2, times=5)[0]

    def ranks(self) -> Iterator[Row]:
        few, many = self.measure(*(lint(self.inputs.ranks(n), "--no-cache") for n in (128, 1024)))
        said = f"{many.wall:.1f} s against {few.wall:.2f} s"
        yield Row("1,024 ranks against 128, wall time", said, many.wall / few.wall, 9)
        yield Row("1,024 ranks, peak MB of the largest process", "", many.megabytes, 500)
        yield Row("1,024 ranks, lines of output", "", many.lines, 40)

    def flight(self) -> Iterator[Row]:
        folder = self.inputs.dumps(512)
        row, ours = self.against("512 dumps of 2,000 entries", folder, "pickle", 2.5)
        yield row
        yield Row("the same, peak MB", "", ours.megabytes, 400)
        if self.torchfrtrace:
            theirs = once([self.torchfrtrace, folder, "--prefix", "nccl_trace_rank_"])
            said = f"{ours.cpu:.1f} s against {theirs.cpu:.0f} s and {theirs.megabytes:,.0f} MB"
            yield Row(
                "the same, times faster than torchfrtrace", said, theirs.cpu / ours.cpu, 1, True
            )

    def jobs(self) -> Iterator[Row]:
        for size in (300, 100):
            folder = self.inputs.kineto(size, ranks=8).parent
            one, two, apart = self.measure(
                *(lint(folder, "--no-cache", "--jobs", n) for n in (1, 2)), halves(folder)
            )
            work = f"8 files of {size} MB, times faster with 2 jobs"
            said = f"{two.wall:.2f} s against {one.wall:.2f} s; {apart.wall:.2f} s without a pool"
            yield Row(work, said, one.wall / two.wall, 1.7, True)

    def cache(self) -> Iterator[Row]:
        path = self.inputs.kineto(300)
        os.environ["TRACE_LINT_CACHE_DIR"] = str(self.inputs.work / "cache")
        time.sleep(2)  # A file that was written just now is not cached.
        once(lint(path, "--jobs", 1))
        cold, warm = self.measure(lint(path), lint(path, "--jobs", 1))
        said = f"{warm.wall:.2f} s against {cold.wall:.2f} s"
        yield Row("300 MB cached against cold, wall time", said, warm.wall / cold.wall, 0.2)

    def startup(self) -> Iterator[Row]:
        imports: Command = [sys.executable, "-c", "import numpy, pydantic, typer"]
        ours, bare = self.measure(lint(ROOT / "fixtures" / "sound"), imports, times=5)
        said = f"{ours.wall:.2f} s against {bare.wall:.2f} s"
        yield Row(
            "`fixtures/sound` against the three imports, wall time", said, ours.wall / bare.wall, 2
        )


NAMES = (
    "kineto",
    "hta",
    "gigabytes",
    "host",
    "chakra",
    "ranks",
    "flight",
    "jobs",
    "cache",
    "startup",
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--shared", type=Path, default=ROOT.parent / "shared")
    parser.add_argument("--hta-python", help="a Python with HolisticTraceAnalysis 0.5.0")
    parser.add_argument("--torchfrtrace", help="the path of that program, from torch 2.13")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    suite = Suite(
        Inputs(options.shared, options.work.resolve()),
        options.repeats,
        options.hta_python,
        options.torchfrtrace,
    )
    print("| Work | Measured | Result | Target | Holds |\n|---|---|--:|--:|---|")
    missed = False
    for name in options.only:
        benchmark: Callable[[], Iterator[Row]] = getattr(suite, name)
        for row in benchmark():
            value = f"{row.value:.2f}" if row.measured else f"{row.value:,.0f}"
            target = f"{'at least' if row.at_least else 'at most'} {row.limit:,g}"
            cells = (row.work, row.measured, value, target, "yes" if row.holds else "**no**")
            print(f"| {' | '.join(cells)} |", flush=True)
            missed |= not row.holds
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
