"""Grows the benchmark's inputs from real traces of the corpus, and builds its dumps."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path

from trace_lint.formats.chakra.proto import frame, frames, messages, unframe
from trace_lint.formats.source import open_source
from trace_lint.model import chakra
from trace_lint.model.faults import FaultLog
from trace_lint.testing import FlightJob

MB = 10**6
SEEDS = {
    "kineto": "hta_nccl_parser_config/nccl_data.json.gz",
    "rank": "real_megatron_tp2/kineto_0.json",
    "host": "real_resnet_host_only/host_0.json",
    "chakra": "real_megatron_tp2/chakra.0.et",
}


class Inputs:
    """Each input is a folder under ``work``, made on first use."""

    def __init__(self, shared: Path, work: Path) -> None:
        self.tools, self.work = shared / "tools", work

    def _seed(self, kind: str) -> Path:
        path = self.work / "seeds" / SEEDS[kind]
        if not path.exists():
            self._tool("corpus.py", self.work / "seeds", path.parent.name)
        return path

    def _tool(self, name: str, *arguments: object) -> None:
        command = [sys.executable, str(self.tools / name), *map(str, arguments)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def _file(self, folder: str, name: str) -> Path:
        (self.work / folder).mkdir(parents=True, exist_ok=True)
        return self.work / folder / name

    def kineto(self, megabytes: int, ranks: int = 1) -> Path:
        for rank in range(ranks):
            path = self._file(f"kineto-{megabytes}x{ranks}", f"rank-{rank}.json")
            if not path.exists():
                world = ["--rank", rank, "--world-size", max(2, ranks)]
                self._tool("scale_trace.py", self._seed("kineto"), path, "--mb", megabytes, *world)
        return path

    def ranks(self, count: int) -> Path:
        """A real step of 0.9 MB for each rank."""
        model = self._file("seeds", f"world-{count}.json")
        if not model.exists():
            self._tool(
                "scale_trace.py", self._seed("rank"), model, "--mb", 0, "--world-size", count
            )
            text = model.read_bytes()
            for rank in range(count):
                own = text.replace(b'"rank": 0', b'"rank": %d' % rank, 1)
                self._file(f"ranks-{count}", f"rank-{rank}.json").write_bytes(own)
        return self.work / f"ranks-{count}"

    def dumps(self, ranks: int) -> Path:
        """A sound job's full buffers, with calls in the world and in groups of eight."""
        folder = self.work / f"dumps-{ranks}"
        if not (folder / f"nccl_trace_rank_{ranks - 1}").exists():
            nodes = {str(1 + first // 8): range(first, first + 8) for first in range(0, ranks, 8)}
            job = FlightJob(ranks, groups=nodes)
            for rank in range(ranks):
                for call in range(2000):
                    group = str(1 + rank // 8) if call % 4 else "0"
                    job.call(group=group, ranks=[rank], size=1024 << call % 7, line=call % 20)
                job.write(folder, ranks=[rank])
                job.entries[rank].clear()
        return folder

    def host(self, megabytes: int) -> Path:
        path = self._file(f"host-{megabytes}", "rank-0.json")
        if path.exists():
            return path
        document = json.loads(self._seed("host").read_bytes())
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
        return path

    def chakra(self, megabytes: int) -> Path:
        """A converted graph, without the faults that would spare the forecast walking it."""
        path = self._file(f"chakra-{megabytes}", "chakra.0.et")
        Path(f"{path}.descriptor").write_bytes(messages().node.DESCRIPTOR.file.serialized_pb)
        if path.exists():
            return path
        with open_source(self._seed("chakra"), FaultLog()) as source:
            header, *framed = (each for batch, _ in frames(source) for each in batch)
        nodes = [messages().node.FromString(unframe(each)) for each in framed]
        stride = max(node.id for node in nodes)
        for node in nodes:
            node.type = chakra.COMP if node.type == chakra.METADATA else node.type
            node.ctrl_deps[:] = [other for other in node.ctrl_deps if other]
        with path.open("wb") as file:
            file.write(header)
            while file.tell() < megabytes * MB:
                for node in nodes:
                    file.write(frame(node))
                    node.id += stride
                    for deps in (node.ctrl_deps, node.data_deps):
                        deps[:] = [other + stride for other in deps]
        return path
