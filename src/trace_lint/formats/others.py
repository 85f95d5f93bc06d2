"""Says what a file is when no format recognises it."""

from __future__ import annotations

import re

from trace_lint.formats.head import Head
from trace_lint.text import shorten

NOT_A_TRACE = "JSON that is not a trace"
OTHER_CHROME_TRACE = "a Chrome trace from another profiler"
LEGACY_LIST = "a trace in torch's legacy list format, written without Kineto"
LEGACY_LIST_FIX = (
    "record with `torch.profiler.profile`, or pass `use_kineto=True` to "
    "`torch.autograd.profiler.profile`"
)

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
LFS_POINTER = b"version https://git-lfs"
_JSON_LINES = re.compile(rb"\{.*\}\r?\n\{")
#: A comment, or a list or string that no format takes for the start of a trace.
_JSON_LIKE = re.compile(rb'\s*(//|/\*|\[\s*["\[\d-])')
_JSON_ERROR = re.compile(rb'\{\s*"(?:errors?|error_code|message|detail)"\s*:', re.I)
_MARKUP = re.compile(rb"\s*<(?:\?xml|!doctype|html|error)", re.I)
_HEADLINE = re.compile(rb"<(?:code|title)>([^<]+)<", re.I)
#: Bytes that no text holds, not even a terminal's with its colours.
_NOT_TEXT = re.compile(rb"[\0-\x06\x0e-\x1a]")
#: Enough of a file to tell what sort of content it has.
_SAMPLE_BYTES = 4096


def is_json_like(head: Head) -> bool:
    return _JSON_LIKE.match(head.opening) is not None


def is_binary(head: Head) -> bool:
    return _NOT_TEXT.search(head.opening, 0, _SAMPLE_BYTES) is not None


def content(head: Head) -> str:
    """What a file holds that is not JSON."""
    if not head.opening.strip(b"\0"):
        return "NUL bytes"
    if is_binary(head):
        return "binary data"
    return "an XML or HTML page" if _MARKUP.match(head.opening) else "text"


def wreckage(head: Head) -> str | None:
    """What a file holds, if that is what a failed write or download leaves in place of JSON."""
    sample = head.opening[:_SAMPLE_BYTES].strip()
    if _JSON_ERROR.match(sample):
        return f"an error message ({_quoted(sample)})"
    if head.opens_as_json or is_json_like(head):
        return None
    if is_binary(head):
        lost_start = head.name.endswith(".gz") and head.opening.strip(b"\0")
        return "binary data without gzip's header" if lost_start else content(head)
    headline = _HEADLINE.search(sample)
    return f"{content(head)} ({_quoted(headline[1] if headline else sample)})"


def _quoted(text: bytes) -> str:
    return shorten(" ".join(text.decode(errors="replace").split()), 60)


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
        return "unrelated", "JSON with comments" if is_json_like(head) else content(head)
    if head.text.startswith(b"[") and _LEGACY_PROCESS.search(head.text):
        return "foreign", LEGACY_LIST
    if head.text.startswith(b"[") and _EVENT_PHASE.search(head.text):
        return "foreign", OTHER_CHROME_TRACE
    if head.is_broken_json and _JSON_LINES.match(head.text):
        return "unrelated", "JSON Lines"
    if head.is_broken_json:
        return "unparsable", "JSON that does not parse"
    return "unrelated", NOT_A_TRACE
