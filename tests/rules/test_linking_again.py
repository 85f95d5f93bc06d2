"""The lines that link and convert again, for files under odd names and in odd places."""

import os
import shutil
from pathlib import Path

import pytest

from helpers import launches_of, update
from trace_lint.testing import Job, lint, only


def without_a_parent(ranks=(0,)):
    job = Job()
    return job.drop([node for rank in ranks for node in job.nodes("forward", rank=rank)])


def linked_wrongly(folder):
    """Sound captures and linked traces without some kernels, whose fix needs no repair."""
    job = Job()
    job.write(folder, "host", "kineto")
    return job.drop(job.events("Broadcast")).write(folder, "linked")


def test_a_path_that_starts_with_a_dash_is_not_taken_for_a_flag():
    linked_wrongly(Path("-job"))
    words = only(lint("-job"), "dropped-collective").commands[1].split()
    assert words[words.index("--chakra-host-trace") + 1] == "./-job/host/rank-0.json"


def test_chakra_is_not_sent_into_an_archive():
    shutil.make_archive("job", "zip", linked_wrongly(Path("job")))
    finding = only(lint("job.zip"), "dropped-collective")
    assert finding.commands == []
    assert "unpack or download these files first" in finding.obstacle


def test_a_rank_without_both_files_is_passed_over_and_the_next_is_linked():
    folder = without_a_parent(ranks=[1]).write(Path("job"))
    os.remove(folder / "kineto/rank-0.json")
    commands = only(lint(folder), "dropped-collective").commands
    assert [line.split()[2] for line in commands if "trace_link" in line] == ["1"]


@pytest.mark.parametrize("tool", ["chakra", None])
def test_the_copy_for_chakra_has_plain_host_ets_and_keeps_kineto_gzipped(tool):
    job = Job() if tool else without_a_parent()
    if tool:
        update(launches_of(job, "Broadcast"), name="cudaLaunchX")
    job.write(Path("job"), host="h{}.json.gz", kineto="k{}.json.gz", linked="l{}.json")
    words = only(lint("job"), "dropped-collective").commands[2].split()
    given = dict(zip(words[1::2], map(os.path.basename, words[2::2]), strict=True))
    assert (given["--chakra-host-trace"], given["--chakra-device-trace"]) == (
        "h0.json",
        "k0.json.gz",
    )


def test_files_without_a_rank_are_linked_as_rank_0():
    job = Job(1, collectives=[])
    del job.kineto[0]["distributedInfo"]
    job.drop(job.nodes("forward") + job.nodes("process_group:init"))
    job.write(Path("job"), host="host.json", kineto="kineto.json", linked="linked.json")
    report = lint("job")
    finding = next(f for f in report.findings if f.stage == "linked")
    assert finding.commands[-1].endswith("linked-0.json --output job-linked/chakra.0.et")
