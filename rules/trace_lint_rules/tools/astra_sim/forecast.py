"""Whether every rank will finish in ASTRA-sim's analytical back end, with default settings."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Forecast, Run, Summary, forecaster
from trace_lint.text import name_ranks, plural, shorten
from trace_lint_rules.tools.astra_sim import facts, failures
from trace_lint_rules.tools.astra_sim.digest import ReducedGraph, workload
from trace_lint_rules.tools.astra_sim.facts import STEP
from trace_lint_rules.tools.astra_sim.upstream import inherited_damage
from trace_lint_rules.tools.astra_sim.walk import Walk
from trace_lint_rules.tools.loading import name_for_tools


@forecaster(
    tool="astra-sim",
    steps=(STEP,),
    versions=(facts.VERSION,),
    needs="a Chakra .et file for each rank",
    hint="make them with `trace-lint convert --for astra-sim`",
    fix=("convert --for astra-sim",),
    uses=[workload],
)
def astra_sim(run: Run, version: str) -> Iterator[Forecast]:
    graphs = {p.rank or 0: p.by_kind["chakra"] for p in run.distinct if "chakra" in p.by_kind}
    if not graphs:
        return
    loads = {rank: (file, workload.of(file)) for rank, file in graphs.items()}
    listed = run.comm_groups.groups if run.comm_groups else []
    numbers = {group.name: facts.group_number(group.name) for group in listed}
    groups = {number: g.ranks for g in listed if (number := numbers[g.name]) is not None}

    at_start = list(_other_prefixes(graphs))
    at_start += [found for file, load in loads.values() for found in _loading(file, load)]
    at_start += _absent_graphs(run, graphs)
    if names := [name for name, number in numbers.items() if number is None]:
        named = failures.GROUP_FILE_WITH_NAMES
        at_start.append(named.forecast(STEP, run.comm_groups, group=shorten(names[0])))
    if facts.EVERY_RANK in groups:
        at_start.append(failures.GROUP_ZERO_LISTED.forecast(STEP, run.comm_groups))
    if at_start:
        yield from at_start
        return

    walk = Walk(loads, groups)
    if stop := walk.run():
        yield stop
        return
    for file, load in loads.values():
        yield from _other_nodes(file, load)
    if walk.unreceived:
        sends = plural(walk.unreceived, "send")
        yield failures.SEND_WITHOUT_RECEIVE.forecast(STEP, graphs[0], sends=sends)
    for process in run.distinct:
        if process.chakra and len(process.files) > 1:
            yield from inherited_damage(process)
    if any(load.odd_statistics for _, load in loads.values()):
        yield failures.NO_OVERLAP_STATISTICS.forecast(STEP)
    yield Forecast(STEP)


def _loading(file: Summary, load: ReducedGraph) -> Iterator[Forecast]:
    if not (name := name_for_tools(file)).endswith(facts.workload_suffix(file.rank)):
        yield failures.MISNAMED.forecast(STEP, file, file=name)
    elif file.gzipped:
        yield failures.GZIPPED.forecast(STEP, file)
    if file.lost_records or file.faults:
        yield failures.DAMAGED.forecast(STEP, file)
    if load.dangling:
        field, absent = load.dangling
        by_converter = absent == load.deleted_root
        failure = failures.DELETED_ROOT if by_converter else failures.DANGLING_DEPENDENCY
        yield failure.forecast(STEP, file, absent=absent, kind=facts.GRAPH_NAMES[field])
    if not load.has_free_node:
        yield failures.NO_FREE_NODE.forecast(STEP, file)
    if load.metadata is not None:
        yield failures.METADATA_NODE.forecast(STEP, file, id=load.metadata)
    if load.memory is not None:
        yield failures.MEMORY_NODE.forecast(STEP, file, id=load.memory)


def _other_prefixes(graphs: dict[int, Summary]) -> Iterator[Forecast]:
    prefixes = {file: facts.workload_prefix(file.path, rank) for rank, file in graphs.items()}
    named = [file for file, prefix in prefixes.items() if prefix is not None]
    if odd := next((file for file in named if prefixes[file] != prefixes[named[0]]), None):
        yield failures.SEVERAL_PREFIXES.forecast(STEP, odd, first=named[0].name)


def _absent_graphs(run: Run, graphs: dict[int, Summary]) -> Iterator[Forecast]:
    for file in run.damaged:
        if file.likely_kind == "chakra":
            yield failures.UNREADABLE.forecast(STEP, file)
    world_size = max(run.world_size or 0, max(graphs) + 1)
    if absent := set(range(world_size)) - graphs.keys():
        first = next(iter(graphs.values()))
        yield failures.MISSING_RANK.forecast(STEP, first, ranks=name_ranks(absent))
    elif world_size == 1 and not run.damaged:
        yield failures.ONE_RANK.forecast(STEP, graphs[0])


def _other_nodes(file: Summary, load: ReducedGraph) -> Iterator[Forecast]:
    """What goes wrong in a graph even though all its communication completes."""
    if load.stranding_invalid is not None:
        yield failures.STRANDED_BY_INVALID_NODE.forecast(STEP, file, id=load.stranding_invalid)
    if load.odd_statistics and load.ends_in_p2p:
        yield failures.TRANSFER_FINISHES_LAST.forecast(STEP, file)
    if load.never_run:
        yield failures.CYCLE.forecast(STEP, file, nodes=plural(load.never_run, "node"))
    if load.repeated_ids:
        yield failures.REPEATED_IDS.forecast(STEP, file, nodes=plural(load.repeated_ids, "node"))
