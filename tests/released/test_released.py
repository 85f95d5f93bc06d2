"""What was written for a release, or by it, still opens. make.sh makes the files that it wrote."""

import json
from pathlib import Path

import pytest

from helpers import FIXTURES
from timed_jobs import timed_job
from trace_lint import Report, check
from trace_lint.testing import Job, lint, only

MADE = Path(__file__).parent / "made"
SETTINGS = MADE / "trace-lint.toml"
PLUGIN_RULES = ("small-copies", "census", "three-steps")


@pytest.fixture
def in_fixtures(monkeypatch):
    monkeypatch.chdir(FIXTURES)


def said(report):
    return [
        (f.rule, f.severity, f.message, f.ranks) for f in report.findings if f.rule in PLUGIN_RULES
    ]


def test_settings_and_a_plugin_give_what_they_gave(in_fixtures):
    then = Report.model_validate_json((MADE / "report.json").read_bytes())
    now = check("lost-broadcasts", config=SETTINGS)
    assert {rule for rule, *_ in said(then)} == set(PLUGIN_RULES)
    assert said(now) == said(then)
    assert (now.exit_status, now.ignored) == (then.exit_status, then.ignored)
    assert "our script drops it" in only(now, "dropped-collective").cause
    (upload_then,) = (each for each in then.runs[0].forecasts if each.tool == "dashboard")
    assert upload_then in now.runs[0].forecasts


def test_a_plugins_repair_reads_its_digest_and_the_trace(cli):
    assert cli("repair", FIXTURES / "sound-kineto", "--config", SETTINGS, "--out", "copy")[0] == 0
    copy = json.loads(Path("copy/rank-0.json").read_bytes())
    events = copy["traceEvents"]
    assert copy["slices"] == sum(event["ph"] == "X" for event in events)
    kernels = sum(event.get("cat") == "kernel" for event in events)
    assert copy["traceLintRepairs"] == [f"stamp: counted its {kernels} kernels"]


@pytest.mark.parametrize("name", ["lost-broadcasts", "missing-nccl-kernels", "truncated"])
def test_a_baseline_accepts_what_it_accepted(name):
    assert not check(FIXTURES / name, config=SETTINGS).passed
    report = check(FIXTURES / name, config=SETTINGS, baseline=MADE / f"baseline-{name}.json")
    assert (report.findings, report.stale) == ([], 0)


def test_a_report_reads_back_whole():
    stored = json.loads((MADE / "report-gloo.json").read_bytes())
    report = Report.model_validate(stored)
    assert report.model_dump(mode="json", exclude_unset=True) == stored
    assert "2 host, 2 kineto" in str(report)


def test_todays_report_reads_back_with_its_wording():
    report = Report.model_validate_json(
        check(FIXTURES / "gloo", extend_select="tools").render("json")
    )
    assert "2 host ET, 2 Kineto" in str(report)
    assert "16 calls on gloo, which runs no kernels" in str(report)
    assert only(report, "empty-analysis").is_forecast


def test_a_repaired_copy_is_still_known_to_be_cut():
    report = check(MADE / "repaired", isolated=True)
    assert [line.cut for line in report.runs[0].timelines] == [False, True]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([{"load": 70}] * 6, None),
        ([{"save": 300}, {}, {}] * 2, None),
        ([{"reduce": 80}] * 6, "exposed communication +60 ms of the +60 ms"),
    ],
)
def test_a_report_without_breakdowns_still_gates(steps, cause):
    report = lint(timed_job(Path("new"), steps), against=MADE / "4c6f08b-timed.json")
    assert only(report, "slower-steps").cause == cause


@pytest.mark.parametrize(("name", "runs_ahead"), [("timed", False), ("ahead", True)])
def test_a_report_without_breakdowns_passes_its_job_and_fails_a_slower_kernel(name, runs_ahead):
    def checked(gemm):
        folder = timed_job(Path(f"gemm{gemm}"), [{"gemm": gemm}] * 6, runs_ahead=runs_ahead)
        return lint(folder, against=MADE / f"4c6f08b-{name}.json")

    assert checked(70).passed
    assert only(checked(140), "slower-steps").cause == "GPU busy +70 ms of the +70 ms"


def test_a_report_without_breakdowns_gates_a_window():
    stored = MADE / "4c6f08b-window.json"
    assert lint(timed_job(Path("same"), [{}] * 6, marked=False), against=stored).passed
    slower = lint(timed_job(Path("new"), [{"load": 210}] * 6, marked=False), against=stored)
    assert "the window went from 600" in only(slower, "slower-steps").message


def test_against_a_report_without_breakdowns_the_waiting_operators_are_listed():
    new = timed_job(Path("new"), [{"waits": ["aten::item"] * 2}] * 6)
    found = only(lint(new, against=MADE / "4c6f08b-timed.json"), "more-host-syncs")
    assert found.cause == "this run's waits are in `aten::item` (2) and `cudaStreamSynchronize` (1)"


def test_overlap_that_an_earlier_release_took_from_a_wait_is_not_compared():
    job = Job(backend="gloo")
    job.events("aten::mm")[0]["name"] = "_c10d_functional::wait_tensor"
    stored = json.loads(lint(job.write(Path("job"), "kineto")).render("json"))
    for row in stored["runs"][0]["vitals"]:
        del row["breakdown"]
    Path("stored.json").write_text(json.dumps(stored))
    left_out = lint("job", against="stored.json").runs[0].comparison.left_out
    assert left_out[0].startswith("exposed communication and overlap: the earlier report took")
