"""Rules about the set of ranks, and whether they share a window."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from trace_lint import Problem, Run, Severity, Skip, Summary, rule
from trace_lint.text import as_ranges, name_ranks
from trace_lint_rules import hints
from trace_lint_rules.checks.inputs import STAGE_NAMES, ranked_traces


@rule(
    group="ranks",
    severity=Severity.WARNING,
    hint=(
        "copy the other ranks' files here or, if you profile some ranks on purpose, list them in "
        "the `expected-ranks` setting"
    ),
)
def missing_rank(run: Run) -> Iterator[Problem]:
    """A rank of the job has no file. If a quarter or fewer have one, this is a note.

    ## Why it matters
    Comparisons across ranks can miss the straggler, and neither a replay nor ASTRA-sim can run.

    ## When it is harmless
    You profile some ranks on purpose, or named single files.

    ## Fix
    Collect the files from every node, or set `expected-ranks`.
    """
    if not run.ranks:
        raise Skip("no file has a rank")
    everyone = range(
        run.world_size or max(run.ranks) + 1 if len(run.ranks) > 1 or run.world_size else 0
    )
    expected = set(everyone if run.expected_ranks is None else run.expected_ranks)
    if not expected:
        raise Skip("the number of ranks is not recorded")
    lacking: dict[frozenset[int], list[str]] = defaultdict(list)
    for stage in run.stages:
        present = {f.rank for f in run.stage(stage)} | {
            f.rank for f in run.damaged if f.likely_kind == stage
        }
        if (absent := expected - present) and None not in present:
            lacking[frozenset(absent)].append(stage)
    for gone, stages in lacking.items():
        files = [file for file in run.files if file.kind.startswith(stages[0])]
        sampled = 4 * (len(expected) - len(gone)) <= len(expected) or all(f.named for f in files)
        what = (
            "file"
            if len(stages) == len(run.stages) > 1
            else " or ".join(STAGE_NAMES[s] for s in stages)
        )
        derived = {"linked", "chakra"} >= set(stages) and len(stages) < len(run.stages)
        yield Problem(
            f"no {what} for {name_ranks(gone)}, of {len(expected):,} in all",
            files[0],
            key=",".join(stages),
            count=len(gone),
            severity=Severity.NOTE if sampled and run.expected_ranks is None else None,
            hint=(
                "link and convert every rank, and read the errors of those that fail"
                if derived
                else None
            ),
            caused_by=("duplicate-rank",),
        )


@rule(
    group="ranks",
    severity=Severity.WARNING,
    hint=(
        "call `init_process_group()` before the profiler starts; for these files, "
        f"{hints.REPAIR} writes the rank if you add `--rank FILE=N` or `--ranks-from-names`"
    ),
)
def unknown_rank(run: Run) -> Iterator[Problem]:
    """A file of a distributed job does not say which rank it is from, or names an impossible one.

    ## Why it matters
    HTA takes every such file for rank 0, and keeps only one of them.

    ## When it is harmless
    A lone trace of a single process needs no rank, and is not reported.

    ## Fix
    Initialise the process group before the profiler. `trace-lint repair` writes the rank when the
    collectives show it, or you give it.
    """
    for process in run.processes:
        file = process.kineto
        if file and file.stated_rank is None and file.has_work and not file.is_cut:
            if len(run.processes) > 1 or (run.world_size or 1) > 1:
                guess = f"; going by its {process.rank_source}, it is rank {process.rank}" * bool(
                    process.rank_source
                )
                proven = process.rank_source == "collectives"
                hint = (
                    f"{hints.REPAIR} writes it; next time, call `init_process_group()` before the"
                    " profiler starts"
                )
                yield Problem(
                    f"the trace has no distributedInfo.rank{guess}",
                    file,
                    hint=hint if proven else None,
                    repairable=proven,
                )
        elif file and file.world_size and (file.stated_rank or 0) >= file.world_size:
            message = f"the trace claims rank {file.stated_rank} in a world of {file.world_size:,}"
            yield Problem(message, file, key="outside", hint="use the header that torch wrote")
        elif file is None and process.rank is None and len(run.processes) > 1:
            hint = "put the rank in each file's name, as in rank-0.json or chakra.0.et"
            yield Problem(
                "nothing tells this file's rank", process.files[0], key="unnamed", hint=hint
            )


@rule(
    group="ranks",
    severity=Severity.ERROR,
    hint="keep one file for each rank in a folder: move copies, and files of other jobs, elsewhere",
)
def duplicate_rank(run: Run) -> Iterator[Problem]:
    """Two files claim one rank and stage in one window.

    ## Why it matters
    HTA keeps whichever the file system lists last, and never opens the other.

    ## When it is harmless
    One is a copy, and no tool is given the folder. Several profiling cycles are several runs,
    and not reported.

    ## Fix
    Keep one job in each folder, and move copies such as `*_with_counters.json` away.
    """
    claims: dict[tuple[int, str], list[Summary]] = defaultdict(list)
    for process in run.processes:
        for file in process.files:
            if process.rank is not None and file not in claims[process.rank, file.kind]:
                claims[process.rank, file.kind].append(file)
    for (rank, _), (first, *others) in claims.items():
        if others:
            copy = (first.pid, first.records) == (others[0].pid, others[0].records)
            yield Problem(
                f"{first.name} and {others[0].name} both claim rank {rank}",
                first,
                count=len(others),
                related=others,
                cause=(
                    "one seems to be a copy of the other"
                    if copy
                    else "they come from different processes or were edited"
                ),
            )


@rule(
    group="ranks",
    severity=Severity.WARNING,
    hint=(
        "give every rank the same `schedule=`, start the profiler at the same iteration, and "
        "keep one profiling cycle in each folder"
    ),
)
def step_mismatch(run: Run) -> Iterator[Problem]:
    """The ranks recorded different steps.

    ## Why it matters
    Comparing them compares different work. HTA trims steps by the whole folder, which can leave
    a rank with no events at all.

    ## When it is harmless
    You analyse each rank alone.

    ## Fix
    Use one schedule on every rank.
    """
    by_steps: dict[frozenset[int], list[Summary]] = defaultdict(list)
    for file in ranked_traces(run):
        by_steps[frozenset(step.number for step in file.steps)].append(file)
    if not any(by_steps):
        raise Skip("no step markers")
    (usual, most), *others = sorted(by_steps.items(), key=lambda item: (not item[0], -len(item[1])))
    for steps, files in others:
        yield Problem(
            f"steps {as_ranges(usual)} on {name_ranks(f.rank for f in most)}, but "
            f"{as_ranges(steps) or 'none'} on {name_ranks(f.rank for f in files)}",
            files[0],
            count=len(files),
            caused_by=() if steps else ("missing-profiler-steps",),
        )
