"""Lets a send go ahead while a collective runs, as it does on a GPU.

ASTRA-sim gives a collective a rank's only network slot until its end. A small send beside a large
collective would wait for all of it, and so would the work that follows the send.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

from trace_lint import Comm, Conversion
from trace_lint.toolkit.operations import P2P
from trace_lint_rules.tools.astra_sim.starter_files import Groups, bytes_in_flight

#: A send and its `[ready]` each wait for one piece at most: together a sixteenth of the whole.
_MOST_PIECES = 32
#: Each piece pays the latency again. On the starting network, that may add this share to its time.
_ADDED_LATENCY = 0.05
#: So that pieces stay worth their nodes, each of their messages has at least this many bytes.
_SMALLEST_MESSAGE = 2**16


def cut_into_pieces(plan: Conversion, groups: Groups) -> None:
    """Cut each collective during which a member began a send or a receive."""
    transfers = {
        rank: sorted(c.start for c in comms if c.op in P2P and not c.replayed and c.start)
        for rank, comms in plan.comms.items()
    }
    smallest = max(_SMALLEST_MESSAGE, int(bytes_in_flight(plan, groups) / _ADDED_LATENCY))
    for members, issued in groups.items():
        for together in zip(*issued.values(), strict=False):
            by_rank = dict(zip(issued, together, strict=True))
            if not any(_runs_at(comm, transfers[rank]) for rank, comm in by_rank.items()):
                continue
            op, size = together[0].op, together[0].size or 0
            message = size if op == "all_gather" else size // len(members)
            pieces = max(1, min(_MOST_PIECES, message // smallest))
            how = "written in pieces, between which" if pieces > 1 else "after it,"
            for rank, comm in by_rank.items():
                comm.pieces = pieces
                plan.note(
                    rank,
                    f"{op}: {how} the sends that ran beside it take their turn, as ASTRA-sim"
                    " gives a rank one link",
                )


def _runs_at(comm: Comm, times: Sequence[int]) -> bool:
    if comm.start is None or comm.duration is None:
        return False
    return bisect_left(times, comm.start) < bisect_left(times, comm.start + comm.duration)
