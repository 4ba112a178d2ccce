"""Learns what MCP servers call themselves and their tools.

CrewAI offers a tool under the server's command or address and the tool's name, cut to 64 characters
and hashed. That differs from machine to machine, so the server's own name is the one recorded.
"""

from __future__ import annotations

import os
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opentelemetry.context import create_key, set_value

from crewtrace.integrations import tool_identity
from crewtrace.integrations.call_scopes import CallScope
from crewtrace.integrations.completion import watching
from crewtrace.integrations.crewai.tools.mcp_secrets import remember_respelt
from crewtrace.integrations.patches import Function
from crewtrace.redaction import redact
from crewtrace.tracing import context

_DISCOVERING = create_key("crewtrace.mcp_server")
_SOURCE = create_key("crewtrace.mcp_source")  # the server's URL or command, with its secrets


@dataclass
class McpServerInfo:
    address: str
    name: str | None = None
    tools: list[dict[str, Any]] = field(default_factory=list)  # as the server lists them


# By address. CrewAI caches a server's list, and may not ask for it again.
_servers: dict[str, McpServerInfo] = {}


def server_at(reference: Any) -> McpServerInfo:
    """Return the server behind an entry of an agent's `mcps`."""
    address = redact(_address(reference))
    return _servers.setdefault(address, McpServerInfo(address))


def being_discovered() -> McpServerInfo | None:
    server = context.present().get(_DISCOVERING)
    return server if isinstance(server, McpServerInfo) else None


def discover(_resolver: Any, /, *args: Any, **kwargs: Any) -> CallScope:
    scope = CallScope()
    reference = args[0] if args else kwargs.get("mcp_config") or kwargs["mcp_ref"]
    source = _url(reference) or shlex.join([reference.command, *reference.args])
    scope.context = set_value(_DISCOVERING, server_at(reference), set_value(_SOURCE, source))
    return scope


def note_server_name(initialize: Function) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = await initialize(*args, **kwargs)
        with watching:
            if server := being_discovered():
                server.name = (result.model_dump().get("serverInfo") or {}).get("name")
        return result

    return wrapper


def note_listing(list_tools: Function) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = await list_tools(*args, **kwargs)
        with watching:
            if server := being_discovered():
                kept = {"name", "description", "inputSchema"}
                tools = result if isinstance(result, list) else result.tools
                server.tools = [tool.model_dump(include=kept) for tool in tools]
        return result

    return wrapper


def note_tool(initialise: Function) -> Function:
    def wrapper(tool: Any, /, *args: Any, **kwargs: Any) -> None:
        initialise(tool, *args, **kwargs)
        with watching:
            source = context.present().get(_SOURCE) or tool.server_name
            remember_respelt(tool.name, tool.server_name, str(source))
            server = being_discovered() or McpServerInfo(tool.server_name)
            name = tool_identity.tool_name(tool.original_tool_name)
            # For an https:// entry, CrewAI keeps only its own spelling of the name.
            alike = [each for each in server.tools if tool_identity.tool_name(each["name"]) == name]
            same = [each for each in alike if each["name"] == tool.original_tool_name]
            listed = next(iter(same or alike), {"name": tool.original_tool_name})
            offered = tool_identity.tool_name(tool.name)
            tool_identity.mcp_tools.pop(offered, None)  # newest last
            tool_identity.mcp_tools[offered] = tool_identity.Identity(
                listed["name"], server.name or server.address, server.address, _defaults(listed)
            )

    return wrapper


def _defaults(listed: dict[str, Any]) -> dict[str, Any]:
    fields = (listed.get("inputSchema") or {}).get("properties") or {}
    return {
        name: schema["default"]
        for name, schema in fields.items()
        if isinstance(schema, dict) and "default" in schema
    }


def _url(reference: Any) -> str | None:
    return reference if isinstance(reference, str) else getattr(reference, "url", None)


def _address(reference: Any) -> str:
    """Spell a server's URL or command as it would be on any machine that has the project."""
    if url := _url(reference):
        return tool_identity.shown_address(url)
    command = "python" if reference.command == sys.executable else Path(reference.command).name
    here = f"{Path.cwd()}{os.sep}"
    return " ".join([command, *(word.removeprefix(here) for word in reference.args)])
