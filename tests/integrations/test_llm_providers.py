"""Every provider's real client against a loopback server: the stored tokens are its bill."""

import asyncio
import json
from contextlib import suppress
from importlib.metadata import version

import pytest
from crewai import LLM
from pydantic import BaseModel

from crewtrace.testing import recording
from crewtrace.testing.cassettes.reuser import reusing
from tests.support.crews import World, agent, crew, task
from tests.support.model_calls import billed, tokens
from tests.support.provider_servers import THOUGHT, VERSION, Turn
from tests.support.tracing import tracing, without_faults

pytest_plugins = ["tests.support.model_calls", "tests.support.provider_servers"]

KEY = "opaque0key0for0the0test"
LOOKUP = {
    "type": "function",
    "function": {
        "name": "policy_lookup",
        "description": "Look something up.",
        "parameters": {"type": "object", "properties": {"query": {"type": "string"}}},
    },
}
# The model, the SDK that it needs, and the provider's name in the GenAI conventions.
ROUTES = {
    "openai": ("gpt-4o", "openai", "openai"),
    "responses": ("gpt-4o", "openai", "openai"),
    "compatible": ("deepseek/deepseek-chat", "openai", "deepseek"),
    "anthropic": ("anthropic/claude-sonnet-4-5", "anthropic", "anthropic"),
    "gemini": ("gemini/gemini-2.5-flash", "google.genai", "gcp.gemini"),
    "azure": ("azure/gpt-4o", "azure.ai.inference", "azure.ai.inference"),
    "bedrock": ("bedrock/amazon.nova-pro-v1:0", "boto3", "aws.bedrock"),
    "litellm": ("openai/gpt-4o", "litellm", "openai"),
    "litellm-anthropic": ("anthropic/claude-sonnet-4-5", "litellm", "anthropic"),
    "litellm-gemini": ("gemini/gemini-2.5-flash", "litellm", "gcp.gemini"),
}
every_route = pytest.mark.parametrize("route", ROUTES)
every_mode = pytest.mark.parametrize("mode", ["sync", "async", "sync stream", "async stream"])


class Decision(BaseModel):
    approved: bool


@pytest.fixture(scope="module")
def shared_session(tmp_path_factory):
    with tracing(tmp_path_factory.mktemp("providers") / "store") as session:
        yield session


@pytest.fixture
def traced(shared_session):
    with without_faults():  # for each test, so that the one at fault is named
        yield shared_session


@pytest.fixture
def connect(providers, monkeypatch):
    url = providers.url
    for name, value in {
        "OPENAI_BASE_URL": f"{url}/v1",  # instructor ignores the LLM's own address and key
        "OPENAI_API_KEY": KEY,
        "ANTHROPIC_API_KEY": KEY,  # CrewAI 1.10 ignores the one passed in
        "AWS_ENDPOINT_URL": url,
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)

    def build(route, mode="sync", key=KEY, **options):
        model, sdk, _ = ROUTES[route]
        pytest.importorskip(sdk)
        aws = {"aws_access_key_id": KEY, "aws_secret_access_key": key, "region_name": "us-east-1"}
        options |= {
            "responses": {"base_url": f"{url}/v1", "api": "responses"},
            "anthropic": {"base_url": url},
            "litellm-anthropic": {"base_url": url},
            "gemini": {"client_params": {"http_options": {"base_url": url}}},
            "azure": {"endpoint": url},
            "bedrock": aws,
        }.get(route, {"base_url": f"{url}/v1"})
        if sdk == "litellm":
            options["is_litellm"] = True
        return LLM(
            model=model,
            api_key=KEY if route == "bedrock" else key,
            stream="stream" in mode,
            **options,
        )

    return build


def ask(llm, mode, **options):
    messages = [{"role": "system", "content": "Be fair."}, {"role": "user", "content": "Refund?"}]
    if mode.startswith("async"):
        return asyncio.run(llm.acall(messages, **options))
    return llm.call(messages, **options)


def readable_bill(providers, route, mode):
    """CrewAI drops a Bedrock stream once it has a tool use to act on, before the bill arrives."""
    bills = billed(providers)
    return [(None, None), *bills[1:]] if route == "bedrock" and "stream" in mode else bills


@pytest.mark.parametrize("route", ["responses", "anthropic", "gemini", "bedrock", "litellm"])
def test_a_crews_totals_equal_the_bill(route, connect, providers, traced):
    providers.will(Turn(tool=True), Turn("Final Answer: approved"))
    clerk = agent(connect(route, "stream"), World(providers).tool())
    crew(task(clerk), name=route).kickoff()

    (run,) = traced.sql(f"SELECT * FROM runs WHERE name = '{route}'")
    assert (run["llm_calls"], run["usage_complete"]) == (len(providers.bills), True)
    assert run["input_tokens"] == sum(bill.input for bill in providers.bills)
    assert run["output_tokens"] == sum(bill.output for bill in providers.bills)


@pytest.mark.parametrize("route", ["responses", "anthropic", "gemini", "bedrock", "litellm"])
def test_a_reused_tool_call_goes_on_live_only_if_its_result_differs(
    route, connect, providers, tmp_path
):
    if route in ("responses", "bedrock") and version("crewai").startswith("1.10."):
        pytest.skip("an agent of CrewAI 1.10 cannot read this provider's tool calls")
    providers.will(Turn(tool=True), Turn("Final Answer: approved"))
    for block, result, bills in ((recording, "30", 2), (reusing, "30", 2), (reusing, "9", 3)):
        clerk = agent(connect(route), World(providers).tool(body=result.strip))
        with block(tmp_path / "case.yaml"):
            assert "approved" in crew(task(clerk)).kickoff().raw
        assert len(providers.bills) == bills


@every_route
@every_mode
def test_a_call_stores_the_providers_bill_and_answer(route, mode, connect, providers, recorded):
    assert "approved" in ask(connect(route, mode), mode)

    ((call,), (bill,)) = recorded(), providers.bills
    writes_cache = "anthropic" in route or route == "bedrock"
    assert tokens(call) == (bill.input, bill.output)
    assert call["gen_ai.usage.cache_read.input_tokens"] == bill.cached
    written = {
        call.get(f"gen_ai.usage.cache_{word}.input_tokens") for word in ("write", "creation")
    }
    assert written == {bill.written if writes_cache else None}
    assert call.get("gen_ai.usage.reasoning.output_tokens") == (
        None if writes_cache else bill.reasoning
    )
    assert call["gen_ai.provider.name"] == ROUTES[route][2]
    assert ROUTES[route][0].endswith(call["gen_ai.request.model"])
    assert call.get("gen_ai.response.model") == (None if route == "bedrock" else VERSION)
    assert call["gen_ai.response.id"] == bill.id
    assert call["status"] == "ok"
    assert json.loads(call["input_messages"]) == [
        {"role": "system", "parts": [{"type": "text", "content": "Be fair."}]},
        {"role": "user", "parts": [{"type": "text", "content": "Refund?"}]},
    ]
    parts = [{"type": "text", "content": "approved"}]
    if "gemini" in route or route == "responses":
        parts.insert(0, {"type": "reasoning", "content": THOUGHT})
    assert json.loads(call["output_messages"]) == [
        {"role": "assistant", "parts": parts, "finish_reason": "stop"}
    ]


@every_route
@pytest.mark.parametrize("mode", ["sync", "async stream"])
def test_tool_requests_and_their_follow_ups_are_billed(route, mode, connect, providers, recorded):
    providers.will(Turn(tool=True), Turn("approved"))
    functions = {"policy_lookup": lambda query: "30 days"}
    ask(connect(route, mode), mode, tools=[LOOKUP], available_functions=functions)

    calls = recorded()
    followed_up = len(providers.bills) > 1
    expected = readable_bill(providers, route, mode) if followed_up else billed(providers)
    assert [tokens(call) for call in calls] == expected
    asked = json.loads(calls[0]["output_messages"])[0]["parts"][-1]
    assert (asked["name"], asked["arguments"]) == ("policy_lookup", {"query": "refunds"})
    assert all("30 days" in follow_up["input_messages"] for follow_up in calls[1:])


@pytest.mark.parametrize(
    "route",
    [
        route
        for route in ROUTES
        if route not in ("compatible", "litellm-anthropic", "litellm-gemini")
    ],
)
@pytest.mark.parametrize(
    ("mode", "turn"),
    [
        ("sync", Turn(fields={"approved": True})),
        ("sync stream", Turn(fields={"approved": True})),
        ("async", Turn(fields={"approved": "perhaps"})),
        ("sync", Turn('{"appr', cut_by_length=True)),
    ],
    ids=["valid", "streamed", "off schema", "cut"],
)
def test_a_structured_answer_is_billed_even_when_unusable(
    route, mode, turn, connect, providers, recorded
):
    providers.will(turn)
    with suppress(Exception):  # some providers raise, and some hand back the text
        ask(connect(route, mode), mode, response_model=Decision)

    calls = recorded()
    assert [tokens(call) for call in calls] == readable_bill(providers, route, mode)
    assert not any(call.get("crewtrace.llm.refused") for call in calls)


@every_route
@pytest.mark.parametrize("mode", ["sync", "async stream"])
def test_an_error_status_is_a_refusal(route, mode, connect, providers, recorded):
    providers.will(Turn(status=400))
    with pytest.raises(Exception) as raised:
        ask(connect(route, mode), mode)

    (call,) = recorded()
    assert call["crewtrace.llm.refused"] is True
    assert call["error.type"] == type(raised.value).__name__
    assert tokens(call) == (None, None)


@every_route
@pytest.mark.parametrize("mode", ["sync stream", "async stream"])
def test_a_broken_stream_has_unknown_usage(route, mode, connect, providers, recorded):
    providers.will(Turn("approved", breaks_off=True))
    with suppress(Exception):  # some providers hand back what arrived
        ask(connect(route, mode), mode)

    calls = recorded()
    assert [tokens(call) for call in calls] == [(None, None)] * len(billed(providers))
    assert not any(call.get("crewtrace.llm.refused") for call in calls)


@pytest.mark.parametrize("route", ["openai", "anthropic", "litellm"])
def test_a_retry_after_an_error_status_is_one_call(route, connect, providers, recorded):
    providers.will(Turn(status=503), Turn("approved"))
    ask(connect(route, max_retries=1), "sync")

    (call,) = recorded()
    assert len(providers.requests) == 2
    assert ([tokens(call)], call["status"]) == (billed(providers), "ok")


@pytest.mark.parametrize("route", ["openai", "litellm"])
def test_an_attempt_that_timed_out_may_have_been_billed(route, connect, providers, recorded):
    providers.will(Turn(hangs=True), Turn("approved"))
    ask(connect(route, timeout=1, max_retries=1), "sync")

    lost, answered = recorded()
    assert (lost["error.type"], tokens(lost)) == ("ReadTimeout", (None, None))
    assert "crewtrace.llm.refused" not in lost
    assert tokens(answered) == billed(providers)[1]


def test_instructors_retries_are_calls_of_their_own(connect, providers, recorded):
    providers.will(Turn(fields={"approved": "perhaps"}), Turn(fields={"approved": True}))
    ask(connect("litellm"), "sync", response_model=Decision)

    assert len(providers.bills) == 2
    assert [tokens(call) for call in recorded()] == billed(providers)


@pytest.mark.parametrize("route", ["openai", "litellm"])
def test_the_converter_is_billed_though_it_bypasses_call(route, connect, providers, recorded):
    from crewai.utilities.converter import Converter

    providers.will(Turn(fields={"approved": True}))
    Converter(llm=connect(route), text="Yes", model=Decision, instructions="Convert").to_json()

    assert [tokens(call) for call in recorded()] == billed(providers)


def test_litellm_supplies_the_counts_of_other_wire_formats(providers, recorded):
    pytest.importorskip("litellm")
    LLM(model="ollama_chat/llama3", base_url=providers.url, is_litellm=True).call("Refund?")

    assert [tokens(call) for call in recorded()] == billed(providers)


@pytest.mark.parametrize("route", ["openai", "bedrock"])
def test_a_key_that_appears_in_an_answer_is_redacted(route, connect, providers, recorded):
    key = f"only0the0{route}0llm0knows"
    providers.will(Turn(f"I was given {key}"))
    ask(connect(route, key=key), "sync")

    (call,) = recorded()
    assert "I was given" in call["output_messages"]
    assert key not in str(call)
