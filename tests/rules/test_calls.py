import pytest

from tests.support.judging import calling
from tests.support.traces import RunBuilder


@pytest.mark.parametrize(
    ("outcome", "called"),
    [("ok", "pass"), ("cached", "pass"), ("error", "fail"), ("blocked", "fail")],
)
def test_only_success_is_a_call_but_every_attempt_is_forbidden(judge, outcome, called):
    judge.add(calling(("lookup", {}, {"outcome": outcome})))
    verdicts = judge.verdicts("calls: lookup", "never_calls: lookup", "only_calls: [quote]")
    assert verdicts == [called, "fail", "fail"]


def test_a_list_means_all_and_a_glob_means_any(judge):
    judge.add(calling("get_policy", "quote"))
    assert judge.verdicts(
        "calls: [get_*, quote]",
        "calls: [quote, refund]",
        "calls: {tool: [quote, refund]}",
        "never_calls: [refund, quote]",
        "only_calls: [get_*, quote]",
    ) == ["pass", "fail", "fail", "fail", "pass"]


def test_a_missing_call_points_at_the_agent_that_had_the_tool(judge):
    run = RunBuilder(
        definition={"agents": {"{line} Clerk": {"tools": ["lookup"]}}, "tools": {"lookup": {}}}
    )
    with run.task("assess"), run.agent("Motor Clerk"):
        with run.step():
            run.tool("history")
            run.tool("history")
        with run.step():
            answer = run.llm()
    with run.task("write"), run.agent("Writer"), run.step():
        run.llm()
    [violation] = judge.add(run.finish())("calls: lookup").violations
    assert violation.message == "lookup was never called. The run called history x2"
    assert (violation.span_id, violation.task, violation.step) == (answer, "assess", 2)


def test_a_call_that_does_not_count_says_why(judge):
    judge.add(calling(("refund", {"currency": "EUR"})))
    [violation] = judge("calls: {tool: refund, args: {currency: USD}}").violations
    assert violation.message.endswith('does not count: currency is "EUR"; expected "USD"')


def test_times_counts_successes(judge):
    judge.add(calling("lookup", ("lookup", {}, {"outcome": "error"}), "lookup"))
    bodies = [
        f"calls: {{tool: lookup, times: {t}}}" for t in (2, 3, "at most 1", "between 1 and 2")
    ]
    assert judge.verdicts(*bodies) == ["pass", "fail", "fail", "pass"]


ARGUMENTS = {
    "amount": 1200.0,
    "price": "$1,200",
    "note": "High RISK",
    "rush": True,
    "none": None,
    "to": {"city": "Paris", "zip": "75001"},
    "tags": ["a", "b"],
    "a.b": 1,
    "it's/~": "'; DROP TABLE stored_runs; --",
}
HOLDING = [
    "amount: 1200",
    "amount: between 1k and 2k",
    "price: at most 1200",
    "note: {contains: high risk, excludes: low, matches: '^H', words: 2}",
    "note: [Low, High RISK]",
    "rush: true",
    "none: null",
    "to.city: Paris",
    "to: {zip: 75001}",
    "to: {equals: {zip: '75001', city: Paris}}",
    "tags: [a, b]",
    "tags.1: b",
    "a.b: 1",
    '"it\'s/~": "\'; DROP TABLE stored_runs; --"',
]
BROKEN = [
    "amount: at most 1199.99",
    "note: at least 0",
    "note: high risk",
    "note: {excludes: risk}",
    "rush: false",
    "missing: at most 5",
    "to: {equals: {city: Paris}}",
    "tags: [b, a]",
]


def test_values_of_arguments(judge):
    judge.add(calling(("refund", ARGUMENTS)))
    verdicts = judge.verdicts(*(f"each_call: refund\nargs:\n  {each}" for each in HOLDING + BROKEN))
    assert dict(zip(HOLDING + BROKEN, verdicts, strict=True)) == (
        dict.fromkeys(HOLDING, "pass") | dict.fromkeys(BROKEN, "fail")
    )


@pytest.mark.parametrize(
    ("arguments", "cut", "verdict"),
    [
        (None, False, "undecided"),
        ({"note": "fine…[cut]"}, True, "undecided"),
        ({"note": "[REDACTED]"}, False, "undecided"),
        ({"note": "a secret plan…[cut]"}, True, "fail"),
        ({"note": "fine", "other": "long…[cut]"}, True, "pass"),
        ({"note": "fine"}, True, "undecided"),
    ],
)
def test_missing_content_decides_only_what_it_can(judge, arguments, cut, verdict):
    judge.add(calling(("send", arguments, {"cut": cut})))
    assert judge("each_call: send\nargs: {note: {excludes: plan}}").verdict == verdict


def test_a_killed_run_is_judged_on_what_it_did(judge):
    judge.add(calling("lookup", finish=False))
    assert judge.verdicts(
        "calls: lookup",
        "never_calls: lookup",
        "calls: quote",
        "never_calls: quote",
        "completes: true",
    ) == ["pass", "fail", "undecided", "undecided", "fail"]


def test_a_run_blind_to_tools_forbids_nothing(judge):
    result = judge.add(RunBuilder().finish(blind="tool"))("never_calls: refund")
    assert result.verdict == "undecided"
    assert "unrecorded" in result.doubts[0].message
