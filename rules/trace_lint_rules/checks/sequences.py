"""Rules that compare the collectives of different ranks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from trace_lint import Problem, Run, Severity, Skip, Summary, rule
from trace_lint.model.names import P2P
from trace_lint.text import name_ranks, plural
from trace_lint_rules import hints
from trace_lint_rules.checks.matching import (
    Member,
    common_steps,
    first_difference,
    members_by_group,
    witnesses,
)

_UPSTREAM = (
    "aborted-run",
    "duplicate-rank",
    "dropped-collective",
    "invalid-comm-node",
    "empty-trace",
)


def _witnesses(run: Run) -> list[Summary]:
    if len(run.ranks) < 2:
        raise Skip("fewer than two ranks")
    if not (files := witnesses(run)):
        has_calls = any(file.calls or file.comm_nodes for file in run.files)
        raise Skip("no two whole files record process groups" if has_calls else "no collectives")
    return files


@rule(
    group="ranks",
    severity=Severity.ERROR,
    hint=(
        "check that these files come from one job; if so, look for a branch that depends on the"
        " rank or its data, and rerun with `TORCH_DISTRIBUTED_DEBUG=DETAIL` to stop at the first"
        " mismatch"
    ),
)
def collective_mismatch(run: Run) -> Iterator[Problem | Skip]:
    """Members of one process group differ in the count, order, type or size of their collectives.

    ## Why it matters
    A job like this hangs or corrupts data, and so does its replay. ASTRA-sim stalls.

    ## When it is harmless
    Never within one group and one window. Other groups, uneven all-to-all, the sizes of gather
    and scatter, and windows that open at different points are not reported.

    ## Fix
    Start from the first difference. `TORCH_DISTRIBUTED_DEBUG=DETAIL` makes torch compare each
    collective across ranks as it runs.
    """
    compared = False
    for group, members in members_by_group(run, _witnesses(run)):
        if members is None:
            yield Skip("the ranks share no step")
            continue
        compared = True
        alike: dict[object, list[Member]] = defaultdict(list)
        for member in members:
            alike[member.items].append(member)
        usual, *others = sorted(alike.values(), key=len, reverse=True)
        parted = [
            (at, odd) for odd in others if (at := first_difference(usual[0], odd[0])) is not None
        ]
        if parted:
            at, odd = min(parted, key=lambda pair: pair[0])
            yield _mismatch(group, at, usual, odd, sum(len(odd) for _, odd in parted))
    if not compared:
        raise Skip("no group has two members with a file and a step in common")


def _mismatch(group: str, at: int, usual: list[Member], odd: list[Member], count: int) -> Problem:
    def says(members: list[Member]) -> str:
        items = members[0].items
        ranks = name_ranks(member.file.rank for member in members)
        return f"{items[at] if at < len(items) else 'nothing more'} on {ranks}"

    shown, other = (odd[0], usual[0]) if at < len(odd[0].items) else (usual[0], odd[0])
    a, b = len(usual[0].items), len(odd[0].items)
    totals = f" ({a:,} against {b:,} in all)" if a != b else ""
    graph = shown.file.kind.startswith("chakra")
    return Problem(
        f"members of group {group} part at collective {at + 1:,}: {says(usual)}, but"
        f" {says(odd)}{totals}",
        shown.file,
        shown.records[at],
        key="count" if a != b else "content",
        count=count,
        related=[other.file],
        caused_by=_UPSTREAM if graph else _UPSTREAM[:2],
        hint=(
            "convert or generate every rank's graph from the same job and window" if graph else None
        ),
    )


#: Group, source, destination, tag and size.
_Message = tuple[str | None, int, int, int | None, int | None]


def _messages(run: Run, file: Summary) -> Iterator[tuple[str, _Message, int | None, str]]:
    """Each send and receive whose peer is known, with its step and record."""
    me = file.rank or 0
    for call in file.calls:
        group = run.groups.get(call.group or "")
        if call.op in P2P and group and call.peer is not None and call.peer < group.size:
            peer = group.members[call.peer]
            ends = (me, peer) if call.op == "send" else (peer, me)
            record = f"{'event' if file.kind == 'kineto' else 'node'} {call.record}"
            yield call.op, (call.group, *ends, None, call.in_elements), call.step, record
    for node in file.comm_nodes:
        other = node.destination if node.op == "send" else node.source
        if node.op in P2P and other is not None:
            ends = (me, other) if node.op == "send" else (other, me)
            yield node.op, (None, *ends, node.tag, node.size), None, f"node {node.id}"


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
    # A host ET states each peer; a Kineto trace may only have it in an annotation's name.
    processes = [run.ranks[file.rank or 0] for file in _witnesses(run)]
    hosts = [p.host for p in processes if p.host and p.host.steps and not p.host.lost_records]
    files = {
        file.rank: file for file in (hosts if len(hosts) == len(processes) else _witnesses(run))
    }
    for rank, file in list(files.items()):
        known = [message for _, message, _, _ in _messages(run, file) if message[1] != message[2]]
        if len(known) < sum(
            op in P2P for op in [c.op for c in file.calls] + [n.op for n in file.comm_nodes]
        ):
            del files[rank]
            yield Skip("some sends or receives have no recorded peer")
    balance: Counter[_Message] = Counter()
    example: dict[tuple[str, _Message], tuple[Summary, str]] = {}
    windows: dict[tuple[int, int], set[int] | None] = {}
    for file in files.values():
        for op, message, step, record in _messages(run, file):
            ends = message[1:3]
            if ends[0] not in files or ends[1] not in files:
                continue
            if ends not in windows:
                windows[ends] = common_steps([files[ends[0]], files[ends[1]]])
            if file.kind.startswith("chakra") or step in (windows[ends] or ()):
                balance[message] += 1 if op == "send" else -1
                example[op, message] = file, record
    if not example:
        raise Skip("no send or receive has a known peer with a file and a step in common")
    for message, surplus in balance.items():
        if surplus:
            _, source, destination, tag, size = message
            op, lacks = ("send", "receive") if surplus > 0 else ("recv", "send")
            file, record = example[op, message]
            unit = "bytes" if file.kind.startswith("chakra") else "elements"
            detail = (f" of {size:,} {unit}" if size else "") + (
                f" with tag {tag}" if tag is not None else ""
            )
            yield Problem(
                f"no {lacks} matches {plural(abs(surplus), op)}{detail} from rank {source} to rank"
                f" {destination}",
                file,
                record,
                key=op,
                count=abs(surplus),
                related=[files[destination if surplus > 0 else source]],
                caused_by=_UPSTREAM,
                hint=(
                    "give both nodes the same comm_src, comm_dst, comm_tag and comm_size"
                    if unit == "bytes"
                    else None
                ),
            )
