"""trace-lint says what is wrong with PyTorch profiler traces, why, and what to change.

``check``, ``load``, ``repair_copy``, ``convert`` and ``on_trace_ready`` are for scripts; the rest
is for rules and packs.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from trace_lint.errors import TraceLintError
from trace_lint.version import __version__

if TYPE_CHECKING:
    from trace_lint.api import CheckFailed, check, convert, load, repair_copy
    from trace_lint.formats.format import Format, Lazy, SideFile, text_search
    from trace_lint.formats.head import Head
    from trace_lint.formats.source import Source
    from trace_lint.model.breakdown import (
        IDLE_PARTS,
        PARTS,
        WORK_PARTS,
        Breakdown,
        Cause,
        Growth,
        added_by_name,
        growth,
        growth_of_ranks,
    )
    from trace_lint.model.chakra import ChakraTrace
    from trace_lint.model.collectives import Call, Calls, CommNode, DeviceNode, Kernel, Kernels
    from trace_lint.model.comparison import (
        PACE,
        STANDARD_ERRORS,
        TOLERANCE,
        Capture,
        Change,
        Comparison,
    )
    from trace_lint.model.failure import Failure
    from trace_lint.model.fields import Unusual
    from trace_lint.model.flight import (
        CallArguments,
        CallState,
        FlightTrace,
        GroupCounters,
        RankStacks,
        RecordedCalls,
        Recording,
        Transfer,
    )
    from trace_lint.model.forecast import Forecast
    from trace_lint.model.host import HostTrace, NodeDetail
    from trace_lint.model.kineto import KinetoTrace
    from trace_lint.model.labels import Label
    from trace_lint.model.ledger import Attached, CallsAt, Entry, Ledger, Loss
    from trace_lint.model.ledger_rows import ledger_table
    from trace_lint.model.logs import JobLog, LogContents, LogEvent
    from trace_lint.model.problem import Problem, Severity, Skip, Wait
    from trace_lint.model.run import PairMismatch, Process, Run
    from trace_lint.model.script import Script
    from trace_lint.model.summary import RECORDS_DROPPED, STAGES, Group, Stage, Step, Summary
    from trace_lint.model.table import Table
    from trace_lint.model.trace import Trace
    from trace_lint.model.vitals import FIGURES, StepVitals, Traffic, Vitals, Workload
    from trace_lint.plugins.members import (
        Pack,
        converter,
        digest,
        fix_step,
        forecaster,
        loss_explainer,
        repair,
        rule,
    )
    from trace_lint.profiler import on_trace_ready
    from trace_lint.report.model import Finding
    from trace_lint.report.result import Report
    from trace_lint.rewrite.convert.plan import Comm, Conversion
    from trace_lint.rewrite.convert.result import Converted
    from trace_lint.rewrite.repair.command import Repaired
    from trace_lint.rewrite.repair.plan import Edit, Plan
    from trace_lint.toolkit.devices import DeviceFamily, Library
    from trace_lint.toolkit.intervals import Intervals
    from trace_lint.toolkit.logs import LogMessage, LogPrefix

__all__ = [
    "FIGURES",
    "IDLE_PARTS",
    "PACE",
    "PARTS",
    "RECORDS_DROPPED",
    "STAGES",
    "STANDARD_ERRORS",
    "TOLERANCE",
    "WORK_PARTS",
    "Attached",
    "Breakdown",
    "Call",
    "CallArguments",
    "CallState",
    "Calls",
    "CallsAt",
    "Capture",
    "Cause",
    "ChakraTrace",
    "Change",
    "CheckFailed",
    "Comm",
    "CommNode",
    "Comparison",
    "Conversion",
    "Converted",
    "DeviceFamily",
    "DeviceNode",
    "Edit",
    "Entry",
    "Failure",
    "Finding",
    "FlightTrace",
    "Forecast",
    "Format",
    "Group",
    "GroupCounters",
    "Growth",
    "Head",
    "HostTrace",
    "Intervals",
    "JobLog",
    "Kernel",
    "Kernels",
    "KinetoTrace",
    "Label",
    "Lazy",
    "Ledger",
    "Library",
    "LogContents",
    "LogEvent",
    "LogMessage",
    "LogPrefix",
    "Loss",
    "NodeDetail",
    "Pack",
    "PairMismatch",
    "Plan",
    "Problem",
    "Process",
    "RankStacks",
    "RecordedCalls",
    "Recording",
    "Repaired",
    "Report",
    "Run",
    "Script",
    "Severity",
    "SideFile",
    "Skip",
    "Source",
    "Stage",
    "Step",
    "StepVitals",
    "Summary",
    "Table",
    "Trace",
    "TraceLintError",
    "Traffic",
    "Transfer",
    "Unusual",
    "Vitals",
    "Wait",
    "Workload",
    "__version__",
    "added_by_name",
    "check",
    "convert",
    "converter",
    "digest",
    "fix_step",
    "forecaster",
    "growth",
    "growth_of_ranks",
    "ledger_table",
    "load",
    "loss_explainer",
    "on_trace_ready",
    "repair",
    "repair_copy",
    "rule",
    "text_search",
]  # fmt: skip

# Imported on first use, which keeps `trace-lint --version` and a training job's start quick.
_HOMES = {
    "api": "CheckFailed check convert load repair_copy",
    "formats.format": "Format Lazy SideFile text_search",
    "formats.head": "Head",
    "formats.source": "Source",
    "model.breakdown": (
        "IDLE_PARTS PARTS WORK_PARTS Breakdown Cause Growth added_by_name growth growth_of_ranks"
    ),
    "model.chakra": "ChakraTrace",
    "model.collectives": "Call Calls CommNode DeviceNode Kernel Kernels",
    "model.comparison": "PACE STANDARD_ERRORS TOLERANCE Capture Change Comparison",
    "model.failure": "Failure",
    "model.fields": "Unusual",
    "model.flight": (
        "CallArguments CallState FlightTrace GroupCounters RankStacks RecordedCalls Recording"
        " Transfer"
    ),
    "model.logs": "JobLog LogContents LogEvent",
    "toolkit.logs": "LogMessage LogPrefix",
    "model.forecast": "Forecast",
    "model.host": "HostTrace NodeDetail",
    "model.kineto": "KinetoTrace",
    "model.labels": "Label",
    "model.ledger": "Attached CallsAt Entry Ledger Loss",
    "model.ledger_rows": "ledger_table",
    "model.problem": "Problem Severity Skip Wait",
    "model.run": "PairMismatch Process Run",
    "model.script": "Script",
    "model.summary": "RECORDS_DROPPED STAGES Group Stage Step Summary",
    "model.table": "Table",
    "model.trace": "Trace",
    "model.vitals": "FIGURES StepVitals Traffic Vitals Workload",
    "plugins.members": "Pack converter digest fix_step forecaster loss_explainer repair rule",
    "profiler": "on_trace_ready",
    "report.model": "Finding",
    "report.result": "Report",
    "rewrite.convert.plan": "Comm Conversion",
    "rewrite.convert.result": "Converted",
    "rewrite.repair.command": "Repaired",
    "rewrite.repair.plan": "Edit Plan",
    "toolkit.devices": "DeviceFamily Library",
    "toolkit.intervals": "Intervals",
}


def __getattr__(name: str) -> Any:
    for module, exported in _HOMES.items():
        if name in exported.split():
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
