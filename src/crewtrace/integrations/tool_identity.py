"""Finds which tool a name stands for, where the model is offered it under another name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Identity:
    name: str  # the one that rules know it by
    server: str | None = None
    address: str | None = None  # of an MCP server
    defaults: Mapping[str, Any] = field(default_factory=dict)  # that the server fills in
    is_remote_agent: bool = False


# By the name that the model is offered.
mcp_tools: dict[str, Identity] = {}


@lru_cache(maxsize=1024)
def tool_name(name: str) -> str:
    """Return the name that the model is offered, unless CrewAI would leave it empty."""
    from crewai.utilities.string_utils import sanitize_tool_name

    return sanitize_tool_name(name) or name


def underlying(tool: Any) -> Any:
    """Return the user's own tool, for one that CrewAI has converted."""
    # Read directly: a miss through pydantic's __getattr__ is slow.
    held = getattr(tool, "__pydantic_private__", None) or getattr(tool, "__dict__", {})
    return held.get("_original_tool") or tool


def shown_address(url: str) -> str:
    """Return the URL without the parts that hold credentials."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
