"""A run's cost is its whole bill, hosted tools and embeddings included, or else it says not."""

import asyncio
import json

import httpx
import openai
import pytest
from crewai import LLM
from crewai.llms.base_llm import BaseLLM

from crewtrace.tracing import spans
from tests.support import hosted_replies as replies
from tests.support.crews import agent
from tests.support.json_server import answering
from tests.support.model_calls import billed

pytest_plugins = ["tests.support.provider_servers"]

# List prices of 1,000 tokens in and 100 out.
GPT_4O, SONNET, FLASH = 0.0035, 0.0045, 0.00055


@pytest.fixture
def ask(traced, monkeypatch):
    """Kicks off an agent whose model gives this reply, and returns the run's row."""
    monkeypatch.setenv("ANTHROPIC_API_KEY", "invented")

    def ask(model, reply, **options):
        with answering(lambda *_: reply) as url:
            where = {"base_url": url}
            if model.startswith("gemini"):
                where = {"client_params": {"http_options": {"base_url": url}}}
            agent(LLM(model=model, api_key="invented", **where, **options)).kickoff("When?")
        return traced.sql("select * from runs order by start_time")[-1]

    return ask


def hosted(traced):
    rows = traced.sql("select * from tool_calls where hosted order by start_time")
    return [(row["tool"], row["alias"], row["server"], row["outcome"]) for row in rows]


def test_openais_hosted_tools_are_tool_calls_with_their_prices(ask, traced):
    reply = replies.responses(
        {"type": "web_search_call", "action": replies.SEARCHED},
        {"type": "web_search_call", "action": {"type": "open_page", "url": "u"}},
        {"type": "file_search_call", "queries": ["tides"], "results": None},
        {
            "type": "mcp_call",
            "name": "wipe",
            "server_label": "db",
            "arguments": "{}",
            "error": "no",
        },
        {"type": "mcp_list_tools", "server_label": "db", "tools": []},
    )
    run = ask("openai/gpt-4o", reply, api="responses")
    assert hosted(traced) == [
        *[("web_search", None, None, "ok")] * 2,
        ("file_search", None, None, "ok"),
        ("wipe", None, "db", "error"),
    ]
    [first, *_] = traced.sql("select arguments, agent, step from tool_calls order by start_time")
    assert first == {"arguments": json.dumps(replies.SEARCHED), "agent": "Clerk", "step": 1}
    assert (run["tool_calls"], run["tools_complete"], run["cost_complete"]) == (4, True, True)
    assert run["cost_usd"] == pytest.approx(GPT_4O + 0.01 + 0.0025)


def test_a_hosted_tool_with_no_price_leaves_the_cost_incomplete_until_it_has_one(
    ask, traced, tmp_path, monkeypatch
):
    reply = replies.responses({"type": "code_interpreter_call", "code": "1", "container_id": "c"})
    run = ask("openai/gpt-4o", reply, api="responses")
    assert hosted(traced) == [("code_interpreter", "code_execution", None, "ok")]
    assert (run["cost_usd"], run["cost_complete"]) == (pytest.approx(GPT_4O), False)

    (tmp_path / "prices.yaml").write_text("tools: {code_execution: 0.03}")
    monkeypatch.setenv("CREWTRACE_PRICES", str(tmp_path / "prices.yaml"))
    run = ask("openai/gpt-4o", reply, api="responses")
    assert (run["cost_usd"], run["cost_complete"]) == (pytest.approx(GPT_4O + 0.03), True)


@pytest.mark.parametrize("stream", [False, True])
def test_anthropics_server_tools(traced, stream):
    anthropic = pytest.importorskip("anthropic")
    remote = {"type": "mcp_tool_use", "id": "s2", "name": "wipe", "server_name": "db"}
    reply = replies.anthropic(
        *replies.ANTHROPIC_SEARCH,
        {**remote, "input": {"query": "tides"}},
        server_tool_use={"web_search_requests": 2},
    )
    sent = replies.anthropic_stream(reply) if stream else reply
    with answering(lambda *_: sent) as url, spans.start("flow", "direct").entered():
        client = anthropic.Anthropic(base_url=url, api_key="invented")
        list(client.beta.messages.create(model="m", max_tokens=9, messages=[], stream=stream))
    [run] = traced.sql("select * from runs")
    assert [call[::2] for call in hosted(traced)] == [
        ("web_search", None),
        ("wipe", "db"),
        ("web_search", None),
    ]
    [first, *_] = traced.sql("select arguments, result from tool_calls order by start_time")
    assert json.loads(first["arguments"]) == {"query": "tides"}
    assert json.loads(first["result"]) == [{"type": "web_search_result", "url": "u", "title": "t"}]
    assert (run["cost_usd"], run["cost_complete"]) == (pytest.approx(SONNET + 0.02), True)


def test_geminis_search_and_code(ask, traced):
    reply = replies.gemini(
        {"executableCode": {"language": "PYTHON", "code": "1/0"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "ZeroDivisionError"}},
        groundingMetadata={"webSearchQueries": ["tides", "moon"]},
    )
    run = ask("gemini/gemini-2.5-flash", reply)
    assert hosted(traced) == [
        ("code_execution", None, None, "error"),
        ("google_search", "web_search", None, "ok"),
    ]
    assert (run["cost_usd"], run["cost_complete"]) == (pytest.approx(FLASH + 0.035), True)


def test_a_citation_in_a_chat_completion_shows_a_search(ask, traced):
    note = {"type": "url_citation", "url_citation": {"url": "u", "title": "t"}}
    ask("openai/gpt-4o", replies.chat(message={"annotations": [note]}))
    assert hosted(traced) == [("web_search", None, None, "ok")]


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0.25, "server_tool_use": {"web_search_requests": 2}}, 0.25),
        ({"cost": 0}, 0),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.21),
        ({"cost": {"total_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 5 * 10**8}, 0.05),
        ({"cost": "a lot"}, GPT_4O),
    ],
)
def test_a_cost_that_the_reply_states_wins_over_the_list(ask, usage, cost):
    run = ask("openai/gpt-4o", replies.chat(usage))
    assert (run["cost_usd"], run["cost_complete"]) == (pytest.approx(cost), True)


def test_cache_writes_that_last_an_hour_cost_twice_the_input(ask):
    hour = {"ephemeral_1h_input_tokens": 3000, "ephemeral_5m_input_tokens": 1000}
    reply = replies.anthropic(cache_creation_input_tokens=4000, cache_creation=hour)
    run = ask("anthropic/claude-sonnet-4-5", reply, max_tokens=99)
    assert run["cost_usd"] == pytest.approx(SONNET + 3000 * 6e-6 + 1000 * 3.75e-6)


@pytest.mark.parametrize(
    "reply",
    [
        replies.chat(service_tier="priority"),
        replies.chat({"prompt_tokens_details": {"audio_tokens": 9}}),
    ],
    ids=["priority", "audio"],
)
def test_a_rate_that_the_list_lacks_leaves_the_cost_unknown(ask, reply):
    run = ask("openai/gpt-4o", reply)
    assert (run["cost_usd"], run["cost_complete"], run["usage_complete"]) == (None, False, True)


VECTOR = [0.5, 0.25]
EMBEDDERS = {
    "openai": ("/v1/embeddings", "text-embedding-3-small", {"usage": {"prompt_tokens": 50}}, 1e-6),
    "voyage": ("/v1/embeddings", "voyage-3", {"usage": {"total_tokens": 50}}, 3e-6),
    "ollama": ("/api/embed", "nomic-embed-text", {"prompt_eval_count": 50}, None),
    "cohere": ("/v2/embed", "in-house", {"meta": {"billed_units": {"input_tokens": 50}}}, None),
    "vertex": (
        "/v1/publishers/google/models/gemini-embedding-001:predict",
        None,
        {"predictions": [{"embeddings": {"statistics": {"token_count": 25}}}] * 2},
        7.5e-6,
    ),
}


@pytest.mark.parametrize(("path", "model", "reply", "cost"), EMBEDDERS.values(), ids=EMBEDDERS)
def test_embeddings_are_in_the_cost_and_in_no_token_total(traced, path, model, reply, cost):
    with answering(lambda *_: reply) as url, spans.start("flow", "index").entered():
        httpx.post(url + path, json={"model": model, "input": ["refunds"]})
    [call] = traced.sql("select tokens, cost_usd from embedding_calls")
    assert call == {"tokens": 50, "cost_usd": cost and pytest.approx(cost)}
    [run] = traced.sql("select * from runs")
    assert (run["llm_calls"], run["input_tokens"], run["usage_complete"]) == (0, None, True)
    assert (run["cost_usd"], run["cost_complete"]) == (call["cost_usd"], cost is not None)


def test_embeddings_with_no_token_count_leave_the_cost_incomplete(traced):
    with answering(lambda *_: {"embeddings": []}) as url, spans.start("flow", "index").entered():
        httpx.post(f"{url}/v1beta/models/gemini-embedding-001:batchEmbedContents", json={})
    assert traced.sql("select cost_complete from runs") == [{"cost_complete": False}]


DRAWN = {"data": [{"url": "u"}], "usage": {"input_tokens": 100, "output_tokens": 4000}}
EDITED = {**DRAWN, "usage": {**DRAWN["usage"], "input_tokens_details": {"image_tokens": 60}}}
HEARD = {"input_tokens": 100, "output_tokens": 10, "input_token_details": {"audio_tokens": 100}}
COMPLETED = {
    "choices": [{"text": "a", "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 5000, "completion_tokens": 500},
}
OTHER_ENDPOINTS = {
    "image": (lambda c: c.images.generate(model="gpt-image-1", prompt="cat"), DRAWN, 0.1605),
    "edit": (
        lambda c: c.images.edit(model="gpt-image-1.5", prompt="cat", image=b"png"),
        EDITED,
        (40 * 5 + 60 * 8 + 4000 * 32) / 1e6,
    ),
    "legacy": (
        lambda c: c.completions.create(model="gpt-3.5-turbo-instruct", prompt="cat"),
        COMPLETED,
        0.0085,
    ),
    "transcript": (
        lambda c: c.audio.transcriptions.create(model="gpt-4o-transcribe", file=b"wav"),
        {"text": "Hi", "usage": HEARD},
        0.0007,
    ),
    "dall-e": (lambda c: c.images.generate(model="dall-e-3", prompt="cat"), {"data": []}, None),
    "speech": (lambda c: c.audio.speech.create(model="tts-1", voice="ash", input="Hi"), {}, None),
    "video": (lambda c: c.videos.create(model="sora-2", prompt="cat"), {}, None),
    "rerank": (
        lambda c: httpx.post(f"{c.base_url}/v2/rerank", json={"model": "rerank-v3.5"}),
        {"meta": {"billed_units": {"search_units": 1}}},
        None,
    ),
    "ollama": (
        lambda c: httpx.post(f"{c.base_url}/api/generate", json={"model": "in-house"}),
        {"prompt_eval_count": 5, "eval_count": 1},
        None,
    ),
}


@pytest.mark.parametrize(("send", "reply", "cost"), OTHER_ENDPOINTS.values(), ids=OTHER_ENDPOINTS)
def test_any_other_billed_endpoint_is_priced_or_leaves_the_cost_incomplete(
    traced, send, reply, cost
):
    with answering(lambda *_: reply) as url, spans.start("flow", "direct").entered():
        send(openai.OpenAI(base_url=url, api_key="invented"))
    assert traced.sql("select status, llm_calls, cost_usd, cost_complete from runs") == [
        {
            "status": "ok",
            "llm_calls": 1,
            "cost_usd": cost and pytest.approx(cost),
            "cost_complete": cost is not None,
        }
    ]


def test_another_services_endpoint_of_the_same_name_is_no_model_call(traced):
    with answering(lambda *_: {}) as url, spans.start("flow", "direct").entered():
        for path in ("/v1/completions", "/api/chat", "/v1/batches"):
            httpx.post(url + path, json={"order": 7})
    assert traced.sql("select llm_calls from runs") == [{"llm_calls": 0}]


def test_an_image_that_an_llm_class_draws_is_billed_beside_its_answer(traced):
    class Artist(BaseLLM):
        def call(self, messages):
            httpx.post(f"{url}/images/generations", json={"model": "gpt-image-1"})
            httpx.post(f"{url}/api/chat", json={"model": "gpt-4o"})
            self._track_token_usage_internal({"prompt_tokens": 1000, "completion_tokens": 100})
            return "A cat"

    with answering(lambda *_: DRAWN) as url, spans.start("flow", "direct").entered():
        Artist(model="gpt-4o").call("Draw")
    [run] = traced.sql("select llm_calls, cost_usd from runs")
    assert run == {"llm_calls": 2, "cost_usd": pytest.approx(GPT_4O + 0.1605)}


def test_an_image_in_geminis_answer_has_the_rate_of_images(ask):
    reply = replies.gemini() | {"modelVersion": "gemini-2.5-flash-image"}
    reply["usageMetadata"]["candidatesTokensDetails"] = [{"modality": "IMAGE", "tokenCount": 100}]
    assert ask("gemini/gemini-2.5-flash", reply)["cost_usd"] == pytest.approx(0.0003 + 0.003)


def test_bedrocks_reranker_leaves_the_cost_incomplete(traced):
    query = {"type": "TEXT", "textQuery": {"text": "q"}}
    source = {"type": "INLINE", "inlineDocumentSource": {"type": "TEXT"}}
    model = {"modelConfiguration": {"modelArn": "arn"}}
    chosen = {"type": "BEDROCK_RERANKING_MODEL", "bedrockRerankingConfiguration": model}
    with answering(lambda *_: {"results": []}) as url, spans.start("flow", "direct").entered():
        client = bedrock_client(url, "bedrock-agent-runtime")
        client.rerank(queries=[query], sources=[source], rerankingConfiguration=chosen)
    assert traced.sql("select cost_complete from runs") == [{"cost_complete": False}]


def bedrock_client(url, service="bedrock-runtime"):
    boto3 = pytest.importorskip("boto3")
    keys = {"aws_access_key_id": "invented", "aws_secret_access_key": "invented"}
    return boto3.client(service, endpoint_url=url, region_name="us-east-1", **keys)


NOVA = {
    "modelId": "amazon.nova-pro-v1:0",
    "messages": [{"role": "user", "content": [{"text": "Hi"}]}],
}


def gemini_async(url, is_streamed):
    genai = pytest.importorskip("google.genai")

    async def ask():
        async with genai.Client(api_key="invented", http_options={"base_url": url}).aio as client:
            asked = {"model": "gemini-2.5-flash", "contents": "Hi"}
            if not is_streamed:
                return await client.models.generate_content(**asked)
            return [each async for each in await client.models.generate_content_stream(**asked)]

    return asyncio.run(ask())


def azure_async(url, is_streamed):
    inference = pytest.importorskip("azure.ai.inference.aio")
    from azure.core.credentials import AzureKeyCredential

    async def ask():
        key = AzureKeyCredential("invented")
        async with inference.ChatCompletionsClient(url, key, model="gpt-4o") as client:
            said = await client.complete(
                messages=[{"role": "user", "content": "Hi"}], stream=is_streamed
            )
            return [each async for each in said] if is_streamed else said

    return asyncio.run(ask())


DIRECT = {
    "bedrock": lambda url: bedrock_client(url).converse(**NOVA),
    "bedrock stream": lambda url: list(bedrock_client(url).converse_stream(**NOVA)["stream"]),
    "gemini": lambda url: gemini_async(url, False),
    "gemini stream": lambda url: gemini_async(url, True),
    "azure": lambda url: azure_async(url, False),
    "azure stream": lambda url: azure_async(url, True),
}


@pytest.mark.parametrize("send", DIRECT.values(), ids=DIRECT)
def test_a_client_that_the_users_code_calls_is_billed(providers, traced, send):
    with spans.start("flow", "direct").entered():
        send(providers.url)
    [run] = traced.sql("select * from runs")
    assert [(run["input_tokens"], run["output_tokens"])] == billed(providers)
    assert (run["status"], run["llm_calls"], run["cost_complete"]) == ("ok", 1, True)
    assert "Hi" in traced.sql("select input_messages from llm_calls")[0]["input_messages"]


def test_bedrocks_invoke_model_is_billed_from_its_headers_and_its_body_is_left_unread(traced):
    counts = {"x-amzn-bedrock-input-token-count": 50, "x-amzn-bedrock-output-token-count": 7}
    with answering(lambda *_: ({"ok": 1}, counts)) as url, spans.start("flow", "direct").entered():
        for model in ("amazon.nova-pro-v1:0", "amazon.titan-embed-text-v2:0"):
            reply = bedrock_client(url).invoke_model(modelId=model, body="{}")
            assert json.load(reply["body"]) == {"ok": 1}
    [run] = traced.sql("select input_tokens, output_tokens, cost_complete from runs")
    assert run == {"input_tokens": 50, "output_tokens": 7, "cost_complete": True}
    assert traced.sql("select tokens from embedding_calls") == [{"tokens": 50}]
