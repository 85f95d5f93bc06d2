import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import READER
from trace_lint import Summary, digest
from trace_lint.execution import inspect_file
from trace_lint.model.collectives import Call, Calls, CommNode, CommNodes, Part
from trace_lint.model.table import Stored
from trace_lint.testing import Collective, Job
from trace_lint.toolkit.arrays import ABSENT

# Around the limit of each integer type that a column may choose.
EDGES = [sign * (2**bits + by) for bits in (7, 15, 31) for by in (-1, 0, 1) for sign in (1, -1)]
numbers = st.sampled_from([0, 1, -1, 2**63 - 1, *EDGES])
parts = st.builds(Part, role=st.sampled_from(["c10d", "record"]), rf_id=numbers)
calls = st.lists(
    st.builds(
        Call,
        op=st.sampled_from(["send", "all_reduce", "barrier"]),
        name=st.just("name"),
        record=numbers,
        parts=st.lists(parts, max_size=3),
        backend=st.sampled_from([None, "nccl", "gloo"]),
        group=st.sampled_from([None, "0", "1"]),
        group_size=st.sampled_from([None, 1, 2]),
        in_elements=st.none() | numbers,
        out_elements=st.sampled_from([None, 0]),
        timed=st.booleans(),
    ),
    max_size=8,
)


@settings(max_examples=60)
@given(calls)
def test_a_table_gives_back_its_records_and_their_columns(records):
    sent = msgspec.msgpack.encode(Calls.of(records).stored)
    table = Calls(msgspec.msgpack.decode(sent, type=Stored))
    assert list(table) == [table[at] for at in range(len(records))] == records
    assert (table[1:3], table[::-2], table[3:1]) == (records[1:3], records[::-2], [])
    sizes = [call.in_elements for call in records]
    assert table.values("in_elements") == sizes
    assert table.numbers("in_elements", 7).tolist() == [7 if n is None else n for n in sizes]
    assert list(table.tally("in_elements").items()) == [
        (size, sizes.count(size)) for size in dict.fromkeys(sizes)
    ]
    for field in ("in_elements", "group"):
        values, codes = table.coded(field)
        assert [values[code] for code in codes] == [getattr(call, field) for call in records]
    kinds, kind = table.kinds("op", "group")
    assert [kinds[at] for at in kind] == [(call.op, call.group) for call in records]
    assert table.where(table.mask("group")) == [call for call in records if call.group]
    assert table.moves_nothing.tolist() == [call.moves_nothing for call in records]
    assert table.expects_kernel.tolist() == [call.expects_kernel for call in records]
    ids, rows = table.rf_ids
    assert list(zip(rows, ids, strict=True)) == [
        (row, rf_id) for row, call in enumerate(records) for rf_id in call.rf_ids
    ]


def test_a_table_serves_where_a_list_did():
    records = [Call("send", "send", at, [Part("record", at)] * (at % 3)) for at in range(2500)]
    table = Summary("kineto", calls=records).calls
    assert table == records
    assert table[-1] == records[-1]
    assert table[:1] == records[:1]
    with pytest.raises(IndexError):
        table[2500]
    with pytest.raises(KeyError, match="a Call has no `size`; it has op, name"):
        table.values("size")


def test_columns_can_be_replaced():
    table = Calls.of([Call("send", "send", at, []) for at in range(2)])
    changed = table.replace(peer=np.array([ABSENT, 3]), dtype=["Float", None])
    assert [(call.peer, call.dtype) for call in changed] == [(None, "Float"), (3, None)]
    assert table.values("peer") == [None, None]


def test_ids_past_63_bits_and_containers_survive():
    absent = dict.fromkeys(CommNode.__struct_fields__)
    nodes = [
        CommNode(**absent | {"id": 2**64 - 1, "mistyped": {"comm_size": "float"}, "ready": 0.5}),
        CommNode(**absent | {"id": 1, "mistyped": {}, "dimensions": [True], "ready": 2.0}),
    ]
    assert CommNodes.of(nodes) == nodes


def test_a_collective_leaves_the_worker_in_under_100_bytes(tmp_path):
    sizes = [Collective("all_reduce", 1000 + at) for at in range(250)]
    summary, _ = READER.read_path(
        str(Job(collectives=sizes).write(tmp_path, "kineto") / "kineto/rank-0.json")
    )
    stored = msgspec.msgpack.encode([summary.calls.stored, summary.kernels.stored])
    assert len(summary.calls) == len(summary.kernels) == 500
    assert len(stored) < 100 * 500


def test_a_digest_may_still_return_the_calls_as_a_list(tmp_path):
    @digest()
    def all_calls(trace: "KinetoTrace") -> list[Call]:  # noqa: F821
        return trace.summary.calls

    summary, trace = READER.read_path(str(Job().write(tmp_path, "kineto") / "kineto/rank-0.json"))
    encoded = inspect_file.encode(all_calls.compute(trace))
    assert msgspec.msgpack.decode(encoded, type=list[Call]) == list(summary.calls)
