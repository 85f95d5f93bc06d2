"""The marks of flight-recorder dumps."""

from __future__ import annotations

import re

from trace_lint.formats.head import Head

PICKLE_MAGIC = b"\x80"
#: torch's default names, and the prefixes that trainers are known to set.
DUMP_NAME = r"(trace_rank_\w*\d|^_dump_\d+|^rank_\d+)(\.pkl|\.pickle)?$"
#: Those of them that no checkpoint has, so that anything else under one is a damaged dump.
SURE_DUMP_NAME = r"trace_rank_\w*\d$"
#: The rank is the number straight after ``rank``. Without one, it is the last number that is not a
#: time, nor that of a copy, as in ``NAME (1)``.
RANK_IN_NAME = (
    r"(?:(?<!local_)rank[-_]?|(?<!\d)(?!.*(?<!local_)rank[-_]?\d)"
    r"(?=\d+(?:\D|\d{7,}(?!\d)|(?<=[ (])\d{1,6}(?!\d))*$))(\d{1,6})(?!\d)"
)

_TORCH_DUMP_NAME = re.compile(r"(nccl|comm_lib)_trace_rank_\d+$")
_MEMBERS = rb"(?:version|entries|pg_config|pg_status|nccl_comm_state|(?:nccl|comm_lib)_version)"
#: The protocol, perhaps a frame, a dictionary, and a first key that a dump has.
_PICKLE_OPENING = re.compile(
    rb"\x80[\x02-\x05](?:\x95.{8})?\}(?:q.|\x94)?\(?(?:X.\0\0\0|\x8c.)" + _MEMBERS, re.DOTALL
)
_PICKLE_MARK = re.compile(rb"\x09(?:\0\0\0)?pg_config|\x0e(?:\0\0\0)?profiling_name")
#: A dump that is cut any later shows its mark.
_STUB_BYTES = 48
_JSON_OPENING = re.compile(rb'\s*\{\s*"' + _MEMBERS + b'"')
_JSON_MARK = re.compile(
    rb'"pg_config"\s*:\s*\{|"(?:profiling_name|collective_seq_id|comm_lib_version)"\s*:'
)
_STACKS_OPENING = re.compile(rb"\s*(=== Rank \d+: |PARTIAL DATA: )")
_STACKS_MARK = b"/handler/dump_traceback"


def is_stacks(head: Head) -> bool:
    return bool(_STACKS_OPENING.match(head.opening)) and _STACKS_MARK in head.text


def is_dump(head: Head) -> bool:
    if _PICKLE_OPENING.match(head.opening):
        return _PICKLE_MARK.search(head.text) is not None
    return bool(_JSON_OPENING.match(head.opening) and _JSON_MARK.search(head.text))


def resembles_dump(head: Head) -> bool:
    """Whether it is named like a dump. Checkpoints are ``rank_0`` too, so that needs a pickle."""
    if _TORCH_DUMP_NAME.search(head.name):
        return True
    is_stub = len(head.opening) < _STUB_BYTES and _PICKLE_OPENING.match(head.opening)
    return bool(is_stub and re.search(DUMP_NAME, head.name))
