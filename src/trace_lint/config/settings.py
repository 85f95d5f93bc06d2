"""Settings, from ``trace-lint.toml`` or ``[tool.trace-lint]``, and the flags that override them."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from trace_lint.config import trust
from trace_lint.errors import TraceLintError, unknown
from trace_lint.formats.limits import MAX_WORLD_SIZE
from trace_lint.model.problem import Severity
from trace_lint.toolkit.devices import DeviceFamily, Library
from trace_lint.toolkit.logs import LogMessage, LogPrefix


class _Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        alias_generator=lambda name: name.replace("_", "-"),
        defer_build=True,
    )


class DeclaredRule(_Table):
    """A rule without Python: a JSON Schema that each file's header and summary must satisfy."""

    name: str
    message: str = Field(min_length=1)
    hint: str = Field(min_length=1)
    fix: list[str] = []
    require: dict[str, Any]
    severity: Severity = Severity.WARNING
    kinds: list[str] = ["kineto"]


def _row_model(row_type: type[DeviceFamily | Library | LogMessage | LogPrefix]) -> type[_Table]:
    """The table that adds such a row, or adds to the one of its name."""
    fields: dict[str, Any] = {
        field.name: (field.type, ... if field.required else _default_of(field))
        for field in msgspec.structs.fields(row_type)
    }
    return create_model(f"{row_type.__name__}Row", __base__=_Table, __module__=__name__, **fields)


def _default_of(field: msgspec.structs.FieldInfo) -> Any:
    return field.default_factory() if field.default is msgspec.NODEFAULT else field.default


if TYPE_CHECKING:
    DeviceFamilyRow = _Table
    LibraryRow = _Table
    LogMessageRow = _Table
    LogPrefixRow = _Table
else:
    DeviceFamilyRow, LibraryRow = _row_model(DeviceFamily), _row_model(Library)
    LogMessageRow, LogPrefixRow = _row_model(LogMessage), _row_model(LogPrefix)

#: The model of each list of tables in the settings.
_ROW_MODELS: dict[str, type[_Table]] = {
    "declared-rules": DeclaredRule,
    "devices": DeviceFamilyRow,
    "libraries": LibraryRow,
    "log-messages": LogMessageRow,
    "log-prefixes": LogPrefixRow,
}


class Settings(_Table):
    select: list[str] | None = None
    extend_select: list[str] = []
    ignore: list[str] = []
    #: The rules and groups whose being skipped fails the check.
    require: list[str] = []
    fail_on: Severity = Severity.ERROR
    targets: list[str] = Field(default=[], alias="for")
    severity: dict[str, Severity] = {}
    per_file_ignores: dict[str, list[str]] = {}
    #: Thresholds, by rule.
    rules: dict[str, dict[str, Any]] = {}
    #: How each downstream tool will be run, by tool.
    tools: dict[str, dict[str, Any]] = {}
    expected_ranks: list[int] | str | int | None = None
    exclude: list[str] = []
    baseline: str | None = None
    comm_groups: str | None = None
    plugins: list[str] = []
    declared_rules: list[DeclaredRule] = []
    devices: list[DeviceFamilyRow] = []
    libraries: list[LibraryRow] = []
    log_messages: list[LogMessageRow] = []
    log_prefixes: list[LogPrefixRow] = []
    jobs: int | None = Field(default=None, ge=1)
    cache: bool = True
    cache_size_mb: int = Field(default=512, ge=0)

    def side_files(self) -> dict[str, str]:
        """The paths that are given for side files, by kind."""
        return {} if self.comm_groups is None else {"comm-groups": self.comm_groups}

    def ranks(self) -> frozenset[int] | None:
        """``expected-ranks``: a list, ranges such as ``"0-3,8"``, or a number of ranks."""
        value = self.expected_ranks
        if value is None or isinstance(value, list):
            return None if value is None else frozenset(value)
        ranks = parse_ranks(f"0-{value - 1}" if isinstance(value, int) else value)
        if ranks is None:
            raise TraceLintError(f'expected-ranks: {value!r} is not like 8, [0, 1] or "0-3,8"')
        return ranks


def parse_ranks(text: str) -> frozenset[int] | None:
    """The ranks in a text such as ``0-3,8``, or None if it is not like that."""
    ranks: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= MAX_WORLD_SIZE:
            return None
        ranks.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return frozenset(ranks)


class Loaded(NamedTuple):
    settings: Settings
    #: The file that they come from, if any.
    path: Path | None = None
    #: The flags with which another command gets the same settings.
    flags: tuple[str, ...] = ()

    @property
    def root(self) -> Path:
        """The folder that the settings' paths and globs are relative to."""
        return self.path.parent if self.path else Path.cwd()


def load(
    config: str | os.PathLike[str] | None = None, isolated: bool = False, trusted: bool = False
) -> Loaded:
    """The named settings, or else those that are found. Those must be trusted to have plugins."""
    if config is not None and isolated:
        raise TraceLintError("--config and --isolated cannot be used together")
    if isolated:
        return Loaded(Settings.model_construct(), flags=("--isolated",))
    if config is not None:
        path = Path(config).absolute()
        table = _table(path)
        if table is None:
            raise TraceLintError(f"{config} has no [tool.trace-lint] table")
        return Loaded(_validate(table, path), path, ("--config", os.fspath(config)))
    found = find()
    if not (found.path and found.settings.plugins):
        return found
    if trusted:
        # The consent is for this call alone, so a pasted command has to name the file.
        return found._replace(flags=("--config", os.path.relpath(found.path)))
    trust.require(found.path, found.settings.plugins)
    return found


def find() -> Loaded:
    """The settings in the working folder, or in the nearest one above it that has any."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        for path in (folder / "trace-lint.toml", folder / "pyproject.toml"):
            if os.path.isfile(path) and (table := _table(path)) is not None:
                return Loaded(_validate(table, path), path)
    return Loaded(Settings.model_construct())


def _table(path: Path) -> Any:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise TraceLintError(f"cannot read the settings in {path}: {error}") from error
    shared = path.name == "pyproject.toml"
    if shared and not re.search(r"^\s*(\[+\s*)?(tool\.)?\"?trace[-_]lint\"?\s*[.\]=]", text, re.M):
        return None
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise TraceLintError(f"{path} is not valid TOML: {error}") from error
    tools = document.get("tool")
    if isinstance(tools, dict) and "trace_lint" in tools:
        raise TraceLintError(
            f"{path}: unknown table `tool.trace_lint`; did you mean `tool.trace-lint`?"
        )
    if isinstance(tools, dict) and "trace-lint" in tools:
        return tools["trace-lint"]
    return None if shared else document


def _validate(table: Any, path: Path) -> Settings:
    if isinstance(table, dict) and isinstance(table.get("for"), str):
        table = {**table, "for": [table["for"]]}
    try:
        settings = Settings.model_validate(table)
    except ValidationError as invalid:
        errors = invalid.errors()
        error = next((e for e in errors if e["type"] == "extra_forbidden"), errors[0])
        if error["type"] == "extra_forbidden":
            model = Settings if len(error["loc"]) == 1 else _ROW_MODELS[str(error["loc"][0])]
            keys = (info.alias or name for name, info in model.model_fields.items())
            raise TraceLintError(f"{path}: {unknown('key', str(error['loc'][-1]), keys)}") from None
        where = ".".join(map(str, error["loc"]))
        raise TraceLintError(f"{path}: `{where}`: {error['msg']}") from None
    for name in ("baseline", "comm_groups"):
        if value := getattr(settings, name):
            setattr(settings, name, str(path.parent / value))
    settings.plugins = [str(path.parent / plugin) for plugin in settings.plugins]
    return settings


def override(settings: Settings, **flags: Any) -> Settings:
    """Flags win. ``select`` replaces the configured selection whole, its ignores too."""
    given = {name: value for name, value in flags.items() if value is not None and value != []}
    for name in ("select", "extend_select", "ignore", "require", "targets"):
        if name in given:
            values = [given[name]] if isinstance(given[name], str) else given[name]
            given[name] = [part.strip() for v in values for part in v.split(",") if part.strip()]
            if not given[name] and name in ("require", "targets"):
                flag = "for" if name == "targets" else name
                raise TraceLintError(f"--{flag} is empty; is a variable unset?")
    if "select" in given:
        given = {"extend_select": [], "ignore": [], **given}
    else:
        asked = given.get("extend_select", [])
        given["extend_select"] = settings.extend_select + asked
        kept = [selector for selector in settings.ignore if selector not in asked]
        given["ignore"] = kept + given.get("ignore", [])
    if "fail_on" in given:
        if given["fail_on"] not in list(Severity):
            raise unknown("severity", str(given["fail_on"]), (level.value for level in Severity))
        given["fail_on"] = Severity(given["fail_on"])
    return settings.model_copy(update=given)
