"""A graph of one capture gives the job's true time on slower and on faster networks.

WHAT_IF_SEEDS=1000 tries that many random programs.
"""

import os
import re

import pytest

from rewrite.converted import OUT, SOURCE, attributes, convert
from rewrite.programs import MB, RECORDED, WAITS, Cluster, play, random_program
from rewrite.simulator import simulate

SPEEDS = (0.1, 1, 10)


def converted(program, size, recorded=None, **options):
    play(program, size).write(SOURCE, recorded)
    result, graphs = convert(None, for_tool="astra-sim", **options)
    assert result
    return result, graphs


def assert_answers(program, size=2, tolerance=0.02, **options):
    result, graphs = converted(program, size, **options)
    simulated = [simulate(graphs, OUT, RECORDED * speed) for speed in SPEEDS]
    true = [play(program, size, RECORDED * speed).time for speed in SPEEDS]
    assert simulated == pytest.approx(true, rel=tolerance)
    assert max(graph.in_slots_us for graph in result.graphs) == pytest.approx(true[1], rel=0.02)
    return result, graphs


@pytest.mark.parametrize("seed", range(int(os.environ.get("WHAT_IF_SEEDS", "30"))))
def test_random_programs(seed):
    assert_answers(*random_program(seed), tolerance=0.1)


@pytest.mark.parametrize("style", WAITS)
def test_buckets_are_awaited_after_the_backward_pass(style):
    def program(job):
        works = []
        for _ in range(5):
            job.compute(300, 8)
            works.append(job.call("all_reduce", 4 * MB))
        for work in works:
            job.wait(work, style)
            job.compute(20)

    assert_answers(program)


@pytest.mark.parametrize("style", WAITS)
def test_a_wait_that_a_slow_host_hides(style):
    def program(job):
        for _ in range(4):
            job.compute(700)
            job.wait(job.call("all_reduce", 4 * MB), style)
            job.think(1500)

    assert_answers(program)


@pytest.mark.parametrize("style", WAITS)
def test_a_wait_straight_after_a_prefetch_is_for_the_gather_before(style):
    def program(job):
        work = job.call("all_gather", 3 * MB)
        for _ in range(5):
            following = job.call("all_gather", 3 * MB)
            job.wait(work, style)
            job.think(1200)
            job.compute(1000)
            work = following
        job.wait(work, style)

    assert_answers(program)


def test_a_number_tells_a_wait_that_is_out_of_order():
    def program(job):
        first, second = job.call("all_reduce", MB), job.call("all_reduce", 10 * MB)
        job.think(1000)
        job.wait(second, "numbered")
        job.compute(4000)
        job.wait(first, "numbered")

    assert_answers(program)


def test_one_wait_for_several_collectives_is_for_the_last():
    def program(job):
        works = [job.call("all_reduce", 5 * MB) for _ in range(3)]
        job.think(1000)
        job.wait(works[-1])
        job.compute(4000)

    assert_answers(program)


@pytest.mark.parametrize("style", ["named", "nameless"])
def test_waits_within_the_backward_pass_are_not_for_ddps_buckets(style):
    def program(job):
        with job.backward_node("AccumulateGrad"):
            bucket = job.call("all_reduce", 8 * MB)
        job.think(800)
        with job.backward_node("ToCopyBackward0"):
            with job.on_side_stream():
                copied = job.mark()
            job.wait(copied)
            job.compute(3000)
        with job.backward_node("AllToAllBackward"):
            exchange = job.call("all_to_all", 12 * MB)
        job.compute(10)
        job.think(4000)
        with job.backward_node("WaitBackward"):
            job.wait(exchange, style)
            job.compute(2500)
        job.wait(bucket)

    assert_answers(program)


@pytest.mark.parametrize("sync_records", [False, True])
def test_a_side_stream_passes_a_gather_on_as_in_fsdp(sync_records):
    def gather(job):
        with job.on_side_stream():
            job.compute(10)
            job.wait(job.call("all_gather", 4 * MB), "named")
            return job.mark()

    def program(job):
        job.sync_records = sync_records
        gathered = gather(job)
        for _ in range(4):
            job.wait(gathered)
            job.compute(100)
            gathered = gather(job)
            job.think(400)
            job.compute(1800)
        job.wait(gathered)

    assert_answers(program, tolerance=0.05)


def test_a_stream_sync_does_not_wait_for_an_open_collective():
    def program(job):
        job.compute(100)
        work = job.call("all_reduce", 8 * MB)
        job.think(700)
        job.sync("cudaStreamSynchronize")
        job.think(4000)
        job.wait(work)

    assert_answers(program)


def test_a_launch_that_blocks_on_a_full_queue_is_no_work():
    def program(job):
        job.queue = 32
        job.wait(job.call("all_reduce", 200 * MB))
        job.compute(30, 60)
        job.think(2000)

    assert_answers(program)


def test_a_slow_launch_is_work_even_while_kernels_end():
    def program(job):
        job.compute(25, 40)
        job.compute(25, launch=3000)
        job.wait(job.call("all_reduce", 10 * MB))

    _, (graph, _) = assert_answers(program)
    assert sum(node.duration_micros >= 3000 for node in graph.named("cudaLaunchKernel")) == 2


@pytest.mark.parametrize("lasts", [3, 5000])
def test_a_free_waits_for_the_device_and_then_does_its_own_work(lasts):
    def program(job):
        job.wait(job.call("all_reduce", 100 * MB))
        job.sync("cudaFree", lasts)
        job.think(1000)

    assert_answers(program)


@pytest.mark.parametrize("op", ["broadcast", "reduce"])
@pytest.mark.parametrize("size", [2, 4])
def test_rooted_collectives_follow_the_bandwidth(op, size):
    def program(job):
        job.compute(2000, slow_rank=1)
        job.wait(job.call(op, 60 * MB))

    result, _ = assert_answers(program, size)
    assert f"as ASTRA-sim does not model a {op}" in " ".join(result.notes)


def test_a_second_thread_takes_no_time_from_the_first():
    def program(job):
        job.pin(6000)
        job.think(6500)
        job.wait(job.call("all_reduce", 10 * MB))

    assert_answers(program)


def test_a_transfer_starts_only_when_its_receiver_is_ready():
    def program(job):
        for _ in range(4):
            job.compute(1500, slow_rank=1)
            job.wait(job.transfer(0, 1, 20 * MB), "numbered")

    _, graphs = assert_answers(program)
    assert [len(graph.named("[ready]")) for graph in graphs] == [8, 8]
    assert {attributes(node)["comm_size"] for node in graphs[1].named("[ready]")} == {1}


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("op", ["all_reduce", "all_gather"])
def test_a_small_send_does_not_wait_for_the_end_of_an_open_collective(op, size):
    def program(job):
        work = job.call(op, 80 * MB + 1)
        job.compute(300)
        job.wait(job.transfer(0, 1, MB), "numbered")
        job.compute(4000)
        job.wait(work, "numbered")
        job.wait(job.call("reduce_scatter", 40 * MB), "numbered")

    result, graphs = assert_answers(program, size, tolerance=0.05)
    for graph in graphs:
        written = graph.comms("comm_size")
        assert sum(size for name, size in written if name == op) == 2 * (80 * MB + 1)
        assert written.count(("reduce_scatter", 40 * MB)) == 2
    assert {row.collectives for row in result.ledger} == {2}
    assert f"{op}: written in pieces" in " ".join(result.notes)


def test_a_thread_that_only_polls_lengthens_the_window_and_not_the_graph():
    job = play(lambda job: job.wait(job.call("all_reduce", 10 * MB)), 2)
    steps_took = job.time
    for device in job.devices:
        device.thread, device.clock = 9, device.clock + 20_000
        device.runtime("cudaEventQuery")
    job.write(SOURCE)
    result, _ = convert(None, for_tool="astra-sim")
    assert [g.in_slots_us for g in result.graphs] == pytest.approx([steps_took] * 2, rel=0.02)
    assert all(graph.recorded_us > 20_000 for graph in result.graphs)


@pytest.mark.parametrize("late", [0, 5000])
def test_the_wait_for_a_recording_that_began_later_is_no_part_of_a_step(late):
    def program(job):
        job.compute(1000)
        job.wait(job.call("all_reduce", 10 * MB))

    job = Cluster(2, RECORDED)
    job.devices[1].clock = late
    program(job)
    job.sync()
    job.write(SOURCE)
    result, graphs = convert(None, for_tool="astra-sim")
    assert simulate(graphs, OUT, RECORDED) == pytest.approx(job.time - late, rel=0.02)
    assert ("recording began later" in " ".join(str(result).split())) == bool(late)


def test_a_host_that_lags_hides_the_last_bucket_only_so_far():
    def program(job):
        work = job.call("all_reduce", 10 * MB)
        job.wait(work)
        for _ in range(10):
            job.think(600)
            job.compute(20)

    _, graphs = assert_answers(program)
    fast, slow, slower = (simulate(graphs, OUT, RECORDED / by) for by in (1, 10, 20))
    assert (slow, slower > 1.5 * fast) == (fast, True)


def test_the_starting_network_has_the_bandwidth_of_the_capture():
    def program(job):
        job.compute(3000, slow_rank=2)
        job.wait(job.call("all_reduce", 60 * MB))
        job.wait(job.call("all_gather", 100))

    converted(program, 3)
    network = (OUT / "network.yml").read_text()
    assert "npus_count: [3]" in network
    bandwidth = float(re.search(r"bandwidth: \[(.*)\]", network)[1])
    assert bandwidth * 2**30 / 10**6 == pytest.approx(RECORDED, rel=0.01)


def test_the_bytes_of_small_collectives_are_not_taken_for_latency():
    def program(job):
        job.wait(job.call("all_reduce", 60 * MB))
        job.wait(job.call("all_reduce", MB))

    converted(program, 2)
    latency = float(re.search(r"latency: \[(.*)\]", (OUT / "network.yml").read_text())[1])
    # A collective here lasts a microsecond more than its bytes take, and crosses four links.
    assert latency == pytest.approx(250, rel=0.05)


def test_a_high_latency_is_not_paid_for_many_pieces():
    def program(job):
        job.bandwidth = 1
        job.wait(job.call("all_reduce", 100))
        job.bandwidth = RECORDED
        work = job.call("all_reduce", 200 * MB)
        job.wait(job.transfer(0, 1, 2 * MB), "numbered")
        job.wait(work, "numbered")

    _, (graph, _) = converted(program, 2)
    pieces = [size for op, size in graph.comms("comm_size") if op == "all_reduce" and size > 100]
    # Each further piece costs 100 us, and the whole takes 10,000.
    assert len(pieces) in (2 * 4, 2 * 5)


def mesh(job):
    """Two pipeline stages of four ranks, each with two axes."""
    job.wait(job.call("all_gather", 6 * MB, [(0, 1), (2, 3), (4, 5), (6, 7)]), "numbered")
    job.compute(1000)
    for rank in range(4):
        job.wait(job.transfer(rank, rank + 4, 10 * MB), "numbered")
    job.compute(1000)
    job.wait(job.call("all_reduce", 20 * MB, [(0, 2), (1, 3), (4, 6), (5, 7)]), "numbered")
    job.wait(job.call("all_reduce", 8, [(0, 1, 4, 5), (2, 3, 6, 7)]), "numbered")
    job.wait(job.call("all_reduce", 8), "numbered")


@pytest.mark.parametrize("recorded", [(0, 4), (3, 5)])
def test_one_rank_of_each_stage_stands_for_the_whole_mesh(recorded):
    result, graphs = assert_answers(mesh, 8, recorded=recorded, fill_ranks=True)
    originals = [None if rank in recorded else recorded[rank // 4] for rank in range(8)]
    assert [graph.copy_of for graph in result.graphs] == originals
    assert [graph.metadata.get("copy_of_rank") for graph in graphs] == originals
    assert ("send", 2, 6, 10 * MB) in graphs[2].comms("comm_src", "comm_dst", "comm_size")
