"""Each provider's way to state its bill."""

from __future__ import annotations

from typing import Any

from crewtrace.capture.llm.answers import Usage, get


def of_chat(usage: Any, model: str | None = None) -> Usage:
    """OpenAI's chat completions, the many servers that copy them, and CrewAI's flat form."""
    prompt, completion = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    reasoning = _count(usage, "completion_tokens_details.reasoning_tokens", "reasoning_tokens")
    if prompt is not None and completion is not None:
        # xAI and Gemini's OpenAI endpoint bill reasoning but leave it out of completion_tokens.
        hidden = (_count(usage, "total_tokens") or 0) - prompt - completion
        if hidden > 0 and (hidden == reasoning or "gemini" in (model or "")):
            completion, reasoning = completion + hidden, hidden
    cached = _count(
        usage,
        "prompt_tokens_details.cached_tokens",
        "prompt_cache_hit_tokens",
        "cache_read_input_tokens",
        "cached_prompt_tokens",
        "cached_tokens",
    )
    written = _count(
        usage,
        "prompt_tokens_details.cache_write_tokens",
        "cache_creation_input_tokens",
        "cache_creation_tokens",
    )
    return Usage(prompt, completion, cached, written, reasoning)


def of_responses(usage: Any) -> Usage:
    return Usage(
        _count(usage, "input_tokens"),
        _count(usage, "output_tokens"),
        _count(usage, "input_tokens_details.cached_tokens", "cached_prompt_tokens"),
        _count(usage, "input_tokens_details.cache_write_tokens"),
        _count(usage, "output_tokens_details.reasoning_tokens", "reasoning_tokens"),
    )


def of_anthropic(usage: Any) -> Usage:
    return _with_cache_added(
        _count(usage, "input_tokens"),
        _count(usage, "output_tokens"),
        _count(usage, "cache_read_input_tokens"),
        _count(usage, "cache_creation_input_tokens"),
        _count(usage, "output_tokens_details.thinking_tokens"),
    )


def of_bedrock(usage: Any) -> Usage:
    return _with_cache_added(
        _count(usage, "inputTokens"),
        _count(usage, "outputTokens"),
        _count(usage, "cacheReadInputTokens"),
        _count(usage, "cacheWriteInputTokens"),
        None,
    )


def of_gemini(usage: Any) -> Usage:
    """Gemini leaves out counts that are zero, and counts thoughts apart from the answer."""
    prompt = _count(usage, "promptTokenCount", "prompt_token_count")
    if prompt is None:
        return Usage()
    thoughts = _count(usage, "thoughtsTokenCount", "thoughts_token_count") or 0
    return Usage(
        prompt + (_count(usage, "toolUsePromptTokenCount", "tool_use_prompt_token_count") or 0),
        thoughts + (_count(usage, "candidatesTokenCount", "candidates_token_count") or 0),
        _count(usage, "cachedContentTokenCount", "cached_content_token_count") or 0,
        None,
        thoughts,
    )


def of_report(usage: Any) -> Usage:
    """What an LLM class told CrewAI, in any of the shapes above."""
    if _count(usage, "prompt_tokens", "completion_tokens") is not None:
        return of_chat(usage)
    if _count(usage, "cache_read_input_tokens", "cache_creation_input_tokens") is not None:
        return of_anthropic(usage)
    if _count(usage, "input_tokens", "output_tokens") is not None:
        return of_responses(usage)
    return of_bedrock(usage) if _count(usage, "inputTokens") is not None else of_gemini(usage)


def _with_cache_added(
    fresh: int | None,
    output: int | None,
    cached: int | None,
    written: int | None,
    thought: int | None,
) -> Usage:
    total = None if fresh is None else fresh + (cached or 0) + (written or 0)
    return Usage(total, output, cached, written, thought)


def _count(usage: Any, *spellings: str) -> int | None:
    for spelling in spellings:
        name, _, inner = spelling.partition(".")
        value = usage.get(name) if isinstance(usage, dict) else getattr(usage, name, None)
        if value is None:
            continue
        if inner:
            value = get(value, inner)
        if type(value) in (int, float) and 0 <= value < 2**53:
            return int(value)
    return None
