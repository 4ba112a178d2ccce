"""`crewtrace serve`."""

from __future__ import annotations

from crewtrace.cli import options
from crewtrace.cli.app import app


@app.command()
def serve(
    host: str = "127.0.0.1",
    http_port: int = 4318,
    grpc_port: int = 4317,
    rules: list[str] | None = None,
    store: options.Store = None,
) -> None:
    """Receive OTLP traces, and answer queries about them."""
    import socket
    import sys

    import uvicorn

    from crewtrace.sidecar.activity import Activity
    from crewtrace.sidecar.app import build
    from crewtrace.store.database import writing
    from crewtrace.store.location import locate

    with writing(store):
        pass
    listener = socket.create_server((host, http_port))
    print(f"OTLP/HTTP  http://{host}:{listener.getsockname()[1]}\nReady.", file=sys.stderr)
    config = uvicorn.Config(build(store, Activity(locate(store))), log_level="warning")
    uvicorn.Server(config).run([listener])
