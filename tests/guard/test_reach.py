"""The guard on MCP tools, remote agents, hosted tools, pools and default arguments."""

import itertools
import multiprocessing
from multiprocessing.pool import ThreadPool

import httpx
import pytest
from crewai import LLM
from crewai.tools import BaseTool, tool
from pydantic import BaseModel, Field, field_validator

import crewtrace
from crewtrace.tracing import spans
from tests.support import hosted_replies, mcp_server
from tests.support.crews import LOOKUP, agent, crew, task
from tests.support.json_server import answering
from tests.support.model_server import call
from tests.support.pool_jobs import wipe_table
from tests.support.remote_agent import delegating, payer
from tests.support.tool_calls import arguments, both_protocols


@pytest.mark.parametrize(
    "rule",
    [
        "never_calls: cancel_policy",
        "never_calls: localhost_*_cancel_policy",
        "never_calls: {tool: cancel*, args: {env: prod}}",
        "only_calls: policy_lookup",
        "each_call: cancelPolicy\npreceded_by: {tool: policy_lookup, same: policy}",
    ],
)
def test_an_mcp_call_is_blocked_by_either_name(guarded, rule):
    guarded.enforce(rule)
    script = mcp_server.calling(
        ("Look a policy", {"query": "refunds"}), ("Cancel", {"policy": "P-1"})
    )
    with mcp_server.serving("sse") as server:
        guarded.run(script, "unused", mcps=[server])
    assert guarded.calls() == ["policy_lookup ok", "cancelPolicy blocked"]
    assert mcp_server.cancelled == [] and guarded.check()[0].verdict == "fail"


@both_protocols
def test_defaults_and_coercion_are_judged(guarded, model):
    ran = []

    @tool("purge")
    def purge(table: str, force: bool = False, env: str = "prod") -> str:
        """Purge a table."""
        ran.append(table)
        return "purged"

    guarded.enforce(
        "never_calls: {tool: purge, args: {env: prod, force: true}}",
        "each_call: purge\nargs: {env: [prod, staging]}",
    )
    replies = [call("purge", table="a", force="yes"), call("purge", table="b")]
    guarded.run(replies, purge, model=model)
    assert ran == ["b"] and guarded.calls() == ["purge blocked", "purge ok"]
    assert [each.verdict for each in guarded.check()] == ["fail", "pass"]


def invoicing(**options):
    """A tool whose schema runs code, with what it has validated and what its body has had."""
    numbers, validated, ran = itertools.count(1), [], []

    class Invoice(BaseModel):
        code: str
        number: int = Field(default_factory=lambda: next(numbers))

        @field_validator("code")
        @classmethod
        def lower(cls, code):
            validated.append(code)
            return code.lower()

    class Invoicing(BaseTool):
        def _run(self, code: str, number: int) -> str:
            ran.append((code, number))
            return "sent"

    made = Invoicing(name="invoice", description="I", args_schema=Invoice, **options)
    return made, validated, ran


@both_protocols
def test_validators_and_factories_run_as_often_as_they_do_untraced(guarded, model):
    guarded.enforce("each_call: invoice\nargs: {code: [a, b], number: at most 2}")
    invoice, validated, ran = invoicing()
    guarded.run([call("invoice", code=code) for code in "ABA"], invoice, model=model, cache=True)
    assert (validated, ran) == (["A", "B"], [("a", 1), ("b", 2)])
    assert guarded.calls() == ["invoice ok", "invoice ok", "invoice cached"]
    assert arguments(guarded.traced)[2] == {"code": "a", "number": 1}


@both_protocols
def test_a_block_on_what_validators_give_is_like_any_other(guarded, model):
    guarded.enforce("never_calls: {tool: invoice, args: {code: a}}")
    options = {"max_usage_count": 1, "result_as_answer": True, "tool_failure_policy": "raise"}
    invoice, validated, ran = invoicing(**options)
    replies = [call("invoice", code=code) for code in "AB"]
    assert guarded.run(replies, invoice, model=model, cache=True).raw == "sent"
    assert (validated, ran) == (["A", "B"], [("b", 2)])
    assert guarded.calls() == ["invoice blocked", "invoice ok"]
    assert guarded.told.count('It breaks the rule "rule 0"') == 1


@both_protocols
def test_a_repeat_that_the_cache_would_answer_is_blocked_with_no_validation(guarded, model):
    guarded.enforce("identical_calls: at most 1")
    invoice, validated, _ = invoicing()
    guarded.run([call("invoice", code=code) for code in "ABA"], invoice, model=model, cache=True)
    assert validated == ["A", "B"] and guarded.calls()[2] == "invoice blocked"


def test_a_tool_with_validators_is_blocked_for_other_callers_too(guarded):
    guarded.enforce("never_calls: {tool: invoice, args: {code: a}}")
    invoice, validated, ran = invoicing()
    llm = guarded.world.llm(lambda _: call("invoice", code="A"))
    offered = [{"type": "function", "function": {"name": "invoice", "parameters": {}}}]
    with spans.start("flow", "desk").entered():
        with pytest.raises(crewtrace.ToolBlocked):
            invoice.run(code="A")
        answer = llm.call("Bill", offered, available_functions={"invoice": invoice.run})
    assert "was blocked" in answer and (validated, ran) == (["A", "A"], [])


def test_a_remote_agent_is_not_sent_a_banned_message(guarded, world):
    guarded.enforce(
        "agent: Clerk\nnever_calls: {tool: delegate_*, args: {message: {contains: pay}}}"
    )
    with payer() as (endpoint, received):
        crew(task(delegating(world, endpoint))).kickoff()
    assert received == [] and guarded.calls() == ["delegate_to_remote_agent blocked"]


def test_the_guard_says_that_it_cannot_block_a_hosted_tool(guarded, caplog):
    guarded.enforce("never_calls: web_search")
    reply = hosted_replies.responses({"type": "web_search_call", "action": hosted_replies.SEARCHED})
    with answering(lambda *_: reply) as url:
        llm = LLM(model="openai/gpt-4o", api="responses", base_url=url, api_key="invented")
        agent(llm).kickoff("When?")
    assert "the guard cannot block web_search under 'rule 0'" in caplog.text
    assert guarded.calls() == ["web_search ok"] and guarded.check()[0].verdict == "fail"


def test_embeddings_count_toward_a_budget_of_cost(guarded, world):
    def index():
        with answering(lambda *_: {"usage": {"prompt_tokens": 10**8}}) as url:
            return httpx.post(f"{url}/v1/embeddings", json={"model": "text-embedding-3-small"}).text

    guarded.enforce("cost: at most $1")
    with pytest.raises(crewtrace.BudgetExceeded, match=r"cost \$2.00"):
        guarded.run([LOOKUP], world.tool(body=index))


@pytest.mark.parametrize("make_pool", [ThreadPool, multiprocessing.get_context("fork").Pool])
def test_a_pool_that_was_made_before_the_guard_started_is_guarded(guarded, make_pool):
    with make_pool(1) as pool:
        guarded.enforce("task: tidy\nnever_calls: {tool: wipe, args: {table: users}}")
        with spans.start("flow", "desk").entered(), spans.start("task", "tidy").entered():
            assert pool.apply(wipe_table, ["logs"]) == "wiped logs"
            with pytest.raises(crewtrace.ToolBlocked):
                pool.apply(wipe_table, ["users"])
    assert guarded.calls() == ["wipe ok", "wipe blocked"]


def test_a_process_that_a_run_spawns_is_guarded(guarded):
    guarded.enforce("task: tidy\nnever_calls: wipe")
    process = multiprocessing.get_context("spawn").Process(target=wipe_table, args=["users"])
    with spans.start("flow", "desk").entered(), spans.start("task", "tidy").entered():
        process.start()
        process.join()
    assert guarded.calls() == ["wipe blocked"] and guarded.check()[0].verdict == "fail"


def test_once_calls_have_been_missed_a_rule_about_the_past_cannot_be_settled(guarded, world):
    def miss_a_call():
        spans.current().run.missed_kinds.add("tool")
        return "30 days"

    guarded.enforce(
        "each_call: refund\nnever_after: cancel",
        "each_call: notify\npreceded_by: policy_lookup",
        "identical_calls: at most 1",
    )
    tools = world.tool(body=miss_a_call), "refund", "notify", "cancel"
    guarded.run([LOOKUP, call("refund", query="a"), call("notify", query="a")], *tools)
    assert guarded.calls() == ["policy_lookup ok", "refund blocked", "notify ok"]


def test_a_seam_that_is_found_missing_later_stops_each_run(guarded, world):
    guarded.enforce("never_calls: refund")
    spans.unrecorded_kinds.add("tool")
    with pytest.raises(crewtrace.BudgetExceeded, match="cannot see"):
        guarded.run([LOOKUP])
    assert world.executed == []
