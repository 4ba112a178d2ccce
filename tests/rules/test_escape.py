import pytest

from tests.support.cli import crewtrace
from tests.support.judging import calling

CHECKS = """
    def small(run):
        print("noise")
        amounts = [call.arguments["amount"] for call in run.tool_calls]
        return max(amounts) < 10 or f"refunded {max(amounts)} for {run.inputs['who']}"
    def asserts(run):
        assert run.output == "other"
    def silent(run):
        pass
    def crashes(run):
        return 1 / 0
    def swallows(run):
        try:
            return bool(run.state)
        except Exception:
            return True
    def at_most(run, limit: int):
        return len(run.tool_calls) <= limit
"""


def test_a_query_gives_the_violations(judge):
    judge.add(calling(("refund", {"amount": 50}), experiment="old"))
    judge.add(calling(("refund", {"amount": 5})), big := calling(("refund", {"amount": 50})))
    is_big = "(arguments->>'amount')::int > 10"
    query = f"select run_id, span_id, tool from tool_calls where {is_big}; -- big"
    result = judge(f"sql: {query}")
    [violation] = result.violations
    assert (result.applied, violation.run_id, violation.step) == (2, big.id, 1)
    assert violation.message == 'the query found tool="refund"'
    assert (
        judge("agent: Clerk\nsql: select run_id from spans where kind = 'task'").verdict == "pass"
    )


def test_a_query_cannot_pass_on_missing_data(judge):
    judge.add(calling(("refund", None)))
    assert (
        judge("sql: select run_id from tool_calls where arguments like '%x%'").verdict
        == "undecided"
    )


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("delete from stored_runs", "one SELECT"),
        ("select 1; drop view runs", "one SELECT"),
        ("copy runs to 'out.csv'", "one SELECT"),
        ("select * from read_text('RULES')", "disabled"),
        ("select count(*) from runs", "no run_id column"),
        ("select trace_id || 'x' as run_id from runs", "not one of the selected runs"),
        ("select run_id from nowhere", "the query failed"),
        ("selct 1", "not valid SQL"),
    ],
)
def test_a_query_only_reads_the_store(judge, query, words):
    query = query.replace("RULES", str(judge.folder / "rules.yaml"))
    message = judge.add(calling()).refusal(f"sql: {query}")
    assert words in message and "rules.yaml:" in message


def test_functions(judge):
    judge.file(CHECKS, "checks.py")
    judge.add(calling(("refund", {"amount": 50}), inputs={"who": "Ana"}))
    names = ("small", "asserts", "silent", "crashes", "swallows")
    path = judge.rules(*(f"python: checks.py:{name}" for name in names))
    rules = crewtrace("check", path, "--store", judge.store, "--format", "json").json()["rules"]
    assert [rule["verdict"] for rule in rules] == [
        "fail",
        "fail",
        "undecided",
        "undecided",
        "undecided",
    ]
    assert rules[0]["violations"][0]["message"] == "refunded 50 for Ana"
    assert 'assert run.output == "other"' in rules[1]["violations"][0]["message"]
    assert "ZeroDivisionError" in rules[3]["doubts"][0]["message"]


def test_a_function_sees_only_the_runs_that_its_rule_applies_to(judge, capsys):
    judge.file(CHECKS, "checks.py")
    judge.add(calling(("refund", {"amount": 5})), calling())
    assert judge("when: {calls: refund}\npython: checks.py:small").verdict == "pass"
    assert capsys.readouterr().err == "noise\n"


def test_a_package_adds_an_assertion_through_an_entry_point(judge, monkeypatch):
    judge.file(CHECKS, "acme_checks.py")
    (judge.folder / "acme-1.dist-info").mkdir()
    judge.file("Name: acme\nVersion: 1\n", "acme-1.dist-info/METADATA")
    judge.file(
        "[crewtrace.assertions]\nfew_calls = acme_checks:at_most\n",
        "acme-1.dist-info/entry_points.txt",
    )
    monkeypatch.syspath_prepend(judge.folder)
    assert judge.add(calling("a", "b")).verdicts("few_calls: 2", "not: {few_calls: 2}") == [
        "pass",
        "fail",
    ]
    assert "valid integer" in judge.refusal("few_calls: many")
    assert "Did you mean 'few_calls'" in judge.refusal("few_cals: 2")
