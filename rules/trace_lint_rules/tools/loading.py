"""What Python's own JSON parser, which all these tools use, makes of a damaged file."""

from __future__ import annotations

from trace_lint import Forecast, Summary
from trace_lint_rules import hints
from trace_lint_rules.mendable import can_rewrite

_ERRORS = {
    "utf-8": "UnicodeDecodeError: 'utf-8' codec can't decode byte",
    "control": "JSONDecodeError: Invalid control character",
    "escape": "JSONDecodeError: Invalid \\escape",
    "quote": "JSONDecodeError: Expecting ',' delimiter",
    "token": "JSONDecodeError: Expecting value",
    "trailing": "JSONDecodeError: Extra data",
    "empty": "JSONDecodeError: Expecting value: line 1 column 1 (char 0)",
    "lfs": "JSONDecodeError: Expecting value: line 1 column 1 (char 0)",
    "access": "OSError",
}
_RULES = {
    "syntax": "invalid-json",
    "truncated": "truncated-file",
    "unreadable": "unreadable-file",
    "limit": "limit-exceeded",
}
_ACCEPTED = ("constant", "surrogate")
GZIP_AS_TEXT = "UnicodeDecodeError: 'utf-8' codec can't decode byte 0x8b in position 1"


def parse_failure(step: str, file: Summary, *, inflates: bool) -> Forecast | None:
    """The crash on opening a JSON file. ``inflates``: the tool gunzips names that end in gz."""

    def crash(
        key: str, why: str, error: str, hint: str, *rules: str, mends: bool = False
    ) -> Forecast:
        return Forecast(
            step, "crash", f"{file.name} {why}", hint, error, rules, file, key, repairable=mends
        )

    by_name = inflates and file.name.endswith("gz")
    if file.gzipped and not inflates:
        return crash(
            "gzipped",
            "is gzipped, and the tool reads only plain JSON",
            GZIP_AS_TEXT,
            f"gunzip it, as {hints.repair_for('chakra')} does",
        )
    if file.size and file.gzipped != by_name:
        error = GZIP_AS_TEXT if file.gzipped else "BadGzipFile: Not a gzipped file"
        hint = "rename it, or move it out of the folder"
        return crash(
            "name", "is not compressed as its name says", error, hint, "misleading-file-name"
        )
    for fault in file.faults:
        if fault.kind != "schema" and fault.key not in _ACCEPTED:
            error = _ERRORS.get(fault.key, "EOFError" if fault.key == "gzip" else "JSONDecodeError")
            mends = can_rewrite(file)
            hint = f"mend it with {hints.REPAIR}" if mends else "replace the file, or move it away"
            return crash("damaged", "does not parse", error, hint, _RULES[fault.kind], mends=mends)
    if file.encoding == "utf-16" or (file.encoding != "utf-8" and not file.gzipped):
        what = "UTF-16" if file.encoding == "utf-16" else "UTF-8 with a byte-order mark"
        error = (
            _ERRORS["utf-8"]
            if file.encoding == "utf-16"
            else "JSONDecodeError: Unexpected UTF-8 BOM"
        )
        hint = f"save it as plain UTF-8, as {hints.REPAIR} does"
        return crash("encoding", f"is saved as {what}", error, hint, mends=file.is_trace)
    return None


def violates(file: Summary, *fields: str) -> str | None:
    """The first of these fields, or of their members, that breaks the format's model."""
    keys = (fault.key for fault in file.faults if fault.kind == "schema")
    return next((key for key in keys if key in fields or key.partition(".")[0] in fields), None)
