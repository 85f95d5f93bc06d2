"""What PARAM's comm_replay will do with a host ET."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

import msgspec

from trace_lint import Forecast, HostTrace, Run, Summary, digest, forecaster
from trace_lint.formats.host.summary import read_inputs
from trace_lint.model.names import RECORD_PARAM_COMMS, schema_version
from trace_lint.text import listing, plural, shorten
from trace_lint_rules import hints
from trace_lint_rules.tools.chakra.link import host_load_failure
from trace_lint_rules.tools.loading import parse_failure

STEP = "comm_replay"

# Facts about the commit that was measured.
VERSION = "1e115ff"
OLDEST_SCHEMA = (1, 0, 3)
FILE_NAME = re.compile(r"rank-\d+\.json(\.gz)?")
TABLE_KEYS = ("pg_name", "pg_desc", "ranks", "group_size", "group_count")
#: By a name's letters alone.
ALIASES = {
    "alltoall": "all_to_all", "alltoallv": "all_to_allv", "alltoallbase": "all_to_allv",
    "allreduce": "all_reduce", "allgather": "all_gather", "allgatherbase": "all_gather_base",
    "reducescatter": "reduce_scatter", "reducescatterbase": "reduce_scatter_base",
    "recvanysource": "recv",
}  # fmt: skip
WITH_PEER = ("send", "recv", "isend", "irecv", "reduce", "broadcast", "gather", "scatter")
WITHOUT_DATA = ("wait", "barrier", "init")
COLLECTIVES = (
    *ALIASES.values(), *WITH_PEER, *WITHOUT_DATA, "all_gather_v", "reduce_scatter_v",
    "allgather_into_tensor_coalesced", "allreduce_coalesced", "reduce_scatter_tensor_coalesced",
)  # fmt: skip
DTYPES = (
    "float", "float16", "float32", "float64", "double", "half", "bfloat16", "int", "int8", "int32",
    "uint8", "long", "short", "bool", "byte", "char", "signed char", "unsigned char",
)  # fmt: skip


class Record(msgspec.Struct, frozen=True):
    name: str | None
    dtype: str | None
    group: str
    peer: int


class ReplayInput(msgspec.Struct):
    records: list[tuple[Record, int]]
    absent_table_key: str | None


@digest()
def replay_input(trace: HostTrace) -> ReplayInput:
    records: Counter[Record] = Counter()
    for row, detail in trace.details.items():
        if trace.name_of(row) == RECORD_PARAM_COMMS:
            name, dtype = (detail.attrs.get(key) for key in ("collective_name", "dtype"))
            peer = read_inputs(detail)[3]
            record = Record(
                None if name is None else str(name).lower(),
                None if dtype is None else str(dtype).lower(),
                str(detail.attrs.get("pg_name") or ""),
                peer if type(peer) is int and abs(peer) < 2**31 else 0,
            )
            records[record] += 1
    table = trace.group_table and trace.group_table[1]
    entries = (
        [entry for entry in table if isinstance(entry, dict)] if isinstance(table, list) else []
    )
    read = (entry for entry in entries if str(entry.get("pg_name", "0")).isdecimal())
    absent = next((key for entry in read for key in TABLE_KEYS if key not in entry), None)
    return ReplayInput(list(records.items()), absent)


def _forecasts(file: Summary) -> Iterator[Forecast]:
    def say(key: str, reason: str, hint: str, error: str = "", *rules: str) -> Forecast:
        return Forecast(STEP, "crash" if error else "wrong", reason, hint, error, rules, file, key)

    newer = "record with a torch that writes schema 1.1.0 or later, such as 2.13"
    if failure := parse_failure(STEP, file, inflates=True) or host_load_failure(STEP, file):
        yield failure
        return
    if schema_version(file.schema) < OLDEST_SCHEMA:
        yield say(
            "old-schema",
            f"schema {file.schema} is too old",
            newer,
            "ValueError: Only support trace version >1.0.3",
        )
    found = replay_input.of(file)
    if key := found.absent_table_key:
        yield say("table", f"the process-group table has no `{key}`", newer, f"KeyError: '{key}'")
    sizes = {group.name: group.size for group in file.groups}
    early = "create every group before `register_callback()`"
    hashed = "create groups without `use_local_synchronization=True`, which names them by a hash"
    for record, count in found.records:
        if record.name is None:
            reason = f"schema {file.schema} has no `collective_name` attribute"
            yield say(
                "attributes",
                reason,
                newer,
                "AttributeError: 'NoneType' object has no attribute 'lower'",
            )
            continue
        name = ALIASES.get(re.sub("[^a-z]", "", record.name), record.name)
        known = record.group.isdecimal()
        if name == "init":
            continue
        if known and record.group not in sizes:
            yield say(
                "unlisted",
                f"the process-group table lacks group {record.group}",
                early,
                f"KeyError: {record.group}",
                "bad-process-groups",
            )
        elif name in WITH_PEER and not known:
            reason = f"{name} has a root or peer in a group whose name is not a number"
            yield say(
                "hashed",
                reason,
                hashed,
                "TypeError: 'NoneType' object is not subscriptable",
                "bad-process-groups",
            )
        elif name in WITH_PEER and not -sizes[record.group] <= record.peer < sizes[record.group]:
            reason = (
                f"the root or peer of {name} is {record.peer}, in a group of {sizes[record.group]}"
            )
            yield say(
                "peer",
                reason,
                hints.HOST_ET_AS_WRITTEN,
                "IndexError: list index out of range",
            )
        elif not known and name != "wait":
            reason = (
                f"{plural(count, name)} in a group whose name is not a number will be replayed on"
                " every rank"
            )
            yield say("hashed", reason, hashed, "", "bad-process-groups")
        if name not in COLLECTIVES:
            reason = f"the replayer does not know {shorten(name)} ({plural(count, 'call')})"
            yield say(
                "collective",
                reason,
                "while recording, use the plain, uncoalesced form of that collective",
            )
        elif name not in WITHOUT_DATA and record.dtype not in DTYPES:
            reason = (
                f"the file parses, but the replayer has no dtype {record.dtype}"
                f" ({plural(count, 'call')})"
            )
            yield say(
                "dtype",
                reason,
                "communicate such tensors as `tensor.view(torch.uint8)` while recording",
            )
    yield from _unseen(file)


def _unseen(file: Summary) -> Iterator[Forecast]:
    unseen = [call for call in file.calls if not any(part.role == "record" for part in call.parts)]
    if len(unseen) == len(file.calls):
        on_gloo = any(call.backend == "gloo" for call in unseen)
        reason = "it reads only record_param_comms nodes, and " + (
            "gloo writes none" if on_gloo else "there are none"
        )
        yield Forecast(
            STEP,
            "empty",
            reason,
            "record a job that communicates over NCCL",
            at=file,
            key="nothing",
        )
    elif unseen:
        ops = listing(sorted({call.op for call in unseen}))
        reason = (
            f"it will leave out {plural(len(unseen), 'call')} ({ops}) without a record_param_comms"
            " node"
        )
        yield Forecast(
            STEP,
            "wrong",
            reason,
            f"run those collectives on NCCL, and {hints.HOST_ET_AS_WRITTEN}",
            at=file,
            key="unseen",
        )


@forecaster(
    tool="param",
    steps=(STEP,),
    versions=(VERSION,),
    needs='a host ET for each rank (it no longer reads Kineto or "basic" traces)',
    hint=hints.RECORD_HOST_ET,
)
def param(run: Run, version: str) -> Iterator[Forecast]:
    files = [file for process in run.distinct if (file := process.host or process.linked)]
    for file in files:
        yield from _forecasts(file)
    for file in run.damaged:
        if file.likely_kind == "host" and (failure := parse_failure(STEP, file, inflates=True)):
            yield failure
    if any(not FILE_NAME.fullmatch(file.name) for file in files):
        reason = "given a folder, it opens only rank-N.json or rank-N.json.gz"
        yield Forecast(STEP, "ok", reason, f"rename the files, as {hints.repair_for('param')} does")
    elif files:
        yield Forecast(STEP)
