"""Fills in what follows from a run's files together: each rank's ledger, vitals and traffic."""

from __future__ import annotations

from dataclasses import replace

import msgspec

from trace_lint.formats import traffic
from trace_lint.model.run import Process, Run
from trace_lint.model.summary import Summary
from trace_lint.model.vitals import Traffic
from trace_lint.runs import same_recording, sizing
from trace_lint.runs.ledger import build_ledger


def follow(process: Process) -> Process:
    """Say which of its files do not belong together, and follow its collectives through them."""
    process.mismatches = same_recording.mismatches(process)
    process.ledger = build_ledger(process)
    return process


def measure(run: Run) -> Run:
    rows: dict[bytes, Traffic] = {}
    counted = set(run.distinct)
    no_collectives = build_ledger(Process())
    for process in run.processes:
        if not any(file.stage for file in process.files):
            process.ledger = no_collectives
        elif file := _with_sizes(follow(process)):
            process.vitals = replace(traffic.vitals_of(file), rank=process.rank)
            for row in traffic.traffic_of(file) if process in counted else ():
                rows.setdefault(msgspec.json.encode(row), row).ranks.append(process.rank)
    run.traffic = list(rows.values())
    return run


def _with_sizes(process: Process) -> Summary | None:
    """The measured file. A Kineto trace without shapes gets its sizes from the host ET."""
    kineto, has_host = process.kineto, process.host or process.linked
    if kineto and has_host and not process.mismatches and sizing.lacks_sizes(kineto):
        return sizing.with_sizes(kineto, process.ledger)
    return process.measured
