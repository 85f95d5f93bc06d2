"""What the names in a trace mean: operations, communication kernels, launches and steps."""

from __future__ import annotations

import functools
import re

from trace_lint.model import devices

RECORD_PARAM_COMMS = "record_param_comms"
P2P = ("send", "recv")
#: The marker of a coalesced batch: its kernel serves the calls made before it.
BATCH = "coalesced"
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
    ("reduce", "reduce"),
    ("gather", "gather"),
    ("scatter", "scatter"),
    ("send", "send"),
    ("recv", "recv"),
    ("coalesc", BATCH),
)
_STEP = re.compile(r"ProfilerStep#(\d{1,18})")


@functools.lru_cache(maxsize=4096)
def operation(name: str) -> str | None:
    """``all_reduce`` for ``c10d::allreduce_``, ``nccl:all_reduce`` or its kernel's name."""
    letters = re.sub("[^a-z]", "", name.partition("(")[0].lower())
    return next((op for word, op in _OPERATIONS if word in letters), None)


def backend_of(name: str) -> str | None:
    """``nccl`` for an annotation such as ``nccl:all_reduce``."""
    library = devices.table().library_of_label(name)
    return library.name if library else None


def call_role(name: str) -> str | None:
    """Which part of a collective's call a host-side name is, if any."""
    if name == RECORD_PARAM_COMMS:
        return "record"
    if name.startswith("c10d::"):
        return "c10d" if operation(name) else None
    return "annotation" if backend_of(name) and operation(name) else None


def is_comm_kernel(name: str) -> bool:
    return devices.table().library_of_kernel(name) is not None and call_role(name) is None


def step_number(name: str) -> int | None:
    match = _STEP.match(name)
    return int(match[1]) if match else None


def is_kernel_launch(name: str) -> bool:
    return devices.table().is_launch(name)


def is_graph_launch(name: str) -> bool:
    return devices.table().is_graph_launch(name)


def is_thread_root(name: str) -> bool:
    return name.startswith("[pytorch|profiler|execution_") and name.endswith("|thread]")


def is_process_root(name: str) -> bool:
    return name.startswith("[pytorch|profiler|execution_") and name.endswith("|process]")


def schema_version(text: str | None) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d{1,6}", (text or "").partition("-")[0]))
