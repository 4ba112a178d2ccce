"""`holds: as often as baseline`, broken and fixed cases, and pass^k."""

import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from crewtrace.compare import exact_tests, levels, rates
from crewtrace.compare.exact_tests import Stratum
from crewtrace.compare.pairs import Pairing
from crewtrace.report import phrases
from tests.support.judging import spending

AS_OFTEN = "tokens: at most 100\nholds: as often as baseline"
_, LEVEL = levels.of(0, True, None)
TOKENS = {"+": 50, "-": 500, "?": None}


def runs(experiment, outcomes, prefix="day"):
    """A word for each case, and a sign for each of its runs."""
    return [
        spending(TOKENS[sign], case=f"{prefix} {n:02}", experiment=experiment)
        for n, word in enumerate(outcomes.split())
        for sign in word
    ]


def compared(judge, old, new, body=AS_OFTEN):
    return judge.add(*runs("old", old), *runs("new", new))(body, baseline="old")


def broken(cases, of=30):
    return Pairing(
        {str(n): [True] for n in range(of)}, {str(n): [n >= cases] for n in range(of)}, ""
    )


def test_29_of_30_falling_to_21_fails_and_shows_the_broken_cases_first(judge):
    result = compared(judge, "- " + "+ " * 29, "- " * 9 + "+ " * 21)
    assert result.verdict == "fail"
    assert result.messages == ("held in 21 of 30 cases, down from 29; p = 0.0039",)
    changes = [-1] * 8 + [0] * 22
    assert result.rate_interval == pytest.approx(
        stats.ttest_1samp(changes, 0).confidence_interval()
    )
    assert result.broken_cases == tuple(f"day {n:02}" for n in range(1, 9))
    assert [each.case for each in result.violations] == [*result.broken_cases, "day 00"]


def test_29_of_30_falling_to_28_passes(judge):
    assert compared(judge, "- " + "+ " * 29, "- - " + "+ " * 28).verdict == "pass"


def test_an_undecided_drop_says_how_many_runs_would_settle_it(judge):
    [message] = compared(judge, "+ +", "- -").messages
    assert message.endswith("which may be chance. About 2 more runs a case would settle it")


def test_a_small_drop_passes_and_still_names_its_cases(judge):
    result = compared(judge, "- + + + +", "+ - - + +")
    assert result.verdict == "pass" and "too small a drop" in result.messages[0]
    assert (result.broken_cases, result.fixed_cases) == (("day 01", "day 02"), ("day 00",))


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("+", "-", "fail"),  # nothing to estimate noise from
        ("-", "-", "pass"),
        ("+++ +++", "--- +++", "fail"),
        ("+++ ++-", "++- +-+", "pass"),
        ("+ + +", "+ + ?", "undecided"),
        ("+ + ?", "+ + +", "undecided"),
        ("+ + +", "+ +", "undecided"),
        ("+ +", "- -", "undecided"),  # from always to never does not pass, however few the cases
        ("++", "-", "undecided"),
        ("+ + + +", "- - - -", "fail"),
        ("+ + + + + + + +", "- - - - - + + +", "undecided"),  # too likely to fail, too odd to pass
        ("+ + + + + + +", "- - - - - ?", "fail"),  # known runs can still decide
    ],
)
def test_verdicts_with_repeats_missing_cases_and_missing_data(judge, old, new, verdict):
    assert compared(judge, old, new).verdict == verdict


def test_a_rule_that_only_a_missing_case_would_trigger_is_undecided(judge):
    body = "when: {tokens: at least 100}\ncompletes: true\nholds: as often as baseline"
    result = compared(judge, "+ -", "+", body)
    assert result.verdict == "undecided" and "case day 01" in result.messages[-1]


def test_groups_with_no_case_in_common_get_fishers_test(judge):
    judge.add(*runs("old", "+ " * 9 + "-"), *runs("new", "- " * 6 + "+ +", "request"))
    result = judge(AS_OFTEN, baseline="old")
    p_value = stats.fisher_exact([[9, 1], [2, 6]], alternative="greater").pvalue
    assert result.verdict == "fail" and not result.broken_cases
    assert "unpaired" in result.messages[0] and f"p = {p_value:.2g}" in result.messages[0]


def test_a_rule_that_must_always_hold_names_its_broken_cases_too(judge):
    result = compared(judge, "- +", "- -", "tokens: at most 100")
    assert (result.verdict, result.broken_cases) == ("fail", ("day 01",))


def test_changes_are_reported_only_when_something_broke(judge):
    judge.add(*runs("old", "+ + +"), *runs("same", "+ + +"), *runs("worse", "+ + -"))
    assert judge.report(AS_OFTEN, baseline="old", experiment="same").changes is None
    assert judge.report(AS_OFTEN, baseline="old", experiment="worse").changes is not None


def test_only_rules_that_could_reach_the_level_share_it():
    quiet = {f"quiet {n}": broken(n % 3) for n in range(20)}
    assert rates.as_often({"x": broken(6), **quiet}, LEVEL)["x"].verdict == "fail"
    flaky = Pairing({str(n): [n < 9] for n in range(20)}, {str(n): [n > 9] for n in range(20)}, "")
    shared = rates.as_often({"x": broken(6), "y": broken(9), "z": flaky}, LEVEL)
    assert [each.verdict for each in shared.values()] == ["undecided", "fail", "pass"]


@pytest.mark.parametrize("is_paired", [True, False])
def test_a_fall_in_more_runs_than_a_p_value_can_express_fails(is_paired):
    old, new = ({str(n): [held] for n in range(1200)} for held in (True, False))
    found = rates.as_often({"x": Pairing(old, new, "", is_paired)}, LEVEL)["x"]
    assert found.verdict == "fail" and found.messages[0].endswith("p < 0.001")


def test_the_p_value_of_two_large_groups_is_still_fishers():
    found = exact_tests.chances([Stratum(25_000, 7_500, 25_000, 7_700)])
    assert found.observed == pytest.approx(stats.hypergeom.sf(7_699, 50_000, 15_200, 25_000))


def test_eight_broken_cases_fail_however_many_rules_they_break():
    outcomes = rates.as_often({str(n): broken(8) for n in range(40)}, LEVEL)
    assert {each.verdict for each in outcomes.values()} == {"fail"}


SIDE = st.lists(st.booleans(), min_size=1, max_size=3)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(SIDE, SIDE), min_size=1, max_size=3))
def test_the_p_value_is_that_of_every_reshuffling_within_cases(cases):
    draws = [map(sum, itertools.combinations(old + new, len(new))) for old, new in cases]
    totals = [sum(each) for each in itertools.product(*draws)]
    seen = sum(sum(new) for _, new in cases)
    found = exact_tests.chances(
        Stratum(len(old), sum(old), len(new), sum(new)) for old, new in cases
    )
    assert math.isclose(found.observed, sum(total >= seen for total in totals) / len(totals))
    assert math.isclose(found.possible[-1], totals.count(max(totals)) / len(totals))


@pytest.mark.parametrize(
    ("outcomes", "pass_k"),
    [
        ("+++ ++- +-? ---", (1 / 2, 1 / 3, 1 / 4)),
        ("+++ ++- -", (5 / 9, 4 / 9, 1 / 3)),
        ("++ ++ -", (2 / 3, 2 / 3)),  # a case with too few runs still counts
        ("+ - + ++", ()),
    ],
)
def test_pass_k_needs_no_baseline_and_counts_only_passes(judge, outcomes, pass_k):
    result = judge.add(*runs("new", outcomes))("tokens: at most 100")
    assert result.pass_k == pytest.approx(pass_k)


def test_pass_k_is_never_one_for_a_rule_that_some_run_broke(judge):
    result = judge.add(*runs("new", "++ ++"), spending(500, experiment="new", case=None))(
        "tokens: at most 100"
    )
    assert result.pass_k == pytest.approx((2 / 3, 2 / 3))
    assert [phrases.pass_chance(p) for p in (0.9999, 1)] == ["0.999", "1.000"]


@pytest.mark.parametrize(
    ("outcomes", "shown"),
    [("++ ++", []), ("++ +-", ["pass^1 0.750, pass^2 0.500"]), ("-- --", ["pass^2 0.000"])],
)
def test_pass_k_is_noted_only_where_some_run_did_not_pass(judge, outcomes, shown):
    result = judge.add(*runs("new", outcomes))("tokens: at most 100")
    assert [note for note in phrases.notes(result) if note.startswith("pass^")] == shown


def test_a_share_does_not_present_undecided_runs_as_broken(judge):
    result = judge.add(spending(1), spending(None))("tokens: at most 5\nholds: in 90% of runs")
    assert result.verdict == "undecided"
    assert result.messages == ("held in 1 of 2 runs (50.0%), and may have in 1 more; expected 90%",)
