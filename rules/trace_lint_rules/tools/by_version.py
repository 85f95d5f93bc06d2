"""Measures a trace for each version of a tool, and only once where versions see it alike."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

Seen = TypeVar("Seen", bound=Hashable)
Result = TypeVar("Result")


def measure_by_version(
    seen: Mapping[str, Seen], measure: Callable[[Seen], Result]
) -> dict[str, Result]:
    """``seen`` gives, by a version's name, all that the measure takes from that version."""
    measured = {value: measure(value) for value in set(seen.values())}
    return {name: measured[value] for name, value in seen.items()}
