"""Builds the flight-recorder dumps and the watchdog log of a job, sound or hung."""

from __future__ import annotations

import functools
import json
import pickle
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

_EPOCH_NS, _CALL_NS, _TIMEOUT_MS = 1_760_000_000 * 10**9, 10**6, 600_000
_TORCH = "/venv/lib/python3.12/site-packages/torch/distributed"
Entry = dict[str, Any]


@functools.cache
def _frame(name: str, filename: str, line: int) -> dict[str, Any]:
    """Entries share their frames, as in torch's dumps."""
    return {"name": name, "filename": filename, "line": line}


class FlightJob:
    """Each call adds an entry to some ranks' recorders. Group ``"0"`` is the world.

    ``state`` is ``completed``, ``started`` or ``scheduled``. A gloo job records none, and only
    retires what is completed. ``entries`` holds each rank's list, to alter.
    """

    def __init__(
        self,
        world_size: int = 4,
        *,
        backend: str = "nccl",
        groups: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        self.backend = backend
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
            entry.update(input_sizes=[[size]], output_sizes=[[size]])
            entry.update(input_dtypes=[dtype], output_dtypes=[dtype])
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
        self._counters[rank, group, True] += 1
        members, is_batch = self.groups[group], len(transfers) > 1
        for op, peer in transfers:
            arrow = "->" if op == "send" else "<-"
            name = f"{op} {members.index(rank)}{arrow}{members.index(peer)}"
            entry = self._add(rank, group, name, "scheduled" if is_batch else state, line)
            entry.update(is_p2p=True, input_sizes=[[size]], output_sizes=[[size]])
        if is_batch:
            self._add(rank, group, "coalesced", state, line)
        return self

    def _add(
        self, rank: int, group: str, name: str, state: str, line: int, waited: float = 601
    ) -> Entry:
        record = len(self.entries[rank])
        created, done = _EPOCH_NS + record * _CALL_NS, state == "completed"
        shown = state if self.backend != "gloo" else "scheduled"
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
            "collective_seq_id": self._counters[rank, group, False],
            "p2p_seq_id": self._counters[rank, group, True],
            "op_id": record + 1,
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
        self.entries[rank].append(entry)
        return entry

    def dump(self, rank: int, *, keep: int = 2000, active_only: bool = False) -> dict[str, Any]:
        """One rank's dump, of a buffer that holds ``keep`` entries."""
        status: dict[str, dict[str, int]] = {}
        for entry in self.entries[rank]:
            counters = status.setdefault(str(entry["pg_id"]), {"last_completed_collective": -1})
            is_p2p = entry["is_p2p"] or entry["profiling_name"].endswith("coalesced")
            number = entry["p2p_seq_id" if is_p2p else "collective_seq_id"]
            counters["last_enqueued_collective"] = number
            if entry["retired"]:
                counters["last_completed_collective"] = number
        names = ["0"] if self.backend == "gloo" else self._ids[rank]
        config = {
            name: {"name": name, "desc": "", "ranks": str(self.groups[name])} for name in names
        }
        return {
            "version": "2.10",
            "pg_config": {"": config["0"]} if self.backend == "gloo" else config,
            "pg_status": status,
            "entries": [
                e for e in self.entries[rank][-keep:] if not (active_only and e["retired"])
            ],
        }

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
