"""Rules declared in settings, as a JSON Schema over each file's header and summary."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any

from trace_lint.engine.settings import DeclaredRule
from trace_lint.errors import TraceLintError, unknown
from trace_lint.model.problem import Problem, Skip
from trace_lint.model.trace import Trace
from trace_lint.plugins import DEFAULT_GROUP, Rule
from trace_lint.text import shorten

#: jsonschema quotes the whole failing value, which can be a header of megabytes.
_CAUSE_WIDTH = 160
SUMMARY_KEYS = (
    "kind", "bytes", "gzipped", "records", "rank", "world_size", "backend", "schema", "steps",
    "seconds", "device_events", "collectives", "operations", "groups", "nccl_version",
)  # fmt: skip


def facts(trace: Trace) -> dict[str, Any]:
    """The document that a declared rule's schema is applied to."""
    file = trace.summary
    collectives = file.calls or file.kernels or file.comm_nodes
    info = trace.header.get("distributedInfo")
    version = info.get("nccl_version") if isinstance(info, dict) else None
    digits = [int(part) for part in re.findall(r"\d{1,2}", str(version or ""))[:3]]
    values = (
        file.kind,
        file.size,
        file.gzipped,
        file.records,
        file.stated_rank,
        file.world_size,
        file.backend,
        file.schema,
        len(file.steps),
        None if file.start is None or file.end is None else (file.end - file.start) / 1e9,
        file.device_events,
        len(collectives),
        collectives.tally("op"),
        len(file.groups),
        # As NCCL numbers its own versions: 2.20.5 is 22005.
        sum(part * 100 ** (2 - i) for i, part in enumerate(digits)) if digits else None,
    )
    summary = {k: v for k, v in zip(SUMMARY_KEYS, values, strict=True) if v is not None}
    return {"header": trace.header, "summary": summary}


def _named_properties(schema: Any) -> dict[str, Any]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}


def make_rule(declared: DeclaredRule, kinds: Collection[str]) -> Rule:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.exceptions import best_match
    from referencing import Registry

    try:
        Draft202012Validator.check_schema(declared.require)
    except SchemaError as error:
        raise TraceLintError(
            f"the rule {declared.name}: bad JSON Schema: {error.message}"
        ) from None
    # JSON Schema ignores what it does not know, so a typing error would pass every file.
    top = _named_properties(declared.require)
    wanted = _named_properties(top.get("summary"))
    keywords = {*Draft202012Validator.VALIDATORS, "then", "else", "title", "description"}
    used = [
        key
        for s in (declared.require, *top.values(), *wanted.values())
        if s is not True and s
        for key in s
    ]
    for what, names, known in (
        ("kind", declared.kinds, kinds),
        ("property", top, ("header", "summary")),
        ("summary property", wanted, SUMMARY_KEYS),
        ("JSON Schema keyword", [key for key in used if not key.startswith("$")], keywords),
    ):
        for name in names:
            if name not in known:
                raise TraceLintError(f"the rule {declared.name}: {unknown(what, name, known)}")
    validator = Draft202012Validator(declared.require, registry=Registry())

    def check(trace: Trace) -> Iterator[Problem]:
        if trace.summary.kind not in declared.kinds:
            raise Skip("")
        document = facts(trace)
        if error := best_match(validator.iter_errors(document)):
            where = ".".join(map(str, error.absolute_path))
            yield Problem(
                declared.message,
                cause=f"{where or 'the file'}: {shorten(error.message, _CAUSE_WIDTH)}",
            )
        elif absent := [key for key in wanted if key not in document["summary"]]:
            raise Skip(f"the trace does not record {absent[0]}")

    doc = f"{declared.message}\n\nDeclared in the settings, for {', '.join(declared.kinds)} files."
    return Rule(
        name=declared.name,
        group=DEFAULT_GROUP,
        severity=declared.severity,
        hint=declared.hint,
        doc=doc,
        check=check,
        scopes=(Trace,),
    )
