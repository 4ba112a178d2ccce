"""How long after a crew ends its broken rule shows in Prometheus and in the query API.

    python -m benchmarks.live_verdict [--runs 10] [--stored 10000]

A real crew exports to `crewtrace serve`, which a real Prometheus scrapes with the settings in
docker/. Asking the query API makes the sidecar fold, so only one of the two is watched for each
run. Needs scripts/install-programs. Exits 1 if any run takes longer than the target.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import crewtrace
from benchmarks.speed.measuring import QUIET, ROOT, environment
from tests.support.programs import prometheus
from tests.support.sidecar import Sidecar, until
from tests.support.traces import RunBuilder, save

TARGET_S = 5.0
RULES = ROOT / "rules" / "underwriting.yaml"
RULE = "policy lookup always runs"
POLL_S = 0.1


def good_run() -> RunBuilder:
    run = RunBuilder()
    with run.agent("Underwriter"):
        for tool in ("policy_lookup", "risk_score", "premium_quote"):
            run.llm()
            run.tool(tool, arguments={"policy_id": "P-1001"})
    return run.finish()


def kick_off_broken_crew(case: str) -> None:
    from crewtrace.demo import model
    from crewtrace.demo.crew import underwriting_crew
    from crewtrace.demo.experiments import EDITED_PROMPT
    from crewtrace.testing import ScriptedLLM

    underwriter = ScriptedLLM(model.underwriter, native_tools=False)
    crew = underwriting_crew(EDITED_PROMPT, underwriter, ScriptedLLM(model.actuary))
    with crewtrace.label(case=case):
        crew.kickoff({"policy_id": "P-1001"})


def delay_s(case: str, is_visible: Callable[[str], bool]) -> float:
    if is_visible(case):
        raise SystemExit(f"{case} is visible before it has run")
    kick_off_broken_crew(case)
    ended = time.monotonic()
    while not is_visible(case) and time.monotonic() < ended + 12 * TARGET_S:
        time.sleep(POLL_S)
    return time.monotonic() - ended


def measure(folder: Path, runs: int, stored: int) -> dict[str, list[float]]:
    save(folder / "store", *(good_run() for _ in range(stored)))
    with (
        Sidecar(folder / "store", "--rules", RULES) as sidecar,
        prometheus(folder, sidecar) as query,
    ):
        until(lambda: sidecar.sql("SELECT count(DISTINCT run_id) FROM verdicts") == [(stored,)])
        until(lambda: query("up == 1"))
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = sidecar.url
        os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
        crewtrace.instrument(store=folder / "crew")
        failures = f'sum(crewtrace_rule_verdicts_total{{rule="{RULE}", verdict="fail"}})'

        def in_prometheus(case: str) -> bool:
            return query(failures).get((), 0) >= int(case)

        def in_query_api(case: str) -> bool:
            tags = json.dumps({"case": case, "failed_rule": RULE})
            return bool(sidecar.http.get("/api/traces", params={"tags": tags}).json()["data"])

        watched = [("Prometheus", in_prometheus), ("query API", in_query_api)]
        delays: dict[str, list[float]] = {name: [] for name, _ in watched}
        chance = random.Random(0)
        for number, (name, is_visible) in enumerate(watched * runs, 1):
            time.sleep(chance.random())  # so that runs end at any moment between two scrapes
            delays[name].append(delay_s(str(number), is_visible))
        crewtrace.uninstrument()
    return delays


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=10, help="for each of the two")
    parser.add_argument("--stored", type=int, default=0, help="runs in the store beforehand")
    options = parser.parse_args()
    for name in os.environ.keys() - environment().keys():
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(QUIET, CREWAI_TESTING="true", CREWAI_STORAGE_DIR=folder)
        delays = measure(Path(folder), options.runs, options.stored)
    print("| visible in | first | median | slowest |\n| --- | --- | --- | --- |")
    for name, each in delays.items():
        print(f"| {name} | {each[0]:.1f} s | {statistics.median(each):.1f} s | {max(each):.1f} s |")
    print(f"\nTarget: {TARGET_S:g} s. Load: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")
    return int(max(map(max, delays.values())) > TARGET_S)


if __name__ == "__main__":
    sys.exit(main())
