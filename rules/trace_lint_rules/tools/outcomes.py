"""Constructors of ``Failure``, one for each outcome, for the tools' tables of failures."""

from __future__ import annotations

from functools import partial
from typing import Any

from trace_lint import Failure

crash = partial(Failure, outcome="crash")
stall = partial(Failure, outcome="stall")
empty = partial(Failure, outcome="empty")
wrong = partial(Failure, outcome="wrong")

_OR_CONVERT = "or write the graphs from the capture with `trace-lint convert`"


def convert_avoids(*, hint: str, fix: tuple[str, ...] = (), **fields: Any) -> Failure:
    """A failure of Chakra's tools on a collective that ``trace-lint convert`` writes correctly.

    The hint and the fix both end with that command. The outcome is ``wrong`` unless it is given.
    """
    return wrong(hint=f"{hint}; {_OR_CONVERT}", fix=(*fix, "convert"), **fields)
