"""Small real CrewAI programs, each with the number of runs it makes and how they end."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from crewai import Process, hooks
from crewai.flow.flow import Flow, listen, router, start
from crewai.tasks.conditional_task import ConditionalTask
from crewai.tools import tool
from opentelemetry import trace
from pydantic import BaseModel

from tests.support.crews import (
    DONE,
    LOOKUP,
    TEXT_ONLY_MODEL,
    World,
    agent,
    backend_down,
    crew,
    task,
)
from tests.support.model_server import by_turn, call, fail, in_order, say, say_json, together

Program = Callable[[World], Sequence[Any]]  # returns the result of each top-level run
SCENARIOS: dict[str, tuple[Program, int, str]] = {}


def scenario(root_runs: int = 1, outcome: str = "ok") -> Callable[[Program], Program]:
    def register(program: Program) -> Program:
        SCENARIOS[program.__name__] = (program, root_runs, outcome)
        return program

    return register


@scenario()
def sequential(w: World) -> Sequence[Any]:
    writer = agent(w.llm(by_turn(DONE)), role="Writer")
    return [crew(task(w.clerk()), task(writer, "reply")).kickoff()]


@scenario()
def decorated_tool(w: World) -> Sequence[Any]:
    """`@tool` functions take a different code path from `BaseTool` subclasses."""

    @tool("policy_lookup")
    def lookup(query: str) -> str:
        """Look something up."""
        return w.execute("policy_lookup")

    return [crew(task(agent(w.llm(by_turn(LOOKUP, DONE)), lookup))).kickoff()]


@scenario()
def parallel_tools(w: World) -> Sequence[Any]:
    def slow() -> str:
        time.sleep(0.02)
        return "found"

    three = together(LOOKUP, call("policy_lookup", query="returns"), call("orders", query="A1"))
    clerk = agent(w.llm(by_turn(three, DONE)), w.tool(body=slow), w.tool("orders", slow))
    return [crew(task(clerk)).kickoff()]


@scenario()
def react_text(w: World) -> Sequence[Any]:
    llm = w.llm(in_order(LOOKUP, DONE), TEXT_ONLY_MODEL)
    return [crew(task(agent(llm, w.tool()))).kickoff()]


@scenario()
def hierarchical(w: World) -> Sequence[Any]:
    delegate = call("delegate_work_to_coworker", task="Check", context="Refund", coworker="Clerk")
    manager = w.llm(in_order(delegate, DONE))
    return [crew(task(w.clerk()), process=Process.hierarchical, manager_llm=manager).kickoff()]


@scenario()
def async_tasks(w: World) -> Sequence[Any]:
    both = [task(w.clerk(name), name, async_execution=True) for name in ("left", "right")]
    return [crew(*both, task(w.clerk(), "merge", context=both)).kickoff()]


@scenario(root_runs=4)
def concurrent_async(w: World) -> Sequence[Any]:
    async def run() -> Sequence[Any]:
        a, b, c, d = (crew(task(w.clerk())) for _ in range(4))
        return await asyncio.gather(
            a.kickoff_async(), b.kickoff_async(), c.akickoff(), d.akickoff()
        )

    return asyncio.run(run())


@scenario(root_runs=3)
def for_each(w: World) -> Sequence[Any]:
    return list(crew(task(w.clerk(), "order {n}")).kickoff_for_each([{"n": n} for n in "123"]))


@scenario(root_runs=8)
def threads_shared_llm(w: World) -> Sequence[Any]:
    llm = w.llm(by_turn(LOOKUP, DONE))
    crews = [crew(task(agent(llm, w.tool(), role=f"Clerk {n}"))) for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda c: c.kickoff(), crews))


@scenario()
def streaming(w: World) -> Sequence[Any]:
    stream = crew(task(w.clerk()), stream=True).kickoff()
    list(stream)
    return [stream.result]


class Verdict(BaseModel):
    approved: bool


@scenario()
def converter_retry(w: World) -> Sequence[Any]:
    """Prose, then a billed but off-schema structured answer, then a converter call that fits."""
    llm = w.llm(in_order(LOOKUP, DONE, say_json(wrong=1), say_json(approved=True)))
    result = crew(task(agent(llm, w.tool()), output_pydantic=Verdict)).kickoff()
    assert result.pydantic == Verdict(approved=True)
    return [result]


@scenario()
def guardrail_retry(w: World) -> Sequence[Any]:
    """An LLM guardrail rejects the first answer and accepts the second."""
    no, yes = say_json(valid=False, feedback="Too curt"), say_json(valid=True, feedback=None)
    return [crew(task(agent(w.llm(in_order(DONE, no, DONE, yes))), guardrail="Be kind")).kickoff()]


@scenario()
def tool_raises(w: World) -> Sequence[Any]:
    return [crew(task(agent(w.llm(by_turn(LOOKUP, DONE)), w.tool(body=backend_down)))).kickoff()]


@scenario()
def react_tool_raises(w: World) -> Sequence[Any]:
    """The LLM asks once; CrewAI runs the failing tool several times."""
    llm = w.llm(in_order(LOOKUP, DONE), TEXT_ONLY_MODEL)
    return [crew(task(agent(llm, w.tool(body=backend_down)))).kickoff()]


@scenario()
def cached_tool(w: World) -> Sequence[Any]:
    """Asked for twice, run once."""
    return [crew(task(w.clerk()), task(w.clerk("Auditor"), "audit"), cache=True).kickoff()]


@scenario()
def blocked_tool(w: World) -> Sequence[Any]:
    """Asked for once, never run."""

    def deny(_context: Any) -> bool:
        return False

    hooks.register_before_tool_call_hook(deny)
    try:
        return [crew(task(w.clerk())).kickoff()]
    finally:
        hooks.unregister_before_tool_call_hook(deny)


@scenario()
def llm_500_then_ok(w: World) -> Sequence[Any]:
    """Three 500s exhaust the SDK's retries, so the agent retries; the SDK absorbs the 429."""
    llm = w.llm(in_order(fail(500), fail(500), fail(500), LOOKUP, fail(429), DONE))
    return [crew(task(agent(llm, w.tool()))).kickoff()]


@scenario(outcome="error")
def llm_fatal(w: World) -> Sequence[Any]:
    """Tokens are spent and a tool runs before the LLM fails for good."""
    return [crew(task(agent(w.llm(in_order(LOOKUP, fail(400))), w.tool()))).kickoff()]


@scenario()
def max_iter(w: World) -> Sequence[Any]:
    llm = w.llm(in_order(*(call("policy_lookup", query=q) for q in "abc"), DONE))
    return [crew(task(agent(llm, w.tool(), max_iter=3))).kickoff()]


@scenario()
def conditional_task(w: World) -> Sequence[Any]:
    taken = task(w.clerk("Auditor"), "audit", ConditionalTask, condition=lambda _: True)
    skipped = task(w.clerk("Boss"), "escalate", ConditionalTask, condition=lambda _: False)
    return [crew(task(w.clerk()), taken, skipped).kickoff()]


@scenario()
def planning(w: World) -> Sequence[Any]:
    plan = say_json(list_of_plans_per_task=[{"task_number": 1, "task": "decide", "plan": "Look"}])
    return [crew(task(w.clerk()), planning=True, planning_llm=w.llm(in_order(plan))).kickoff()]


@scenario()
def flow_router(w: World) -> Sequence[Any]:
    """Two crews, with a router between them that calls an LLM directly."""

    class Refunds(Flow):
        @start()
        def triage(self) -> None:
            crew(task(w.clerk())).kickoff()

        @router(triage)
        def route(self) -> str:
            return str(w.llm(in_order(say("approved"))).call("Approve or reject?"))

        @listen("approved")
        def pay(self) -> None:
            crew(task(w.clerk("Payer"), "pay")).kickoff()

        @listen("rejected")
        def decline(self) -> None:
            raise AssertionError("wrong branch")

    flow = Refunds()
    flow.kickoff()
    return [flow]


@scenario()
def agent_kickoff(w: World) -> Sequence[Any]:
    return [w.clerk().kickoff("May I have a refund?")]


@scenario()
def nested_crew(w: World) -> Sequence[Any]:
    ask = w.tool("ask_legal", lambda: str(crew(task(w.clerk("Lawyer"), "advise")).kickoff()))
    return [crew(task(agent(w.llm(by_turn(call("ask_legal", query="ok?"), DONE)), ask))).kickoff()]


@scenario()
def user_span(w: World) -> Sequence[Any]:
    """The tool opens its own span, `user.db_query`, which belongs under the tool's."""

    def query() -> str:
        with trace.get_tracer("user").start_as_current_span("user.db_query"):
            return "30 days"

    return [crew(task(agent(w.llm(by_turn(LOOKUP, DONE)), w.tool(body=query)))).kickoff()]
