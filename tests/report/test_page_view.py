"""The data behind the page's pictures agrees with the findings."""

import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pictured
from helpers import FIXTURES, FLAT, paced
from rule_cases.stragglers import waiting
from trace_lint import Report
from trace_lint.report.html.axis import WIDTH, Axis
from trace_lint.report.html.view import page_view
from trace_lint.testing import Collective, FlightJob, Job, lint


def run_of(path, **options):
    (run,) = page_view(lint(path, **options)).runs
    return run


def strips_of(chart):
    return [strip for strips, _ in chart.shown for strip in strips]


def boxes_of(picture):
    return [(list(b.ranks), b.shade, b.call) for level in picture.levels for b in level.boxes]


def right(box):
    return round(box.x + box.width, 1)


def test_a_late_rank_keeps_its_collectives_and_its_idle_time_apart():
    chart = run_of(pictured.late_rank()).strips
    waiter, late = strips_of(chart)
    assert [(s.at_fault, bool(s.stall)) for s in (waiter, late)] == [(False, True), (True, False)]
    assert len(late.collectives) == 8
    assert sum(box.width for box in late.collectives) < WIDTH / 20
    assert sum(box.width for _, box in late.gpu) < WIDTH / 4
    (gap,) = chart.breaks
    assert right(late.collectives[-2]) < waiter.stall.x < gap < late.collectives[-1].x


def test_a_report_from_before_the_finer_slices_is_still_drawn():
    stored = lint(pictured.late_rank()).model_dump()
    for line in stored["runs"][0]["timelines"]:
        del line["gpu_pieces"]
    chart = page_view(Report.model_validate(stored)).runs[0].strips
    assert all(strip.gpu for strip in strips_of(chart))


def test_no_work_is_drawn_after_records_stop():
    run = run_of(pictured.records_that_stop())
    (strip,) = strips_of(run.strips)
    (stop,) = strip.stops
    assert max(right(box) for _, box in strip.gpu) == pytest.approx(stop, abs=0.2)
    assert max(map(right, strip.collectives)) <= stop
    assert strip.unanswered.x < stop < right(strip.unanswered) == WIDTH
    since = strip.remarks[0].removeprefix("launches have no kernel ")
    assert run.problems[0].finding.message.endswith(since)


def test_records_do_not_stop_while_those_of_copies_go_on():
    (strip,) = strips_of(run_of(pictured.records_that_stop(copies_go_on=True)).strips)
    assert (strip.stops, round(strip.unanswered.x / WIDTH, 1)) == ([], 0.3)


def test_a_gpu_whose_early_records_are_lost_is_not_passed_off_as_idle():
    job = Job(1, steps=20)
    job.drop(job.events(cat="kernel")[:30]).write(Path("job"), kineto=FLAT)
    (strip,) = strips_of(run_of("job").strips)
    assert strip.remarks[0].startswith("the GPU's bars are unreliable: 30 of")
    assert not strip.stops


def test_collectives_without_kernels_are_not_passed_off_as_none():
    job = Job()
    kernels = job.events("Broadcast", rank=1)
    launched = {kernel["args"]["correlation"] for kernel in kernels}
    lost = [event for event in job.events(rank=1) if event["args"].get("correlation") in launched]
    job.drop(lost).write(Path("job"), kineto=FLAT)
    whole, lacking = strips_of(run_of("job").strips)
    assert (whole.remarks, len(lacking.remarks)) == ([], 1)
    assert lacking.remarks[0].endswith("2 of 4 collectives have no kernel")


def test_a_break_does_not_hide_where_a_file_is_cut():
    chart = run_of(pictured.aborted_job()).strips
    waiter, dead = strips_of(chart)
    assert waiter.stall.x < dead.stops[0] < chart.breaks[0] - 50


def test_idle_time_without_a_stall_keeps_its_share():
    job = paced(Job(1), [1, 1000])
    assert run_of(job.write(Path("job"), kineto=FLAT)).strips.breaks == []


def test_a_legend_lists_only_what_is_drawn():
    assert list(run_of(FIXTURES / "sound").strips.legend) == ["steps", "gpu", "collectives"]
    assert "gpu" not in run_of(FIXTURES / "gloo").strips.legend
    assert "part-compute" not in run_of(pictured.late_rank()).bars.legend


def test_ticks_are_round_and_tell_times_apart_after_a_break():
    axis = Axis([0.1 * n for n in range(10)] + [600.95, 601.05], may_shorten=lambda gap: True)
    assert [tick.label for tick in axis.ticks()] == [
        "0",
        "250 ms",
        "500 ms",
        "750 ms",
        "1 s",
        "601 s",
    ]


@given(st.lists(st.integers(0, 10**11).map(lambda us: us / 1e6), max_size=12))
def test_no_break_hides_a_moment_and_no_tick_repeats(moments):
    axis = Axis(moments, may_shorten=lambda gap: True)
    assert not any(start <= time <= end for start, end in axis.breaks for time in moments)
    places = [axis.x(time) for time in sorted(moments)]
    assert places == sorted(places)
    assert all(a.x < b.x and a.label != b.label for a, b in pairwise(axis.ticks()))


def test_each_side_of_a_mismatch_is_in_the_call_that_it_made():
    picture = run_of(pictured.other_operation()).problems[0].hang
    assert boxes_of(picture) == [
        ([1], "fault", "all_gather(1,024 x Float) #2 of the default group"),
        ([0, 2, 3], "near", "all_reduce(1,024 x Float) #2 of the default group"),
    ]
    assert picture.blocks == [[(0, "near"), (1, "fault"), (2, "near"), (3, "near")]]


def test_a_tie_shows_both_calls_and_no_fault():
    picture = run_of(pictured.other_operation(world_size=2)).problems[0].hang
    assert sorted((ranks, call[:10]) for ranks, _, call in boxes_of(picture)) == [
        ([0], "all_reduce"),
        ([1], "all_gather"),
    ]
    assert list(picture.legend) == ["near"]
    assert not any(level.has_arrow for level in picture.levels)


def test_a_culprit_in_the_same_call_as_its_waiters_has_a_box_of_its_own():
    report = lint(pictured.two_hops(4))
    report.findings[0].culprits = [0]
    shades = {
        shade: ranks for ranks, shade, _ in boxes_of(page_view(report).runs[0].problems[0].hang)
    }
    assert (shades["fault"], shades["awaited"]) == ([0], [2])


def test_a_hang_that_blames_nobody_has_no_red():
    FlightJob().call(state="started").write(Path("dumps"))
    picture = run_of("dumps").problems[0].hang
    assert boxes_of(picture) == [([0, 1, 2, 3], "near", "all_reduce #1 of the default group")]


def test_the_culprits_ledger_comes_first_and_is_open():
    groups = {str(rank + 1): [rank, rank + 1] for rank in range(5)}
    calls = [Collective("all_reduce", group=name) for name in groups]
    calls += [Collective("broadcast", ranks=range(5)), Collective("all_gather", ranks=[5])]
    run = run_of(Job(6, 1, calls, groups=groups).write(Path("job"), "host"))
    assert run.problems[0].finding.culprits == [5]
    assert (run.ledger[0].ranks, run.ledger[0].culprits) == ([5], {5})
    assert [table.is_open for table in run.ledger] == [True] * 3 + [False] * 3


def test_ranks_that_made_different_numbers_of_calls_share_no_ledger():
    calls = [Collective("all_reduce"), Collective("all_reduce", ranks=[0, 1])]
    run = run_of(Job(3, 1, calls, backend="gloo").write(Path("job"), "kineto"))
    assert {tuple(t.ranks): t.rows[0][0].calls for t in run.ledger} == {(0, 1): 2, (2,): 1}


def test_a_culprits_bar_is_never_folded_away():
    report = lint(waiting([[*range(40, 60), 1]] * 2).write(Path("job"), "kineto"))
    report.findings[-1].culprits += [10]
    bars = page_view(report).runs[0].bars
    assert [bar.rank for bar in bars.shown if bar.at_fault] == [10, 20]
    assert [bar.rank for bar in bars.folded] == [7, 8, 9, 11]


def marks(run):
    return {line.cells[0]: (line.mark, line.tone) for line in run.changes.lines if line.mark}


def test_only_a_finding_marks_a_figure_as_worse():
    new, old = pictured.regression()
    assert marks(run_of(new, against=old)) == {"step time": ("worse", "failed")}
    assert marks(run_of(new, against=old, ignore="slower-steps")) == {}
    assert marks(run_of(old, against=new)) == {"step time": ("better", "passed")}


def test_a_collective_that_grew_marks_the_bytes_and_not_the_count():
    for name, elements in (("old", 1024), ("new", 4096)):
        Job(collectives=[Collective("all_reduce", elements=elements)]).write(Path(name), "kineto")
    assert marks(run_of("new", against="old")) == {"bytes": ("changed", "failed")}


def test_many_runs_are_counted_and_failures_come_first():
    page = page_view(lint([FIXTURES / "gloo", FIXTURES / "truncated"]))
    assert page.run_count == "1 of 2 runs failed"
    assert [(run.number, run.is_open) for run in page.runs] == [(2, True), (1, False)]


def test_of_runs_that_all_pass_the_first_is_open():
    page = page_view(lint([FIXTURES / "gloo", FIXTURES / "sound"]))
    assert page.run_count.startswith("None of 2 runs failed")
    assert [run.is_open for run in page.runs] == [True, False]


@pytest.mark.parametrize("name", ["lost-broadcasts", "truncated", "sound", "gloo"])
def test_the_page_shows_each_finding_once(name):
    report = lint(FIXTURES / name, extend_select="ALL")
    page = report.render("html")
    assert [page.count(f'id="finding-{f.id}"') for f in report.findings] == [1] * len(
        report.findings
    )
    assert page.count('<div class="finding ') == len(report.findings)


def test_jinja_is_imported_only_for_a_page():
    code = (
        "import sys, trace_lint.cli; report = trace_lint.check(sys.argv[1], jobs=1, cache=False);"
        "str(report); print('jinja2' in sys.modules); report.render('html');"
        "print('jinja2' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", code, FIXTURES / "sound"], text=True)
    assert said.split() == ["False", "True"]


def test_a_log_that_may_be_another_jobs_shows_its_failure_in_the_list_of_runs():
    Job().write(Path("all/traces"), kineto=FLAT)
    shutil.copy(FIXTURES / "out-of-memory/slurm-123.out", "all")
    run = run_of("all")
    assert (run.verdict, run.tone) == ("failure in log", "warned")
    assert run.name == "all/traces, steps 1-2"
    assert run_of(["all/traces", "all/slurm-123.out"]).verdict == "failed"


def test_collectives_on_threads_have_no_empty_bar_of_kernels():
    assert [table.stages for table in run_of(FIXTURES / "gloo").ledger] == [["host"]]
