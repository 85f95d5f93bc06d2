"""What it is measured against: ``python peers.py orjson|protobuf|pickle|hta|chakra PATH``."""

import importlib
import sys


def parse_with_orjson(folder: str) -> None:
    import os

    import orjson

    for entry in os.scandir(folder):
        with open(entry, "rb") as file:
            text = file.read()
        # orjson gives up on the damaged shape, so it is given the text without the backslashes.
        orjson.loads(text.replace(b'\\"', b'"') if "backslash" in folder else text)


def parse_with_protobuf(path: str) -> None:
    """Parse each length-prefixed message and drop it, with the descriptor that lies beside it."""
    from google.protobuf import descriptor_pool, message_factory

    pool = descriptor_pool.DescriptorPool()
    with open(path + ".descriptor", "rb") as file:
        pool.AddSerializedFile(file.read())
    parse, parse_node = (
        message_factory.GetMessageClass(pool.FindMessageTypeByName(name)).FromString
        for name in ("et.GlobalMetadata", "et.Node")
    )
    with open(path, "rb") as file:
        data = file.read()
    position = 0
    while position < len(data):
        length = shift = 0
        while data[position] >= 0x80:
            length |= (data[position] & 0x7F) << shift
            position, shift = position + 1, shift + 7
        length |= data[position] << shift
        parse(data[position + 1 : position + 1 + length])
        parse, position = parse_node, position + 1 + length


def unpickle(folder: str) -> None:
    """Load each of the benchmark's own dumps, and drop it."""
    import os
    import pickle

    for entry in os.scandir(folder):
        with open(entry, "rb") as file:
            pickle.loads(file.read())


def load_with_hta(folder: str) -> None:
    importlib.import_module("hta.trace_analysis").TraceAnalysis(trace_dir=folder)


def link_and_convert(folder: str) -> None:
    """Both of Chakra's steps for every rank, in one process, so that it imports only once."""
    import tempfile
    from pathlib import Path

    sys.path.append(str(Path(__file__).parents[1] / "tests" / "integration"))
    importlib.import_module("chakra_runner").stand_in_for_et_replay()
    linker = importlib.import_module("chakra.src.trace_link.trace_linker").TraceLinker
    converter = importlib.import_module("chakra.src.converter.pytorch_converter").PyTorchConverter
    for rank in range(len(list(Path(folder, "host").iterdir()))):
        with tempfile.TemporaryDirectory() as scratch:
            inputs = (f"{folder}/{stage}/rank-{rank}.json" for stage in ("host", "kineto"))
            linker().link(rank, *inputs, f"{scratch}/linked.json")
            converter().convert(f"{scratch}/linked.json", f"{scratch}/graph.et", False)


if __name__ == "__main__":
    peers = {
        "orjson": parse_with_orjson,
        "protobuf": parse_with_protobuf,
        "pickle": unpickle,
        "hta": load_with_hta,
        "chakra": link_and_convert,
    }
    peers[sys.argv[1]](sys.argv[2])
