"""What ``collective-mismatch`` and ``missing-rank`` say of dumps and logs."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Problem, Run, Skip
from trace_lint.text import listing, name_ranks
from trace_lint_rules.checks.hangs import wording
from trace_lint_rules.checks.hangs.mismatches import Mismatch
from trace_lint_rules.checks.hangs.verdict import Verdict, verdict_on
from trace_lint_rules.formats import FLIGHT

_DETAIL = "`TORCH_DISTRIBUTED_DEBUG=DETAIL` stops the job at the first mismatch"
_DIVERGENT_CODE = (
    "the code diverged: look before that call for a branch, an early exit or a caught exception"
    f" that depends on the rank or its data, and make every rank take it alike. {_DETAIL}"
)
_ARGUMENTS = (
    "the arguments differ: give the tensor the same size and dtype on every rank, by padding or"
    f" casting it before the call. {_DETAIL}"
)
_SPLITS = "exchange the split sizes first, and size each output by what its sender reports"
_NO_DUMP = (
    "a rank that has died writes no dump: read that rank's log for a crash or an out-of-memory"
    " kill. If it is on another node, copy its dump here"
)


def mismatch_problems(run: Run) -> Iterator[Problem]:
    verdict = verdict_on(run)
    if len(verdict.scene.standings) < 2:
        raise Skip("fewer than two ranks")
    return (_mismatch(verdict, each) for each in verdict.mismatches)


def _mismatch(verdict: Verdict, mismatch: Mismatch) -> Problem:
    scene, launches, culprits = verdict.scene, mismatch.launches, mismatch.culprits
    where = f"collective #{mismatch.seq} of {scene.name_group(mismatch.group)}"
    if mismatch.split:
        sender, receiver, sent, expected = mismatch.split
        problem = Problem(
            f"the splits of all_to_all disagree at {where}: rank {sender} sends {sent:,} elements"
            f" to rank {receiver}, which expects {expected:,}",
            key="splits",
            hint=_SPLITS,
        )
    else:
        usual, *odd = (_called(mismatch, camp) for camp in mismatch.camps)
        problem = Problem(f"{listing(odd, limit=3)} where {usual}, at {where}")
        if len({launch.op for launch in launches.values() if launch.arguments}) > 1:
            problem.key, problem.hint = "operation", _DIVERGENT_CODE
        else:
            problem.key, problem.hint = "arguments", _ARGUMENTS
    stops = [stop for stop in verdict.waits.stops if stop.launch.group == mismatch.group]
    stops = [] if verdict.running else stops
    problem.culprits, problem.waits = culprits, wording.chain(verdict.waits, stops)
    problem.cause = _circumstances(verdict, mismatch, [r for stop in stops for r in stop.ranks])
    return wording.locate(problem, scene, culprits[0], launches[culprits[0]])


def _called(mismatch: Mismatch, camp: list[int]) -> str:
    arguments = mismatch.launches[camp[0]].arguments
    return f"{name_ranks(camp)} called {arguments.signature if arguments else 'another'}"


def _circumstances(verdict: Verdict, mismatch: Mismatch, blocked: list[int]) -> str | None:
    by_site: dict[str, list[int]] = {}
    for rank, launch in sorted(
        mismatch.launches.items(), key=lambda i: i[0] not in mismatch.culprits
    ):
        if launch.site:
            by_site.setdefault(launch.site, []).append(rank)
    said = [f"{name_ranks(ranks)} called it at {site}" for site, ranks in by_site.items()][:3]
    if len(mismatch.culprits) == len(mismatch.launches):
        said.append("no side is the majority, so either may be the wrong one")
    if blocked:
        said += filter(None, [wording.how_long(verdict.scene, blocked)])
    elif any(
        verdict.scene.standings[r].finished(mismatch.group) > mismatch.seq
        for r in mismatch.launches
    ):
        said.append("the job went on, so its results may be wrong")
    return wording.sentences(*said) if said else None


def missing_dumps(run: Run, expected: frozenset[int]) -> Iterator[Problem]:
    files = [file for file in run.files if FLIGHT.name in (file.kind, file.likely_kind)]
    present = {file.rank for file in files}
    if files and None not in present and (absent := expected - present):
        yield Problem(
            f"no dump for {name_ranks(absent)}, of {len(expected):,} in all",
            files[0],
            key="flight",
            count=len(absent),
            hint=_NO_DUMP,
            caused_by=("duplicate-rank",),
        )
