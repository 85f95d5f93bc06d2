"""Cases from flight-recorder dumps and watchdog logs, for every rule that reads them."""

import pickle
import re

from helpers import FLAT, cut
from rule_cases import finds, passes, skips
from trace_lint.testing import FlightJob, Job

DUMP = "nccl_trace_rank_{}"
SIGNAL = (
    "[rank{0}]:[E1009 09:03:21 ProcessGroupNCCL.cpp:1987] [PG ID 0 PG GUID 0(default_pg) Rank {0}]"
    " Received a dump signal due to a collective timeout from  rank 0 and we will try our best to"
    " dump the debug info. Last enqueued NCCL work: 1, last completed NCCL work: 1.\n"
)


def begun(world_size=4, **options):
    return FlightJob(world_size, **options).call(line=10)


def without_rank_2(state="scheduled", **options):
    return begun(**options).call(ranks=[0, 1, 3], state=state)


def write_log(folder, text):
    (folder / "train.log").write_text("step 1\n" + text)


@passes("absent-rank")
@passes("deadlock")
@passes("hung-collective")
@passes("collective-mismatch")
@passes("missing-rank")
@passes("inconclusive-dumps")
def a_finished_pipeline_with_batches(folder):
    job = begun(2)
    for _ in range(3):
        job.exchange(0, ("send", 1), ("recv", 1)).exchange(1, ("recv", 0)).exchange(1, ("send", 0))
    job.call().write(folder, keep=5)


@passes("absent-rank")
@passes("hung-collective")
def finished_batches_in_dumps_of_active_entries(folder):
    job = begun(2)
    job.exchange(0, ("send", 1), ("recv", 1)).exchange(1, ("send", 0), ("recv", 0))
    job.write(folder, active_only=True)


@skips("absent-rank")
@finds("empty-trace")
def the_recorder_was_off(folder):
    FlightJob().write(folder)


@finds("absent-rank", name=DUMP)
@finds("absent-rank", name="rank_{}.json")
@finds("absent-rank", name="rank_{}_of_4.pkl")
@finds("absent-rank", name="_dump_{}", active_only=True)
@finds("absent-rank", name="job7_node02_{}.pkl", keep=1)
@passes("deadlock", name=DUMP)
@passes("hung-collective", name=DUMP)
def rank_2_stops(folder, name, **options):
    without_rank_2().write(folder, name, **options)


@finds("absent-rank", folders=["rank0", "rank1", "rank2", "rank3"])
@passes("unknown-rank", folders="0123")
@finds("unknown-rank", folders=["node0", "node1", "node2", "node3"])
def only_the_folders_differ(folder, folders):
    for rank, name in enumerate(folders):
        without_rank_2().write(folder / name, "dump.pkl", ranks=[rank])


@finds("absent-rank")
def only_rank_0_makes_the_call(folder):
    begun().call(ranks=[0], state="scheduled").write(folder)


@finds("absent-rank")
def gloo_ranks_pass_different_roots(folder):
    begun(backend="gloo").call("broadcast").call("barrier", ranks=[2, 3]).write(folder)


@finds("missing-rank", ranks=[0, 1, 3], backend="gloo")
@finds("missing-rank", ranks=[0], backend="gloo")
@finds("missing-rank", ranks=[0, 1, 3], backend="nccl")
@passes("missing-rank", ranks=[0, 1, 3], backend="gloo", settings='expected-ranks = "0-1,3"')
def all_looks_finished_without_rank_2(folder, ranks, backend):
    without_rank_2("completed", backend=backend).write(folder, ranks=ranks)


@finds("absent-rank", waited=601)
@passes("absent-rank", waited=0.2)
def the_dumps_show_the_time(folder, waited):
    begun().call(ranks=[0, 1, 3], state="started", waited=waited).write(folder)


@finds("absent-rank")
def gloo_retires_what_failed(folder):
    without_rank_2("completed", backend="gloo").write(folder)


@passes("absent-rank", backend="nccl")
@passes("absent-rank", backend="gloo")
@finds("inconclusive-dumps", backend="nccl")
def each_rank_dumped_a_call_later(folder, backend):
    job = begun(backend=backend)
    for rank in range(4):
        job.call(ranks=range(rank + 1, 4)).call(ranks=[rank], state="scheduled")
    job.write(folder)


@finds("absent-rank", active_only=False)
@finds("absent-rank", active_only=True)
def three_groups_away(folder, active_only):
    job = begun(groups={"1": [0, 1], "2": [1, 2], "3": [2, 3]})
    for group, rank in (("1", 0), ("2", 1), ("3", 2)):
        job.call(group=group).call(group=group, ranks=[rank], state="scheduled")
    job.write(folder, active_only=active_only)


@finds("absent-rank")
def one_gpu_never_starts(folder):
    without_rank_2("started").call(ranks=[2], state="scheduled").write(folder)


@finds("absent-rank")
def one_gpu_fails_in_a_call_that_its_peers_finish(folder):
    job = begun().call(ranks=[0, 1, 3]).call(ranks=[2], state="scheduled")
    job.call("all_gather", state="scheduled").write(folder, active_only=True)


@finds("absent-rank")
def a_sender_never_sends(folder):
    job = begun(groups={"1": [1, 3]}).exchange(3, ("recv", 1), group="1", state="scheduled")
    job.write(folder)


@finds("absent-rank")
@passes("deadlock")
def a_stuck_host_had_posted_a_receive(folder):
    job = begun(groups={"1": [0, 1]}).call(group="1").call(group="1", ranks=[1], state="scheduled")
    job.exchange(0, ("recv", 2), state="scheduled").exchange(2, ("recv", 0), state="scheduled")
    job.write(folder)


@finds("absent-rank", ranks=[0, 1, 3])
@finds("missing-rank", ranks=[0, 1, 3])
@passes("absent-rank", ranks=[0, 1])
@finds("hung-collective", ranks=[0, 1])
def some_ranks_left_no_dump(folder, ranks):
    without_rank_2().write(folder, ranks=ranks)


@passes("absent-rank")
@finds("hung-collective")
@finds("truncated-file")
def the_dump_of_rank_2_is_cut(folder):
    cut(without_rank_2().write(folder) / DUMP.format(2))


@finds("absent-rank")
def version_1_4(folder):
    job = begun(groups={"1": [0, 1], "2": [0, 2, 3]})
    job.call(group="2", ranks=[0, 3], state="scheduled")
    for rank, entries in enumerate(job.entries):
        groups = [ranks for ranks in job.groups.values() if rank in ranks]
        for entry in entries:
            entry["seq_id"] = entry.pop("collective_seq_id")
            del entry["process_group"], entry["input_dtypes"], entry["timeout_ms"]
        dump = {"version": "1.4", "pg_config": dict(enumerate(groups)), "entries": entries}
        (folder / DUMP.format(rank)).write_bytes(pickle.dumps(dump))


@finds("absent-rank", answers=True)
@finds("absent-rank", answers=False)
def rank_2_logs_no_timeout(folder, answers):
    write_log(folder, without_rank_2().log() + (SIGNAL.format(2) if answers else ""))


@finds("failed-rank", other="[rank3]: torch.OutOfMemoryError: CUDA out of memory.")
@finds("absent-rank", other="[rank3]: loading")
@finds("absent-rank", other="  rank      : 3 (local_rank: 3)")
@finds("absent-rank", other="", settings="expected-ranks = 4")
@finds("hung-collective", other="")
@finds("hung-collective", other="", settings="expected-ranks = 3")
def the_highest_rank_logs_no_timeout(folder, other):
    write_log(folder, other + "\n" + begun().call(ranks=[0, 1, 2], state="scheduled").log())


@passes("absent-rank")
@finds("hung-collective")
def ray_folds_the_lines_of_rank_2(folder):
    write_log(folder, without_rank_2().log().replace("\n", " [repeated 2x across cluster]\n", 1))


@finds("hung-collective")
def a_log_of_gloo(folder):
    write_log(folder, "RuntimeError: Timed out waiting 2000ms for recv operation to complete\n")


@finds("absent-rank")
def a_log_of_subgroups(folder):
    job = begun(8, groups={"1": [0, 2, 4, 6], "2": [1, 3, 5, 7]})
    job.call(group="1", ranks=[0, 2, 6], state="scheduled").call(group="2", state="scheduled")
    write_log(folder, job.log())


@finds("absent-rank")
def the_last_of_two_attempts_counts(folder):
    write_log(
        folder, begun().call(ranks=[0, 2, 3], state="scheduled").log() + without_rank_2().log()
    )


@finds("absent-rank")
def a_log_gives_dumps_the_time(folder):
    job = without_rank_2()
    write_log(job.write(folder), job.log())


@finds("absent-rank")
def an_old_log_beside_sound_traces(folder):
    write_log(Job().write(folder, kineto=FLAT), without_rank_2().log())


@finds("deadlock")
@passes("absent-rank")
def both_receive_first(folder):
    job = begun().exchange(1, ("recv", 2), state="scheduled")
    job.exchange(2, ("recv", 1), state="scheduled").call(ranks=[0, 3], state="scheduled")
    job.write(folder)


@finds("deadlock")
def rank_3_takes_two_groups_in_the_other_order(folder):
    job = begun(groups={"1": range(4)})
    job.call(group="1", ranks=[3], state="scheduled", line=25).call(state="scheduled")
    job.call(group="1", ranks=[0, 1, 2], state="scheduled").write(folder)


@finds("hung-collective", backend="nccl")
@finds("hung-collective", backend="gloo")
@passes("absent-rank", backend="nccl")
def all_are_there(folder, backend):
    begun(backend=backend).call(state="started").write(folder)


@finds("hung-collective")
def only_one_rank_finishes(folder):
    begun().call(ranks=[0]).call(ranks=[1, 2, 3], state="started").write(folder)


@finds("hung-collective")
def gloo_lists_no_members(folder):
    job = begun(backend="gloo", groups={"1": [0, 1, 2]})
    job.call(group="1", ranks=[0, 1], state="scheduled").write(folder)


@finds("hung-collective")
def an_old_log_without_ranks_or_groups(folder):
    lines = begun().call(state="scheduled").log().splitlines(keepends=True)[::3]
    write_log(folder, re.sub(r"\[rank\d\]:", "", "".join(lines)))


@finds("hung-collective")
def a_log_of_another_node(folder):
    write_log(folder, SIGNAL.format(8) + SIGNAL.format(9))


@finds("hung-collective")
def a_stuck_watchdog(folder):
    lead = "[rank1]:[E ProcessGroupNCCL.cpp:1] [PG 0 Rank 1]"
    write_log(folder, f"{lead} ProcessGroupNCCL's watchdog got stuck for 480 seconds\n")


@finds("collective-mismatch", op="barrier")
@finds("collective-mismatch", size=768)
@finds("collective-mismatch", size=768, line=20)
@finds("collective-mismatch", dtype="Half", line=20)
@passes("hung-collective", size=768)
def rank_2_calls_otherwise(folder, line=25, **call):
    without_rank_2().call(ranks=[2], state="scheduled", line=line, **call).write(folder)


@finds("collective-mismatch")
def two_ranks_disagree_and_go_on(folder):
    begun(2).call(ranks=[0]).call(ranks=[1], dtype="Int").call().write(folder)


@finds("collective-mismatch", size=768)
@finds("collective-mismatch", size=1)
def a_log_shows_other_sizes(folder, size):
    write_log(folder, without_rank_2().call(ranks=[2], state="scheduled", size=size).log())


@passes("collective-mismatch", extra=0)
@finds("collective-mismatch", extra=1)
def uneven_all_to_all(folder, extra):
    job = begun(3).call("all_to_all", state="scheduled")
    for rank, entries in enumerate(job.entries):
        entries[-1]["input_sizes"] = [[10 * rank + peer] for peer in range(3)]
        entries[-1]["output_sizes"] = [[10 * p + rank + extra * (rank == 1)] for p in range(3)]
    job.write(folder)


@finds("collective-mismatch")
@passes("hung-collective")
def a_message_of_another_size(folder):
    job = begun(2).exchange(0, ("send", 1), state="scheduled")
    job.exchange(1, ("recv", 0), state="scheduled", size=512).write(folder)


@finds("stalled-collective")
def dumps_beside_a_stalled_trace(folder):
    job = Job(4, steps=1)
    job.events("AllReduce", rank=0)[0]["dur"] = 590e6
    job.write(folder, "kineto")
    without_rank_2().write(folder / "flight")


@finds("misleading-file-name")
def a_plain_dump_named_gz(folder):
    begun(1).write(folder, DUMP + ".gz")


HOSTILE_DUMPS = {
    "code": b"\x80\x02cbuiltins\nprint\n)R.",
    "bytes": b"\x80\x04\x8e" + b"\x7f" * 8,
    "memo": b"\x80\x02}r\xff\xff\xff\x7f.",
    "list": b"\x80\x02]K\x01a.",
}


@finds("unreadable-file", holds="code")
@finds("unreadable-file", holds="bytes")
@finds("limit-exceeded", holds="memo")
@finds("schema-violation", holds="list")
def a_pickle_named_as_a_dump(folder, holds):
    (folder / DUMP.format(0)).write_bytes(HOSTILE_DUMPS[holds])


@finds("limit-exceeded")
def a_dump_past_the_size_limit(folder, monkeypatch):
    monkeypatch.setattr("trace_lint.formats.limits.MAX_DUMP_BYTES", 1 << 20)
    (folder / DUMP.format(0)).write_bytes(b"\x80\x02" + b"N" * (1 << 20))


@finds("limit-exceeded")
def a_log_of_too_many_timeouts(folder, monkeypatch):
    monkeypatch.setattr("trace_lint.formats.limits.MAX_LOGGED_TIMEOUTS", 2)
    write_log(folder, without_rank_2().log())
