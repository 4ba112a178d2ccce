"""Defines what a provider answered and billed, in one shape for every provider."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from crewtrace.model.usage import Usage

UNKNOWN = Usage()


@dataclass
class ToolRequest:
    id: str | None = None
    name: str | None = None
    arguments: Any = None  # JSON text, or its value


@dataclass
class HostedCall:
    """A call of a tool that the provider ran while it answered."""

    name: str
    arguments: Any = None
    result: Any = None
    error: str | None = None
    id: str | None = None
    server: str | None = None  # of a remote MCP tool
    billed_uses: int = 1  # 0 for a tool that costs only its tokens


@dataclass
class Completion:
    model: str | None = None
    id: str | None = None
    finish_reasons: list[str] = field(default_factory=list)
    usage: Usage = UNKNOWN
    text: str = ""
    reasoning: str = ""
    tools: list[ToolRequest] = field(default_factory=list)
    hosted: list[HostedCall] = field(default_factory=list)
    cost_usd: float | None = None  # as the reply states it, hosted tools included
    service_tier: str | None = None


def get(value: Any, *path: str) -> Any:
    """Follow keys or attributes: SDKs hand over dicts and objects alike. None when absent."""
    for step in path:
        value = value.get(step) if isinstance(value, dict) else getattr(value, step, None)
    return value
