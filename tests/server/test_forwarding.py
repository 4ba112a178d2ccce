import gzip
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from pydantic_core import from_json

from crewtrace.errors import CrewtraceError
from crewtrace.ingest import otlp_proto
from crewtrace.server import forwarder
from crewtrace.server.activity import Activity
from crewtrace.server.endpoint import HEADERS_VARIABLE, Endpoint, Unavailable
from crewtrace.server.forwarder import ForwardedTraces, Forwarder
from crewtrace.server.sanitize import cleaned
from crewtrace.store.location import locate
from tests.support.sidecar import Sidecar, as_protobuf, until
from tests.support.traces import RunBuilder, save


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans, self.asked = [], []
        self.status = lambda spans: 200
        self.answer = b""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        spans, _ = otlp_proto.decode(gzip.decompress(body))
        if (status := self.server.status(spans)) == 200:
            self.server.spans += spans
        self.server.asked.append((self.path, self.headers))
        self.send_response(status)
        self.send_header("retry-after", "2")
        self.send_header("location", "/elsewhere")
        self.end_headers()
        self.wfile.write(self.server.answer)

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def a_run(tools=1, **labels):
    run = RunBuilder(**labels)
    run.llm()
    for _ in range(tools):
        run.tool("delete_account")
    return run.finish()


def queued(url, store, *runs):
    locate(store).create()
    activity = Activity(locate(store))
    forwarding = Forwarder(Endpoint(url), locate(store), activity)
    for run in runs:
        forwarding.add(cleaned(as_protobuf(run), "all"))
    return forwarding, activity


def test_spans_and_verdicts_arrive_after_an_outage_and_a_kill(collector, tmp_path):
    (rules := tmp_path / "rules.yaml").write_text("rules:\n  safe: {never_calls: delete_account}")
    store, env = tmp_path / "store", {HEADERS_VARIABLE: "Authorization=Bearer%20abc, x-team=a"}
    collector.status = lambda _: 503
    with Sidecar(store, "--forward", collector.url, env=env) as first:
        first.send(run := a_run())
        until(lambda: "wait on disk" in first.log)
        first.stop(signal.SIGKILL)
    save(store, local := a_run())

    with Sidecar(store, "--forward", collector.url, "--rules", rules, env=env) as second:
        until(lambda: "wait on disk" in second.log)
        collector.status = lambda _: 200
        until(lambda: len(collector.spans) == 4)
        assert second.sql(f"SELECT verdict FROM verdicts WHERE run_id = '{local.id}'")
    *sent, check = collector.spans
    assert sent == otlp_proto.decode(as_protobuf(run))[0]
    assert (check.trace_id, check.parent_id, check.status_code) == (run.id, run.root_id, 2)
    [event] = from_json(check.extras)["events"]
    assert event["name"] == "gen_ai.evaluation.result"
    assert event["attributes"]["gen_ai.evaluation.score.label"] == "fail"
    path, headers = collector.asked[-1]
    assert (path, headers["authorization"], headers["x-team"]) == ("/v1/traces", "Bearer abc", "a")


@pytest.mark.parametrize("status", [400, 401, 500, 302])
def test_a_refused_request_blocks_nothing_and_takes_no_other_with_it(collector, tmp_path, status):
    runs = [a_run(), a_run(), a_run()]
    collector.status = lambda spans: status if runs[1].id in {s.trace_id for s in spans} else 200
    forwarding, activity = queued(collector.url, tmp_path, *runs)
    assert activity.figures().forward_backlog_bytes > 0
    forwarding.finish()
    assert [span.trace_id for span in collector.spans] == [runs[0].id] * 3 + [runs[2].id] * 3
    figures = activity.figures()
    assert (figures.forward_drops, figures.forward_backlog_bytes) == ({"refused": 3}, 0)


def test_a_request_that_is_too_large_is_split(collector, tmp_path):
    collector.status = lambda spans: 413 if len(spans) > 2 else 200
    queued(collector.url, tmp_path, run := a_run(tools=7))[0].finish()
    assert collector.spans == otlp_proto.decode(as_protobuf(run))[0]


def test_the_endpoints_wishes_and_rejections_are_noted(collector, tmp_path):
    forwarding, activity = queued(collector.url + "/otlp/", tmp_path, a_run())
    collector.status = lambda _: 429
    with pytest.raises(Unavailable) as throttled:
        forwarding.step()
    assert forwarding.retry_after(throttled.value, 0.5) == 2
    collector.status = lambda _: 200
    partly = ExportTraceServiceResponse(partial_success={"rejected_spans": 1})
    collector.answer = partly.SerializeToString()
    forwarding.finish()
    assert activity.figures().forward_drops == {"rejected": 1}
    assert [path for path, _ in collector.asked] == ["/otlp/v1/traces"] * 2


def test_the_queue_is_bounded(collector, tmp_path, monkeypatch):
    monkeypatch.setenv("CREWTRACE_SPOOL_LIMIT_MB", "0.01")
    forwarding, activity = queued(collector.url, tmp_path, *(a_run() for _ in range(20)))
    assert 0 < activity.figures().forward_backlog_bytes <= 0.01 * 2**20
    forwarding.finish()
    assert len(collector.spans) + activity.figures().forward_drops["queue_full"] == 60


def test_over_grpc(tmp_path, monkeypatch):
    calls = []

    def export(body, context):
        calls.append((otlp_proto.decode(body)[0], dict(context.invocation_metadata())["x-team"]))
        if len(calls) == 1:
            context.abort(grpc.StatusCode.UNAVAILABLE, "starting")
        return b""

    methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    server = grpc.server(
        ThreadPoolExecutor(1),
        [grpc.method_handlers_generic_handler(service, methods)],
        options=[("grpc.max_receive_message_length", 2000)],
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    monkeypatch.setenv(HEADERS_VARIABLE, "X-Team=a")
    forwarding, _ = queued(f"grpc://127.0.0.1:{port}", tmp_path, run := a_run(tools=9))
    try:
        with pytest.raises(Unavailable, match="starting"):
            forwarding.finish()
        forwarding.finish()
    finally:
        server.stop(None)
    assert [s for spans, _ in calls[1:] for s in spans] == otlp_proto.decode(as_protobuf(run))[0]
    assert {team for _, team in calls} == {"a"}


@pytest.mark.parametrize(
    ("url", "headers", "words"),
    [
        ("localhost:4318", "", "needs a URL"),
        ("http://localhost:port", "", "needs a URL"),
        ("http://me:hunter2@localhost", "", "credentials"),
        ("http://localhost", "Authorization: Bearer hunter2", "name=value"),
        ("http://localhost", "a=hunter2%0D%0Ab", "name=value"),
    ],
)
def test_bad_settings_are_named_and_not_echoed(monkeypatch, url, headers, words):
    monkeypatch.setenv(HEADERS_VARIABLE, headers)
    with pytest.raises(CrewtraceError, match=words) as error:
        Endpoint(url)
    assert "hunter2" not in str(error.value)


def test_only_the_latest_forwarded_traces_are_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(forwarder, "MOST_TRACES", 2)
    traces = ForwardedTraces(tmp_path / "ids")
    for number in range(6):
        traces.add([bytes([number])])
    again = ForwardedTraces(tmp_path / "ids")
    assert [n for n in range(6) if f"{n:02}" in again] == [3, 4, 5]
