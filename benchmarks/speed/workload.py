"""The runs that every benchmark uses: 25 spans, about 2 KB a span, as a traced crew exports them.

The prompt and the history are sent again on each of 7 model calls. Tool results and answers are
new text in every run, drawn from a Zipf-distributed vocabulary so that they compress like prose.
"""

from __future__ import annotations

import itertools
import json
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

SPANS_PER_RUN = 25
FIRST_START_NS = 1_790_000_000 * 10**9
RUN_INTERVAL_NS = 10**9
# For each task and its agent, the tools that each step asks for.
PLAN = {
    ("assess", "Underwriter"): [["policy_lookup"], ["claims_history", "risk_score"], []],
    ("settle", "Claims Clerk"): [["policy_lookup"], ["issue_refund"], ["send_letter"], []],
}
FAULTS = ("skips the lookup", "a tool fails", "overspends")
FAULT_SHARE = 0.003  # of runs, for each fault
FAILURE = {"code": 2, "message": "TimeoutError: no answer"}

_letters = random.Random(0)
_WORDS = [
    "".join(_letters.choices("etaoinshrdlcumwfgypb", k=2 + min(rank // 12, _letters.randrange(9))))
    for rank in range(5000)
]
_CUMULATIVE = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def prose(rng: random.Random, characters: int) -> str:
    words = rng.choices(_WORDS, cum_weights=_CUMULATIVE, k=characters // 3)
    sentences = (" ".join(words[n : n + 14]).capitalize() for n in range(0, len(words), 14))
    return ". ".join(sentences)[:characters]


PROMPTS = {task: prose(random.Random(task), 2900) for task, _ in PLAN}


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
    def __init__(self, number: int) -> None:
        self.rng = rng = random.Random(number)
        self.trace_id = f"{rng.getrandbits(128):032x}"
        self.now = FIRST_START_NS + number * RUN_INTERVAL_NS
        self.fault = FAULTS[int(x)] if (x := rng.random() / FAULT_SHARE) < len(FAULTS) else None
        self.policy = f"P-{rng.randrange(10**6):06}"
        self.labels = {
            "crewtrace.run.id": self.trace_id,
            "crewtrace.case": f"case {number % 500}",
            "crewtrace.experiment": "main",
        }
        self.spans: list[Span] = []
        root = self.begin(None, "crew", "claims", "invoke_workflow", "gen_ai.workflow.name")
        answer = ""
        for (task, role), steps in PLAN.items():
            answer = self.task(root, task, role, steps, answer)
        inputs = json.dumps({"policy_id": self.policy})
        facts = {"crewtrace.run.root": True, "crewtrace.run.spans": SPANS_PER_RUN}
        self.end(root, {**facts, "crewtrace.inputs": inputs, "crewtrace.output": answer})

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

    def task(self, root: Span, name: str, role: str, steps: list, context: str) -> str:
        task = self.begin(root, "task", name)
        agent = self.begin(task, "agent", role, "invoke_agent", "gen_ai.agent.name")
        history = [
            _said("system", PROMPTS[name]),
            _said("user", f"Policy {self.policy}. {context}"),
        ]
        answer = prose(self.rng, 500)
        for number, tools in enumerate(steps, 1):
            step = self.begin(agent, "step", str(number))
            calls = [self.request(tool) for tool in tools]
            reply = {"role": "assistant", "parts": calls} if calls else _said("assistant", answer)
            self.model_call(step, history, reply, "tool_calls" if calls else "stop")
            history += [reply, *(self.tool_call(step, call) for call in calls)]
            self.end(step, {"crewtrace.step.number": number})
        self.end(agent, {"crewtrace.output": answer})
        self.end(task, {"crewtrace.output": answer})
        return answer

    def request(self, tool: str) -> dict:
        if tool == "policy_lookup" and self.fault == "skips the lookup":
            tool = "web_search"
        arguments = {"policy_id": self.policy}
        if tool == "issue_refund":
            arguments["amount"] = self.rng.randrange(10, 900)
        call_id = f"call_{self.rng.getrandbits(96):024x}"
        return {"type": "tool_call", "id": call_id, "name": tool, "arguments": arguments}

    def model_call(self, step: Span, history: list, reply: dict, reason: str) -> None:
        span = self.begin(step, "llm", "gpt-4o-mini", "chat", "gen_ai.request.model")
        sent, received = json.dumps(history), json.dumps([reply])
        tokens = len(sent) // 4 * (5 if self.fault == "overspends" else 1)
        self.end(
            span,
            {
                "gen_ai.provider.name": "openai",
                "gen_ai.response.model": "gpt-4o-mini-2024-07-18",
                "gen_ai.response.id": f"chatcmpl-{self.rng.getrandbits(112):028x}",
                "gen_ai.response.finish_reasons": [reason],
                "gen_ai.usage.input_tokens": tokens + self.rng.randrange(50),
                "gen_ai.usage.output_tokens": len(received) // 4,
                "gen_ai.usage.cache_read.input_tokens": tokens // 512 * 128,
                "gen_ai.input.messages": sent,
                "gen_ai.output.messages": received,
            },
        )

    def tool_call(self, step: Span, call: dict) -> dict:
        span = self.begin(step, "tool", call["name"], "execute_tool", "gen_ai.tool.name")
        span.failed = call["name"] == "risk_score" and self.fault == "a tool fails"
        result = prose(self.rng, 450)
        self.end(
            span,
            {
                "gen_ai.tool.call.id": call["id"],
                "gen_ai.tool.call.arguments": json.dumps(call["arguments"]),
                "gen_ai.tool.call.result": result,
                "crewtrace.tool.outcome": "error" if span.failed else "ok",
                "crewtrace.tool.executions": 1,
            },
        )
        part = {"type": "tool_call_response", "id": call["id"], "response": result}
        return {"role": "tool", "parts": [part]}


def _said(role: str, text: str) -> dict:
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def runs(count: int, first: int = 0) -> Iterator[list[Span]]:
    """Each run's spans in the order that they end, as an exporter sends them."""
    return (_Run(number).spans for number in range(first, first + count))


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


def write_lines(path: Path, count: int, first: int = 0) -> int:
    """OTLP/JSON Lines, a run a line. Returns the tokens that the runs hold."""
    total = 0
    with path.open("w") as file:
        for spans in runs(count, first):
            total += tokens(spans)
            print(as_json(spans), file=file)
    return total
