"""Rules that measure what a hang or an abort leaves in the traces."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from trace_lint import Problem, Run, Severity, Skip, Summary, rule
from trace_lint.text import duration, listing, name_ranks, plural
from trace_lint_rules import hints
from trace_lint_rules.checks.matching import Occurrence, members_by_group, occurrences, witnesses

#: Half of NCCL's default timeout.
STALL_SECONDS = 300


class Wait(NamedTuple):
    file: Summary
    op: str
    group: str | None
    step: int | None
    record: int
    start: int
    length: int

    def __str__(self) -> str:
        group = f" in group {self.group}" if self.group else ""
        return self.op + group + ("" if self.step is None else f" of step {self.step}")


def waits(file: Summary, seconds: float) -> list[Wait]:
    """The collectives that took at least this long, in order of time."""
    least, found = seconds * 1e9, []
    for kernel in file.kernels:
        if kernel.dur >= least:
            call = None if kernel.call is None else file.calls[kernel.call]
            op, group, step = (
                (call.op, call.group, call.step) if call else (kernel.op, kernel.group, None)
            )
            found.append(Wait(file, op, group, step, kernel.record, kernel.ts, kernel.dur))
    for call in file.calls:
        if call.dur >= least and call.ts is not None and call.backend != "nccl":
            found.append(Wait(file, call.op, call.group, call.step, call.record, call.ts, call.dur))
    return sorted(found, key=lambda wait: wait.start)


class _Peers:
    """What the other ranks did about a collective that one rank waited in."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.seen = {rank: occurrences(p.kineto) for rank, p in run.ranks.items() if p.kineto}
        self.told: dict[Occurrence, str] = {}

    def account(self, wait: Wait) -> str | None:
        own = self.seen.get(-1 if wait.file.rank is None else wait.file.rank, {})
        key = next((key for key, (_, start, _) in own.items() if start == wait.start), None)
        if key is not None and key not in self.told:
            self.told[key] = self._account(wait, key)
        return self.told.get(key) if key else None

    def _account(self, wait: Wait, key: Occurrence) -> str:
        run, began = self.run, wait.file.base_time + wait.start
        group = run.groups.get(wait.group or "")
        ranks = group.members if group else range(run.world_size or 0) or list(self.seen)
        fates: dict[str, list[int]] = defaultdict(list)
        latest = 0
        for rank in ranks:
            file = run.ranks[rank].kineto if rank in self.seen else None
            if file is None:
                fates["no trace for"].append(rank)
            elif key not in self.seen[rank]:
                fates[
                    "the trace is cut before it on" if file.is_cut else "never reached by"
                ].append(rank)
            elif (delay := file.base_time + self.seen[rank][key][1] - began) > wait.length / 2:
                fates["late:"].append(rank)
                latest = max(latest, delay)
        said = [
            f"{fate} {name_ranks(fates[fate])}"
            + (f", by up to {duration(latest)}" if fate == "late:" else "")
            for fate in (
                "late:",
                "never reached by",
                "the trace is cut before it on",
                "no trace for",
            )
            if fate in fates
        ]
        if fates.keys() <= {"no trace for"}:
            said.insert(0, "every traced rank entered it in time")
        return "; ".join(said)


@rule(group="kineto", severity=Severity.WARNING, hint=hints.FLIGHT_RECORDER, standalone=True)
def stalled_collective(run: Run, *, seconds: float = STALL_SECONDS) -> Iterator[Problem]:
    """A collective waits for minutes, near NCCL's timeout.

    ## Why it matters
    A kernel's time includes waiting for its peers, so some rank was very late or never came. The
    wait also swamps every breakdown of the trace.

    ## When it is harmless
    One rank compiles, loads data or writes a checkpoint while the others wait for it.

    ## Fix
    Look at the ranks that were late, and use PyTorch's flight recorder for the rest. If your
    timeout is not the default ten minutes, set `seconds` to about half of it.
    """
    traces = [file for file in run.stage("kineto") if file.kernels or file.calls]
    if not traces:
        raise Skip("no collectives in a Kineto trace")
    stalls = [found[0] for file in traces if (found := waits(file, seconds))]
    peers = _Peers(run) if stalls and len(run.ranks) > 1 else None
    for wait in stalls:
        yield Problem(
            f"{wait} waited {duration(wait.length)} on {name_ranks([wait.file.rank])}",
            wait.file,
            f"event {wait.record}",
            cause=peers.account(wait) if peers else None,
            caused_by=("aborted-run",),
            interval=(wait.start, wait.start + wait.length),
        )


def _ended_early(run: Run) -> list[Summary]:
    """Files whose collectives are the beginning of another rank's, and no more."""
    early: dict[Summary, None] = {}
    for _, members in members_by_group(run, witnesses(run)):
        longest = max((member.items for member in members or []), key=len, default=())
        for member in members or []:
            done = len(member.items)
            if member.fixed_end and done < len(longest) and member.items == longest[:done]:
                early[member.file] = None
    # A host ET is written as the job runs, so where it is cut is where the process died.
    hosts = [
        (f, [c.op for c in f.calls if c.op not in ("send", "recv")]) for f in run.stage("host")
    ]
    most = max((ops for _, ops in hosts), key=len, default=[])
    early.update(
        (file, None)
        for file, ops in hosts
        if file.fault("truncated") and len(ops) < len(most) and ops == most[: len(ops)]
    )
    return [file for file in early if not file.kind.startswith("chakra")]


@rule(group="ranks", severity=Severity.ERROR, hint=hints.FLIGHT_RECORDER)
def aborted_run(run: Run, *, seconds: float = STALL_SECONDS) -> Iterator[Problem]:
    """The files show a job that died: some are cut, beside a stall or sequences that end early.

    ## Why it matters
    The traces describe a failure, not the steady state. NCCL leaves no mark of an abort in a
    trace, so these signs are all there is.

    ## When it is harmless
    The failure is what you set out to record.

    ## Fix
    Read the log of the ranks whose files are cut, and rerun with the flight recorder.
    """
    if not run.is_distributed:
        raise Skip("a single process")
    cut = [
        file
        for file in run.files
        if file.kind not in ("linked", "chakra", "chakra-json")
        and file.likely_kind in (None, "kineto", "host")
        if any(
            f.key in ("json", "empty") or (f.kind, f.key) == ("truncated", "gzip")
            for f in file.faults
        )
    ]
    stalls = [wait for file in run.stage("kineto") for wait in waits(file, seconds)]
    early = _ended_early(run) if cut or stalls else []
    profiled = bool(run.stage("kineto"))
    unsaved = [p.host for p in run.processes if profiled and p.host in cut and not p.kineto]
    if not ((cut and (stalls or early or unsaved)) or (stalls and early)):
        return
    signs = []
    if stalls:
        longest = max(stalls, key=lambda wait: wait.length)
        ranks = name_ranks(wait.file.rank for wait in stalls)
        signs.append(f"{longest} waited {duration(longest.length)} on {ranks}")
    for file in [*early, *unsaved][:1]:
        last = (
            f" after {file.calls[-1].op}, its collective {len(file.calls):,}"
            if file and file.calls
            else ""
        )
        signs.append(f"{name_ranks([file.rank if file else None])} stops early{last}")
    if cut:
        names = listing((file.name for file in cut), 2)
        signs.append(f"{plural(len(cut), 'file is', 'files are')} cut short ({names})")
    first, *others = dict.fromkeys([*(wait.file for wait in stalls[:1]), *early, *cut])
    yield Problem(f"the job died: {'; '.join(signs)}", first, related=others)
