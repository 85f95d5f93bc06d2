import json
import os
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from helpers import FIXTURES, FLAT, HOSTILE, hostile_run
from trace_lint.report.formats import FORMATS
from trace_lint.testing import Job, lint


@pytest.fixture
def hostile():
    return lint(hostile_run(Path("traces")))


def tags(html):
    found = set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.update(
        {tag, *(name for name, _ in attributes)}
    )
    parser.feed(html)
    return found


@pytest.mark.parametrize("name", FORMATS)
def test_no_format_lets_a_control_character_through(name, hostile):
    text = hostile.render(name)
    assert "alert(1)" in text
    assert text.encode()
    assert not set(text) & {"\x1b", "\r", "\x00", "\u202e"}


def test_the_ledger_and_the_repair_plan_are_safe_too(cli, hostile):
    for arguments in (
        ["collectives", "traces"],
        ["collectives", "traces", "--each"],
        ["repair", "traces", "--dry-run"],
        ["absent" + HOSTILE[:-1]],
    ):
        text = "".join(cli(*arguments)[1:])
        assert "\\x1b" in text
        assert "\x1b" not in text


def test_a_name_cannot_make_a_workflow_command(hostile):
    lines = hostile.render("github").splitlines()
    assert len(lines) == len(hostile.findings)
    assert all(line.count("::", 2, line.index("title=")) == 0 for line in lines)
    assert "%2C%3A%250A" in "".join(lines)


def test_a_name_cannot_make_markup(hostile):
    assert not {"script", "onerror", "img"} & tags(hostile.render("html"))
    assert not {"script", "a", "img"} & tags(
        MarkdownIt().enable("table").render(hostile.render("markdown"))
    )


def test_github_shows_at_most_ten_of_a_level():
    lines = lint(FIXTURES).render("github").splitlines()
    warnings = [line for line in lines if line.startswith("::warning ")]
    assert len(warnings) == 10
    assert "more findings" in warnings[-1]


def test_junit_fails_only_at_the_threshold(hostile):
    assert ElementTree.fromstring(hostile.render("junit")).tag == "testsuites"
    for fail_on, failures in (("error", "1"), ("warning", "3")):
        report = lint(FIXTURES / "missing-nccl-kernels", fail_on=fail_on)
        root = ElementTree.fromstring(report.render("junit"))
        assert (root.get("failures"), root.get("skipped")) == (failures, str(len(report.skipped)))


def test_no_two_junit_cases_share_a_name():
    report = lint(FIXTURES)
    report.findings.append(report.findings[0])
    cases = ElementTree.fromstring(report.render("junit")).iter("testcase")
    names = [(case.get("classname"), case.get("name")) for case in cases]
    assert len(names) == len(set(names)) > len(report.findings)


def test_sarif_has_what_github_requires():
    Path(".git").mkdir()
    job = Job()
    job.drop(job.events("nccl", cat="kernel")).write(Path("a/my traces"), kineto=FLAT)
    os.chdir("a")
    (run,) = json.loads(lint("my traces").render("sarif"))["runs"]
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == [
        r["ruleId"] for r in run["results"]
    ]
    assert (
        len({result["partialFingerprints"]["traceLintFinding/v1"] for result in run["results"]})
        == len(run["results"])
        > 1
    )
    place = run["results"][0]["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == (
        "a/my%20traces/rank-0.json",
        1,
    )


def test_concise_has_a_line_for_each_finding():
    first, *_ = lines = lint(FIXTURES / "truncated").render("concise").splitlines()
    assert [line.partition(":")[0] for line in lines[2:]] == ["Not fully checked", "Failed"]
    assert "rank-1.json:" in first
    assert "error[truncated-file]" in first


def test_many_ranks_with_one_defect_fit_a_screen(tmp_path):
    job = Job(256, steps=1)
    report = lint(job.drop(job.events("Broadcast")).write(tmp_path, kineto=FLAT))
    assert (report.findings[0].count, len(report.findings[0].locations)) == (256, 20)
    assert len(report.render().splitlines()) < 30


def test_surplus_nodes_are_no_healthy_bar():
    report = lint(FIXTURES / "sound")
    assert "<em>" not in report.render("html")
    for row in report.runs[0].collectives:
        row.chakra = row.calls + 26
    assert "<em>+26</em>" in report.render("html")


def test_a_failed_page_is_headed_by_the_runs_that_failed():
    Job().write(Path("good"), kineto=FLAT)
    Job(ranks=[0], start_us=9 * 10**9).write(Path("short"), kineto=FLAT)
    page = lint(["good", "short"], fail_on="warning").render("html")
    assert "<span>Failed:</span> short/rank-0.json</h1>" in page
