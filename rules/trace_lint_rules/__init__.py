"""trace-lint's built-in pack. It loads, and uses the API, as anyone else's would."""

from trace_lint import Pack
from trace_lint_rules import devices, formats, remedies
from trace_lint_rules.checks import (
    chakra,
    clocks,
    comm_names,
    files,
    gpu,
    graph_end,
    host,
    kineto,
    launches,
    messages,
    overlaps,
    pairs,
    pipeline,
    quality,
    ranks,
    regressions,
    sequences,
    stalls,
    stragglers,
    timing,
    validators,
)
from trace_lint_rules.checks import tools as readiness
from trace_lint_rules.checks.hangs import rules as hangs
from trace_lint_rules.repairs import files as file_repairs
from trace_lint_rules.repairs import host as host_repairs
from trace_lint_rules.repairs import kineto as kineto_repairs
from trace_lint_rules.tools.astra_sim import convert as astra_sim_convert
from trace_lint_rules.tools.astra_sim import forecast as astra_sim
from trace_lint_rules.tools.astra_sim import groups as astra_sim_groups
from trace_lint_rules.tools.astra_sim import repair as astra_sim_repairs
from trace_lint_rules.tools.chakra import forecast as chakra_forecast
from trace_lint_rules.tools.chakra import losses as chakra_losses
from trace_lint_rules.tools.chakra import repair as chakra_repairs
from trace_lint_rules.tools.hta import forecast as hta
from trace_lint_rules.tools.hta import rank_search as hta_rank_search
from trace_lint_rules.tools.hta import repair as hta_repairs
from trace_lint_rules.tools.param import forecast as param
from trace_lint_rules.tools.param import repair as param_repairs

pack = Pack.from_modules(
    "builtin",
    devices,
    formats,
    remedies,
    hangs,
    *(astra_sim_groups, hta_rank_search),
    *(
        files,
        kineto,
        gpu,
        comm_names,
        launches,
        timing,
        overlaps,
        stalls,
        host,
        pairs,
        pipeline,
        chakra,
    ),
    graph_end,
    *(ranks, clocks, sequences, messages),
    *(stragglers, regressions),
    *(readiness, validators, quality),
    *(hta, chakra_forecast, chakra_losses, param, astra_sim),
    *(file_repairs, kineto_repairs, host_repairs),
    *(hta_repairs, chakra_repairs, param_repairs, astra_sim_repairs),
    astra_sim_convert,
    declares_uses=True,
)
