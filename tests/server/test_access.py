import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from starlette.datastructures import Headers

from crewtrace.server.access import Access
from crewtrace.server.refusal import Refusal
from tests.support.cli import crewtrace
from tests.support.sidecar import Sidecar, as_protobuf
from tests.support.traces import RunBuilder

TOKEN = "correct-horse-42"


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    store = tmp_path_factory.mktemp("locked") / "store"
    with Sidecar(store, env={"CREWTRACE_TOKEN": f'"{TOKEN}"\n'}) as running:
        yield running


@pytest.fixture(scope="module")
def unlocked(tmp_path_factory):
    store = tmp_path_factory.mktemp("unlocked") / "store"
    with Sidecar(store, "--allow-host", "https://Traces.Example.test:4318/") as running:
        yield running


def basic(text):
    return "Basic " + base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize("given", ["", "Bearer wrong", TOKEN, basic(f"{TOKEN}:"), "Basic ?"])
def test_without_the_token_nothing_is_read_or_written(locked, given):
    body = as_protobuf(run := RunBuilder().finish())
    assert locked.post(body, authorization=given).status_code == 401
    for path in ("/", "/metrics", "/api/services", "/healthz/../metrics", "/absent"):
        answer = locked.http.get(path, headers={"authorization": given})
        assert answer.status_code == 401
        assert answer.headers["www-authenticate"].startswith("Basic")
    with pytest.raises(grpc.RpcError) as refusal:
        locked.export(body, metadata=[("authorization", given)])
    assert refusal.value.code() is grpc.StatusCode.UNAUTHENTICATED
    assert locked.sql(f"SELECT 1 FROM runs WHERE run_id = '{run.id}'") == []


@pytest.mark.parametrize("given", [f"Bearer {TOKEN}", f"bearer  {TOKEN}", basic(f"me:{TOKEN}")])
def test_the_token_lets_a_client_in_by_any_name(locked, given):
    runs = [RunBuilder().finish(output=f"sent with {TOKEN}") for _ in range(2)]
    locked.post(as_protobuf(runs[0]), authorization=given, host="any.example.test")
    locked.export(as_protobuf(runs[1]), metadata=[("authorization", given)])
    outputs = dict(locked.sql("SELECT run_id, output FROM runs"))
    assert [outputs[run.id] for run in runs] == ["sent with [REDACTED]"] * 2
    assert TOKEN not in locked.log


def test_health_needs_no_token(locked):
    assert locked.http.get("/healthz").text == "ok\n"


@pytest.mark.parametrize(
    "host",
    [
        *("localhost:4318", "LOCALHOST.", "127.0.0.1", "[::1]:4318", "crewtrace:4318"),
        *("host.docker.internal", "crewtrace.ops.svc.cluster.local", "traces.example.test"),
    ],
)
def test_private_and_allowed_names_are_answered(unlocked, host):
    assert unlocked.post(b"", host=host).status_code == 200


@pytest.mark.parametrize(
    "host", ["other.test:4318", "localhost.other.test", "127.0.0.1.other.test"]
)
def test_a_name_that_anyone_could_point_here_is_refused(unlocked, host):
    answer = unlocked.http.get("/", headers={"host": host})
    assert (answer.status_code, "--allow-host" in answer.text) == (403, True)


@pytest.mark.parametrize(
    ("method", "headers", "is_admitted"),
    [
        ("GET", {"sec-fetch-site": "same-origin", "origin": "http://localhost:4318"}, True),
        ("GET", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, True),
        ("POST", {"sec-fetch-mode": "cors"}, True),  # Node's fetch
        ("POST", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, False),
        ("GET", {"sec-fetch-site": "same-site", "sec-fetch-dest": "iframe"}, False),
        ("GET", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "script"}, False),
        ("POST", {"origin": "http://localhost:3000"}, False),
        ("OPTIONS", {"origin": "null"}, False),
    ],
)
def test_other_sites_may_only_link(method, headers, is_admitted):
    try:
        Access().admit(method, Headers({"host": "localhost:4318", **headers}))
    except Refusal as refusal:
        assert (is_admitted, refusal.reason) == (False, "cross_site")
    else:
        assert is_admitted


@pytest.fixture
def other_site():
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://localhost:{server.server_port}"
        server.shutdown()


_CALLS = """async ([url, body, headers = {"content-type": "application/json"}]) => Promise.all([
    fetch(url + "/api/services"),
    fetch(url + "/v1/traces", {method: "POST", body, headers}),
    fetch(url + "/v1/traces", {method: "POST", body, mode: "no-cors"}),
].map(call => call.then(() => "answered", () => "blocked")))"""


@pytest.mark.browser
def test_in_a_browser_another_site_can_link_and_nothing_more(browser, unlocked, locked, other_site):
    run = RunBuilder().finish()
    page = browser.new_page()
    page.goto(other_site)
    assert page.evaluate(_CALLS, [unlocked.url, json.dumps(run.request())]) == ["blocked"] * 3
    assert unlocked.sql(f"SELECT 1 FROM runs WHERE run_id = '{run.id}'") == []
    page.set_content(f'<iframe src="{unlocked.url}/"></iframe><a href="{unlocked.url}/">runs</a>')
    assert page.frames[1].url.startswith("chrome-error:")
    with page.expect_navigation() as followed:
        page.click("a")
    assert followed.value.status == 200

    signed_in = browser.new_page(http_credentials={"username": "me", "password": TOKEN})
    assert signed_in.goto(locked.url).status == 200


@pytest.mark.parametrize(
    ("arguments", "token", "words"),
    [
        (["--host", "0.0.0.0"], "", "Set CREWTRACE_TOKEN"),
        (["--host", "::"], " ", "--no-auth"),
        (["--no-auth"], TOKEN, "Drop one"),
        ([], "pässword", "ASCII"),
    ],
)
def test_unsafe_settings_are_refused_before_listening(
    monkeypatch, tmp_path, arguments, token, words
):
    monkeypatch.setenv("CREWTRACE_TOKEN", token)
    monkeypatch.setattr("crewtrace.server.ports.Address.listen", None)
    result = crewtrace("serve", *arguments, "--store", tmp_path)
    assert (result.code, words in result.stderr) == (2, True)
