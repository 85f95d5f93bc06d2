"""Undoes the differences between the writers of dumps, which all call their format 2.10.

They are NCCL's own recorder; gloo's own, up to torch 2.14; the generic hook, which serves nccl2
from 2.15 and gloo in 2.16; and torchcomms. Afterwards every entry has a group's name and
description, and numbers count by group from 1.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

from trace_lint.model.flight import Recording
from trace_lint.toolkit.operations import DEFAULT_GROUP, NCCL2_BACKENDS


def group_names(entries: list[Any], recording: Recording, known: dict[int, str]) -> dict[int, str]:
    """Give each entry its group. Returns all the groups' names, by ``pg_id``."""
    names = dict(known)
    for entry in entries:
        if len(group := entry.process_group or [""]) != 2 or not group[0]:
            name = group[0] or _unnamed(entry, recording, known)
            entry.process_group = [name, recording.descriptions.get(name, "")]
        names[entry.pg_id] = entry.process_group[0]
    return names


def _unnamed(entry: Any, recording: Recording, known: dict[int, str]) -> str:
    """Old dumps name no group, nor does gloo at ``TORCH_DISTRIBUTED_DEBUG=DETAIL``."""
    if entry.pg_id in known or not entry.pg_id:
        return known.get(entry.pg_id, DEFAULT_GROUP)
    return nameless_group(entry.pg_id, recording)


def nameless_group(pg_id: int, recording: Recording) -> str:
    name = f"with pg_id {pg_id}"
    if name not in recording.nameless:
        recording.nameless.append(name)
        recording.unnumbered.append(name)
    return name


def normalise(entries: list[Any], recording: Recording, lists_no_members: bool) -> None:
    if not entries:
        recording.is_whole = not recording.counters
        return
    first, last = entries[0], entries[-1]
    recording.is_whole = first.record_id == 0 and last.record_id == len(entries) - 1
    if lists_no_members:
        recording.hides_calls = _hides_calls(entries)
    elif not recording.counters and all(map(_counts_by_process, entries)):
        _recount(entries, recording)
    elif last.profiling_name.partition(":")[0] in NCCL2_BACKENDS:
        recording.counts_operations = True
        for entry in entries:
            if entry.is_p2p:  # It marks a batch's sends and receives as finished when issued.
                entry.state = "scheduled"
    else:
        recording.counts_operations = _counts_from_0(first) and _counts_from_0(last)


def _hides_calls(entries: list[Any]) -> bool:
    """gloo counts a message, or the messages of a ``monitored_barrier``, only in ``op_id``."""
    latest = {entry.pg_id: entry for entry in entries}
    return any((entry.op_id or 0) > (entry.collective_seq_id or 0) for entry in latest.values())


def _counts_from_0(entry: Any) -> bool:
    """The hook's ``op_id`` is the number of operations before it in the group."""
    return bool(entry.op_id == (entry.collective_seq_id or 0) + entry.p2p_seq_id - 1)


def _counts_by_process(entry: Any) -> bool:
    """torchcomms has one counter, from 0, for all of a process's groups and messages."""
    return bool(entry.collective_seq_id == entry.record_id and not entry.p2p_seq_id)


def _recount(entries: list[Any], recording: Recording) -> None:
    counts: Counter[tuple[str, bool]] = Counter()
    for entry in entries:
        group = entry.process_group[0]
        counts[group, entry.profiling_name.endswith((":send", ":recv"))] += 1
        entry.collective_seq_id, entry.p2p_seq_id = counts[group, False], counts[group, True]
        entry.process_group = [group, ""]  # Its description is only the backend's name.
    if not recording.is_whole:
        recording.unnumbered += dict.fromkeys(group for group, _ in counts)
