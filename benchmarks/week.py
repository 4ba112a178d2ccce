"""Make a store of a week's synthetic traffic, in which three causes of failure are planted.

    python benchmarks/week.py STORE --runs 5000

It writes the rules beside the store, as STORE.yaml. The week ends now.

| from | what changes | what it brings |
| --- | --- | --- |
| Day 3 | A new commit | `lookup_order` fails, and ends its run |
| Day 5 | Half of the runs get a new model | Refunds are made with no look at the policy |
| Day 6 | Nothing that was deployed | `track_parcel` times out for the region eu |

Rate limits and empty searches strike a few runs at random all week.
"""

from __future__ import annotations

import argparse
import math
import random
import sys
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from itertools import islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))  # for when it is run by its path

from crewtrace import conventions
from tests.support.traces import RunBuilder, save

OLD_COMMIT, NEW_COMMIT = "4f1c9a7e02b6" + "0" * 28, "b83d5e60c1fa" + "0" * 28
OLD_MODEL, NEW_MODEL = "gpt-4o", "gpt-4.1-mini"
REFUND_RULE = "the policy is read before a refund"
RULES = f"""\
rules:
  {REFUND_RULE}:
    when: {{calls: issue_refund}}
    calls: refund_policy
  no run crashes:
    completes: true
"""
_QUESTIONS = {
    "refund": "I would like my money back for order {}.",
    "parcel": "Where is my parcel? The order is {}.",
    "advice": "Does the kettle in order {} work abroad?",
}


def traffic(runs: int, end: datetime, seed: int = 0) -> Iterator[RunBuilder]:
    """Yield the week's runs, oldest first. The same arguments always give the same runs."""
    rng = random.Random(seed)
    minutes = range(7 * 24 * 60)
    busyness = [1.4 - math.cos(minute / 1440 * math.tau) for minute in minutes]
    for day in sorted((m + rng.random()) / 1440 for m in rng.choices(minutes, busyness, k=runs)):
        yield _run(rng, day, end - timedelta(days=7 - day), users=max(runs // 8, 1))


def _run(rng: random.Random, day: float, started: datetime, users: int) -> RunBuilder:
    topic, order = rng.choice(list(_QUESTIONS)), f"A-{rng.randrange(10_000, 99_999)}"
    user = rng.randrange(users)
    region, plan = ("us", "eu", "apac")[user % 3], "pro" if user % 4 == 0 else "free"
    commit = NEW_COMMIT if day >= 2 else OLD_COMMIT
    model = NEW_MODEL if day >= 4 and rng.random() < 0.5 else OLD_MODEL
    run = RunBuilder(
        "support",
        None,
        None,
        {"question": _QUESTIONS[topic].format(order)},
        started=started,
        run_id=f"{rng.getrandbits(128):032x}",
        user=f"user-{user}",
        session=f"chat-{user}-{int(day)}",
        metadata={"region": region, "plan": plan},
    )
    labels = {conventions.GIT_COMMIT: commit}

    def step(tool: str, error: str | None = None) -> None:
        with run.step():
            run.llm(round(rng.lognormvariate(6.8, 0.4)), rng.randrange(30, 160), model)
            outcome = "error" if error else "ok"
            run.tool(tool, {"order": order}, error or "found", outcome, error=error)

    is_lost = commit == NEW_COMMIT and rng.random() < 0.12
    fatal = f"LookupError: order {order} is not in shard {rng.randrange(16)}" if is_lost else None
    answer = None if fatal else f"I have looked into order {order}, and it is settled."
    with run.task("answer", output=answer, error=fatal), run.agent("Support agent", error=fatal):
        if rng.random() < 0.006:
            wait = f"RateLimitError: try again in {rng.uniform(1, 30):.1f}s"
            run.llm(model=model, error=wait, refused=True)
        step("lookup_order", fatal)
        if not fatal and topic == "refund":
            if model == OLD_MODEL or rng.random() < 0.3:
                step("refund_policy")
            step("issue_refund")
        elif not fatal and topic == "parcel":
            is_down = day >= 5 and region == "eu" and rng.random() < 0.9
            host = f"10.2.{rng.randrange(256)}.{rng.randrange(256)}:443"
            timeout = f"TimeoutError: no answer from {host} at {started:%H:%M:%S}"
            step("track_parcel", timeout if is_down else None)
        elif not fatal:
            step("search_help", "ValueError: no article matches" if rng.random() < 0.01 else None)
    return run.finish(answer, fatal, attributes=labels)


def build(store: str | Path, runs: int, end: datetime, seed: int = 0) -> None:
    made = traffic(runs, end, seed)
    while batch := list(islice(made, 2000)):
        save(store, *batch)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store")
    parser.add_argument("--runs", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    build(arguments.store, arguments.runs, datetime.now(timezone.utc), arguments.seed)
    Path(f"{arguments.store.removeprefix('chdb://')}.yaml").write_text(RULES, "utf-8")
