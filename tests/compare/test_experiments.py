"""Budgets against a stored experiment."""

import pytest

import crewtrace
from tests.support.judging import spending

WITHIN = "tokens: within 20% of baseline"
NOISE = [0.9, 1.0, 1.1]


def runs(experiment, tokens_by_case, noise=(1,)):
    return [
        spending(round(tokens * factor), case=case, experiment=experiment)
        for case, tokens in tokens_by_case.items()
        for factor in noise
    ]


def cases(*tokens):
    return dict(zip("abcdefghijklmnop", tokens, strict=False))


@pytest.mark.parametrize(
    ("tokens", "verdict"), [(1200, "pass"), (1201, "fail"), (800, "pass"), (799, "fail")]
)
def test_one_run_a_side_takes_the_words_literally(judge, tokens, verdict):
    judge.add(*runs("old", cases(1000)), *runs("new", cases(tokens)))
    assert judge(WITHIN, baseline="old").verdict == verdict


def test_a_saving_is_not_above_baseline(judge):
    judge.add(*runs("old", cases(1000)), *runs("new", cases(100)))
    assert judge("tokens: at most 20% above baseline", baseline="old").verdict == "pass"


def test_a_rise_in_every_case_fails_and_names_the_runs(judge):
    judge.add(*runs("old", cases(1000, 2000, 3000)), *runs("new", cases(1500, 3100, 4400)))
    result = judge(WITHIN, baseline="old")
    assert (result.verdict, result.applied, result.violated) == ("fail", 3, 3)
    assert result.comparisons[0].message.startswith("tokens rose 50%, from 2,000 to 3,000 a run")
    assert result.violations[1].message == "tokens rose 55%, from 2,000 to 3,100"


def test_a_rise_within_the_noise_is_undecided(judge):
    judge.add(*runs("old", cases(1000, 1000, 1000)), *runs("new", cases(2000, 700, 1300)))
    result = judge(WITHIN, baseline="old")
    assert result.verdict == "undecided" and "within the noise" in result.comparisons[0].message


@pytest.mark.parametrize(("noise", "verdict"), [(NOISE, "fail"), ((1,), "undecided")])
def test_an_average_does_not_hide_one_looping_case(judge, noise, verdict):
    usual = [1000, 1100, 900, 1050] * 4
    judge.add(
        *runs("old", cases(*[1000] * 16), noise), *runs("new", cases(*usual[:15], 3500), noise)
    )
    result = judge(WITHIN, baseline="old")
    assert result.verdict == verdict and ": case p" in result.comparisons[0].message
    assert {violation.case for violation in result.violations} == ({"p"} if noise[1:] else set())


def test_a_missing_case_is_named_unless_it_is_filtered_out(judge):
    judge.add(*runs("old", cases(1000, 1000)), *runs("new", cases(1000)))
    result = judge(WITHIN, baseline="old")
    assert result.verdict == "undecided" and "baseline's case b" in result.comparisons[0].message
    assert judge(WITHIN, baseline="old", case="a").verdict == "pass"


def test_groups_with_no_case_in_common_are_compared_unpaired(judge):
    judge.add(*runs("old", {"x": 1000, "y": 1100}, NOISE), *runs("new", cases(2000, 2100), NOISE))
    [comparison] = judge(WITHIN, baseline="old").comparisons
    assert comparison.verdict == "fail" and "unpaired" in comparison.message


@pytest.mark.parametrize(("old", "new"), [(None, 1000), (1000, None)])
def test_missing_usage_on_either_side_is_undecided(judge, old, new):
    judge.add(*runs("old", {"b": 1000}), spending(old, experiment="old"))
    judge.add(*runs("new", {"b": 1000}), spending(new, experiment="new"))
    assert judge(WITHIN, baseline="old").verdict == "undecided"


def test_no_baseline_is_undecided_and_a_misspelt_one_is_refused(judge):
    judge.add(*runs("release-1", cases(1000)))
    result = judge(WITHIN)
    assert result.verdict == "undecided" and "--baseline" in result.messages[0]
    with pytest.raises(crewtrace.CrewtraceError, match="Did you mean 'release-1'"):
        judge(WITHIN, baseline="relase-1")


def test_baseline_runs_are_never_candidates(judge):
    judge.add(*runs("new", cases(5000)), *runs("old", cases(1000)))
    assert judge(WITHIN, baseline="old").verdict == "fail"
    assert judge.report(WITHIN, baseline="old", all=True).runs == 1
    assert judge.report(WITHIN, baseline="old", experiment="old").verdict == "undecided"
