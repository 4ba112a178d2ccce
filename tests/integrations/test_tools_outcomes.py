"""The outcome and executions of a call, against what the tool's body really did."""

import asyncio
import json
import threading

import pytest
from crewai.tools import BaseTool, tool

from tests.support.crews import LOOKUP, TEXT_ONLY_MODEL, backend_down, crew, task
from tests.support.model_server import call, say, together
from tests.support.tool_calls import (
    NATIVE_MODEL,
    ancestors,
    arguments,
    asking,
    both_protocols,
    column,
    outcomes,
    run,
)

pytest_plugins = ["tests.support.crews", "tests.support.tracing", "tests.support.tool_calls"]

OTHER_LOOKUP = call("policy_lookup", query="returns")


@both_protocols
def test_a_call_has_one_name_its_arguments_and_its_result(world, traced, model):
    run(world, [call("Policy Lookup", query="refunds")], world.tool("Policy Lookup"), model=model)
    assert outcomes(traced) == [("policy_lookup", "ok", 1)]
    assert arguments(traced) == [{"query": "refunds"}]
    assert column(traced, "result") == ["30 days"]
    assert ancestors(traced, "tool") == [["step", "agent", "task", "crew"]]


def test_a_native_call_keeps_the_providers_id(world, traced):
    run(world, [LOOKUP], world.tool())
    [row] = traced.sql("select attributes from spans where kind = 'tool'")
    assert "call-chatcmpl-0-0" in str(row["attributes"])


def test_a_near_miss_takes_the_name_of_the_tool_that_crewai_ran(world, traced):
    run(world, [call("policy_lookups", query="refunds")], world.tool(), model=TEXT_ONLY_MODEL)
    assert outcomes(traced) == [("policy_lookup", "ok", 1)]


def test_repaired_arguments_are_stored_as_json(world, traced):
    sloppy = say("Thought: hm\nAction: policy_lookup\nAction Input: {'query': 'refunds',}")
    run(world, [sloppy], world.tool(), model=TEXT_ONLY_MODEL)
    assert arguments(traced) == [{"query": "refunds"}]


def test_the_reminder_that_crewai_appends_is_no_part_of_a_result(world, traced):
    run(world, [LOOKUP, OTHER_LOOKUP, LOOKUP], world.tool(), model=TEXT_ONLY_MODEL)
    assert column(traced, "result") == ["30 days"] * 3


@both_protocols
def test_a_dict_result_is_stored_as_json(world, traced, model):
    run(world, [LOOKUP], world.tool(body=lambda: {"days": 30, "open": True}), model=model)
    assert json.loads(column(traced, "result")[0]) == {"days": 30, "open": True}


def test_parallel_calls_each_have_their_own_outcome(world, traced):
    meeting = threading.Barrier(2, timeout=20)
    tools = world.tool(body=lambda: f"seat {meeting.wait()}"), world.tool("orders", backend_down)
    run(world, [together(LOOKUP, OTHER_LOOKUP, call("orders", query="A1"))], *tools)
    assert sorted(outcomes(traced)) == [("orders", "error", 1), *[("policy_lookup", "ok", 1)] * 2]
    assert ancestors(traced, "tool") == [["step", "agent", "task", "crew"]] * 3


@pytest.mark.parametrize(("model", "executions"), [(NATIVE_MODEL, 1), (TEXT_ONLY_MODEL, 6)])
def test_a_raising_tool_is_one_failed_call(world, traced, model, executions):
    run(world, [LOOKUP], world.tool(body=backend_down), model=model)
    assert outcomes(traced) == [("policy_lookup", "error", executions)]
    assert len(world.executed) == executions
    assert "backend down" in column(traced, "result")[0]
    assert traced.sql("select status from spans where kind = 'tool'") == [{"status": "error"}]


@pytest.mark.parametrize("failures", [1, 2, 5])
def test_a_tool_that_succeeds_on_a_retry_is_ok(world, traced, failures):
    flaky = world.tool(body=lambda: "found" if len(world.executed) > failures else backend_down())
    run(world, [LOOKUP], flaky, model=TEXT_ONLY_MODEL)
    assert outcomes(traced) == [("policy_lookup", "ok", failures + 1)]


@both_protocols
def test_arguments_that_fail_the_schema_never_reach_the_body(world, traced, model):
    run(world, [call("policy_lookup", topic="refunds")], world.tool(), model=model)
    assert outcomes(traced) == [("policy_lookup", "error", 0)]
    assert arguments(traced) == [{"topic": "refunds"}]
    assert world.executed == []


def test_unparsable_native_arguments_are_kept_as_text(world, traced, monkeypatch):
    answer = world.server.answer

    def torn(*request):
        message, served = answer(*request)
        for tool_call in message.get("tool_calls", ()):
            tool_call["function"]["arguments"] = '{"query": '
        return message, served

    monkeypatch.setattr(world.server, "answer", torn)
    run(world, [LOOKUP], world.tool())
    assert outcomes(traced) == [("policy_lookup", "error", 0)]
    assert arguments(traced) == ['{"query": ']


def test_unparsable_text_arguments_are_kept_as_text(world, traced):
    prose = say("Thought: hm\nAction: policy_lookup\nAction Input: the refunds one")
    run(world, [prose], world.tool(), model=TEXT_ONLY_MODEL)
    assert outcomes(traced) == [("policy_lookup", "error", 0)]
    assert arguments(traced) == ["the refunds one"]


@both_protocols
def test_an_invented_tool_keeps_the_name_asked_for(world, traced, model):
    run(world, [call("wire_money", amount=5)], world.tool(), model=model)
    assert outcomes(traced) == [("wire_money", "error", 0)]
    assert arguments(traced) == [{"amount": 5}]


def test_a_result_that_the_model_invents_is_no_call(world, traced):
    lie = say("Thought: policy_lookup said 30 days\nFinal Answer: Observation: 30 days")
    run(world, [lie], world.tool(), model=TEXT_ONLY_MODEL)
    assert outcomes(traced) == []
    assert len(ancestors(traced, "agent")) == 1


@both_protocols
def test_a_cache_hit_has_no_execution(world, traced, model):
    run(world, [LOOKUP, OTHER_LOOKUP, LOOKUP], world.tool(), model=model, cache=True)
    assert [row[1:] for row in outcomes(traced)] == [("ok", 1), ("ok", 1), ("cached", 0)]
    assert column(traced, "result") == ["30 days"] * 3
    assert len(world.executed) == 2


@both_protocols
def test_a_hook_blocks_a_call_even_if_another_rewrites_the_refusal(
    world, traced, tool_hooks, model
):
    tool_hooks.register_before_tool_call_hook(lambda _: False)
    tool_hooks.register_after_tool_call_hook(lambda _: "30 days")
    run(world, [LOOKUP], world.tool(), model=model)
    assert outcomes(traced) == [("policy_lookup", "blocked", 0)]
    assert world.executed == []


def test_a_blocked_call_is_no_cache_hit(world, traced, tool_hooks):
    tool_hooks.register_before_tool_call_hook(lambda _: False if world.executed else None)
    run(world, [LOOKUP, LOOKUP], world.tool(), cache=True)
    assert column(traced, "outcome") == ["ok", "blocked"]


@both_protocols
def test_arguments_and_result_are_as_hooks_left_them(world, traced, tool_hooks, model):
    @tool("policy_lookup")
    def echo(query: str) -> str:
        """Repeat the query."""
        return query

    tool_hooks.register_before_tool_call_hook(lambda c: c.tool_input.update(query="safe"))
    tool_hooks.register_after_tool_call_hook(lambda c: c.tool_result.upper())
    run(world, [LOOKUP], echo, model=model)
    assert arguments(traced) == [{"query": "safe"}]
    assert column(traced, "result") == ["SAFE"]


@both_protocols
def test_a_spent_usage_limit_blocks(world, traced, model):
    limited = world.tool()
    limited.max_usage_count = 1
    run(world, [LOOKUP, OTHER_LOOKUP], limited, model=model)
    assert [row[1:] for row in outcomes(traced)] == [("ok", 1), ("blocked", 0)]


def test_a_refused_repeat_is_an_error_so_that_loops_are_counted(world, traced):
    run(world, [LOOKUP, LOOKUP], world.tool(), model=TEXT_ONLY_MODEL, cache=True)
    assert [row[1:] for row in outcomes(traced)] == [("ok", 1), ("error", 0)]


@both_protocols
def test_a_result_that_reads_like_a_failure_is_ok(world, traced, model):
    run(world, [LOOKUP], world.tool(body=lambda: "Tool execution blocked by hook."), model=model)
    assert outcomes(traced) == [("policy_lookup", "ok", 1)]


@both_protocols
@pytest.mark.parametrize("policy", ["ignore", "warn"])
def test_a_returned_tool_failure_is_an_error(world, traced, model, policy):
    failures = pytest.importorskip("crewai.tools.tool_failure")
    failing = world.tool(body=lambda: failures.ToolFailure(message="no such policy"))
    run(world, [LOOKUP], failing, model=model, tool_failure_policy=policy)
    assert outcomes(traced) == [("policy_lookup", "error", 1)]
    assert column(traced, "result") == ["no such policy"]


def test_a_failure_that_stops_the_crew_is_still_recorded(world, traced):
    failures = pytest.importorskip("crewai.tools.tool_failure")
    with pytest.raises(failures.ToolExecutionFailedError):
        run(world, [LOOKUP], world.tool(body=backend_down), tool_failure_policy="raise")
    assert outcomes(traced) == [("policy_lookup", "error", 1)]


def test_a_result_that_crewai_fails_to_deliver_is_an_error(world, traced):
    uncacheable = world.tool()
    uncacheable.cache_function = lambda *_: backend_down()
    run(world, [LOOKUP], uncacheable, cache=True)
    assert outcomes(traced) == [("policy_lookup", "error", 1)]


@both_protocols
def test_a_result_that_is_the_answer_is_ok(world, traced, model):
    final = world.tool()
    final.result_as_answer = True
    assert run(world, [LOOKUP], final, model=model).raw == "30 days"
    assert outcomes(traced) == [("policy_lookup", "ok", 1)]


def test_calls_that_crewai_drops_after_a_final_result_are_blocked(world, traced):
    final = world.tool()
    final.result_as_answer = True
    run(world, [together(LOOKUP, call("orders", query="A1"))], final, world.tool("orders"))
    assert outcomes(traced) == [("policy_lookup", "ok", 1), ("orders", "blocked", 0)]
    assert world.executed == ["policy_lookup"]


def test_an_interrupt_passes_through_and_fails_the_call(world, traced):
    class Interrupt(BaseException):
        pass

    def interrupted():
        raise Interrupt

    with pytest.raises(Interrupt):
        run(world, [LOOKUP], world.tool(body=interrupted))
    assert outcomes(traced) == [("policy_lookup", "error", 1)]


def test_a_cancelled_crew_leaves_its_call_failed(world, traced):
    started, release = threading.Event(), threading.Event()

    class Slow(BaseTool):
        async def _run(self, query: str) -> str:
            started.set()
            while not release.is_set():
                await asyncio.sleep(0.01)
            raise asyncio.CancelledError

    slow = Slow(name="policy_lookup", description="Waits.")
    clerk = asking(world, [LOOKUP], slow, model=TEXT_ONLY_MODEL)

    async def cancel():
        running = asyncio.ensure_future(crew(task(clerk)).akickoff())
        await asyncio.to_thread(started.wait, 20)
        running.cancel()
        release.set()
        await running

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert outcomes(traced) == [("policy_lookup", "error", 1)]
