"""Places the traces that stand for no ledger stage: in the run beside them, or in their own."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from trace_lint.formats.format import Format
from trace_lint.model.logs import LOG_KIND
from trace_lint.model.run import Process, Run
from trace_lint.model.summary import Summary
from trace_lint.runs import filenames, logs

#: A folder is compared only with this many jobs, the nearest by name, to keep the search linear.
_NEIGHBOURS = 64


def place(files: Sequence[Summary], runs: list[Run], formats: Mapping[str, Format]) -> None:
    """Add the files to the runs. Those that fit none make new runs."""
    files = _without_strays(files, bool(runs), formats)
    named = _ranks_in_names([file for file in files if formats[file.kind].per_rank], formats)
    sources = {file: _settle_rank(file, rank) for file, rank in named.items()}
    for alike in _sets([file for file in files if formats[file.kind].per_rank]):
        run = _home(alike, alike[0].folder, runs)
        by_rank = {process.rank: process for process in reversed(run.processes)}
        for file in alike:
            process = None if file.rank is None else by_rank.get(file.rank)
            if process is None or file.kind in process.by_kind:
                run.processes.append(process := Process(file.rank, sources[file]))
            process.by_kind[file.kind] = file
    for file in files:
        if not formats[file.kind].per_rank and file.kind != LOG_KIND:
            _home([file], file.folder, runs).shared.append(file)
    _place_logs([file for file in files if file.kind == LOG_KIND], runs)


def _place_logs(files: list[Summary], runs: list[Run]) -> None:
    """Each job's logs go with its traces. Beside traces, those without any error add nothing."""
    free, jobs = list(runs), []
    has_traces = any(run.processes for run in runs[:1])
    for job in logs.by_job(files):
        if not has_traces or any(file.named or file.has_errors for file in job.files):
            jobs.append(job)
            continue
        for file in job.files:
            file.pass_over("a job's log without an error, beside traces")
            file.faults = []
    _find_far_folders(jobs, runs)
    for job in jobs:
        candidates = list(free)
        home = _home(job.files, job.folder, candidates)
        home.shared += job.files
        if home in free:
            free.remove(home)
        else:
            home.is_beside_traces = has_traces
            runs.append(home)


def _find_far_folders(jobs: list[logs.JobLogs], runs: list[Run]) -> None:
    """Schedulers write a log far from its job's other files, so look for them where they may be.

    That is the only folder there is, or the one whose processes the log names. The rules then
    check that the files fit.
    """
    if not jobs:
        return
    folders_of: dict[int | None, set[str]] = defaultdict(set)
    for run in runs:
        members = _members(run)
        for file in members:
            folders_of[file.pid].add(members[0].folder)
    every = set().union(*folders_of.values())
    for job in jobs:
        named = (folders_of.get(pid, ()) for file in job.files for pid in file.named_pids)
        folders = every if len(jobs) == len(every) == 1 else set().union(*named)
        # Containers reuse process ids, so a log that lies among traces stays with those.
        if len(folders) == 1 and job.folder not in every:
            (job.folder,) = folders


def _without_strays(
    files: Sequence[Summary], has_runs: bool, formats: Mapping[str, Format]
) -> list[Summary]:
    """Pass over each file whose format ``accompanies`` another that is not beside it."""
    folders: dict[str, set[str]] = defaultdict(set)
    for file in files:
        if not formats[file.kind].accompanies:
            folders[file.kind].add(file.folder)
    for file in files:
        file_format = formats[file.kind]
        if file_format.accompanies and not file.named and (has_runs or any(folders.values())):
            beside = (_is_near(file.folder, folder) for folder in folders[file_format.accompanies])
            if not any(beside):
                file.pass_over(f"a {file_format.noun} beside other traces")
                file.faults = []
    return [file for file in files if file.is_trace]


def _is_near(first: str, second: str) -> bool:
    return filenames.nested(first, second) or (
        filenames.distance(first, second) <= filenames.NEAR_STEPS
    )


def _ranks_in_names(
    files: list[Summary], formats: Mapping[str, Format]
) -> dict[Summary, int | None]:
    """The rank in each file's name, by its format's pattern.

    Where that gives files that are named alike the same rank, as for ``rank3/dump.pkl`` or
    ``rank_JOB_3``, the first other guess that tells them apart is used.
    """
    named = {file: filenames.rank_in_name(file, formats[file.kind].rank_in_name) for file in files}
    siblings: dict[Hashable, list[Summary]] = defaultdict(list)
    for file in files:
        siblings[file.kind, filenames.folder_pattern(file), filenames.pattern(file)].append(file)
    for alike in siblings.values():
        # A few repeats are copies, or other nodes' leftovers.
        if len({named[file] for file in alike}) > len(alike) / 2:
            continue
        for pattern in (None, filenames.LAST_NUMBER):
            guessed = {file: filenames.rank_in_name(file, pattern) for file in alike}
            possible = {
                r for f, r in guessed.items() if r is not None and r < (f.world_size or r + 1)
            }
            if len(possible) == len(alike):
                named |= guessed
                break
    return named


def _settle_rank(file: Summary, named: int | None) -> str:
    """Set the file's rank, and say where that comes from."""
    known = {"header": file.stated_rank, "name": named, "collectives": file.implied_rank}
    source = next((source for source, rank in known.items() if rank is not None), "")
    file.rank = known.get(source)
    return source


def _sets(files: list[Summary]) -> list[list[Summary]]:
    """The files of one kind that one job wrote."""
    by_folder: dict[Hashable, list[Summary]] = defaultdict(list)
    for file in files:
        by_folder[file.kind, file.folder].append(file)
    jobs: list[_JobFiles] = []
    for part in (part for together in by_folder.values() for part in _divided(together)):
        # Each node's files may be in a folder or an archive of its own, under any name.
        fitting = (job for job in reversed(jobs[-_NEIGHBOURS:]) if job.is_other_part(part))
        home = max(fitting, key=lambda job: job.shared_depth(part[0]), default=None)
        if home is None:
            jobs.append(home := _JobFiles())
        home.add(part)
    return [job.files for job in jobs]


@dataclass(eq=False)
class _JobFiles:
    files: list[Summary] = field(default_factory=list)
    ranks: set[int] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)

    def add(self, files: list[Summary]) -> None:
        self.files += files
        self.ranks.update(file.rank for file in files if file.rank is not None)
        self.folders.add(files[0].folder)

    def shared_depth(self, file: Summary) -> int:
        return filenames.shared_depth(self.files[-1].folder, file.folder)

    def is_other_part(self, files: list[Summary]) -> bool:
        ours, theirs = self.files[-1], files[0]
        if ours.kind != theirs.kind or theirs.folder in self.folders:
            return False
        is_alike = filenames.folder_pattern(ours) == filenames.folder_pattern(theirs)
        sizes = {ours.world_size, theirs.world_size} - {None}
        is_ranked = bool(self.ranks) and theirs.rank is not None
        # A node can hold a leftover of a rank that now ran elsewhere.
        repeated = sum(file.rank in self.ranks for file in files)
        is_apart = repeated < min(len(files), len(self.files)) / 2
        return is_apart and (is_alike or (is_ranked and len(sizes) <= 1))


def _divided(files: list[Summary]) -> list[list[Summary]]:
    """One folder's files. They may be named after their hosts, so only a repeated rank divides.

    A few files beside many are copies, which stay with them.
    """
    by_name: dict[str, list[Summary]] = defaultdict(list)
    for file in files:
        by_name[filenames.pattern(file)].append(file)
    if not _repeats_rank(files):
        return [files]
    largest, *others = sorted(by_name.values(), key=len, reverse=True)
    few = [part for part in others if len(part) <= len(largest) / 2]
    return [[*largest, *chain(*few)], *(part for part in others if part not in few)]


def _repeats_rank(files: list[Summary]) -> bool:
    ranks = [file.rank for file in files if file.rank is not None]
    return len(set(ranks)) < len(ranks)


def _home(files: list[Summary], folder: str, runs: list[Run]) -> Run:
    """The nearest run that the files can belong to, or else a new one."""
    near: dict[Run, str] = {}
    for run in runs:
        theirs = min({f.folder for f in _members(run)}, key=lambda f: filenames.distance(f, folder))
        if filenames.distance(theirs, folder) <= filenames.NEAR_STEPS and _fits(files, run):
            near[run] = theirs
    fitting = [run for run, theirs in near.items() if filenames.nested(theirs, folder)]
    # A neighbouring folder is taken for the same job's only if no other could be.
    if not fitting and len(set(near.values())) == 1:
        fitting = [run for run in near if os.path.dirname(near[run]) == os.path.dirname(folder)]
    if not fitting:
        runs.append(Run([]))
        return runs[-1]
    # Of several profiling cycles, the last is the closest to what a job leaves when it ends.
    return min(fitting, key=lambda run: (filenames.distance(near[run], folder), -_end(run)))


def _members(run: Run) -> list[Summary]:
    """``run.files`` is cached, so it cannot be asked while the run still grows."""
    return [file for process in run.processes for file in process.files] + run.shared


def _end(run: Run) -> int:
    return max((f.base_time + f.end for f in _members(run) if f.end is not None), default=0)


def _fits(files: list[Summary], run: Run) -> bool:
    members, kind = _members(run), files[0].kind
    ranks = {file.rank for file in files if file.rank is not None}
    if any(other.kind == kind and other.rank in ranks for other in members):
        return False
    told = {rank for file in files for rank in file.ranks}
    if any(other.kind == kind and not told.isdisjoint(other.ranks) for other in run.shared):
        return False
    sizes = {file.world_size for file in (*files, *members) if file.world_size}
    return len(sizes) <= 1 and all(rank < size for size in sizes for rank in ranks)
