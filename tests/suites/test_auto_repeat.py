"""`crewtrace test --repeat auto`, on a crew whose model reports the tokens that a test lists."""

import json
from collections import Counter

import pytest

from benchmarks.gate.commands import CREW
from tests.suites.project import Project

BAND = "tokens: within 20% of baseline"
AS_OFTEN = "tokens: at most 1500, holds: as often as baseline"
STEADY, NOISY = [1000], [1000, 1120, 890]


@pytest.fixture
def gate(tmp_path):
    cases = {name: {"inputs": {"case": name}} for name in "abc"}
    project = Project(
        tmp_path, json.dumps({"target": "listed:crew", "rules": "r.yaml", "cases": cases})
    )
    (tmp_path / "listed.py").write_text(CREW)

    def gate(rule, tokens, *flags, repeat="auto"):
        (tmp_path / "r.yaml").write_text(f"rules:\n  rule: {{{rule}}}\n")
        listed = dict(zip("abc", tokens, strict=True))
        (tmp_path / "tokens.json").write_text(json.dumps(listed))
        project.test("--repeat", repeat, *flags)
        project.runs = [len(case["run_ids"]) for case in project.report["cases"]]
        project.rule = project.report["rules"][1] if project.report["rules"][1:] else None
        return project

    gate.project = project
    return gate


SAVE, COMPARE = ("--save-baseline", "b.json"), ("--baseline", "b.json")


def test_a_noiseless_crew_needs_three_runs_once_and_then_one(gate):
    saved = gate(BAND, [STEADY] * 3, *SAVE)
    assert saved.runs == [3, 3, 3] and "tokens: no noise from run to run" in saved.stderr
    same = gate(BAND, [STEADY] * 3, *COMPARE)
    assert (same.code, same.runs) == (0, [1, 1, 1])
    worse = gate(BAND, [[1210]] * 3, *COMPARE)
    assert (worse.code, worse.runs) == (1, [1, 1, 1])


def test_a_noisy_crew_is_repeated_until_the_verdict_is_known_or_a_limit_is_met(gate):
    saved = gate(BAND, [[1000, 1180, 850]] * 3, *SAVE)
    assert 3 < saved.runs[0] < 12 and "this suite detects a change of" in saved.stderr
    risen = [[1290, 1500, 1300]] * 3
    worse = gate(BAND, risen, *COMPARE)
    assert worse.code == 1 and 1 < worse.runs[0] < 12
    assert worse.rule["comparisons"][0]["interval"][0] > 1

    limited = gate(BAND, risen, *COMPARE, "--max-repeat", "1")
    [comparison] = limited.rule["comparisons"]
    assert (limited.code, limited.runs) == (3, [1, 1, 1])
    assert f"About {comparison['more_runs']} more run" in comparison["message"]

    # Inside the band so far, which is no pass while the cap keeps it from being sure.
    capped = gate(BAND, [[1190]] * 3, *COMPARE, "--max-tokens", "3500")
    assert (capped.code, capped.runs) == (3, [1, 1, 1])
    assert "stopped before they settled" in capped.rule["comparisons"][0]["message"]


def test_only_the_case_that_broke_is_run_again_and_a_resumed_command_pays_for_none(gate):
    gate(AS_OFTEN, [STEADY] * 3, *SAVE)
    broken = gate(AS_OFTEN, [STEADY, [2000], STEADY], *COMPARE)
    assert (broken.code, broken.runs) == (1, [1, 3, 1])
    ids = [case["run_ids"] for case in broken.report["cases"]]
    resumed = gate(AS_OFTEN, [STEADY] * 3, *COMPARE, "--resume")
    assert [case["run_ids"] for case in resumed.report["cases"]] == ids

    flaky = gate(AS_OFTEN, [STEADY, [2000, 1000, 1000], STEADY], *COMPARE)
    assert (flaky.code, flaky.runs) == (0, [1, 2, 1])


def test_a_share_is_not_decided_by_its_first_runs(gate):
    share = "tokens: at most 1500, holds: in 70% of runs"
    unlucky = [[2000] + [1000] * 11, STEADY, STEADY]
    assert gate(share, unlucky, repeat="1").code == 1
    settled = gate(share, unlucky)
    assert settled.code == 0 and len(Counter(settled.runs)) == 1 and 3 < settled.runs[0] < 12


def test_no_run_is_added_once_the_build_has_failed_or_for_a_warning(gate):
    gate(BAND, [NOISY] * 3, *SAVE, repeat="2")
    assert gate(f"{BAND}, completes: false", [[1190]] * 3, *COMPARE).runs == [1, 1, 1]
    assert gate(f"{BAND}, severity: warn", [[1190]] * 3, *COMPARE).runs == [1, 1, 1]


def test_an_unchanged_crew_reuses_its_way_to_a_pass_however_noisy(gate):
    wild = [[300, 3000], [3000, 300], [300, 3000]]
    rule = f"{BAND}}}\n  share: {{tokens: at most 9000, holds: in 90% of runs"
    gate(rule, wild, *SAVE, "--record", "tapes", repeat="2")
    reused = gate(rule, [STEADY] * 3, *COMPARE, "--reuse", "tapes")
    assert (reused.code, reused.runs) == (0, [2, 2, 2])
    assert reused.report["reuse"]["reused_calls"] == reused.report["reuse"]["calls"]
    assert reused.rule["comparisons"][0]["interval"] == [1, 1]


def test_the_baseline_keeps_what_each_case_expected(gate):
    saved = gate(BAND, [STEADY] * 3, repeat="1")
    saved.write("""
        target: listed:crew
        rules: r.yaml
        cases: {a: {inputs: {case: a}, expect: {tokens: at most 1100}}}
    """).test(*SAVE)
    document = json.loads((saved.folder / "b.json").read_text())
    assert (document["schema"], [*document["cases"]["a"]["expected"].values()]) == (2, [["pass"]])
    broken = gate(BAND, [[1150]] * 3, *COMPARE, repeat="1")
    assert broken.code == 1 and broken.report["rules"][2]["broken_cases"] == ["a"]


def test_a_part_of_expect_that_has_stopped_applying_is_undecided(gate):
    gate(BAND, [STEADY] * 3, repeat="1").write("""
        target: listed:crew
        rules: r.yaml
        cases:
          a:
            inputs: {case: a}
            expect: [{completes: true}, {when: {tokens: at most 1100}, completes: true}]
    """).test(*SAVE)
    idle = gate(BAND, [[1150]] * 3, *COMPARE, repeat="1")
    assert idle.code == 3 and "it applied to 1 run" in idle.report["cases"][0]["reasons"][0]


def test_a_suite_with_no_rules_does_not_pass_against_a_baseline(gate):
    saved = gate(BAND, [STEADY] * 3, *SAVE, repeat="1")
    assert "noise is not known" in saved.stderr
    bare = gate.project.write("target: listed:crew\ncases: {a: {inputs: {case: a}}}").test(*COMPARE)
    assert bare.code == 3 and "nothing was compared" in bare.report["messages"][0]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--repeat", "often"), "Give auto, or from 1 to 1,000"),
        (("--repeat", "0"), "Give auto, or from 1 to 1,000"),
        (("--repeat", "3", "--max-repeat", "5"), "--max-repeat limits --repeat auto"),
    ],
)
def test_a_bad_count_is_refused(gate, flags, words):
    result = gate.project.command("test", "suite.yaml", *flags)
    assert result.code == 2 and words in result.stderr
