"""Decodes a request's body and writes it to the spool, whichever protocol brought it."""

from __future__ import annotations

import asyncio
import json
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from crewtrace.ingest import heartbeat_requests, otlp_json
from crewtrace.ingest.otlp_encoder import to_protobuf
from crewtrace.model.span import Span, Unreadable
from crewtrace.redaction import redact
from crewtrace.server import score_requests
from crewtrace.server.activity import Activity
from crewtrace.server.log import RecurringProblem
from crewtrace.server.refusal import Refusal
from crewtrace.server.sanitize import Cleaned, cleaned
from crewtrace.store.location import Location
from crewtrace.store.spool import SpoolFull, SpoolWriter
from crewtrace.tracing.settings import Content

LARGEST_REQUEST = 64 << 20  # bytes, after decompression
LARGEST_IN_FLIGHT = 2 * LARGEST_REQUEST  # bodies being read, or waiting their turn
READ_WITHIN_S = 60.0

_MOST_MEMBERS = 100  # of a gzip body; each one copies all that follows it
_INVALID = "a span needs a 16-byte trace id, an 8-byte span id, neither all zero, and sound times"


def too_large() -> Refusal:
    limit = f"{LARGEST_REQUEST >> 20} MiB"
    return Refusal("too_large", f"the request is over {limit} unpacked. Send smaller batches")


def too_slow() -> Refusal:
    return Refusal("too_slow", f"the request took over {READ_WITHIN_S:g} s to arrive. Send again")


def overloaded() -> Refusal:
    return Refusal("overloaded", "too many requests are under way. Send this one again shortly")


class Intake:
    """Takes requests from the event loop, and unpacks one at a time to bound memory."""

    def __init__(
        self,
        location: Location,
        content: Content,
        activity: Activity,
        pass_on: Callable[[Cleaned], None] | None = None,
    ) -> None:
        self.activity = activity
        self._spool = SpoolWriter(location)
        self._content = content
        self._pass_on = pass_on
        self._in_flight = 0
        self._worker = ThreadPoolExecutor(1, "crewtrace-intake")
        self._problem = RecurringProblem(
            "spans are being refused", "Spans are being accepted again."
        )

    @contextmanager
    def room(self) -> Iterator[Callable[[int], None]]:
        """Reserve memory for a body: call the function given with the size of each part."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            if held + size > LARGEST_REQUEST:
                raise too_large()
            if self._in_flight + size > LARGEST_IN_FLIGHT:
                raise overloaded()
            held += size
            self._in_flight += size

        try:
            yield hold
        finally:
            self._in_flight -= held

    async def take(
        self, body: bytes, *, is_json: bool = False, is_packed: bool = False
    ) -> ExportTraceServiceResponse:
        """Spool a request, and return once it would outlive this process. Raises Refusal."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._worker, self._take, body, is_json, is_packed)

    async def take_scores(self, body: bytes, *, is_packed: bool) -> int:
        """Spool scores as `take` does spans, and count them."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._worker, self._take_scores, body, is_packed)

    def close(self) -> None:
        self._worker.shutdown()

    def _take(self, body: bytes, is_json: bool, is_packed: bool) -> ExportTraceServiceResponse:
        problems: list[str] = []
        try:
            body = _unpacked(body) if is_packed else body
            body = _from_json(body, problems) if is_json else body
            body, open_spans = heartbeat_requests.unwrapped(body)
            request = cleaned(body, self._content)
        except Unreadable as error:
            raise Refusal("undecodable", redact(str(error))) from None
        if open_spans:  # never counted or passed on: each will come again, once it has ended
            self._append(cleaned(to_protobuf(open_spans), self._content).payload)
        if request.spans:
            self._write(request)
        response = ExportTraceServiceResponse()
        if rejected := len(problems) + request.invalid:
            self.activity.rejected("invalid", rejected)
            response.partial_success.rejected_spans = rejected
            response.partial_success.error_message = redact(problems[0]) if problems else _INVALID
        return response

    def _take_scores(self, body: bytes, is_packed: bool) -> int:
        try:
            spans = score_requests.as_spans(_unpacked(body) if is_packed else body)
        except Unreadable as error:
            raise Refusal("undecodable", redact(str(error))) from None
        if spans:
            self._write(cleaned(to_protobuf(spans), self._content))
        return len(spans)

    def _write(self, request: Cleaned) -> None:
        self._append(request.payload)
        self.activity.accepted(request.spans)
        if self._pass_on:
            self._pass_on(request)

    def _append(self, payload: bytes) -> None:
        try:
            self._spool.append(payload)
        except OSError as error:
            self._spool.close()  # the file may end in half a frame
            self._problem.began(error)
            if isinstance(error, SpoolFull):
                raise Refusal("backlog", "too many spans wait to be stored. Send again") from None
            raise Refusal("cannot_write", f"cannot store spans: {error.strerror}") from None
        self._problem.ended()


def _unpacked(data: bytes) -> bytes:
    whole = bytearray()
    for _ in range(_MOST_MEMBERS):
        if not data:
            break
        stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip or deflate
        try:
            whole += stream.decompress(data, LARGEST_REQUEST + 1 - len(whole))
        except zlib.error as error:
            raise Unreadable(f"the body is not as Content-Encoding says: {error}") from None
        if len(whole) > LARGEST_REQUEST:
            raise too_large()
        if not stream.eof:
            raise Unreadable("the compressed body ends early")
        data = stream.unused_data
    if data:
        raise Unreadable(f"the body is more than {_MOST_MEMBERS} gzip streams. Compress it as one")
    return bytes(whole)


def _from_json(body: bytes, problems: list[str]) -> bytes:
    try:
        request = json.loads(body or b"{}")
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"not JSON: {error}") from None
    if not isinstance(request, dict):
        raise Unreadable("not OTLP/JSON: expected an object with the field resourceSpans")
    try:
        spans = otlp_json.decode(request)
    except Unreadable as error:
        spans = _readable_spans(request, problems)
        if not problems:
            raise error
    return to_protobuf(spans)


def _readable_spans(request: Any, problems: list[str]) -> list[Span]:
    """Decode span by span, so that one bad span does not cost the client its batch."""
    spans = []
    try:
        for by_resource in request.get("resourceSpans") or ():
            for by_scope in by_resource.get("scopeSpans") or ():
                for span in by_scope.get("spans") or ():
                    alone = by_resource | {"scopeSpans": [by_scope | {"spans": [span | {}]}]}
                    try:
                        spans += otlp_json.decode({"resourceSpans": [alone]})
                    except Unreadable as error:
                        problems.append(str(error))
    except (AttributeError, TypeError):
        raise Unreadable("not OTLP/JSON: expected resourceSpans[].scopeSpans[].spans[]") from None
    return spans
