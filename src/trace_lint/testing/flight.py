"""Builds the flight-recorder dumps and the watchdog log of a job, sound or hung."""

from __future__ import annotations

import functools
import json
import pickle
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

_EPOCH_NS, _CALL_NS, _TIMEOUT_MS = 1_760_000_000 * 10**9, 10**6, 600_000
_TORCH = "/venv/lib/python3.12/site-packages/torch/distributed"
Entry = dict[str, Any]


@functools.cache
def _frame(name: str, filename: str, line: int) -> dict[str, Any]:
    """Entries share their frames, as in torch's dumps."""
    return {"name": name, "filename": filename, "line": line}


class FlightJob:
    """Each call adds an entry to some ranks' recorders. Group ``"0"`` is the world.

    ``state`` is ``completed``, ``started`` or ``scheduled``. ``writer`` is the backend's own
    recorder, torch's generic ``hook`` (nccl2, and gloo in torch 2.16) or ``torchcomms``. gloo's own
    records no state and no message, and only retires what is completed. ``entries`` holds each
    rank's list, to alter.
    """

    def __init__(
        self,
        world_size: int = 4,
        *,
        backend: str = "nccl",
        groups: Mapping[str, Sequence[int]] | None = None,
        writer: Literal["backend", "hook", "torchcomms"] = "backend",
    ) -> None:
        self.backend = backend
        self.writer = writer
        self._is_old_gloo = (backend, writer) == ("gloo", "backend")
        self.groups = {"0": list(range(world_size))} | {
            name: list(ranks) for name, ranks in (groups or {}).items()
        }
        self.entries: list[list[Entry]] = [[] for _ in range(world_size)]
        self._counters: Counter[tuple[int, str, bool]] = Counter()
        self._ids: list[dict[str, int]] = [{} for _ in range(world_size)]
        for name, ranks in self.groups.items():
            for rank in ranks:
                self._ids[rank][name] = len(self._ids[rank])

    def call(
        self,
        op: str = "all_reduce",
        *,
        group: str = "0",
        ranks: Iterable[int] | None = None,
        state: str = "completed",
        size: int = 1024,
        dtype: str = "Float",
        line: int = 20,
        waited: float = 601,
    ) -> FlightJob:
        """A collective. ``waited``: the seconds from a ``started`` call to the dump."""
        for rank in self.groups[group] if ranks is None else ranks:
            self._counters[rank, group, False] += 1
            entry = self._add(rank, group, op, state, line, waited)
            if op != "barrier" or self.writer != "hook":
                has_list = op == "all_gather" and self.writer == "hook"
                outputs = len(self.groups[group]) if has_list else 1
                entry.update(input_sizes=[[size]], output_sizes=[[size]] * outputs)
                entry.update(input_dtypes=[dtype], output_dtypes=[dtype] * outputs)
        return self

    def exchange(
        self,
        rank: int,
        *transfers: tuple[str, int],
        group: str = "0",
        state: str = "completed",
        size: int = 1024,
        line: int = 30,
    ) -> FlightJob:
        """A ``("send", peer)`` or ``("recv", peer)``, by global rank. Several make a batch."""
        members, is_batch = self.groups[group], len(transfers) > 1
        is_coalesced = is_batch and self.writer == "backend" and not self._is_old_gloo
        for place, (op, peer) in enumerate(transfers):
            self._counters[rank, group, True] += not (is_coalesced and place)
            if self._is_old_gloo:
                continue
            arrow = "->" if op == "send" else "<-"
            name = f"{op} {members.index(rank)}{arrow}{members.index(peer)}"
            shown = op if self.writer == "torchcomms" else name
            entry = self._add(rank, group, shown, "scheduled" if is_coalesced else state, line)
            entry["is_p2p"] = self.writer != "torchcomms"
            one_side = ["input" if op == "send" else "output"]
            for side in ["input", "output"] if self.writer == "backend" else one_side:
                entry.update({f"{side}_sizes": [[size]], f"{side}_dtypes": ["Float"]})
            if is_batch and self.backend == "nccl2":
                entry.update(state="scheduled", retired=True, time_discovered_completed_ns=None)
        if is_coalesced:
            self._add(rank, group, "coalesced", state, line)
        return self

    def _add(
        self, rank: int, group: str, name: str, state: str, line: int, waited: float = 601
    ) -> Entry:
        record = len(self.entries[rank])
        created, done = _EPOCH_NS + record * _CALL_NS, state == "completed"
        is_untold = self._is_old_gloo or (self.writer == "hook" and not done)
        shown = "scheduled" if is_untold else state
        collectives, messages = (self._counters[rank, group, is_p2p] for is_p2p in (False, True))
        entry = {
            "frames": [
                _frame("collective", f"{_TORCH}/distributed_c10d.py", 2400),
                _frame("wrapper", f"{_TORCH}/c10d_logger.py", 83),
                _frame("step", "/app/train.py", line),
                _frame("<module>", "/app/train.py", 99),
            ],
            "record_id": record,
            "pg_id": self._ids[rank][group],
            "process_group": (group, "default_pg" if group == "0" else "undefined"),
            "collective_seq_id": collectives,
            "p2p_seq_id": 0 if self._is_old_gloo else messages,
            "op_id": collectives + messages - (self.writer == "hook"),
            "profiling_name": f"{self.backend}:{name}",
            "time_created_ns": created,
            "input_sizes": [],
            "input_dtypes": [],
            "output_sizes": [],
            "output_dtypes": [],
            "state": shown,
            "time_discovered_started_ns": created + int(waited * 1e9)
            if shown == "started"
            else None,
            "time_discovered_completed_ns": created + _CALL_NS if shown == "completed" else None,
            "retired": done,
            "timeout_ms": _TIMEOUT_MS,
            "is_p2p": False,
        }
        if self.writer == "torchcomms":
            entry.update(pg_id=0, collective_seq_id=record, p2p_seq_id=0, op_id=record)
            entry["process_group"] = group, self.backend
        self.entries[rank].append(entry)
        return entry

    def dump(self, rank: int, *, keep: int = 2000, active_only: bool = False) -> dict[str, Any]:
        """One rank's dump, of a buffer that holds ``keep`` entries."""
        names = [""] if self._is_old_gloo else self._ids[rank]
        # All that gloo's own recorder lists is the size of the last group that the rank joined.
        members = self.groups | {"": list(range(len(self.groups[list(self._ids[rank])[-1]])))}
        return {
            "version": "2.10",
            "pg_config": {n: {"name": n, "desc": "", "ranks": str(members[n])} for n in names},
            "pg_status": {} if self.writer == "torchcomms" else self._status(rank),
            "entries": [
                e for e in self.entries[rank][-keep:] if not (active_only and e["retired"])
            ],
        }

    def _status(self, rank: int) -> dict[str, dict[str, int]]:
        status: dict[str, dict[str, int]] = {}
        for entry in self.entries[rank]:
            counters = status.setdefault(str(entry["pg_id"]), {"last_completed_collective": -1})
            is_p2p = entry["is_p2p"] or entry["profiling_name"].endswith("coalesced")
            number = entry["p2p_seq_id" if is_p2p else "collective_seq_id"]
            number = entry["op_id"] if self.writer == "hook" or self._is_old_gloo else number
            counters["last_enqueued_collective"] = number
            if entry["state"] == "completed" or (self._is_old_gloo and entry["retired"]):
                counters["last_completed_collective"] = number
        return status

    def write(
        self,
        folder: Path,
        name: str = "nccl_trace_rank_{}",
        *,
        ranks: Iterable[int] | None = None,
        keep: int = 2000,
        active_only: bool = False,
    ) -> Path:
        """Write a dump for each rank: JSON if the name ends so, and otherwise a pickle."""
        folder.mkdir(parents=True, exist_ok=True)
        for rank in self.groups["0"] if ranks is None else ranks:
            dump = self.dump(rank, keep=keep, active_only=active_only)
            if name.endswith(".json"):
                dump["entries"] = [
                    {key: value for key, value in entry.items() if key != "frames"}
                    for entry in dump["entries"]
                ]
                data = json.dumps(dump, sort_keys=True).encode()
            else:
                data = pickle.dumps(dump, protocol=2)
            (folder / name.format(rank)).write_bytes(data)
        return folder

    def log(self) -> str:
        """What the watchdogs print: a timeout for each rank's first unfinished collective."""
        lines = []
        for rank, entries in enumerate(self.entries):
            waiting = [entry for entry in entries if not entry["retired"] and not entry["is_p2p"]]
            if waiting:
                lines += self._timeout_lines(rank, waiting[0])
        return "".join(line + "\n" for line in lines)

    def _timeout_lines(self, rank: int, entry: Entry) -> list[str]:
        (group, description), seq = entry["process_group"], entry["collective_seq_id"]
        local, size = self.groups[group].index(rank), sum(n for (n,) in entry["input_sizes"])
        op = entry["profiling_name"].partition(":")[2].replace("_", "").upper()
        lead = f"[rank{rank}]:[E1009 09:03:20.157450000 ProcessGroupNCCL.cpp:616]"
        prefix = f"{lead} [PG ID {entry['pg_id']} PG GUID {group}({description}) Rank {local}]"
        caught = (
            f"[Rank {local}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={seq},"
            f" OpType={op}, NumelIn={size}, NumelOut={size}, Timeout(ms)={_TIMEOUT_MS}) ran for"
            f" {_TIMEOUT_MS + 17} milliseconds before timing out."
        )
        return [
            f"{lead} {caught}",
            f"{prefix} Timeout at NCCL work: {seq}, last enqueued NCCL work:"
            f" {self._counters[rank, group, False]}, last completed NCCL work: {seq - 1}.",
            f"{prefix} Process group watchdog thread terminated with exception: {caught}",
        ]
