"""Backends, devices and libraries other than classic NCCL on CUDA, and whom a finding blames."""

from helpers import set_args, update
from rule_cases import finds, passes, skips
from trace_lint.testing import Collective, Job

MINUTES_10 = 600e6
PAIRS = {"1": [0, 1], "2": [2, 3]}


def but(rank, world, usual, odd, **common):
    """`usual` on every rank in every step, but for `odd`, if any, on one rank in step 2."""
    others = [r for r in range(world) if r != rank]
    return [
        Collective(**usual | common, ranks=others),
        Collective(**usual | common, ranks=[rank], steps=[1, 3]),
        *([Collective(**usual | odd | common, ranks=[rank], steps=[2])] if odd else []),
    ]


def chain(world, **common):
    """Each rank sends to the next."""
    sends = [Collective("send", peer=r + 1, ranks=[r], **common) for r in range(world - 1)]
    receives = [Collective("recv", peer=r - 1, ranks=[r], **common) for r in range(1, world)]
    return receives + sends


@passes("collective-mismatch", "kineto", backend="gloo")
@passes("collective-mismatch", "host", backend="gloo")
@passes("collective-mismatch", "kineto", backend="torchcomms-gloo")
@passes("collective-mismatch", "kineto", backend="nccl2")
@passes("collective-mismatch", "kineto", backend="xccl")
@passes("missing-nccl-kernels", "kineto", backend="nccl2")
@skips("missing-nccl-kernels", "kineto", backend="torchcomms-gloo")
@skips("missing-nccl-kernels", "kineto", backend="hccl")
@passes("no-gpu-activity", "kineto", backend="torchcomms-gloo")
@passes("no-gpu-activity", "kineto", backend="xccl")
@passes("lost-gpu-records", "kineto", backend="xccl")
def every_operation_on(backend):
    ops = "all_reduce broadcast reduce all_gather reduce_scatter all_to_all gather scatter barrier"
    return Job(4, 2, [Collective(op, peer=1) for op in ops.split()], backend=backend, detailed=True)


@finds("collective-mismatch", "kineto", backend="gloo", odd={"elements": 999})
@finds("collective-mismatch", "host", backend="gloo", odd={"dtype": "Int"})
@finds("collective-mismatch", "kineto", backend="gloo", odd={"dtype": "BFloat16"})
@finds("collective-mismatch", "kineto", backend="gloo", odd={"op": "all_reduce"})
@finds("collective-mismatch", "kineto", backend="gloo", odd={"peer": 2})
@finds("collective-mismatch", "kineto", backend="gloo", odd=None)
@finds("collective-mismatch", "kineto", backend="nccl", odd=None)
def rank_2_of_4_departs_once(backend, odd):
    same = Collective("broadcast")
    calls = [same, *but(2, 4, {"op": "broadcast"}, odd)]
    return Job(4, 3, calls, backend=backend, detailed=True)


@finds("collective-mismatch", "kineto", steps=[1, 2, 3], odd_in=[2])
@finds("collective-mismatch", "kineto", steps=[1], odd_in=[1])
def one_of_two_ranks_has_another_size(steps, odd_in):
    """With no majority, only the step before can tell who is right."""
    usual = [step for step in steps if step not in odd_in]
    calls = [
        Collective("all_reduce", 9, ranks=[0], steps=odd_in),
        Collective("all_reduce", ranks=[0], steps=usual),
        Collective("all_reduce", ranks=[1]),
    ]
    return Job(2, len(steps), calls, backend="gloo")


@finds("collective-mismatch", "kineto", world=2)
@finds("collective-mismatch", "kineto", world=4)
def rank_1_alone_adds_a_barrier(world):
    extra = Collective("barrier", ranks=[1], steps=[2])
    return Job(world, 2, [Collective("all_reduce"), extra], backend="gloo")


@finds("collective-mismatch", "kineto", backend="nccl2", op="all_gather")
@finds("collective-mismatch", "kineto", backend="nccl2", op="reduce_scatter")
@finds(
    "collective-mismatch",
    "kineto",
    backend="nccl",
    op="all_gather",
    name="allgather_into_tensor_coalesced",
)
@passes("collective-mismatch", "kineto", backend="nccl", op="all_gather", name="all_gather")
@passes("collective-mismatch", "kineto", backend="nccl2", op="all_gather", name="all_gather_v")
def shards_differ(backend, op, name=None):
    job = Job(3, 3, but(0, 3, {"op": op}, {"elements": 1025}), backend=backend)
    if name:
        set_args(job.events(), {"Collective name": name})
    return job


@finds("collective-mismatch", "kineto", with_world=True, odd={"elements": 9})
@finds("collective-mismatch", "kineto", with_world=False, odd={"elements": 9})
@finds("collective-mismatch", "kineto", "host", with_world=True, odd={"dtype": "Int"})
@passes("collective-mismatch", "kineto", with_world=True, odd={"elements": 1024})
@skips("collective-mismatch", "host", with_world=True, odd={"elements": 9})
def a_gloo_subgroup_of_three(with_world, odd):
    calls = but(1, 3, {"op": "all_reduce"}, odd, group="1")
    calls += [Collective("all_reduce", 8)] * with_world
    return Job(4, 3, calls, groups={"1": [0, 1, 2]}, backend="gloo")


@finds("collective-mismatch", "kineto")
def a_monitored_barrier_of_no_known_group_hides_no_absence():
    job = a_gloo_subgroup_of_three(with_world=True, odd=None)
    for rank in range(3):
        update(job.events("aten::copy_", rank=rank), name="c10d::monitored_barrier_")
    return job


@skips("collective-mismatch", "kineto", op="all_reduce")
@passes("collective-mismatch", "kineto", op="all_gather")
def gloo_pairs_that_could_be_the_world(op):
    """Only the size of a gathered tensor shows that the group has two members."""
    calls = [Collective(op, group=name) for name in PAIRS]
    return Job(4, 2, calls, groups=PAIRS, backend="gloo")


@finds("collective-mismatch", "kineto", shapes=[[8, 2], [4, 4], [4, 4], [8, 2]])
@passes("collective-mismatch", "kineto", shapes=[[16]] * 4)
def rank_1_gives_equal_sizes_the_shapes(shapes):
    job = Job(3, 2, [Collective("all_reduce", 16)] * 2, backend="gloo")
    for rank in job.kineto:
        own = shapes if rank == 1 else [[8, 2], [4, 4]] * 2
        for event, shape in zip(job.events("c10d::", rank=rank), own, strict=True):
            event["args"]["Input Dims"][0] = [shape]
    return job


@finds("collective-mismatch", "host")
def functional_reductions_differ():
    job = Job(3, 2, [Collective("all_reduce")], groups={"7": [0, 1, 2]}, backend="gloo")
    for rank in job.host:
        for node in job.nodes("forward", rank=rank):
            values = ["max" if rank == 2 else "sum", "7"]
            node.update(name="_c10d_functional::all_reduce")
            node["inputs"].update(values=values, types=["String"] * 2)
    return job


@finds("collective-mismatch", "kineto")
def rank_3_skips_its_pair_and_rank_2_misses_the_world():
    calls = [
        Collective("all_reduce", 8, group="1"),
        Collective("all_reduce", 8, group="2", ranks=[2]),
        Collective("all_reduce", 8, group="2", ranks=[3], steps=[1]),
        Collective("barrier", ranks=[0, 1, 3]),
        Collective("barrier", ranks=[2], steps=[1]),
    ]
    return Job(4, 2, calls, groups=PAIRS, detailed=True)


@finds("unmatched-send-recv", "kineto")
@finds("collective-mismatch", "kineto")
def rank_2_omits_a_receive_and_its_sender_hangs():
    calls = [
        Collective("send", peer=2, ranks=[0]),
        Collective("recv", peer=0, ranks=[2], steps=[1]),
        Collective("all_reduce", ranks=[1, 2]),
        Collective("all_reduce", ranks=[0], steps=[1]),
    ]
    return Job(3, 2, calls, backend="gloo")


@finds("unmatched-send-recv", "kineto", backend="gloo", odd={"peer": 2})
@finds("unmatched-send-recv", "host", backend="gloo", odd={"tag": 5})
@passes("unmatched-send-recv", "kineto", backend="nccl", odd={"tag": 5})
@finds("unmatched-send-recv", "kineto", backend="nccl2", odd={"elements": 999})
def rank_0_sends_otherwise_once(backend, odd):
    calls = [
        Collective("send", peer=1, ranks=[0], steps=[1]),
        Collective(**{"op": "send", "peer": 1} | odd, ranks=[0], steps=[2]),
        Collective("recv", peer=0, ranks=[1]),
        Collective("barrier"),
    ]
    return Job(3, 2, calls, backend=backend, detailed=True)


@passes("unmatched-send-recv", "kineto", size=1024, listed=True)
@passes("unmatched-send-recv", "kineto", size=1024, listed=False)
@passes("unmatched-send-recv", "host", size=1024, listed=False)
@finds("unmatched-send-recv", "kineto", size=9, listed=True)
def a_pipeline_of_stride_2(size, listed):
    calls = [
        Collective("send", group="1", peer=2, ranks=[3]),
        Collective("recv", size, group="1", peer=1, ranks=[5]),
    ]
    job = Job(6, 2, calls, groups={"1": [1, 3, 5]}, detailed=True)
    if not listed:
        for document in job.kineto.values():
            del document["distributedInfo"]["pg_config"][1]
        job.drop(job.nodes("process_group:init"))
    return job


@passes("collective-mismatch", "kineto", detailed=False)
@passes("collective-mismatch", "host", detailed=False)
@passes("missing-nccl-kernels", "kineto", detailed=False)
@skips("unmatched-send-recv", "kineto", detailed=False)
@passes("unmatched-send-recv", "kineto", detailed=True)
def a_batched_pipeline_on_nccl2(detailed):
    calls = [*chain(3, coalesced=True), Collective("all_reduce")]
    return Job(3, 2, calls, backend="nccl2", detailed=detailed)


@passes("collective-mismatch", "kineto", world=4)
@passes("collective-mismatch", "kineto", world=80)
def members_written_as_text(world):
    groups = {"1": range(0, world, 2), "2": range(1, world, 2)}
    calls = [Collective("all_reduce", 1, group="1"), Collective("broadcast", 2, group="2")]
    job = Job(world, 1, calls, groups=groups, ranks=[0, 1, 2, 3])
    for document in job.kineto.values():
        for group in document["distributedInfo"]["pg_config"][1:]:
            ranks = group["ranks"]
            shown = [*ranks[:29], "...", ranks[-1]] if len(ranks) > 30 else ranks
            group["ranks"] = str(shown).replace("'", "")
    return job


@finds("step-mismatch", "kineto", backend="nccl")
@passes("step-mismatch", "kineto", backend="nccl2")
@passes("collective-mismatch", "kineto", backend="nccl")
def rank_1_is_one_collective_ahead(backend):
    sizes = {0: (1, 2, 3), 1: (2, 3, 1)}
    calls = [Collective("all_reduce", n, ranks=[rank]) for rank in sizes for n in sizes[rank]]
    job = Job(2, 2, calls, backend=backend, detailed=True)
    set_args(job.events(rank=1), {"Seq": lambda seq: seq + 1})
    return job


@finds("collective-mismatch", "kineto", size=9)
@passes("collective-mismatch", "kineto", size=1024)
def steps_are_numbered_apart(size):
    job = Job(3, 3, but(1, 3, {"op": "all_reduce"}, {"elements": size}), detailed=True)
    for event in job.events("ProfilerStep", rank=1):
        event["name"] += "0"
    return job


@finds("stalled-collective", "kineto", backend="gloo")
@finds("stalled-collective", "kineto", backend="nccl")
def rank_1_never_reaches_the_last_collective(backend):
    calls = [
        Collective("all_reduce", steps=[1]),
        Collective("all_reduce", ranks=[0, 2], steps=[2], wait_us=MINUTES_10),
    ]
    return Job(3, 2, calls, backend=backend, detailed=True)


@finds("no-gpu-activity", "kineto", backend="xccl", keep="xpu_runtime")
@finds("no-gpu-activity", "kineto", backend="xccl", keep="")
@passes("no-gpu-activity", "kineto", backend="hccl", keep="mtia_runtime")
@passes("no-gpu-activity", "kineto", backend="hccl", keep="")
def device_records_are_gone(backend, keep):
    job = Job(backend=backend)
    return job.drop(
        [e for e in job.events() if e["cat"] not in ("cpu_op", "user_annotation", keep)]
    )


@passes("no-gpu-activity", "kineto")
@skips("missing-nccl-kernels", "kineto")
def an_unknown_device_and_backend():
    job = Job(backend="hccl")
    update(job.events(cat="mtia_runtime"), cat="npu_api")
    update(job.events(cat="mtia_ccp_events"), cat="npu_task")
    for document in job.kineto.values():
        document["distributedInfo"]["backend"] = "zccl"
    return job


NAMED = '[[libraries]]\nname = "ours"\nkernels = ["^our_ring"]'


@finds(
    "unrecognized-comm-kernel", "kineto", name="void vllm::cross_device_reduce_1stage<half, 2>()"
)
@finds("unrecognized-comm-kernel", "kineto", name="void deep_ep::internode_ll::combine<3>(void*)")
@finds("unrecognized-comm-kernel", "kineto", name="our_ring_sum", settings=NAMED)
@skips("unrecognized-comm-kernel", "kineto", name="our_ring_sum")
@skips("unrecognized-comm-kernel", "kineto", name="void deep_ep::layout::get_dispatch_layout<8>()")
def half_of_the_kernels_are(name):
    job = Job(collectives=[])
    update(job.events(cat="kernel")[::2], name=name)
    return job


ACME = """
[[devices]]
name = "acme"
title = "Acme"
categories = { runtime = ["acme_api"] }
launches = ["^acmeLaunch"]
"""


@finds("no-gpu-activity", "kineto", settings=ACME, call="acmeLaunch")
@passes("no-gpu-activity", "kineto", settings=ACME, call="acmeMalloc")
def a_device_from_the_settings_has_only_calls(call):
    job = Job(1, collectives=[], backend="gloo")
    update(job.events("aten::copy_"), cat="acme_api", name=call)
    return job
