"""A command is offered only where it clears its finding."""

from pathlib import Path

import pytest

import trace_lint
from helpers import launches_of
from trace_lint.testing import Collective, Job, lint, only


def with_a_second_call(**changes):
    job = Job()
    for launch in launches_of(job, "sgemm")[:2]:
        job.kineto[0]["traceEvents"].append(launch | {"cat": "cuda_driver"} | changes)
    return job.write(Path("job"), "kineto")


def test_the_repair_of_nested_calls_clears_the_finding():
    (command,) = only(lint(with_a_second_call()), "duplicate-correlation").commands
    assert command.startswith("trace-lint repair job --for hta")
    trace_lint.repair_copy("job", "out", for_tool="hta", isolated=True)
    assert "duplicate-correlation" not in {finding.rule for finding in lint("out").findings}


@pytest.mark.parametrize("changes", [{"pid": 77}, {"tid": 77}])
def test_no_repair_is_offered_for_calls_that_are_not_nested(changes):
    report = lint(with_a_second_call(**changes), for_tools=["hta"])
    assert "one recording in each file" in only(report, "duplicate-correlation").hint
    assert any(finding.key.endswith("doubled") for finding in report.findings)
    assert [finding.commands for finding in report.findings if finding.commands] == []


@pytest.mark.parametrize("has_orphans", [False, True])
def test_linking_again_starts_from_a_repaired_host_et_if_it_needs_one(has_orphans):
    job = Job()
    job.drop(job.nodes("forward", rank=1) if has_orphans else [])
    job.write(Path("job"), "host", "kineto")
    job.drop(job.events("Broadcast", rank=0)).write(Path("job"), "linked")
    (finding,) = (
        f for f in lint("job").findings if f.rule == "dropped-collective" and 0 in f.ranks
    )
    links = [line for line in finding.commands if line.startswith("chakra_trace_link")]
    assert finding.commands[0].startswith("trace-lint repair") == has_orphans
    assert ["job-repaired/host" in line for line in links] == [has_orphans] * 2


def test_convert_is_not_offered_for_a_capture_that_it_refuses():
    job = Job()
    job.drop(job.events("nccl", cat="kernel"))
    report = lint(job.write(Path("job"), "kineto"), for_tools=["astra-sim"])
    (finding,) = (f for f in report.findings if f.key.endswith("no-input"))
    assert finding.commands == []
    assert "errors first" in finding.obstacle


def test_peers_are_not_promised_without_the_calls():
    job = Job(collectives=[Collective("send", ranks=[0], peer=1), Collective("recv", ranks=[1])])
    finding = only(lint(job.write(Path("job"), "chakra"), select="chakra"), "invalid-comm-node")
    assert finding.commands == []
    assert "the host ET of ranks 0-1 is needed" in finding.obstacle
