"""How the time of `check` grows with the calls in one run, for each rule that compares calls.

    python -m benchmarks.long_runs
    python -m benchmarks.long_runs --engine chdb --calls 200

Exits 1 if 10 times the calls costs more than 12 times the CPU time.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import crewtrace
from tests.support.traces import RunBuilder, save

TARGET = 12
SAME = "{tool: lookup, same: id}"
# Each rule, and its verdict. One that fails has a violation to explain for each refund.
RULES = {
    "each_call: refund, preceded_by: lookup": "pass",
    f"each_call: refund, preceded_by: {SAME}": "pass",
    "each_call: refund, preceded_by: {tool: lookup, same: [id, currency]}": "pass",
    "each_call: lookup, followed_by: {tool: refund, same: id}": "pass",
    f"each_call: refund, followed_by: {SAME}": "fail",
    "each_call: refund, never_after: {tool: refund, same: id}": "pass",
    f"each_call: refund, never_after: {SAME}": "fail",
    "each_call: refund, args: {id: {from: lookup}}": "pass",
    "each_call: refund, args: {id: {from: lookup.id}}": "pass",
    "each_call: refund, args: {currency: {from: lookup}}": "pass",
    "each_call: refund, args: {id: {from: inputs}}": "pass",
    "each_call: refund, args: {reason: {from: lookup}}": "fail",
    "calls: {tool: refund, args: {currency: EUR}}": "fail",
    "sequence: [lookup, refund, lookup]": "pass",
    "sequence: {exact: [lookup, refund]}": "fail",
    "identical_calls: at most 1": "pass",
}
_letters = random.Random(0)
_WORDS = ["".join(_letters.choices("etaoinshrdlu", k=_letters.randint(2, 8))) for _ in range(2000)]


def long_run(calls: int) -> RunBuilder:
    """Lookups and refunds in turn. Each result is about 1 KB, and the inputs list every id."""
    rng, ids = random.Random(calls), [f"P-{number}" for number in range(calls // 2)]
    run = RunBuilder(experiment=str(calls), inputs={"ids": ids})
    for id_ in ids:
        policy = {"id": id_, "currency": "USD"}
        run.tool("lookup", policy, policy | {"terms": " ".join(rng.choices(_WORDS, k=160))})
        run.tool("refund", policy | {"reason": " ".join(rng.choices(_WORDS, k=6))})
    return run.finish()


def cpu_seconds(rules: Path, store: str, calls: int, verdict: str) -> float:
    began = time.process_time()
    [result] = crewtrace.check(rules, store=store, experiment=str(calls)).rules
    taken = time.process_time() - began
    if result.verdict != verdict:
        sys.exit(f"wrong verdict on {calls:,} calls: {result.name} gave {result.verdict}")
    return taken


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=2000, help="in the shorter run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--engine", choices=["duckdb", "chdb"], default="duckdb")
    arguments = parser.parse_args()
    sizes = arguments.calls, 10 * arguments.calls
    print(f"| rule | verdict | {sizes[0]:,} calls | {sizes[1]:,} calls | ratio |")
    print("| --- | --- | --- | --- | --- |")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        store = "chdb://" * (arguments.engine == "chdb") + str(Path(folder, "store"))
        save(store, *map(long_run, sizes))
        rules = Path(folder, "rules.yaml")
        for rule, verdict in RULES.items():
            rules.write_text(f"rules:\n  {json.dumps(rule)}: {{{rule}}}\n", encoding="utf-8")
            rounds = [
                [cpu_seconds(rules, store, calls, verdict) for calls in sizes]
                for _ in range(arguments.rounds)
            ]
            short, long = map(statistics.median, zip(*rounds, strict=True))
            ratios.append(long / short)
            row = f"| `{rule}` | {verdict} | {short:.2f} s | {long:.2f} s | {ratios[-1]:.1f} |"
            print(row, flush=True)
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
