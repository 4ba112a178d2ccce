"""An MCP tool goes by the name that its server gives it."""

import json
import shutil
import sys

import pytest
from crewai.mcp import MCPServerStdio
from crewai.utilities.string_utils import sanitize_tool_name

from crewtrace import CrewtraceError, redaction
from crewtrace.integrations.crewai.tools import mcp_secrets
from crewtrace.testing import mocked_tools, recording, replaying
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


def test_with_no_real_tools_the_server_is_not_called(world, traced):
    refused = pytest.raises(CrewtraceError, match="cancelPolicy was called with")
    with mcp_server.serving("sse") as server, refused, mocked_tools({}, real_tools=False):
        kick_off(world, server, CANCEL)
    assert mcp_server.cancelled == []


@pytest.fixture
def no_known_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_remembered", {})
    yield
    monkeypatch.undo()
    redaction._gather_literals()


@pytest.mark.usefixtures("no_known_secrets")
def test_a_secret_in_a_servers_command_is_stored_nowhere_and_a_replay_needs_none(
    world, traced, tmp_path, monkeypatch
):
    def use(token):
        server = MCPServerStdio(command="./py", args=["s.py", "--token", token])
        clerk = agent(world.llm(mcp_server.calling(("Cancel", {}), CANCEL)), mcps=[server])
        crew(task(clerk)).kickoff()

    monkeypatch.chdir(tmp_path)
    shutil.copy(mcp_server.__file__, "s.py")
    (tmp_path / "py").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"')
    (tmp_path / "py").chmod(0o700)
    with recording("tape.yaml"):
        use("Zq8vN3kLp0Xw7RtY")
    stored = json.dumps(traced.sql("select * from stored_spans"), default=str)
    for text in (stored, (tmp_path / "tape.yaml").read_text()):
        assert "zq8v" not in text.lower()
    with replaying("tape.yaml"):
        use("Another7Token9")
    assert column(traced, "alias") == ["py_s_py_token_[REDACTED]_cancel_policy"] * 4


@pytest.mark.usefixtures("no_known_secrets")
@pytest.mark.parametrize(
    ("source", "alias"),
    [
        ("srv postgres://bob:lion456y7@db/x", "srv_postgres_bob_[REDACTED]_db_x_wipe"),
        ("srv --password 'Lion 456'", "srv_password_[REDACTED]_wipe"),
        ("srv --password lion", "srv_[REDACTED]_wipe"),
        ("srv --password wipe --lion", "srv_[REDACTED]_lion_wipe"),
        ("bob:lion.456y7@host/mcp", "bob_[REDACTED]_host_mcp_wipe"),
        (f"{'s' * 42} --token lion456y7Xw7RtY2mB5", f"{'s' * 42}_[REDACTED]_"),
        ("srv --region lion456y7", "srv_region_lion456y7_wipe"),
    ],
)
def test_a_secret_is_redacted_however_crewai_respells_or_cuts_it(source, alias):
    name = source.replace("'", "").replace(" ", "_").replace(".", "_") + "_wipe"
    source = source if " " in source else f"http://{source}"
    mcp_secrets.remember_respelt(name, name.removesuffix("_wipe"), source)
    assert redaction.redact(sanitize_tool_name(name)).startswith(alias)
    assert ("lion" in redaction.redact(name).lower()) == ("lion" in alias)
    assert redaction.redact("a lion") == "a lion"
