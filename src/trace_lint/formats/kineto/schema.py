"""The Kineto format: Chrome trace JSON as torch.profiler writes it, from 2021 on."""

from typing import Annotated, Any, Literal

from pydantic import Field

from trace_lint.formats.export import json_schema
from trace_lint.formats.json.structs import Int64, Record, Unparsed
from trace_lint.formats.limits import MAX_WORLD_SIZE

WorldSize = Annotated[int, Field(ge=0, le=MAX_WORLD_SIZE)]


class Args(Record):
    """The arguments that tools rely on. Any others may appear."""

    external_id: Int64 = Field(-1, alias="External id")
    rf_id: Int64 = Field(-1, alias="Record function id")
    correlation: Int64 = -1
    stream: Int64 | str | None = None
    device: Int64 | str | None = None
    legacy_external_id: Int64 = Field(-1, alias="external id")
    sequence_number: Int64 | None = Field(None, alias="Sequence number")
    bandwidth: float | str | None = Field(None, alias="memory bandwidth (GB/s)")
    collective: str | None = Field(None, alias="Collective name")
    dtype: Any = None
    in_elements: Int64 | None = Field(None, alias="In msg nelems")
    out_elements: Int64 | None = Field(None, alias="Out msg nelems")
    group_size: Int64 | None = Field(None, alias="Group size")
    group: str | Int64 | None = Field(None, alias="Process Group Name")
    own_rank: Any = Field(None, alias="Rank")
    source_rank: Any = Field(None, alias="Src Rank")
    destination_rank: Any = Field(None, alias="Dst Rank")
    seq: Any = Field(None, alias="Seq")
    group_ranks: Unparsed = Field(None, alias="Process Group Ranks")
    group_start: Any = Field(None, alias="Global rank start")
    group_stride: Any = Field(None, alias="Global rank stride")
    input_dims: Unparsed = Field(None, alias="Input Dims")
    input_types: Unparsed = Field(None, alias="Input type")
    concrete_inputs: Unparsed = Field(None, alias="Concrete Inputs")
    total_allocated: Any = Field(None, alias="Total Allocated")
    device_type: Any = Field(None, alias="Device Type")


class AnyArgs(Record):
    """Any object."""


class MemoryArgs(Record):
    """Any object. That of a ``[memory]`` event says how much is allocated, and where."""

    total_allocated: Any = Field(None, alias="Total Allocated")
    device_type: Any = Field(None, alias="Device Type")


class Slice(Record):
    """An operator, launch, kernel or annotation. Times are in microseconds."""

    ph: Literal["X"]
    cat: str = ""
    name: str
    pid: Int64 | str
    tid: Int64 | str
    ts: float
    dur: float
    args: Args = Field(default_factory=Args.model_construct)


class Flow(Record):
    """One end of an arrow, such as from a launch to its kernel."""

    ph: Literal["s", "t", "f"]
    id: Int64 | str
    pid: Int64 | str
    tid: Int64 | str
    ts: float


class OtherEvent(Record):
    """Metadata, instants, counters and the remaining phases of the Chrome trace format."""

    ph: Literal[
        "M", "i", "I", "C", "B", "E", "b", "n", "e", "S", "T", "p", "F", "P", "N", "O", "D",
        "V", "v", "R", "c", "(", ")",
    ]  # fmt: skip
    ts: float | None = None
    args: MemoryArgs | None = None


Event = Annotated[Slice | Flow | OtherEvent, Field(discriminator="ph")]


class DistributedInfo(Record):
    backend: str = ""
    rank: Annotated[int, Field(ge=-1, le=MAX_WORLD_SIZE)] | None = None
    world_size: WorldSize | None = None
    nccl_version: Any = None
    pg_config: Any = None


class KinetoHeader(Record):
    schema_version: Int64 | None = Field(None, alias="schemaVersion")
    device_properties: list[AnyArgs] | None = Field(None, alias="deviceProperties")
    distributed_info: DistributedInfo | None = Field(None, alias="distributedInfo")
    base_time: Int64 = Field(0, alias="baseTimeNanoseconds")
    host_name: str | None = None


class KinetoDocument(KinetoHeader):
    """A Kineto trace."""

    trace_events: list[Event] = Field(alias="traceEvents")


def document_schema() -> dict[str, Any]:
    return json_schema(KinetoDocument)
