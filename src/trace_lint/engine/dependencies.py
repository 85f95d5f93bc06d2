"""The files that a user's rules depend on: the modules that they import, and what they open.

A cached result holds only while all of these are unchanged. Imports and reads can happen at any
time, so they are observed where the rules run, and stored with each result.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any

from trace_lint.engine.discover import stamp_of

#: Python keeps a module as it first imported it, so one that changed since may be out of date.
_STARTED = time.time()
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_OWN_MODULES = ("trace_lint.", "trace_lint_rules.", "trace_lint_plugin_")
#: No file has this stamp, so a result that is stored with it is never used.
_UNSETTLED = "?"
_watchers: list[set[str]] = []


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _watchers and event == "open" and isinstance(arguments[0], (str, os.PathLike)):
        path, flags = os.path.abspath(arguments[0]), arguments[2]
        if not flags & (os.O_WRONLY | os.O_RDWR) and not path.endswith(".pyc"):
            _watchers[-1].add(path)


@functools.cache
def _listen() -> None:
    sys.addaudithook(_audit)


class Dependencies:
    def __init__(self) -> None:
        #: Whether any pack but the built-in one is loaded. That one's code is fingerprinted.
        self.in_use = False
        self._opened: set[str] = set()
        self._stamps: dict[str, str] = {}

    @contextlib.contextmanager
    def watching(self, but: str = "") -> Iterator[None]:
        """Note the files that are opened for reading, except the trace at hand."""
        if not self.in_use:
            yield
            return
        _listen()
        _watchers.append(self._opened)
        try:
            yield
        finally:
            _watchers.pop()
            self._opened.discard(os.path.abspath(but))

    def stamps(self) -> dict[str, str]:
        if not self.in_use:
            return {}
        return {path: self._stamp(path) for path in (*self._opened, *_imported())}

    def unchanged(self, stamps: Mapping[str, str]) -> bool:
        return all(self._stamp(path) == stamp != _UNSETTLED for path, stamp in stamps.items())

    def _stamp(self, path: str) -> str:
        if path not in self._stamps:
            try:
                status = os.stat(path)
                self._stamps[path] = stamp_of(status) if status.st_ctime < _STARTED else _UNSETTLED
            except (OSError, ValueError):
                self._stamps[path] = "absent"
        return self._stamps[path]


def _imported() -> Iterator[str]:
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(path, str) or name.startswith(_OWN_MODULES):
            continue
        standard = name.partition(".")[0] in sys.stdlib_module_names
        if not (standard and path.startswith(_STANDARD_LIBRARY)):
            yield path
