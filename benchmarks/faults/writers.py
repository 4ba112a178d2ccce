"""Three ways to make a run: a real crew, the recorder alone, and a client of the sidecar."""

from __future__ import annotations

import http.client
import logging
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from crewai import Agent, Crew, Task
from crewai.tools import BaseTool
from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData

import crewtrace
from benchmarks.faults.ledger import Ledger
from benchmarks.faults.processes import FORK, expect, main_with, running, wait_for
from crewtrace import conventions as names
from crewtrace.server import lifecycle
from crewtrace.store.location import locate
from crewtrace.store.spool import SpoolWriter
from crewtrace.testing import ScriptedLLM, ToolCall
from crewtrace.tracing import faults, spans

STALE = "stale"  # the case of runs that are there to be pruned
PRUNE = ("prune", "--older-than", "10d")
_ANSWER = "approved"
_USAGE = {names.INPUT_TOKENS: 900, names.OUTPUT_TOKENS: 40}
_WORDS = "claim policy refund cellar window lapsed covered amount excess insured".split()  # noqa: SIM905


def _prose(rng: random.Random) -> str:
    """Now and then many pages long, so that a write can be torn."""
    return " ".join(rng.choices(_WORDS, k=rng.choice([10] * 12 + [200] * 7 + [4000])))


def _new_case() -> str:
    return os.urandom(8).hex()


def _drops() -> int:
    """A span is acknowledged when its call returns, unless crewtrace said that it dropped it."""
    return faults.counts["spool"]


def trace_into(store: Path) -> None:
    logging.getLogger("crewtrace").disabled = True  # its warnings are still counted
    crewtrace.instrument(store)


def kick_off(ledger: Ledger, in_tool: Callable[[], object] = lambda: None) -> bool:
    """A real crew, which must come out as it would untraced. False if spans were dropped."""
    asked = []

    class Lookup(BaseTool):
        def _run(self, query: str) -> str:
            asked.append(query)
            in_tool()
            return "30 days"

    clerk = Agent(
        role="Clerk",
        goal="Help",
        backstory="Careful",
        llm=ScriptedLLM([ToolCall("lookup", {"query": "refunds"}), _ANSWER]),
        tools=[Lookup(name="lookup", description="Look something up.")],
    )
    task = Task(description="Decide", expected_output="Text", agent=clerk)
    case, drops = _new_case(), _drops()
    with crewtrace.label(case=case):
        answer = Crew(agents=[clerk], tasks=[task]).kickoff().raw
    expect((answer, asked) == (_ANSWER, ["refunds"]), f"a crew was harmed: {answer!r}, {asked}")
    expect(not faults.counts["fault"], "crewtrace failed inside a crew's process")
    if is_whole := _drops() == drops:
        ledger.run(case)
    return is_whole


def record(ledger: Ledger, rng: random.Random, between: Callable[[], object] = lambda: 0) -> bool:
    """A crew's spans without the cost of CrewAI. False if some were dropped."""
    case, drops_at_start = _new_case(), _drops()

    def end(span: spans.LiveSpan, output: str | None = None) -> None:
        drops = _drops()
        span.end()
        if _drops() == drops:
            ids = span.record.trace_id, span.record.span_id
            ledger.span(case, *ids, output)

    with crewtrace.label(case=case):
        root = spans.start("crew", "claims")
    for kind in ("llm", "tool", "llm"):
        span = spans.start(kind, "gpt-4o" if kind == "llm" else "lookup", parent=root)
        between()
        result = _prose(rng) if kind == "tool" else None
        span.set({names.TOOL_RESULT: result} if result else _USAGE)
        end(span, result)
    end(root)
    expect(not faults.counts["fault"], "crewtrace failed inside a crew's process")
    if is_whole := _drops() == drops_at_start:
        ledger.run(case)
    return is_whole


def _otlp_run(case: str, result: str, start_ns: int) -> list[Span]:
    """Children first."""
    trace_id, root_id = os.urandom(16), os.urandom(8)
    chat = {names.OPERATION: "chat", names.REQUEST_MODEL: "gpt-4o"}
    tool = {names.OPERATION: "execute_tool", names.TOOL_NAME: "lookup", names.TOOL_RESULT: result}
    agent = {names.OPERATION: "invoke_agent", names.AGENT_NAME: "Clerk", names.CASE: case}
    return [
        Span(
            trace_id=trace_id,
            span_id=root_id if attributes is agent else os.urandom(8),
            parent_span_id=b"" if attributes is agent else root_id,
            name=attributes[names.OPERATION],
            start_time_unix_nano=start_ns + offset_ns,
            end_time_unix_nano=start_ns + 10**6,
            attributes=[{"key": k, "value": {"string_value": v}} for k, v in attributes.items()],
        )
        for attributes, offset_ns in ((chat, 1), (tool, 2), (chat, 3), (agent, 0))
    ]


def _request(sent: list[Span]) -> bytes:
    return TracesData(resource_spans=[{"scope_spans": [{"spans": sent}]}]).SerializeToString()


def add_stale_run(store: Path) -> None:
    month_ago_ns = time.time_ns() - 30 * 86_400 * 10**9
    SpoolWriter(locate(store)).append(_request(_otlp_run(STALE, "old", month_ago_ns)))


class Sidecar:
    """`crewtrace serve` on free loopback ports, and its client."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._port = FORK.RawValue("i")

    def serve(self) -> None:
        def note_port(line: str) -> None:
            if line.startswith("OTLP/HTTP"):
                self._port.value = int(line.rpartition(":")[2])

        lifecycle.say = note_port
        main_with("serve", "--store", self._store, "--http-port", 0, "--grpc-port", 0)

    def forget_port(self) -> None:
        """Before a kill, after which the port may be anyone's."""
        self._port.value = 0

    @contextmanager
    def serving(self) -> Iterator[Sidecar]:
        def quietly() -> None:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            self.serve()

        with running(quietly) as child:
            wait_for(lambda: self._port.value or not child.is_alive(), "the sidecar")
            expect(child.is_alive(), "the sidecar did not start")
            try:
                yield self
            finally:
                self.forget_port()

    def post(self, body: bytes, media_type: str = "application/x-protobuf", **headers: str) -> int:
        """The HTTP status, or 0 for no answer."""
        with suppress(OSError, http.client.HTTPException):
            if port := self._port.value:
                with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as client:
                    named = {name.replace("_", "-"): value for name, value in headers.items()}
                    client.request("POST", "/v1/traces", body, {"content-type": media_type} | named)
                    return client.getresponse().status
        return 0

    def send(self, ledger: Ledger, rng: random.Random, *, insist: bool = False) -> bool:
        """A run in two requests. With `insist`, each is sent again until it is answered 200."""
        case, result = _new_case(), _prose(rng)
        run = _otlp_run(case, result, time.time_ns())
        for part in (run[:3], run[3:]):
            while (status := self.post(_request(part))) != 200:
                expect(status == (0 if insist else 503), f"the sidecar answered {status}")
                if not insist:
                    return False
                time.sleep(0.05)
            for span in part:
                output = result if span is run[1] else None
                ledger.span(case, span.trace_id.hex(), span.span_id.hex(), output)
        ledger.run(case)
        return True
