"""The HTML report in real Chromium, found on PATH or in $CHROMIUM."""

import os
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import pictured
from helpers import FIXTURES, FLAT, cut, hostile_run, paced
from rule_cases.stragglers import waiting
from trace_lint.testing import Collective, Job, lint

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

SCREEN = 800


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def show(browser):
    """Opens a report offline, and fails if the page asks for anything or raises a dialog."""
    page = browser.new_context(offline=True, viewport={"width": 1200, "height": 900}).new_page()
    happened = []
    for event in ("request", "dialog", "pageerror", "console"):
        page.on(event, lambda what: happened.append(what))

    def open_report(folder, width=1200, scheme="light", **options):
        page.set_viewport_size({"width": width, "height": SCREEN})
        page.emulate_media(color_scheme=scheme)
        path = Path("report.html").resolve()
        path.write_text(lint(folder, **options).render("html"), encoding="utf-8")
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield open_report
    assert [what.url.rpartition("/")[2] for what in happened] == ["report.html"]
    page.context.close()


def on_screen(element):
    box = element.bounding_box()
    return box["y"] > -1 and box["y"] + box["height"] <= SCREEN


def extent(element):
    """Where a shape of a strip starts and ends, in pixels, without its stroke."""
    return element.evaluate("""shape => {
        const box = shape.getBBox(), {a, e} = shape.getScreenCTM();
        return [a * box.x + e, a * (box.x + box.width) + e];
    }""")


def colour(element):
    return element.evaluate("element => getComputedStyle(element).backgroundColor")


def test_the_report_shows_the_verdict_the_ledger_the_strips_and_the_readiness(show):
    page = show(FIXTURES / "lost-broadcasts")
    assert page.inner_text("h1").startswith("Failed")
    cells = page.locator(".ledger tr:has-text('broadcast') .bar").all()
    assert [bar.locator(".lost:visible").count() for bar in cells] == [0, 0, 1, 0]
    assert page.locator(".strip svg .gpu").count() == 2
    page.click("summary:has-text('other tools')")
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
    assert page.locator(".strip:visible", has_text="rank 33 ").locator(".stops").count() >= 1
    page.click("summary:text-is('ranks 896-1023')")
    assert page.locator(".strip:visible", has_text="rank 1023").locator("svg").count() == 1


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
    assert (
        max(row.bounding_box()["height"] for row in page.locator(".ledger tr:visible").all()) < 200
    )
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
    assert not on_screen(page.locator("#runs"))
    page.click("#run-1 a:has-text('All runs')")
    assert on_screen(page.locator("#runs"))
    assert page.locator("h2").first.inner_text() == "1 of 2 runs failed"


@pytest.mark.parametrize("width", [1200, 360])
def test_each_rank_has_a_bar_whose_parts_fill_it(show, width):
    page = show(waiting([(60, 1)] * 2).write(Path("traces"), "kineto"), width)
    for bar, share in zip(page.locator(".bars .parts").all(), (0.6, 0.01), strict=True):
        whole = bar.bounding_box()["width"]
        widths = [part.bounding_box()["width"] for part in bar.locator("i").all()]
        waiting_width = bar.locator(".part-communication").bounding_box()["width"]
        assert (sum(widths), waiting_width) == pytest.approx((whole, share * whole), abs=2)


@pytest.mark.parametrize("world_size", [4, 1024])
def test_a_hang_is_drawn_on_one_screen(show, world_size):
    page = show(pictured.two_hops(world_size))
    assert on_screen(page.locator(".waits"))
    assert page.inner_text(".culprits") == "At fault: rank 2"
    assert page.locator(".ranks i").count() == world_size
    assert page.locator(".ranks .fault").get_attribute("title") == "rank 2"
    assert page.locator(".ranks .fault").bounding_box()["width"] >= 12
    assert "in all_reduce #1 of group 1" in page.inner_text(".waits")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_culprit_is_drawn_in_its_own_call_and_colour(show, scheme):
    page = show(pictured.other_operation(), scheme=scheme)
    culprit, waiters = page.locator(".hop div").all()
    assert culprit.inner_text().startswith("rank 1\nin all_gather(")
    assert waiters.inner_text().startswith("ranks 0, 2-3\nin all_reduce(")
    red, amber = colour(culprit), colour(waiters)
    assert red == colour(page.locator(".legend span:has-text('at fault') i")) != amber
    assert [colour(cell) for cell in page.locator(".ranks i").all()] == [amber, red, amber, amber]


def test_the_map_of_64_ranks_can_be_read_on_a_phone(show):
    page = show(pictured.two_hops(64), 390)
    sizes = page.locator(".ranks i").evaluate_all("""cells => cells.map(cell => {
        const digits = new Range();
        digits.selectNodeContents(cell);
        return [cell.innerText, digits.getBoundingClientRect().height];
    })""")
    assert [text for text, _ in sizes] == [str(rank) for rank in range(64)]
    assert min(height for _, height in sizes) >= 12


#: How many separate bars a shape paints along the lane of the collectives.
BARS = """shape => {
    const painted = [...Array(4001).keys()].map(x => shape.isPointInFill(new DOMPoint(x / 4, 29)));
    return painted.filter((isPainted, x) => isPainted && !painted[x - 1]).length;
}"""


def test_a_late_ranks_collectives_are_drawn_apart_beside_a_shortened_stall(show):
    page = show(pictured.late_rank())
    waiter, late = page.locator(".strip").all()
    assert ("at fault" in waiter.inner_text(), "at fault" in late.inner_text()) == (False, True)
    assert late.locator(".collectives").evaluate(BARS) == 8
    assert late.locator(".stall").count() == 0
    stall, gap = extent(waiter.locator(".stall")), extent(waiter.locator(".break"))
    assert stall[0] < gap[0] < gap[1] < stall[1]
    assert waiter.locator(".remark").inner_text() in page.inner_text(".problems")


def test_nothing_is_drawn_after_records_stop(show):
    page = show(pictured.records_that_stop())
    stop, _ = extent(page.locator("svg .stops"))
    assert extent(page.locator("svg .gpu"))[1] == pytest.approx(stop, abs=0.5)
    assert extent(page.locator("svg .collectives"))[1] <= stop + 0.5
    since = page.inner_text(".remark").removeprefix("launches have no kernel ")
    assert since in page.inner_text(".problems")


@pytest.mark.parametrize("width", [1200, 390])
def test_a_break_leaves_the_mark_of_a_cut_file_in_sight(show, width):
    strip = show(pictured.aborted_job(), width).locator(".strip").last
    assert extent(strip.locator(".stops"))[1] + 10 < extent(strip.locator(".break"))[0]


@pytest.mark.parametrize("job", [pictured.late_rank, pictured.records_that_stop])
def test_the_legend_lists_what_is_drawn_and_the_axis_has_ticks(show, job):
    page = show(job(), 390)
    classes = "marks => marks.map(mark => mark.classList[0])"
    drawn = set(page.locator(".strip svg > *").evaluate_all(classes)) - {"window", "grid", "break"}
    assert set(page.locator(".time .legend i").evaluate_all(classes)) == drawn
    labels = [label.bounding_box() for label in page.locator(".axis span").all()]
    assert len(labels) == page.locator(".axis i:visible").count() >= 3
    assert all(a["x"] + a["width"] < b["x"] for a, b in pairwise(labels))


#: What the keyboard has selected in the field that has the focus.
SELECTED = "field => field.value.slice(field.selectionStart, field.selectionEnd)"


@pytest.mark.parametrize("width", [1200, 390])
def test_commands_are_selected_by_keyboard_and_shown_whole(show, width):
    page = show(FIXTURES / "lost-broadcasts", width)
    commands = lint(FIXTURES / "lost-broadcasts").findings[0].commands
    page.keyboard.press("Tab")
    page.keyboard.press("Control+A")
    page.keyboard.press("x")
    field = page.locator(":focus")
    assert field.evaluate(SELECTED).split("\n\n") == commands
    assert field.evaluate("f => f.scrollHeight <= f.clientHeight && f.scrollWidth <= f.clientWidth")


#: With every fold open: what passes the page's margin, its cell, or a box that clips it.
CUT_OFF = """() => {
    document.querySelectorAll('details').forEach(fold => fold.open = true);
    const margin = document.querySelector('header').getBoundingClientRect().right + 1;
    const overflows = element => element.scrollWidth > element.clientWidth + 1
        && (element.matches('td, th, i') || getComputedStyle(element).overflowX != 'visible');
    return [...document.querySelectorAll('.trace-lint :not(style, svg *)')]
        .filter(element => element.getBoundingClientRect().right > margin || overflows(element))
        .map(element => element.outerHTML.slice(0, 200));
}"""


def gained_collective():
    Job().write(Path("old"), "kineto")
    calls = [Collective("reduce_scatter", elements=10**9)] * 3
    return paced(Job(collectives=calls), [287.2, 287.2]).write(Path("new"), "kineto"), "old"


@pytest.mark.parametrize("width", [390, 768, 1000])
@pytest.mark.parametrize(
    "inputs",
    [
        lambda: (FIXTURES / "lost-broadcasts", None),
        lambda: ([FIXTURES / "gloo", FIXTURES / "truncated"], None),
        lambda: (hostile_run(Path("traces")), None),
        lambda: (pictured.two_hops(256), None),
        gained_collective,
    ],
    ids=["commands", "runs", "hostile", "hang", "regression"],
)
def test_nothing_is_cut_off(show, inputs, width):
    path, against = inputs()
    assert show(path, width, against=against).evaluate(CUT_OFF) == []


@pytest.mark.parametrize("width", [1200, 390])
def test_a_regression_is_marked_in_its_table_ahead_of_the_notes(show, width):
    new, old = pictured.regression()
    page = show(new, width, against=old)
    worse = page.locator(".changes tr.failed")
    assert worse.inner_text().split() == [
        "step",
        "time",
        "worse",
        "100",
        "ms",
        "287.2",
        "ms",
        "+187%",
    ]
    assert on_screen(worse)
    assert worse.bounding_box()["y"] < page.locator(".notes .finding").first.bounding_box()["y"]
    worse.locator("a").click()
    assert "slower-steps" in page.inner_text(".finding:target")


@pytest.mark.parametrize("width", [1200, 390])
def test_the_first_error_and_the_breakdown_are_on_the_first_screen(show, width):
    page = show(FIXTURES / "lost-broadcasts", width)
    first = lint(FIXTURES / "lost-broadcasts").findings[0]
    message = page.locator(".message").first
    assert first.message in message.inner_text()
    assert all(map(on_screen, (page.locator("h1"), message, page.locator(".step-time"))))


def test_in_a_notebook_the_report_fits_its_cell_and_styles_nothing_else(show):
    page = show(FIXTURES / "sound")
    cell = lint(FIXTURES / "lost-broadcasts")._repr_html_()
    page.set_content(f'<h1 id="title">Notes</h1><div style="width:500px">{cell}</div>')
    assert page.evaluate(CUT_OFF) == []
    assert page.locator(".trace-lint").bounding_box()["width"] == 500
    assert page.locator("#title").evaluate("title => getComputedStyle(title).fontSize") == "32px"


@pytest.mark.parametrize("width", [1280, 390])
def test_many_runs_leave_the_first_screen_to_the_first_error_and_its_breakdown(show, width):
    sound = [Job().write(Path("jobs", str(number)), "kineto") for number in range(12)]
    page = show([*sound, FIXTURES / "lost-broadcasts"], width)
    assert "1 of 13 runs failed" in page.locator("h2").first.inner_text()
    assert all(on_screen(page.locator(name).first) for name in (".message", ".step-time"))
    page.locator("a:has-text('All runs')").first.click()
    assert page.locator(".runs .badge").first.is_visible()
    assert on_screen(page.locator("h2").first)
