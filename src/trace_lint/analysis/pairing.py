"""Whether the files of one rank were recorded together."""

from __future__ import annotations

from typing import Literal, NamedTuple

from trace_lint.model.summary import Summary

_AGREEMENT = 0.8


class Mismatch(NamedTuple):
    """Why two files do not belong together.

    ``process``: other pids. ``window``: no record function id in common. ``ids``: the same ids
    name other operators. ``recording``: one was not made from the other.
    """

    kind: Literal["process", "window", "ids", "recording"]
    first: Summary
    second: Summary

    @property
    def name_agreement(self) -> tuple[int, int]:
        """How many sampled record function ids name the same operator in both, and of how many."""
        return name_agreement(self.first, self.second)


def ids_overlap(first: Summary, second: Summary) -> bool:
    a, b = first.rf_range, second.rf_range
    return a is not None and b is not None and a[0] <= b[1] and b[0] <= a[1]


def name_agreement(first: Summary, second: Summary) -> tuple[int, int]:
    """Of the sampled record function ids in both files: how many name the same operator."""
    common = first.rf_sample.keys() & second.rf_sample.keys()
    return sum(first.rf_sample[key] == second.rf_sample[key] for key in common), len(common)


def ids_agree(host: Summary, kineto: Summary) -> bool:
    same, common = name_agreement(host, kineto)
    return ids_overlap(host, kineto) and same >= _AGREEMENT * common


def compare(host: Summary, kineto: Summary) -> Mismatch | None:
    if host.pid is not None and kineto.pid is not None and host.pid != kineto.pid:
        return Mismatch("process", host, kineto)
    if not kineto.has_rf_ids or host.rf_range is None:
        return None
    if not ids_overlap(host, kineto):
        return (
            None if host.lost_records or kineto.lost_records else Mismatch("window", host, kineto)
        )
    return None if ids_agree(host, kineto) else Mismatch("ids", host, kineto)
