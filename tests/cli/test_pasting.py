"""The commands of findings, run through a shell as they are printed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import FIXTURES, FLAT, snapshot
from trace_lint.testing import Job, fired, lint, only

AWKWARD = 'it\'s a "job" $HOME'
#: Stands in for Chakra's programs: it fails unless each input exists, and writes the output.
CHAKRA = """#!/bin/sh
while [ $# -gt 0 ]; do
  case $1 in --chakra-*|--input) test -f "$2" || exit 1;; --output*) : > "$2";; esac
  shift
done
"""


@pytest.fixture
def paste(tmp_path):
    programs = {"chakra_trace_link": CHAKRA, "chakra_converter": CHAKRA}
    programs["trace-lint"] = f'#!/bin/sh\nexec "{sys.executable}" -m trace_lint "$@"\n'
    for name, text in programs.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    variables = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}

    def run(lines):
        assert lines
        subprocess.run(["bash", "-ec", "\n".join(lines)], env=variables, check=True)

    return run


def test_every_printed_command_runs(cli, paste):
    shutil.copytree(FIXTURES / "lost-broadcasts", AWKWARD)
    Path(f"{AWKWARD}-repaired").mkdir()
    before = snapshot(Path(AWKWARD))
    commands = {command for finding in lint(AWKWARD).findings for command in finding.commands}
    printed = [
        line.strip()
        for line in cli(AWKWARD, "--isolated")[1].splitlines()
        if line.strip() in commands
    ]
    assert len(printed) == len(set(printed)) >= 7
    paste(printed)
    assert "orphaned-subtree" not in fired(lint(f"{AWKWARD}-repaired-2/host"))
    assert Path(f"{AWKWARD}-linked/chakra.1.et").exists()
    assert snapshot(Path(AWKWARD)) == before


@pytest.mark.parametrize("given", [["."], ["rank-1.json"], ["rank-0.json", "rank-1.json"]])
def test_the_copy_never_lands_among_the_traces(given, paste):
    os.chdir(shutil.copytree(FIXTURES / "truncated", "job"))
    paste(only(lint(given), "truncated-file").commands)
    assert sorted(os.listdir()) == ["rank-0.json", "rank-1.json"]
    (copy,) = Path("..").glob("*-repaired")
    assert len(os.listdir(copy)) == (1 if given == ["rank-1.json"] else 2)


@pytest.mark.parametrize("name", ["-job", "a\nb\x1b'c"])
def test_odd_names_stay_one_word_on_one_line(name, paste):
    shutil.copytree(FIXTURES / "truncated", name)
    (command,) = only(lint(f"./{name}"), "truncated-file").commands
    assert command.isprintable()
    paste([command])
    assert Path(f"{name}-repaired/rank-1.json").exists()


def test_a_linked_trace_without_its_host_et_cannot_be_mended():
    report = lint(FIXTURES / "lost-broadcasts/linked")
    finding = only(report, "orphaned-subtree")
    assert finding.commands == []
    assert "the host ET of ranks 0-1 is needed" in finding.obstacle
    assert "is not among these files. Let the" in " ".join(str(report).split())


def test_ranks_are_taken_from_names_only_where_names_have_them(paste):
    job = Job()
    for trace in job.kineto.values():
        del trace["distributedInfo"]
    job.write(Path("job"), kineto=FLAT)
    paste(only(lint("job"), "unknown-rank").commands)
    assert "unknown-rank" not in fired(lint("job-ranked"))
    for rank, name in enumerate(("a.json", "b.json")):
        Path(f"job/rank-{rank}.json").rename(f"job/{name}")
    assert only(lint("job"), "unknown-rank").commands == []


def test_host_ets_alone_are_repaired_and_not_linked():
    finding = only(lint(FIXTURES / "lost-broadcasts/host"), "orphaned-subtree")
    assert [command.split()[:2] for command in finding.commands] == [["trace-lint", "repair"]]


def test_a_conversion_is_of_one_run_and_needs_its_kineto_traces(paste):
    for cycle in ("a", "b"):
        shutil.copytree(FIXTURES / "sound-kineto", f"job/{cycle}")
    paste(only(lint("job", for_tools="astra-sim"), "crashing-step").commands)
    assert Path("job-converted-for-astra-sim/chakra.1.et").exists()
    finding = only(lint(FIXTURES / "sound/host", for_tools="astra-sim"), "crashing-step")
    assert "the Kineto trace of ranks 0-1 is needed" in finding.obstacle
