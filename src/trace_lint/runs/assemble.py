"""Groups processes into runs: one job, in one profiling window."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import msgspec

from trace_lint.formats.format import Format
from trace_lint.model.run import Process, Run
from trace_lint.model.summary import Summary
from trace_lint.runs import filenames, placing
from trace_lint.runs.pair_files import anchor, find_processes

#: Windows in different folders this far apart can still be one job's, on skewed clocks.
_SKEW = 60 * 10**9
#: Ranks on one host share its clock, and are in the same steps at nearly the same time. To start
#: a job again takes longer than this.
_RELAUNCH = 5 * 10**9
#: A file is compared only with this many windows, the nearest in time, to keep the search linear.
_NEIGHBOURS = 64


class _Cluster(msgspec.Struct, eq=False):
    folder: str
    processes: list[Process] = []
    ranks: set[int | None] = set()
    steps: set[int] = set()
    hosts: set[str] = set()
    start: float = float("inf")
    end: float = float("-inf")

    def add(self, process: Process) -> None:
        self.processes.append(process)
        self.ranks.add(process.rank)
        file = anchor(process)
        self.steps.update(step.number for step in file.steps)
        if file.host_name:
            self.hosts.add(file.host_name)
        if file.start is not None and file.end is not None:
            self.start = min(self.start, file.base_time + file.start)
            self.end = max(self.end, file.base_time + file.end)

    def absorb(self, other: _Cluster) -> None:
        for process in other.processes:
            self.add(process)

    def shares_rank(self, other: _Cluster) -> bool:
        return bool((self.ranks & other.ranks) - {None})

    def same_window(self, other: _Cluster) -> bool:
        other_steps = self.steps and other.steps and self.steps.isdisjoint(other.steps)
        return self.start < other.end and other.start < self.end and not other_steps

    def is_other_launch(self, other: _Cluster) -> bool:
        """Whether one host ran the same steps at two times."""
        shares_clock = not self.hosts.isdisjoint(other.hosts)
        return shares_clock and self.steps == other.steps and self.gap(other) > _RELAUNCH

    def gap(self, other: _Cluster) -> float:
        if self.start > self.end or other.start > other.end:
            return 0
        return max(0, self.start - other.end, other.start - self.end)


def assemble(files: Sequence[Summary], formats: Mapping[str, Format]) -> list[Run]:
    processes = find_processes(file for file in files if file.stage)
    clusters = _profiled([process for process in processes if process.kineto])
    clusters += _unprofiled([process for process in processes if not process.kineto], clusters)
    runs = [Run(cluster.processes) for cluster in clusters]
    for run in runs:
        run.processes.sort(key=_process_order)
        for process in run.processes:
            for file in process.files:
                file.rank = process.rank
    if stageless := [file for file in files if file.is_trace and not file.stage]:
        placing.place(stageless, runs, formats)
        for run in runs:
            run.processes.sort(key=_process_order)
    runs.sort(key=_run_order)
    _place_damaged([file for file in files if file.kind == "unknown"], runs, formats)
    by_folder = defaultdict(list)
    for file in files:
        by_folder[file.folder].append(file)
    worked_out: dict[Hashable, Any] = {}
    for run in runs:
        run.worked_out = worked_out
        run.folders = {file.folder: by_folder[file.folder] for file in run.files}
    return runs


def _run_order(run: Run) -> list[int | str]:
    first = anchor(run.processes[0]) if run.processes else run.shared[0]
    return filenames.natural_order(first.path)


def _process_order(process: Process) -> tuple[bool, int, int, str]:
    return process.rank is None, process.rank or 0, -len(process.files), anchor(process).path


def _is_solitary(process: Process) -> bool:
    """A trace with no sign of belonging to a distributed job."""
    file = anchor(process)
    return file.stated_rank is None and not (file.calls or file.kernels or file.is_cut)


def _profiled(processes: list[Process]) -> list[_Cluster]:
    clusters: list[_Cluster] = []
    folders: dict[str, list[Process]] = defaultdict(list)
    for process in processes:
        folders[anchor(process).folder].append(process)
    worlds: dict[int | None, list[_Cluster]] = defaultdict(list)
    for folder, found in sorted(folders.items()):
        sizes = {anchor(process).world_size for process in found} - {None}
        ranked = {process.rank for process in found if process.rank_source == "header"}
        jobs: dict[int | None, list[Process]] = defaultdict(list)
        for process in found:
            fills_gap = len(sizes) == 1 and process.rank not in {None, *ranked}
            if _is_solitary(process) and not fills_gap:
                if process.rank_source == "name":
                    process.rank, process.rank_source = None, ""
                clusters.append(_cluster(folder, [process]))
            else:
                only = min(sizes, key=str) if len(sizes) == 1 else None
                jobs[anchor(process).world_size or only].append(process)
        for world, members in jobs.items():
            elsewhere = list(worlds[world])
            windows = _windows(folder, members)
            worlds[world] += [window for window in windows if not _merge(window, elsewhere, world)]
    return clusters + [cluster for same in worlds.values() for cluster in same]


def _cluster(folder: str, processes: list[Process]) -> _Cluster:
    cluster = _Cluster(folder)
    for process in processes:
        cluster.add(process)
    return cluster


def _windows(folder: str, processes: list[Process]) -> list[_Cluster]:
    """One job's processes in one folder, split by time if a rank or a launch is repeated."""
    ranks = [process.rank for process in processes]
    singles = sorted((_cluster(folder, [p]) for p in processes), key=lambda c: c.start)
    if len(set(ranks)) == len(ranks) and not _holds_two_launches(singles):
        return [_cluster(folder, processes)]
    overlapping: list[_Cluster] = []
    for single in singles:
        same = (
            other for other in reversed(overlapping[-_NEIGHBOURS:]) if other.same_window(single)
        )
        if home := next(same, None):
            home.absorb(single)
        else:
            overlapping.append(single)
    windows: list[_Cluster] = []
    by_steps: dict[frozenset[int], list[_Cluster]] = defaultdict(list)
    for cluster in overlapping:
        # On skewed clocks, one window falls apart; its pieces have other ranks and the same steps.
        alike = [
            window
            for window in _candidates(cluster, windows, by_steps)
            if not window.shares_rank(cluster)
            and not window.is_other_launch(cluster)
            and None not in cluster.ranks
        ]
        if alike:
            min(alike, key=cluster.gap).absorb(cluster)
        else:
            windows.append(cluster)
            by_steps[frozenset(cluster.steps)].append(cluster)
    return windows


def _candidates(
    cluster: _Cluster, windows: list[_Cluster], by_steps: dict[frozenset[int], list[_Cluster]]
) -> list[_Cluster]:
    """The latest windows with a cluster's steps or, if it has none, with any."""
    return (by_steps[frozenset(cluster.steps)] if cluster.steps else windows)[-_NEIGHBOURS:]


def _holds_two_launches(singles: list[_Cluster]) -> bool:
    """Whether a host ran the same steps twice. ``singles`` have one process each, oldest first."""
    earliest: dict[frozenset[str], _Cluster] = {}
    return any(earliest.setdefault(frozenset(c.hosts), c).is_other_launch(c) for c in singles)


def _merge(cluster: _Cluster, others: list[_Cluster], world_size: int | None) -> bool:
    """Join the ranks that one job wrote into another folder, if there are any."""
    fitting = [
        other
        for other in others
        if world_size != 1
        and None not in cluster.ranks
        and not other.shares_rank(cluster)
        and not other.is_other_launch(cluster)
        and other.gap(cluster) <= _SKEW
    ]
    if not fitting:
        return False
    depth = filenames.shared_depth
    min(fitting, key=lambda o: (-depth(o.folder, cluster.folder), o.gap(cluster))).absorb(cluster)
    return True


def _unprofiled(processes: list[Process], profiled: list[_Cluster]) -> list[_Cluster]:
    """Without a time window, a process goes with the files that are named like its own."""

    def key(file: Summary) -> Hashable:
        return filenames.folder_pattern(file), filenames.pattern(file)

    by_name: dict[Hashable, dict[_Cluster, None]] = defaultdict(dict)
    for cluster in profiled:
        for process in cluster.processes:
            for file in process.files:
                by_name[key(file)][cluster] = None
    clusters = []
    for process in sorted(processes, key=lambda p: (-len(p.files), anchor(p).path)):
        first = anchor(process)
        alike = [cluster for file in process.files for cluster in by_name[key(file)]]
        home = next((c for c in alike if process.rank is None or process.rank not in c.ranks), None)
        home = home or next((c for c in alike if _holds_copy(c, first)), None)
        if home is None or (process.rank is None and not first.calls and not first.comm_nodes):
            clusters.append(home := _Cluster(first.folder))
        home.add(process)
        for file in process.files:
            by_name[key(file)][home] = None
    return clusters


def _holds_copy(cluster: _Cluster, file: Summary) -> bool:
    same = (file.kind, file.folder, file.lineage)
    files = (other for process in cluster.processes for other in process.files)
    return file.lineage is not None and any((f.kind, f.folder, f.lineage) == same for f in files)


def _place_damaged(files: list[Summary], runs: list[Run], formats: Mapping[str, Format]) -> None:
    homes = {
        (filenames.folder_pattern(file), filenames.pattern(file)): (run, file.kind)
        for run in (runs if files else [])
        for process in run.processes
        for file in process.files
    }
    for file in files:
        file.rank = filenames.rank_in_name(file)
        if home := homes.get((filenames.folder_pattern(file), filenames.pattern(file))):
            run, file.likely_kind = home
            file.rank = filenames.rank_in_name(file, formats[file.likely_kind].rank_in_name)
            run.damaged.append(file)
