"""The forecasts and the repairs against `mlc-chakra` from PyPI: repair, link, convert and count.

It wants pandas 3 beside it, so CHAKRA_PYTHON names the Python of an environment of its own.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import trace_lint
from helpers import FIXTURES, forecast
from tool_cases import drop, drop_nodes, edit, edit_launches, repeat_first_launch
from trace_lint.testing import Collective, Job, lint

OPS = ("broadcast", "all_reduce", "all_gather", "reduce_scatter", "all_to_all")
#: Two steps, on each of two ranks.
EVERY_COLLECTIVE = [dict.fromkeys(OPS, 2)] * 2
COMM = {"name": "nccl", "cat": "kernel"}


@pytest.fixture(scope="module")
def chakra():
    command = [os.environ["CHAKRA_PYTHON"], Path(__file__).with_name("chakra_runner.py")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as runner:

        def run(folder):
            print(folder, file=runner.stdin, flush=True)
            return json.loads(runner.stdout.readline())

        yield run


def record(folder, change):
    job = Job(collectives=[Collective(op) for op in OPS])
    change(job)
    return job.write(folder, "host", "kineto")


def outcome(folder, chakra):
    """What converting gave, once both forecasts have been held against the real tools."""
    report, real = lint(folder), chakra(folder)
    said = {step: forecast(report, "chakra", step) for step in ("link", "convert")}
    assert {each.version for each in said.values()} == {"1.0.0"}
    assert said["link"].outcome.replace("wrong", "ok") == real["link"], real
    if real["convert"] == "ok" and real["nodes"] != EVERY_COLLECTIVE:
        real["convert"] = "wrong"
    assert said["convert"].outcome == real["convert"], real
    return real["convert"]


def one_graph_launch(job):
    """Every kernel comes of a graph launch, and one launch starts two."""
    for rank in job.kineto:
        first, *others = job.events("sgemm", rank=rank)[:2]
        for kernel in others:
            kernel["args"]["correlation"] = first["args"]["correlation"]
    edit({"name": "cudaGraphLaunch"}, name="cudaLaunchKernel")(job)


UNREPAIRED = {
    "sound": (lambda job: None, "ok"),
    "HIP": (edit({"name": "hipLaunchKernel"}, cat="cuda_runtime"), "ok"),
    "driver": (edit({"name": "cuLaunchKernelEx", "cat": "cuda_driver"}, cat="cuda_runtime"), "ok"),
    "a lost kernel": (drop(**COMM, only=1), "wrong"),
    "no launches": (drop(cat="cuda_runtime"), "wrong"),
    "a repeated launch": (repeat_first_launch, "blocked"),
}
REPAIRED = {
    "generic kernels": (edit({"name": "ncclDevKernel_Generic_1"}, **COMM), "crash"),
    "RCCL": (edit({"name": "void rcclGenericKernel<1>(ncclDevKernelArgs)"}, **COMM), "crash"),
    "MSCCL": (edit({"name": "mscclKernel_Sum_float"}, **COMM), "wrong"),
    "symmetric": (edit({"name": "ncclSymkDevKernel_AllReduce"}, name="AllReduce"), "wrong"),
    "mistyped": (edit({"name": "ncclDevKernel_Broadcast"}, name="AllGather"), "wrong"),
    "graph launches": (edit_launches({"name": "cudaGraphLaunch"}, **COMM), "wrong"),
    "only graph launches": (one_graph_launch, "wrong"),
    "an open step": (drop_nodes("ProfilerStep"), "wrong"),
    "no step markers": (drop(name="ProfilerStep"), "blocked"),
}


@pytest.mark.parametrize("name", UNREPAIRED)
def test_forecasts(name, tmp_path, chakra):
    change, expected = UNREPAIRED[name]
    assert outcome(record(tmp_path, change), chakra) == expected


@pytest.mark.parametrize("name", REPAIRED)
def test_a_repair_gives_every_collective(name, tmp_path, chakra, cli):
    change, before = REPAIRED[name]
    assert outcome(record(tmp_path / "in", change), chakra) == before
    assert cli("repair", tmp_path / "in", "--for", "chakra", "--out", tmp_path / "out")[0] == 0
    assert outcome(tmp_path / "out", chakra) == "ok"


def test_a_real_gloo_recording_links_and_has_no_comm_node(tmp_path, chakra):
    gzipped, plain = tmp_path / "in", tmp_path / "out"
    subprocess.run([sys.executable, FIXTURES / "record_gloo.py", gzipped], check=True, timeout=300)
    trace_lint.repair_copy(gzipped, plain, for_tool="chakra", isolated=True)
    real = chakra(plain)
    assert real.get("nodes") == [{}, {}], real
    assert "gloo runs no kernels" in forecast(lint(plain), "chakra", "convert").reason


@pytest.mark.parametrize("detailed", [False, True])
def test_convert_writes_the_nodes_that_the_converter_does(detailed, tmp_path, chakra):
    calls = [Collective(op, 64 << at, group=str(at % 2)) for at, op in enumerate(OPS)]
    job = Job(collectives=calls, groups={"1": [0, 1]}, operators=6, detailed=detailed)
    folder = job.write(tmp_path / "in", "host", "kineto")
    assert trace_lint.convert(folder, tmp_path / "out", isolated=True)
    for rank, theirs in enumerate(chakra(folder)["graphs"]):
        ours = chakra(tmp_path / "out" / f"chakra.{rank}.et")
        assert len(ours["device"]) == 2 * (len(OPS) + 6 + 1)
        assert ours["device"] == theirs["device"]
        operators = {name for name in theirs["host"] if not name.startswith(("[pytorch", "##"))}
        assert "aten::mm" in operators
        assert operators <= set(ours["host"])


def test_chakras_own_tools_read_what_its_converter_cannot_write(tmp_path, chakra):
    ops = ["gather", "reduce", "scatter"]
    job = Job(steps=1, collectives=[Collective(op) for op in ops], backend="gloo")
    trace_lint.convert(job.write(tmp_path / "in", "kineto"), tmp_path / "out", isolated=True)
    graph, dump = tmp_path / "out" / "chakra.0.et", tmp_path / "dump" / "chakra.0.json"
    assert sorted(op for _, _, op, _, _ in chakra(graph)["device"]) == ops
    dump.parent.mkdir()
    jsonizer = Path(os.environ["CHAKRA_PYTHON"]).with_name("chakra_jsonizer")
    subprocess.run([jsonizer, "--input_filename", graph, "--output_filename", dump], check=True)
    assert dump.read_text().count("COMM_COLL_NODE") == len(ops)
