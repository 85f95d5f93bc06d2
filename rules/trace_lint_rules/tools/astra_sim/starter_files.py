"""The files and the command with which ASTRA-sim runs a conversion, and how to read its results."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from trace_lint import Comm, Conversion
from trace_lint.toolkit.operations import P2P
from trace_lint_rules.tools.astra_sim.handshakes import sides_of_messages
from trace_lint_rules.tools.astra_sim.numbering import GROUP_FILE

#: For each group's members, the collectives of each of them in order.
Groups = Mapping[tuple[int, ...], Mapping[int, Sequence[Comm]]]

_PROGRAM = "AstraSim_Analytical_Congestion_Unaware"
_SYSTEM_FILE, _NETWORK_FILE, _MEMORY_FILE = "system.json", "network.yml", "remote_memory.json"
#: ASTRA-sim's gigabyte.
_GB = 2**30
#: The bandwidth, in GB/s, and the latency, in nanoseconds, of ASTRA-sim's own examples.
_USUAL_BANDWIDTH, _USUAL_LATENCY = 50, 500
#: A message goes to the switch, and from there to its receiver.
_HOPS = 2
#: Small collectives can include waits, so latency explains at most this share of the large ones.
_LATENCY_SHARE = 0.25
#: A collective with fewer bytes on a link lasts for its latency, and says little of the bandwidth.
_TELLING_SIZE = 2**20
_SYSTEM = {
    "scheduling-policy": "FIFO",
    "endpoint-delay": 10,
    "active-chunks-per-dimension": 1,
    "preferred-dataset-splits": 1,
    "all-reduce-implementation": ["ring"],
    "all-gather-implementation": ["ring"],
    "reduce-scatter-implementation": ["ring"],
    # To one peer at a time, so that all of a rank's bytes share its link.
    "all-to-all-implementation": ["direct1"],
    # So fast that only the network sets the pace.
    "local-mem-bw": 1_000_000,
}
_TRUST = "Trust each rank's `finished, N cycles`, which is in nanoseconds."
_COMPARE = (
    f"To ask about another network, change `bandwidth` in {_NETWORK_FILE} and compare. The time"
    " stays the same for as long as computation, or a host that is slower than its GPU, hides the"
    " transfers."
)
_NO_TRAFFIC = "Nothing in these graphs uses the network, so every bandwidth gives the same time."
_DISTRUST = (
    "Do not trust `exposed communication`: it is all the time without a GPU node, even where the"
    " GPU waits for the host. What the network costs is the difference from a run with a very high"
    " bandwidth and no latency. The message `Only GPU and COMM types are supported` comes with any"
    " host work, and only drops the further statistics."
)


def add_starter_files(plan: Conversion, groups: Groups) -> None:
    ranks = max(plan.run.world_size or 0, max(plan.comms) + 1)
    measured_bandwidth, measured_latency = _network(list(_timed(plan, groups)))
    bandwidth = float(f"{measured_bandwidth or _USUAL_BANDWIDTH:.3g}")
    latency = round(measured_latency or _USUAL_LATENCY)
    described = (
        f"one switch, with {bandwidth:g} GB/s ({_origin(measured_bandwidth)}) and {latency:,} ns"
        f" ({_origin(measured_latency)})"
    )
    network = (
        f"topology: [Switch]\nnpus_count: [{ranks}]\n"
        f"bandwidth: [{bandwidth:g}]  # GB/s\nlatency: [{latency}]  # ns\n"
    )
    plan.new_files |= {
        _SYSTEM_FILE: (_as_json(_SYSTEM), "collectives as rings"),
        _NETWORK_FILE: (network.encode(), described),
        _MEMORY_FILE: (_as_json({"memory-type": "NO_MEMORY_EXPANSION"}), "no remote memory"),
    }
    # So that the command can be run from any folder.
    folder = os.path.abspath(plan.out)
    # ASTRA-sim takes any path with this word in it to mean that there is no group file.
    if "empty" in folder:
        plan.commands.append(["cd", folder])
        folder = ""
    files = {
        "workload": "chakra",
        "comm-group": GROUP_FILE,
        "system": _SYSTEM_FILE,
        "network": _NETWORK_FILE,
        "remote-memory": _MEMORY_FILE,
    }
    flags = [f"--{key}-configuration={os.path.join(folder, name)}" for key, name in files.items()]
    plan.commands.append([_PROGRAM, *flags])
    has_traffic = any(not comm.replayed for comms in plan.comms.values() for comm in comms)
    plan.advice += [f"{_TRUST} {_COMPARE if has_traffic else _NO_TRAFFIC}", _DISTRUST]


def bytes_in_flight(plan: Conversion, groups: Groups) -> float:
    """How many bytes the starting network carries in the time of one message's latency."""
    bandwidth, latency = _network(list(_timed(plan, groups)))
    return (bandwidth or _USUAL_BANDWIDTH) * _GB / 1e9 * _HOPS * (latency or _USUAL_LATENCY)


def _origin(measured: float | None) -> str:
    return "as captured" if measured else "a guess"


def _as_json(settings: Mapping[str, object]) -> bytes:
    return json.dumps(settings, indent=2).encode() + b"\n"


class _Traffic(NamedTuple):
    """A collective or a message, as the starting network would carry it."""

    bytes_on_link: float
    #: The links that it crosses one after another.
    hops: int
    nanoseconds: int


def _network(timed: Sequence[_Traffic]) -> tuple[float | None, float | None]:
    """The GB/s and the latency that give these times; None for what they do not show."""
    small = [t for t in timed if t.bytes_on_link < _TELLING_SIZE]
    latency = sum(t.nanoseconds for t in small) / sum(t.hops for t in small) if small else None
    large = [t for t in timed if t.bytes_on_link >= _TELLING_SIZE]
    if not large:
        return None, latency
    moved, hops, nanoseconds = map(sum, zip(*large, strict=True))
    if latency:
        # The small ones' bytes take time too, which is no latency.
        carrying = sum(t.bytes_on_link for t in small) * nanoseconds / moved
        latency -= carrying / sum(t.hops for t in small)
        latency = min(max(latency, 1), nanoseconds * _LATENCY_SHARE / hops)
    return moved / _GB * 1e9 / (nanoseconds - hops * (latency or 0)), latency


def _timed(plan: Conversion, groups: Groups) -> Iterator[_Traffic]:
    """The member that came last waited for no other, so its time is that of the transfer."""
    meetings = [(len(members), issued.values()) for members, issued in groups.items()]
    meetings += [(2, by_op.values()) for by_op in sides_of_messages(plan)]
    for members, sides in meetings:
        for together in zip(*sides, strict=False):
            op, size = together[0].op, together[0].size or 0
            rounds = (members - 1) * (2 if op == "all_reduce" else 1)
            piece = size if op in ("all_gather", *P2P) else size / members
            if durations := [comm.duration for comm in together if comm.duration]:
                yield _Traffic(piece * rounds, _HOPS * rounds, min(durations))
