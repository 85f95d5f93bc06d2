"""Growing columns that become NumPy arrays without a copy."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

K = TypeVar("K", bound=Hashable)
#: The types of a column, in the letters that both ``struct`` and NumPy use.
BOOL, INT32, INT64, UINT64 = "?", "i", "q", "Q"


class Column:
    def __init__(self, code: str = INT64) -> None:
        self._code = code
        self._data = bytearray()

    def extend(self, values: Sequence[Any]) -> None:
        self._data += struct.pack(f"={len(values)}{self._code}", *values)

    def extend_array(self, values: Any) -> None:
        self._data += values.astype(self._code, copy=False).tobytes()

    def array(self) -> Any:
        """The values; unsigned ones come back as the signed numbers of the same bits."""
        return np.frombuffer(self._data, dtype=self._code.replace(UINT64, INT64))


class Interner(dict[K, int]):
    """Numbers each new key in order of appearance."""

    def __missing__(self, key: K) -> int:
        self[key] = number = len(self)
        return number
