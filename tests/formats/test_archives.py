import gzip
import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from helpers import FIXTURES, cut, snapshot
from trace_lint import TraceLintError
from trace_lint.formats import archives, limits
from trace_lint.testing import fired, lint, only

KINDS = ["zip", "tar", "gztar", "xztar", "bztar"]


def packed(fixture, kind):
    return Path(shutil.make_archive("job", kind, FIXTURES, fixture)).relative_to(Path.cwd())


def as_zstd(fixture):
    Path("job").mkdir()
    for file in (FIXTURES / fixture).iterdir():
        Path("job", file.name + ".zst").write_bytes(archives.zstd.compress(file.read_bytes()))
    return sorted(Path("job").iterdir())


def diagnosis(report):
    forecasts = [(f.tool, f.step, f.outcome) for run in report.runs for f in run.forecasts]
    return [(f.rule, f.message, f.ranks) for f in report.findings], forecasts


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("jobs", [1, 2])
def test_an_archive_gets_the_diagnosis_of_its_folder(kind, jobs):
    archive = packed("lost-broadcasts", kind)
    report = lint(archive, jobs=jobs)
    assert diagnosis(report) == diagnosis(lint(FIXTURES / "lost-broadcasts"))
    assert report.findings[0].locations[0].path.startswith(f"{archive}/lost-broadcasts/")
    assert list(Path().iterdir()) == [archive]


def test_zstd_files_get_the_diagnosis_of_plain_ones():
    report = lint(as_zstd("missing-nccl-kernels"))
    assert diagnosis(report) == diagnosis(lint(FIXTURES / "missing-nccl-kernels"))
    assert report.findings[0].locations[0].path == "job/rank-0.json.zst"


def test_an_archive_that_lies_in_a_folder_is_a_note():
    as_zstd("missing-nccl-kernels")
    packed("truncated", "zip")
    shutil.copytree(FIXTURES / "sound-kineto", "sound")
    report = lint(".")
    assert report.passed
    assert {f.severity.value for f in report.findings if f.rule == "unsupported-format"} == {"note"}
    assert len(report.runs) == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share", [0.01, 0.5, 0.9])
def test_a_cut_archive_never_passes(kind, share):
    cut(archive := packed("sound", kind), share)
    report = lint(archive)
    assert not report.passed
    assert any("archive is damaged" in finding.message for finding in report.findings)


def test_a_tar_file_that_is_cut_between_members_never_passes():
    archive = packed("sound-kineto", "tar")
    with tarfile.open(archive) as opened:
        last = opened.getmembers()[-1].offset
    archive.write_bytes(archive.read_bytes()[:last])
    assert "it ends early" in only(lint(archive), "unreadable-file").message


def test_an_archive_of_too_many_members_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARCHIVE_MEMBERS", 1)
    with pytest.raises(TraceLintError, match="the archive has more than 1 members; unpack it"):
        lint(packed("sound-kineto", "zip"))


def test_a_cut_zstd_file_fails():
    files = as_zstd("sound-kineto")
    cut(files[1])
    assert only(lint(files), "unreadable-file").locations[0].path == str(files[1])


def test_odd_members_stay_inside_the_archive():
    with zipfile.ZipFile("job.zip", "w") as archive:
        for rank, name in enumerate(["../rank-0.json.gz", "/rank-1.json.gz"]):
            trace = (FIXTURES / "sound-kineto" / f"rank-{rank}.json").read_bytes()
            archive.writestr(zipfile.ZipInfo(name), gzip.compress(trace))
        archive.writestr("__MACOSX/._rank-0.json.gz", b"\0\5")
    report = lint("job.zip")
    assert not fired(report, notes=False)
    paths = [file.path for file in report.runs[0].files]
    assert paths == ["job.zip/rank-0.json.gz", "job.zip/rank-1.json.gz"]


def test_a_bomb_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_GRACE_BYTES", 1 << 20)
    blanks = b'{"traceEvents": [' + b" " * (8 << 20)
    with tarfile.open("bomb.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("rank-0.json")
        member.size = len(blanks)
        archive.addfile(member, io.BytesIO(blanks))
    with pytest.raises(TraceLintError, match="expands more than 250 times"):
        lint("bomb.tar.gz")
    Path("rank-0.json.zst").write_bytes(archives.zstd.compress(blanks))
    assert "expands more" in only(lint("rank-0.json.zst"), "limit-exceeded").message


def test_an_archive_is_repaired_as_its_folder_is(cli):
    assert cli("repair", packed("truncated", "gztar"), "--out", "packed")[0] == 0
    cli("repair", FIXTURES / "truncated", "--out", "plain")
    assert snapshot(Path("packed/truncated")) == snapshot(Path("plain"))
