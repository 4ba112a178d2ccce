"""How a suite's cases are listed."""

from crewtrace.model.case_results import CaseResult, SuiteReport
from crewtrace.model.results import RuleResult
from crewtrace.report import cases, terminal


def suite(*results, verdict="fail"):
    rule = RuleResult(
        name="cites", severity="error", verdict=verdict, applied=30, violated=1, undecided=0
    )
    return SuiteReport(verdict=verdict, runs=30, rules=(rule,), experiment="e", cases=results)


def passing(n):
    return [CaseResult(name=f"good {i}", verdict="pass") for i in range(n)]


def failing(name, *reasons, **more):
    return CaseResult(name=name, verdict="fail", reasons=reasons, **more)


def listed(report):
    return terminal.plain(cases.lines(report, 80)).splitlines()


def test_a_few_cases_are_each_named_and_explained():
    assert listed(suite(*passing(1), failing("a", "cites: no URL"))) == [
        "PASS  case good 0",
        "FAIL  case a",
        "      cites: no URL",
    ]


def test_many_cases_that_only_repeat_a_rule_take_a_line_and_hide_no_other_cause():
    echoes = [failing(name, "cites: no URL") for name in "abcd"]
    own = failing("e", "cites: no URL", "expect: no call")
    assert listed(suite(*passing(11), *echoes, own)) == [
        "PASS  11 cases",
        "FAIL  4 cases that broke the suite's rules: a, b, c and 1 more",
        "FAIL  case e",
        "      cites: no URL",
        "      expect: no call",
    ]


def test_tolerated_cases_are_explained_and_not_counted_as_failures():
    allowed = [failing(name, "cites: no URL", tolerated=True) for name in "abcd"]
    report = suite(*passing(2), *allowed, verdict="pass")
    assert listed(report).count("      cites: no URL") == 4
    assert cases.summary(report).startswith("6 cases: 2 passed, 4 tolerated;")
