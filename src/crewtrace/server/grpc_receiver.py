"""Receives OTLP over gRPC."""

from __future__ import annotations

import asyncio
from typing import Any

import grpc

from crewtrace.server.access import Access
from crewtrace.server.intake import LARGEST_REQUEST, READ_WITHIN_S, Intake, overloaded, too_slow
from crewtrace.server.refusal import Refusal

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
_CODES = {code.value[0]: code for code in grpc.StatusCode}
# A message's size is known only once it is in memory, so the reads are limited by number.
_MOST_READING = 4
_MOST_CALLS = 256


def server(intake: Intake, access: Access) -> Any:
    """Make a grpc.aio.Server with no port yet. Call it within the event loop."""
    # On the wire a unary call is a stream of one. As a stream, it can be refused before it is read.
    export = grpc.stream_unary_rpc_method_handler(_Receiver(intake, access).export)
    return grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(_SERVICE, {"Export": export})],
        options=[
            ("grpc.max_receive_message_length", LARGEST_REQUEST),
            ("grpc.so_reuseport", 0),  # or two sidecars would silently share a port
            ("grpc.http2.bdp_probe", 0),  # or calls that wait could buffer whole messages
            ("grpc.http2.lookahead_bytes", 256 << 10),
        ],
    )


class _Receiver:
    def __init__(self, intake: Intake, access: Access) -> None:
        self._intake = intake
        self._access = access
        self._reading = asyncio.Semaphore(_MOST_READING)
        self._calls = 0

    async def export(self, _messages: object, context: Any) -> bytes:
        self._calls += 1
        try:
            return await self._received(context)
        except Refusal as refusal:
            self._intake.activity.refused(refusal.reason)
            status = refusal.status()
            details = (("grpc-status-details-bin", status.SerializeToString()),)
            await context.abort(_CODES[status.code], status.message, details)
            raise
        finally:
            self._calls -= 1

    async def _received(self, context: Any) -> bytes:
        self._access.require_token(dict(context.invocation_metadata()).get("authorization", ""))
        if self._calls > _MOST_CALLS:
            raise overloaded()
        async with self._reading:
            try:
                body = await asyncio.wait_for(context.read(), READ_WITHIN_S)
            except asyncio.TimeoutError:
                raise too_slow() from None
        if body is grpc.aio.EOF:  # gRPC has refused it as too large, or the client has left
            raise Refusal("undecodable", "the call holds no message")
        with self._intake.room() as hold:
            hold(len(body))
            return bytes((await self._intake.take(body)).SerializeToString())
