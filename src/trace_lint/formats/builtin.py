"""The formats of PyTorch's profiler and flight recorder, and of the Chakra tools."""

from trace_lint.formats import signatures
from trace_lint.formats.flight import signatures as dump_signatures
from trace_lint.formats.format import Format, Lazy
from trace_lint.formats.logs import signatures as log_signatures
from trace_lint.model.chakra import ChakraTrace
from trace_lint.model.flight import FlightTrace, RankStacks
from trace_lint.model.host import HostTrace
from trace_lint.model.kineto import KinetoTrace
from trace_lint.model.logs import LOG_KIND, JobLog

KINETO = Format(
    name="kineto",
    title="Kineto",
    noun="Kineto trace",
    trace=KinetoTrace,
    stage="kineto",
    recognize=signatures.is_kineto,
    resembles=signatures.resembles_kineto,
    file_names=signatures.TRACE_NAME,
    read=Lazy("trace_lint.formats.kineto.reader:read"),
    schema=Lazy("trace_lint.formats.kineto.schema:document_schema"),
    rewrite=Lazy("trace_lint.rewrite.repair.writers:kineto"),
)
HOST = Format(
    name="host",
    title="host ET",
    noun="host ET",
    trace=HostTrace,
    stage="host",
    recognize=signatures.is_host,
    resembles=signatures.resembles_host,
    file_names=signatures.TRACE_NAME,
    read=Lazy("trace_lint.formats.host.reader:read"),
    schema=Lazy("trace_lint.formats.host.schema:host_schema"),
    rewrite=Lazy("trace_lint.rewrite.repair.writers:host"),
)
LINKED = Format(
    name="linked",
    title="linked",
    noun="linked trace",
    trace=HostTrace,
    stage="linked",
    recognize=None,  # It opens as a host ET does; only its nodes show that it was linked.
    read=HOST.read,
    schema=Lazy("trace_lint.formats.host.schema:linked_schema"),
    rewrite=HOST.rewrite,
)
CHAKRA = Format(
    name="chakra",
    title="Chakra",
    noun="Chakra graph",
    trace=ChakraTrace,
    stage="chakra",
    recognize=signatures.is_chakra,
    resembles=signatures.resembles_chakra,
    file_names=signatures.CHAKRA_NAME,
    read=Lazy("trace_lint.formats.chakra.reader:read_protobuf"),
    schema=Lazy("trace_lint.formats.chakra.schema:record_schema"),
    rewrite=Lazy("trace_lint.rewrite.repair.writers:chakra"),
)
CHAKRA_DUMP = Format(
    name="chakra-json",
    title="Chakra dump",
    noun="Chakra dump",
    trace=ChakraTrace,
    stage="chakra",
    recognize=signatures.is_chakra_dump,
    resembles=signatures.resembles_chakra_dump,
    read=Lazy("trace_lint.formats.chakra.reader:read_dump"),
    schema=CHAKRA.schema,
)
FLIGHT = Format(
    name="flight",
    title="flight recorder",
    noun="flight-recorder dump",
    trace=FlightTrace,
    recognize=dump_signatures.is_dump,
    resembles=dump_signatures.resembles_dump,
    file_names=dump_signatures.SURE_DUMP_NAME,
    rank_in_name=dump_signatures.RANK_IN_NAME,
    read=Lazy("trace_lint.formats.flight.reader:read"),
    schema=Lazy("trace_lint.formats.flight.schema:document_schema"),
)
STACKS = Format(
    name="stacks",
    title="debug-server",
    noun="debug server's stacks file",
    trace=RankStacks,
    per_rank=False,
    recognize=dump_signatures.is_stacks,
    read=Lazy("trace_lint.formats.flight.debug_server:read"),
)
LOG = Format(
    name=LOG_KIND,
    title="log",
    noun="job's log",
    trace=JobLog,
    per_rank=False,
    recognize=log_signatures.is_log,
    # Any other format has the first claim to a file that is named like a log.
    resembles=log_signatures.resembles_log,
    read=Lazy("trace_lint.formats.logs.reader:read"),
)
