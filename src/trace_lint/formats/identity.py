"""Evidence of which job, rank and recording a file belongs to."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

from trace_lint.formats.limits import MAX_WORLD_SIZE
from trace_lint.model.arrays import Ints, np
from trace_lint.model.summary import REPAIRS_KEY, Group, Summary

#: Enough operators that two recordings cannot agree by chance, at a few KB for each summary.
_SAMPLE = 256
#: A repair leaves a few notes. A longer list is not ours, and need not travel in the summary.
_MAX_REPAIRS = 100


def sample_record_ids(summary: Summary, rf_ids: Ints, name_of: Ints, names: Sequence[str]) -> None:
    """Keep the names of a few operators, chosen by id so that two files choose the same ones."""
    summary.has_rf_ids = bool((rf_ids >= 0).any())
    keep = rf_ids > 0
    rf_ids, name_of = rf_ids[keep], name_of[keep]
    if not len(rf_ids):
        return
    summary.rf_range = int(rf_ids.min()), int(rf_ids.max())
    stride = 1 << (len(rf_ids) // _SAMPLE).bit_length()
    chosen = np.flatnonzero(rf_ids % stride == 0)[: 2 * _SAMPLE]
    summary.rf_sample = {
        rf_id: zlib.crc32(names[name].partition("#")[0].encode())
        for rf_id, name in zip(rf_ids[chosen].tolist(), name_of[chosen].tolist(), strict=True)
    }


def parse_groups(entries: Any) -> list[Group]:
    """The process groups in Kineto's ``pg_config`` or a host ET's table."""
    groups = []
    for entry in entries if isinstance(entries, list) else []:
        if not isinstance(entry, dict) or "pg_name" not in entry:
            continue
        ranks = entry.get("ranks")
        if not isinstance(ranks, list) or not all(_is_rank(rank) for rank in ranks):
            ranks = []
        size = entry.get("pg_size", entry.get("group_size"))
        size = len(ranks) or (int(size or 0) if _is_rank(size) else 0)
        whole = ranks == list(range(len(ranks)))
        groups.append(Group(str(entry["pg_name"]), size, [] if whole else ranks))
    return groups


def _is_rank(value: Any) -> bool:
    return type(value) is int and 0 <= value <= MAX_WORLD_SIZE


def read_lineage(summary: Summary, header: dict[str, Any]) -> None:
    """The header of a host ET, which the linker and the converter both copy."""
    pid, schema = header.get("pid"), header.get("schema")
    summary.schema = schema if isinstance(schema, str) else None
    if type(pid) is int and 0 <= pid < 2**63:
        summary.pid = pid
        summary.lineage = f"{pid} {header.get('time')} {header.get('start_ts')}"


def read_repairs(summary: Summary, header: dict[str, Any]) -> None:
    notes = header.get(REPAIRS_KEY)
    summary.repairs = (
        [str(note) for note in notes[:_MAX_REPAIRS]] if isinstance(notes, list) else []
    )
