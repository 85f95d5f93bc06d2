"""What members depend on: which digests and forecasts a check needs, and which names must exist."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from trace_lint.plugins import Digest

#: No digest is defined in these packages, so the search for digests does not enter them.
_WITHOUT_DIGESTS = {*sys.stdlib_module_names, "trace_lint", "numpy"}


def reachable_digests(function: Callable[..., Any]) -> Iterator[Digest[Any]]:
    """The digests that a function names, itself or through the functions and modules it names."""
    pending: list[tuple[Any, frozenset[str]]] = [(function, frozenset())]
    seen: set[tuple[int, frozenset[str]]] = set()
    while pending:
        value, names = pending.pop()
        if (id(value), names) in seen:
            continue
        seen.add((id(value), names))
        if isinstance(value, Digest):
            yield value
        elif isinstance(value, ModuleType):
            pending += [(member, names) for member in _named(vars(value), names)]
        elif callable(value) and _may_lead_to_digests(value):
            names = frozenset(_names(value.__code__) if isinstance(value, FunctionType) else ())
            pending += [
                (member, names if isinstance(member, ModuleType) else frozenset())
                for member in _held_by(value, names)
            ]


def _may_lead_to_digests(value: object) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] not in _WITHOUT_DIGESTS


def _held_by(value: object, names: frozenset[str]) -> list[Any]:
    # A class holds its methods, and a wrapper such as functools.cache's its function.
    held = list(getattr(value, "__dict__", {}).values())
    if isinstance(value, FunctionType):
        held += _named(value.__globals__, names)
        # An import inside the function, of a module that something else has already loaded.
        held += _named(sys.modules, names)
    return held


def _named(namespace: dict[str, Any], names: frozenset[str]) -> list[Any]:
    return [namespace[name] for name in sorted(names) if name in namespace]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
