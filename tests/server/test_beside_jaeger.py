"""Real Jaeger 1.31 and the sidecar get the same traces, and are asked the same questions."""

import json
from datetime import datetime, timedelta, timezone

import pytest

from crewtrace.model.run import RunVerdict
from crewtrace.store import verdicts
from tests.support.cli import crewtrace
from tests.support.programs import jaeger as running_jaeger
from tests.support.sidecar import Sidecar, until
from tests.support.traces import RunBuilder, save

pytestmark = pytest.mark.programs

START = datetime.now(timezone.utc).replace(microsecond=0) - timedelta(hours=1)
START_US = int(START.timestamp()) * 10**6
MINUTE_US = 60 * 10**6
# What Zipkin's format has no place for, or adds.
_ONE_SIDED = ("otel.", "internal.span.format")


def a_run(minute, tool, **outcome):
    run = RunBuilder(case=f"case {minute}", started=START + timedelta(minutes=minute))
    with run.agent("Clerk"):
        run.llm()
        run.tool(tool, arguments={"id": "é ✓"}, **outcome)
    return run.finish(duration=2 + minute)


RUNS = [a_run(0, "lookup"), a_run(10, "quote", outcome="error"), a_run(20, "lookup")]


def service_of(span):
    return "tools" if span["name"].startswith("execute_tool") else "crew"


def text(value):
    return value if isinstance(value, str) else json.dumps(value)


def as_otlp(span):
    """Zipkin's tags are all text, so the sidecar gets them as text too."""

    def pairs(values):
        return [{"key": k, "value": {"stringValue": text(v)}} for k, v in values if v is not None]

    event = {"name": "noted", "timeUnixNano": span["endTimeUnixNano"]}
    more = {"attributes": pairs(span["attributes"].items())}
    more["events"] = [event | {"attributes": pairs([("by", "test")])}]
    resource = {"attributes": pairs([("service.name", service_of(span))])}
    return {"resource": resource, "scopeSpans": [{"spans": [span | more]}]}


def as_zipkin(span):
    start, end = (int(span[f"{edge}TimeUnixNano"]) // 1000 for edge in ("start", "end"))
    tags = {key: text(value) for key, value in span["attributes"].items() if value is not None}
    return {
        "traceId": span["traceId"],
        "id": span["spanId"],
        "name": span["name"],
        "timestamp": start,
        "duration": end - start,
        "localEndpoint": {"serviceName": service_of(span)},
        "annotations": [{"timestamp": end, "value": '{"event": "noted", "by": "test"}'}],
        "tags": tags | ({"error": "true"} if "status" in span else {}),
        **({"parentId": span["parentSpanId"]} if span["parentSpanId"] else {}),
        **({"kind": "CLIENT"} if span["kind"] == 3 else {}),
    }


@pytest.fixture(scope="module")
def jaeger(tmp_path_factory):
    with running_jaeger(tmp_path_factory.mktemp("jaeger")) as http:
        spans = [as_zipkin(span) for run in RUNS for span in run.spans]
        http.post(http.zipkin, json=spans).raise_for_status()
        until(lambda: http.get("/api/traces?service=crew").text.count('"processID"') == len(spans))
        yield http


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with Sidecar(tmp_path_factory.mktemp("beside") / "store") as running:
        running.send({"resourceSpans": [as_otlp(span) for run in RUNS for span in run.spans]})
        yield running


def comparable(value):
    """With no order in lists, and each span's process in place of that process's arbitrary id."""
    if isinstance(value, list):
        return sorted((comparable(each) for each in value if not is_one_sided(each)), key=repr)
    if not isinstance(value, dict):
        return value
    if processes := value.pop("processes", None):
        for span in value["spans"]:
            span["processID"] = processes[span["processID"]]
    return {key: comparable(each) for key, each in sorted(value.items())}


def is_one_sided(item):
    tag = item if isinstance(item, dict) else {}
    return tag.get("key", "").startswith(_ONE_SIDED) or tag.get("value") == "internal"


@pytest.mark.parametrize(
    ("path", "size"),
    [
        ("services", 2),
        ("services/crew/operations", 3),
        ("services/tools/operations", 2),
        *((f"traces/{run.id}", 1) for run in RUNS[:2]),
        ("traces/abc", 0),
        (f"traces?traceID={RUNS[0].id}&traceID={RUNS[2].id}", 2),
        (f"traces?traceID={RUNS[0].id}&traceID={'a' * 32}", 1),
        ("traces?service=crew", 3),
        ("traces?service=nobody", 0),
        ("traces?service=crew&limit=2", 2),
        ("traces?service=tools&operation=execute_tool lookup", 2),
        ("traces?service=crew&operation=execute_tool lookup", 0),
        ('traces?service=tools&tags={"error":"true"}', 1),
        ('traces?service=crew&tags={"crewtrace.case":"case 10","span.kind":"client"}', 1),
        ('traces?service=crew&tags={"gen_ai.agent.name":"Clerk","span.kind":"client"}', 0),
        ("traces?service=crew&tag=by:test", 3),
        ("traces?service=crew&minDuration=12s", 2),
        ("traces?service=crew&minDuration=3s&maxDuration=12s", 1),
        (f"traces?service=crew&start={START_US + MINUTE_US}&end={START_US + 10 * MINUTE_US}", 1),
        (f"dependencies?endTs={(START_US + 15 * MINUTE_US) // 1000}&lookback=3600000", 1),
        ("v3/services", 2),
        ("v3/operations?service=crew&span_kind=client", 1),
    ],
    ids=lambda value: str(value)[:26],
)
def test_the_answers_are_the_same(jaeger, sidecar, path, size):
    theirs, ours = (http.get(f"/api/{path}") for http in (jaeger, sidecar.http))
    assert len(next(iter(theirs.json().values())) or ()) == size
    assert ours.status_code == theirs.status_code
    assert comparable(ours.json()) == comparable(theirs.json())


@pytest.mark.browser
def test_jaegers_own_ui_draws_an_export_with_its_verdicts(browser, jaeger, tmp_path):
    store, export = tmp_path / "store", tmp_path / "run.jaeger.json"
    save(store, run := a_run(30, "quote"))  # Jaeger's server has never seen this one
    failed = RunVerdict(run.id, run.id, "no quotes", "error", "fail", None, "it quoted")
    verdicts.save(store, [verdicts.RunState(run.id, 4, "ok", 0)], [failed])
    assert crewtrace("export", "-o", export, "--store", store).code == 0

    page = browser.new_page()
    page.route(lambda url: not url.startswith(str(jaeger.base_url)), lambda font: font.abort())
    page.set_default_timeout(120_000)
    page.goto(f"{jaeger.base_url}/search")
    page.get_by_text("JSON File").click()
    page.set_input_files("input[type=file]", export)
    page.locator(".ResultItemTitle").click()
    page.locator(".span-name").first.click()
    assert page.url.endswith(run.id)
    names = page.locator(".endpoint-name").all_inner_texts()
    assert names == [span["name"] for span in run.spans]
    page.locator(".AccordianLogs--header").click()
    page.locator(".AccordianLogs--content .AccordianKeyValues--header").click()
    assert "no quotes" in page.inner_text(".AccordianLogs--content")
