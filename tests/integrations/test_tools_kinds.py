"""Every kind of tool, executor and caller gives one span for one call."""

import asyncio
import warnings
from types import SimpleNamespace

import pytest
from crewai import Process
from crewai.flow.flow import Flow, start
from crewai.lite_agent import LiteAgent
from crewai.tools import BaseTool, tool
from crewai.tools.base_tool import Tool
from crewai.tools.structured_tool import CrewStructuredTool
from opentelemetry import trace

from tests.support.crews import DONE, LOOKUP, agent, backend_down, crew, task
from tests.support.model_server import call, fail, in_order
from tests.support.tool_calls import (
    ancestors,
    arguments,
    asking,
    both_protocols,
    column,
    outcomes,
    run,
)

pytest_plugins = ["tests.support.crews", "tests.support.tracing"]

OK = ("policy_lookup", "ok", 1)


class DefinedEarly(BaseTool):
    name: str = "policy_lookup"
    description: str = "Look something up."

    def _run(self, query: str) -> str:
        return "30 days"


class CallsSuper(DefinedEarly):
    def _run(self, query: str) -> str:
        return super()._run(query)


class WrapsRun(DefinedEarly):
    def run(self, *args, **kwargs):
        return super().run(*args, **kwargs)


class ReplacesRun(DefinedEarly):
    def run(self, query):
        return "30 days"


class Asynchronous(DefinedEarly):
    async def _run(self, query: str) -> str:
        await asyncio.sleep(0)
        return "30 days"


class AsyncOverSync(DefinedEarly):
    async def _arun(self, query: str) -> str:
        return await asyncio.to_thread(self._run, query)


def lookup(query: str) -> str:
    """Look something up."""
    return "30 days"


async def async_lookup(query: str) -> str:
    """Look something up."""
    return "30 days"


def with_body_on_the_instance():
    patched = DefinedEarly()
    patched._run = lookup
    return patched


def structured():
    return CrewStructuredTool.from_function(lookup, name="policy_lookup")


KINDS = {
    "subclass": DefinedEarly,
    "super": CallsSuper,
    "wraps run": WrapsRun,
    "replaces run": ReplacesRun,
    "async": Asynchronous,
    "instance body": with_body_on_the_instance,
    "function": lambda: tool("policy_lookup")(lookup),
    "async function": lambda: tool("policy_lookup")(async_lookup),
    "langchain": lambda: Tool.from_langchain(
        SimpleNamespace(name="policy_lookup", description="Look", func=lookup)
    ),
}


def in_a_flow(work):
    class Direct(Flow):
        @start()
        async def step(self):
            return await work()

    return Direct().kickoff()


@both_protocols
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_tool_runs_once(world, traced, model, kind):
    run(world, [LOOKUP], KINDS[kind](), model=model)
    assert outcomes(traced) == [OK]
    assert column(traced, "result") == ["30 days"]


def test_an_overridden_run_that_refuses_the_arguments_is_no_execution(world, traced):
    run(world, [call("policy_lookup", topic="x")], WrapsRun())
    assert outcomes(traced) == [("policy_lookup", "error", 0)]


def test_two_tools_of_one_name_are_one_span_a_call(world, traced):
    run(world, [call("policy_lookup_2", query="x")], DefinedEarly(), world.tool())
    assert outcomes(traced) == [("policy_lookup_2", "ok", 1)]


@both_protocols
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("is_async", [False, True])
def test_under_akickoff_executions_are_those_of_the_body(world, traced, model, is_async):
    class Awaiting(DefinedEarly):
        async def _run(self, query: str) -> str:
            return world.execute(self.name)

    clerk = asking(world, [LOOKUP], Awaiting() if is_async else world.tool(), model=model)
    asyncio.run(crew(task(clerk)).akickoff())
    # CrewAI 1.10 cannot start a native async tool inside a running loop.
    ran = len(world.executed)
    assert ran or is_async
    assert outcomes(traced) == [("policy_lookup", "ok" if ran else "error", ran)]


@both_protocols
def test_an_agents_own_kickoff(world, traced, model):
    asking(world, [LOOKUP], world.tool(), model=model).kickoff("Refund?")
    assert outcomes(traced) == [OK]


def test_a_lite_agent(world, traced):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        llm = world.llm(in_order(LOOKUP, DONE))
        lite = LiteAgent(role="Clerk", goal="Help", backstory="", llm=llm, tools=[world.tool()])
        lite.kickoff("Refund?")
    assert outcomes(traced) == [OK]


@both_protocols
def test_the_steps_of_a_plan(world, traced, model):
    pytest.importorskip("crewai.agents.step_executor")
    from crewai.agent.planning_config import PlanningConfig

    step = {"step_number": 1, "description": "Look", "tool_to_use": None, "depends_on": []}
    plan = call("create_reasoning_plan", plan="Look", steps=[step], ready=True)
    config = PlanningConfig(llm=world.llm(in_order(plan)), reasoning_effort="low")
    run(world, [LOOKUP], world.tool(), model=model, planning_config=config)
    assert outcomes(traced) == [OK]


@pytest.mark.parametrize("options", [{}, {"is_litellm": True}], ids=["openai", "litellm"])
def test_functions_that_the_llm_runs_itself(world, traced, options):
    functions = {
        "plain": lookup,
        "broken": lambda query: backend_down(),
        "renamed": DefinedEarly().run,
        "policy_lookup": lambda query: DefinedEarly().run(query=query),
    }
    replies = [call(name, query="x") for name in [*functions, "invented"]] + [call("plain", no=1)]
    llm = world.llm(in_order(*replies), **options)
    schema = {
        "type": "function",
        "function": {"name": "plain", "description": "", "parameters": {}},
    }

    async def work():
        return [llm.call("Go", tools=[schema], available_functions=functions) for _ in replies]

    assert in_a_flow(work)[0] == "30 days"
    assert outcomes(traced) == [
        ("plain", "ok", 1),
        ("broken", "error", 1),
        ("renamed", "ok", 1),
        OK,
        ("invented", "error", 0),
        ("plain", "error", 0),
    ]


def test_tools_that_a_flow_method_calls_itself(traced):
    async def work():
        return [
            DefinedEarly().run(query="x"),
            DefinedEarly().run("x"),
            DefinedEarly()._run("x"),
            WrapsRun().run(query="x"),
            ReplacesRun().run("x"),
            KINDS["function"]().run("x"),
            structured().invoke({"query": "x"}),
            await structured().ainvoke('{"query": "x"}'),
            await Asynchronous()._run(query="x"),
            await AsyncOverSync().arun(query="x"),
            await KINDS["async function"]().arun(query="x"),
        ]

    assert in_a_flow(work) == ["30 days"] * 11
    assert outcomes(traced) == [OK] * 11
    assert arguments(traced) == [{"query": "x"}] * 11
    assert ancestors(traced, "tool") == [["method", "flow"]] * 11


def test_a_direct_call_that_fails_raises_as_it_would_untraced(world, traced):
    async def work():
        with pytest.raises(RuntimeError, match="backend down"):
            world.tool(body=backend_down).run(query="x")
        with pytest.raises(ValueError, match="validation failed"):
            DefinedEarly().run(topic="x")
        with pytest.raises(NotImplementedError):
            await DefinedEarly().arun(query="x")

    in_a_flow(work)
    assert [row[1:] for row in outcomes(traced)] == [("error", 1), ("error", 0), ("error", 0)]


@both_protocols
def test_a_tool_called_inside_another_is_its_child(world, traced, model):
    outer = world.tool("ask", lambda: DefinedEarly().run(query="x"))
    run(world, [call("ask", query="x")], outer, model=model)
    assert outcomes(traced) == [("ask", "ok", 1), OK]
    assert [kinds[0] for kinds in ancestors(traced, "tool")] == ["step", "tool"]


def test_the_span_is_current_while_the_body_runs(world, traced):
    def current_span_id():
        return f"{trace.get_current_span().get_span_context().span_id:016x}"

    run(world, [LOOKUP], world.tool(body=current_span_id))
    [row] = traced.sql("select span_id, result from tool_calls")
    assert row["result"] == row["span_id"]


def test_a_call_cancelled_while_its_body_waits_is_an_error(traced):
    class Waits(DefinedEarly):
        async def _arun(self, query: str) -> str:
            await asyncio.Event().wait()

    async def work():
        waiting = asyncio.ensure_future(Waits().arun(query="x"))
        await asyncio.sleep(0)
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting

    in_a_flow(work)
    assert outcomes(traced) == [("policy_lookup", "error", 1)]


def test_a_run_that_retries_its_body_counts_each_try(world, traced):
    class Retries(DefinedEarly):
        def run(self, query):
            self._run(query)
            return self._run(query)

    run(world, [LOOKUP], Retries())
    assert outcomes(traced) == [("policy_lookup", "ok", 2)]


def test_a_tool_called_outside_any_run_leaves_no_span(traced):
    assert DefinedEarly().run(query="x") == "30 days"
    in_a_flow(lambda: asyncio.sleep(0))
    assert outcomes(traced) == []


def delegating(world, worker, coworker, model="gpt-4o-mini", times=1):
    ask = call("delegate_work_to_coworker", task="Check", context="Refund", coworker=coworker)
    manager = world.llm(in_order(*[ask] * times, DONE), model)
    crew(task(worker), process=Process.hierarchical, manager_llm=manager, cache=True).kickoff()


@both_protocols
def test_a_coworkers_work_nests_under_the_delegation(world, traced, model):
    delegating(world, world.clerk(), "Clerk", model)
    assert outcomes(traced) == [("delegate_work_to_coworker", "ok", 1), OK]
    assert "tool" in ancestors(traced, "tool")[1]
    rows = traced.sql("select attributes from spans where kind = 'tool' order by start_time")
    assert ["crewtrace.tool.delegation" in str(row["attributes"]) for row in rows] == [True, False]


def test_an_unknown_coworker_is_an_error_even_from_the_cache(world, traced):
    delegating(world, world.clerk(), "Nobody", times=2)
    assert column(traced, "outcome") == ["error", "error"]


def test_a_coworker_who_fails_is_an_error(world, traced):
    delegating(world, agent(world.llm(in_order(fail(400))), max_retry_limit=0), "Clerk")
    assert outcomes(traced) == [("delegate_work_to_coworker", "error", 1)]
