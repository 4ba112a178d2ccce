import pytest

import crewtrace
from tests.support.cli import crewtrace as command
from tests.support.model_server import call

REFUND = call("refund", query="P-1")


def test_it_lists_what_only_check_can_judge(guarded, caplog):
    guarded.enforce(
        "never_calls: refund",
        "calls: policy_lookup",
        "{each_call: refund, preceded_by: policy_lookup, followed_by: notify}",
        "tokens: within 20% of baseline",
        "steps: between 2 and 9",
        "{never_calls: wipe, severity: warn}",
        "{never_calls: wipe, holds: in 90% of runs}",
        "{never_calls: wipe, when: {output: {contains: risk}}}",
    )
    assert caplog.messages[-1].splitlines() == [
        "crewtrace: the guard enforces 3 of 8 rules. "
        "Only `crewtrace check` can judge these, afterwards:",
        "  rule 1 (calls)",
        "  rule 2 (in part: followed_by)",
        "  rule 3 (tokens against the baseline)",
        "  rule 4 (in part: the lower limit of steps)",
        "  rule 5 (it only warns)",
        "  rule 6 (it need not hold in every run)",
        "  rule 7 (its `when` is not known until the run ends)",
    ]


def test_it_is_off_unless_asked_for_and_after_uninstrument(guarded, monkeypatch):
    (guarded.judge.folder / "rules").mkdir()
    rules = guarded.judge.file("rules: {no refunds: {never_calls: refund}}", "rules/all.yaml")
    monkeypatch.chdir(guarded.judge.folder)
    crewtrace.instrument()
    guarded.run([REFUND])
    crewtrace.instrument(enforce=rules.parent)
    crewtrace.instrument(redact="secret")
    guarded.run([REFUND])
    crewtrace.uninstrument()
    crewtrace.instrument(store=guarded.traced.store)
    guarded.run([REFUND])
    assert guarded.calls() == ["refund ok", "refund blocked", "refund ok"]


def test_a_misspelt_tool_is_warned_of(guarded, caplog):
    guarded.enforce("never_calls: refnud", "{never_calls: refunds, intended: [refunds]}")
    guarded.run([])
    assert "the tool 'refnud', which this crew does not have. Did you mean 'refund'?" in caplog.text
    assert "'refunds'" not in caplog.text


def test_bad_rules_are_refused_and_leave_the_guard_as_it_was(guarded):
    guarded.enforce("never_calls: refund")
    with pytest.raises(crewtrace.CrewtraceError, match=r"rules\.yaml:3.*never_calls"):
        guarded.enforce("never_call: wipe")
    for nothing in ("", [], True):
        with pytest.raises(crewtrace.CrewtraceError, match="name the rules to enforce"):
            crewtrace.instrument(enforce=nothing)
    with pytest.raises(crewtrace.CrewtraceError, match="Give `enforce` as well"):
        crewtrace.instrument(dry_run=True)
    guarded.run([REFUND])
    assert guarded.calls() == ["refund blocked"]


def test_the_command_starts_no_program_under_bad_rules(judge):
    ran = judge.folder / "ran"
    for options in (["--enforce", judge.rules("never_call: wipe")], ["--dry-run"]):
        result = command("run", "--store", judge.store, *options, "--", "touch", ran)
        assert (result.code, ran.exists()) == (2, False)


def test_the_command_says_when_nothing_was_guarded(judge):
    rules = judge.rules("never_calls: wipe")
    result = command("run", "--store", judge.store, "--enforce", rules, "--", "true")
    assert result.code == 3 and "the guard never started" in result.stderr
