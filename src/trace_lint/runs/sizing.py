"""Gives a Kineto trace's calls the sizes and dtypes that only the host ET has recorded."""

from __future__ import annotations

from dataclasses import replace

import msgspec

from trace_lint.formats import traffic
from trace_lint.formats.bandwidth import bus_bandwidths
from trace_lint.model.ledger import Ledger
from trace_lint.model.sizes import sizes_of
from trace_lint.model.summary import Summary
from trace_lint.model.table import Column, or_absent
from trace_lint.toolkit.arrays import np


def lacks_sizes(file: Summary) -> bool:
    return bool((sizes_of(file.calls) < 0).any())


def with_sizes(kineto: Summary, ledger: Ledger) -> Summary:
    """A copy whose calls, and whose vitals' bytes, are filled in from the same calls elsewhere."""
    calls = kineto.calls
    for source in (ledger.host, ledger.linked):
        unsized = ledger.kineto.spread(sizes_of(calls) < 0)
        chosen = unsized & source.spread(sizes_of(source.table) >= 0)
        if not chosen.any():
            continue
        # Each call's position in its own column followed by the source's.
        position = np.arange(len(calls))
        position[ledger.kineto.row[chosen]] = len(calls) + source.row[chosen]
        elements = {
            field: or_absent(np.append(calls.numbers(field), source.table.numbers(field))[position])
            for field in ("in_elements", "out_elements")
        }
        (recorded, recorded_codes), (other, codes) = (
            calls.coded("dtype"),
            source.table.coded("dtype"),
        )
        dtypes = Column.of_values(
            [*recorded, *other], np.append(recorded_codes, codes + len(recorded))[position]
        )
        calls = calls.replace(dtype=dtypes, **elements)
    sized = msgspec.structs.replace(kineto, calls=calls)
    if vitals := kineto.vitals:
        counted = traffic.counted(sized)
        absent = {figure: why for figure, why in vitals.absent.items() if figure != "bytes"}
        by_step = replace(vitals.by_step, bytes=counted.by_step.bytes)
        sized.vitals = replace(
            vitals, bytes=counted.bytes, by_step=by_step, absent=counted.absent | absent
        )
        sized.vitals.bus_bandwidth = bus_bandwidths(sized)
    return sized
