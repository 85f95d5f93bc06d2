"""HTA finds a trace's rank by searching its text, and so depends on how the rank is spelled."""

from __future__ import annotations

import re

from trace_lint import Summary, text_search


@text_search(rb'"rank":[ \t]+(\d{1,18})')
def spelled_rank(file: Summary, match: re.Match[bytes]) -> None:
    file.spelled_rank = int(match[1])
