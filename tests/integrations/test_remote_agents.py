"""Work handed to a remote A2A agent is a delegation, within one attempt of the local agent."""

import asyncio

import pytest

from crewtrace import CrewtraceError
from crewtrace.testing import mocked_tools
from tests.support.crews import crew, task
from tests.support.remote_agent import delegating, payer
from tests.support.tool_calls import arguments, column

KICKOFFS = {
    "crew": lambda clerk: crew(task(clerk)).kickoff(),
    "async crew": lambda clerk: asyncio.run(crew(task(clerk)).akickoff()),
    "agent": lambda clerk: clerk.kickoff("Pay"),
    "async agent": lambda clerk: asyncio.run(clerk.kickoff_async("Pay")),
}


@pytest.mark.parametrize("kick_off", KICKOFFS.values(), ids=KICKOFFS)
def test_a_message_is_a_delegation_and_the_answer_after_it_is_no_retry(world, traced, kick_off):
    with payer() as (endpoint, received):
        assert kick_off(delegating(world, endpoint)).raw == "it is settled"
    assert received == ["pay 500"]
    assert traced.sql("select tool, agent, delegation, outcome, result from tool_calls") == [
        {
            "tool": "delegate_to_remote_agent",
            "agent": "Clerk",
            "delegation": True,
            "outcome": "ok",
            "result": "paid 500",
        }
    ]
    assert arguments(traced) == [{"agent": endpoint, "message": "pay 500"}]
    assert traced.sql("select retry from stored_spans where kind = 'agent'") == [{"retry": False}]
    assert traced.sql("select llm_calls from runs") == [{"llm_calls": len(world.server.ledger)}]


def test_a_task_that_the_remote_agent_fails_is_an_error(world, traced):
    with payer("failed") as (endpoint, _):
        crew(task(delegating(world, endpoint))).kickoff()
    assert column(traced, "outcome") == ["error"]


def test_a_mock_answers_for_the_remote_agent(world, traced):
    mocks = {"delegate_to_remote_agent": {"returns": "paid nothing"}}
    with payer() as (endpoint, received), mocked_tools(mocks):
        crew(task(delegating(world, endpoint))).kickoff()
    assert received == [] and column(traced, "result") == ["paid nothing"]


def test_with_no_real_tools_the_remote_agent_is_sent_nothing(world, traced):
    refused = pytest.raises(CrewtraceError, match="has no mock")
    with payer() as (endpoint, received), refused, mocked_tools({}, real_tools=False):
        crew(task(delegating(world, endpoint))).kickoff()
    assert received == []
