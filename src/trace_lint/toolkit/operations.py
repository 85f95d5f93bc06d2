"""What the names in a trace mean: operations, communication kernels, launches and steps."""

from __future__ import annotations

import functools
import re

from trace_lint.toolkit import devices

__all__ = [
    "BATCH", "DEFAULT_GROUP", "KNOWN_SCHEMAS", "NCCL2_BACKENDS", "P2P", "PAIRWISE",
    "RECORD_PARAM_COMMS", "ROOTED", "backend_of", "call_role", "is_comm_kernel", "is_even_form",
    "is_graph_launch", "is_thread_root", "operation", "schema_version", "step_number",
]  # fmt: skip

#: The name of the record that states a call's group and sizes.
RECORD_PARAM_COMMS = "record_param_comms"
P2P = ("send", "recv")  #: the point-to-point operations, ``send`` and ``recv``
#: Sends and receives whose order and number differ between the members of a group.
PAIRWISE = (*P2P, "send_recv")
#: torch's name for the group of all ranks.
DEFAULT_GROUP = "0"
#: The operations that a member can finish before all the others have entered.
ROOTED = ("broadcast", "reduce", "gather", "scatter")
#: The marker of a coalesced batch: its kernel serves the calls made before it.
BATCH = "coalesced"
#: The names under which torch's nccl2 backend appears in a dump.
NCCL2_BACKENDS = ("nccl2", "nccl-lazy")
#: Chakra's ``comm_type`` values, in order.
CHAKRA_OPS = (
    "all_reduce", "reduce", "all_gather", "gather", "scatter", "broadcast", "all_to_all",
    "reduce_scatter", "reduce_scatter_block", "barrier",
)  # fmt: skip
#: The host ET schemas, oldest first.
KNOWN_SCHEMAS = (
    "1.0.1",
    "1.0.2-chakra.0.0.4",
    "1.0.3-chakra.0.0.4",
    "1.0.4-chakra.0.0.4",
    "1.1.0-chakra.0.0.4",
    "1.1.1-chakra.0.0.4",
    "1.1.1-chakra.1.0.0",
)

# The first match wins, so compound names come before their parts.
_OPERATIONS = (
    ("barrier", "barrier"),
    ("reducescatter", "reduce_scatter"),
    ("allreduce", "all_reduce"),
    ("allgather", "all_gather"),
    ("alltoall", "all_to_all"),
    ("broadcast", "broadcast"),
    ("sendrecv", "send_recv"),
    ("batchopissue", "send_recv"),
    ("reduce", "reduce"),
    ("gather", "gather"),
    ("scatter", "scatter"),
    ("send", "send"),
    ("recv", "recv"),
    ("coalesc", BATCH),
)
#: The gathers and scatters that take one tensor for all members, and so need equal shards.
_EVEN_FORM = re.compile(r"(?:all_?gather|reduce_?scatter)_?(?:base|single|(?:into_)?tensor)", re.I)
#: The C++ names that torch writes for a tensor's type, and the names that collectives give.
_DTYPES = {
    "float": "Float", "double": "Double", "bool": "Bool", "int": "Int", "long": "Long",
    "long int": "Long", "long long": "Long", "short": "Short", "short int": "Short",
    "signed char": "Char", "unsigned char": "Byte", "short unsigned int": "UInt16",
    "unsigned int": "UInt32", "long unsigned int": "UInt64",
    "c10::complex<float>": "ComplexFloat", "c10::complex<double>": "ComplexDouble",
}  # fmt: skip
#: The other side in a label such as ``nccl:send 1->2``, numbered within the group.
PEER = re.compile(r"(?:->|<-)(\d{1,9})")
STEP = re.compile(r"ProfilerStep#(\d{1,18})")


@functools.lru_cache(maxsize=4096)
def operation(name: str) -> str | None:
    """``all_reduce`` for ``c10d::allreduce_``, ``nccl:all_reduce`` or its kernel's name."""
    letters = re.sub(
        "[^a-z]", "", name.replace("(anonymous namespace)", "").partition("(")[0].lower()
    )
    return next((op for word, op in _OPERATIONS if word in letters), None)


def backend_of(name: str) -> str | None:
    """``nccl`` for a label such as ``nccl:all_reduce``; likewise for a library's own operator."""
    table = devices.table()
    library = table.library_of_label(name) or table.library_of_operator(name)
    return library.name if library else None


def call_role(name: str) -> str | None:
    """Which part of a collective's call a host-side name is, if any."""
    return _call_role(name, devices.table())


@functools.lru_cache(maxsize=4096)
def _call_role(name: str, table: devices.DeviceTable) -> str | None:
    if name == RECORD_PARAM_COMMS:
        return "record"
    if name.startswith("c10d::"):
        return "c10d" if operation(name) else None
    if table.library_of_operator(name):
        return "c10d"
    return "annotation" if table.library_of_label(name) and operation(name) else None


def is_functional(name: str) -> bool:
    """Whether this is a functional collective, which wraps a ``c10d::`` one and names its group."""
    return name.startswith("_c10d_functional") and operation(name) is not None


def is_comm_kernel(name: str) -> bool:
    """Whether a name is that of a communication library's kernel."""
    return devices.table().library_of_kernel(name) is not None and call_role(name) is None


def kernel_operation(name: str) -> str:
    """What a communication kernel does, going by its name."""
    return devices.table().operation_of_kernel(name) or operation(name) or "unknown"


def is_even_form(name: str) -> bool:
    """Whether an all-gather or reduce-scatter of this name needs equal shards on all ranks."""
    return _EVEN_FORM.search(name) is not None


def dtype(name: str) -> str | None:
    """``Float`` for ``float`` and ``BFloat16`` for ``c10::BFloat16``; None for any other value."""
    return _DTYPES.get(name) or (name.removeprefix("c10::") if name.startswith("c10::") else None)


@functools.lru_cache(maxsize=4096)
def step_number(name: str) -> int | None:
    """The N of ``ProfilerStep#N``; None for any other name."""
    match = STEP.match(name)
    return int(match[1]) if match else None


def is_kernel_launch(name: str) -> bool:
    return devices.table().is_launch(name)


def is_graph_launch(name: str) -> bool:
    """Whether a runtime call of this name starts a graph, as ``cudaGraphLaunch`` does."""
    return devices.table().is_graph_launch(name)


def is_thread_root(name: str) -> bool:
    """Whether a host ET's node of this name is the root of one thread."""
    return name.startswith("[pytorch|profiler|execution_") and name.endswith("|thread]")


def is_process_root(name: str) -> bool:
    return name.startswith("[pytorch|profiler|execution_") and name.endswith("|process]")


def schema_version(text: str | None) -> tuple[int, ...]:
    """``(1, 1, 1)`` for ``1.1.1-chakra.0.0.4``; empty for None."""
    return tuple(int(part) for part in re.findall(r"\d{1,6}", (text or "").partition("-")[0]))
