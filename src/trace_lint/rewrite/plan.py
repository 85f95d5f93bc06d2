"""The plan of a repaired copy, which the packs' repairs fill in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from trace_lint.errors import TraceLintError
from trace_lint.model.run import Run
from trace_lint.model.summary import Summary
from trace_lint.model.trace import Trace


@dataclass(eq=False)
class Edit:
    """What happens to one file. Without a change, it is copied byte for byte."""

    file: Summary
    #: Its path within the input, and within the copy.
    original: str
    name: str
    gzipped: bool
    #: Why it is not copied, if it is not.
    left_out: str = ""
    #: The defect and a description of each change. They are recorded in the file.
    changes: list[tuple[str, str]] = field(default_factory=list)
    #: What cannot be brought back, and what could have been mended with more information.
    losses: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)

    #: JSON: header members to set. Those in ``leading`` open the file, the others close it.
    leading: dict[str, Any] = field(default_factory=dict)
    trailing: dict[str, Any] = field(default_factory=dict)
    #: JSON: functions from a record's text to its new text, and records to add at the end.
    records: list[Callable[[bytes], bytes]] = field(default_factory=list)
    appended: list[dict[str, Any]] = field(default_factory=list)
    #: Chakra: functions that alter a protobuf node in place, and say whether they did.
    nodes: list[Callable[[Any], bool]] = field(default_factory=list)

    def change(self, defect: str, description: str) -> None:
        """Have the file rewritten. That alone gives whole, valid JSON in UTF-8."""
        self.changes.append((defect, description))


@dataclass(eq=False)
class Plan:
    runs: list[Run]
    edits: dict[Summary, Edit]
    #: The step in ``--for TOOL:STEP``.
    step: str | None = None
    #: The ranks that the user gave with ``--rank`` or ``--ranks-from-names``.
    given_ranks: dict[Summary, int] = field(default_factory=dict)
    #: Further files, by name: their content, and what they are.
    new_files: dict[str, tuple[bytes, str]] = field(default_factory=dict)

    def of_kind(self, *kinds: str) -> list[Edit]:
        """The edits of the files of these kinds that will be copied."""
        return [e for e in self.edits.values() if e.file.kind in kinds and not e.left_out]

    def read(self, file: Summary) -> Trace:
        """Read a file again, for what its summary does not hold."""
        from trace_lint.formats.reader import read_path

        trace = read_path(file.path)[1]
        if trace is None:
            raise TraceLintError(f"{file.path} changed while it was being repaired")
        return trace
