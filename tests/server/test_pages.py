"""The web app in Chromium, on both engines."""

import json
import re
import sys
from contextlib import nullcontext
from datetime import datetime, timedelta, timezone
from pathlib import Path
from urllib.parse import quote

import pytest
from starlette.testclient import TestClient

from crewtrace import conventions as c
from crewtrace.model.score import Score
from crewtrace.rules import loader
from crewtrace.server.activity import Activity
from crewtrace.server.app import build_viewer
from crewtrace.store import scores
from crewtrace.store.database import writing
from crewtrace.store.location import locate
from tests.support.cli import crewtrace
from tests.support.sidecar import Sidecar, Viewer, until
from tests.support.traces import RunBuilder, save

HOSTILE = "\"'><img src=x onerror=alert(1)></option></select></pre><script>alert(2)</script>&amp;"
RULES = f"""
rules:
  looks up:
    calls: lookup
  ? |-
    {HOSTILE}
  : never_calls: erase
  is cheap:
    tokens: at most 5000
    severity: warn
"""
TOKEN, READ_TOKEN = "may-write-0123456789", "may-read-0123456789"
ROOT = Path(__file__).parents[2]
START = datetime(2025, 3, 1, tzinfo=timezone.utc)

pytestmark = pytest.mark.browser


def said(*messages):
    return json.dumps(
        [{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in messages]
    )


def stored_runs():
    """52 good runs of v1 and, after a new commit and model, one of each other sort."""
    hours = (START + timedelta(hours=number) for number in range(100))

    def begin(case, experiment="v2", name="support", **labels):
        prompt = "Look it up first." if experiment == "v1" else "Just answer."
        definition = {"kind": "crew", "name": name, "tasks": {"t": {"description": prompt}}}
        inputs = {"question": f"What about {case}?"}
        return RunBuilder(name, case, experiment, inputs, definition, started=next(hours), **labels)

    def ended(run, tool="lookup", tokens=100, model="gpt-4o", **finish):
        run.llm(tokens, model=model)
        run.tool(tool, result=finish.get("error", "found"))
        return run.finish(**finish)

    runs = {f"case {n}": ended(begin(f"case {n}", "v1"), model="gpt-4o-mini") for n in range(52)}
    runs["skips"] = ended(begin("case 1"), "quote", 300, output="a guess")
    runs["uncounted"] = ended(begin("case 2"), tokens=None)
    runs["crashes"] = ended(begin("case 3"), tokens=340, error="KeyError: order 17")

    talk = runs["talks"] = begin("case 4", user="ada", session="chat/1")
    asked = [("system", "Be brief."), ("user", "Where is my kettle?")]
    for answer in ("Let me look.", "It left the depot."):
        messages = {c.INPUT_MESSAGES: said(*asked), c.OUTPUT_MESSAGES: said(("assistant", answer))}
        with talk.agent("Clerk"):
            talk.llm(160, model="gpt-4o", attributes=messages)
        asked += [("assistant", answer), ("user", "And?")]
    talk.tool("lookup")
    talk.finish("On its way")
    runs["thanks"] = ended(begin(None, None, user="ada", session="chat/1"), output="Welcome")

    long = runs["long"] = begin("long", None)
    for number in range(700):
        long.tool("lookup", {"page": number}, outcome="error" if number == 450 else "ok")
    long.finish()
    labels = {"user": HOSTILE, "session": HOSTILE, "metadata": {HOSTILE: HOSTILE}}
    hostile = begin(HOSTILE, HOSTILE, HOSTILE + "\u202e", **labels)
    hostile.tool("erase", {HOSTILE: HOSTILE}, outcome="error", error=HOSTILE)
    runs["hostile"] = ended(hostile, HOSTILE, model=HOSTILE, output=HOSTILE, error=HOSTILE)
    return runs


RUNS = stored_runs()


@pytest.fixture(scope="module", params=["duckdb", "chdb"])
def app(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    (folder / "rules.yaml").write_text(RULES)
    store = f"chdb://{folder}/store" if request.param == "chdb" else folder / "store"
    judged = [
        Score(RUNS[key].id, "run", "", "", "polite", "model", "judge", 1, None) for key in RUNS
    ]
    with writing(store) if request.param == "chdb" else nullcontext():
        save(store, *RUNS.values())
        scores.save(store, judged)
    program = (sys.executable, "-m", "tests.support.warm_ui")
    with Viewer(store, "--rules", folder / "rules.yaml", program=program, cwd=ROOT) as viewer:
        viewer.rules = folder / "rules.yaml"
        until(lambda: "still to be judged" not in viewer.http.get("/rules").text)
        yield viewer


@pytest.fixture(scope="module")
def tab(browser, app):
    tab = browser.new_page(base_url=app.url)
    tab.set_default_timeout(15_000)
    problems = tab.problems = []
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    tab.on("console", lambda line: "Content Security" in line.text and problems.append(line.text))
    tab.on("request", lambda sent: sent.url.startswith(app.url) or problems.append(sent.url))
    yield tab
    tab.close()


@pytest.fixture
def page(tab):
    """A page that fails its test for an error, a dialog, or a request to anywhere else."""
    tab.problems.clear()
    tab.set_viewport_size({"width": 1280, "height": 720})
    yield tab
    assert tab.problems == []


def follow(page, locator):
    with page.expect_navigation():
        locator.click()


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def listed(app, query):
    """Name the runs that an address lists, in order."""
    names = {run.id: name for name, run in RUNS.items()}
    answer = app.http.get(query).raise_for_status()
    return [names[each] for each in re.findall(r'runs/(\w+)" data-row', answer.text)]


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("search=KETTLE", ["talks"]),
        ("status=error", ["hostile", "crashes"]),
        ("verdict=undecided", ["uncounted"]),
        ("verdict=pass&experiment=v2", ["talks"]),
        ("rule=looks+up&verdict=fail&crew=support", ["skips"]),
        ("failed_rule=*", ["hostile", "skips"]),
        ("failing=yes", ["hostile", "crashes", "skips"]),
        ("case=+case+1+", ["skips", "case 1"]),
        ("user=ada&agent=Clerk", ["talks"]),
        ("model=gpt-4o&until=2025-03-03T05:00", ["skips"]),
        ("score=polite&at_least=2", []),
        ("experiment=v2&sort=tokens", ["talks", "crashes", "skips", "uncounted"]),
        ("experiment=v2&sort=tokens&order=asc", ["uncounted", "skips", "crashes", "talks"]),
    ],
)
def test_filters(app, query, names):
    assert listed(app, f"/?{query}") == names


def test_the_list_pages_and_back_keeps_its_filters(page):
    page.goto("/")
    page.get_by_role("button", name="More filters").click()
    page.get_by_label("Experiment").fill("v1")
    press(page, "Enter")
    assert (page.url.partition("?")[2], page.inner_text("h1")) == ("experiment=v1", "Runs 52 found")
    follow(page, page.get_by_text("Older"))
    assert page.locator(".case-chip").all_text_contents() == ["case 1", "case 0"]
    page.keyboard.press("j")
    press(page, "Enter")
    assert RUNS["case 1"].id in page.inner_text("h1")
    page.go_back()
    assert page.locator(".case-chip").all_text_contents() == ["case 1", "case 0"]


def test_no_run_looks_better_or_worse_than_it_is(page):
    page.goto("/?experiment=v2")
    talks, crashes, uncounted, skips = page.locator("td.wide").all_inner_texts()
    assert "PASS" in talks
    assert crashes.startswith("broke no rule")
    assert "UNDECIDED is cheap" in uncounted
    assert "FAIL looks up" in skips


def test_a_failure_leads_to_its_runs_and_its_step(page):
    page.goto("/failures?crew=support")
    assert "A rule is undecided in 1 run" in page.inner_text("#groups")
    follow(page, page.locator(".group", has_text="KeyError: order *").locator(".size"))
    assert page.locator(".case-chip").all_text_contents() == ["case 3"]
    page.go_back()
    follow(page, page.locator(".group", has_text="the tool failed").locator(".example"))
    assert '"page": 450' in page.inner_text("#span")
    assert 0 < page.locator(".row[aria-current]").bounding_box()["y"] < 720


def test_a_long_run_shows_its_errors_and_reaches_every_span(page):
    page.goto(f"/runs/{RUNS['long'].id[:12]}")
    assert "page=450" in page.inner_text(".row.marked")
    seen = set()
    for _ in range(3):
        seen |= set(page.locator(".arguments").all_text_contents())
        if len(seen) < 700:
            follow(
                page,
                page.locator("a.skipped").last
                if "from" in page.url
                else page.locator("a.skipped").first,
            )
    assert seen == {f"page={number}" for number in range(700)}
    page.get_by_text("page=699").click()
    page.locator("#span", has_text='"page": 699').wait_for()
    page.reload()
    assert '"page": 699' in page.inner_text("#span")


def test_a_run_reads_as_a_conversation_and_as_a_case(page):
    page.goto(f"/runs/{RUNS['talks'].id}?view=conversation")
    assert page.locator(".message pre").all_text_contents() == [
        *("What about case 4?", "Be brief.", "Where is my kettle?", "Let me look.", "And?"),
        *("It left the depot.", "{}", "done", "On its way"),
    ]
    assert page.locator("#verdicts li").count() == 3
    follow(page, page.get_by_role("link", name="Golden case"))
    assert "question: What about case 4?" in page.inner_text("#case")


def test_two_runs_side_by_side(page):
    page.goto(f"/runs/{RUNS['skips'].id}")
    follow(page, page.get_by_text("With the last good run"))
    assert ("lookup" in page.inner_text("td.del"), "quote" in page.inner_text("td.ins")) == (1, 1)
    assert page.locator(".diff del, .diff ins").all_text_contents() == [
        "Look it up first.",
        "Just answer.",
    ]


def test_the_overview_marks_versions_and_leads_to_runs(page, app):
    page.goto("/overview?crew=support&by=model")
    assert "model gpt-4o 2025-03-03 04:00" in page.inner_text(".versions")
    assert "support definition" in page.inner_text(".versions")
    row = page.locator("#breakdown tr", has_text="gpt-4o-mini")
    assert row.locator("[data-label=tokens]").inner_text() == f"{52 * 120:,}"
    assert listed(app, page.locator("#failures .totals a").first.get_attribute("href")[1:]) == [
        "crashes"
    ]
    page.locator("#runs .series a").first.focus()
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#runs .readout") == "Mar 1 02:00: 2 runs"
    press(page, "Enter")
    assert page.locator(".case-chip").all_text_contents() == ["case 3", "case 2"]


def test_a_session_turn_by_turn(page):
    page.goto("/sessions?search=kettle")
    follow(page, page.get_by_role("link", name="chat/1"))
    assert page.locator(".output pre").all_text_contents() == ["On its way", "Welcome"]


def test_experiments_side_by_side(page):
    page.goto("/experiments?name=v2")
    page.get_by_label("v1").check()
    follow(page, page.get_by_role("button", name="Compare"))
    assert page.inner_text("h1") == "Experiments / v1, v2"
    tokens = page.locator("#figures tr", has_text="Tokens").inner_text()
    assert re.search(r"\+189%\s+\+141% to \+237%", tokens)
    first = page.locator("#cases tbody tr").first
    assert (first.locator("th").inner_text(), first.locator(".fail").inner_text()) == (
        "case 1",
        "B ✕",
    )
    assert "a guess" in page.inner_text("#outputs")
    assert page.inner_text(".diff ins") == "Just answer."


def test_reviewing_by_keyboard_measures_the_judge(page, app):
    page.goto("/review?user=ada")
    page.keyboard.press("c")
    page.keyboard.type("curt, y or n")
    page.keyboard.press("Escape")
    press(page, "n")
    assert page.inner_text("h1") == "Review 2 of 2"
    press(page, "y")
    assert "That was the last" in page.inner_text("main")
    assert "Agrees on 1 of 2 outputs" in page.inner_text("#agreement")
    assert listed(app, "/?score=polite&at_most=0") == ["thanks"]
    assert "curt, y or n" in app.http.get("/session?id=chat/1").text
    page.goto("/overview")
    assert page.inner_text("#feedback .totals") == "0.5 mean polite of 2 runs"


def test_a_bad_score_is_explained_and_a_good_one_is_shown(page):
    page.goto(f"/runs/{RUNS['case 9'].id}")
    page.get_by_role("button", name="Score this run").click()
    page.get_by_label("Score's name").fill("stars")
    page.get_by_label("Number").fill("many")
    page.keyboard.press("Enter")
    page.get_by_text("'many' is not a number").wait_for()
    page.get_by_label("Note").fill(HOSTILE)
    page.get_by_label("Number").fill("4")
    press(page, "Enter")
    assert HOSTILE in page.locator("#scores li", has_text="stars").inner_text()


def test_every_screen_keeps_text_as_text_and_fits_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    own, quoted = RUNS["hostile"].id, quote(HOSTILE)
    for address in (
        *(f"/?case={quoted}&search={quoted}", "/failures", "/overview?by=user", "/sessions"),
        *(f"/runs/{own}", f"/session?id={quoted}", "/experiments", "/rules", "/review"),
        *(f"/experiments?name=v2&name={quoted}", f"/compare?a={own}&b={RUNS['talks'].id}"),
    ):
        assert page.goto(address).status == 200
        shown = page.evaluate(
            "[document.body.innerText, document.images.length, document.body.scrollWidth]"
        )
        assert (HOSTILE[:30] in shown[0], "\u202e" in shown[0], *shown[1:]) == (True, False, 0, 390)
    page.goto("/")
    box = page.locator(".badge").first.bounding_box()
    assert box["x"] + box["width"] < 390


def test_a_rejected_edit_is_shown_and_runs_are_judged_again(page, app):
    app.rules.write_text(RULES + "  broken:\n    cals: x\n")
    until(lambda: "An edit was rejected" in app.http.get("/rules").text)
    app.rules.write_text(RULES + "  never quotes:\n    never_calls: quote\n")
    until(lambda: "never quotes" in app.http.get("/rules").text)
    page.goto("/rules?case=case+1")
    assert "rejected" not in page.inner_text("main")
    follow(page, page.get_by_role("button", name="Judge these runs again"))
    scored = {"thanks", "talks", "case 9"}  # by other tests, and so due to be judged again anyway
    judged = until(lambda: [n for n in listed(app, "/?rule=never+quotes") if n not in scored])
    assert judged == ["skips", "case 1"]


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("/runs/<b>ff", 404, "There is no run &lt;b&gt;ff"),
        ("/?before=soon", 400, "not a place in the list"),
        ("/?case=%00'&failed_rule=gone&search=%00", 200, "No run matches"),
        ("/overview?since=soon", 400, "not a time"),
        ("/failures?status=sad", 400, "not one of: ok"),
        ("/?score=x&at_most=nan", 400, "not a number"),
        ("/sessions?page=0", 400, "not a number from 1"),
        ("/session?id=none", 404, "no session"),
        ("/experiments?name=v1&name=v9", 404, "no experiment"),
        ("/compare?a=1", 400, "Name two runs"),
    ],
)
def test_bad_addresses(app, address, status, words):
    answer = app.http.get(address)
    assert (answer.status_code, words in answer.text) == (status, True)


def test_only_its_own_pages_can_write(app):
    path, score = f"/runs/{RUNS['case 7'].id}/scores", {"name": "unwanted", "value": "1"}
    assert app.http.post(path, data=score).status_code == 415
    assert app.http.post(path, json=[score]).status_code == 400
    assert app.http.post(path, json=score, headers={"origin": "http://a.test"}).status_code == 403
    assert app.http.post("/v1/traces", json={}).status_code == 404
    assert listed(app, "/?score=unwanted") == []


def test_under_serve_the_list_updates_itself_and_a_read_token_cannot_write(browser, tmp_path):
    tokens = {"CREWTRACE_TOKEN": TOKEN, "CREWTRACE_READ_TOKEN": READ_TOKEN}
    (rules := tmp_path / "rules.yaml").write_text(
        "rules: {rate: {calls: a, holds: in 90% of runs}}"
    )
    with Sidecar(tmp_path / "store", "--rules", rules, "--window", "1h", env=tokens) as sidecar:
        page = browser.new_page(http_credentials={"username": "", "password": READ_TOKEN})
        page.goto(sidecar.url)
        assert 'HEADERS="authorization=Bearer%20$CREWTRACE_TOKEN"' in page.inner_text(".command")
        run, score = RUNS["skips"], {"name": "good", "value": "1"}
        sidecar.http.headers["authorization"] = f"Bearer {READ_TOKEN}"
        for path in ("/v1/traces", f"/runs/{run.id}/scores", "/rules/judge"):
            refusal = sidecar.http.post(path, json=score)
            assert (refusal.status_code, "cannot write" in refusal.text) == (403, True)
        sidecar.http.headers["authorization"] = f"Bearer {TOKEN}"
        sidecar.send(run)
        page.locator("[data-row]").click()
        page.locator("#scores").wait_for()
        assert page.locator("form[data-post]").count() == 0
        assert sidecar.http.post(f"/runs/{run.id}/scores", json=score).status_code == 204
        page.goto(f"{sidecar.url}/rules")
        assert "PASS" not in page.locator("#window li", has_text="rate").inner_text()
        page.close()


def test_failures_claim_no_health_while_runs_await_their_verdicts(tmp_path):
    save(tmp_path, RUNS["skips"])
    (rules := tmp_path / "rules.yaml").write_text(RULES)
    activity = Activity(locate(tmp_path))
    activity.rules_in_force = loader.load([rules])
    shown = TestClient(build_viewer(str(tmp_path), activity)).get("/failures").text
    assert ("1 run still to be judged" in shown, "No error" in shown) == (True, False)


def test_ui_refuses_a_missing_store_and_a_lone_read_token(tmp_path, monkeypatch):
    missing = crewtrace("ui", "--store", tmp_path / "absent")
    assert (missing.code, "absent" in missing.stderr) == (2, True)
    monkeypatch.setenv("CREWTRACE_READ_TOKEN", READ_TOKEN)
    lone = crewtrace("ui", "--store", tmp_path)
    assert (lone.code, "set CREWTRACE_TOKEN" in lone.stderr) == (2, True)


def plain_viewer(store):
    return TestClient(build_viewer(str(store), Activity(locate(store))))


def test_a_dead_run_counts_as_crashed(tmp_path):
    dead = RunBuilder()
    dead.spans[0]["attributes"][c.HEARTBEAT] = [dead.start_ns + 1, dead.start_ns + 2, 10**12]
    save(tmp_path, dead, RUNS["crashes"], RUNS["skips"])
    viewer = plain_viewer(tmp_path)
    assert 'status=crashed"><b>2</b>' in viewer.get("/overview").text
    for query in ("status=crashed", "failing=yes"):
        assert "2 found" in viewer.get(f"/?{query}").text


def test_models_are_marked_in_whatever_order_their_runs_arrive(tmp_path):
    def marked_after(hour, *models):
        run = RunBuilder(started=START + timedelta(hours=hour))
        for model in models:
            run.llm(model=model)
        save(tmp_path, run.finish())
        return re.findall(r"model</bdi> <b><bdi>(\w+)", viewer.get("/overview").text)

    viewer = plain_viewer(tmp_path)
    assert marked_after(10, "old") == []
    assert marked_after(20, "new", "twin") == ["new", "twin"]
    assert marked_after(0, "old", "twin") == ["new"]
