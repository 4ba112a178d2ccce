"""What the guard's decision adds to a tool call, in a run that already has 200 spans.

    python benchmarks/guard_decision.py

Ten rules are enforced, and seven of them have a say on each refund. The guard is asked as capture
asks it, with no model and no tool body. Exits 1 if any median is above 20 ms of CPU time.
"""

from __future__ import annotations

import argparse
import logging
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from crewtrace import conventions as names
from crewtrace.capture import guarding
from crewtrace.recording import spans
from crewtrace.recording.faults import logger

TARGET_MS = 20
RULES = """
rules:
  nothing is deleted: {never_calls: delete_*}
  no large refund: {never_calls: {tool: refund, args: {amount: at least 5000}}}
  known tools only: {only_calls: [policy_lookup, refund, close_case]}
  lookup first: {each_call: refund, preceded_by: {tool: policy_lookup, same: policy_id}}
  not once closed: {each_call: refund, never_after: close_case}
  currency of the policy: {each_call: refund, args: {currency: {from: policy_lookup.currency}}}
  no loops: {identical_calls: at most 2}
  few calls: {tool_calls: at most 100k}
  quick: {duration: at most 30m}
  cheap: {tokens: at most 100000k}
"""
USAGE = {names.INPUT_TOKENS: 900, names.OUTPUT_TOKENS: 40}
Times = dict[str, list[tuple[float, float]]]


@contextmanager
def timed(times: Times, name: str) -> Iterator[None]:
    cpu, wall = time.process_time(), time.perf_counter()
    yield
    times[name].append((time.process_time() - cpu, time.perf_counter() - wall))


def step(times: Times, name: str, tool: str, arguments: dict[str, object], blocked: bool) -> None:
    """Three spans: the step, its model call and its tool call."""
    with spans.start("step", "step").entered():
        model = spans.start("llm", "gpt-4o-mini", USAGE)
        with timed(times, "token budget" if name else ""):
            model.end()
        call = spans.start("tool", tool, {names.TOOL_ARGUMENTS: arguments})
        assert call.run
        with timed(times, name):
            stop = call.run.stop_before("tool", call)
            objection = call.run.guards[0].objection(call)
        if stop or bool(objection) != blocked:
            sys.exit(f"wrong decision on {tool}({arguments}): {stop or objection}")
        result = arguments | {"currency": "USD", "terms": "Refunds within 30 days. " * 40}
        call.set({names.TOOL_OUTCOME: "blocked" if blocked else "ok", names.TOOL_RESULT: result})
        call.end()


def one_run(times: Times, size: int) -> None:
    def refund(policy: str) -> dict[str, object]:
        return {"policy_id": policy, "amount": 120, "currency": "USD"}

    with spans.start("crew", "refunds").entered(), spans.start("agent", "Clerk").entered():
        for number in range(size // 3 + 1):
            step(times, "", "policy_lookup", {"policy_id": f"P-{number}"}, False)
        step(times, "lookup allowed", "policy_lookup", {"policy_id": "P-0"}, False)
        step(times, "refund allowed", "refund", refund("P-1"), False)
        step(times, "refund blocked", "refund", refund("unknown"), True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--spans", type=int, default=200)
    parser.add_argument("--runs", type=int, default=30)
    arguments = parser.parse_args()
    logger.setLevel(logging.ERROR)
    times: Times = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        rules = Path(folder, "rules.yaml")
        rules.write_text(RULES, encoding="utf-8")
        with timed(times, "start-up, once"):
            guarding.start(guarding.Enforcement.of(rules, dry_run=False, fail_open=False))
    for _ in range(arguments.runs):
        one_run(times, arguments.spans)
    print(f"start-up, once: {times.pop('start-up, once')[0][0]:.2f} s of CPU")
    del times[""]
    print(f"{'ms':16}{'CPU median':>12}{'CPU worst':>12}{'wall median':>13}")
    medians = []
    for name, pairs in times.items():
        cpu, wall = ([each * 1000 for each in column] for column in zip(*pairs, strict=True))
        medians.append(statistics.median(cpu))
        print(f"{name:16}{medians[-1]:12.1f}{max(cpu):12.1f}{statistics.median(wall):13.1f}")
    return 0 if max(medians) <= TARGET_MS else 1


if __name__ == "__main__":
    sys.exit(main())
