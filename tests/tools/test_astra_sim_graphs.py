"""Whether ASTRA-sim finishes a set of graphs, and which node is blamed if it does not."""

import json
import random
import re

import pytest

from helpers import forecast
from sketches import a_call, a_comm_node, a_device_node, a_file, a_process, summary_of
from tool_cases.astra_sim import graphs, recv, reduce, send
from trace_lint.testing import GraphNode, comm, comp, lint, write_graph
from trace_lint.toolkit import node_types
from trace_lint_rules.tools.astra_sim.digest import workload
from trace_lint_rules.tools.astra_sim.facts import group_number, is_group_number
from trace_lint_rules.tools.astra_sim.upstream import inherited_damage


@pytest.fixture
def load(tmp_path):
    def digested(*nodes):
        data = write_graph(tmp_path / "a.et", nodes).read_bytes()
        return workload.of(summary_of(data, "a.et", workload))

    return digested


@pytest.fixture
def simulate(tmp_path):
    def run(*ranks, **options):
        graphs(*ranks, **options)(tmp_path)
        return forecast(
            lint(tmp_path, select="empty-trace", for_tools="astra-sim"), "astra-sim", "simulate"
        )

    return run


def lasting(duration, node):
    node.duration = duration
    return node


def invalid(id, after=()):
    return GraphNode(id, node_types.INVALID, data_deps=list(after))


def test_the_first_node_of_each_unusable_kind_is_named(load):
    kinds = [
        node_types.COMP,
        node_types.MEM_STORE,
        node_types.METADATA,
        node_types.MEM_LOAD,
        node_types.METADATA,
    ]
    found = load(*(GraphNode(10 + at, kind) for at, kind in enumerate(kinds)))
    assert (found.metadata, found.memory, found.odd_statistics) == (12, 11, False)


def test_the_first_absent_dependency_is_named(load):
    assert load(comp(1), comp(2, [8]), comp(3, [9])).dangling == ("data_deps", 8)


def test_nodes_that_never_run_or_share_an_id_are_counted(load):
    found = load(
        *[comp(1)] * 3,
        comp(2, [3]),
        comp(3, [2]),
        GraphNode(4, node_types.METADATA, data_deps=[3]),
        comp(5, [4]),
        comp(6, [4]),
    )
    assert (found.never_run, found.repeated_ids, found.metadata) == (5, 2, None)


@pytest.mark.parametrize(
    ("node", "is_odd"),
    [
        (invalid(1), True),
        (comp(1, is_cpu_op=True), True),
        (reduce(1, is_cpu_op=True), False),
        (GraphNode(1, node_types.METADATA, attrs={"is_cpu_op": True}), False),
    ],
)
def test_which_nodes_cost_the_statistics(node, is_odd, load):
    assert load(node, comp(2)).odd_statistics == is_odd


@pytest.mark.parametrize(("other", "stranded"), [(9, 2), (10, 2), (11, None)])
def test_an_invalid_node_strands_its_dependants_unless_another_node_still_runs(
    other, stranded, load
):
    nodes = comp(1), invalid(2, [1]), comp(3, [2]), lasting(other, comp(4))
    assert load(*nodes).stranding_invalid == stranded


def test_a_node_that_starts_beside_an_invalid_one_keeps_the_simulation_going(load):
    assert load(comp(1), invalid(2, [1]), comp(3, [2]), comp(4, [1])).stranding_invalid is None


@pytest.mark.parametrize(("other", "unguarded"), [(9, [0, 1]), (10, [0, 1]), (11, [0])])
def test_a_node_is_unguarded_if_a_transfer_is_the_last_that_it_waits_for(other, unguarded, load):
    nodes = send(1), lasting(other, comp(2)), reduce(3, [1, 2]), reduce(4, [3])
    assert load(*nodes).unguarded == unguarded


def random_graph(pick):
    """Sends and compute in any order, with now and then a cycle."""
    nodes = []
    for id in range(10):
        after = pick.sample(range(id), min(id, pick.randrange(5)))
        after += [pick.randrange(1, 10)] if id and pick.random() < 0.04 else []
        nodes.append(pick.choice([comp, send])(id, after))
    pick.shuffle(nodes)
    return nodes


def reached(needs, start):
    found, pending = set(), list(needs[start])
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += needs[each]
    return found


@pytest.mark.parametrize("seed", range(60))
def test_a_comm_node_waits_for_just_the_comm_nodes_before_it(seed, load):
    nodes = random_graph(random.Random(seed))
    needs = {node.id: node.data_deps for node in nodes}
    circling = {id for id in needs if id in reached(needs, id)}
    ids, gates = [node.id for node in nodes if node.type == node_types.SEND], load(*nodes).gates
    for gate, id in enumerate(ids):
        before = reached(needs, id)
        if before & circling:
            assert gates[gate] is None
        else:
            waited = reached(gates, gate)
            assert {ids[each] for each in waited if each < len(ids)} == before & set(ids)


def test_compute_between_comm_nodes_adds_only_the_gates_that_join(load):
    nodes = [send(1), send(2), send(3), comp(4, [1]), comp(5, [1, 4]), comp(6, [5, 2, 3])]
    assert load(*nodes, send(7, [6])).gates == [[], [], [], [4], [0, 1, 2]]


def test_a_comm_node_that_another_hides_never_runs(load):
    assert load(send(1), send(2), comp(2)).gates == [[], None]
    assert load(send(1), send(2, [2]), comp(2, [2])).gates == [[], None]


@pytest.mark.parametrize("seed", range(30))
def test_ranks_stall_just_where_a_receive_is_never_answered(seed, simulate):
    pick = random.Random(seed)
    ranks = [[comp(0)] for _ in range(3)]
    for tag in range(5):
        source, destination = pick.sample(range(3), 2)
        ranks[source].append(send(0, comm_dst=destination, comm_tag=tag))
        if pick.random() < 0.9:
            ranks[destination].append(recv(0, comm_src=source, comm_tag=tag))
    for nodes in ranks:
        nodes[1:] = pick.sample([*nodes[1:], comp(0)], len(nodes))
        for id, node in enumerate(nodes):
            node.id, node.data_deps = id, pick.sample(range(id), min(id, 2))
    done, sent, waiting = set(), set(), set()
    for _ in range(20):
        for rank, node in ((rank, node) for rank, own in enumerate(ranks) for node in own):
            if all((rank, other) in done for other in node.data_deps):
                if node.type == node_types.SEND:
                    sent.add(node.attrs["comm_tag"])
                is_answered = node.type != node_types.RECV or node.attrs["comm_tag"] in sent
                (done if is_answered else waiting).add((rank, node.id))
    found = simulate(*ranks)
    if stuck := waiting - done:
        id, rank = map(int, re.match(r"node (\d+) of rank (\d+) waits", found.reason).groups())
        assert (rank, id) in stuck
    else:
        unreceived = len(sent) - sum(n.type == node_types.RECV for own in ranks for n in own)
        assert found.outcome == ("wrong" if unreceived else "ok")
        assert found.reason.startswith(f"nothing receives {unreceived} send" * bool(unreceived))


def gather(id, after=(), **attrs):
    return comm(id, "all_gather", after, **attrs)


BACK = {"comm_dst": 0}
PAIR = {"pg_name": "1"}
OUTCOMES = {
    "the lower id goes first": ([[gather(2), reduce(1)], [reduce(1), gather(2, [1])]], "ok", ""),
    "the larger message is the first rank's": (
        [[reduce(1, comm_size=8)], [reduce(1, comm_size=8)], [gather(5, comm_size=4)]],
        "stall",
        "node 5 of rank 2 is all_gather of 4 bytes, while rank 0 issues all_reduce of 8",
    ),
    "the first to wait is blamed": (
        [[comp(1)], [reduce(4)], [reduce(5)], [comp(1)]],
        "stall",
        "node 4 of rank 1 (all_reduce) waits for ranks 0, 3,",
    ),
    "a collective holds the slot against a send": (
        [[reduce(1), send(2)], [recv(1), reduce(2, [1])]],
        "stall",
        "node 1 of rank 1 waits for a send from rank 0",
    ),
    "a receive needs no slot": (
        [[reduce(1), recv(2, comm_src=1), comm(3, "barrier", [2])], [send(1, **BACK), comp(2)]],
        "stall",
        "node 1 of rank 0 (all_reduce) waits for rank 1",
    ),
    "a send holds no slot": ([[send(1), reduce(2)], [reduce(1), recv(2, [1])]], "ok", ""),
    "equal receives are answered in turn": (
        [
            [recv(1, comm_src=1), recv(2, comm_src=1), recv(3, comm_src=1)],
            [send(1, **BACK)],
        ],
        "stall",
        "node 2 of rank 0 waits",
    ),
    "an answered receive is passed over": (
        [[recv(1, comm_src=1), recv(2, [1], comm_src=1, comm_tag=5)], [send(1, **BACK)]],
        "stall",
        "node 2 of rank 0 waits",
    ),
    "a receive of another size": (
        [[send(1)], [recv(1, comm_size=8)]],
        "stall",
        "node 1 of rank 1 waits for a send from rank 0",
    ),
    "a broadcast frees its dependants": (
        [[comm(1, "broadcast"), reduce(2, [1])], [reduce(1)]],
        "ok",
        "",
    ),
    "a receive that throws at the start": (
        [[recv(1, comm_tag=None)], [comp(1)]],
        "crash",
        "no `comm_tag`",
    ),
    "third in line for the slot": (
        [[reduce(1), reduce(2), comm(3, "barrier")]] * 2,
        "stall",
        "barrier",
    ),
    "on the CPU, dimensions are never read": (
        [[reduce(1, is_cpu_op=True, involved_dim=1)]] * 2,
        "crash",
        "is on the CPU",
    ),
    "an all-gather of nothing": ([[gather(1, comm_size=0)]] * 2, "stall", "all_gather of 0 bytes"),
    "a tiny all-to-all": ([[comm(1, "all_to_all", comm_size=1)]] * 2, "ok", ""),
    "a transfer that ends last, without CPU nodes": ([[send(1)], [recv(1)]], "ok", ""),
    "the lowest rank is absent": ([None, [comp(1)], [comp(1)]], "crash", "no graph for rank 0"),
    "two ranks are absent": ([[comp(1)], None, None, [comp(1)]], "crash", "for ranks 1-2"),
}


@pytest.mark.parametrize("case", OUTCOMES)
def test_outcomes(case, simulate):
    ranks, outcome, reason = OUTCOMES[case]
    found = simulate(*ranks)
    assert (found.outcome, reason in found.reason) == (outcome, True), found.reason


@pytest.mark.parametrize(
    ("group", "reason"),
    [
        ([0, 1], "this rank has run 2, and rank 2 has run 0"),
        ([1, 2], "has run 2, and rank 0 has run 0"),
    ],
)
def test_group_zero_needs_equal_counts_of_collectives(group, reason, simulate):
    busy = [reduce(1, **PAIR), reduce(2, [1], **PAIR), reduce(3, [2])]
    ranks = [busy if rank in group else [reduce(3)] for rank in range(3)]
    assert simulate(*ranks, groups={"1": group}).reason.endswith(reason)


def test_a_numbered_group_needs_no_equal_counts(simulate):
    last = reduce(2, [1], pg_name="2")
    ranks = [*[[reduce(1, **PAIR), last]] * 2, [comp(1), last]]
    assert simulate(*ranks, groups={"1": [0, 1], "2": [0, 1, 2]}).outcome == "ok"


@pytest.mark.parametrize(
    ("name", "number", "stands"),
    [
        (None, 0, False),
        ("", 0, False),
        ("0", 0, False),
        ("1", 1, True),
        ("20", 20, True),
        ("-3", -3, False),
        ("07", 7, False),
        (" +7th", 7, False),
        ("9" * 10, None, False),
        ("pp_1", None, False),
    ],
)
def test_a_groups_name_is_read_as_stoi_reads_it(name, number, stands):
    assert (group_number(name), is_group_number(name)) == (number, stands)


@pytest.mark.parametrize(
    ("name", "text", "groups"),
    [
        ("a.json", '{"1": [0, 1], "pp_2": []}', {"1": [0, 1], "pp_2": []}),
        ("a.json", json.dumps({"1": [-1, 0, 2**31 - 1, 2**31]}), {"1": [0, 2**31 - 1]}),
        ("groups.json", '{"world": [0, 1]}', {"world": [0, 1]}),
        ("groups/a.json", '{"1": [0], "world": [0, 1]}', None),
        ("groups.json", "{}", None),
        ("groups.json", '{"1": ["0"]}', None),
        ("groups.json", '{"1": [0', None),
    ],
)
def test_what_passes_for_a_group_file(name, text, groups):
    file = summary_of(text.encode(), name)
    assert (
        {g.name: g.ranks for g in file.groups} if file.kind == "comm-groups" else None
    ) == groups


def test_the_first_name_that_is_no_number_is_quoted(simulate):
    found = simulate([reduce(1, pg_name="b2")], [comp(1)], groups={"1": [0], "a1": [0], "b2": [0]})
    assert "the group name a1," in found.reason


def inherited(calls, nodes, stage="host", **fields):
    process = a_process(a_file(stage, *calls, **fields), a_file("chakra", comm_nodes=nodes))
    return [found.reason.strip() for found in inherited_damage(process)]


@pytest.mark.parametrize("stage", ["host", "linked"])
def test_calls_on_gloo_count_if_they_move_data_and_have_no_node(stage):
    sizes = {1: 2, 2: 2, 3: 2, 4: 1}
    calls = [
        a_call("all_reduce", id, backend="gloo", group_size=size) for id, size in sizes.items()
    ]
    assert inherited([*calls, a_call("send", 5, backend="mpi")], [a_comm_node(1, 1)], stage) == [
        "has no COMM node for 2 collectives that ran without a kernel, as on gloo"
    ]


@pytest.mark.parametrize(
    ("before", "after"), [("gather", "all_to_all"), ("all_gather", "broadcast")]
)
def test_the_first_collective_that_changed_its_type_is_named(before, after):
    calls = [
        a_call(op, id) for id, op in enumerate([before, "barrier", "all_reduce", "scatter"], 1)
    ]
    nodes = [a_comm_node(9, is_cpu=True), a_comm_node(2, 2), a_comm_node(3, 3)]
    nodes += [a_comm_node(1, 1, op=after), a_comm_node(4, 4)]
    (reason,) = inherited(calls, nodes)
    assert f"{before} has become {after}," in reason


def test_lost_and_doubled_collectives_are_counted():
    calls = [a_call("all_reduce", id) for id in range(1, 7)]
    kernels = [a_device_node(at + 50, call=at) for at in range(6)]
    nodes = [a_comm_node(at, id) for at, id in enumerate([1, 2, 2, 3, 3, 3])]
    lost, doubled = inherited(calls, nodes, "linked", device_nodes=kernels)
    assert lost.startswith("lacks 3 collectives")
    assert doubled.startswith("has several COMM nodes for 2 collectives")
