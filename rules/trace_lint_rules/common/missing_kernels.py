"""Why communication calls lack their kernels. A rule, the ledger and the forecasts all ask."""

from __future__ import annotations

import functools
from typing import NamedTuple

from trace_lint import Calls, DeviceFamily, Library, Summary
from trace_lint.toolkit import devices
from trace_lint_rules import hints

#: Sound captures lack the odd kernel. Up to this many others for each communication kernel that
#: is missing do not make the loss a general one.
_STRAY_SHARE = 0.1


class Explanation(NamedTuple):
    cause: str | None
    hint: str
    caused_by: tuple[str, ...] = ("no-gpu-activity",)


def library_of(file: Summary) -> Library:
    """The device library of the file's calls, else of its header, else the table's first."""
    table = devices.table()
    backends = [*file.calls.tally("backend"), file.backend, *table.libraries]
    return next(
        row for row in map(table.library, backends) if row and table.runs_on_device(row.name)
    )


def family_of(file: Summary) -> DeviceFamily:
    table = devices.table()
    seen = (table.families[name] for name in file.families)
    unnamed = DeviceFamily(name="device", title="device")
    return next(seen, None) or table.family_of(library_of(file)) or unnamed


def record_hint(file: Summary) -> str:
    return family_of(file).hints.get("record", "add the device to `profile(activities=[...])`")


def missing_calls(file: Summary) -> Calls:
    """The calls that should have a kernel, and have none."""
    if not (bare := file.calls_without_kernel):
        return bare
    # A call near the end is usually excused, as its kernel may still have been queued. That
    # does not explain a trace without any communication kernel.
    queued = bare.mask("excuse", lambda excuse: excuse == "window-end") & (not file.kernels)
    return bare.where(bare.expects_kernel & (bare.unexcused | queued))


# The ledger asks once for each call of a file.
@functools.lru_cache(maxsize=1)
def explain(file: Summary) -> Explanation:
    if not file.device_events:
        return Explanation(None, hints.READ_LOG if file.runtime_events else record_hint(file))
    if not (calls := missing_calls(file)):
        return Explanation(None, f"{hints.SYNC_BEFORE_STOP}, and capture no graph in the window")
    # How many of the calls were followed by a launch whose kernel is there.
    overtaken = int((calls.numbers("ts") < (file.last_answered_launch or 0)).sum())
    lost_too = file.lost_other_work > _STRAY_SHARE * len(calls)
    was_launched = calls.mask("excuse").any() or file.lost_comm_launches > 0
    # One collective may still have been running when the records stopped, but not all of several.
    never_recorded = not file.kernels and overtaken > 1 and file.gpu_stops is not None
    records_stop = file.gpu_stops is not None if was_launched else not overtaken
    if lost_too and records_stop and not never_recorded:
        return Explanation(
            "the other kernels stop too while the host goes on, as when Kineto's buffer is full",
            hints.BUFFER,
            ("lost-gpu-records",),
        )
    if not was_launched:
        return _not_launched(file, calls)
    if lost_too and not never_recorded:
        return Explanation(
            "the launches were recorded, and the tracer lost other kernels as well",
            f"give the schedule a warm-up step; if they are still missing, {hints.READ_LOG}",
            ("lost-gpu-records",),
        )
    if not overtaken:
        return Explanation(
            "no later launch has a kernel either: they had not finished when the window closed, or"
            " Kineto's buffer was full",
            f"{hints.SYNC_BEFORE_STOP}; if they are still missing, {hints.BUFFER}",
        )
    library, tracer = library_of(file), family_of(file).tracer or "the tracer"
    return Explanation(
        f"the launches were recorded, and so were other kernels after them: {tracer} missed only"
        f" {library.title}'s kernels, or a script removed them",
        "if a script filtered the trace, check the original. Otherwise"
        f" {library.hints.get('no-kernel', hints.READ_LOG)}",
    )


def _not_launched(file: Summary, calls: Calls) -> Explanation:
    no_launch = "no launch was recorded inside these calls, under any name"
    diagnose = library_of(file).hints.get("no-launch", hints.READ_LOG)
    if calls.mask("group_size").all():
        return Explanation(f"{no_launch}, and the groups have more than one rank", diagnose)
    return Explanation(
        f"{no_launch}, and group sizes were not recorded",
        f"check `dist.get_world_size(group)`: one rank launches no kernel. Otherwise {diagnose}",
    )
