"""The per-file step: read a file once, run its rules and digests, and keep only the summary."""

from __future__ import annotations

import gc
import os
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from trace_lint.config.session import Session
from trace_lint.errors import TraceLintError
from trace_lint.formats.source import on_disk
from trace_lint.model.problem import Problem, Skip
from trace_lint.model.summary import Summary
from trace_lint.model.table import Stored, Table
from trace_lint.plugins.members import NotComputed, Rule, Uses
from trace_lint.runs.discover import Found, content_part, stamp_of
from trace_lint.urls import is_url

#: A rule's problems in one place beyond these are only counted.
MAX_PER_KEY = 3
MAX_KEYS = 100


class Outcome(msgspec.Struct):
    """What one rule said about one file or run."""

    rule: str
    problems: list[Problem] = []
    #: False if the rule gave up before it had checked anything.
    ran: bool = True
    skips: list[str] = []
    crash: str | None = None
    #: Those of ``skips`` that are for want of an optional input.
    optional_skips: list[str] = []
    #: Those of ``skips`` that leave something in the files unchecked.
    gaps: list[str] = []

    def skip(self, why: Skip, is_gap: bool) -> None:
        self.skips.append(str(why))
        if why.optional:
            self.optional_skips.append(str(why))
        if is_gap:
            self.gaps.append(str(why))


class Inspection(msgspec.Struct):
    summary: Summary
    outcomes: list[Outcome] = []
    #: Whether the file changed while it was being read.
    moving: bool = False


def describe_crash(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    return ascii(f"{type(error).__name__}: {error} ({where})")[1:-1]


def undeclared_use(skip: Skip, uses: Uses, session: Session) -> str | None:
    """The error, if a member gave up for want of a digest that it is not known to read."""
    known = session.registry.digests if uses is None else [digest.name for digest in uses]
    if isinstance(skip, NotComputed) and skip.digest not in known:
        return f"it reads the digest {skip.digest}; list that in its `uses`"
    return None


def apply(rule: Rule, subject: Any, session: Session, fold: bool = True) -> Outcome:
    """Run a rule, containing its errors and, with ``fold``, the number of its problems."""
    outcome = Outcome(rule.name)
    kept: dict[str, list[Problem]] = {}
    try:
        for item in rule.check(subject, **session.options(rule)) or ():
            if isinstance(item, Skip):
                outcome.skip(item, is_gap=True)
                continue
            if not isinstance(item, Problem):
                raise TypeError(f"a rule yields Problem or Skip, not {type(item).__name__}")
            item.count = int(item.count)
            item.caused_by = item.caused_by or rule.caused_by
            item.fix = item.fix if item.hint or item.fix else rule.fix
            if fold:
                item.at, item.related = None, []
            key = item.key if item.key in kept or len(kept) < MAX_KEYS else next(reversed(kept))
            same = kept.setdefault(key, [])
            if fold and len(same) >= MAX_PER_KEY:
                same[-1].count += item.count
            else:
                same.append(item)
    except Skip as skip:
        outcome.crash = undeclared_use(skip, rule.uses, session)
        outcome.skip(skip, skip.gap)
        outcome.ran = False
    except (Exception, SystemExit) as error:
        outcome.crash = describe_crash(error)
    if kept:
        outcome.problems = [problem for same in kept.values() for problem in same]
    return outcome


@contextmanager
def paused_gc() -> Iterator[None]:
    """Nothing here makes cycles, and collecting among millions of records is slow."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _plain(value: Any) -> Any:
    """Rules and digests may hand over NumPy's numbers and arrays."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise NotImplementedError(f"cannot store a {type(value).__name__}")


encode: Callable[[Any], bytes] = msgspec.msgpack.Encoder(enc_hook=_plain).encode


def _store_table(value: Any) -> Any:
    return value.stored if isinstance(value, Table) else _plain(value)


def _restore_table(kind: type[Table[Any]], stored: Any) -> Table[Any]:
    return kind(msgspec.convert(stored, Stored))


_encode_inspection = msgspec.msgpack.Encoder(enc_hook=_store_table).encode
decode: Callable[[bytes], Inspection] = msgspec.msgpack.Decoder(
    Inspection, dec_hook=_restore_table
).decode


def inspect(file: Found, session: Session) -> bytes:
    """The encoded ``Inspection`` of a file, the same in-process, in a pool or on a cluster."""
    if file.obstacle:
        always = file.named or file.is_folder
        summary = session.reader.unreadable(
            os.path.basename(file.path), file.obstacle, always=always
        )
        return _encode_inspection(Inspection(summary))
    session.use_tables()
    with paused_gc():
        try:
            summary, trace = session.reader.read_path(file.source, file.helpers, file.unpack)
        except (TraceLintError, MemoryError):
            raise
        except Exception as error:
            crash = f"the reader of {file.path} crashed: {describe_crash(error)}"
            raise TraceLintError(crash) from error
        inspection = Inspection(summary)
        if trace is not None:
            inspection.outcomes += _examine(trace, session)
    if not is_url(file.path):
        try:
            now = stamp_of(os.stat(on_disk(file.path)))
            inspection.moving = content_part(now) != content_part(file.stamp)
        except OSError:
            inspection.moving = True
    return _encode_inspection(inspection)


def _examine(trace: Any, session: Session) -> Iterable[Outcome]:
    for rule in session.file_rules:
        if isinstance(trace, rule.scopes):
            yield apply(rule, trace, session)
    digests = trace.summary.digests
    for digest in session.digests.values():
        if isinstance(trace, digest.scopes):
            try:
                digests[digest.name] = encode(digest.compute(trace))
            except Exception as error:
                yield Outcome(digest.name, crash=describe_crash(error))
