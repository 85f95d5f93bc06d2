"""The forecasts and the repairs against the real HTA from PyPI."""

import json
import os
import random
import subprocess
import sys

import pytest

from helpers import FIXTURES, FLAT, cut, respell, set_args, update
from integration import hta_runner
from tool_cases import hta as cases
from trace_lint.testing import Collective, Job, fired, lint

SEQUENCES = "frequent_cuda_kernel_sequences"
SEEDS = range(int(os.environ.get("HTA_SEEDS", "40")))


def assert_forecasts_hold(folder):
    said = {
        each.step: "ok" if each.outcome == "wrong" else each.outcome
        for each in lint(folder).runs[0].forecasts
        if (each.tool, each.version) == ("hta", "0.5.0")
    }
    real = hta_runner.outcomes(folder)
    # Whether there are sequences depends on the operator that is asked for.
    for outcomes in (said, real):
        outcomes[SEQUENCES] = outcomes[SEQUENCES].replace("empty", "ok")
    assert said == real
    return said


def some(dice, records):
    return [record for record in records if dice.random() < 0.5]


def renumber_steps(job, dice, rank):
    for number, event in enumerate(job.events("ProfilerStep", rank=rank), dice.choice([0, 2, 7])):
        event["name"] = f"ProfilerStep#{number}"


def double_launches(job, dice, rank):
    for own, trace in job.kineto.items():
        if rank in (None, own):
            launches = job.events("cudaLaunchKernel", rank=own)
            trace["traceEvents"] += [
                dict(e, cat="cuda_driver", name="cuLaunchKernel", dur=1) for e in launches
            ]


CHANGES = [
    renumber_steps,
    double_launches,
    lambda job, dice, rank: job.drop(job.events("nccl", cat="kernel", rank=rank)),
    lambda job, dice, rank: job.drop(
        job.events(cat=dice.choice(["kernel", "gpu_memcpy", "cuda_runtime", "cpu_op"]), rank=rank)
    ),
    lambda job, dice, rank: job.drop(
        some(dice, job.events(cat=dice.choice(["kernel", "cuda_runtime"]), rank=rank))
    ),
    lambda job, dice, rank: job.drop(job.events("ProfilerStep", rank=rank)),
    lambda job, dice, rank: set_args(
        job.events(rank=rank),
        {dice.choice(["stream", "correlation", "memory bandwidth (GB/s)"]): None},
    ),
    lambda job, dice, rank: update(
        job.events("nccl", cat="kernel", rank=rank),
        name=dice.choice(["ncclKernel_AllReduce", "void rccl_main"]),
    ),
    lambda job, dice, rank: update(job.events("nccl", cat="kernel"), name="ncclKernel_AllReduce"),
    lambda job, dice, rank: update(
        job.events("cudaLaunchKernel", rank=rank),
        name=dice.choice(["cuLaunchKernelEx", "hipLaunchKernel", "cudaGraphLaunch"]),
    ),
    lambda job, dice, rank: update(job.events(cat="cuda_runtime", rank=rank), cat="Runtime"),
    lambda job, dice, rank: [e.update(ts=e["ts"] + 0.5) for e in job.events(rank=rank)],
    lambda job, dice, rank: set_args(job.events("nccl", cat="kernel", rank=rank), {"stream": 0}),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_gpu_runs_with_random_changes(seed, tmp_path):
    dice = random.Random(seed)
    ops = dice.sample(["all_reduce", "broadcast", "all_gather", "all_to_all"], dice.randint(1, 3))
    job = Job(
        dice.randint(2, 3),
        dice.randint(1, 3),
        [Collective(op) for op in ops],
        first_step=dice.choice([0, 4]),
    )
    for change in dice.sample(CHANGES, dice.randint(1, 3)):
        change(job, dice, dice.choice([None, None, 0, 1]))
    assert_forecasts_hold(job.write(tmp_path, kineto=FLAT))


@pytest.mark.parametrize(
    "name",
    [
        "sound-kineto",
        "missing-nccl-kernels",
        "no-gpu-events",
        "no-launches",
        "no-streams",
        "only-last-step",
        "truncated",
    ],
)
def test_fixtures(name):
    assert_forecasts_hold(FIXTURES / name)


@pytest.mark.parametrize(("flags", "found"), [([], set()), (["--open-step"], {"orphaned-subtree"})])
def test_a_real_gloo_recording(flags, found, tmp_path):
    subprocess.run(
        [sys.executable, FIXTURES / "record_gloo.py", tmp_path, *flags], check=True, timeout=300
    )
    report = lint(tmp_path)
    assert fired(report, notes=False) == found
    assert {row.op for row in report.runs[0].collectives} == {"all_reduce", "barrier", "broadcast"}
    assert_forecasts_hold(tmp_path / "kineto")


DAMAGE = {
    "minified": lambda path: path.write_text(
        json.dumps(json.loads(path.read_text()), separators=(",", ":"))
    ),
    "windows path": lambda path: respell(path, b"aten::mm", b"C:\\Users\\me\\model.py"),
    "invalid utf-8": lambda path: respell(path, b"aten::mm", b"\xb5\xff"),
    "truncated": cut,
}


@pytest.mark.parametrize("name", DAMAGE)
def test_hta_loads_every_rank_after_a_repair(name, tmp_path, cli):
    DAMAGE[name](Job().write(tmp_path / "in", kineto=FLAT) / "rank-1.json")
    assert not lint(tmp_path / "in", for_tools="hta:load").passed
    assert cli("repair", tmp_path / "in", "--out", tmp_path / "out")[0] == 0
    tables = hta_runner.load(tmp_path / "out").t.get_all_traces()
    assert {rank: len(table) > 0 for rank, table in tables.items()} == {0: True, 1: True}


def test_renamed_kernels_give_the_true_overlap(tmp_path, cli):
    job = Job()
    job.write(tmp_path / "control", kineto=FLAT)
    update(job.events("nccl", cat="kernel"), name="void rccl_main_kernel<false>(ncclDevComm*)")
    job.write(tmp_path / "in", kineto=FLAT)
    assert cli("repair", tmp_path / "in", "--for", "hta", "--out", tmp_path / "out")[0] == 0
    control, before, after = (
        hta_runner.overlap(hta_runner.load(tmp_path / name)).set_index("rank")[
            "comp_comm_overlap_pctg"
        ]
        for name in ("control", "in", "out")
    )
    assert before.isna().all()
    assert after.to_dict() == control.to_dict()
    assert control.min() > 0


ROUNDING = {
    "ROUNDED_BELOW_ZERO": "temporal_breakdown",
    "PATH_ROUNDED_AWAY": "critical_path_analysis",
    "UNSORTABLE_EVENTS": SEQUENCES,
}
REPAIRED = {
    "ALL_IN_SUBFOLDERS": "load",
    "DEVICE_WITHOUT_STREAMS": "temporal_breakdown",
    "SHARED_CORRELATION": "critical_path_analysis",
    "GPU_EVENT_FIRST": "critical_path_analysis",
    "AMBIGUOUS_KERNEL": SEQUENCES,
}
NEAR_MISSES = [
    "not ROUNDED_BELOW_ZERO, other time outweighs it",
    "not UNSORTABLE_EVENTS, none lasts 0",
]


@pytest.mark.parametrize(
    "case", [*NEAR_MISSES, "NEGATIVE_GPU_TIME", "ROUNDED_AWAY", "EMPTY_PATH", "NAMED_THREAD"]
)
def test_single_causes(case, tmp_path):
    cases.CASES[case](tmp_path)
    assert_forecasts_hold(tmp_path)


@pytest.mark.parametrize("case", ROUNDING)
def test_the_variable_ends_what_rounding_does(case, tmp_path, monkeypatch):
    cases.CASES[case](tmp_path)
    assert assert_forecasts_hold(tmp_path)[ROUNDING[case]] != "ok"
    monkeypatch.setenv("HTA_DISABLE_NS_ROUNDING", "1")
    assert assert_forecasts_hold(tmp_path)[ROUNDING[case]] == "ok"


@pytest.mark.parametrize("case", REPAIRED)
def test_a_repair_for_hta_ends_the_crash(case, tmp_path, cli):
    cases.CASES[case](tmp_path / "in")
    assert assert_forecasts_hold(tmp_path / "in")[REPAIRED[case]] == "crash"
    assert cli("repair", tmp_path / "in", "--for", "hta", "--out", tmp_path / "out")[0] == 0
    assert assert_forecasts_hold(tmp_path / "out")[REPAIRED[case]] == "ok"


def test_the_arguments_that_hints_name(tmp_path):
    for case in ("ONLY_LAST_STEP", "UNEVEN_CANDIDATES", "EMPTY_PATH"):
        cases.CASES[case](tmp_path / case)
    whole = hta_runner.load(tmp_path / "ONLY_LAST_STEP", include_last_profiler_step=True)
    assert hta_runner.quietly(hta_runner.ANALYSES["temporal_breakdown"], whole, [0, 1])
    uneven = hta_runner.load(tmp_path / "UNEVEN_CANDIDATES")
    assert uneven.get_potential_stragglers(num_candidates=1)
    assert hta_runner.load(tmp_path / "EMPTY_PATH").critical_path_analysis(0, "ProfilerStep", 1)[1]
