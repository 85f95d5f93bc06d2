import json
import os
import pty
import re
import subprocess
from pathlib import Path

import jsonschema
import pytest

import trace_lint
from helpers import COMMAND, FIXTURES, FLAT, snapshot
from trace_lint.report.formats import FORMATS
from trace_lint.testing import Job

SOUND, BROKEN = FIXTURES / "sound-kineto", FIXTURES / "missing-nccl-kernels"


@pytest.mark.parametrize("name", FORMATS)
def test_the_exit_status_does_not_depend_on_the_format(name, cli):
    assert [cli(path, "--output-format", name)[0] for path in (SOUND, BROKEN, ".")] == [0, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["check", SOUND], 0),
        (["--fail-on", "warning", FIXTURES / "only-last-step"], 1),
        ([BROKEN, "--exit-zero"], 0),
        ([BROKEN, "--ignore", "missing-nccl-kernels"], 0),
        ([SOUND, "--for", "param"], 1),
        ([], 2),
        (["check"], 2),
        (["absent"], 2),
        ([SOUND, "--fail-on", "never"], 2),
        ([SOUND, "--output-format", "xml"], 2),
        ([SOUND, "--config", "absent.toml"], 2),
        ([SOUND, "--files-only", "--for", "hta"], 2),
        (["explain", "nothing"], 2),
        (["schema", "nothing"], 2),
    ],
)
def test_exit_statuses(arguments, status, cli):
    assert cli(*arguments)[0] == status


def test_a_sound_run_takes_a_few_lines_that_say_what_was_checked(cli):
    _, output, errors = cli(SOUND)
    assert len(output.splitlines()) <= 12
    assert "ranks 0-1: 2 Kineto" in output
    assert "rules checked on 2 trace files" in output
    assert ("\x1b" not in output, errors) == (True, "")
    verbose = cli(SOUND, "-v")[1]
    assert "  no host ET or linked trace: orphaned-subtree, unknown-schema-version" in verbose
    assert verbose.count("no job's log") == 1
    assert cli(SOUND, "-q")[1] == ""


def on_a_terminal(*arguments, **environment):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"} | environment
    process = subprocess.Popen(
        [*COMMAND, *arguments], stdout=theirs, stderr=theirs, env=environment
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as screen:
        try:
            while more := screen.read(4096):
                shown += more
        except OSError:
            pass
    process.wait()
    return shown


def test_a_terminal_gets_colour_unless_it_is_refused():
    assert b"\x1b[1;31merror[" in on_a_terminal(BROKEN)
    assert b"\x1b" not in on_a_terminal(BROKEN, NO_COLOR="1")


@pytest.mark.parametrize(
    "command", [["check"], ["check", "-v"], ["collectives"], ["repair", "--dry-run"]]
)
def test_colour_changes_no_text(command, cli, monkeypatch):
    arguments = [*command, FIXTURES / "lost-broadcasts"]
    plain = cli(*arguments)[1]
    monkeypatch.setenv("FORCE_COLOR", "1")
    coloured = cli(*arguments)[1]
    assert coloured != plain
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == plain


def test_a_terminal_gets_a_progress_bar_for_long_work(tmp_path):
    with (Job().write(tmp_path, kineto=FLAT) / "rank-0.json").open("ab") as file:
        file.write(b" " * (40 << 20))
    assert b"reading traces" in on_a_terminal(tmp_path)


def test_a_closed_pipe_keeps_the_status():
    theirs, ours = os.pipe()
    os.close(theirs)
    done = subprocess.run([*COMMAND, BROKEN], stdout=ours, stderr=subprocess.PIPE)
    os.close(ours)
    assert (done.returncode, done.stderr) == (1, b"")


def test_the_json_report_follows_its_schema(cli):
    report = json.loads(cli(FIXTURES / "lost-broadcasts", "--output-format", "json")[1])
    jsonschema.validate(report, json.loads(cli("schema", "report")[1]))
    assert report["schema_version"] == 1
    row = {
        "rank": 0,
        "op": "broadcast",
        "group": "0",
        "host": 1,
        "kineto": 1,
        "linked": 0,
        "chakra": 0,
    }
    assert any(row.items() <= each.items() for each in report["runs"][0]["collectives"])
    assert {f["version"] for f in report["runs"][0]["forecasts"] if f["tool"] == "hta"} == {
        "0.5.0",
        "0.6.1",
    }


def test_an_output_file_is_written_but_never_over_a_trace(tmp_path, cli):
    before = snapshot(Job().write(tmp_path))
    for _ in range(2):
        assert cli(tmp_path, "--output-format", "json", "-o", "out/report.json")[:2] == (0, "")
    assert json.loads(Path("out/report.json").read_text())["exit_status"] == 0
    assert cli(tmp_path, "-o", tmp_path / "host" / "rank-0.json")[0] == 2
    assert snapshot(tmp_path) == before


def test_collectives(cli):
    path = FIXTURES / "lost-broadcasts"
    assert (
        "0     1       1       0       0     1 KB  Float   40 us  1 lost while linking"
        in cli("collectives", path)[1]
    )
    output = cli("collectives", path, "--each", "--lost", "--rank", 1, "--output-format", "json")[1]
    (entry,) = json.loads(output)["runs"][0]["entries"]
    assert (entry["op"], entry["mechanism"], entry["linked"]) == (
        "broadcast",
        "missing-ancestor",
        [],
    )
    assert cli("collectives", path, "--each", "--op", "all_reduce")[1].count("all_reduce") == 2
    assert "did you mean `all_reduce`" in cli("collectives", path, "--op", "allreduce")[2]


def test_rules_explain_schema_and_version(cli):
    listed = {rule["name"]: rule for rule in json.loads(cli("rules", "--output-format", "json")[1])}
    assert listed["stalled-collective"]["settings"] == {"seconds": 300}
    assert all(name in cli("rules")[1] for name in ("dropped-collective", "large-trace"))
    assert "## When it is harmless" in cli("explain", "clock-skew")[1]
    for kind in ("kineto", "host", "linked", "chakra", "settings"):
        jsonschema.Draft202012Validator.check_schema(json.loads(cli("schema", kind)[1]))
    assert cli("--version")[:2] == (0, f"trace-lint {trace_lint.__version__}\n")


@pytest.mark.parametrize(
    ("command", "rows"), [("vitals", "vitals"), ("collectives", "collectives")]
)
@pytest.mark.parametrize(
    ("flags", "ranks"),
    [(["1"], {1}), (["0,3"], {0, 3}), (["0-1, 4"], {0, 1, 4}), (["3-9", "--rank", "0"], {0, 3, 4})],
)
def test_rank_takes_commas_and_ranges(cli, command, rows, flags, ranks):
    folder = Job(5).write(Path("traces"), "kineto")
    (run,) = json.loads(cli(command, folder, "--output-format", "json", "--rank", *flags)[1])[
        "runs"
    ]
    assert {row["rank"] for row in run[rows]} == ranks


@pytest.mark.parametrize("text", ["", "a", "3-1", "0,", "-1", "0-99999999999"])
def test_a_rank_that_is_none_is_refused(cli, text):
    status, _, errors = cli("vitals", FIXTURES / "sound", f"--rank={text}")
    assert (status, "give ranks such as 2 or 0-3,8" in errors) == (2, True)
