import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

from trace_lint.formats.chakra import batch as chakra_batch
from trace_lint.formats.chakra.proto import frame, messages

Node = messages().node
SMALL = st.sampled_from([0, 1, 2, 7, chakra_batch.MARKER])
NUMBERS = SMALL | st.integers(0, 2**64 - 1)
NODES = st.builds(
    Node,
    id=NUMBERS,
    type=SMALL | st.just(-1),
    duration_micros=NUMBERS,
    ctrl_deps=st.lists(NUMBERS, max_size=3),
    data_deps=st.lists(NUMBERS, max_size=3),
    attr=st.lists(
        st.fixed_dictionaries(
            {"name": st.sampled_from(["is_cpu_op", "other"]), "bool_val": st.booleans()}
        ),
        max_size=1,
    ),
)


@given(st.lists(NODES, max_size=5))
def test_a_batch_equals_its_nodes(nodes):
    batch = chakra_batch.parse([frame(node) for node in nodes])
    assert {name: column.tolist() for name, column in batch._asdict().items()} == {
        "id": [node.id for node in nodes],
        "type": [node.type for node in nodes],
        "duration": [node.duration_micros for node in nodes],
        "is_cpu": [any(a.name == "is_cpu_op" and a.bool_val for a in n.attr) for n in nodes],
        "ctrl_counts": [len(node.ctrl_deps) for node in nodes],
        "ctrl_deps": [dep for node in nodes for dep in node.ctrl_deps],
        "data_counts": [len(node.data_deps) for node in nodes],
        "data_deps": [dep for node in nodes for dep in node.data_deps],
    }


def test_the_last_of_a_repeated_scalar_counts():
    assert chakra_batch.parse([b"\x04\x08\x01\x08\x02"]).id.tolist() == [2]


@pytest.mark.parametrize(
    "fields",
    [{"name": "MARK"}, {"inputs": {"values": "MARK"}}, {"attr": [{"name": "MARK"}, {"name": "a"}]}],
)
def test_damage_in_a_field_that_is_no_column_is_still_seen(fields):
    damaged = frame(Node(id=1, **fields)).replace(b"MARK", b"\xff" * 4)
    with pytest.raises(DecodeError):
        chakra_batch.parse([damaged, frame(Node(id=2, **fields))])
