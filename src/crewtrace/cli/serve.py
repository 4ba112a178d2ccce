"""Defines `crewtrace serve`."""

from __future__ import annotations

from typing import Annotated

import typer

from crewtrace.cli import options, prune
from crewtrace.cli.app import app
from crewtrace.errors import CrewtraceError


@app.command()
def serve(
    host: options.Host = "127.0.0.1",
    http_port: Annotated[
        int,
        typer.Option(
            metavar="PORT", min=0, max=65535, help="For OTLP, queries and pages. 0 picks one."
        ),
    ] = 4318,
    grpc_port: Annotated[
        int, typer.Option(metavar="PORT", min=0, max=65535, help="For OTLP. 0 picks one.")
    ] = 4317,
    no_auth: options.NoAuth = False,
    allow_host: options.AllowHost = None,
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
    window: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Judge rules on rates and baselines over this much recent time."
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="FILE|EXPERIMENT", help="What to compare the window with."),
    ] = None,
    notify: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Tell this Slack webhook when a failure begins, and when it is over. "
            "The window is then 1h unless set.",
        ),
    ] = None,
    notify_content: Annotated[
        bool, typer.Option("--notify-content", help="Quote an example in each notification.")
    ] = False,
    public_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where people reach this sidecar, for their links."),
    ] = None,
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
    if notify is None and (notify_content or public_url is not None):
        raise CrewtraceError("--notify-content and --public-url need --notify URL")
    window = "1h" if window is None and notify is not None else window
    if baseline is not None and not (rules and window is not None):
        raise CrewtraceError("--baseline needs --rules, and a window such as --window 1h")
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
            window=None if window is None else options.duration(window, "--window"),
            baseline=baseline and options.valid_text(baseline),
            notify=notify,
            notify_content=notify_content,
            public_url=public_url,
            forward=forward,
            retention=prune.retention(older_than, max_size),
        )
    )
