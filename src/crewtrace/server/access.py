"""Decides who may use the sidecar. Traces hold prompts, and any page can call loopback."""

from __future__ import annotations

import base64
import hmac
import ipaddress
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crewtrace import redaction
from crewtrace.errors import CrewtraceError
from crewtrace.server.activity import Activity
from crewtrace.server.http_receiver import refused
from crewtrace.server.ports import Address
from crewtrace.server.refusal import Refusal
from crewtrace.text import one_line

TOKEN_VARIABLE = "CREWTRACE_TOKEN"
READ_TOKEN_VARIABLE = "CREWTRACE_READ_TOKEN"
HEALTH_PATH = "/healthz"

# Nobody can register a name under these, and so nobody can point one at this machine from afar.
_PRIVATE_ENDINGS = (".localhost", ".internal", ".svc", ".cluster.local")
_READING = ("GET", "HEAD")
_ON_EVERY_RESPONSE = [
    (b"content-security-policy", b"frame-ancestors 'none'"),
    (b"x-frame-options", b"DENY"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]


@dataclass(frozen=True)
class Access:
    token: str | None = None
    hosts: frozenset[str] = frozenset()  # further names that the sidecar goes by
    read_token: str | None = None

    @classmethod
    def configured(cls, address: Address, no_auth: bool, allowed_hosts: Iterable[str]) -> Access:
        """Read the tokens from the environment. Raises CrewtraceError for unsafe settings."""
        token, read_token = _token(TOKEN_VARIABLE), _token(READ_TOKEN_VARIABLE)
        if read_token and token in ("", read_token):
            raise CrewtraceError(
                f"{READ_TOKEN_VARIABLE} is set, so set {TOKEN_VARIABLE} to another text, for those"
                " who may write"
            )
        if token and no_auth:
            raise CrewtraceError(f"{TOKEN_VARIABLE} is set, and so is --no-auth. Drop one of them")
        if not (token or no_auth or address.ip.is_loopback):
            raise CrewtraceError(
                f"other machines can reach {address.ip}, and traces hold prompts. Set"
                f" {TOKEN_VARIABLE} to a long random text that clients must send, or on a trusted"
                " network give --no-auth"
            )
        redaction.configure()
        for secret in (token, read_token):
            redaction.remember_secret(secret)
        hosts = (host_name(name.rpartition("://")[2].strip("/ ")) for name in allowed_hosts)
        return cls(token or None, frozenset(hosts), read_token or None)

    def require_token(self, authorization: str) -> None:
        """Refuse anyone who may not write."""
        if _is_offered(self.read_token, authorization):
            raise Refusal(
                "read_only", f"{READ_TOKEN_VARIABLE} cannot write. This needs {TOKEN_VARIABLE}"
            )
        if self.token and not _is_offered(self.token, authorization):
            raise Refusal(
                "unauthorized",
                f"this sidecar needs its {TOKEN_VARIABLE}. Send the header `Authorization: Bearer"
                " TOKEN`, or in a browser give it as the password, with any user name",
            )

    def admit(self, method: str, headers: Headers) -> bool:
        """Raise Refusal, or else say whether the caller may also write."""
        if not self.token:  # a page that rebinds its name to this address has no token
            self._require_own_name(host_name(headers.get("host", "")))
        _refuse_other_sites(method, headers)
        authorization = headers.get("authorization", "")
        if method in _READING and _is_offered(self.read_token, authorization):
            return False
        self.require_token(authorization)
        return True

    def _require_own_name(self, name: str) -> None:
        if "." not in name or name.endswith(_PRIVATE_ENDINGS) or name in self.hosts:
            return
        with suppress(ValueError):
            ipaddress.ip_address(name)
            return
        raise Refusal(
            "unknown_host",
            f"this sidecar does not go by the name {one_line(name)}. If it should, start it with"
            f" --allow-host, or set {TOKEN_VARIABLE}",
        )


def host_name(authority: str) -> str:
    text = authority.strip().lower()
    name = text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0]
    return name.removesuffix(".")


def _token(variable: str) -> str:
    # `docker run --env-file` leaves the quotes in.
    token = os.environ.get(variable, "").strip(" \t\r\n\"'")
    if not (token.isascii() and token.isprintable()):
        raise CrewtraceError(f"{variable} must be printable ASCII, to fit in a header")
    return token


def _is_offered(token: str | None, authorization: str) -> bool:
    return bool(token and hmac.compare_digest(_offered(authorization), token.encode()))


def _offered(authorization: str) -> bytes:
    scheme, _, credentials = authorization.strip().partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode("latin-1", "replace")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return b""


def _refuse_other_sites(method: str, headers: Headers) -> None:
    """Refuse a request that another site made, unless its visitor followed a link."""
    origin = headers.get("origin")
    is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") or (
        origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower()
    )
    is_link = method in _READING and headers.get("sec-fetch-dest") == "document"
    if is_foreign and not is_link:
        raise Refusal("cross_site", "pages of other sites may link to the sidecar, but not call it")


class Guarded:
    """Wraps the whole application, so that no route can forget the checks."""

    def __init__(self, app: ASGIApp, access: Access, activity: Activity) -> None:
        self._app = app
        self._access = access
        self._activity = activity

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_ON_EVERY_RESPONSE]
            await send(message)

        answer, headers = self._app, Headers(scope=scope)
        try:
            if scope["path"] != HEALTH_PATH:
                scope["may_write"] = self._access.admit(scope["method"], headers)
                scope["has_token"] = bool(self._access.token)
        except Refusal as refusal:
            self._activity.refused(refusal.reason)
            answer = refused(refusal, headers)
        await answer(scope, receive, send_guarded)
