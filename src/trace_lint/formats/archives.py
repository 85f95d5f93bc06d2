"""Reads archives and compressed files as streams. A member's path is like ``job.zip/rank-0.json``.

Importing this takes a while, so it happens only once such a file is met.
"""

from __future__ import annotations

import bz2
import functools
import gzip
import io
import lzma
import os
import stat
import sys
import tarfile
import threading
import weakref
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any, BinaryIO, NamedTuple, cast

from trace_lint.formats import limits
from trace_lint.formats.packing import ZSTD_MAGICS, CutShort, copy_name

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_WINDOW = zstd.DecompressionParameter.window_log_max
#: `zstd --long` writes windows that the library refuses by default.
_open_zstd = functools.partial(zstd.open, options={_WINDOW: _WINDOW.bounds()[1]})
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,  # zlib-ng's is faster, but drops its last chunk before a cut.
    **dict.fromkeys(ZSTD_MAGICS, _open_zstd),
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh": bz2.open,
}
#: zipfile raises RuntimeError for a member that is encrypted, or packed by an unknown method.
_DAMAGE = (
    EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError, zstd.ZstdError,
    tarfile.TarError, zipfile.BadZipFile,
)  # fmt: skip
_DRAIN_BYTES = 1 << 20
#: Linux follows no more symbolic links than this, and allows none a longer target.
_MAX_LINKS, _MAX_TARGET_BYTES = 40, 4096
_per_thread = threading.local()


Member = tarfile.TarInfo | zipfile.ZipInfo


class ArchiveEntry(NamedTuple):
    """What one name in an archive stands for."""

    #: The regular file with its content. None if there is none, and ``obstacle`` then says why.
    member: Member | None
    obstacle: str | None = None
    #: For a symbolic link: where it leads.
    target: str = ""


class Listing(NamedTuple):
    #: All but the folders, by name, in the order in which they are cheapest to read.
    entries: dict[str, ArchiveEntry]
    #: Why the list may be incomplete.
    damage: str | None


@contextmanager
def _damage_as_os_error() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        kind = CutShort if isinstance(error, EOFError) else OSError
        raise kind(f"the archive is damaged or encrypted ({error})") from error


class _Guarded(io.BufferedIOBase):
    """An inflated stream that keeps to the limits, and whose every failure is an ``OSError``.

    It hands out all that lies before a cut, and raises ``CutShort`` only when asked for more.
    """

    def __init__(self, stream: Any, packed_bytes: Callable[[], int], file: Any = None) -> None:
        self._stream, self._packed_bytes, self._file = stream, packed_bytes, file

    def read(self, size: int | None = -1) -> bytes:
        # tarfile would read a header of any length at once.
        if size is None or not 0 <= size <= limits.MAX_DUMP_BYTES:
            raise limits.too_large()
        parts = []
        try:
            with _damage_as_os_error():
                # The libraries' `read` discards what it has inflated when it meets a cut.
                while size and (part := self._stream.read1(size)):
                    parts.append(part)
                    size -= len(part)
        except CutShort:
            if not parts:
                raise
        limits.check_expansion("the archive", self.tell(), self._packed_bytes())
        return b"".join(parts)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with _damage_as_os_error():
            return int(self._stream.seek(offset, whence))

    def tell(self) -> int:
        return int(self._stream.tell())

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._stream.close()
        if self._file:
            self._file.close()
        super().close()


class _TarMember(io.BufferedIOBase):
    """A member's bytes. tarfile's own reader gives nothing of the chunk in which a cut lies."""

    def __init__(self, archive: Any, member: tarfile.TarInfo) -> None:
        self._archive, self._member, self._position = archive, member, 0

    def read1(self, size: int = -1) -> bytes:
        size = min(size, self._member.size - self._position)
        if not size:
            return b""
        self._archive.seek(self._member.offset_data + self._position)
        data: bytes = self._archive.read(size)
        if not data:
            raise EOFError("it ends early")
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position


def inflate(file: Any, packed_bytes: int = 0) -> BinaryIO:
    """The content of a file that is compressed as a whole, or not at all. It closes the file."""
    if not isinstance(file, io.BufferedReader):
        file = io.BufferedReader(file)
    opening = file.peek(max(map(len, _OPENERS)))
    opener = next((unpack for magic, unpack in _OPENERS.items() if opening.startswith(magic)), None)
    stream = opener(file, "rb") if opener else file
    return cast(BinaryIO, _Guarded(stream, lambda: packed_bytes or file.tell(), file))


def _inflate_tar(path: str) -> BinaryIO:
    return inflate(open(path, "rb"), os.path.getsize(path))


def _is_zip(path: str) -> bool:
    return path.lower().endswith(".zip")


def _zip_entries(path: str) -> Iterator[tuple[str, ArchiveEntry]]:
    seen = set()
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            identity = info.filename, info.file_size, info.CRC
            if stat.S_ISLNK(info.external_attr >> 16):
                with archive.open(info) as link:
                    yield info.filename, _symbolic(os.fsdecode(link.read(_MAX_TARGET_BYTES)))
            elif not info.is_dir() and identity not in seen:
                seen.add(identity)
                yield info.filename, ArchiveEntry(info)


def _symbolic(target: str) -> ArchiveEntry:
    return ArchiveEntry(None, "it is a link to something that the archive does not hold", target)


def _tar_entries(path: str) -> Iterator[tuple[str, ArchiveEntry]]:
    latest: dict[str, ArchiveEntry] = {}
    with _inflate_tar(path) as stream, tarfile.TarFile(fileobj=stream) as archive:
        for info in archive:
            if info.isfile():
                entry = ArchiveEntry(info)
            elif info.issym():
                entry = _symbolic(info.linkname)
            elif info.islnk():
                entry = latest.get(_inside(info.linkname), _symbolic(""))
            else:
                entry = ArchiveEntry(None, "it is a pipe or device, not a regular file")
            name = _inside(info.name)
            # tar stores a file that it is given twice as a hard link to itself.
            is_repeated = latest.get(name) is entry
            latest[name] = entry
            yield "" if info.isdir() or is_repeated else name, entry
        # tarfile takes a cut or broken header for the end, and never reaches the checksum.
        if stream.tell() != archive.offset + tarfile.BLOCKSIZE:
            raise EOFError("it ends early")
        while rest := stream.read(_DRAIN_BYTES):
            if rest.strip(b"\0"):
                raise tarfile.ReadError("a member's header is broken")


def _inside(name: str) -> str:
    """A member's name, less the parts that would lead out of the archive."""
    return "/".join(part for part in PurePosixPath(name).parts if part.strip("./"))


def size_of(entry: ArchiveEntry) -> int:
    if isinstance(entry.member, tarfile.TarInfo):
        return entry.member.size
    return entry.member.file_size if entry.member else 0


def _offset(entry: ArchiveEntry) -> int:
    if isinstance(entry.member, tarfile.TarInfo):
        return entry.member.offset
    return entry.member.header_offset if entry.member else 0


def offset_of(path: str, name: str) -> int:
    return _offset(listing(path).entries.get(name, ArchiveEntry(None)))


def _followed(name: str, entries: dict[str, ArchiveEntry]) -> ArchiveEntry:
    """A symbolic link's entry, with the file that it leads to if that is in the archive."""
    ahead, links = name.split("/")[::-1], 0
    behind: list[str] = []
    while ahead:
        part = ahead.pop()
        if part == ".." and not behind:
            return _symbolic("")
        if part == "..":
            behind.pop()
        elif part not in ("", "."):
            behind.append(part)
            if target := entries.get("/".join(behind), ArchiveEntry(None)).target:
                links += 1
                if links > _MAX_LINKS or target.startswith("/") or len(target) > _MAX_TARGET_BYTES:
                    return _symbolic("")
                behind.pop()
                ahead += target.split("/")[::-1]
    target = "/".join(behind)
    return entries[target]._replace(target=target) if target in entries else _symbolic("")


def _identity(path: str) -> tuple[str, int, int]:
    status = os.stat(path)
    return os.path.abspath(path), status.st_size, status.st_ctime_ns


def listing(path: str) -> Listing:
    """What an archive holds. Raises ``LimitExceeded`` as soon as it declares too much."""
    return _listing(*_identity(path))


@functools.lru_cache(maxsize=64)
def _listing(path: str, packed_bytes: int, changed: int) -> Listing:
    entries: dict[str, ArchiveEntry] = {}
    copies: Counter[str] = Counter()
    total, damage = 0, None
    try:
        with _damage_as_os_error():
            stored = _zip_entries(path) if _is_zip(path) else _tar_entries(path)
            for count, (name, entry) in enumerate(stored):
                total += size_of(entry)
                limits.check_expansion("the archive", total, packed_bytes)
                if count >= limits.MAX_ARCHIVE_MEMBERS:
                    message = f"the archive has more than {limits.MAX_ARCHIVE_MEMBERS:,} members"
                    raise limits.LimitExceeded("members", message)
                free = name = _inside(name)
                while free in entries:
                    copies[name] += 1
                    free = copy_name(name, copies[name] + 1)
                if free:
                    entries[free] = entry
    except OSError as error:
        damage = error.strerror or str(error)
    entries |= {name: _followed(name, entries) for name, entry in entries.items() if entry.target}
    return Listing(dict(sorted(entries.items(), key=lambda item: _offset(item[1]))), damage)


class _OpenArchive:
    """An archive that stays open, since a compressed tar file is only quick to read forwards."""

    def __init__(self, path: str, key: object) -> None:
        self.key = key
        self.archive: zipfile.ZipFile | tarfile.TarFile
        if _is_zip(path):
            self.archive = zipfile.ZipFile(path)
            weakref.finalize(self, self.archive.close)
        else:
            stream = _inflate_tar(path)
            weakref.finalize(self, stream.close)
            self.archive = tarfile.TarFile(fileobj=stream)


def open_member(path: str, name: str) -> BinaryIO:
    member: Any = listing(path).entries.get(name, ArchiveEntry(None)).member
    if member is None:
        raise FileNotFoundError(f"{path} holds no {name}")
    # A forked worker must not share its parent's position in the file.
    key = os.getpid(), _identity(path)
    with _damage_as_os_error():
        held = getattr(_per_thread, "held", None)
        if held is None or held.key != key:
            held = _per_thread.held = _OpenArchive(path, key)
        archive: Any = held.archive
        if _is_zip(path):
            stream = archive.open(member)
        elif member.issparse():
            stream = archive.extractfile(member)
        else:
            stream = _TarMember(archive.fileobj, member)
    packed_bytes = os.path.getsize(path)
    return cast(BinaryIO, _Guarded(stream, lambda: packed_bytes))
