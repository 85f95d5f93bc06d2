"""Hangs a real gloo job, and reads the dumps that torch writes."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from trace_lint.testing import lint, only

JOB = """\
import datetime, pathlib, sys, time
import torch, torch.distributed as dist

rank, folder = int(sys.argv[1]), pathlib.Path(sys.argv[2])
c10d = torch._C._distributed_c10d


def dump(when):
    (folder / when / f"rank_{rank}").write_bytes(c10d._dump_fr_trace())
    (folder / f"{when}-json" / f"rank_{rank}.json").write_bytes(c10d._dump_fr_trace_json())


dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=3)
dist.all_reduce(torch.ones(8))
dump("sound")
dist.barrier()
if rank == 1:
    while len(list((folder / "hung-json").iterdir())) < 2:
        time.sleep(0.1)
else:
    try:
        dist.all_reduce(torch.ones(8), async_op=True).wait(datetime.timedelta(seconds=2))
    except RuntimeError:
        pass
dump("hung")
while len(list((folder / "hung-json").iterdir())) < 3:
    time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    (folder / "train.py").write_text(JOB + "import os; os._exit(0)\n")
    for name in ("sound", "sound-json", "hung", "hung-json"):
        (folder / name).mkdir()
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "2000"}
    with ExitStack() as stack:
        ranks = []
        for rank in "012":
            command = [sys.executable, folder / "train.py", rank, folder]
            ranks.append(stack.enter_context(subprocess.Popen(command, env=env)))
            stack.callback(ranks[-1].kill)
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0, 0]
    return folder


@pytest.mark.parametrize("name", ["sound", "sound-json"])
def test_the_job_is_sound_before_it_hangs(folder, name):
    report = lint(folder / name)
    assert report.findings == []
    assert "absent-rank" in report.checked


@pytest.mark.parametrize("name", ["hung", "hung-json"])
def test_the_rank_is_named(folder, name):
    finding = only(lint(folder / name), "absent-rank")
    assert finding.culprits == [1]
    assert finding.message.startswith("rank 1 never entered all_reduce #3 of the default group")
    assert "TORCH_NCCL" not in finding.hint
    if name == "hung":
        assert "train.py:16 in <module>" in finding.cause
        assert "train.py:22 in <module>" in finding.cause
