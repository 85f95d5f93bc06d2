"""What the reports say of a run's steps, and of where their time goes."""

import re
from pathlib import Path

import pytest

from helpers import paced
from rule_cases.efficiency import idling
from rule_cases.stragglers import spend, waiting
from timed_jobs import USUAL, timed_job
from trace_lint.report.vitals import brief, rank_table
from trace_lint.testing import Collective, Job, fired, lint, only


def checked(job):
    return lint(job.write(Path("traces"), "kineto"))


def lines(job):
    return {lead.removesuffix(": "): text for lead, text in brief(checked(job).runs[0])}


def test_one_line_says_where_the_time_goes():
    assert (
        lines(idling([30, 30], "loading"))["GPU time"] == "compute 70%, idle 30% (loading data 30%)"
    )


def test_a_large_part_is_named_even_if_the_line_wraps():
    step = {"load": 20, "compile": 20, "save": 20, "gemm": 15, "reduce": 25}
    said = dict(brief(lint(timed_job(Path("job"), [step] * 3, [step] * 3)).runs[0]))["GPU time: "]
    assert said.startswith("exposed communication 25%, compute 15%, idle 60% (")
    assert said.count("20%") == 3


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
        ([(9, 1, 9)] * 3, "rank 1, 8 ms behind rank 0 in the median step (`log`)"),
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
    assert lines(job)["Waited for"].endswith("(`log`, `cudaStreamSynchronize`)")


def test_an_uneven_straggler_has_one_figure_in_its_finding_and_in_the_vitals(cli):
    delays = [40, 45, 50, 60, 120, 42]
    waits, loads = ([{part: USUAL[part] + ms} for ms in delays] for part in ("reduce", "load"))
    folder = timed_job(Path("job"), waits, loads)
    found = only(lint(folder), "straggler")
    assert found.culprits == [1]
    assert found.message.endswith("rank 0 loses 45 ms of the median step (31%) waiting")
    assert found.cause.endswith("than rank 0: of the extra time, 100% is DataLoader")
    assert "rank 1, 45 ms behind rank 0 in the median step (DataLoader)" in cli("vitals", folder)[1]


@pytest.mark.parametrize("output_format", ["text", "markdown", "html"])
@pytest.mark.parametrize("stall", [{"reduce": 9000}, {"save": 9000}], ids=str)
def test_after_a_stall_the_breakdown_and_the_note_agree_on_the_usual_step(stall, output_format):
    steps = [{"load": 110} | (stall if number == 4 else {}) for number in range(6)]
    report = lint(timed_job(Path("job"), steps, steps))
    message = only(report, "mostly-idle-gpu").message
    assert message.startswith("the GPU is idle for 55% of a 200 ms step")
    assert message.endswith("mainly while the host loads data")
    said = re.sub(r"</?b>|\\", "", report.render(output_format))
    assert "Without step 4: compute 35%, exposed communication 10%, idle 55% (loading" in said


@pytest.mark.parametrize(
    "slow", [{"load": 100}, {"load": 30, "gemm": 210, "reduce": 60}], ids=["short", "in proportion"]
)
def test_a_slow_step_that_leaves_the_shares_alone_adds_no_line(slow):
    assert "Without" not in lint(timed_job(Path("job"), [{}, slow, {}, {}])).render()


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
