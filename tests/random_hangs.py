"""Seeded random jobs with one known fault or none, and the dumps that each writer leaves of them.

`a_plan` gives each rank's program. `play` runs it in ticks, and `write` records the outcome with
`FlightJob`. The integration tests run the same plans under real torch.
"""

import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from trace_lint.testing import FlightJob

#: The arguments of `FlightJob`, by the name that the tests use.
WRITERS = {
    "nccl": {"backend": "nccl"},
    "nccl2": {"backend": "nccl2", "writer": "hook"},
    "gloo": {"backend": "gloo"},
    "gloo-hook": {"backend": "gloo", "writer": "hook"},
    "torchcomms": {"backend": "nccl", "writer": "torchcomms"},
}
FAULTS = (None, "stall", "kill", "late", "size", "network")
SECOND, TICK = 10**9, 3 * 10**6
EPOCH = 1_760_000_000 * SECOND
#: In seconds: the default group's timeout, and how long a late rank pauses.
TIMEOUT, PAUSE = 600, 700


class Op(NamedTuple):
    name: str
    group: str
    size: int = 8
    #: The global rank at the other end of a send or receive.
    peer: int | None = None


@dataclass
class Plan:
    groups: dict[str, list[int]]
    #: For each rank its steps. A step's calls are issued together, and then awaited in order.
    programs: list[list[list[Op]]]
    fault: str | None
    culprit: int
    #: The culprit's step at which the fault strikes.
    step: int


def _collectives(pick, groups):
    name = pick.choice(["all_reduce"] * 3 + ["all_gather", "barrier", "broadcast"])
    together = pick.choice([1, 1, 3]) if name == "all_reduce" else 1
    for group, members in groups.items():
        for _ in range(pick.choice([1, 1, 2, 9])):
            step = [Op(name, group, 8 * pick.randint(1, 4)) for _ in range(together)]
            yield from ((rank, step) for rank in members)


def _rings(pick, groups):
    order = pick.choice([1, -1])
    for group, members in groups.items():
        for place, rank in enumerate(members):
            after, before = members[(place + 1) % len(members)], members[place - 1]
            yield rank, [Op("send", group, peer=after), Op("recv", group, peer=before)][::order]


def _pipelines(pick, groups):
    microbatches, in_default_group = pick.randint(1, 3), pick.random() < 0.5
    for group, members in groups.items():
        used = "0" if in_default_group else group
        for stages in [members] * microbatches + [members[::-1]] * microbatches:
            for sender, receiver in pairwise(stages):
                yield sender, [Op("send", used, peer=receiver)]
                yield receiver, [Op("recv", used, peer=sender)]


def a_plan(pick, fault, *, largest=4):
    """A mesh with one to four kinds of traffic. A fault strikes after the first round."""
    rows, columns = pick.randint(1, largest), pick.randint(2, largest)
    world = list(range(rows * columns))
    cuts = [[world], [world[start : start + columns] for start in world[::columns]]]
    cuts.append([world[start::columns] for start in range(columns)])
    names = iter(range(len(world) * 2))
    dimensions = [
        {str(next(names)): ranks for ranks in cut} for cut in cuts[: 3 if rows > 1 else 1]
    ]
    one_round = [[] for _ in world]
    for _ in range(pick.randint(1, 4)):
        traffic = pick.choice([_collectives, _collectives, _rings, _pipelines])
        for rank, step in traffic(pick, pick.choice(dimensions)):
            one_round[rank].append(step)
    culprit, before = pick.choice(world), pick.randint(1, 5)
    programs = [steps * (before + 3) for steps in one_round]
    steps = one_round[culprit]
    if fault in ("size", "network"):
        chosen = [n for n, step in enumerate(steps) if step[0].name in ("all_reduce", "all_gather")]
        fault = fault if chosen else "stall"
    position = pick.choice(chosen if fault in ("size", "network") else range(len(steps)))
    step = before * len(steps) + position
    if fault == "size":
        first, *others = programs[culprit][step]
        programs[culprit][step] = [first._replace(size=first.size + 1), *others]
    groups = {name: ranks for dimension in dimensions for name, ranks in dimension.items()}
    return Plan(groups, programs, fault, culprit, step)


@dataclass(eq=False)
class Call:
    op: Op
    #: What all who take part in it have in common.
    key: tuple
    created: int
    ended: int | None = None


@dataclass
class Played:
    plan: Plan
    #: By rank, the steps that its host issued, and how many of them ended.
    issued: list[list[list[Call]]]
    done: list[int]
    timeouts: dict[str, int]
    now: int = EPOCH
    #: The ranks that timed out while the late rank paused.
    failed: set[int] = field(default_factory=set)

    @property
    def blocked(self):
        return [rank for rank, steps in enumerate(self.issued) if len(steps) > self.done[rank]]


def play(plan, *, ahead=1, subgroup_timeout=TIMEOUT):
    """``ahead``: how many steps a host issues before it waits for the first."""
    ranks = range(len(plan.programs))
    timeouts = dict.fromkeys(plan.groups, subgroup_timeout) | {"0": TIMEOUT}
    played, counts = Played(plan, [[] for _ in ranks], [0] * len(ranks), timeouts), Counter()
    _run(played, counts, ahead, pauses=plan.fault in ("stall", "kill", "late"))
    if plan.fault == "late":
        for rank in played.blocked:
            calls = (call for step in played.issued[rank] for call in step if not call.ended)
            if any(timeouts[call.op.group] < PAUSE for call in calls):
                played.failed.add(rank)
        played.now += PAUSE * SECOND
        _run(played, counts, ahead, pauses=False)
    return played


def _run(played, counts, ahead, pauses):
    plan, moved = played.plan, True
    while moved:
        played.now, moved, entered = played.now + TICK, False, {}
        for rank, program in enumerate(plan.programs):
            steps, done = played.issued[rank], played.done[rank]
            if rank in played.failed:
                continue
            last = plan.step if pauses and rank == plan.culprit else len(program)
            for step in program[len(steps) : min(done + ahead, last)]:
                steps.append([Call(op, _key(op, rank, counts), played.now) for op in step])
                moved = True
            for call in steps[done] if done < len(steps) else ():
                if not call.ended and not _is_broken(plan, rank, done, call):
                    entered.setdefault(call.key, []).append(call)
        for calls in entered.values():
            op = calls[0].op
            if len(calls) == (len(plan.groups[op.group]) if op.peer is None else 2):
                moved = True
                for call in calls:
                    call.ended = played.now + TICK // 2
        for rank in played.blocked:
            played.done[rank] += all(call.ended for call in played.issued[rank][played.done[rank]])


def _is_broken(plan, rank, step, call):
    return plan.fault in ("size", "network") and (rank, step) == (plan.culprit, plan.step)


def _key(op, rank, counts):
    ends = {"send": (rank, op.peer), "recv": (op.peer, rank)}.get(op.name)
    counts[rank, op.group, ends] += 1
    return op.group, ends, counts[rank, op.group, ends]


def record(played, writer, *, until=None, timing=False, after_error=(), clocks=None):
    """``until``: by rank, when it is dumped. ``after_error``: the ranks whose call has raised."""
    groups = played.plan.groups
    job = FlightJob(len(groups["0"]), groups=groups, **WRITERS[writer])
    for rank, steps in enumerate(played.issued):
        moment, is_first = until[rank] if until else played.now + TIMEOUT * SECOND, True
        for step in (step for step in steps if step[0].created <= moment):
            ended = [bool(call.ended and call.ended <= moment) for call in step]
            has_raised = writer == "gloo" and rank in after_error
            waiting = "started" if timing and is_first else "scheduled"
            states = ["completed" if is_over or has_raised else waiting for is_over in ended]
            is_first &= all(ended)
            start = len(job.entries[rank])
            _add_step(job, rank, [call.op for call in step], states, writer)
            for entry in job.entries[rank][start:]:
                clock = clocks[rank] if clocks else 0
                entry["time_created_ns"] = step[0].created + clock
                entry["timeout_ms"] = played.timeouts[step[0].op.group] * 1000
                if entry["time_discovered_completed_ns"]:
                    entry["time_discovered_completed_ns"] = step[0].created + TICK + clock
                if entry["state"] == "started":
                    entry["time_discovered_started_ns"] = moment + clock
    return job


def _add_step(job, rank, ops, states, writer):
    group = ops[0].group
    waiting = next((state for state in states if state != "completed"), "completed")
    if ops[0].peer is None:
        for op, state in zip(ops, states, strict=True):
            job.call(op.name, group=group, ranks=[rank], size=op.size, state=state)
    elif writer == "gloo-hook":
        # gloo marks a message as finished only when the host's wait for it returns.
        for place, op in enumerate(ops):
            state = "completed" if set(states[: place + 1]) == {"completed"} else waiting
            job.exchange(rank, (op.name, op.peer), group=group, size=op.size, state=state)
    else:
        transfers = [(op.name, op.peer) for op in ops]
        job.exchange(rank, *transfers, group=group, size=ops[0].size, state=waiting)


class Truth(NamedTuple):
    writer: str
    #: None for a job that finished, and ``running`` for one that was dumped on its way.
    fault: str | None
    culprits: set[int]
    played: Played
    #: Whether every rank but a dead one left a dump, with every entry since the job began.
    is_complete: bool
    has_timing: bool


def outcome(truth, report):
    rules = {finding.rule for finding in report.findings}
    blamed = {rank for finding in report.findings for rank in finding.culprits or ()}
    if "empty-trace" in rules:
        return "nothing recorded"
    if truth.fault in (None, "running"):
        return "passed" if report.passed else "false alarm"
    if report.passed:
        return "cannot tell" if rules & {"inconclusive-dumps", "missing-rank"} else "missed"
    if blamed - truth.culprits:
        return "innocent blamed"
    return "found" if blamed == truth.culprits else "found without blame"


def acceptable(truth):
    """The outcomes that are right, given what the writer records."""
    nothing = {"nothing recorded"} if truth.writer == "gloo" else set()
    if truth.fault is None or (truth.fault == "running" and truth.has_timing and truth.is_complete):
        return {"passed"} | nothing
    if truth.fault == "running":  # Without times, a moment of a running job can look like a hang.
        return {"passed", "false alarm"} | nothing
    # Up to torch 2.14 gloo hides messages and failures. A short buffer hides nccl2's batches.
    if truth.writer == "gloo" or (truth.writer == "nccl2" and not truth.is_complete):
        return {"found", "found without blame", "cannot tell"} | nothing
    # torchcomms names no peers, and two sizes in a pair are a tie.
    if truth.is_complete and truth.writer != "torchcomms" and truth.fault in ("stall", "kill"):
        return {"found"}
    return {"found", "found without blame"}


def write(seed, folder):
    """Write the dumps of one random job, and say what happened to it."""
    pick = random.Random(seed)
    writer, fault = pick.choice(list(WRITERS)), pick.choice(FAULTS)
    plan = a_plan(pick, fault)
    ahead = 1 if writer.startswith("gloo") else pick.choice([1, 2, 6])
    played = play(plan, ahead=ahead, subgroup_timeout=pick.choice([TIMEOUT, 1800]))
    fault = plan.fault if played.blocked else None
    ranks = list(plan.groups["0"])
    # torch's own NCCL backend has every living rank dump. With the others, those that fail do.
    if fault and writer != "nccl" and pick.random() < 0.5:
        ranks = played.blocked
    ranks = [rank for rank in ranks if (fault, rank) != ("kill", plan.culprit)]
    skew = pick.choice([0, 0, 0, 2, 3600, -3600])
    clocks = [skew * SECOND * (rank % 4 == 1) + pick.randrange(10**6) for rank in plan.groups["0"]]
    # A call that all entered, and that gloo gave up on everywhere, is recorded as a finished one.
    after_error = played.failed or (played.blocked if pick.random() < 0.5 else ())
    until = None
    if plan.fault is None and pick.random() < 0.5:
        # Ranks are dumped in turn, over the second half of the run.
        fault, length = "running", played.now - EPOCH
        turns = pick.sample(ranks, len(ranks))
        until = [EPOCH + length // 2 + length * turn // (2 * len(ranks)) for turn in turns]
    timing = writer == "nccl" and pick.random() < 0.5
    job = record(
        played,
        writer,
        until=until,
        timing=timing,
        after_error=after_error,
        clocks=clocks,
    )
    name = pick.choice(["comm_lib_trace_rank_{}", "rank_{}.json"])
    keep = pick.choice([2, 5, 16, 64, 2000])
    job.write(folder, name, ranks=ranks, keep=keep)
    culprits = {plan.culprit} if fault not in (None, "running", "network") else set()
    has_all = len(ranks) + (fault == "kill") == len(job.entries)
    is_complete = has_all and max(map(len, job.entries)) <= keep
    return Truth(writer, fault, culprits, played, is_complete, timing)
