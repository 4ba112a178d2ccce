"""Tracing leaves the program's mocks alone, and owns up to its own faults and no others."""

import asyncio
import logging
from unittest import mock

import httpx
import pytest
from crewai import LLM, Agent, Crew
from crewai.llms.base_llm import BaseLLM
from crewai.llms.providers.openai.completion import OpenAICompletion

from crewtrace.integrations.crewai import call_spans, crews
from crewtrace.tracing import faults
from tests.support.crews import DONE, agent, crew, task
from tests.support.model_server import by_turn, say
from tests.support.tracing import tracing

MOCKS = {
    "a Mock": lambda: {"return_value": "mocked"},
    "autospec": lambda: {"return_value": "mocked", "autospec": True},
    "a function": lambda: {"new": lambda *args, **kwargs: "mocked"},
}
every_mock = pytest.mark.parametrize("options", MOCKS.values(), ids=MOCKS)


@every_mock
def test_a_class_defined_under_a_mock_does_not_keep_it(world, traced, options):
    with mock.patch.object(OpenAICompletion, "call", **options()):

        class Later(OpenAICompletion):
            pass

        url = world.server.base_url(by_turn(say("real")))
        llm = Later(model="gpt-4o-mini", base_url=url, api_key="none")
        assert llm.call("Hello") == "mocked"
    assert llm.call("Hello") == "real"
    assert len(traced.sql("select 1 from llm_calls where input_tokens > 0")) == 1


@every_mock
def test_tracing_that_starts_under_a_mock_resumes_when_it_ends(world, tmp_path, options):
    llm = world.llm(by_turn(DONE))
    patch = mock.patch.object(httpx.Client, "send", **options())
    stand_in = patch.start()
    with tracing(tmp_path / "store") as traced:
        try:
            assert httpx.Client().send("a request") == "mocked"
            assert httpx.Client.send is stand_in or "new" in options()
        finally:
            patch.stop()
        crew(task(agent(llm))).kickoff()
        [served] = world.server.ledger
        assert traced.sql("select input_tokens from runs") == [
            {"input_tokens": served.prompt_tokens}
        ]
    assert not hasattr(httpx.Client.send, "__wrapped__")


def test_a_mock_of_an_agents_method_ends_for_its_subclasses_too(world, traced):
    class Special(Agent):
        pass

    clerk = Special(role="Clerk", goal="g", backstory="b", llm=world.llm(by_turn(DONE)))
    with mock.patch.object(Agent, "execute_task", autospec=True, return_value="mocked"):
        assert crew(task(clerk)).kickoff().raw == "mocked"
    assert "approved" in crew(task(clerk)).kickoff().raw


def test_a_mock_of_an_async_method_is_awaitable(traced):
    with mock.patch.object(Crew, "akickoff", return_value="mocked") as stand_in:
        assert asyncio.run(Crew.akickoff()) == "mocked"
    stand_in.assert_awaited_once()


def test_a_method_that_a_mixin_supplies_is_traced(traced):
    class Answers:
        def call(self, messages, *args, **kwargs):
            return "mixed in"

    class Mixed(Answers, BaseLLM):
        pass

    assert Mixed(model="in-house").call("Hello") == "mixed in"
    assert len(traced.sql("select 1 from llm_calls")) == 1


@pytest.mark.faulty
def test_each_distinct_fault_is_logged_once_with_its_traceback(world, traced, monkeypatch, caplog):
    secret = "sk-proj-" + "Ab1" * 12

    def unreadable(_result):
        raise KeyError(secret)

    monkeypatch.setattr(call_spans, "output_of", unreadable)
    monkeypatch.setattr("crewtrace.integrations.llm_clients.messages.sent", lambda _: 1 / 0)
    for _ in range(2):
        crew(task(agent(world.llm(by_turn(DONE))))).kickoff()

    logged = [
        logging.Formatter().format(each) for each in caplog.records if each.name == "crewtrace"
    ]
    assert len(logged) == 2 and all("Traceback" in each for each in logged)
    assert "in unreadable" in logged[1] and secret not in logged[1]


@pytest.mark.faulty
def test_a_kickoff_that_could_not_be_traced_marks_the_runs_inside_it(world, traced, monkeypatch):
    monkeypatch.setattr(crews, "_start", lambda *_: 1 / 0)
    assert "approved" in crew(task(agent(world.llm(by_turn(DONE))))).kickoff().raw
    assert ["crew" in run["unseen"] for run in traced.sql("select unseen from runs")] == [True]
    assert faults.counts["fault"] == 1


@pytest.mark.parametrize(
    "mistake",
    [
        lambda clerk: clerk.execute_task(),
        lambda clerk: clerk.execute_task("not a task"),
        lambda clerk: clerk.kickoff(),
        lambda clerk: crew(task(clerk)).kickoff(topic="x"),
        lambda clerk: crew(task(clerk)).replay(),
        lambda clerk: clerk.llm.call(),
        lambda clerk: clerk.llm.call([7]),
        lambda clerk: clerk.llm._handle_tool_execution("lookup"),
        lambda clerk: clerk.tools[0].run(wrong=1),
    ],
)
def test_a_callers_mistake_is_not_called_ours(world, traced, caplog, mistake):
    with pytest.raises((TypeError, AttributeError, ValueError)):
        mistake(world.clerk())
    assert not [each for each in caplog.records if each.name == "crewtrace"]


@pytest.mark.parametrize(
    ("module", "name", "model", "provider"),
    [
        ("anthropic", "AnthropicCompletion", "claude-sonnet-4-5", "anthropic"),
        ("gemini", "GeminiCompletion", "gemini-2.5-flash", "gcp.gemini"),
        ("openai", "OpenAICompletion", "gpt-4o", "openai"),
    ],
)
def test_a_providers_class_built_directly_has_its_provider(
    module, name, model, provider, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "invented")  # CrewAI 1.10 ignores the one passed in
    from crewtrace.integrations.llm_clients.models import provider_of

    cls = getattr(pytest.importorskip(f"crewai.llms.providers.{module}.completion"), name)
    assert provider_of(cls(model=model, api_key="invented")) == provider
    assert provider_of(LLM(model=f"{module}/{model}", api_key="invented")) == provider
