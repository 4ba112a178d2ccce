"""Reads token usage and cost from each provider's reply."""

from __future__ import annotations

from typing import Any

from crewtrace.integrations.llm_clients.answers import get
from crewtrace.model.usage import Usage


def of_chat(usage: Any, model: str | None = None) -> Usage:
    """Read OpenAI's chat completions, the many servers that copy them, and CrewAI's flat form."""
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
    return Usage(
        *(prompt, completion, cached, written, reasoning),
        _count(usage, "cache_creation.ephemeral_1h_input_tokens") or None,
        _count(usage, "prompt_tokens_details.audio_tokens") or None,
        _count(usage, "completion_tokens_details.audio_tokens") or None,
    )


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
    )._replace(hour_cache_write=_count(usage, "cache_creation.ephemeral_1h_input_tokens") or None)


def of_bedrock(usage: Any) -> Usage:
    hour = _total(get(usage, "cacheDetails"), "inputTokens", ttl="1h")
    return _with_cache_added(
        _count(usage, "inputTokens"),
        _count(usage, "outputTokens"),
        _count(usage, "cacheReadInputTokens"),
        _count(usage, "cacheWriteInputTokens"),
        None,
    )._replace(hour_cache_write=hour)


def of_bedrock_headers(headers: Any) -> Usage:
    """Read InvokeModel's usage from its headers, since its body differs from model to model."""
    parts = ("input", "output", "cache-read-input", "cache-write-input")
    texts = (get(headers, f"x-amzn-bedrock-{part}-token-count") for part in parts)
    fresh, output, cached, written = (int(n) if str(n).isdecimal() else None for n in texts)
    return _with_cache_added(fresh, output, cached, written, None)


def of_bedrock_metrics(metrics: Any) -> Usage:
    """Read a streamed InvokeModel's usage, which its last chunk holds."""
    parts = ("input", "output", "cacheReadInput", "cacheWriteInput")
    fresh, output, cached, written = (_count(metrics, f"{part}TokenCount") for part in parts)
    return _with_cache_added(fresh, output, cached, written, None)


def of_gemini(usage: Any) -> Usage:
    """Read Gemini's usage, which omits zeros and counts thoughts apart from the answer."""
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
        audio_input=_total(get(usage, "promptTokensDetails"), "tokenCount", modality="AUDIO"),
        audio_output=_total(get(usage, "candidatesTokensDetails"), "tokenCount", modality="AUDIO"),
        image_output=_total(get(usage, "candidatesTokensDetails"), "tokenCount", modality="IMAGE"),
    )


def of_media(reply: Any) -> Usage:
    """Read the usage of OpenAI's images and audio, and rerankers, which have no output."""
    stated = get(reply, "usage")
    usage = of_responses(stated)
    if usage.input is None:
        tokens = _count(stated, "total_tokens")
        return (
            Usage(tokens, 0) if tokens and _count(stated, "completion_tokens") is None else Usage()
        )
    is_image = get(reply, "data") or get(reply, "b64_json")
    drawn = _count(stated, "output_tokens_details.image_tokens")
    return usage._replace(
        audio_input=_count(stated, "input_token_details.audio_tokens") or None,
        image_input=_count(stated, "input_tokens_details.image_tokens") or None,
        image_output=usage.output if drawn is None and is_image else drawn,
    )


def of_other_answer(reply: Any) -> Usage:
    """Read Ollama's and Cohere's own formats, or any shape that an LLM class may report."""
    if (prompt := _count(reply, "prompt_eval_count")) is not None:
        return Usage(prompt, _count(reply, "eval_count"))
    stated = get(reply, "usage") or get(reply, "meta")
    return of_report(get(stated, "billed_units") or stated)


def of_embeddings(reply: Any) -> Usage:
    """Read embeddings' usage from OpenAI, Ollama, Cohere, Bedrock, watsonx or Vertex AI."""
    counts = ("usage.prompt_tokens", "usage.total_tokens", "usageMetadata.promptTokenCount")
    tokens = _count(reply, *counts, "prompt_eval_count", "inputTextTokenCount", "input_token_count")
    each = [get(one, "embeddings", "statistics") for one in get(reply, "predictions") or ()]
    tokens = tokens or _count(get(reply, "meta"), "billed_units.input_tokens")
    return Usage(tokens or _total(each, "token_count"))


def stated_cost(usage: Any) -> float | None:
    """Return the dollars that a reply states, as OpenRouter's, Perplexity's and xAI's do."""
    cost = get(usage, "cost", "total_cost") or get(usage, "cost")
    if cost is None and (ticks := _count(usage, "cost_in_usd_ticks")) is not None:
        return ticks / 1e10
    if not _is_amount(cost):
        return None
    if get(usage, "is_byok"):  # OpenRouter then bills only its fee, and the provider the rest
        upstream = get(usage, "cost_details", "upstream_inference_cost")
        return float(cost + upstream) if _is_amount(upstream) else None
    return float(cost)


def of_report(usage: Any) -> Usage:
    """Read what an LLM class told CrewAI, in any of the shapes above."""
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


def _total(entries: Any, count: str, **wanted: str) -> int | None:
    fitting = (e for e in entries or () if all(get(e, key) == wanted[key] for key in wanted))
    return sum(_count(entry, count) or 0 for entry in fitting) or None


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 2**53


def _count(usage: Any, *spellings: str) -> int | None:
    for spelling in spellings:
        name, _, inner = spelling.partition(".")
        value = usage.get(name) if isinstance(usage, dict) else getattr(usage, name, None)
        if value is None:
            continue
        if inner:
            value = get(value, inner)
        if _is_amount(value):
            return int(value)
    return None
