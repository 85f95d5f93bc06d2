"""Flight-recorder dumps and watchdog logs as their readers hand them on, launch by launch."""

import zlib
from typing import NamedTuple

import msgspec
import numpy as np

from sketches import holding
from trace_lint import LogContents, LogEvent, Summary
from trace_lint.model.flight import (
    CallArguments,
    CallState,
    Recording,
    Transfer,
    pack_ranks,
)
from trace_lint.toolkit.operations import ROOTED
from trace_lint_rules.common.kinds import FLIGHT, WATCHDOG_LOG
from trace_lint_rules.cross_rank.hangs.dumps import recording
from trace_lint_rules.job_logs import messages
from trace_lint_rules.job_logs.lines import contents

SECOND = 10**9
QUEUED, RUNNING, RETIRED, DONE = (
    CallState.SCHEDULED,
    CallState.STARTED,
    CallState.RETIRED,
    CallState.COMPLETED,
)


class Issued(NamedTuple):
    seq: int
    state: CallState
    group: str
    arguments: CallArguments
    created: int = 0


def call(seq, state=DONE, group="0", op="all_reduce", size=8, created=0):
    return Issued(seq, state, group, CallArguments(op, (size,), (size,)), created)


def send(peer, state=RUNNING, group="0", size=8):
    return Issued(-1, state, group, CallArguments("send", transfers=(Transfer(True, peer, size),)))


def recv(peer, state=RUNNING, group="0", size=8):
    return Issued(-1, state, group, CallArguments("recv", transfers=(Transfer(False, peer, size),)))


def batch(*messages):
    transfers = tuple(each.arguments.transfers[0] for each in messages)
    return messages[0]._replace(arguments=CallArguments("coalesced", transfers=transfers))


def a_dump(rank, *launches, members=None, world=None, backend="nccl", timeout_ms=0, **fields):
    """Its launches are records 100, 101 and so on. ``members`` lists the ranks of groups."""
    names = list(dict.fromkeys(each.group for each in launches))
    rows = [
        (
            *(100 + row, names.index(its.group), its.seq, its.state, its.created, timeout_ms, row),
            zlib.crc32(its.arguments.signature.encode()),
            its.seq >= 0 and its.arguments.op not in ROOTED,
        )
        for row, its in enumerate(launches)
    ]
    recorded = Recording(
        group_names=names,
        packed_groups={name: pack_ranks(ranks) for name, ranks in (members or {}).items()},
        packed_launches=np.array(rows, "<i8").T.tobytes(),
        packed_arguments=msgspec.msgpack.encode([each.arguments for each in launches]),
        with_messages=[its.group for its in launches if its.seq < 0],
        **{"is_whole": True, "has_stacks": True} | fields,
    )
    header = {"rank": rank, "world_size": world, "backend": backend, "schema": "2.10"}
    return Summary(FLIGHT, records=len(rows), digests=holding(recording, recorded), **header)


def timeout(rank, local_rank=None, group="0", seq=5, line=2, arguments=None, **fields):
    """The event of a watchdog's timeout. ``fields`` are further groups of its pattern."""
    values = {"rank": rank, "member": rank if local_rank is None else local_rank, "seq": seq}
    if arguments:
        values["op"] = arguments.op
        values |= zip(("inputs", "outputs"), arguments.inputs + arguments.outputs, strict=False)
    return _event(messages.TIMEOUT, line, **values, group=group, **fields)


def _event(row, line, **values):
    stated = {name: str(value) for name, value in values.items() if value is not None}
    return LogEvent(line=line, kind=row.name, values=stated)


def a_log(*timeouts, highest_rank=0, signals=(), stuck=(), folded=False):
    """``signals`` has each rank's enqueued and completed numbers, and ``stuck`` its line."""
    events = list(timeouts)
    for rank, (enqueued, completed) in dict(signals).items():
        numbers = {"enqueued": enqueued, "completed": completed}
        events.append(_event(messages.DUMP_SIGNAL, 1, rank=rank, **numbers))
    events += [_event(messages.STUCK_WATCHDOG, at, rank=rank) for rank, at in dict(stuck).items()]
    if folded:
        events[0].values["folded"] = "[repeated"
    told = LogContents(events=events, lines=100, ranks=[highest_rank])
    return Summary(WATCHDOG_LOG, records=1, digests=holding(contents, told))
