"""One result, read back from every format and page that shows it."""

import json
import re
from collections import Counter
from html import unescape
from xml.etree import ElementTree

import pytest

import crewtrace
from crewtrace.model.results import shown_verdict
from crewtrace.pytest_plugin.fixture import CrewTrace
from crewtrace.report import as_json, html, junit, markdown, terminal
from crewtrace.suites import loader, suite_check
from crewtrace.suites.job import EndedJob
from tests.support.cli import crewtrace as command
from tests.support.sidecar import Sidecar, until
from tests.support.traces import RunBuilder, save

RULES = {
    "holds": {"calls": "search"},
    "breaks once": {"calls": "write"},
    "lacks usage once": {"tokens": "at most 1k"},
    "misspelt tool": {"never_calls": "serach"},
    "misspelt task": {"task": "drfat", "calls": "search"},
    "warns": {"calls": "write", "severity": "warn"},
    "never applies": {"when": {"tool_calls": "at least 9"}, "calls": "write"},
}
NEEDING_A_BASELINE = {
    "as often": {"calls": "search", "holds": "as often as baseline"},
    "as cheap": {"tool_calls": "within 20% of baseline"},
}
P, F, U, NA = "pass", "fail", "undecided", "untriggered"
CASES = ("good", "lazy", "unmetered")
EXPECTED = {  # the rule's outcome, then its verdict in each case
    "holds": (P, P, P, P),
    "breaks once": (F, P, F, P),
    "lacks usage once": (U, P, P, U),
    "misspelt tool": (U, U, U, U),
    "misspelt task": (U, U, U, U),
    "warns": ("warn", P, F, P),
    "never applies": (NA, NA, NA, NA),
    "as often": (U, U, U, U),
    "as cheap": (U, U, U, U),
}
OUTCOMES = {name: row[0] for name, row in EXPECTED.items()}


def run(case):
    built = RunBuilder(case=case)
    with built.task("draft"):
        built.llm(*((None, None) if case == "unmetered" else (100, 20)))
        for tool in ["search"] if case == "lazy" else ["search", "write"]:
            built.tool(tool)
    return built.finish()


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rules.yaml").write_text(json.dumps({"rules": RULES | NEEDING_A_BASELINE}))
    built = {case: run(case) for case in CASES}
    save("store", *built.values())
    return built


def printed(format):
    return command("check", "rules.yaml", "--store", "store", "--format", format).stdout


def grid_of(page):
    rows = re.findall(r'<tr><th scope="row">(.*?)</tr>', page, re.DOTALL)
    return {
        unescape(re.search(r'title="(.*?)"', row)[1]): (
            re.search(r'<i class="(\w+)"', row)[1],
            *re.findall(r'<td class="(\w+)', row),
        )
        for row in rows
    }


def list_of(page):
    found = re.findall(
        r'<summary id="rule-\d+">\s*<span class="badge (\w+)".*?<strong>(.*?)<', page
    )
    return {unescape(name): standing for standing, name in found}


def test_every_format_gives_each_rule_the_same_verdict(runs):
    rules = json.loads(printed("json"))["rules"]
    assert {r["name"]: shown_verdict(r["severity"], r["verdict"]) for r in rules} == OUTCOMES

    headings = re.findall(r"^([A-Z]+)  (.*?)  \(", printed("text"), re.MULTILINE)
    assert {name: word.lower() for word, name in headings} == OUTCOMES
    table = re.findall(r"^\| \S+ (\w+) \| `(.*?)`", printed("markdown"), re.MULTILINE)
    assert {name: word for word, name in table} == OUTCOMES

    tags = {"failure": F, "error": U, "skipped": NA}
    in_junit = {
        case.get("name"): next((tags[e.tag] for e in case if e.tag in tags), P)
        for case in ElementTree.fromstring(printed("junit")).iter("testcase")
    }
    assert in_junit == OUTCOMES | {"warns": P}

    page = printed("html")
    assert list_of(page) == OUTCOMES
    assert grid_of(page) == EXPECTED


def test_python_and_pytest_say_what_the_command_says(runs, tmp_path):
    report = crewtrace.check("rules.yaml", store="store")
    assert as_json.render(report) == printed("json")
    with pytest.raises(AssertionError) as raised:
        CrewTrace("store").expect("rules.yaml")
    assert str(raised.value) == printed("text").rstrip("\n")


_VERDICT_BADGE = r'standing">\s*<span class="badge (\w+)'


def test_the_sidecar_and_its_list_of_runs_agree_with_the_grid(tmp_path):
    (tmp_path / "rules.yaml").write_text(json.dumps({"rules": RULES}))
    save(tmp_path / "store", *map(run, CASES))
    expected = {
        (rule, case): verdict
        for rule in RULES
        for case, verdict in zip(CASES, EXPECTED[rule][1:], strict=True)
        if verdict != NA
    }
    query = "SELECT rule, runs.case_id, verdict FROM verdicts JOIN runs USING (run_id)"
    with Sidecar(tmp_path / "store", "--rules", tmp_path / "rules.yaml") as sidecar:
        stored = until(lambda: sidecar.sql(query))
        listed = sidecar.http.get("/").text
    assert {(rule, case): verdict for rule, case, verdict in stored} == expected
    rows = re.findall(r'<tr>\s*<th scope="row".*?</tr>', listed, re.DOTALL)
    badges = {
        next(case for case in CASES if case in row): re.search(_VERDICT_BADGE, row)[1]
        for row in rows
    }
    assert badges == {"good": U, "lazy": F, "unmetered": U}


def test_every_format_of_a_golden_set_counts_the_same_rules_and_cases(runs, tmp_path):
    shared = {name: RULES[name] for name in ("holds", "lacks usage once", "warns")}
    cases = {case: {"expect": {"calls": "write"}} for case in CASES}
    path = tmp_path / "suite.yaml"
    path.write_text(json.dumps({"target": "crew:make", "rules": shared, "cases": cases}))
    attempts = [EndedJob(case, 1, (built.id,)) for case, built in runs.items()]
    progress = suite_check.SuiteProgress("v1", 1, attempts)
    report, overview = suite_check.check_suite(loader.load(path), progress, "store")

    document = json.loads(as_json.render(report))
    assert [case["verdict"] for case in document["cases"]] == [P, F, U]
    outcomes = Counter(
        shown_verdict(rule["severity"], rule["verdict"]) for rule in document["rules"]
    )
    assert outcomes == {F: 1, U: 1, "warn": 1, P: 4}

    of_cases = "3 cases: 1 failed, 1 undecided, 1 passed"
    of_rules = "1 failed, 1 undecided, 1 warned, 4 passed"
    text = terminal.plain(terminal.lines(report, None, 200))
    for shown in (text, markdown.render(report, None), junit.render(report, None)):
        assert f"{of_cases}; 7 rules on 3 runs: {of_rules}" in shown
    page = html.render(report, overview, None)
    assert of_cases in page and of_rules in page and "1 of 7 rules failed" in page
    assert Counter(list_of(page).values()) == outcomes
    assert grid_of(page) == {
        "every case does what it expects": (F, P, F, P),
        "every case runs to its end": (P, P, P, P),
        **{name: EXPECTED[name] for name in shared},
    }
