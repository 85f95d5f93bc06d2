"""An example format: a log of step times that each rank writes, with two rules for it.

A file such as ``steps-3.log`` holds a line of JSON for the job, and then one for each step::

    {"step_log": 1, "world_size": 4}
    {"step": 0, "seconds": 0.51}
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

import msgspec

from trace_lint import Format, Head, Problem, Run, Skip, Source, Summary, Trace, digest, rule
from trace_lint.model.faults import Place


class Header(msgspec.Struct):
    step_log: int
    world_size: int


class Step(msgspec.Struct):
    step: int
    seconds: float


@dataclass(eq=False)
class StepLog(Trace):
    steps: list[Step]


def recognize(head: Head) -> bool:
    return b'"step_log"' in head.opening.partition(b"\n")[0]


def read(source: Source, summary: Summary, fields: Sequence[str]) -> StepLog:
    log = StepLog(summary, header={}, steps=[])
    for number, line in enumerate(source.lines(), start=1):
        try:
            if number == 1:
                header = msgspec.json.decode(line, type=Header)
                log.header, summary.world_size = msgspec.to_builtins(header), header.world_size
            elif line.strip():
                log.steps.append(msgspec.json.decode(line, type=Step))
        except msgspec.DecodeError as error:
            source.faults.add("schema", "line", str(error), Place(line=number))
    summary.records = len(log.steps)
    return log


STEP_LOG = Format(
    name="step-log",
    title="step log",
    noun="step log",
    trace=StepLog,
    recognize=recognize,
    file_names=r"^steps-\d+\.log$",
    rank_in_name=r"^steps-(\d{1,6})",
    read=read,
    schema=lambda: msgspec.json.schema(Step),
)


@rule(group="steps", hint="look at what the job does in that step, such as saving a checkpoint")
def slow_step(log: StepLog, *, ratio: float = 3) -> Iterator[Problem]:
    """A step takes several times as long as most."""
    if not log.steps:
        raise Skip("the log has no steps")
    usual = median(step.seconds for step in log.steps)
    for step in log.steps:
        if step.seconds > ratio * usual:
            yield Problem(f"step {step.step} takes {step.seconds:g} s, and most take {usual:g} s")


@digest()
def last_step(log: StepLog) -> int:
    return max((step.step for step in log.steps), default=-1)


@rule(group="steps", uses=[last_step], hint="read that rank's output for an error")
def stopped_early(run: Run) -> Iterator[Problem]:
    """A rank logged fewer steps than another."""
    reached = {file: last_step.of(file) for file in run.of_kind(STEP_LOG.name)}
    if len(reached) < 2:
        raise Skip("fewer than two step logs")
    furthest = max(reached.values())
    for file, step in reached.items():
        if step < furthest:
            yield Problem(f"rank {file.rank} stops at step {step} of {furthest}", file)
