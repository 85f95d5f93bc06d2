"""Reads a flight-recorder dump, pickled or as JSON."""

from __future__ import annotations

import functools
import pickle
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from operator import length_hint
from typing import Any

import msgspec

from trace_lint.formats import limits
from trace_lint.formats.flight import launches, pickles, schema, writers
from trace_lint.formats.json.structs import derive
from trace_lint.formats.source import Source
from trace_lint.model.faults import FaultLog, Place
from trace_lint.model.flight import CACHED_GROUPS, FlightTrace, GroupCounters, Recording, pack_ranks
from trace_lint.model.summary import Summary
from trace_lint.text import as_ranges, shorten
from trace_lint.toolkit.operations import DEFAULT_GROUP

#: Not frozen, since ``writers`` amends entries.
_Entry = msgspec.defstruct("DumpEntry", [], bases=(derive(schema.DumpEntry),), frozen=False)
_Config = derive(schema.GroupConfig)
_Status = derive(schema.GroupStatus)
_NUMBER = re.compile(r"-?\d{1,18}")
_LISTS = ("input_dtypes", "output_dtypes", "process_group")
_LISTS_OF_LISTS = ("input_sizes", "output_sizes")
#: A longer list of ranks is not kept for the next dump. This is enough for 131,072 ranks.
_CACHED_CHARACTERS = 1 << 20
#: So many entries stay in the CPU's cache while they are counted, checked and dropped.
_AT_ONCE = 128


def read(source: Source, summary: Summary, fields: Sequence[str]) -> FlightTrace | None:
    source.is_text = False
    data = source.whole_dump()
    load = _load_json if data.lstrip().startswith(b"{") else _load_pickle
    if (document := load(data, source.faults)) is None:
        return None
    if not _has_members(document):
        message = "a dump is a dictionary with `version`, `pg_config` and a list of `entries`"
        source.faults.add("schema", "dump", message)
        return None
    raw, config = document.pop("entries", []), document.get("pg_config", {})
    expansion, recorded = _Expansion(len(data)), len(raw)
    expansion.of_groups(config)
    entries = _entries(raw, expansion, source.faults)
    recording = Recording(version=shorten(document["version"]))
    names = writers.group_names(entries, recording, _read_groups(config, recording, source.faults))
    _read_status(document.get("pg_status", {}), names, recording, source.faults)
    writers.normalise(entries, recording, lists_no_members="" in config)
    launches.fill(recording, entries)
    _summarise(summary, recording, entries, refused=recorded - len(entries))
    return FlightTrace(summary, {"version": recording.version}, recording)


def _load_json(data: bytes, faults: FaultLog) -> Any:
    if data.count(b"[") + data.count(b"{") > limits.MAX_DUMP_CONTAINERS:
        raise limits.too_many_containers()
    try:
        return msgspec.json.decode(data)
    except RecursionError:
        raise limits.too_deep() from None
    except (msgspec.DecodeError, ValueError) as error:
        if data.count(b"{") > data.count(b"}"):
            faults.add("truncated", "dump", "the dump ends early", Place(offset=len(data)))
        else:
            faults.add("syntax", "unrecognised", f"the dump is not valid JSON ({error})")
    return None


def _load_pickle(data: bytes, faults: FaultLog) -> Any:
    try:
        return pickles.load(data) or {}
    except EOFError:
        faults.add("truncated", "dump", "the dump ends early", Place(offset=len(data)))
    except pickles.Refused as refused:
        place = Place(offset=refused.offset)
        if refused.runs_code:
            message = f"the pickle asks for a class or function ({refused}), so it was not loaded"
            faults.add("unreadable", "pickled-code", message, place)
        else:
            message = f"the file is not a pickle of plain data, as a dump is (opcode {refused})"
            faults.add("unreadable", "pickle", message, place)
    except pickle.UnpicklingError as error:
        faults.add("unreadable", "pickle", f"the pickle is damaged ({shorten(str(error))})")
    return None


def _has_members(document: Any) -> bool:
    kinds = {"entries": list, "pg_config": dict, "pg_status": dict}
    return (
        isinstance(document, dict)
        and isinstance(document.get("version"), str)
        and not kinds.keys().isdisjoint(document)
        and all(isinstance(document.get(key, kind()), kind) for key, kind in kinds.items())
    )


class _Expansion:
    """Counts what reading will visit, a level at a time, so that the counting is bounded too."""

    def __init__(self, size: int) -> None:
        self._room = limits.MAX_DUMP_EXPANSION * size

    def of_groups(self, config: dict[Any, Any]) -> None:
        self._spend(config.values())
        self._spend(group.get("ranks") for group in config.values() if type(group) is dict)

    def of_entries(self, entries: list[Any]) -> None:
        self._spend(entries)
        records = [entry for entry in entries if type(entry) is dict]
        for key in (*_LISTS, *_LISTS_OF_LISTS):
            self._spend(values := list(map(dict.get, records, repeat(key))))
            if key in _LISTS_OF_LISTS:
                self._spend(chain.from_iterable([value for value in values if type(value) is list]))

    def _spend(self, values: Iterable[Any]) -> None:
        self._room -= sum(map(length_hint, values))
        if self._room < 0:
            times = limits.MAX_DUMP_EXPANSION
            message = f"the pickle's references expand it more than {times} times"
            raise limits.LimitExceeded("dump-expansion", message)


def _checked(value: Any, kind: Any, record: str, faults: FaultLog) -> Any:
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        faults.add("schema", "dump", shorten(str(error), 200), Place(record))
        return None


def _entries(raw: list[Any], expansion: _Expansion, faults: FaultLog) -> list[Any]:
    """The sound entries. Each part of ``raw`` is dropped as soon as it has been read."""
    entries: list[Any] = []
    for start in range(0, len(raw), _AT_ONCE):
        part = raw[start : start + _AT_ONCE]
        raw[start : start + _AT_ONCE] = [None] * len(part)
        expansion.of_entries(part)
        try:
            entries += msgspec.convert(part, list[_Entry])  # type: ignore[valid-type]
        except (msgspec.ValidationError, UnicodeError):
            numbered = enumerate(part, start)
            checked = (_checked(item, _Entry, f"entry {n}", faults) for n, item in numbered)
            entries += [entry for entry in checked if entry is not None]
    return entries


def _read_groups(config: dict[Any, Any], recording: Recording, faults: FaultLog) -> dict[int, str]:
    """Note the groups' members. Returns the names of old dumps' groups, by ``pg_id``."""
    names: dict[int, str] = {}
    seen: Counter[str] = Counter()
    for key, value in config.items():
        is_old = isinstance(value, list)
        group = _checked({"ranks": value} if is_old else value, _Config, "pg_config", faults)
        if group is None or not isinstance(key, str | int):
            continue
        is_short_text = isinstance(group.ranks, str) and len(group.ranks) <= _CACHED_CHARACTERS
        size, packed = (_cached_members if is_short_text else _members)(group.ranks)
        if not size:
            continue
        name = str(key)[:256]
        if not name:  # Up to torch 2.14, gloo lists only this, and numbers its members from 0.
            recording.last_group_size = size
            continue
        if is_old and _NUMBER.fullmatch(name):
            # Ranks number their groups differently, so only its members identify one.
            members = as_ranges(group.ranks, limit=size)
            seen[members] += 1
            if name != DEFAULT_GROUP:
                name = f"[{members}]" + (f"#{seen[members]}" if seen[members] > 1 else "")
            names[int(key)] = name
        recording.packed_groups[name] = packed
        recording.descriptions[name] = group.desc
    return names


def _members(listed: str | list[int]) -> tuple[int, bytes]:
    """A group's size and packed ranks. The size is 0 if they cannot be ranks."""
    ranks = list(map(int, _NUMBER.findall(listed))) if isinstance(listed, str) else listed
    if not ranks or not 0 <= min(ranks) <= max(ranks) < limits.MAX_WORLD_SIZE:
        return 0, b""
    return len(ranks), pack_ranks(ranks)


_cached_members = functools.lru_cache(maxsize=CACHED_GROUPS)(_members)


def _read_status(
    status: dict[Any, Any], names: dict[int, str], recording: Recording, faults: FaultLog
) -> None:
    by_id = {}
    for key, value in status.items():
        counters = _checked(value, _Status, "pg_status", faults)
        if counters is not None and isinstance(key, str | int):
            texts = key, counters.last_enqueued_collective, counters.last_completed_collective
            if all(_NUMBER.fullmatch(str(text)) for text in texts):
                pg_id, enqueued, completed = map(int, texts)
                by_id[pg_id] = GroupCounters(enqueued, completed)
    names = {0: DEFAULT_GROUP} | _names_by_order(sorted(by_id), recording, names) | names
    for pg_id, counted in by_id.items():
        if max(counted) >= 0:
            name = names.get(pg_id) or writers.nameless_group(pg_id, recording)
            recording.counters[name] = counted


def _names_by_order(ids: list[int], recording: Recording, known: dict[int, str]) -> dict[int, str]:
    """Guess names for groups without entries: ids and names both count up as groups are made."""
    listed = recording.packed_groups.keys()
    if len(ids) != len(listed) or not all(map(_NUMBER.fullmatch, listed)):
        return {}
    guessed = dict(zip(ids, sorted(listed, key=int), strict=True))
    return guessed if known.items() <= guessed.items() else {}


def _summarise(summary: Summary, recording: Recording, entries: list[Any], refused: int) -> None:
    summary.records, summary.refused = len(entries) + refused, refused
    summary.schema = recording.version
    if world := recording.groups.get(DEFAULT_GROUP):
        summary.world_size = world.size
    elif {*recording.group_names, *recording.counters} == {DEFAULT_GROUP}:
        summary.world_size = recording.last_group_size or None
    if entries:
        summary.backend = entries[-1].profiling_name.partition(":")[0]
