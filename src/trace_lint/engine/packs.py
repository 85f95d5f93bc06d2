"""Loads packs: installed ones through the entry point, and Python files named in settings."""

from __future__ import annotations

import hashlib
import importlib.metadata
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from trace_lint.errors import TraceLintError
from trace_lint.model.devices import PACKS_ENTRY_POINT, DeviceFamily, Library
from trace_lint.plugins import NAME, Digest, Forecaster, LossExplainer, Pack, Repair, Rule
from trace_lint.version import __version__

BUILTIN = "builtin"


@dataclass
class Registry:
    """Everything that the loaded packs offer."""

    rules: dict[str, Rule] = field(default_factory=dict)
    digests: dict[str, Digest[Any]] = field(default_factory=dict)
    forecasters: dict[str, Forecaster] = field(default_factory=dict)
    explainers: list[LossExplainer] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)
    devices: list[DeviceFamily | Library] = field(default_factory=list)
    #: The files and package folders that the code comes from.
    sources: list[Path] = field(default_factory=list)

    def add(self, pack: Pack) -> None:
        for member in pack.members:
            if isinstance(member, Digest):
                self.digests[member.name] = member
            elif isinstance(member, LossExplainer):
                self.explainers.insert(0, member)
            elif isinstance(member, Repair):
                self.repairs.append(member)
            elif isinstance(member, (DeviceFamily, Library)):
                self.devices.append(member)
            else:
                table: dict[str, Any] = self.rules if isinstance(member, Rule) else self.forecasters
                if table.setdefault(member.name, member) is not member:
                    raise TraceLintError(f"the pack {pack.name} defines `{member.name}` again")
                if not NAME.fullmatch(member.name):
                    raise TraceLintError(f"`{member.name}` in {pack.name} is not a name-like-this")

    def fingerprint(self) -> str:
        """Changes whenever the code of the engine or of any pack does."""
        checksum = hashlib.sha256(__version__.encode())
        for source in (Path(__file__).parents[1], *self.sources):
            for path in _python_files(source):
                with open(path, "rb") as file:
                    checksum.update(file.read())
        return checksum.hexdigest()


def _python_files(source: Path) -> Iterator[str]:
    if source.is_file():
        yield str(source)
    for folder, subfolders, files in os.walk(source):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__")))
        yield from (os.path.join(folder, name) for name in sorted(files) if name.endswith(".py"))


def load(plugins: Sequence[str] = ()) -> Registry:
    registry = Registry()
    points = {
        (p.name, p.value): p for p in importlib.metadata.entry_points(group=PACKS_ENTRY_POINT)
    }
    if not any(name == BUILTIN for name, _ in points):
        raise TraceLintError("the built-in rules are not installed; run `pip install .`")
    for key in sorted(points, key=lambda key: (key[0] != BUILTIN, key)):
        point = points[key]
        try:
            loaded = point.load()
        except (Exception, SystemExit) as error:
            raise TraceLintError(f"the pack {point.name} does not load: {error!r}") from error
        if isinstance(loaded, ModuleType):
            loaded = Pack.from_modules(point.name, loaded)
        if not isinstance(loaded, Pack):
            raise TraceLintError(f"the pack {point.name} is neither a Pack nor a module")
        registry.add(loaded)
        if origin := getattr(sys.modules[point.module], "__file__", None):
            in_package = sys.modules[point.module].__package__
            registry.sources.append(Path(origin).parent if in_package else Path(origin))
    for plugin in map(Path, plugins):
        files = sorted(plugin.glob("*.py")) if plugin.is_dir() else [plugin]
        modules = [_import(path) for path in files if not path.name.startswith(("_", "test_"))]
        pack = Pack.from_modules(plugin.name, *modules)
        if not pack.members:
            raise TraceLintError(f"the plugin {plugin} defines no rule, forecaster or repair")
        registry.add(pack)
        registry.sources.append(plugin)
    return registry


def _import(path: Path) -> ModuleType:
    name = f"trace_lint_plugin_{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    module = ModuleType(name)
    module.__file__ = str(path)
    sys.modules[name] = module
    try:
        # Compiled here rather than imported, which would leave a __pycache__ beside the file.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise TraceLintError(f"the plugin {path} does not load: {error!r}") from error
    return module
