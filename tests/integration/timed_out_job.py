"""A real two-rank DDP job on gloo, in which rank 1 sleeps in step 4. Only rank 0 is profiled.

python timed_out_job.py OUT_DIR SLEEP_SECONDS TIMEOUT_SECONDS STEPS
"""

import multiprocessing
import os
import sys
import time
from contextlib import nullcontext
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.profiler import profile, schedule


def train(rank, out, sleep, timeout, steps):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{out}/.store", timedelta(seconds=timeout), 2, rank)
    layers = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(6)))
    model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.25)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    profiler = profile(
        schedule=schedule(wait=0, warmup=1, active=steps),
        on_trace_ready=lambda done: done.export_chrome_trace(f"{out}/rank-0.json"),
    )
    with profiler if rank == 0 else nullcontext():
        for number in range(steps + 1):
            if (rank, number) == (1, 4):
                time.sleep(sleep)
            model(torch.ones(8, 256)).sum().backward()
            optimizer.step()
            if rank == 0 and number < steps:
                profiler.step()


if __name__ == "__main__":
    arguments = sys.argv[1], *map(int, sys.argv[2:])
    forks = multiprocessing.get_context("fork")
    ranks = [forks.Process(target=train, args=(rank, *arguments)) for rank in range(2)]
    for process in ranks:
        process.start()
    ranks[0].join(300)
    for process in ranks:
        process.kill()
