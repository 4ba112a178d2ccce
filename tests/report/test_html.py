import pytest

from tests.support.browser import visit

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
    page.get_by_role("link", name="Go to the step").first.click()
    marked = page.locator(".span.kind-tool.marked > summary:focus")
    assert "broke a rule" in marked.inner_text()


def test_it_follows_the_colour_scheme_and_fits_a_phone(browser, hostile_page):
    backgrounds = set()
    for scheme in ("light", "dark"):
        page = visit(
            browser, hostile_page, color_scheme=scheme, viewport={"width": 390, "height": 800}
        )
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert len(backgrounds) == 2
