import gzip
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import crewtrace
from crewtrace import conventions as names
from crewtrace.tracing import export, losses, spans
from crewtrace.tracing.settings import EXPORT_CONTENT_VARIABLE
from tests.tracing.runs import KEY, small_run


class Collector(service.TraceServiceServicer):
    def __init__(self):
        self.requests = []
        self.headers = {}
        self.status = 200
        self.may_answer = threading.Event()
        self.may_answer.set()

    def Export(self, request, context):
        self.headers = dict(context.invocation_metadata())
        self.requests.append(request)
        return messages.ExportTraceServiceResponse()

    def spans(self):
        groups = [group for request in self.requests for group in request.resource_spans]
        return [span for group in groups for scope in group.scope_spans for span in scope.spans]


@pytest.fixture
def http_collector(monkeypatch):
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
            collector.may_answer.wait(30)
            collector.headers = {name.lower(): value for name, value in self.headers.items()}
            collector.requests.append(messages.ExportTraceServiceRequest.FromString(body))
            self.send_response(collector.status if self.path == "/v1/traces" else 404)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield collector
        collector.may_answer.set()
        server.shutdown()


@pytest.fixture
def grpc_collector(monkeypatch):
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(1))
    service.add_TraceServiceServicer_to_server(collector, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    yield collector
    server.stop(0)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_standard_variables_export_a_run_without_content(
    traced, protocol, request, monkeypatch
):
    collector = request.getfixturevalue(f"{protocol}_collector")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=risk")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "underwriter")
    small_run()

    stored = {row["span_id"] for row in traced.sql("select span_id from spans")}
    assert sorted(span.span_id.hex() for span in collector.spans()) == sorted(stored)
    assert collector.headers["x-team"] == "risk"
    assert "underwriter" in str(collector.requests[0].resource_spans[0].resource)
    assert "KeyError" in str(collector.requests)
    assert re.findall("the-[a-z]+", str(collector.requests)) == []


@pytest.mark.parametrize(
    ("opt_in", "is_sent"),
    [("SPAN_ONLY", True), ("true", True), ("EVENT_ONLY", False), ("span", False)],
)
def test_content_is_exported_only_on_request_and_is_redacted(
    traced, http_collector, monkeypatch, opt_in, is_sent
):
    monkeypatch.setenv(EXPORT_CONTENT_VARIABLE, opt_in)
    small_run(prompt=f"my key is {KEY}")
    crewtrace.uninstrument()
    assert len(http_collector.spans()) == 4
    assert ("my key is [REDACTED]" in str(http_collector.requests)) == is_sent


def test_an_exported_root_counts_only_the_spans_that_were_exported(traced, http_collector):
    with spans.start("crew", "c").entered():
        TracerProvider().get_tracer("app").start_span("query").end()
    crewtrace.uninstrument()
    [root] = http_collector.spans()
    assert [a.value.int_value for a in root.attributes if a.key == names.RUN_SPANS] == [1]


def test_the_traces_exporter_variable_can_turn_export_off(traced, http_collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")
    small_run()
    assert traced.sql("select status from runs") == [{"status": "ok"}]
    assert http_collector.requests == []


@pytest.mark.parametrize("fault", ["refuses", "hangs"])
def test_a_bad_endpoint_costs_one_warning_and_a_count(
    traced, http_collector, warnings, monkeypatch, fault
):
    monkeypatch.setattr(export, "_PATIENCE_S", 0.1 if fault == "hangs" else 100)
    monkeypatch.setattr(export, "LARGEST_QUEUE", 10_000)
    http_collector.status = 400
    if fault == "hangs":
        http_collector.may_answer.clear()
    for _ in range(5):
        small_run()
    crewtrace.uninstrument()

    assert fault == "refuses" or http_collector.requests == []  # we left before it answered
    [warning] = warnings()
    assert "could not be sent to the OTLP endpoint" in warning
    assert sum(loss.spans for loss in losses.read(traced.store)) == 20
    assert traced.sql("select count(*) n from runs where status = 'ok'") == [{"n": 5}]


def provider_named(service_name):
    provider = TracerProvider(resource=Resource({"service.name": service_name}))
    exported = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exported))
    return provider, exported


def test_a_given_provider_gets_the_same_spans_without_content(traced):
    provider, exported = provider_named("shop")
    crewtrace.instrument(tracer_provider=provider)
    with provider.get_tracer("app").start_as_current_span("request") as request:
        small_run()
    *ours, _ = exported.get_finished_spans()
    stored = {row["span_id"] for row in traced.sql("select span_id from spans")}
    assert {f"{span.context.span_id:016x}" for span in ours} == stored
    assert ours[-1].parent.span_id == request.get_span_context().span_id
    assert re.findall("the-[a-z]+", "".join(span.to_json() for span in ours)) == []


def test_crewais_telemetry_provider_never_gets_a_span(traced, warnings):
    provider, exported = provider_named("crewAI-telemetry")
    crewtrace.instrument(tracer_provider=provider)
    small_run()
    assert not exported.get_finished_spans()
    assert len(warnings()) == 1
