"""Records tools that a provider runs while it answers: web search, code, files and remote MCP.

They are read from the reply, and recorded as tool calls beside the model call.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from crewtrace import conventions as names
from crewtrace import pricing
from crewtrace.integrations.completion import watching
from crewtrace.integrations.llm_clients.answers import Completion, HostedCall, ToolRequest, get
from crewtrace.tracing import spans
from crewtrace.tracing.spans import LiveSpan

Json = dict[str, Any]
ANTHROPIC_CALLS = ("server_tool_use", "mcp_tool_use")

# One name for each kind of tool, so that a rule holds whichever provider answers.
_COMMON_NAMES = {
    **dict.fromkeys(("google_search", "nova_grounding", "browser_search", "search"), "web_search"),
    **dict.fromkeys(("code_interpreter", "nova_code_interpreter", "python"), "code_execution"),
    **dict.fromkeys(("bash_code_execution", "text_editor_code_execution"), "code_execution"),
    "url_context": "web_fetch",
}
# Items of the Responses API that the caller has to run.
_FOR_THE_CALLER = ("function", "custom_tool", "computer", "local_shell", "apply_patch")
_RESULTS = ("output", "outputs", "results", "result")
_NO_ARGUMENT = ("id", "type", "status", "call_id", "error", *_RESULTS)


def record(answer: Completion, beside: LiveSpan, model: str | None, provider: str | None) -> None:
    """Give each hosted call of the answer a span, under the parent of its model call."""
    for call in answer.hosted:
        with watching:
            alias = None if call.server else _COMMON_NAMES.get(call.name)
            cost = pricing.own_tool_price(call.name, alias)
            if not call.billed_uses or answer.cost_usd is not None:
                cost = 0.0
            attributes = {
                names.TOOL_HOSTED: True,
                names.TOOL_ALIAS: alias,
                names.TOOL_SERVER: call.server,
                names.TOOL_CALL_ID: call.id,
                names.TOOL_ARGUMENTS: call.arguments,
                names.TOOL_RESULT: call.result,
                names.TOOL_OUTCOME: "error" if call.error else "ok",
                names.TOOL_EXECUTIONS: 0 if beside.notes.get("replayed") else 1,
                names.REPLAYED: beside.notes.get("replayed"),
                names.TOOL_BILLED_USES: call.billed_uses,
                names.COST_USD: cost and cost * call.billed_uses,
                names.PROVIDER: provider,
                names.REQUEST_MODEL: model,
                names.RESPONSE_MODEL: answer.model,
            }
            spans.start("tool", call.name, attributes, parent=beside.parent).end(call.error)


def as_hosted(tool: ToolRequest) -> HostedCall:
    return HostedCall(str(tool.name), tool.arguments, id=tool.id)


def in_chat(events: Sequence[Json], bill: Any) -> list[HostedCall]:
    """Find hosted calls in chat completions: Groq lists them, and others leave citations."""
    executed: dict[object, HostedCall] = {}
    cited: list[Any] = []
    for event in events:
        cited = event.get("search_results") or event.get("citations") or cited
        for choice in event.get("choices") or ():
            message = choice.get("message") or choice.get("delta") or {}
            notes = message.get("annotations") or ()
            cited = cited + [note["url_citation"] for note in notes if "url_citation" in note]
            for tool in message.get("executed_tools") or ():
                call = HostedCall(tool["type"], tool.get("arguments"), tool.get("output"))
                executed[tool.get("index", len(executed))] = call
    searches = get(bill, "server_tool_use", "web_search_requests") or int(bool(cited))
    return list(executed.values()) or [HostedCall("web_search", None, cited or None)] * searches


def in_responses(items: Sequence[Json]) -> list[HostedCall]:
    """Find each `…_call` item that is not the caller's to run, so that new kinds are seen too."""
    answered = {item.get("call_id") for item in items if item.get("type") == "shell_call_output"}
    calls = []
    for item in items:
        kind = str(item.get("type"))
        name = kind.removesuffix("_call")
        is_callers = name in _FOR_THE_CALLER or item.get("execution") == "client"
        if name == kind or is_callers or (name == "shell" and item.get("call_id") not in answered):
            continue
        arguments = item.get("action") or {k: v for k, v in item.items() if k not in _NO_ARGUMENT}
        call = HostedCall(name, arguments, id=item.get("id"))
        if name != "image_generation":  # whose result is the image
            call.result = next((item[key] for key in _RESULTS if item.get(key)), None)
        if item.get("error") or item.get("status") == "failed":
            call.error = str(item.get("error") or "The provider says that it failed.")
        if name == "mcp":
            call.name, call.arguments = item["name"], item.get("arguments")
            call.server = item.get("server_label")
        if name in ("mcp", "tool_search") or get(arguments, "type") in (
            "open_page",
            "find_in_page",
        ):
            call.billed_uses = 0
        calls.append(call)
    return calls


def in_anthropic(
    blocks: Mapping[int, Json], calls: Mapping[int, ToolRequest], bill: Json
) -> list[HostedCall]:
    results = {block["tool_use_id"]: block for block in blocks.values() if "tool_use_id" in block}
    hosted = []
    for index, tool in calls.items():
        if blocks[index]["type"] in ANTHROPIC_CALLS:
            call, result = as_hosted(tool), results.get(tool.id, {})
            call.server, call.result = blocks[index].get("server_name"), _readable(result)
            call.error = get(result, "content", "error_code")
            if result.get("is_error"):
                call.error = "The server answered with an error."
            is_free = (
                call.server or call.error or call.name.startswith(("web_fetch", "tool_search"))
            )
            call.billed_uses = int(not is_free)
            hosted.append(call)
    # Searches that the provider's own code made have no block, but are on the bill.
    unlisted = get(bill, "server_tool_use", "web_search_requests") or 0
    unlisted -= sum(call.billed_uses for call in hosted if call.name == "web_search")
    return hosted + [HostedCall("web_search")] * unlisted


def in_gemini(events: Sequence[Json], model: str | None) -> list[HostedCall]:
    candidates = [candidate for event in events for candidate in event.get("candidates") or ()]
    parts = (part for each in candidates for part in get(each, "content", "parts") or ())
    calls = list(_code_runs(parts))
    grounding = {
        k: v for each in candidates for k, v in (each.get("groundingMetadata") or {}).items()
    }
    chunks = grounding.get("groundingChunks") or ()
    found = {
        kind: [c[kind] for c in chunks if kind in c] for kind in ("web", "retrievedContext", "maps")
    }
    if (queries := grounding.get("webSearchQueries") or []) or found["web"]:
        # Up to Gemini 2.5 a prompt is billed once, however many searches it makes.
        uses = 1 if str(model).startswith(("gemini-1", "gemini-2")) else max(len(queries), 1)
        calls.append(
            HostedCall("google_search", {"queries": queries}, found["web"], billed_uses=uses)
        )
    if found["retrievedContext"]:
        asked = {"queries": queries} if (queries := grounding.get("retrievalQueries")) else None
        calls.append(HostedCall("file_search", asked, found["retrievedContext"], billed_uses=0))
    if found["maps"]:
        calls.append(HostedCall("google_maps", None, found["maps"]))
    pages = (page for c in candidates for page in get(c, "urlContextMetadata", "urlMetadata") or ())
    for url, status in {p.get("retrievedUrl"): p.get("urlRetrievalStatus") for p in pages}.items():
        error = None if str(status).endswith("SUCCESS") else status
        calls.append(HostedCall("url_context", {"url": url}, error=error, billed_uses=0))
    return calls


def _code_runs(parts: Iterable[Json]) -> Iterator[HostedCall]:
    call = None
    for part in parts:
        if code := part.get("executableCode"):
            yield (call := HostedCall("code_execution", code, billed_uses=0))
        elif call and (result := part.get("codeExecutionResult")):
            call.result = result.get("output")
            call.error = (
                None if result.get("outcome") in ("OUTCOME_OK", None) else result["outcome"]
            )


def _readable(result: Json) -> Any:
    """Return a result's content, without the encrypted pages that only the provider can read."""
    content = result.get("content")
    if not isinstance(content, list):
        return content
    return [{k: v for k, v in each.items() if k != "encrypted_content"} for each in content]
