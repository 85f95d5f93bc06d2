"""What a repair writes into a file, and what it says that it changed and lost."""

import codecs
import json
from pathlib import Path

import pytest

from helpers import FLAT, cut, respell, snapshot, update
from rule_cases.host import flattened
from trace_lint.testing import Job, write_json

SOURCE, OUT = Path("in"), Path("out")
ROOT = "[pytorch|profiler|execution_trace|{}]"


@pytest.fixture
def repair(cli):
    """Repairs in/ to out/, and gives what it printed, on one line."""

    def run(*flags):
        _, output, errors = cli("repair", SOURCE, "--out", OUT, *flags)
        assert errors == ""
        return " ".join(output.split())

    return run


def load(name="rank-0.json"):
    return json.loads((OUT / name).read_bytes())


def changes(name="rank-0.json"):
    return load(name).get("traceLintRepairs", [])


def tree(*nodes):
    """A host ET of `(id, parent, thread)` operators. A role in a fourth place makes a root."""
    host = Job(1).host[0]
    model = next(node for node in host["nodes"] if node["name"] == "aten::mm")
    host["nodes"] = [
        model
        | {"id": node, "ctrl_deps": parent, "name": ROOT.format(*role) if role else "aten::mm"}
        | {"attrs": [a | {"value": thread} if a["name"] == "tid" else a for a in model["attrs"]]}
        for node, parent, thread, *role in nodes
    ]
    return host


@pytest.mark.parametrize(
    ("nodes", "parents"),
    [
        pytest.param(
            [(1, 1, 0, "process"), (9, 7, 1), (8, 4, 1), (10, 9, 1)],
            {1: 1, 9: 4, 8: 4, 10: 9, 4: 1},
            id="the lowest absent parent was the thread's root",
        ),
        pytest.param(
            [(1, 1, 0, "process"), (5, 4, 1), (6, 4, 2), (7, 4, 3)],
            {1: 1, 5: 4, 6: 8, 7: 9, 4: 1, 8: 1, 9: 1},
            id="an id serves one thread only",
        ),
        pytest.param(
            [(1, 1, 0, "process"), (5, 20, 1), (6, 20, 2)],
            {1: 1, 5: 20, 6: 21, 20: 1, 21: 1},
            id="a new id lies above the absent ones too",
        ),
        pytest.param([(5, 1, 1)], {5: 6, 6: 1, 1: 1}, id="the process root's id is not reused"),
        pytest.param([(5, 0, 1)], {5: 0, 0: 1, 1: 1}, id="an id below the process root's is"),
        pytest.param(
            [(1, 2, 1), (2, 3, 1, "thread")],
            {1: 2, 2: 4, 4: 4},
            id="an operator has the process root's usual id",
        ),
        pytest.param(
            [(30, 30, 0, "process"), (2, 1, 1, "thread"), (40, 30, 2, "thread"), (6, 5, 2)],
            {30: 30, 2: 30, 40: 30, 6: 40},
            id="roots that are there are used",
        ),
    ],
)
def test_each_orphan_hangs_under_its_own_threads_root(nodes, parents, repair):
    write_json(SOURCE / "rank-0.json", tree(*nodes))
    repair()
    assert [(node["id"], node["ctrl_deps"]) for node in load()["nodes"]] == list(parents.items())


def as_torch_writes(role, node, thread, strides):
    values = {"values": [], "shapes": [], "types": []} | ({"strides": []} if strides else {})
    attrs = [
        ("rf_id", "uint64", 0),
        ("fw_parent", "uint64", 0),
        ("seq_id", "int64", -1),
        ("scope", "uint64", 7),
        ("tid", "uint64", thread),
        ("fw_tid", "uint64", 0),
        ("op_schema", "string", ""),
    ]
    return {
        "id": node,
        "name": ROOT.format(role),
        "ctrl_deps": 1,
        "inputs": values,
        "outputs": values,
        "attrs": [dict(zip(("name", "type", "value"), attr, strict=True)) for attr in attrs],
    }


@pytest.mark.parametrize(
    ("version", "strides"), [("1.0.3", False), ("1.1.0", False), ("1.1.1", True), ("1.2.0", True)]
)
def test_restored_roots_are_as_torch_writes_them(version, strides, repair):
    write_json(SOURCE / "rank-0.json", tree((5, 2, 3)) | {"schema": f"{version}-chakra.0.0.4"})
    assert "Lost" not in repair()
    assert load()["nodes"][1:] == [
        as_torch_writes("thread", 2, 3, strides),
        as_torch_writes("process", 1, 0, strides),
    ]
    assert changes() == [
        "roots: restored the process root",
        "orphaned-subtree: restored the root of thread 3",
    ]


def test_a_flat_schema_gets_flat_roots_and_parents(repair):
    write_json(SOURCE / "rank-0.json", flattened(tree((5, 2, 3), (7, 6, 3))))
    assert "the absent parents themselves" in repair()
    _, moved, *roots = load()["nodes"]
    assert moved["parent"] == 2
    wanted = [as_torch_writes("thread", 2, 3, False), as_torch_writes("process", 1, 0, False)]
    assert roots == flattened({"nodes": wanted})["nodes"]


def test_a_linked_trace_gets_its_root_back_as_node_0(repair):
    linked = Job(1).linked(0)
    linked["nodes"] = [
        n for n in linked["nodes"] if n["name"] not in ("forward", ROOT.format("process"))
    ]
    write_json(SOURCE / "rank-0.json", linked)
    assert "the kernels that the orphans did not get" in repair()
    root = load()["nodes"][-1]
    assert (root["name"], root["id"], root["ctrl_deps"]) == (ROOT.format("process"), 0, 0)
    assert changes()[-1] == "orphaned-subtree: attached 4 orphaned subtrees to the thread's root"


def test_no_root_is_invented_where_a_node_could_not_be_read(repair):
    host = tree((1, 1, 0, "process"), (2, 1, 1, "thread"), (3, 2, 1), (4, 3, 1))
    host["nodes"][2]["name"] = 5
    write_json(SOURCE / "rank-0.json", host)
    repair()
    assert snapshot(OUT) == snapshot(SOURCE)


@pytest.mark.parametrize(("start", "finish"), [(77, 77), ("soon", 0), (None, 0)])
def test_a_missing_finish_is_the_start_if_that_is_a_time(start, finish, repair):
    host = Job(1).host[0] | {"start_ts": start}
    del host["finish_ts"]
    write_json(SOURCE / "rank-0.json", {k: v for k, v in host.items() if v is not None})
    assert "the time at which recording finished" in repair()
    assert load()["finish_ts"] == finish


def test_a_cut_file_keeps_a_finish_that_came_before_the_nodes(repair):
    cut(write_json(SOURCE / "rank-0.json", {"finish_ts": 0} | Job(1).host[0]), 0.9)
    repair()
    assert load()["finish_ts"] == Job(1).host[0]["finish_ts"]
    assert not any(change.startswith("finish_ts") for change in changes())


@pytest.mark.parametrize(
    ("first", "last", "start", "length"), [(1000.5, 3000.25, 1000, 2001), (1000, 3000, 1000, 2000)]
)
def test_the_added_marker_spans_the_window_on_the_main_thread(first, last, start, length, repair):
    job = Job(1, 1, [], backend="gloo")
    job.drop([event for event in job.events() if not event["name"].startswith("aten::")])
    for event, ts in zip(job.events(), (first, 2000, last - 10), strict=True):
        event.update(pid=5, tid=6, ts=ts, dur=10)
    job.write(SOURCE, kineto=FLAT)
    assert "where the real steps began and ended" in repair()
    marker = load()["traceEvents"][-1]
    assert marker["name"] == "ProfilerStep#1"
    assert [marker[key] for key in ("pid", "tid", "ts", "dur")] == [5, 6, start, length]


def test_only_a_rank_with_work_on_the_host_gets_the_first_step_of_the_others(repair):
    job = Job(4, first_step=7)
    job.drop(job.events(rank=1) + job.events("ProfilerStep", rank=3))
    job.drop([event for event in job.events(rank=2) if event["cat"] != "kernel"])
    job.write(SOURCE, kineto=FLAT)
    repair()
    added = ["missing-profiler-steps: added ProfilerStep#7, which spans the window"]
    assert [changes(FLAT.format(rank)) for rank in range(4)] == [[], [], [], added]


@pytest.mark.parametrize(
    ("old", "new", "change", "loss"),
    [
        (b"aten::mm", b"aten\x01", "invalid-json: escaped control characters (2)", None),
        (b"\n]", b"\n]}\n{", "invalid-json: dropped the data after", "whatever followed"),
        (b"}},\n", b"}},\n\0oops\n", "unreadable-records: dropped", "the damaged stretches"),
        (b"{", codecs.BOM_UTF8 + b"{", "encoding: saved it as plain UTF-8", None),
    ],
)
def test_only_dropped_text_is_called_a_loss(old, new, change, loss, repair):
    path = Job(1).write(SOURCE, kineto=FLAT) / "rank-0.json"
    respell(path, old, new, count=2 if b"aten" in old else 1)
    said = repair()
    assert changes()[0].startswith(change)
    assert loss in said if loss else "Lost" not in said


def test_a_copy_says_if_next_to_nothing_was_kept(repair):
    path = Job(1).write(SOURCE, kineto=FLAT) / "rank-0.json"
    respell(path, b"}},\n", b"}},\n" + b"\0" * 20 * path.stat().st_size)
    repair()
    assert "remnant: kept next to nothing" in changes()


def test_a_hopeless_file_is_copied_and_does_not_stop_the_next(repair):
    job = Job()
    job.drop(job.events("ProfilerStep")).write(SOURCE, kineto=FLAT)
    cut(SOURCE / "rank-0.json", 0.035)
    respell(SOURCE / "rank-1.json", b"aten::mm", b"aten\x01")
    assert "no whole file can be made of it" in repair()
    assert snapshot(OUT)["rank-0.json"] == snapshot(SOURCE)["rank-0.json"]
    assert [change.partition(":")[0] for change in changes("rank-1.json")] == [
        "invalid-json",
        "missing-profiler-steps",
    ]


def test_a_sound_host_et_does_not_stop_the_repair_of_the_next(repair):
    job = Job()
    job.drop(job.nodes("forward", rank=1)).write(SOURCE, host=FLAT)
    repair()
    assert (changes(), len(changes("rank-1.json"))) == ([], 1)


@pytest.mark.parametrize(("world_size", "is_asked"), [(1, False), (2, True)])
def test_a_rank_is_asked_for_only_in_a_distributed_job(world_size, is_asked, repair):
    job = Job(world_size, collectives=[])
    del job.kineto[0]["distributedInfo"]
    job.write(SOURCE, kineto=FLAT)
    assert ("`--ranks-from-names` takes it from the name" in repair()) == is_asked


def test_names_without_a_rank_are_not_offered_as_its_source(cli):
    job = Job(backend="gloo")
    for trace in job.kineto.values():
        del trace["distributedInfo"]
    job.write(SOURCE, kineto=FLAT)
    for rank, name in enumerate(("left.json", "right.json")):
        (Path(SOURCE) / f"rank-{rank}.json").rename(Path(SOURCE) / name)
    checked = " ".join(cli(SOURCE)[1].split())
    repaired = " ".join(cli("repair", SOURCE, "--out", "out", "--ranks-from-names")[1].split())
    assert "`trace-lint repair` writes the rank if you add `--rank FILE=N` for each" in checked
    assert "give `--rank FILE=N`" in repaired
    assert "--ranks-from-names" not in checked + repaired


def test_a_third_file_of_one_name_gets_the_next_number(repair):
    data = (Job(1).write(SOURCE, kineto="a.json") / "a.json").read_bytes()
    for name in ("a.json.tmp", "a.json.gz"):
        (SOURCE / name).write_bytes(data)
    repair()
    assert sorted(snapshot(OUT)) == ["a.json", "copy2-a.json", "copy3-a.json"]


def test_runs_keep_their_own_folders_and_share_none(repair):
    for at, path in enumerate(["a/x{}.json", "a/y{}.json", "b/deep/{}.json"]):
        job = Job(1, first_step=1 + 5 * at, start_us=(1 + at) * 10**9)
        update(job.kineto.values(), host_name="h")
        job.write(SOURCE, kineto=path)
    repair("--for", "hta")
    assert sorted(snapshot(OUT)) == ["a/run-1/x0.json", "a/run-2/y0.json", "b/deep/0.json"]
