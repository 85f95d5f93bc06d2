"""Reading flight-recorder dumps and watchdog logs, whatever a file holds."""

import gzip
import json
import os
import pickle
import shutil
import tracemalloc

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import validate

from helpers import HOSTILE, faults, read
from trace_lint.formats.flight import pickles, schema
from trace_lint.testing import FlightJob, lint, only
from trace_lint_rules.cross_rank.hangs import late_entries

NAME = "nccl_trace_rank_0"
HUNG = FlightJob().call().exchange(0, ("send", 1), ("recv", 1))
HUNG.exchange(1, ("recv", 0), ("send", 0)).call(ranks=[0, 1, 3], state="scheduled")
DUMP = pickle.dumps(HUNG.dump(0), protocol=2)
seeded = settings(derandomize=True, deadline=None, max_examples=200)
plain = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text() | st.floats(0, 1),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=20,
)


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@seeded
@given(plain, st.integers(2, 5))
def test_plain_data_loads_as_pickle_loads_it(value, protocol):
    assert pickles.load(pickle.dumps(value, protocol)) == value


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_of_many_windows_and_frames(protocol):
    value = [("cRb" * (n % 200), n) for n in range(5000)] + [("." * 200_000,)]
    assert pickles.load(pickle.dumps(value, protocol)) == list(map(list, value))


def test_a_memo_may_be_as_long_as_a_large_pickle_needs():
    value = [[n] for n in range(70_000)]
    assert pickles.load(pickle.dumps([*value, value[-1]], 2)) == [*value, [69_999]]


def test_tuples_count_as_containers(monkeypatch):
    monkeypatch.setattr("trace_lint.formats.limits.MAX_DUMP_CONTAINERS", 100)
    assert faults(b"\x80\x02" + b")" * 101 + b".", NAME) == {("limit", "dump-expansion")}


def test_a_frame_cannot_hide_opcodes_in_text():
    frame = pickle.FRAME + (3).to_bytes(8, "little")
    assert pickles.load(b"\x80\x04" + frame + b"\x8c\x06Nrzzzz.") == "Nrzzzz"


def test_a_dumps_digest_does_not_grow_with_its_groups():
    def recording(ranks):
        job = FlightJob(ranks, groups={"1": range(3, ranks, 8), "2": [11, 3]}).call(ranks=[3])
        return read(pickle.dumps(job.dump(3)), NAME)[1].recording

    small, large = recording(16), recording(16_384)
    assert len(msgspec.msgpack.encode(large)) < len(msgspec.msgpack.encode(small)) + 200
    members = {name: list(group.members) for name, group in large.groups.items()}
    assert members == {"0": [*range(16_384)], "1": [*range(3, 16_384, 8)], "2": [11, 3]}
    assert large.groups["1"].ranks is recording(16_384).groups["1"].ranks


def test_many_small_dumps_give_the_same_report_in_batches(tmp_path):
    job = FlightJob(200).call().call(ranks=range(199), state="started")
    report = lint(job.write(tmp_path), jobs=2)
    assert only(report, "absent-rank").culprits == [199]
    assert report.render("json") == lint(tmp_path, jobs=1).render("json")


@seeded
@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 20)), min_size=1))
def test_the_longest_pause_at_each_moment(pauses):
    spans = late_entries._Pauses([[start, start + length] for start, length in pauses])
    moments = range(-1, 42)
    assert spans.longest_at(np.array(moments, float)).tolist() == [
        max((length for start, length in pauses if start <= moment < start + length), default=0)
        for moment in moments
    ]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_dump_runs_no_code(protocol, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = pickle.dumps(HUNG.dump(0) | {"extra": MakesFolder()}, protocol)
    assert faults(data, "any-name") == {("unreadable", "pickled-code")}
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("name", ["rank_0", "snapshot.pickle", "model.log"])
@pytest.mark.parametrize("value", [{"version": 2, "state": MakesFolder()}, {"segments": []}, [1]])
def test_other_pickles_are_not_loaded(name, value, monkeypatch):
    monkeypatch.setattr(pickles, "load", None)
    assert read(pickle.dumps(value), name)[0].kind == "unrelated"


def shared_lists():
    entry = HUNG.entries[0][0] | {"input_sizes": [[1] * 2000] * 2000}
    return pickle.dumps(HUNG.dump(0) | {"entries": [entry] * 2000})


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b"\x80\x02}r\xff\xff\xff\x7f.", ("limit", "dump-expansion")),
        (b"\x80\x02" + b"]" * 2_100_000 + b".", ("limit", "dump-expansion")),
        (shared_lists(), ("limit", "dump-expansion")),
        (b"\x80\x02})" + b"\x85" * 200_000 + b"Ns.", ("limit", "nesting")),
        # As a key, this tuple would take 2 ** 200 steps to hash.
        (b"\x80\x02})" + b"q\x00h\x00\x86" * 200 + b"Ns.", ("unreadable", "pickle")),
        (b"\x80\x02" + b"]q\x00" * 3000 + b"a" * 2999 + b".", ("limit", "nesting")),
        (b"\x80\x02}r\x00\x00\xff\x00.", ("limit", "dump-expansion")),
        (b"\x80\x02}p2147483647\n.", ("unreadable", "pickle")),
        (b"\x80\x02\x8a\x0a" + bytes(10) + b".", ("unreadable", "pickle")),
        (b"\x80\x02X\xff\xff\xff\xff", ("truncated", "dump")),
        (b'{"entries":' + b"[" * 200_000, ("limit", "nesting")),
    ],
    ids=[
        "memo",
        "lists",
        "references",
        "depth",
        "hash",
        "deep lists",
        "small memo",
        "memo as text",
        "integer",
        "length",
        "json",
    ],
)
def test_bombs_are_refused_in_little_memory(data, fault):
    tracemalloc.start()
    found, peak = faults(data, NAME), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == {fault}
    assert peak < 50e6


def test_every_cut_is_reported():
    for data in (DUMP, json.dumps(HUNG.dump(0)).encode()):
        for size in range(1, len(data), 7):
            assert faults(data[:size], NAME) == {("truncated", "dump")}, size


@seeded
@given(st.lists(st.tuples(st.integers(0, len(DUMP) - 1), st.integers(0, 255)), max_size=4))
def test_changed_bytes_raise_nothing(changes):
    data = bytearray(DUMP)
    for at, byte in changes:
        data[at] = byte
    summary, trace = read(bytes(data), NAME)
    assert trace or summary.faults or summary.kind == "foreign"


@settings(seeded, max_examples=60)
@given(st.sampled_from(sorted(HUNG.entries[0][0])), st.integers(0, 4), plain)
def test_any_value_in_an_entry_crashes_no_rule(tmp_path_factory, key, at, value):
    folder = HUNG.write(tmp_path_factory.mktemp("dumps"))
    dump = pickle.loads(DUMP)
    dump["entries"][at][key] = value
    (folder / NAME).write_bytes(pickle.dumps(dump))
    assert not lint(folder).passed


def test_a_bad_entry_is_located_however_far_in_it_lies():
    job = FlightJob(2)
    for _ in range(300):
        job.call()
    dump = job.dump(0)
    dump["entries"][200]["record_id"] = "x"
    summary, _ = read(pickle.dumps(dump), NAME)
    assert [place.record for fault in summary.faults for place in fault.places] == ["entry 200"]
    assert (summary.records, summary.refused) == (300, 1)


def test_the_schema_accepts_what_the_builder_writes():
    validate(json.loads(json.dumps(HUNG.dump(0))), schema.document_schema())


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "").encode(),
        lambda text: b"\r 50%|##" * 700_000 + text.encode(),
    ],
)
def test_a_log_as_people_save_it(save, tmp_path):
    (tmp_path / "slurm-1.out").write_bytes(save(HUNG.log()))
    assert only(lint(tmp_path), "absent-rank").culprits == [2]


def test_the_logs_of_two_jobs_are_two_runs(tmp_path):
    other = FlightJob().call(ranks=[0, 2, 3], state="scheduled")
    (tmp_path / "slurm-1.out").write_text(HUNG.log())
    (tmp_path / "slurm-2.out").write_text(other.log())
    assert [finding.culprits for finding in lint(tmp_path).findings] == [[2], [1]]


def test_workers_and_the_cache_agree(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACE_LINT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("trace_lint.execution.cache.MIN_FILE_BYTES", 0)
    folder = HUNG.write(tmp_path / "dumps")
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    expected = lint(folder).render("json")
    assert lint(folder, jobs=2, cache=True).render("json") == expected
    monkeypatch.setattr(pickles, "load", None)
    assert lint(folder, cache=True).render("json") == expected


@pytest.mark.parametrize("form", ["text", "markdown", "html", "sarif", "junit", "github"])
def test_each_format_names_the_culprit_and_keeps_names_as_text(form, tmp_path):
    job = FlightJob(groups={HOSTILE: [0, 1]}).call(group=HOSTILE, ranks=[0], state="scheduled")
    job.call(ranks=[2, 3], state="scheduled").write(tmp_path)
    text = lint(tmp_path).render(form)
    assert "blame  rank 1" in text or "At fault: rank 1" in text
    assert "\x1b[2J" not in text
    assert form not in ("markdown", "html", "junit") or "<script>" not in text


def test_gloo_dumps_without_that_of_a_dead_rank_do_not_pass(tmp_path):
    report = lint(FlightJob(backend="gloo").call().write(tmp_path, ranks=[0, 2, 3]))
    assert not report.passed
    assert only(report, "missing-rank").ranks == [1]
    assert "absent-rank" in {skipped.rule for skipped in report.skipped}


def test_the_ledger_does_not_deny_the_collectives_of_dumps(tmp_path, cli):
    _, out, _ = cli("collectives", HUNG.write(tmp_path))
    assert "counts collectives in traces, and this run has none" in out


def test_empty_dumps_fail_when_files_are_checked_alone(tmp_path):
    assert only(lint(FlightJob().write(tmp_path), files_only=True), "empty-trace").count == 4


@pytest.mark.parametrize("packed", [False, True])
def test_of_hidden_folders_only_that_of_torchs_dumps_is_read(tmp_path, packed):
    for node, ranks in (("gpu-a", [0, 1]), ("gpu-b", [2, 3])):
        HUNG.write(tmp_path / node / ".cache" / "torch", ranks=ranks)
        for other in (".cache/torch/hub", ".cache/other", ".git"):
            FlightJob().write(tmp_path / node / other)
    nodes = sorted(tmp_path.iterdir())
    report = lint([shutil.make_archive(n, "gztar", n) for n in nodes] if packed else tmp_path)
    assert [(finding.rule, finding.culprits) for finding in report.findings] == [
        ("absent-rank", [2])
    ]


def test_requiring_the_rules_about_hangs_asks_no_dumps_of_a_log(tmp_path):
    (tmp_path / "slurm-1.out").write_text(HUNG.log())
    assert [finding.rule for finding in lint(tmp_path, require="hangs").findings] == ["absent-rank"]


def test_a_batch_of_one_is_not_taken_for_the_cut_batch_that_opens_the_buffer():
    job = FlightJob(2)
    for _ in range(2):
        job.exchange(0, ("send", 1), ("recv", 1))
    del job.entries[0][-2]
    recording = read(pickle.dumps(job.dump(0, keep=3)), NAME)[1].recording
    transfers = [recording.arguments[kind].transfers for kind in recording.launches.arguments]
    assert [[transfer.sends for transfer in batch] for batch in transfers] == [[], [True]]
