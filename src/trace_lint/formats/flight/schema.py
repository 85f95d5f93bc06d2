"""The flight-recorder dump, from version 1.4 on. The pickle and the JSON hold the same values."""

from typing import Annotated, Any

from pydantic import Field

from trace_lint.formats.export import json_schema
from trace_lint.formats.json.structs import Record

Name = Annotated[str, Field(max_length=256)]
Count = Annotated[int, Field(ge=0, le=2**63 - 1)]
Extent = Annotated[int, Field(ge=-1, le=2**63 - 1)]


class Frame(Record):
    name: str
    filename: str
    line: int


class DumpEntry(Record):
    """One call of a collective, a send or a receive, or the end of a batch of them."""

    record_id: Count = Field(description="The order on this rank.")
    profiling_name: Name = Field(description="Such as nccl:all_reduce or nccl:send 1->2.")
    state: Name = Field(description="scheduled, started or completed.")
    pg_id: Count = Field(0, description="This rank's own number for the group.")
    process_group: list[Name] | None = Field(None, description="Name and description. From 2.0.")
    collective_seq_id: Count | None = None
    p2p_seq_id: Count = 0
    op_id: Count | None = Field(None, description="Counts a group's operations of both kinds.")
    is_p2p: bool = False
    seq_id: Count = Field(0, description="Before 2.0, the one counter of both kinds.")
    input_sizes: list[list[Extent]] | None = None
    output_sizes: list[list[Extent]] | None = None
    input_dtypes: list[Name] | None = None
    output_dtypes: list[Name] | None = None
    retired: bool = False
    timeout_ms: Count = 0
    time_created_ns: Count = 0
    time_discovered_started_ns: Count | None = None
    time_discovered_completed_ns: Count | None = None
    frames: Any = None


class EntryWithFrames(DumpEntry):
    """Few stacks are ever shown, so the reader checks a stack only when it looks at it."""

    frames: list[Frame] = Field([], description="Innermost first. Not in JSON.")


class GroupConfig(Record):
    desc: Name = ""
    ranks: str | list[Count] = Field(description="The global ranks, as the text of a list.")


class GroupStatus(Record):
    """Sequence numbers, or -1. JSON quotes them."""

    last_enqueued_collective: int | str = -1
    last_completed_collective: int | str = -1


class Document(Record):
    """A flight-recorder dump of one rank, whose number is in the file's name."""

    version: str
    pg_config: dict[str, GroupConfig | list[Count]] = Field({}, description="By group name.")
    pg_status: dict[str, GroupStatus] = Field({}, description="By pg_id.")
    entries: list[EntryWithFrames] = Field([], description="Oldest first.")


def document_schema() -> dict[str, Any]:
    return json_schema(Document)
