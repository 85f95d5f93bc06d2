"""Finds the files under the paths given. What they are is decided later, by content."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from trace_lint.errors import TraceLintError
from trace_lint.formats.limits import LimitExceeded
from trace_lint.formats.source import STDIN
from trace_lint.model.summary import unpacked_name
from trace_lint.urls import is_url, shown

_NEVER_TRACES = ("node_modules", "__pycache__", "__MACOSX")
#: Where torch writes dumps by default. Of what is hidden, only the files right in it are read.
_DUMPS_FOLDER = ".cache/torch"
_ARCHIVE_ENDINGS = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.zst", ".tar.xz", ".tar.bz2")


class Found(NamedTuple):
    path: str
    named: bool
    size: int = 0
    #: Changes when the content does. Empty if that cannot be told.
    stamp: str = ""
    modified: float = 0.0
    #: Why it cannot be read, if that is known without opening it.
    obstacle: str | None = None
    is_folder: bool = False
    #: How many further processes may share the reading of it.
    helpers: int = 0
    #: For a member of an archive: the archive's path, and the member's place in it.
    archive: str = ""
    position: int = 0
    #: For a URL: the whole of it, with the password or token that ``path`` lacks.
    url: str = ""
    #: For a symbolic link in an archive: the path of the member that it leads to.
    target: str = ""
    #: False for ``NAME.zst`` beside ``NAME``, which zstd keeps. It would be that rank once more.
    unpack: bool = True

    @property
    def is_link(self) -> bool:
        return bool(self.target) or os.path.islink(self.path)

    @property
    def source(self) -> str:
        """What to open."""
        return self.url or self.path


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def content_part(stamp: str) -> list[str]:
    """The size and the modification time. A chmod or a new link changes only the rest."""
    return stamp.split()[:2]


def discover(paths: Sequence[str], excluded: Callable[[str], bool]) -> tuple[list[Found], int]:
    """The files to read, and how many were excluded."""
    found: dict[str, Found] = {}
    left_out = set()
    visited: set[tuple[int, int]] = set()
    real_folder = functools.cache(os.path.realpath)
    for path in paths:
        if not path:
            raise TraceLintError("a path is empty; is a variable unset? `.` is the working folder")
        for file in _remote(path) if is_url(path) else _local(os.path.normpath(path), visited):
            if excluded(file.path):
                left_out.add(file.path)
                continue
            # A file reached twice, by a link or by overlapping paths, is read once.
            identity = file.url or _real_path(file.target or file.path, real_folder)
            earlier = found.setdefault(identity, file)
            if file.named or (earlier.is_link and not file.is_link):
                found[identity] = file
    present = {file.path for file in found.values()}
    files = (
        file._replace(unpack=False) if _is_packed_copy(file, present) else file
        for file in _with_distinct_paths(found.values())
    )
    return sorted(files), len(left_out)


def _real_path(path: str, real_folder: Callable[[str], str]) -> str:
    """``os.path.realpath``, which would look at every folder above each file again."""
    folder, name = os.path.split(path)
    is_plain = name not in ("", os.curdir, os.pardir) and not os.path.islink(path)
    return os.path.join(real_folder(folder), name) if is_plain else os.path.realpath(path)


def _is_packed_copy(file: Found, present: set[str]) -> bool:
    plain = unpacked_name(file.path)
    return not file.named and plain != file.path and plain in present


def _with_distinct_paths(files: Iterable[Found]) -> Iterator[Found]:
    """URLs that differ only in their queries, as ``download?id=N`` do, are numbered."""
    seen: Counter[str] = Counter()
    for file in files:
        seen[file.path] += 1
        number = seen[file.path]
        yield file if number == 1 else file._replace(path=f"{file.path}~{number}")


def _local(path: str, visited: set[tuple[int, int]]) -> Iterator[Found]:
    if path in (STDIN, "/dev/stdin"):
        yield Found(STDIN, named=True)
        return
    if not os.path.lexists(path):
        raise TraceLintError(f"{path}: no such file or folder")
    pending = [(path, True)]
    while pending:
        path, named = pending.pop()
        try:
            status = os.stat(path)
        except OSError as error:
            yield Found(path, named, obstacle=error.strerror)
            continue
        if stat.S_ISREG(status.st_mode):
            file = Found(path, named, status.st_size, stamp_of(status), status.st_mtime)
            is_archive = named and path.lower().endswith(_ARCHIVE_ENDINGS)
            yield from _members(file) if is_archive or _is_zipped_trace(path) else [file]
        elif not stat.S_ISDIR(status.st_mode):
            yield Found(path, named, obstacle="it is a pipe, socket or device, not a regular file")
        elif (status.st_dev, status.st_ino) not in visited:
            visited.add((status.st_dev, status.st_ino))
            try:
                entries = sorted(os.listdir(path), reverse=True)
            except OSError as error:
                yield Found(path, named, obstacle=error.strerror, is_folder=True)
                continue
            if named or "pyvenv.cfg" not in entries:
                pending += [(child, False) for child in _children(path, entries)]


def _children(folder: str, names: list[str]) -> Iterator[str]:
    for name in names:
        path = os.path.normpath(os.path.join(folder, name))
        if not (name.startswith("._") or (_is_tool_folder(name) and os.path.isdir(path))):
            yield path
    with contextlib.suppress(OSError), os.scandir(os.path.join(folder, _DUMPS_FOLDER)) as entries:
        files = (entry for entry in entries if entry.is_file() and not _lies_hidden(entry.name))
        yield from (os.path.normpath(entry.path) for entry in files)


def _is_zipped_trace(path: str) -> bool:
    """``NAME.json.zip``, as a file manager compresses one file, unless that lies beside it."""
    plain = path.removesuffix(".zip")
    return plain != path and plain.endswith((".json", ".et")) and not os.path.lexists(plain)


def _members(archive: Found) -> Iterator[Found]:
    """The files of an archive, as if it were a folder."""
    from trace_lint.formats import archives

    try:
        entries, damage = archives.listing(archive.path)
    except LimitExceeded as error:
        raise TraceLintError(f"{archive.path}: {error}; unpack it if you trust it") from error
    if damage:
        yield archive._replace(obstacle=damage)
    for position, (name, entry) in enumerate(entries.items()):
        if not _lies_hidden(name):
            yield archive._replace(
                path=os.path.join(archive.path, *name.split("/")),
                named=False,
                size=archives.size_of(entry),
                obstacle=entry.obstacle,
                target=entry.target and os.path.join(archive.path, *entry.target.split("/")),
                archive=archive.path,
                position=position,
            )


def _remote(url: str) -> Iterator[Found]:
    if "?" in url and shown(url).endswith("/"):
        raise TraceLintError(f"{shown(url)}: a folder's URL cannot have a query; name each file")
    try:
        import fsspec

        system, inner = fsspec.core.url_to_fs(url)
        system.invalidate_cache()
        listed, single = _remote_listing(system, inner, is_folder=url.endswith("/"))
    except ImportError as error:
        raise TraceLintError(f"{url}: URLs need the `fsspec` or `s3` extra ({error})") from None
    except Exception as error:  # Each back end has errors of its own, which can quote the URL.
        raise TraceLintError(f"{shown(url)}: {type(error).__name__}: {error}") from None
    if not listed:
        raise TraceLintError(f"{shown(url)}: no such file or folder")
    for name, info in listed.items():
        if single or not _lies_hidden(name.removeprefix(inner.rstrip("/")).strip("/")):
            version = info.get("ETag") or info.get("etag") or info.get("generation")
            size = info.get("size") or 0
            whole = url if single else system.unstrip_protocol(name)
            yield Found(
                shown(whole), single, size, f"{size} {version}" if version else "", url=whole
            )


def _remote_listing(system: Any, path: str, is_folder: bool) -> tuple[dict[str, Any], bool]:
    """The files at a path, and whether it is itself the only one."""
    info = system.info(path) if system.isfile(path) else None
    if info and info.get("size") != 0 and not is_folder:
        return {path: info}, True
    # An object store can hold an object `x`, often an empty marker, beside others under `x/`.
    inside = {
        name: entry
        for name, entry in system.find(path.rstrip("/") + "/", detail=True).items()
        if entry.get("type") == "file" and name.rstrip("/") != path.rstrip("/")
    }
    return (inside, False) if inside or not info else ({path: info}, True)


def _lies_hidden(inside: str) -> bool:
    """Whether a file, by its path below what was asked for, is in a tool's folder.

    macOS also leaves a ._ twin beside each file.
    """
    *folders, name = inside.split("/")
    if folders[-2:] == _DUMPS_FOLDER.split("/"):
        folders = folders[:-2]
    return name.startswith("._") or any(map(_is_tool_folder, folders))


def _is_tool_folder(name: str) -> bool:
    return name.startswith(".") or name in _NEVER_TRACES
