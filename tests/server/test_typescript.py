"""The TypeScript example, through the official Node SDK, against the Python demo's rules."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.browser import missing, program
from tests.support.cli import crewtrace
from tests.support.sidecar import Sidecar, until

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "typescript"
RULES = ROOT / "rules" / "underwriting.yaml"


@pytest.mark.programs
def test_the_same_rules_pass_it_and_catch_a_skipped_lookup(tmp_path):
    if not (EXAMPLE / "node_modules").exists():
        missing("npm packages")

    def node(*arguments, **env):
        command = [program("node"), *arguments]
        subprocess.run(command, cwd=EXAMPLE, env=os.environ | env, check=True, timeout=300)

    def check(experiment):
        selection = ["--store", tmp_path, "--experiment", experiment, "--baseline", "baseline"]
        result = crewtrace("check", RULES, *selection, "--format", "json")
        return result.code, {rule["name"]: rule["violated"] for rule in result.json()["rules"]}

    node("node_modules/typescript/bin/tsc")
    with Sidecar(tmp_path, "--rules", RULES) as sidecar:
        for protocol, endpoint, *arguments in (
            ("http/protobuf", sidecar.url, "baseline"),
            ("http/json", sidecar.url, "same"),
            ("grpc", f"http://{sidecar.grpc_address}", "quick", "--skip-lookup"),
        ):
            to = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
            node("dist/main.js", "--experiment", *arguments, **to)
        until(lambda: sidecar.sql("SELECT count(DISTINCT run_id) FROM verdicts") == [(9,)])
        assert sidecar.sql(
            "SELECT experiment, rule, count(*) FROM verdicts JOIN runs USING (run_id)"
            " WHERE verdict <> 'pass' GROUP BY ALL"
        ) == [("quick", "policy lookup always runs", 3)]
        assert sidecar.sql(
            "SELECT llm_calls, tool_calls, cost_usd > 0, output FROM runs"
            " WHERE experiment = 'same' AND case_id = 'P-1002'"
        ) == [(4, 3, True, "Renew P-1002 as high risk at $420 a year.")]
        assert "sidecar_refused_requests_total{" not in sidecar.http.get("/metrics").text
    assert check("same")[0] == 0
    code, violated = check("quick")
    assert (code, violated["policy lookup always runs"]) == (1, 3)
