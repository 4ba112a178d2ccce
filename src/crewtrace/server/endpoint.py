"""Makes one attempt to send an encoded request to another OTLP endpoint."""

from __future__ import annotations

import gzip
import os
import re
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import SplitResult, unquote, urlsplit

import grpc
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from crewtrace import redaction
from crewtrace.errors import CrewtraceError

HEADERS_VARIABLE = "CREWTRACE_FORWARD_HEADERS"
_TIMEOUT_S = 15.0
_LONGEST_ANSWER = 1 << 16
_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_RETRIED_STATUSES = (429, 502, 503, 504)
_RETRIED_CODES = {
    "ABORTED",
    "CANCELLED",
    "DATA_LOSS",
    "DEADLINE_EXCEEDED",
    "OUT_OF_RANGE",
    "UNAVAILABLE",
}


class Unavailable(Exception):
    """The error for a request that the endpoint did not take, but may take later."""

    def __init__(self, why: str, wait_s: float = 0) -> None:
        super().__init__(why)
        self.wait_s = wait_s


class Refused(Exception):
    """The error for a request that the endpoint will never take."""

    def __init__(self, why: str, status: int | None = None) -> None:
        super().__init__(why)
        self.status = status  # of HTTP


class TooLarge(Refused):
    pass


class Endpoint:
    def __init__(self, url: str, flag: str = "--forward", variable: str = HEADERS_VARIABLE) -> None:
        parts = _parsed(url, flag, variable)
        headers = _headers(variable)
        self.host, self.port = parts.hostname, parts.port
        self._send: Callable[[bytes], bytes]
        if parts.scheme.startswith("grpc"):
            self._send = _OverGrpc(parts, headers)
        else:
            path = parts.path.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
            parts = parts._replace(path=path)
            headers |= {"content-type": "application/x-protobuf", "content-encoding": "gzip"}
            url = parts.geturl()
            self._send = lambda payload: post(url, gzip.compress(payload, 1), headers)
        self.name = parts._replace(query="").geturl()

    def send(self, payload: bytes) -> int:
        """Send a request, and count the spans it rejected. Raises Unavailable or Refused."""
        try:
            answer = ExportTraceServiceResponse.FromString(self._send(payload))
        except DecodeError:
            return 0  # some endpoints answer success in JSON, or in words
        return max(0, answer.partial_success.rejected_spans)


def _parsed(url: str, flag: str, variable: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url := url.strip())
        if parts.username or parts.password:
            raise CrewtraceError(f"give {flag}'s credentials in {variable}, not its URL")
        is_known = parts.scheme in ("http", "https", "grpc", "grpcs")
        if is_known and parts.hostname and parts.port != 0 and re.fullmatch("[!-~]+", url):
            return parts
    raise CrewtraceError(
        f"{flag} needs a URL such as http://localhost:14318, or for gRPC grpc://jaeger:4317."
        " With TLS, write https:// or grpcs://"
    )


def _headers(variable: str) -> dict[str, str]:
    """Parse headers in the form of OTEL_EXPORTER_OTLP_HEADERS, which may hold our own token."""
    headers = {}
    pairs = os.environ.get(variable, "").strip(" \t\r\n\"'").split(",")
    for number, pair in enumerate(filter(str.strip, pairs), 1):
        name, sign, value = (unquote(part).strip() for part in pair.partition("="))
        if not (sign and re.fullmatch(r"[A-Za-z0-9_.-]+", name) and re.fullmatch("[ -~]*", value)):
            raise CrewtraceError(
                f"header {number} in {variable} is not name=value in ASCII. Write"
                " authorization=Bearer TOKEN,x-scope-orgid=team"
            )
        headers[name.lower()] = value
    redaction.remember_secret(headers.get("authorization", "").rpartition(" ")[2])
    return headers


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Follows no redirect, which would drop the body and hand the headers to another host."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


@cache
def _opener() -> urllib.request.OpenerDirector:
    return urllib.request.build_opener(_NoRedirects)


def post(url: str, body: bytes, headers: dict[str, str]) -> bytes:
    """Post once, and give the answer. Raises Unavailable or Refused."""
    request = urllib.request.Request(url, body, {"user-agent": "crewtrace"} | headers)
    try:
        with _opener().open(request, timeout=_TIMEOUT_S) as response:
            return bytes(response.read(_LONGEST_ANSWER))
    except HTTPError as error:
        error.close()
        why = f"it answered {error.code} {error.reason}"
        if error.code in _RETRIED_STATUSES:
            raise Unavailable(why, _seconds(error.headers.get("retry-after", ""))) from None
        raise (TooLarge if error.code == 413 else Refused)(why, error.code) from None
    except (OSError, HTTPException) as error:
        raise Unavailable(str(getattr(error, "reason", error))) from None


def _seconds(retry_after: str) -> float:
    with suppress(ValueError):
        return int(retry_after)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0


class _OverGrpc:
    def __init__(self, parts: SplitResult, headers: dict[str, str]) -> None:
        options = [("grpc.max_reconnect_backoff_ms", 5000)]  # the default is two minutes
        target = parts.netloc if parts.port else f"{parts.netloc}:4317"
        self._channel = (
            grpc.secure_channel(target, grpc.ssl_channel_credentials(), options)
            if parts.scheme == "grpcs"
            else grpc.insecure_channel(target, options)
        )
        self._metadata = tuple(headers.items())

    def __call__(self, payload: bytes) -> bytes:
        try:
            export = self._channel.unary_unary(_EXPORT)
            return bytes(export(payload, timeout=_TIMEOUT_S, metadata=self._metadata))
        except grpc.RpcError as error:
            code, wait_s = error.code().name, _retry_delay(error)
            why = f"it answered {code}: {error.details()}"
            is_exhausted = code == "RESOURCE_EXHAUSTED"
            if code in _RETRIED_CODES or (is_exhausted and wait_s):
                raise Unavailable(why, wait_s) from None
            raise (TooLarge if is_exhausted else Refused)(why) from None


def _retry_delay(error: Any) -> float:
    encoded = dict(error.trailing_metadata() or ()).get("grpc-status-details-bin", b"")
    advice = error_details_pb2.RetryInfo()
    with suppress(DecodeError):
        if any(each.Unpack(advice) for each in status_pb2.Status.FromString(encoded).details):
            return max(0.001, float(advice.retry_delay.ToMilliseconds()) / 1000)
    return 0
