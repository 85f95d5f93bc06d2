import itertools

import pytest

from helpers import FIXTURES, launches_of, set_args, update
from trace_lint.model.summary import STAGES
from trace_lint.testing import Collective, Job, fired, lint, only, write_json
from trace_lint.testing.recorder import SPELLINGS


def counts(report, rank=0):
    rows = [row for run in report.runs for row in run.collectives if row.rank == rank]
    return {row.op: (row.host, row.kineto, row.linked, row.chakra) for row in rows}


@pytest.mark.parametrize("op", SPELLINGS)
def test_every_operation_is_followed_through_every_stage(op, tmp_path):
    report = lint(Job(collectives=[Collective(op, peer=1)]).write(tmp_path))
    assert counts(report) == {op: (2, 2, 2, 2)}


@pytest.mark.parametrize("op", SPELLINGS)
def test_gloo_calls_are_counted_and_never_lost(op, tmp_path):
    report = lint(Job(collectives=[Collective(op)], backend="gloo").write(tmp_path))
    assert counts(report) == {op: (2, 0, 0, 0)}
    assert "dropped-collective" not in fired(report)


def test_real_gloo_calls_are_counted_once():
    expected = {
        op: (n, 0, None, None) for op, n in (("all_reduce", 2), ("barrier", 2), ("broadcast", 4))
    }
    assert counts(lint(FIXTURES / "gloo")) == expected


SUBSETS = [stages for size in (1, 2, 3, 4) for stages in itertools.combinations(STAGES, size)]


@pytest.mark.parametrize("stages", SUBSETS, ids="+".join)
def test_any_subset_of_stages(stages, tmp_path):
    sound = lint(Job().write(tmp_path / "sound", *stages))
    assert sound.passed
    assert counts(sound)["broadcast"] == tuple(2 if stage in stages else None for stage in STAGES)
    job = Job()
    broken = lint(job.drop(job.nodes("ProfilerStep")).write(tmp_path / "broken", *stages))
    visible = "linked" in stages or ("chakra" in stages and len(stages) > 1)
    assert ("dropped-collective" in fired(broken)) == visible
    if visible and {"host", "linked"} & set(stages):
        assert "orphaned-subtree" in only(broken, "dropped-collective").cause


def reparent_to_process(job):
    update(job.nodes("forward"), ctrl_deps=1)


MECHANISMS = {
    "linked missing-ancestor": lambda job: job.drop(job.nodes("ProfilerStep")),
    "linked cuda-graph": lambda job: update(launches_of(job, "Broadcast"), name="cudaGraphLaunch"),
    "linked unknown-launch": lambda job: update(launches_of(job, "Broadcast"), name="cudaLaunchX"),
    "linked missing-launch": lambda job: job.drop(launches_of(job, "Broadcast")),
    "linked kernel-category": lambda job: update(job.events("Broadcast"), cat="Kernel"),
    "linked absent-record-ids": lambda job: set_args(job.events(), {"Record function id": None}),
    "linked disjoint-record-ids": lambda job: set_args(job.events(), {"Record function id": 0}),
    "kineto no-kernel": lambda job: job.drop(job.events("Broadcast")),
    "chakra unrecognized-kernel": lambda job: update(job.events("Broadcast"), name="mscclKernel"),
    "chakra deleted-as-dangling": reparent_to_process,
}


def test_each_mechanism_is_named_with_its_stage_and_its_own_hint(tmp_path):
    hints = {}
    for key, change in MECHANISMS.items():
        job = Job()
        change(job)
        finding = only(lint(job.write(tmp_path / key)), "dropped-collective")
        assert finding.key == key
        hints.setdefault(finding.hint, []).append(key)
    ((hint, keys),) = (each for each in hints.items() if len(each[1]) > 1)
    assert keys == ["linked unknown-launch", "chakra unrecognized-kernel"]
    assert "--for chakra` renames it" in hint


def test_shifted_ids_are_a_mismatch_that_moves_kernels(tmp_path):
    job = Job()
    set_args(job.events(), {"Record function id": lambda rf_id: rf_id + 3})
    report = lint(job.write(tmp_path))
    assert only(report, "mismatched-pair").key == "ids"
    assert "owner" in {f.key for f in report.findings if f.rule == "changed-collective"}


def test_a_coalesced_batch_shares_a_kernel_and_loses_calls_in_linking(tmp_path):
    job = Job(steps=1, collectives=[Collective("all_reduce", n, coalesced=True) for n in (1, 2, 3)])
    assert lint(job.write(tmp_path, "host", "kineto")).passed
    report = lint(job.write(tmp_path))
    assert counts(report) == {"all_reduce": (3, 1, 1, 1)}
    finding = only(report, "dropped-collective")
    assert (finding.key, finding.count) == ("linked coalescing", 4)


def test_one_lost_and_one_doubled_do_not_cancel_out(tmp_path):
    job = Job(ranks=[0])
    job.write(tmp_path, "host", "kineto")
    linked = job.linked(0)
    first, second = (node for node in linked["nodes"] if "Broadcast" in node["name"])
    second.update(first, id=second["id"])
    write_json(tmp_path / "linked/rank-0.json", linked)
    report = lint(tmp_path)
    assert counts(report)["broadcast"] == (2, 2, 2, None)
    assert {"dropped-collective", "duplicated-collective"} <= fired(report)


@pytest.mark.parametrize("shorter", ["kineto", "host"])
def test_a_window_inside_the_other_loses_nothing(shorter, tmp_path):
    job = Job()
    setattr(job, shorter, getattr(Job(steps=1), shorter))
    report = lint(job.write(tmp_path))
    assert report.passed
    assert only(report, "mismatched-pair").severity == "note"


def test_files_of_another_recording_are_a_mismatch(tmp_path):
    Job().write(tmp_path, host="host_{}.json")
    Job(first_pid=9000).write(tmp_path, chakra="chakra.{}.et")
    assert only(lint(tmp_path), "mismatched-pair").key == "recording"
