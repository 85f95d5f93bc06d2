"""Flight-recorder dumps: who waits for whom, and whether the job was only running."""

import pickle

from rule_cases import finds, passes, skips
from rule_cases.hangs import DUMP, begun, without_rank_2, write_log
from trace_lint.testing import FlightJob

OPEN = {"state": "scheduled"}


def described(job, description):
    for entry in (entry for entries in job.entries for entry in entries if entry["pg_id"]):
        entry["process_group"] = entry["process_group"][0], description
    return job


@passes("absent-rank", waits=[4.9, 0.3, 1])
@finds("absent-rank", waits=[0.3, 5, 1])
@finds("absent-rank", waits=[0.3, 1, 599])
@finds("absent-rank", waits=[600, 1, 1])
def three_ranks_have_waited(folder, waits):
    job = begun()
    for rank, waited in zip([0, 1, 3], waits, strict=True):
        job.call(ranks=[rank], state="started", waited=waited)
    job.write(folder)


@finds("absent-rank", world=5, behind=[1, 3])
@passes("absent-rank", world=4, behind=[1, 3])
@passes("absent-rank", world=5, behind=[1, 3, 4])
@passes("absent-rank", world=5, behind=[1], backend="gloo")
@finds("absent-rank", world=4, behind=[1, 3], state="started")
@finds("hung-collective", world=5, behind=[1, 3, 4], state="started")
@finds("absent-rank", world=7, behind=[1, 3, 4])
@passes("absent-rank", world=6, behind=[1, 3, 4])
@finds("absent-rank", world=6, behind=[1, 3, 4], state="started")
@finds("hung-collective", world=7, behind=[1, 3, 4, 6], state="started")
def some_never_finish_what_the_others_did(folder, world, behind, state="scheduled", backend="nccl"):
    """`started` calls have waited past the timeout. Without that, many of them mean a live job."""
    ahead = [rank for rank in range(world) if rank not in behind]
    job = begun(world, backend=backend).call(ranks=ahead).call(ranks=behind, state=state)
    job.call("all_gather", **OPEN).write(folder)


@passes("hung-collective", state="scheduled")
@finds("hung-collective", state="started")
def one_rank_is_still_in_the_last_call(folder, state):
    begun().call(ranks=[0, 1, 3]).call(ranks=[2], state=state).write(folder)


@finds("hung-collective")
def ranks_are_left_behind_in_different_calls(folder):
    job = begun(4).call(ranks=[1, 2, 3]).call(ranks=[0], state="started").call(ranks=[3])
    job.call(ranks=[1, 2], state="started").write(folder)


@finds("hung-collective", through=[0])
@finds("hung-collective", through=[0, 1])
@finds("absent-rank", through=[0, 1, 3])
def some_get_through_a_broadcast(folder, through):
    """A root can finish alone, so only the last rank inside is at fault."""
    inside = [rank for rank in range(4) if rank not in through]
    job = begun().call("broadcast", ranks=through).call("broadcast", ranks=inside, state="started")
    job.call(ranks=through, state="started").write(folder)


@finds("absent-rank", op="broadcast")
@passes("absent-rank", op="all_gather")
def rank_0_finishes_a_call_that_rank_2_never_made(folder, op):
    begun().call(op, ranks=[0]).call(op, ranks=[1, 3], **OPEN).write(folder)


@finds("absent-rank", calls=[2, 2, 2])
@finds("absent-rank", calls=[32, 32, 32])
@passes("absent-rank", calls=[33, 33, 33])
@passes("absent-rank", calls=[1, 2, 1])
@finds("inconclusive-dumps", calls=[1, 2, 1])
@finds("absent-rank", calls=[1])
@finds("absent-rank", calls=[2])
@finds("absent-rank", calls=[2, 2])
def gloo_retires_calls_that_the_last_rank_never_made(folder, calls):
    job = begun(len(calls) + 1, backend="gloo")
    for rank, count in enumerate(calls):
        for _ in range(count):
            job.call(ranks=[rank])
    job.write(folder)


@passes("absent-rank", line=21)
@passes("absent-rank", op="barrier")
@finds("absent-rank", state="scheduled")
def after_a_call_without_rank_2_gloo_makes_another(folder, **call):
    without_rank_2("completed", backend="gloo").call(ranks=[0, 1, 3], **call).write(folder)


@finds("absent-rank", sent=2, received=2)
@passes("absent-rank", sent=2, received=3)
@passes("absent-rank", sent=0, received=1)
@finds("absent-rank", sent=3, received=2)
@finds("absent-rank", sent=2, received=3, keep=2)
def rank_3_has_received_from_rank_2(folder, sent, received, keep=99):
    """More received than sent shows dumps of different moments, if the sender's is whole."""
    job = begun(groups={"1": [2, 3]})
    for _ in range(sent):
        job.exchange(2, ("send", 3), group="1")
    for _ in range(received):
        job.exchange(3, ("recv", 2), group="1")
    job.call(ranks=[0, 1, 3], **OPEN).write(folder, ranks=[0, 1, 3])
    job.write(folder, ranks=[2], keep=keep)


@finds("absent-rank", received=1)
@finds("absent-rank", received=2)
def the_second_send_of_rank_1_is_unfinished(folder, received):
    job = begun().exchange(1, ("send", 2)).exchange(1, ("send", 2), state="started")
    for _ in range(received):
        job.exchange(2, ("recv", 1))
    job.call(ranks=[0, 3] + [2] * (received == 2), state="started").write(folder)


@finds("absent-rank")
def half_of_a_batch_is_delivered(folder):
    job = begun().exchange(1, ("send", 0), ("send", 2), state="started")
    job.exchange(0, ("recv", 1)).write(folder)


@finds("absent-rank", sender="started", receiver="scheduled")
@finds("absent-rank", sender="scheduled", receiver="started")
@finds("hung-collective", sender="started", receiver="started")
@finds("hung-collective", sender="scheduled", receiver="scheduled")
def both_sides_of_a_message_are_posted(folder, sender, receiver):
    job = begun(groups={"1": [1, 3]}).exchange(1, ("send", 3), group="1", state=sender)
    job.exchange(3, ("recv", 1), group="1", state=receiver).write(folder)


@finds("deadlock", sent_in="1", received_in="0")
@finds("deadlock", sent_in="0", received_in="1")
def the_sides_of_a_message_use_different_groups(folder, sent_in, received_in):
    job = begun(2, groups={"1": [0, 1]}).exchange(0, ("send", 1), group=sent_in, **OPEN)
    job.exchange(1, ("recv", 0), group=received_in, **OPEN).write(folder)


@finds("absent-rank", sender=0, awaited=2)
@finds("absent-rank", sender=2, awaited=0)
def rank_1_receives_from_another_than_its_sender(folder, sender, awaited):
    job = begun(3).exchange(sender, ("send", 1), **OPEN)
    job.exchange(1, ("recv", awaited), **OPEN).write(folder)


@finds("hung-collective", name="recvAnySource")
@finds("hung-collective", name="recv 1<-3")
def a_receive_names_no_member(folder, name):
    job = begun(3).exchange(1, ("recv", 0), **OPEN)
    job.entries[1][-1]["profiling_name"] = f"nccl:{name}"
    job.write(folder)


@finds("absent-rank")
def the_peer_of_a_send_left_no_dump(folder):
    begun().exchange(3, ("send", 1), **OPEN).write(folder, ranks=[0, 2, 3])


@finds("absent-rank", groups=4)
@finds("absent-rank", groups=5)
def pairs_wait_for_ranks_that_wait_for_rank_0(folder, groups):
    pairs = {str(n): [n, n + groups] for n in range(1, groups + 1)}
    job = begun(2 * groups + 1, groups={"all": range(groups + 1), **pairs})
    job.call(group="all", ranks=range(1, groups + 1), **OPEN)
    for name, (_, second) in pairs.items():
        job.call("all_gather", group=name, ranks=[second], **OPEN)
    described(job, "tp").write(folder)


@finds("absent-rank")
def six_ranks_wait_to_hear_from_rank_0(folder):
    job = begun(7)
    for rank in range(1, 7):
        job.exchange(rank, ("recv", 0), **OPEN)
    job.write(folder)


@finds("absent-rank")
def three_calls_lack_different_ranks(folder):
    """The fullest collective is told, although more is said of the message first."""
    job = begun(7, groups={"1": [2, 3], "2": [4, 5, 6]}).exchange(0, ("recv", 1), **OPEN)
    job.call(group="1", ranks=[2], **OPEN).call("barrier", group="2", ranks=[4, 6], **OPEN)
    job.write(folder)


@finds("absent-rank", backend="nccl")
@finds("absent-rank", backend="gloo")
def half_of_the_ranks_never_made_a_call(folder, backend):
    FlightJob(backend=backend).call(ranks=[1, 2], **OPEN).write(folder)


@finds("absent-rank")
def a_later_call_is_the_one_that_runs(folder):
    job = begun(3, groups={"1": [0, 1], "2": [0, 2], "3": [0, 1]})
    job.call(group="1", ranks=[0], **OPEN)
    job.call(group="2", ranks=[0], state="started").call(group="3", ranks=[0], state="started")
    job.write(folder)


@finds("absent-rank")
def the_buffer_of_the_idle_rank_holds_only_another_group(folder):
    job = begun(2, groups={"1": [0, 1]}).call(group="1").call(group="1")
    job.call(ranks=[0], **OPEN).write(folder, ranks=[0])
    job.write(folder, ranks=[1], keep=2)


@finds("deadlock", world=3, name="rank_{}.json")
@finds("deadlock", world=4, name=DUMP)
def a_ring_of_receives(folder, world, name):
    job = begun(world)
    for rank in range(world):
        job.exchange(rank, ("recv", (rank + 1) % world), line=30 + rank, **OPEN)
    job.write(folder, name)


@finds("deadlock")
def two_circles_and_a_queue_behind_one(folder):
    job = begun(6)
    for rank, peer in enumerate([1, 2, 3, 2, 5, 4]):
        job.exchange(rank, ("recv", peer), **OPEN)
    job.write(folder)


@finds("absent-rank", stopped=[0, 2])
@finds("deadlock", stopped=[0, 1, 2])
@finds("absent-rank", stopped=[0, 2, 4], ring=6)
@finds("deadlock", stopped=[0, 2, 4, 5], ring=7)
def in_a_ring_some_lack_a_collective(folder, stopped, ring=4):
    """Each of them has a partner outside the ring that waits for it."""
    pairs = {f"1{rank}": [rank, ring + at] for at, rank in enumerate(stopped)}
    job = begun(ring + len(stopped), groups=pairs)
    for name, (_, partner) in pairs.items():
        job.call(group=name, ranks=[partner], **OPEN)
    for rank in range(ring):
        job.exchange(rank, ("recv", (rank + 1) % ring), **OPEN)
    job.write(folder)


@finds("deadlock")
def the_host_of_a_deadlocked_rank_went_on(folder):
    job = begun(3, groups={"1": [0, 2]}).exchange(0, ("recv", 1), **OPEN)
    job.exchange(1, ("recv", 0), **OPEN).call(group="1", ranks=[0], **OPEN)
    job.call(group="1", ranks=[2], **OPEN).write(folder)


@finds("hung-collective")
def two_groups_hang_and_a_rank_waits_behind(folder):
    job = begun(6, groups={"1": [0, 1], "2": [2, 3, 4]}).exchange(5, ("recv", 0), **OPEN)
    job.call(group="1", **OPEN).call("barrier", group="2", **OPEN).write(folder)


@finds("absent-rank", without="time_created_ns")
@finds("absent-rank", without="timeout_ms")
def entries_lack(folder, without):
    job = without_rank_2("started")
    for entry in (entry for entries in job.entries for entry in entries):
        del entry[without]
    job.write(folder)


@finds("hung-collective")
def a_backend_without_advice(folder):
    begun(2, backend="ucc").call(**OPEN).write(folder)


@finds("missing-rank", ranks=[1, 2])
def gloo_dumps_are_missing(folder, ranks):
    begun(backend="gloo").write(folder, ranks=ranks)


@passes("unknown-rank", world=1, calls=1)
@passes("unknown-rank", world=2, calls=0)
@finds("unknown-rank", world=2, calls=1)
@skips("absent-rank", world=2, calls=1)
def a_dump_without_a_rank_in_its_name(folder, world, calls):
    job = begun(world) if calls else FlightJob(world)
    (folder / "dump.pkl").write_bytes(pickle.dumps(job.dump(0)))


@finds("absent-rank", version="2.8")
@finds("absent-rank", version="2.9")
@finds("absent-rank", version="2.10")
def empty_dumps_give_the_release_for_a_logs_hint(folder, version):
    for rank in range(4):
        dump = FlightJob().dump(rank) | {"version": version}
        (folder / DUMP.format(rank)).write_bytes(pickle.dumps(dump))
    write_log(folder, without_rank_2().log())
