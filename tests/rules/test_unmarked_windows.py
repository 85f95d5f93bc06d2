"""Ranks without step markers are compared where their windows overlap."""

import pytest

from rules.unmarked_jobs import random_job
from trace_lint.testing import Collective, Job, lint

RULES = ["collective-mismatch", "unmatched-send-recv"]


def errors(job, folder, stage="kineto"):
    job.drop(job.events("ProfilerStep"))
    for node in job.nodes("ProfilerStep"):
        node["name"] = "round"
    report = lint(job.write(folder, stage), select=RULES)
    return [finding for finding in report.findings if finding.severity.value == "error"]


@pytest.mark.parametrize("seed", range(30))
def test_a_sound_job_has_no_error_whatever_its_windows_and_clocks(seed, tmp_path):
    assert errors(random_job(seed, faulty=False).job, tmp_path) == []


@pytest.mark.parametrize("seed", range(30))
def test_a_fault_is_found_if_the_clocks_agree_and_never_blamed_on_another_rank(seed, tmp_path):
    truth = random_job(seed, faulty=True)
    found = errors(truth.job, tmp_path)
    assert {rank for finding in found for rank in finding.culprits} <= {truth.culprit}
    assert truth.is_skewed or {finding.rule for finding in found} == {truth.rule}


def rank_1_calls_in(rounds, op="all_reduce", world=3, **options):
    others = [rank for rank in range(world) if rank != 1]
    calls = [Collective(op, ranks=others), Collective(op, ranks=[1], steps=rounds)]
    return Job(world, 6, calls, **options)


@pytest.mark.parametrize("stage", ["kineto", "host"])
@pytest.mark.parametrize("backend", ["nccl", "gloo"])
@pytest.mark.parametrize(("op", "world"), [("all_reduce", 2), ("all_reduce", 3), ("broadcast", 3)])
@pytest.mark.parametrize("skew_s", [0, -5])
def test_a_rank_that_computes_on_without_calling_is_blamed(
    stage, backend, op, world, skew_s, tmp_path
):
    job = rank_1_calls_in([1, 2], op, world, backend=backend)
    job.kineto[1]["baseTimeNanoseconds"] = (10 + skew_s) * 10**9
    for rank in job.kineto.keys() - {1}:
        job.kineto[rank]["baseTimeNanoseconds"] = 10 * 10**9
    (finding,) = errors(job, tmp_path, stage)
    assert finding.message.startswith("rank 1 differs from the rest of group 0 at collective 3:")
    assert finding.culprits == [1]


@pytest.mark.parametrize("stage", ["kineto", "host"])
def test_a_rank_that_only_stops_recording_sooner_is_not(stage, tmp_path):
    job, shorter = (Job(3, rounds, [Collective("all_reduce")]) for rounds in (6, 3))
    job.kineto[1], job.host[1] = shorter.kineto[1], shorter.host[1]
    assert errors(job, tmp_path, stage) == []


def test_a_rank_that_is_still_busy_when_all_windows_close_is_only_late(tmp_path):
    job = rank_1_calls_in([1, 2])
    for rank in (0, 2):
        job.drop(job.events("ncclDevKernel", rank=rank)[2:])
    assert errors(job, tmp_path) == []


def test_a_rank_that_left_before_the_others_gave_up_is_blamed(tmp_path):
    calls = [Collective("all_reduce", steps=[1, 2, 3])]
    job = Job(3, 4, [*calls, Collective("all_reduce", steps=[4], wait_us=9e6)], backend="gloo")
    job.kineto[1] = Job(3, 6, [*calls, Collective("barrier", ranks=[])], backend="gloo").kineto[1]
    (finding,) = errors(job, tmp_path)
    assert (finding.culprits, finding.cause) == (
        [1],
        "the recording went on without that call on rank 1",
    )


@pytest.mark.parametrize("stage", ["kineto", "host"])
@pytest.mark.parametrize("backend", ["nccl", "gloo"])
@pytest.mark.parametrize("rounds", [1, 4])
@pytest.mark.parametrize(
    ("odd", "expects"),
    [({"elements": 512}, "512 elements (Float)"), ({"dtype": "Int"}, "1,024 elements (Int)")],
)
def test_a_receive_that_differs_from_its_send_blames_nobody(
    stage, backend, rounds, odd, expects, tmp_path
):
    calls = [Collective("send", peer=1, ranks=[0]), Collective("recv", ranks=[1], **odd)]
    found = errors(Job(2, rounds, calls, backend=backend, detailed=True), tmp_path, stage)
    cause = f"rank 0 sends 1,024 elements (Float), but rank 1 expects {expects}"
    assert [(f.cause, f.count, f.culprits) for f in found] == [(cause, rounds, [])] * 2


def test_a_sender_that_names_the_wrong_peer_is_blamed(tmp_path):
    calls = [Collective("send", peer=2, ranks=[0]), Collective("recv", ranks=[1])]
    found = errors(Job(3, 4, calls, detailed=True), tmp_path)
    assert [finding.culprits for finding in found] == [[0], [0]]


@pytest.mark.parametrize("stage", ["kineto", "host"])
def test_a_receiver_that_skips_a_message_between_two_collectives_is_blamed(stage, tmp_path):
    calls = [
        Collective("send", peer=1, ranks=[0]),
        Collective("recv", ranks=[1], steps=[1, 2, 4, 5]),
    ]
    job = Job(2, 5, [*calls, Collective("all_reduce")], detailed=True)
    (finding,) = errors(job, tmp_path, stage)
    assert finding.message.startswith("rank 1 is at fault: no receive matches 1 send of 1,024")


def test_a_gloo_group_is_told_by_its_kinds_of_calls_in_windows_of_different_lengths(tmp_path):
    """The threads fit several readings, and only the sizes rule some out."""
    groups = {"1": [0, 1], "2": [0, 1, 2]}
    calls = [Collective("all_reduce", 8, "1"), Collective("all_reduce", 16, "2")]
    job, shorter = (Job(3, rounds, calls, groups=groups, backend="gloo") for rounds in (6, 5))
    job.kineto[0] = shorter.kineto[0]
    job.drop(job.events("ProfilerStep"))
    report = lint(job.write(tmp_path, "kineto"), select=RULES[:1])
    assert not [skip for skip in report.skipped if "ambiguous" in skip.reason]


@pytest.mark.parametrize("rounds", [3, 4])
def test_rooted_calls_that_meet_their_neighbours_in_time_are_no_fault(rounds, tmp_path):
    """Rank 1 runs one call behind, but only at first, and may stop recording sooner."""
    calls = [Collective(op, wait_us=45) for op in ("gather", "scatter", "reduce", "broadcast")]
    job = Job(2, 4, calls, backend="gloo")
    job.kineto[1] = Job(2, rounds, calls, backend="gloo").kineto[1]
    first, second = job.events("gloo:", rank=1)[:2]
    lag = second["ts"] - first["ts"]
    for event in job.events(rank=1):
        event["ts"] += lag if event["ts"] < first["ts"] + 500 else 0
    assert errors(job, tmp_path) == []
