"""`trace-lint .` in a repository, as the hook and the action run it, meets old logs and docs."""

import shutil
from pathlib import Path

import pytest

from trace_lint.testing import FlightJob, Job, lint, only

HANG = FlightJob(4).call().call(ranks=[0, 1, 3], state="started").log()
CRASH = HANG + "[rank2]: Traceback (most recent call last):\n[rank2]: KeyError: 'labels'\n"


def repository(name, text):
    Job().write(Path("traces"), "kineto")
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(("text", "rule"), [(HANG, "absent-rank"), (CRASH, "failed-rank")])
def test_an_old_log_far_from_the_traces_is_a_warning_until_it_is_named(text, rule):
    repository("runs/old/logs/train.log", text)
    report = lint(".")
    (finding,) = report.findings
    assert (finding.rule, finding.severity, finding.culprits) == (rule, "warning", [2])
    assert finding.message.startswith("in train.log, ")
    assert only(lint(["traces", "runs/old/logs/train.log"]), rule).severity == "error"
    shutil.rmtree("traces")
    assert only(lint("."), rule).severity == "error"


def test_a_readme_is_a_log_only_if_it_is_named_or_alone():
    repository("README.md", f"If you see this, call us:\n\n```\n{CRASH}```\n")
    assert lint(".").findings == []
    assert only(lint("README.md"), "failed-rank").culprits == [2]
    shutil.rmtree("traces")
    assert only(lint("."), "failed-rank").culprits == [2]


def test_a_failure_in_a_log_does_not_stop_a_conversion(cli):
    repository("traces/train.log", CRASH)
    assert cli("convert", "traces", "traces/train.log", "--out", "graphs")[0] == 0
    assert len(list(Path("graphs").glob("*.et"))) == 2


def test_the_report_counts_logs_as_logs():
    repository("traces/train.err", CRASH)
    Path("traces/train.out").write_text("step 1 loss 2.3\n")
    assert ": 2 Kineto, 2 logs;" in str(lint("traces"))
    assert "checked on 2 trace files and 2 logs." in str(lint("traces"))
    assert "checked on 1 log." in str(lint("traces/train.err"))
