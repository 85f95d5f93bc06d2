"""Flight-recorder dumps of each writer: the generic hook, gloo's own recorder, and torchcomms."""

import pickle

from rule_cases import finds, passes
from rule_cases.hangs import DUMP, begun, write_log
from rule_cases.hangs_waits import OPEN
from trace_lint.testing import FlightJob

NCCL2 = {"backend": "nccl2", "writer": "hook"}
PAIRS = {"1": [0, 1], "2": [2, 3]}
SECOND = 10**9


def ring(job, ranks=range(4), **options):
    for rank in ranks:
        job.exchange(rank, ("send", (rank + 1) % 4), ("recv", (rank - 1) % 4), **options)
    return job


def delayed(job, rank, seconds, first=0):
    for entry in job.entries[rank][first:]:
        entry["time_created_ns"] += seconds * SECOND
    return job


@finds("absent-rank", stops=True)
@passes("absent-rank", stops=False)
def the_hook_counts_operations_from_0(folder, stops):
    """Ranks 2 and 3 have lost the default group's entries, and keep only its counters."""
    job = begun(groups=PAIRS, **NCCL2).call()
    for _ in range(9):
        job.call(group="2")
    if stops:
        job.call(group="2", ranks=[2], **OPEN)
    job.write(folder, keep=4)


@finds("absent-rank")
def one_pair_hangs_while_the_other_is_dumped_on_its_way(folder):
    job = begun(groups=PAIRS).call(group="1", ranks=[0]).call(group="1", ranks=[0], **OPEN)
    job.call(group="2", ranks=[2], **OPEN).write(folder)


@finds("absent-rank", ranks=[0, 1, 2, 3], keep=2000)
@finds("absent-rank", ranks=[0, 1, 2, 3], keep=7)
@finds("absent-rank", ranks=[0, 1, 3], keep=2000)
@finds("inconclusive-dumps", ranks=[0, 1, 2, 3], keep=2)
def rank_2_stops_before_a_batch_that_nccl2_marks_as_finished(folder, ranks, keep):
    job = ring(ring(ring(FlightJob(**NCCL2)).call()), ranks=[0, 1, 3])
    job.write(folder, ranks=ranks, keep=keep)


@passes("absent-rank")
@passes("inconclusive-dumps")
def every_message_of_nccl2_has_its_other_end(folder):
    ring(ring(begun(**NCCL2))).write(folder)


@finds("absent-rank", ranks=[2])
@finds("hung-collective", ranks=[0, 2])
def only_the_ranks_that_timed_out_have_a_dump(folder, ranks):
    job = begun(groups=PAIRS, **NCCL2)
    for rank in ranks:
        job.call(group=str(rank // 2 + 1), ranks=[rank], **OPEN)
    job.write(folder, ranks=ranks)


@passes("collective-mismatch", last=5)
@finds("collective-mismatch", last=6)
def an_uneven_gather_is_a_list(folder, last):
    job = begun(**NCCL2).call("all_gather")
    for rank, entries in enumerate(job.entries):
        shards = [8, 8, 8, last if rank == 1 else 5]
        entries[-1].update(input_sizes=[[shards[rank]]], output_sizes=[[n] for n in shards])
    job.write(folder)


@passes("collective-mismatch", second=16, keep=2000)
@passes("collective-mismatch", second=16, keep=3)
@finds("collective-mismatch", second=25, keep=2000)
def the_pieces_of_a_coalesced_gather(folder, second, keep):
    job = begun().call("ALLGATHER_coalesced")
    for rank, entries in enumerate(job.entries):
        closing = entries.pop()
        for size in (8, second if rank == 2 else 16, 8, 4):
            piece = {
                "profiling_name": "nccl:_broadcast_oop",
                "state": "scheduled",
                "retired": False,
            }
            entries.append(closing | piece | {"input_sizes": [[size]], "output_sizes": [[size]]})
        entries.append(closing | {"input_sizes": [], "output_sizes": []})
        for record, entry in enumerate(entries):
            entry["record_id"] = record
    job.write(folder, ranks=[0, 1, 3])
    job.write(folder, ranks=[2], keep=keep)


@finds("collective-mismatch")
def the_tensors_of_a_coalesced_all_reduce_are_swapped(folder):
    job = begun().call("allreduce_coalesced")
    for rank, entries in enumerate(job.entries):
        entries[-1]["input_sizes"] = [[8], [16]] if rank else [[16], [8]]
    job.write(folder)


@passes("collective-mismatch", size=1024)
@finds("collective-mismatch", size=512)
def torchcomms_has_one_counter_for_all_groups(folder, size):
    job = FlightJob(groups=PAIRS, writer="torchcomms").call(group="1").call(group="1")
    job.call(group="2").call(ranks=[0, 2, 3]).call(ranks=[1], size=size).write(folder)


@finds("missing-rank")
def gloo_lists_the_size_of_the_last_group_and_the_highest_rank_died(folder):
    begun(backend="gloo", groups=PAIRS).call(group="1").call(group="2").write(
        folder, ranks=range(3)
    )


@finds("absent-rank")
def the_peer_of_a_dead_rank_has_given_up_its_call(folder):
    job = begun(backend="gloo", groups=PAIRS).call(group="1").call(group="2", ranks=[2])
    job.call(ranks=[0, 1], **OPEN).write(folder, ranks=range(3))


@passes("collective-mismatch")
@passes("absent-rank")
def gloo_names_no_group_at_the_debug_level_detail(folder):
    job = begun(backend="gloo", groups=PAIRS).call(group="1").call(group="2", size=8).call()
    for entry in (entry for entries in job.entries for entry in entries):
        entry["process_group"] = "", ""
    job.write(folder)


@finds("inconclusive-dumps", messages=False)
@finds("inconclusive-dumps", messages=True)
def gloo_has_nothing_pending(folder, messages):
    job = FlightJob(backend="gloo")
    (ring(job) if messages else job).call().write(folder)


@finds("hung-collective")
@passes("absent-rank")
def either_of_two_gloo_ranks_may_be_in_a_receive(folder):
    ring(FlightJob(backend="gloo")).call().call(ranks=[0, 1], **OPEN).write(folder)


@finds("absent-rank", backend="gloo", state="completed", late=601)
@finds("absent-rank", backend="nccl", state="scheduled", late=601)
@passes("absent-rank", backend="gloo", state="completed", late=599)
@passes("absent-rank", backend="nccl", state="completed", late=601)
@finds("hung-collective", backend="nccl", state="scheduled", late=599)
@passes("absent-rank", backend="gloo", state="completed", clock=900)
@finds("absent-rank", backend="gloo", state="completed", clock=900, late=700)
@finds("absent-rank", backend="gloo", state="completed", clock=-900, late=700)
def rank_2_enters_the_last_call_late(folder, backend, state, late=0, clock=0):
    job = begun(backend=backend).call().call(state=state)
    delayed(delayed(job, 2, clock), 2, late, first=2).write(folder)


@passes("absent-rank")
def all_pause_for_longer_than_the_timeout_and_one_clock_is_ahead(folder):
    job = FlightJob(backend="gloo").call("barrier").call()
    for rank in range(4):
        delayed(job, rank, 800, first=1)
    delayed(job, 2, 700).write(folder)


@finds("absent-rank")
def rank_2_is_late_only_because_it_waited_for_rank_3(folder):
    job = begun(groups=PAIRS, **NCCL2).call(group="2").call(**OPEN)
    for entry in (job.entries[2][1], job.entries[3][1]):
        entry["timeout_ms"] = 1_800_000
    delayed(delayed(job, 3, 700, first=1), 2, 700, first=2).write(folder)


@finds("hung-collective")
@passes("deadlock")
def every_rank_of_a_gloo_ring_has_posted_both_messages(folder):
    job = begun(backend="gloo", writer="hook")
    for rank in range(4):
        job.exchange(rank, ("recv", (rank - 1) % 4), ("send", (rank + 1) % 4), **OPEN)
    job.write(folder)


@finds("hung-collective")
@passes("deadlock")
def a_small_buffer_has_lost_the_calls_that_ranks_wait_in(folder):
    job = begun(2).call(**OPEN)
    for rank in [0, 1] * 3:
        job.exchange(rank, ("recv", 1 - rank), **OPEN)
    job.write(folder, keep=1)


@finds("absent-rank")
def the_dumps_have_only_counters(folder):
    job = begun().call(ranks=[0, 1, 3], **OPEN)
    for rank in range(4):
        (folder / DUMP.format(rank)).write_bytes(pickle.dumps(job.dump(rank) | {"entries": []}))


@finds("absent-rank")
def a_call_fails_on_one_survivor_only_as_its_peer_exits(folder):
    job = begun(groups=PAIRS, backend="gloo", writer="hook").call(group="1", ranks=[0])
    job.call(group="1", ranks=[1], **OPEN).call(ranks=[0, 2], **OPEN).write(folder, ranks=range(3))


@finds("absent-rank", writer="backend")
@finds("absent-rank", writer="hook")
def a_rank_exits_before_its_last_call_is_marked_and_ddp_broadcasts_its_buffers(folder, writer):
    """Rank 2 gets through the broadcast without rank 1, and so is a call ahead of rank 0."""
    failed = {"state": "completed"} if writer == "backend" else OPEN
    job = begun(3, backend="gloo", writer=writer).call(ranks=[0, 2]).call(ranks=[1], **OPEN)
    job.call("broadcast", ranks=[0], **failed).call("broadcast", ranks=[2])
    job.call(ranks=[2], **failed).write(folder)


@finds("deadlock", posted=[0, 1])
@finds("deadlock", posted=[1])
@finds("absent-rank", posted=[0, 1], logged=True)
def gloo_ranks_have_only_posted_their_receives(folder, posted, logged=False):
    job = begun(2, backend="gloo", writer="hook")
    for rank in range(2):
        job.exchange(rank, ("recv", 1 - rank), **OPEN)
    for entry in (job.entries[rank][-1] for rank in posted):
        entry["frames"] = [entry["frames"][0] | {"name": "irecv"}, *entry["frames"][1:]]
    job.write(folder)
    if logged:
        timeout = "RuntimeError: Timed out waiting 2000ms for recv operation to complete"
        write_log(folder, f"[rank0]: {timeout}\n")


@finds("collective-mismatch")
def the_check_of_detail_finds_only_other_sequence_numbers(folder):
    line = (
        "[rank{0}]: RuntimeError: Detected mismatch between collectives on ranks. Rank {0} is"
        " running collective: CollectiveFingerPrint(SequenceNumber={1}, OpType=SCATTER)\n"
    )
    write_log(folder, "".join(line.format(*pair) for pair in enumerate([8, 6, 6])))


@finds("failed-rank", second=1024)
@finds("failed-rank", second=2048)
def gloo_aborts_rank_0_on_a_larger_message(folder, second):
    job = begun(3, backend="gloo", writer="hook").call(ranks=[1], size=2048, **OPEN)
    job.call(ranks=[2], size=second, **OPEN).write(folder, ranks=[1, 2])
    write_log(folder, "[rank0]:   what():  op.preamble.length <= op.nbytes. 24 vs 12\n")


@passes("absent-rank")
@finds("collective-mismatch")
def a_rank_may_wait_unseen_for_two_that_disagree(folder):
    job = FlightJob(groups=PAIRS, **NCCL2)
    ring(ring(ring(job)), ranks=[0, 1]).call(ranks=[1], **OPEN)
    job.call(group="2", ranks=[2], **OPEN).call(group="2", ranks=[3], size=8, **OPEN)
    job.write(folder, keep=4)


@finds("absent-rank")
def the_other_end_of_rank_0s_batch_is_queued_behind_one_that_waits_for_rank_2(folder):
    job = begun(**NCCL2).exchange(1, ("send", 2), ("recv", 2))
    job.exchange(1, ("send", 0), ("recv", 0)).exchange(0, ("send", 1), ("recv", 1))
    job.call(ranks=[3], **OPEN).write(folder)
