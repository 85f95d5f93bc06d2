"""Graphs and linked traces that end early, or in which a collective is altered or doubled."""

from dataclasses import replace

from helpers import FLAT, cut, launches_of, set_args, update
from rule_cases import finds, passes, skips
from rule_cases.pipeline import write_altered
from trace_lint.testing import Collective, Job, comp, write_graph, write_json
from trace_lint.testing.stages import convert


@finds("truncated-graph", reached=20, left_out=2)
@passes("truncated-graph", reached=20, left_out=3)
@finds("truncated-graph", reached=20, added=1)
@passes("truncated-graph", reached=20, added=2)
@finds("truncated-graph", reached=1)
@passes("truncated-graph", reached=0)
@passes("truncated-graph", reached=0, added=1)
def a_graph_ends_at_a_node_and_differs_before_it(folder, reached, left_out=0, added=0):
    """One that was filtered, or made otherwise, is not taken for cut."""
    linked = Job(1, 2, []).linked(0)
    nodes = [comp(900 + at) for at in range(added)] + convert(linked)[left_out:reached]
    header = {key: value for key, value in linked.items() if key != "nodes"}
    write_json(folder / "linked_0.json", linked)
    write_graph(folder / "chakra.0.et", nodes, header)


@skips("truncated-graph", name="linked/rank-0.json", world_size=1)
@passes("truncated-graph", name="linked/rank-0.json")
@passes("truncated-graph", name="chakra/chakra.0.et")
def one_of_the_two_files_is_cut_within_a_node(folder, name, world_size=2):
    cut(Job(world_size).write(folder, "linked", "chakra") / name)


@skips("truncated-graph", pid=1)
@skips("truncated-graph", pid=9000)
def the_graph_is_of_another_recording(folder, pid):
    Job(1).write(folder, linked=FLAT)
    Job(1, steps=1, first_pid=pid).write(folder, chakra="chakra.{}.et")


@finds("duplicated-collective")
def three_calls_have_further_kernels():
    job = Job(ranks=[0])
    kernels = job.events("nccl", cat="kernel")
    for kernel, copies in zip(kernels[1:], (2, 1, 1), strict=True):
        extra = [dict(kernel, ts=kernel["ts"] + 41 + at, dur=1) for at in range(copies)]
        job.kineto[0]["traceEvents"] += extra
    return job


@finds("duplicated-collective")
def only_the_graph_has_a_node_twice(folder):
    def double(nodes, kernels):
        nodes.append(replace(kernels[0], id=900))

    write_altered(folder, graph=double)


@finds("dropped-collective", name="mscclKernel")
@finds("dropped-collective", "host", "kineto", "linked", cat="Kernel")
def a_lost_call_has_two_kernels(**changes):
    job = Job(steps=1, ranks=[0])
    (kernel,) = job.events("Broadcast")
    kernel.update(changes)
    job.kineto[0]["traceEvents"].append(dict(kernel, ts=kernel["ts"] + 41, dur=1))
    return job


@finds("dropped-collective", "kineto", "linked", groups=7)
@finds("dropped-collective", "kineto", "linked", groups=8)
def as_many_rows_as_the_table_shows(groups):
    members = {str(number): [0, 1] for number in range(1, groups + 1)}
    calls = [Collective("broadcast", group=name) for name in members]
    job = Job(steps=1, collectives=calls, groups=members, ranks=[0])
    update(launches_of(job, "Broadcast")[:1], name="cudaLaunchX")
    return job


@finds("changed-collective", comm_size=9999)
@finds("changed-collective", comm_type=0)
@finds("changed-collective", comm_type=7)
@finds("changed-collective", pg_name="-")
def both_broadcast_nodes_have(folder, **attrs):
    write_altered(folder, graph=lambda _, kernels: [node.attrs.update(attrs) for node in kernels])


@finds("changed-collective", "kineto", "host", "linked")
def kernels_hang_under_other_operators_before_any_graph_is_made():
    job = Job(ranks=[0])
    set_args(job.events(), {"Record function id": lambda rf_id: rf_id + 3})
    return job


@passes("changed-collective", op="gather")
@passes("changed-collective", op="all_reduce")
def kernels_whose_calls_kineto_lacks(folder, op):
    job = Job(steps=1, collectives=[Collective(op)], ranks=[0])
    job.write(folder, "chakra")
    calls = [event for name in ("c10d::", "record_param", "nccl:") for event in job.events(name)]
    set_args(job.events(), dict.fromkeys(["Collective name", "Process Group Name"]))
    job.drop(calls).write(folder, "kineto")


@passes("changed-collective")
def a_send_whose_call_kineto_lacks(folder):
    """Its kernel's name fits a send, a receive and an all-to-all alike."""
    job = Job(steps=1, collectives=[Collective("send", peer=1)], ranks=[0])
    job.write(folder, "linked", "chakra")
    calls = [event for name in ("c10d::", "record_param", "nccl:") for event in job.events(name)]
    set_args(job.events(), dict.fromkeys(["Collective name", "Process Group Name"]))
    job.drop(calls).write(folder, "kineto")


@finds("dropped-collective", "kineto", "chakra")
def a_call_with_two_unknown_kernels_and_no_linked_trace():
    return a_lost_call_has_two_kernels(name="mscclKernel")


@finds("dropped-collective", "kineto", "chakra")
def a_lost_call_without_a_group():
    job = Job(steps=1, ranks=[0])
    update(job.events("Broadcast"), name="mscclKernel")
    set_args(job.events(), {"Process Group Name": None})
    return job
