import gzip
import json
import socket
import zlib
from contextlib import ExitStack

import grpc
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from crewtrace.server.intake import LARGEST_REQUEST
from crewtrace.store.location import locate
from crewtrace.store.spool import pending_files
from tests.support.cli import crewtrace
from tests.support.programs import rotel
from tests.support.sidecar import PROTOBUF, Sidecar, as_protobuf, until
from tests.support.traces import RunBuilder

JSON = "application/json"
KEY = "sk-proj-" + "Ab1" * 12


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with Sidecar(tmp_path_factory.mktemp("received") / "store") as running:
        yield running


def a_run(**arguments):
    run = RunBuilder()
    run.llm()
    run.tool("lookup", arguments=arguments)
    return run.finish()


def stored(sidecar, trace_id):
    return sidecar.sql(f"SELECT count(*) FROM spans WHERE trace_id = '{trace_id}'")[0][0]


def in_two_members(data):
    return gzip.compress(data[:50]) + gzip.compress(data[50:])


@pytest.mark.parametrize("is_json", [False, True])
@pytest.mark.parametrize(
    ("encoding", "pack"),
    [
        ("identity", bytes),
        ("gzip", gzip.compress),
        ("GZIP", in_two_members),
        ("deflate", zlib.compress),
    ],
)
def test_each_encoding_is_stored_and_answered_in_kind(sidecar, is_json, encoding, pack):
    run = a_run()
    body = json.dumps(run.request()).encode() if is_json else as_protobuf(run)
    kind = JSON if is_json else "application/x-protobuf"
    answer = sidecar.post(
        pack(body), content_type=f"{kind}; charset=utf-8", content_encoding=encoding
    )
    assert (answer.status_code, answer.headers["content-type"]) == (200, kind)
    assert answer.content == (b"{}" if is_json else b"")
    assert stored(sidecar, run.id) == 3


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_official_exporters_are_understood(sidecar, protocol):
    if protocol == "http":
        exporter = over_http.OTLPSpanExporter(
            f"{sidecar.url}/v1/traces", compression=Compression.Gzip
        )
    else:
        address = f"http://{sidecar.grpc_address}"
        exporter = over_grpc.OTLPSpanExporter(address, compression=grpc.Compression.Gzip)
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    usage = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 7}
    with provider.get_tracer("test").start_as_current_span("chat", attributes=usage) as span:
        trace_id = f"{span.get_span_context().trace_id:032x}"
    provider.shutdown()
    assert sidecar.sql(f"SELECT input_tokens FROM runs WHERE trace_id = '{trace_id}'") == [(7,)]


@pytest.mark.programs
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_an_independent_collector_is_understood(sidecar, tmp_path, protocol):
    endpoint = sidecar.url if protocol == "http" else f"http://{sidecar.grpc_address}"
    with rotel(tmp_path, endpoint, protocol) as collector:
        body = as_protobuf(run := a_run(id=7))
        sidecar.http.post(f"{collector}/v1/traces", content=body, headers=PROTOBUF)
        until(lambda: stored(sidecar, run.id) == 3)
    [(arguments,)] = sidecar.sql(f"SELECT arguments FROM tool_calls WHERE run_id = '{run.id}'")
    assert json.loads(arguments) == {"id": 7}


def test_an_empty_request_is_a_success(sidecar):
    assert sidecar.post(b"").status_code == 200
    assert sidecar.post(b"{}", content_type=JSON).json() == {}
    assert sidecar.export(b"") == b""


def test_invalid_spans_are_rejected_and_the_rest_kept(sidecar):
    for send in (lambda body: sidecar.post(body).content, sidecar.export):
        request = ExportTraceServiceRequest.FromString(as_protobuf(run := a_run()))
        request.resource_spans[0].scope_spans[0].spans[1].span_id = bytes(8)
        answer = ExportTraceServiceResponse.FromString(send(request.SerializeToString()))
        assert answer.partial_success.rejected_spans == 1
        assert "span id" in answer.partial_success.error_message
        assert stored(sidecar, run.id) == 2

    run = a_run()
    run.spans[1]["spanId"] = "xyz"
    partial = sidecar.http.post("/v1/traces", json=run.request()).json()["partialSuccess"]
    assert partial == {"rejectedSpans": "1", "errorMessage": "spanId is 'xyz', not 16 hex digits"}
    assert stored(sidecar, run.id) == 2


@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        (b"\xff\xff", {}, 400, "not OTLP protobuf"),
        (b"plain", {"content_encoding": "gzip"}, 400, "Content-Encoding"),
        (gzip.compress(b"x" * 99)[:-9], {"content_encoding": "gzip"}, 400, "ends early"),
        (gzip.compress(b"", mtime=0) * 101, {"content_encoding": "gzip"}, 400, "100 gzip streams"),
        (b"", {"content_encoding": "br"}, 415, "gzip"),
        (b"{", {"content_type": JSON}, 400, "not JSON"),
        (b"[]", {"content_type": JSON}, 400, "resourceSpans"),
        (b'{"resourceSpans": [1]}', {"content_type": JSON}, 400, "resourceSpans"),
        pytest.param(b"[" * 100_000, {"content_type": JSON}, 400, "not JSON", id="deep"),
    ],
)
def test_a_bad_request_gets_a_status_message(sidecar, body, headers, status, words):
    answer = sidecar.post(body, **headers)
    is_json = "content_type" in headers
    message = answer.json()["message"] if is_json else Status.FromString(answer.content).message
    assert answer.status_code == status
    assert words in message
    assert "retry-after" not in answer.headers


def test_other_methods_types_and_signals_are_told_what_is_taken(sidecar):
    assert sidecar.http.get("/v1/traces").headers["allow"] == "POST"
    assert sidecar.post(b"{}", content_type="text/plain").status_code == 415
    logs = sidecar.http.post("/v1/logs", json={})
    assert (logs.status_code, "only traces" in logs.text) == (404, True)
    with pytest.raises(grpc.RpcError) as refusal:
        sidecar.export(b"\xff\xff")
    assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT


def test_size_is_measured_after_decompression(sidecar):
    body = b" " * (LARGEST_REQUEST - 2) + b"{}"
    headers = {"content_type": JSON, "content_encoding": "gzip"}
    assert sidecar.post(packed := gzip.compress(body, 1), **headers).status_code == 200
    assert sidecar.post(packed + gzip.compress(b" "), **headers).status_code == 413
    with pytest.raises(grpc.RpcError) as refusal:
        sidecar.export(body + b" ", compression=grpc.Compression.Gzip)
    assert refusal.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED


def test_overload_gets_a_retryable_refusal_and_passes(sidecar):
    head = (
        "POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-protobuf\r\n"
        f"Content-Length: {LARGEST_REQUEST}\r\n\r\n"
    )
    body = as_protobuf(a_run())

    def refusal_during_uploads():
        """None if the probe took the last of the room, and so an upload was refused instead."""
        with ExitStack() as uploads:
            for _ in range(2):
                address = ("127.0.0.1", sidecar.http.base_url.port)
                upload = uploads.enter_context(socket.create_connection(address))
                upload.sendall(head.encode() + bytes(LARGEST_REQUEST - 1))
            answers = (sidecar.post(body) for _ in range(50))
            return next((answer for answer in answers if answer.is_error), None)

    answer = until(refusal_during_uploads)
    assert (answer.status_code, answer.headers["retry-after"]) == (429, "1")
    until(lambda: sidecar.post(body).status_code == 200)


def test_secrets_are_redacted(sidecar):
    request = ExportTraceServiceRequest.FromString(as_protobuf(run := a_run(note="here")))
    for pair in request.resource_spans[0].scope_spans[0].spans[2].attributes:
        pair.value.string_value = pair.value.string_value.replace("here", KEY)
    sidecar.export(request.SerializeToString())
    [(arguments,)] = sidecar.sql(f"SELECT arguments FROM tool_calls WHERE run_id = '{run.id}'")
    assert json.loads(arguments)["note"].startswith("[REDACTED")


def test_the_store_stays_current_and_free(sidecar):
    sidecar.send(run := a_run())
    until(lambda: not pending_files(locate(sidecar.store)))
    listed = crewtrace("runs", "--run", run.id, "--format", "json", "--store", sidecar.store)
    assert [each["run_id"] for each in listed.json()] == [run.id]


@pytest.mark.parametrize("option", ["--http-port", "--grpc-port"])
def test_a_busy_port_is_a_clear_error(sidecar, tmp_path, option):
    port = sidecar.grpc_address.partition(":")[2]
    free = ["--http-port", 0, "--grpc-port", 0]
    result = crewtrace("serve", *free, option, port, "--store", tmp_path / "store")
    assert result.code == 2
    assert f"127.0.0.1:{port}: another program has the port" in result.stderr
    assert option in result.stderr
    assert not (tmp_path / "store").exists()
