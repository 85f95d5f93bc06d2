"""What the reports say of a run's steps, and of where their time goes."""

import re
from pathlib import Path

import pytest

from helpers import paced
from rule_cases.efficiency import idling
from rule_cases.stragglers import spend, waiting
from trace_lint.report.vitals import brief, rank_table
from trace_lint.testing import Collective, Job, fired, lint


def checked(job):
    return lint(job.write(Path("traces"), "kineto"))


def lines(job):
    return {lead.removesuffix(": "): text for lead, text in brief(checked(job).runs[0])}


def test_one_line_says_where_the_time_goes():
    assert (
        lines(idling([30, 30], "loading"))["GPU time"] == "compute 70%, idle 30% (loading data 30%)"
    )


def test_the_median_of_two_steps_is_one_of_them_and_the_other_is_the_worst():
    stall = Collective("all_reduce", ranks=[1], steps=[2], wait_us=300e6)
    said = lines(paced(Job(2, 2, [Collective("broadcast"), stall]), [600, 600]))
    assert said["Median step"].startswith("time 600 ms, GPU busy 1")
    assert said["Worst step"].startswith("step 2 on rank 1, time 300 s (600 ms on the host), GPU")
    assert said["Worst step"].endswith("; exposed communication +300 s")


@pytest.mark.parametrize(("longest", "is_shown"), [(149, False), (151, True)])
def test_the_worst_step_is_shown_if_it_is_far_from_the_median(longest, is_shown):
    assert ("Worst step" in lines(paced(Job(1, 3, []), [100, longest, 100]))) == is_shown


@pytest.mark.parametrize(
    ("waits", "said"),
    [
        ([(9, 1, 9)] * 3, "rank 1, 8 ms a step (`log` +7 ms)"),
        ([(9, 1, 9), (1, 9, 9), (9, 9, 1)], None),
        ([(2, 1, 2)] * 3, None),
        ([(9, 1, 1)] * 3, None),
    ],
)
def test_below_a_stragglers_threshold_the_vitals_say_who_is_waited_for(waits, said):
    job = waiting(waits)
    spend(job, 1, "user_annotation", "log", 7, start=20)
    assert lines(job).get("Waited for") == said
    assert "straggler" not in fired(checked(job))


def test_the_command_has_the_parts_the_largest_names_and_the_bandwidth(cli):
    job = paced(Job(4, 2, [Collective("all_reduce", 10**6, wait_us=1000)]), [10, 10])
    spend(job, 0, "cpu_op", "aten::sort", 8)
    folder = job.write(Path("traces"), "kineto")
    text = " ".join(cli("vitals", folder, "--rank", 0)[1].split())
    assert "rank total compute exposed copies operators unrecorded 0 10 ms 120 us" in text
    assert "kernel 120 us 1% ampere_sgemm_128x64_nn" in text
    assert "by self time 8 ms 80% aten::sort" in text
    assert "best rank all_reduce 6 GB/s 6 GB/s" in text
    assert "rank step total" in " ".join(cli("vitals", folder, "--steps")[1].split())


def test_the_page_has_a_bar_for_each_rank_and_a_name_stays_text():
    job = waiting([(60, 1)] * 2)
    spend(job, 1, "cpu_op", "<script>", 50, start=5)
    page = checked(job).render("html")
    assert (page.count('<div class="parts">'), "<script>" in page) == (1 + 2, False)
    assert 'title="idle: host operators, 50 ms (50%)"' in page


def test_the_worst_step_names_its_rank_once():
    job = paced(Job(2, 3, []), [100, 400, 100])
    assert lines(job)["Worst step"].count("on rank") == 1


def test_a_rank_that_is_waited_for_may_have_two_reasons():
    job = waiting([(16, 1, 16)] * 3)
    spend(job, 1, "user_annotation", "log", 8, start=30)
    spend(job, 1, "cuda_runtime", "cudaStreamSynchronize", 7, start=50)
    assert lines(job)["Waited for"].endswith("(`log` +8 ms, `cudaStreamSynchronize` +7 ms)")


def test_a_reason_has_no_time_that_is_longer_than_the_wait():
    job = waiting([(9, 1, 9), (9, 1, 9), (60, 1, 60)])
    assert lines(job)["Waited for"] == "rank 1, 8 ms a step (time outside any operator)"


@pytest.mark.parametrize(("wait", "is_shown"), [(9, False), (16, True)])
def test_on_worker_threads_a_short_wait_is_the_schedulers(wait, is_shown):
    assert ("Waited for" in lines(waiting([(wait, 1, wait)] * 3, backend="gloo"))) == is_shown


def test_a_stragglers_delay_is_told_once():
    report = checked(waiting([(60, 1)] * 3))
    assert "straggler" in fired(report)
    assert "Waited for" not in report.render()
    assert "Extremes" not in report.render()


def test_the_extremes_are_figures_of_the_table_of_ranks():
    waits = [(40, 1, 1), (50, 2, 2), (60, 3, 3)]
    (run,) = checked(waiting(waits)).runs
    least, most = re.findall(r"([\d.]+ [mu]s) on rank (\d)", dict(brief(run))["Extremes: "])
    heading, *rows = rank_table(run.vitals)
    for time, rank in (least, most):
        assert rows[int(rank)][heading.index("exposed")] == time
