"""What Chakra's linker and converter know, at the commit that was measured."""

from __future__ import annotations

import re

from trace_lint import ChakraTrace

VERSION = "21585d8"
#: The linker reads a host ET with PARAM's loader, so these are PARAM's as well.
LINK_SCHEMAS = (
    "1.0.1",
    *(f"{v}-chakra.0.0.4" for v in ("1.0.2", "1.0.3", "1.0.4", "1.1.0", "1.1.1")),
)
CONVERT_SCHEMAS = tuple(f"{v}-chakra.0.0.4" for v in ("1.0.2", "1.0.3", "1.1.0", "1.1.1"))
#: Passes the converter's version check, and then has no parser.
UNPARSED_SCHEMA = "1.1.1-chakra.1.0.0"
LAUNCH_CATEGORIES = ("cuda_runtime", "cuda_driver")
LAUNCHES = (
    "cuLaunchKernel", "cuLaunchKernelEx", "cudaLaunchKernel", "cudaLaunchKernelExC",
    "cudaLaunchCooperativeKernel", "cudaMemcpy", "cudaMemcpyAsync", "cudaMemcpyFromSymbol",
    "cudaMemcpyToSymbol", "hipLaunchKernel", "hipExtLaunchKernel", "hipModuleLaunchKernel",
    "hipExtModuleLaunchKernel", "hipMemcpyWithStream", "hipMemcpyAsync",
)  # fmt: skip
#: The launches known to the HTA commit that Chakra pins, whose critical path the linker runs.
HTA_LAUNCHES = (
    "cudaLaunchKernel",
    "cudaLaunchKernelExC",
    "cuLaunchKernel",
    "cudaMemcpyAsync",
    "cudaMemsetAsync",
)
#: The converter's cycle search recurses once for each dependency that it has not yet seen.
RECURSION_LIMIT = 990
SEND_RECV = "ncclDevKernel_SendRecv"
_TYPES = ("all_reduce", "all_to_all", "all_gather", "reduce_scatter", "broadcast")


def is_comm_name(name: str) -> bool:
    return "ncclKernel" in name or "ncclDevKernel" in name


def comm_type(name: str, context: str) -> str | None:
    """The operation that a communication kernel becomes, or None where the converter raises."""
    if SEND_RECV in name and (op := next((o for o in ("send", "recv") if o in context), None)):
        return op
    letters = re.sub("[_-]", "", name).lower()
    fallback = "all_to_all" if SEND_RECV in name else None
    return next((op for op in _TYPES if op.replace("_", "") in letters), fallback)


def deleted_root(trace: ChakraTrace) -> int | None:
    """The id of the process root, if the converter deleted it and left the references."""
    dangling = trace.dangling.get("ctrl_deps")
    if dangling is None or trace.summary.lineage is None:
        return None
    # The root is node 0 after linking and node 1 before, and precedes every other node.
    lowest = int(dangling.on.min())
    return lowest if 0 <= lowest <= 1 and lowest < trace.id.min() else None
