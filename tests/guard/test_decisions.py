"""Decisions on odd values and in long runs, asked for as capture asks, with no crew."""

import pytest

from crewtrace import conventions as names
from crewtrace.evaluation.live.runner import RowsRunner
from crewtrace.integrations.crewai.tools.call import LiveToolCall
from crewtrace.tracing import spans

LARGE = "{tool: wire, args: {amount: at least 50000}}"


def attempt(tool, result="done", **arguments):
    """What the agent is told if the call is blocked, or else None."""
    call = LiveToolCall(tool, arguments)
    if objection := call.ask_guard():
        call.skip(str(objection))
        return str(objection)
    call.finish(call.execute(lambda **_: result, (), arguments), None)
    return None


@pytest.fixture
def run(guarded):
    def start(*bodies, **options):
        guarded.enforce(*bodies, **options)
        return spans.start("crew", "claims").entered()

    return start


def test_a_value_that_cannot_be_compared_is_blocked_with_the_reason(run, caplog):
    with run(f"never_calls: {LARGE}", "never_calls: {tool: mail, args: {to: ceo@example.com}}"):
        assert attempt("wire", amount="90000 USD") == (
            "This call was blocked, and the tool did not run. It could not be checked against the "
            'rule "rule 0". wire: amount is "90000 USD", which cannot be compared with '
            "`at least 50000`: it is not a number."
        )
        assert attempt("wire", amount="$900") is None
        assert 'It breaks the rule "rule 1"' in attempt("mail", to=["ceo@example.com"])
    assert "could not apply 'rule 0' (wire: amount cannot be compared with" in caplog.text
    assert "90000" not in caplog.text


def test_failing_open_lets_it_through_with_a_warning(run, caplog):
    with run(f"never_calls: {LARGE}", fail_open=True):
        assert attempt("wire", amount="90000 USD") is None
    assert "it is not a number), and lets the crew go on" in caplog.text


def test_it_blocks_under_a_condition_or_after_a_call_that_cannot_be_compared(run):
    with run(
        f"{{when: {{calls: {LARGE}}}, never_calls: notify}}",
        f"{{each_call: close, never_after: {LARGE}}}",
    ):
        attempt("wire", amount=5)
        assert attempt("notify") is attempt("close") is None
        attempt("wire", amount="90000 USD")
        assert '"90000 USD"' in attempt("notify")
        assert '"90000 USD"' in attempt("close")


def test_the_agent_is_shown_the_call_and_the_nearest_one(run):
    with run("{each_call: refund, preceded_by: lookup}"):
        LiveToolCall("lookup", {"id": 1}).finish(None, RuntimeError("down"))
        assert attempt("refund", id=2).endswith(
            "refund(id=2): no lookup had succeeded before it. "
            "The nearest, lookup(id=1), came earlier (it failed)."
        )


def test_it_warns_of_a_misspelt_nested_field(run, caplog):
    with run("never_calls: {tool: refund, args: {customer.teir: banned}}"):
        assert attempt("refund", customer={"tier": "banned"}) is None
    assert "Did you mean 'customer.tier'?" in caplog.text


def test_an_alternative_that_an_earlier_call_broke_stays_broken(run):
    with run("any: [{never_calls: read}, {never_calls: send}]"):
        refused = LiveToolCall("read", {})  # as CrewAI refuses some, before the guard is asked
        refused.finish(None, RuntimeError("no such tool"))
        assert attempt("send")
        assert attempt("read") is None


def test_a_long_run_is_decided_rightly_from_a_few_of_its_spans(run, monkeypatch):
    monkeypatch.setattr("crewtrace.guard.run_guard._MOST_UNREAD", 4)
    shown = []
    ask = RowsRunner.rows
    with run(
        "{each_call: refund, preceded_by: {tool: lookup, same: id}}",
        "{each_call: refund, args: {id: {from: lookup}}}",
        "identical_calls: at most 1",
        "{when: {calls: {tool: lookup, times: at least 21}}, never_calls: notify}",
        "tokens: at most 2100",
    ) as root:
        monkeypatch.setattr(
            RowsRunner, "rows", lambda db, sql: shown.append(len(db._run.spans)) or ask(db, sql)
        )
        for number in range(20):
            spans.start("llm", "m", {names.INPUT_TOKENS: 100, names.OUTPUT_TOKENS: 0}).end()
            assert attempt("lookup", f"found P-{number}.", id=f"P-{number}") is None
        assert attempt("refund", id="P-1") is attempt("notify", id=1) is None
        assert attempt("refund", id="P-20").count("It breaks") == 2
        assert "made already" in attempt("lookup", id="P-0")
        assert attempt("lookup", id="P-20") is None
        assert attempt("notify", id=2)
        assert max(shown) < 10
        spans.start("llm", "m", {names.INPUT_TOKENS: 101, names.OUTPUT_TOKENS: 0}).end()
        assert "used 2,101 tokens" in attempt("lookup", id="P-21")
        assert root.run.stop
