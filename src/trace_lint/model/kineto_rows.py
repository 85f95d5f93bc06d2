"""Totals and groupings of a Kineto trace's rows, worked out a block at a time."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

from trace_lint.model.arrays import Floats, Ints, blocks, np
from trace_lint.model.kineto import KinetoTrace


def label_counts(trace: KinetoTrace, rows: Ints) -> Ints:
    """For each label, how many of these rows have it."""
    counts = np.zeros(len(trace.labels), dtype=np.int64)
    for part in blocks(rows):
        np.add.at(counts, trace.label[part], 1)
    return counts


def label_times(trace: KinetoTrace) -> Floats:
    """For each label, the durations of its rows, added up."""
    times = np.zeros(len(trace.labels))
    for labels, lengths in zip(blocks(trace.label), blocks(trace.dur), strict=True):
        np.add.at(times, labels, lengths.astype(np.float64))
    return times


def by_track(trace: KinetoTrace, rows: Ints) -> dict[int, Ints]:
    """The rows of each thread or stream that has any of them, in their own order."""
    parts: dict[int, list[Ints]] = defaultdict(list)
    for part in blocks(rows):
        tracks = trace.track_of(part)
        order = tracks.argsort(kind="stable")
        tracks, ordered = tracks[order], part[order]
        changes = (tracks[1:] != tracks[:-1]).nonzero()[0] + 1
        for start, stop in pairwise([0, *changes.tolist(), len(part)]):
            parts[int(tracks[start])].append(ordered[start:stop])
    return {track: np.concatenate(parts.pop(track)) for track in sorted(parts)}
