"""A real `crewtrace serve` process on free loopback ports.

with Sidecar(store, "--rules", rules) as sidecar:
    sidecar.send(run.finish())  # a RunBuilder, or an OTLP/JSON request
    until(lambda: sidecar.sql("SELECT * FROM verdicts"))
    sidecar.http.get("/metrics")
"""

import os
import re
import signal
import subprocess
import sys
import threading
import time

import grpc
import httpx

from crewtrace.ingest import otlp_json
from crewtrace.ingest.otlp_encoder import to_protobuf
from crewtrace.store.database import reading

PROTOBUF = {"content-type": "application/x-protobuf"}
SERVE = (sys.executable, "-m", "crewtrace", "serve")


def as_protobuf(*runs):
    return to_protobuf(span for run in runs for span in otlp_json.decode(run.request()))


def until(condition, timeout_s=120):
    """Poll until the condition gives something true, and return that."""
    started = time.monotonic()
    while not (result := condition()):
        waited_s = time.monotonic() - started
        assert waited_s < timeout_s, f"still {result!r} after {timeout_s} s"
        time.sleep(min(0.05 + waited_s / 4, 1))  # asking takes CPU from what is waited for
    return result


class Sidecar:
    PORTS = ("--http-port", "0", "--grpc-port", "0")

    def __init__(self, store, *options, command=SERVE, env=None, cwd=None):
        self.store = store
        self.log = ""  # standard error so far
        # Last, so that they outrank any address among the options.
        loopback = ["--host", "127.0.0.1", *self.PORTS]
        self.process = subprocess.Popen(
            list(map(str, [*command, "--store", store, *options, *loopback])),
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | (env or {}),
            cwd=cwd,
        )
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        try:
            until(lambda: "Ready." in self.log or not self._reader.is_alive())
            assert "Ready." in self.log, self.log
        except BaseException:
            self.process.kill()
            raise
        self.url = f"http://127.0.0.1:{self._port('HTTP')}"
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60, verify=False)

    @property
    def grpc_address(self):
        return f"127.0.0.1:{self._port('gRPC')}"

    def send(self, *runs):
        for run in runs:
            request = run if isinstance(run, dict) else run.request()
            self.http.post("/v1/traces", json=request).raise_for_status()

    def post(self, body, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.http.post("/v1/traces", content=body, headers=PROTOBUF | named)

    def export(self, body, **options):
        """One gRPC call. Gives the encoded answer."""
        with grpc.insecure_channel(self.grpc_address) as channel:
            call = channel.unary_unary(
                "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
            )
            return call(body, timeout=60, **options)

    def sql(self, query):
        with reading(self.store) as db:
            return db.rows(query)

    def stop(self, how=signal.SIGTERM):
        """Gives the exit code."""
        self.http.close()
        self.process.send_signal(how)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
            self._reader.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        assert "Traceback" not in self.log, self.log

    def _port(self, protocol):
        return int(re.search(rf"OTLP/{protocol} +\S+:(\d+)", self.log)[1])

    def _read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                self.log += line


class Viewer(Sidecar):
    """A real `crewtrace ui` process."""

    PORTS = ("--port", "0")

    def __init__(self, store, *options, program=SERVE[:-1], **more):
        super().__init__(store, "--no-open", *options, command=(*program, "ui"), **more)

    def _port(self, _protocol):
        return int(re.search(r"Open http://\S+:(\d+)", self.log)[1])
