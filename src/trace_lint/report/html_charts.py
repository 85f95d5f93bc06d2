"""The HTML report's pictures: the ledger, and a time strip for each rank."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby

from trace_lint.model.summary import STAGES
from trace_lint.report import wording
from trace_lint.report.model import CollectiveRow, RunReport, Timeline
from trace_lint.text import duration, name_ranks, plural

#: About a screen of each is open, and the rest is folded away.
_OPEN_LEDGERS, _OPEN_STRIPS, _STRIPS_IN_FOLD = 3, 16, 128
#: A strip's size in SVG units, and the width below which a box would not be seen.
_WIDTH, _HEIGHT, _THINNEST = 1000, 30, 1.5
#: The top and the height of each lane of a strip.
_WHOLE, _STEP_LANE, _COMM_LANE, _BELOW_STEPS = (0, _HEIGHT), (0, 5), (24, 6), (6, 24)
#: The GPU's outline rises from its floor by this much at the busiest level.
_GPU_FLOOR, _GPU_RISE, _BUSIEST = 22, 15, 9
#: The mark where records stop, as a share of the strip.
_STOP_SHARE = 1 / 250
_LEGEND = {
    "step": "step",
    "gpu": "GPU busy",
    "comm": "collective",
    "stall": "stall",
    "stop": "records stop",
}


def ledger(run: RunReport) -> Iterator[str]:
    tables = wording.ledger_tables(run)
    if tables:
        yield "<h3>Collectives, stage by stage</h3>"
    for at, (ranks, rows) in enumerate(tables):
        if at == _OPEN_LEDGERS:
            others = sum(len(ranks) for ranks, _ in tables[at:])
            yield f"<details><summary>{plural(others, 'more rank')}</summary>"
        stages = [stage for stage in STAGES if any(getattr(row, stage) is not None for row in rows)]
        each = ", each" if len(ranks) > 1 else ""
        yield f'<table class="ledger"><tr><th>{name_ranks(ranks)}{each}<th>calls'
        yield "".join(f"<th>{stage}" for stage in stages) + "<th>"
        yield from (_ledger_row(row, stages) for row in rows)
        yield "</table>"
    if len(tables) > _OPEN_LEDGERS:
        yield "</details>"


def _ledger_row(row: CollectiveRow, stages: Sequence[str]) -> str:
    group = f' <span class="quiet">group {escape(row.group)}</span>' if row.group else ""
    cells, gone = [f"<tr><td>{row.op}{group}<td>{row.calls:,}"], 0
    for stage in stages:
        count, lost = getattr(row, stage), row.lost.get(stage, 0)
        if count is None:
            cells.append('<td class="quiet">no file')
            continue
        kept, missing, earlier = (
            100 * n / max(row.calls, count + lost + gone) for n in (count, lost, gone)
        )
        label = f"{count:,}" + (f" <b>&minus;{lost:,}</b>" if lost else "")
        cells.append(
            f'<td><div class="bar"><i class="kept" style="width:{kept:.1f}%"></i>'
            f'<i class="lost" style="width:{missing:.1f}%"></i>'
            f'<i class="gone" style="width:{earlier:.1f}%"></i></div>{label}'
        )
        gone += lost
    return "".join(cells) + f"<td>{escape(row.note)}"


def _trouble(line: Timeline) -> tuple[bool, bool, bool, bool]:
    return line.cut, line.gpu_stops is not None, line.stall is not None, not line.gpu


def strips(run: RunReport) -> Iterator[str]:
    lines = run.timelines
    if not lines:
        return
    span = max(max(line.gpu_end for line in lines), 1e-6)
    yield "<h3>Time</h3><p class=legend>"
    yield " ".join(f'<i class="{kind}"></i>{name}' for kind, name in _LEGEND.items()) + "</p>"
    ticks = "".join(f"<span>{duration(span * 1e9 * at / 4) if at else 0}</span>" for at in range(5))
    yield f'<div class="strip"><span></span><div class="axis">{ticks}</div></div>'
    if len(lines) <= _OPEN_STRIPS:
        yield from (_strip(line, span) for line in lines)
        return
    # Show a few of each kind, the rarest first, so that one odd rank in a thousand is in view.
    kinds = [list(alike) for _, alike in groupby(sorted(lines, key=_trouble), _trouble)]
    shown = max(1, _OPEN_STRIPS // 2 // len(kinds))
    for alike in sorted(kinds, key=len):
        yield from (_strip(line, span) for line in alike[:shown])
        if rest := alike[shown:]:
            yield (
                '<p class="quiet alike">and of the same kind,'
                f" {name_ranks(line.rank for line in rest)}</p>"
            )
    for start in range(0, len(lines), _STRIPS_IN_FOLD):
        fold = lines[start : start + _STRIPS_IN_FOLD]
        yield f"<details><summary>{name_ranks(line.rank for line in fold)}</summary>"
        yield from (_strip(line, span) for line in fold)
        yield "</details>"


def _strip(line: Timeline, span: float) -> str:
    def box(kind: str, start: float, end: float, lane: tuple[int, int], title: str = "") -> str:
        top, height = lane
        x, width = start / span * _WIDTH, max(_THINNEST, (end - start) / span * _WIDTH)
        shape = (
            f'<rect class="{kind}" x="{min(x, _WIDTH - _THINNEST):.1f}" width="{width:.1f}"'
            f' y="{top}" height="{height}"'
        )
        return f"{shape}><title>{title}</title></rect>" if title else f"{shape}/>"

    shapes = [box("window", line.start, line.end, _WHOLE)]
    shapes += (
        box(f"step s{at % 2}", a, b, _STEP_LANE, f"step {n}")
        for at, (n, a, b) in enumerate(line.steps)
    )
    if line.gpu:
        x, slice_width = (
            line.start / span * _WIDTH,
            (line.gpu_end - line.start) / span * _WIDTH / len(line.gpu),
        )
        outline = "".join(
            f"V{_GPU_FLOOR - int(level) * _GPU_RISE / _BUSIEST:.0f}"
            f"h{len(list(same)) * slice_width:.2f}"
            for level, same in groupby(line.gpu)
        )
        shapes.append(f'<path class="gpu" d="M{x:.1f} {_GPU_FLOOR}{outline}V{_GPU_FLOOR}z"/>')
    shapes += (box("comm", start, end, _COMM_LANE) for start, end in line.collectives)
    notes = []
    if line.stall:
        notes.append(f"waits {duration((line.stall[1] - line.stall[0]) * 1e9)}")
        shapes.append(box("stall", *line.stall, _BELOW_STEPS, notes[-1]))
    for at, note in (
        (line.gpu_stops, "GPU records stop"),
        (line.end if line.cut else None, "file is cut"),
    ):
        if at is not None:
            notes.append(note)
            shapes.append(box("stop", at, at + span * _STOP_SHARE, _WHOLE, note))
    notes += [] if line.gpu or line.cut else ["no GPU events"]
    label = "rank ?" if line.rank is None else f"rank {line.rank}"
    return (
        f'<div class="strip"><span title="{escape(line.path)}">{label}'
        f" <small>{', '.join(notes)}</small></span>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" preserveAspectRatio="none" role="img"'
        f' aria-label="{label}">'
        f"{''.join(shapes)}</svg></div>"
    )
