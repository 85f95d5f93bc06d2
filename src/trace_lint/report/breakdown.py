"""A run's breakdowns as sentences and tables."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from trace_lint.model.breakdown import IDLE_PARTS, NAMES_KEPT, PARTS, WORK_PARTS, Breakdown, growth
from trace_lint.model.vitals import Vitals
from trace_lint.text import byte_size, duration, name_ranks, percent

_HEADINGS = {
    "compute": "compute", "communication": "exposed", "copies": "copies", "waiting": "waiting",
    "loading": "loading", "compiling": "compiling", "checkpointing": "checkpoint",
    "operators": "operators", "unrecorded": "unrecorded",
}  # fmt: skip
#: By subject: whose time is split.
SUBJECTS = {"gpu": "GPU time", "cpu": "CPU time", "host": "Host time"}
#: A sentence leaves out a part below this share, which would round to nothing.
_VISIBLE_SHARE = 0.005
#: A sentence should fit a line of this many columns, with its lead.
_LINE_WIDTH = 99
#: A part with this share would be missed, so it is named even if the line then wraps.
_LARGE_SHARE = 0.1
#: The steps that did not stall get a sentence of their own if a part's share differs by this much.
_SKEWED_SHARE = 0.1
#: Ranks differ by this share of a step, and by these microseconds, without any being late.
_JITTER = 0.02, 100
#: Collectives on worker threads, such as gloo's, also wait for the scheduler's time slices.
_JITTER_ON_THREADS = 0.1, 2000
#: A second reason for being late is named if it has this share of the first.
_SECOND_CAUSE = 0.5

Ranked = tuple[Vitals, Breakdown]


def time(microseconds: float) -> str:
    return duration(microseconds * 1000) if microseconds else "0"


def alike(rows: Sequence[Vitals]) -> list[Ranked]:
    """The ranks whose breakdowns can be added up: those of the commonest subject and unit."""
    kinds: dict[tuple[str, bool], list[Ranked]] = defaultdict(list)
    for row in rows:
        if row.breakdown:
            kinds[row.breakdown.subject, bool(row.by_step.step)].append((row, row.breakdown))
    return max(kinds.values(), key=len, default=[])


def unit(ranks: Sequence[Ranked]) -> str:
    return "mean step" if ranks[0][0].by_step.step else "window"


def heading(ranks: Sequence[Ranked], steps: bool = False) -> str:
    subject = ranks[0][1].subject
    when = "each step" if steps and ranks[0][0].by_step.step else f"the {unit(ranks)}"
    idle = ", with idle time by what the host does" if subject == "gpu" else ""
    return f"{SUBJECTS[subject]} in {when}{idle}"


def title(part: str, subject: str) -> str:
    """What a legend calls a part."""
    if subject == "gpu" and part in IDLE_PARTS:
        return f"idle: {PARTS[part]}"
    return "other operators" if (part, subject) == ("operators", "cpu") else PARTS[part]


def in_all_steps(ranks: Sequence[Ranked]) -> tuple[str, str]:
    """A lead, and the shares of the parts over all ranks and steps."""
    splits = [split for _, split in ranks]
    return _line(f"{SUBJECTS[splits[0].subject]}: ", splits)


def without_stalls(ranks: Sequence[Ranked]) -> tuple[str, str] | None:
    """The same for the usual steps, if a few long ones make the job look like another."""
    stalls = {row.by_step.step[i] for row, split in ranks for i in split.stalls()}
    if not stalls:
        return None
    usual = [
        split.of_steps(kept)
        for row, split in ranks
        if (kept := [i for i, number in enumerate(row.by_step.step) if number not in stalls])
    ]
    if not usual:
        return None
    overall, shares = _shares([split for _, split in ranks]), _shares(usual)
    if all(abs(shares[part] - overall[part]) < _SKEWED_SHARE for part in PARTS):
        return None
    which = f"step {min(stalls)}" if len(stalls) == 1 else f"{len(stalls):,} long steps"
    return _line(f"Without {which}: ", usual)


def _shares(splits: Sequence[Breakdown]) -> dict[str, float]:
    whole = sum(split.mean() for split in splits) or 1
    return {part: sum(split.mean(part) for split in splits) / whole for part in PARTS}


def _line(lead: str, splits: Sequence[Breakdown]) -> tuple[str, str]:
    """The large parts, and as many others as fit on a line."""
    shares = _shares(splits)
    shown = sorted((p for p in PARTS if shares[p] >= _VISIBLE_SHARE), key=lambda p: -shares[p])
    while len(lead + (text := _sentence(shown, shares, splits[0].subject))) > _LINE_WIDTH:
        if shares[shown.pop()] >= _LARGE_SHARE:
            break
    return lead, text


def _sentence(shown: list[str], shares: dict[str, float], subject: str) -> str:
    idle = [part for part in shown if subject == "gpu" and part in IDLE_PARTS]
    texts = [f"{title(part, subject)} {shares[part]:.0%}" for part in shown if part not in idle]
    if idle:
        reasons = ", ".join(f"{PARTS[part]} {shares[part]:.0%}" for part in idle)
        texts.append(f"idle {sum(shares[part] for part in IDLE_PARTS):.0%} ({reasons})")
    return ", ".join(texts)


class WaitedFor(NamedTuple):
    ranks: set[int | None]
    text: str


def waited_for(ranks: Sequence[Ranked]) -> WaitedFor | None:
    """The ranks that both wait less and work more than the typical one, in most steps."""
    timed = [(row, split) for row, split in ranks if "communication" in split.parts]
    if len(timed) < 2:
        return None
    by_wait = sorted(timed, key=lambda ranked: ranked[1].mean("communication"))
    peer = by_wait[len(by_wait) // 2]
    theirs = _waits_and_work(*peer)
    share, least = _JITTER_ON_THREADS if peer[0].on_threads else _JITTER
    jitter = max(share * peer[1].mean(), least)
    late = []
    for row, split in by_wait[: len(by_wait) // 2]:
        delays = [
            min(theirs[step][0] - wait, work - theirs[step][1])
            for step, (wait, work) in _waits_and_work(row, split).items()
            if step in theirs
        ]
        if delays and statistics.median_low(delays) >= jitter:
            late.append((statistics.median_low(delays), row.rank, split))
    if not late:
        return None
    delay, _, latest = max(late, key=lambda found: found[0])
    causes = growth(peer[1], latest, *WORK_PARTS).causes
    notable = [cause for cause in causes[:2] if cause.us >= _SECOND_CAUSE * causes[0].us]
    # The causes' times are left out: they are means, and the delay is a median.
    said = ", ".join(cause.title for cause in notable)
    cause = said and f" ({said})"
    when = "the median step" if peer[0].by_step.step else "the window"
    awaited = {rank for _, rank, _ in late}
    behind = f"{time(delay)} behind {name_ranks([peer[0].rank])} in {when}"
    return WaitedFor(awaited, f"{name_ranks(awaited)}, {behind}{cause}")


def _waits_and_work(row: Vitals, split: Breakdown) -> dict[int, tuple[float, float]]:
    columns = row.by_step.step or [0], split.parts["communication"], split.step_us
    return {step: (wait, whole - wait) for step, wait, whole in zip(*columns, strict=True)}


def parts_shown(ranks: Sequence[Ranked]) -> list[str]:
    return [part for part in PARTS if any(part in split.parts for _, split in ranks)]


def parts_table(ranks: Sequence[Ranked], steps: bool = False) -> list[list[str]]:
    """Each rank's mean step, or else each of its steps."""
    parts = parts_shown(ranks)
    steps = steps and bool(ranks[0][0].by_step.step)
    table = [["rank", *["step"] * steps, "total", *(_HEADINGS[part] for part in parts)]]
    for row, split in ranks:
        rank = "?" if row.rank is None else str(row.rank)
        if not steps:
            table.append([rank, time(split.mean()), *(time(split.mean(part)) for part in parts)])
            continue
        columns = [split.step_us, *(split.parts.get(p, [0] * len(split.step_us)) for p in parts)]
        for number, *times in zip(row.by_step.step, *columns, strict=True):
            table.append([rank, str(number), *map(time, times)])
    return table


def name_tables(ranks: Sequence[Ranked]) -> Iterator[list[list[str]]]:
    """The largest kernels and host operators, and the operators that wait."""

    def largest(table_of: Callable[[Breakdown], dict[str, float]]) -> list[tuple[str, float]]:
        totals: Counter[str] = Counter()
        for _, split in ranks:
            totals.update(table_of(split))
        return [(name, total / len(ranks)) for name, total in totals.most_common(NAMES_KEPT)]

    step = statistics.fmean(split.mean() for _, split in ranks)
    on_gpu = ranks[0][1].subject == "gpu"
    for heading, names in (
        ("kernel", largest(lambda split: split.names.get("compute", {})) if on_gpu else []),
        ("host operator, by self time", largest(lambda split: split.host)),
        ("label or frame, outside operators", largest(lambda s: s.names.get("unrecorded", {}))),
    ):
        # Kernels are listed however idle the GPU is.
        least = 0 if heading == "kernel" else _VISIBLE_SHARE * step
        if rows := [[time(us), percent(us, step), name] for name, us in names if us >= least]:
            yield [["time", "share", heading], *rows]
    if syncs := largest(lambda split: split.syncs):
        rows = [[f"{count:,.1f}".removesuffix(".0"), name] for name, count in syncs]
        yield [["syncs", "operator that waits for the GPU"], *rows]


def bandwidth_table(ranks: Sequence[Ranked]) -> list[list[str]]:
    """A collective's time includes waiting for peers, so the best rank is nearest to the wire."""
    by_op = defaultdict(list)
    for row, _ in ranks:
        for op, bandwidth in row.bus_bandwidth.items():
            by_op[op].append(bandwidth)
    table = [
        [op, *(_rate(pick(rates)) for pick in (statistics.median_low, max))]
        for op, rates in sorted(by_op.items())
    ]
    return table and [["bus bandwidth", "median rank", "best rank"], *table]


def _rate(gigabytes_a_second: float) -> str:
    return f"{byte_size(gigabytes_a_second * 1e9)}/s"
