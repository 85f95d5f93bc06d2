"""Released names that have since moved. Each still imports from where it was.

Nothing in trace-lint uses these aliases, and the docs give only the new places.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

#: Modules that are gone, and the modules that now hold their names.
MOVED_MODULES: dict[str, tuple[str, ...]] = {
    "trace_lint.model.calls": ("trace_lint.analysis.calls",),
    "trace_lint.model.host_summary": ("trace_lint.formats.host.summary",),
    "trace_lint.model.identity": ("trace_lint.formats.identity",),
    "trace_lint.model.kineto_comms": ("trace_lint.formats.kineto.collectives",),
    "trace_lint.model.kineto_summary": ("trace_lint.formats.kineto.summary",),
    "trace_lint.model.pairing": ("trace_lint.analysis.pairing",),
}

#: Names that left a module that still exists, as ``module:name`` before and after.
MOVED_NAMES: dict[str, str] = {
    "trace_lint.model.chakra:summarize": "trace_lint.formats.chakra.summary:summarize",
    "trace_lint.model.ledger:build_ledger": "trace_lint.analysis.ledger:build_ledger",
    "trace_lint.model.arrays:busy_time": "trace_lint.compat:busy_time",
    "trace_lint.model.arrays:distinct": "trace_lint.compat:distinct",
    "trace_lint.model.arrays:merge_intervals": "trace_lint.compat:merge_intervals",
    "trace_lint.report.model:CheckFailed": "trace_lint.report.result:CheckFailed",
    "trace_lint.report.model:Report": "trace_lint.report.result:Report",
    "trace_lint.model.summary:TRACE_KINDS": "trace_lint.compat:TRACE_KINDS",
}

#: Packs now add kinds; ask ``Summary.is_trace``.
TRACE_KINDS = ("host", "kineto", "linked", "chakra", "chakra-json")

#: Constants that are now attributes of the device table.
DEVICE_CONSTANTS = {
    "trace_lint.model.kineto:ROLES": "roles",
    "trace_lint.model.kineto:ROLE_OF": "role_of",
}


def moved_from(module: str) -> Callable[[str], Any]:
    """A ``__getattr__`` for a module, which finds the names that have left it."""

    def find(name: str) -> Any:
        if target := MOVED_NAMES.get(f"{module}:{name}"):
            new_module, _, new_name = target.partition(":")
            return getattr(importlib.import_module(new_module), new_name)
        if attribute := DEVICE_CONSTANTS.get(f"{module}:{name}"):
            return getattr(importlib.import_module("trace_lint.model.devices").table(), attribute)
        # Introspection asks every loaded module for names such as __file__; that imports nothing.
        homes = () if name.startswith("__") else MOVED_MODULES.get(module, ())
        for home in map(importlib.import_module, homes):
            if hasattr(home, name):
                return getattr(home, name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


def offer_moved_modules(package: ModuleType) -> None:
    """Make the modules that have left a package importable, without loading their new homes."""
    for name in MOVED_MODULES:
        parent, _, leaf = name.rpartition(".")
        if parent == package.__name__:
            alias = sys.modules[name] = ModuleType(name)
            vars(alias)["__getattr__"] = moved_from(name)
            setattr(package, leaf, alias)


def installed_reader() -> Any:
    """The reader of a ``Plan`` that a program makes itself, without giving one."""
    return importlib.import_module("trace_lint.engine.packs").load().reader()


def distinct(values: Any) -> Any:
    """Use ``np.unique``."""
    return importlib.import_module("numpy").unique(values).tolist()


def merge_intervals(starts: Any, ends: Any) -> Any:
    """Use ``Intervals.union_of``."""
    return importlib.import_module("trace_lint").Intervals.union_of(starts, ends)


def busy_time(starts: Any, ends: Any) -> Any:
    """Use ``Intervals.total``."""
    return merge_intervals(starts, ends).total
