"""What a provider answered and billed, in one shape for every provider."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from crewtrace import conventions as names


class Usage(NamedTuple):
    """Input includes both cache counts, and output includes reasoning. None is unknown."""

    input: int | None = None
    output: int | None = None
    cached: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    # Parts of those that have prices of their own.
    hour_cache_write: int | None = None
    audio_input: int | None = None
    audio_output: int | None = None
    image_input: int | None = None
    image_output: int | None = None

    def attributes(self) -> dict[str, int | None]:
        if not self.input and not self.output:
            return {}  # no real call is empty: zeros are a gateway's way to say "not counted"
        return {
            names.INPUT_TOKENS: self.input,
            names.OUTPUT_TOKENS: self.output,
            names.CACHED_TOKENS: self.cached,
            names.CACHE_WRITE_TOKENS: self.cache_write,
            names.REASONING_TOKENS: self.reasoning,
            names.HOUR_CACHE_WRITE_TOKENS: self.hour_cache_write,
            names.AUDIO_INPUT_TOKENS: self.audio_input,
            names.AUDIO_OUTPUT_TOKENS: self.audio_output,
            names.IMAGE_INPUT_TOKENS: self.image_input,
            names.IMAGE_OUTPUT_TOKENS: self.image_output,
        }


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
