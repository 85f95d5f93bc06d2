"""The rule that compares the collectives of a group's members."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from trace_lint import Problem, Run, Severity, Skip, Summary, rule
from trace_lint.text import name_ranks
from trace_lint_rules.checks.matching import (
    Member,
    first_difference,
    is_graph,
    members_by_group,
    record_in,
    witnesses,
)

#: What makes recorded ranks differ although the job was sound, and what does so for graphs.
RECORDING_FAULTS = ("aborted-run", "duplicate-rank")
GRAPH_FAULTS = (*RECORDING_FAULTS, "dropped-collective", "invalid-comm-node", "empty-trace")


def comparable_files(run: Run) -> list[Summary]:
    if len(run.ranks) < 2:
        raise Skip("fewer than two ranks")
    if not (files := witnesses(run)):
        has_calls = any(file.calls or file.comm_nodes for file in run.files)
        raise Skip("no two whole files record process groups" if has_calls else "no collectives")
    return files


@rule(
    group="ranks",
    severity=Severity.ERROR,
    hint=(
        "check that these files come from one job; if so, look for a branch that depends on the"
        " rank or its data, and rerun with `TORCH_DISTRIBUTED_DEBUG=DETAIL` to stop at the first"
        " mismatch"
    ),
)
def collective_mismatch(run: Run) -> Iterator[Problem | Skip]:
    """Members of one process group differ in the count, order, type or size of their collectives.

    ## Why it matters
    A job like this hangs or corrupts data, and so does its replay. ASTRA-sim stalls.

    ## When it is harmless
    Never within one group and one window. Other groups, uneven all-to-all, the sizes of gather
    and scatter, and windows that open at different points are not reported.

    ## Fix
    Start from the first difference. `TORCH_DISTRIBUTED_DEBUG=DETAIL` makes torch compare each
    collective across ranks as it runs.
    """
    compared = False
    for group, members in members_by_group(run, comparable_files(run)):
        if members is None:
            yield Skip("the ranks share no step")
            continue
        compared = True
        if parting := _first_parting(members):
            yield _mismatch(group, parting)
    if not compared:
        raise Skip("no group has two members with a file and a step in common")


class _Parting(NamedTuple):
    """Where some members first depart from the sequence that most have."""

    at: int
    usual: list[Member]
    odd: list[Member]
    #: How many members depart, there or later.
    departing: int


def _first_parting(members: list[Member]) -> _Parting | None:
    alike: dict[object, list[Member]] = defaultdict(list)
    for member in members:
        alike[member.items].append(member)
    usual, *others = sorted(alike.values(), key=len, reverse=True)
    differences = ((first_difference(usual[0], odd[0]), odd) for odd in others)
    parted = [(at, odd) for at, odd in differences if at is not None]
    if not parted:
        return None
    at, odd = min(parted, key=lambda pair: pair[0])
    return _Parting(at, usual, odd, departing=sum(len(odd) for _, odd in parted))


def _issued(members: list[Member], at: int) -> str:
    items = members[0].items
    what = items[at] if at < len(items) else "nothing more"
    return f"{what} on {name_ranks(member.file.rank for member in members)}"


def _mismatch(group: str, parting: _Parting) -> Problem:
    at, usual, odd = parting.at, parting.usual[0], parting.odd[0]
    shown, other = (odd, usual) if at < len(odd.items) else (usual, odd)
    problem = Problem(
        f"members of group {group} part at collective {at + 1:,}:"
        f" {_issued(parting.usual, at)}, but {_issued(parting.odd, at)}",
        shown.file,
        record_in(shown.file, shown.records[at]),
        key="content",
        count=parting.departing,
        related=[other.file],
        caused_by=RECORDING_FAULTS,
    )
    if len(usual.items) != len(odd.items):
        problem.key = "count"
        problem.message += f" ({len(usual.items):,} against {len(odd.items):,} in all)"
    if is_graph(shown.file):
        problem.caused_by = GRAPH_FAULTS
        problem.hint = "convert or generate every rank's graph from the same job and window"
    return problem
