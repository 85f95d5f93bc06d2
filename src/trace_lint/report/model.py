"""The report. Its JSON form is the ``json`` output format; ``trace-lint schema report`` prints it.

Text that comes from a trace has been made printable before it gets here.
"""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from trace_lint.model.forecast import Outcome
from trace_lint.model.problem import Severity
from trace_lint.model.vitals import Traffic, Vitals, Workload
from trace_lint.version import __version__


class _Model(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Location(_Model):
    path: str
    rank: int | None = None
    record: str | None = None
    line: int | None = None
    offset: int | None = Field(default=None, description="In bytes of the inflated text.")


class WaitRow(_Model):
    """A link in the chain of who waits for whom."""

    ranks: list[int]
    awaited: list[int] = Field(description="Empty if every member is there.")
    call: str
    hops: int = Field(
        description="1 for the waits nearest to the fault; 0 for calls that are themselves at odds."
    )


class Finding(_Model):
    id: int
    rule: str
    group: str
    severity: Severity
    message: str = Field(description="About the first location; the others are alike.")
    cause: str | None = None
    hint: str
    count: int = Field(description="Occurrences, over all files.")
    locations: list[Location] = Field(description="The first twenty.")
    file_count: int
    ranks: list[int]
    stage: str | None
    key: str
    run: int | None = Field(description="An index into `runs`.")
    caused_by: int | None = Field(description="The id of the finding that this one follows from.")
    table: list[list[str]]
    repairable: bool = Field(description="Whether `trace-lint repair` removes it.")
    culprits: list[int] = Field(
        default=[], description="The ranks at fault, not those who waited. Empty if unknown."
    )
    waits: list[WaitRow] = Field(default=[], description="For a hang, from the fault outwards.")
    figures: list[str] = Field(
        default=[], description="With `--against`: the figures of `changes` that it is about."
    )
    commands: list[str] = Field(
        default=[], description="Lines for a POSIX shell that carry out the hint, in order."
    )
    obstacle: str | None = Field(
        default=None, description="Why the hint's commands cannot mend the files at hand."
    )
    is_forecast: bool = Field(
        default=False, description="Whether it is about what a tool will do, and not the capture."
    )


class Skipped(_Model):
    rule: str
    reason: str
    partly: bool = Field(default=False, description="Whether it still ran on other files or runs.")
    gap: bool = Field(
        default=False, description="Whether it leaves something in these files unchecked."
    )


class Crash(_Model):
    rule: str
    error: str
    path: str | None = None


class File(_Model):
    path: str
    kind: str
    rank: int | None
    records: int
    bytes: int = Field(description="After inflating.")
    description: str = Field(default="", description="What it is, if it is not a trace.")
    title: str = Field(default="", description="What its format calls such files, if it has one.")


class CollectiveRow(_Model):
    """Counts for one rank, group and operation. A stage without a file is null."""

    rank: int | None
    op: str
    group: str | None
    calls: int = Field(description="Distinct collectives issued within the window.")
    host: int | None
    kineto: int | None
    linked: int | None
    chakra: int | None
    lost: dict[str, int] = Field(description="How many each stage lost.")
    note: str
    before_window: int = Field(
        default=0, description="Kernels launched before the window: in `kineto`, not in `calls`."
    )
    bytes: int | None = Field(default=None, description="The larger of input and output, in all.")
    dtypes: list[str] | None = None
    duration_us: float | None = Field(
        default=None, description="Of the recorded kernels, or spans on worker threads, in all."
    )
    threaded_library: str = Field(
        default="", description="The library, if it runs some of the calls on threads, not kernels."
    )


class ForecastRow(_Model):
    tool: str
    version: str
    step: str
    outcome: Outcome
    reason: str
    hint: str
    error: str = Field(description="What the tool would print.")
    main: bool
    asked: bool
    shown: bool = Field(description="Whether this is the version that the terminal shows.")
    findings: list[int] = Field(description="The ids of the findings that cause it.")


class Timeline(_Model):
    """One Kineto trace over time, in seconds from the start of the run."""

    rank: int | None
    path: str
    start: float
    end: float
    steps: list[tuple[int, float, float]]
    gpu_end: float = Field(description="Where `gpu` ends: before `end`, if a long wait follows.")
    gpu: str = Field(description="The GPU's busy share in equal slices, one digit 0 to 9 each.")
    collectives: list[tuple[float, float]] = Field(description="Neighbours are merged.")
    gpu_stops: float | None
    cut: bool
    stall: tuple[float, float] | None
    stall_message: str = ""
    gpu_pieces: list[tuple[float, float, str]] = Field(
        default=[],
        description="If long pauses take most of the trace: each stretch's start, end and slices,"
        " which are finer than those of `gpu`.",
    )


class ChangeRow(_Model):
    """A figure's median over the steps of its mean over the ranks; null where it is absent."""

    figure: str
    before: float | None
    after: float | None
    improved: bool = Field(description="Better, by more than two runs of one job differ.")
    noisy: bool = Field(
        default=False,
        description="Longer by more than the default tolerance, but within the steps' spread.",
    )


class ComparisonReport(_Model):
    against: str
    unit: str = Field(description="`step`, or `window` if neither run marks steps.")
    obstacle: str | None = Field(description="Why the runs could not be compared.")
    changes: list[ChangeRow]
    left_out: list[str] = Field(
        default=[], description="Ranks and figures that were not compared, each with the reason."
    )


class RunReport(_Model):
    world_size: int | None
    files: list[File]
    collectives: list[CollectiveRow]
    forecasts: list[ForecastRow]
    timelines: list[Timeline]
    uses_gpu: bool = Field(default=True, description="Whether any file shows an accelerator.")
    vitals: list[Vitals] = []
    traffic: list[Traffic] = []
    workload: Workload | None = Field(default=None, description="Null in reports without vitals.")
    comparison: ComparisonReport | None = Field(default=None, description="With `--against`.")


class RuleInfo(_Model):
    name: str
    severity: Severity
    headline: str
    doc: str
    hint: str


class SettingsInUse(_Model):
    """The settings file, and what it does that can hide a finding."""

    path: str
    rules_off: list[str] = Field(description="The default rules that it switches off.")
    excluded_files: int = Field(description="How many files `exclude` kept from being read.")
    per_file_ignores: dict[str, list[str]] = Field(description="The rules and groups, by glob.")
    baseline: str | None
    severities: dict[str, Severity] = Field(description="Those that it sets below `error`.")
    thresholds: list[str] = Field(description="The rules whose thresholds it changes.")
    expected_ranks: list[int] | None


class ReportData(_Model):
    schema_version: int = 1
    version: str = __version__
    fail_on: Severity
    exit_status: int
    findings: list[Finding]
    skipped: list[Skipped]
    checked: list[str] = Field(description="The rules that ran.")
    crashes: list[Crash]
    runs: list[RunReport]
    other_files: list[File] = Field(description="What was looked at and belongs to no run.")
    suppressed: int = Field(description="Problems that the baseline accepts.")
    stale: int = Field(description="Baseline entries that matched nothing.")
    ignored: int = Field(description="Problems that per-file-ignores hides.")
    rules: list[RuleInfo] = Field(description="The rules that have findings.")
    settings: SettingsInUse | None = Field(default=None, description="Null without a file.")
    #: False if the rules about tools are off, which keeps their forecasts out of the text.
    shows_tools: SkipJsonSchema[bool] = Field(default=True, exclude=True)

    @property
    def passed(self) -> bool:
        return self.exit_status == 0

    def fails(self, finding: Finding) -> bool:
        return finding.severity.weight >= self.fail_on.weight

    def __bool__(self) -> bool:
        """So that ``assert check(path)`` cannot pass a broken trace."""
        return self.passed
