import gzip
import json

import pytest

from helpers import FIXTURES, FLAT, forecast, launches_of, respell, set_args, update
from trace_lint.model import chakra
from trace_lint.testing import (
    Collective,
    Job,
    Node,
    comm,
    comp,
    lint,
    only,
    write_graph,
    write_json,
)
from trace_lint_rules.tools.hta import forecast as hta


def rename_kernels(old, new):
    def change(job):
        for event in job.events(old, cat="kernel"):
            event["name"] = new + event["name"]

    return change


def shift_by_fractions(job):
    for event in job.events(cat="kernel"):
        event.update(ts=event["ts"] + 0.25, dur=2.5)


@pytest.mark.parametrize(
    ("change", "step", "outcomes", "said"),
    [
        (rename_kernels("nccl", "void "), "comm_comp_overlap", ("empty", "empty"), "NaN"),
        (
            rename_kernels("nccl", "void ncclKernel"),
            "gpu_kernel_breakdown",
            ("wrong", "ok"),
            "38% of GPU time",
        ),
        (
            rename_kernels("sgemm", "hipblas"),
            "gpu_kernel_breakdown",
            ("ok", "wrong"),
            "as communication",
        ),
        (
            rename_kernels("sgemm", "SyncBN"),
            "gpu_kernel_breakdown",
            ("wrong", "wrong"),
            "58% of GPU time",
        ),
        (rename_kernels("nccl", "ncclKernel"), "potential_stragglers", ("ok", "ok"), ""),
        (lambda job: None, "potential_stragglers", ("crash", "crash"), "ncclKernel*"),
        (shift_by_fractions, "temporal_breakdown", ("wrong", "wrong"), "rounds"),
        (
            lambda job: job.drop(job.events("Step", rank=1)),
            "load",
            ("empty", "empty"),
            "rank-1.json",
        ),
        (lambda job: job.drop(job.events(rank=1)), "load", ("crash", "wrong"), "no events"),
        (
            lambda job: update(job.events("Step"), name="ProfilerStep"),
            "load",
            ("crash", "crash"),
            "#number",
        ),
        (
            lambda job: update(job.events(cat="cuda_runtime"), name="cuLaunchKernelEx"),
            "queue_length_summary",
            ("empty", "ok"),
            "cuLaunchKernelEx",
        ),
        (
            lambda job: update(launches_of(job, "sgemm"), name="cudaGraphLaunch"),
            "cuda_kernel_launch_stats",
            ("wrong", "wrong"),
            "omits 40%",
        ),
        (
            lambda job: update(job.events(cat="cuda_runtime"), cat="Runtime"),
            "critical_path_analysis",
            ("crash", "crash"),
            "Runtime",
        ),
    ],
)
def test_hta(change, step, outcomes, said, tmp_path):
    job = Job()
    change(job)
    report = lint(job.write(tmp_path, "kineto"))
    found = [forecast(report, "hta", step, version) for version in ("0.5.0", "0.6.1")]
    assert tuple(each.outcome for each in found) == outcomes
    assert said in found[0].reason + found[1].reason
    assert all(each.hint for each in found if each.outcome != "ok")


def test_hta_loads_minified_ranks_as_one(tmp_path):
    respell(Job().write(tmp_path, kineto=FLAT) / "rank-1.json", b'"rank": 1', b'"rank":1')
    found = forecast(lint(tmp_path), "hta", "load")
    assert found.outcome == "wrong"
    assert "rank-0.json and rank-1.json for rank 0" in found.reason


def test_hta_trips_over_other_json_in_the_folder(tmp_path):
    (Job().write(tmp_path, kineto=FLAT) / "z-config.json").write_text("{}")
    report = lint(tmp_path)
    assert forecast(report, "hta", "load").outcome == "crash"
    assert forecast(report, "hta", "temporal_breakdown").outcome == "blocked"
    assert forecast(report, "hta", "load", "0.6.1").outcome == "wrong"


def test_python_accepts_nan_so_hta_loads_it(tmp_path):
    respell(Job().write(tmp_path, kineto=FLAT) / "rank-1.json", b"12.5", b"NaN")
    report = lint(tmp_path)
    assert only(report, "invalid-json").key == "constant"
    assert forecast(report, "hta", "load").outcome == "ok"


@pytest.mark.parametrize(
    ("beside", "version", "outcome"),
    [
        ({}, "0.5.0", "ok"),
        ({"pandas": (2, 3)}, "0.5.0", "ok"),
        ({"pandas": (3, 1)}, "0.5.0+pandas3", "crash"),
        ({"HolisticTraceAnalysis": (0, 6, 0)}, "0.6.1", "ok"),
    ],
)
def test_the_installed_versions_are_shown(beside, version, outcome, monkeypatch):
    monkeypatch.setattr(hta, "installed", beside.get)
    report = lint(FIXTURES / "sound-kineto")
    found = forecast(report, "hta", "critical_path_analysis")
    assert (found.version, found.outcome) == (version, outcome)
    assert forecast(report, "hta", "critical_path_analysis", "0.5.0").outcome == "ok"


def with_op(op, **options):
    return lambda: Job(collectives=[Collective(op, **options)])


def changed(change):
    def make():
        job = Job()
        change(job)
        return job

    return make


def schema(name):
    return changed(lambda job: update(job.host.values(), schema=name))


@pytest.mark.parametrize(
    ("make", "link", "convert", "said"),
    [
        (Job, "ok", "ok", ""),
        (with_op("reduce"), "ok", "crash", "ValueError"),
        (with_op("gather"), "ok", "wrong", "gather to all_to_all"),
        (with_op("send"), "ok", "wrong", "no peer"),
        (
            with_op("all_reduce", kernel="mscclKernel"),
            "ok",
            "wrong",
            "takes mscclKernel for compute",
        ),
        (schema("1.0.4-chakra.0.0.4"), "ok", "crash", "Unsupported schema"),
        (schema("2.0.0"), "crash", "blocked", "No corresponding node creation"),
        (lambda: Job(backend="gloo"), "crash", "blocked", "KeyError: 'cuda_runtime'"),
        (changed(lambda job: job.drop(job.events("Step"))), "crash", "blocked", "cannot unpack"),
        (
            changed(lambda job: job.drop(job.nodes("Step"))),
            "wrong",
            "wrong",
            "(2 broadcast) will be lost",
        ),
        (
            changed(lambda job: set_args(job.events(), {"External id": None})),
            "wrong",
            "wrong",
            "several kernels",
        ),
    ],
)
def test_chakra_from_the_host_and_kineto_traces_alone(make, link, convert, said, tmp_path):
    report = lint(make().write(tmp_path, "host", "kineto"))
    found = [forecast(report, "chakra", step) for step in ("link", "convert")]
    assert [each.outcome for each in found] == [link, convert]
    assert said in " ".join(each.reason + each.error for each in found)


def close_a_cycle(nodes):
    nodes[4]["inter_thread_dep"] = nodes[6]["id"]


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (close_a_cycle, "Cyclic"),
        (lambda nodes: nodes[4].update(inter_thread_dep=99999), "KeyError"),
        (list.reverse, "RecursionError"),
    ],
)
def test_convert_from_a_linked_trace_alone(change, error, tmp_path):
    linked = Job(ranks=[0], steps=1, operators=2200).linked(0)
    assert (
        forecast(lint(write_json(tmp_path / "a.json", linked)), "chakra", "convert").outcome == "ok"
    )
    change(linked["nodes"])
    assert (
        error in forecast(lint(write_json(tmp_path / "a.json", linked)), "chakra", "convert").error
    )


def test_a_forecast_links_to_the_findings_that_cause_it():
    report = lint(FIXTURES / "lost-broadcasts")
    rules = {
        report.findings[number - 1].rule for number in forecast(report, "chakra", "link").findings
    }
    assert rules == {"orphaned-subtree", "dropped-collective"}


def hashed(op):
    return lambda: Job(collectives=[Collective(op, group="a1f")], groups={"a1f": [0, 1]})


@pytest.mark.parametrize(
    ("make", "outcome", "said"),
    [
        (Job, "ok", ""),
        (with_op("all_reduce", dtype="signed char"), "ok", ""),
        (with_op("all_reduce", dtype="unsigned char"), "ok", ""),
        (with_op("all_reduce", dtype="Float8_e4m3fn"), "wrong", "float8_e4m3fn"),
        (with_op("broadcast", peer=5), "crash", "IndexError"),
        (with_op("all_reduce", group="7", ranks=[0, 1]), "crash", "KeyError: 7"),
        (hashed("all_reduce"), "wrong", "every rank"),
        (hashed("broadcast"), "crash", "TypeError"),
        (schema("1.0.2-chakra.0.0.4"), "crash", "Only support"),
        (lambda: Job(backend="gloo"), "empty", "gloo"),
    ],
)
def test_param(make, outcome, said, tmp_path):
    found = forecast(lint(make().write(tmp_path, "host")), "param", "comm_replay")
    assert found.outcome == outcome
    assert said in found.reason + found.error


def test_param_is_told_its_file_names(tmp_path):
    found = forecast(lint(Job().write(tmp_path, host="et_{}.json")), "param", "comm_replay")
    assert "rank-N.json" in found.reason


def send(node, after=(), **attrs):
    return comm(node, "send", after, **{"comm_dst": 1} | attrs)


def recv(node, after=(), **attrs):
    return comm(node, "recv", after, **{"comm_src": 0} | attrs)


def both(*nodes):
    return list(nodes), list(nodes)


REDUCE = comm(2, "all_reduce", [1])
SIMULATIONS = {
    "collectives": (both(comp(1), REDUCE, comm(3, "all_gather", [2])), "ok"),
    "send and receive": (([comp(1), send(2, [1]), comp(3, [2])], [recv(1), comp(2, [1])]), "ok"),
    "unmatched broadcast": (([comp(1), comm(2, "broadcast", [1])], [comp(1)]), "ok"),
    "one more collective": (([comp(1), REDUCE], [comp(1)]), "stall"),
    "sizes differ": (
        ([comp(1), REDUCE], [comp(1), comm(2, "all_reduce", [1], comm_size=8)]),
        "stall",
    ),
    "both receive first": (
        ([recv(1, comm_src=1), comp(2, [1]), send(3, [2])], [recv(1), send(2, [1], comm_dst=0)]),
        "stall",
    ),
    "a join waits for both": (
        (
            [send(1), recv(2, comm_src=1), comp(3, [1, 2]), send(4, [3])],
            [recv(1), recv(2), comp(3, [1, 2]), send(4, [3], comm_dst=0)],
        ),
        "stall",
    ),
    "unreceived send": (([send(1)], [comp(1)]), "wrong"),
    "barrier later": (both(comp(1), comm(2, "barrier", [1])), "stall"),
    "barrier at the start": (both(comm(1, "barrier")), "crash"),
    "metadata": (both(Node(1, chakra.METADATA)), "crash"),
    "invalid first": (both(Node(1, chakra.INVALID), REDUCE), "stall"),
    "cycle behind a free node": (both(comp(1), comp(2, [3]), comp(3, [2])), "wrong"),
    "unlisted group": (both(comm(1, "all_reduce", pg_name="1")), "crash"),
    "tiny all-gather": (both(comm(1, "all_gather", comm_size=3)), "stall"),
}


def simulate(folder, graphs, **options):
    for rank, nodes in enumerate(graphs):
        write_graph(folder / f"chakra.{rank}.et", nodes)
    return forecast(lint(folder, **options), "astra-sim", "simulate")


@pytest.mark.parametrize("name", SIMULATIONS)
def test_astra_sim(name, tmp_path):
    graphs, outcome = SIMULATIONS[name]
    assert simulate(tmp_path, graphs).outcome == outcome


@pytest.mark.parametrize(
    ("groups", "outcome"),
    [
        ({"1": [0, 1]}, "ok"),
        ({"1": [0]}, "stall"),
        ({"1": [1, 2]}, "crash"),
        ({"0": [0, 1], "1": [0, 1]}, "crash"),
    ],
)
@pytest.mark.parametrize("beside", [True, False])
def test_astra_sim_with_a_group_file(groups, outcome, beside, tmp_path):
    (tmp_path / "run").mkdir()
    path = tmp_path / ("run/groups.json" if beside else "groups.json")
    path.write_text(json.dumps(groups))
    graphs = both(comm(1, "all_reduce", pg_name="1"))
    assert (
        simulate(tmp_path / "run", graphs, comm_groups=None if beside else path).outcome == outcome
    )


def test_converter_output_is_not_the_users_fault():
    found = forecast(lint(FIXTURES / "sound"), "astra-sim", "simulate")
    assert found.outcome == "crash"
    assert "the fault is not yours" in found.reason
    assert found.error.startswith("Node 0 in ctrl_dep graph")


def test_astra_sim_cannot_read_gzip(tmp_path):
    path = write_graph(tmp_path / "g.0.et", [comp(1)])
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert forecast(lint(tmp_path), "astra-sim", "simulate").outcome == "crash"


@pytest.mark.parametrize(
    ("fixture", "target", "passes"),
    [
        ("sound", "hta", True),
        ("sound", "chakra,param", True),
        ("sound", "hta:potential_stragglers", False),
        ("sound", "hta@0.6.1:load", True),
        ("sound", "astra-sim", False),
        ("gloo", "hta", False),
        ("gloo", "hta:load", True),
        ("gloo", "chakra:convert", False),
        ("sound-kineto", "chakra", False),
        ("truncated", "hta:profiler_steps", False),
    ],
)
def test_asked_steps_gate_whatever_is_selected(fixture, target, passes):
    assert lint(FIXTURES / fixture, for_tools=target, select="empty-trace").passed == passes


def test_asking_for_param_with_only_kineto_says_what_to_record():
    finding = only(lint(FIXTURES / "sound-kineto", for_tools="param"), "crashing-step")
    assert finding.severity == "error"
    assert "ExecutionTraceObserver" in finding.hint
