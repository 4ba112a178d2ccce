"""Sends stored spans to an OTLP endpoint, for `crewtrace export --endpoint`."""

from __future__ import annotations

import time
from collections.abc import Iterable

from crewtrace.errors import CrewtraceError
from crewtrace.ingest.otlp_encoder import to_protobuf
from crewtrace.model.span import Span
from crewtrace.server.endpoint import Endpoint, Refused, TooLarge, Unavailable
from crewtrace.text import count

HEADERS_VARIABLE = "CREWTRACE_EXPORT_HEADERS"
WAITS_S = (0.5, 1.0, 2.0, 4.0, 8.0)  # between the attempts at one request
_LONGEST_WAIT_S = 60.0  # whatever the endpoint asks for


class Sender:
    def __init__(self, url: str) -> None:
        self._endpoint = Endpoint(url, "--endpoint", HEADERS_VARIABLE)
        self.name = self._endpoint.name
        self._taken = self._rejected = 0

    def send(self, pieces: Iterable[list[Span]]) -> None:
        """Send the spans, with retries. Raises CrewtraceError unless the endpoint took them all."""
        try:
            for piece in pieces:
                self._send(piece)
        except (Refused, Unavailable) as error:
            advice = "Check the URL and that it is running"
            if isinstance(error, Refused):
                advice = f"Check the URL, and any credentials in {HEADERS_VARIABLE}"
            raise CrewtraceError(
                f"cannot send to {self.name}: {error}. It had taken {count(self._taken, 'span')}."
                f" {advice}, then export again"
            ) from None
        if self._rejected:
            raise CrewtraceError(
                f"{self.name} rejected {count(self._rejected, 'span')} and took {self._taken:,}."
                " Its own log may say why"
            )

    def _send(self, spans: list[Span]) -> None:
        try:
            rejected = self._insist(to_protobuf(spans))
        except TooLarge:
            if len(spans) == 1:
                self._rejected += 1
                return
            self._send(spans[: len(spans) // 2])
            self._send(spans[len(spans) // 2 :])
        else:
            self._rejected += rejected
            self._taken += len(spans) - rejected

    def _insist(self, payload: bytes) -> int:
        for wait_s in WAITS_S:
            try:
                return self._endpoint.send(payload)
            except Unavailable as error:
                time.sleep(max(wait_s, min(error.wait_s, _LONGEST_WAIT_S)))
        return self._endpoint.send(payload)
