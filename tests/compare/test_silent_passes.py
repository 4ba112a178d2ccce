"""A baseline that was given is compared, or the check does not pass."""

from datetime import datetime, timedelta, timezone

import pytest

from tests.support.cli import crewtrace
from tests.support.judging import calling, spending

WITHIN = "tokens: within 20% of baseline"


def runs(experiment, tokens, cases="abc", **labels):
    return [
        spending(tokens + n, case=case, experiment=experiment, **labels)
        for n, case in enumerate(cases)
    ]


@pytest.mark.parametrize("body", ["completes: true", f"when: {{tokens: at least 1M}}\n{WITHIN}"])
def test_a_baseline_that_no_rule_uses_does_not_pass(judge, body):
    judge.add(*runs("old", 100), *runs("new", 50_000))
    report = judge.report("completes: true", body, baseline="old")
    assert report.verdict == "undecided" and "nothing was compared" in report.messages[0]
    assert judge.report("tokens: at most 5", body, baseline="old").verdict == "fail"


@pytest.mark.parametrize(
    "body", [WITHIN, "tokens: at most 500", "completes: true\nholds: as often as baseline"]
)
def test_a_rule_that_has_stopped_applying_is_undecided(judge, body):
    judge.add(*(calling("refund", case=c, experiment="old") for c in "ab"))
    judge.add(*(calling("pay_back", case=c, experiment="new") for c in "ab"))
    report = judge.report(
        f"when: {{calls: refund}}\nintended: refund\n{body}", WITHIN, baseline="old"
    )
    assert [rule.verdict for rule in report.rules] == ["undecided", "pass"]
    assert "it applied to 2 runs, of cases a, b" in report.rules[0].messages[-1]


@pytest.mark.parametrize("cases", ["abc", "xyz"])
@pytest.mark.parametrize("severity", ["error", "warn"])
def test_another_crews_baseline_is_undecided(judge, cases, severity):
    judge.add(*runs("old", 100, name="support"), *runs("new", 100, cases, name="digest"))
    report = judge.report(f"{WITHIN}\nseverity: {severity}", baseline="old")
    assert report.verdict == "undecided"
    assert "runs of 'support', and these are of 'digest'" in report.rules[0].messages[-1]


@pytest.mark.parametrize("body", [WITHIN, "tokens: at most 999\nholds: as often as baseline"])
def test_windows_that_share_a_few_inputs_are_compared_unpaired(judge, body):
    judge.add(*runs("old", 100, "abcdefghi"), *runs("new", 5000, "qrstuvwxy"))
    judge.add(*runs("old", 100, "12"), *runs("new", 100, "12"))
    result = judge(body, baseline="old")
    assert result.verdict == "fail" and "unpaired" in f"{result.messages}{result.comparisons}"


def test_mostly_new_cases_do_not_pass_on_the_few_old_ones(judge):
    judge.add(*runs("old", 100, "a"), *runs("new", 100, "a"), *runs("new", 5000, "qrstuvwxy"))
    [comparison] = judge(WITHIN, baseline="old").comparisons
    assert comparison.verdict == "undecided" and "9 of 10 cases are not in" in comparison.message


def test_runs_with_no_case_are_not_left_out_as_if_they_were_one(judge):
    judge.add(*runs("old", 100), *runs("new", 100), *runs("new", 5000, [None] * 4))
    [comparison] = judge(WITHIN, baseline="old").comparisons
    assert comparison.verdict == "undecided" and "4 of 7 cases are not in" in comparison.message


@pytest.mark.parametrize(
    ("approved", "unapproved", "verdict"),
    [(1, 2, "undecided"), (8, 5, "undecided"), (8, 1, "pass")],
)
def test_a_rule_that_breaks_where_it_did_not_apply_before(judge, approved, unapproved, verdict):
    for n in range(approved + unapproved):
        old, new = (("approve", "refund"),) * 2 if n < approved else ((), ("refund",))
        judge.add(calling(*old, case=f"c{n}", experiment="old"))
        judge.add(calling(*new, case=f"c{n}", experiment="new"))
    body = "when: {calls: refund}\ncalls: approve\nholds: as often as baseline"
    result = judge(body, baseline="old")
    assert result.verdict == verdict
    assert (f"it broke in {unapproved} cases that" in f"{result.messages}") == (verdict != "pass")


@pytest.mark.parametrize("body", [WITHIN, "tokens: at most 999\nholds: as often as baseline"])
@pytest.mark.parametrize(("tokens", "verdict"), [(None, "undecided"), (100, "pass")])
def test_a_warning_that_compared_nothing_does_not_pass(judge, body, tokens, verdict):
    judge.add(spending(tokens, experiment="old"), spending(100, experiment="new"))
    report = judge.report("completes: true", f"{body}\nseverity: warn", baseline="old")
    assert (report.verdict, report.changes) == (verdict, None)
    assert ("nothing was compared" in f"{report.messages}") == (verdict != "pass")


@pytest.mark.parametrize(
    ("old", "new", "cases", "verdict"),
    [
        ("Clerk", "Poet", "xyz", "undecided"),
        ("Clerk", "Poet", "abc", "pass"),  # the same cases, so the agent was renamed
        ("Clerk", "Clerk", "xyz", "pass"),
        ("Expert on {}", "Expert on {}", "xyz", "pass"),
    ],
)
def test_crews_with_no_name_are_told_apart_by_their_agents(judge, old, new, cases, verdict):
    for experiment, role, own in (("old", old, "abc"), ("new", new, cases)):
        for case in own:
            definition = {"kind": "crew", "name": "crew", "agents": {role.format(case): {}}}
            judge.add(*runs(experiment, 100, case, name="crew", definition=definition))
    result = judge(WITHIN, baseline="old")
    assert result.verdict == verdict
    assert ("'Clerk', and these runs have 'Poet'" in f"{result.messages}") == (verdict != "pass")


def test_unpaired_can_be_forced(judge):
    judge.add(*runs("old", 100, "abcd"), *runs("new", 100, "abcz"))
    flags = judge.rules(WITHIN), "--store", judge.store, "--baseline", "old", "--format", "json"
    assert crewtrace("check", *flags).code == 3
    forced = crewtrace("check", *flags, "--unpaired")
    assert forced.code == 0 and not forced.json()["rules"][0]["comparisons"][0]["paired"]


def test_until_ends_a_window_where_since_begins_the_next(judge):
    judge.add(*runs("old", 100))

    def listed(*flags):
        return crewtrace("runs", "--store", judge.store, "--format", "json", *flags)

    starts = [run["start_time"] for run in listed().json()]
    sizes = [len(listed(flag, starts[1]).json()) for flag in ("--until", "--since")]
    assert sizes == [1, 2]
    tomorrow = datetime.now(timezone.utc) + timedelta(days=1)
    assert judge.report("completes: true", until=tomorrow).runs == 3
    assert "is not after --since" in listed("--since", "1h", "--until", "2h").stderr
    assert "--until 'soon' is not a time" in listed("--until", "soon").stderr
