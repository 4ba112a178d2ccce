"""Runs `crewtrace ui`: the web app on a store, with no receiver."""

from __future__ import annotations

import asyncio
import os
import socket
import sys
import threading
import webbrowser
from contextlib import suppress
from dataclasses import dataclass

from crewtrace.errors import CrewtraceError
from crewtrace.server import app, lifecycle
from crewtrace.server.access import Access
from crewtrace.server.activity import Activity
from crewtrace.server.background import BackgroundTask
from crewtrace.server.http_server import http_server
from crewtrace.server.live_check import LiveCheck
from crewtrace.server.log import say
from crewtrace.server.ports import Address
from crewtrace.server.rule_files import RuleFiles
from crewtrace.store.database import reading
from crewtrace.store.location import locate

_USUAL_PORT = 4319
_UNFINISHED_AFTER_S = 600.0


@dataclass(frozen=True, kw_only=True)
class ViewerOptions:
    store: str | None
    host: str
    port: int | None  # None takes the usual one, or any if that is taken
    no_auth: bool
    allowed_hosts: list[str]
    rules: list[str]
    open_browser: bool


def serve(options: ViewerOptions) -> None:
    """Serve until SIGTERM or SIGINT."""
    address = Address.of(options.host)
    access = Access.configured(address, options.no_auth, options.allowed_hosts)
    with reading(options.store):  # a mistyped store is an error here, and not on every page
        activity = Activity(locate(options.store))
    tasks: list[BackgroundTask] = []
    if options.rules:
        files = RuleFiles(options.rules, options.store, activity)
        tasks.append(LiveCheck(options.store, files, _UNFINISHED_AFTER_S, None))

    with _listen(address, options.port) as listener:
        http = http_server(app.build_viewer(options.store, activity), access, activity)
        url = f"http://{address.at(listener.getsockname()[1])}/failures"
        say(f"Store      {locate(options.store)}")
        for task in tasks:
            for line in task.introduction():
                say(line)
            task.start()
        say(f"Ready. Open {url}")
        if options.open_browser and _has_desktop():
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        asyncio.run(http.serve([listener]))
    lifecycle.stop(tasks)


def _listen(address: Address, port: int | None) -> socket.socket:
    if port is None:
        with suppress(CrewtraceError):
            return address.listen(_USUAL_PORT, "--port")
    return address.listen(port or 0, "--port")


def _has_desktop() -> bool:
    """Without one, `webbrowser` would take the terminal over with a text browser."""
    has_display = bool(os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"})
    return sys.stderr.isatty() and (has_display or sys.platform in ("darwin", "win32"))
