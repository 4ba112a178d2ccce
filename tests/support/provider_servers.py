"""A loopback server that speaks each provider's wire format and keeps the bill.

Chat completions are here too, for the faults that model_server.py does not script.
"""

from __future__ import annotations

import gzip
import json
import re
import struct
import threading
import zlib
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

VERSION = "answering-version-7"
THOUGHT = "The policy decides this."


@dataclass(frozen=True)
class Turn:
    text: str = ""
    tool: bool = False  # asks for policy_lookup(query="refunds")
    fields: dict | None = None  # a structured answer, as a tool call when the request forces one
    status: int = 200
    cut_by_length: bool = False
    breaks_off: bool = False  # the connection closes halfway through the body
    hangs: bool = False


@dataclass(frozen=True)
class Bill:
    """Input includes both cache counts, and output includes reasoning."""

    id: str
    input: int
    output: int
    cached: int
    written: int
    reasoning: int

    @property
    def fresh(self):
        return self.input - self.cached - self.written


@dataclass(frozen=True)
class Said:
    text: str
    tool: str | None
    arguments: dict
    cut: bool

    def reason(self, stop, tool, length):
        return length if self.cut else tool if self.tool else stop

    def halves(self):
        text = json.dumps(self.arguments) if self.tool else self.text
        return text[: len(text) // 2], text[len(text) // 2 :]


def chat(said, bill):
    head = {"id": bill.id, "created": 1, "model": VERSION}
    usage = {
        "prompt_tokens": bill.input,
        "completion_tokens": bill.output,
        "total_tokens": bill.input + bill.output,
        "prompt_tokens_details": {"cached_tokens": bill.cached},
        "completion_tokens_details": {"reasoning_tokens": bill.reasoning},
    }
    end = {"index": 0, "finish_reason": said.reason("stop", "tool_calls", "length")}
    message = {"role": "assistant", "content": said.text}
    deltas = [{"role": "assistant", "content": half} for half in said.halves()]
    if said.tool:
        call = {"id": "call_1", "type": "function"}
        function = {"name": said.tool, "arguments": json.dumps(said.arguments)}
        message["tool_calls"] = [{**call, "function": function}]
        pieces = [{**call, "function": {**function, "arguments": ""}}]
        pieces += [{"function": {"arguments": half}} for half in said.halves()]
        deltas = [{"role": "assistant", "tool_calls": [{"index": 0, **p}]} for p in pieces]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [{"choices": [{**end, "delta": {}}]}, {"choices": [], "usage": usage}]
    whole = {"object": "chat.completion", "choices": [{**end, "message": message}], "usage": usage}
    return {**head, **whole}, [{**head, "object": "chat.completion.chunk", **c} for c in chunks]


def responses(said, bill):
    content = [{"type": "output_text", "text": said.text, "annotations": []}]
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
    deltas = [{"type": "response.output_text.delta", "delta": half} for half in said.halves()]
    if said.tool:
        item = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": said.tool}
        item, deltas = {**item, "arguments": json.dumps(said.arguments)}, []
    summary = [{"type": "summary_text", "text": THOUGHT}]
    opened = {"id": bill.id, "object": "response", "model": VERSION, "output": []}
    whole = {
        **opened,
        "status": "incomplete" if said.cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if said.cut else None,
        "output": [{"type": "reasoning", "id": "rs_1", "summary": summary}, item],
        "usage": {
            "input_tokens": bill.input,
            "output_tokens": bill.output,
            "total_tokens": bill.input + bill.output,
            "input_tokens_details": {"cached_tokens": bill.cached},
            "output_tokens_details": {"reasoning_tokens": bill.reasoning},
        },
    }
    return whole, [
        {"type": "response.created", "response": {**opened, "status": "in_progress"}},
        *deltas,
        {"type": "response.output_item.done", "output_index": 1, "item": item},
        {"type": f"response.{whole['status']}", "response": whole},
    ]


def anthropic(said, bill):
    block, empty = {"type": "text", "text": said.text}, {"text": ""}
    deltas = [{"type": "text_delta", "text": half} for half in said.halves()]
    if said.tool:
        block = {"type": "tool_use", "id": "call_1", "name": said.tool, "input": said.arguments}
        empty = {"input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in said.halves()]
    usage = {
        "input_tokens": bill.fresh,
        "output_tokens": bill.output,
        "cache_read_input_tokens": bill.cached,
        "cache_creation_input_tokens": bill.written,
    }
    head = {"id": bill.id, "type": "message", "role": "assistant", "model": VERSION}
    end = {"stop_reason": said.reason("end_turn", "tool_use", "max_tokens"), "stop_sequence": None}
    opened = {**head, "content": [], "usage": {**usage, "output_tokens": 1}}
    return {**head, **end, "content": [block], "usage": usage}, [
        {"type": "message_start", "message": opened},
        {"type": "content_block_start", "index": 0, "content_block": {**block, **empty}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": bill.output}},
        {"type": "message_stop"},
    ]


def gemini(said, bill):
    def event(parts, usage, **end):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **end}
        head = {"responseId": bill.id, "modelVersion": VERSION}
        return {**head, "candidates": [candidate], "usageMetadata": usage}

    usage = {
        "promptTokenCount": bill.input,
        "cachedContentTokenCount": bill.cached,
        "candidatesTokenCount": bill.output - bill.reasoning,
        "thoughtsTokenCount": bill.reasoning,
        "totalTokenCount": bill.input + bill.output,
    }
    thought = {"text": THOUGHT, "thought": True}
    call = {"functionCall": {"name": said.tool, "args": said.arguments}}
    part = call if said.tool else {"text": said.text}
    end = {"finishReason": said.reason("STOP", "STOP", "MAX_TOKENS")}
    so_far = {"promptTokenCount": bill.input, "totalTokenCount": bill.input}
    stream = [event([thought], so_far), event([part], usage, **end)]
    return event([thought, part], usage, **end), stream


def bedrock(said, bill):
    usage = {
        "inputTokens": bill.fresh,
        "outputTokens": bill.output,
        "totalTokens": bill.input + bill.output,
        "cacheReadInputTokens": bill.cached,
        "cacheWriteInputTokens": bill.written,
    }
    billed = {"usage": usage, "metrics": {"latencyMs": 1}}
    end = {"stopReason": said.reason("end_turn", "tool_use", "max_tokens")}
    block, at, starts = {"text": said.text}, {"contentBlockIndex": 0}, []
    deltas = [{"text": half} for half in said.halves()]
    if said.tool:
        use = {"toolUseId": "call_1", "name": said.tool}
        block = {"toolUse": {**use, "input": said.arguments}}
        starts = [{"contentBlockStart": {**at, "start": {"toolUse": use}}}]
        deltas = [{"toolUse": {"input": half}} for half in said.halves()]
    return {"output": {"message": {"role": "assistant", "content": [block]}}, **end, **billed}, [
        {"messageStart": {"role": "assistant"}},
        *starts,
        *({"contentBlockDelta": {**at, "delta": delta}} for delta in deltas),
        {"contentBlockStop": at},
        {"messageStop": end},
        {"metadata": billed},
    ]


def ollama(said, bill):
    """Ollama's own API, which crewtrace does not read: its counts come through LiteLLM."""
    counts = {"prompt_eval_count": bill.input, "eval_count": bill.output}
    message = {"role": "assistant", "content": said.text}
    return {"model": VERSION, "message": message, "done": True, **counts}, []


def server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def aws_frame(event):
    ((kind, payload),) = event.items()
    fields = {":event-type": kind, ":message-type": "event", ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack("!BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack("!II", 16 + len(headers) + len(body), len(headers))
    frame = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + body
    return frame + struct.pack("!I", zlib.crc32(frame))


ROUTES = {
    "/chat/completions": chat,
    "/responses": responses,
    "/v1/messages": anthropic,
    "enerateContent": gemini,
    "/converse": bedrock,
    "/api/chat": ollama,
}


class Providers(ThreadingHTTPServer):
    """The n-th request gets the n-th turn, and the last turn repeats."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.asked = threading.Event()
        self.closing = threading.Event()
        self.requests = []
        self.bills = []
        self.turns = [Turn("approved")]

    def will(self, *turns):
        self.turns = list(turns)

    def next_turn(self, request):
        with self.lock:
            self.requests.append(request)
            turn = self.turns.pop(0) if len(self.turns) > 1 else self.turns[0]
            n = len(self.requests)
            bill = Bill(f"reply-{n}", 1000 + n, 100 + n, 300 + n, 200 + n, 30 + n)
            if turn.status == 200:
                self.bills.append(bill)
        self.asked.set()
        return turn, bill

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose


def _said(turn, request):
    if turn.tool:
        return Said("", "policy_lookup", {"query": "refunds"}, False)
    if turn.fields is None:
        return Said(turn.text, None, {}, turn.cut_by_length)
    choice = request.get("tool_choice") or request.get("toolConfig", {}).get("toolChoice")
    if isinstance(choice, dict):
        name = (choice.get("function") or choice.get("tool") or choice)["name"]
        return Said("", name, turn.fields, False)
    return Said(json.dumps(turn.fields), None, {}, False)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if re.search(r"count.?tokens|input_tokens", self.path, re.IGNORECASE):  # free of charge
            return self._send(200, b'{"input_tokens": 9, "inputTokens": 9, "totalTokens": 9}')
        speak = next((speak for route, speak in ROUTES.items() if route in self.path), None)
        if speak is None:
            return self._send(404, b"{}")
        turn, bill = self.server.next_turn(request)
        if turn.hangs:
            self.close_connection = True
            return self.server.closing.wait(10)
        if turn.status != 200:
            error = {"error": {"code": turn.status, "message": "scripted"}}
            if speak is bedrock and turn.status == 400:
                error["__type"] = "ValidationException"
            return self._send(turn.status, json.dumps(error).encode())

        whole, events = speak(_said(turn, request), bill)
        if not (request.get("stream") or "stream" in self.path):
            return self._send(200, json.dumps(whole).encode(), request_id=bill.id)
        frames = [(aws_frame if speak is bedrock else server_sent)(event) for event in events]
        if speak is chat:
            frames.append(b"data: [DONE]\n\n")
        kind = "application/vnd.amazon.eventstream" if speak is bedrock else "text/event-stream"
        sent = len(b"".join(frames[: len(frames) // 2])) if turn.breaks_off else None
        return self._send(200, b"".join(frames), kind, bill.id, sent)

    def _send(self, status, body, kind="application/json", request_id="", sent=None):
        self.send_response(status)
        if sent is None and "X-Stainless-Lang" in self.headers:  # OpenAI and Anthropic compress
            body = gzip.compress(body)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("x-amzn-RequestId", request_id)
        self.send_header("retry-after-ms", "1")  # keeps the client's back-off short
        self.send_header("Connection", "close")  # each async test has its own event loop
        self.end_headers()
        self.wfile.write(body[:sent])

    def log_message(self, format, *args):
        pass


@pytest.fixture
def providers():
    with Providers() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
