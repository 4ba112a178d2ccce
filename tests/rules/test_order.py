import pytest

from tests.support.judging import calling
from tests.support.traces import RunBuilder

AFTER_LOOKUP = "each_call: refund\npreceded_by: {tool: lookup, same: id}"


@pytest.mark.parametrize(
    ("lookup", "verdict", "words"),
    [
        ({"arguments": {"id": 7.0}}, "pass", None),
        ({"arguments": {"id": "7"}, "outcome": "cached"}, "pass", None),
        ({"arguments": {"id": 8}}, "fail", "The nearest, lookup(id=8), came earlier"),
        ({"arguments": {"id": 7}, "outcome": "error"}, "fail", "(it failed)"),
        ({"arguments": {"id": 7}, "end": 5.5}, "fail", "ran at the same time"),
        ({"arguments": {"id": 7}, "start": 9}, "fail", "came later"),
        ({"arguments": None}, "undecided", None),
    ],
)
def test_a_predecessor_succeeded_and_ended_first(judge, lookup, verdict, words):
    run = RunBuilder()
    run.tool("lookup", **lookup)
    refund = run.tool("refund", {"id": 7}, start=5)
    result = judge.add(run.finish())(AFTER_LOOKUP)
    assert result.verdict == verdict
    if words:
        [violation] = result.violations
        assert violation.span_id == refund and words in violation.message


def test_an_argument_missing_from_both_calls_is_not_the_same(judge):
    assert judge.add(calling("lookup", "refund"))(AFTER_LOOKUP).verdict == "fail"


def test_each_call_applies_only_to_runs_that_tried_the_tool(judge):
    blocked = ("refund", {"id": 1}, {"outcome": "blocked"})
    result = judge.add(calling("lookup"), calling(blocked, blocked))(AFTER_LOOKUP)
    assert (result.applied, result.violated, len(result.violations)) == (1, 1, 2)
    assert "it was blocked" in result.violations[0].message


def test_followed_by_and_never_after(judge):
    judge.add(calling("open", ("pay", {"account": 1}), ("close", {"id": 1})))
    assert judge.verdicts(
        "each_call: open\nfollowed_by: [pay, close]",
        "each_call: pay\nfollowed_by: [open, close]",
        "each_call: pay\nfollowed_by: {tool: close, same: {account: id}}",
        "each_call: pay\nnever_after: close",
        "each_call: pay\nnever_after: [close, open]",
        "each_call: pay\nnever_after: pay",
        "each_call: pay\npreceded_by: {tool: open, result: {contains: denied}}",
    ) == ["pass", "fail", "pass", "pass", "fail", "pass", "fail"]


@pytest.mark.parametrize(
    ("origin", "result", "value", "verdict"),
    [
        ("lookup.currency", {"currency": "USD"}, "USD", "pass"),
        ("lookup.currency", {"currency": "EUR", "note": "USD"}, "USD", "fail"),
        ("lookup.currency", [{"currency": "EUR"}, {"currency": "USD"}], "USD", "pass"),
        ("lookup.cards.*.id", {"cards": [{"id": 4}, {"id": 5.0}]}, 5, "pass"),
        ("lookup.ids", {"ids": ["A", "B"]}, "B", "pass"),
        ("lookup.currency", "{'currency': 'USD'}", "USD", "pass"),
        ("lookup.currency", "note: USD, currency: EUR", "USD", "fail"),
        ("lookup", "The limit is 100.", 100, "pass"),
        ("lookup", "The limit is 1000 or 100.5 or 3.100", 100, "fail"),
        ("lookup", "anything", "", "fail"),
        ("inputs.policy", "", "P-1", "pass"),
        ("inputs", "", "P-2", "fail"),
        ("[lookup, inputs]", "", "P-1", "pass"),
    ],
)
def test_a_value_comes_from_the_inputs_or_an_earlier_result(judge, origin, result, value, verdict):
    calls = ("lookup", {}, {"result": result}), ("refund", {"value": value})
    judge.add(calling(*calls, inputs={"policy": "P-1"}))
    assert judge(f"each_call: refund\nargs: {{value: {{from: {origin}}}}}").verdict == verdict


def test_a_later_or_failed_result_is_no_origin(judge):
    failed, later = (
        ("lookup", {}, {"result": "USD", "outcome": "error"}),
        ("lookup", {}, {"result": "USD"}),
    )
    judge.add(calling(failed, ("refund", {"currency": "USD"}), later))
    [violation] = judge("each_call: refund\nargs: {currency: {from: lookup}}").violations
    assert violation.message.endswith('currency is "USD"; expected a value from lookup')


def test_sequences(judge):
    judge.add(calling("open", ("sign", {}, {"outcome": "error"}), "pay", "pay", "close"))
    assert judge.verdicts(
        "sequence: [open, close]",
        "sequence: [close, open]",
        "sequence: [open, sign]",
        "sequence: {exact: [open, pay, p*, close]}",
        "sequence: {exact: [open, pay, close]}",
        "sequence: {any_order: [pay, close, pay]}",
        "sequence: {any_order: [close, close]}",
    ) == ["pass", "fail", "fail", "pass", "fail", "pass", "fail"]
    [violation] = judge("sequence: {exact: [open, pay, close]}").violations
    assert (
        violation.message == "the run called open, pay x2, close; expected exactly open, pay, close"
    )
    assert violation.step == 4


@pytest.mark.parametrize(("looked_up", "verdict"), [("7", "pass"), ("7.0", "pass"), (70, "fail")])
def test_the_same_number_may_be_spelt_as_text(judge, looked_up, verdict):
    judge.add(calling(("lookup", {"id": looked_up}), ("pay", {"id": 7.0})))
    assert judge.verdicts("each_call: pay\npreceded_by: {tool: lookup, same: id}") == [verdict]


@pytest.mark.parametrize(("calls", "verdict"), [(1, "pass"), (2, "fail")])
def test_a_call_that_takes_no_time_does_not_come_after_itself(judge, calls, verdict):
    run = RunBuilder()
    for _ in range(calls):
        run.tool("pay", {"id": 1}, start=1, end=1)
    bodies = [f"each_call: pay\nnever_after: {each}" for each in ("pay", "{tool: pay, same: id}")]
    assert judge.add(run.finish()).verdicts(*bodies) == [verdict] * 2


@pytest.mark.parametrize(("looked_up", "verdict"), [("A", "undecided"), ("B", "fail")])
def test_one_argument_that_differs_decides_although_another_is_redacted(judge, looked_up, verdict):
    calls = [
        (tool, {"id": id_, "key": "[REDACTED]"})
        for tool, id_ in (("lookup", looked_up), ("pay", "A"))
    ]
    result = judge.add(calling(*calls))(
        "each_call: pay\npreceded_by: {tool: lookup, same: [id, key]}"
    )
    assert result.verdict == verdict
