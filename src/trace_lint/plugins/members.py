"""The decorators that make rules, digests, forecasters and repairs, and the packs that hold them.

A decorator returns a value and registers nothing: a pack is whatever its modules define.
"""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

from trace_lint.errors import TraceLintError
from trace_lint.formats.format import Format, SideFile
from trace_lint.formats.source import TextSearch
from trace_lint.model.chakra import ChakraTrace
from trace_lint.model.comparison import Comparison
from trace_lint.model.forecast import Forecast
from trace_lint.model.host import HostTrace
from trace_lint.model.kineto import KinetoTrace
from trace_lint.model.ledger import Entry, Loss
from trace_lint.model.problem import Problem, Severity, Skip
from trace_lint.model.run import Process, Run
from trace_lint.model.summary import Summary
from trace_lint.model.trace import Trace
from trace_lint.toolkit.devices import DeviceFamily, Library
from trace_lint.toolkit.logs import LogMessage, LogPrefix

if TYPE_CHECKING:
    from trace_lint.rewrite.convert.plan import Conversion
    from trace_lint.rewrite.repair.plan import Plan

T = TypeVar("T")
Check = Callable[..., Iterable[Problem | Skip] | None]
#: The digests that a member reads. None if it does not say, and so may read any.
Uses = tuple["Digest[Any]", ...] | None
SCOPES = (KinetoTrace, HostTrace, ChakraTrace, Trace, Summary, Run, Comparison)
CUSTOM_GROUP = "custom"
NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")


def _scope_named(name: str, namespace: dict[str, Any]) -> Any:
    """The type in a postponed annotation. Those of trace-lint need not have been imported."""
    first, *rest = name.split(".")
    value = namespace.get(first)
    for part in rest:
        value = getattr(value, part, None)
    return value or next((s for s in SCOPES if s.__name__ == name.rpartition(".")[2]), None)


def _scopes(function: Callable[..., Any]) -> tuple[type, ...]:
    """The types that a function's first parameter is annotated with."""
    code = function.__code__
    hint = function.__annotations__.get(code.co_varnames[0]) if code.co_argcount else None
    if isinstance(hint, str):
        scopes = tuple(_scope_named(p.strip(), function.__globals__) for p in hint.split("|"))
    else:
        scopes = typing.get_args(hint) or (hint,)
    traces = all(isinstance(scope, type) and issubclass(scope, Trace) for scope in scopes)
    if not traces and scopes not in ((Summary,), (Run,), (Comparison,)):
        choices = ", ".join(scope.__name__ for scope in SCOPES)
        raise TraceLintError(
            f"{function.__name__}: annotate its parameter with one of {choices}, or with a"
            " format's trace type"
        )
    return typing.cast("tuple[type, ...]", scopes)


def _declared(uses: Sequence[Digest[Any]] | None) -> Uses:
    for used in uses or ():
        if not isinstance(used, Digest):
            raise TraceLintError(f"`uses` lists digests, and {used!r} is not one")
    return None if uses is None else tuple(uses)


class Rule(msgspec.Struct, frozen=True):
    name: str
    group: str
    severity: Severity
    hint: str
    doc: str
    check: Check
    scopes: tuple[type, ...]
    default: bool = True
    fields: tuple[str, ...] = ()
    #: The thresholds that settings may change, with their defaults.
    options: dict[str, Any] = {}
    #: Whether it turns the steps named by ``--for`` into findings, and so runs whenever any are.
    gate: bool = False
    #: For a run rule: whether it infers nothing from absent files, and so suits ``--files-only``.
    standalone: bool = False
    uses: Uses = None
    #: Whether it reads ``run.forecasts``, as a gate does.
    forecasts: bool = False
    #: The rules whose findings lead to its own, for problems that name none themselves.
    caused_by: tuple[str, ...] = ()
    #: The steps that carry out its hint.
    fix: tuple[str, ...] = ()
    #: The keys that its problems can have, if it lists them.
    keys: tuple[str, ...] = ()
    #: Today's key for each one that baselines of earlier releases hold.
    renamed_keys: dict[str, str] = {}
    #: Whether its being on by default keeps its group's name from selecting the opt-in rules.
    narrows_group: bool = True
    #: Whether it says that two runs cannot be compared, so that ignoring it accepts that.
    guards_comparison: bool = False

    @property
    def headline(self) -> str:
        return " ".join(self.doc.partition("\n\n")[0].split())

    @property
    def in_worker(self) -> bool:
        return issubclass(self.scopes[0], Trace)


def rule(
    *,
    hint: str,
    severity: Severity | str = Severity.WARNING,
    group: str = CUSTOM_GROUP,
    default: bool = True,
    fields: Sequence[str] = (),
    gate: bool = False,
    standalone: bool = False,
    uses: Sequence[Digest[Any]] | None = None,
    forecasts: bool = False,
    caused_by: Sequence[str] = (),
    fix: Sequence[str] = (),
    keys: Sequence[str] = (),
    renamed_keys: Mapping[str, str] | None = None,
    narrows_group: bool = True,
    guards_comparison: bool = False,
) -> Callable[[Check], Rule]:
    """Make a rule of a function that yields problems.

    The function's name is the rule's, its docstring the documentation, its first parameter's
    type the scope, and its keyword-only parameters the thresholds. ``fields`` names further keys
    of Kineto events' ``args`` to collect; they appear in ``trace.fields``. ``uses`` lists the
    digests that it reads, and ``forecasts`` says that it reads ``run.forecasts``. ``fix`` lists
    the steps that carry out the hint, and ``keys`` the keys that its problems can have.

    A group's name selects its default rules or, if it has none, all of them. A rule with
    ``narrows_group=False`` is on by default without counting as such. ``guards_comparison`` marks
    the rule that a user ignores by name to let a comparison go unmade.
    """

    def decorate(function: Check) -> Rule:
        name = function.__name__.replace("_", "-")
        if not hint.strip() or not function.__doc__:
            raise TraceLintError(f"the rule {name} needs a hint and a docstring")
        return Rule(
            name=name,
            group=group,
            severity=Severity(severity),
            hint=hint,
            doc=inspect.cleandoc(function.__doc__),
            check=function,
            scopes=_scopes(function),
            default=default,
            fields=tuple(fields),
            options=dict(function.__kwdefaults__ or {}),
            gate=gate,
            standalone=standalone,
            uses=_declared(uses),
            forecasts=forecasts or gate,
            caused_by=tuple(caused_by),
            fix=tuple(fix),
            keys=tuple(keys),
            renamed_keys=dict(renamed_keys or {}),
            narrows_group=narrows_group,
            guards_comparison=guards_comparison,
        )

    return decorate


class NotComputed(Skip):
    """A digest was asked for a file that it was not computed for."""

    def __init__(self, digest: str, file: Summary) -> None:
        super().__init__(f"{digest} was not computed for {file.name}")
        self.digest = digest


class Digest(msgspec.Struct, Generic[T], frozen=True, dict=True):
    name: str
    compute: Callable[[Any], T]
    scopes: tuple[type, ...]
    fields: tuple[str, ...] = ()

    @cached_property
    def _decoder(self) -> msgspec.msgpack.Decoder[Any]:
        return msgspec.msgpack.Decoder(typing.get_type_hints(self.compute).get("return", Any))

    def of(self, file: Summary) -> T:
        """What the digest computed for this file."""
        if self.name not in file.digests:
            raise NotComputed(self.name, file)
        return typing.cast(T, self._decoder.decode(file.digests[self.name]))


def digest(*, fields: Sequence[str] = ()) -> Callable[[Callable[[Any], T]], Digest[T]]:
    """Compute a small value from a whole trace, in its worker, for run rules and forecasts.

    The value may be anything that msgspec can encode: built-in types, dataclasses or structs.
    """

    def decorate(function: Callable[[Any], T]) -> Digest[T]:
        name = f"{function.__module__}.{function.__name__}"
        return Digest(name, function, _scopes(function), tuple(fields))

    return decorate


Predict = Callable[..., Iterable[Forecast]]


class Forecaster(msgspec.Struct, frozen=True):
    name: str
    steps: tuple[str, ...]
    versions: Callable[[], Sequence[str]]
    needs: str
    hint: str
    predict: Predict
    uses: Uses = None
    #: What settings may say about how the tool is run, with the defaults.
    options: dict[str, Any] = {}
    fix: tuple[str, ...] = ()


def forecaster(
    *,
    tool: str,
    steps: Sequence[str],
    versions: Sequence[str] | Callable[[], Sequence[str]],
    needs: str,
    hint: str,
    uses: Sequence[Digest[Any]] | None = None,
    fix: Sequence[str] = (),
) -> Callable[[Predict], Forecaster]:
    """Forecast a tool's steps for a run and a version. The terminal shows the first version.

    Yield nothing for a step whose input is absent: ``needs`` and ``hint`` tell a user who asked
    for it what to record. Of several forecasts for one step, the worst counts. ``uses`` lists
    the digests that it reads. Keyword-only parameters are set under ``[tools.TOOL]``.
    """
    listed = versions if callable(versions) else lambda: versions
    return lambda function: Forecaster(
        name=tool,
        steps=tuple(steps),
        versions=listed,
        needs=needs,
        hint=hint,
        fix=tuple(fix),
        predict=function,
        options=dict(getattr(function, "__kwdefaults__", None) or {}),
        uses=_declared(uses),
    )


class LossExplainer(msgspec.Struct, frozen=True):
    name: str
    explain: Callable[[Entry, Process], Loss | None]


def loss_explainer(function: Callable[[Entry, Process], Loss | None]) -> LossExplainer:
    """Name the mechanism by which a collective was lost, or return None to leave it to others."""
    return LossExplainer(function.__name__, function)


class Repair(msgspec.Struct, frozen=True):
    name: str
    plan: Callable[[Plan], None]
    #: The tool that it prepares a copy for, or None if it always applies.
    tool: str | None = None
    uses: Uses = None


def repair(
    *, tool: str | None = None, uses: Sequence[Digest[Any]] | None = None
) -> Callable[[Callable[[Plan], None]], Repair]:
    """Add edits to the plan of a repaired copy."""
    return lambda function: Repair(function.__name__, function, tool, _declared(uses))


class Converter(msgspec.Struct, frozen=True):
    #: The tool's name.
    name: str
    adapt: Callable[[Conversion], None]


def converter(*, tool: str) -> Callable[[Callable[[Conversion], None]], Converter]:
    """Adapt the plan of a conversion to a tool, which ``convert --for`` can then name."""
    return lambda function: Converter(tool, function)


class FixStep(msgspec.Struct, frozen=True):
    name: str
    write: Callable[..., None]


def fix_step(function: Callable[..., None]) -> FixStep:
    """Make a step that a ``fix`` can name, of a function that adds commands to a ``Script``.

    The function's name is the step's. Words after the name in a ``fix`` are further arguments.
    Raise ``Skip`` with the reason if the files at hand cannot be mended in that way.
    """
    return FixStep(function.__name__.replace("_", "-"), function)


_MEMBER_TYPES = (
    Rule, Digest, Forecaster, LossExplainer, Repair, DeviceFamily, Library, Format, SideFile,
    TextSearch, Converter, FixStep, LogMessage, LogPrefix,
)  # fmt: skip
Member = (
    Rule
    | Digest[Any]
    | Forecaster
    | LossExplainer
    | Repair
    | DeviceFamily
    | Library
    | Format
    | SideFile
    | TextSearch
    | Converter
    | FixStep
    | LogMessage
    | LogPrefix
)


class Pack(msgspec.Struct, frozen=True):
    name: str
    members: tuple[Member, ...]
    #: Whether a member without ``uses`` reads no digest. Otherwise it is given them all.
    declares_uses: bool = False

    @property
    def runs_for_each_file(self) -> bool:
        """Whether any of its code runs in the step that reads a file."""
        return any(
            isinstance(member, (Digest, Format, SideFile, TextSearch))
            or (isinstance(member, Rule) and member.in_worker)
            or (isinstance(member, (Rule, Forecaster, Repair)) and member.uses)
            for member in self.members
        )

    @classmethod
    def from_modules(cls, name: str, *modules: ModuleType, declares_uses: bool = False) -> Pack:
        """The pack of every member that these modules hold."""
        values = (value for module in modules for value in vars(module).values())
        found = {id(value): value for value in values if isinstance(value, _MEMBER_TYPES)}
        return cls(name, tuple(found.values()), declares_uses)
