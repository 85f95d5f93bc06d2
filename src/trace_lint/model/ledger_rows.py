"""The ledger as counts, for the report and for rules that want to show a table."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from trace_lint.model.ledger import Entry, Ledger
from trace_lint.model.run import Process
from trace_lint.model.sizes import sizes_of
from trace_lint.model.summary import STAGES
from trace_lint.text import printable
from trace_lint.toolkit import devices
from trace_lint.toolkit.arrays import Floats, Ints, Mask, different_rows, distinct, np

LOST_WHERE = {"kineto": "without a kernel", "linked": "lost while linking"}
_COUNTS = ("calls", *STAGES, "before_window")
_EXCUSES = {
    "copy": "run as a device copy",
    "capture": "not run (graph capture or counter mode)",
    "window-end": "still queued when recording stopped",
}


def remark(entry: Entry, process: Process) -> str:
    """What became of a collective that did not simply pass through."""
    call = entry.call
    if entry.lost_at:
        converting = "lost while converting" if process.linked else "lost before the .et"
        where = LOST_WHERE.get(entry.lost_at, converting)
        return f"{where} ({entry.loss.mechanism})" if entry.loss else where
    cut = [stage for stage in STAGES if (file := process.at(stage)) and file.lost_records]
    # Where the file was cut, a kernel that seems to be queued may only have come after the cut.
    seems_queued = "kineto" in cut and call is not None and call.excuse == "window-end"
    is_missed = entry.needs_kernel or entry.outside_window or seems_queued
    if is_missed and any(not entry.count(stage) for stage in cut):
        return "absent from a damaged file"
    if entry.outside_window:
        return "outside the window that both recorders share"
    if max(len(entry.device_nodes), len(entry.comm_nodes)) > 1:
        return "doubled"
    if call is None and any(kernel.before_window for kernel in entry.kernels):
        return "launched before the window"
    has_run = entry.kernels or entry.device_nodes or entry.comm_nodes
    if call is None or has_run:
        return ""
    if devices.table().runs_on_threads(call.backend):
        return f"on {devices.table().title(call.backend)}, which runs no kernels"
    if call.moves_nothing or (process.kineto and process.kineto.world_size == 1):
        return "with one rank or no data, which runs no kernel"
    return "sharing a kernel" if call.batch else _EXCUSES.get(call.excuse or "", "")


def _may_have_remark(process: Process) -> Mask:
    ledger = process.ledger
    if any(file.lost_records for file in process.files):
        return np.ones(len(ledger), dtype=bool)
    ran = sum(ledger.counts(stage) for stage in STAGES if stage != "host") > 0
    odd: Mask = (ledger.lost_stage >= 0) | ledger.outside_window | ledger.doubled
    odd |= ledger.before_window
    return odd | np.logical_not(ran)


def entry_sizes(ledger: Ledger) -> Ints:
    """Each entry's bytes, from the first file that records them; -1 if none does."""
    sizes = np.full(len(ledger), -1)
    for stage in ledger.call_tables:
        sizes = np.where(sizes < 0, stage.spread(sizes_of(stage.table), -1), sizes)
    return sizes


def entry_durations(ledger: Ledger) -> Floats:
    """The nanoseconds of each entry's kernels, or of its span on a worker thread; or -1."""
    calls, kernels = ledger.kineto.table, ledger.kernels
    spans = calls.host_waits[1]
    spans = ledger.kineto.spread(np.where(calls.numbers("wait_dur") > 0, spans, -1), -1)
    lengths = np.maximum(kernels.table.numbers("dur"), 0)
    on_device = np.bincount(kernels.entry + 1, lengths, len(ledger) + 1)[1:]
    return np.where(ledger.counts("kineto") > 0, on_device, spans)


def _amounts(ledger: Ledger, kind: Ints, kinds: int) -> list[dict[str, Any]]:
    """The bytes, dtypes and duration of each kind of entry, within the window."""
    within = ~ledger.before_window
    sizes, durations = entry_sizes(ledger), entry_durations(ledger)
    dtypes: list[set[str]] = [set() for _ in range(kinds)]
    for stage in ledger.call_tables:
        values, codes = stage.table.coded("dtype")
        pairs = distinct((kind * len(values) + stage.spread(codes, 0))[stage.row >= 0])
        for index, code in (divmod(pair, len(values)) for pair in pairs.tolist()):
            if values[code]:
                dtypes[index].add(printable(values[code]))

    def totals(chosen: Mask, weights: Any = None) -> list[float]:
        chosen = chosen & within
        counted = None if weights is None else weights[chosen]
        listed: list[float] = np.bincount(kind[chosen], counted, kinds).tolist()
        return listed

    sized, unsized, total_bytes = totals(sizes >= 0), totals(sizes < 0), totals(sizes >= 0, sizes)
    timed, total_time = totals(durations >= 0), totals(durations >= 0, durations)
    return [
        {
            "bytes": int(total_bytes[index]) if sized[index] and not unsized[index] else None,
            "dtypes": sorted(dtypes[index]) or None,
            "duration_us": round(total_time[index] / 1000, 3) if timed[index] else None,
        }
        for index in range(kinds)
    ]


def count_rows(process: Process) -> list[dict[str, Any]]:
    """The fields of a ``CollectiveRow`` for each group and operation of a process."""
    ledger = process.ledger
    if not ledger:
        return []
    (groups, group_of), (ops, op_of) = ledger.coded("group"), ledger.coded("op")
    firsts, kind = different_rows([group_of, op_of])
    pairs = zip(group_of[firsts].tolist(), op_of[firsts].tolist(), strict=True)
    kinds = {(groups[group], ops[op]): index for index, (group, op) in enumerate(pairs)}
    earlier = np.bincount(kind[ledger.before_window], minlength=len(kinds))
    totals = {"calls": (np.bincount(kind) - earlier).tolist(), "before_window": earlier.tolist()}
    for stage in filter(process.at, STAGES):
        totals[stage] = np.bincount(kind, ledger.counts(stage)).astype(np.int64).tolist()
    amounts = _amounts(ledger, kind, len(kinds))
    lost: dict[int, Counter[str]] = defaultdict(Counter)
    remarks: dict[int, Counter[str]] = defaultdict(Counter)
    threaded: dict[int, str] = {}
    table = devices.table()
    for entry in ledger.where(_may_have_remark(process)):
        index = kinds[entry.group, entry.op]
        if entry.lost_at:
            lost[index][entry.lost_at] += 1
        if text := remark(entry, process):
            remarks[index][text] += 1
        if entry.call and table.runs_on_threads(entry.call.backend):
            threaded[index] = table.title(entry.call.backend)
    absent = [None] * len(kinds)
    counts = list(zip(*(totals.get(key, absent) for key in _COUNTS), strict=True))
    rows = []
    for group, op in sorted(kinds, key=lambda key: (len(key[0] or ""), key[0] or "", key[1])):
        index = kinds[group, op]
        note = "; ".join(f"{n} {text}" for text, n in remarks.get(index, {}).items())
        rows.append({
            "rank": process.rank,
            "op": op,
            "group": group and printable(group),
            **dict(zip(_COUNTS, counts[index], strict=True)),
            **amounts[index],
            "lost": dict(lost.get(index, {})),
            "note": note and printable(note),
            "threaded_library": threaded.get(index, ""),
        })  # fmt: skip
    return rows


def ledger_table(process: Process, limit: int | None = None) -> list[list[str]]:
    """A rank's ledger, for ``Problem.table``. Over the limit, the rows with a loss are kept."""
    return as_table(count_rows(process), limit)


def as_table(rows: Sequence[dict[str, Any]], limit: int | None = None) -> list[list[str]]:
    stages = [stage for stage in STAGES if any(row[stage] is not None for row in rows)]
    columns = stages if "host" in stages else ["calls", *stages]
    shown = rows if limit is None or len(rows) <= limit else [r for r in rows if r["lost"]][:limit]
    table = [["operation", "group", *columns, ""]]
    for row in shown:
        counts = ["-" if row[column] is None else str(row[column]) for column in columns]
        table.append([row["op"], row["group"] or "?", *counts, row["note"]])
    return table
