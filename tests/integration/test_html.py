"""The HTML report in real Chromium, found on PATH or in $CHROMIUM."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from helpers import FIXTURES, FLAT, cut, hostile_run
from rule_cases.stragglers import waiting
from trace_lint.testing import FlightJob, Job, lint

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def show():
    """Opens a report offline, and fails if the page asks for anything or raises a dialog."""
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "install chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        page = browser.new_context(offline=True, viewport={"width": 1200, "height": 900}).new_page()
        happened = []
        for event in ("request", "dialog", "pageerror", "console"):
            page.on(event, lambda what: happened.append(what))

        def open_report(folder, width=1200, scheme="light"):
            page.set_viewport_size({"width": width, "height": 900})
            page.emulate_media(color_scheme=scheme)
            path = Path("report.html").resolve()
            path.write_text(lint(folder).render("html"), encoding="utf-8")
            page.goto(path.as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page

        yield open_report
        assert [what.url.rpartition("/")[2] for what in happened] == ["report.html"]
        browser.close()


def test_the_report_shows_the_verdict_the_ledger_the_strips_and_the_readiness(show):
    page = show(FIXTURES / "lost-broadcasts")
    assert page.inner_text("h1").startswith("Failed")
    widths = [
        bar.bounding_box()["width"] > 0
        for bar in page.locator("tr:has-text('broadcast') .lost").all()
    ]
    assert widths == [False, False, True, False]
    assert page.locator(".strip svg .gpu").count() == 2
    page.click(".readiness a:has-text('dropped-collective')")
    assert "lost while linking" in page.inner_text(".finding:target")


def test_hostile_names_stay_text(show):
    page = show(hostile_run(Path("traces")))
    assert page.locator("script, img, [onerror]").count() == 0
    assert "<script>alert(1)</script>" in page.inner_text("body")


def test_one_odd_rank_in_1024_is_in_view(show, tmp_path):
    job = Job(1024, steps=1)
    job.events("AllReduce", rank=700)[0]["dur"] = 600e6
    cut(job.write(tmp_path, kineto=FLAT) / "rank-33.json")
    (tmp_path / "rank-33.json").rename(tmp_path / "rank-33.json.tmp")
    page = show(tmp_path)
    assert page.evaluate("document.documentElement.scrollHeight") < 3000
    assert page.locator(".strip:visible", has_text="rank 700").locator("rect.stall").count() == 1
    assert page.locator(".strip:visible", has_text="rank 33 ").locator("rect.stop").count() >= 1
    page.click("summary:text-is('ranks 896-1023')")
    assert page.locator(".strip:visible", has_text="rank 1023").locator("svg").count() == 1


@pytest.mark.parametrize("world_size", [4, 1024])
def test_a_hang_is_drawn_on_one_screen(show, tmp_path, world_size):
    job = FlightJob(world_size, groups={"1": [2, 3]}).call(group="1", ranks=[3], state="started")
    job.call(ranks=set(range(world_size)) - {2, 3}, state="started").write(tmp_path / "dumps")
    page = show(tmp_path / "dumps")
    assert page.evaluate("document.documentElement.scrollHeight") <= 900
    assert page.inner_text(".culprits") == "At fault: rank 2"
    assert page.locator(".ranks rect").count() == world_size
    assert page.text_content(".ranks rect.fault") == "rank 2"
    assert page.locator(".ranks rect.fault").bounding_box()["width"] >= 12
    assert "in all_reduce #1 of group 1" in page.inner_text(".waits")


#: The most lines that any word of a table's cell is broken over.
WORST_BREAK = """() => Math.max(...[...document.querySelectorAll('td, th')].flatMap(cell =>
    [...cell.childNodes].filter(node => node.nodeType == Node.TEXT_NODE).flatMap(node =>
        [...node.data.matchAll(/\\w{1,20}/g)].map(word => {
            const range = new Range();
            range.setStart(node, word.index);
            range.setEnd(node, word.index + word[0].length);
            return range.getClientRects().length;
        }))))"""


@pytest.mark.parametrize(("width", "scheme"), [(390, "dark"), (900, "light")])
def test_the_layout_holds(show, width, scheme):
    page = show(FIXTURES / "lost-broadcasts", width, scheme)
    assert page.evaluate(WORST_BREAK) <= 2
    assert max(row.bounding_box()["height"] for row in page.locator(".ledger tr").all()) < 50
    paper = page.evaluate("getComputedStyle(document.querySelector('.trace-lint')).backgroundColor")
    assert (paper == "rgb(255, 255, 255)") == (scheme == "light")
    assert "lost-broadcasts" in page.title()


def test_many_runs_start_with_a_table_and_those_that_pass_are_folded(show):
    page = show([FIXTURES / "gloo", FIXTURES / "truncated"], 390)
    assert page.locator(".runs .badge").all_inner_texts() == ["failed", "passed"]
    assert page.locator(".run[open]").count() == 1
    assert page.locator("#run-1 .failed").count() == 0
    page.click(".runs a:has-text('gloo')")
    assert page.locator("#run-1").is_visible()


def test_a_long_stall_is_shortened_at_a_marked_break(show, tmp_path):
    job = Job()
    job.events("AllReduce", rank=1)[-1]["dur"] = 600e6
    page = show(job.write(tmp_path, kineto=FLAT))
    assert page.inner_text(".axis span:last-child") == "600 s"
    assert page.locator("rect.break").count() == 2
    assert page.locator("rect.step").first.bounding_box()["width"] > 50
    assert "all_reduce" in page.locator(".strip svg").last.get_attribute("aria-label")
    assert "waited 600 s" in page.inner_text(".remark")


def test_the_strip_and_the_text_agree_on_when_records_stop(show, tmp_path):
    job = Job(1, steps=20)
    kernels = job.events(cat="kernel")
    page = show(job.drop(kernels[len(kernels) // 4 :]).write(tmp_path, kineto=FLAT))
    time = page.inner_text(".remark").removeprefix("GPU records stop ")
    assert f"from {time} onwards" in page.inner_text("body")
    assert 200 < float(page.get_attribute("rect.stop", "x")) < 300


def test_commands_are_reached_by_keyboard_and_selected_whole(show):
    page = show(FIXTURES / "lost-broadcasts", 390)
    commands = lint(FIXTURES / "lost-broadcasts").findings[0].commands
    page.keyboard.press("Tab")
    assert page.text_content("pre:focus").splitlines() == commands
    page.click("pre:focus")
    assert page.evaluate("getSelection().toString()").strip().splitlines() == commands


@pytest.mark.parametrize("width", [1200, 360])
def test_each_rank_has_a_bar_whose_parts_fill_it(show, width):
    page = show(waiting([(60, 1)] * 2).write(Path("traces"), "kineto"), width)
    for bar, share in zip(page.locator(".parts").all(), (0.6, 0.01), strict=True):
        whole = bar.bounding_box()["width"]
        widths = [part.bounding_box()["width"] for part in bar.locator("i").all()]
        waiting_width = bar.locator(".part-communication").bounding_box()["width"]
        assert (sum(widths), waiting_width) == pytest.approx((whole, share * whole), abs=2)
