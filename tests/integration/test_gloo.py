"""Ranks of real gloo jobs are compared, and the one at fault is named."""

import subprocess
import sys
from pathlib import Path

import pytest

from trace_lint.testing import lint, only

pytestmark = pytest.mark.parametrize("stages", ["kineto", "."])


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gloo")
    script = Path(__file__).with_name("gloo_job.py")
    subprocess.run([sys.executable, script, folder], check=True, timeout=600)
    return folder


def test_a_sound_job_is_compared_and_passes(recordings, stages):
    report = lint(recordings / "sound" / stages)
    assert report.passed
    assert "collective-mismatch" in report.checked
    assert not [skip for skip in report.skipped if skip.rule == "collective-mismatch"]


@pytest.mark.parametrize(
    ("bug", "rule", "culprit", "said"),
    [
        ("dtype", "collective-mismatch", 2, "but all_reduce of 32 elements (Int, 4x8) on rank 2"),
        ("swap", "collective-mismatch", 0, "but all_reduce of 32 elements (Float, 2x16) on rank 0"),
        ("skip", "collective-mismatch", 1, "but nothing more on rank 1"),
        ("subgroup", "collective-mismatch", 1, "differs from the rest of group 1"),
        ("no-recv", "unmatched-send-recv", 2, "1 send of 7 elements from rank 0 to rank 2"),
    ],
)
def test_the_rank_with_the_bug_is_named(recordings, stages, bug, rule, culprit, said):
    report = lint(recordings / bug / stages)
    finding = only(report, rule)
    assert not report.passed
    assert finding.culprits == [culprit]
    assert finding.message.startswith(f"rank {culprit} ")
    assert said in finding.message
