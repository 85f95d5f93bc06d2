"""What a rule yields."""

from __future__ import annotations

from enum import Enum

import msgspec

from trace_lint.model.summary import Summary


class Severity(str, Enum):
    NOTE = "note"
    WARNING = "warning"
    ERROR = "error"

    @property
    def weight(self) -> int:
        return list(Severity).index(self)

    def __str__(self) -> str:
        return self.value


class Wait(msgspec.Struct, kw_only=True):
    """A link in the chain of who waits for whom."""

    ranks: list[int]  #: the global ranks that wait
    #: The ranks that they wait for. Empty if every member is there.
    awaited: list[int]
    call: str  #: the call that they wait in, in words
    #: 1 for the waits nearest to the fault, 2 for those that wait for these, and so on. 0 for
    #: calls that are themselves at odds, as in a mismatch.
    hops: int


class Problem(msgspec.Struct):
    """One defect in one place. Problems with the same rule and key become one finding."""

    message: str  #: one sentence, which says what is wrong
    #: The file. File rules leave it out.
    at: Summary | None = None
    record: str | None = None  #: such as ``trace.record(row)``
    line: int | None = None  #: the line in the file, counted from 1
    offset: int | None = None  #: the position in the file, in bytes of the inflated text
    #: Says which kind of this rule's problems it is. Baselines match on it, so it must not hold
    #: names of files, ids or times.
    key: str = ""
    count: int = 1  #: how many occurrences it stands for
    hint: str | None = None  #: what to do about it, in place of the rule's hint
    severity: Severity | None = None  #: its severity, in place of the rule's
    cause: str | None = None  #: why it happened, if the evidence shows
    #: The rules whose findings, if present for this rank, are what led to this one.
    caused_by: tuple[str, ...] = ()
    #: Other files that the problem is about.
    related: list[Summary] = []
    #: Rows to print under the message; the first is the heading.
    table: list[list[str]] = []
    #: A wait to mark on the file's time strip: its start and end on the file's clock.
    interval: tuple[int, int] | None = None
    #: Whether ``trace-lint repair`` removes it.
    repairable: bool = False
    #: The global ranks at fault, and never those who waited for them. Empty if that is unknown.
    culprits: list[int] = []
    #: What it is about besides its file's rank, such as ``group 0``. A baseline hides the problem
    #: only if it accepts all of these, so like the key they must survive a new capture.
    about: list[str] = []
    #: For a hang, who waits for whom, from the fault outwards.
    waits: list[Wait] = []
    #: The ranks that it is about, if they are not that of ``at``, as for ranks without a file.
    ranks: list[int] | None = None
    #: The time at which the device's records stop, to mark on the file's time strip.
    records_stop: int | None = None
    #: The steps that carry out its own ``hint``, such as ``("repair", "link-again")``. With
    #: neither a hint nor steps, it has the rule's.
    fix: tuple[str, ...] = ()
    #: In a comparison, the figures that it is about, such as ``peak_memory``, to mark in the table.
    figures: tuple[str, ...] = ()
    #: Whether it is about a tool's limit, and not a defect of the files. As a note, it is then
    #: reported only if the user names its rule or group.
    is_forecast: bool = False


class Skip(Exception):
    """Raised or yielded by a rule that lacks its input, with the reason. It is never a pass.

    An ``optional`` input is one that sound captures often lack. Such a skip fails a check that
    requires the rule by name, and not one that requires its group.

    A ``gap`` leaves something in these files unchecked, and so every report names it. A skip that
    is yielded is always one. Without it, the files hold nothing for the rule to check.
    """

    def __init__(self, *reason: object, optional: bool = False, gap: bool = False) -> None:
        super().__init__(*reason)
        self.optional = optional
        self.gap = gap
