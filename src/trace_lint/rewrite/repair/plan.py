"""The plan of a repaired copy, which the packs' repairs fill in."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from trace_lint.errors import TraceLintError
from trace_lint.formats.reader import Reader
from trace_lint.formats.source import reading_order
from trace_lint.model.run import Run
from trace_lint.model.summary import Summary
from trace_lint.model.trace import Trace

#: With less than this share of its bytes left, a file is no longer the recording.
_LEAST_SHARE = 0.1


class Edit(msgspec.Struct, eq=False):
    """What happens to one file. Without a change, it is copied byte for byte."""

    file: Summary  #: the file as it was read
    original: str  #: its path within the input
    name: str  #: its path within the copy
    gzipped: bool  #: whether the copy is gzipped
    #: Why it is not copied, if it is not.
    left_out: str = ""
    #: The defect and a description of each change. They are recorded in the file.
    changes: list[tuple[str, str]] = []
    losses: list[str] = []  #: what cannot be brought back, in words
    obstacles: list[str] = []  #: what is left unmended, and why

    leading: dict[str, Any] = {}  #: JSON: header members to set at the start of the file
    trailing: dict[str, Any] = {}  #: JSON: header members to set at the end of the file
    #: JSON: functions from a record's text to its new text, which is empty to drop it.
    records: list[Callable[[bytes], bytes]] = []
    appended: list[dict[str, Any]] = []  #: JSON: records to add after the last one
    #: Chakra: functions that alter a protobuf node in place, and say whether they did.
    nodes: list[Callable[[Any], bool]] = []

    @property
    def is_remnant(self) -> bool:
        """Whether the damage leaves next to nothing of a trace."""
        file = self.file
        little = not file.records or file.size - file.dropped_bytes < _LEAST_SHARE * file.size
        return file.is_trace and file.dropped_bytes > 0 and little

    def change(self, defect: str, description: str) -> None:
        """Record a change, and so have the file rewritten as whole, valid JSON in UTF-8."""
        self.changes.append((defect, description))


def to_copy(edits: Iterable[Edit]) -> list[Edit]:
    """The edits of the files that are not left out, in the order that is quickest to read."""
    kept = (edit for edit in edits if not edit.left_out)
    return sorted(kept, key=lambda edit: reading_order(edit.file.source))


class Plan(msgspec.Struct, eq=False):
    """What a repaired copy will hold. Repairs fill it in before anything is written."""

    runs: list[Run]  #: the runs in the input
    edits: dict[Summary, Edit]  #: what happens to each file
    reader: Reader
    #: The step in ``--for TOOL:STEP``.
    step: str | None = None
    #: The ranks that the user gave with ``--rank`` or ``--ranks-from-names``.
    given_ranks: dict[Summary, int] = {}
    #: Further files, by name: their content, and what they are.
    new_files: dict[str, tuple[bytes, str]] = {}

    def of_kind(self, *kinds: str) -> list[Edit]:
        """The edits of the files of these kinds that will be copied, in the order to read them."""
        return to_copy(edit for edit in self.edits.values() if edit.file.kind in kinds)

    def read(self, file: Summary) -> Trace:
        """Read a file again, for what its summary does not hold."""
        _, trace = self.reader.read_path(file.source)
        if trace is None:
            raise TraceLintError(f"{file.path} changed while it was being repaired")
        return trace
