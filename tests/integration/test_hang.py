"""Hangs real gloo jobs, and reads the dumps that torch writes.

Each test runs under this Python's torch, whose gloo has a recorder of its own, and under that of
NEWEST_TORCH_PYTHON, whose gloo writes through the generic hook as nccl2 does.
"""

import dataclasses
import json
import os
import pickle
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

import random_hangs
from helpers import ROOT, code_blocks
from trace_lint.testing import fired, lint, only

HERE = Path(__file__).parent
PYTHONS = {"gloo": sys.executable, "gloo-hook": os.environ.get("NEWEST_TORCH_PYTHON")}
#: For each writer and fault, seeds of small meshes. gloo's own recorder shows no messages, so its
#: jobs have none.
SEEDS = {
    "gloo": {None: [7], "stall": [132], "kill": [202], "late": [369]},
    "gloo-hook": {None: [423], "stall": [518, 554, 556], "kill": [611, 650], "late": [711]},
}
COMPARED = (
    "record_id", "profiling_name", "pg_id", "collective_seq_id", "p2p_seq_id", "op_id", "state",
    "retired", "is_p2p",
)  # fmt: skip


@pytest.fixture(scope="module", params=PYTHONS)
def writer(request):
    if PYTHONS[request.param] is None:
        pytest.skip("NEWEST_TORCH_PYTHON is not set")
    return request.param


@pytest.fixture(scope="module")
def jobs(writer, tmp_path_factory):
    """By fault: each plan, and the folder of its real dumps."""
    root, found = tmp_path_factory.mktemp(writer), {}
    for fault, seeds in SEEDS[writer].items():
        for seed in seeds:
            plan = random_hangs.a_plan(random.Random(seed), fault, largest=2)
            (folder := root / f"{fault}-{seed}").mkdir()
            (folder / "plan.json").write_text(json.dumps(dataclasses.asdict(plan) | {"keep": 2000}))
            found.setdefault(fault, []).append((plan, folder / "dumps"))
    command = [PYTHONS[writer], HERE / "hanging_job.py", *root.glob("*/plan.json")]
    subprocess.run(command, check=True, timeout=900)
    return found


def test_a_finished_job_passes(jobs):
    for _, dumps in jobs[None]:
        report = lint(dumps)
        assert fired(report, notes=False) == set()
        assert "absent-rank" in report.checked


@pytest.mark.parametrize(
    ("fault", "key"), [("stall", "host"), ("kill", "silent"), ("late", "late")]
)
def test_the_rank_at_fault_is_named(jobs, fault, key):
    for plan, dumps in jobs[fault]:
        finding = only(lint(dumps), "absent-rank")
        assert (finding.key, finding.culprits) == (key, [plan.culprit])
        assert re.search(r"The waiting call is at \S*hanging_job.py:\d+ in issue", finding.cause)


def essentials(dump):
    return {
        "version": dump["version"],
        "groups": sorted(dump["pg_config"]),
        "enqueued": {k: v["last_enqueued_collective"] for k, v in dump["pg_status"].items()},
        "entries": [
            (entry["process_group"][0], *(entry[name] for name in COMPARED))
            for entry in dump["entries"]
        ],
    }


@pytest.mark.parametrize("fault", [None, "stall"])
def test_the_builder_writes_what_torch_does(jobs, writer, fault):
    for plan, dumps in jobs[fault]:
        built = random_hangs.record(random_hangs.play(plan), writer)
        for rank in plan.groups["0"]:
            real = pickle.loads((dumps / f"rank_{rank}").read_bytes())
            assert essentials(built.dump(rank)) == essentials(real), (dumps, rank)


def torchrun(writer, folder, script, **variables):
    """Run a script on four ranks, after the recipe in docs/hangs.md."""
    recipe = next(text for _, title, text in code_blocks(ROOT / "docs" / "hangs.md") if title)
    (folder / "train.py").write_text(recipe + script)
    command = [PYTHONS[writer], "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=4"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | variables
    subprocess.run([*command, "train.py"], cwd=folder, env=env, timeout=600, check=False)
    return lint(folder / "dumps")


def test_the_recipe_gets_a_dump_even_from_a_rank_that_is_stuck_outside_python(writer, tmp_path):
    script = """
import ctypes, datetime, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(8))
if dist.get_rank() == 1:
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.CDLL(None).pthread_mutex_lock(mutex)
dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=5))
dist.all_reduce(torch.ones(8))
"""
    finding = only(torchrun(writer, tmp_path, script), "absent-rank")
    assert (finding.key, finding.culprits) == ("host", [1])
    assert finding.message.startswith("rank 1 never entered all_reduce #2 of the default group")


def test_a_sound_job_passes_at_the_debug_level_detail(writer, tmp_path):
    script = """
import time, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
pair = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
dist.all_reduce(torch.ones(8 + rank // 2), group=pair)
dist.reduce(torch.ones(8), 0)
dist.gather(torch.ones(8), [torch.ones(8) for _ in range(4)] if rank == 0 else None)
dist.scatter(torch.ones(8), [torch.ones(8) for _ in range(4)] if rank == 0 else None)
dist.all_to_all_single(torch.ones(4 * rank + 4), torch.ones(10), [rank + 1] * 4, [1, 2, 3, 4])
dist.all_gather_object([None] * 4, "x" * rank)
dist.barrier()
time.sleep(1)
"""
    report = torchrun(writer, tmp_path, script, TORCH_DISTRIBUTED_DEBUG="DETAIL")
    assert report.passed
    assert [len(run.files) for run in report.runs] == [4]
    assert fired(report) <= {"inconclusive-dumps"}
