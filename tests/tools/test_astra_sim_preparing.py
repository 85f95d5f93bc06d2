"""What `convert` and `repair` change so that ASTRA-sim can run the graphs."""

import gzip
import json
from pathlib import Path

import pytest

from helpers import cut, read, snapshot
from sketches import a_file, a_process
from tool_cases.astra_sim import graphs, recv, reduce, send
from trace_lint import Comm, Conversion, Run
from trace_lint.testing import Collective, GraphNode, Job, comp, write_graph, write_json
from trace_lint.toolkit import node_types
from trace_lint_rules.tools.astra_sim.convert import convert_for_astra_sim

SOURCE, OUT = Path("in"), Path("out")


def collective(op="all_reduce", size=8, **fields):
    return Comm(op, op, None, size, **{"group": "0", "members": [1, 0]} | fields)


def transfer(op, source=0, destination=1, **fields):
    return collective(op, source=source, destination=destination, **{"tag": 0} | fields)


def adapted(*ranks, world_size=None):
    run = Run([a_process(a_file("kineto", world_size=world_size))])
    plan = Conversion(run, dict(enumerate(ranks)))
    convert_for_astra_sim.adapt(plan)
    return plan


def each(plan, field):
    return [[getattr(comm, field) for comm in comms] for comms in plan.comms.values()]


@pytest.mark.parametrize(
    ("comm", "why"),
    [
        (collective("shuffle", None), "its operation and size are not known"),
        (transfer("send", size=0), "ASTRA-sim crashes on an empty message"),
        (collective(members=None), "the members of its group are not known"),
        (collective(members=[0]), "ASTRA-sim never finishes in a group of one"),
        (transfer("recv", 1, 0), "no recorded send is known to match it"),
    ],
)
def test_what_cannot_be_simulated_becomes_compute(comm, why):
    plan = adapted([comm], [])
    assert each(plan, "replayed") == [[True], []]
    assert plan.notes == {f"{comm.op}: written as compute, as {why}": {0: 1}}


def test_each_send_answers_one_receive_that_is_like_it():
    receives = [transfer("recv", tag=1), transfer("recv", size=9), transfer("recv", source=5)]
    receives += [transfer("recv") for _ in range(4)]
    plan = adapted([transfer("send"), transfer("send"), transfer("send", tag=7)], receives)
    assert each(plan, "replayed") == [[False] * 3, [True, True, False, False, False, True, True]]
    assert each(plan, "group") == [[None] * 3, [None] * 7]


@pytest.mark.parametrize(
    ("op", "size", "expected"),
    [
        ("all_gather", 0, 4),
        ("gather", 3, 4),
        ("all_gather", 4, 4),
        ("all_gather", 5, 5),
        ("all_reduce", 3, 3),
    ],
)
def test_only_a_tiny_all_gather_grows(op, size, expected):
    plan = adapted([collective(op, size)], [collective(op, size)])
    assert each(plan, "size") == [[expected]] * 2
    assert any("raised to 4 bytes" in note for note in plan.notes) == (size != expected)


def test_sizes_are_evened_out_only_where_members_may_differ():
    first = [
        ("all_reduce", 8),
        ("all_to_all", 8),
        ("all_to_all", 900),
        ("reduce_scatter", 0),
        ("all_to_all", 0),
    ]
    second = [
        ("all_reduce", 9),
        ("all_gather", 9),
        ("all_to_all", 9),
        ("reduce_scatter", 9),
        ("all_to_all", 0),
    ]
    plan = adapted(*([collective(*own) for own in rank] for rank in (first, second)))
    assert each(plan, "size") == [[8, 8, 900, 9, 0], [9, 9, 900, 9, 0]]
    assert list(plan.notes.values()) == [{1: 1}, {0: 1}]


@pytest.mark.parametrize("recorded", [0, 1, 3])
def test_what_follows_the_end_of_another_members_recording_becomes_compute(recorded):
    plan = adapted([collective() for _ in range(3)], [collective() for _ in range(recorded)], [])
    assert each(plan, "replayed") == [[at >= recorded for at in range(3)], [False] * recorded, []]


def test_a_member_without_a_graph_cuts_nothing_off():
    assert each(adapted([collective()]), "replayed") == [[False]]


@pytest.mark.parametrize(
    ("world_size", "name", "number", "notes"),
    [
        (2, "0", "0", []),
        (None, "0", "0", []),
        (2, None, "0", ["group without a name: numbered 0"]),
        (2, "7", "0", ["group 7: numbered 0"]),
        (3, "0", "1", ["group 0: numbered 1"]),
    ],
)
def test_only_a_lone_group_of_every_rank_is_group_zero(world_size, name, number, notes):
    plan = adapted([collective(group=name)], [collective(group=name)], world_size=world_size)
    assert (each(plan, "group"), list(plan.notes)) == ([[number]] * 2, notes)
    assert json.loads(plan.new_files["comm_groups.json"][0]) == {"1": [0, 1]}


def test_without_collectives_the_group_file_lists_every_rank():
    assert adapted([], [], []).new_files["comm_groups.json"][0] == b'{"1": [0, 1, 2]}\n'


@pytest.fixture
def repair(cli):
    def run():
        status, output, _ = cli("repair", SOURCE, "--for", "astra-sim", "--out", OUT)
        assert status == 0
        return " ".join(output.split())

    SOURCE.mkdir()
    return run


def graph(name):
    return read((OUT / name).read_bytes(), name)


def test_only_the_root_and_the_metadata_node_are_changed(repair):
    kinds = [node_types.METADATA, node_types.INVALID, node_types.MEM_LOAD]
    nodes = [GraphNode(id, kind) for id, kind in enumerate(kinds, 2)]
    nodes += [GraphNode(5, ctrl_deps=[2, 1]), GraphNode(6, ctrl_deps=[3])]
    write_graph(SOURCE / "a.0.et", nodes, {"pid": 4})
    assert "deleted root, node 1" in repair()
    _, trace = graph("a.0.et")
    assert trace.type.tolist() == [node_types.COMP, *kinds[1:], node_types.COMP, node_types.COMP]
    assert trace.ctrl_deps.on.tolist() == [2, 3]


def test_a_graph_that_needs_nothing_is_copied_as_it_is(repair):
    nodes = [GraphNode(1, node_types.INVALID), reduce(2, pg_name="1"), reduce(3, pg_name="0")]
    graphs(nodes, nodes, groups={"1": [0, 1]}, name="job.{}.et")(SOURCE)
    repair()
    assert snapshot(OUT) == snapshot(SOURCE)


def with_host_ets(calls, nodes):
    """Rank 1 made these calls, and its graph has a node for each."""
    job = Job(4, 1, calls, ranks=[1], groups={"1": [1, 3]})
    job.write(SOURCE, "host")
    for node, record in zip(nodes, job.nodes("record_param_comms"), strict=True):
        node.attrs["rf_id"] = record["attrs"][0]["value"]
    header = {key: value for key, value in job.host[1].items() if key != "nodes"}
    write_graph(SOURCE / "chakra.1.et", nodes, header)


def test_peers_are_filled_in_as_global_ranks_and_nothing_is_overwritten(repair):
    calls = [
        Collective(op, group="1", peer=1) for op in ("send", "recv", "send", "recv", "broadcast")
    ]
    nodes = [
        send(1, comm_dst=None, comm_tag=None),
        recv(2, comm_src=None, comm_tag=7),
        send(3, comm_dst=2),
        recv(4, comm_src=2),
        reduce(5),
    ]
    with_host_ets(calls, nodes)
    assert "no host ET gives" not in repair()
    assert [(n.source, n.destination, n.tag) for n in graph("chakra.1.et")[0].comm_nodes] == [
        (1, 3, 0),
        (3, 1, 7),
        (None, 2, 0),
        (2, None, 0),
        (None, None, None),
    ]


def test_a_peer_is_never_guessed(repair):
    calls = [
        Collective("send", group="1", peer=2),
        Collective("send", group="1", peer=3),
        Collective("send", group="1", peer=-1),
        Collective("send", group="9", ranks=[1]),
        Collective("recv", group="1"),
        Collective("send", group="1"),
    ]
    with_host_ets(calls, [*(send(id, comm_dst=None) for id in range(5)), recv(5, comm_src=None)])
    assert "no host ET gives the peer of 6 sends or receives" in repair()
    assert {(n.source, n.destination) for n in graph("chakra.1.et")[0].comm_nodes} == {(None, None)}


def groups_of(rank):
    return graph(f"chakra.{rank}.et")[0].comm_nodes.values("group")


def group_file():
    return json.loads((OUT / "comm_groups.json").read_text())


def test_groups_that_no_file_lists_are_those_of_the_ranks_that_use_them(repair):
    a, b, taken = (reduce(id, pg_name=name) for id, name in enumerate(["a", "b", "2"]))
    graphs([a, taken], [a, b, send(7, pg_name="c")], [b, taken])(SOURCE)
    assert "the members of group 2, a and b: no file lists them" in repair()
    assert group_file() == {"1": [0, 1], "2": [0, 2], "3": [1, 2]}
    assert [groups_of(rank) for rank in range(3)] == [["1", "2"], ["1", "3", "c"], ["3", "2"]]


def test_beside_a_smaller_group_every_spelling_of_group_zero_is_numbered(repair):
    world = [reduce(id, pg_name=name) for id, name in enumerate([None, "0", "", 9])]
    pair = [reduce(5, pg_name="1"), send(6), comp(7)]
    graphs(world + pair, world + pair, world, groups={"1": [0, 1]})(SOURCE)
    repair()
    assert groups_of(0) == ["2", "2", "2", None, "1", None]
    assert (group_file(), "groups.json" in snapshot(OUT)) == ({"1": [0, 1], "2": [0, 1, 2]}, False)


def test_a_group_zero_of_every_rank_is_only_taken_off_the_list(repair):
    graphs([reduce(1)], [reduce(1, pg_name="0")], groups={"0": [1, 0]})(SOURCE)
    repair()
    assert snapshot(OUT) == {name: data for name, data in snapshot(SOURCE).items() if ".et" in name}


def test_an_unnamed_collective_stays_so_where_group_zero_is_not_numbered(repair):
    graphs(*[[reduce(1), reduce(2, pg_name="a")]] * 2)(SOURCE)
    repair()
    assert (groups_of(1), group_file()) == ([None, "1"], {"1": [0, 1]})


def test_a_damaged_graph_is_copied_as_it_is(repair):
    nodes = [GraphNode(1, node_types.METADATA), *(reduce(id, pg_name="a") for id in range(2, 9))]
    graphs(nodes, nodes)(SOURCE)
    cut(SOURCE / "chakra.1.et", 0.99)
    repair()
    assert snapshot(OUT)["chakra.1.et"] == snapshot(SOURCE)["chakra.1.et"]
    assert set(groups_of(0)) == {"1"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["graph.et"], ["chakra.0.et"]),
        (["job.0.et.gz", "job.1.et"], ["job.0.et", "job.1.et"]),
        (["a.et.gz", "b.et"], ["chakra-2.0.et", "chakra.0.et"]),
    ],
)
def test_graphs_get_names_that_astra_sim_opens(before, after, repair):
    for name in before:
        path = write_graph(SOURCE / name, [comp(1)])
        if name.endswith(".gz"):
            path.write_bytes(gzip.compress(path.read_bytes()))
    repair()
    assert sorted(snapshot(OUT)) == after
    assert not any(graph(name)[0].gzipped for name in after)


def test_runs_in_one_folder_get_prefixes_of_their_own(repair):
    for pid in (1, 2, 3):
        Job(1, first_pid=1000 * pid, start_us=pid * 10**12).write(
            SOURCE, chakra=f"{'abc'[pid - 1]}.et", kineto=f"{pid}.json"
        )
    repair()
    assert sorted(name for name in snapshot(OUT) if name.endswith(".et")) == [
        "chakra-2.0.et",
        "chakra-3.0.et",
        "chakra.0.et",
    ]


def test_graphs_of_unknown_rank_are_only_uncompressed(repair):
    job = Job(2, 1, [Collective("broadcast")])
    job.write(SOURCE, chakra="{}.et")
    for rank, name in enumerate(["a.et.gz", "b.et.gz"]):
        path = SOURCE / f"{rank}.et"
        (SOURCE / name).write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
        del job.kineto[rank]["distributedInfo"]["rank"]
        write_json(SOURCE / f"{name[0]}.json", job.kineto[rank])
    repair()
    assert sorted(snapshot(OUT)) == ["a.et", "a.json", "b.et", "b.json"]


def test_ranks_and_runs_without_a_graph_are_passed_over(repair):
    Job().write(SOURCE / "job", "host", "chakra")
    (SOURCE / "job/chakra/chakra.0.et").unlink()
    Job(first_pid=9000, start_us=10**12).write(SOURCE / "other", "kineto")
    repair()
    assert snapshot(OUT).keys() == snapshot(SOURCE).keys()


def test_a_damaged_graph_stays_compressed(repair):
    path = write_graph(SOURCE / "job.0.et.gz", map(comp, range(9)))
    path.write_bytes(gzip.compress(path.read_bytes()[:-3]))
    repair()
    assert snapshot(OUT) == snapshot(SOURCE)


def test_a_listed_group_zero_of_some_ranks_is_numbered(repair):
    graphs([comp(1)], *[[reduce(1, pg_name="0")]] * 2, groups={"0": [1, 2]})(SOURCE)
    repair()
    assert (groups_of(2), group_file()) == (["1"], {"1": [1, 2]})


def test_a_group_file_from_elsewhere_is_renumbered_into_the_copy(cli):
    graphs(*[[reduce(1, pg_name="a1")]] * 2)(SOURCE)
    Path("groups.json").write_text('{"a1": [0, 1], "1": [0, 1, 2]}')
    Path("trace-lint.toml").write_text('comm-groups = "groups.json"')
    assert cli("repair", SOURCE, "--for", "astra-sim", "--out", OUT)[0] == 0
    assert (groups_of(0), group_file()) == (["2"], {"2": [0, 1], "1": [0, 1, 2]})
