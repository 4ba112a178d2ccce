"""From stored runs to verdicts on cases, and the reports of them."""

import json
from xml.etree import ElementTree

import pytest

from crewtrace.report import as_json, html, junit, markdown, terminal
from crewtrace.suites import baselines, suite_check
from crewtrace.suites.job import EndedJob, JobError
from crewtrace.suites.spend_limit import Cap, SpendLimit, Stop
from tests.support.cli import crewtrace
from tests.support.traces import RunBuilder, save

STORE = ".crewtrace"


def run(case, *tools, tokens=100, output="done", error=None, **more):
    built = RunBuilder(case=case, **more)
    built.llm(tokens, 0)
    for tool in tools:
        built.tool(tool)
    return built.finish(output, error)


def outcome_of(*runs, repeat=1, **more):
    """Each is a pair of a case's name and a run of it."""
    save(STORE, *(built for _, built in runs))
    attempts = [EndedJob(case, n % repeat + 1, (built.id,)) for n, (case, built) in enumerate(runs)]
    return suite_check.SuiteProgress("v1", repeat, attempts, **more)


def calling(**cases):
    return outcome_of(*((case, run(case, *tools.split())) for case, tools in cases.items()))


def by_case(report):
    return {case.name: case.verdict for case in report.cases}


def test_a_case_passes_only_when_the_suites_rules_and_its_own_hold(load):
    suite = load(
        """
        rules: {searches: {calls: search}}
        cases:
          both: {expect: {calls: write}}
          own only: {expect: {calls: write}}
          suite only: {expect: {calls: write}}
          other: {expect: {never_calls: write}}
        """
    )
    save(STORE, run("both"))  # of the same experiment, and not this command's
    tools = {"both": "search write", "own only": "write", "suite only": "search", "other": "search"}
    report, _ = suite_check.check_suite(suite, calling(**tools), STORE)
    assert list(by_case(report).values()) == ["pass", "fail", "fail", "pass"]
    assert report.cases[1].message.startswith("searches: search was never called")
    assert report.cases[2].message.startswith("expect: write was never called")
    assert (report.verdict, report.runs) == ("fail", 4)


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("cases: {a: {}}", "pass"),
        ("cases: {a: {expect: {never_calls: serch}}}", "undecided"),
        ("cases: {a: {expect: {task: absent, calls: x}}}", "undecided"),
        ("cases: {a: {expect: {calls: other, severity: warn}}}", "pass"),
        ("rules: {r: {never_calls: serch}}\ncases: {a: {}}", "undecided"),
        ("rules: {r: {tokens: within 5% of baseline}}\ncases: {a: {}}", "undecided"),
    ],
)
def test_what_cannot_be_checked_is_never_green(load, text, verdict):
    report, _ = suite_check.check_suite(load(text), calling(a="search"), STORE)
    assert (report.verdict, by_case(report)) == (verdict, {"a": verdict})


@pytest.mark.parametrize("trouble", [None, JobError("it was killed")])
def test_a_case_with_no_run_fails_though_no_rule_covers_it(load, trouble):
    save(STORE, run("a"))
    outcome = suite_check.SuiteProgress("v1", 1, [EndedJob("a", 1, (), trouble)])
    report, _ = suite_check.check_suite(load("cases: {a: {}}"), outcome, STORE)
    assert (report.verdict, report.runs, by_case(report)) == ("fail", 0, {"a": "fail"})


def test_an_error_passes_only_where_it_is_expected(load):
    suite = load("cases: {a: {expect: {completes: false}}, b: {expect: {tokens: at most 1k}}}")
    runs = {case: run(case, error="no") for case in "ab"}
    save(STORE, *runs.values())
    attempts = [
        EndedJob(c, 1, (r.id,), JobError("it raised", is_raised=True)) for c, r in runs.items()
    ]
    report, _ = suite_check.check_suite(suite, suite_check.SuiteProgress("v1", 1, attempts), STORE)
    assert by_case(report) == {"a": "pass", "b": "fail"}


def test_a_share_of_runs_may_allow_for_a_failing_case(load):
    suite = load("rules: {r: {calls: x, holds: in 50% of runs}}\ncases: {a: {}, b: {}}")
    report, _ = suite_check.check_suite(suite, calling(a="x", b=""), STORE)
    assert (report.verdict, report.cases[1].verdict, report.cases[1].tolerated) == (
        "pass",
        "fail",
        True,
    )
    assert ElementTree.fromstring(junit.render(report, None)).get("failures") == "0"


def test_unrun_cases_and_repeats_leave_the_suite_undecided(load):
    outcome = outcome_of(("a", run("a")), repeat=2, stopped=Stop("the money ran out"))
    report, _ = suite_check.check_suite(load("cases: {a: {}, b: {}}"), outcome, STORE)
    assert (report.verdict, by_case(report)) == ("undecided", {"a": "undecided", "b": "skipped"})
    assert report.cases[1].message == "it was not run: the money ran out"


def test_a_cap_counts_only_these_runs_and_says_when_it_is_blind(load):
    first, second, unpriced = RunBuilder(), RunBuilder(), RunBuilder()
    first.llm(cost=0.4)
    second.llm(cost=0.7)  # still going
    unpriced.llm(model="home-made")
    save(STORE, first.finish(), second, unpriced.finish())

    def stop_after(*runs, **cap):
        budget = SpendLimit(Cap(**cap))
        budget.count_runs(STORE, [each.id for each in runs])
        return budget.stop()

    assert stop_after(first, dollars=1) is None
    assert "spent $1.10" in stop_after(first, second, dollars=1).reason
    assert stop_after(unpriced, tokens=1000) is None
    stop = stop_after(unpriced, dollars=1)
    assert "the price of home-made is not known" in stop.reason
    outcome = suite_check.SuiteProgress("v1", 1, [EndedJob("a", 1, (unpriced.id,))], stopped=stop)
    assert suite_check.check_suite(load("cases: {a: {}}"), outcome, STORE)[0].verdict == "undecided"


def test_a_saved_baseline_serves_the_suites_rules_and_each_cases_own(load, tmp_path):
    suite = load(
        """
        rules: {steady: {calls: x, holds: as often as baseline}}
        cases:
          a: {expect: {tokens: within 10% of baseline}}
          b: {expect: {tokens: within 10% of baseline}}
        """
    )
    assert baselines.save(suite, calling(a="x", b="x"), STORE, tmp_path / "base.json")[0]
    assert crewtrace("baseline", "save", "suite.yaml", "-o", "same.json").code == 0
    assert (tmp_path / "same.json").read_text() == (tmp_path / "base.json").read_text()

    later = outcome_of(("a", run("a", "x")), ("b", run("b", "x", tokens=300)))
    report, _ = suite_check.check_suite(suite, later, STORE, baseline="base.json")
    assert by_case(report) == {"a": "pass", "b": "fail"}
    assert "tokens rose 200%" in report.cases[1].message

    part, alone = suite.matching(["a"]), outcome_of(("a", run("a", "x")))
    assert (
        suite_check.check_suite(part, alone, STORE, baseline="base.json")[0].verdict == "undecided"
    )
    assert suite_check.check_suite(part, alone, STORE, baseline="base.json", is_wanted="a".__eq__)[
        0
    ].passed


def test_a_baseline_is_not_saved_without_every_case(load, tmp_path):
    is_saved, notes = baselines.save(
        load("cases: {a: {}, b: {}}"), calling(a=""), STORE, tmp_path / "b"
    )
    assert not is_saved and notes[0].endswith("their end: b.") and not (tmp_path / "b").exists()


def test_every_format_names_cases_reasons_and_untaken_branches(load):
    suite = load(
        "cases: {good: {expect: {visits: low}}, <b>bad: {expect: {visits: high}}, late: {}}"
    )
    flow = {"kind": "flow", "name": "F", "methods": ["sort", "alarm"], "labels": ["high", "low"]}
    runs = []
    for case in ("good", "<b>bad"):
        built = RunBuilder("F", case, definition=flow, kind="flow")
        with built.method("sort", route="low"):
            built.llm()
        runs.append((case, built.finish()))
    outcome = outcome_of(*runs, skipped={"late": suite_check.why_skipped("<b>bad", "fail")})
    report, overview = suite_check.check_suite(suite, outcome, STORE)

    page, xml = html.render(report, overview, None), junit.render(report, None)
    text = terminal.plain(terminal.lines(report, None, 200))
    for shown in (text, markdown.render(report, None), xml, page):
        assert "In F, no case took the branch high, and none ran alarm." in shown
        assert "never visited high" in shown and "which failed" in shown
    assert "<b>bad" not in page
    tests = {
        t.get("name"): [e.tag for e in t] for t in ElementTree.fromstring(xml).iter("testcase")
    }
    assert tests == {"good": [], "<b>bad": ["failure"], "late": ["skipped"]}
    listed = json.loads(as_json.render(report))["cases"]
    assert [case["verdict"] for case in listed] == ["pass", "fail", "skipped"]
