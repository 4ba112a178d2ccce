"""Tokens that spans side by side may both state."""

import json
from dataclasses import replace

import pytest

from crewtrace.ingest.otlp_encoder import to_json_request
from tests.ingest.told import CLERK, LOOKUP, chat, rows_of, spans_of, told, usage
from tests.support.cli import crewtrace


def call(given, made, name="chat", **more):
    return told(name, chat(given, made, "stop") | more)


def beside(agent, *others):
    """The spans of an agent that ran while the others did, as their sibling."""
    top, first, *rest = spans_of(told("executor", {}, told("agent", CLERK | agent), *others))
    return [top, replace(first, end_ns=top.end_ns - 1), *rest]


def totals(spans):
    run = rows_of(spans)[1]
    return run.input_tokens, run.output_tokens, run.usage_complete, run.unseen


def test_calls_that_add_up_to_the_agent_beside_them_are_the_agents():
    spans = beside(usage(300, 30), call(100, 10), told("lookup", LOOKUP), call(200, 20))
    assert totals(spans) == (300, 30, True, "")
    assert {row.agent for row in rows_of(spans)[0] if row.kind in ("llm", "tool")} == {"Clerk"}


def test_an_agent_that_states_one_of_the_replies_beside_it_repeats_it():
    reply = {"gen_ai.response.id": "r2"}
    spans = beside(usage(200, 20) | reply, call(100, 10), call(200, 20, **reply))
    assert totals(spans) == (300, 30, True, "")


def test_another_agents_calls_and_later_calls_are_added():
    other = told("other", CLERK | {"gen_ai.agent.name": "Other"}, call(100, 10))
    assert totals(beside(usage(250, 30), other)) == (350, 40, True, "")
    later = told("flow", {}, told("agent", CLERK | usage(250, 30)), call(100, 10))
    assert totals(spans_of(later)) == (350, 40, True, "")


def test_an_agent_alone_keeps_its_tokens_unless_its_calls_began_traces_of_their_own():
    agent = CLERK | usage(300, 30)
    assert totals(spans_of(told("agent", agent)))[:3] == (300, 30, True)
    streamed = told("agent", agent | {"gen_ai.provider.name": "microsoft.agent_framework"})
    assert totals(spans_of(streamed)) == (None, None, False, "llm overlap")


@pytest.mark.parametrize(
    ("ids", "expected"), [("aa", (100, 10, False, "overlap")), ("ab", (200, 20, True, ""))]
)
def test_two_calls_at_once_with_one_bill_are_in_doubt_only_with_one_id(ids, expected):
    calls = (call(100, 10, **{"gen_ai.response.id": each}) for each in ids)
    top, first, second = spans_of(told("agent", CLERK, *calls))
    assert totals([top, replace(first, end_ns=second.end_ns), second]) == expected


def test_a_total_that_could_be_double_is_named_and_lets_no_limit_pass(tmp_path):
    spans = beside(usage(250, 30), call(100, 10))
    assert totals(spans) == (250, 30, False, "overlap")
    trace, rules, store = tmp_path / "trace.json", tmp_path / "rules.yaml", tmp_path / "store"
    trace.write_text(json.dumps(to_json_request(spans)))
    done = crewtrace("import", trace, "--store", store)
    assert done.stderr.startswith(f"warning: in 1 trace ({spans[0].trace_id[:12]}), a span states")
    rules.write_text("rules:\n  a: {tokens: at most 300}\n  b: {tokens: at most 279}\n")
    report = crewtrace("check", rules, "--all", "--format", "json", "--store", store)
    assert [rule["verdict"] for rule in report.json()["rules"]] == ["undecided", "fail"]
    assert "other spans may state them too" in report.stdout
