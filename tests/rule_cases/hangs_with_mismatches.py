"""Calls that disagree in flight-recorder dumps, and dumps that lie beside traces."""

from rule_cases import finds, passes
from rule_cases.hangs import DUMP, begun
from trace_lint.testing import Collective, FlightJob, Job

OPEN = {"state": "scheduled"}


@finds("collective-mismatch", sizes=[1, 1, 2, 2, 3])
@finds("collective-mismatch", sizes=[2, 1, 1, 3, 4, 5])
@finds("collective-mismatch", sizes=[1, 2, 2], name="rank_{}.json")
def each_size_is_called_on_a_line_of_its_own(folder, sizes, name=DUMP):
    job = begun(len(sizes))
    for rank, size in enumerate(sizes):
        job.call(ranks=[rank], size=size, line=20 + size, **OPEN)
    job.write(folder, name)


@finds("collective-mismatch", later=0, name="rank_{}.json")
@finds("collective-mismatch", later=1, name=DUMP)
def rank_1_differs_in_a_finished_call(folder, later, name):
    """Only the first of several differences is told."""
    job = begun(3).call()
    for size in range(5, 6 + later):
        job.call(ranks=[0, 2]).call(ranks=[1], size=size)
    job.write(folder, name)


@finds("collective-mismatch")
@finds("absent-rank")
def two_groups_disagree_and_a_third_lacks_a_rank(folder):
    job = begun(8, groups={"1": [0, 1], "2": [2, 3], "3": [4, 5], "4": [6, 7]}).call(group="1")
    job.call(group="2", ranks=[2], **OPEN).call("barrier", group="2", ranks=[3], **OPEN)
    job.call(group="3", ranks=[4], **OPEN)
    job.call(group="4", ranks=[6], **OPEN).call(group="4", ranks=[7], size=3, **OPEN).write(folder)


@passes("absent-rank", differs_in=2)
@passes("absent-rank", differs_in=3)
@finds("absent-rank", differs_in=4)
def rank_2_misses_call_3(folder, differs_in):
    """An absence at or after a mismatch is put down to it."""
    job = begun(3)
    for number in (2, 3, 4):
        state = "completed" if number == 2 else "scheduled"
        job.call(ranks=[0, 2] if number == 2 else [0], state=state)
        job.call(ranks=[1], size=7 if number == differs_in else 1024, state=state)
    job.write(folder)


@passes("absent-rank")
@passes("hung-collective")
@finds("collective-mismatch")
def the_odd_rank_stays_behind_and_is_waited_for_elsewhere(folder):
    job = begun(groups={"1": [0, 2]}).call(ranks=[0, 1, 3]).call(ranks=[2], size=9, state="started")
    job.call(group="1", ranks=[0], state="started").write(folder)


@passes("deadlock")
def a_circle_after_a_mismatch(folder):
    job = begun(2, groups={"1": [0, 1]}).call(ranks=[0]).call(ranks=[1], size=9)
    job.call(ranks=[0], **OPEN).call(group="1", ranks=[1], **OPEN).write(folder)


@finds("collective-mismatch", waited=1)
def a_running_job_has_a_mismatch_but_no_waits(folder, waited):
    job = begun(3).call(ranks=[0, 1], state="started", waited=waited)
    job.call(ranks=[2], size=9, state="started", waited=waited).write(folder)


@finds("collective-mismatch", changes={(2, 0): -1})
@finds("collective-mismatch", changes={(0, 2): -1, (1, 2): -1})
@finds("collective-mismatch", changes={(1, 1): 1, (0, 2): 1})
@passes("collective-mismatch", changes={(2, 0): -1}, backend="gloo")
@passes("collective-mismatch", changes={(2, 0): -1}, tensors=2)
def members_expect_other_splits(folder, changes, backend="nccl", tensors=3):
    """`changes` is by the places of the receiver and the sender in a group of ranks 1, 2 and 4."""
    members = [1, 2, 4]
    job = begun(5, backend=backend, groups={"1": members}).call("all_to_all", group="1", **OPEN)
    for own, rank in enumerate(members):
        expected = [10 * peer + own + 5 + changes.get((own, peer), 0) for peer in range(tensors)]
        job.entries[rank][-1]["input_sizes"] = [[10 * own + peer + 5] for peer in range(tensors)]
        job.entries[rank][-1]["output_sizes"] = [[size] for size in expected]
    job.write(folder)


@finds("collective-mismatch", peers=[0], size=2048)
@finds("collective-mismatch", peers=[0, 1], size=2048)
@passes("collective-mismatch", peers=[0, 0], size=2048)
@passes("collective-mismatch", peers=[0], size=1024)
@passes("collective-mismatch", peers=[0], size=2048, state="started")
def rank_2_sends_1024_elements_to(folder, peers, size, state="scheduled"):
    job = begun(3).exchange(2, *(("send", peer) for peer in peers), state=state)
    job.exchange(0, ("recv", 2), size=size, **OPEN).write(folder, "rank_{}.json")


@finds("collective-mismatch", dumped=9)
@finds("collective-mismatch", dumped=1024)
@finds("collective-mismatch", dumped=None)
def dumps_come_before_traces_that_differ(folder, dumped):
    calls = [Collective("all_reduce", size, ranks=[rank]) for rank, size in enumerate([5, 5, 6])]
    Job(3, 1, calls).write(folder, "kineto")
    job = begun(3).call(ranks=[0, 2]).call(ranks=[1], size=dumped) if dumped else FlightJob(3)
    job.write(folder / "flight")


@finds("stalled-collective", shows="nothing")
@finds("stalled-collective", shows="a hang")
@finds("stalled-collective", shows="a mismatch")
@finds("stalled-collective", shows="a deadlock")
def beside_a_stall_the_dumps(folder, shows):
    traced, dumped = Job(steps=1), begun(2)
    traced.events("AllReduce", rank=0)[0]["dur"] = 590e6
    if shows == "a hang":
        dumped.call(**OPEN)
    elif shows == "a mismatch":
        dumped.call(ranks=[0], **OPEN).call("barrier", ranks=[1], **OPEN)
    elif shows == "a deadlock":
        dumped.exchange(0, ("recv", 1), **OPEN).exchange(1, ("recv", 0), **OPEN)
    dumped.write(traced.write(folder, "kineto") / "flight")


@finds("collective-mismatch")
def a_mismatch_in_one_group_does_not_hide_uneven_splits_in_the_next(folder):
    job = begun(4, groups={"1": [0, 1], "2": [2, 3]}).call("all_to_all", group="2", **OPEN)
    job.call(group="1", ranks=[0], **OPEN).call(group="1", ranks=[1], size=3, **OPEN)
    for rank in (2, 3):
        job.entries[rank][-1].update(input_sizes=[[4], [4]], output_sizes=[[4], [rank + 1]])
    job.write(folder)
