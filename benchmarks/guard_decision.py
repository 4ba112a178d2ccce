"""What the guard's decision adds to a tool call, in runs that already have 200 and 2,000 calls.

    python benchmarks/guard_decision.py

The guard is asked as capture asks it, with no model and no tool body. Exits 1 if a median is above
20 ms of CPU time in the short run, or in the long run more than 5 times what it is in the short.

It then times a decision under `per: session` rules, in a session's 21st turn, with the earlier
turns in the spool and then in the database, among other sessions'.
"""

from __future__ import annotations

import argparse
import logging
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import crewtrace
from crewtrace import conventions as names
from crewtrace.integrations import enforcement
from crewtrace.store.database import writing
from crewtrace.tracing import span_writer, spans
from crewtrace.tracing.faults import logger
from crewtrace.tracing.settings import TracingOptions

TARGET_MS, TARGET_RATIO = 20, 5
RULES = """
rules:
  nothing is deleted: {never_calls: delete_*}
  no large refund: {never_calls: {tool: refund, args: {amount: at least 5000}}}
  known tools only: {only_calls: [policy_lookup, refund, close_case, notify]}
  lookup first: {each_call: refund, preceded_by: {tool: policy_lookup, same: policy_id}}
  not once closed: {each_call: refund, never_after: close_case}
  currency of the policy: {each_call: refund, args: {currency: {from: policy_lookup.currency}}}
  no loops: {identical_calls: at most 2}
  few calls: {tool_calls: at most 100k}
  quick: {duration: at most 30m}
  cheap: {tokens: at most 100000k}
  quiet after a fraud:
    when: {calls: {tool: policy_lookup, args: {policy_id: fraud}}}
    never_calls: notify
  notices are about known policies:
    any: [{never_calls: notify}, {each_call: notify, args: {policy_id: {from: policy_lookup}}}]
"""
SESSION_RULES = """
rules:
  lookup first:
    per: session
    each_call: refund
    preceded_by: {tool: policy_lookup, same: policy_id}
  few refunds: {per: session, calls: {tool: refund, times: at most 1000}}
  cheap: {per: session, tokens: at most 100000k}
"""
TURNS, LOOKUPS = 20, 5  # in a session, and in each turn
USAGE = {names.INPUT_TOKENS: 900, names.OUTPUT_TOKENS: 40}
Times = dict[str, list[float]]


@contextmanager
def timed(times: Times, name: str) -> Iterator[None]:
    began = time.process_time()
    yield
    times[name].append(time.process_time() - began)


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


def one_run(times: Times, calls: int, rounds: int) -> None:
    def refund(policy: str, amount: int) -> dict[str, object]:
        return {"policy_id": policy, "amount": amount, "currency": "USD"}

    with spans.start("crew", "refunds").entered(), spans.start("agent", "Clerk").entered():
        for first in range(0, calls, 100):
            with timed(times, "100 lookups, all told"):
                for number in range(first, first + 100):
                    step(times, "", "policy_lookup", {"policy_id": f"P-{number}"}, False)
        for number in range(rounds):
            policy = f"P-{calls - 1 - number}"  # among the last, which a search comes to last
            step(times, "lookup allowed", "policy_lookup", {"policy_id": policy}, False)
            step(times, "refund allowed", "refund", refund(policy, 120), False)
            step(times, "refund blocked", "refund", refund("unknown", number), True)
            step(times, "notice allowed", "notify", {"policy_id": policy}, False)


def turn(times: Times, session: str, refunds: Sequence[str], store: Path | None = None) -> None:
    """Time a refund under each name. With `store`, the spool is folded before the last."""
    with crewtrace.label(session=session), spans.start("crew", "refunds").entered():
        for place, name in enumerate(refunds, 1):
            if store and place == len(refunds):
                fold(store)
            call = spans.start("tool", "refund", {names.TOOL_ARGUMENTS: {"policy_id": "P-0"}})
            assert call.run
            with timed(times, name):
                objection = call.run.guards[0].objection(call)
            if objection:
                sys.exit(f"wrong decision in a session: {objection}")
            call.end()


def fold(store: Path) -> None:
    with writing(store):
        pass


def in_sessions(folder: Path, sessions: int, rounds: int) -> Times:
    times: Times = defaultdict(list)
    store, rules = folder / "store", folder / "sessions.yaml"
    rules.write_text(SESSION_RULES, encoding="utf-8")
    span_writer.turn_on(TracingOptions(folder, str(store)))
    enforcement.stop()
    for _ in range(TURNS):
        for session in range(sessions):
            with crewtrace.label(session=f"chat-{session}"), spans.start("crew", "c").entered():
                for number in range(LOOKUPS):
                    with spans.start("step", "step").entered():
                        spans.start("llm", "gpt-4o-mini", USAGE).end()
                        looked_up = {names.TOOL_ARGUMENTS: {"policy_id": f"P-{number}"}}
                        spans.start("tool", "policy_lookup", looked_up).end()
    enforcement.start(enforcement.Enforcement.of(rules, dry_run=False, fail_open=False))
    for session in range(rounds):
        turn(times, f"chat-{session}", ["first, from the spool", "later in the turn"])
    fold(store)
    for session in range(rounds):
        refunds = ["first, from the database", "later in the turn", "after a fold"]
        turn(times, f"chat-{session}", refunds, store)
    span_writer.turn_off()
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--calls", type=int, default=200, help="in the short run: a multiple of 100"
    )
    parser.add_argument("--runs", type=int, default=5, help="of each length, taken in turn")
    arguments = parser.parse_args()
    logger.setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        rules = Path(folder, "rules.yaml")
        rules.write_text(RULES, encoding="utf-8")
        began = time.process_time()
        enforcement.start(enforcement.Enforcement.of(rules, dry_run=False, fail_open=False))
        print(f"start-up, once: {time.process_time() - began:.2f} s of CPU")
    sizes = arguments.calls, 10 * arguments.calls
    times: dict[int, Times] = {calls: defaultdict(list) for calls in sizes}
    for _ in range(arguments.runs):
        for calls in sizes:
            one_run(times[calls], calls, rounds=6)
    print(f"{'CPU ms, median':24}{sizes[0]:>8,} calls{sizes[1]:>8,} calls{'ratio':>8}")
    is_met = True
    for name in filter(None, times[sizes[0]]):
        short, long = (statistics.median(times[calls][name]) * 1000 for calls in sizes)
        print(f"{name:24}{short:14.1f}{long:14.1f}{long / short:8.2f}")
        is_met &= long / short <= TARGET_RATIO and (short <= TARGET_MS or name.startswith("100 "))
    print(f"\n{f'in turn {TURNS + 1} of a session':32}CPU ms, median")
    with tempfile.TemporaryDirectory() as folder:
        for name, taken in in_sessions(Path(folder), sessions=50, rounds=9).items():
            print(f"{name:32}{statistics.median(taken) * 1000:14.1f}")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
