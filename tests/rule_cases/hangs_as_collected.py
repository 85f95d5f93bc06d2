"""Flight-recorder dumps as people collect them: renamed, copied, stale, and beside stacks."""

import shutil

from rule_cases import finds, passes
from rule_cases.hangs import DUMP, begun, without_rank_2, write_log
from rule_cases.hangs_by_writer import delayed
from rule_cases.hangs_waits import OPEN

DAY = 86_400
STACKS = """\
=== Rank {rank}: http://node:4707{rank}/handler/dump_traceback? ===
Thread 0x00007f5124b526c0 (most recent call first):
  File "/app/train.py", line 18 in watch

Thread 0x00007f5155a59b80 (most recent call first):
  File "/venv/lib/python3.12/site-packages/torch/_tensor.py", line 623 in backward
  File "/app/train.py", line {line} in {function}
  File "/app/train.py", line 99 in <module>

"""


def write_stacks(folder, time="20260101_120000", function="next_batch"):
    places = [(20, "step"), (20, "step"), (7, function), (20, "step")]
    parts = (STACKS.format(rank=r, line=n, function=name) for r, (n, name) in enumerate(places))
    folder.mkdir(exist_ok=True)
    (folder / f"stacks_{time}.txt").write_text("".join(parts))


@finds("absent-rank", name="rank_{rank}_gpu{other}")
@finds("absent-rank", name="rank_48213_{rank}")
@finds("absent-rank", name="local_rank_{local}_global_rank_{rank}_1767225600")
@finds("absent-rank", name="gpu-{host}/.cache/torch/comm_lib_trace_rank_{rank}")
def names_hold_further_numbers(folder, name):
    for rank in range(4):
        numbers = {"other": 3 - rank, "local": rank % 2, "host": "aabb"[rank]}
        path = folder / name.format(rank=rank, **numbers)
        without_rank_2().write(path.parent, path.name, ranks=[rank])


@finds("absent-rank", name="rank_{}", copy="rank_0 (1)")
@finds("duplicate-rank", name="rank_{}", copy="rank_0 (1)")
@finds("duplicate-rank", name="_dump_{}", copy="_dump_0 (1)")
@finds("duplicate-rank", name="_dump_{}", copy="_dump_0 copy 2")
@passes("hung-collective", name="rank_{}", copy="rank_0 (1)")
def a_dump_was_downloaded_twice(folder, name, copy):
    shutil.copy(without_rank_2().write(folder, name) / name.format(0), folder / copy)


@finds("duplicate-rank")
@finds("absent-rank")
def the_second_download_is_the_newer(folder):
    without_rank_2().write(folder, "rank_{}")
    (folder / "rank_0").rename(folder / "rank_0 (1)")
    delayed(begun(), 0, -DAY).write(folder, "rank_{}", ranks=[0])


@finds("absent-rank", calls=5, age=DAY)
@finds("missing-rank", calls=5, age=DAY)
@finds("absent-rank", calls=5, age=60)
@finds("absent-rank", calls=1, age=DAY, state="scheduled")
@finds("hung-collective", calls=1, age=3600, state="scheduled")
@finds("missing-rank", calls=1, age=3600, state="scheduled")
def rank_2_has_only_the_dump_of_an_earlier_launch(folder, calls, age, state="completed"):
    """One that fits the others and is only hours older may have a wrong clock, so is not blamed."""
    earlier = begun()
    for _ in range(calls):
        earlier.call(state=state)
    delayed(earlier, 2, -age).write(without_rank_2().write(folder), ranks=[2])


@finds("absent-rank")
@finds("missing-rank")
def a_larger_job_left_its_higher_ranks(folder):
    earlier = begun(6).call(**OPEN)
    delayed(delayed(earlier, 4, -3600), 5, -3600).write(folder)
    without_rank_2().write(folder)


@passes("missing-rank")
def the_clock_of_a_rank_is_a_day_behind(folder):
    delayed(begun().call(), 2, -DAY).write(folder)


@finds("unreadable-file")
@passes("absent-rank")
def a_dump_has_no_bytes(folder):
    (without_rank_2().write(folder, "rank_{}") / "rank_2").write_bytes(b"")


@finds("absent-rank", beside="dumps")
@finds("absent-rank", beside="log")
@finds("inconclusive-dumps", beside="nothing")
def the_debug_server_wrote_stacks(folder, beside):
    write_stacks(folder / "debug", "20260101_115900", "earlier")
    write_stacks(folder / "debug")
    if beside == "dumps":
        without_rank_2().write(folder / "dumps", DUMP)
    if beside == "log":
        write_log(folder, without_rank_2().log())


@finds("absent-rank")
def two_culprits_were_last_seen_at_different_calls(folder):
    job = begun(groups={"1": [0, 1]}).call("all_gather", group="1", line=15)
    job.call(ranks=[0, 2], **OPEN).write(folder)
