import tool_cases
from trace_lint import Run, rule


@rule(hint="it never fires")
def keep_runs(run: Run):
    """Hands each run to the test, since a report leaves out a forecast's file and key."""
    tool_cases.RUNS.append(run)
