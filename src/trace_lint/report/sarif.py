"""SARIF 2.1.0, as GitHub's code scanning takes it."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import quote

import orjson

from trace_lint.report import wording
from trace_lint.report.model import Finding, Location, ReportData, RuleInfo
from trace_lint.urls import is_url

SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
#: GitHub refuses a rule with a longer description.
_MAX_DESCRIPTION = 1024
#: Not `primaryLocationLineHash`: upload-sarif computes that itself, and warns if ours differs.
_FINGERPRINT = "traceLintFinding/v1"
#: In SARIF text, brackets make links and braces placeholders.
_LITERAL = str.maketrans({"[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})


def repository_path(path: str) -> str:
    """A path from the root of the repository that holds the working folder, if it lies there."""
    if is_url(path):
        return path
    here, real = Path.cwd().resolve(), Path(os.path.realpath(path))
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    return (real.relative_to(root) if real.is_relative_to(root) else real).as_posix()


def _location(location: Location) -> dict[str, Any]:
    path = repository_path(location.path)
    # GitHub refuses a whole upload for one location with another scheme than `file`.
    uri = Path(path).as_uri() if os.path.isabs(path) else quote(path.replace("://", "/"))
    line = wording.source_line(location)
    region = {"startLine": line, "startColumn": 1, "endLine": line, "endColumn": 2}
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}


def _rule(rule: RuleInfo) -> dict[str, Any]:
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.headline[:_MAX_DESCRIPTION]},
        "fullDescription": {"text": rule.doc[:_MAX_DESCRIPTION]},
        "help": {
            "text": f"{rule.doc}\n\nHint: {rule.hint}",
            "markdown": rule.doc,
        },
        "defaultConfiguration": {"level": rule.severity.value},
    }


def _result(finding: Finding, seen: Counter[str]) -> dict[str, Any]:
    identity = repr((finding.rule, finding.stage, finding.key, finding.ranks[:1]))
    seen[identity] += 1
    fingerprint = f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}:{seen[identity]}"
    text = wording.one_paragraph(finding).translate(_LITERAL)
    first, *others = (_location(place) for place in finding.locations or [Location(path=".")])
    return {
        "ruleId": finding.rule,
        "level": finding.severity.value,
        "message": {"text": text},
        "locations": [first],
        "relatedLocations": [
            {"id": number, **other} for number, other in enumerate(others, start=1)
        ],
        "partialFingerprints": {_FINGERPRINT: fingerprint},
    }


def render(report: ReportData) -> str:
    seen: Counter[str] = Counter()
    notifications = [
        {"level": "error", "message": {"text": f"{crash.rule} crashed: {crash.error}"}}
        for crash in report.crashes
    ] + [
        {"level": "note", "message": {"text": f"{skip.rule} was skipped: {skip.reason}"}}
        for skip in report.skipped
    ]
    notifications += (
        {"level": "note", "message": {"text": sentence.translate(_LITERAL)}}
        for sentence in (*wording.describe_settings(report), *wording.describe_gaps(report))
    )
    driver = {
        "name": "trace-lint",
        "version": report.version,
        "rules": list(map(_rule, report.rules)),
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [
            {"executionSuccessful": not report.crashes, "toolExecutionNotifications": notifications}
        ],
        "results": [_result(finding, seen) for finding in report.findings],
    }
    log = {"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}
    return orjson.dumps(log, option=orjson.OPT_INDENT_2).decode() + "\n"
