import re
import shutil
from pathlib import Path

from helpers import FIXTURES, FLAT, cut, forecast
from trace_lint.testing import Job, lint


def squeezed(report):
    return " ".join(str(report).split())


def test_a_sound_capture_gets_a_few_calm_lines():
    for name in ("sound-kineto", "gloo"):
        text = str(report := lint(FIXTURES / name))
        assert len(text.splitlines()) <= 8
        assert not re.search("crash|empty|wrong", text)
        assert "Passed: no findings" in text
        assert not re.search("not ready|skipped", text)
    assert forecast(report, "hta", "temporal_breakdown").outcome == "crash"
    assert "crash" not in report.render("markdown")


def test_tools_are_told_of_in_full_on_request(cli):
    for flags in (["-v"], ["--for", "hta"], ["--select", "tools"]):
        assert "crash" in cli(FIXTURES / "gloo", *flags)[1]
    asked = cli(FIXTURES / "sound", "--for", "hta")[1]
    assert "potential_stragglers" in asked
    assert "comm_replay" not in asked


def test_ignoring_tools_hides_them_but_not_from_the_json():
    report = lint(FIXTURES / "sound-kineto", ignore="tools")
    assert "hta" not in str(report) + report.render("html") + report.render("markdown")
    assert report.runs[0].forecasts


def test_a_stall_is_no_plain_pass(tmp_path):
    job = Job()
    job.events("AllReduce", rank=1)[-1]["dur"] = 600e6
    assert "Passed with warnings: 1 warning" in str(lint(job.write(tmp_path, kineto=FLAT)))


def test_the_second_file_is_named():
    assert "likewise in rank-1.json (ranks 0-1)" in squeezed(lint(FIXTURES / "lost-broadcasts"))


def test_cycles_are_grouped_and_sorted_naturally(tmp_path):
    for cycle in (5, 10, 15, 20):
        job = Job()
        if cycle != 15:
            job.drop(job.events("nccl", cat="kernel"))
        job.write(tmp_path / f"iteration_{cycle}", kineto=FLAT)
    report = lint(tmp_path)
    text = squeezed(report)
    assert [re.findall(r"iteration_(\d+)", run.files[0].path)[0] for run in report.runs] == [
        "5", "10", "15", "20"
    ]  # fmt: skip
    assert text.count("error[missing-nccl-kernels]") == 1
    assert f"Runs 1-2, 4: {tmp_path}, steps " in text
    assert f"Run 3: {tmp_path}/iteration_15, steps " in text


def test_a_fix_is_printed_once(cli):
    text = " ".join(cli(FIXTURES / "lost-broadcasts", "-v")[1].split())
    assert text.count("or keep this capture") == 1
    page = lint(FIXTURES / "lost-broadcasts").render("html")
    assert page.count("or keep this capture") == 1


def test_only_a_skip_that_leaves_the_files_unchecked_is_named(tmp_path):
    cut(Job().write(tmp_path, kineto=FLAT) / "rank-1.json")
    report = lint(tmp_path)
    gaps = {skip.reason for skip in report.skipped if skip.gap}
    assert gaps == {"records are missing from a damaged file"}
    assert "no job's log" in {skip.reason for skip in report.skipped}
    for name in ("text", "concise", "markdown", "github"):
        text = " ".join(report.render(name).split())
        assert "Not fully checked: records are missing from a damaged file" in text
        assert "no job's log" not in text


def test_a_fix_leads_with_the_file_that_it_needs():
    text = squeezed(lint(sorted((FIXTURES / "lost-broadcasts").glob("linked/*"))))
    need = "fix the host ET of ranks 0-1 is needed, and is not among these files. Let the profiler"
    assert text.count("is needed") == text.count(need) == 1
    assert "PATH" not in text


def verdicts(text):
    return re.findall(r"^(Passed|Failed|In the \w+)", text, re.M)


def test_a_repair_ends_with_one_verdict_which_is_its_exit_status(cli):
    folder = Job(steps=40).write(Path("job"), kineto=FLAT)
    cut(Path(shutil.make_archive("job", "gztar", folder)), 0.8)
    status, text, _ = cli("repair", "job.tar.gz", "--out", "from-archive")
    assert (status, verdicts(text)) == (1, ["In the copy", "Failed"])
    assert verdicts(cli("repair", folder, "--out", "sound")[1]) == ["Passed"]
    (folder / "rank-1.json").write_bytes(b"")
    status, text, _ = cli("repair", folder, "--out", "with-an-empty-file")
    assert (status, verdicts(text)) == (0, ["In the copy"])


def test_a_remark_on_every_row_of_the_ledger_is_made_once(cli):
    assert cli("collectives", FIXTURES / "gloo")[1].count("which runs no kernels") == 1


def test_localhost_is_no_place_to_look():
    for host, place in (("localhost", ""), ("oak-3", " on oak-3")):
        Path("job.log").write_text(
            "Root Cause (first observed failure):\n[0]:\n  time      : 2026-01-01_10:00:00\n"
            f"  host      : {host}\n  rank      : 1 (local_rank: 1)\n"
            "  exitcode  : -9 (pid: 21)\n  error_file: <N/A>\n"
            "  traceback : Signal 9 (SIGKILL) received by PID 21\n"
        )
        assert f"] rank 1{place} was killed" in str(lint("job.log"))
