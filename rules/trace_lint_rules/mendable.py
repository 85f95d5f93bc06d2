"""What a repair can make of a file. Rules, forecasts and repairs all ask."""

from __future__ import annotations

import re

from trace_lint import Summary

JSON_KINDS = ("kineto", "host", "linked")
#: The defect under which a copy records that little of the file was left.
REMNANT = "remnant"
#: The repair after which a graph's groups have other names than in the earlier files.
GROUPS_RENUMBERED = "group-numbers"
#: A host ET's lineage when its header has all of ``pid``, ``time`` and ``start_ts``.
_WHOLE_LINEAGE = re.compile(r"\d+ (?!None ).* (?!None$)\S+")


def can_rewrite(file: Summary) -> bool:
    """Whether a repair can make a whole JSON file of what is there."""
    hopeless = file.fault("limit", "unreadable") or any(f.key == "moving" for f in file.faults)
    if hopeless or file.kind not in JSON_KINDS:
        return False
    if not file.fault("truncated"):
        return True
    if file.kind == "kineto":
        return file.has_work
    has_header = file.schema is not None and _WHOLE_LINEAGE.fullmatch(file.lineage or "")
    return file.records > 1 and bool(has_header)


def proper_name(file: Summary) -> str:
    """The name that says what the file is."""
    name = file.name.removesuffix(".tmp")
    if file.gzipped and not name.endswith("gz"):
        return name + ".gz"
    if not file.gzipped and name.endswith(".gz"):
        name = name.removesuffix(".gz")
        return name if name.endswith((".json", ".et")) else name + ".json"
    return name
