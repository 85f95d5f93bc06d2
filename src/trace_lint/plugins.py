"""The decorators that make rules, digests, forecasters and repairs, and the packs that hold them.

A decorator returns a value and registers nothing: a pack is whatever its modules define.
"""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

from trace_lint.errors import TraceLintError
from trace_lint.model.chakra import ChakraTrace
from trace_lint.model.devices import DeviceFamily, Library
from trace_lint.model.forecast import Forecast
from trace_lint.model.host import HostTrace
from trace_lint.model.kineto import KinetoTrace
from trace_lint.model.ledger import Entry, Loss
from trace_lint.model.problem import Problem, Severity, Skip
from trace_lint.model.run import Process, Run
from trace_lint.model.summary import Summary
from trace_lint.model.trace import Trace

if TYPE_CHECKING:
    from trace_lint.rewrite.plan import Plan

T = TypeVar("T")
Check = Callable[..., Iterable[Problem | Skip] | None]
SCOPES = (KinetoTrace, HostTrace, ChakraTrace, Trace, Summary, Run)
NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")


def _scopes(function: Callable[..., Any]) -> tuple[type, ...]:
    """The types that a function's first parameter is annotated with."""
    code = function.__code__
    hint = function.__annotations__.get(code.co_varnames[0]) if code.co_argcount else None
    if isinstance(hint, str):
        by_name = {scope.__name__: scope for scope in SCOPES}
        scopes = tuple(by_name.get(part.strip().rpartition(".")[2]) for part in hint.split("|"))
    else:
        scopes = typing.get_args(hint) or (hint,)
    if not all(scope in SCOPES for scope in scopes) or (
        len(scopes) > 1 and (Run in scopes or Summary in scopes)
    ):
        choices = ", ".join(scope.__name__ for scope in SCOPES)
        raise TraceLintError(f"{function.__name__}: annotate its parameter with one of {choices}")
    return typing.cast("tuple[type, ...]", scopes)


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
    group: str = "custom",
    default: bool = True,
    fields: Sequence[str] = (),
    gate: bool = False,
    standalone: bool = False,
) -> Callable[[Check], Rule]:
    """Make a rule of a function that yields problems.

    The function's name is the rule's, its docstring the documentation, its first parameter's
    type the scope, and its keyword-only parameters the thresholds. ``fields`` names further keys
    of Kineto events' ``args`` to collect; they appear in ``trace.fields``.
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
        )

    return decorate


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
            raise Skip(f"{self.name} was not computed for {file.name}")
        return typing.cast(T, self._decoder.decode(file.digests[self.name]))


def digest(*, fields: Sequence[str] = ()) -> Callable[[Callable[[Any], T]], Digest[T]]:
    """Compute a small value from a whole trace, in its worker, for run rules and forecasts.

    The value may be anything that msgspec can encode: built-in types, dataclasses or structs.
    """

    def decorate(function: Callable[[Any], T]) -> Digest[T]:
        name = f"{function.__module__}.{function.__name__}"
        return Digest(name, function, _scopes(function), tuple(fields))

    return decorate


Predict = Callable[[Run, str], Iterable[Forecast]]


class Forecaster(msgspec.Struct, frozen=True):
    name: str
    steps: tuple[str, ...]
    versions: Callable[[], Sequence[str]]
    needs: str
    hint: str
    predict: Predict


def forecaster(
    *,
    tool: str,
    steps: Sequence[str],
    versions: Sequence[str] | Callable[[], Sequence[str]],
    needs: str,
    hint: str,
) -> Callable[[Predict], Forecaster]:
    """Forecast a tool's steps for a run and a version. The terminal shows the first version.

    Yield nothing for a step whose input is absent: ``needs`` and ``hint`` tell a user who asked
    for it what to record. Of several forecasts for one step, the worst counts.
    """
    listed = versions if callable(versions) else lambda: versions
    return lambda function: Forecaster(tool, tuple(steps), listed, needs, hint, function)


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


def repair(*, tool: str | None = None) -> Callable[[Callable[[Plan], None]], Repair]:
    """Add edits to the plan of a repaired copy."""
    return lambda function: Repair(function.__name__, function, tool)


Member = Rule | Digest[Any] | Forecaster | LossExplainer | Repair | DeviceFamily | Library


class Pack(msgspec.Struct, frozen=True):
    name: str
    members: tuple[Member, ...]

    @classmethod
    def from_modules(cls, name: str, *modules: ModuleType) -> Pack:
        """The pack of everything that the decorators made in these modules."""
        kinds = (Rule, Digest, Forecaster, LossExplainer, Repair, DeviceFamily, Library)
        found = {id(v): v for m in modules for v in vars(m).values() if isinstance(v, kinds)}
        return cls(name, tuple(found.values()))
