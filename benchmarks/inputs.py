"""Builds the benchmarks' inputs."""

from __future__ import annotations

import gzip
import json
import shutil
import tarfile
from pathlib import Path

from shapes import EXTRAS, SHAPES

from trace_lint.formats.chakra.proto import messages
from trace_lint.testing import FlightJob, Job, comm, comp, write_graph

MB = 10**6
_STEP = "step {0} loss 2.{0:04} loaded a batch from shard-{0} lr 3e-4"
_CAUGHT = (
    'Traceback (most recent call last):\n  File "/app/data.py", line {0}, in load\nKeyError: {0}'
)
#: By name: what a log's lines hold, for the step in place of ``{0}``.
LOG_LINES = {
    "steps": "[rank1]: " + _STEP,
    "colours": "\x1b[36m(Worker pid=7)\x1b[0m " + _STEP,
    "json-lines": '{{"log": "' + _STEP + '\\n", "stream": "stderr"}}',
    "near-misses": "watchdog timeout 600, Error rate 0.{0}, out of memory 0, NCCL WARN at step {0}",
    "caught-errors": _CAUGHT + "\n" + _STEP,
}


class Inputs:
    """Each input is a folder under ``work``, made on first use."""

    def __init__(self, work: Path) -> None:
        self.work = work

    def _file(self, folder: str, name: str) -> Path:
        (self.work / folder).mkdir(parents=True, exist_ok=True)
        return self.work / folder / name

    def shape(self, name: str, scale: float = 1) -> Path:
        shape = (SHAPES | EXTRAS)[name]
        count = round(shape.usual * scale)
        folder = self.work / f"{name}-{count}"
        if not folder.exists():
            partial = self._file(f".{folder.name}", "any").parent
            shape.write(partial, count)
            partial.rename(folder)
        return folder

    def gzipped(self, name: str) -> Path:
        path = self._file(f"{name}-gzip", "trace.json.gz")
        if not path.exists():
            (plain,) = self.shape(name).iterdir()
            with plain.open("rb") as source, gzip.open(path, "wb", compresslevel=6) as target:
                shutil.copyfileobj(source, target)
        return path.parent

    def dumps(self, ranks: int, entries: int = 2000, hung: bool = False) -> Path:
        """A job's full buffers, with calls in the world and in groups of eight.

        As torch's do, each dump lists every rank of the world. If ``hung``, all wait for rank 5.
        """
        folder = self.work / f"dumps-{ranks}x{entries}{'-hung' * hung}"
        if not (folder / f"nccl_trace_rank_{ranks - 1}").exists():
            nodes = {str(1 + first // 8): range(first, first + 8) for first in range(0, ranks, 8)}
            job = FlightJob(ranks, groups=nodes)
            for rank in range(ranks):
                for call in range(entries):
                    group = str(1 + rank // 8) if call % 4 else "0"
                    job.call(group=group, ranks=[rank], size=1024 << call % 7, line=call % 20)
                if hung and rank != 5:
                    job.call(ranks=[rank], state="started")
                job.write(folder, ranks=[rank])
                job.entries[rank].clear()
        return folder

    def tarball(self, ranks: int) -> tuple[Path, Path]:
        """A job's folder, and a tar.gz of it whose members are in reverse order."""
        folder, packed = self.work / f"job-{ranks}", self.work / f"job-{ranks}.tar.gz"
        if not packed.exists():
            Job(ranks, steps=4, operators=120).write(folder, "kineto")
            with tarfile.open(f"{packed}.partial", "w:gz", compresslevel=6) as archive:
                for path in sorted(folder.rglob("*.json"), reverse=True):
                    archive.add(path, path.name)
            Path(f"{packed}.partial").rename(packed)
        return folder, packed

    def host(self, megabytes: int) -> Path:
        """A generated step, repeated."""
        path = self._file(f"host-{megabytes}", "rank-0.json")
        if path.exists():
            return path.parent
        document = Job(steps=1, operators=400, ranks=[0]).host[0]
        nodes = document.pop("nodes")
        once = {n["id"] for n in nodes if n["name"].startswith(("[pytorch", "## process_group"))}
        stride, shift = max(node["id"] for node in nodes), 0
        with path.open("w") as file:
            file.write(json.dumps(document)[:-1] + ', "nodes": [\n')
            while file.tell() < megabytes * MB:
                for node in (node for node in nodes if node["id"] not in once):
                    parent = node["ctrl_deps"] + shift * (node["ctrl_deps"] not in once)
                    rf_id, *attrs = node["attrs"]
                    attrs.insert(0, rf_id | {"value": rf_id["value"] + shift})
                    moved = {"id": node["id"] + shift, "ctrl_deps": parent, "attrs": attrs}
                    file.write(json.dumps(node | moved) + ",\n")
                shift += stride
            file.write(",\n".join(json.dumps(n) for n in nodes if n["id"] in once) + "\n]}\n")
        return path.parent

    def capture(self, steps: int) -> Path:
        """The host ETs and Kineto traces of two ranks, with 500 kernels in each step."""
        folder = self.work / f"capture-{steps}"
        if not folder.exists():
            partial = self.work / f".{folder.name}"
            Job(steps=steps, operators=500).write(partial, "host", "kineto").rename(folder)
        return folder

    def chakra(self, nodes: int) -> Path:
        """A chain of compute, with a collective in every 200 nodes."""
        path = self._file(f"chakra-{nodes}", "chakra.0.et")
        Path(f"{path}.descriptor").write_bytes(messages().node.DESCRIPTOR.file.serialized_pb)
        if not path.exists():
            attrs = {"rf_id": 7, "tid": 1, "stream": 7, "op_schema": "aten::mm(Tensor, Tensor)"}
            after = ([n - 1] if n else [] for n in range(nodes))
            made = (
                comp(n, own, **attrs) if n % 200 else comm(n, "all_reduce", own)
                for n, own in enumerate(after)
            )
            write_graph(path, made)
        return path

    def log(self, name: str, megabytes: int) -> Path:
        """A long log of one of ``LOG_LINES``, which ends in a hang."""
        path = self._file(f"log-{name}-{megabytes}", "train.log")
        if not path.exists():
            block = "".join(LOG_LINES[name].format(step) + "\n" for step in range(10_000))
            with path.open("w") as log:
                log.writelines([block] * (megabytes * MB // len(block)))
                log.write(FlightJob(4).call().call(ranks=[0, 1, 3], state="started").log())
        return path
