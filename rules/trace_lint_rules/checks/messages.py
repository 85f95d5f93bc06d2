"""The rule that pairs each send with its receive."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from trace_lint import Problem, Run, Severity, Skip, Summary, rule
from trace_lint.model.names import P2P
from trace_lint.text import plural
from trace_lint_rules import hints
from trace_lint_rules.checks.matching import common_steps, is_graph, record_in
from trace_lint_rules.checks.sequences import GRAPH_FAULTS, comparable_files


class Message(NamedTuple):
    """What a send and its receive must agree on. The ranks are global."""

    group: str | None
    source: int
    destination: int
    tag: int | None
    size: int | None


class End(NamedTuple):
    """A send or a receive, and where it is recorded."""

    op: str
    message: Message
    file: Summary
    record: int
    step: int | None


@rule(
    group="ranks",
    severity=Severity.ERROR,
    hint=f"check the peer, size and order on both sides. If the job hung, {hints.FLIGHT_RECORDER}",
)
def unmatched_send_recv(run: Run) -> Iterator[Problem | Skip]:
    """A send has no receive on its peer, or a receive no send, although both ranks have a file.

    ## Why it matters
    The receiver waits for ever, in the job, in a replay and in ASTRA-sim.

    ## When it is harmless
    Your pipeline sends in one step and receives in the next, across the edge of the window.
    Steps that only one of the two ranks recorded are left out.

    ## Fix
    Make both sides agree on the peer, the size and the tag.
    """
    files = {}
    ends: list[End] = []
    for file in _best_for_peers(run):
        if (own := _ends(run, file)) is None:
            yield Skip("some sends or receives have no recorded peer")
        else:
            files[file.rank] = file
            ends += own
    if not (ends := _with_both_sides_recorded(ends, files)):
        raise Skip("no send or receive has a known peer with a file and a step in common")
    surplus: Counter[Message] = Counter()
    for end in ends:
        surplus[end.message] += 1 if end.op == "send" else -1
    latest = {(end.op, end.message): end for end in ends}
    for message, count in surplus.items():
        if count > 0:
            yield _unmatched(latest["send", message], count, files[message.destination])
        elif count < 0:
            yield _unmatched(latest["recv", message], -count, files[message.source])


def _best_for_peers(run: Run) -> list[Summary]:
    """A host ET states each peer; a Kineto trace may only have it in an annotation's name."""
    files = comparable_files(run)
    hosts = [run.ranks[file.rank or 0].host for file in files]
    whole = [host for host in hosts if host and host.steps and not host.lost_records]
    return whole if len(whole) == len(files) else files


def _ends(run: Run, file: Summary) -> list[End] | None:
    """The file's sends and receives, or None if the peer of any is unknown."""
    me, ends = file.rank or 0, []

    def between(op: str, peer: int) -> tuple[int, int]:
        return (me, peer) if op == "send" else (peer, me)

    for call in file.calls.where(file.calls.mask("op", P2P.__contains__)):
        group = run.groups.get(call.group or "")
        if group is None or call.peer is None or call.peer >= group.size:
            return None
        ranks = between(call.op, group.members[call.peer])
        message = Message(call.group, *ranks, tag=None, size=call.in_elements)
        ends.append(End(call.op, message, file, record=call.record, step=call.step))
    for node in file.comm_nodes.where(file.comm_nodes.mask("op", P2P.__contains__)):
        peer = node.destination if node.op == "send" else node.source
        if peer is None:
            return None
        message = Message(None, *between(node.op, peer), tag=node.tag, size=node.size)
        ends.append(End(node.op, message, file, record=node.id, step=None))
    # A rank that names itself has recorded its own rank in place of the peer's.
    return None if any(end.message.source == end.message.destination for end in ends) else ends


def _with_both_sides_recorded(ends: list[End], files: dict[int | None, Summary]) -> list[End]:
    @functools.cache
    def shared_steps(source: int, destination: int) -> set[int]:
        return common_steps([files[source], files[destination]]) or set()

    def is_comparable(end: End) -> bool:
        ranks = end.message.source, end.message.destination
        if not all(rank in files for rank in ranks):
            return False
        return is_graph(end.file) or end.step in shared_steps(*ranks)

    return list(filter(is_comparable, ends))


def _unmatched(end: End, count: int, other: Summary) -> Problem:
    message, in_graph = end.message, is_graph(end.file)
    lacking = "receive" if end.op == "send" else "send"
    unit = "bytes" if in_graph else "elements"
    size = f" of {message.size:,} {unit}" if message.size else ""
    tag = "" if message.tag is None else f" with tag {message.tag}"
    same_attributes = "give both nodes the same comm_src, comm_dst, comm_tag and comm_size"
    return Problem(
        f"no {lacking} matches {plural(count, end.op)}{size}{tag} from rank {message.source} to"
        f" rank {message.destination}",
        end.file,
        record_in(end.file, end.record),
        key=end.op,
        count=count,
        related=[other],
        caused_by=GRAPH_FAULTS,
        hint=same_attributes if in_graph else None,
    )
