"""Runs a plan from ``random_hangs`` on gloo, with a process for each rank, and dumps each rank.

usage: hanging_job.py PLAN.json...    The dumps are written beside each plan.
"""

import contextlib
import datetime
import json
import multiprocessing
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

#: In seconds. A job in which no rank has moved for this long has hung.
QUIET = 2.0
#: In seconds, the timeout of a job with a late rank.
SHORT_TIMEOUT = 8


def issue(call, groups):
    name, group, size, peer = call
    tensor, group = torch.ones(size), groups[group]
    if peer is not None:
        return (dist.isend if name == "send" else dist.irecv)(tensor, peer, group)
    if name == "all_gather":
        shards = [torch.ones(size) for _ in range(group.size())]
        return dist.all_gather(shards, tensor, group, async_op=True)
    if name == "broadcast":
        return dist.broadcast(tensor, dist.get_global_rank(group, 0), group, async_op=True)
    if name == "barrier":
        return dist.barrier(group, async_op=True)
    return dist.all_reduce(tensor, group=group, async_op=True)


def train(rank, plan, groups, moved):
    for number, step in enumerate(plan["programs"][rank]):
        if (rank, number) == (plan["culprit"], plan["step"]):
            if plan["fault"] == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if plan["fault"] == "late":
                moved.value = time.time() + SHORT_TIMEOUT + QUIET
                time.sleep(SHORT_TIMEOUT + QUIET)
            if plan["fault"] == "stall":
                time.sleep(600)
        for work in [issue(call, groups) for call in step]:
            work.wait()
        moved.value = max(moved.value, time.time())


def run_rank(rank, plan, folder, ready, moved, stop):
    world = len(plan["programs"])
    timeout = datetime.timedelta(seconds=SHORT_TIMEOUT if plan["fault"] == "late" else 600)
    dist.init_process_group("gloo", f"file://{folder}/store", timeout, world, rank)
    groups = {"0": dist.group.WORLD} | {
        name: dist.new_group(ranks, timeout)
        for name, ranks in plan["groups"].items()
        if name != "0"
    }

    def dump():
        stop.wait()
        data = torch._C._distributed_c10d._dump_fr_trace()
        (folder / "dumps" / f"rank_{rank}").write_bytes(data)
        time.sleep(600)  # If this rank left now, its peers' calls would fail before their dumps.

    threading.Thread(target=dump, daemon=True).start()
    ready.wait()
    with contextlib.suppress(RuntimeError):
        train(rank, plan, groups, moved)
    time.sleep(600)


def run(path):
    plan, folder = json.loads(path.read_text()), path.parent.resolve()
    (folder / "dumps").mkdir()
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TORCH_FR_BUFFER_SIZE=str(plan["keep"]))
    forks, world = multiprocessing.get_context("fork"), len(plan["programs"])
    ready, moved = forks.Barrier(world + 1), forks.Value("d", 0, lock=False)
    stop = Flag(folder / "stop")
    shared = plan, folder, ready, moved, stop
    ranks = [forks.Process(target=run_rank, args=(rank, *shared)) for rank in range(world)]
    try:
        for process in ranks:
            process.start()
        ready.wait(300)
        moved.value = max(moved.value, time.time())
        while time.time() - moved.value < QUIET:
            time.sleep(0.1)
        stop.path.touch()
        for rank, process in enumerate(ranks):
            dump = folder / "dumps" / f"rank_{rank}"
            while process.is_alive() and not (dump.exists() and dump.stat().st_size):
                time.sleep(0.05)
    finally:
        for process in ranks:
            process.kill()


class Flag:
    """A killed process can leave one of multiprocessing's events locked, but not a file."""

    def __init__(self, path):
        self.path = path

    def wait(self):
        while not self.path.exists():
            time.sleep(0.1)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        run(Path(argument))
