"""Records and replays what servers say of themselves: MCP tool lists and A2A agent cards."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

from crewtrace.integrations import tool_identity
from crewtrace.integrations.completion import follow
from crewtrace.integrations.crewai.tools import mcp
from crewtrace.integrations.patches import Function, Wrap, in_place_of, shaped_like
from crewtrace.redaction import redact
from crewtrace.testing.cassettes import matching
from crewtrace.testing.cassettes.file import AgentCard, McpServer

_Part = TypeVar("_Part", bound=BaseModel)
_RESOLVER = "crewai.mcp.tool_resolver:MCPToolResolver"
_CLIENT = "crewai.mcp.client:MCPClient"
_RESOLVING = (f"{_RESOLVER}._resolve_native", f"{_RESOLVER}._resolve_external")
_FETCHING = tuple(f"crewai.a2a.wrapper:_{a}fetch_agent_cards_concurrently" for a in ("", "a"))


def recording_into(servers: dict[str, McpServer], cards: dict[str, AgentCard]) -> dict[str, Wrap]:
    def listing(resolve: Function) -> Function:
        def wrapper(resolver: Any, reference: Any, *args: Any, **kwargs: Any) -> Any:
            tools = resolve(resolver, reference, *args, **kwargs)
            server = mcp.server_at(reference)
            servers[server.address] = McpServer(**matching.safe(server))
            return tools

        return wrapper

    def keep(fetched: Any, error: BaseException | None) -> None:
        found, failed = fetched or ({}, {})
        for endpoint in (*found, *failed):
            card = (
                found[endpoint].model_dump(mode="json", exclude_none=True)
                if endpoint in found
                else None
            )
            said = matching.safe({"card": card, "error": failed.get(endpoint)})
            cards[_address(endpoint)] = AgentCard(address=_address(endpoint), **said)

    def fetching(fetch: Function) -> Function:
        return shaped_like(
            fetch, lambda agents: follow(lambda: fetch(agents), lambda _: None, keep)
        )

    return dict.fromkeys(_RESOLVING, listing) | dict.fromkeys(_FETCHING, fetching)


def replaying_from(
    server_at: Callable[[str], McpServer], card_at: Callable[[str], AgentCard]
) -> dict[str, Wrap]:
    """Make the wrappers that replay servers. Each function gives an address's entry, or fails."""

    def listed(server: mcp.McpServerInfo) -> list[dict[str, Any]]:
        recorded = server_at(server.address)
        server.name, server.tools = recorded.name, recorded.tools
        return [
            {**tool, "name": tool_identity.tool_name(tool["name"]), "original_name": tool["name"]}
            for tool in recorded.tools
        ]

    def while_discovering(answer: Callable[..., Any]) -> Wrap:
        def wrap(method: Function) -> Function:
            def wrapper(owner: Any, *args: Any, **kwargs: Any) -> Any:
                if server := mcp.being_discovered():
                    return in_place_of(method, lambda: answer(owner, server))()
                return method(owner, *args, **kwargs)

            return shaped_like(method, wrapper)

        return wrap

    def schemas(resolver: Any, server: mcp.McpServerInfo) -> dict[str, Any]:
        return {
            tool["name"]: {
                "description": tool["description"],
                "args_schema": tool["inputSchema"]
                and resolver._json_schema_to_pydantic(tool["name"], tool["inputSchema"]),
            }
            for tool in listed(server)
        }

    def cards(agents: Iterable[Any]) -> tuple[dict[str, Any], dict[str, str]]:
        from a2a import types

        recorded = {agent.endpoint: card_at(_address(agent.endpoint)) for agent in agents}
        found = {at: types.AgentCard(**each.card) for at, each in recorded.items() if each.card}
        return found, {at: str(each.error) for at, each in recorded.items() if not each.card}

    def fetching(fetch: Function) -> Function:
        return shaped_like(fetch, lambda agents: in_place_of(fetch, lambda: cards(agents))())

    return {
        f"{_CLIENT}.connect": while_discovering(lambda client, _: client),
        f"{_CLIENT}.list_tools": while_discovering(lambda _, server: listed(server)),
        f"{_RESOLVER}._get_mcp_tool_schemas": while_discovering(schemas),
        **dict.fromkeys(_FETCHING, fetching),
    }


def portable(text: str) -> str:
    """Rename the MCP tools in a text to names that hold no path of this machine."""
    return _swapped(text, _portable_names())


def made_portable(part: _Part) -> _Part:
    return _renamed(part, _portable_names())


def localised(part: _Part) -> _Part:
    """Rename the MCP tools in an entry to the names that CrewAI gives them here."""
    return _renamed(part, {name: offered for offered, name in _portable_names().items()})


def _renamed(part: _Part, names: Mapping[str, str]) -> _Part:
    return part.model_validate_json(_swapped(part.model_dump_json(), names)) if names else part


def _portable_names() -> dict[str, str]:
    return {
        name: re.sub(r"[^\w.:/#-]+", "_", f"mcp:{tool.address}#{tool.name}", flags=re.ASCII)
        for offered, tool in tool_identity.mcp_tools.copy().items()
        for name in (redact(offered), offered)  # `localised` takes the last
    }


def _swapped(text: str, names: Mapping[str, str]) -> str:
    if not names:
        return text
    longest_first = sorted(names, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda found: names[found[0]], text)


def _address(endpoint: str) -> str:
    return redact(tool_identity.shown_address(endpoint))
