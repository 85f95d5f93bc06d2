import json

from helpers import FLAT, cut
from rule_cases import finds, passes, skips
from trace_lint.testing import Collective, Job, comp, write_graph, write_json


def flattened(host):
    """A host ET as schema 1.0.1 lays it out."""
    nodes = []
    for node in host["nodes"]:
        flat = {"name": node["name"], "id": node["id"], "parent": node["ctrl_deps"]}
        flat |= {attr["name"]: attr["value"] for attr in node["attrs"]}
        for side in ("input", "output"):
            own = node[f"{side}s"]
            flat[f"{side}s"] = own["values"]
            flat |= {f"{side}_shapes": own["shapes"], f"{side}_types": own["types"]}
        nodes.append(flat)
    return host | {"schema": "1.0.1", "nodes": nodes}


@passes("orphaned-subtree", "host", "linked")
@passes("duplicate-node-id")
@passes("unknown-schema-version", "host")
@passes("bad-process-groups", "host")
def a_sound_job(job):
    pass


@finds("orphaned-subtree", "host", name="|process]")
@finds("orphaned-subtree", "host", name="c10d::broadcast_")
@finds("orphaned-subtree", "host", "linked", name="ProfilerStep")
@finds("orphaned-subtree", "host", name="ProfilerStep#2")
def never_written(job, name):
    job.drop(job.nodes(name))


@finds("orphaned-subtree", "host")
def orphans_without_collectives():
    job = Job(1, steps=3, collectives=[])
    return job.drop(job.nodes("forward"))


def gloo_job():
    return Job(1, collectives=[Collective("all_reduce")], backend="gloo")


def hang_the_next_operator_from(job, parent):
    later = (node for node in job.nodes() if node["id"] > parent["id"])
    min(later, key=lambda node: node["id"])["ctrl_deps"] = parent["id"]


@finds("orphaned-subtree", "host", "linked")
def gloo_had_not_ended_its_label():
    job = gloo_job()
    label = job.nodes("gloo:all_reduce")[0]
    hang_the_next_operator_from(job, label)
    return job.drop([label])


@finds("orphaned-subtree", "host")
def gloo_had_not_begun_a_later_call_either():
    job = gloo_job()
    labels = job.nodes("gloo:all_reduce")
    hang_the_next_operator_from(job, labels[0])
    return job.drop(labels)


@finds("orphaned-subtree", "host", unlabelled=0)
@finds("orphaned-subtree", "host", unlabelled=1)
@finds("orphaned-subtree", "host", unlabelled=2)
def a_gloo_job_lacks_its_first_step(unlabelled):
    """A label that is absent too, but only after the step began, is not that step."""
    job = gloo_job()
    return job.drop([job.nodes("ProfilerStep")[0], *job.nodes("gloo:all_reduce")[:unlabelled]])


@finds("orphaned-subtree", "host")
def a_gloo_job_lacks_its_last_step_and_every_label():
    job = gloo_job()
    return job.drop([job.nodes("ProfilerStep")[-1], *job.nodes("gloo:all_reduce")])


@finds("orphaned-subtree", "host")
def parents_in_a_circle(job):
    job.nodes("forward")[0]["ctrl_deps"] = job.nodes("aten::mm")[0]["id"]


@skips("orphaned-subtree")
def a_cut_file(folder):
    cut(Job(1).write(folder, host=FLAT) / "rank-0.json")


@finds("duplicate-node-id", "host")
def a_node_written_twice(job):
    job.host[0]["nodes"].append(job.nodes("aten::mm")[0])


@finds("duplicate-node-id")
def in_a_graph(folder):
    write_graph(folder / "g.0.et", [comp(1), comp(2), comp(2), comp(2)])


@skips("unknown-schema-version", "host", schema=None)
@finds("unknown-schema-version", "host", schema="0.9")
@finds("unknown-schema-version", "host", schema="1.0.4")
@finds("unknown-schema-version", "host", schema="1.2.0-chakra.0.0.4")
def labelled(job, schema):
    job.host[0]["schema"] = schema
    del job.kineto[1]


@finds("bad-process-groups", "host")
def no_table(job):
    job.drop(job.nodes("process_group:init"))


@skips("bad-process-groups", "host")
def no_table_and_no_collectives():
    job = Job(collectives=[])
    return job.drop(job.nodes("process_group:init"))


@finds("bad-process-groups", "host")
def a_cut_table(job):
    values = job.nodes("process_group:init")[0]["inputs"]["values"]
    values[0] = values[0][:-9]


@finds("bad-process-groups", "host")
def a_group_made_later():
    job = Job(collectives=[Collective("broadcast", group="1")], groups={"1": [0, 1]})
    values = job.nodes("process_group:init", rank=1)[0]["inputs"]["values"]
    values[0] = json.dumps(json.loads(values[0])[:1])
    return job


@finds("bad-process-groups", "host")
def groups_named_by_a_hash():
    return Job(groups={letter * 40: [0, 1] for letter in "abc"})


@finds("orphaned-subtree", "host")
def the_absent_parent_with_most_nodes_comes_first():
    job = Job(1, steps=3, collectives=[Collective("broadcast", steps=[2])])
    return job.drop(job.nodes("forward"))


@finds("duplicate-node-id")
def two_ids_repeat_in_a_linked_trace(folder):
    linked = Job(1).linked(0)
    linked["nodes"] += [linked["nodes"][at] for at in (5, 9)]
    write_json(folder / FLAT.format(0), linked)


@finds("unknown-schema-version", "host", schema="1.0.3")
@finds("unknown-schema-version", "host", schema="1.1.0")
@finds("unknown-schema-version", "host", schema="1.1.1")
@finds("unknown-schema-version", "host", schema="1.0.9", flat=True)
def a_single_file_is_labelled(schema, flat=False):
    job = Job(1, 1, [])
    job.host[0] = (flattened(job.host[0]) if flat else job.host[0]) | {"schema": schema}
    return job


@skips("orphaned-subtree")
@skips("truncated-graph")
def linked_from_a_flat_schema(folder):
    """The linker renumbers such a trace's nodes, and not their parents."""
    job = Job(1)
    job.host[0]["schema"] = "1.0.1"
    linked = job.write(folder, "chakra").joinpath("linked_0.json")
    nested = job.linked(0)
    flat = flattened(nested)
    for node, own in zip(flat["nodes"], nested["nodes"], strict=True):
        node |= {key: own[key] for key in own.keys() - {"inputs", "outputs", "attrs", "ctrl_deps"}}
    write_json(linked, flat)


@skips("dangling-dependency")
@skips("orphaned-subtree")
def one_of_many_linked_nodes_cannot_be_read(folder):
    linked = Job(1, 2, operators=40).linked(0)
    linked["nodes"][1]["name"] = 5
    write_json(folder / FLAT.format(0), linked)
