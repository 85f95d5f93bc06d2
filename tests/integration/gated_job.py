"""A real two-rank DDP job on gloo: gated_job.py OUT STEPS [metric|slow-rank|stalls|leak]."""

import os
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile, record_function, schedule

#: Long enough that a busy machine's delays are a small share of a step.
STEP_SECONDS = 0.4


def train(rank, store, out, steps, change=None):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 16))
    kept = []
    with profile(
        activities=[ProfilerActivity.CPU],
        record_shapes=True,
        profile_memory=True,
        schedule=schedule(wait=1, warmup=1, active=int(steps), repeat=1),
        on_trace_ready=lambda done: done.export_chrome_trace(f"{out}/rank-{rank}.json"),
    ) as profiler:
        for step in range(2 + int(steps)):
            with record_function("load_batch"):
                time.sleep(STEP_SECONDS * (2 if change == "slow-rank" and rank == 1 else 1))
            model(torch.ones(2, 16)).sum().backward()
            if change == "metric":
                dist.all_reduce(torch.ones(100_000))
            if change == "stalls" and step % 3 == 0:
                with record_function("save_checkpoint"):
                    time.sleep(3 * STEP_SECONDS)
            if change == "leak":
                kept.append(torch.ones(1_000_000))
            profiler.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        arguments = (f"{scratch}/store", *sys.argv[1:])
        torch.multiprocessing.start_processes(train, arguments, 2, start_method="fork")
