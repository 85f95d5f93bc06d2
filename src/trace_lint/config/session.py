"""Settings resolved against the packs: which rules run, with what thresholds, for which tools."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from trace_lint.config.settings import Loaded, Settings, override
from trace_lint.errors import TraceLintError, unknown
from trace_lint.formats.reader import Reader
from trace_lint.model.fields import combined
from trace_lint.model.run import Run
from trace_lint.plugins import loading
from trace_lint.plugins.members import Digest, Forecaster, Member, Pack, Rule, Uses
from trace_lint.toolkit import devices, logs
from trace_lint.toolkit.logs import LogMessage, LogPrefix
from trace_lint.urls import is_url


class Target(NamedTuple):
    """One ``--for TOOL[@VERSION][:STEP]``."""

    tool: str
    version: str | None
    step: str | None


class Recipe(NamedTuple):
    """What a worker in another process makes its own ``Session`` from."""

    settings: Settings
    root: Path
    files_only: bool
    repairing: bool


def _as_keywords(options: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in options.items()}


@dataclass
class Session:
    settings: Settings
    #: The folder that the settings' globs are relative to.
    root: Path
    #: For a batch of changed files: file rules only, and nothing inferred from absent files.
    files_only: bool = False
    #: Whether repairs will run, and so need their digests.
    repairing: bool = False
    #: Members that a program hands over. Only this process, and those forked from it, have them.
    members: tuple[Member, ...] = ()
    #: The settings as their file has them, before any flag.
    loaded: Loaded | None = None

    @classmethod
    def of(
        cls,
        loaded: Loaded,
        *,
        files_only: bool = False,
        repairing: bool = False,
        members: tuple[Member, ...] = (),
        **flags: Any,
    ) -> Session:
        """The session of these settings, with flags in place of some."""
        settings = override(loaded.settings, **flags)
        return cls(settings, loaded.root, files_only, repairing, members, loaded)

    def __post_init__(self) -> None:
        settings = self.settings
        self.registry = loading.load(settings.plugins)
        if settings.declared_rules:
            from trace_lint.config.declared import make_rule

            rules = (make_rule(each, self.registry.formats) for each in settings.declared_rules)
            self.registry.add(Pack("settings", tuple(rules), declares_uses=True))
        log_rows: tuple[Member, ...] = (
            *(LogMessage(**dict(row)) for row in settings.log_messages),
            *(LogPrefix(**dict(row)) for row in settings.log_prefixes),
        )
        self.registry.add(Pack("settings", log_rows, declares_uses=True))
        self.registry.add(Pack("the caller", self.members))
        self.registry.verify()
        self._warned: set[tuple[str, str]] = set()
        self.devices = devices.DeviceTable([
            *self.registry.devices,
            *(devices.DeviceFamily(**dict(row)) for row in settings.devices),
            *(devices.Library(**dict(row)) for row in settings.libraries),
        ])  # fmt: skip
        self.logs = logs.LogTable(self.registry.log_rows)
        self.use_tables()
        self.targets = [self._target(text) for text in settings.targets]
        self.expected_ranks = settings.ranks()
        self.rules = self._select()
        for name in settings.severity:
            self.rule(name)
        for name, options in settings.rules.items():
            self._check_options("rules", self.rule(name), options)
        for name, options in settings.tools.items():
            if name not in self.registry.forecasters:
                raise unknown("tool", name, self.registry.forecasters)
            self._check_options("tools", self.registry.forecasters[name], options)
        self._file_ignores = {
            glob: {name for selector in selectors for name in self.expand(selector)}
            for glob, selectors in settings.per_file_ignores.items()
        }

    def use_tables(self) -> None:
        """Have this thread's readers and rules use the session's tables."""
        devices.use(self.devices)
        logs.use(self.logs)

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.settings, self.root, self.files_only, self.repairing)

    def rule(self, name: str) -> Rule:
        if name not in self.registry.rules:
            raise unknown("rule", name, self.registry.rules)
        return self.registry.rules[name]

    def names(self, rule: Rule) -> bool:
        """Whether the settings or the flags ask for a rule by its name, its group or ``ALL``."""
        settings = self.settings
        asking = (
            settings.select or (),
            settings.extend_select,
            settings.require,
            settings.severity,
        )
        return any(word in named for named in asking for word in (rule.name, rule.group, "ALL"))

    def known_causes(self, names: tuple[str, ...], who: str, uses: Uses) -> tuple[str, ...]:
        """The rules in a ``caused_by`` that was yielded, less any that do not exist.

        Such a name is an error from a member that declares what it depends on. From one that does
        not, it is a warning: it costs only the grouping of findings, and may be an absent pack's.
        """
        rules = self.registry.rules
        for name in names:
            if name in rules or (who, name) in self._warned:
                continue
            message = f"`caused_by` of {who}: {unknown('rule', name, rules)}"
            if uses is not None:
                raise TraceLintError(message)
            import logging

            self._warned.add((who, name))
            logging.getLogger("trace_lint").warning("trace-lint: warning: %s", message)
        return tuple(filter(rules.__contains__, names))

    def expand(self, selector: str, *, opt_in: bool = True) -> set[str]:
        """The rules that a name, a group or ``ALL`` stands for."""
        rules = self.registry.rules
        if selector == "ALL" or selector in rules:
            return set(rules) if selector == "ALL" else {selector}
        members = [rule for rule in rules.values() if rule.group == selector]
        if not members:
            raise unknown("rule or group", selector, {*rules, *(r.group for r in rules.values())})
        is_whole = opt_in or not any(rule.default and rule.narrows_group for rule in members)
        return {rule.name for rule in members if rule.default or is_whole}

    def selected_by(self, settings: Settings) -> set[str]:
        """The rules that ``select``, ``extend-select`` and ``ignore`` leave."""
        return self._selected(settings, self.registry.rules.values())

    def _selected(self, settings: Settings, candidates: Iterable[Rule]) -> set[str]:
        """The same, where only these rules can be on by default."""
        chosen = {rule.name for rule in candidates if rule.default and settings.select is None}
        selectors = [(s, True) for s in [*(settings.select or []), *settings.extend_select]]
        selectors += [(selector, False) for selector in settings.ignore]
        # The more specific selector wins, and among equals the ignore.
        for selector, wanted in sorted(selectors, key=lambda s: self._specificity(s[0])):
            names = self.expand(selector, opt_in=not wanted)
            chosen = chosen | names if wanted else chosen - names
        return chosen

    def _select(self) -> list[Rule]:
        settings, rules = self.settings, self.registry.rules
        chosen = self.selected_by(settings)
        narrowing = self._selected(settings, (r for r in rules.values() if r.narrows_group))
        self.required = {
            name for selector in settings.require for name in self._required_by(selector, narrowing)
        }
        chosen |= self.required
        if self.targets:
            chosen |= {name for name, rule in rules.items() if rule.gate}
        if not chosen:
            raise TraceLintError("no rule is selected, so nothing would be checked")
        return [rule for name, rule in rules.items() if name in chosen]

    def _required_by(self, selector: str, chosen: set[str]) -> set[str]:
        """The selected rules of a required group or, if none is, those that selecting it gives."""
        return self.expand(selector) & chosen or self.expand(selector, opt_in=False)

    def _specificity(self, selector: str) -> tuple[bool, bool]:
        """``ALL`` sorts before a group, and a group before a rule."""
        return selector != "ALL", selector in self.registry.rules

    def _target(self, text: str) -> Target:
        named, _, step = text.partition(":")
        tool, _, version = named.partition("@")
        if tool not in self.registry.forecasters:
            raise unknown("tool", tool, self.registry.forecasters)
        known = self.registry.forecasters[tool]
        if step and step not in known.steps:
            raise unknown(f"{tool} step", step, known.steps)
        if version and version not in known.versions():
            raise unknown(f"{tool} version", version, known.versions())
        return Target(tool, version or None, step or None)

    @staticmethod
    def _check_options(table: str, owner: Rule | Forecaster, options: dict[str, Any]) -> None:
        for key, value in options.items():
            if key.replace("-", "_") not in owner.options:
                known = (name.replace("_", "-") for name in owner.options)
                raise unknown(f"{owner.name} setting", key, known)
            default = owner.options[key.replace("-", "_")]
            fits = (int, float) if type(default) in (int, float) else (type(default),)
            if default is not None and type(value) not in fits:
                raise TraceLintError(f"{table}.{owner.name}.{key} must be a value like {default!r}")

    def options(self, rule: Rule) -> dict[str, Any]:
        given = self.settings.rules
        return _as_keywords(given[rule.name]) if rule.name in given else {}

    def tool_options(self, tool: str) -> dict[str, Any]:
        return _as_keywords(self.settings.tools.get(tool, {}))

    @cached_property
    def file_rules(self) -> list[Rule]:
        """The rules that run in a worker, on a whole trace."""
        return [rule for rule in self.rules if rule.in_worker]

    @cached_property
    def needs_forecasts(self) -> bool:
        """Forecasts are made unless ``select`` names only rules that do not read them."""
        if self.files_only:
            return False
        return (
            self.settings.select is None
            or any(
                rule.forecasts or (rule.uses is None and Run in rule.scopes) for rule in self.rules
            )
            or (self.repairing and any(repair.uses is None for repair in self.registry.repairs))
        )

    @cached_property
    def digests(self) -> dict[str, Digest[Any]]:
        """The digests that something in this check may read."""
        if self.files_only:
            alone = (rule for rule in self.rules if rule.standalone)
            return {digest.name: digest for rule in alone for digest in rule.uses or ()}
        registry = self.registry
        uses: list[Uses] = [rule.uses for rule in self.rules if not rule.in_worker]
        if self.needs_forecasts:
            uses += [tool.uses for tool in registry.forecasters.values()]
        if self.repairing:
            uses += [repair.uses for repair in registry.repairs]
        if registry.undeclared_explainers or any(used is None for used in uses):
            return registry.digests
        return {digest.name: digest for used in uses for digest in used or ()}

    @cached_property
    def fields(self) -> list[str]:
        asking = [*(rule.fields for rule in self.rules), *(d.fields for d in self.digests.values())]
        return combined(field for fields in asking for field in fields)

    @cached_property
    def reader(self) -> Reader:
        return self.registry.reader(self.fields)

    def matches(self, path: str, glob: str) -> bool:
        """Whether a glob covers the file: by its name, its path from the root, or a folder."""
        relative = path if is_url(path) else Path(os.path.relpath(path, self.root)).as_posix()
        glob = glob.removeprefix("./").rstrip("/")
        candidates = (relative, os.path.basename(path), os.path.abspath(path))
        patterns = (glob, glob.replace("**/", ""), glob + "/*")
        return any(fnmatch.fnmatch(c, pattern) for c in candidates for pattern in patterns)

    def excludes(self, path: str) -> bool:
        return any(self.matches(path, glob) for glob in self.settings.exclude)

    def ignores(self, path: str, rule: str) -> bool:
        return any(
            rule in names and self.matches(path, g) for g, names in self._file_ignores.items()
        )
