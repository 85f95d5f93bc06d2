"""Rules about the set of ranks, and whether they share a window."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from trace_lint import Problem, Process, Run, Severity, Skip, Stage, Summary, rule
from trace_lint.text import as_ranges, duration, name_ranks
from trace_lint_rules import hints
from trace_lint_rules.common.inputs import ranked_traces, without_merged
from trace_lint_rules.common.kinds import FLIGHT, NOUNS
from trace_lint_rules.cross_rank.hangs.dump_evidence import (
    copied_dumps,
    expected_dumps,
    missing_dumps,
    not_needed,
    stale_dumps,
    unnamed_dump,
)
from trace_lint_rules.cross_rank.hangs.dumps import recording
from trace_lint_rules.cross_rank.hangs.verdict import USES
from trace_lint_rules.cross_rank.shifted_steps import shifted_steps

#: With no more than this share of the ranks present, the others were left out on purpose.
_SAMPLED_SHARE = 0.25
#: The stages that a tool makes from the recorded ones.
_DERIVED = {"linked", "chakra"}
#: The clocks of a job's hosts rarely differ by this many nanoseconds.
_FAR_APART = 60 * 10**9
_ONE_LAUNCH = "record again into an empty folder, and give each launch a folder of its own"


@rule(
    group="ranks",
    severity=Severity.WARNING,
    hint=(
        "copy the other ranks' files here or, if you profile some ranks on purpose, list them in "
        "the `expected-ranks` setting. A rank that hung or was killed writes no trace"
    ),
    uses=USES,
)
def missing_rank(run: Run) -> Iterator[Problem]:
    """A rank of the job has no file. If a quarter or fewer have one, this is a note.

    ## Why it matters
    Comparisons across ranks can miss the straggler, and neither a replay nor ASTRA-sim can run.
    Among gloo's dumps up to torch 2.14 it is an error, since the absent dump may be the only sign
    that a rank died. A dump that an earlier launch left is set aside.

    ## When it is harmless
    You profile some ranks on purpose, or named single files.

    ## Fix
    Collect the files from every node, or set `expected-ranks`.
    """
    yield from stale_dumps(run)
    expected = _expected_ranks(run)
    yield from missing_dumps(run, expected)
    for absent, stages in _stages_by_absent_ranks(run, expected).items():
        files = run.stage(stages[0])
        sampled = len(expected - absent) <= _SAMPLED_SHARE * len(expected)
        on_purpose = run.expected_ranks is None and (sampled or all(f.named for f in files))
        what, hint = " or ".join(NOUNS[stage] for stage in stages), not_needed(run, absent, "trace")
        if stages == run.stages and len(stages) > 1:
            what = "file"
        elif stages != run.stages and set(stages) <= _DERIVED:
            hint = "link and convert every rank, and read the errors of those that fail"
        problem = Problem(
            f"no {what} for {name_ranks(absent)}, of {len(expected):,} in all",
            files[0],
            key=",".join(stages),
            count=len(absent),
            severity=Severity.NOTE if on_purpose else None,
            hint=hint,
            caused_by=("duplicate-rank", "merged-trace", "aborted-run"),
            ranks=sorted(absent),
        )
        yield _with_other_launch(problem, run, absent)


def _with_other_launch(problem: Problem, run: Run, absent: frozenset[int]) -> Problem:
    """Add the cause if an absent rank's file is in the folder, but from another launch."""
    traces = run.stage("kineto")
    beside = (file for files in run.folders.values() for file in files if file.stage == "kineto")
    for other in beside if traces else ():
        same_job = other.world_size == run.world_size and _steps(other) == _steps(traces[0])
        if other.rank in absent and same_job and (lag := _lag(other, traces[0])):
            problem.cause = (
                f"{other.name} is rank {other.rank}'s, but was recorded {_later(lag)}: it is from"
                " another launch"
            )
            problem.hint = _ONE_LAUNCH
            break
    return problem


def _steps(file: Summary) -> frozenset[int]:
    return frozenset(step.number for step in file.steps)


def _lag(file: Summary, other: Summary) -> int:
    """By how long a file's window follows another's, or precedes it; 0 if they overlap."""
    if file.start is None or file.end is None or other.start is None or other.end is None:
        return 0
    shift = file.base_time - other.base_time
    return max(0, shift + file.start - other.end) + min(0, shift + file.end - other.start)


def _later(lag: int) -> str:
    return f"{duration(abs(lag))} {'later' if lag > 0 else 'earlier'}"


def _expected_ranks(run: Run) -> frozenset[int]:
    if not run.ranks:
        raise Skip("no file has a rank")
    if run.expected_ranks:
        return run.expected_ranks
    if run.expected_ranks is None and len(dumped := expected_dumps(run) or ()) > 1:
        return frozenset(dumped)
    if run.expected_ranks is None and (run.world_size or len(run.ranks) > 1):
        return frozenset(range(run.world_size or max(run.ranks) + 1))
    raise Skip("the number of ranks is not recorded")


def _stages_by_absent_ranks(
    run: Run, expected: frozenset[int]
) -> dict[frozenset[int], list[Stage]]:
    lacking = defaultdict(list)
    for stage in run.stages:
        damaged = [file for file in run.damaged if file.likely_kind == stage]
        present = {file.rank for file in run.stage(stage) + damaged}
        # A file of unknown rank may be the one that seems to be missing.
        if (absent := expected - present) and None not in present:
            lacking[absent].append(stage)
    return lacking


@rule(
    group="ranks",
    severity=Severity.WARNING,
    hint=(
        "call `init_process_group()` before the profiler starts; for these files, "
        f"{hints.REPAIR} writes the rank if you add `--rank FILE=N` or `--ranks-from-names`"
    ),
    fix=("repair", "give-ranks"),
    keys=("", "dump", "outside", "unnamed"),
)
def unknown_rank(run: Run) -> Iterator[Problem]:
    """A file of a distributed job does not say which rank it is from, or names an impossible one.

    ## Why it matters
    HTA takes every such file for rank 0, and keeps only one of them. A flight-recorder dump without
    a rank cannot be searched for a hang, which is an error.

    ## When it is harmless
    A lone trace of a single process needs no rank, and is not reported.

    ## Fix
    Initialise the process group before the profiler. `trace-lint repair` writes the rank when the
    collectives show it, or you give it. End a dump's name with its rank.
    """
    for process in run.processes:
        file = process.kineto
        if file is None:
            if process.rank is None and (dump := process.by_kind.get(FLIGHT)):
                yield from unnamed_dump(dump)
            elif process.rank is None and len(run.processes) > 1:
                hint = "put the rank in each file's name, as in rank-0.json or chakra.0.et"
                message = "nothing tells this file's rank"
                yield Problem(message, process.files[0], key="unnamed", hint=hint)
        elif file.stated_rank is None:
            if run.is_distributed and file.has_work and not file.is_cut:
                yield _unstated_rank(process, file)
        elif file.world_size and file.stated_rank >= file.world_size:
            message = f"the trace claims rank {file.stated_rank} in a world of {file.world_size:,}"
            yield Problem(message, file, key="outside", hint="use the header that torch wrote")


def _unstated_rank(process: Process, file: Summary) -> Problem:
    problem = Problem("the trace has no distributedInfo.rank", file)
    if process.rank_source:
        problem.message += f"; going by its {process.rank_source}, it is rank {process.rank}"
    else:
        problem.hint = (
            "call `init_process_group()` before the profiler starts; for these files,"
            f" {hints.REPAIR} writes the rank if you add `--rank FILE=N` for each"
        )
    if process.rank_source == "collectives":
        problem.repairable, problem.fix = True, ("repair",)
        problem.hint = (
            f"{hints.REPAIR} writes it; next time, call `init_process_group()` before the"
            " profiler starts"
        )
    return problem


@rule(
    group="ranks",
    severity=Severity.ERROR,
    hint="keep one file for each rank in a folder: move copies, and files of other jobs, elsewhere",
    uses=(recording,),
    keys=("", "dump"),
)
def duplicate_rank(run: Run) -> Iterator[Problem]:
    """Two files claim one rank and stage in one window.

    ## Why it matters
    HTA keeps whichever the file system lists last, and never opens the other.

    ## When it is harmless
    One is a copy, and no tool is given the folder. Several profiling cycles are several runs,
    and not reported. Of a rank's flight-recorder dumps the newest counts, and the rest are a note.

    ## Fix
    Keep one job in each folder, and move copies such as `*_with_counters.json` away.
    """
    yield from copied_dumps(run)
    claims: dict[tuple[int, str], list[Summary]] = defaultdict(list)
    for process in run.processes:
        for file in (file for file in process.files if file.kind != FLIGHT):
            if process.rank is not None and file not in claims[process.rank, file.kind]:
                claims[process.rank, file.kind].append(file)
    for (rank, _), (first, *others) in claims.items():
        if not others:
            continue
        if (first.pid, first.records) == (others[0].pid, others[0].records):
            cause = "one seems to be a copy of the other"
        else:
            cause = "they come from different processes or were edited"
        message = f"{first.name} and {others[0].name} both claim rank {rank}"
        yield Problem(message, first, count=len(others), related=others, cause=cause)


@rule(
    group="ranks",
    severity=Severity.WARNING,
    hint=(
        "give every rank the same `schedule=`, start the profiler at the same iteration, and "
        "keep one profiling cycle in each folder"
    ),
    keys=("", "sequence", "time"),
)
def step_mismatch(run: Run) -> Iterator[Problem | Skip]:
    """The ranks recorded different steps, or the same ones at very different times.

    ## Why it matters
    Comparing them compares different work. HTA trims steps by the whole folder, which can leave
    a rank with no events at all.

    ## When it is harmless
    You analyse each rank alone.

    ## Fix
    Use one schedule on every rank. If a rank's cycle ended early, enlarge Kineto's buffer.
    """
    by_steps: dict[frozenset[int], list[Summary]] = defaultdict(list)
    for file in ranked_traces(run):
        by_steps[_steps(file)].append(file)
    if not any(by_steps):
        raise Skip("no step markers")
    yield from without_merged(run)
    # The commonest steps come first, but traces without steps never count as the usual ones.
    usual, *others = sorted(by_steps, key=lambda steps: (not steps, -len(by_steps[steps])))
    for steps in others:
        yield _other_steps(by_steps[steps], by_steps[usual])
    if usual:
        yield from _at_other_times(by_steps[usual])
        yield from shifted_steps(run, by_steps[usual])


def _other_steps(files: list[Summary], others: list[Summary]) -> Problem:
    steps, usual = _steps(files[0]), _steps(others[0])
    problem = Problem(
        f"steps {as_ranges(usual)} on {name_ranks(f.rank for f in others)}, but "
        f"{as_ranges(steps) or 'none'} on {name_ranks(f.rank for f in files)}",
        files[0],
        count=len(files),
        caused_by=() if steps else ("missing-profiler-steps",),
        about=[f"rank {file.rank}" for file in files],
    )
    short, long = sorted((files, others), key=lambda group: len(_steps(group[0])))
    if short[0].device_events and _ends_early(_steps(short[0]), _steps(long[0])):
        problem.related = short[:1] if short is others else []
        problem.cause = (
            f"the cycle ended early on {name_ranks(file.rank for file in short)}: in torch 2.13,"
            " a full device buffer ends it at the next `step()`; otherwise the schedules differ"
        )
        problem.hint = f"{hints.BUFFER}; and give every rank the same `schedule=`"
        problem.caused_by = ("lost-gpu-records",)
    return problem


def _ends_early(steps: frozenset[int], whole: frozenset[int]) -> bool:
    return bool(steps) and steps < whole and max(steps) < min(whole - steps)


def _at_other_times(files: list[Summary]) -> Iterator[Problem]:
    """Ranks that recorded the same steps at another time, in another launch or by another clock.

    Launches on one host are already separate runs, so these ranks are on different hosts.
    """
    middle = sorted(files, key=lambda file: file.base_time + (file.start or 0))[len(files) // 2]
    if apart := [file for file in files if abs(_lag(file, middle)) > _FAR_APART]:
        yield Problem(
            f"{name_ranks(file.rank for file in apart)} recorded the same steps as rank"
            f" {middle.rank}, but {_later(_lag(apart[0], middle))}",
            apart[0],
            key="time",
            count=len(apart),
            related=[middle],
            about=[f"rank {file.rank}" for file in apart],
            cause="the files are from two launches, or a host's clock is wrong",
            hint=f"{_ONE_LAUNCH}; if this was one launch, synchronise the hosts' clocks",
        )
