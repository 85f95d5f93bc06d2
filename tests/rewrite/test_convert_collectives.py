"""Every kind of collective comes out once, with its type, size, group and peers."""

import json
import shutil

import pytest

from helpers import launches_of, set_args, update
from rewrite.converted import OUT, SOURCE, convert
from trace_lint.testing import Collective, Job, fired, lint
from trace_lint.toolkit import node_types

OPS = ("all_reduce", "broadcast", "reduce", "all_gather", "reduce_scatter", "all_to_all", "gather")
DDP = [("broadcast", 1024, "0"), ("all_reduce", 16384, "0")]
HASHED = "6f1ed002ab5595859014ebf0951522d9"
BOTH_WAYS = pytest.mark.parametrize("stages", [("host", "kineto"), ("kineto",)], ids="+".join)


def exchange(ranks=(0, 1), **options):
    """Each of two ranks, numbered 0 and 1 in their group, sends to the other and receives."""
    calls = []
    for own, rank in enumerate(ranks):
        for op, sender in (("send", own), ("recv", 1 - own)):
            calls.append(Collective(op, 10 + sender, peer=1 - own, ranks=[rank], **options))
    return calls


@BOTH_WAYS
@pytest.mark.parametrize("backend", ["nccl", "nccl2", "gloo", "xccl", "hccl"])
def test_each_operation(backend, stages):
    calls = [Collective(op, 64) for op in (*OPS, "barrier")]
    result, graphs = convert(Job(2, 1, calls, backend=backend, detailed=True), *stages)
    expected = [*((op, 256, "0") for op in OPS), ("barrier", 0, "0")]
    assert [graph.comms("comm_size", "pg_name") for graph in graphs] == [expected] * 2
    assert result
    assert result.notes == {}


def test_a_scatter_has_the_whole_size_on_the_ranks_that_only_receive():
    _, graphs = convert(Job(4, 1, [Collective("scatter", 8)], backend="gloo"))
    assert [graph.comms("comm_size") for graph in graphs] == [[("scatter", 128)]] * 4


def test_the_size_follows_the_dtype():
    calls = [Collective("all_reduce", 10, dtype=name) for name in ("BFloat16", "Long")]
    _, (graph, _) = convert(Job(2, 1, calls), "kineto")
    assert graph.comms("comm_size") == [("all_reduce", 20), ("all_reduce", 80)]


@BOTH_WAYS
@pytest.mark.parametrize("backend", ["nccl", "nccl2"])
@pytest.mark.parametrize("coalesced", [False, True])
def test_peers_are_global_ranks(backend, coalesced, stages):
    calls = exchange((1, 3), group="1", coalesced=coalesced)
    job = Job(4, 1, calls, groups={"1": [1, 3]}, backend=backend, detailed=True)
    result, graphs = convert(job, *stages)
    assert [graph.comms("comm_src", "comm_dst", "comm_size", "comm_tag") for graph in graphs] == [
        [],
        [("send", 1, 3, 40, 0), ("recv", 3, 1, 44, 0)],
        [],
        [("send", 3, 1, 44, 0), ("recv", 1, 3, 40, 0)],
    ]
    assert graphs[1].are_free(*graphs[1].comm_nodes) == coalesced
    assert result


def test_a_peer_in_an_unnamed_group_is_the_rank_with_the_counterpart():
    calls = exchange((1, 3), group="1", tag=7)
    _, graphs = convert(Job(4, 1, calls, groups={"1": [1, 3]}, backend="gloo"))
    assert graphs[3].comms("comm_src", "comm_dst", "comm_tag") == [
        ("send", 3, 1, 7),
        ("recv", 1, 3, 7),
    ]


def test_coalesced_collectives_keep_their_own_sizes():
    calls = [Collective("all_reduce", size, coalesced=True) for size in (1, 2, 3)]
    _, (graph, _) = convert(Job(2, 1, calls))
    assert graph.comms("comm_size") == [("all_reduce", 4), ("all_reduce", 8), ("all_reduce", 12)]


def two_kernels(job):
    for rank, trace in job.kineto.items():
        (kernel,) = job.events("AllReduce", rank=rank)
        trace["traceEvents"].append(kernel | {"ts": kernel["ts"] + kernel["dur"] + 1})


def without_steps(job):
    job.drop(job.events("ProfilerStep"))


def renamed(name):
    return lambda job: update(job.events("ncclDevKernel"), name=name)


ODDITIES = {
    "orphaned subtree": lambda job: job.drop(job.nodes("ProfilerStep")),
    "CUDA graph": lambda job: update(launches_of(job, "nccl"), name="cudaGraphLaunch"),
    "generic kernel": renamed("ncclDevKernel_Generic_4(ncclDevKernelArgsStorage<4096ul>)"),
    "RCCL": renamed("rcclGenericKernel<1, false>(ncclDevKernelArgsStorage<4096ul>)"),
    "MSCCL": renamed("mscclKernel_Sum_float_LL"),
    "custom kernel": renamed("acme_ring"),
    "two kernels": two_kernels,
    "no steps": without_steps,
    "no record function ids": lambda job: set_args(job.events(), {"Record function id": None}),
}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_what_the_linker_loses_or_doubles(oddity):
    job = Job(steps=1)
    ODDITIES[oddity](job)
    result, graphs = convert(job)
    assert [graph.comms("comm_size", "pg_name") for graph in graphs] == [DDP] * 2
    assert len(graphs[0].named("sgemm")) == 2
    assert result


def test_a_replayed_kernel_without_a_call_states_its_own_size():
    job = Job(steps=1)
    update(launches_of(job, "nccl"), name="cudaGraphLaunch")
    job.drop([*job.events("c10d::"), *job.events("record_param"), *job.events("nccl:")])
    _, (graph, _) = convert(job, "kineto")
    assert graph.comms("comm_size", "pg_name") == DDP


def test_a_size_that_is_not_recorded_is_reported_and_left_out():
    job = Job(steps=1)
    set_args(job.events(), {"In msg nelems": None, "Out msg nelems": None})
    result, (graph, _) = convert(job, "kineto")
    assert graph.comms("comm_size") == [("broadcast", None), ("all_reduce", None)]
    assert result.notes["all_reduce: the capture gives no size"] == {0: 1, 1: 1}
    assert "invalid-comm-node" in fired(result.report)
    assert not result


def test_a_call_outside_the_kineto_window_keeps_its_place():
    job = Job(steps=2)
    second = job.events("ProfilerStep#2")[0]["ts"]
    job.drop([event for event in job.events() if event["ts"] >= second])
    result, (graph, _) = convert(job)
    assert graph.comms("comm_size", "pg_name") == DDP * 2
    assert graph.follows(graph.comm_nodes[3], graph.comm_nodes[2])
    assert result.notes["broadcast: only the host ET has it, so it has no duration"] == {0: 1, 1: 1}


@BOTH_WAYS
def test_the_graphs_raise_no_alarm_beside_their_capture(stages):
    job = Job(collectives=[Collective("gather"), *exchange(coalesced=True)], detailed=True)
    if "host" not in stages:
        set_args(job.events(), {"Record function id": 0})
    convert(job, *stages)
    assert lint([SOURCE, OUT]).passed
    shutil.copytree(OUT, SOURCE / "kineto", dirs_exist_ok=True)
    report = lint(SOURCE)
    assert report.passed
    assert sum(row.chakra or 0 for run in report.runs for row in run.collectives) == 12


def for_astra_sim(job, *stages):
    result, graphs = convert(job, *stages, for_tool="astra-sim")
    assert result
    assert lint(OUT, for_tools="astra-sim").passed
    return result, graphs


def test_astra_sim_gets_only_operations_that_it_has():
    calls = [Collective(op, 8) for op in ("reduce", "gather", "scatter", "barrier")]
    result, (graph, _) = for_astra_sim(Job(2, 1, calls, backend="gloo"))
    assert graph.comms("comm_size") == [
        ("reduce_scatter", 64),
        ("all_gather", 32),
        ("reduce_scatter", 64),
        ("all_reduce", 0),
    ]
    assert (
        "gather: written as all_gather, as ASTRA-sim has no gather (1 on each of ranks 0-1)"
        in str(result)
    )


def test_astra_sim_gets_numbered_groups_and_none_of_one():
    groups = {HASHED: [0, 2], "alone": [1]}
    calls = [Collective("all_reduce", group=name) for name in ("0", *groups)]
    result, graphs = for_astra_sim(Job(3, 1, calls, groups=groups))
    assert json.loads((OUT / "comm_groups.json").read_text()) == {"1": [0, 1, 2], "2": [0, 2]}
    # Beside other groups, the real simulator stalls in its group 0.
    assert [[group for _, group in g.comms("pg_name")] for g in graphs] == [
        ["1", "2"],
        ["1"],
        ["1", "2"],
    ]
    assert result.notes[f"group {HASHED}: numbered 2"] == {0: 1, 2: 1}
    assert (1, "all_reduce", "alone", 1, "compute", 4096) in result.ledger


@pytest.mark.parametrize(
    ("idle", "groups"),
    [
        ({"1": [0, 2], "2": [1, 2]}, {"0"}),
        # The two pairs might as well have run the same all-reduce apart.
        ({"1": [0, 1], "2": [2, 3]}, {None}),
    ],
)
def test_idle_gloo_groups_are_ruled_out_where_the_ranks_together_allow(idle, groups):
    size = max(map(max, idle.values())) + 1
    job = Job(size, 2, [Collective("all_reduce")] * 2, groups=idle, backend="gloo")
    result, _ = convert(job, for_tool="astra-sim")
    assert {row.group for row in result.ledger} == groups
    assert bool(result) == (None not in groups)


def test_astra_sim_gets_one_size_for_an_uneven_all_to_all():
    calls = [Collective("all_to_all", 100 + rank, ranks=[rank]) for rank in (0, 1)]
    result, graphs = for_astra_sim(Job(2, 1, calls))
    assert [graph.comms("comm_size") for graph in graphs] == [[("all_to_all", 404)]] * 2
    assert list(result.notes.values()) == [{0: 1}]


def test_astra_sim_gets_collectives_in_the_order_of_their_calls():
    calls = [Collective("all_reduce", group=name, wait_us=500) for name in ("0", "1")]
    job = Job(2, 1, calls, groups={"1": [0, 1]})
    for rank in job.kineto:
        first, second = job.events("AllReduce", rank=rank)
        second.update(tid=21, ts=first["ts"] + 100, args=second["args"] | {"stream": 21})
    _, (graph, _) = for_astra_sim(job)
    assert graph.follows(*graph.comm_nodes[::-1])


def test_astra_sim_replays_what_has_no_size():
    job = Job(steps=1)
    set_args(job.events(), {"In msg nelems": None, "Out msg nelems": None})
    result, (graph, _) = convert(job, "kineto", for_tool="astra-sim")
    assert (bool(result), result.undescribed, result.report.passed) == (False, 4, True)
    assert graph.comms() == []
    assert [node.type for node in graph.named("ncclDevKernel")] == [node_types.COMP] * 2
    assert "as its size is not known" in " ".join(result.notes)


def test_astra_sim_gets_no_all_gather_too_small_to_end():
    _, (graph, _) = for_astra_sim(Job(2, 1, [Collective("all_gather", 1, dtype="Bool")]))
    assert graph.comms("comm_size") == [("all_gather", 4)]


def test_peers_that_no_call_states_follow_from_the_counterparts():
    calls = [
        Collective(op, peer=peer, ranks=[rank], coalesced=True)
        for op, rank, peer in (("send", 0, 1), ("recv", 1, 0), ("send", 1, 2), ("recv", 2, 1))
    ]
    _, graphs = for_astra_sim(Job(3, 2, calls, backend="nccl2"), "host", "kineto")
    assert [{*graph.comms("comm_src", "comm_dst")} for graph in graphs] == [
        {("send", 0, 1)},
        {("recv", 0, 1), ("send", 1, 2)},
        {("recv", 1, 2)},
    ]


@pytest.mark.parametrize(("recorded", "peer"), [([0, 1, 2], 1), ([0, 1], None)])
def test_a_peer_is_not_guessed_where_an_unrecorded_rank_may_have_the_counterpart(recorded, peer):
    calls = [
        Collective("send", peer=1, ranks=[0], coalesced=True),
        Collective("recv", peer=0, ranks=[1], coalesced=True),
    ]
    Job(3, 1, calls, backend="nccl2").write(SOURCE, kineto="rank-{}.json")
    if 2 not in recorded:
        (SOURCE / "rank-2.json").unlink()
    _, graphs = convert(None)
    assert graphs[0].comms("comm_src", "comm_dst") == [("send", 0, peer)]


def test_astra_sim_ends_in_no_transfer():
    _, (graph, _) = for_astra_sim(Job(2, 1, exchange(backward=True, wait_us=900), detailed=True))
    assert all(graph.follows(graph.nodes[-1], node) for node in graph.nodes[:-1])


@pytest.mark.parametrize(("coalesced", "handshakes"), [(True, 2), (False, 1)])
def test_astra_sim_gets_no_handshake_that_could_deadlock(coalesced, handshakes):
    """Outside a batch, both ranks send first, so one of the sends cannot have waited."""
    calls = [
        Collective(op, 2**20, peer=1 - rank, ranks=[rank], coalesced=coalesced)
        for rank in (0, 1)
        for op in ("send", "recv")
    ]
    _, graphs = for_astra_sim(Job(2, 1, calls, detailed=True))
    assert [len(graph.named("[ready]")) for graph in graphs] == [handshakes] * 2
