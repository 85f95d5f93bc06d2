"""Rules declared in settings, as a JSON Schema over each file's header, summary and vitals."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from trace_lint.config.settings import DeclaredRule
from trace_lint.errors import TraceLintError, unknown
from trace_lint.formats.traffic import vitals_of
from trace_lint.model.problem import Problem, Skip
from trace_lint.model.summary import Summary
from trace_lint.model.trace import Trace
from trace_lint.model.vitals import StepVitals, Vitals
from trace_lint.plugins.members import CUSTOM_GROUP, Rule
from trace_lint.text import shorten
from trace_lint.toolkit.operations import CHAKRA_OPS, PAIRWISE

#: jsonschema quotes the whole failing value, which can be a header of megabytes.
_CAUSE_WIDTH = 160
SUMMARY_KEYS = (
    "kind", "bytes", "gzipped", "records", "rank", "world_size", "backend", "schema", "steps",
    "seconds", "device_events", "collectives", "operations", "groups", "nccl_version", "dtypes",
)  # fmt: skip
_STEP_KEYS = tuple(field.name for field in dataclasses.fields(StepVitals))
_VITALS_KEYS = tuple(f.name for f in dataclasses.fields(Vitals) if f.name not in ("rank", "absent"))


def _dtypes(file: Summary) -> dict[str, list[str]]:
    """The dtypes of each operation, if all of its calls record one."""
    found: dict[str, list[Any]] = {}
    for op, dtype in file.calls.kinds("op", "dtype")[0]:
        found.setdefault(op, []).append(dtype)
    return {op: sorted(dtypes) for op, dtypes in found.items() if all(dtypes)}


def _recorded(figures: Any, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key in keys if (value := getattr(figures, key)) is not None}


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
        _dtypes(file),
    )
    summary = {k: v for k, v in zip(SUMMARY_KEYS, values, strict=True) if v is not None}
    vitals = vitals_of(file)
    figures = _recorded(vitals, _VITALS_KEYS) | {"by_step": _recorded(vitals.by_step, _STEP_KEYS)}
    if vitals.breakdown:
        figures["breakdown"] = msgspec.to_builtins(vitals.breakdown)
    return {"header": trace.header, "summary": summary, "vitals": figures}


def _named_properties(schema: Any) -> dict[str, Any]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}


def _why_unchecked(top: dict[str, Any], document: dict[str, Any], file: Summary) -> Iterator[str]:
    """A reason for each value that the schema names and the file does not give."""
    summary, vitals = _named_properties(top.get("summary")), _named_properties(top.get("vitals"))
    for key in summary:
        if key not in document["summary"]:
            yield f"the trace does not record {key}"
    issued = {*document["summary"]["operations"], *file.kernels.tally("op")}
    for op in _named_properties(summary.get("dtypes")) or (issued if "dtypes" in summary else ()):
        if op in issued and op != "barrier" and op not in document["summary"]["dtypes"]:
            yield f"the trace does not record the dtype of every {op}"
    absent = [key for key in vitals if key not in document["vitals"]]
    by_step = _named_properties(vitals.get("by_step"))
    absent += [key for key in by_step if key not in document["vitals"]["by_step"]]
    for key in absent:
        yield f"{key} is absent: {vitals_of(file).absent.get(key, 'no step is marked')}"


def _cause(error: Any) -> str:
    """Where the schema was broken, and by what value. Not every message of jsonschema's has it."""
    where, actual = ".".join(map(str, error.absolute_path)), repr(error.instance)
    said = shorten(error.message, _CAUSE_WIDTH)
    if not error.message.startswith(actual) and not isinstance(error.instance, dict):
        said += f", and it is {shorten(actual)}"
    return f"{where or 'the file'}: {said}"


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
    figures = _named_properties(top.get("vitals"))
    by_step, dtypes = map(_named_properties, (figures.get("by_step"), wanted.get("dtypes")))
    inner = (
        schema for table in (top, wanted, figures, by_step, dtypes) for schema in table.values()
    )
    keywords = {*Draft202012Validator.VALIDATORS, "then", "else", "title", "description"}
    used = [key for s in (declared.require, *inner) if s is not True and s for key in s]
    for what, names, known in (
        ("kind", declared.kinds, kinds),
        ("property", top, ("header", "summary", "vitals")),
        ("vital", figures, _VITALS_KEYS),
        ("vital of a step", by_step, _STEP_KEYS),
        ("operation", dtypes, (*CHAKRA_OPS, *PAIRWISE, "unknown")),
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
            yield Problem(declared.message, cause=_cause(error))
        elif why := next(_why_unchecked(top, document, trace.summary), None):
            raise Skip(why, gap=True)

    doc = f"{declared.message}\n\nDeclared in the settings, for {', '.join(declared.kinds)} files."
    return Rule(
        name=declared.name,
        group=CUSTOM_GROUP,
        severity=declared.severity,
        hint=declared.hint,
        fix=tuple(declared.fix),
        doc=doc,
        check=check,
        scopes=(Trace,),
    )
