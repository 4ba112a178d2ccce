"""Replay of crews with knowledge, memory, MCP servers, remote agents, hosted tools and streams."""

import asyncio
import json
import shutil
import sys

import httpx
import pytest
import requests
from crewai import LLM
from crewai.mcp import MCPServerStdio
from crewai.mcp.tool_resolver import MCPToolResolver

import crewtrace
from crewtrace.testing import ScriptedLLM, recording, replaying
from crewtrace.tracing import spans
from tests.support import hosted_replies, mcp_server
from tests.support.crews import DONE, LOOKUP, agent, crew, task
from tests.support.json_server import answering
from tests.support.model_server import by_turn, say
from tests.support.remote_agent import delegating, payer
from tests.support.retrieval import FACT, embedder, informed_crew
from tests.support.tool_calls import outcomes

BILL = "input_tokens, output_tokens, cost_usd, cost_complete, llm_calls, tool_calls, tools_complete"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "recording.yaml"


def assert_same_bill(traced):
    live, replayed = traced.sql(f"select {BILL} from runs order by start_time")
    assert replayed == live
    return live


def test_knowledge_and_memory_replay_with_no_server_and_leave_the_memory_alone(
    world, traced, file, tmp_path
):
    with embedder() as (settings, bills), recording(file):
        informed, memory = informed_crew(world, settings, tmp_path)
        informed.kickoff()
    asked, remembered = len(world.server.ledger), len(memory.list_records())
    assert FACT in file.read_text() and remembered == 1

    with replaying(file):
        informed, memory = informed_crew(world, settings, tmp_path)
        assert "approved" in informed.kickoff().raw
    assert (len(world.server.ledger), len(memory.list_records())) == (asked, remembered)
    assert assert_same_bill(traced)["cost_complete"]
    billed = traced.sql("select replayed, tokens from embedding_calls order by start_time")
    assert [each["tokens"] for each in billed if not each["replayed"]] == bills
    # Whether CrewAI sends its probe of two words depends on what it has stored.
    replayed = [each["tokens"] for each in billed if each["replayed"]]
    assert [n for n in replayed if n != 2] == [n for n in bills if n != 2]

    with (
        pytest.raises(crewtrace.CrewtraceError, match=r'\+ "Refunds take 9 days"'),
        replaying(file),
    ):
        informed_crew(world, settings, tmp_path, "Refunds take 9 days")[0].kickoff()


def test_embeddings_replay_through_each_client(file):
    boto3 = pytest.importorskip("boto3")
    keys = {"aws_access_key_id": "invented", "aws_secret_access_key": "invented"}

    async def later(url):
        async with httpx.AsyncClient() as client:
            return (await client.post(f"{url}/api/embed", json={"input": "c"})).json()

    def embed(url):
        bedrock = boto3.client("bedrock-runtime", endpoint_url=url, region_name="us-east-1", **keys)
        titan = bedrock.invoke_model(modelId="amazon.titan-embed-text-v2:0", body='{"input": "d"}')
        return [
            httpx.post(f"{url}/v1/embeddings", json={"input": "a"}).json(),
            requests.post(f"{url}/v1/embeddings", json={"input": "b"}).json(),
            asyncio.run(later(url)),
            json.load(titan["body"]),
        ]

    with answering(lambda _, request: {"of": request["input"]}) as url, recording(file):
        assert embed(url) == [{"of": each} for each in "abcd"]
    with replaying(file):
        assert embed(url) == [{"of": each} for each in "abcd"]


def test_a_probe_for_the_size_of_a_vector_is_answered_though_it_was_not_recorded(file):
    def embed(url, text, model="small"):
        return httpx.post(f"{url}/v1/embeddings", json={"model": model, "input": [text]}).json()

    with answering(lambda *_: {"data": [[1, 2]]}) as url, recording(file):
        embed(url, "refunds")
    with replaying(file):
        assert embed(url, "dimension probe") == {"data": [[1, 2]]}
    with pytest.raises(crewtrace.CrewtraceError, match="no answer"), replaying(file):
        embed(url, "dimension probe", "large")


def cancelling(world, server):
    script = mcp_server.calling(("Cancel", {"policy": "P-1"}))
    return crew(task(agent(world.llm(script), mcps=[server]))).kickoff()


def test_an_mcp_crew_replays_with_its_server_stopped(world, traced, file):
    with mcp_server.serving("sse") as server, recording(file):
        cancelling(world, server)
    with replaying(file):
        cancelling(world, server)
    assert mcp_server.cancelled == [("P-1", "prod")]
    live, replayed = traced.sql("select tool, server, arguments, result from tool_calls")
    assert live == replayed and assert_same_bill(traced)["tool_calls"] == 1

    server.url += "/other"
    with pytest.raises(crewtrace.CrewtraceError, match="MCP server's list"), replaying(file):
        cancelling(world, server)


def test_a_recording_of_a_stdio_server_replays_in_another_folder(
    world, traced, file, tmp_path, monkeypatch
):
    def in_folder(name):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        return MCPServerStdio(command=sys.executable, args=[str(tmp_path / name / "server.py")])

    server = in_folder("laptop")
    shutil.copy(mcp_server.__file__, "server.py")
    with recording(file):
        cancelling(world, server)
    assert "mcp:python_server.py#cancelPolicy" in file.read_text()
    assert "laptop" not in file.read_text()
    with replaying(file):
        cancelling(world, in_folder("runner"))
    assert outcomes(traced) == [("cancelPolicy", "ok", 1), ("cancelPolicy", "ok", 0)]


def test_a_server_named_by_its_url_alone_replays(world, file):
    resolve = mcp_server.resolving_urls(world.clerk())

    def look_up(url):
        lookup, _ = resolve(url)
        return lookup.run(query="refunds")

    with mcp_server.serving("http") as server, recording(file):
        assert look_up(server.url) == "30 days"
    sys.modules[MCPToolResolver.__module__]._mcp_schema_cache.clear()
    with replaying(file):
        assert look_up(server.url) == "30 days"


def test_a_remote_agent_replays_with_its_server_stopped(world, traced, file):
    with payer() as (endpoint, received), recording(file):
        crew(task(delegating(world, endpoint))).kickoff()
    with replaying(file):
        assert crew(task(delegating(world, endpoint))).kickoff().raw == "it is settled"
    assert received == ["pay 500"] and assert_same_bill(traced)["tool_calls"] == 1


def test_hosted_tools_and_a_cut_answer_replay(traced, file):
    reply = hosted_replies.responses({"type": "web_search_call", "action": hosted_replies.SEARCHED})
    reply |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    with answering(lambda *_: reply) as url:
        llm = LLM(model="openai/gpt-4o", api="responses", base_url=url, api_key="invented")
        with recording(file):
            agent(llm).kickoff("When?")
    with replaying(file):
        agent(llm).kickoff("When?")
    assert assert_same_bill(traced)["cost_usd"] > 0.01
    assert outcomes(traced) == [("web_search", "ok", 1), ("web_search", "ok", 0)]
    assert traced.sql("select distinct finish_reason from llm_calls") == [
        {"finish_reason": "length"}
    ]


def test_what_capture_missed_in_the_recording_is_missing_in_the_replay(traced, file):
    def run(llm, missed):
        with spans.start("flow", "desk").entered() as flow:
            flow.run.missed_kinds.update(missed)
            llm.call("Hello")

    with recording(file):
        run(ScriptedLLM("Yes"), ["tool"])
    with replaying(file):
        run(ScriptedLLM("Yes"), [])
    assert not assert_same_bill(traced)["tools_complete"]


def streamed(clerk):
    chunks = list(crew(task(clerk), stream=True).kickoff())
    text = "".join(chunk.content for chunk in chunks if not chunk.tool_call)
    return text, {
        (chunk.tool_call.tool_name, chunk.agent_role) for chunk in chunks if chunk.tool_call
    }


def test_a_streaming_crew_streams_under_replay(world, file):
    def clerk():
        return agent(world.llm(by_turn(LOOKUP, say("It ships  on\nMonday."))), world.tool())

    with recording(file):
        live = streamed(clerk())
    with replaying(file):
        assert streamed(clerk()) == live == ("It ships  on\nMonday.", {("policy_lookup", "Clerk")})


def test_the_scripted_model_streams():
    assert streamed(agent(ScriptedLLM(DONE.text)))[0] == DONE.text
