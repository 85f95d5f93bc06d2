"""What ASTRA-sim's analytical back end knows, at the commit that was measured."""

from __future__ import annotations

import re

VERSION = "518bd51"
STEP = "simulate"
#: The collectives that it sends over its network.
MODELLED = ("all_reduce", "all_to_all", "all_gather", "reduce_scatter")
#: A broadcast is accepted, and only takes its recorded time.
ACCEPTED = (*MODELLED, "broadcast")
#: With four chunks, a smaller all-gather has chunks of no bytes.
SMALLEST_GATHER = 4
#: The group that always means every rank.
EVERY_RANK = 0
#: What its errors call the graph of each kind of dependency.
GRAPH_NAMES = {"ctrl_deps": "ctrl_dep", "data_deps": "data_dep"}
#: What std::stoi reads: a leading number that fits 32 bits.
_LEADING_NUMBER = re.compile(r"\s*([+-]?\d{1,9})(?!\d)")


def group_number(name: str | None) -> int | None:
    """The group that a ``pg_name`` means, or None where reading it throws."""
    if not name:
        return EVERY_RANK
    digits = _LEADING_NUMBER.match(name)
    return int(digits[1]) if digits else None


def is_group_number(name: str) -> bool:
    """Whether a name can stand as it is, both in the group file and in a node."""
    number = group_number(name)
    return number is not None and number > EVERY_RANK and str(number) == name


def workload_suffix(rank: int | None) -> str:
    """How the name of a rank's graph must end."""
    return f".{rank}.et"


def workload_prefix(path: str, rank: int | None) -> str | None:
    """What ASTRA-sim must be given to open this file for this rank; None if nothing will do."""
    suffix = workload_suffix(rank)
    return path.removesuffix(suffix) if path.endswith(suffix) else None
