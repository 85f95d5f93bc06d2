"""The HTML report in real Chromium, found on PATH or in $CHROMIUM."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from helpers import FIXTURES, FLAT, cut, hostile_run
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

        def open_report(folder):
            path = Path("report.html").resolve()
            path.write_text(lint(folder).render("html"), encoding="utf-8")
            page.goto(path.as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") <= 1200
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
    assert page.locator(".strip:visible", has_text="rank 1023").count() == 1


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
