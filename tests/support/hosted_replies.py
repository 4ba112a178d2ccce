"""Replies in which the provider has run tools of its own, in each provider's format."""

SEARCHED = {"type": "search", "query": "tides"}


def responses(*items):
    said = {"type": "output_text", "text": "At noon.", "annotations": []}
    message = {"type": "message", "id": "m", "role": "assistant", "content": [said]}
    return {
        "id": "r",
        "object": "response",
        "created_at": 1,
        "model": "gpt-4o",
        "status": "completed",
        "output": [*({"id": "i", "status": "completed", **item} for item in items), message],
        "usage": {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100},
    }


def anthropic(*blocks, **usage):
    return {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "stop_reason": "end_turn",
        "content": [*blocks, {"type": "text", "text": "At noon."}],
        "usage": {"input_tokens": 1000, "output_tokens": 100, **usage},
    }


def anthropic_stream(reply):
    events = [{"type": "message_start", "message": {**reply, "content": [], "stop_reason": None}}]
    for index, block in enumerate(reply["content"]):
        opened = {**block, "input": {}} if "input" in block else block
        events.append({"type": "content_block_start", "index": index, "content_block": opened})
        for piece in ('{"query": ', '"tides"}') if "input" in block else ():
            delta = {"type": "input_json_delta", "partial_json": piece}
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    ending = {
        "type": "message_delta",
        "delta": {"stop_reason": "end_turn"},
        "usage": reply["usage"],
    }
    return [*events, ending, {"type": "message_stop"}]


ANTHROPIC_SEARCH = (
    {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "tides"}},
    {
        "type": "web_search_tool_result",
        "tool_use_id": "s1",
        "content": [
            {"type": "web_search_result", "url": "u", "title": "t", "encrypted_content": "x"}
        ],
    },
)


def gemini(*parts, model="gemini-2.5-flash", **candidate):
    content = {"role": "model", "parts": [*parts, {"text": "At noon."}]}
    return {
        "modelVersion": model,
        "candidates": [{"content": content, "finishReason": "STOP", **candidate}],
        "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100},
    }


def chat(usage=(), message=(), **fields):
    said = {"role": "assistant", "content": "At noon.", **dict(message)}
    return {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": "gpt-4o",
        **fields,
        "choices": [{"index": 0, "finish_reason": "stop", "message": said}],
        "usage": {
            "prompt_tokens": 1000,
            "completion_tokens": 100,
            "total_tokens": 1100,
            **dict(usage),
        },
    }
