"""The steps that a `fix` can name. Each adds its commands to the finding's script."""

from __future__ import annotations

import os
from collections.abc import Sequence

from trace_lint import Process, Script, Skip, Summary, fix_step
from trace_lint.text import name_ranks
from trace_lint_rules.common.repairable import can_rewrite, proper_name


def _processes(script: Script) -> tuple[list[Process], list[Process]]:
    """The run's processes, and those of them that the finding is about."""
    every, files = script.run.distinct if script.run else [], set(script.files)
    return every, [process for process in every if not files.isdisjoint(process.files)]


def _path(script: Script, file: Summary) -> str:
    path = script.path_of(file)
    if script.copy is None:
        if not os.path.isfile(path) or os.path.basename(path) != file.name:
            raise Skip(
                "unpack or download these files first, as Chakra reads only plain local ones"
            )
        return os.path.join(os.curdir, path) if path.startswith("-") else path
    name = proper_name(file)
    if script.tool == "chakra" and file.stage != "kineto":
        name = name.removesuffix(".gz")
    return os.path.join(os.path.dirname(path), name)


def _require(processes: list[Process], stage: str, noun: str) -> None:
    if not processes:
        raise Skip(f"a {noun} is needed, and none is among these files")
    if lacking := [process.rank for process in processes if not getattr(process, stage)]:
        raise Skip(f"the {noun} of {name_ranks(lacking)} is needed, and is not among these files")


def _output_folder(script: Script, ending: str) -> str:
    folder = script.new_folder(ending, (script.run, script.copy))
    script.lines.append(["mkdir", "-p", folder])
    return folder


def _convert(script: Script, linked: str, folder: str, rank: int) -> None:
    graph = os.path.join(folder, f"chakra.{rank}.et")
    script.lines.append(["chakra_converter", "PyTorch", "--input", linked, "--output", graph])


def _numbered(processes: list[Process]) -> list[tuple[int, Process]]:
    return [(position if p.rank is None else p.rank, p) for position, p in enumerate(processes)]


def _tool(flags: Sequence[str]) -> str | None:
    return flags[flags.index("--for") + 1] if "--for" in flags[:-1] else None


def _out(script: Script, ending: str, flags: Sequence[str], purpose: object = None) -> str:
    tool = _tool(flags)
    suffix = f"-for-{tool.partition(':')[0]}" if tool else ""
    return script.new_folder(ending + suffix, (flags, purpose))


@fix_step
def repair(script: Script, *flags: str) -> None:
    script.copy, script.tool = _out(script, "repaired", flags), _tool(flags)
    script.lines.append(["trace-lint", "repair", script.source, *flags, "--out", script.copy])


def _require_convertible(script: Script) -> None:
    every, _ = _processes(script)
    _require(every, "kineto", "Kineto trace")
    files = script.run.files if script.run else []
    recorded = [file for file in files if file.stage not in ("linked", "chakra")]
    if any(file.is_merged for file in recorded):
        raise Skip("the traces that this one was merged from are needed")
    if any(file in script.damaged or (file.stage and file.lost_records) for file in recorded):
        raise Skip("mend the capture's errors first, as `trace-lint convert` refuses them")


@fix_step
def convert(script: Script, *flags: str) -> None:
    """If it cannot work, this adds nothing where earlier steps already give another fix."""
    try:
        _require_convertible(script)
    except Skip:
        if script.lines:
            return
        raise
    out = _out(script, "converted", flags, purpose=script.run)
    script.lines.append(["trace-lint", "convert", *script.capture, *flags, "--out", out])


@fix_step
def collectives(script: Script, *flags: str) -> None:
    script.lines.append(["trace-lint", "collectives", script.source, *flags])


@fix_step
def vitals(script: Script, *flags: str) -> None:
    script.lines.append(["trace-lint", "vitals", script.source, *flags])


@fix_step
def convert_again(script: Script) -> None:
    every, affected = _processes(script)
    _require(affected, "linked", "linked trace")
    folder = _output_folder(script, "graphs")
    for rank, process in _numbered(every):
        if process.linked:
            _convert(script, _path(script, process.linked), folder, rank)


def _repair_for_linking(script: Script, processes: list[Process]) -> None:
    """Start from a repaired copy if the linker would refuse these files, or lose their nodes."""
    hosts = [process.host for process in processes if process.host]
    files = [*hosts, *(process.kineto for process in processes if process.kineto)]
    # The linker cannot inflate a host ET, and only the copy for Chakra has it plain.
    if any(host.gzipped for host in hosts) and script.tool is None:
        if script.copy:
            script.lines.pop()
        repair.write(script, "--for", "chakra")
    elif script.copy is None and any((f.orphans or f.faults) and can_rewrite(f) for f in files):
        repair.write(script)


@fix_step
def link_again(script: Script) -> None:
    every, affected = _processes(script)
    # A repair for Chakra also renames the kernels of a linked trace, so converting is enough.
    cannot_relink = all(p.linked and not (p.host and p.kineto) for p in affected)
    if script.tool == "chakra" and cannot_relink:
        convert_again.write(script)
        return
    _require(affected, "host", "host ET")
    # With only host ETs at hand, the script ends after the repair: the user links them elsewhere.
    only_host_ets = not any(process.kineto or process.linked for process in affected)
    if script.copy and only_host_ets:
        return
    _require(affected, "kineto", "Kineto trace")
    if any(mismatch.kind != "recording" for process in affected for mismatch in process.mismatches):
        raise Skip("a host ET and a Kineto trace that were recorded together are needed")
    if not all(process.kineto and process.kineto.has_rf_ids for process in affected):
        raise Skip("a Kineto trace with record function ids is needed to link these files")
    _repair_for_linking(script, [p for p in every if p.host and p.kineto])
    folder = _output_folder(script, "linked")
    for rank, process in _numbered(every):
        if not (process.host and process.kineto):
            continue
        linked = os.path.join(folder, f"linked-{rank}.json")
        script.lines.append([
            "chakra_trace_link",
            *("--rank", str(rank)),
            *("--chakra-host-trace", _path(script, process.host)),
            # The linker hands this to HTA, which looks for a relative path in the wrong folder.
            *("--chakra-device-trace", os.path.abspath(_path(script, process.kineto))),
            *("--output-file", linked),
        ])  # fmt: skip
        _convert(script, linked, folder, rank)


@fix_step
def need_host_calls(script: Script) -> None:
    """Give no commands unless a host ET or a linked trace has the calls of each rank."""
    _, affected = _processes(script)
    if lacking := [process for process in affected if not process.linked]:
        _require(lacking, "host", "host ET")


@fix_step
def give_ranks(script: Script) -> None:
    """Have the repair take ranks from file names. If a name has none, give no commands at all."""
    _, affected = _processes(script)
    if script.copy and affected and all(process.rank_source == "name" for process in affected):
        script.lines[-1][-1] = script.new_folder("ranked")
        script.lines[-1].append("--ranks-from-names")
    else:
        script.lines.clear()
