"""Captures of a small job in which each part of each step takes a given time."""

from trace_lint.testing.job import write_json

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
#: The host's parts, by the label that each gets.
LABELS = {
    "load": LOADER,
    "compile": "entire_frame_compile (dynamo_timed)",
    "save": "save_checkpoint",
}
USUAL = {"load": 10, "gemm": 70, "reduce": 20}


class _Rank:
    def __init__(self):
        self.events, self.host, self.gpu = [], 1e9, 0

    def slice(self, cat, name, start, length, stream=None, **args):
        track = {"pid": 0, "tid": stream} if stream else {"pid": 70, "tid": 70}
        args |= {"stream": stream} if stream else {}
        event = {"ph": "X", "cat": cat, "name": name, "ts": start, "dur": length, "args": args}
        self.events.append(event | track)

    def launch(self, operator, kernel, ms, stream):
        ids = {"External id": len(self.events) + 1, "correlation": len(self.events) + 5000}
        self.slice("cpu_op", operator, self.host, 6, **{"External id": ids["External id"]})
        self.slice("cuda_runtime", "cudaLaunchKernel", self.host + 1, 2, **ids)
        start = max(self.host + 4, self.gpu)
        self.slice("kernel", kernel, start, 1000 * ms, stream, **ids)
        self.host, self.gpu = self.host + 6, start + 1000 * ms

    def wait(self, operator=None):
        length = max(2, self.gpu - self.host + 2)
        if operator:
            self.slice("cpu_op", operator, self.host, length)
        correlation = len(self.events) + 5000
        self.slice(
            "cuda_runtime",
            "cudaStreamSynchronize",
            self.host + 1,
            length - 1,
            correlation=correlation,
        )
        self.host += length

    def step(self, number, parts, runs_ahead):
        start = self.host
        for part, label in LABELS.items():
            if ms := parts.get(part):
                self.slice("user_annotation", label, self.host, 1000 * ms)
                self.host += 1000 * ms
        self.launch("aten::mm", "sm90_gemm", parts["gemm"], stream=7)
        for operator in parts.get("waits", ()):
            self.wait(operator)
        self.launch("c10d::allreduce_", ALL_REDUCE, parts["reduce"], stream=20)
        if not runs_ahead:
            self.wait()
        if number is not None:
            self.slice("user_annotation", f"ProfilerStep#{number}", start, self.host - start)


def timed_job(folder, *ranks, runs_ahead=False, marked=True):
    """Write a trace for each rank. A rank is a list of steps, and a step its changes to USUAL."""
    for rank, steps in enumerate(ranks):
        recorded = _Rank()
        for number, changes in enumerate(steps):
            recorded.step(number if marked else None, USUAL | changes, runs_ahead)
        info = {"backend": "nccl", "rank": rank, "world_size": max(2, len(ranks))}
        trace = {"schemaVersion": 1, "distributedInfo": info, "traceEvents": recorded.events}
        write_json(folder / f"rank-{rank}.json", trace)
    return folder


def with_peaks(job, megabytes, device_type=1):
    """Give each step of a `Job` an allocation of so many megabytes, which it frees again."""
    for rank, trace in job.kineto.items():
        for mark, total in zip(job.events("ProfilerStep", rank=rank), megabytes, strict=True):
            for offset, held in enumerate((int(total * 1e6), 0)):
                args = {"Total Allocated": held, "Device Type": device_type}
                place = {"pid": mark["pid"], "tid": mark["tid"], "ts": mark["ts"] + 1 + offset}
                instant = {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "args": args}
                trace["traceEvents"].append(instant | place)
    return job
