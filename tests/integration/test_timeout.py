"""Rank 0's trace alone tells a real gloo job that timed out from one that only waited."""

import subprocess
import sys
from pathlib import Path

from trace_lint.testing import fired, lint, only


def recorded(folder, sleep, timeout, steps):
    script = Path(__file__).with_name("timed_out_job.py")
    arguments = map(str, (folder, sleep, timeout, steps))
    subprocess.run([sys.executable, script, *arguments], check=True, timeout=600)
    return lint(folder)


def test_a_timeout_fails_and_blames_nobody(tmp_path):
    found = only(recorded(tmp_path, sleep=300, timeout=10, steps=6), "aborted-run")
    assert (found.key, found.culprits) == ("timeout", [])
    assert "rank 0 waited 10" in found.message


def test_a_rank_that_is_late_in_the_last_step_passes(tmp_path):
    report = recorded(tmp_path, sleep=3, timeout=300, steps=4)
    assert report.passed
    assert "aborted-run" not in fired(report)
