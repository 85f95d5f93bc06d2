"""Records kept as columns. An object is made only for a row that is asked for."""

from __future__ import annotations

import operator
import typing
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, ClassVar, TypeVar, overload

import msgspec

from trace_lint.toolkit.arrays import (
    ABSENT,
    Ints,
    Mask,
    different_rows,
    distinct,
    expand_ranges,
    np,
)

Row = TypeVar("Row")
SomeTable = TypeVar("SomeTable", bound="Table[Any]")

#: Iteration makes this many objects at a time, which is fast and keeps few alive.
OBJECTS_AT_ONCE = 1024
#: The integer types as NumPy, ``struct`` and ``memoryview`` spell them, with their lowest values.
_LOWEST = {"b": -(2**7), "h": -(2**15), "i": -(2**31), "q": ABSENT}


def _narrowest(magnitude: int) -> str:
    return next(code for code, lowest in _LOWEST.items() if magnitude < -lowest)


class Column(msgspec.Struct, array_like=True):
    """Integers in the narrowest type that holds them, whose lowest value stands for None.

    With ``values``, each integer is a position in that list. A column whose rows are all alike
    has no integers and no type, only its one value.
    """

    data: bytes = b""
    typecode: str = ""
    values: list[Any] | None = None
    only: Any = None

    @classmethod
    def of_numbers(cls, numbers: Ints) -> Column:
        if not numbers.size:
            return cls(b"", "b")
        lowest, highest = int(numbers[numbers.argmin()]), int(numbers[numbers.argmax()])
        if lowest == highest:
            return cls(only=None if lowest == ABSENT else lowest)
        if lowest != ABSENT:
            typecode = _narrowest(max(-lowest, highest))
            return cls(numbers.astype(typecode).tobytes(), typecode)
        known = numbers != ABSENT
        typecode = _narrowest(int(np.abs(numbers[known]).max()))
        return cls(np.where(known, numbers, _LOWEST[typecode]).astype(typecode).tobytes(), typecode)

    @classmethod
    def of_values(cls, values: Sequence[Any], rows: Ints | None = None) -> Column:
        """The column of these values or, with ``rows``, of ``values[row]`` for each row."""
        types = set(map(type, values))
        if len(types) == 1 and values.count(values[0]) == len(values):
            return cls(only=values[0])
        if int in types and types <= {int, type(None)}:
            numbers = values if len(types) == 1 else [ABSENT if v is None else v for v in values]
            if max(numbers) < -ABSENT:
                array = np.array(numbers, dtype=np.int64)
                return cls.of_numbers(array if rows is None else array[rows])
        keys = list(map(repr, values)) if types & {list, dict} else values
        different = dict(zip(keys, values, strict=True))
        position = {key: code for code, key in enumerate(different)}
        codes = np.array(list(map(position.__getitem__, keys)), dtype=np.int64)
        column = cls.of_numbers(codes if rows is None else codes[rows])
        known = list(different.values())
        if not column.typecode:
            return cls(only=known[column.only])
        return cls(column.data, column.typecode, known)

    @classmethod
    def of_flags(cls, flags: Mask) -> Column:
        return cls(flags.tobytes(), "b", [False, True]) if flags.any() else cls(only=False)

    def codes(self) -> Ints:
        """The positions in ``values``."""
        return np.frombuffer(self.data, self.typecode).astype(np.int64)

    def numbers(self, size: int, absent: int = ABSENT) -> Ints:
        """The values themselves, which must be integers or None."""
        if not self.typecode:
            same = np.empty(size, np.int64)
            same[:] = absent if self.only is None else self.only
            return same
        if self.values is not None:
            known = [absent if value is None else value for value in self.values]
            return np.array(known, dtype=np.int64)[self.codes()]
        stored = np.frombuffer(self.data, self.typecode)
        wide = stored.astype(np.int64)
        if absent != _LOWEST[self.typecode]:
            wide[stored == _LOWEST[self.typecode]] = absent
        return wide

    def decode(self, codes: list[int], absent: int = ABSENT) -> list[Any]:
        if self.values is not None:
            return [self.values[code] for code in codes]
        return [None if code == absent else code for code in codes] if absent in codes else codes

    def between(self, start: int, stop: int) -> list[Any]:
        if not self.typecode:
            return [self.only] * (stop - start)
        stored = memoryview(self.data).cast(self.typecode)  # type: ignore[call-overload]
        return self.decode(stored[start:stop].tolist(), _LOWEST[self.typecode])

    def take(self, rows: Ints) -> Column:
        if not self.typecode:
            return self
        taken = np.frombuffer(self.data, self.typecode)[rows]
        return Column(taken.tobytes(), self.typecode, self.values)


class Stored(msgspec.Struct, array_like=True):
    """A table as it leaves a worker."""

    size: int = 0
    columns: dict[str, Column] = {}
    #: For each field that holds a list of records: all of those records. The field's own column
    #: says where each row's records end.
    nested: dict[str, Stored] = {}


class Rows(Sequence[Row]):
    """A read-only list whose objects are made on demand."""

    def _between(self, start: int, stop: int) -> list[Row]:
        raise NotImplementedError

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        chosen = range(len(self))[index]
        if isinstance(chosen, int):
            return self._between(chosen, chosen + 1)[0]
        if chosen.step == 1 and chosen:
            return self._between(chosen.start, chosen.stop)
        return [self[row] for row in chosen]

    def __iter__(self) -> Iterator[Row]:
        for start in range(0, len(self), OBJECTS_AT_ONCE):
            yield from self._between(start, min(start + OBJECTS_AT_ONCE, len(self)))

    def tolist(self) -> list[Row]:
        """Named like an array's method, through which a digest's result is stored."""
        return list(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (list, Rows)) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self):,} rows>"


class Table(Rows[Row]):
    """Records of one type. Loop over it as over a list or, for speed, ask for whole columns."""

    row_type: ClassVar[type[msgspec.Struct]]  #: the class of its records
    #: The fields that hold a list of records, and the table type of each.
    nested_types: ClassVar[dict[str, type[Table[Any]]]] = {}

    def __init__(self, stored: Stored | None = None) -> None:
        self.stored = stored or Stored()
        self._size = self.stored.size

    @classmethod
    def of(cls: type[SomeTable], records: Sequence[Any]) -> SomeTable:
        """The table of a list of records. A table of this type is returned as it is."""
        if isinstance(records, cls):
            return records
        if not records:
            return cls()
        stored = Stored(len(records))
        for field in cls.row_type.__struct_fields__:
            values = list(map(operator.attrgetter(field), records))
            if field in cls.nested_types:
                inner = [item for items in values for item in items]
                stored.nested[field] = cls.nested_types[field].of(inner).stored
                values = list(accumulate(map(len, values)))
            is_alone = stored.size == 1
            stored.columns[field] = Column(only=values[0]) if is_alone else Column.of_values(values)
        return cls(stored)

    def __len__(self) -> int:
        return self._size

    def _between(self, start: int, stop: int) -> list[Row]:
        fields = []
        for field in self.row_type.__struct_fields__:
            column = self.stored.columns[field]
            values = column.between(start, stop)
            if field in self.nested_types:
                first = column.between(start - 1, start)[0] if start else 0
                inner = self._inner(field)[first : values[-1]]
                starts = [first, *values[:-1]]
                values = [inner[a - first : b - first] for a, b in zip(starts, values, strict=True)]
            fields.append(values)
        return typing.cast("list[Row]", list(map(self.row_type, *fields)))

    def _column(self, field: str) -> Column:
        if field in self.stored.columns:
            return self.stored.columns[field]
        if field not in self.row_type.__struct_fields__:
            known = ", ".join(self.row_type.__struct_fields__)
            raise KeyError(f"a {self.row_type.__name__} has no `{field}`; it has {known}")
        return Column(b"", "b", [])

    def _inner(self, field: str) -> Table[Any]:
        return self.nested_types[field](self.stored.nested.get(field))

    def values(self, field: str) -> list[Any]:
        """One field of every row."""
        return self._column(field).between(0, self._size)

    def numbers(self, field: str, absent: int = -1) -> Ints:
        """An integer field of every row, with ``absent`` in place of None."""
        return self._column(field).numbers(self._size, absent)

    def coded(self, field: str) -> tuple[list[Any], Ints]:
        """A field as a list of values, some perhaps unused, and each row's position in it."""
        column = self._column(field)
        if not column.typecode:
            return [column.only], np.zeros(self._size, np.int64)
        if column.values is not None:
            return column.values, column.codes()
        numbers = column.numbers(self._size)
        different = distinct(numbers)
        return column.decode(different.tolist()), different.searchsorted(numbers)

    def mask(self, field: str, test: Callable[[Any], Any] = bool) -> Mask:
        """Whether each row's field passes the test, which sees each different value once."""
        column = self._column(field)
        if not column.typecode:
            none = np.zeros(self._size, bool)
            return ~none if test(column.only) else none
        values, codes = self.coded(field)
        return np.fromiter(map(bool, map(test, values)), bool)[codes]

    def kinds(self, *fields: str) -> tuple[list[tuple[Any, ...]], Ints]:
        """The different values of these fields, as they first appear, and each row's among them."""
        columns = list(map(self._column, fields))
        varied = [np.frombuffer(c.data, c.typecode) for c in columns if c.typecode]
        if not varied:
            return [tuple([column.only for column in columns])], np.zeros(self._size, np.int64)
        firsts, kind = different_rows(varied)
        values = [column.take(firsts).between(0, firsts.size) for column in columns]
        return list(zip(*values, strict=True)), kind

    def tally(self, field: str) -> dict[Any, int]:
        """How many rows have each value of a field, in order of appearance."""
        if not (column := self._column(field)).typecode:
            return {column.only: self._size}
        values, kind = self.kinds(field)
        return {v: n for (v,), n in zip(values, np.bincount(kind).tolist(), strict=True)}

    def nested(self, field: str) -> tuple[Table[Any], Ints]:
        """All the records in a field that holds lists of them, and the row that each is of."""
        starts, stops = self._bounds(field)
        return self._inner(field), np.arange(self._size).repeat(stops - starts)

    def _bounds(self, field: str) -> tuple[Ints, Ints]:
        """Where each row's records start and stop, among all those of a nested field."""
        bounds = np.concatenate(([0], self.numbers(field)))
        return bounds[:-1], bounds[1:]

    def where(self: SomeTable, chosen: Mask | Ints) -> SomeTable:
        """The table of the rows that a mask, or an array of positions, chooses."""
        rows: Any = chosen.nonzero()[0] if chosen.dtype == bool else chosen
        if chosen.dtype == bool and rows.size == self._size:
            return self
        if not rows.size:
            return type(self)()
        stored = Stored(rows.size)
        for field, column in self.stored.columns.items():
            if field in self.nested_types:
                starts, stops = (bounds[rows] for bounds in self._bounds(field))
                inner = self._inner(field).where(expand_ranges(starts, stops)[1])
                stored.nested[field] = inner.stored
                stored.columns[field] = Column.of_numbers((stops - starts).cumsum())
            else:
                stored.columns[field] = column.take(rows) if column.typecode else column
        return type(self)(stored)

    def replace(self: SomeTable, **fields: Any) -> SomeTable:
        """A table with other values in these fields.

        Each is a list, an array with ``ABSENT`` for None, a ``Column``, or a nested table.
        """
        if not self._size:
            return self
        stored = Stored(self._size, dict(self.stored.columns), dict(self.stored.nested))
        for field, values in fields.items():
            match values:
                case np.ndarray():
                    stored.columns[field] = Column.of_numbers(values)
                case Column():
                    stored.columns[field] = values
                case list():
                    stored.columns[field] = Column.of_values(values)
                case _:
                    stored.nested[field] = values.stored
        return type(self)(stored)


def or_absent(numbers: Ints) -> Ints:
    """Numbers for a column, of which the negative ones stand for None."""
    return np.where(numbers < 0, ABSENT, numbers.astype(np.int64))
