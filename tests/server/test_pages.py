import pytest

from tests.support.browser import visit
from tests.support.sidecar import Sidecar, as_protobuf, until
from tests.support.traces import RunBuilder

HOSTILE = "\"'><img src=x onerror=alert(1)></option></select><script>alert(2)</script>&amp;"
RULES = f"""
rules:
  looks up:
    calls: lookup
  ? |-
    {HOSTILE}
  : completes: true
"""

pytestmark = pytest.mark.browser


def run(case, tool="lookup", experiment="v1", name="support", **finish):
    built = RunBuilder(name, case, experiment)
    built.tool(tool, result=HOSTILE)
    return built.finish(**finish)


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    (folder / "rules.yaml").write_text(RULES)
    with Sidecar(folder / "store", "--rules", folder / "rules.yaml") as sidecar:
        assert "No run has arrived yet" in sidecar.http.get("/").text
        runs = [run(f"case {number}") for number in range(52)]
        runs.append(run("skips", "quote", "v2"))
        runs.append(run(HOSTILE, experiment=HOSTILE, name=HOSTILE + "\u202e", error=HOSTILE))
        sidecar.post(as_protobuf(*runs)).raise_for_status()
        until(lambda: sidecar.sql("SELECT count(*) FROM verdicts") == [(108,)])
        yield sidecar


def cases(page):
    page.wait_for_load_state()
    return page.locator("tbody td:nth-child(5)").all_text_contents()


def submit(page):
    with page.expect_navigation():
        page.get_by_role("button", name="Filter").click()


def test_pages_keep_their_filter_and_their_place(browser, sidecar):
    page = visit(browser, sidecar.url)
    page.get_by_label("Experiment").fill(" v1 ")
    submit(page)
    assert page.inner_text("h1") == "Runs 52 found"
    assert cases(page) == [f"case {number}" for number in range(51, 1, -1)]
    sidecar.send(run("newer"))
    page.get_by_text("Older").click()
    assert cases(page) == ["case 1", "case 0"]
    page.get_by_text("Newest").click()
    assert cases(page)[0] == "newer"
    assert page.problems == []


def test_a_failed_rule_leads_to_its_run(browser, sidecar):
    page = visit(browser, sidecar.url)
    page.get_by_label("Failed rule").select_option("looks up")
    submit(page)
    assert cases(page) == ["skips"]
    page.locator("tbody a").click()
    assert "looks up" in page.inner_text(".mark.fail")
    assert "quote" in page.inner_text(".waterfall")
    page.get_by_text("All runs").click()
    assert len(cases(page)) == 50
    assert page.problems == []


def test_hostile_text_stays_text(browser, sidecar):
    page = visit(browser, sidecar.url)
    page.get_by_label("Case").fill(HOSTILE)
    page.get_by_label("Failed rule").select_option(HOSTILE)
    submit(page)
    assert [case[:40] for case in cases(page)] == [HOSTILE[:40]]
    assert page.get_by_label("Case").input_value() == HOSTILE
    assert page.locator("img").count() == 0
    page.locator("tbody a").click()
    assert HOSTILE in page.inner_text(".mark.fail")
    assert page.locator("img").count() == 0
    assert page.problems == []


def test_bad_addresses(sidecar):
    missing = sidecar.http.get("/runs/<b>ff")
    assert missing.status_code == 404
    assert "There is no run &lt;b&gt;ff" in missing.text
    assert sidecar.http.get("/?before=soon").status_code == 400
    assert "No run matches" in sidecar.http.get("/?case=%00'&failed_rule=gone").text
