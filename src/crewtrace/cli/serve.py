"""Defines `crewtrace serve`."""

from __future__ import annotations

from typing import Annotated

import typer

from crewtrace.cli import options, prune
from crewtrace.cli.app import app
from crewtrace.errors import CrewtraceError


@app.command()
def serve(
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS",
            help="Where to listen. Beyond loopback, set CREWTRACE_TOKEN or give --no-auth.",
        ),
    ] = "127.0.0.1",
    http_port: Annotated[
        int,
        typer.Option(
            metavar="PORT", min=0, max=65535, help="For OTLP, queries and pages. 0 picks one."
        ),
    ] = 4318,
    grpc_port: Annotated[
        int, typer.Option(metavar="PORT", min=0, max=65535, help="For OTLP. 0 picks one.")
    ] = 4317,
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Let anyone who can connect read and write.")
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A domain name by which clients with no token call. Repeatable."
        ),
    ] = None,
    rules: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH", help="Check each run against this rule file or folder. Repeatable."
        ),
    ] = None,
    unfinished_after: Annotated[
        str,
        typer.Option(metavar="TIME", help="Judge an unfinished run after this long with no span."),
    ] = "10m",
    forward: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Pass spans on to this OTLP endpoint: http(s)://HOST:4318 or grpc(s)://HOST:4317. "
            "Headers come from CREWTRACE_FORWARD_HEADERS.",
        ),
    ] = None,
    older_than: prune.OlderThan = None,
    max_size: prune.MaxSize = None,
    store: options.Store = None,
) -> None:
    """Start the sidecar: receive, check and show traces.

    It takes OTLP, checks each run as it ends, and answers a browser, Grafana and Prometheus.
    """
    from crewtrace.server import lifecycle

    if http_port and http_port == grpc_port:
        raise CrewtraceError("--http-port and --grpc-port are the same. Give each its own")
    lifecycle.serve(
        lifecycle.ServerOptions(
            store=store,
            host=host,
            http_port=http_port,
            grpc_port=grpc_port,
            no_auth=no_auth,
            allowed_hosts=allow_host or [],
            rules=rules or [],
            unfinished_after_s=options.duration(
                unfinished_after, "--unfinished-after"
            ).total_seconds(),
            forward=forward,
            retention=prune.retention(older_than, max_size),
        )
    )
