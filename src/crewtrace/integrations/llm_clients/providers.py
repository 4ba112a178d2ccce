"""Reads providers' replies. A reply is a list of JSON events; a plain one is a list of one.

A stream that broke off gives what it held, with unknown usage.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from crewtrace.integrations.llm_clients import hosted, usage
from crewtrace.integrations.llm_clients.answers import Completion, ToolRequest, get
from crewtrace.model.usage import Usage

Events = list[dict[str, Any]]
Dialect = Callable[[Events], Completion]
_Endpoints = tuple[tuple[re.Pattern[str], Dialect], ...]

_METRICS = "amazon-bedrock-invocationMetrics"


def events_in(body: bytes) -> Events:
    """Parse JSON or server-sent events, skipping what is torn or not JSON, such as [DONE]."""
    if body.lstrip().startswith((b"{", b"[")):
        documents = [body]
    else:
        documents = [line[5:] for line in body.splitlines() if line.startswith(b"data:")]
    events = []
    for document in documents:
        try:
            parsed = json.loads(document)
        except ValueError:
            continue
        if isinstance(parsed, dict):
            events.append(parsed)
        elif isinstance(parsed, list):
            events += [event for event in parsed if isinstance(event, dict)]
    return events


def chat(events: Events) -> Completion:
    answer = Completion()
    tools: defaultdict[object, ToolRequest] = defaultdict(ToolRequest)
    bill = None
    for event in events:
        answer.id = event.get("id") or answer.id
        answer.model = event.get("model") or answer.model
        answer.service_tier = event.get("service_tier") or answer.service_tier
        stated = event.get("usage") or get(event, "x_groq", "usage")
        choices = event.get("choices") or ()
        for choice in choices:
            if choice.get("finish_reason"):
                answer.finish_reasons.append(choice["finish_reason"])
            if not choice.get("index"):
                _add_chat_message(choice.get("message") or choice.get("delta"), answer, tools)
                answer.text += _text(choice.get("text"))  # of the legacy completions API
        # Some servers send a running count with every chunk; only a finished one is the bill.
        if stated and (answer.finish_reasons or not choices or "delta" not in choices[0]):
            bill = stated
    answer.tools = list(tools.values())
    answer.usage, answer.cost_usd = usage.of_chat(bill, answer.model), usage.stated_cost(bill)
    answer.hosted = hosted.in_chat(events, bill)
    return answer


def _add_chat_message(message: Any, answer: Completion, tools: dict[object, ToolRequest]) -> None:
    content = get(message, "content") or get(message, "refusal")
    if isinstance(content, list):
        content = "".join(_text(get(part, "text")) for part in content)
    answer.text += _text(content)
    answer.reasoning += _text(get(message, "reasoning_content") or get(message, "reasoning"))
    for call in get(message, "tool_calls") or ():
        # Pieces of one streamed call share an index; whole calls may all claim the same one.
        is_piece = "index" in call and not (get(call, "function", "name") and call.get("id"))
        if not is_piece and call.get("index") in tools:
            tools[object()] = tools.pop(call["index"])
        tool = tools[call.get("index", object())]
        tool.id = call.get("id") or tool.id
        tool.name = get(call, "function", "name") or tool.name
        _add_arguments(tool, get(call, "function", "arguments"))


def responses(events: Events) -> Completion:
    """Read OpenAI's Responses API, whose last event repeats the whole reply."""
    states = [event.get("response") or event for event in events]
    reply = next((state for state in reversed(states) if "output" in state), {})
    answer = Completion(reply.get("model"), reply.get("id"))
    answer.usage = usage.of_responses(reply.get("usage"))
    answer.cost_usd = usage.stated_cost(reply.get("usage"))
    answer.service_tier = reply.get("service_tier")
    done = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    answer.hosted = hosted.in_responses(reply.get("output") or done)
    for item in reply.get("output") or ():
        if item.get("type") == "function_call":
            answer.tools.append(ToolRequest(item.get("call_id"), item["name"], item["arguments"]))
        elif item.get("type") == "reasoning":
            answer.reasoning += "\n".join(_text(p.get("text")) for p in item.get("summary") or ())
        elif item.get("type") == "message":
            answer.text += "".join(
                _text(p.get("text") or p.get("refusal")) for p in item["content"]
            )
    if reason := get(reply, "incomplete_details", "reason"):
        answer.finish_reasons = [reason]
    elif reply.get("status") == "completed":
        answer.finish_reasons = ["tool_calls" if answer.tools else "stop"]
    return answer


def anthropic(events: Events) -> Completion:
    answer = Completion()
    tools: dict[int, ToolRequest] = {}
    opened: dict[int, dict[str, Any]] = {}
    bill: dict[str, Any] = {}
    is_whole = False
    for event in events:
        message = event.get("message") or event
        delta = event.get("delta") or {}
        answer.id = message.get("id") or answer.id
        answer.model = message.get("model") or answer.model
        # Counts in a stream are running totals, and a later event may leave some out.
        bill.update({k: v for k, v in (message.get("usage") or {}).items() if v is not None})
        is_whole |= "content" in event or event.get("type") == "message_delta"
        if reason := message.get("stop_reason") or delta.get("stop_reason"):
            answer.finish_reasons = [reason]
        streamed = event.get("content_block") or delta
        blocks = (
            enumerate(event["content"])
            if "content" in event
            else [(event.get("index", 0), streamed)]
        )
        for index, block in blocks:
            answer.text += _text(block.get("text"))
            answer.reasoning += _text(block.get("thinking"))
            if block is not delta:
                opened[index] = block
            if block.get("type") in ("tool_use", *hosted.ANTHROPIC_CALLS):
                tools[index] = ToolRequest(block.get("id"), block.get("name"), block.get("input"))
            elif index in tools:
                _add_arguments(tools[index], block.get("partial_json"))
    answer.tools = [tool for index, tool in tools.items() if opened[index]["type"] == "tool_use"]
    answer.hosted = hosted.in_anthropic(opened, tools, bill)
    answer.usage = usage.of_anthropic(bill if is_whole else None)
    answer.service_tier = bill.get("service_tier")
    return answer


def gemini(events: Events) -> Completion:
    answer = Completion()
    bill = None
    for event in events:
        answer.id = event.get("responseId") or answer.id
        answer.model = event.get("modelVersion") or answer.model
        bill = event.get("usageMetadata") or bill
        candidates = event.get("candidates") or [{}]
        reasons = [get(event, "promptFeedback", "blockReason")]
        answer.finish_reasons += filter(None, reasons + [c.get("finishReason") for c in candidates])
        for part in get(candidates[0], "content", "parts") or ():
            if call := part.get("functionCall"):
                answer.tools.append(ToolRequest(call.get("id"), call.get("name"), call.get("args")))
            elif part.get("thought"):
                answer.reasoning += _text(part.get("text"))
            else:
                answer.text += _text(part.get("text"))
    answer.usage = usage.of_gemini(bill if answer.finish_reasons else None)
    answer.hosted = hosted.in_gemini(events, answer.model)
    return answer


def bedrock(events: Events) -> Completion:
    """Read the Converse API, which does not name the model that answered."""
    answer = Completion()
    tools: defaultdict[int, ToolRequest] = defaultdict(ToolRequest)
    is_hosted = set()
    for event in events:
        answer.id = get(event, "ResponseMetadata", "RequestId") or answer.id
        if bill := event.get("usage") or get(event, "metadata", "usage"):
            answer.usage = usage.of_bedrock(bill)
        if reason := event.get("stopReason") or get(event, "messageStop", "stopReason"):
            answer.finish_reasons = [reason]
        blocks = list(enumerate(get(event, "output", "message", "content") or ()))
        if piece := event.get("contentBlockStart") or event.get("contentBlockDelta"):
            blocks = [(piece.get("contentBlockIndex"), piece.get("start") or piece.get("delta"))]
        for index, block in blocks:
            answer.text += _text(get(block, "text"))
            thought = get(block, "reasoningContent")
            answer.reasoning += _text(get(thought, "reasoningText", "text") or get(thought, "text"))
            if use := get(block, "toolUse"):
                tool = tools[index]
                tool.id, tool.name = use.get("toolUseId") or tool.id, use.get("name") or tool.name
                _add_arguments(tool, use.get("input"))
                if use.get("type") == "server_tool_use":
                    is_hosted.add(index)
    answer.tools = [tool for index, tool in tools.items() if index not in is_hosted]
    answer.hosted = [hosted.as_hosted(tool) for index, tool in tools.items() if index in is_hosted]
    return answer


def bedrock_invoked(events: Events) -> Completion:
    """Read only the bill of InvokeModel, since each model has a body of its own."""
    answer = Completion()
    for event in events:
        if about := event.get("ResponseMetadata"):
            answer.id = about.get("RequestId")
            answer.usage = usage.of_bedrock_headers(about.get("HTTPHeaders"))
        elif metrics := bedrock_metrics(event):
            answer.usage = usage.of_bedrock_metrics(metrics)
    return answer


def bedrock_metrics(event: dict[str, Any]) -> Any:
    """Return the bill, if this is the last chunk of a streamed InvokeModel."""
    chunk = get(event, "chunk", "bytes") or b""
    return json.loads(chunk).get(_METRICS) if _METRICS.encode() in chunk else None


def embeddings(events: Events) -> Completion:
    reply = events[0] if events else {}
    if "ResponseMetadata" in reply:
        return bedrock_invoked(events)
    answer = Completion(_text(reply.get("model")) or None, usage=usage.of_embeddings(reply))
    answer.cost_usd = usage.stated_cost(reply.get("usage"))
    return answer


def media(events: Events) -> Completion:
    """Read only the bill, if stated, of images, audio, reranking and jobs that run later."""
    return _bill(events, usage.of_media)


def other_answer(events: Events) -> Completion:
    """Read only the bill, if stated, of text in any other format."""
    return _bill(events, usage.of_other_answer)


def _bill(events: Events, read: Callable[[Any], Usage]) -> Completion:
    reply = events[-1] if events else {}
    cost = usage.stated_cost(reply.get("usage"))
    return Completion(_text(reply.get("model")) or None, usage=read(reply), cost_usd=cost)


_ENDPOINTS: _Endpoints = (
    (re.compile(r"/chat/completions/?$"), chat),
    (re.compile(r"/responses$"), responses),
    (re.compile(r"/v1/messages$|/anthropic/models/[^/]+:(streamR|r)awPredict$"), anthropic),
    (re.compile(r":(streamG|g)enerateContent$"), gemini),
    (re.compile(r"/model/.+/converse$"), bedrock),
    (re.compile(r"/(embeddings|(api|v\d+)/embed)/?$|:(batchE|e)mbedContents?$"), embeddings),
    (re.compile(r"embed[^/]*(:predict|/invoke)$|/pipeline/feature-extraction"), embeddings),
    (re.compile(r"/images/(generations|edits|variations)$"), media),
    (re.compile(r"/audio/(speech|transcriptions|translations)$|/v\d+/rerank$"), media),
    (re.compile(r"/fine_tuning/jobs$|/v1/messages/batches$|:batchGenerateContent$"), media),
    (re.compile(r"models/[^/]+:(predict(LongRunning)?|(streamR|r)awPredict)$"), other_answer),
    (re.compile(r"/model/.+/(invoke|invoke-with-response-stream|converse-stream)$"), other_answer),
)
# Any application may have these paths, so they count only in a request that names a model.
_COMMON_ENDPOINTS: _Endpoints = (
    (re.compile(r"/completions$"), chat),
    (re.compile(r"/(chat|generate|generation|complete|interactions|compact)$"), other_answer),
    (re.compile(r"/(rerank(ing)?|classify|ocr|videos|remix|batches|runs)$"), media),
)


def dialect_at(url: str) -> Dialect | None:
    """Return the reader for a URL's replies, or None unless a model is billed there."""
    return _dialect_at(url.partition("?")[0], _ENDPOINTS)


def possible_dialect_at(url: str) -> Dialect | None:
    """Return the reader for a URL that may as well be some other service's."""
    return _dialect_at(url.partition("?")[0], _COMMON_ENDPOINTS)


@lru_cache(maxsize=64)
def _dialect_at(path: str, endpoints: _Endpoints) -> Dialect | None:
    return next((dialect for pattern, dialect in endpoints if pattern.search(path)), None)


def _add_arguments(tool: ToolRequest, piece: Any) -> None:
    if isinstance(piece, str) and isinstance(tool.arguments, str):
        tool.arguments += piece
    elif piece or tool.arguments is None:
        tool.arguments = piece


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""
