"""The runs that every benchmark uses, as a traced crew exports them.

Each model call sends the prompt and the whole history again, which is most of a run's bytes.
"""

from __future__ import annotations

import json
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from benchmarks.speed import conversations
from benchmarks.speed.conversations import AGENTS, PROMPTS, Call, Turn

FIRST_START_NS = 1_790_000_000 * 10**9
RUN_INTERVAL_NS = 10**10
FAILURE = {"code": 2, "message": conversations.FAILURE}


@dataclass
class Span:
    trace_id: str
    span_id: str
    parent_id: str
    name: str
    start_ns: int
    attributes: dict
    end_ns: int = 0
    failed: bool = False


class _Run:
    def __init__(self, number: int, with_messages: bool) -> None:
        self.rng = rng = random.Random(number)
        self.with_messages = with_messages
        self.trace_id = f"{rng.getrandbits(128):032x}"
        self.now = FIRST_START_NS + number * RUN_INTERVAL_NS
        self.labels = {
            "crewtrace.run.id": self.trace_id,
            "crewtrace.case": f"case {number % 500}",
            "crewtrace.experiment": "main",
        }
        self.spans: list[Span] = []
        self.history = [_said("user", f"Claim {number}.")]
        self.characters = 0  # of the history's content, which is what is billed
        root = self.begin(None, "crew", "claims", "invoke_workflow", "gen_ai.workflow.name")
        answers = [self.task(root, *each) for each in conversations.conversation(number).items()]
        inputs = json.dumps({"claim": number})
        facts = {"crewtrace.run.root": True, "crewtrace.run.spans": len(self.spans) + 1}
        facts["session.id"] = _session(number)
        self.end(root, {**facts, "crewtrace.inputs": inputs, "crewtrace.output": answers[-1]})

    def begin(self, parent, kind, subject, operation=None, subject_key=None) -> Span:
        attributes = {"crewtrace.kind": kind, "crewtrace.subject": subject, **self.labels}
        if operation:
            attributes |= {"gen_ai.operation.name": operation, subject_key: subject}
        self.now += self.rng.randrange(10**5, 10**6)
        span_id, parent_id = f"{self.rng.getrandbits(64):016x}", parent.span_id if parent else ""
        name = f"{operation or kind} {subject}"
        return Span(self.trace_id, span_id, parent_id, name, self.now, attributes)

    def end(self, span: Span, attributes: dict) -> None:
        self.now += self.rng.randrange(10**6, 4 * 10**7)
        span.end_ns = self.now
        span.attributes |= attributes
        self.spans.append(span)

    def task(self, root: Span, name: str, turns: list[Turn]) -> str:
        task = self.begin(root, "task", name)
        agent = self.begin(task, "agent", AGENTS[name], "invoke_agent", "gen_ai.agent.name")
        for number, turn in enumerate(turns, 1):
            step = self.begin(agent, "step", str(number))
            calls = {f"call_{self.rng.getrandbits(96):024x}": call for call in turn.calls}
            self.model_call(step, PROMPTS[name], turn.text, calls)
            for call_id, call in calls.items():
                self.tool_call(step, call_id, call)
            self.end(step, {"crewtrace.step.number": number})
        self.end(agent, {"crewtrace.output": turns[-1].text})
        self.end(task, {"crewtrace.output": turns[-1].text})
        return turns[-1].text

    def model_call(self, step: Span, prompt: str, text: str, calls: dict[str, Call]) -> None:
        span = self.begin(step, "llm", "gpt-4o-mini", "chat", "gen_ai.request.model")
        parts = [
            {"type": "tool_call", "id": call_id, "name": call.tool, "arguments": call.arguments}
            for call_id, call in calls.items()
        ]
        reply = {"role": "assistant", "parts": parts} if calls else _said("assistant", text)
        read = len(prompt) + self.characters
        written = len(text) + sum(len(call.tool + str(call.arguments)) for call in calls.values())
        attributes = {
            "gen_ai.provider.name": "openai",
            "gen_ai.response.model": "gpt-4o-mini-2024-07-18",
            "gen_ai.response.id": f"chatcmpl-{self.rng.getrandbits(112):028x}",
            "gen_ai.response.finish_reasons": ["tool_calls" if calls else "stop"],
            "gen_ai.usage.input_tokens": read // 4,
            "gen_ai.usage.output_tokens": written // 4,
            "gen_ai.usage.cache_read.input_tokens": read // 2048 * 128,
        }
        if self.with_messages:
            sent = [_said("system", prompt), *self.history]
            attributes["gen_ai.input.messages"] = json.dumps(sent)
            attributes["gen_ai.output.messages"] = json.dumps([reply])
        self.now += round(10**9 * self.rng.lognormvariate(0, 0.8))
        self.end(span, attributes)
        self.history.append(reply)
        self.characters += written

    def tool_call(self, step: Span, call_id: str, call: Call) -> None:
        span = self.begin(step, "tool", call.tool, "execute_tool", "gen_ai.tool.name")
        span.failed = call.result is None
        result = conversations.FAILURE if call.result is None else call.result
        self.end(
            span,
            {
                "gen_ai.tool.call.id": call_id,
                "gen_ai.tool.call.arguments": json.dumps(call.arguments),
                "gen_ai.tool.call.result": result,
                "crewtrace.tool.outcome": "error" if span.failed else "ok",
                "crewtrace.tool.executions": 1,
            },
        )
        part = {"type": "tool_call_response", "id": call_id, "response": result}
        self.history.append({"role": "tool", "parts": [part]})
        self.characters += len(result)


def _session(number: int) -> str:
    """Share each 20 runs among 8 conversations at random, so that they have 1 to 8 turns or so."""
    return f"chat {number // 20}-{random.Random(-number).randrange(8)}"


def _said(role: str, text: str) -> dict:
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def runs(count: int, first: int = 0, *, with_messages: bool = True) -> Iterator[list[Span]]:
    """Each run's spans in the order that they end, as an exporter sends them."""
    return (_Run(number, with_messages).spans for number in range(first, first + count))


def tokens(spans: Iterable[Span]) -> int:
    keys = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens")
    return sum(span.attributes.get(key, 0) for span in spans for key in keys)


def as_json(spans: Iterable[Span]) -> str:
    listed = [
        {
            "traceId": span.trace_id,
            "spanId": span.span_id,
            "parentSpanId": span.parent_id,
            "name": span.name,
            "kind": 1,
            "startTimeUnixNano": str(span.start_ns),
            "endTimeUnixNano": str(span.end_ns),
            "attributes": [{"key": k, "value": _json_value(v)} for k, v in span.attributes.items()],
            "status": FAILURE if span.failed else {},
        }
        for span in spans
    ]
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "claims"}}]}
    scoped = [{"scope": {"name": "crewtrace"}, "spans": listed}]
    request = {"resourceSpans": [{"resource": resource, "scopeSpans": scoped}]}
    return json.dumps(request, separators=(",", ":"))


def _json_value(value: object) -> dict:
    if isinstance(value, list):
        return {"arrayValue": {"values": [_json_value(item) for item in value]}}
    if isinstance(value, bool):
        return {"boolValue": value}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def as_protobuf(spans: Iterable[Span]) -> bytes:
    request = TracesData()
    by_resource = request.resource_spans.add()
    by_resource.resource.attributes.add(key="service.name").value.string_value = "claims"
    by_scope = by_resource.scope_spans.add(scope={"name": "crewtrace"})
    for span in spans:
        by_scope.spans.add(
            trace_id=bytes.fromhex(span.trace_id),
            span_id=bytes.fromhex(span.span_id),
            parent_span_id=bytes.fromhex(span.parent_id),
            name=span.name,
            kind=1,
            start_time_unix_nano=span.start_ns,
            end_time_unix_nano=span.end_ns,
            attributes=[{"key": k, "value": _proto_value(v)} for k, v in span.attributes.items()],
            status=FAILURE if span.failed else {},
        )
    return request.SerializeToString()


def _proto_value(value: object) -> dict:
    if isinstance(value, list):
        return {"array_value": {"values": [_proto_value(item) for item in value]}}
    return {{bool: "bool_value", int: "int_value", str: "string_value"}[type(value)]: value}


class Written(NamedTuple):
    spans: int
    tokens: int


def write_lines(path: Path, each_run: Iterable[list[Span]]) -> Written:
    """OTLP/JSON Lines, a run a line."""
    span_count = token_count = 0
    with path.open("w") as file:
        for spans in each_run:
            span_count += len(spans)
            token_count += tokens(spans)
            print(as_json(spans), file=file)
    return Written(span_count, token_count)
