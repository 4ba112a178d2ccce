"""An MCP tool goes by the name that its server gives it."""

import pytest

from crewtrace.testing import mocked_tools
from crewtrace.tracing import spans
from tests.support import mcp_server
from tests.support.crews import agent, crew, task
from tests.support.tool_calls import arguments, column, outcomes

CANCEL = ("Cancel", {"policy": "P-1"})


def kick_off(world, server, *calls):
    return crew(task(agent(world.llm(mcp_server.calling(*calls)), mcps=[server]))).kickoff()


@pytest.mark.parametrize("transport", ["stdio", "sse", "http"])
def test_a_call_has_the_servers_names_and_defaults(world, traced, transport):
    with mcp_server.serving(transport) as server:
        kick_off(world, server, CANCEL)
    [call] = traced.sql("select tool, server, alias, executions from tool_calls")
    offered = world.server.ledger[0].tools_requested[0]
    assert call == {"tool": "cancelPolicy", "server": "policies", "alias": offered, "executions": 1}
    assert arguments(traced) == [{"policy": "P-1", "env": "prod"}]
    assert traced.sql("select tools_complete from runs") == [{"tools_complete": True}]


def test_an_error_result_is_an_error(world, traced):
    with mcp_server.serving("sse") as server:
        kick_off(world, server, ("Look", {"query": "refunds"}), ("Look", {"query": "pets"}))
    assert outcomes(traced) == [("policy_lookup", "ok", 1), ("policy_lookup", "error", 1)]
    found, refused = column(traced, "result")
    assert found == "30 days" and "no policy on pets" in refused


def test_a_server_named_by_its_url_alone_is_known_too_when_its_list_is_cached(world, traced):
    resolve = mcp_server.resolving_urls(world.clerk())
    with mcp_server.serving("http") as server, spans.start("flow", "direct").entered():
        for _ in range(2):
            lookup, _ = resolve(server.url)
            assert lookup.run(query="refunds") == "30 days"
    assert (
        traced.sql("select tool, server from tool_calls")
        == [{"tool": "policy_lookup", "server": "policies"}] * 2
    )


def test_a_mock_goes_by_the_servers_name(world, traced):
    mocks = {"cancel_policy": {"returns": "no"}, "policy_lookup": {"returns": "never asked"}}
    with mcp_server.serving("sse") as server, mocked_tools(mocks):
        kick_off(world, server, CANCEL)
    assert column(traced, "result") == ["no"] and mcp_server.cancelled == []
