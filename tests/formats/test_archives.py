import bz2
import gzip
import io
import json
import lzma
import random
import shutil
import stat
import tarfile
import warnings
import zipfile
from pathlib import Path

import fsspec
import pytest

from helpers import FIXTURES, FLAT, cut, snapshot
from trace_lint import TraceLintError
from trace_lint.formats import archives, limits
from trace_lint.testing import Job, fired, lint, only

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


PACKERS = {".zst": archives.zstd.compress, ".xz": lzma.compress, ".bz2": bz2.compress}


def pack(path, ending=".zst"):
    packed_path = path.with_name(path.name + ending)
    packed_path.write_bytes(PACKERS[ending](path.read_bytes()))
    path.unlink()
    return packed_path


def blamed(report, rule):
    return [location.path for location in only(report, rule).locations]


@pytest.mark.parametrize("ending", PACKERS)
@pytest.mark.parametrize("holder", ["job", "job.zip", "job.tar.gz"])
@pytest.mark.parametrize("what_is_cut", ["the trace", "the packed file"])
def test_a_packed_rank_is_checked_wherever_it_lies(ending, holder, what_is_cut):
    path = Job().write(Path("job"), kineto=FLAT) / "rank-1.json"
    if what_is_cut == "the trace":
        cut(path)
        pack(path, ending)
    else:
        cut(pack(path, ending))
    shutil.make_archive("job", "zip" if "zip" in holder else "gztar", "job")
    report = lint(holder)
    assert blamed(report, "truncated-file") == [f"{holder}/rank-1.json{ending}"]
    assert "missing-rank" not in fired(report)


def test_a_zipped_rank_in_a_folder_is_checked():
    path = Job().write(Path("job"), kineto=FLAT) / "rank-1.json"
    cut(path)
    shutil.make_archive(str(path), "zip", "job", path.name)
    path.unlink()
    assert blamed(lint("job"), "truncated-file") == ["job/rank-1.json.zip/rank-1.json"]


def test_a_packed_file_at_a_url_is_checked():
    path = Job(1).write(Path("job"), kineto=FLAT) / "rank-0.json"
    cut(path)
    fsspec.filesystem("memory").pipe_file("/packed/rank-0.json.zst", pack(path).read_bytes())
    report = lint("memory://packed/rank-0.json.zst")
    assert "whole events" in only(report, "truncated-file").message


def test_the_packed_copy_of_a_file_beside_it_is_no_further_rank():
    path = Job().write(Path("job"), kineto=FLAT) / "rank-1.json"
    Path("job/rank-1.json.zst").write_bytes(archives.zstd.compress(path.read_bytes()))
    report = lint("job")
    assert (fired(report, notes=False), len(report.runs[0].files)) == (set(), 2)


def test_a_damaged_packed_file_beside_traces_fails():
    Job().write(Path("job"), kineto=FLAT)
    Path("job/odd.json.zst").write_bytes(b"\x28\xb5\x2f\xfd" + b"\xff" * 99)
    assert blamed(lint("job"), "unreadable-file") == ["job/odd.json.zst"]


def test_skippable_frames_and_long_windows_are_sound():
    for path in Job().write(Path("job"), kineto=FLAT).glob("*.json"):
        text, frames = path.read_bytes(), b""
        for magic, part in ((b"\x50", text[:999]), (b"\x5f", text[999:])):
            packer = archives.zstd.ZstdCompressor(
                options={archives.zstd.CompressionParameter.window_log: 28}
            )
            frames += magic + b"\x2a\x4d\x18\4\0\0\0size" + packer.compress(part) + packer.flush()
        pack(path).write_bytes(frames)
    report = lint("job", ignore="tools")
    assert (report.findings, len(report.runs[0].files)) == ([], 2)


def archive_of(kind, members):
    """Each member is a name, and its content or the type and target of a link."""
    if kind == "zip":
        with zipfile.ZipFile("job.zip", "w") as archive, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for name, content in members:
                info = zipfile.ZipInfo(name)
                info.external_attr = 0 if isinstance(content, bytes) else stat.S_IFLNK << 16
                archive.writestr(info, content if isinstance(content, bytes) else content[1])
        return "job.zip"
    with tarfile.open("job.tgz", "w:gz") as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
            else:
                (info.type, info.linkname), content = content, b""
            archive.addfile(info, io.BytesIO(content))
    return "job.tgz"


RANKS = [(FIXTURES / "sound-kineto" / FLAT.format(rank)).read_bytes() for rank in (0, 1)]


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_each_member_of_one_name_is_checked(kind):
    for damaged, name in enumerate(["t.json", "copy2-t.json"]):
        for size, rule in ((9000, "truncated-file"), (0, "unreadable-file")):
            texts = [text[:size] if rank == damaged else text for rank, text in enumerate(RANKS)]
            archive = archive_of(kind, zip(["t.json", "./t.json"], texts, strict=True))
            assert blamed(lint(archive), rule) == [f"{archive}/{name}"]
    assert lint(archive_of(kind, [("t.json", text) for text in RANKS])).findings == []


@pytest.mark.parametrize(
    ("kind", "link"),
    [
        ("tar", (tarfile.LNKTYPE, ".blobs/a")),
        ("tar", (tarfile.SYMTYPE, "../store/a")),
        ("zip", (tarfile.SYMTYPE, "../store/a")),
    ],
)
def test_a_link_is_checked_as_the_file_that_it_leads_to(kind, link):
    members = [(".blobs/a", RANKS[1][:9000]), ("store", (tarfile.SYMTYPE, ".blobs"))]
    archive = archive_of(kind, [*members, ("x/rank-0.json", RANKS[0]), ("x/rank-1.json", link)])
    assert blamed(lint(archive), "truncated-file") == [f"{archive}/x/rank-1.json"]


@pytest.mark.parametrize("link_type", [tarfile.LNKTYPE, tarfile.SYMTYPE])
@pytest.mark.parametrize("target", ["gone", "rank-1.json", "../outside.json", "/outside.json"])
def test_a_link_to_nothing_in_the_archive_fails(link_type, target):
    Path("outside.json").write_bytes(RANKS[1])
    archive = archive_of("tar", [("rank-0.json", RANKS[0]), ("rank-1.json", (link_type, target))])
    assert blamed(lint(archive), "unreadable-file") == ["job.tgz/rank-1.json"]


def test_a_file_that_an_archive_holds_once_is_read_once():
    members = [(FLAT.format(rank), text) for rank, text in enumerate(RANKS)]
    members += [("rank-0.json", (tarfile.LNKTYPE, "rank-0.json"))]
    members += [("latest.json", (tarfile.SYMTYPE, "rank-1.json"))]
    (run,) = lint(archive_of("tar", members)).runs
    assert [file.path for file in run.files] == ["job.tgz/rank-0.json", "job.tgz/rank-1.json"]


def test_a_cut_zstd_file_is_repaired(cli):
    job = Job(1, 8, operators=200)
    cut(pack(job.write(Path("job"), kineto=FLAT) / "rank-0.json"), 0.9)
    assert cli("repair", "job", "--out", "out")[0] == 0
    kept = json.loads(Path("out/rank-0.json").read_bytes())["traceEvents"]
    assert len(kept) > len(job.kineto[0]["traceEvents"]) / 2
    assert kept == job.kineto[0]["traceEvents"][: len(kept)]
    assert only(lint("out"), "truncated-file").key == "repaired"


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
def test_the_cut_member_of_a_tar_file_is_repaired_and_the_loss_is_status_1(mode, cli):
    job = Job(2, 4, operators=60)
    with tarfile.open("job.tar", mode) as archive:
        archive.add(job.write(Path("job"), kineto=FLAT))
    cut(Path("job.tar"), 0.9)
    status, output, _ = cli("repair", "job.tar", "--out", "out")
    assert status == 1
    assert "the copy lacks what cannot be read of job.tar." in output
    kept = json.loads(Path("out/job/rank-1.json").read_bytes())["traceEvents"]
    assert kept == job.kineto[1]["traceEvents"][: len(kept)] != []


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


@pytest.mark.parametrize(
    ("command", "passes"),
    [
        (["check"], 2),
        (["repair", "--out", "out"], 3),
        (["repair", "--out", "out", "--for", "hta"], 4),
        (["repair", "--out", "out", "--for", "astra-sim"], 4),
        (["convert", "--out", "out"], 3),
    ],
)
@pytest.mark.parametrize("jobs", [1, 2])
def test_each_pass_over_a_tar_file_goes_forwards(cli, monkeypatch, command, passes, jobs):
    """One pass lists it, one checks it, and any others plan and write. A worker makes its own."""
    files = sorted(Job(16).write(Path("job"), "kineto", "chakra").rglob("*.*"))
    random.Random(0).shuffle(files)
    with tarfile.open("job.tgz", "w:gz") as archive:
        for file in files:
            archive.add(file)

    class Counted(gzip.GzipFile):
        def seek(self, offset, whence=0):
            if whence == 0 and offset < self.tell():
                with open("rewinds", "a") as marks:
                    marks.write(".")
            return super().seek(offset, whence)

    Path("rewinds").touch()
    monkeypatch.setitem(archives._OPENERS, b"\x1f\x8b", lambda file, _: Counted(fileobj=file))
    status, _, errors = cli(command[0], "job.tgz", *command[1:], "--jobs", jobs)
    assert status == 0, errors
    assert len(Path("rewinds").read_text()) < passes
