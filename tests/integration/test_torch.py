"""The on_trace_ready wrapper in a real torch.profiler."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.profiler import (
    ExecutionTraceObserver,
    profile,
    record_function,
    schedule,
    tensorboard_trace_handler,
)

import trace_lint
from helpers import ROOT, code_blocks


def train(handler, label="work"):
    with profile(
        schedule=schedule(wait=0, warmup=1, active=1, repeat=2), on_trace_ready=handler
    ) as profiler:
        for _ in range(4):
            with record_function(label):
                torch.ones(4, 4) @ torch.ones(4, 4)
            profiler.step()


@pytest.mark.parametrize(
    "make", [str, lambda folder: tensorboard_trace_handler(str(folder), use_gzip=True)]
)
def test_each_cycle_is_checked_as_it_is_written(make, tmp_path):
    reports = []
    train(trace_lint.on_trace_ready(make(tmp_path), on_report=reports.append))
    assert [report.passed for report in reports] == [True, True]
    assert {report.runs[0].files[0].path for report in reports} == set(map(str, tmp_path.iterdir()))


def test_a_broken_trace_is_logged_and_training_goes_on(tmp_path, caplog):
    train(trace_lint.on_trace_ready(tmp_path), label='say "hello"')
    assert caplog.text.count("error[invalid-json]") == 2


def test_the_recipe_in_the_docs_records_a_sound_run():
    _, title, script = next(b for b in code_blocks(ROOT / "docs" / "recording.md") if b[1])
    Path(title).write_text(script)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", title]
    command = [sys.executable, "-m", "torch.distributed.run", *launch]
    subprocess.run(command, check=True, timeout=300, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    (run,) = trace_lint.check("traces", fail_on="warning", raise_on_failure=True).runs
    each_rank = [("all_reduce", 3), ("barrier", 3)]
    assert [(row.op, row.host) for row in run.collectives] == each_rank * 2


def record_with(folder, **options):
    with profile(**options) as profiler:
        for _ in range(12):
            torch.ones(4, 4) @ torch.ones(4, 4)
            profiler.step()
    folder.mkdir()
    profiler.export_chrome_trace(str(folder / "trace.json"))
    return folder


@pytest.mark.parametrize(
    ("rule", "argument"),
    [
        ("missing-profiler-steps", r"`(schedule=.*?)`"),
        ("missing-shapes", r"`profile\((.*?)\)`"),
        ("missing-call-stacks", r"`(with_stack=True)`"),
    ],
)
def test_the_profiler_argument_that_a_hint_names(rule, argument, tmp_path):
    (finding,) = trace_lint.check(record_with(tmp_path / "before"), select=rule).findings
    options = eval(f"dict({re.search(argument, finding.hint)[1]})")
    after = trace_lint.check(record_with(tmp_path / "after", **options), select=rule)
    assert (after.findings, after.checked) == ([], [rule])


def test_the_python_exporter_escapes_a_label(tmp_path):
    for python, passes in ((False, False), (True, True)):
        with profile() as profiler, record_function('say "hello"'):
            torch.ones(4, 4) @ torch.ones(4, 4)
        path = tmp_path / f"{python}.json"
        profiler.export_chrome_trace(str(path), use_python_export=python)
        assert trace_lint.check(path, select="invalid-json").passed == passes


def test_stop_leaves_the_host_et_open_and_the_hint_closes_it(tmp_path):
    path = tmp_path / "host.json"
    observer = ExecutionTraceObserver().register_callback(str(path))
    profiler = profile(execution_trace_observer=observer)
    profiler.start()
    for _ in range(50):
        torch.ones(4, 4) @ torch.ones(4, 4)
    profiler.stop()
    (finding,) = trace_lint.check(path, select="truncated-file").findings
    assert "`observer.unregister_callback()`" in finding.hint
    observer.unregister_callback()
    assert trace_lint.check(path, select="truncated-file").findings == []
