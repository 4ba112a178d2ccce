"""Hand-made runs in crewtrace's own span format, with a fixed clock and repeatable ids.

    run = RunBuilder(name="support", case="a", experiment="v1")
    with run.task("triage", output="done"), run.agent("Clerk"), run.step():
        run.llm(input_tokens=100, output_tokens=20)
        run.tool("lookup", arguments={"id": 7}, result="found")
    save(store, run.finish(output="done"))

Each model or tool call takes one second. Each run starts an hour after the one made before it.
A run that is never finished has a top span with no end, as a killed process leaves it.
Every span takes `attributes={...}`, added to its own; a value of None removes one.
"""

import hashlib
import itertools
import json
from contextlib import contextmanager

from crewtrace import conventions as c

FIRST_START_NS = 1_735_689_600 * 10**9  # 2025-01-01 00:00 UTC
_OPERATIONS = {
    "crew": "invoke_workflow",
    "flow": "invoke_workflow",
    "agent": "invoke_agent",
    "llm": "chat",
    "tool": "execute_tool",
}
_made = itertools.count()


class RunBuilder:
    def __init__(
        self,
        name="support",
        case="a",
        experiment="v1",
        inputs=None,
        definition=None,
        *,
        kind="crew",
        started=None,  # a datetime
        run_id=None,
        user=None,
        session=None,
        metadata=None,
        paused=False,
        continues=None,  # the RunBuilder that the work began in
    ):
        number = next(_made)
        self.id = run_id or _digest(f"run {number}", 32)
        self.start_ns = FIRST_START_NS + number * 3600 * 10**9
        if started:
            self.start_ns = round(started.timestamp() * 10**6) * 1000
        self.spans = []  # take one out to lose it; the top span still counts it
        self._labels = {c.RUN_ID: self.id, c.CASE: case, c.EXPERIMENT: experiment}
        self._labels |= {c.USER: user, c.SESSION: session}
        self._now = 0.0
        self._made = 0
        self._open = []
        attributes = {c.RUN_ROOT: True, c.INPUTS: _json(inputs), c.DEFINITION: _json(definition)}
        attributes |= {c.METADATA: _json(metadata), c.PAUSED: paused or None}
        attributes |= {c.FIRST_RUN_ID: continues and continues.id}
        self._root = self._begin(kind, name, attributes)
        self._open.append(self._root)
        self.root_id = self._root["spanId"]

    @contextmanager
    def span(self, kind, subject, *, output=None, error=None, attributes=None):
        """Any span that holds others. Gives its id."""
        span = self._begin(kind, subject, {c.OUTPUT: _text(output), **(attributes or {})})
        self._open.append(span)
        yield span["spanId"]
        self._open.pop()
        self._end(span, error)

    def crew(self, name, definition=None, **more):
        return self._span_with("crew", name, {c.DEFINITION: _json(definition)}, **more)

    def method(self, name, route=None, **more):
        return self._span_with("method", name, {c.ROUTE: route}, **more)

    def task(self, name, skipped=False, **more):
        return self._span_with("task", name, {c.SKIPPED: skipped or None}, **more)

    def agent(self, role, retry=False, **more):
        return self._span_with("agent", role, {c.RETRY: retry or None}, **more)

    def step(self, thought=None, **more):
        parent = self._open[-1]["spanId"]
        siblings = [span for span in self.spans if span["parentSpanId"] == parent]
        number = 1 + sum(span["attributes"][c.KIND] == "step" for span in siblings)
        return self._span_with("step", None, {c.STEP_NUMBER: number, c.THOUGHT: thought}, **more)

    def llm(
        self,
        input_tokens=100,
        output_tokens=20,
        model="gpt-4o-mini",
        cost=None,
        error=None,
        *,
        refused=False,
        start=None,
        end=None,
        attributes=None,
    ):
        """A model call; None for a count means no usage. Without `cost`, the store prices it."""
        own = {
            c.PROVIDER: "openai",
            c.REQUEST_MODEL: model,
            c.INPUT_TOKENS: None if refused else input_tokens,
            c.OUTPUT_TOKENS: None if refused else output_tokens,
            c.COST_USD: None if cost is None else float(cost),
            c.REFUSED: refused or None,
        }
        return self._call("llm", model, own | (attributes or {}), error, start, end)

    def tool(
        self,
        name,
        arguments=...,
        result="done",
        outcome="ok",
        cut=False,
        delegation=False,
        start=None,
        end=None,
        *,
        error=None,
        executions=None,
        attributes=None,
    ):
        """A tool call. `arguments=None` means unrecorded; `outcome=None`, that it never ended.

        `cut` is True for the arguments, or "result". Times are seconds from the run's start.
        """
        if executions is None:
            executions = 0 if outcome in ("cached", "blocked") else 1
        own = {
            c.TOOL_NAME: name,
            c.TOOL_ARGUMENTS: _json({} if arguments is ... else arguments),
            c.TOOL_DELEGATION: delegation or None,
            c.CUT: [c.TOOL_RESULT if cut == "result" else c.TOOL_ARGUMENTS] if cut else None,
        }
        if outcome is None:
            return self._begin("tool", name, own | (attributes or {}), start)["spanId"]
        own |= {c.TOOL_RESULT: _text(result), c.TOOL_OUTCOME: outcome}
        own |= {c.TOOL_EXECUTIONS: executions}
        error = error or ("the tool failed" if outcome == "error" else None)
        return self._call("tool", name, own | (attributes or {}), error, start, end)

    def finish(
        self, output="done", error=None, state=None, duration=None, blind=(), attributes=None
    ):
        """End the run, and return it."""
        self._root["attributes"] |= {
            c.OUTPUT: None if error else _text(output),
            c.FLOW_STATE: _json(state),
            c.RUN_SPANS: self._made,
            c.RUN_BLIND: ([blind] if isinstance(blind, str) else list(blind)) or None,
            **(attributes or {}),
        }
        self._end(self._root, error, duration)
        return self

    def request(self):
        """The run as an OTLP/JSON export request."""
        spans = [span | {"attributes": _pairs(span["attributes"])} for span in self.spans]
        scope = {"scope": {"name": c.SCOPE_NAME}, "spans": spans}
        resource = {"attributes": _pairs({"service.name": "tests"})}
        return {"resourceSpans": [{"resource": resource, "scopeSpans": [scope]}]}

    def _span_with(self, kind, subject, own, attributes=None, **more):
        return self.span(kind, subject, attributes=own | (attributes or {}), **more)

    def _call(self, kind, subject, attributes, error, start, end):
        start = self._now if start is None else start
        span = self._begin(kind, subject, attributes, start)
        self._end(span, error, start + 1 if end is None else end)
        return span["spanId"]

    def _begin(self, kind, subject, attributes, start=None):
        self._made += 1
        operation = _OPERATIONS.get(kind)
        named = {
            c.WORKFLOW_NAME: subject if kind in ("crew", "flow") else None,
            c.AGENT_NAME: subject if kind == "agent" else None,
        }
        identity = {c.KIND: kind, c.SUBJECT: subject, c.OPERATION: operation}
        span = {
            "traceId": self.id,
            "spanId": _digest(f"span {self._made} of {self.id}", 16),
            "parentSpanId": self._open[-1]["spanId"] if self._open else "",
            "name": f"{operation or kind} {subject or attributes.get(c.STEP_NUMBER, '')}".strip(),
            "kind": 3 if kind == "llm" else 1,
            "startTimeUnixNano": self._nanoseconds(self._now if start is None else start),
            "attributes": self._labels | identity | named | attributes,
        }
        self.spans.append(span)
        return span

    def _end(self, span, error, end=None):
        end = self._now if end is None else end
        self._now = max(self._now, end)
        span["endTimeUnixNano"] = self._nanoseconds(end)
        if error:
            span["status"] = {"code": 2, "message": error}
            span["attributes"][c.ERROR_TYPE] = "RuntimeError"

    def _nanoseconds(self, seconds):
        return str(self.start_ns + round(seconds * 10**9))


def store_requests(store, requests):
    """Store parsed OTLP/JSON requests as `import` would, with no file between."""
    from crewtrace.ingest import otlp_json
    from crewtrace.store import direct_import
    from crewtrace.store.database import writing

    with writing(store) as db:
        for batch in direct_import._batches(s for each in requests for s in otlp_json.decode(each)):
            direct_import._store(db, batch)


def save(store, *runs):
    store_requests(store, [run.request() for run in runs])


def _digest(text, digits):
    return hashlib.sha256(text.encode()).hexdigest()[:digits]


def _json(value):
    return None if value is None else json.dumps(value)


def _text(value):
    return value if isinstance(value, str) else _json(value)


def _pairs(attributes):
    return [{"key": key, "value": _any(v)} for key, v in attributes.items() if v is not None]


def _any(value):
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    if isinstance(value, list):
        return {"arrayValue": {"values": [_any(item) for item in value]}}
    return {"stringValue": value}
