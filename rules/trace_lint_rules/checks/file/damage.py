"""Rules about a file as a file: whether it can be read at all."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import RECORDS_DROPPED, Problem, Severity, Summary, rule
from trace_lint.model.faults import FaultKind, Place
from trace_lint_rules import hints
from trace_lint_rules.common.kinds import WATCHDOG_LOG
from trace_lint_rules.common.repairable import REMNANT, can_rewrite, proper_name

_REPAIR_EFFECTS = {
    "garbage": "drops the damaged part",
    "trailing": "gives each recording in it a file, and drops the rest",
}
_UNREADABLE_HINTS = {
    "empty": (
        "the process died, or the disk was full, before it was written: see that rank's "
        "log and record again, or move the file away"
    ),
    "binary": (
        "it was overwritten, or its blocks never reached the disk: copy it again from where it was"
        " recorded, or record again"
    ),
    "content": (
        "a download or a script put something else in its place: fetch it again (`curl --fail`"
        " keeps an error page out) or, if it is not meant to be a trace, list it in `exclude`"
    ),
    "pickled-code": (
        "torch's dumps hold only plain data: find what wrote this file, and do not open it with "
        "`pickle.load` or `torchfrtrace`, which would run that code"
    ),
    "lfs": "run `git lfs pull`; in GitHub Actions, give actions/checkout `lfs: true`",
    "access": (
        "copy a damaged archive again; make anything else a regular file that you may read"
        " (`ls -lL`)"
    ),
    "not-chakra": "make it again with `chakra_converter PyTorch`",
}
_NO_STACKS = "record with `with_stack=False`, and keep imports and compilation out of the window"
_PLAIN_LABELS = "keep quotes and backslashes out of `record_function` names"
#: Only Kineto traces get this hint, because torch's Python exporter writes no host ET.
_PYTHON_EXPORTER = ", or, in torch 2.13, call `export_chrome_trace(path, use_python_export=True)`"
_ONE_WRITER = "if several ranks wrote to this path, put the rank in the file name"
_SYNTAX_PREVENTION = {
    "utf-8": _NO_STACKS,
    "control": _NO_STACKS,
    "escape": _PLAIN_LABELS,
    "quote": _PLAIN_LABELS,
    "garbage": _ONE_WRITER,
    "trailing": _ONE_WRITER,
}
#: The keys of ``unsupported-format`` in baselines of 0.1.0, and today's.
_SENTENCES_AS_KEYS = {
    "JSON that is not a trace": "other-json",
    "JSON with comments": "jsonc",
    "JSON Lines": "json-lines",
    "a Chrome trace from another profiler": "chrome-trace",
    "a trace in torch's legacy list format, written without Kineto": "legacy-list",
    "a tar archive": "tar",
    "a zip archive": "zip",
    "an xz archive": "xz",
    "a bzip2 archive": "bzip2",
    "a zstd archive": "zstd",
    "a 7z archive": "7z",
    "an archive that was gzipped twice": "gzip",
    "an Nsight Systems report": "nsight-systems",
    "an Nsight Compute report": "nsight-compute",
    "a Perfetto protobuf trace": "perfetto",
    "a TensorFlow or JAX profile": "xplane",
    "a ROCm rpd profile": "rpd",
    "an empty file": "empty",
    "NUL bytes": "nul",
    "binary data": "binary",
    "an XML or HTML page": "markup",
    "text without a watchdog's timeout": "no-timeout",
    "an ASTRA-sim communicator-group file": "comm-groups",
}


def _faults(file: Summary, kind: FaultKind) -> Iterator[Problem]:
    """A problem for each place at which the reader met this kind of damage."""
    for fault in file.faults:
        if fault.kind != kind:
            continue
        places = fault.places or [Place()]
        # The reader keeps only a few places, so the first problem also counts those not kept.
        counts = [fault.count - len(places) + 1] + [1] * (len(places) - 1)
        for (record, line, offset), count in zip(places, counts, strict=True):
            yield Problem(
                fault.message, record=record, line=line, offset=offset, key=fault.key, count=count
            )


@rule(
    group="file",
    severity=Severity.ERROR,
    hint="copy the file again from where it was recorded",
    keys=(
        "access",
        "binary",
        "content",
        "empty",
        "gzip",
        "lfs",
        "not-chakra",
        "pickle",
        "pickled-code",
        "protobuf",
    ),
)
def unreadable_file(file: Summary) -> Iterator[Problem]:
    """A file that should be a trace is empty, damaged, something else, or closed to you.

    ## Why it matters
    Its rank is missing from every analysis, and HTA crashes on the whole folder. It should be a
    trace if it is named as traces are, or as those beside it are.

    ## When it is harmless
    The file is a leftover that no tool will be given. Delete it, or list it in `exclude`.

    ## Fix
    Fetch or copy it again. An empty file means that the process died before it wrote.
    """
    for problem in _faults(file, "unreadable"):
        problem.hint = _UNREADABLE_HINTS.get(problem.key)
        if problem.key == "gzip" and file.records:
            problem.message += f"; {file.records:,} records were read, and may be altered"
        yield problem


@rule(
    group="file",
    severity=Severity.ERROR,
    hint=(
        "the writer was killed, the disk was full or the copy is incomplete: copy or record it"
        " again"
    ),
    keys=("archive", "dump", "gzip", "json", "moving", "protobuf", "repaired"),
)
def truncated_file(file: Summary) -> Iterator[Problem]:
    """A file ends early. The whole records before that are still checked.

    ## Why it matters
    Every tool refuses the whole file, and what was not written is lost.

    ## When it is harmless
    The file is still being written. An unclosed host ET often lacks only its last few nodes.

    ## Fix
    Close a host ET by passing the observer to the profiler, or with `unregister_callback()`.
    `trace-lint repair` keeps every whole record and closes the file.
    """
    for problem in _faults(file, "truncated"):
        problem.repairable = can_rewrite(file)
        problem.caused_by = ("aborted-run",)
        problem.cause, problem.hint = _why_cut(file, problem.key)
        if problem.repairable:
            problem.hint += f". To keep what is there: {hints.REPAIR}"
            problem.fix = ("repair",)
        yield problem
    if file.was_repaired("truncated-file") and not file.fault("truncated"):
        yield Problem(
            "this repaired file was cut short, so what it lacks proves nothing",
            key="repaired",
            severity=Severity.NOTE,
            hint="record again if you need the rest",
        )


def _why_cut(file: Summary, key: str) -> tuple[str | None, str]:
    """The cause, if it can be told, and the hint."""
    if key == "moving":
        return None, "wait until the writer has finished, then check again"
    if file.kind == "host" and key != "archive":
        return (
            "the process exited or was killed before the observer closed the file",
            f"{hints.DRIVE_OBSERVER}, or call `observer.unregister_callback()`; `stop()` does "
            "not close the file",
        )
    return None, truncated_file.hint


@rule(
    group="file",
    severity=Severity.ERROR,
    hint="export the trace again",
    keys=(
        "comma",
        "constant",
        "control",
        "escape",
        "garbage",
        "quote",
        "remnant",
        "repaired",
        "surrogate",
        "token",
        "trailing",
        "unrecognised",
        "utf-8",
    ),
)
def invalid_json(file: Summary) -> Iterator[Problem]:
    """A file has a byte, escape, quote, token or comma that JSON does not allow.

    ## Why it matters
    One bad name makes every reader refuse the whole file.

    ## When it is harmless
    Python's parser, which HTA and Chakra use, accepts `NaN` and `Infinity`; others do not.

    ## Fix
    `trace-lint repair` escapes or replaces the fault and keeps the record. To avoid it, record
    with `with_stack=False`, and keep quotes and backslashes out of `record_function` names.
    """
    for problem in _faults(file, "syntax"):
        problem.repairable = can_rewrite(file)
        problem.hint = _how_to_mend_syntax(file, problem)
        problem.fix = ("repair",) if problem.repairable else ()
        yield problem
    if file.was_repaired(REMNANT):
        yield Problem(
            "a repair dropped nearly all of this file, so it no longer shows what was recorded",
            key="remnant",
            hint="copy the original again from where it was recorded, or record again",
        )
    elif file.was_repaired(RECORDS_DROPPED):
        yield Problem(
            "a repair dropped damaged parts of this file, so what it lacks proves nothing",
            key="repaired",
            severity=Severity.NOTE,
            hint="record again if you need them",
        )


def _how_to_mend_syntax(file: Summary, problem: Problem) -> str | None:
    steps = []
    if problem.key == "unrecognised":
        steps.append("`python -m json.tool FILE` shows where it breaks")
    elif problem.repairable:
        effect = _REPAIR_EFFECTS.get(problem.key, "mends it")
        steps.append(f"{hints.REPAIR} {effect}")
    if problem.key in _SYNTAX_PREVENTION:
        steps.append(f"next time, {_SYNTAX_PREVENTION[problem.key]}")
    if problem.key in ("escape", "quote") and file.kind == "kineto":
        steps[-1] += _PYTHON_EXPORTER
    return "; ".join(steps) or None


@rule(group="file", severity=Severity.ERROR, hint="use the file as its tool wrote it")
def schema_violation(file: Summary) -> Iterator[Problem]:
    """A record or header breaks its format's model. Unknown fields and categories are fine.

    ## Why it matters
    Tools index these fields without looking, so they crash or drop the record.

    ## When it is harmless
    Your tool does not read that field.

    ## Fix
    Use the file as PyTorch or Chakra wrote it, or correct the script that rewrote it.
    `trace-lint schema KIND` prints the model.
    """
    # A JSON dump of a Chakra graph has the same schema as the graph.
    model = "chakra" if file.kind == "chakra-json" else file.kind
    for problem in _faults(file, "schema"):
        if problem.key == "finish_ts" and can_rewrite(file):
            problem.repairable = True
            problem.hint, problem.fix = f"{hints.REPAIR} adds it", ("repair",)
        else:
            problem.hint = (
                "use the file as its tool wrote it, or correct whatever rewrote it; "
                f"`trace-lint schema {model}` prints the model"
            )
        yield problem


@rule(
    group="file",
    severity=Severity.NOTE,
    hint="give trace-lint a job's log, its flight-recorder dumps, or the files that torch.profiler,"
    " ExecutionTraceObserver or Chakra wrote",
    renamed_keys=_SENTENCES_AS_KEYS,
)
def unsupported_format(file: Summary) -> Iterator[Problem]:
    """A file is another profiler's, an archive, or a Chakra graph in a schema of 2023.

    ## Why it matters
    The file was not checked. That is an error if you named it, or if it is such a graph.

    ## When it is harmless
    It merely lies in the same folder, and HTA is not run on that folder.

    ## Fix
    Name a local zip, tar or zstd file on the command line, and unpack any other archive.
    In place of torch's legacy list format, record with
    `torch.profiler.profile`.
    """
    named_by_mistake = file.named and (file.kind == "unrelated" or file.is_side_file)
    if file.kind == "foreign" or named_by_mistake:
        yield Problem(
            f"{file.name} is {file.description}, and was not checked",
            key=file.content_key or file.description,
            severity=Severity.ERROR if file.named or file.is_unread_trace else None,
            hint=file.content_hint or None,
        )


@rule(group="file", severity=Severity.WARNING, hint="rename it", keys=("gzip", "plain", "tmp"))
def misleading_file_name(file: Summary) -> Iterator[Problem]:
    """A name does not say what the file is: gzip named `.json`, or a leftover `.tmp`.

    ## Why it matters
    HTA and Chakra go by the name. They crash on the wrong compression, and HTA passes over
    a `.tmp` file without a word.

    ## When it is harmless
    You open the file only with tools that look at its content.

    ## Fix
    Rename it, or let `trace-lint repair` do so.
    """
    is_for_tools = file.is_trace and file.kind != WATCHDOG_LOG
    if not is_for_tools or (name := proper_name(file)) == file.name:
        return
    if file.name.endswith(".tmp"):
        key, what = "tmp", "still has the temporary name that Kineto writes to"
    elif file.gzipped:
        key, what = "gzip", "is gzipped, which its name contradicts"
    else:
        key, what = "plain", "is not gzipped, which its name contradicts"
    hint = f"rename it to {name}, as {hints.REPAIR} does in its copy"
    yield Problem(
        f"{file.name} {what}",
        key=key,
        hint=hint,
        fix=("repair",),
        caused_by=("aborted-run",),
        repairable=True,
    )


@rule(
    group="file",
    severity=Severity.ERROR,
    hint=(
        "no real trace comes near this limit: find what wrote or damaged the file, and export it"
        " again"
    ),
    keys=(
        "dump-expansion",
        "dump-size",
        "expansion",
        "header",
        "log-size",
        "nesting",
        "record-size",
    ),
)
def limit_exceeded(file: Summary) -> Iterator[Problem]:
    """A file passes a limit of nesting, size or expansion, and was not read further.

    ## Why it matters
    The limits lie far above real traces, so the file is damaged or not a trace. Reading on
    could take all the memory there is.

    ## When it is harmless
    Never: the rest of the file is unchecked.

    ## Fix
    Export or copy the file again.
    """
    return _faults(file, "limit")
