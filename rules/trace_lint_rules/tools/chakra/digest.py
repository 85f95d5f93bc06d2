"""What the linker needs to know of a Kineto trace, and the converter of a linked one."""

from __future__ import annotations

from collections import defaultdict
from typing import Literal, NamedTuple

import msgspec

from trace_lint import HostTrace, KinetoTrace, Label, digest
from trace_lint.text import shorten
from trace_lint.toolkit import graphs
from trace_lint.toolkit.arrays import Ints, among, lookup, np
from trace_lint.toolkit.operations import is_thread_root
from trace_lint_rules.tools.by_version import measure_by_version
from trace_lint_rules.tools.chakra import facts
from trace_lint_rules.tools.hta.table import stream_of


class LinkerLaunches(msgspec.Struct):
    """One version's view of the launch calls."""

    repeated_correlation: int | None
    #: Whether a launch that its HTA knows has a GPU event, with and without the last step.
    paired: bool
    paired_before_last_step: bool
    #: The kernels that have a launch, those whose launch it does not follow, and one such launch.
    kernels: int
    unfollowed: int
    example: str


class LinkInput(msgspec.Struct):
    negative_duration: bool
    has_cuda_runtime: bool
    has_cpu_op: bool
    #: By the name of the version.
    launches: dict[str, LinkerLaunches]


def _is_operator(label: Label) -> bool:
    return label.cat in ("cpu_op", "user_annotation") and "ProfilerStep" not in label.name


class _Shared(NamedTuple):
    """What is the same in every version."""

    #: The correlation ids of the events on a stream, and the launch of each kernel that has one.
    on_gpu: Ints
    kernel_launches: Ints
    #: When the last step starts, if there are several steps and so it is trimmed.
    trimmed_from: int | None

    @classmethod
    def of(cls, trace: KinetoTrace) -> _Shared:
        device, launch = trace.launches
        is_kernel = trace.labels.passing(trace.label[device], lambda e: e.role == "kernel")
        markers = trace.step_markers
        names = {trace.labels.names[label] for label in set(trace.label[markers].tolist())}
        return cls(
            on_gpu=trace.correlation[trace.mask(lambda e: stream_of(e) >= 0)],
            kernel_launches=launch[(launch >= 0) & is_kernel],
            trimmed_from=int(trace.ts[markers].max()) if len(names) > 1 else None,
        )


@digest()
def link_input(trace: KinetoTrace) -> LinkInput:
    categories = {kind.cat for kind in trace.labels.kinds}
    shared, names = _Shared.of(trace), trace.labels.names
    # The versions know different launches, but mostly the same ones of those in a trace.
    known = {
        name: (
            frozenset(version.launches).intersection(names),
            frozenset(version.hta_launches or ()).intersection(names),
        )
        for name, version in facts.VERSIONS.items()
    }
    return LinkInput(
        negative_duration=bool(
            trace.labels.passing(trace.label[trace.dur < 0], _is_operator).any()
        ),
        has_cuda_runtime="cuda_runtime" in categories,
        has_cpu_op="cpu_op" in categories,
        launches=measure_by_version(known, lambda pair: _launches(trace, shared, *pair)),
    )


def _launches(
    trace: KinetoTrace, shared: _Shared, followed: frozenset[str], of_hta: frozenset[str]
) -> LinkerLaunches:
    calls = trace.rows(lambda e: e.cat in facts.LAUNCH_CATEGORIES and e.name in followed)
    ids = trace.correlation[calls]
    repeated = ids[graphs.repeated(ids)]
    known = trace.rows_named(of_hta.__contains__)
    known_ids, launch = trace.correlation[known], shared.kernel_launches
    paired = known[(known_ids >= 0) & among(known_ids, shared.on_gpu)]
    survives = shared.trimmed_from is None or (trace.ts[paired] < shared.trimmed_from).any()
    unfollowed = launch[~among(trace.correlation[launch], ids)]
    return LinkerLaunches(
        kernels=len(launch),
        unfollowed=len(unfollowed),
        example=shorten(trace.label_of(unfollowed[0]).name) if len(unfollowed) else "",
        repeated_correlation=int(repeated[0]) if len(repeated) else None,
        paired=len(paired) > 0,
        paired_before_last_step=bool(survives),
    )


class GraphDefect(NamedTuple):
    kind: Literal["cycle", "absent", "deep"]
    node: int


@digest()
def convert_graph(trace: HostTrace) -> GraphDefect | None:
    """Why the converter's search for cycles will raise, and at which node."""
    if not trace.is_linked or trace.legacy:
        return None
    # Of several nodes with one id, the converter keeps the last.
    visible = np.flatnonzero(lookup(trace.id, trace.id) == np.arange(len(trace)))
    return _search(trace, _dependencies(trace, visible), visible.tolist())


def _dependencies(trace: HostTrace, visible: Ints) -> dict[int, list[int]]:
    """The rows that each operator's row depends on; a negative one is absent.

    An operator depends on the one before it in its thread's tree, and on its
    ``inter_thread_dep``. Kernels are leaves, so they are in no cycle.
    """
    parent, is_gpu = trace.parent.tolist(), trace.has_cat.tolist()
    children: dict[int, list[int]] = defaultdict(list)
    for row in visible[np.argsort(trace.id[visible])[::-1]].tolist():
        if not is_gpu[row]:
            children[parent[row]].append(row)
    waiting = np.flatnonzero(trace.thread_dep)
    awaited = lookup(trace.id, trace.thread_dep[waiting])
    waits = {row: [other] for row, other in zip(waiting.tolist(), awaited.tolist(), strict=True)}
    needs: dict[int, list[int]] = {}
    for root in np.flatnonzero(trace.mask(is_thread_root)).tolist():
        pending = [root]
        previous: list[int] = []
        while pending:
            if (row := pending.pop()) not in needs:
                needs[row] = waits.get(row, []) + previous
                previous = [row]
                pending += children[row]
    return needs


def _search(trace: HostTrace, needs: dict[int, list[int]], rows: list[int]) -> GraphDefect | None:
    """The converter's depth-first search, with a list in place of its recursion."""
    on_path: dict[int, bool] = {}
    for start in rows:
        if start in on_path:
            continue
        on_path[start] = True
        path = [(start, iter(needs.get(start, ())))]
        while path:
            row, remaining = path[-1]
            other = next(remaining, None)
            if other is None:
                on_path[row] = False
                path.pop()
            elif other < 0:
                return GraphDefect("absent", int(trace.id[row]))
            elif on_path.get(other):
                return GraphDefect("cycle", int(trace.id[row]))
            elif other not in on_path:
                if len(path) >= facts.RECURSION_LIMIT:
                    return GraphDefect("deep", int(trace.id[start]))
                on_path[other] = True
                path.append((other, iter(needs.get(other, ()))))
    return None
