import asyncio

import pytest
from crewai import Task
from crewai.flow.flow import Flow, start
from crewai.tasks.conditional_task import ConditionalTask
from pydantic import BaseModel

import crewtrace
from crewtrace.testing import mocked_tools, only_tasks, run_tool
from tests.support.cli import crewtrace as command
from tests.support.crews import DONE, TEXT_ONLY_MODEL, agent, crew, task
from tests.support.model_server import call, in_order, say


class Facts(BaseModel):
    rate: float


def digest(world, prompts, **research):
    def script(request):
        prompts.append(str(request["messages"]))
        return say("researched")

    def member(role):
        return agent(world.llm(script), role=role)

    def never(_output):
        raise AssertionError("a task that is left out ran its callback or condition")

    gather = Task(
        name="gather",
        description="Gather {date}",
        expected_output="Facts",
        agent=member("{desk} Reporter"),
        output_pydantic=Facts,
        callback=never,
    )
    second = Task(
        name="research",
        description="Research {topic}",
        expected_output="Text",
        agent=member("Analyst"),
        **research,
    )
    return crew(gather, second, task(member("Writer"), "write", ConditionalTask, condition=never))


@pytest.mark.parametrize("way", ["sync", "async", "flow"])
def test_one_task_runs_alone_on_a_given_output(world, traced, way):
    prompts, inputs = [], {"topic": "rates"}
    made = digest(world, prompts)

    class Outer(Flow):
        @start()
        def go(self):
            return made.kickoff(inputs)

    ways = {
        "sync": lambda: made.kickoff(inputs),
        "async": lambda: asyncio.run(made.akickoff(inputs)),
        "flow": lambda: Outer().kickoff(),
    }
    with only_tasks("Research", given={"gather": 'Here: {"rate": 4.5}', "write": "unused"}):
        result = ways[way]()
    assert result.raw == "researched" and result.tasks_output[0].pydantic == Facts(rate=4.5)
    [prompt] = prompts
    assert "Research rates" in prompt and '{"rate": 4.5}' in prompt
    tasks = traced.sql("select subject, status from spans where kind = 'task' order by start_time")
    assert [tuple(row.values()) for row in tasks] == [
        ("gather", "skipped"),
        ("research", "ok"),
        ("write", "skipped"),
    ]


@pytest.mark.parametrize(
    ("chosen", "given", "words"),
    [
        ("reserch", {}, "Did you mean 'research'"),
        ("research", {"collect": "x"}, "The tasks: gather, research, write"),
        ("research", {}, "reads the output of gather"),
        ("research", {"gather": "prose"}, "not a valid Facts: it is not JSON"),
        ("research", {"gather": '{"rate": "high"}'}, "not a valid Facts"),
    ],
)
def test_a_mistake_is_refused_before_any_model_call(world, chosen, given, words):
    with pytest.raises(crewtrace.CrewtraceError, match=words), only_tasks(chosen, given=given):
        digest(world, []).kickoff({"topic": "rates"})
    assert world.server.ledger == []


def test_the_chosen_task_still_needs_its_own_inputs(world):
    with pytest.raises(ValueError, match="topic"), only_tasks("research"):
        digest(world, [], context=[]).kickoff({"other": 1})


@pytest.mark.parametrize("model", ["gpt-4o-mini", TEXT_ONLY_MODEL])
def test_a_mock_answers_by_arguments_and_is_marked(world, traced, model):
    asks = in_order(call("policy_lookup", query="7"), call("policy_lookup", query="other"), DONE)
    answers = [{"args": {"query": 7}, "returns": {"days": 30}}, {"raises": "backend down"}]
    with mocked_tools({"Policy Lookup": answers}):
        crew(task(agent(world.llm(asks, model), world.tool()))).kickoff()
    first, second = traced.sql("select * from tool_calls order by start_time")
    assert (first["outcome"], first["mocked"], first["executions"]) == ("ok", True, 0)
    assert "30" in first["result"] and "backend down" in second["error"]
    assert world.executed == []
    assert "mocked" in command("show", "last", "--store", traced.store).stdout


@pytest.mark.parametrize(
    ("mocks", "words"),
    [
        ({"policy_lokup": {"returns": 1}}, "Did you mean 'policy_lookup'"),
        (
            {"policy_lookup": {"args": {"query": "x"}, "returns": 1}},
            "no mock of policy_lookup fits",
        ),
        (
            {"policy_lookup": {"returns": 1}, "weather": {"returns": 1}},
            "'weather', but no such tool",
        ),
        ({"policy_lookup": "30 days"}, "needs `returns` or `raises`"),
    ],
)
def test_a_bad_mock_fails_and_the_real_tool_never_runs(world, mocks, words):
    with pytest.raises(crewtrace.CrewtraceError, match=words), mocked_tools(mocks):
        crew(task(world.clerk())).kickoff()
    assert world.executed == []


def test_with_no_real_tools_a_coworker_still_works_from_mocks(world, traced):
    ask = call("delegate_work_to_coworker", task="Check", context="Refund", coworker="Clerk")
    team = crew(
        task(world.clerk()), process="hierarchical", manager_llm=world.llm(in_order(ask, DONE))
    )
    with mocked_tools({"policy_lookup": {"returns": "never"}}, real_tools=False):
        team.kickoff()
    assert traced.sql("select result from tool_calls where mocked") == [{"result": "never"}]
    assert world.executed == []


def test_a_tool_alone_is_a_run_that_rules_can_check(world, traced, judge):
    assert run_tool(world.tool(), query="refunds") == "30 days"
    rules = judge.rules("calls: {tool: policy_lookup, args: {query: refunds}}\noutput: 30 days")
    assert crewtrace.check(rules, store=traced.store).passed


def test_a_task_cannot_both_run_and_be_given():
    with (
        pytest.raises(crewtrace.CrewtraceError, match="given too"),
        only_tasks("research", given={"Research": "x"}),
    ):
        pass
