"""Further keys of Kineto events' `args` are collected, whole or only where they are unusual."""

import pytest

import trace_lint
from helpers import FLAT
from trace_lint.model.fields import Unusual, combined, usual_types
from trace_lint.testing import Job, lint

VALUES = [7, [1, [2]], "seven", 7.5, True, {"a": [1]}, [], 2**70]


def write(folder, key, values=VALUES):
    job = Job(1, operators=len(VALUES))
    for event, value in zip(job.events("aten::mm"), values, strict=False):
        event["args"][key] = value
    return job.write(folder, kineto=FLAT) / "rank-0.json"


def collected(path, *fields):
    trace = trace_lint.load(path, fields=fields, isolated=True)
    assert trace.summary.faults == []
    operators = trace.rows(lambda label: label.name == "aten::mm")[: len(VALUES)].tolist()
    values = trace.fields[fields[0]]
    return {at: values[row] for at, row in enumerate(operators) if row in values}


@pytest.mark.parametrize("others", [(), ("absent", "Input type")])
@pytest.mark.parametrize("key", ["own", "dtype", "Input Dims"])
@pytest.mark.parametrize(("usual", "left_out"), [([], []), ([list], [1, 6])])
def test_values_are_kept_by_row_unless_they_are_usual(tmp_path, key, others, usual, left_out):
    expected = {at: value for at, value in enumerate(VALUES) if at not in left_out}
    assert collected(write(tmp_path, key), Unusual(key, usual), *others) == expected


@pytest.mark.parametrize("key", ["correlation", "external id"])
def test_an_event_without_an_id_has_no_value_for_it(tmp_path, key):
    assert collected(write(tmp_path, key, [0, 9]), key) == {0: 0, 1: 9}


def test_a_flag_is_no_usual_number(tmp_path):
    found = collected(write(tmp_path, "own"), Unusual("own", [int, float]))
    assert found == {1: [1, [2]], 2: "seven", 4: True, 5: {"a": [1]}, 6: []}


def test_nothing_is_kept_of_a_key_whose_values_are_all_usual(tmp_path):
    assert collected(write(tmp_path, "own", [1, 2, None]), Unusual("own", [int])) == {}


@pytest.mark.parametrize("step", [1, -1])
def test_only_what_nobody_asks_for_is_left_out(step):
    asked = [Unusual("b", [int, list]), Unusual("b", [int, str]), "a", Unusual("a", [int])]
    fields = combined([*asked, Unusual("c", [str])][::step])
    assert [(key, usual_types(key)) for key in fields] == [("a", ()), ("b", (int,)), ("c", (str,))]


def test_a_rule_that_reads_a_key_gets_it_beside_one_that_checks_its_type(tmp_path):
    Job(1, detailed=True).write(tmp_path, kineto=FLAT)
    report = lint(tmp_path, select="missing-shapes,mistyped-argument")
    assert (report.findings, set(report.checked)) == ([], {"missing-shapes", "mistyped-argument"})
