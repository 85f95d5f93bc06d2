"""Links and converts with the real Chakra. It runs as a script, in Chakra's own environment.

Each line of input is a folder with host/rank-N.json and kineto/rank-N.json. Each line of output
says how the two steps ended, and lists each rank's COMM nodes. A line may also name a .et file, and
then the output says what Chakra reads in it.
"""

import collections
import contextlib
import gzip
import importlib.util
import json
import logging
import sys
import tempfile
import types
import warnings
from pathlib import Path


def read_json(path):
    with (gzip.open if str(path).endswith("gz") else open)(path, "rb") as file:
        return json.load(file)


def load_host_trace(path):
    nodes = {}
    listed = read_json(path)["nodes"]
    for node in listed:
        rf_id = next(attr["value"] for attr in node["attrs"] if attr["name"] == "rf_id")
        nodes[node["id"]] = types.SimpleNamespace(
            id=node["id"], name=node["name"], rf_id=rf_id, children=[]
        )
    for node in listed:
        if node["ctrl_deps"] != node["id"] and node["ctrl_deps"] in nodes:
            nodes[node["ctrl_deps"]].children.append(nodes[node["id"]])
    return types.SimpleNamespace(get_nodes=lambda: nodes)


def stand_in_for_et_replay():
    """The linker parses its inputs with PARAM's et_replay, which is not on PyPI.

    It needs only each node's id, name, rf_id and children. An installed et_replay is preferred.
    """
    module = types.ModuleType("et_replay")
    module.Node = types.SimpleNamespace
    module.EXECUTION_TRACE_PROCESS_ANNOTATION = "[pytorch|profiler|execution_trace|process]"
    module.EXECUTION_TRACE_THREAD_ANNOTATION = "[pytorch|profiler|execution_trace|thread]"
    module.read_dictionary_from_json_file = read_json
    module.load_execution_trace_file = load_host_trace
    for name in ("et_replay", "et_replay.utils", "et_replay.execution_trace"):
        sys.modules[name] = module


def read_nodes(path):
    """Each node and its attributes, through Chakra's own schema and framing."""
    from chakra.schema.protobuf import et_def_pb2 as schema
    from chakra.src.third_party.utils.protolib import decodeMessage

    node = schema.Node()
    with open(path, "rb") as file:
        decodeMessage(file, schema.GlobalMetadata())
        while decodeMessage(file, node):
            values = ((attr, attr.WhichOneof("value")) for attr in node.attr)
            yield node, {attr.name: getattr(attr, kind) for attr, kind in values if kind}


def operation(node, attributes):
    from chakra.schema.protobuf import et_def_pb2 as schema

    if node.type == schema.COMM_COLL_NODE:
        return schema.CollectiveCommType.Name(attributes["comm_type"]).lower()
    return {schema.COMM_SEND_NODE: "send", schema.COMM_RECV_NODE: "recv"}.get(node.type)


def comm_nodes(path):
    return collections.Counter(filter(None, (operation(*each) for each in read_nodes(path))))


def contents(path):
    """The names of the host's nodes, and all that a simulator reads of the device's."""
    host, device = set(), []
    for node, attributes in read_nodes(path):
        if attributes.get("is_cpu_op", True):
            host.add(node.name)
        else:
            stated = [attributes.get(name) for name in ("comm_size", "pg_name")]
            device.append([node.name, node.duration_micros, operation(node, attributes), *stated])
    return {"host": sorted(host), "device": sorted(device, key=str)}


def link_and_convert(folder, scratch):
    from chakra.src.converter.pytorch_converter import PyTorchConverter
    from chakra.src.trace_link.trace_linker import TraceLinker

    ranks = range(len(list((folder / "host").iterdir())))
    try:
        for rank in ranks:
            found = (folder.glob(f"{stage}/rank-{rank}.json*") for stage in ("host", "kineto"))
            inputs = (str(next(each)) for each in found)
            TraceLinker().link(rank, *inputs, f"{scratch}/{rank}.json")
    except Exception as error:
        return {"link": "crash", "convert": "blocked", "error": repr(error)}
    try:
        for rank in ranks:
            PyTorchConverter().convert(f"{scratch}/{rank}.json", f"{scratch}/{rank}.et", False)
    except Exception as error:
        return {"link": "ok", "convert": "crash", "error": repr(error)}
    nodes = [comm_nodes(f"{scratch}/{rank}.et") for rank in ranks]
    graphs = [contents(f"{scratch}/{rank}.et") for rank in ranks]
    return {"link": "ok", "convert": "ok", "nodes": nodes, "graphs": graphs}


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    if importlib.util.find_spec("et_replay") is None:
        stand_in_for_et_replay()
    for line in sys.stdin:
        with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
            path = Path(line.strip())
            result = contents(path) if path.suffix == ".et" else link_and_convert(path, scratch)
        print(json.dumps(result), flush=True)
