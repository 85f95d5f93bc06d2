"""Reads the ``stacks_TIME.txt`` that the server of ``torch.distributed.debug`` writes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from trace_lint.formats.flight.stacks import user_line
from trace_lint.formats.source import Source
from trace_lint.model.flight import RankStacks
from trace_lint.model.summary import Summary

_RANK = re.compile(r"^=== Rank (\d{1,6}): ", re.M)
_THREAD = "(most recent call first):"
_FRAME = re.compile(r'^ +File "([^"\n]*)", line (\d{1,9}) in (\S+)', re.M)


def read(source: Source, summary: Summary, fields: Sequence[str]) -> RankStacks:
    _, *parts = _RANK.split(source.whole_dump().decode(errors="replace").replace("\r", "\n"))
    sites = {}
    for rank, threads in zip(parts[::2], parts[1::2], strict=True):
        # Python lists the newest thread first, and so the main thread last.
        frames = _FRAME.findall(threads.rpartition(_THREAD)[2])
        stack = ({"filename": path, "line": int(line), "name": name} for path, line, name in frames)
        if site := user_line(stack):
            sites[int(rank)] = site
    summary.records = len(parts) // 2
    return RankStacks(summary, {}, sites)
