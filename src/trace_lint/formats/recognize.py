"""Tells from a file's first bytes which reader it needs."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

import msgspec

from trace_lint.formats.source import Source

Reader = Literal["kineto", "host", "chakra", "chakra-json", "none"]
HEAD_BYTES = 4 << 20

TRACE_NAME = re.compile(r"\.(json|et)(\.gz)?(\.tmp)?$|\.tmp$|\.gz$", re.I)
_STRONG_NAME = re.compile(r"\.(json|et)(\.gz)?(\.tmp)?$", re.I)
_CHAKRA_NAME = re.compile(r"\.et(\.gz)?(\.tmp)?$", re.I)
_KINETO = re.compile(rb'"(?:traceEvents|deviceProperties|distributedInfo|baseTimeNanoseconds)"\s*:')
_TORCH_EVENT = re.compile(
    rb'"cat"\s*:\s*"(?:cpu_op|cuda_runtime|user_annotation|Operator|Runtime)"'
)
_HOST = re.compile(
    rb'\[pytorch\|profiler\|execution_|"ctrl_deps"\s*:\s*\d|"rf_id"\s*:\s*\d'
    rb'|"schema"\s*:\s*"\d[\d.]*(?:-chakra|"\s*,\s*"pid")'
)
_DUMP_NODE = re.compile(rb'"type"\s*:\s*"[A-Z_]+_NODE"')
_DUMP_HEADER = re.compile(rb'\{\s*"attr"\s*:\s*\[\s*\{\s*"name"\s*:\s*"schema"')
_TRACE_KEYS = (b'"schemaVersion"', b'"traceEvents"', b'"schema"', b'"distributedInfo"', b'"attr"')
_CUT_HEADER = re.compile(rb'\{\s*(?:"[^"]*"?)?')
_ARCHIVES = {
    b"PK\x03\x04": "a zip archive",
    b"\xfd7zXZ\x00": "an xz archive",
    b"BZh": "a bzip2 archive",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
    b"7z\xbc\xaf": "a 7z archive",
    b"\x1f\x8b": "an archive that was gzipped twice",
}
_ARCHIVE_NAME = re.compile(r"\.(zip|xz|txz|bz2|zst|7z|gz|json|et)$", re.I)
_OTHER_PROFILERS = {
    (".nsys-rep", ".qdrep"): "an Nsight Systems report",
    (".ncu-rep",): "an Nsight Compute report",
    (".pftrace", ".perfetto-trace"): "a Perfetto protobuf trace",
    (".xplane.pb",): "a TensorFlow or JAX profile",
    (".rpd",): "a ROCm rpd profile",
}


class Verdict(NamedTuple):
    reader: Reader
    #: For a file that no reader takes: its kind in the summary, and what it is.
    kind: str = ""
    description: str = ""
    groups: dict[str, list[int]] | None = None


def recognize(source: Source, name: str) -> Verdict:
    head = source.peek(512)
    if not head.strip(b" \t\r\n\0") and len(source.peek(len(head) + 1)) == len(head):
        if not _STRONG_NAME.search(name):
            return Verdict("none", "unrelated", "an empty file")
        if not source.faults:
            what = "holds only blanks or NUL bytes" if head else "is empty"
            source.faults.add("unreadable", "empty", f"the file {what}")
        return Verdict("none", "unknown")
    if head.startswith(b"version https://git-lfs") and TRACE_NAME.search(name):
        source.faults.add("unreadable", "lfs", "the file is a Git LFS pointer, not the trace")
        return Verdict("none", "unknown")
    if head[257:262] == b"ustar":
        return Verdict("none", "foreign", "a tar archive")
    for magic, what in _ARCHIVES.items():
        if head.startswith(magic) and _ARCHIVE_NAME.search(name):
            return Verdict("none", "foreign", what)
    for endings, what in _OTHER_PROFILERS.items():
        if name.endswith(endings):
            return Verdict("none", "foreign", what)
    if _is_chakra(head):
        return Verdict("chakra")
    if re.match(rb'\s*(\{\s*("|\}|,|$)|\[\s*(\{|\]|$)|$)', head):
        return _recognize_json(source, name)
    if _CHAKRA_NAME.search(name):
        return Verdict("chakra")
    if _STRONG_NAME.search(name) and (_KINETO.search(head) or _TORCH_EVENT.search(head)):
        return Verdict("kineto")
    if _STRONG_NAME.search(name) and _HOST.search(head):
        return Verdict("host")
    return Verdict("none", "unrelated", "not JSON or Chakra protobuf")


def _recognize_json(source: Source, name: str) -> Verdict:
    head = source.peek(0)
    if not (_KINETO.search(head, 0, 4096) or _HOST.search(head, 0, 4096)):
        head = source.peek(HEAD_BYTES)
    text = head.lstrip()
    if text.startswith(b"["):
        if _TORCH_EVENT.search(text) and not re.search(rb'"ts"\s*:\s*"', text):
            return Verdict("kineto")
        if re.search(rb'"ph"\s*:', text):
            return Verdict("none", "foreign", "a Chrome trace from another profiler")
        return Verdict("none", "unrelated", "JSON that is not a trace")
    if _DUMP_HEADER.match(text) or (_DUMP_NODE.search(text) and re.search(rb"\}\s*\{", text)):
        return Verdict("chakra-json")
    kineto = _KINETO.search(text)
    host = _HOST.search(text, 0, kineto.start() if kineto else len(text))
    if kineto or host:
        return Verdict("host" if host else "kineto")
    if len(head) < HEAD_BYTES:
        return _small_json(text, name)
    return Verdict("none", "unrelated", "JSON that is not a trace")


def _small_json(text: bytes, name: str) -> Verdict:
    try:
        groups = msgspec.json.decode(text, type=dict[str, list[int]])
        if groups and all(key.isdecimal() and len(key) < 10 for key in groups):
            return Verdict("none", "comm-groups", "an ASTRA-sim communicator-group file", groups)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        pass
    start = _CUT_HEADER.match(text)
    key = start[0][1:].lstrip() if start else b"?"
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        # Too little is left to go by, unless it opens as a trace does.
        opens_as_trace = any(known.startswith(key) for known in _TRACE_KEYS)
        if opens_as_trace and _STRONG_NAME.search(name):
            return Verdict("host" if key == b'"schema"' else "kineto")
        return Verdict("none", "unparsable", "JSON that does not parse")
    return Verdict("none", "unrelated", "JSON that is not a trace")


def _is_chakra(head: bytes) -> bool:
    """A length, then metadata with a version number or the converter's schema attribute."""
    return bool(
        re.match(rb"[\x80-\xff]?[\x00-\x7f]\x12.\x0a\x06schema", head, re.DOTALL)
        or re.match(rb"[\x80-\xff]?[\x00-\x7f]\x0a[\x03-\x14]\d+\.\d+", head, re.DOTALL)
    )
