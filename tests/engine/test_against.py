"""`--against`: what it reads, what it refuses, and the before-and-after table."""

import gzip
import json
import os
import re
from pathlib import Path

import pytest

from helpers import FIXTURES, ROOT, code_blocks, cut, paced, set_args
from timed_jobs import timed_job, with_peaks
from trace_lint import TraceLintError
from trace_lint.report.formats import FORMATS
from trace_lint.testing import Collective, Job, fired, lint, only
from trace_lint.testing.job import DDP

STORED = Path(__file__).parent / "stored-report.json"


@pytest.fixture
def changed():
    Path("old.json").write_text(lint(Job().write(Path("old"), "kineto")).render("json"))
    calls = [*DDP, Collective("all_reduce", 100_000)]
    return Job(collectives=calls).write(Path("new"), kineto="worker{}.pt.trace.json.gz")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(json.dumps(json.loads(text), sort_keys=True).encode()),
    ],
)
def test_a_report_gives_what_its_capture_gives(changed, saved):
    Path("saved").write_bytes(saved(Path("old.json").read_text()))
    stored, direct = lint(changed, against="saved"), lint(changed, against="old")
    assert stored.findings == direct.findings
    assert stored.runs[0].comparison.changes == direct.runs[0].comparison.changes
    assert "gains 1 all_reduce of 400 KB" in only(stored, "collectives-changed").message


def test_a_report_in_memory_gives_what_its_capture_gives(changed):
    held, direct = lint(changed, against=lint("old")), lint(changed, against="old")
    assert held.findings == direct.findings
    assert held.runs[0].comparison.changes == direct.runs[0].comparison.changes
    assert "gains 1 all_reduce of 400 KB" in only(held, "collectives-changed").message
    assert "Against: an earlier report" in held.render()


def test_a_report_that_an_earlier_release_stored_still_gates(changed):
    """The file is never written again: it stands for those that users keep."""
    assert lint("old", against=STORED).passed
    assert "collectives-changed" in fired(lint(changed, against=STORED))


def test_a_report_without_vitals_is_told_what_it_lacks(cli):
    status, _, errors = cli(
        FIXTURES / "sound", "--against", ROOT / "tests/released/made/report.json"
    )
    assert status == 2
    assert "lacks the vitals and each step's collectives" in errors


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:-50], "cannot be read as a JSON report"),
        (lambda text: text.replace('"schema_version": 1', '"schema_version": 2'), "upgrade"),
        (lambda text: text.replace('"counts": [', '"counts": ["x", '), "the report is damaged"),
        (lambda text: '{"name": "x"}', "--against old.json: "),
    ],
)
def test_a_bad_report_is_an_error(changed, edit, message):
    Path("old.json").write_text(edit(Path("old.json").read_text()))
    with pytest.raises(TraceLintError, match=message):
        lint(changed, against="old.json")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--against", "absent"], "--against absent: "),
        (["--against", ""], "is a variable unset"),
        (["--against", "old", "--files-only"], "needs whole runs"),
        (["--against", "old", "--select", "ranks"], "no selected rule compares two runs"),
        (["--against", "old.json", "-o", "old.json"], "is an input of this check"),
    ],
)
def test_wrong_usage(changed, cli, flags, message):
    status, _, errors = cli(changed, *flags)
    assert (status, message in errors) == (2, True)


@pytest.mark.parametrize("output_format", ["text", "markdown", "html"])
def test_an_improvement_is_shown_and_never_fails(output_format):
    paced(Job(), [100, 100]).write(Path("old"), "kineto")
    new = paced(Job(), [50, 50]).write(Path("new"), "kineto")
    report = lint(new, against="old", select="regressions", fail_on="note")
    assert report.passed
    (row,) = (line for line in report.render(output_format).splitlines() if "-50%" in line)
    assert all(cell in row for cell in ("step time", "100 ms", "50 ms", "better"))


def test_a_pipe_is_named_as_the_cause(changed):
    os.mkfifo("piped.json")
    with pytest.raises(TraceLintError, match="it is a pipe"):
        lint(changed, against="piped.json")


def without_shapes(elements):
    job = Job(collectives=[Collective("all_reduce", elements)], backend="gloo", detailed=True)
    set_args(job.events(), dict.fromkeys(["Input Dims", "Input type", "Concrete Inputs"]))
    return job


def test_sizes_that_only_the_host_et_has_are_compared(cli):
    old = lint(without_shapes(100).write(Path("old"), "host", "kineto"))
    Path("old.json").write_text(old.render("json"))
    assert [row.by_step.bytes for row in old.runs[0].vitals] == [[400, 400]] * 2
    assert lint("old", against="old.json").passed
    assert lint("old", against="old/kineto").passed
    new = without_shapes(105).write(Path("new"), "host", "kineto")
    found = only(lint(new, against="old.json"), "collectives-changed")
    assert "all_reduce of 420 B in place of 400 B (Float" in found.message
    assert " 105 " in cli("collectives", new, "--each")[1]


def one_file_cut():
    cut(Job(steps=4).write(Path("old"), "kineto") / "kineto" / "rank-1.json")


@pytest.mark.parametrize("output_format", [name for name in FORMATS if name != "json"])
@pytest.mark.parametrize(
    ("prepare", "said"),
    [
        (
            lambda: Job(ranks=[0]).write(Path("old"), "kineto"),
            "rank 1, which the earlier run lacks",
        ),
        (lambda: Job().write(Path("old"), "host"), "in the earlier run, there is no Kineto trace"),
        (one_file_cut, "on rank 1: in the earlier run, the file is damaged"),
    ],
)
def test_a_pass_says_what_was_not_compared(prepare, said, output_format):
    prepare()
    report = lint(Job().write(Path("new"), "kineto"), against="old")
    assert report.passed
    assert said in " ".join(report.render(output_format).partition("Not compared: ")[2].split())


def test_what_only_one_of_several_runs_left_out_is_said_with_its_folder():
    for folder, ranks in (("old", [0, 1, 2, 3]), ("new", [0])):
        Job(2).write(Path(folder, "small"), "kineto")
        Job(4, ranks=ranks).write(Path(folder, "large"), "kineto")
    said = "Not compared: ranks 1-3, which this run lacks (in new/large/kineto/rank-0.json)\n"
    assert said in lint("new", against="old").render("concise")


def test_only_what_a_reader_would_miss_is_listed_as_not_compared():
    whole = without_shapes(100).write(Path("whole"), "host", "kineto")
    assert lint(whole, against=whole).runs[0].comparison.left_out == []
    assert lint(whole / "kineto", against=whole / "kineto").runs[0].comparison.left_out == [
        "bytes: in this run, 2 of 2 collectives record no size or dtype"
    ]


def test_slower_steps_are_reported_at_the_file_that_has_the_times():
    paced(Job(), [100, 100]).write(Path("old"), "kineto")
    new = paced(Job(), [200, 200]).write(Path("new"), "host", "kineto")
    (at,) = only(lint(new, against="old"), "slower-steps").locations
    assert at.path == "new/kineto/rank-0.json"


def test_a_gpu_that_sets_the_pace_has_a_row_and_the_host_is_not_called_better():
    old = timed_job(Path("old"), [{}] * 5)
    new = timed_job(Path("new"), [{"gemm": 130}] * 5, runs_ahead=True)
    text = " ".join(lint(new, against=old).render().split())
    assert "step pace 100 ms 150 ms +50% step time 100 ms 10 ms -90% GPU busy" in text
    assert "step pace" not in lint(old, against=old).render()


def test_time_that_neither_run_has_is_listed_as_not_compared():
    folder = Job().write(Path("hosts"), "host")
    report = lint(folder, against=folder)
    assert report.passed
    assert "Not compared: step time" in report.render("concise")


def test_a_comparison_that_no_selected_rule_could_make_fails(cli):
    old, new = (Job(size).write(Path(f"job{size}"), "kineto") for size in (2, 4))
    found = only(lint(new, against=old, select="slower-steps,file"), "slower-steps")
    assert (found.severity, found.key) == ("error", "skipped")
    assert found.cause == "the world sizes differ: 2 ranks before, 4 now"
    waived = lint(new, against=old, ignore="incomparable-runs")
    assert waived.passed
    assert "Not compared: every figure: the world sizes differ" in waived.render()


def test_ignoring_another_rule_does_not_waive_a_comparison():
    old, new = (Job(size).write(Path(f"job{size}"), "kineto") for size in (2, 4))
    report = lint(new, against=old, select="slower-steps", ignore="more-host-syncs")
    assert only(report, "slower-steps").key == "skipped"


@pytest.mark.parametrize(
    ("with_memory", "required", "fails"),
    [
        ((), "regressions", False),
        ((), "more-memory", True),
        (("old",), "regressions", True),
        (("new",), "regressions", True),
        (("old", "new"), "more-memory", False),
    ],
)
def test_requiring_the_group_asks_for_memory_only_if_a_run_has_it(with_memory, required, fails):
    for name in ("old", "new"):
        (with_peaks(Job(), [5, 5]) if name in with_memory else Job()).write(Path(name), "kineto")
    report = lint("new", against="old", require=required)
    assert ("more-memory" in fired(report), report.passed) == (fails, not fails)


def test_requiring_the_group_asks_no_memory_of_a_report_that_cannot_hold_it():
    new = with_peaks(Job(), [5, 5]).write(Path("new"), "kineto")
    assert "more-memory" not in fired(lint(new, against=STORED, require="regressions"))
    assert "more-memory" in fired(lint(new, against=STORED, require="more-memory"))


def test_a_job_that_starts_to_recompile_is_the_same_job():
    old = timed_job(Path("old"), [{}] * 6)
    new = timed_job(Path("new"), [{}, {}, {"compile": 300}] * 2)
    for path in (old / "rank-0.json", new / "rank-0.json"):
        trace = json.loads(path.read_text())
        for mark in list(trace["traceEvents"]):
            names = []
            if "dynamo_timed" in mark["name"]:
                names = [f"prims::op{n}" for n in range(70)]
            elif mark["name"] == "aten::mm":
                versions = range(20 if path.parent == new else 1)
                names = [f"aten::op{n}" for n in range(8)]
                names += [f"Torch-Compiled Region: 0/{n}" for n in versions]
            inner = mark | {"cat": "cpu_op", "dur": 1, "args": {}}
            trace["traceEvents"] += [inner | {"name": name} for name in names]
        path.write_text(json.dumps(trace))
    assert only(lint(new, against=old), "slower-steps").cause.startswith("compiling +100 ms")


def test_a_stall_that_nothing_names_suggests_a_checkpoint_and_labels():
    old = paced(Job(1, 6, []), [100] * 6).write(Path("old"), "kineto")
    new = paced(Job(1, 6, []), [100, 100, 400] * 2).write(Path("new"), "kineto")
    hint = only(lint(new, against=old), "slower-steps").hint
    assert "`torch.save`" in hint
    assert "`record_function`" in hint


def test_exposed_communication_that_grows_on_one_rank_is_said_with_that_rank():
    old = timed_job(Path("old"), [{}] * 5, [{}] * 5)
    new = timed_job(Path("new"), [{"reduce": 60}] * 5, [{"load": 50}] * 5)
    found = only(lint(new, against=old), "more-exposed-communication")
    assert found.cause == "all_reduce +40 ms of the +40 ms in the mean step, on rank 0"


def test_each_run_meets_the_earlier_one_like_it():
    for folder, sizes in (("old", (2, 4)), ("new", (4, 2))):
        for name, size in zip("ab", sizes, strict=True):
            Job(size).write(Path(folder, name), "kineto")
    report = lint("new", against="old")
    assert (report.passed, [run.comparison.obstacle for run in report.runs]) == (True, [None, None])


def test_the_documented_rule_over_two_runs(changed):
    (code,) = (text for _, title, text in code_blocks(ROOT / "docs/gate.md") if ".py" in title)
    Path("two_runs.py").write_text(code)
    Path("own.toml").write_text('plugins = ["two_runs.py"]')
    report = lint(changed, against="old.json", config="own.toml")
    assert only(report, "more-bytes").message == "417,408 bytes, up from 17,408"


def test_the_documented_workflow_is_the_example():
    assert (ROOT / "examples/ci/nightly.yml").read_text() in (ROOT / "docs/ci.md").read_text()


def compared(before, after, **options):
    """Two ranks whose loader takes these times, in steps that have 90 ms besides."""
    old, new = (
        timed_job(Path(name), *[[{"load": ms} for ms in times]] * 2)
        for name, times in (("old", before), ("new", after))
    )
    return lint(new, against=old, **options)


def words(report, output_format="text"):
    return " ".join(re.sub(r"<[^>]*>|[|\\]", " ", report.render(output_format)).split())


@pytest.mark.parametrize("output_format", ["text", "markdown", "html"])
def test_a_comparison_has_one_median_step_and_one_percentage(output_format):
    report = compared([10] * 4, [70, 72, 74.6, 88])
    said = words(report, output_format)
    assert "from 100 ms to 163.3 ms (+63%)" in said
    assert re.search(
        "median step, mean of ranks .* step time (worse )?100 ms 163.3 ms \\+63%", said
    )
    assert "Median step" not in said
    assert only(report, "slower-steps").cause.endswith(" ms in the mean step")


def test_a_cause_that_adds_up_to_the_change_needs_no_more_words():
    found = only(compared([10] * 4, [70] * 4), "slower-steps")
    assert found.cause == "DataLoader +60 ms of the +60 ms"


def test_the_table_has_the_pace_that_the_finding_quotes():
    old, new = (paced(Job(1, 3, []), [ms] * 3) for ms in (100, 200))
    for mark in old.events("ProfilerStep"):
        mark["dur"] -= 1000
    report = lint(new.write(Path("new"), "kineto"), against=old.write(Path("old"), "kineto"))
    assert "from 100 ms to 200 ms (+100%)" in only(report, "slower-steps").message
    assert "median step before after change step time 100 ms 200 ms +100%" in words(report)


@pytest.mark.parametrize("output_format", FORMATS)
def test_every_format_says_that_the_gate_could_not_tell(output_format):
    report = compared([10, 50, 30, 70], [30, 70, 50, 90])
    assert report.passed
    assert (
        "cannot tell whether the job got slower: the median step went from 130 ms to 150 ms (+15%),"
        " but the steps vary so much that only +71% would fail"
    ) in " ".join(report.render(output_format).replace("\\", "").replace("%25", "%").split())


def test_a_gate_that_could_not_tell_says_what_to_do_and_can_be_made_to_fail():
    noisy = [10, 50, 30, 70], [30, 70, 50, 90]
    report = compared(*noisy)
    found = only(report, "slower-steps")
    assert (found.severity, found.key, found.culprits) == ("warning", "inconclusive", [])
    assert "16 steps in each would catch +40%" in found.hint
    assert "+15% cannot tell" in words(report)
    assert "Passed with warnings" in words(report)
    assert not compared(*noisy, fail_on="warning").passed


@pytest.mark.parametrize(
    ("before", "after", "severity"),
    [
        pytest.param([10, 50, 30, 70], [10, 50, 30, 70], "warning", id="blind, and the same"),
        pytest.param([10, 14, 20, 24], [10, 14, 20, 24], "note", id="blurred"),
        pytest.param([10, 11, 12, 13], [10, 11, 12, 13], None, id="steady"),
        pytest.param([210, 250, 230, 270], [10, 50, 30, 70], None, id="noisy, but surely faster"),
        pytest.param([10], [27], "warning", id="one step, which looks slower"),
        pytest.param([10], [15], None, id="one step, within the tolerance"),
    ],
)
def test_a_pass_is_silent_only_if_the_steps_could_have_shown_a_change(before, after, severity):
    report = compared(before, after)
    said = [f for f in report.findings if f.rule == "slower-steps"]
    assert [(f.key, f.severity) for f in said] == [("inconclusive", severity)] * bool(severity)
    assert report.passed


def noisy_steps(load, scale=1):
    return [{"load": load + n % 2, "gemm": scale * ms} for n, ms in enumerate([50, 80, 60, 90, 70])]


@pytest.mark.parametrize(("loads", "where"), [((27, 27), ""), ((10, 27), " on rank 1")])
def test_a_steady_loader_that_grew_fails_though_the_steps_are_noisy(loads, where):
    old = timed_job(Path("old"), noisy_steps(10), noisy_steps(10))
    ranks = [[step | {"reduce": 47 - ms} for step in noisy_steps(ms)] for ms in loads]
    found = only(lint(timed_job(Path("new"), *ranks), against=old), "slower-steps")
    assert (found.severity, found.key, found.culprits) == ("error", "", [])
    assert "from 100 ms to 117 ms (+17%), where up to 10 ms more is allowed" in found.message
    assert found.cause == (
        "the steps are noisy, but loading data grew far beyond its own noise, from 10 ms to 27 ms"
        f" (+170%){where}, mostly in DataLoader"
    )
    assert "`num_workers`" in found.hint


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param(noisy_steps(27, scale=0.75), id="the time only moved to the loader"),
        pytest.param(noisy_steps(14, scale=1.2), id="the loader is little of the growth"),
    ],
)
def test_a_part_that_grew_fails_only_if_it_makes_the_step_slower(steps):
    old = timed_job(Path("old"), noisy_steps(10), noisy_steps(10))
    assert lint(timed_job(Path("new"), steps, steps), against=old).passed


def test_a_gate_that_allows_nothing_for_noise_has_no_doubt():
    Path("strict.toml").write_text("rules.slower-steps.standard-errors = 0")
    strict = compared([10, 50, 30, 70], [30, 70, 50, 90], config="strict.toml")
    assert only(strict, "slower-steps").severity == "error"
    assert "cannot tell" not in words(strict)


def test_a_median_that_is_one_ranks_is_said_with_that_rank():
    old = timed_job(Path("old"), *[[{}] * 6] * 2)
    uneven = [{"load": ms} for ms in (10, 400, 10, 400, 10, 400)]
    new = timed_job(Path("new"), uneven, [{"load": 250}] * 6)
    message = only(lint(new, against=old), "slower-steps").message
    assert "from 100 ms to 340 ms (+240%) on rank 1," in message
