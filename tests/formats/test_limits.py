import gzip
import json
import subprocess
import sys

import pytest

from helpers import COMMAND, faults, read
from trace_lint.formats import limits
from trace_lint.testing import Job, comp, lint, write_graph
from trace_lint.toolkit import graphs
from trace_lint.toolkit.arrays import np

HEAD = b'{"schemaVersion": 1, "traceEvents": [{"ph": "X", "name": '
BOMBS = {
    "nesting": lambda: HEAD + b"[" * 1_000_000,
    "record-size": lambda: HEAD + b'"' + b"a" * (limits.MAX_RECORD_BYTES + 99),
    "expansion": lambda: gzip.compress(HEAD[:37]) + gzip.compress(b" " * (8 << 20)) * 1000,
    "header": lambda: b'{"deviceProperties": [], ' + b'"a": 1, ' * 20_000,
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
@pytest.mark.parametrize("key", BOMBS)
def test_past_a_limit_comes_a_finding_within_2_gb(key, tmp_path):
    import resource

    (tmp_path / "trace.json").write_bytes(BOMBS[key]())
    done = subprocess.run(
        [*COMMAND, tmp_path, "--output-format", "json"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)),
    )
    assert done.returncode == 1
    assert ("limit-exceeded", key) in {
        (f["rule"], f["key"]) for f in json.loads(done.stdout)["findings"]
    }


@pytest.mark.parametrize("length", [b"\xff\xff\xff\xff\x7f", b"\xff" * 30])
def test_a_protobuf_length_is_not_believed(length, tmp_path):
    data = write_graph(tmp_path / "g.et", [comp(1)]).read_bytes()
    assert faults(data + length + b"xx", "g.et") == {("limit", "record-size")}


@pytest.mark.parametrize("value", ["a" * (5 << 20), ['say "a"'] * (1 << 19)], ids=["text", "list"])
def test_a_large_record_within_the_limit_is_sound(value):
    job = Job(1)
    job.events()[3]["args"]["large"] = value
    assert faults(json.dumps(job.kineto[0]).encode()) == set()


def test_many_faults_give_a_short_report(tmp_path):
    events = b",\n".join([b'{"ph": "X", "name": "\xff", "ts": "x"}'] * 20_000)
    (tmp_path / "trace.json").write_bytes(HEAD[:37] + events + b"]}")
    report = lint(tmp_path)
    assert [f.count for f in report.findings if f.group == "file"] == [20_000, 20_000]
    assert len(report.render("json")) < 40_000
    assert all(
        len(fault.places) == 3 for fault in read((tmp_path / "trace.json").read_bytes())[0].faults
    )


def test_graphs_a_million_deep():
    size = 1_000_000
    rows = np.arange(size)
    assert (graphs.topmost(rows - 1) == 0).all()
    backwards = graphs.Edges(rows[:-1], rows[1:])
    assert graphs.topological_order(size, backwards)[0] == size - 1
    ring = graphs.Edges(rows, np.roll(rows, -1))
    assert len(graphs.find_cycle(size, ring, graphs.topological_order(size, ring))) == size


def test_a_deep_graph_goes_through_every_rule_and_forecast(tmp_path):
    write_graph(tmp_path / "g.0.et", [*(comp(n, [n + 1]) for n in range(5000)), comp(5000)])
    write_graph(tmp_path / "g.1.et", [comp(0)])
    report = lint(tmp_path)
    assert (report.findings, report.runs[0].forecasts[0].outcome) == ([], "ok")
