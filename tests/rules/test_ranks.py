import pytest

from helpers import FLAT, cut, set_args
from trace_lint.testing import Collective, Job, comm, comp, fired, lint, only, write_graph

A, B, C = (Collective("all_reduce", size) for size in (1, 2, 3))


def uneven(op):
    return [Collective(op, 10, ranks=[0]), Collective(op, 20, ranks=[1])]


def on(rank, *calls):
    return [Collective(call.op, call.elements, ranks=[rank]) for call in calls]


PIPELINE = [
    Collective("all_reduce", 1, "1"),
    Collective("all_gather", 2, "2"),
    Collective("send", 8, peer=2, ranks=[0]),
    Collective("recv", 8, peer=0, ranks=[2]),
]
SOUND = {
    "pipeline stages": lambda: Job(4, collectives=PIPELINE, groups={"1": [0, 1], "2": [2, 3]}),
    "uneven all-to-all": lambda: Job(collectives=uneven("all_to_all")),
    "rooted gather": lambda: Job(collectives=uneven("gather")),
    "sampled ranks": lambda: Job(64, ranks=[0, 8], collectives=[A, PIPELINE[2]]),
    "groups interleaved differently": lambda: Job(
        collectives=[*on(0, A), Collective("broadcast", group="1"), *on(1, A)], groups={"1": [0, 1]}
    ),
}


@pytest.mark.parametrize("stage", ["kineto", "host"])
@pytest.mark.parametrize("name", SOUND)
def test_sound_differences_between_ranks(name, stage, tmp_path):
    report = lint(SOUND[name]().write(tmp_path, stage))
    assert "collective-mismatch" in report.checked
    assert fired(report, notes=False) == set()


def test_a_window_that_opens_mid_step(tmp_path):
    job = Job(collectives=[A, B, C])
    opens = job.events("c10d::", rank=1)[1]["ts"]
    job.drop([e for e in job.events(rank=1) if e["ts"] < opens and "Step" not in e["name"]])
    assert "collective-mismatch" not in fired(lint(job.write(tmp_path, "kineto")))


@pytest.mark.parametrize("stage", ["kineto", "host"])
@pytest.mark.parametrize(
    ("theirs", "said"),
    [
        (
            [A, C, B],
            "2, in step 1: all_reduce of 2 elements (Float) on ranks 0-1, but all_reduce of 3",
        ),
        ([A, Collective("broadcast", 2), C], "but broadcast of 2 elements (Float) on rank 2"),
        ([A, B], "step 1: all_reduce of 3 elements (Float) on ranks 0-1, but nothing more"),
    ],
)
def test_the_first_difference_is_shown(theirs, said, stage, tmp_path):
    job = Job(3, 1, [*on(0, A, B, C), *on(1, A, B, C), *on(2, *theirs)])
    assert said in only(lint(job.write(tmp_path, stage)), "collective-mismatch").message


def test_a_lost_step_marker_is_no_mismatch(tmp_path):
    job = Job(steps=3)
    report = lint(job.drop(job.nodes("ProfilerStep#2", rank=1)).write(tmp_path, "host"))
    assert fired(report) == {"orphaned-subtree"}


def test_an_absurd_rank_is_a_violation(tmp_path):
    job = Job()
    job.kineto[1]["distributedInfo"]["rank"] = 2**40
    assert "distributedInfo.rank" in only(lint(job.write(tmp_path)), "schema-violation").message


def test_a_member_that_never_calls_is_a_mismatch(tmp_path):
    job = Job(collectives=[A, Collective("broadcast", group="1", ranks=[0])], groups={"1": [0, 1]})
    assert "group 1" in only(lint(job.write(tmp_path, "kineto")), "collective-mismatch").message


def test_without_groups_the_comparison_is_skipped(tmp_path):
    job = Job(collectives=[*on(0, A), *on(1, B)])
    set_args(job.events(), {"Process Group Name": None})
    report = lint(job.write(tmp_path, "kineto"))
    assert "collective-mismatch" not in {*report.checked, *fired(report)}
    assert "no recorded group" in next(
        s.reason for s in report.skipped if s.rule == "collective-mismatch"
    )


def test_graphs_are_compared_in_the_order_that_they_run(tmp_path):
    write_graph(tmp_path / "g.0.et", [comm(1, "all_reduce"), comm(2, "all_gather", [1])])
    write_graph(
        tmp_path / "g.1.et", [comm(1, "all_gather", [3]), comm(2, "all_reduce"), comp(3, [2])]
    )
    assert lint(tmp_path).findings == []


def stalled(world_size=3):
    job = Job(world_size, steps=1)
    job.events("AllReduce", rank=0)[0]["dur"] = 590e6
    return job


def test_a_stall_names_the_wait_and_the_late_ranks(tmp_path):
    job = stalled()
    job.events("AllReduce", rank=2)[0]["ts"] += 589e6
    finding = only(lint(job.write(tmp_path, "kineto")), "stalled-collective")
    assert finding.message == "rank 0 waited 590 s for rank 2 in all_reduce of group 0 in step 1"
    assert finding.cause == "late: rank 2, by up to 589 s"
    assert "TORCH_NCCL_TRACE_BUFFER_SIZE" in finding.hint


def test_the_stall_threshold_is_a_setting(tmp_path):
    config = tmp_path / "trace-lint.toml"
    config.write_text("[rules.stalled-collective]\nseconds = 600\n")
    assert "stalled-collective" not in fired(
        lint(stalled().write(tmp_path, "kineto"), config=config)
    )


def test_an_abort_names_the_collective_the_wait_and_the_cut_file(tmp_path):
    cut(stalled().write(tmp_path, kineto=FLAT) / "rank-2.json")
    report = lint(tmp_path)
    abort = only(report, "aborted-run")
    assert "rank 0 waited 590 s in all_reduce of group 0 in step 1" in abort.message
    assert "rank-2.json" in abort.message
    assert {f.caused_by for f in report.findings if f is not abort} == {abort.id}


def test_a_host_et_that_stops_before_the_others_is_an_abort(tmp_path):
    cut(Job().write(tmp_path, host=FLAT) / "rank-1.json", 0.5)
    assert "rank 1 stops early after all_reduce" in only(lint(tmp_path), "aborted-run").message


def test_a_cut_file_alone_is_no_abort(tmp_path):
    cut(Job().write(tmp_path, kineto=FLAT) / "rank-1.json")
    assert "aborted-run" not in fired(lint(tmp_path))


def test_a_late_rank_is_not_a_skewed_clock(tmp_path):
    job = Job(steps=1, collectives=[A])
    for event in job.events(rank=1):
        event["ts"] += 50_000
    job.events("AllReduce", rank=0)[0]["dur"] += 50_000
    report = lint(job.write(tmp_path, "kineto"))
    assert "clock-skew" in set(report.checked) - fired(report)


@pytest.mark.parametrize(
    ("setting", "expected"), [("", "note"), ('"0,8"', None), ("[0, 8, 16]", "warning")]
)
def test_expected_ranks(setting, expected, tmp_path):
    config = tmp_path / "trace-lint.toml"
    config.write_text(setting and f"expected-ranks = {setting}")
    report = lint(Job(64, ranks=[0, 8]).write(tmp_path, "kineto"), config=config)
    assert next((f.severity for f in report.findings if f.rule == "missing-rank"), None) == expected


def test_messages_in_windows_that_are_apart_say_why_they_were_not_paired(tmp_path):
    calls = [Collective("send", ranks=[0], peer=1), Collective("recv", ranks=[1], peer=0)]
    job = Job(collectives=calls)
    for rank, trace in job.kineto.items():
        trace.update(host_name="node", baseTimeNanoseconds=10**9 + rank * 10**8)
    report = lint(job.drop(job.events("ProfilerStep")).write(tmp_path / "run", "kineto"))
    [reason] = [skip.reason for skip in report.skipped if skip.rule == "unmatched-send-recv"]
    assert reason.endswith("whose window overlaps its own")


@pytest.mark.parametrize("world_size", [2, 3, 4])
def test_a_merged_trace_is_not_compared_with_other_ranks(tmp_path, world_size):
    job = Job(world_size)
    job.kineto[0]["traceEvents"] += job.kineto.pop(world_size - 1)["traceEvents"]
    report = lint(job.write(tmp_path / "run", "kineto"))
    comparing = {"collective-mismatch", "unmatched-send-recv", "step-mismatch", "clock-skew"}
    assert not comparing & {finding.rule for finding in report.findings}
    assert {skip.rule for skip in report.skipped if "merged" in skip.reason} >= comparing
