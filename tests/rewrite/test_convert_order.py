"""The graph keeps the recorded order, and leaves free what overlapped. Times are microseconds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trace_lint
from rewrite.converted import SOURCE, Graph, attributes, convert
from trace_lint.testing import Collective, Job, write_json

START = 10**9
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
STATED = {
    "Collective name": "allreduce",
    "In msg nelems": 8,
    "dtype": "Float",
    "Process Group Name": "0",
}


class Scene:
    """One rank's Kineto trace, slice by slice."""

    def __init__(self):
        self.events = []

    def add(self, cat, name, start, end, track=(9, 1), **args):
        place = {"pid": track[0], "tid": track[1], "ts": START + start, "dur": end - start}
        self.events.append({"ph": "X", "cat": cat, "name": name, **place, "args": args})

    def op(self, name, start, end, thread=1):
        self.add("cpu_op", name, start, end, (9, thread))

    def call(self, name, start, end, thread=1):
        correlation = 1000 + len(self.events)
        self.add("cuda_runtime", name, start, end, (9, thread), correlation=correlation)
        return correlation

    def kernel(self, name, launched, start, end, stream=7, thread=1):
        self.op(f"aten::op_{launched}", launched - 1, launched + 3, thread)
        correlation = self.call("cudaLaunchKernel", launched, launched + 2, thread)
        args = {"correlation": correlation, "stream": stream, **(STATED if "nccl" in name else {})}
        self.add("kernel", name, start, end, (0, stream), **args)

    def record(self, call, start, end, stream=-1, event=None):
        """A call that synchronises, and Kineto's record of what it waited for."""
        args = {"correlation": self.call(call, start, end), "stream": stream}
        if event:
            args["wait_on_stream"], args["wait_on_cuda_event_record_corr_id"] = event
        self.add("cuda_sync", "Sync", start, end, (0, stream), **args)

    def write(self, folder):
        header = {"schemaVersion": 1, "distributedInfo": {"rank": 0, "world_size": 1}}
        return write_json(folder / "rank-0.json", header | {"traceEvents": self.events})

    def graph(self, *names):
        self.write(SOURCE)
        _, (graph,) = convert(None)
        return graph, *(graph.named(name)[0] for name in names)


def test_threads_streams_and_launches():
    scene = Scene()
    scene.kernel("first", 10, 20, 500)
    scene.kernel("second", 30, 500, 900)
    scene.kernel("beside", 50, 60, 700, stream=8)
    graph, first, second, beside, op_30, op_50 = scene.graph(
        "first", "second", "beside", "op_30", "op_50"
    )
    assert graph.follows(op_50, op_30)
    assert graph.follows(second, first)
    assert graph.follows(second, op_30)
    assert graph.are_free(op_50, second)
    assert graph.are_free(beside, first)
    assert graph.are_free(beside, second)
    assert (first.duration_micros, attributes(first)) == (480, {"is_cpu_op": False, "stream": 7})


def overlapped():
    scene = Scene()
    scene.kernel("producer", 10, 15, 1000)
    scene.kernel(ALL_REDUCE, 30, 1002, 3000, stream=20)
    scene.kernel("overlapping", 50, 1001, 2000)
    return scene


def test_a_collective_lies_between_its_producer_and_its_consumer():
    scene = overlapped()
    scene.kernel("consumer", 70, 3002, 4000)
    graph, producer, comm, overlapping, consumer = scene.graph(
        "producer", "nccl", "overlapping", "consumer"
    )
    assert graph.follows(comm, producer)
    assert graph.follows(consumer, comm)
    assert graph.are_free(comm, overlapping)
    assert graph.critical_path() == pytest.approx(4000, abs=30)
    assert graph.critical_path(nccl=0) == pytest.approx(3000, abs=30)


def test_a_recorded_wait_names_the_consumer():
    scene = overlapped()
    scene.kernel("unrelated", 5000, 5005, 5100)
    event = 20, scene.call("cudaEventRecord", 40, 41)
    scene.record("cudaStreamWaitEvent", 6000, 6001, stream=7, event=event)
    scene.kernel("consumer", 6010, 6015, 6100)
    graph, comm, unrelated, consumer = scene.graph("nccl", "unrelated", "consumer")
    assert graph.follows(consumer, comm)
    assert graph.are_free(unrelated, comm)


def test_a_kernel_that_another_stream_held_up():
    scene = Scene()
    scene.kernel("copy_in", 10, 15, 1000, stream=8)
    scene.kernel("held", 30, 1003, 1500)
    (graph,) = scene.graph()
    assert graph.critical_path(copy_in=100) == pytest.approx(600, abs=30)


@pytest.mark.parametrize(
    ("call", "recorded", "awaited"),
    [
        ("cudaDeviceSynchronize", None, {"early", "late"}),
        ("cudaStreamSynchronize", None, {"late"}),
        ("cudaStreamSynchronize", "stream", {"early"}),
        ("cudaEventSynchronize", "event", {"early"}),
    ],
)
def test_the_host_waits_for_the_device(call, recorded, awaited):
    scene = Scene()
    scene.kernel("early", 10, 15, 900)
    event = 7, scene.call("cudaEventRecord", 20, 21)
    scene.kernel("late", 30, 35, 1000, stream=8)
    if recorded:
        scene.record(call, 40, 1005, **{recorded: 7 if recorded == "stream" else event})
    else:
        scene.call(call, 40, 1005)
    scene.op("aten::item", 1010, 1100)
    graph, after = scene.graph("aten::item")
    assert {n for n in ("early", "late") if graph.follows(after, graph.named(n)[0])} == awaited
    # The time spent waiting is a dependency, and not work of the host.
    assert graph.critical_path(early=0, late=0) < 260


def test_the_backward_thread_runs_between_the_forward_pass_and_the_optimizer():
    scene = Scene()
    scene.op("aten::forward", 0, 1000)
    scene.op("aten::backward", 1010, 5000, thread=2)
    scene.op("aten::optimize", 5020, 6000)
    graph, forward, backward, optimize = scene.graph("forward", "backward", "optimize")
    assert graph.follows(backward, forward)
    assert graph.follows(optimize, backward)
    assert graph.critical_path(backward=0) == pytest.approx(2000, abs=30)


def test_an_operator_keeps_its_time_after_a_child_while_another_thread_works():
    scene = Scene()
    scene.op("aten::addmm", 0, 5000)
    scene.op("aten::expand", 10, 20)
    scene.op("aten::pin", 100, 4000, thread=2)
    (graph,) = scene.graph()
    assert sum(node.duration_micros for node in graph.named("addmm")) == 4990


def test_idle_time_on_a_stream_becomes_a_delay():
    scene = Scene()
    for start in range(20, 2020, 10):
        scene.add("kernel", "replayed", start, start + 6, (0, 7), stream=7, correlation=1000)
    scene.add("cuda_runtime", "cudaGraphLaunch", 0, 5, correlation=1000)
    (graph,) = scene.graph()
    assert graph.critical_path() == pytest.approx(2016, abs=20)
    assert {node.duration_micros for node in graph.named("replayed")} == {6}


def test_the_host_waits_for_gloo_and_goes_on_after_it():
    calls = [Collective("all_reduce", wait_us=5000), Collective("broadcast", wait_us=3000)]
    _, (graph, _) = convert(Job(2, 1, calls, backend="gloo"))
    first, second = graph.comm_nodes
    assert (first.duration_micros, second.duration_micros) == (5000, 3000)
    assert graph.follows(second, first)
    assert graph.follows(graph.named("MmBackward0")[0], second)
    assert graph.critical_path() - graph.critical_path(allreduce=0) == pytest.approx(5000, abs=30)


times = st.integers(1, 3000)
kernels = st.tuples(st.sampled_from(["gemm", ALL_REDUCE]), times, times, st.integers(0, 500))


@settings(max_examples=25)
@given(
    st.lists(st.tuples(kernels, st.integers(7, 9), st.integers(1, 2)), min_size=1, max_size=8),
    st.lists(st.tuples(times, st.integers(0, 900)), max_size=3),
)
def test_times_that_contradict_each_other_make_no_cycle(tmp_path_factory, launched, syncs):
    scene, folder = Scene(), tmp_path_factory.mktemp("scene")
    for (name, launch, start, duration), stream, thread in launched:
        scene.kernel(name, launch, start, start + duration, stream, thread)
    for start, duration in syncs:
        scene.call("cudaDeviceSynchronize", start, start + duration)
    (folder / "settings.toml").write_text('ignore = ["bad-timestamp"]')
    trace_lint.convert(scene.write(folder / "in"), folder / "out", config=folder / "settings.toml")
    graph = Graph(folder / "out" / "chakra.0.et")
    assert len(graph.named("gemm")) + len(graph.named("nccl")) == len(launched)


def test_astra_sim_gets_delays_only_while_the_whole_device_is_idle():
    scene = Scene()
    scene.kernel("stalled", 10, 2000, 5000)
    scene.kernel("beside", 30, 4000, 4500, stream=8)
    scene.write(SOURCE)
    _, (graph,) = convert(None, for_tool="astra-sim")
    (delay,) = graph.named("[delay]")
    assert (delay.duration_micros, attributes(delay)) == (1990, {"is_cpu_op": False})
    assert graph.follows(graph.named("stalled")[0], delay)


def in_slots(scene):
    scene.write(SOURCE)
    result, (graph,) = convert(None, for_tool="astra-sim")
    return result.graphs[0].in_slots_us, graph


def test_astra_sim_gets_the_time_of_overlapping_streams_once():
    scene = Scene()
    scene.kernel("side", 5, 10, 3000, stream=8)
    scene.kernel("first", 20, 25, 1000)
    scene.kernel("second", 40, 1000, 2000)
    time, graph = in_slots(scene)
    assert time == pytest.approx(3000, abs=30)
    lengths = [graph.named(name)[0].duration_micros for name in ("first", "second", "side")]
    assert lengths == [975, 1000, 1015]


def test_astra_sim_lets_no_backlog_hold_up_another_stream():
    scene = Scene()
    for number in range(20):
        scene.kernel("backlog", 10 + 5 * number, 20 + 500 * number, 520 + 500 * number)
    scene.kernel("urgent", 200, 210, 220, stream=8)
    scene.call("cudaStreamSynchronize", 215, 225)
    scene.op("aten::after", 230, 9000)
    assert in_slots(scene)[0] == pytest.approx(10_020, abs=30)


@pytest.mark.parametrize(("resumes", "pinning"), [(5050, 4000), (7000, 0)])
def test_astra_sim_gets_background_work_only_if_it_was_waited_for(resumes, pinning):
    scene = Scene()
    scene.kernel("first", 10, 15, 20)
    scene.op("aten::busy", 20, 1000)
    scene.op("aten::pin_memory", 100, 5000, thread=2)
    scene.kernel("next", resumes, resumes + 5, resumes + 10)
    time, graph = in_slots(scene)
    assert time == pytest.approx(resumes, abs=30)
    assert graph.named("pin_memory")[0].duration_micros == pinning


@pytest.mark.parametrize(("lasts", "is_blocked"), [(20, False), (400, True)])
def test_only_a_slow_call_waited_for_its_copy(lasts, is_blocked):
    scene = Scene()
    correlation = scene.call("cudaMemcpyAsync", 0, lasts)
    scene.add("gpu_memcpy", "moved", 10, lasts - 2, (0, 7), correlation=correlation, stream=7)
    scene.op("aten::after", 500, 600)
    graph, moved, after = scene.graph("moved", "aten::after")
    assert graph.follows(after, moved) == is_blocked


def test_a_free_that_returns_while_the_device_is_busy_waited_for_nothing():
    scene = Scene()
    scene.kernel("done", 10, 15, 50)
    scene.kernel("running", 20, 50, 900)
    scene.call("cudaFree", 100, 105)
    scene.op("aten::after", 110, 200)
    graph, done, after = scene.graph("done", "aten::after")
    assert graph.are_free(after, done)
