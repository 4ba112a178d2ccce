"""Tasks, the agents that attempt them, and their guardrails."""

import asyncio
import threading

import pytest
from crewai import Agent, Process, Task
from crewai.agents.agent_builder.base_agent import BaseAgent
from crewai.lite_agent import LiteAgent
from crewai.tasks.conditional_task import ConditionalTask

from crewtrace import conventions as names
from tests.support.crews import DONE, LOOKUP, agent, crew, task
from tests.support.model_server import by_turn, call, fail, in_order, say, say_json
from tests.support.span_tree import root, roots

sync_and_async = pytest.mark.parametrize(
    "kick_off", [lambda c: c.kickoff(), lambda c: asyncio.run(c.akickoff())], ids=["sync", "async"]
)


def writer(world, role="Writer", **options):
    return agent(world.llm(by_turn(say("approved"))), role=role, **options)


def second_time_lucky():
    verdicts = [(False, "Too curt")]

    def be_kind(output):
        return verdicts.pop() if verdicts else (True, output.raw)

    return be_kind


@sync_and_async
def test_a_skipped_task_has_a_span_and_no_agent(kick_off, world, traced):
    taken = task(writer(world, "Auditor"), "audit", ConditionalTask, condition=lambda _: True)
    skipped = task(writer(world, "Boss"), "escalate", ConditionalTask, condition=lambda _: False)
    kick_off(crew(task(writer(world)), taken, skipped))

    assert root(traced).outline("task", "agent") == [
        "task decide",
        "  agent Writer",
        "task audit",
        "  agent Auditor",
        "task escalate [skipped]",
    ]


def test_a_task_records_what_it_was_given_and_what_it_gave(world, traced):
    review = Task(description="Review {policy}", expected_output="A note", agent=writer(world))
    crew(task(writer(world, "Clerk")), review).kickoff({"policy": "P-1"})

    span = root(traced).all("task")[1]
    assert span.subject == "Review {policy}"
    assert span.json(names.INPUTS) == {
        "description": "Review P-1",
        "expected_output": "A note",
        "context": "approved",
    }
    assert span.get(names.OUTPUT) == "approved"


def test_unnamed_tasks_that_begin_alike_are_told_apart(world, traced):
    opening = "Read the whole\n application with great care and then weigh all of the risks "
    both = [
        Task(description=opening + n, expected_output="Text", agent=writer(world)) for n in "ab"
    ]
    crew(*both).kickoff()

    label = "Read the whole application with great care and then weigh…"
    assert [span.subject for span in root(traced).all("task")] == [label, f"{label} (2)"]


@sync_and_async
def test_a_retry_after_an_error_follows_the_failed_attempt(kick_off, world, traced):
    kick_off(crew(task(agent(world.llm(in_order(fail(400), fail(400), DONE))))))

    assert root(traced).outline("task", "agent", "step") == [
        "task decide",
        "  agent Clerk [error]",
        "    step 1 [error]",
        "  agent Clerk (retry) [error]",
        "    step 1 [error]",
        "  agent Clerk (retry)",
        "    step 1",
    ]


@sync_and_async
def test_a_rejecting_guardrail_is_no_error_and_causes_a_retry(kick_off, world, traced):
    kick_off(crew(task(writer(world), guardrail=second_time_lucky())))

    run = root(traced)
    assert run.outline("agent", "guardrail") == [
        "agent Writer",
        "guardrail be_kind",
        "agent Writer (retry)",
        "guardrail be_kind",
    ]
    verdicts = [(g.get(names.GUARDRAIL_PASSED), g.get(names.OUTPUT)) for g in run.all("guardrail")]
    assert verdicts == [(False, "Too curt"), (True, "approved")]


def test_the_agent_of_an_llm_guardrail_sits_under_the_guardrail(world, traced):
    llm = world.llm(in_order(DONE, say_json(valid=True, feedback=None)))
    crew(task(agent(llm), guardrail="Be kind")).kickoff()

    assert root(traced).outline("task", "agent", "guardrail") == [
        "task decide",
        "  agent Clerk",
        "  guardrail Be kind",
        "    agent Guardrail Agent",
    ]


def test_a_second_kickoff_of_the_same_crew_is_no_retry(world, traced):
    support = crew(task(writer(world)))
    support.kickoff()
    support.kickoff()

    assert [run.outline("agent") for run in roots(traced)] == [["agent Writer"]] * 2


def test_a_delegated_agent_sits_under_the_tool_and_is_no_retry(world, traced):
    delegate = call("delegate_work_to_coworker", task="Check", context="Refund", coworker="Writer")
    manager = world.llm(in_order(delegate, DONE))
    crew(task(writer(world)), process=Process.hierarchical, manager_llm=manager).kickoff()

    assert root(traced).outline("task", "agent", "tool") == [
        "task decide",
        "  agent Crew Manager",
        "    tool delegate_work_to_coworker",
        "      agent Writer",
    ]


def test_an_agent_with_a_time_limit_keeps_its_steps(world, traced):
    crew(task(world.clerk(max_execution_time=60))).kickoff()

    assert root(traced).outline("agent", "step", "tool") == [
        "agent Clerk",
        "  step 1",
        "    tool policy_lookup",
        "  step 2",
    ]


def test_an_agent_that_runs_out_of_time_fails_and_its_late_work_stays_in_the_run(world, traced):
    slow = world.tool(body=lambda: str(threading.Event().wait(1.2)))
    clerk = agent(world.llm(by_turn(LOOKUP, DONE)), slow, max_execution_time=1)
    threads = set(threading.enumerate())

    with pytest.raises(TimeoutError):
        crew(task(clerk)).kickoff()
    for thread in set(threading.enumerate()) - threads:
        if thread.name.startswith("ThreadPoolExecutor"):
            thread.join(30)

    run = root(traced)
    assert run.one("agent").status == "error"
    assert len(run.all("llm")) == len(world.server.ledger) == 2
    assert "incomplete" not in {span.status for span in run.walk()}


def test_crew_planning_is_none_of_the_crews_tasks(world, traced):
    plan = say_json(list_of_plans_per_task=[{"task_number": 1, "task": "decide", "plan": "Look"}])
    unnamed = Task(description="Decide", expected_output="Text", agent=writer(world))
    crew(unnamed, planning=True, planning_llm=world.llm(in_order(plan))).kickoff()

    assert root(traced).outline("other", "task", "agent") == [
        "other planning",
        "  agent Task Execution Planner",
        "task Decide",
        "  agent Writer",
    ]


def test_an_agent_of_the_users_own_class_has_a_span(world, traced):
    class Fixed(BaseAgent):
        def execute_task(self, task, context=None, tools=None):
            return "declined"

        last_messages = property(lambda _: [])

    Fixed.__abstractmethods__ = frozenset()
    task(Fixed(role="Rulebook", goal="Help", backstory="Strict")).execute_sync()

    assert traced.sql("select name, output from runs") == [
        {"name": "Rulebook", "output": "declined"}
    ]


async def await_kickoff(clerk, question):
    return await clerk.kickoff(question)


@pytest.mark.parametrize(
    "kick_off",
    [
        lambda clerk, question: clerk.kickoff(question),
        lambda clerk, question: asyncio.run(clerk.akickoff(messages=question)),
        lambda clerk, question: asyncio.run(await_kickoff(clerk, question)),
    ],
    ids=["sync", "async", "sync in a loop"],
)
def test_an_agent_kicked_off_alone_is_a_run(kick_off, world, traced):
    kick_off(writer(world), "May I?")

    run = root(traced)
    assert run.outline("flow", "agent", "step") == ["agent Writer", "  step 1"]
    assert run.json(names.INPUTS) == {"messages": "May I?"}
    assert run.get(names.OUTPUT) == "approved"


def test_a_lone_agent_retries_inside_its_run(world, traced):
    writer(world, guardrail=second_time_lucky()).kickoff("May I?")

    assert root(traced).outline("agent", "step", "guardrail") == [
        "agent Writer",
        "  step 1",
        "  guardrail be_kind",
        "  agent Writer (retry)",
        "    step 1",
        "  guardrail be_kind",
    ]


@pytest.mark.filterwarnings("ignore:LiteAgent is deprecated")
def test_a_lite_agent_is_a_run(world, traced):
    llm = world.llm(in_order(LOOKUP, DONE))
    lite = LiteAgent(
        role="Lite",
        goal="Help",
        backstory="Quick",
        llm=llm,
        tools=[world.tool()],
        guardrail=second_time_lucky(),
    )
    asyncio.run(lite.kickoff_async("May I?"))

    assert root(traced).outline("agent", "step", "tool") == [
        "agent Lite",
        "  step 1",
        "    tool policy_lookup",
        "  step 2",
        "  agent Lite (retry)",
        "    step 1",
    ]


def test_a_subclass_of_agent_has_one_span_for_each_attempt(world, traced):
    class Loud(Agent):
        def execute_task(self, task, context=None, tools=None):
            return super().execute_task(task, context, tools).upper()

    llm = world.llm(in_order(fail(400), say("approved")))
    try:
        raise KeyError("the application is handling something else")
    except KeyError:
        crew(task(Loud(role="Loud", goal="Help", backstory="Keen", llm=llm))).kickoff()

    run = root(traced)
    assert run.outline("agent") == ["agent Loud [error]", "agent Loud (retry)"]
    assert run.all("agent")[-1].get(names.OUTPUT) == "APPROVED"
