"""The definition is what was declared: the same for every input and every kickoff."""

import json

import pytest
from crewai import Agent, Crew, Process, Task

from tests.support.crews import DONE, agent, crew, task
from tests.support.model_server import by_turn, in_order, say, say_json
from tests.support.span_tree import root

PLAN = say_json(list_of_plans_per_task=[{"task_number": 1, "task": "decide", "plan": "Look"}])


def definitions(traced):
    runs = traced.sql("select definition from runs order by start_time")
    return [json.loads(run["definition"])[0] for run in runs]


def test_the_definition_holds_templates_tools_and_model_settings(world, traced):
    clerk = Agent(
        role="{line} clerk\n",
        goal="Decide on {policy}",
        backstory="Careful",
        llm=world.llm(by_turn(DONE), temperature=0.2),
        tools=[world.tool("Policy Lookup")],
    )
    decide = Task(
        name="decide", description="Rate {policy}", expected_output="A {line}", agent=clerk
    )
    Crew(name="rating", agents=[clerk], tasks=[decide]).kickoff({"line": "Auto", "policy": "P-1"})

    (declared,) = definitions(traced)
    assert (declared["kind"], declared["name"]) == ("crew", "rating")
    assert declared["settings"]["process"] == "sequential"
    assert (
        declared["tasks"]["decide"].items()
        >= {
            "description": "Rate {policy}",
            "expected_output": "A {line}",
            "agent": "{line} clerk",
        }.items()
    )
    assert (
        declared["agents"]["{line} clerk"].items()
        >= {
            "goal": "Decide on {policy}",
            "tools": ["policy_lookup"],
            "llm": {"model": "gpt-4o-mini", "provider": "openai", "temperature": 0.2},
        }.items()
    )
    assert declared["tools"] == {
        "policy_lookup": {"description": "Look something up.", "arguments": ["query"]}
    }


@pytest.mark.parametrize(
    "given", [[None] * 3, [{"n": 1}, {"n": 2}, {"n": 3}]], ids=["bare", "inputs"]
)
@pytest.mark.parametrize("kind", ["plain", "planning", "manager model", "manager agent"])
def test_the_definition_is_the_same_on_every_kickoff(kind, given, world, traced, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")  # a newer CrewAI's copy drops the planner's key
    llm = world.llm(by_turn(DONE))
    options = {
        "plain": {},
        "planning": {"planning": True, "planning_llm": world.llm(in_order(PLAN))},
        "manager model": {"process": Process.hierarchical, "manager_llm": llm},
        "manager agent": {
            "process": Process.hierarchical,
            "manager_agent": agent(llm, role="Boss"),
        },
    }[kind]
    clerk = agent(llm, role="Clerk {n}", inject_date=True)
    support = crew(task(clerk, "order {n}"), **options)
    if kind == "manager model":  # CrewAI 1.10 refuses to reuse the manager that it made
        given = given[: 1 if not hasattr(Crew, "fork") else None]

    support.kickoff_for_each([{"n": 0}])
    for inputs in given:
        support.kickoff(inputs)

    first, *later = definitions(traced)
    assert later == [first] * len(given)


def test_an_edit_between_kickoffs_shows(world, traced):
    support = crew(task(agent(world.llm(by_turn(DONE)))))
    support.kickoff()
    support.agents[0].llm.temperature = 0.9
    support.kickoff()

    models = [declared["agents"]["Clerk"]["llm"] for declared in definitions(traced)]
    assert [model.get("temperature") for model in models] == [None, 0.9]


def test_delegation_tools_count_as_declared(world, traced):
    crew(task(agent(world.llm(by_turn(DONE)), allow_delegation=True))).kickoff()

    assert "delegate_work_to_coworker" in definitions(traced)[0]["tools"]


def test_a_models_key_is_redacted_wherever_it_turns_up(world, traced):
    key = "Zq81-plain-looking-0042"
    crew(task(agent(world.llm(by_turn(say(f"It is {key}")), api_key=key)))).kickoff({"note": key})

    stored = json.dumps([span.attributes for span in root(traced).walk()])
    assert "It is " in stored
    assert key not in stored
