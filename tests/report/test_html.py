import pytest

from tests.support.browser import visit
from tests.support.cli import crewtrace
from tests.support.traces import RunBuilder

pytestmark = pytest.mark.browser


@pytest.fixture
def hostile_page(check_hostile, tmp_path):
    assert check_hostile("-o", tmp_path / "report.html").code == 1
    return (tmp_path / "report.html").as_uri()


def test_hostile_text_stays_text(browser, hostile_page):
    page = visit(browser, hostile_page)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    text = page.inner_text("main")
    for words in (
        "<script>alert(1)</script>",
        "<script>alert(3)</script>",
        "<b>looks</b>",
        "{{7*7}}",
    ):
        assert words in text
    assert page.locator("img, main script").count() == 0
    assert page.problems == []


def test_a_cell_of_the_grid_leads_to_the_marked_step(browser, hostile_page):
    page = visit(browser, hostile_page)
    assert "Look it up." in page.inner_text("#verdict")
    assert page.locator("#spending svg").count() >= 2
    page.locator("table.grid td.fail a").first.click()
    marked = page.locator(".span.kind-tool.marked")
    assert marked.is_visible() and "broke a rule" in marked.inner_text()


def test_it_follows_the_colour_scheme_and_fits_a_phone(browser, hostile_page):
    backgrounds = set()
    for scheme in ("light", "dark"):
        page = visit(
            browser, hostile_page, color_scheme=scheme, viewport={"width": 390, "height": 800}
        )
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert len(backgrounds) == 2


def test_ten_thousand_failing_runs_give_a_small_page_that_says_what_it_left_out(browser, judge):
    runs = [RunBuilder(case=f"case {n}") for n in range(10_000)]
    for run in runs:
        run.tool("refund")
    judge.add(*(run.finish() for run in runs))
    report = judge.folder / "report.html"
    crewtrace("check", judge.rules("never_calls: refund"), "--store", judge.store, "-o", report)
    assert report.stat().st_size < 4_000_000
    page = visit(browser, report.as_uri())
    assert "9,900 more runs not drawn" in page.inner_text("#left-out")
    assert page.evaluate("document.querySelectorAll('*').length") < 30_000
    assert page.problems == []
