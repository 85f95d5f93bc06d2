import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import READER
from trace_lint import Intervals
from trace_lint.testing import Job

spans = st.lists(st.tuples(st.integers(-5, 30), st.integers(-5, 30)), max_size=6)


def intervals(pairs):
    return Intervals.union_of(*np.array(pairs, dtype=np.int64).reshape(-1, 2).T)


def instants(pairs):
    return {time for start, end in pairs for time in range(start, end)}


def covered(found):
    assert (found.starts[1:] > found.ends[:-1]).all()
    return instants(zip(found.starts, found.ends, strict=True))


@settings(max_examples=150)
@given(spans, spans)
def test_intervals_behave_as_sets_of_instants(first, second):
    a, b = intervals(first), intervals(second)
    assert a.total == len(instants(first))
    assert covered(a | b) == instants(first) | instants(second)
    assert covered(a & b) == instants(first) & instants(second)
    assert covered(a - b) == instants(first) - instants(second)
    assert a.within(np.array([3, -9]), np.array([17, 4])).tolist() == [
        len(instants(first) & instants([window])) for window in ((3, 17), (-9, 4))
    ]


def test_a_kernel_belongs_to_the_step_that_launched_it(tmp_path):
    job = Job(steps=2, first_step=5)
    first, second = job.events("ProfilerStep", rank=0)
    job.events(cat="kernel", rank=0)[0]["ts"] = second["ts"] + 1
    job.events("aten::mm", rank=0)[0]["ts"] = first["ts"] - 1
    job.events("aten::mm", rank=0)[-1]["ts"] = second["ts"] + second["dur"] + 1
    _, trace = READER.read_path(str(job.write(tmp_path, "kineto") / "kineto/rank-0.json"))
    assert trace.step_of(trace.with_role("kernel")).tolist() == [5] * 4 + [6] * 4
    assert trace.step_of(trace.rows(lambda e: e.name == "aten::mm")).tolist() == [-1, 5, 6, -1]


def test_a_host_node_belongs_to_the_latest_step_before_it(tmp_path):
    _, trace = READER.read_path(str(Job(first_step=5).write(tmp_path, "host") / "host/rank-0.json"))
    rows = np.flatnonzero(trace.mask(lambda name: name == "aten::mm" or "process_group" in name))
    assert trace.step_of(rows).tolist() == [-1, 5, 5, 6, 6]
