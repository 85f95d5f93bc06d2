"""Turns Kineto's microseconds into integer nanoseconds, without losing a digit."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from trace_lint.formats.columns import DOUBLE, packed

#: Below this many microseconds, a double still holds a time to the nanosecond.
_EXACT_BELOW = 2**43
#: Times are clipped here, so that a start plus a duration fits 64 bits of nanoseconds.
_LARGEST = 4e15
_FRACTIONAL_TS = re.compile(rb'"ts"\s*:\s*-?\d+[.eE]')


class _Digits(msgspec.Struct, gc=False):
    ts: msgspec.Raw = msgspec.Raw(b"0")


_decode_digits = msgspec.json.Decoder(list[_Digits]).decode


def nanoseconds(microseconds: Sequence[float]) -> Any:
    clipped = np.maximum(np.minimum(packed(microseconds, DOUBLE), _LARGEST), -_LARGEST)
    whole = np.floor(clipped)
    return whole.astype(np.int64) * 1000 + np.rint((clipped - whole) * 1000).astype(np.int64)


def starts(microseconds: Sequence[float], text: bytes, chosen: Iterable[int]) -> Any:
    """The same for the chosen events of a JSON array, from their digits if need be."""
    times = nanoseconds(microseconds)
    coarse = np.abs(times) >= _EXACT_BELOW * 1000
    if coarse.any() and _FRACTIONAL_TS.search(text):
        events = compress(compress(_decode_digits(text), chosen), coarse.tolist())
        times[coarse] = [_exact_nanoseconds(bytes(event.ts)) for event in events]
    return times


def _exact_nanoseconds(digits: bytes) -> int:
    whole, _, fraction = digits.partition(b".")
    if whole.isdigit() and len(whole) <= 16 and (fraction or b"0").isdigit() and len(fraction) <= 3:
        value = int(whole + fraction.ljust(3, b"0"))
    else:
        value = round(Decimal(digits.decode()) * 1000) if float(digits) else 0
    return max(-int(_LARGEST) * 1000, min(value, int(_LARGEST) * 1000))
