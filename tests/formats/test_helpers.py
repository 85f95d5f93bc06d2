"""One file that helper processes share gives what it gives when read alone."""

import gzip
import io
import os
import random
import sys

import numpy as np
import pytest

from helpers import READER
from trace_lint import check
from trace_lint.engine import execute, packs, worker
from trace_lint.formats import limits
from trace_lint.formats.kineto.builder import Builder
from trace_lint.testing import Collective, Job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="helpers are forked")
COLUMNS = ["label", "index", "ts", "dur", "correlation", "external_id", "rf_id", "bandwidth_rows"]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    calls = [Collective("all_reduce", 100 + n, group=str(n % 2)) for n in range(6)]
    job = Job(2, 8, calls, groups={"1": [0, 1]}, ranks=[0], detailed=True)
    job.events("aten::mm")[9]["args"]["External id"] = 2**40
    job.events("aten::mm")[5]["name"] = 'a name with "},\n{"ph" in it'
    del job.kineto[0]["distributedInfo"]["pg_config"][1]
    return (job.write(tmp_path_factory.mktemp("run"), "kineto") / "kineto/rank-0.json").read_bytes()


@pytest.fixture
def merged(monkeypatch):
    """The number of events in each piece that came from a helper."""
    sizes, merge = [], Builder.merge

    def counting(self, other, first_index):
        sizes.append(other.accepted)
        merge(self, other, first_index)

    monkeypatch.setattr(Builder, "merge", counting)
    return sizes


def outcome(data, helpers, reader=READER):
    summary, trace = reader.read_file(io.BytesIO(data), "trace.json", 2048, helpers)
    if trace is None:
        return worker.encode(summary)
    columns = [np.asarray(getattr(trace, name)).tolist() for name in COLUMNS]
    rare = dict(trace.comm_args), trace.operator_inputs, trace.fields
    return worker.encode(summary), trace.header, list(trace.labels), columns, rare


def test_helpers_do_nearly_all_of_a_sound_file(text, merged):
    reader = packs.load().reader(["bytes", "Input Dims"])
    assert outcome(text, 3, reader) == outcome(text, 0, reader)
    assert sum(merged) > 0.8 * text.count(b'"ph"')


@pytest.mark.parametrize("seed", range(24))
def test_damage_gives_the_same_faults_at_the_same_places(text, merged, seed):
    chance, data = random.Random(seed), bytearray(text)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data) // 2, len(data))
        junk = chance.choice([b"\xff", b'"', b"\\", b"\0" * 5000, b"", b"]}", b"NaN"])
        data[at : at + chance.choice([0, 1, 700])] = junk
    data = gzip.compress(data) if seed % 2 else bytes(data)
    data = data[: len(data) * 9 // 10] if seed % 3 == 0 else data
    assert outcome(data, 2) == outcome(data, 0)
    assert merged


def test_a_limit_is_met_at_the_same_place(text, monkeypatch):
    monkeypatch.setattr("trace_lint.formats.source.CHUNK_BYTES", 2048)
    monkeypatch.setattr(limits, "MAX_EXPANSION", 1)
    monkeypatch.setattr(limits, "EXPANSION_GRACE_BYTES", len(text) // 2)
    assert outcome(gzip.compress(text), 2) == outcome(gzip.compress(text), 0)


def test_the_reader_does_the_work_of_a_helper_that_dies(text, merged, monkeypatch):
    reader, add = os.getpid(), Builder.add
    monkeypatch.setattr(
        Builder, "add", lambda *a: add(*a) if os.getpid() == reader else os._exit(1)
    )
    assert outcome(text, 2) == outcome(text, 0)
    assert not merged


def test_jobs_are_shared_by_one_large_file(tmp_path, merged, monkeypatch):
    monkeypatch.setattr(execute, "_HELPER_BYTES", 1)
    monkeypatch.setattr(execute, "can_fork", lambda: True)
    folder = Job(1, 40, operators=40).write(tmp_path, "kineto")
    alone = check(folder, jobs=1, cache=False)
    assert not merged
    assert check(folder, jobs=2, cache=False) == alone
    assert merged
