"""A real MCP server. As a program it speaks on standard input and output."""

import socket
import sys
import threading
import time
from contextlib import contextmanager

from mcp.server.fastmcp import FastMCP

cancelled = []


def policies():
    server = FastMCP("policies", log_level="CRITICAL")

    @server.tool()
    def policy_lookup(query: str) -> str:
        """Look a policy up."""
        if query != "refunds":
            raise LookupError(f"no policy on {query}")
        return "30 days"

    @server.tool(name="cancelPolicy")
    def cancel_policy(policy: str, env: str = "prod") -> str:
        """Cancel a policy."""
        cancelled.append((policy, env))
        return "cancelled"

    return server


@contextmanager
def serving(transport):
    """Gives the entry for an agent's `mcps`. The transport is stdio, sse or http."""
    import uvicorn
    from crewai.mcp import MCPServerHTTP, MCPServerSSE, MCPServerStdio

    cancelled.clear()
    if transport == "stdio":
        yield MCPServerStdio(command=sys.executable, args=[__file__])
        return
    app = policies().sse_app() if transport == "sse" else policies().streamable_http_app()
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url = f"http://localhost:{listening.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.005)
        try:
            yield (
                MCPServerSSE(url=f"{url}/sse")
                if transport == "sse"
                else MCPServerHTTP(url=f"{url}/mcp")
            )
        finally:
            server.should_exit = True
            thread.join()
            # The library takes one server's exit for that of every server in the process.
            sys.modules["sse_starlette.sse"].AppStatus.should_exit = False


def resolving_urls(agent):
    """How CrewAI resolves an https:// entry. The tests have no certificate, so they call it."""
    import crewai
    import pytest
    from crewai.mcp.tool_resolver import MCPToolResolver

    if crewai.__version__.startswith("1.10."):
        pytest.skip("CrewAI 1.10 finds no tools at a URL")
    return lambda url: MCPToolResolver(agent, agent._logger)._resolve_external(url)


def calling(*calls):
    """A model that makes these calls, by a word of each tool's description, and is then done."""
    from tests.support.crews import DONE
    from tests.support.model_server import call

    def script(request):
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        if turn >= len(calls):
            return DONE
        word, arguments = calls[turn]
        functions = (each["function"] for each in request["tools"])
        return call(next(f["name"] for f in functions if word in f["description"]), **arguments)

    return script


if __name__ == "__main__":
    policies().run()
