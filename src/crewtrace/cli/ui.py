"""Defines `crewtrace ui`."""

from __future__ import annotations

from typing import Annotated

import typer

from crewtrace.cli import options
from crewtrace.cli.app import app


@app.command()
def ui(
    rules: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="Judge the runs that have no verdict by this rule file or folder. Repeatable.",
        ),
    ] = None,
    host: options.Host = "127.0.0.1",
    port: Annotated[
        int | None,
        typer.Option(
            "--port",
            metavar="PORT",
            min=0,
            max=65535,
            help="0 picks one. Default: 4319, or any if that is taken.",
        ),
    ] = None,
    no_open: Annotated[bool, typer.Option("--no-open", help="Do not open a browser.")] = False,
    no_auth: options.NoAuth = False,
    allow_host: options.AllowHost = None,
    store: options.Store = None,
) -> None:
    """Open the web app, to see what is going wrong.

    It reads a store, and receives no spans. `serve` has the same app.
    """
    from crewtrace.server import viewer

    viewer.serve(
        viewer.ViewerOptions(
            store=store,
            host=host,
            port=port,
            no_auth=no_auth,
            allowed_hosts=allow_host or [],
            rules=rules or [],
            open_browser=not no_open,
        )
    )
