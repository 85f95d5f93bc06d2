"""Jobs whose time at any bandwidth is known, as they are played by CUDA's rules of order.

A program is a function that is given a `Cluster` and calls its methods, each of which acts on every
rank. Times are microseconds, and a bandwidth is in bytes per microsecond.
"""

import random
from collections import defaultdict
from contextlib import contextmanager
from itertools import count

from trace_lint.testing import write_json

MB, RECORDED = 10**6, 20_000
MAIN, SIDE = 7, 11
#: For each operation: its operator, its name in a record, its kernel, and the share of its input
#: that crosses each link of a ring of n.
OPERATIONS = {
    "all_reduce": ("allreduce_", "allreduce", "AllReduce", lambda n: 2 * (n - 1) / n),
    "all_gather": ("_allgather_base_", "_allgather_base", "AllGather", lambda n: n - 1),
    "reduce_scatter": (
        "_reduce_scatter_base_", "_reduce_scatter_base", "ReduceScatter", lambda n: (n - 1) / n,
    ),
    "all_to_all": ("alltoall_base_", "all_to_allv", "SendRecv", lambda n: (n - 1) / n),
    "broadcast": ("broadcast_", "broadcast", "Broadcast", lambda n: 1),
    "reduce": ("reduce_", "reduce", "Reduce", lambda n: 1),
    "send": ("send", "send", "SendRecv", lambda n: 1),
    "recv": ("recv_", "recv", "SendRecv", lambda n: 1),
}  # fmt: skip
#: How `work.wait()` shows: as torch records it today, as it did before, and as a future's wait.
WAITS = ("numbered", "named", "nameless", "future")


class Device:
    """One rank: its host's clock, when each of its streams is free, and its trace."""

    def __init__(self, rank, cluster):
        self.rank, self.cluster = rank, cluster
        self.clock, self.thread, self.stream = 0, 1, MAIN
        self.free, self.queued, self.events, self.ids = defaultdict(float), [], [], count(1)

    def add(self, cat, name, start, end, stream=None, **args):
        pid, tid = (self.rank, stream) if stream else (900 + self.rank, self.thread)
        args |= {"stream": stream} if stream else {}
        place = {
            "pid": pid,
            "tid": tid,
            "ts": round(10**9 + start, 3),
            "dur": round(end - start, 3),
        }
        self.events.append({"ph": "X", "cat": cat, "name": name, **place, "args": args})

    @contextmanager
    def inside(self, name, cat="cpu_op", **args):
        start = self.clock
        self.clock += 1
        yield
        self.add(cat, name, start, self.clock + 1, **args)
        self.clock += 2

    def runtime(self, name, lasts=2, after=0):
        start, correlation = self.clock, next(self.ids)
        self.clock = max(start, after) + lasts
        self.add("cuda_runtime", name, start, self.clock, correlation=correlation)
        self.clock += 1
        return correlation

    def launch(self, stream, lasts=4):
        """Returns the launch's id, and when its kernel can start."""
        depth = self.cluster.queue
        room = self.queued[-depth] if len(self.queued) >= depth else 0
        correlation = self.runtime("cudaLaunchKernel", lasts, room)
        return correlation, max(self.clock + 4, self.free[stream] + 1)

    def run(self, name, stream, correlation, start, end, **args):
        self.add("kernel", name, start, end, stream, correlation=correlation, **args)
        self.free[stream] = end
        self.queued.append(end)

    def mark(self, stream):
        return stream, self.runtime("cudaEventRecord"), self.free[stream]

    def hold(self, stream, event):
        on, recorded_by, time = event
        self.free[stream] = max(self.free[stream], time)
        correlation = self.runtime("cudaStreamWaitEvent")
        if self.cluster.sync_records:
            args = {"wait_on_stream": on, "wait_on_cuda_event_record_corr_id": recorded_by}
            span = self.clock - 2, self.clock - 1
            self.add(
                "cuda_sync", "Stream Wait Event", *span, stream, correlation=correlation, **args
            )


class Cluster:
    def __init__(self, size, bandwidth):
        self.bandwidth, self.sync_records, self.queue = bandwidth, False, 1024
        self.devices = [Device(rank, self) for rank in range(size)]
        self.groups = {tuple(range(size)): "0"}
        self.numbers = defaultdict(lambda: count(1))

    @property
    def time(self):
        return max(device.clock for device in self.devices)

    def compute(self, us, times=1, slow_rank=None, launch=4):
        for device in self.devices:
            for _ in range(times):
                with device.inside("aten::mm"):
                    correlation, start = device.launch(device.stream, launch)
                end = start + us * (2 if device.rank == slow_rank else 1)
                device.run("gemm", device.stream, correlation, start, end)

    def think(self, us):
        for device in self.devices:
            with device.inside("aten::nonzero"):
                device.clock += us

    def pin(self, us):
        """Work on a second thread, which nothing waits for."""
        for device in self.devices:
            if device.clock >= device.free["pinned"]:
                device.thread, device.free["pinned"] = 3, device.clock + us
                device.add("cpu_op", "aten::pin_memory", device.clock, device.clock + us)
                device.thread = 1

    @contextmanager
    def backward_node(self, name):
        starts = [device.clock for device in self.devices]
        self.think(1)
        yield
        for device, start in zip(self.devices, starts, strict=True):
            device.add(
                "cpu_op", f"autograd::engine::evaluate_function: {name}", start, device.clock
            )
            device.clock += 1

    @contextmanager
    def on_side_stream(self):
        for device in self.devices:
            device.stream = SIDE
        yield
        for device in self.devices:
            device.stream = MAIN

    def mark(self):
        """An event on each rank's current stream, which `wait` takes."""
        return {device: (device.mark(device.stream), {}) for device in self.devices}

    def call(self, op, size, groups=None):
        """An asynchronous collective in each of these groups. Returns what `wait` takes."""
        work = {}
        for members in groups or [tuple(range(len(self.devices)))]:
            name = self.groups.setdefault(members, str(len(self.groups)))
            work |= self._meet(dict.fromkeys(members, op), size, name, 20 + int(name), len(members))
        return work

    def transfer(self, source, destination, size):
        stream = 100 + sum((source, destination)) + 10 * abs(source - destination)
        return self._meet(
            {source: "send", destination: "recv"}, size, "0", stream, len(self.devices)
        )

    def _meet(self, ops, size, group, stream, members):
        number, launched, work = next(self.numbers[group, stream]), [], {}
        for rank, op in ops.items():
            device, (operator, recorded, kernel, share) = self.devices[rank], OPERATIONS[op]
            out = {"all_gather": size * members, "reduce_scatter": size // members}.get(op, size)
            stated = {"Process Group Name": group, "Seq": number}
            args = stated | {"Collective name": recorded, "dtype": "Byte", "Group size": members}
            args |= {"In msg nelems": size, "Out msg nelems": out}
            label = f"nccl:{op}"
            if op in ("send", "recv"):
                (peer,) = ops.keys() - {rank}
                args["Dst Rank" if op == "send" else "Src Rank"] = peer
                label += f" {rank}{'->' if op == 'send' else '<-'}{peer}"
            with device.inside(f"c10d::{operator}"), device.inside("record_param_comms", **args):
                device.hold(stream, device.mark(device.stream))
                with device.inside(label, "user_annotation"):
                    correlation, start = device.launch(stream)
                    device.runtime("cudaStreamWaitEvent")  # NCCL's own
                    recorded_by = device.runtime("cudaEventRecord")
            launched.append((device, kernel, correlation, start, args, recorded_by, stated))
        end = max(launch[3] for launch in launched) + size * share(members) / self.bandwidth + 1
        for device, kernel, correlation, start, args, recorded_by, stated in launched:
            device.run(f"ncclDevKernel_{kernel}", stream, correlation, start, end, **args)
            work[device] = (stream, recorded_by, end), stated
        return work

    def wait(self, work, style="future"):
        for device, (event, stated) in work.items():
            if style == "future":
                device.hold(device.stream, event)
                continue
            args = {} if style == "nameless" else {"Collective name": "wait"}
            with device.inside(
                "record_param_comms", **args, **stated if style == "numbered" else {}
            ):
                device.hold(device.stream, event)

    def sync(self, name="cudaDeviceSynchronize", lasts=3):
        for device in self.devices:
            streams = [device.stream] if "Stream" in name else device.free.keys() - {"pinned"}
            device.runtime(name, lasts, max((device.free[s] for s in streams), default=0))

    def write(self, folder, ranks=None):
        for device in self.devices:
            if ranks is None or device.rank in ranks:
                groups = [
                    {"pg_name": name, "pg_size": len(members), "ranks": list(members)}
                    for members, name in self.groups.items()
                    if device.rank in members
                ]
                info = {"backend": "nccl", "rank": device.rank, "world_size": len(self.devices)}
                events = sorted(device.events, key=lambda event: event["ts"])
                header = {"schemaVersion": 1, "distributedInfo": info | {"pg_config": groups}}
                write_json(folder / f"rank-{device.rank}.json", header | {"traceEvents": events})


def play(program, size, bandwidth=RECORDED, steps=2):
    cluster = Cluster(size, bandwidth)
    for step in range(1, steps + 1):
        starts = [device.clock for device in cluster.devices]
        cluster.think(5)
        program(cluster)
        cluster.compute(100)
        cluster.sync()
        for device, start in zip(cluster.devices, starts, strict=True):
            device.add("user_annotation", f"ProfilerStep#{step}", start, device.clock)
    return cluster


def random_program(seed):
    """A program and its number of ranks. It has one transfer at a time, as the simulator has."""
    size = random.Random(seed).choice((2, 2, 3, 4))

    def program(cluster):
        pick = random.Random(-seed - 1)
        cluster.sync_records, cluster.queue = pick.random() < 0.2, pick.choice((24, 1024, 1024))
        styles = pick.choice(([pick.choice(WAITS)], [pick.choice(WAITS[:3]), "future"]))
        in_any_order, pending = pick.random() < 0.3, []

        def size_of():
            return pick.choice((1, 3, 8, 20, 60)) * 12 * MB // 10

        def call():
            return cluster.call(pick.choice(list(OPERATIONS)[:6]), size_of())

        def wait(work):
            cluster.wait(work, pick.choice(styles))

        def wait_for_one():
            wait(pending.pop(pick.randrange(len(pending)) if in_any_order else 0))

        def compute():
            us, times = pick.choice((8, 60, 300, 1500)), pick.choice((1, 1, 4, 30))
            cluster.compute(us, times, slow_rank=pick.randrange(3 * size))

        def in_pairs():
            wait(cluster.call("all_reduce", size_of(), [(0, 1), (2, 3)]))

        always = [
            *[compute] * 5,
            *[lambda: cluster.think(pick.choice((80, 600, 3000)))] * 2,
            *[lambda: pending.append(call())] * 3,
            lambda: wait(call()),
            lambda: cluster.compute(50, launch=pick.choice((200, 2500))),
            lambda: cluster.pin(pick.choice((400, 5000))),
            lambda: cluster.sync("cudaStreamSynchronize"),
            lambda: cluster.sync("cudaFree", pick.choice((3, 900))),
        ]
        alone = [lambda: wait(cluster.transfer(*pick.sample(range(size), 2), size_of()))] * 2
        alone += [in_pairs] * (size == 4)
        for _ in range(pick.randint(8, 28)):
            pick.choice(always + ([wait_for_one] * 4 if pending else alone))()
        while pending:
            wait_for_one()

    return program, size
