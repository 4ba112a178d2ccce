"""Three ways to make a run: a real crew, the recorder alone, and a client of the sidecar."""

from __future__ import annotations

import http.client
import json
import logging
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import grpc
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
_STAYING = (None, "ada", "grace")  # users who are never erased
_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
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


def trace_into(store: Path | str) -> None:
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


def record(
    ledger: Ledger,
    rng: random.Random,
    between: Callable[[], object] = lambda: 0,
    *,
    is_scored: bool = False,
) -> bool:
    """A crew's spans without the cost of CrewAI. False if some were dropped."""
    case, drops_at_start = _new_case(), _drops()

    def end(span: spans.LiveSpan, output: str | None = None) -> None:
        drops = _drops()
        span.end()
        if _drops() == drops:
            ids = span.record.trace_id, span.record.span_id
            ledger.span(case, *ids, output)

    with crewtrace.label(case=case, user=rng.choice(_STAYING)):
        root = spans.start("crew", "claims")
    for kind in ("llm", "tool", "llm"):
        span = spans.start(kind, "gpt-4o" if kind == "llm" else "lookup", parent=root)
        between()
        result = _prose(rng) if kind == "tool" else None
        span.set({names.TOOL_RESULT: result} if result else _USAGE)
        end(span, result)
    end(root)
    if is_scored:
        crewtrace.score(root.record.trace_id, "thumbs", value := rng.random())
        if _drops() == drops_at_start:
            ledger.score(root.record.trace_id, value)
    expect(not faults.counts["fault"], "crewtrace failed inside a crew's process")
    if is_whole := _drops() == drops_at_start:
        ledger.run(case)
    return is_whole


def _otlp_run(case: str, result: str, start_ns: int) -> list[Span]:
    """Children first. The run's user is named after its trace."""
    trace_id, root_id = os.urandom(16), os.urandom(8)
    chat = {names.OPERATION: "chat", names.REQUEST_MODEL: "gpt-4o"}
    tool = {names.OPERATION: "execute_tool", names.TOOL_NAME: "lookup", names.TOOL_RESULT: result}
    agent = {names.OPERATION: "invoke_agent", names.AGENT_NAME: "Clerk", names.CASE: case}
    agent[names.USER] = user_of(trace_id.hex())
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


def add_stale_run(store: Path | str) -> None:
    month_ago_ns = time.time_ns() - 30 * 86_400 * 10**9
    SpoolWriter(locate(store)).append(_request(_otlp_run(STALE, "old", month_ago_ns)))


def user_of(trace_id: str) -> str:
    return f"user-{trace_id}"


def erase_someone(store: Path | str, ledger: Ledger, note: Path) -> None:
    """Store a scored run, erase its user, and send it again. `note` lets a successor go on."""
    if not note.exists():
        run = _otlp_run(_new_case(), "private", time.time_ns())
        (draft := note.with_suffix(".new")).write_bytes(_request(run))
        draft.rename(note)
    request = note.read_bytes()
    trace_id = TracesData.FromString(request).resource_spans[0].scope_spans[0].spans[0].trace_id

    def send() -> None:
        SpoolWriter(locate(store)).append(request)
        crewtrace.score(trace_id.hex(), "thumbs", False, reason="private")

    send()
    if main_with("prune", "--user", user_of(trace_id.hex()), "--store", store) == 0:
        note.unlink()
        ledger.erasure(trace_id.hex())
        send()


class Sidecar:
    """`crewtrace serve` on free loopback ports, and its client."""

    def __init__(self, store: Path | str) -> None:
        self._store = store
        self._port, self._grpc_port = FORK.RawValue("i"), FORK.RawValue("i")
        self.grpc_answers = FORK.RawValue("i")
        self.twin: SpoolWriter | None = None  # another sidecar's, which gets some requests too

    def serve(self) -> None:
        def note_port(line: str) -> None:
            if line.startswith("OTLP/"):
                port = self._port if line.startswith("OTLP/HTTP") else self._grpc_port
                port.value = int(line.rpartition(":")[2])

        lifecycle.say = note_port
        main_with("serve", "--store", self._store, "--http-port", 0, "--grpc-port", 0)

    def forget_port(self) -> None:
        """Before a kill, after which the port may be anyone's."""
        self._port.value = self._grpc_port.value = 0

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

    def post(
        self,
        body: bytes,
        media_type: str = "application/x-protobuf",
        path: str = "/v1/traces",
        **headers: str,
    ) -> int:
        """The HTTP status, or 0 for no answer."""
        with suppress(OSError, http.client.HTTPException):
            if port := self._port.value:
                with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as client:
                    named = {name.replace("_", "-"): value for name, value in headers.items()}
                    client.request("POST", path, body, {"content-type": media_type} | named)
                    return client.getresponse().status
        return 0

    def _export(self, body: bytes) -> int:
        """Send over gRPC. Gives 200, or 0 for a call that failed."""
        with suppress(grpc.RpcError):
            if port := self._grpc_port.value:
                direct = [("grpc.enable_http_proxy", 0)]
                with grpc.insecure_channel(f"127.0.0.1:{port}", direct) as channel:
                    # No timeout: gRPC would count it from the clock that the harness sets back.
                    channel.unary_unary(_EXPORT)(body)
                    self.grpc_answers.value += 1
                    return 200
        return 0

    def send(
        self, ledger: Ledger, rng: random.Random, *, insist: bool = False, over_grpc: bool = False
    ) -> bool:
        """A run in two requests. With `insist`, each is sent until it is taken, and a score too."""

        def is_taken(attempt: Callable[..., int], *request: object) -> bool:
            while (status := attempt(*request)) != 200:
                expect(status == (0 if insist else 503), f"the sidecar answered {status}")
                if not insist:
                    return False
                time.sleep(0.05)
            return True

        case, result = _new_case(), _prose(rng)
        run = _otlp_run(case, result, time.time_ns())
        trace_id = run[0].trace_id.hex()
        for part in (run[:3], run[3:]):
            if self.twin and rng.random() < 0.5:
                self.twin.append(_request(part))
            if not is_taken(self._export if over_grpc else self.post, _request(part)):
                return False
            for span in part:
                ledger.span(case, trace_id, span.span_id.hex(), result if span is run[1] else None)
        ledger.run(case)
        if insist and not over_grpc:
            score = {"run_id": trace_id, "name": "thumbs", "value": rng.random()}
            is_taken(self.post, json.dumps(score).encode(), "application/json", "/v1/scores")
            ledger.score(trace_id, score["value"])
        return True
