"""Adapts a conversion to what ASTRA-sim can run."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import attrgetter

from trace_lint import Comm, Conversion, converter
from trace_lint.rewrite.records import spaced
from trace_lint.text import listing
from trace_lint.toolkit.operations import P2P
from trace_lint_rules.tools.astra_sim import facts
from trace_lint_rules.tools.astra_sim.handshakes import add_handshakes
from trace_lint_rules.tools.astra_sim.numbering import GROUP_FILE
from trace_lint_rules.tools.astra_sim.pieces import cut_into_pieces
from trace_lint_rules.tools.astra_sim.starter_files import add_starter_files

#: For each operation that ASTRA-sim does not model, one that puts as many bytes on a ring's links.
_LOWERED = {
    "broadcast": "all_gather",
    "reduce": "reduce_scatter",
    "gather": "all_gather",
    "scatter": "reduce_scatter",
    "barrier": "all_reduce",
}
#: The members of a sound job may give these different sizes.
_UNEVEN = ("all_to_all", "all_gather", "reduce_scatter")

Members = tuple[int, ...]
#: The collectives that each member issued in a group.
Issued = dict[int, list[Comm]]


@converter(tool="astra-sim")
def convert_for_astra_sim(plan: Conversion) -> None:
    # ASTRA-sim runs one CPU node and one GPU node at a time.
    plan.layout.one_slot_each = True
    # So a stream's idle time, written as a CPU node, would hold up the host.
    plan.layout.delays_on_device = True
    # It also runs one collective at a time, so ranks that start them in different orders deadlock.
    plan.layout.one_at_a_time = True
    # For the same reason, groups with the same members behave as one, and are merged.
    groups: dict[Members, Issued] = defaultdict(lambda: defaultdict(list))
    for rank, comm in _simulated(plan):
        if obstacle := _obstacle(comm):
            _replay(plan, rank, comm, obstacle)
        elif comm.op in P2P:
            comm.group = None
        else:
            _lower(plan, rank, comm)
            groups[tuple(sorted(comm.members or ()))][rank].append(comm)
    _replay_unanswered(plan)
    for members, issued in groups.items():
        # A member's recording may end before the group's first collective.
        issued.update({rank: [] for rank in members if rank in plan.comms and rank not in issued})
        _even_out(plan, issued)
    _number_groups(plan, groups)
    add_handshakes(plan)
    cut_into_pieces(plan, groups)
    add_starter_files(plan, groups)


def _simulated(plan: Conversion) -> Iterator[tuple[int, Comm]]:
    return ((rank, c) for rank, comms in plan.comms.items() for c in comms if not c.replayed)


def _obstacle(comm: Comm) -> str | None:
    """Why a call cannot go on the simulated network, or None if it can."""
    if unknowns := comm.unknowns:
        why = f"its {listing(unknowns)} {'are' if len(unknowns) > 1 else 'is'} not known"
        if "group" in unknowns and comm.group_size:
            why += f"; a `--group` for it must have {comm.group_size:,} ranks"
        return why
    if comm.op in P2P:
        return None if comm.size else "ASTRA-sim crashes on an empty message"
    if comm.members is None:
        return "the members of its group are not known"
    return "ASTRA-sim never finishes in a group of one" if len(comm.members) == 1 else None


def _replay(plan: Conversion, rank: int, comm: Comm, why: str) -> None:
    comm.replayed = True
    plan.note(rank, f"{comm.op}: written as compute, as {why}")


def _lower(plan: Conversion, rank: int, comm: Comm) -> None:
    if lowered := _LOWERED.get(comm.op):
        why = f"as ASTRA-sim has no {comm.op}"
        if comm.op in ("broadcast", "reduce"):
            # Along a ring, the whole message crosses each link once.
            members, size = len(comm.members or ()), comm.size or 0
            shard = math.ceil(size / (members - 1))
            comm.size = shard if comm.op == "broadcast" else shard * members
            why = f"with as many bytes on each link, as ASTRA-sim does not model a {comm.op}"
        plan.note(rank, f"{comm.op}: written as {lowered}, {why}")
        comm.op = lowered
    if comm.op == "all_gather" and (comm.size or 0) < facts.SMALLEST_GATHER:
        comm.size = facts.SMALLEST_GATHER
        plan.note(rank, f"all_gather: raised to {comm.size} bytes, as a smaller one never ends")


def _replay_unanswered(plan: Conversion) -> None:
    """Write receives without a send as compute, because they would wait for ever."""
    transfers = [(rank, comm) for rank, comm in _simulated(plan) if comm.op in P2P]
    message = attrgetter("source", "destination", "tag", "size")
    sent = Counter(message(comm) for _, comm in transfers if comm.op == "send")
    for rank, comm in transfers:
        if comm.op == "recv" and comm.source in plan.comms:
            sent[message(comm)] -= 1
            if sent[message(comm)] < 0:
                _replay(plan, rank, comm, "no recorded send is known to match it")


def _even_out(plan: Conversion, issued: Issued) -> None:
    """Every member must issue the same collectives, with the same sizes."""
    for together in zip(*issued.values(), strict=False):
        if len({comm.op for comm in together}) > 1 or together[0].op not in _UNEVEN:
            continue
        largest = max(comm.size or 0 for comm in together)
        for rank, comm in zip(issued, together, strict=True):
            if comm.size != largest:
                comm.size = largest
                plan.note(rank, f"{comm.op}: given its largest member's size, as all must agree")
    shared = min(map(len, issued.values()))
    for rank, comms in issued.items():
        for comm in comms[shared:]:
            _replay(plan, rank, comm, "another member's recording ends before it")


def _number_groups(plan: Conversion, groups: dict[Members, Issued]) -> None:
    """Give each group a number, the only kind of name that ASTRA-sim accepts.

    Group 0 means every rank and needs no group file, but is used only if it is the sole group.
    Its messages are tagged with the rank's count of collectives in all groups, so it stalls once
    other groups have made those counts differ.
    """
    everyone = tuple(range(plan.run.world_size or len(plan.comms)))
    listed = {str(number): members for number, members in enumerate(groups or [everyone], start=1)}
    numbers = [str(facts.EVERY_RANK)] if list(groups) == [everyone] else list(listed)
    for number, issued in zip(numbers, groups.values(), strict=False):
        for rank, comms in issued.items():
            for comm in comms:
                if comm.group != number:
                    plan.note(rank, f"group {comm.group or 'without a name'}: numbered {number}")
                comm.group = number
    plan.new_files[GROUP_FILE] = spaced(listed) + b"\n", "the members of each group"
