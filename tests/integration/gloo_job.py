"""A real three-rank gloo job, recorded once as it should be and once with each of several bugs.

python gloo_job.py OUT_DIR
"""

import gc
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.profiler import ExecutionTraceObserver, profile, schedule

WORLD = 3
#: For each recording, the rank that misbehaves in its middle step. gloo raises no error for these.
CULPRITS = {"sound": None, "dtype": 2, "skip": 1, "swap": 0, "subgroup": 1, "no-recv": 2}


def step(rank, bug, subgroup):
    shapes = [(4, 8), (2, 16)]
    for shape in reversed(shapes) if bug == "swap" else shapes:
        dist.all_reduce(torch.ones(shape, dtype=torch.int32 if bug == "dtype" else torch.float32))
    dist.broadcast(torch.ones(5), src=1)
    if subgroup:
        dtype = torch.int32 if bug == "subgroup" else torch.float32
        for _ in range(2):
            dist.all_reduce(torch.ones(6, dtype=dtype), group=subgroup)


def record(rank, folder, run_step):
    for stage in ("host", "kineto"):
        (folder / stage).mkdir(parents=True, exist_ok=True)
    observer = ExecutionTraceObserver().register_callback(f"{folder}/host/rank-{rank}.json")
    with profile(
        schedule=schedule(wait=0, warmup=1, active=3, repeat=1),
        record_shapes=True,
        on_trace_ready=lambda done: done.export_chrome_trace(f"{folder}/kineto/rank-{rank}.json"),
        execution_trace_observer=observer,
    ) as profiler:
        for number in range(4):
            run_step(rank == CULPRITS[folder.name] and number == 2, number)
            profiler.step()
    # torch 2.13 can corrupt its heap if it frees a profiler after later ones have run.
    del profiler, observer
    gc.collect()


def train(rank, out):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store, timeout = f"file://{out}/.store", timedelta(seconds=120)
    dist.init_process_group("gloo", store, rank=rank, world_size=WORLD, timeout=timeout)
    for name in ("sound", "dtype", "swap"):
        record(rank, out / name, lambda odd, _, name=name: step(rank, odd and name, None))

    def skip(odd, number):
        # The last step makes up for the skipped call, so that the job ends.
        making_up = rank == CULPRITS["skip"] and number == 3
        for _ in range(3 - odd + making_up):
            dist.all_reduce(torch.ones(8))

    record(rank, out / "skip", skip)

    def no_recv(odd, _):
        if rank == 0:
            pending.append(dist.isend(torch.ones(7), dst=2))
        elif rank == 2 and not odd:
            dist.recv(torch.ones(7), src=0)
        dist.barrier()

    pending = []
    record(rank, out / "no-recv", no_recv)
    if rank == 2:
        dist.recv(torch.ones(7), src=0)
    for work in pending:
        work.wait()

    subgroup = dist.new_group([0, 1, 2])
    record(rank, out / "subgroup", lambda odd, _: step(rank, odd and "subgroup", subgroup))
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, (Path(sys.argv[1]),), WORLD)
