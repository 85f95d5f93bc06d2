"""What the members of a group must agree on in a collective, in traces, graphs and dumps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from trace_lint import CallArguments, CommNode
from trace_lint.text import plural
from trace_lint.toolkit import devices
from trace_lint.toolkit.operations import is_even_form

#: Every member gives these the same size. Gather, scatter, all-to-all and the forms that take a
#: list of tensors may differ from rank to rank.
EQUAL_SIZE_OPS = ("all_reduce", "broadcast", "reduce")
_UNEVEN_IN_GRAPHS = ("all_to_all", "gather", "scatter", "barrier")
#: The fields of a ``Call`` that ``of_call`` takes, in order.
CALL_FIELDS = ("op", "name", "backend", "in_elements", "dtype", "root", "reduction", "shape")


class Signature(NamedTuple):
    """A collective, with only what every member of its group must agree on."""

    op: str
    size: str | None = None
    dtype: str | None = None
    root: int | None = None
    reduction: str | None = None
    shape: str | None = None

    def agrees(self, other: Signature) -> bool:
        """Whether they are equal in every field that both of them record."""
        return all(a == b or a is None or b is None for a, b in zip(self, other, strict=True))

    def __str__(self) -> str:
        size = f" of {self.size}" if self.size else ""
        root = None if self.root is None else f"root {self.root}"
        shape = self.shape if "x" in (self.shape or "") else None  # A flat one repeats the size.
        details = ", ".join(filter(None, (self.dtype, shape, root, self.reduction)))
        return self.op + size + (f" ({details})" if details else "")


def of_call(fields: tuple[Any, ...]) -> Signature:
    """The signature of a call in a Kineto trace or a host ET."""
    op, name, backend, elements, dtype, root, reduction, shape = fields
    if op == "barrier":
        return Signature(op)
    # gloo refuses an uneven all-gather in any form.
    gloo_gather = op == "all_gather" and devices.table().runs_on_threads(backend)
    is_even = op in EQUAL_SIZE_OPS or is_even_form(name) or gloo_gather
    size = plural(elements, "element") if is_even and elements is not None else None
    return Signature(op, size, dtype, root, reduction, shape if op in EQUAL_SIZE_OPS else None)


def of_node(node: CommNode) -> Signature:
    """The signature of a node in a Chakra graph."""
    is_even = node.op not in _UNEVEN_IN_GRAPHS and node.size is not None
    return Signature(node.op, f"{node.size:,} bytes" if is_even else None)


def of_launch(arguments: CallArguments) -> Signature:
    """The signature of a launch in a dump or a log. An empty size or dtype is compared too."""
    size = " + ".join(plural(elements, "element") for elements in arguments.sizes)
    return Signature(arguments.op, size, "+".join(arguments.dtypes))


class Variant(NamedTuple):
    """The ranks that issued the same collective or, with no signature, none at all."""

    signature: Signature | None
    ranks: list[int]


def variants(issued: Mapping[int, Signature | None]) -> list[Variant]:
    """Group ranks by what they issued, the most first. Two or more variants are a mismatch."""
    # Unequal signatures can agree only if they record different fields, so the search is rare.
    recorded = {tuple(field is None for field in one) for one in set(issued.values()) if one}
    ranks_of: dict[Signature | None, list[int]] = {}
    for rank, signature in issued.items():
        agreeing = (known for known in ranks_of if known and signature and known.agrees(signature))
        key = next(agreeing, signature) if len(recorded) > 1 else signature
        ranks_of.setdefault(key, []).append(rank)
    found = [Variant(signature, ranks) for signature, ranks in ranks_of.items()]
    return sorted(found, key=lambda variant: (-len(variant.ranks), variant.signature is None))
