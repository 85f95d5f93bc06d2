"""The bus bandwidth of each kind of collective, as nccl-tests defines it."""

from __future__ import annotations

from trace_lint.model.sizes import sizes_of
from trace_lint.model.summary import Summary
from trace_lint.toolkit.arrays import Ints, np
from trace_lint.toolkit.operations import PAIRWISE

#: In a group of n ranks, the data crosses each link so many times (n - 1) / n.
_PASSES = {
    "all_reduce": 2, "all_gather": 1, "reduce_scatter": 1, "all_to_all": 1, "gather": 1,
    "scatter": 1,
}  # fmt: skip
#: Whatever the group's size, all the data of these crosses one link.
_WHOLE = ("broadcast", "reduce", *PAIRWISE)


def bus_bandwidths(file: Summary) -> dict[str, float]:
    """GB/s by operation, over the calls whose size, group size and duration are all recorded."""
    calls, vitals = file.calls, file.vitals
    if not calls or not vitals or not vitals.comm_us:
        return {}
    if vitals.on_threads:
        lasted = calls.host_waits[1] * (calls.numbers("wait_dur") > 0)
        is_timed = lasted > 0
    else:
        served = file.kernels.numbers("call")
        lasted = np.bincount(served + 1, file.kernels.numbers("dur"), len(calls) + 1)[1:]
        is_timed = calls.answered(served)
    ops, op = calls.coded("op")
    passes = np.array([_PASSES.get(name, -(name in _WHOLE)) for name in ops])[op]
    members, size = _group_sizes(file), sizes_of(calls)
    factor = np.where(passes < 0, 1, passes * (1 - 1 / np.maximum(members, 1)))
    moved = size * factor * (is_timed & (size > 0))
    totals: dict[str, tuple[float, float]] = {}
    columns = (
        np.bincount(op, values, len(ops)).tolist() for values in (moved, lasted * (moved > 0))
    )
    for name, count, nanoseconds in zip(ops, *columns, strict=True):
        # One kernel serves a batch's sends and receives, so they are one kind.
        kind = "send_recv" if name in PAIRWISE else name
        before = totals.get(kind, (0, 0))
        totals[kind] = before[0] + count, before[1] + nanoseconds
    return {kind: float(f"{count / ns:.4g}") for kind, (count, ns) in totals.items() if ns > 0}


def _group_sizes(file: Summary) -> Ints:
    """The size of each call's group, or 0. A call without a group is in the file's only one."""
    sizes = file.calls.numbers("group_size", 0)
    if sizes.all():
        return sizes
    groups = file.known_groups
    possible = {group.size for group in groups.values()} or {file.world_size or 0}
    only = possible.pop() if len(possible) == 1 else 0
    names, group = file.calls.coded("group")
    by_name = [groups[name].size if name in groups else only for name in names]
    return np.where(sizes > 0, sizes, np.array(by_name)[group])
