import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest
import yaml
from starlette.datastructures import QueryParams
from starlette.testclient import TestClient

from crewtrace.server import app
from crewtrace.server.activity import Activity
from crewtrace.server.jaeger_api import parameters, routes
from crewtrace.store import search
from crewtrace.store.location import locate
from tests.support.programs import DOCKER
from tests.support.sidecar import Sidecar, until
from tests.support.traces import RunBuilder, save

NOON = datetime(2025, 3, 1, 12, tzinfo=timezone.utc)
NOON_US = int(NOON.timestamp()) * 10**6
ODD = "it's \"odd\" \\ % _ \0 ✓ '); --"
TYPED = {"n": 42, "share": 0.5, "whole": 3.0, "flag": False, "list": ["a", 1], "digits": "42"}
GRAFANA = {"user-agent": "Grafana/13.0.1"}


def run(case, hour, tools, experiment="v1", service="tests", **finish):
    built = RunBuilder(case=case, experiment=experiment, started=NOON + timedelta(hours=hour))
    with built.agent("Clerk"):
        built.llm(attributes={"gen_ai.input.messages": '[{"role":"user"}]'})
        for name, more in tools.items():
            built.tool(name, **more)
    request = built.finish(**finish).request()
    request["resourceSpans"][0]["resource"]["attributes"][0]["value"]["stringValue"] = service
    return request


RUNS = {
    "good": run("a", 0, {"lookup": {"attributes": TYPED}}),
    "skips": run("b", 1, {"quote": {"attributes": {"n": 421, ODD: ODD}}}, duration=90),
    "errs": run("a", 2, {"lookup": {"outcome": "error"}}, "v2", error="it broke"),
    "elsewhere": run(ODD, 3, {"lookup": {}}, "v2", service="team/billing"),
}


def spans_of(request):
    return request["resourceSpans"][0]["scopeSpans"][0]["spans"]


IDS = {name: spans_of(request)[0]["traceId"] for name, request in RUNS.items()}


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = tmp_path_factory.mktemp("query")
    rules = "rules:\n  looks up:\n    calls: lookup\n  ends well:\n    completes: true\n"
    (folder / "rules.yaml").write_text(rules)
    with Sidecar(folder / "store", "--rules", folder / "rules.yaml") as sidecar:
        sidecar.send(*RUNS.values())
        until(lambda: sidecar.sql("SELECT count(*) FROM verdicts") == [(2 * len(RUNS),)])
        yield sidecar.http


def named(trace_ids):
    names = {trace_id: name for name, trace_id in IDS.items()}
    return " ".join(names[trace_id] for trace_id in trace_ids)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "elsewhere errs skips good"),
        ({"service": "*", "limit": 2}, "elsewhere errs"),
        ({"service": "tests", "limit": "0", "tags": ""}, "errs skips good"),
        ({"service": "nobody"}, ""),
        ({"operation": "execute_tool quote"}, "skips"),
        ({"start": NOON_US + 3600 * 10**6, "end": NOON_US + 7200 * 10**6}, "errs skips"),
        ({"minDuration": "1m29.5s"}, "skips"),
        ({"minDuration": " 1500 MS ", "maxDuration": "2s"}, "elsewhere errs skips good"),
        ({"maxDuration": "999999µs"}, ""),
        ({"tags": {"case": "a"}}, "errs good"),
        ({"tags": {"case": ODD}}, "elsewhere"),
        ({"tags": {"case": "a", "experiment": "v2"}}, "errs"),
        ({"tag": "experiment:v1"}, "skips good"),
        ({"tags": {"tool": "quote", "crew": "support"}}, "skips"),
        ({"tags": {"tool": "lookup"}, "operation": "chat gpt-4o-mini"}, "elsewhere errs good"),
        ({"tags": {"failed_rule": "ends well"}}, "errs"),
        ({"tags": {"failed_rule": "*"}}, "errs skips"),
        ({"tags": {"failed_rule": "*", "tool": "lookup"}}, "errs"),
        ({"tags": {"undecided_rule": "*"}}, ""),
        ({"tags": {"gen_ai.evaluation.score.label": "fail"}}, "errs skips"),
        ({"tags": {"error": "true"}}, "errs"),
        ({"tags": {"n": "42"}}, "good"),
        ({"tags": {"n": 421}}, "skips"),
        ({"tags": {"n": "4"}}, ""),
        ({"tags": {"whole": "3", "flag": "false"}}, "good"),
        ({"tags": {ODD: ODD}}, "skips"),
        ({"tags": {"role": "user"}}, ""),  # it is only text inside a value
        ({"tags": {"n": "42", "gen_ai.request.model": "gpt-4o-mini"}}, ""),  # on different spans
    ],
)
def test_search(http, given, expected):
    params = {k: json.dumps(v) if isinstance(v, dict) else v for k, v in given.items()}
    found = http.get("/api/traces", params=params).json()["data"]
    assert named(trace["traceID"] for trace in found) == expected


def test_every_tag_that_a_trace_shows_finds_it(http):
    tags = set()
    for trace in http.get("/api/traces?service=tests&tag=case:a").json()["data"]:
        for span in trace["spans"]:
            for tag in span["tags"] + [field for log in span["logs"] for field in log["fields"]]:
                value = tag["value"] if tag["type"] == "string" else json.dumps(tag["value"])
                tags.add((tag["key"], value, trace["traceID"]))
    one_a_key = {key: (value, trace_id) for key, value, trace_id in sorted(tags)}
    assert len(one_a_key) > 30

    def finds(key):
        value, trace_id = one_a_key[key]
        return trace_id in http.get("/api/traces", params={"tags": json.dumps({key: value})}).text

    with ThreadPoolExecutor(4) as pool:  # Grafana asks for its panels all at once
        assert [
            k for k, ok in zip(one_a_key, pool.map(finds, one_a_key), strict=True) if not ok
        ] == []


def test_names(http):
    services = ["team/billing", "tests"]
    assert http.get("/api/services").json()["data"] == services
    assert http.get("/api/v3/services").json() == {"services": services}
    assert http.get("/api/services/team%2Fbilling/operations").json()["data"] == [
        "chat gpt-4o-mini",
        "execute_tool lookup",
        "invoke_agent Clerk",
        "invoke_workflow support",
    ]
    for name in ("spanKind", "span_kind"):
        assert http.get(f"/api/v3/operations?service=tests&{name}=client").json() == {
            "operations": [{"name": "chat gpt-4o-mini", "spanKind": "client"}]
        }


def test_a_trace_carries_its_verdicts(http):
    [trace] = http.get(f"/api/traces/{IDS['skips'].upper()}?start=1&end=2").json()["data"]
    [top] = [span for span in trace["spans"] if not span["references"]]
    logs = [{field["key"]: field["value"] for field in log["fields"]} for log in top["logs"]]
    assert [
        (log["gen_ai.evaluation.name"], log["gen_ai.evaluation.score.label"]) for log in logs
    ] == [
        ("ends well", "pass"),
        ("looks up", "fail"),
    ]


def test_version_3_gives_otlp(http):
    def spans(path):
        by_resource = http.get(path).json()["result"]["resourceSpans"]
        return [span for each in by_resource for span in each["scopeSpans"][0]["spans"]]

    def essentials(span):
        values = {pair["key"]: pair["value"] for pair in span["attributes"]}
        return span["spanId"], span["kind"], span["endTimeUnixNano"], values

    given = sorted(map(essentials, spans(f"/api/v3/traces/{IDS['good']}")))
    assert given == sorted(map(essentials, spans_of(RUNS["good"])))
    # As Grafana writes it, with the zone's plus unescaped.
    times = "query.start_time_min=2025-03-01T14:30:00.123456789+02:00"
    found = spans(
        f'/api/v3/traces?query.service_name=tests&query.attributes={{"case":"a"}}&{times}'
    )
    assert named({span["traceId"] for span in found}) == "errs"


@pytest.mark.parametrize(
    ("names", "value", "expected"),
    [
        ("serviceName service_name", "tests", "errs skips good"),
        ("operationName operation_name", "execute_tool quote", "skips"),
        ("startTimeMin start_time_min", "2025-03-01T13:30:00Z", "elsewhere errs"),
        ("startTimeMax start_time_max", "2025-03-01T12:30:00Z", "good"),
        ("durationMin duration_min", "1m", "skips"),
        ("durationMax duration_max", "1ms", ""),
        ("searchDepth search_depth num_traces", "1", "elsewhere"),
        ("rawTraces raw_traces", "true", "elsewhere errs skips good"),
        ("filter", "", "elsewhere errs skips good"),
    ],
)
def test_version_3_takes_each_name_of_a_parameter(http, names, value, expected):
    newest, *older = (f"query.{name}" for name in names.split())
    overruled = [{name: "0", newest: value} for name in older]
    for params in (*({name: value} for name in (newest, *older)), *overruled):
        found = http.get("/api/v3/traces", params=params).json()["result"]["resourceSpans"]
        assert named(each["scopeSpans"][0]["spans"][0]["traceId"] for each in found) == expected


def test_grafana_gets_the_values_that_every_version_of_it_decodes(http):
    sources = yaml.safe_load(next(DOCKER.glob("grafana/*/datasources/*")).read_text("utf-8"))
    [own] = [each for each in sources["datasources"] if each["type"] == "jaeger"]
    provisioned = {own["jsonData"]["httpHeaderName1"]: own["secureJsonData"]["httpHeaderValue1"]}
    for headers in (GRAFANA, {"X-Grafana-Id": "a"}, provisioned):
        answer = http.get(f"/api/v3/traces/{IDS['good']}", headers=headers)
        assert not any(f'"{kind}Value"' in answer.text for kind in ("bool", "double", "array"))
    spans = answer.json()["result"]["resourceSpans"][0]["scopeSpans"][0]["spans"]
    values = {pair["key"]: pair["value"] for span in spans for pair in span["attributes"]}
    assert values["n"] == {"intValue": "42"}
    shown = [values[key]["stringValue"] for key in ("share", "whole", "flag", "list", "digits")]
    assert shown == ["0.5", "3.0", "false", '["a",1]', "42"]


def test_grafana_gets_a_refusals_message_wherever_it_would_show_one(tmp_path, capfd):
    save(tmp_path, RunBuilder().finish())
    http = TestClient(app.build(str(tmp_path), Activity(locate(tmp_path))), headers=GRAFANA)
    absent, unread = http.get("/api/v3/traces/abc"), http.get("/api/dependencies?lookback=1h")
    assert absent.status_code == unread.status_code == 200
    assert absent.json() == {"error": {"httpCode": 404, "message": "trace not found"}}
    assert "milliseconds" in unread.json()["errors"][0]["msg"]
    # Here it reads no error from the body, so a 200 would show as an empty result.
    assert http.get("/api/traces?minDuration=5").status_code == 400
    assert "got 400: minDuration is '5'" in capfd.readouterr().err


def test_a_trace_that_was_named_and_is_not_there_is_reported(http):
    answer = http.get(f"/api/traces?traceID={IDS['good']}&traceID={'a' * 32}").json()
    assert named(trace["traceID"] for trace in answer["data"]) == "good"
    assert answer["errors"] == [{"msg": "trace not found", "traceID": "a" * 32}]


def test_an_operation_of_no_stated_kind_is_internal(tmp_path):
    runs = [RunBuilder().finish(), RunBuilder().finish(), RunBuilder(name="other").finish()]
    for each in runs[1:]:
        each.spans[0]["kind"] = 0
    save(tmp_path, *runs)
    http = TestClient(app.build(str(tmp_path), Activity(locate(tmp_path))))
    assert http.get("/api/v3/operations?spanKind=internal").json()["operations"] == [
        {"name": f"invoke_workflow {name}", "spanKind": "internal"} for name in ("other", "support")
    ]


def test_prometheus_3_gets_a_format_that_it_asked_for(http):
    from prometheus_client.openmetrics.parser import text_string_to_metric_families

    accept = (
        "application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.6,"
        "application/openmetrics-text;version=0.0.1;q=0.5,"
        "text/plain;version=1.0.0;escaping=allow-utf-8;q=0.4,text/plain;version=0.0.4;q=0.3"
    )
    answer = http.get("/metrics", headers={"accept": accept})
    assert answer.headers["content-type"].startswith("application/openmetrics-text; version=1.0.0")
    assert "crewtrace_runs" in {each.name for each in text_string_to_metric_families(answer.text)}


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/api/traces/abc", 404, "trace not found"),
        ("/api/traces/x'y", 400, "up to 32 hex digits"),
        ("/api/traces?limit=1501", 400, "limit is '1501'. Give a whole number up to 1500"),
        ("/api/traces?limit=-1", 400, "limit is '-1'"),
        ("/api/traces?start=yesterday", 400, "microseconds"),
        ("/api/traces?start=" + "9" * 5000, 400, "microseconds"),
        ("/api/traces?start=9&end=8", 400, "starts after it ends"),
        ("/api/traces?minDuration=5", 400, "with its unit"),
        ("/api/traces?minDuration=5d", 400, "with its unit"),
        ("/api/traces?minDuration=2s&maxDuration=1s", 400, "above the maximum"),
        ("/api/traces?tags=case%3Da", 400, "a JSON object"),
        ("/api/traces?tags=" + "[" * 5000, 400, "a JSON object"),
        ('/api/traces?tags={"a":"\\ud800"}', 400, "a JSON object"),
        ("/api/traces?tag=case", 400, "key:value"),
        ("/api/traces?" + "&".join(f"tag={n}:x" for n in range(21)), 400, "at most 20 tags"),
        ("/api/dependencies?lookback=1h", 400, "milliseconds"),
        ("/api/v3/traces/abc", 404, "trace not found"),
        ("/api/v3/traces?query.start_time_min=2025-03-01T12:00:00", 400, "with its zone"),
        ("/api/v3/traces?query.durationMin=5", 400, "query.durationMin is '5'"),
        ("/api/v3/traces?query.filter={}", 400, "'query.filter' is not supported"),
        ("/api/v3/traces?query.pagination.pageToken=a", 400, "is not supported"),
        ("/api/v3/traces?serviceName=a", 400, "Choose from: query.serviceName"),
        ("/api/v3/operations?kind=client", 400, "Choose from: service, spanKind"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_bad_requests(http, path, status, message):
    response = http.get(path)
    body = response.json()
    code, text = (body["error"] if "v3" in path else body["errors"][0]).values()
    assert (response.status_code, code) == (status, status)
    assert message in text


def test_a_search_reads_on_past_its_first_traces(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "TRACES_READ", 4)
    runs = [RunBuilder(started=NOON + timedelta(seconds=n // 3)) for n in range(20)]
    for number, each in enumerate(runs):
        each.tool("rare" if number % 6 == 0 else "common", start=60)
    save(tmp_path, *(each.finish() for each in runs))

    def find(query):
        return search.find(str(tmp_path), parameters.search(QueryParams(query)))

    assert find("tag=tool:rare") == [each.id for each in runs[::6]][::-1]
    assert sorted(find("")) == sorted(each.id for each in runs)


def test_limits_and_an_unreadable_store(tmp_path, monkeypatch):
    unfinished = RunBuilder()
    unfinished.llm()
    save(tmp_path / "store", unfinished, RunBuilder().finish())
    store = str(tmp_path / "store")
    http = TestClient(app.build(store, Activity(locate(store))))
    assert http.get(f"/api/v3/traces/{unfinished.id}").text.count("endTimeUnixNano") == 2

    monkeypatch.setattr(routes, "MOST_SPANS", 2)
    assert "Set the limit to 1 or less" in http.get("/api/traces").json()["errors"][0]["msg"]
    assert len(http.get("/api/traces?limit=2000", headers=GRAFANA).json()["data"]) == 1

    locate(store).database.write_text("not a database")
    assert http.get("/api/services").status_code == http.get("/").status_code == 503
    assert "crewtrace_sidecar_store_readable 0.0" in http.get("/metrics").text
