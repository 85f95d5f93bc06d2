"""Writes one rank's Kineto events and host nodes side by side, as torch does."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

#: For each operation: its c10d operator, its recorded name, and its kernel.
SPELLINGS = {
    "all_reduce": ("allreduce_", "allreduce", "AllReduce_Sum_f32_RING_LL"),
    "broadcast": ("broadcast_", "broadcast", "Broadcast_RING_LL"),
    "all_gather": ("_allgather_base_", "_allgather_base", "AllGather_RING_LL"),
    "reduce_scatter": (
        "_reduce_scatter_base_",
        "_reduce_scatter_base",
        "ReduceScatter_Sum_f32_RING_LL",
    ),
    "all_to_all": ("alltoall_base_", "all_to_allv", "SendRecv"),
    "reduce": ("reduce_", "reduce", "Reduce_Sum_f32_RING_LL"),
    "gather": ("gather_", "gather", "SendRecv"),
    "scatter": ("scatter_", "scatter", "SendRecv"),
    "barrier": ("barrier", "barrier", "AllReduce_Sum_f32_RING_LL"),
    "send": ("send", "send", "SendRecv"),
    "recv": ("recv_", "recv", "SendRecv"),
}
COMPUTE_STREAM, NCCL_STREAM = 7, 20
#: For each device: the category of its runtime calls, and those that start a kernel and a copy.
_RUNTIMES = {
    "cuda": ("cuda_runtime", "cudaLaunchKernel", "cudaMemcpyAsync"),
    "xpu": ("xpu_runtime", "urEnqueueKernelLaunch", "urEnqueueUSMMemcpy"),
    "mtia": ("mtia_runtime", *["runFunction - job_prep_and_submit_for_execution"] * 2),
}


@dataclass(frozen=True)
class Collective:
    op: str
    elements: int = 1024
    group: str = "0"
    #: The root, or the other side of a send or receive, numbered within the group.
    peer: int = 0
    #: The ranks that call it; by default, the group's members.
    ranks: Sequence[int] | None = None
    #: Whether the autograd thread calls it, as it does DDP's all-reduce.
    backward: bool = False
    #: Whether it shares one kernel with its neighbours that are coalesced too.
    coalesced: bool = False
    kernel: str | None = None
    dtype: str = "Float"
    #: How long its kernel, or its span on a worker thread, lasts.
    wait_us: float | None = None
    tag: int = 0
    #: The numbers of the steps in which it is called; by default, all.
    steps: Sequence[int] | None = None


class Recorder:
    """Times are microseconds. ``clock`` is the host's."""

    def __init__(self, rank: int, pid: int, device: str) -> None:
        self.rank, self.pid, self.device = rank, pid, device
        self.clock = 0.0
        self.events: list[Json] = []
        self.nodes: list[Json] = []
        self.thread = 1
        self._ids, self._rf_id, self._correlation = 1, 0, 100_000
        self._open: dict[int, list[int]] = {}
        self._external: list[int] = []
        self._free: Counter[int] = Counter()

    def node(
        self,
        node: int,
        name: str,
        parent: int,
        rf_id: int,
        inputs: Sequence[tuple[Any, str]] = (),
        **attrs: Any,
    ) -> None:
        standard = {
            "rf_id": rf_id,
            "fw_parent": 0,
            "seq_id": -1,
            "scope": 0,
            "tid": self.thread,
            "fw_tid": 0,
            "op_schema": "",
        }
        shapes = [[value[3]] if kind.startswith("Tensor") else [] for value, kind in inputs]
        self.nodes.append(
            {
                "id": node,
                "name": name,
                "ctrl_deps": parent,
                "inputs": {
                    "values": [value for value, _ in inputs],
                    "shapes": shapes,
                    "types": [kind for _, kind in inputs],
                    "strides": [[1] * len(shape) for shape in shapes],
                },
                "outputs": {"values": [], "shapes": [], "types": [], "strides": []},
                "attrs": [
                    {
                        "name": key,
                        "type": "string" if isinstance(value, str) else "int64",
                        "value": value,
                    }
                    for key, value in (standard | attrs).items()
                ],
            }
        )

    def _new_id(self) -> int:
        self._ids += 1
        return self._ids

    def _stack(self) -> list[int]:
        if self.thread not in self._open:
            self._open[self.thread] = [self._new_id()]
            self.node(self._ids, "[pytorch|profiler|execution_trace|thread]", 1, 0)
        return self._open[self.thread]

    def table(self, groups: list[Json]) -> None:
        parent = self._stack()[-1]
        self._rf_id += 1
        self.node(
            self._new_id(),
            "## process_group:init ##",
            parent,
            self._rf_id,
            [(json.dumps(groups), "String")],
        )

    def slice(
        self, cat: str, name: str, ts: float, dur: float, args: Json, stream: int | None = None
    ) -> None:
        track = (
            {"pid": self.pid, "tid": self.pid + self.thread - 1}
            if stream is None
            else {"pid": 0, "tid": stream}
        )
        self.events.append(
            {"ph": "X", "cat": cat, "name": name, **track, "ts": ts, "dur": dur, "args": args}
        )

    @contextmanager
    def operator(
        self,
        name: str,
        cat: str = "cpu_op",
        inputs: Sequence[tuple[Any, str]] = (),
        args: Json | None = None,
        **attrs: Any,
    ) -> Iterator[None]:
        stack = self._stack()
        self._rf_id += 1
        node, rf_id, start, parent = self._new_id(), self._rf_id, self.clock, stack[-1]
        stack.append(node)
        self._external.append(500 + rf_id)
        self.clock += 4
        yield
        self.clock += 4
        ids = {"External id": self._external.pop(), "Record function id": rf_id}
        self.slice(cat, name, start, self.clock - start, ids | (args or {}))
        self.node(stack.pop(), name, parent, rf_id, inputs, **attrs)
        self.clock += 2

    def tensor(self, elements: int) -> tuple[list[Any], str]:
        device = "cpu" if self.device == "cpu" else f"{self.device}:0"
        return [self._new_id(), self._new_id(), 0, elements, 4, device], "Tensor(float)"

    def launch(
        self,
        name: str,
        dur: float,
        stream: int,
        cat: str = "kernel",
        owner: int = -1,
        args: Json | None = None,
    ) -> None:
        if self.device == "cpu":
            return
        self._correlation += 1
        ids = {"External id": self._external[owner], "correlation": self._correlation}
        runtime, starts_kernel, starts_copy = _RUNTIMES[self.device]
        self.slice(
            runtime, starts_kernel if cat == "kernel" else starts_copy, self.clock, 5, dict(ids)
        )
        start = max(self.clock + 10, self._free[stream] + 2)
        self._free[stream] = int(start + dur)
        queue = {"sycl queue" if self.device == "xpu" else "stream": stream}
        cat = "mtia_ccp_events" if self.device == "mtia" else cat
        self.slice(cat, name, start, dur, {**ids, "device": 0, **queue, **(args or {})}, stream)
        for phase, event in zip("sf", self.events[-2:], strict=True):
            place = {key: event[key] for key in ("pid", "tid", "ts")}
            self.events.append(
                {"ph": phase, "id": self._correlation, **place, "cat": "ac2g", "name": "ac2g"}
            )
        self.clock += 6

    def compute(self) -> None:
        with self.operator("aten::mm", inputs=[self.tensor(64)], args={"Input Dims": [[8, 8]]}):
            self.launch("ampere_sgemm_128x64_nn", 60, COMPUTE_STREAM)

    def copy(self) -> None:
        with self.operator("aten::copy_", inputs=[self.tensor(64)], args={"Input Dims": [[8, 8]]}):
            bandwidth = {"bytes": 256, "memory bandwidth (GB/s)": 12.5}
            self.launch(
                "Memcpy HtoD (Pinned -> Device)", 8, COMPUTE_STREAM, "gpu_memcpy", args=bandwidth
            )
