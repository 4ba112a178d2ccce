"""A real MCP server on standard input and output."""

from mcp.server.fastmcp import FastMCP

server = FastMCP("policies", log_level="CRITICAL")


@server.tool()
def policy_lookup(query: str) -> str:
    """Look a policy up."""
    if query != "refunds":
        raise LookupError(f"no policy on {query}")
    return "30 days"


if __name__ == "__main__":
    server.run()
