"""Whether every rank will finish in ASTRA-sim's analytical back end, with default settings."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Forecast, Run, Summary, forecaster
from trace_lint.model.forecast import Outcome
from trace_lint.text import name_ranks, plural
from trace_lint_rules import hints
from trace_lint_rules.tools.astra_sim.digest import Workload, workload
from trace_lint_rules.tools.astra_sim.walk import Walk

STEP = "simulate"
VERSION = "518bd51"
_REPAIR = f"run {hints.repair_for('astra-sim')}"
_STATISTICS = "Only GPU and COMM types are supported for overlap extraction"


def _say(
    file: Summary, outcome: Outcome, key: str, reason: str, hint: str, error: str = "", *rules: str
) -> Forecast:
    return Forecast(STEP, outcome, reason, hint, error, rules, file, key)


def _load_failures(file: Summary, load: Workload) -> Iterator[Forecast]:
    if file.gzipped or not file.name.endswith(f".{file.rank}.et"):
        reason = f"it opens only uncompressed files named PREFIX.RANK.et, which {file.name} is not"
        yield _say(
            file,
            "crash",
            "name",
            reason,
            _REPAIR,
            "" if file.name.endswith(f".{file.rank}.et") else "workload file does not exist",
            "misleading-file-name",
        )
    if file.lost_records or file.faults:
        yield _say(
            file,
            "crash",
            "damaged",
            f"{file.name} is damaged",
            "convert it again",
            "",
            "truncated-file",
            "unreadable-file",
            "schema-violation",
        )
    if load.dangling:
        kind, absent = load.dangling
        error = (
            f"Node {absent} in {kind[:-1]} graph, but not found in index, file might be corrupted"
        )
        if absent == load.deleted_root:
            reason = (
                "chakra_converter leaves a reference to the root that it deleted. All its output"
                " crashes ASTRA-sim; the fault is not yours"
            )
            yield _say(file, "crash", "converter", reason, _REPAIR, error, "dangling-dependency")
        yield _say(
            file,
            "crash",
            "dangling",
            f"a node depends on the absent node {absent}",
            "remove that dependency",
            error,
            "dangling-dependency",
        )
    if not load.has_free_node:
        error = "No dependancy free nodes found, there might be deadlocks"
        yield _say(
            file,
            "crash",
            "no-start",
            f"no node of {file.name} can run first",
            "give the graph a node without dependencies",
            error,
            "dependency-cycle",
            "empty-trace",
        )
    if load.metadata is not None:
        yield _say(
            file,
            "crash",
            "metadata",
            f"it cannot take node {load.metadata}, a METADATA node",
            _REPAIR,
            "Statistics.cc:72: Assertion `false' failed",
        )
    if load.memory is not None:
        error = "Remote memory access is not supported in NO_MEMORY_EXPANSION"
        yield _say(
            file,
            "crash",
            "memory",
            f"node {load.memory} needs remote memory",
            "give `--remote-memory-configuration` a memory expansion",
            error,
        )


def _run_failures(file: Summary, load: Workload) -> Iterator[Forecast]:
    if load.stranding_invalid is not None:
        reason = f"nothing issues the nodes behind node {load.stranding_invalid}, which is INVALID"
        yield _say(file, "stall", "invalid", reason, "retype it as COMP_NODE")
    if load.odd_statistics and load.ends_in_p2p:
        reason = "a send or receive finishes last in a graph with CPU nodes"
        yield _say(file, "crash", "statistics", reason, "add a COMP_NODE after it", _STATISTICS)
    if load.never_run:
        reason = (
            f"it will skip {plural(load.never_run, 'node')} in or behind a cycle, and report the"
            " rest as the whole"
        )
        yield _say(file, "wrong", "cycle", reason, "break the cycle", "", "dependency-cycle")
    if load.repeated_ids:
        reason = (
            "it runs only one node of each id, and so leaves out"
            f" {plural(load.repeated_ids, 'node')}"
        )
        yield _say(
            file, "wrong", "ids", reason, "give each node its own id", "", "duplicate-node-id"
        )


def _absent(run: Run, graphs: dict[int, Summary]) -> Iterator[Forecast]:
    for file in run.damaged:
        if file.likely_kind == "chakra":
            yield _say(
                file,
                "crash",
                "damaged",
                f"{file.name} cannot be read",
                "convert it again",
                "Failed to read global metadata",
                "unreadable-file",
            )
    if absent := set(range(max(run.world_size or 0, max(graphs) + 1))) - graphs.keys():
        first = next(iter(graphs.values()))
        yield _say(
            first,
            "crash",
            "missing",
            f"there is no graph for {name_ranks(absent)}",
            "convert every rank",
            "workload file does not exist",
            "missing-rank",
        )


@forecaster(
    tool="astra-sim",
    steps=(STEP,),
    versions=(VERSION,),
    needs="a Chakra .et file for each rank",
    hint=(
        "make them with `chakra_trace_link`, then `chakra_converter PyTorch --input LINKED --output"
        " chakra.RANK.et`"
    ),
)
def astra_sim(run: Run, version: str) -> Iterator[Forecast]:
    graphs = {p.rank or 0: p.by_kind["chakra"] for p in run.distinct if "chakra" in p.by_kind}
    if not graphs:
        return
    loads = {rank: (file, workload.of(file)) for rank, file in graphs.items()}
    failures = [failure for load in loads.values() for failure in _load_failures(*load)]
    failures += _absent(run, graphs)
    groups = (
        {int(group.name): group.ranks for group in run.comm_groups.groups}
        if run.comm_groups
        else {}
    )
    if run.comm_groups and 0 in groups:
        hint = "remove it: group 0 always means every rank"
        failures.append(
            _say(
                run.comm_groups,
                "crash",
                "group-zero",
                "the group file lists group 0",
                hint,
                "Assertion `id > 0' failed",
            )
        )
    if failures:
        yield from failures
        return
    walk = Walk(loads, groups)
    if stop := walk.stop:
        yield _say(
            stop.file, stop.outcome, stop.key, stop.reason, stop.hint, stop.error, *stop.caused_by
        )
        return
    for load in loads.values():
        yield from _run_failures(*load)
    if walk.unreceived:
        reason = f"nothing receives {plural(walk.unreceived, 'send')}, and it does not say so"
        yield _say(
            graphs[0], "wrong", "unreceived", reason, "add the receives", "", "unmatched-send-recv"
        )
    odd = any(load.odd_statistics for _, load in loads.values())
    yield Forecast(
        STEP, reason="every rank finishes, but CPU nodes cost it its overlap statistics" * odd
    )
