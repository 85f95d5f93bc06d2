"""A pipeline whose waits follow from its stages' costs, as they do on real hardware."""

from itertools import count

from sketches import event, kernel, label, launch, nccl, operator
from trace_lint.testing import Job


def _schedule(stage, stages, batches, interleaved):
    """A stage's passes in order, as (whether it is backward, microbatch): 1F1B, or else GPipe."""
    ahead = min(stages - 1 - stage, batches) if interleaved else batches
    passes = [(False, batch) for batch in range(ahead)]
    for batch in range(batches):
        passes += [(False, batch + ahead)] * (batch + ahead < batches) + [(True, batch)]
    return passes


def _simulate(costs, batches, interleaved):
    """For each stage, its (what, start, end) in one step, in microseconds."""
    stages = len(costs)
    todo = [_schedule(stage, stages, batches, interleaved) for stage in range(stages)]
    done, clock, found = {}, [0] * stages, [[] for _ in costs]
    while any(todo):
        for stage in (stage for stage in range(stages) if todo[stage]):
            backward, batch = todo[stage][0]
            source, target = (stage + 1, stage - 1) if backward else (stage - 1, stage + 1)
            spans = []
            if 0 <= source < stages:
                if (source, backward, batch) not in done:
                    continue
                spans.append(("recv", max(100, done[source, backward, batch] - clock[stage])))
            spans.append(("work", round(1000 * costs[stage] * (1 + backward))))
            spans += [("send", 100)] * (0 <= target < stages)
            for what, length in spans:
                found[stage].append((what, clock[stage], clock[stage] + length))
                clock[stage] += length
            done[stage, backward, batch] = clock[stage]
            del todo[stage][0]
    return [[*spans, ("all_reduce", spans[-1][2], max(clock) + 100)] for spans in found]


def pipeline(costs, batches=4, interleaved=False, backend="nccl", steps=3):
    """``costs`` has the milliseconds of each stage's forward pass. A backward one takes twice that.

    On gloo a stage's work is a label without operators, and its sends stay open to the step's end.
    """
    job, ids = Job(len(costs), 0, [], backend=backend), count(1)
    for rank, spans in enumerate(_simulate(costs, batches, interleaved)):
        events, length = [], spans[-1][2] + 100
        for step in range(steps):
            events.append(label(f"ProfilerStep#{step}", step * length, length))
            for what, start, end in spans:
                at = step * length + start
                if backend == "nccl":
                    events += _on_gpu(what, at, end - start, next(ids))
                else:
                    open_until = spans[-1][1] + 1 if what == "send" else end
                    events += _on_cpu(what, at, open_until - start)
        job.kineto[rank]["traceEvents"] = events
    return job


def _on_gpu(what, start, length, number):
    if what == "work":
        call, name = [operator("aten::mm", start, 20, external=number)], "gemm"
    else:
        call = nccl(what, start, external=number)
        name = "ncclDevKernel_" + ("AllReduce" if what == "all_reduce" else "SendRecv")
    ran = kernel(name, start + 10, number, dur=length - 10, external=number)
    return [*call, launch(start + 5, number, external=number), ran]


def _on_cpu(what, start, length):
    if what == "work":
        return [label("stage", start, length)]
    name = {"send": "send", "recv": "recv_", "all_reduce": "allreduce_"}[what]
    thread = {"tid": 101} if what == "all_reduce" else {}
    ran = event("user_annotation", f"gloo:{what}", start + 5, length - 5, **thread)
    return [operator(f"c10d::{name}", start, 10), ran]
