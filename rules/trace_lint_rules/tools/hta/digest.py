"""A Kineto trace as HTA will see it, measured in the worker with and without its last step."""

from __future__ import annotations

import msgspec

from trace_lint import KinetoTrace, digest
from trace_lint.toolkit import devices
from trace_lint.toolkit.operations import step_number
from trace_lint_rules.common.shared_ids import only_nested_calls_share
from trace_lint_rules.tools.hta import facts
from trace_lint_rules.tools.hta.table import NO_CUT, Kept, LoadedRows, is_loaded
from trace_lint_rules.tools.hta.view import View, measure


class HtaTrace(msgspec.Struct):
    views: list[View]
    #: Indices into ``views``: untrimmed, if HTA can ever leave it so, and trimmed by each version.
    whole: int | None
    trimmed: dict[str, int]
    #: Enough of its step names to tell whether a folder is trimmed, and whether one is unnumbered.
    step_names: list[str]
    loadable: int
    #: The device's events, and how many of them have a stream, and a launch.
    device_events: int
    with_stream: int
    with_launch: int
    index_overflows: bool
    is_merged: bool
    #: Whether calls share correlation ids in a way that the repair mends.
    only_nested_calls_share: bool
    #: Whether the correlation ids of its GPU events have wrapped around.
    has_negative_ids: bool
    #: The device family whose runtime calls it has, if any is known.
    family: str | None

    def view(self, version: facts.HtaVersion, trimmed: bool) -> View:
        if trimmed or self.whole is None:
            return self.views[self.trimmed[version.name]]
        return self.views[self.whole]


@digest()
def hta_trace(trace: KinetoTrace) -> HtaTrace:
    table = LoadedRows(trace)
    markers = map(trace.label_of, table.markers.tolist())
    names = sorted({label.name for label in markers if is_loaded(label)})
    cuts = {name: table.cut(version) for name, version in facts.VERSIONS.items()}
    # With enough step names of its own, a trace is trimmed whatever else the folder holds.
    always_trimmed = all(version.trims(names) for version in facts.VERSIONS.values())
    needed = sorted(set(cuts.values()) if always_trimmed else {*cuts.values(), NO_CUT})
    enough = facts.STEPS_TO_TRIM
    unnumbered = [name for name in names[enough:] if step_number(name) is None]
    device, launch = trace.launches
    return HtaTrace(
        views=[measure(Kept(table, cut)) for cut in needed],
        whole=None if always_trimmed else needed.index(NO_CUT),
        trimmed={version: needed.index(cut) for version, cut in cuts.items()},
        step_names=names[:enough] + unnumbered[:enough],
        loadable=int(table.cpu_side.sum()) + len(table.gpu),
        device_events=len(device),
        with_stream=int((table.stream(device) >= 0).sum()),
        with_launch=int((launch >= 0).sum()),
        index_overflows=table.index_overflows(),
        is_merged=trace.is_merged,
        only_nested_calls_share=only_nested_calls_share(trace),
        has_negative_ids=bool((trace.correlation[device] < -1).any()),
        family=_family(trace),
    )


def _family(trace: KinetoTrace) -> str | None:
    categories = {kind.cat for kind in trace.labels.kinds}
    families = devices.table().families.values()
    found = (f.name for f in families if categories.intersection(f.categories.get("runtime", ())))
    return next(found, None)
