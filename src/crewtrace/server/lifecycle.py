"""Runs the sidecar: checks the settings, takes the ports, serves, and stops cleanly."""

from __future__ import annotations

import asyncio
import os
import socket
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from crewtrace import pricing
from crewtrace.compare.window import Window
from crewtrace.errors import CrewtraceError
from crewtrace.server import app, grpc_receiver
from crewtrace.server.access import TOKEN_VARIABLE, Access
from crewtrace.server.activity import Activity
from crewtrace.server.background import BackgroundTask, FoldTask, RetentionTask
from crewtrace.server.endpoint import Endpoint
from crewtrace.server.forwarder import Forwarder
from crewtrace.server.http_server import http_server
from crewtrace.server.intake import Intake
from crewtrace.server.live_check import LiveCheck
from crewtrace.server.log import say
from crewtrace.server.monitor import Monitor
from crewtrace.server.notifier import Notifier, checked_url
from crewtrace.server.ports import Address
from crewtrace.server.rule_files import RuleFiles
from crewtrace.store.database import backend
from crewtrace.store.location import Location, locate
from crewtrace.store.locks import StoreBusy
from crewtrace.store.retention import Retention
from crewtrace.tracing import settings

_FINISH_TASKS_S = 5  # with the wait for requests, under the 10 s after which Docker kills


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
    window: timedelta | None
    baseline: str | None
    notify: str | None
    notify_content: bool
    public_url: str | None
    forward: str | None
    retention: Retention | None


def serve(options: ServerOptions) -> None:
    """Serve until SIGTERM or SIGINT."""
    address = Address.of(options.host)
    access = Access.configured(address, options.no_auth, options.allowed_hosts)
    content = _content()
    pricing.configured_prices()  # a bad file would stop every fold
    location = locate(options.store)
    activity = Activity(location)
    forwarder = None
    if options.forward is not None:
        forwarder = Forwarder(_endpoint(options, address), location, activity)
    intake = Intake(location, content, activity, forwarder.add if forwarder else None)

    with address.listen(options.http_port, "--http-port") as listener:
        address.listen(options.grpc_port, "--grpc-port").close()  # gRPC would not say why
        _open_store(location)
        notifier = _notifier(options, address, listener.getsockname()[1])
        tasks = _background_tasks(options, activity, forwarder, notifier)
        asyncio.run(_run(options, address, listener, access, intake, tasks))
    intake.close()
    stop(tasks)


def stop(tasks: list[BackgroundTask]) -> None:
    """Stop the tasks in turn. The process ends at once if one is still at work after that."""
    deadline = time.monotonic() + _FINISH_TASKS_S
    finished = [task.stop(deadline) for task in tasks]
    say("Stopped." if all(finished) else "Stopped. What was under way goes on at the next start.")
    if not all(finished):
        sys.stderr.flush()
        os._exit(0)  # a thread inside DuckDB can crash an interpreter that is shutting down


def _background_tasks(
    options: ServerOptions,
    activity: Activity,
    forwarder: Forwarder | None,
    notifier: Notifier | None,
) -> list[BackgroundTask]:
    """Make the tasks, in the order in which they stop: each may leave work for the next."""
    tasks: list[BackgroundTask] = [FoldTask(locate(options.store))]
    files = None
    if options.rules:
        files = RuleFiles(options.rules, options.store, activity, options.window is not None)
        pass_on = forwarder.add_verdicts if forwarder else None
        has_baseline = options.baseline is not None
        tasks.append(
            LiveCheck(options.store, files, options.unfinished_after_s, pass_on, has_baseline)
        )
    if forwarder:
        tasks.append(forwarder)
    if options.window:
        tasks.append(
            Monitor(
                options.store,
                Window(options.window, options.baseline),
                files,
                activity,
                notifier,
                unfinished_after_s=options.unfinished_after_s,
                sends_content=options.notify_content,
            )
        )
    if notifier:
        tasks.append(notifier)
    if options.retention:
        tasks.append(RetentionTask(options.store, options.retention))
    return tasks


def _notifier(options: ServerOptions, address: Address, port: int) -> Notifier | None:
    if options.notify is None:
        return None
    base = (
        f"http://{socket.gethostname()}:{port}"
        if address.ip.is_unspecified
        else f"http://{address.at(port)}"
    )
    if options.public_url is not None:
        base = checked_url(options.public_url, "--public-url", "https://crewtrace.example.com")
    return Notifier(options.notify, locate(options.store), base.rstrip("/"))


def _endpoint(options: ServerOptions, address: Address) -> Endpoint:
    endpoint = Endpoint(options.forward or "")
    own_names = {str(address.ip), "localhost", "127.0.0.1", "::1"}
    if endpoint.host in own_names and endpoint.port in (options.http_port, options.grpc_port):
        raise CrewtraceError(
            f"--forward {endpoint.name} is this sidecar itself. Give it or the other endpoint"
            " another port"
        )
    return endpoint


def _content() -> settings.Content:
    read = settings.read()
    for problem in read.problems:
        if problem.startswith(settings.CONTENT_VARIABLE):
            say(f"warning: {problem}")
    return read.content


def _open_store(location: Location) -> None:
    """Create the store, or raise for a wrong file. One that is busy or out of reach can wait."""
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
    tasks: list[BackgroundTask],
) -> None:
    routes = app.build(options.store, intake.activity)
    routes.state.intake = intake
    http = http_server(routes, access, intake.activity)
    grpc = grpc_receiver.server(intake, access)
    grpc_port = _bind(grpc, address, options.grpc_port)
    await grpc.start()
    say(f"OTLP/HTTP  http://{address.at(listener.getsockname()[1])}")
    say(f"OTLP/gRPC  http://{address.at(grpc_port)}")
    say(f"Store      {locate(options.store)}")
    if access.token or not address.ip.is_loopback:
        say(f"Access     {f'with {TOKEN_VARIABLE}' if access.token else 'anyone who can connect'}")
    for task in tasks:
        for line in task.introduction():
            say(line)
        task.start()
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
