"""trace-lint's built-in pack. It loads, and uses the API, as anyone else's would."""

from importlib import import_module

from trace_lint import Pack

#: Reports list rules and forecasts, and repairs run, in this order.
MODULES = (
    "devices",
    "fixes",
    "job_logs.messages",
    "job_logs.prefixes",
    "checks.failures.first_failure",
    "checks.hangs.absent_rank",
    "checks.hangs.deadlock",
    "checks.hangs.hung_collective",
    "checks.hangs.inconclusive_dumps",
    "checks.failures.log_outcome",
    "checks.file.damage",
    "checks.kineto.contents",
    "checks.kineto.gpu",
    "checks.kineto.comm_names",
    "checks.kineto.launches",
    "checks.kineto.timing",
    "checks.kineto.overlaps",
    "checks.kineto.stalled_collective",
    "checks.ranks.aborted_run",
    "checks.host.nodes",
    "checks.pipeline.pairs",
    "checks.pipeline.collectives",
    "checks.chakra.graph",
    "checks.pipeline.graph_end",
    "checks.ranks.rank_set",
    "checks.ranks.clock_skew",
    "checks.ranks.collective_mismatch",
    "checks.ranks.unmatched_send_recv",
    "checks.ranks.straggler",
    "checks.regressions.changes",
    "checks.regressions.times",
    "checks.regressions.memory",
    "checks.tools.readiness",
    "checks.validators.other_validators",
    "checks.quality.efficiency",
    "checks.quality.usefulness",
    "tools.hta.rank_search",
    "tools.hta.forecast",
    "tools.chakra.forecast",
    "tools.chakra.losses",
    "tools.param.forecast",
    "tools.astra_sim.groups",
    "tools.astra_sim.forecast",
    "repairs.files",
    "repairs.kineto",
    "repairs.host",
    "tools.hta.repair",
    "tools.chakra.repair",
    "tools.param.repair",
    "tools.astra_sim.repair",
    "tools.astra_sim.convert",
)

pack = Pack.from_modules(
    "builtin", *(import_module(f"{__name__}.{name}") for name in MODULES), declares_uses=True
)
