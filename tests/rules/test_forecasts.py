"""How forecasts are chosen, linked and gated. Each failure has its case in tests/tool_cases."""

import json

import pytest

from helpers import FIXTURES, FLAT, forecast, respell
from trace_lint.testing import (
    Job,
    comm,
    lint,
    only,
    write_graph,
)
from trace_lint_rules.tools.hta import forecast as hta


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


def test_a_forecast_links_to_the_findings_that_cause_it():
    report = lint(FIXTURES / "lost-broadcasts")
    rules = {
        report.findings[number - 1].rule for number in forecast(report, "chakra", "link").findings
    }
    assert rules == {"orphaned-subtree", "dropped-collective"}


def simulate(folder, graphs, **options):
    for rank, nodes in enumerate(graphs):
        write_graph(folder / f"chakra.{rank}.et", nodes)
    return forecast(lint(folder, **options), "astra-sim", "simulate")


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
    graphs = [[comm(1, "all_reduce", pg_name="1")]] * 2
    assert (
        simulate(tmp_path / "run", graphs, comm_groups=None if beside else path).outcome == outcome
    )


def test_converter_output_is_not_the_users_fault():
    found = forecast(lint(FIXTURES / "sound"), "astra-sim", "simulate")
    assert found.outcome == "crash"
    assert "chakra_converter leaves a reference" in found.reason
    assert found.error.startswith("Node 0 in ctrl_dep graph")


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
