"""Kineto traces of the shapes that real captures have, written as text at any size."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

#: Each unit of work takes one slot of the clock, in microseconds.
_START, _SLOT, _STEPS = 1_000_000_000, 20, 4
_HOST = '"pid": 4000, "tid": 4000'
_NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"

#: From the number of a slot to the text of its events.
Unit = Callable[[int], str]


def _slice(cat: str, name: str, start: int, length: int, args: str, track: str = _HOST) -> str:
    where = f'{track}, "ts": {_START + start}, "dur": {length}'
    return f'{{"ph": "X", "cat": "{cat}", "name": "{name}", {where}, "args": {{{args}}}}},\n'


def _launch(slot: int, owner: int, kernel: str, stream: int, facts: str = "") -> str:
    ids, time = f'"External id": {owner}, "correlation": {10**7 + slot}', slot * _SLOT
    on_device = f'{ids}, "stream": {stream}{facts}'
    return _slice("cuda_runtime", "cudaLaunchKernel", time + 4, 5, ids) + _slice(
        "kernel", kernel, time + 12, 6, on_device, track=f'"pid": 0, "tid": {stream}'
    )


def operator(slot: int, name: str = "aten::mm", more: str = "") -> str:
    own = _slice("cpu_op", name, slot * _SLOT + 1, 14, f'"External id": {3 * slot + 1}{more}')
    return own + _launch(slot, 3 * slot + 1, "ampere_sgemm_128x64_nn", stream=7)


def collective(slot: int, size: int = 2, group: int = 0) -> str:
    elements, time = 4096 + slot % 7, slot * _SLOT
    facts = (
        f', "Collective name": "allreduce", "dtype": "Float", "In msg nelems": {elements},'
        f' "Out msg nelems": {elements}, "Group size": {size}, "Process Group Name": "{group}"'
    )
    call = _slice("cpu_op", "c10d::allreduce_", time, 18, f'"External id": {3 * slot + 1}')
    stated = f'"External id": {3 * slot + 2}{facts}'
    record = _slice("cpu_op", "record_param_comms", time + 1, 16, stated)
    return call + record + _launch(slot, 3 * slot + 2, _NCCL, stream=20, facts=facts)


def python_frame(slot: int) -> str:
    """Built-in methods carry their object's address, so one name in five is new."""
    name = f"<built-in method view of Tensor object at 0x7f{slot // 5 * 80:010x}>"
    ids = f'"Python parent id": null, "Python id": {slot}, "Ev Idx": {slot}'
    frame = _slice("python_function", name, slot * _SLOT, 19, ids)
    return frame if slot % 50 else frame + operator(slot)


def training(slot: int) -> str:
    """Operators with ``record_shapes=True`` and the arrows to their kernels; now and then, NCCL."""
    if slot % 100 == 99:
        return collective(slot)
    shapes = (
        f', "Record function id": 0, "Sequence number": {slot}, "Fwd thread id": 0,'
        ' "Concrete Inputs": ["", ""], "Input type": ["c10::BFloat16", "c10::BFloat16"],'
        ' "Input Strides": [[4096, 1], [1, 4096]], "Input Dims": [[8192, 4096], [4096, 1024]],'
        f' "Ev Idx": {slot}'
    )
    arrow = f'"id": {10**7 + slot}, "cat": "ac2g", "name": "ac2g", "ts": {_START + slot * _SLOT}'
    arrows = f'{{"ph": "s", {_HOST}, {arrow}}},\n{{"ph": "f", "pid": 0, "tid": 7, {arrow}}},\n'
    return operator(slot, more=shapes) + arrows


def _events(slots: int, unit: Unit) -> Iterator[str]:
    yield from map(unit, range(slots))
    length = -(-slots * _SLOT // _STEPS)
    steps = (
        _slice("user_annotation", f"ProfilerStep#{n + 1}", n * length, length, "")
        for n in range(_STEPS)
    )
    yield "".join(steps).removesuffix(",\n")


def _write(path: Path, header: dict[str, Any], events: Iterable[str]) -> None:
    # Latin-1 lets a name hold a byte that is not UTF-8.
    with path.open("w", encoding="latin-1") as file:
        file.write(json.dumps(header)[:-1] + ',\n"traceEvents": [\n')
        file.writelines(events)
        file.write("\n]}\n")


def write_job(
    folder: Path, slots: int, unit: Unit, *, ranks: int = 1, groups: int = 1, cycles: int = 1
) -> None:
    """Every rank and every profiling cycle gets the same events."""
    shared = None if ranks * cycles == 1 else ["".join(_events(slots, unit))]
    members = list(range(ranks))
    table = [{"pg_name": str(n), "pg_size": ranks, "ranks": members} for n in range(groups)]
    for cycle in range(cycles):
        for rank in members:
            job = {"backend": "nccl", "rank": rank, "world_size": ranks, "pg_config": table}
            header = {"baseTimeNanoseconds": cycle * 10**11, "distributedInfo": job}
            path = folder / f"rank-{rank}.{cycle}.pt.trace.json"
            _write(path, header, shared or _events(slots, unit))


class Shape(NamedTuple):
    #: With ``{}`` for the count.
    description: str
    usual: int
    write: Callable[[Path, int], None]


def _one_rank(unit: Unit) -> Callable[[Path, int], None]:
    return lambda folder, count: write_job(folder, count, unit)


def _ranks(collectives: int) -> Callable[[Path, int], None]:
    return lambda folder, n: write_job(folder, collectives, lambda s: collective(s, n), ranks=n)


def _groups(folder: Path, count: int) -> None:
    write_job(folder, 4 * count, lambda s: collective(s, group=s % count), ranks=2, groups=count)


def _cycles(folder: Path, count: int) -> None:
    def unit(slot: int) -> str:
        return operator(slot) if slot % 25 else collective(slot)

    write_job(folder, 200, unit, ranks=2, cycles=count // 2)


def _bad_bytes(slot: int) -> str:
    return training(slot) if slot % 300 else operator(slot, "caf\xe9")


SHAPES = {
    "operators": Shape("{} operators on one rank", 400_000, _one_rank(operator)),
    "training": Shape("{} operators with shapes and arrows", 360_000, _one_rank(training)),
    "stacks": Shape("{} Python frames", 1_000_000, _one_rank(python_frame)),
    "collectives": Shape(
        "2 ranks of {} collectives", 100_000, lambda f, n: write_job(f, n, collective, ranks=2)
    ),
    "ranks": Shape("{} ranks of 1,000 collectives", 256, _ranks(1000)),
    "groups": Shape("{} process groups", 10_000, _groups),
    "cycles": Shape("{} small files in one folder", 1000, _cycles),
    "backslash": Shape(
        "{} names that end in a backslash", 40_000, _one_rank(lambda s: operator(s, "load C:\\"))
    ),
}
#: Inputs for single benchmarks, and no rows of the table of shapes.
EXTRAS = {
    "long-ranks": Shape("{} ranks of 20,000 collectives", 256, _ranks(20_000)),
    "bad-bytes": Shape("{} operators, one in 300 with a bad byte", 120_000, _one_rank(_bad_bytes)),
}
