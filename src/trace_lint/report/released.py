"""What a report's JSON leaves unsaid, worked out again when one is read back.

A fresh report is told these by the packs. They only shape its wording.
"""

from __future__ import annotations

import re
from typing import Any

#: In the order in which a run's heading counts them.
TITLES = {
    "host": "host ET",
    "kineto": "Kineto",
    "linked": "linked",
    "chakra": "Chakra",
    "chakra-json": "Chakra dump",
    "unknown": "unreadable",
}
_FORECAST_GROUP = "tools"
_ON_THREADS = re.compile(r"on (\S+), which runs no kernels")


def title(file: dict[str, Any]) -> str:
    kind: str = file.get("kind", "")
    return TITLES.get(kind, kind)


def is_forecast(finding: dict[str, Any]) -> bool:
    return finding.get("group") == _FORECAST_GROUP


def threaded_library(row: dict[str, Any]) -> str:
    match = _ON_THREADS.search(row.get("note", ""))
    return match[1] if match else ""
