"""Says what a file is when no format recognises it."""

from __future__ import annotations

import re

from trace_lint.formats.head import Head

NOT_A_TRACE = "JSON that is not a trace"
OTHER_CHROME_TRACE = "a Chrome trace from another profiler"
LEGACY_LIST = "a trace in torch's legacy list format, written without Kineto"

_TAR_MAGIC, _TAR_MAGIC_AT = b"ustar", 257
_ARCHIVES = {
    b"PK\x03\x04": "a zip archive",
    b"\xfd7zXZ\x00": "an xz archive",
    b"BZh": "a bzip2 archive",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
    b"7z\xbc\xaf": "a 7z archive",
    b"\x1f\x8b": "an archive that was gzipped twice",
}
#: Checkpoints and wheels are archives too, and are nobody's idea of a trace.
_ARCHIVE_NAME = re.compile(r"\.(zip|xz|txz|bz2|zst|7z|gz|json|et)$", re.I)
_OTHER_PROFILERS = {
    (".nsys-rep", ".qdrep"): "an Nsight Systems report",
    (".ncu-rep",): "an Nsight Compute report",
    (".pftrace", ".perfetto-trace"): "a Perfetto protobuf trace",
    (".xplane.pb",): "a TensorFlow or JAX profile",
    (".rpd",): "a ROCm rpd profile",
}
_EVENT_PHASE = re.compile(rb'"ph"\s*:')
#: torch's own exporter, which runs when Kineto does not, puts every operator in this process.
_LEGACY_PROCESS = re.compile(rb'"pid"\s*:\s*"CPU functions"')


def archive(head: Head) -> str | None:
    """What the file is, if it is an archive."""
    if head.opening.startswith(_TAR_MAGIC, _TAR_MAGIC_AT):
        return "a tar archive"
    for magic, what in _ARCHIVES.items():
        if head.opening.startswith(magic) and _ARCHIVE_NAME.search(head.name):
            return what
    return None


def archive_or_profile(head: Head) -> str | None:
    """What the file is, if it is an archive or another profiler's own format."""
    profiles = (what for ends, what in _OTHER_PROFILERS.items() if head.name.endswith(ends))
    return archive(head) or next(profiles, None)


def describe(head: Head) -> tuple[str, str]:
    """The kind and the description of any other file."""
    if not head.opens_as_json:
        return "unrelated", "not JSON or Chakra protobuf"
    if head.text.startswith(b"[") and _LEGACY_PROCESS.search(head.text):
        return "foreign", LEGACY_LIST
    if head.text.startswith(b"[") and _EVENT_PHASE.search(head.text):
        return "foreign", OTHER_CHROME_TRACE
    if head.is_broken_json:
        return "unparsable", "JSON that does not parse"
    return "unrelated", NOT_A_TRACE
