"""PARAM's loader of host ETs, which comm_replay and Chakra's linker share."""

from __future__ import annotations

from trace_lint import Forecast, Summary
from trace_lint_rules.tools.loading import member_name, parse_failure, violates
from trace_lint_rules.tools.param import facts, failures


def host_load_failure(step: str, host: Summary) -> Forecast | None:
    if failure := parse_failure(step, host, inflates=True):
        return failure
    if host.schema not in facts.LOADER_SCHEMAS:
        return failures.UNKNOWN_SCHEMA.forecast(step, host, schema=host.schema)
    if field := violates(host, facts.LOADER_FIELDS):
        return failures.BAD_FIELD.forecast(step, host, field=field, member=member_name(field))
    return None
