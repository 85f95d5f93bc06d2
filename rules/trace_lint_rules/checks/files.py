"""Rules about a file as a file: whether it can be read at all."""

from __future__ import annotations

from collections.abc import Iterator

from trace_lint import Problem, Severity, Summary, rule
from trace_lint.model.faults import Fault, FaultKind, Place
from trace_lint_rules import hints
from trace_lint_rules.mendable import can_rewrite, proper_name


def _faults(file: Summary, kind: FaultKind) -> Iterator[tuple[Fault, Problem]]:
    for fault in file.faults:
        if fault.kind == kind:
            places = fault.places or [Place()]
            for at, (record, line, offset) in enumerate(places):
                count = 1 if at else fault.count - len(places) + 1
                yield (
                    fault,
                    Problem(
                        fault.message,
                        record=record,
                        line=line,
                        offset=offset,
                        key=fault.key,
                        count=count,
                    ),
                )


@rule(group="file", severity=Severity.ERROR, hint="copy the file again from where it was recorded")
def unreadable_file(file: Summary) -> Iterator[Problem]:
    """A file is empty, a Git LFS pointer, damaged gzip or protobuf, or closed to you.

    ## Why it matters
    Its rank is missing from every analysis, and HTA crashes on the whole folder.

    ## When it is harmless
    The file is a leftover that no tool will be given. Delete it, or list it in `exclude`.

    ## Fix
    Fetch or copy it again. An empty file means that the process died before it wrote.
    """
    remedies = {
        "empty": (
            "the process died, or the disk was full, before it was written: see that rank's "
            "log and record again, or move the file away"
        ),
        "lfs": "run `git lfs pull`; in GitHub Actions, give actions/checkout `lfs: true`",
        "access": "check it with `ls -lL`, and make it a regular file that you may read",
        "not-chakra": "make it again with `chakra_converter PyTorch --input LINKED --output FILE`",
    }
    for fault, problem in _faults(file, "unreadable"):
        problem.hint = remedies.get(fault.key)
        if fault.key == "gzip" and file.records:
            problem.message += f"; {file.records:,} records were read, and may be altered"
        yield problem


@rule(
    group="file",
    severity=Severity.ERROR,
    hint=(
        "the writer was killed, the disk was full or the copy is incomplete: copy or record it"
        " again"
    ),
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
    for fault, problem in _faults(file, "truncated"):
        problem.repairable, problem.caused_by = can_rewrite(file), ("aborted-run",)
        keep = f". To keep what is there: {hints.REPAIR}" if problem.repairable else ""
        if fault.key == "moving":
            problem.hint = "wait until the writer has finished, then check again"
        elif file.kind == "host":
            problem.cause = "the process exited or was killed before the observer closed the file"
            problem.hint = (
                f"{hints.DRIVE_OBSERVER}, or call `observer.unregister_callback()`; `stop()` does "
                f"not close the file{keep}"
            )
        else:
            problem.hint = truncated_file.hint + keep
        yield problem
    if file.was_repaired("truncated-file") and not file.fault("truncated"):
        yield Problem(
            "this repaired file was cut short, so what it lacks proves nothing",
            key="repaired",
            severity=Severity.NOTE,
            hint="record again if you need the rest",
        )


@rule(group="file", severity=Severity.ERROR, hint="export the trace again")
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
    in_names = "record with `with_stack=False`, and keep imports and compilation out of the window"
    in_labels = (
        "keep quotes and backslashes out of `record_function` names, or, in torch 2.13, call "
        "`export_chrome_trace(path, use_python_export=True)`"
    )
    writers = "if several ranks wrote to this path, put the rank in the file name"
    prevention = {"utf-8": in_names, "control": in_names, "escape": in_labels, "quote": in_labels}
    prevention |= {"garbage": writers, "trailing": writers}
    for fault, problem in _faults(file, "syntax"):
        problem.repairable = can_rewrite(file)
        steps = [f"{hints.REPAIR} mends it"] if problem.repairable else []
        if fault.key in ("garbage", "trailing") and steps:
            steps = [f"{hints.REPAIR} drops the damaged part"]
        if fault.key in prevention:
            steps.append(f"next time, {prevention[fault.key]}")
        if fault.key == "unrecognised":
            steps = ["`python -m json.tool FILE` shows where it breaks"]
        problem.hint = "; ".join(steps) or None
        yield problem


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
    kind = file.kind.removesuffix("-json")
    for fault, problem in _faults(file, "schema"):
        problem.repairable = fault.key == "finish_ts" and can_rewrite(file)
        problem.hint = (
            f"{hints.REPAIR} adds it"
            if problem.repairable
            else (
                "use the file as its tool wrote it, or correct whatever rewrote it; "
                f"`trace-lint schema {kind}` prints the model"
            )
        )
        yield problem


@rule(
    group="file",
    severity=Severity.NOTE,
    hint="give trace-lint the files that torch.profiler, ExecutionTraceObserver or Chakra wrote",
)
def unsupported_format(file: Summary) -> Iterator[Problem]:
    """A file is another profiler's, or an archive. It is an error if you named it.

    ## Why it matters
    The file was not checked.

    ## When it is harmless
    It merely lies in the same folder, and HTA is not run on that folder.

    ## Fix
    Unpack an archive and check its contents.
    """
    if file.kind == "foreign" or (file.named and file.kind in ("unrelated", "comm-groups")):
        archive = "archive" in file.description
        yield Problem(
            f"{file.name} is {file.description}, and was not checked",
            key=file.description,
            severity=Severity.ERROR if file.named else None,
            hint="unpack it, and check the folder" if archive else None,
        )


@rule(group="file", severity=Severity.WARNING, hint="rename it")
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
    if not file.is_trace or (name := proper_name(file)) == file.name:
        return
    if file.name.endswith(".tmp"):
        key, what = "tmp", "still has the temporary name that Kineto writes to"
    else:
        key, what = ("gzip", "is gzipped") if file.gzipped else ("plain", "is not gzipped")
        what += ", which its name contradicts"
    hint = f"rename it to {name}, as {hints.REPAIR} does in its copy"
    yield Problem(
        f"{file.name} {what}", key=key, hint=hint, caused_by=("aborted-run",), repairable=True
    )


@rule(
    group="file",
    severity=Severity.ERROR,
    hint=(
        "no real trace comes near this limit: find what wrote or damaged the file, and export it"
        " again"
    ),
)
def limit_exceeded(file: Summary) -> Iterator[Problem]:
    """A file passes a limit of nesting, record size or gzip expansion, and was not read further.

    ## Why it matters
    The limits lie far above real traces, so the file is damaged or not a trace. Reading on
    could take all the memory there is.

    ## When it is harmless
    Never: the rest of the file is unchecked.

    ## Fix
    Export or copy the file again.
    """
    for _, problem in _faults(file, "limit"):
        yield problem
