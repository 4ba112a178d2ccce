"""The HTML report's list of cases, used in a browser as a reviewer would."""

import json

import pytest

from tests.support.browser import visit
from tests.support.cli import crewtrace
from tests.support.traces import RunBuilder, save

pytestmark = pytest.mark.browser

PREFIX = "customer-support/refunds/european-union/regression-"
NEW, ALWAYS, FIXED, DEAR, SLOPPY, FINE = (
    f"{PREFIX}{name}-of-the-winter-catalogue"
    for name in ("new", "always", "fixed", "dear", "sloppy", "fine")
)
CHINESE, ARABIC = "查询订单", "طلب 12!"
GOOD, BAD = ("lookup", "policy", "refund"), ("policy", "refund")
TOOLS = {  # in the baseline, and now
    NEW: (GOOD, BAD),
    ALWAYS: (BAD, BAD),
    FIXED: (BAD, GOOD),
    SLOPPY: (GOOD, ("lookup", "refund")),
    **dict.fromkeys((DEAR, FINE, CHINESE, ARABIC), (GOOD, GOOD)),
}
RULES = {
    "looks up first": {"each_call": "refund", "preceded_by": "lookup"},
    "reads the policy": {"calls": "policy", "holds": "in 50% of runs"},
    "stays cheap": {"tokens": "within 20% of baseline"},
}


def run(case, experiment, tools, tokens=100):
    built = RunBuilder(case=case, experiment=experiment)
    built.llm(tokens, 0)
    for tool in tools:
        built.tool(tool, {"order": "A-17", "euros": 30})
    return built.finish(output=f"the {experiment} answer")


def report(folder, rules, *flags, store="store"):
    (folder / "rules.yaml").write_text(json.dumps({"rules": rules}))
    path = folder / f"{store}.html"
    result = crewtrace(
        "check", folder / "rules.yaml", "--store", folder / store, "-o", path, *flags
    )
    assert result.code == 1, result.stderr
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regression")
    old = [run(case, "old", tools) for case, (tools, _) in TOOLS.items() for _ in range(3)]
    new = [
        run(case, "new", tools, 900 if case == DEAR else 100)
        for case, (_, tools) in TOOLS.items()
        for _ in range(3)
    ]
    save(folder / "store", *old, *new)
    save(folder / "ci", *new)
    report(folder, RULES, "--baseline", "old")
    return folder


@pytest.fixture
def page(browser, folder):
    page = visit(browser, (folder / "store.html").as_uri(), viewport={"width": 390, "height": 800})
    yield page
    assert page.problems == []
    page.close()


def listed(page):
    return page.locator(".case > summary strong").all_inner_texts()


def beside(page):
    rows = page.locator(".case[open] .beside tbody tr").all()
    cells = (row.locator("th, td").all_text_contents() for row in rows)
    return {title: sides for title, *sides in cells}


def left_edge(locator, text):
    """Give where on the screen the first such text in the element is drawn."""
    return locator.evaluate(
        """(element, text) => {
          const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
          while (walker.nextNode() && !walker.currentNode.data.includes(text));
          const range = new Range(), start = walker.currentNode.data.indexOf(text);
          range.setStart(walker.currentNode, start);
          range.setEnd(walker.currentNode, start + text.length);
          return range.getBoundingClientRect().left;
        }""",
        text,
    )


def test_a_broken_case_opens_beside_its_baseline_with_its_runs_gathered(page):
    page.locator(".grid tr", has_text="looks up first").locator("td.worse a").press("Enter")
    assert NEW in page.locator(".case[open] > summary:focus").inner_text()
    rows = beside(page)
    assert rows["looks up first"] == ["✓ held in 3 runs", "✕ broken in 3 of 3 runs newly broken"]
    assert rows["Tool calls a run"] == ["3", "2 \N{MINUS SIGN}33%"]
    assert rows["Tool sequence"] == ["lookup → policy → refund", "policy → refund"]
    assert page.locator(".path del").all_inner_texts() == ["lookup"]
    assert page.locator(".beside pre").all_inner_texts() == ["the old answer", "the new answer"]
    assert page.locator(".case[open] .case-run").count() == 3
    assert "order=A-17 euros=30" in page.inner_text(".kind-tool.marked > summary")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_baseline_file_gives_all_but_the_answer(browser, folder):
    file, rules = folder / "baseline.json", folder / "rules.yaml"
    crewtrace(
        "baseline", "save", rules, "-o", file, "--store", folder / "store", "--experiment", "old"
    )
    page = visit(browser, report(folder, RULES, "--baseline", file, store="ci").as_uri())
    page.fill("[name=words]", NEW)
    rows = beside(page)
    assert rows["looks up first"][0] == "✓ held in 3 runs"
    assert rows["Tool sequence"][0] == "lookup → policy → refund"
    assert "is not in this store" in rows["Answer"][0] and "the new answer" in rows["Answer"][1]


def test_filters_tell_newly_broken_from_always_failing_and_tolerated(page):
    for choice, cases in {
        "Worse than the baseline": [DEAR, NEW, SLOPPY],
        "Failed before too": [ALWAYS],
        "Tolerated": [SLOPPY],
        "Fixed": [FIXED],
    }.items():
        page.get_by_role("radio", name=choice).check()
        assert listed(page) == cases
    page.get_by_role("radio", name="Passing").check()
    page.fill("[name=words]", "FINE winter")
    assert listed(page) == [FINE] and beside(page)["Tokens a run"] == ["100", "100"]
    page.fill("[name=words]", "no such thing")
    assert page.inner_text(".found") == "No case matches."


def test_a_case_that_rose_past_a_band_is_marked_worse(page):
    cell = page.locator(".grid tr", has_text="stays cheap").locator("td.worse a")
    assert "past the band, worse than the baseline" in cell.get_attribute("aria-label")
    cell.click()
    assert DEAR in page.locator(".case[open] > summary:focus").inner_text()
    assert beside(page)["stays cheap"][0] == "tokens 100"


def test_names_keep_their_difference_and_their_direction(page):
    headers = page.locator(".grid thead a")
    labels = headers.all_inner_texts()
    assert len(set(labels)) == len(TOOLS) and max(map(len, labels)) <= 22
    upright = "e => [getComputedStyle(e).writingMode, getComputedStyle(e).rotate]"
    assert headers.filter(has_text=CHINESE).evaluate(upright) == ["vertical-rl", "none"]
    name = page.locator(".case strong", has_text="12")
    assert left_edge(name, "!") < left_edge(name, "12") < left_edge(name, "طلب")


def test_without_scripts_the_failing_runs_still_show(browser, folder):
    page = visit(browser, (folder / "store.html").as_uri(), java_script_enabled=False)
    assert page.locator(".span.marked").first.is_visible() and page.is_hidden("form")


def test_every_violation_can_be_found_though_few_are_drawn(browser, tmp_path):
    runs = [run(f"case {n}", "v1", ["refund"]) for n in range(150)]
    runs += [run(None, "v1", ["refund"]) for _ in range(150)]
    save(tmp_path / "store", *runs)
    page = visit(browser, report(tmp_path, {"no refund": {"never_calls": "refund"}}).as_uri())
    page.get_by_role("link", name="Search all 300").click()
    page.wait_for_selector("[name=words]:focus")
    assert page.inner_text(".found") == "151 cases, with 300 runs and 300 violations."
    assert len(listed(page)) == 50
    page.get_by_role("button", name="Show 50 more of 101").press("Enter")
    assert len(listed(page)) == 100 and "case 49" in page.inner_text("summary:focus")

    page.fill("[name=words]", runs[-1].id)
    assert listed(page) == ["(no case)"] and "1 matching of 150 runs" in page.inner_text(".case")
    assert f"crewtrace show {runs[-1].id[:12]} --span" in page.inner_text(".case-run .command")

    page.locator(".grid td.fail a").last.click()  # a case beyond the list's first page
    assert "case 118" in page.locator(".case[open] > summary:focus").inner_text()
    page.get_by_role("link", name="Open run").last.click()
    assert "refund" in page.locator(".span.marked > summary:focus").inner_text()
    assert page.problems == []
