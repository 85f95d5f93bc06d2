"""ASTRA-sim's communicator-group file: the ranks of each group, by the group's number."""

from __future__ import annotations

import msgspec

from trace_lint import Head, Run, SideFile, Summary
from trace_lint.model.summary import Group

#: ASTRA-sim keeps group numbers and ranks in 32-bit integers.
_MAX_DIGITS = 9
_RANK_LIMIT = 2**31


def _read(head: Head, file: Summary) -> bool:
    if not (head.opens_as_json and head.is_whole):
        return False
    try:
        groups = msgspec.json.decode(head.text, type=dict[str, list[int]])
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return False
    if not groups or not all(name.isdecimal() and len(name) <= _MAX_DIGITS for name in groups):
        return False
    file.description = "an ASTRA-sim communicator-group file"
    file.groups = [
        Group(name, len(ranks), [rank for rank in ranks if 0 <= rank < _RANK_LIMIT])
        for name, ranks in groups.items()
    ]
    return True


def _attach(run: Run, named: Summary | None) -> None:
    graphs = run.stage("chakra")
    beside = run.folders[graphs[0].folder] if graphs else []
    run.comm_groups = named or next((f for f in beside if f.kind == COMM_GROUPS.name), None)


COMM_GROUPS = SideFile(
    name="comm-groups",
    noun="communicator-group file",
    example='{"1": [0, 1]}',
    read=_read,
    attach=_attach,
)
