import subprocess
import sys

import pytest
from pydantic import BaseModel

import crewtrace
from crewtrace.testing import ScriptedLLM
from tests.support import cli
from tests.support.crews import agent, crew, task


def answer(text, **inputs):
    crew(task(agent(ScriptedLLM(text)))).kickoff(inputs)


def test_rules_are_files_dicts_or_keywords(crew_trace, world, tmp_path):
    (file := tmp_path / "rules.yaml").write_text("rules: {ends: {completes: true}}")
    crew(task(world.clerk())).kickoff()
    report = crew_trace.expect(
        file, {"looks up": {"calls": ("Policy Lookup",)}}, not_={"output": {"contains": "denied"}}
    )
    assert [rule.verdict for rule in report.rules] == ["pass"] * 3
    billed = sum(line.prompt_tokens for line in world.server.ledger)
    assert crew_trace.sql("select input_tokens from runs") == [{"input_tokens": billed}]


def test_a_failure_reads_as_checks_does(crew_trace, world, tmp_path):
    (file := tmp_path / "rules.yaml").write_text("rules: {no lookups: {never_calls: policy*}}")
    crew(task(world.clerk())).kickoff()
    printed = cli.crewtrace("check", file, "--store", crew_trace.store).stdout
    for rules in (file, {"no lookups": {"never_calls": "policy*"}}):
        with pytest.raises(AssertionError) as failure:
            crew_trace.expect(rules)
        assert f"{failure.value}\n" == printed and "FAIL  no lookups" in printed


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"never_calls": "policy_lokup"}, "UNDECIDED.*policy_lookup"),
        ({"tokens": "within 20% of baseline"}, "UNDECIDED.*baseline"),
        ({"when": {"output": {"contains": "zzz"}}, "completes": True}, "no rule applied"),
    ],
)
def test_what_cannot_be_decided_fails(crew_trace, world, keys, words):
    crew(task(world.clerk())).kickoff()
    with pytest.raises(AssertionError, match=f"(?s){words}"):
        crew_trace.expect(**keys)


def test_a_test_in_which_nothing_ran_fails(crew_trace):
    assert crew_trace.sql("select * from runs") == []
    with pytest.raises(AssertionError, match="has run in this test"):
        crew_trace.expect(never_calls="delete")


def test_runs_under_every_label_are_checked(crew_trace):
    for experiment, text in (("old", "denied"), ("new", "approved")):
        with crewtrace.label(experiment=experiment):
            answer(text)
    with pytest.raises(AssertionError, match="denied"):
        crew_trace.expect(output={"contains": "approved"})


def test_classes_and_functions_are_given_as_they_are(crew_trace):
    class Decision(BaseModel):
        amount: int

    answer('{"amount": "lots"}')
    crew_trace.expect(python=lambda run: "lots" in run.output)
    with pytest.raises(AssertionError, match="amount"):
        crew_trace.expect(output={"schema": Decision})


def test_a_baseline_is_compared_for_the_cases_that_the_test_ran(crew_trace, tmp_path):
    (rules := tmp_path / "r.yaml").write_text("rules: {a: {tokens: within 20% of baseline}}")
    crewtrace.instrument(tmp_path / "earlier")
    for city in ("Oslo", "Rome"):
        answer("yes", city=city)
    saved = tmp_path / "baseline.json"
    cli.crewtrace("baseline", "save", rules, "-o", saved, "--store", tmp_path / "earlier")
    crewtrace.instrument(crew_trace.store)
    answer("yes", city="Oslo")
    crew_trace.expect(rules, baseline=saved)
    answer("yes " * 2000, city="Rome")
    with pytest.raises(AssertionError, match="baseline"):
        crew_trace.expect(rules, baseline=saved)


def test_a_baseline_is_compared_for_runs_that_have_no_case(crew_trace, tmp_path):
    (rules := tmp_path / "r.yaml").write_text("rules: {a: {tokens: within 20% of baseline}}")
    crewtrace.instrument(tmp_path / "earlier")
    answer("yes")
    saved = tmp_path / "baseline.json"
    cli.crewtrace("baseline", "save", rules, "-o", saved, "--store", tmp_path / "earlier")
    crewtrace.instrument(crew_trace.store)
    answer("yes")
    assert crew_trace.expect(rules, baseline=saved).runs == 1


@pytest.mark.parametrize(
    ("rules", "keys", "words"),
    [
        ((), {}, "needs a rule"),
        (({},), {}, "needs a rule"),
        ((), {"cals": "x"}, "Did you mean 'calls'"),
        (({"calls": "x"},), {}, "expected the rule's keys"),
        (("absent.yaml",), {}, "does not exist"),
        ((7,), {}, "needs a rule"),
        (({"a": {"calls": "x"}}, {"a": {"calls": "y"}}), {}, "another rule has this name"),
    ],
)
def test_a_mistake_in_the_rules_is_explained(crew_trace, rules, keys, words):
    with pytest.raises(crewtrace.CrewtraceError, match=words):
        crew_trace.expect(*rules, **keys)


def test_the_projects_own_capture_goes_on_afterwards(traced, project):
    project.write(
        "test_own.py",
        """
        import pytest, targets

        @pytest.mark.parametrize("city", ["Oslo", "Rome"])
        def test_city(crew_trace, city):
            targets.forecast().kickoff({"city": city})
            assert crew_trace.expect(completes=True).runs == 1
        """,
    )
    assert project.pytest().code == 0
    answer("later")
    assert traced.sql("select output from runs") == [{"output": "later"}]


def test_an_unrelated_test_run_imports_only_the_entry_module(project):
    project.write("other.yaml", "not: ours")
    project.write(
        "test_other.py",
        """
        import sys

        def test_modules():
            ours = {name for name in sys.modules if name.startswith("crewtrace")}
            assert ours == {"crewtrace", "crewtrace.pytest_plugin"}
            assert not {"crewai", "duckdb", "pydantic", "opentelemetry", "rich"} & set(sys.modules)
        """,
    )
    command = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest"]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
