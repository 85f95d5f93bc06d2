"""The rule that compares the collectives of a group's members, and the words of its findings.

In ``cross_rank``, ``agreement`` says what must be equal, ``window_alignment`` lines up traces,
``hangs.sequence_alignment`` lines up dumps and logs, and ``blame`` chooses the culprits.
"""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Problem, Run, Severity, Skip, Summary, rule
from trace_lint.text import listing, name_ranks
from trace_lint.toolkit import devices
from trace_lint_rules.common.inputs import whole_files, without_merged
from trace_lint_rules.common.kinds import FLIGHT, WATCHDOG_LOG
from trace_lint_rules.cross_rank import blame
from trace_lint_rules.cross_rank.agreement import Variant
from trace_lint_rules.cross_rank.comparable_files import (
    GRAPH_FAULTS,
    NO_SIZES,
    RECORDING_FAULTS,
    files_to_compare,
    gaps_in,
    is_graph,
)
from trace_lint_rules.cross_rank.divergence import Divergence
from trace_lint_rules.cross_rank.hangs import log_evidence, wording
from trace_lint_rules.cross_rank.hangs.dump_evidence import HANG_RULES
from trace_lint_rules.cross_rank.hangs.job_state import UNKNOWN_NUMBER, JobState
from trace_lint_rules.cross_rank.hangs.sequence_alignment import Mismatch
from trace_lint_rules.cross_rank.hangs.verdict import USES, Verdict, verdict_on
from trace_lint_rules.cross_rank.timelines import last_operator
from trace_lint_rules.cross_rank.window_alignment import TraceComparison, compare_members

#: When every rank has a size of its own, a few show it.
_VARIANTS_SHOWN = 2
_DETAIL = "`TORCH_DISTRIBUTED_DEBUG=DETAIL` stops the job at the first mismatch"
_DIVERGENT_CODE = (
    "the code diverged: look before that call for a branch, an early exit or a caught exception"
    f" that depends on the rank or its data, and make every rank take it alike. {_DETAIL}"
)
_ARGUMENTS = (
    "the arguments differ: give the tensor the same size and dtype on every rank, by padding or"
    f" casting it before the call. {_DETAIL}"
)
_UNLESS_IT_DIED = (
    "unless the rank that stops there failed, look for a branch or an early exit that depends on"
    " the rank or its data"
)
_SEE_THE_LOG = f"check the job's log too, as an exception also ends a trace; {_UNLESS_IT_DIED}"
_SPLITS = "exchange the split sizes first, and size each output by what its sender reports"


@rule(
    group="ranks",
    severity=Severity.ERROR,
    hint=(
        "check that these files come from one job; if so, look for a branch that depends on the"
        " rank or its data, and rerun with `TORCH_DISTRIBUTED_DEBUG=DETAIL` to stop at the first"
        " mismatch"
    ),
    uses=(*USES, last_operator),
    keys=("arguments", "content", "count", "message", "open-end", "operation", "splits"),
)
def collective_mismatch(run: Run) -> Iterator[Problem | Skip]:
    """Members of one process group differ in the count, order, type or size of their collectives.

    ## Why it matters
    A job like this hangs or corrupts data, and so does its replay. ASTRA-sim stalls.

    ## When it is harmless
    Never within one group and one window. Other groups, uneven all-to-all, the sizes of gather
    and scatter, and windows that open at different points are not reported. Without step markers,
    ranks are compared where their windows overlap. gloo ranks whose traces only end at different
    calls then get a warning: it is harmless if you stopped their profilers at different points.

    ## Fix
    Start from the first difference, on the ranks that the finding names first.
    `TORCH_DISTRIBUTED_DEBUG=DETAIL` makes torch compare each collective across ranks as it runs.
    """
    if told := list(log_evidence.disagreement(run)):
        yield from told
        return
    if run.of_kind(FLIGHT) or run.of_kind(WATCHDOG_LOG):
        try:
            found = list(_in_dumps(run, verdict_on(run)))
        except Skip as skip:
            if not run.stages:
                raise
            found = [skip] if run.of_kind(FLIGHT) else []
        yield from found
        if not run.stages or any(isinstance(result, Problem) for result in found):
            return
    yield from _in_traces(run)


def _in_traces(run: Run) -> Iterator[Problem | Skip]:
    files = files_to_compare(run)
    found = compare_members(run, files)
    gaps = list(dict.fromkeys(gap for file in files for gap in gaps_in(file)))
    hosts = _telling_host_ets(run, files)
    in_hosts = compare_members(run, hosts) if hosts else TraceComparison()
    covers_ranks = {host.rank for host in hosts} >= {file.rank for file in files}
    is_whole = in_hosts.compared and not in_hosts.disjoint_windows and covers_ranks
    if NO_SIZES in gaps and is_whole and not any(gap for h in hosts for gap in gaps_in(h)):
        gaps.remove(NO_SIZES)
    if found.disjoint_windows:
        gaps.append("the ranks share no step")
    yield from without_merged(run)
    yield from map(Skip, gaps)
    if not found.compared:
        raise Skip(
            gaps[0] if gaps else "no group has two members with a file and a window in common"
        )
    if divergences := found.divergences or in_hosts.divergences:
        yield from _causes(run, divergences)
    else:
        yield from map(_open_end, found.open_ends)


def _telling_host_ets(run: Run, compared: list[Summary]) -> list[Summary]:
    """For gloo, a host ET records more than a Kineto trace does, so it gets a second look."""
    hosts, on_threads = whole_files(run, "host"), devices.table().runs_on_threads
    if hosts != compared and any(host.calls.mask("backend", on_threads).any() for host in hosts):
        return hosts
    return []


def _causes(run: Run, divergences: list[Divergence]) -> Iterator[Problem]:
    """Leave out groups that only lack ranks that are stuck elsewhere, unless all groups do."""
    judge = blame.TraceBlame(run)

    def only_lacks_victims(divergence: Divergence) -> bool:
        absent = divergence.absent
        return (
            len(divergence.variants) == 2 and bool(absent) and absent == judge.victims(divergence)
        )

    causes = [divergence for divergence in divergences if not only_lacks_victims(divergence)]
    for divergence in causes or divergences:
        problem = _divergence(divergence, judge.for_divergence(divergence))
        if causes and _may_have_died(divergence):
            problem.hint = _UNLESS_IT_DIED if run.of_kind(WATCHDOG_LOG) else _SEE_THE_LOG
        if not causes:
            problem.cause = "the absent ranks wait in another call"
            problem.caused_by += ("unmatched-send-recv",)
        yield problem


def _may_have_died(divergence: Divergence) -> bool:
    """Whether the ranks that lack the call made no later one, as when an exception ends a job."""
    if divergence.shown.times or is_graph(divergence.shown.file) or len(divergence.variants) > 2:
        return False
    absent = [divergence.members[rank] for rank in divergence.absent]
    return bool(absent) and all(len(m.signatures) <= divergence.position for m in absent)


def _issued(variant: Variant) -> str:
    return f"{variant.signature or 'nothing more'} on {name_ranks(variant.ranks)}"


def _located(message: str, key: str, divergence: Divergence) -> Problem:
    return Problem(
        message,
        divergence.shown.file,
        divergence.shown.record_at(divergence.position),
        key=key,
        related=[divergence.other.file],
        caused_by=(*HANG_RULES, *RECORDING_FAULTS),
        about=[f"group {divergence.group}"],
    )


def _open_end(divergence: Divergence) -> Problem:
    """A rank that left the job looks like one that only stopped its profiler, so this warns."""
    going_on = next(variant for variant in divergence.variants if variant.signature)
    message = (
        f"the last collective of group {divergence.group} on {name_ranks(divergence.absent)} is"
        f" number {divergence.position:,}, but there follows {_issued(going_on)}"
    )
    problem = _located(message, "open-end", divergence)
    problem.severity = Severity.WARNING
    problem.caused_by += ("unmatched-send-recv",)
    problem.cause = (
        "a rank failed, skipped a call or added one, or else stopped recording sooner;"
        " without step markers these look alike"
    )
    problem.hint = (
        "record every rank with the same `schedule=`, and call `prof.step()` in each step"
    )
    return problem


def _divergence(divergence: Divergence, culprits: list[int]) -> Problem:
    # The culprits' variant is told last, after what the others did.
    blamed = set(culprits)
    first, *others = sorted(divergence.variants, key=lambda v: not blamed.isdisjoint(v.ranks))
    step = "" if divergence.step is None else f", in step {divergence.step}"
    where = f"at collective {divergence.position + 1:,}{step}"
    lead = f"members of group {divergence.group} disagree {where}"
    if culprits:
        verb = "differs" if len(culprits) == 1 else "differ"
        lead = f"{name_ranks(culprits)} {verb} from the rest of group {divergence.group} {where}"
    message = f"{lead}: {_issued(first)}, but {listing(map(_issued, others), _VARIANTS_SHOWN)}"
    problem = _located(message, "content", divergence)
    problem.count, problem.culprits = divergence.departing, culprits
    if len(divergence.shown.signatures) != len(divergence.other.signatures):
        problem.key = "count"
        totals = (len(divergence.members[v.ranks[0]].signatures) for v in (first, others[0]))
        problem.message += " ({:,} collectives against {:,})".format(*totals)
    if divergence.shown.times and divergence.absent:
        problem.cause = (
            f"the recording went on without that call on {name_ranks(divergence.absent)}"
        )
        problem.hint = _DIVERGENT_CODE
    if is_graph(divergence.shown.file):
        problem.caused_by = (*HANG_RULES, *GRAPH_FAULTS)
        problem.hint = "convert or generate every rank's graph from the same job and window"
    return problem


def _in_dumps(run: Run, verdict: Verdict) -> Iterator[Problem | Skip]:
    if len(verdict.job.ranks) < 2:
        raise Skip("fewer than two ranks")
    if verdict.job.unnumbered & verdict.job.descriptions.keys():
        yield Skip("in some groups, the files do not number collectives alike on all ranks")
    for mismatch in verdict.mismatches:
        yield log_evidence.qualified(run, _mismatch(verdict, mismatch))
    yield from _unequal_messages(verdict)


def _unequal_messages(verdict: Verdict) -> Iterator[Problem]:
    job, waits = verdict.job, verdict.waits
    for sender, receiver, sent, expected in waits.unequal_messages():
        if waits.blocked_in[sender] in verdict.moving:
            continue
        launch = waits.blocked_in[sender].launch
        problem = Problem(
            f"rank {sender} sends {sent:,} elements in {job.name_group(launch.group)} to rank"
            f" {receiver}, which expects {expected:,}",
            key="message",
            cause=launch.site and f"rank {sender} called it at {launch.site}",
            hint="give the receiving tensor the size of the one that is sent",
            culprits=blame.for_unequal_sizes([(sender, receiver)]),
            ranks=[sender, receiver],
            about=[f"group {launch.group}"],
            waits=wording.chain(waits, [waits.blocked_in[sender], waits.blocked_in[receiver]]),
        )
        yield wording.locate(problem, job, sender, launch)


def _mismatch(verdict: Verdict, mismatch: Mismatch) -> Problem:
    is_unknown = verdict.job.from_logs and mismatch.seq == UNKNOWN_NUMBER
    call = "the call that timed out, in" if is_unknown else f"collective #{mismatch.seq} of"
    where = f"{call} {verdict.job.name_group(mismatch.group)}"
    if mismatch.splits:
        sender, receiver, sent, expected = mismatch.splits[0]
        problem = Problem(
            f"the splits of all_to_all disagree at {where}: rank {sender} sends {sent:,} elements"
            f" to rank {receiver}, which expects {expected:,}",
            key="splits",
            hint=_SPLITS,
        )
        disagreeing = [sender, receiver]
    else:
        usual, *odd = (_called(mismatch, variant) for variant in mismatch.variants)
        problem = Problem(f"{listing(odd, limit=3)} where {usual}, at {where}")
        if len({launch.op for launch in mismatch.launches.values() if launch.arguments}) > 1:
            problem.key, problem.hint = "operation", _DIVERGENT_CODE
        else:
            problem.key, problem.hint = "arguments", _about_arguments(verdict, mismatch)
        disagreeing = [rank for variant in mismatch.variants for rank in variant.ranks]
    blocked_calls = [call for call in verdict.stuck if call.launch.group == mismatch.group]
    problem.culprits = mismatch.culprits
    problem.ranks = problem.culprits or sorted(disagreeing)
    problem.waits = wording.chain(verdict.waits, blocked_calls, mismatch=mismatch)
    problem.about = [f"group {mismatch.group}"]
    waiting = [rank for call in blocked_calls for rank in call.ranks]
    problem.cause = _circumstances(verdict.job, mismatch, waiting)
    shown = problem.ranks[0]
    return wording.locate(problem, verdict.job, shown, mismatch.launches[shown])


def _about_arguments(verdict: Verdict, mismatch: Mismatch) -> str:
    """The hint. Padding is no cure where the ranks are in different calls of one operation."""
    launches = mismatch.launches
    sites = [{launches[rank].site for rank in ranks} - {None} for _, ranks in mismatch.variants]
    if all(sites) and not set.intersection(*sites):
        return _DIVERGENT_CODE
    calls = (launch.arguments for launch in launches.values() if launch.arguments)
    if verdict.job.from_logs and any(c.op == "all_reduce" and c.sizes == (1,) for c in calls):
        return f"a log shows a barrier as all_reduce(1), so most likely {_DIVERGENT_CODE}"
    return _ARGUMENTS if all(sites) else f"if it is the same call in the code, {_ARGUMENTS}"


def _called(mismatch: Mismatch, variant: Variant) -> str:
    arguments = mismatch.launches[variant.ranks[0]].arguments
    return f"{name_ranks(variant.ranks)} called {arguments and arguments.signature}"


def _circumstances(job: JobState, mismatch: Mismatch, waiting: list[int]) -> str | None:
    launches, culprits = mismatch.launches, set(mismatch.culprits)
    by_site: dict[str, list[int]] = {}
    for rank in sorted(launches, key=lambda rank: rank not in culprits):
        if site := launches[rank].site:
            by_site.setdefault(site, []).append(rank)
    said = [f"{name_ranks(ranks)} called it at {site}" for site, ranks in by_site.items()][:3]
    if not culprits:
        said.append("no side is the majority, so either may be the wrong one")
    if waiting:
        said += filter(None, [wording.how_long(job, waiting)])
    elif any(job.ranks[rank].finished(mismatch.group) > mismatch.seq for rank in launches):
        said.append("the job went on, so its results may be wrong")
    return wording.sentences(*said) if said else None
