"""The labels of a Kineto trace: what many events have in common."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

from trace_lint.model.table import Rows
from trace_lint.toolkit import devices
from trace_lint.toolkit.arrays import BLOCK, Ints, Mask, blockwise, np, ordinals, rows_by_kind

#: Up to this many labels, testing each is as quick as testing their kinds first.
_FEW = 200


class Label(NamedTuple):
    """What many events have in common. Rules select events by testing labels, not rows."""

    cat: str  #: the event's category
    name: str  #: the event's name
    pid: int | str  #: its process or, for a device's event, the device
    tid: int | str  #: its thread or, for a device's event, the stream
    stream: int | str | None  #: its ``args.stream``
    collective: str | None  #: its ``Collective name``
    #: What its events are, by their category: ``op``, ``kernel`` and so on, or ``other``.
    role: str


class _NeedsName(BaseException):
    """A test has read a label's name. Not an ``Exception``, so that the test cannot catch it."""


class _Nameless:
    """Stands for all labels that differ only by name. Reading the name raises ``_NeedsName``."""

    def __init__(self, label: Label) -> None:
        self.cat, _, self.pid, self.tid, self.stream, self.collective, self.role = label

    def _refuse(self, *_: object) -> Any:
        raise _NeedsName

    __getattr__ = __getitem__ = __iter__ = __len__ = __eq__ = __hash__ = __repr__ = _refuse


class Labels(Rows[Label]):
    """A read-only list of labels, each stored as a name and a kind: all its other fields.

    Python frames give a trace hundreds of thousands of names, but only a handful of kinds.
    """

    def __init__(self, names: list[str], kinds: list[Label], kind: Ints) -> None:
        #: Each label's name; one label of each kind; and each label's position among those.
        self.names, self.kinds, self.kind = names, kinds, kind
        self._made: dict[int, list[Label]] = {}
        #: Every label, if they are few.
        self._all = self._make(range(len(names)), kind.tolist()) if len(names) <= _FEW else None

    @classmethod
    def of(cls, labels: Sequence[Sequence[Any]]) -> Labels:
        """From tuples with the fields of a label, up to its role."""
        numbers: dict[tuple[Any, ...], int] = {}
        kind = [
            numbers.setdefault((cat, pid, tid, stream, collective), len(numbers))
            for cat, _, pid, tid, stream, collective in labels
        ]
        role_of = devices.table().role_of
        kinds = [Label._make((cat, "", *rest, role_of.get(cat, "other"))) for cat, *rest in numbers]
        return cls([label[1] for label in labels], kinds, np.array(kind, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.names)

    def at(self, number: int) -> Label:
        """``self[number]``, without the handling of slices."""
        if self._all is not None:
            return self._all[number]
        alike = self.kinds[self.kind.item(number)]
        return Label(alike.cat, self.names[number], *alike[2:])

    def _between(self, start: int, stop: int) -> list[Label]:
        if self._all is not None:
            return self._all[start:stop]
        return self._make(range(start, stop), self.kind[start:stop].tolist())

    def _make(self, positions: Sequence[int], kind: Sequence[int]) -> list[Label]:
        pairs = zip(positions, map(self.kinds.__getitem__, kind), strict=True)
        return [Label(alike.cat, self.names[position], *alike[2:]) for position, alike in pairs]

    @cached_property
    def _nameless(self) -> list[_Nameless]:
        return list(map(_Nameless, self.kinds))

    @cached_property
    def _by_kind(self) -> list[Ints]:
        return rows_by_kind(self.kind, len(self.kinds))

    @cached_property
    def _place_in_kind(self) -> Ints:
        return ordinals(self.kind)

    def of_kind(self, kind: int) -> list[Label]:
        if kind not in self._made:
            positions = self._by_kind[kind].tolist()
            self._made[kind] = self._make(positions, [kind] * len(positions))
        return self._made[kind]

    def with_role(self, *roles: str) -> list[Label]:
        if self._all is not None:
            return [label for label in self._all if label.role in roles]
        chosen = self.have_role(roles)
        return self._make(np.flatnonzero(chosen).tolist(), self.kind[chosen].tolist())

    def have_role(self, roles: Container[str]) -> Mask:
        return np.array([kind.role in roles for kind in self.kinds], bool)[self.kind]

    def numbered(self, keys: Iterable[Hashable]) -> Ints:
        """Given a key for each of ``kinds``: a number for each label, the same for equal keys."""
        numbers: dict[Hashable, int] = {}
        of_kind = [numbers.setdefault(key, len(numbers)) for key in keys]
        return cast("Ints", np.array(of_kind, np.int32)[self.kind])

    def each(self, value: Callable[[Label], Any], dtype: Any) -> Any:
        """An array of each label's value.

        A kind whose value does not depend on the name is asked about once. So a test that looks
        at the role or the category before the name takes no time over Python frames.
        """
        if self._all is not None:
            values = map(value, self._all)
            return np.array(list(map(bool, values) if dtype is bool else values), dtype)
        convert = bool if dtype is bool else lambda result: result
        found: list[Any] = []
        firsts, is_named = [], np.zeros(len(self.kinds), dtype=bool)
        for kind, nameless in enumerate(self._nameless):
            firsts.append(len(found))
            try:
                found.append(convert(value(nameless)))  # type: ignore[arg-type]
            except _NeedsName:
                is_named[kind] = True
                found += map(convert, map(value, self.of_kind(kind)))
        positions = np.array(firsts)[self.kind] + self._place_in_kind * is_named[self.kind]
        return np.array(found, dtype=dtype)[positions]

    def named(self, test: Callable[[str], Any]) -> Any:
        """For each label, whether its name passes a test. Far quicker than making the labels."""
        return np.fromiter(map(bool, map(test, self.names)), bool, self.kind.size)

    def passing(self, positions: Ints, test: Callable[[Label], Any]) -> Mask:
        """For each of the given labels, whether it passes a test. Others are seldom made."""
        if positions.size > max(self.kind.size, BLOCK):
            return blockwise(self.each(test, bool).take, positions)
        used = np.bincount(positions).nonzero()[0].tolist()
        passes = np.zeros(self.kind.size, bool)
        passes[[number for number in used if test(self.at(number))]] = True
        return passes[positions]
