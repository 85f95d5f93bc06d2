"""The ways in which ASTRA-sim fails. ``$node`` reads like "node 3 of rank 0"."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from trace_lint import Failure
from trace_lint_rules import hints
from trace_lint_rules.tools.astra_sim import facts
from trace_lint_rules.tools.outcomes import crash, stall, wrong

_REPAIR = hints.repair_for("astra-sim")
_RENUMBER = f"{_REPAIR} numbers the groups, in the graphs and in a new group file"
_NO_FILE = "workload file does not exist"
_NOT_IN_INDEX = "Node $absent in $kind graph, but not found in index, file might be corrupted"

# Loading.
_crash_until_repaired = partial(crash, hint=f"run {_REPAIR}", fix=("repair --for astra-sim",))
MISNAMED = _crash_until_repaired(
    key="name",
    reason="it opens only uncompressed files named PREFIX.RANK.et, which $file is not",
    error=_NO_FILE,
    caused_by=("misleading-file-name",),
)
SEVERAL_PREFIXES = _crash_until_repaired(
    key="name",
    reason="it opens PREFIX.RANK.et with one PREFIX, but $file has another than $first",
    error=_NO_FILE,
)
GZIPPED = replace(MISNAMED, error="")
DAMAGED = crash(
    key="damaged",
    reason="$file is damaged",
    hint="convert it again",
    fix=("convert-again",),
    caused_by=("truncated-file", "unreadable-file", "schema-violation"),
)
UNREADABLE = replace(
    DAMAGED,
    reason="$file cannot be read",
    error="Failed to read global metadata",
    caused_by=("unreadable-file",),
)
MISSING_RANK = crash(
    key="missing",
    reason="there is no graph for $ranks",
    hint="convert every rank, or copy the missing ones with `--fill-ranks` when converting",
    error=_NO_FILE,
    caused_by=("missing-rank",),
)
ONE_RANK = crash(
    key="one-rank",
    reason="there is a graph for only one rank, and a network needs two",
    hint="convert a job of several ranks, with a graph for each",
    error="npus_count (1) should be larger than 1",
)
DELETED_ROOT = _crash_until_repaired(
    key="converter",
    reason="chakra_converter leaves a reference to the root that it deleted, in every graph",
    error=_NOT_IN_INDEX,
)
DANGLING_DEPENDENCY = crash(
    key="dangling",
    reason="a node depends on the absent node $absent",
    hint="remove that dependency",
    error=_NOT_IN_INDEX,
    caused_by=("dangling-dependency",),
)
NO_FREE_NODE = crash(
    key="no-start",
    reason="no node of $file can run first",
    hint="give the graph a node without dependencies",
    error="No dependancy free nodes found, there might be deadlocks",
    caused_by=("dependency-cycle", "empty-trace"),
)
METADATA_NODE = _crash_until_repaired(
    key="metadata",
    reason="it cannot take node $id, a METADATA node",
    error="Statistics.cc:72: Assertion `false' failed",
)
MEMORY_NODE = crash(
    key="memory",
    reason="node $id needs remote memory",
    hint="give `--remote-memory-configuration` a memory expansion",
    error="Remote memory access is not supported in NO_MEMORY_EXPANSION",
)
GROUP_ZERO_LISTED = crash(
    key="group-zero",
    reason="the group file lists group 0",
    hint=f"to ASTRA-sim, 0 always means every rank; {_RENUMBER}",
    fix=("repair --for astra-sim",),
    error="Assertion `id > 0' failed",
)
GROUP_FILE_WITH_NAMES = crash(
    key="group-names",
    reason="the group file has the group name $group, which is not a number",
    hint=_RENUMBER,
    fix=("repair --for astra-sim",),
    error="stoi",
)

# Issuing a COMM node throws. As a rule the exception is logged and the rank stalls; the walk turns
# it into a crash where nothing catches it.
_throws = partial(stall, key="node", caused_by=("invalid-comm-node",))
COMM_ON_CPU = _throws(
    reason="$node is on the CPU",
    hint="convert again with a current Chakra, or set `is_cpu_op` to false",
    fix=("convert-again",),
    error="Comm node should not be on CPU",
)
MISTYPED_ATTRIBUTE = _throws(
    reason="$node holds `$name` with the wrong type",
    hint="write `pg_name` as a string, and the rest as integers",
    error="std::bad_cast",
)
SEND_BY_ANOTHER_RANK = _throws(
    reason="$node names rank $stated as its own",
    hint="correct `comm_src` and `comm_dst`",
    error="Send node should be issued by the sender",
)
RECEIVE_BY_ANOTHER_RANK = replace(
    SEND_BY_ANOTHER_RANK, error="Recv node should be issued by the receiver"
)
GROUP_NOT_A_NUMBER = _throws(
    reason="$node has the group name $group, which is not a number",
    hint=_RENUMBER,
    fix=("repair --for astra-sim",),
    error="stoi",
)
MISSING_ATTRIBUTE = _throws(
    reason="$node has no `$name`",
    hint="give it `$name`",
    error="Attribute $name not found in node $id",
)
MISSING_PEER = replace(
    MISSING_ATTRIBUTE,
    hint=f"give it `$name`; with the host ETs beside the graphs, {_REPAIR} does",
    fix=(
        "need-host-calls",
        "repair --for astra-sim",
    ),
)
UNMODELLED_COLLECTIVE = _throws(
    reason="$node is a $op, which ASTRA-sim does not model",
    hint=f"replace it with one of {', '.join(facts.MODELLED)}",
    error="Unsupported collective comm type",
)

# Issuing a COMM node aborts, or the node never finishes.
MISTYPED_DIMENSIONS = crash(
    key="node",
    reason="$node holds `involved_dim` with the wrong type",
    hint="write it as a `bool_list`",
    error="Expected bool_list in involved_dim but found another type.",
    caused_by=("invalid-comm-node",),
)
EMPTY_TRANSFER = crash(
    key="empty-send",
    reason="$node transfers 0 bytes",
    hint="remove the node",
    error="Assertion `chunk_size > 0' failed",
)
UNKNOWN_DESTINATION = crash(
    key="destination",
    reason="$node sends to rank $destination, which has no graph",
    hint="correct `comm_dst`",
    error="Assertion `0 <= dest && dest < npus_count' failed",
    caused_by=("missing-rank",),
)
UNLISTED_GROUP = crash(
    key="group",
    reason="$node is in group $group, which no group file lists",
    hint=f"pass the group file with `--comm-groups FILE`; {_REPAIR} writes one",
    fix=("repair --for astra-sim",),
    error="communicator group $group not found",
)
NOT_A_MEMBER = crash(
    key="outsider",
    reason="$node is in group $group, of which its rank is no member",
    hint="correct the group file",
)
GROUP_OF_ONE = stall(
    key="one-rank",
    reason="$node is a collective in a group of one rank",
    hint="retype the node as COMP_NODE",
)
NO_DIMENSION = stall(
    key="dimensions",
    reason="$node involves no dimension",
    hint="set an entry of `involved_dim` to true",
)
TINY_GATHER = stall(
    key="tiny",
    reason="$node is an all_gather of $size bytes",
    hint=f"raise `comm_size` to {facts.SMALLEST_GATHER} or more",
)

# The ranks disagree.
COLLECTIVE_MISMATCH = stall(
    key="mismatch",
    reason="$node is $op of $size bytes, while rank $other issues $other_op of $other_size",
    hint="give every member the same collectives, in the same order of ids",
    caused_by=("collective-mismatch",),
)
GROUP_ZERO_OUT_OF_STEP = stall(
    key="out-of-step",
    reason=(
        "$node is in group 0, where ranks are matched by their count of collectives in all groups;"
        " this rank has run $count, and rank $other has run $other_count"
    ),
    hint=_RENUMBER,
    fix=("repair --for astra-sim",),
)
RECEIVE_WITHOUT_SEND = stall(
    key="receive",
    reason="$node waits for a send from rank $source that never comes",
    hint="give a send the same peer, tag and size",
    caused_by=("unmatched-send-recv", "dependency-cycle"),
)
ABSENT_MEMBERS = stall(
    key="waiting",
    reason="$node ($op) waits for $ranks, which will never issue it",
    hint="give every member the same collectives",
    caused_by=("collective-mismatch", "dependency-cycle", "dropped-collective"),
)
SEND_WITHOUT_RECEIVE = wrong(
    key="unreceived",
    reason="nothing receives $sends, and it does not say so",
    hint="add the receives",
    caused_by=("unmatched-send-recv",),
)

# The rest of a graph.
STRANDED_BY_INVALID_NODE = stall(
    key="invalid",
    reason="nothing issues the nodes behind node $id, which is INVALID",
    hint="retype it as COMP_NODE",
)
TRANSFER_FINISHES_LAST = crash(
    key="statistics",
    reason="a send or receive finishes last in a graph with CPU nodes",
    hint="add a COMP_NODE after it",
    error="Only GPU and COMM types are supported for overlap extraction",
)
CYCLE = wrong(
    key="cycle",
    reason="it will skip $nodes in or behind a cycle, and report the rest as the whole",
    hint="break the cycle",
    caused_by=("dependency-cycle",),
)
REPEATED_IDS = wrong(
    key="ids",
    reason="it runs only one node of each id, and so leaves out $nodes",
    hint="give each node its own id",
    caused_by=("duplicate-node-id",),
)

# It finishes, on a graph that is not the job's.
LACKS_COLLECTIVES = wrong(
    key="lost",
    reason="$file lacks $count that the job made, so it simulates less traffic",
    hint="`trace-lint collectives --each --lost` lists them",
    fix=("collectives --each --lost",),
    caused_by=("dropped-collective",),
)
LACKS_HOST_COLLECTIVES = wrong(
    key="gloo",
    reason="$file has no COMM node for $count that ran without a kernel, as on gloo",
    hint="record the job on NCCL",
)
RETYPED_COLLECTIVE = wrong(
    key="type",
    reason="in $file, $before has become $after, so it simulates other traffic",
    hint="correct `comm_type` in the .et, or leave the node out",
    caused_by=("changed-collective",),
)
DOUBLED_COLLECTIVES = wrong(
    key="doubled",
    reason="$file has several COMM nodes for $count, so it simulates more traffic",
    hint="keep one COMM node for each call",
    caused_by=("duplicated-collective",),
)
MISATTACHED_COLLECTIVES = wrong(
    key="owner",
    reason="in $file, $count took the size and group of another operator",
    hint="link and convert again, from files that were recorded together",
    fix=("link-again",),
    caused_by=("changed-collective",),
)

NO_OVERLAP_STATISTICS = Failure(
    outcome="ok", reason="every rank finishes, but CPU nodes cost it its overlap statistics"
)
