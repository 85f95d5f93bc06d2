"""Decides which of the files that are no traces were meant to be, by their names and places."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from trace_lint.config.session import Session
from trace_lint.errors import TraceLintError
from trace_lint.formats import others
from trace_lint.formats.format import one_per_stage
from trace_lint.formats.packing import CONTAINER_KEYS
from trace_lint.formats.source import STDIN
from trace_lint.model.faults import Fault
from trace_lint.model.logs import LOG_KIND
from trace_lint.model.summary import PACKED_ENDINGS, Summary
from trace_lint.runs import filenames, logs
from trace_lint.runs.discover import Found
from trace_lint.text import listing, plural


def admit(files: list[Summary], found: Sequence[Found], session: Session) -> None:
    per_rank = {name for name, known in session.registry.formats.items() if known.per_rank}
    sets = {_set_of(file): file.stage for file in files if file.kind in per_rank}
    folders = {file.folder for file in files if file.stage}
    has_log_text = any(file.size for file in files if file.kind == LOG_KIND)
    has_more_than_documents = any(f.is_trace and not _is_document(f) for f in files)
    for file, origin in zip(files, found, strict=True):
        # pre-commit names every changed file, which says nothing about what it is.
        asked = file.named and not session.files_only
        if file.path == STDIN and file.is_trace and file.kind != LOG_KIND:
            raise TraceLintError("only a log can come on standard input; name the trace's file")
        if file.kind == LOG_KIND and not (has_log_text or logs.is_in_tree(file)):
            others.EMPTY.note_in(file)
        if file.kind == LOG_KIND and not (asked or logs.shows_a_job(file)):
            file.pass_over("text that shows nothing of a job")
            file.faults = []
        if _is_document(file) and has_more_than_documents and not asked:
            file.pass_over("a document that quotes a log")
            file.faults = []
        is_known = file.is_trace or file.is_side_file or file.is_unread_trace
        is_packed_copy = file.is_archive and not origin.unpack
        if not (is_known or is_packed_copy or origin.is_folder):
            in_set = _set_of(file) in sets
            by_name = session.reader.named_as_trace(file.name)
            if file.name.startswith("._") and not asked:
                _pass_over(file)  # macOS stores a file's attributes in `._NAME`.
            elif file.kind == "unknown":
                unopened = file.named and any(fault.key == "access" for fault in file.faults)
                by_place = in_set or (file.folder in folders and _is_destroyed(file))
                if not (asked or unopened or by_name or by_place):
                    _pass_over(file)
            elif file.kind == "unparsable" and (asked or in_set or by_name):
                why = "the file is not valid JSON, and too little of it parses to tell what it is"
                _fail(file, Fault("syntax", "unrecognised", why, 1, []))
            elif in_set and not sets[_set_of(file)] and file.content_key == others.EMPTY.key:
                _fail(file, Fault("unreadable", "empty", "the file is empty", 1, []))
            elif in_set or (by_name and not asked and _cannot_be_other_json(file)):
                why = f"the file is {file.description}, but is named like a trace"
                _fail(file, Fault("unreadable", "content", why, 1, []))
        file.named = asked


def _is_document(file: Summary) -> bool:
    """A README can quote an error. It is read as a log only if it is named, or all there is."""
    return file.kind == LOG_KIND and file.name.lower().endswith((".md", ".markdown"))


def _set_of(file: Summary) -> Hashable:
    return filenames.folder_pattern(file), filenames.pattern(file)


def _is_destroyed(file: Summary) -> bool:
    """Binary data under a JSON name. Beside traces, that is taken for a destroyed one."""
    keys = {fault.key for fault in file.faults}
    does_not_unpack = "access" in keys and file.name.endswith(PACKED_ENDINGS)
    return ".json" in file.name and (does_not_unpack or bool(keys & {"binary", *CONTAINER_KEYS}))


def _cannot_be_other_json(file: Summary) -> bool:
    """Other programs call their JSON trace.json too, but none calls it .et or .pt.trace.json."""
    return file.kind == "unrelated" and (".json" not in file.name or ".pt.trace." in file.name)


def _fail(file: Summary, fault: Fault) -> None:
    file.kind = "unknown"
    file.faults.append(fault)


def _pass_over(file: Summary) -> None:
    file.pass_over(file.description or (file.faults[0].message if file.faults else "not a trace"))
    file.faults = []


def require_input(files: list[Summary], paths: Sequence[str], session: Session) -> None:
    """Refuse to pass when there is nothing to check."""
    has_input = any(f.is_trace or f.is_unread_trace or f.faults or f.named for f in files)
    if session.files_only or has_input:
        return
    foreign = [file for file in files if file.kind == "foreign"]
    told = [f"{file.name} is {file.description}" for file in foreign]
    detail = listing(told, limit=2) if told else f"looked at {plural(len(files), 'file')}"
    fix = next((f"; {file.content_hint}" for file in foreign if file.content_hint), "")
    formats = one_per_stage(list(session.registry.formats.values()))
    *titles, last = (known.title for known in formats if known.per_rank)
    raise TraceLintError(
        f"no {', '.join(titles)} or {last} trace in {listing(paths, limit=3)}, and no job's log"
        f" ({detail}){fix}"
    )
