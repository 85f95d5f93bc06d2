"""Vitals against figures worked out by hand, and what is said when they are absent."""

import json
from pathlib import Path

import pytest

from helpers import FIXTURES, FLAT, cut, launches_of
from trace_lint import Report
from trace_lint.testing import Collective, Job, lint, only


def vitals(job, rank=0, stage="kineto"):
    return lint(job.write(Path("traces"), stage)).runs[0].vitals[rank]


def one_all_reduce(**options):
    """In its step: a copy at 0-8, kernels at 100-160 and 300-360, and an all-reduce at 140-240."""
    job = Job(steps=1, collectives=[Collective("all_reduce", 1000, **options)])
    work = [event for event in job.events(rank=0) if event["cat"] in ("kernel", "gpu_memcpy")]
    start = work[0]["ts"]
    for event, (at, length) in zip(work, [(0, 8), (100, 60), (140, 100), (300, 60)], strict=True):
        event.update(ts=start + at, dur=length)
    return job


@pytest.mark.parametrize("kernel", [None, "void vllm::cross_device_reduce_1stage<half, 2>"])
def test_unions_and_overlap(kernel):
    found = vitals(one_all_reduce(kernel=kernel))
    assert (found.gpu_busy_us, found.comm_us, found.exposed_comm_us) == (208, 100, 80)
    assert (found.overlap_pct, found.collectives, found.bytes) == (20, 1, 4000)
    assert (found.host_syncs, found.by_step.exposed_comm_us) == (0, [80])
    assert list(found.absent) == ["peak_memory"]


def test_work_belongs_to_the_step_that_launched_it():
    job = Job(steps=2, collectives=[Collective("all_reduce", wait_us=5000, steps=[1])])
    found = vitals(job).by_step
    assert (found.comm_us, found.collectives, found.overlap_pct[1]) == ([5000, 0], [1, 0], None)


def test_syncs_are_counted_in_their_step():
    job = Job(steps=2)
    call = job.events("cudaLaunchKernel", rank=0)[-1]
    for name in ("cudaStreamSynchronize", "cudaEventSynchronize", "cudaStreamWaitEvent"):
        job.kineto[0]["traceEvents"].append(call | {"name": name, "dur": 1, "args": {}})
    assert vitals(job).by_step.host_syncs == [0, 2]


def test_the_time_strip_shows_how_long_gloo_ran_and_not_only_its_call():
    (run,) = lint(FIXTURES / "gloo").runs
    for line, row in zip(run.timelines, run.vitals, strict=True):
        drawn_us = 1e6 * sum(end - start for start, end in line.collectives)
        assert drawn_us == pytest.approx(row.comm_us, rel=0.2)


def test_gloo_spans_are_communication():
    calls = [Collective("all_reduce", 10, dtype="BFloat16", wait_us=30)]
    found = vitals(Job(collectives=calls, backend="gloo", detailed=True))
    assert (found.on_threads, found.comm_us, found.bytes) == (True, 60, 40)
    assert (found.gpu_busy_us, found.absent["gpu_busy_us"]) == (
        None,
        "no GPU activity was recorded",
    )


def test_lost_kernels_leave_no_zero():
    job = Job()
    job.drop([*launches_of(job, "nccl"), *job.events("nccl", cat="kernel")])
    found = vitals(job)
    assert (found.comm_us, found.overlap_pct, found.by_step.comm_us) == (None, None, None)
    assert found.absent["comm_us"] == "4 of 4 collectives have no kernel"


def test_only_a_single_process_has_zero_communication():
    assert vitals(Job(1, collectives=[])).comm_us == 0
    assert vitals(Job(2, collectives=[])).absent["comm_us"] == "no collective was recognised"


def test_a_cut_file_has_no_totals():
    cut(Job().write(Path("traces"), kineto=FLAT) / "rank-1.json")
    found = lint("traces").runs[0].vitals[1]
    assert (found.gpu_busy_us, found.collectives, found.host_syncs) == (None, None, None)
    assert "damaged" in found.absent["gpu_busy_us"]


def test_a_host_et_gives_counts_only():
    found = vitals(Job(), stage="host")
    assert (found.by_step.collectives, found.step_us) == ([2, 2], None)
    assert found.absent["step_us"] == "there is no Kineto trace"


def test_the_stub_of_a_last_step_is_no_step():
    job = Job(steps=2)
    last = job.events("ProfilerStep#2", rank=0)[0]
    stub = {"name": "ProfilerStep#3", "ts": last["ts"] + last["dur"] + 1, "dur": 2}
    job.kineto[0]["traceEvents"].append(last | stub)
    assert vitals(job).by_step.step == [1, 2]


def test_the_ledger_has_bytes_dtypes_and_durations():
    calls = [Collective("all_reduce", 100, dtype=d, wait_us=7) for d in ("Float", "BFloat16")]
    row = lint(Job(collectives=calls).write(Path("traces"), "kineto")).runs[0].collectives[0]
    assert (row.bytes, row.dtypes, row.duration_us) == (1200, ["BFloat16", "Float"], 28)


def test_a_report_reads_back_with_its_vitals():
    report = lint(FIXTURES / "sound")
    again = Report.model_validate_json(report.render("json"))
    assert (again.runs[0].vitals, again.runs[0].traffic) == (
        report.runs[0].vitals,
        report.runs[0].traffic,
    )
    assert "<h3>Vitals</h3>" in again.render("html")


def test_the_command(cli):
    one_all_reduce().write(Path("traces"), "kineto")
    status, text, _ = cli("vitals", "traces", "--rank", 0)
    assert status == 0
    assert "208 us 100 us 80 us 20% 1 4 KB 0" in " ".join(text.split())
    (row,) = json.loads(cli("vitals", "traces", "--rank", 1, "--output-format", "json")[1])["runs"]
    assert [each["rank"] for each in row["vitals"]] == [1]
    assert "absent  GPU busy: no GPU activity" in cli("vitals", FIXTURES / "gloo", "--steps")[1]


EXPOSED = "vitals.properties.exposed_comm_us.maximum = 50"
BF16 = 'summary.properties.dtypes.properties.all_reduce.items.const = "BFloat16"'


def declared(requirement, folder):
    Path("own.toml").write_text(
        '[[declared-rules]]\nname = "own"\nmessage = "m"\nhint = "h"\n'
        f"require.properties.{requirement}"
    )
    return lint(folder, config="own.toml")


@pytest.mark.parametrize(
    ("requirement", "cause"),
    [
        (EXPOSED, "vitals.exposed_comm_us: 80.0 is greater than the maximum of 50"),
        (BF16, "summary.dtypes.all_reduce.0: 'BFloat16' was expected, and it is 'Float'"),
    ],
)
def test_a_declared_rule_gives_the_actual_value(requirement, cause):
    folder = one_all_reduce().write(Path("traces"), "kineto")
    assert only(declared(requirement, folder), "own").cause == cause


@pytest.mark.parametrize(
    ("requirement", "fixture", "reason"),
    [(EXPOSED, "missing-nccl-kernels", "exposed_comm_us is absent"), (BF16, "gloo", "dtype")],
)
def test_a_declared_rule_is_skipped_without_its_figure(requirement, fixture, reason):
    (skip,) = (s for s in declared(requirement, FIXTURES / fixture).skipped if s.rule == "own")
    assert reason in skip.reason
