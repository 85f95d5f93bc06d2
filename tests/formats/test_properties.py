import gzip
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from helpers import read
from trace_lint.formats.host import reader as host
from trace_lint.formats.host import schema as host_schema
from trace_lint.formats.kineto import reader as kineto
from trace_lint.formats.kineto import schema as kineto_schema
from trace_lint.testing import Collective, Job

JOB = Job(ranks=[0], steps=1, collectives=[Collective("broadcast")])
TRICKY = st.sampled_from(
    ['},{"ph"', '},\n{"ph": "X"', "]", '"', "\\", "é€😀", '"traceEvents": [', "a"]
)
NAMES = st.lists(TRICKY | st.text(max_size=4), max_size=3).map("".join)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**65), 2**65)
    | st.floats(allow_nan=False, allow_infinity=False)
    | NAMES,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["ph", "name", "x"]), inner, max_size=2)
    ),
    max_leaves=4,
)
EVENTS = st.fixed_dictionaries(
    {
        "ph": st.just("X"),
        "cat": st.just("cpu_op"),
        "name": NAMES,
        "pid": st.just(1),
        "tid": st.integers(0, 3),
        "ts": st.integers(0, 10**12),
        "dur": st.integers(0, 99),
        "args": st.fixed_dictionaries(
            {"nested": st.lists(st.fixed_dictionaries({"ph": VALUES}), max_size=3)}
        ),
    }
)
LAYOUTS = st.fixed_dictionaries(
    {
        "indent": st.sampled_from([None, 0, 2, "\t"]),
        "separators": st.sampled_from([(",", ":"), (", ", ": "), (" ,\r\n", " : ")]),
        "sort_keys": st.booleans(),
        "ensure_ascii": st.booleans(),
    }
)


@pytest.mark.parametrize("comma", [" ,\r\n", "    ,\r\n"])
@pytest.mark.parametrize("more", [{}, {"args": {"nested": []}}])
def test_white_space_at_the_end_of_a_chunk_is_not_the_end_of_the_file(comma, more):
    decoy = {"ph": "X", "cat": "cpu_op", "name": "", "pid": 1, "tid": 0, "ts": 0, "dur": 0} | more
    document = {"schemaVersion": 1, "before": [decoy], "traceEvents": []}
    data = json.dumps(document, separators=(comma, " : ")).encode()
    assert [chunk for chunk in range(1, 40) if read(data, chunk=chunk)[0].faults] == []


@settings(max_examples=150)
@given(st.lists(EVENTS, max_size=12), st.lists(EVENTS, max_size=2), LAYOUTS, st.integers(1, 900))
def test_streaming_equals_a_whole_parse(events, decoys, layout, chunk):
    document = {"schemaVersion": 1, "before": decoys, "traceEvents": events, "zafter": decoys}
    data = json.dumps(document, **layout).encode()
    summary, trace = read(data, chunk=chunk)
    whole = json.loads(data)
    assert summary.faults == []
    streamed = [
        (trace.label_of(row).name, trace.ts[row], trace.index[row]) for row in range(len(trace))
    ]
    assert streamed == [
        (e["name"], e["ts"] * 1000, at) for at, e in enumerate(whole.pop("traceEvents"))
    ]
    assert trace.header == whole


def paths_in(value, prefix=()):
    members = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value[:1])
        if isinstance(value, list)
        else ()
    )
    for key, member in members:
        yield (*prefix, key)
        yield from paths_in(member, (*prefix, key))


FORMATS = {
    "kineto": (
        JOB.kineto[0]["traceEvents"],
        kineto.event_decoder()[0],
        TypeAdapter(kineto_schema.Event),
    ),
    "linked": (
        JOB.linked(0)["nodes"],
        host.node_decoder(False),
        TypeAdapter(host_schema.LinkedNode),
    ),
}


def accepts(parse, text):
    try:
        parse(text)
    except (msgspec.ValidationError, ValidationError):
        return False
    return True


@pytest.mark.parametrize("kind", FORMATS)
@settings(max_examples=500)
@given(st.data(), VALUES | st.sampled_from([..., "s", "M", "X", 2**63, 2**63 - 1, -1, 1.0]))
def test_the_fast_path_accepts_exactly_what_the_models_accept(kind, data, value):
    records, decode, adapter = FORMATS[kind]
    record = holder = json.loads(json.dumps(data.draw(st.sampled_from(records))))
    *parents, key = data.draw(st.sampled_from(list(paths_in(record))))
    for parent in parents:
        holder = holder[parent]
    if value is ...:
        del holder[key]
    else:
        holder[key] = value
    text = json.dumps(record)
    assert accepts(decode, f"[{text}]") == accepts(adapter.validate_json, text)


def small(document, key, count):
    return json.dumps(document | {key: document[key][:count]}, indent=1).encode()


@pytest.mark.parametrize(
    "data",
    [
        small(JOB.kineto[0], "traceEvents", 4),
        small(JOB.host[0], "nodes", 1),
        gzip.compress(small(JOB.kineto[0], "traceEvents", 4), mtime=0),
    ],
    ids=["kineto", "host", "gzip"],
)
def test_a_cut_at_any_byte_is_a_fault(data):
    for length in range(2, len(data)):
        found = read(data[:length])[0].faults
        assert [fault.kind for fault in found] == ["truncated"], data[:length][-60:]


def test_a_cut_at_any_byte_of_a_graph_is_a_fault_or_a_shorter_graph(tmp_path):
    data = (JOB.write(tmp_path, chakra="g.et") / "g.et").read_bytes()
    whole = read(data, "g.et")[0].records
    unnoticed = [n for n in range(len(data)) if not read(data[:n], "g.et")[0].faults]
    # The format has no end mark, so a cut between two records cannot be seen.
    assert [read(data[:n], "g.et")[0].records for n in unnoticed] == list(range(whole))
