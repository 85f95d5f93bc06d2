"""Every format, the summary, the Python API and the exit status tell of the same findings."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree as XML

import pytest

from helpers import FIXTURES, set_args
from rule_cases import CASES, broken
from rule_cases.stalls import gloo_traces_end_in_a_wait
from trace_lint import Severity
from trace_lint.report.formats import FORMATS
from trace_lint.report.terminal.style import Terminal
from trace_lint.report.terminal.text import render
from trace_lint.testing import Job, fired, lint, only

SEVERITY = "(error|warning|note)"
LEVELS = [severity.value for severity in Severity]


def in_json(text):
    return [(finding["severity"], finding["rule"]) for finding in json.loads(text)["findings"]]


def in_sarif(text):
    return [(r["level"], r["ruleId"]) for r in json.loads(text)["runs"][0]["results"]]


def in_junit(text):
    return [
        (said[1], case.get("name").split()[0])
        for case in XML.fromstring(text).iter("testcase")
        for detail in case
        if (said := re.match(f"{SEVERITY}: ", detail.text or ""))
    ]


def in_github(text):
    found = re.findall(r"^::(\w+) [^\n]*?title=([\w-]+)::", text, re.M)
    return [(level.replace("notice", "note"), rule) for level, rule in found if rule in CASES]


def in_html(text):
    words = re.sub(r"<[^>]*>", " ", text)
    return [pair for pair in re.findall(rf"\b{SEVERITY}\s+([\w-]+)", words) if pair[1] in CASES]


READERS = {
    "text": re.compile(rf"{SEVERITY}\[([\w-]+)\]").findall,
    "concise": re.compile(rf"{SEVERITY}\[([\w-]+)\]").findall,
    "markdown": re.compile(rf"\*\*{SEVERITY}\*\* `([\w-]+)`").findall,
    "json": in_json,
    "sarif": in_sarif,
    "junit": in_junit,
    "github": in_github,
    "html": in_html,
}


def assert_one_story(report):
    held = Counter((finding.severity.value, finding.rule) for finding in report.findings)
    for name in FORMATS:
        shown = Counter(READERS[name](report.render(name)))
        # One of several runs that are alike stands for them all.
        assert shown == held if len(report.runs) == 1 else set(shown) == set(held), name
    levels = Counter(severity for severity, _ in held.elements())
    for name in ("text", "concise"):
        summary = re.split(r"^(?:Passed|Failed)", report.render(name), flags=re.M)[-1]
        assert {s: int(n) for n, s in re.findall(rf"(\d+) {SEVERITY}", summary)} == levels
    failing = sum(levels[level] for level in LEVELS[report.fail_on.weight :])
    assert report.exit_status == bool(failing)
    assert int(XML.fromstring(report.render("junit")).get("failures")) == failing


@pytest.mark.parametrize("rule", sorted(CASES))
def test_of_a_defect_of_every_kind(rule):
    folder = Path("job")
    assert_one_story(broken(rule).check(folder))
    if not (folder / "before").exists():
        assert_one_story(lint(folder, fail_on=LEVELS[len(rule) % 2]))


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
@pytest.mark.parametrize("stages", [("kineto",), ("host", "kineto"), ()])
@pytest.mark.parametrize(
    "asked", [{}, {"for_tools": "hta"}, {"extend_select": "ALL"}, {"ignore": "tools"}], ids=str
)
def test_of_a_sound_job_whatever_is_asked(backend, stages, asked):
    folder = Job(backend=backend).write(Path("job"), *stages)
    reports = [lint(folder, fail_on=level, **asked) for level in LEVELS]
    for report in reports:
        assert_one_story(report)
        assert report.findings == reports[0].findings


def test_what_is_not_shown_fails_nothing_until_it_is_asked_for(cli):
    for flags in ([], ["-v"]):
        status, text, _ = cli(FIXTURES / "gloo", "--fail-on", "note", *flags)
        assert (status, "Passed: no findings" in text) == (0, True)
    assert cli(FIXTURES / "gloo", "--fail-on", "note", "--extend-select", "tools")[0] == 1
    assert cli(FIXTURES / "gloo", "--for", "hta")[0] == 1


def test_an_empty_analysis_of_a_gpu_capture_is_shown_and_can_fail():
    job = Job()
    set_args(job.events(), {"stream": None})
    report = lint(job.write(Path("job"), "kineto"), fail_on="warning")
    assert "=> warning[empty-analysis]" in str(report)
    assert only(report, "empty-analysis").caused_by == only(report, "crashing-step").id
    assert not report.passed


def test_a_folder_that_a_tool_cannot_load_is_no_warning():
    folder = Job().write(Path("job"), host="host-{}.json", kineto="kineto-{}.json")
    assert fired(report := lint(folder), notes=False) == set()
    assert "not ready for hta" in str(report)
    assert only(lint(folder, for_tools="hta"), "crashing-step").key == "hta crash other-files"


def test_what_every_converted_graph_has_is_a_forecast():
    folder = FIXTURES / "lost-broadcasts"
    assert "root" not in {finding.key for finding in lint(folder).findings}
    named = lint(folder, select="dangling-dependency").findings
    assert [(f.severity, f.is_forecast) for f in named if f.key == "root"] == [("note", True)]
    assert "the root" in only(lint(folder, for_tools="astra-sim"), "crashing-step").cause


@pytest.mark.parametrize("asked", [{}, {"extend_select": "tools"}], ids=str)
def test_a_baseline_still_matches_what_has_become_less_grave(cli, asked):
    cli(FIXTURES / "gloo", "--extend-select", "tools", "--write-baseline", "accepted.json")
    stored = Path("accepted.json")
    stored.write_text(stored.read_text().replace('"note"', '"warning"'))
    report = lint(FIXTURES / "gloo", baseline=stored, **asked)
    assert (report.findings, report.stale, bool(report.suppressed)) == ([], 0, bool(asked))


@pytest.mark.parametrize("rule", sorted(CASES))
def test_no_fix_has_a_command_with_placeholders(rule):
    report = broken(rule).check(Path("job"))
    shown = [render(report, Terminal(width=10_000), verbose=True)]
    shown += [report.render(name) for name in FORMATS]
    assert not re.findall(r"trace-lint \w+ PATH|--out DIR|--input LINKED", "".join(shown))


def test_sizes_that_the_host_ets_compare_are_no_gap():
    whole, traces = (lint(FIXTURES / folder) for folder in ("gloo", "gloo/kineto"))
    assert "sizes and types were not compared" in traces.render()
    assert "Not fully checked" not in whole.render()


def test_sizes_are_a_gap_if_a_rank_has_no_host_et():
    shutil.copytree(FIXTURES / "gloo", "job")
    Path("job/host/rank-1.json.gz").unlink()
    assert "sizes and types were not compared" in lint("job").render()


def test_a_note_about_some_ranks_names_them():
    shutil.copytree(FIXTURES / "slow-loader", "job")
    both = lint("job").render()
    shutil.copy(FIXTURES / "fast-loader" / "rank-0.json", "job")
    one = render(lint("job"), Terminal(width=10_000), verbose=False)
    assert "while the host loads data\n" in both
    assert "while the host loads data (rank 1)\n" in one


def test_a_step_that_will_fail_says_if_it_is_not_required():
    main, named = (
        lint(FIXTURES / "fast-loader", for_tools=[target]).render()
        for target in ("hta", "hta:potential_stragglers")
    )
    assert "crash    potential_stragglers (not required)\n" in main
    assert "crash    potential_stragglers\n" in named


def test_a_timeout_in_the_only_trace_fails_and_blames_nobody():
    report = lint(gloo_traces_end_in_a_wait().write(Path("job"), "kineto"))
    hang, missing = (only(report, rule) for rule in ("aborted-run", "missing-rank"))
    assert not report.passed
    assert "rank 0 waited 5 s in all_reduce" in hang.message
    assert "no trace of ranks 1-2" in hang.cause
    assert (hang.culprits, missing.caused_by) == ([], hang.id)


def test_a_timeout_is_only_a_warning_if_no_profiled_rank_is_missing():
    Path("ranks.toml").write_text("expected-ranks = [0]")
    folder = gloo_traces_end_in_a_wait().write(Path("job"), "kineto")
    report = lint(folder, config="ranks.toml")
    hang = only(report, "aborted-run")
    assert (report.passed, hang.severity) == (True, "warning")
    assert "ranks 1-2, which may only have been late" in hang.cause


@pytest.mark.parametrize("output_format", ["text", "concise", "markdown", "html"])
def test_a_verdict_on_some_ranks_says_so(output_format):
    some, every = (Job(4, ranks=r).write(Path(f"job{len(r)}"), "kineto") for r in ([0], range(4)))
    assert "1 trace file, from only 1 of 4 ranks." in lint(some).render(output_format)
    assert "4 trace files." in lint(every).render(output_format)
    assert "with ranks missing in 1 run." in lint([some, every]).render(output_format)
