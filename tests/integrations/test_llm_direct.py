"""A run's bill includes the requests that its code sends with no LLM class."""

import asyncio

import openai
import pytest
from crewai.flow.flow import Flow, start

from tests.support.crews import DONE, LOOKUP, agent, crew, task
from tests.support.model_server import by_turn, fail, in_order, say
from tests.support.span_tree import root

ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Name a city in France"}]}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}


def plain(url):
    reply = openai.OpenAI(base_url=url, api_key="none").chat.completions.create(**ASK)
    return reply.choices[0].message.content


def streamed(url):
    chunks = openai.OpenAI(base_url=url, api_key="none").chat.completions.create(**ASK, **STREAM)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def streamed_async(url):
    async def ask():
        async with openai.AsyncOpenAI(base_url=url, api_key="none") as client:
            chunks = await client.chat.completions.create(**ASK, **STREAM)
            return "".join([c.choices[0].delta.content or "" async for c in chunks if c.choices])

    return asyncio.run(ask())


def through_litellm(url):
    litellm = pytest.importorskip("litellm")
    return litellm.completion(**ASK, base_url=url, api_key="none").choices[0].message.content


def assert_equals_the_bill(world, traced):
    ledger = world.server.ledger
    assert traced.sql("select input_tokens, output_tokens, usage_complete from runs") == [
        {
            "input_tokens": sum(served.prompt_tokens for served in ledger),
            "output_tokens": sum(served.completion_tokens for served in ledger),
            "usage_complete": True,
        }
    ]


@pytest.mark.parametrize("ask", [plain, streamed, streamed_async, through_litellm])
def test_a_flow_method_that_calls_an_sdk_is_billed(ask, world, traced):
    url = world.server.base_url(in_order(say("Lyon")))

    class Cities(Flow):
        @start()
        def pick(self):
            return ask(url)

    assert Cities().kickoff() == "Lyon"
    assert_equals_the_bill(world, traced)
    assert root(traced).one("llm").subject == "gpt-4o"


def test_a_tools_own_request_is_under_the_tool_and_a_refused_attempt_is_free(world, traced):
    url = world.server.base_url(in_order(fail(429), say("Lyon")))
    crew(
        task(agent(world.llm(by_turn(LOOKUP, DONE)), world.tool(body=lambda: plain(url))))
    ).kickoff()
    assert_equals_the_bill(world, traced)
    assert [node.status for node in root(traced).one("tool").children] == ["error", "ok"]


def test_a_request_outside_any_run_is_left_alone(world, traced):
    plain(world.server.base_url(in_order(say("Lyon"))))
    world.clerk().kickoff("Help")
    assert len(traced.sql("select 1 from spans where kind = 'llm'")) == 2
