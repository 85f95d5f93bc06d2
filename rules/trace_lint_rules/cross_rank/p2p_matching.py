"""Pairs each send in a run's traces or graphs with its receive."""

from __future__ import annotations

import functools
from collections import ChainMap, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from trace_lint import Run, Summary
from trace_lint.toolkit import devices, p2p
from trace_lint.toolkit.arrays import np
from trace_lint.toolkit.operations import P2P, PAIRWISE
from trace_lint_rules.cross_rank import shared_window
from trace_lint_rules.cross_rank.comparable_files import common_steps, comparable_files, is_graph
from trace_lint_rules.cross_rank.timelines import CallTimeline, CallTimes

#: The group, source, destination and tag. The messages of one route arrive in order.
Route = tuple[str | None, int, int, int | None]


class Message(NamedTuple):
    """What a send and its receive must agree on. The ranks are global."""

    group: str | None
    source: int
    destination: int
    tag: int | None
    size: int | None
    dtype: str | None = None

    @property
    def route(self) -> Route:
        return self.group, self.source, self.destination, self.tag


class MessageEnd(NamedTuple):
    """A send or a receive, and where it is recorded."""

    op: str
    message: Message
    file: Summary
    record: int
    step: int | None
    #: Its row among the calls of a trace.
    row: int = -1


class UnmatchedMessage(NamedTuple):
    """Sends, or receives, of one message that the peer does not answer."""

    #: The latest of them or, without step markers, the first.
    end: MessageEnd
    unanswered: int
    #: The rank that made them, and the peer.
    rank: int
    peer: int
    #: Whether the peer does answer this message at other times.
    is_usual: bool


class Pairing(NamedTuple):
    #: The files in which every peer is known, by rank.
    files: dict[int | None, Summary]
    #: Whether other files were left out for an unknown peer.
    incomplete: bool
    #: Whether any send or receive could be compared with its peer's file.
    compared: bool
    unmatched: list[UnmatchedMessage]


def pair_messages(run: Run) -> Pairing:
    files = comparable_files(run)
    hosts = [run.ranks[file.rank or 0].host for file in files]
    whole = [host for host in hosts if host and not host.lost_records]
    if not whole or len(whole) < len(files):
        return _pair_in(run, files)
    # A host ET states each peer; a Kineto trace may only have it in an annotation's name.
    if common_steps(whole) is not None:
        return _pair_in(run, whole)
    # Without step markers, times count for more, and only a Kineto trace has those.
    pairing = _pair_in(run, files)
    by_hosts = _pair_in(run, whole) if pairing.incomplete else pairing
    return pairing if by_hosts.incomplete else by_hosts


def _pair_in(run: Run, candidates: list[Summary]) -> Pairing:
    ends_in = {file: _ends(run, file) for file in candidates}
    files = {file.rank: file for file, ends in ends_in.items() if ends is not None}
    ends = _with_common_fields([end for file in files.values() for end in ends_in[file] or ()])
    steps_of = functools.cache(lambda *ranks: common_steps([files[rank] for rank in ranks]))
    marked: list[MessageEnd] = []
    unmarked: dict[Route, list[MessageEnd]] = defaultdict(list)
    for end in ends:
        ranks = end.message.source, end.message.destination
        if not all(rank in files for rank in ranks):
            continue
        if is_graph(end.file) or end.step in (steps_of(*ranks) or ()):
            marked.append(end)
        elif steps_of(*ranks) is None:
            unmarked[end.message.route].append(end)
    compared, unmatched = bool(marked), list(_left_over(marked))
    times_of = functools.cache(lambda rank: CallTimes(files[rank]))
    for (_, source, destination, _), on_route in unmarked.items():
        found = _in_order(on_route, times_of(source), times_of(destination))
        compared |= found is not None
        unmatched += found or []
    return Pairing(files, len(files) < len(ends_in), compared, unmatched)


def _with_common_fields(ends: list[MessageEnd]) -> list[MessageEnd]:
    """Leave out the dtype on any route on which some call does not record it."""
    untyped = {end.message.route for end in ends if end.message.dtype is None}
    return [
        end._replace(message=end.message._replace(dtype=None))
        if end.message.dtype and end.message.route in untyped
        else end
        for end in ends
    ]


def _unmatched(end: MessageEnd, count: int, is_usual: bool) -> UnmatchedMessage:
    rank, peer = p2p.rank_and_peer(end.op, end.message.source, end.message.destination)
    return UnmatchedMessage(end, count, rank, peer, is_usual)


def _left_over(ends: list[MessageEnd]) -> Iterator[UnmatchedMessage]:
    """What has no answer, among calls whose answers would all be in the files."""
    latest = {(end.op, end.message): end for end in ends}
    for (op, message), count in p2p.unmatched((end.op, end.message) for end in ends).items():
        is_usual = all((either, message) in latest for either in P2P)
        yield _unmatched(latest[op, message], count, is_usual)


def _in_order(
    ends: list[MessageEnd], sender: CallTimes, receiver: CallTimes
) -> list[UnmatchedMessage] | None:
    """The first fault on a route, or None if the two windows have nothing in common."""
    sends, receives = ([end for end in ends if end.op == op] for op in P2P)
    sent, received = _timeline(sender, sends), _timeline(receiver, receives)
    if (overlap := shared_window.compare(sent, received)) is None:
        return None
    if overlap.fault is None:
        return []
    sides = [(sends, sent, overlap.fault), (receives, received, overlap.fault - overlap.shift)]
    answered = {end.message for end in sends} & {end.message for end in receives}
    if overlap.lacking is not None:
        calls, _, position = sides[overlap.lacking is sent]
        return [_unmatched(calls[position], 1, calls[position].message in answered)]
    pairs = list(zip(*(line.kinds[position:] for _, line, position in sides), strict=False))
    loops = [shared_window.is_loop(line.kinds, position) for _, line, position in sides]
    return [
        _unmatched(
            calls[position],
            pairs.count(pairs[0]),
            calls[position].message in answered and (is_loop or not any(loops)),
        )
        for (calls, _, position), is_loop in zip(sides, loops, strict=True)
    ]


def _timeline(times: CallTimes, ends: list[MessageEnd]) -> CallTimeline:
    kinds = [(shared_window.MESSAGE, end.message.size, end.message.dtype) for end in ends]
    # A rank numbers its messages to all peers together, so the two sides count differently.
    return CallTimeline(times, np.array([end.row for end in ends], np.int64), kinds, seqs=None)


def _ends(run: Run, file: Summary) -> list[MessageEnd] | None:
    """The file's sends and receives, or None if the peer of any is unknown."""
    rank, ends = file.rank or 0, []
    pairwise = file.calls.mask("op", PAIRWISE.__contains__)
    calls = file.calls.where(pairwise)
    # Ranks may give one name to groups with different members, so the file's table comes first.
    groups = ChainMap(file.known_groups if calls else {}, run.groups)
    for row, call in zip(pairwise.nonzero()[0].tolist(), calls, strict=True):
        peer = call.global_peer
        if peer is None and (group := groups.get(call.group or "")):
            peer = p2p.global_rank(group.members, call.peer)
        if peer is None or call.op not in P2P:
            return None
        # Only libraries on threads heed tags.
        tag = call.tag if devices.table().runs_on_threads(call.backend) else None
        route = p2p.source_and_destination(call.op, rank, peer)
        message = Message(call.group, *route, tag or None, call.in_elements, call.dtype)
        ends.append(MessageEnd(call.op, message, file, call.record, call.step, row))
    for node in file.comm_nodes.where(file.comm_nodes.mask("op", P2P.__contains__)):
        _, peer = p2p.rank_and_peer(node.op, node.source, node.destination)
        if peer is None:
            return None
        route = p2p.source_and_destination(node.op, rank, peer)
        message = Message(None, *route, tag=node.tag, size=node.size)
        ends.append(MessageEnd(node.op, message, file, record=node.id, step=None))
    # A rank that names itself has recorded its own rank in place of the peer's.
    return None if any(end.message.source == end.message.destination for end in ends) else ends
