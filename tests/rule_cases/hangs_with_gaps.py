"""Flight-recorder dumps that leave something out: members, peers, old entries or times."""

import pickle

from rule_cases import finds, passes
from rule_cases.hangs import DUMP, begun, without_rank_2
from rule_cases.hangs_waits import OPEN


@finds("absent-rank", world=4, absent=3)
@finds("absent-rank", world=3, absent=2)
def no_dump_lists_the_world(folder, world, absent):
    job = begun(world).call(ranks=set(range(world)) - {absent}, **OPEN)
    for rank in range(world):
        (folder / DUMP.format(rank)).write_bytes(pickle.dumps(job.dump(rank) | {"pg_config": {}}))


@finds("absent-rank", backend="nccl")
@finds("absent-rank", backend="gloo")
def only_a_counter_shows_that_rank_1_missed_a_call(folder, backend):
    job = begun(2, backend=backend, groups={"1": [0, 1]}).call(group="1")
    job.call(ranks=[0], state="completed" if backend == "gloo" else "scheduled")
    job.write(folder, ranks=[0])
    job.write(folder, ranks=[1], keep=1)


@passes("missing-rank")
def the_missing_dump_may_be_the_one_without_a_rank(folder):
    without_rank_2().write(folder)
    (folder / DUMP.format(3)).rename(folder / "nccl_trace_rank_x")


@finds("hung-collective")
def without_one_dump_a_broadcast_proves_nothing(folder):
    job = begun().call("broadcast", ranks=[0, 1]).call("broadcast", ranks=[2, 3], state="started")
    job.write(folder, ranks=[0, 1, 2])
    (folder / DUMP.format(3)).write_bytes(b"")


@finds("hung-collective")
def a_root_is_two_broadcasts_ahead(folder):
    job = begun(3).call("broadcast", ranks=[0]).call("broadcast", ranks=[0])
    job.call("broadcast", ranks=[1, 2], state="started").write(folder)


@finds("absent-rank")
def a_gpu_is_behind_in_two_groups(folder):
    job = begun(3, groups={"1": [0, 1, 2]})
    for group in "01":
        job.call(group=group, ranks=[0, 2]).call(group=group, ranks=[1], state="started")
    job.call(ranks=[0, 2], state="started").write(folder)


@finds("collective-mismatch", size=512)
@finds("hung-collective", size=1024)
def a_receive_from_any_source_meets_a_send(folder, size):
    job = begun(2).exchange(0, ("send", 1), **OPEN).exchange(1, ("recv", 0), size=size, **OPEN)
    job.entries[1][-1]["profiling_name"] = "nccl:recvAnySource"
    job.write(folder)


@finds("absent-rank")
def the_receiver_finished_fewer_messages_than_the_sender(folder):
    job = begun(2).exchange(0, ("send", 1)).exchange(0, ("send", 1)).exchange(1, ("recv", 0))
    job.exchange(0, ("send", 1), **OPEN).write(folder)


@finds("absent-rank")
def the_senders_old_entries_are_gone(folder):
    job = begun(2).exchange(0, ("send", 1)).exchange(1, ("recv", 0))
    job.exchange(0, ("send", 1), **OPEN).write(folder, ranks=[0], keep=1)
    job.write(folder, ranks=[1])


@finds("deadlock")
def a_deadlock_without_stacks_or_timeouts(folder):
    job = begun(2).exchange(0, ("send", 1), **OPEN).exchange(1, ("send", 0), **OPEN)
    for entry in (entry for entries in job.entries for entry in entries):
        del entry["timeout_ms"]
    job.write(folder, "rank_{}.json")


@finds("deadlock", issued=1)
@finds("deadlock", issued=2)
def a_rank_in_a_circle_got_through_the_broadcast_that_others_wait_in(folder, issued):
    job = begun(4, groups={"1": [0, 2, 3]})
    for _ in range(issued):
        job.call("broadcast", group="1", ranks=[0])
    job.call("broadcast", group="1", ranks=[2, 3], **OPEN)
    job.exchange(0, ("recv", 1), **OPEN).exchange(1, ("recv", 0), **OPEN).write(folder)
