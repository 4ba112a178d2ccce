"""The compose file's own commands and settings, run as processes, since no engine is at hand."""

import json
import math
import os
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.support.browser import program
from tests.support.programs import DOCKER, prometheus, rotel
from tests.support.sidecar import Sidecar, until

pytestmark = pytest.mark.programs

DASHBOARD = json.loads((DOCKER / "grafana" / "dashboards" / "crewtrace.json").read_text("utf-8"))
RULE = "policy lookup always runs"


def output_of(name, *arguments):
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def services():
    asked = ["-f", DOCKER / "compose.yaml", "--profile", "*", "config", "--format", "json"]
    return json.loads(output_of("docker-compose", *asked))["services"]


def on_host(service, argument):
    for volume in service["volumes"]:
        argument = argument.replace(volume["target"], volume["source"])
    return argument


@pytest.fixture(scope="module")
def stack(services, tmp_path_factory):
    """Three runs, the last of them broken. rotel and a second sidecar stand in for Jaeger 2."""
    folder = tmp_path_factory.mktemp("stack")
    serve, crew = services["sidecar"], services["demo-crew"]
    with ExitStack() as running:
        downstream = running.enter_context(Sidecar(folder / "downstream"))
        collector = running.enter_context(
            rotel(folder, f"http://{downstream.grpc_address}", "grpc")
        )
        options = [on_host(serve, argument) for argument in serve["command"][2:]]
        sidecar = running.enter_context(Sidecar(folder / "store", *options, "--forward", collector))
        query = running.enter_context(prometheus(folder, sidecar))
        until(lambda: query('up{job="crewtrace"} == 1'))
        script = crew["command"][1].replace("/opt/demo", str(DOCKER))
        subprocess.run(
            [sys.executable, script, "--runs", "3", "--pause", "0"],
            env=os.environ | crew["environment"] | {"OTEL_EXPORTER_OTLP_ENDPOINT": sidecar.url},
            cwd=folder,
            check=True,
            timeout=300,
        )
        judged = f'sum(crewtrace_rule_verdicts_total{{rule="{RULE}"}})'
        until(lambda: query(judged) == query("sum(crewtrace_runs_total)") == {(): 3})
        until(lambda: query(f'ALERTS{{alertname="CrewtraceRuleFailed", rule="{RULE}"}}'))
        [(run_id,)] = sidecar.sql("SELECT min(run_id) FROM runs")
        sidecar.http.post("/v1/scores", json={"run_id": run_id, "name": "thumbs", "value": True})
        until(lambda: query("crewtrace_window_feedback_mean"))
        yield SimpleNamespace(sidecar=sidecar, downstream=downstream, query=query)


def test_images_are_pinned_ports_are_on_loopback_and_mounted_files_exist(services):
    assert services.keys() >= {"sidecar", "demo-crew", "jaeger", "prometheus", "grafana"}
    for service in services.values():
        assert "build" in service or "." in service["image"].partition(":")[2]
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}
        for volume in service.get("volumes", ()):
            assert volume["type"] == "volume" or (DOCKER / volume["source"]).exists()


def test_promtool_accepts_the_settings_and_the_alerts_fire_when_they_should():
    assert "rules found" in output_of(
        "promtool", "check", "config", DOCKER / "prometheus" / "prometheus.yml"
    )
    output_of("promtool", "test", "rules", DOCKER.parent / "tests" / "docker" / "alerts_test.yml")


def targets(kind):
    panels = [panel for panel in DASHBOARD["panels"] if panel["datasource"]["type"] == kind]
    return [pytest.param(each, id=panel["title"]) for panel in panels for each in panel["targets"]]


@pytest.mark.parametrize("target", targets("prometheus"))
def test_every_dashboard_query_has_data(stack, target):
    expression = target["expr"].replace("$__range", "15m").replace("$__rate_interval", "15m")
    found = stack.query(expression)
    assert found and all(map(math.isfinite, found.values()))


@pytest.mark.parametrize("target", targets("jaeger"))
def test_the_dashboard_finds_the_failing_trace(stack, target):
    [variable] = DASHBOARD["templating"]["list"]
    [broken] = stack.sidecar.sql("SELECT trace_id FROM runs WHERE experiment = 'edited'")
    key, _, value = target["tags"].partition("=")
    assert value == "${rule:doublequote}"  # which escapes the quotes in a rule's name
    for rule in (variable["allValue"], RULE):
        asked = {"service": target["service"], "tags": json.dumps({key: rule})}
        found = stack.sidecar.http.get("/api/traces", params=asked).json()["data"]
        assert tuple(trace["traceID"] for trace in found) == broken


def test_prometheus_agrees_with_the_store_and_raises_the_alert(stack):
    spent = "SELECT agent, model, sum(input_tokens + output_tokens) FROM llm_calls GROUP BY ALL"
    assert stack.query("sum by (agent, model) (crewtrace_tokens_total)") == {
        (agent, model): tokens for agent, model, tokens in stack.sidecar.sql(spent)
    }
    verdicts = stack.query("sum by (rule, verdict) (crewtrace_rule_verdicts_total)")
    assert (verdicts[RULE, "pass"], verdicts[RULE, "fail"]) == (2, 1)
    assert not any(runs for (_, verdict), runs in verdicts.items() if verdict == "undecided")
    assert list(stack.query("count by (alertname, rule) (ALERTS{rule=~'policy.*'})")) == [
        ("CrewtraceRuleFailed", RULE)
    ]


def test_runs_and_their_verdicts_are_forwarded(stack):
    checks = "SELECT status FROM spans WHERE name = 'crewtrace check' ORDER BY start_time"
    until(lambda: stack.downstream.sql(checks) == [("ok",), ("ok",), ("error",)])
    runs = "SELECT run_id, status, input_tokens, tool_calls, output FROM runs ORDER BY start_time"
    until(lambda: stack.downstream.sql(runs) == stack.sidecar.sql(runs))
