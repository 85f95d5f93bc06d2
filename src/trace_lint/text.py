"""Wording helpers for messages and hints."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

from trace_lint.urls import without_secrets

__all__ = [
    "alternatives", "as_ranges", "byte_size", "duration", "listing", "name_ranks", "percent",
    "plural", "printable", "shorten",
]  # fmt: skip

# A `::` that begins a word or a file's name, and so may come to begin a line.
_LEADING_COLON = re.compile(r"(?<![^\s/]):(?=:)")
# Controls, lone surrogates, line separators and the marks that reorder text.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


@functools.lru_cache(maxsize=1024)
def printable(text: str) -> str:
    """Text that is safe to show: without a URL's secrets, and with control characters spelled out.

    GitHub Actions obeys ``##[`` anywhere and ``::`` at a line's start, so those are as well.
    """
    text = without_secrets(text).replace("##[", r"##\x5b")
    if "::" in text:
        text = _LEADING_COLON.sub(r"\\x3a", text)
    if text.isascii() and text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def plural(count: int, noun: str, many: str | None = None) -> str:
    """``1 rank`` or ``1,024 ranks``. ``many`` is the plural, if adding an s is wrong."""
    return f"{count:,} {noun if count == 1 else many or noun + 's'}"


def shorten(text: str, width: int = 60) -> str:
    """The text, cut to the width with ``...`` if it is longer."""
    return text if len(text) <= width else text[: width - 3] + "..."


def listing(items: Iterable[str], limit: int = 4) -> str:
    """``a, b and c``, with a count in place of whatever exceeds the limit."""
    shown = list(items)
    if len(shown) > limit:
        shown[limit:] = [f"{len(shown) - limit:,} more"]
    return " and ".join([", ".join(shown[:-1]), shown[-1]]) if len(shown) > 1 else "".join(shown)


def alternatives(items: Iterable[str]) -> str:
    """``a, b or c``."""
    shown = list(items)
    return f"{', '.join(shown[:-1])} or {shown[-1]}" if len(shown) > 1 else "".join(shown)


def as_ranges(numbers: Iterable[int], limit: int = 6) -> str:
    """``0-3, 8``."""
    spans: list[list[int]] = []
    for number in sorted(set(numbers)):
        if spans and number == spans[-1][1] + 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    text = ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in spans[:limit])
    rest = sum(b - a + 1 for a, b in spans[limit:])
    return f"{text} and {rest:,} more" if rest else text


def name_ranks(ranks: Iterable[int | None]) -> str:
    """``rank 2`` or ``ranks 0-3, 8``. None is left out, and alone gives ``an unknown rank``."""
    known = {rank for rank in ranks if rank is not None}
    if not known:
        return "an unknown rank"
    return f"{'ranks' if len(known) > 1 else 'rank'} {as_ranges(known)}"


def duration(nanoseconds: float) -> str:
    """``1.5 ms``, in the largest unit that fits, from ns to s."""
    for unit, size in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if abs(nanoseconds) >= size:
            return f"{nanoseconds / size:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{nanoseconds:.0f} ns"


def byte_size(count: float) -> str:
    """``400 KB``, in the largest decimal unit that fits, from B to GB."""
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("KB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{count:.0f} B"


def percent(part: float, whole: float) -> str:
    """``12%``, or ``under 1%`` for a smaller share above 0. A whole of 0 gives ``0%``."""
    share = 100 * part / whole if whole else 0.0
    return "under 1%" if 0 < share < 1 else f"{share:.0f}%"
