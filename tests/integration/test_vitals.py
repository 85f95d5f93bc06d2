"""Vitals against the real HTA, and `--against` and `straggler` on real gloo jobs."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import FLAT
from integration import hta_runner
from trace_lint import IDLE_PARTS
from trace_lint.testing import Job, fired, lint, only


@pytest.mark.parametrize("seed", range(3))
def test_busy_time_and_overlap_are_htas(seed, monkeypatch):
    monkeypatch.setenv("HTA_DISABLE_NS_ROUNDING", "1")
    dice, job = random.Random(seed), Job(steps=4, operators=6)
    for kernel in job.events(cat="kernel"):
        kernel.update(ts=kernel["ts"] + dice.randrange(8) / 8, dur=dice.randrange(8, 470) / 8)
    folder = job.write(Path("traces"), kineto=FLAT)
    hta = hta_runner.load(folder)
    overlaps = hta.get_comm_comp_overlap(visualize=False).set_index("rank")
    times = hta.get_temporal_breakdown(visualize=False).set_index("rank")
    for vitals in lint(folder).runs[0].vitals:
        # HTA leaves out the last step.
        busy, comm, exposed = (
            sum(vitals.series(figure)[:-1])
            for figure in ("gpu_busy_us", "comm_us", "exposed_comm_us")
        )
        theirs = times.loc[vitals.rank]
        assert busy == pytest.approx(theirs["kernel_time(us)"] - theirs["idle_time(us)"], abs=0.01)
        overlap = overlaps.loc[vitals.rank, "comp_comm_overlap_pctg"]
        assert 0 < overlap < 100
        assert 100 * (1 - exposed / comm) == pytest.approx(overlap, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_the_parts_are_htas_temporal_breakdown(seed, monkeypatch):
    monkeypatch.setenv("HTA_DISABLE_NS_ROUNDING", "1")
    dice, job = random.Random(seed), Job(steps=4, operators=6)
    for kernel in job.events(cat="kernel"):
        kernel.update(ts=kernel["ts"] + dice.randrange(8) / 8, dur=dice.randrange(8, 470) / 8)
    folder = job.write(Path("traces"), kineto=FLAT)
    times = hta_runner.load(folder).get_temporal_breakdown(visualize=False).set_index("rank")
    for vitals in lint(folder).runs[0].vitals:
        # HTA leaves out the last step, and the idle time before and after the other steps' work.
        ours, theirs = vitals.breakdown.of_steps(range(3)), times.loc[vitals.rank]
        start, *_, end = (mark["ts"] for mark in job.events("ProfilerStep", rank=vitals.rank))
        work = [e for e in job.events(rank=vitals.rank) if e["pid"] == 0 and e["ts"] < end]
        edges = min(e["ts"] for e in work) - start + end - max(e["ts"] + e["dur"] for e in work)
        assert {
            "compute_time(us)": 3 * ours.mean("compute"),
            "non_compute_time(us)": 3 * ours.mean("communication", "copies"),
            "idle_time(us)": 3 * ours.mean(*IDLE_PARTS) - edges,
            "kernel_time(us)": 3 * ours.mean() - edges,
        } == pytest.approx({name: us for name, us in theirs.items() if "(us)" in name}, abs=0.01)


def record(folder, steps, *change):
    script = Path(__file__).with_name("gated_job.py")
    subprocess.run([sys.executable, script, folder, str(steps), *change], check=True, timeout=300)
    return folder


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    (folder / "report.json").write_text(lint(record(folder / "traces", 4)).render("json"))
    return folder / "report.json"


def test_the_same_job_passes(reference):
    report = lint(record("again", 5), against=reference, require="collectives-changed,slower-steps")
    assert report.passed, report
    assert "straggler" in set(report.checked) - fired(report)


def test_a_job_that_gains_an_all_reduce_fails(reference):
    report = lint(record("metric", 4, "metric"), against=reference)
    assert report.exit_status == 1
    assert "gains 1 all_reduce of 400 KB" in only(report, "collectives-changed").message


def test_a_checkpoint_in_every_third_step_fails(reference):
    found = only(lint(record("stalls", 6, "stalls"), against=reference), "slower-steps")
    assert found.message.startswith("2 of 6 steps take")
    assert found.cause.startswith("saving a checkpoint +")


def test_a_leak_fails(reference):
    found = only(lint(record("leak", 4, "leak"), against=reference), "more-memory")
    assert found.cause == "it rises by 4 MB a step, as in a leak"


def test_a_slow_rank_is_named(reference):
    report = lint(record("slow", 4, "slow-rank"), against=reference)
    assert {"slower-steps", "more-exposed-communication"} <= fired(report)
    found = only(report, "straggler")
    assert (found.culprits, "`load_batch`" in found.cause) == ([1], True)
