"""Measures trace-lint beside its peers, as whole processes, and prints a Markdown table.

    python benchmarks/run.py WORK_DIR [--hta-python PYTHON] [--chakra-python PYTHON]
        [--torchfrtrace PATH] [--only NAME ...]

The inputs, over 30 GB, are made in WORK_DIR and kept. Needs Linux.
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

from inputs import LOG_LINES, MB, Inputs
from shapes import SHAPES

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / "benchmarks" / "peers.py"
Command = list[object]

# A child's peak memory starts from its parent's, so a process of a few MB does the measuring.
_MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
child.stdout.read()
# Until it is reaped, the process shows its own CPU time apart from that of its workers.
os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
ticks = open(f"/proc/{child.pid}/stat").read().rpartition(")")[2].split()[11:13]
own = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, own, status)
"""
_READ_LINES = "import sys\nfor line in open(sys.argv[1], 'rb'): pass"


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    #: The CPU time of the main process alone.
    own_cpu: float


class Row(NamedTuple):
    work: str
    result: str
    #: What the result was worked out from.
    measured: str = ""


def once(command: Command) -> Cost:
    output = subprocess.check_output([sys.executable, "-S", "-c", _MEASURE, *map(str, command)])
    wall, cpu, peak, own, status = map(float, output.split())
    if os.waitstatus_to_exitcode(int(status)) not in (0, 1):  # 1 is for findings.
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return Cost(wall, cpu, peak * 1024 / MB, own)


def lint(path: Path, *flags: object) -> Command:
    program = Path(sys.executable).with_name("trace-lint")
    return [program, "check", path, "--isolated", *(flags or ("--no-cache", "--jobs", 1))]


class Suite:
    def __init__(self, inputs: Inputs, options: argparse.Namespace) -> None:
        self.inputs, self.repeats = inputs, options.repeats
        self.hta_python, self.torchfrtrace = options.hta_python, options.torchfrtrace
        self.chakra_python = options.chakra_python

    def measure(self, *commands: Command, times: int = 1) -> list[Cost]:
        """Medians, with the commands taking turns so that a slow spell hits them alike."""
        rounds = [[once(command) for command in commands] for _ in range(self.repeats * times)]
        return [
            Cost(*map(statistics.median, zip(*costs, strict=True)))
            for costs in zip(*rounds, strict=True)
        ]

    def against(self, work: str, path: Path, peer: str, times: int = 1) -> Row:
        ours, theirs = self.measure(lint(path), [sys.executable, PEERS, peer, path], times=times)
        result = f"{ours.cpu / theirs.cpu:.2f} times {peer}, {ours.megabytes:,.0f} MB"
        return Row(work, result, f"{ours.cpu:.2f} s against {theirs.cpu:.2f} s")

    def shapes(self) -> Iterator[Row]:
        for name, shape in SHAPES.items():
            folder = self.inputs.shape(name)
            size = sum(path.stat().st_size for path in folder.iterdir()) / MB
            described = shape.description.format(f"{shape.usual:,}")
            yield self.against(f"{described} ({size:,.0f} MB)", folder, "orjson")

    def growth(self) -> Iterator[Row]:
        for name in SHAPES:
            # Ten runs last as long as the large one, and so meet as many slow spells.
            small = shlex.join(map(str, lint(self.inputs.shape(name))))
            ten, large = self.measure(
                ["sh", "-c", "; ".join([small] * 10)], lint(self.inputs.shape(name, 10))
            )
            result = f"{10 * large.cpu / ten.cpu:.1f} times the time, {large.megabytes:,.0f} MB"
            yield Row(
                f"{name}, ten times as large",
                result,
                f"{large.cpu:.1f} s against {ten.cpu / 10:.2f} s",
            )

    def ranks(self) -> Iterator[Row]:
        (cost,) = self.measure(lint(self.inputs.shape("long-ranks")))
        yield Row(
            "256 ranks of 20,000 collectives", f"{cost.megabytes:,.0f} MB", f"{cost.cpu:.0f} s"
        )

    def hta(self) -> Iterator[Row]:
        if self.hta_python:
            folder = self.inputs.shape("training")
            ours, hta = self.measure(lint(folder), [self.hta_python, PEERS, "hta", folder])
            said = f"{ours.cpu:.2f} s against {hta.cpu:.1f} s"
            yield Row(
                "training, against HTA's load", f"{hta.cpu / ours.cpu:.0f} times faster", said
            )

    def host(self) -> Iterator[Row]:
        yield self.against("300 MB host ET", self.inputs.host(300), "orjson")

    def chakra(self) -> Iterator[Row]:
        yield self.against("`.et` of 500,000 nodes", self.inputs.chakra(500_000), "protobuf")

    def flight(self) -> Iterator[Row]:
        folder = self.inputs.dumps(512)
        yield self.against("512 flight-recorder dumps of 2,000 entries", folder, "pickle")
        if self.torchfrtrace:
            few = self.inputs.dumps(64)
            for name, command in (
                ("trace-lint", lint(few)),
                ("torchfrtrace", [self.torchfrtrace, few, "--prefix", "nccl_trace_rank_"]),
            ):
                cost = once(command)
                yield Row(
                    f"64 such dumps, {name}", f"{cost.megabytes:,.0f} MB", f"{cost.cpu:.1f} s"
                )

    def cluster(self) -> Iterator[Row]:
        for hung in (False, True):
            tenth, whole = (self.inputs.dumps(ranks, 200, hung) for ranks in (1640, 16_384))
            small, two, one = self.measure(
                *(lint(folder, "--no-cache", "--jobs", 2) for folder in (tenth, whole)), lint(whole)
            )
            yield Row(
                f"16,384 dumps of 200 entries of a {'hung' if hung else 'sound'} job, with 2 jobs",
                f"{two.wall / small.wall:.1f} times a tenth of them,"
                f" {one.wall / two.wall:.2f} times faster than 1 job, {two.megabytes:,.0f} MB",
                f"{two.wall:.1f} s against {small.wall:.2f} s and {one.wall:.1f} s of wall time;"
                f" the main process takes {two.own_cpu / one.cpu:.0%} of one job's CPU time",
            )

    def archive(self) -> Iterator[Row]:
        (folder, packed), (_, tenth) = self.inputs.tarball(256), self.inputs.tarball(26)
        for verb in ("repair", "convert"):
            plain, whole, small = self.measure(
                *(self._writing(verb, path) for path in (folder, packed, tenth))
            )
            yield Row(
                f"`{verb}` of a tar.gz of 256 ranks",
                f"{whole.cpu / plain.cpu:.2f} times its folder,"
                f" {whole.cpu / small.cpu:.1f} times a tenth of the ranks",
                f"{whole.cpu:.2f} s against {plain.cpu:.2f} s and {small.cpu:.2f} s",
            )

    def logs(self) -> Iterator[Row]:
        for name in LOG_LINES:
            path = self.inputs.log(name, 1000)
            ours, loop = self.measure(lint(path), [sys.executable, "-c", _READ_LINES, path])
            result = (
                f"{ours.cpu / loop.cpu:.1f} times a loop over its lines, {ours.megabytes:,.0f} MB"
            )
            yield Row(
                f"a log of 1 GB: {name}", result, f"{ours.cpu:.2f} s against {loop.cpu:.2f} s"
            )

    def validators(self) -> Iterator[Row]:
        plain = lint(self.inputs.shape("training"))
        usual, more = self.measure(plain, [*plain, "--extend-select", "validators"])
        said = f"{more.cpu:.2f} s against {usual.cpu:.2f} s"
        yield Row(
            "training, with `validators`", f"{more.cpu / usual.cpu:.2f} times the default", said
        )

    def repair(self) -> Iterator[Row]:
        folder = self.inputs.shape("bad-bytes")
        checked, repaired = self.measure(lint(folder), self._writing("repair", folder))
        said = f"{repaired.cpu:.2f} s against {checked.cpu:.2f} s"
        yield Row(
            "`repair` of sparse bad bytes", f"{repaired.cpu / checked.cpu:.2f} times `check`", said
        )

    def _writing(self, verb: str, path: Path, jobs: int = 1) -> Command:
        program, _, *flags = lint(path, "--no-cache", "--jobs", jobs)
        out = self.inputs.work / "written"
        command = shlex.join(map(str, [program, verb, *flags, "--out", out]))
        return ["sh", "-c", f"rm -rf {shlex.quote(str(out))}; {command}"]

    def convert(self) -> Iterator[Row]:
        small, large = self.inputs.capture(20), self.inputs.capture(100)
        if self.chakra_python:
            ours, theirs = self.measure(
                self._writing("convert", small), [self.chakra_python, PEERS, "chakra", small]
            )
            result = f"{theirs.cpu / ours.cpu:.1f} times faster than link plus convert"
            said = f"{ours.cpu:.2f} s against {theirs.cpu:.1f} s"
            yield Row("`convert`, 2 ranks of 10,000 kernels", result, said)
        few, many, pooled = self.measure(
            self._writing("convert", small),
            self._writing("convert", large),
            self._writing("convert", large, jobs=2),
        )
        result = f"{many.cpu / few.cpu:.1f} times the time, {many.megabytes:,.0f} MB"
        yield Row(
            "`convert`, 5 times the steps", result, f"{many.cpu:.2f} s against {few.cpu:.2f} s"
        )
        result = f"{many.wall / pooled.wall:.2f} times faster"
        yield Row("the same with 2 jobs", result, f"{pooled.wall:.2f} s against {many.wall:.2f} s")

    def jobs(self) -> Iterator[Row]:
        for work, folder in (
            ("one file of 1 GB", self.inputs.shape("training", 3)),
            ("one file of 343 MB, gzipped", self.inputs.gzipped("training")),
            ("one host ET of 300 MB", self.inputs.host(300)),
            ("256 ranks", self.inputs.shape("ranks")),
        ):
            one, two = self.measure(*(lint(folder, "--no-cache", "--jobs", n) for n in (1, 2)))
            serial = f"the main process takes {two.own_cpu / one.cpu:.0%} of one job's CPU time"
            said = f"{two.wall:.2f} s against {one.wall:.2f} s of wall time; {serial}"
            yield Row(f"{work}, with 2 jobs", f"{one.wall / two.wall:.2f} times faster", said)
        # What the machine itself gains from a second CPU bounds the rows above.
        alone = shlex.join(map(str, lint(self.inputs.shape("training"))))
        in_turn, at_once = self.measure(
            ["sh", "-c", f"{alone}; {alone}"], ["sh", "-c", f"{alone} & {alone}; wait"]
        )
        yield Row(
            "two separate checks, at once and not in turn",
            f"{in_turn.wall / at_once.wall:.2f} times faster",
            f"{at_once.wall:.2f} s against {in_turn.wall:.2f} s of wall time",
        )

    def cache(self) -> Iterator[Row]:
        folder = self.inputs.shape("training")
        os.environ["TRACE_LINT_CACHE_DIR"] = str(self.inputs.work / "cache")
        time.sleep(2)  # A file that was written just now is not cached.
        once(lint(folder, "--jobs", 1))
        cold, warm = self.measure(lint(folder), lint(folder, "--jobs", 1))
        said = f"{warm.cpu:.2f} s against {cold.cpu:.2f} s"
        yield Row("training, from the cache", f"{warm.cpu / cold.cpu:.2f} times a first run", said)

    def startup(self) -> Iterator[Row]:
        imports: Command = [sys.executable, "-c", "import numpy, pydantic, typer"]
        ours, bare = self.measure(lint(ROOT / "fixtures" / "sound"), imports, times=3)
        result = f"{ours.cpu / bare.cpu:.2f} times importing NumPy, pydantic and typer"
        yield Row("`fixtures/sound`", result, f"{ours.cpu:.2f} s against {bare.cpu:.2f} s")


NAMES = (
    "shapes", "growth", "ranks", "hta", "host", "chakra", "flight", "cluster", "logs",
    "validators", "repair", "convert", "archive", "jobs", "cache", "startup",
)  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--hta-python", help="a Python with HolisticTraceAnalysis 0.5.0")
    parser.add_argument("--chakra-python", help="a Python with mlc-chakra 1.0.0")
    parser.add_argument("--torchfrtrace", help="the path of that program, from torch 2.13")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    inputs = Inputs(options.work.resolve())
    suite = Suite(inputs, options)
    print("| Work | Result | Measured |\n|---|---|---|")
    for name in options.only:
        benchmark: Callable[[], Iterator[Row]] = getattr(suite, name)
        for row in benchmark():
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
