from tests.support.judging import calling
from tests.support.traces import RunBuilder


def test_a_failed_run_does_not_complete_and_says_why(judge):
    run = RunBuilder()
    call = run.llm(error="rate limited", refused=True)
    judge.add(run.finish(error="the model gave up"))
    [violation] = judge("completes: true").violations
    assert (violation.message, violation.span_id) == ("it failed: the model gave up", call)
    assert judge.verdicts("completes: false", "tokens: 0") == ["pass", "pass"]


def test_a_run_without_its_top_span_is_undecided(judge):
    run = calling("lookup")
    run.spans.pop(0)
    result = judge.add(run)("completes: true")
    assert result.verdict == "undecided" and "top span is missing" in result.doubts[0].message


def test_a_run_that_lost_a_span_completed_but_has_no_sure_total(judge):
    run = calling("lookup")
    run.spans.pop()
    assert judge.add(run).verdicts("completes: true", "tokens: at most 1k") == ["pass", "undecided"]


def test_blocked_calls_are_neither_errors_nor_repeats(judge):
    judge.add(calling("pay", *[("pay", {}, {"outcome": "blocked"})] * 3))
    assert judge.verdicts("tool_errors: 0", "identical_calls: at most 1") == ["pass", "pass"]


def test_identical_means_the_same_tool_and_parsed_arguments_anywhere(judge):
    same = [("Policy Lookup", {"a": 1, "b": 2}), "other", ("policy_lookup", {"b": 2.0, "a": 1})]
    judge.add(calling(*same, ("policy_lookup", {"a": 2, "b": 2})))
    assert judge("identical_calls: at most 2").verdict == "pass"
    [violation] = judge("identical_calls: at most 1").violations
    assert violation.step == 3 and violation.message.startswith("made the same call 2 times")


def test_unrecorded_arguments_might_be_identical(judge):
    judge.add(calling(("pay", None), ("pay", None), ("other", None)))
    assert judge.verdicts("identical_calls: at most 1", "identical_calls: at most 2") == [
        "undecided",
        "pass",
    ]


def test_delegations_and_retries_are_counted(judge):
    run = RunBuilder()
    with run.task("decide"):
        with run.agent("Clerk", error="boom"), run.step():
            run.tool("delegate_work_to_coworker", delegation=True)
        with run.agent("Clerk", retry=True):
            pass
    judge.add(run.finish())
    assert (
        judge.verdicts("delegations: 1", "delegations: 0", "retries: 1", "retries: 0")
        == ["pass", "fail"] * 2
    )


def test_each_budget_is_exact_at_its_limit(judge):
    run = RunBuilder()
    with run.agent("Clerk"), run.step():
        run.llm(1000, 200, cost=0.1)
        run.llm(3000, 300, cost=0.2)
        run.tool("lookup")
    judge.add(run.finish(duration=90))
    limits = {
        "tokens": (4500, 4499),
        "input_tokens": ("4k", 3999),
        "output_tokens": (500, 499),
        "cost": ("$0.30", "$0.2999"),
        "duration": ("90s", "89.999s"),
        "llm_calls": (2, 1),
        "tool_calls": (1, 0),
        "steps": (1, 0),
    }
    bodies = [f"{key}: at most {limit}" for key, pair in limits.items() for limit in pair]
    assert judge.verdicts(*bodies) == ["pass", "fail"] * len(limits)


def test_known_tokens_decide_what_they_can(judge):
    run = RunBuilder()
    run.llm(50_000, 0)
    crossed = run.llm(20_000, 0)
    run.llm(None, None)
    judge.add(run.finish())
    over, unsure, enough = judge.report(
        "tokens: at most 60k", "tokens: at most 80k", "tokens: at least 60k"
    ).rules
    assert (over.verdict, unsure.verdict, enough.verdict) == ("fail", "undecided", "pass")
    assert over.violations[0].span_id == crossed
    assert over.violations[0].message == "used 70,000 tokens; expected at most 60k"
    assert "no token counts" in unsure.doubts[0].message


def test_an_unknown_price_is_not_free(judge):
    run = RunBuilder()
    run.llm(model="our-own-model")
    result = judge.add(run.finish())("cost: at most $5")
    assert result.verdict == "undecided" and "CREWTRACE_PRICES" in result.doubts[0].message
