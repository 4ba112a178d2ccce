"""The sidecar's life: check the settings, take the ports, serve, and stop cleanly."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import uvicorn

from crewtrace import pricing, redaction
from crewtrace.errors import CrewtraceError
from crewtrace.server import app, grpc_receiver
from crewtrace.server.access import TOKEN_VARIABLE, Access, Guarded, host_name
from crewtrace.server.activity import Activity
from crewtrace.server.background import Chore, Folding
from crewtrace.server.endpoint import Endpoint
from crewtrace.server.forwarder import Forwarding
from crewtrace.server.intake import Intake
from crewtrace.server.live_check import Checking
from crewtrace.server.log import say
from crewtrace.server.ports import Address
from crewtrace.server.retention import Retaining
from crewtrace.server.rule_files import RuleFiles
from crewtrace.store.database import backend
from crewtrace.store.location import Location, locate
from crewtrace.store.locks import StoreBusy
from crewtrace.store.retention import Retention
from crewtrace.tracing import settings

# Together under the 10 s after which Docker kills.
_FINISH_REQUESTS_S = 3
_FINISH_CHORES_S = 5


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    store: str | None
    host: str
    http_port: int
    grpc_port: int
    no_auth: bool
    allowed_hosts: list[str]
    rules: list[str]
    unfinished_after_s: float
    forward: str | None
    retention: Retention | None


def serve(options: ServerOptions) -> None:
    """Returns after SIGTERM or SIGINT."""
    address = Address.of(options.host)
    access = _access(options, address)
    content = _content()
    pricing.configured_prices()  # a bad file would stop every fold
    location = locate(options.store)
    activity = Activity(location)
    forwarding = None
    if options.forward is not None:
        forwarding = Forwarding(_endpoint(options, address), location, activity)
    intake = Intake(location, content, activity, forwarding.add if forwarding else None)

    with address.listen(options.http_port, "--http-port") as listener:
        address.listen(options.grpc_port, "--grpc-port").close()  # gRPC would not say why
        _open_store(location)
        chores = _chores(options, activity, forwarding)
        asyncio.run(_run(options, address, listener, access, intake, chores))
    intake.close()
    deadline = time.monotonic() + _FINISH_CHORES_S
    finished = [chore.stop(deadline) for chore in chores]
    say("Stopped." if all(finished) else "Stopped. What was under way goes on at the next start.")
    if not all(finished):
        sys.stderr.flush()
        os._exit(0)  # a thread inside DuckDB can crash an interpreter that is shutting down


def _chores(
    options: ServerOptions, activity: Activity, forwarding: Forwarding | None
) -> list[Chore]:
    """In the order in which they stop: each may leave work for the next."""
    chores: list[Chore] = [Folding(locate(options.store))]
    if options.rules:
        files = RuleFiles(options.rules, options.store, activity)
        pass_on = forwarding.add_verdicts if forwarding else None
        chores.append(Checking(options.store, files, options.unfinished_after_s, pass_on))
    if forwarding:
        chores.append(forwarding)
    if options.retention:
        chores.append(Retaining(options.store, options.retention))
    return chores


def _endpoint(options: ServerOptions, address: Address) -> Endpoint:
    endpoint = Endpoint(options.forward or "")
    own_names = {str(address.ip), "localhost", "127.0.0.1", "::1"}
    if endpoint.host in own_names and endpoint.port in (options.http_port, options.grpc_port):
        raise CrewtraceError(
            f"--forward {endpoint.name} is this sidecar itself. Give it or the other endpoint"
            " another port"
        )
    return endpoint


def _access(options: ServerOptions, address: Address) -> Access:
    # `docker run --env-file` leaves the quotes in.
    token = os.environ.get(TOKEN_VARIABLE, "").strip(" \t\r\n\"'")
    if not (token.isascii() and token.isprintable()):
        raise CrewtraceError(f"{TOKEN_VARIABLE} must be printable ASCII, to fit in a header")
    if token and options.no_auth:
        raise CrewtraceError(f"{TOKEN_VARIABLE} is set, and so is --no-auth. Drop one of them")
    if not (token or options.no_auth or address.ip.is_loopback):
        raise CrewtraceError(
            f"other machines can reach {address.ip}, and traces hold prompts. Set {TOKEN_VARIABLE}"
            " to a long random text that clients must send, or on a trusted network give --no-auth"
        )
    redaction.configure()
    redaction.remember_secret(token)
    hosts = (host_name(name.rpartition("://")[2].strip("/ ")) for name in options.allowed_hosts)
    return Access(token or None, frozenset(hosts))


def _content() -> settings.Content:
    read = settings.read()
    for problem in read.problems:
        if problem.startswith(settings.CONTENT_VARIABLE):
            say(f"warning: {problem}")
    return read.content


def _open_store(location: Location) -> None:
    """A database that is busy or out of reach can be waited for. A wrong file cannot."""
    engine = backend(location)
    try:
        location.create()
        with engine.writing():
            pass
    except OSError as error:
        raise CrewtraceError(f"cannot write to the store {location}: {error}") from None
    except CrewtraceError as error:
        if location.database.exists() and not isinstance(error, StoreBusy):
            raise
        say(f"warning: spans will wait in the spool: {error}")


async def _run(
    options: ServerOptions,
    address: Address,
    listener: socket.socket,
    access: Access,
    intake: Intake,
    chores: list[Chore],
) -> None:
    routes = app.build(options.store, intake.activity)
    routes.state.intake = intake
    http = uvicorn.Server(
        uvicorn.Config(
            Guarded(routes, access, intake.activity),
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=120,  # longer than exporters keep an idle connection
            timeout_graceful_shutdown=_FINISH_REQUESTS_S,
        )
    )
    # uvicorn takes these over, and raises the signal again when it has stopped.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(http, "should_exit", True))

    grpc = grpc_receiver.server(intake, access)
    grpc_port = _bind(grpc, address, options.grpc_port)
    await grpc.start()
    say(f"OTLP/HTTP  http://{address.at(listener.getsockname()[1])}")
    say(f"OTLP/gRPC  http://{address.at(grpc_port)}")
    say(f"Store      {locate(options.store)}")
    if access.token or not address.ip.is_loopback:
        say(f"Access     {f'with {TOKEN_VARIABLE}' if access.token else 'anyone who can connect'}")
    for chore in chores:
        for line in chore.introduction():
            say(line)
        chore.start()
    say("Ready. Open the first address in a browser to see the runs.")
    try:
        await http.serve([listener])
    finally:
        with suppress(asyncio.CancelledError):
            await grpc.stop(1)


def _bind(grpc: Any, address: Address, port: int) -> int:
    try:
        return int(grpc.add_insecure_port(address.at(port)))
    except RuntimeError as error:
        raise address.refusal(port, "--grpc-port", error) from None
