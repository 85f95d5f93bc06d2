"""`ok` and `wrong` against the real HTA's figures, and the truth that the builder knows.

Run it with `-s` to see the agreement that docs/forecasts.md reports.
"""

import copy
import os
import random
from collections import Counter, defaultdict
from itertools import pairwise

from helpers import FLAT, launches_of, set_args, update
from integration import hta_runner
from trace_lint.testing import Collective, Job, lint
from trace_lint.testing.recorder import NCCL_STREAM

SEEDS = range(int(os.environ.get("HTA_SEEDS", "40")))
#: The documented tolerances: the usual one, and that for rounding and for omitted launches.
USUAL, WIDE = 0.01, 0.1
COUNTS = ("cuda_kernel_launch_stats", "queue_length_summary")


def covered(*groups):
    """The time in which some event of every group runs."""
    spans = [[(e["ts"], e["ts"] + e["dur"]) for e in group] for group in groups]
    times = sorted({time for own in spans for span in own for time in span})
    return sum(
        end - start
        for start, end in pairwise(times)
        if all(any(a <= start and end <= b for a, b in own) for own in spans)
    )


def span(events):
    return max(e["ts"] + e["dur"] for e in events) - min(e["ts"] for e in events)


def true_figures(job, rank):
    """Each step's figures, over the steps that HTA keeps, and what an error is a share of."""
    markers = job.events("ProfilerStep", rank=rank)
    end = markers[-1]["ts"] if len(markers) > 1 else float("inf")
    calls = [e for e in job.events(cat="cuda_runtime", rank=rank) if e["ts"] < end]
    ids = {call["args"]["correlation"] for call in calls}
    work = [e for e in job.events(rank=rank) if e["pid"] == 0 and e["args"]["correlation"] in ids]
    comm = [e for e in work if e["tid"] == NCCL_STREAM]
    compute = [e for e in work if e["cat"] == "kernel" and e["tid"] != NCCL_STREAM]
    streams = [comm, [e for e in work if e["tid"] != NCCL_STREAM]]
    whole, busy, computing = span(work), covered(work), covered(compute)
    lengths = [sum(e["dur"] for e in own) for own in (compute, comm, work)]
    return {
        "temporal_breakdown": ([whole - busy, computing, busy - computing], lengths[2]),
        "gpu_kernel_breakdown": (lengths[:2], lengths[2]),
        "idle_time_breakdown": ([sum(span(own) - covered(own) for own in streams)], lengths[2]),
        "comm_comp_overlap": ([100 * covered(comm, compute) / covered(comm)], 100),
        "cuda_kernel_launch_stats": ([len(work)], len(work)),
        "queue_length_summary": ([2 * len(work)], 2 * len(work)),
    }


def some(dice, records):
    return dice.sample(records, max(1, int(len(records) * dice.choice([0.05, 0.3, 0.75]))))


def nanosecond_times(job, dice):
    """No damage: what any recent torch writes, with kernels that are long or short."""
    scale = dice.choice([1, 0.05])
    for event in job.events():
        if event["pid"] == 0:
            event.update(ts=event["ts"] + dice.randrange(1, 8) / 8, dur=event["dur"] * scale)


def lose_kernels(job, dice):
    job.drop(some(dice, job.events(dice.choice(["sgemm", "nccl"]), cat="kernel", rank=1)))


def stop_recording(job, dice):
    kernels = job.events(cat="kernel", rank=1)
    job.drop(kernels[len(kernels) // 4 :])


def lose_launches(job, dice):
    job.drop(some(dice, launches_of(job, "sgemm")))


def lose_streams(job, dice):
    set_args(some(dice, job.events("sgemm")), {"stream": None})


def custom_communication(job, dice):
    name = dice.choice(["void vllm::cross_device_reduce_1stage<float, 2>", "mscclKernel_Sum"])
    update(job.events("AllReduce", cat="kernel"), name=name)


def misname_compute(job, dice):
    update(some(dice, job.events("sgemm")), name="SyncBatchNorm")


def inflate_a_kernel(job, dice):
    kernels = job.events("sgemm", rank=0)
    kernels[0]["dur"] = span(kernels) * 3


def start_at_zero(job, dice):
    job.events("sgemm", rank=0)[0]["ts"] = 0


def rename_launches(job, dice):
    name = dice.choice(["cuLaunchKernelEx", "cudaGraphLaunch", "hipLaunchKernel"])
    update(some(dice, launches_of(job, "sgemm")), name=name)


def nest_driver_calls(job, dice):
    job.kineto[0]["traceEvents"] += [
        dict(call, cat="cuda_driver", name="cuLaunchKernel", dur=1)
        for call in job.events("cudaLaunchKernel", rank=0)
    ]


def give_operators_a_stream(job, dice):
    for event in job.events("aten::mm"):
        event["args"]["stream"] = 7


def hide_a_rank(job, dice):
    del job.kineto[1]["distributedInfo"]


def no_damage(job, dice):
    pass


def rounding_alone(job, dice):
    """The times are the job's own, and are set before the truth is taken."""


DAMAGE = [
    no_damage, rounding_alone, lose_kernels, stop_recording, lose_launches, lose_streams,
    custom_communication, misname_compute, inflate_a_kernel, start_at_zero, rename_launches,
    nest_driver_calls, give_operators_a_stream, hide_a_rank,
]  # fmt: skip


def compare(seed, folder):
    """For each step that gives figures: its forecast, and whether they are within tolerance."""
    dice = random.Random(seed)
    collectives = [Collective("broadcast"), Collective("all_reduce", backward=True)]
    job = Job(2, dice.randint(1, 3), collectives * 2, operators=dice.choice([24, 48]))
    damage = DAMAGE[seed % len(DAMAGE)]
    if damage is rounding_alone:
        nanosecond_times(job, dice)
    truth = {rank: true_figures(job, rank) for rank in job.kineto}
    damage(job, dice)
    job.write(folder, kineto=FLAT)
    hta = hta_runner.load(folder)
    said = {f.step: f.outcome for run in lint(folder).runs for f in run.forecasts if f.shown}
    for step, figures in hta_runner.FIGURES.items():
        if said[step] in ("ok", "wrong"):
            found = hta_runner.quietly(figures, copy.deepcopy(hta), hta.t.get_ranks())
            omits_launches = step in COUNTS and damage in (rename_launches, lose_launches)
            tolerance = WIDE if damage is rounding_alone or omits_launches else USUAL
            yield step, said[step], is_within(found, truth, step, tolerance)


def is_within(found, truth, step, tolerance):
    return found.keys() == truth.keys() and all(
        abs(theirs - ours) <= tolerance * truth[rank][step][1]
        for rank in truth
        for theirs, ours in zip(found[rank], truth[rank][step][0], strict=True)
    )


def test_ok_is_within_tolerance_and_wrong_is_beyond_it(tmp_path):
    results = defaultdict(list)
    for seed in SEEDS:
        for step, said, within in compare(seed, tmp_path / str(seed)):
            results[said, within].append((seed, DAMAGE[seed % len(DAMAGE)].__name__, step))
    print(Counter({key: len(found) for key, found in results.items()}), results["wrong", True])
    assert results["ok", False] == []
    assert results["ok", True]
    # A cause can spare one figure by chance: a lost kernel may have overlapped nothing.
    spoiled = {seed for seed, *_ in results["wrong", False]}
    assert [each for each in results["wrong", True] if each[0] not in spoiled] == []
    assert results["wrong", False]
