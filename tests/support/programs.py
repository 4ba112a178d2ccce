"""Real servers from scripts/install-programs, each with every port on loopback."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.browser import program
from tests.support.sidecar import until

DOCKER = Path(__file__).parents[2] / "docker"


def free_addresses(number):
    with ExitStack() as held:
        found = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(number)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in found]


@contextmanager
def _serving(folder, name, arguments, address, ready_path, **env):
    """A client of the program, once it answers."""
    log = folder / f"{name}.log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            [program(name), *arguments],
            cwd=folder,
            env={"PATH": os.defpath, **env},
            stdout=output,
            stderr=output,
        ) as process,
        httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as http,
    ):

        def is_ready():
            assert process.poll() is None, log.read_text()
            with suppress(httpx.TransportError):
                return not http.get(ready_path).is_server_error

        try:
            until(is_ready)
            yield http
        finally:
            process.kill()


@contextmanager
def prometheus(folder, sidecar):
    """With the files that docker/ ships, but for the sidecar's address. Gives a query function."""
    for path in (DOCKER / "prometheus").iterdir():
        target = sidecar.url.removeprefix("http://")
        (folder / path.name).write_text(path.read_text().replace("sidecar:4318", target))
    [address] = free_addresses(1)
    arguments = ["--config.file=prometheus.yml", "--storage.tsdb.path=series"]
    arguments.append(f"--web.listen-address={address}")
    with _serving(folder, "prometheus", arguments, address, "/-/ready") as http:

        def query(expression):
            """Each series' value, by its labels' values."""
            answer = http.get("/api/v1/query", params={"query": expression}).json()
            assert answer["status"] == "success", answer
            return {
                tuple(series["metric"].values()): float(series["value"][1])
                for series in answer["data"]["result"]
            }

        yield query


@contextmanager
def jaeger(folder):
    """A client of its query API and UI, with `.zipkin`: the one way into 1.31 that takes JSON."""
    servers = [
        "query.http-server.",
        "collector.zipkin.",
        "query.grpc-server.",
        "collector.grpc-server.",
        "collector.http-server.",
        "admin.http.",
        "http-server.",
        *(f"processor.{n}.server-" for n in ("jaeger-binary", "jaeger-compact", "zipkin-compact")),
    ]
    addresses = free_addresses(len(servers))
    flags = [f"--{name}host-port={at}" for name, at in zip(servers, addresses, strict=True)]
    untraced = {"JAEGER_DISABLED": "true"}  # or it reports on its own queries
    with _serving(folder, "jaeger-all-in-one", flags, addresses[0], "/", **untraced) as http:
        http.zipkin = f"http://{addresses[1]}/api/v2/spans"
        yield http


@contextmanager
def rotel(folder, endpoint, protocol):
    """A collector that passes spans on. Gives its OTLP/HTTP endpoint."""
    http_address, grpc_address = free_addresses(2)
    arguments = [
        "start",
        f"--otlp-http-endpoint={http_address}",
        f"--otlp-grpc-endpoint={grpc_address}",
        f"--otlp-exporter-endpoint={endpoint}",
        f"--otlp-exporter-protocol={protocol}",
    ]
    with _serving(folder, "rotel-agent", arguments, http_address, "/"):
        yield f"http://{http_address}"
