"""Measures the HTML report of many runs against a baseline: its size, and its speed in Chromium.

Run it from a clone: python -m benchmarks.html_report [RUNS]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.support.browser import chromium, visit
from tests.support.traces import RunBuilder, save

RULES = {
    "looks up first": {"each_call": "refund", "preceded_by": "lookup"},
    "stays cheap": {"tokens": "within 20% of baseline"},
    **{f"at most {n} calls": {"tool_calls": f"at most {n}"} for n in range(3, 11)},
}
SEARCHES = ("r", "refund", "order 4", "lookup succeeded", "no such thing", "")
# From the key to the frame that shows its result.
TYPE = """async (text) => {
  const box = document.querySelector("[name=words]"), began = performance.now();
  box.value = text;
  box.dispatchEvent(new Event("input", { bubbles: true }));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - began;
}"""
LOADED = "performance.getEntriesByType('navigation')[0].domComplete"


def run(chance, case, experiment, is_broken):
    built = RunBuilder(case=case, experiment=experiment)
    with built.task("answer the customer"), built.agent("Clerk"):
        for tool in ("search" if is_broken else "lookup", "refund"):
            with built.step():
                built.llm(chance.randrange(900, 1100), 20)
                built.tool(tool, {"order": chance.randrange(10**6)})
    return built.finish(output="The order was refunded. " * 20, duration=chance.uniform(4, 9))


def write_report(folder, runs, cases, broken):
    chance = random.Random(0)
    for experiment, share in (("old", 0), ("new", broken)):
        names = (f"order {n % cases}" if cases else None for n in range(runs))
        built = (run(chance, name, experiment, chance.random() < share) for name in names)
        save(folder / "store", *built)
    (folder / "rules.yaml").write_text(json.dumps({"rules": RULES}))
    seconds = {}
    for name in ("report.json", "report.html"):
        command = ["check", "rules.yaml", "--store", "store", "--baseline", "old", "-o", name]
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "crewtrace", *command], cwd=folder, capture_output=True
        )
        seconds[name] = time.perf_counter() - began
        assert done.returncode == 1, done.stderr
    return seconds


def main(runs=10_000):
    print("| cases | runs broken | file | `check` to JSON | to HTML | load | slowest search |")
    print("| --- " * 7 + "|")
    for cases, broken in ((runs // 10, 0.05), (runs, 1), (0, 1)):
        with tempfile.TemporaryDirectory() as name, chromium() as browser:
            seconds = write_report(Path(name), runs, cases, broken)
            report = Path(name, "report.html")
            pages = [visit(browser, report.as_uri()) for _ in range(3)]
            assert all(f"{runs:,} runs" in page.inner_text(".found") for page in pages)
            load = median(page.evaluate(LOADED) for page in pages)
            search = median(max(page.evaluate(TYPE, s) for s in SEARCHES) for page in pages)
            print(
                f"| {cases:,} | {broken:.0%} | {report.stat().st_size / 1e6:.1f} MB "
                f"| {seconds['report.json']:.1f} s | {seconds['report.html']:.1f} s "
                f"| {load / 1000:.1f} s | {search:.0f} ms |",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
