"""Colour, wrapping and tables for a terminal. Plain ANSI, so that no text is read as markup."""

from __future__ import annotations

import re
import textwrap
from typing import NamedTuple

#: A command stays on one line, so that it can be copied, and a number beside what it counts.
_UNBROKEN = re.compile(r"`[^`]*`|\d (?:[num]?s|[KMG]?B)\b|\b[Rr]anks? \d")
#: A cell of a column of numbers: one with or without its unit, or a mark in its place.
_NUMBER = re.compile(
    r"[-?]?|same|under 1%|[-+]?\d+|[-+]?[\d,.]+(?:%| (?:[num]?s|[KMG]?B(?:/s)?|points))|\d+[,.]\d+"
)
_CODES = {
    "bold": "1", "dim": "2", "error": "1;31", "warning": "1;33", "note": "1;36",
    "ok": "32", "wrong": "33", "empty": "33", "crash": "31", "stall": "31", "blocked": "2",
    "passed": "1;32", "warned": "1;33", "failed": "1;31", "incomplete": "1;31",
}  # fmt: skip
#: The columns that text keeps beside a long lead, even if that overruns a narrow window.
_LEAST_TEXT = 30


class Terminal(NamedTuple):
    color: bool = False
    width: int = 100

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self.color and text.strip() else text

    def wrap(self, lead: str, text: str, style: str = "dim", hang: int | None = None) -> list[str]:
        """Text that follows a painted lead, wrapped beneath itself."""
        indent = " " * (len(lead) if hang is None else hang)
        lines = textwrap.wrap(
            _UNBROKEN.sub(lambda kept: kept[0].replace(" ", "\0"), text),
            max(self.width, len(lead) + _LEAST_TEXT),
            initial_indent=" " * len(lead),
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        ) or [""]
        lines = [line.replace("\0", " ") for line in lines]
        return [self.paint(lead, style) + lines[0][len(lead) :], *lines[1:]]

    def table(self, rows: list[list[str]], indent: str = "  ") -> list[str]:
        """The first row is the heading. Columns of numbers are set to the right."""
        columns = list(zip(*rows, strict=False))
        widths = [max(map(len, column)) for column in columns]
        numeric = [all(_NUMBER.fullmatch(c) for c in column[1:]) for column in columns]
        lines = [
            indent
            + "  ".join(
                cell.rjust(width) if right else cell.ljust(width)
                for cell, width, right in zip(row, widths, numeric, strict=False)
            ).rstrip()
            for row in rows
        ]
        return [self.paint(lines[0], "dim"), *lines[1:]]
