"""The test behind `slower-steps`, on step times alone."""

import runpy

import pytest

from helpers import ROOT
from trace_lint import STANDARD_ERRORS, TOLERANCE, Change
from trace_lint_rules.common.slowdown import slowdown

STEADY = [100] * 6


def judged(before, after):
    return slowdown(Change(before, after), TOLERANCE, STANDARD_ERRORS)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(STEADY, [100, 100, 5000, 100, 100], id="a hiccup"),
        pytest.param(STEADY, [100, 900, 900, 100, 100], id="a hiccup in two steps"),
        pytest.param([100, 100], [100, 900], id="a hiccup in one of two"),
        pytest.param([100, 100], [115, 900], id="a second step is weak evidence"),
        pytest.param([100, 100, 700, 100, 100], [700, 100, 100] * 3, id="more of the same stalls"),
        pytest.param([700] * 2 + [100] * 98, ([700] + [100] * 19) * 5, id="5 stalls for 2"),
        pytest.param(STEADY, [*[100] * 50, 400, *[100] * 50, 400], id="stalls that cost little"),
        pytest.param([67, 57, 63, 50, 57], [76, 79, 64, 75, 61], id="a busy machine"),
    ],
)
def test_what_passes(before, after):
    assert judged(before, after) is None


@pytest.mark.parametrize(
    ("before", "after", "slow"),
    [
        pytest.param(STEADY, [700, 100, 100, 600], [(100, 700), (100, 600)], id="two stalls"),
        pytest.param([100, 100], [200, 600], [(100, 600), (100, 200)], id="uneven in two steps"),
        pytest.param(
            [700, 100, 100] * 2, [1400, 100, 100] * 2, [(700, 1400)] * 2, id="longer stalls"
        ),
        pytest.param(
            [9000] + [100] * 29, [700, 100, 100] * 10, [(100, 700)] * 6, id="an earlier hiccup"
        ),
    ],
)
def test_slow_steps_fail_though_the_median_passes(before, after, slow):
    found = judged(before, after)
    assert (found.margin, found.slow_steps) == (None, slow)


def test_an_earlier_hiccup_hides_no_steady_regression():
    assert judged([900, 100, 100, 100, 100], [120] * 5).margin == 10


def test_the_documented_rates_are_the_benchmarks():
    benchmark = runpy.run_path(str(ROOT / "benchmarks/gate.py"))
    rows = [line.split("|")[1:-1] for line in (ROOT / "docs/gate.md").read_text().splitlines()]
    column = 1 + benchmark["STEPS"].index(5)
    stated = {row[0].strip(): row[column].strip() for row in rows if len(row) > column + 1}
    for kind in benchmark["KINDS"]:
        assert stated[kind] == f"{benchmark['failing_share'](kind, 5):.1%}", kind
    for kind in benchmark["SPLITS"]:
        assert stated[kind] == benchmark["verdict_shares"](kind, 5), kind
