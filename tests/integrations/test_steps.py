"""A step is one turn of an agent's loop: a model call and the tools that it asked for."""

import asyncio

import crewai
import pytest
from pydantic import BaseModel

from crewtrace import conventions as names
from crewtrace.integrations import steps
from crewtrace.tracing import spans
from tests.support.crews import DONE, LOOKUP, TEXT_ONLY_MODEL, agent, crew, task
from tests.support.model_server import by_turn, call, in_order, say, say_json, together
from tests.support.span_tree import root

TURNS = ("step", "llm", "tool")
LOOKUP_THEN_ANSWER = ["step 1", "  llm", "  tool policy_lookup", "step 2", "  llm"]


@pytest.mark.parametrize("model", ["gpt-4o-mini", TEXT_ONLY_MODEL], ids=["native", "react"])
@pytest.mark.parametrize(
    "run",
    [
        lambda clerk: crew(task(clerk)).kickoff(),
        lambda clerk: asyncio.run(crew(task(clerk)).akickoff()),
        lambda clerk: clerk.kickoff("May I?"),
    ],
    ids=["crew", "async crew", "agent"],
)
def test_a_step_holds_its_model_call_and_its_tools(run, model, world, traced):
    run(agent(world.llm(in_order(LOOKUP, DONE), model), world.tool()))

    tree = root(traced)
    assert tree.outline(*TURNS) == LOOKUP_THEN_ANSWER
    assert [step.get(names.STEP_NUMBER) for step in tree.all("step")] == [1, 2]
    first = "I need a tool" if model == TEXT_ONLY_MODEL else None
    assert [step.get(names.THOUGHT) for step in tree.all("step")] == [first, "I know the answer"]


def test_tools_run_side_by_side_share_their_step(world, traced):
    both = together(LOOKUP, call("policy_lookup", query="returns"))
    crew(task(agent(world.llm(by_turn(both, DONE)), world.tool()))).kickoff()

    assert [len(step.all("tool")) for step in root(traced).all("step")] == [2, 0]


def test_a_step_ends_after_its_tools_and_before_the_next_begins(world, traced):
    crew(task(world.clerk())).kickoff()

    first, tool, second = traced.sql(
        "select epoch_ns(start_time) began, epoch_ns(end_time) ended from spans"
        " where kind in ('step', 'tool') order by start_time"
    )
    assert first["began"] <= tool["began"] <= tool["ended"] <= first["ended"] <= second["began"]


def test_the_answer_forced_by_max_iter_is_a_step(world, traced):
    crew(task(agent(world.llm(in_order(LOOKUP, DONE)), world.tool(), max_iter=1))).kickoff()

    assert root(traced).outline(*TURNS) == LOOKUP_THEN_ANSWER


def test_a_model_call_made_by_a_tool_is_no_step(world, traced):
    ask = world.tool(body=lambda: world.llm(in_order(say("30 days"))).call("How long?"))
    crew(task(agent(world.llm(by_turn(LOOKUP, DONE)), ask))).kickoff()

    assert root(traced).outline(*TURNS) == [
        "step 1",
        "  llm",
        "  tool policy_lookup",
        "    llm",
        "step 2",
        "  llm",
    ]


def test_converting_an_answer_is_no_step(world, traced):
    class Verdict(BaseModel):
        approved: bool

    llm = world.llm(in_order(DONE, say_json(approved=True)), TEXT_ONLY_MODEL)
    crew(task(agent(llm), output_pydantic=Verdict, guardrail=lambda out: (True, "yes"))).kickoff()

    parents = [call.parent.kind for call in root(traced).all("llm")]
    assert (parents[0], parents[-1]) == ("step", "task")


@pytest.mark.skipif(not hasattr(crewai, "PlanningConfig"), reason="plans came after CrewAI 1.10")
def test_the_parts_of_a_plan_keep_their_own_tools(world, traced):
    parts = [
        {"step_number": n, "description": f"Look up {topic}", "tool_to_use": None, "depends_on": []}
        for n, topic in enumerate(("refunds", "returns"), 1)
    ]

    def script(request):
        offered = [tool["function"]["name"] for tool in request.get("tools", ())]
        if "create_reasoning_plan" in offered:
            return call("create_reasoning_plan", plan="Look both up", steps=parts, ready=True)
        return by_turn(LOOKUP, DONE)(request) if offered else DONE

    planned = crewai.PlanningConfig(reasoning_effort="low")
    crew(task(agent(world.llm(script), world.tool(), planning_config=planned))).kickoff()

    clerk = root(traced).one("agent")
    assert (clerk.children[0].subject, clerk.children[0].get(names.OUTPUT)) == (
        "planning",
        "Look both up",
    )
    turns = clerk.all("step")
    assert sorted(step.get(names.STEP_NUMBER) for step in turns) == [1, 2, 3, 4]
    assert sorted(len(step.all("tool")) for step in turns) == [0, 0, 1, 1]
    assert {len(step.all("llm")) for step in turns} == {1}


@pytest.mark.parametrize(
    ("text", "reasoning", "used_tools", "thought"),
    [
        ("Thought: Look first\nAction: lookup\nAction Input: {}", None, True, "Look first"),
        ("```\nThought: Done\nFinal Answer: yes\n```", None, False, "Done"),
        ("**Thought:** Look\r\n**Action:** lookup", None, True, "Look"),
        ("I now know.\nFinal Answer: yes", None, False, "I now know."),
        ("Let me look that up.", None, True, "Let me look that up."),
        ("Thought: short", "The long reasoning", False, "The long reasoning"),
        ("Final Answer: yes", None, False, None),
        ("Approved.", None, False, None),
        ("Approved.\nAction: renew the policy in May", None, False, None),
        (None, None, True, None),
    ],
)
def test_the_thought_is_the_reasoning_or_the_text_beside_the_action(
    text, reasoning, used_tools, thought, traced
):
    with spans.start("agent", "Clerk").entered():
        loop = steps.current_loop()
        with spans.start("llm", "model", parent=loop.next_step()).entered() as model_call:
            steps.model_answered(model_call, text, reasoning)
        if used_tools:
            steps.parent_of_tool_call()
        loop.end_step()

    assert root(traced).one("step").get(names.THOUGHT) == thought
