"""Measure how often `serve --window 1h` raises an alarm on traffic that did not change.

Runs arrive at random, and the window is judged after each. Every look goes through the window's
own tests and the rules for notifying. Each month has a new baseline. Exits 1 if unchanged traffic
raises more than one alarm in 30 days.
"""

from __future__ import annotations

import argparse
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from statistics import fmean, median

sys.path.insert(0, str(Path(__file__).parents[1]))  # for when it is run by its path

from benchmarks.gate.crews import Crew, Synthetic, Trials
from crewtrace.compare import bands, levels, window
from crewtrace.model.results import RuleResult, Verdict
from crewtrace.rules import quantity
from crewtrace.triage.alerts import Alerts

HOUR_S, MONTH_S = 3600, 30 * 86_400
BASELINE_RUNS, CASES = 200, 50
_BAND = quantity.parse("within 20% of baseline", quantity.COUNT)
_CHANCE = levels.of(1, False, None)[0].chance * window.level_share(timedelta(hours=1))
_LEVEL = levels.Level(_CHANCE, is_window=True)

Judge = Callable[[Sequence[float]], Verdict]
Watch = tuple[Callable[[], float], Judge]  # draws a run's figure, and judges a window of them


def tokens(crew: Crew, rng: random.Random, times: float = 1) -> Watch:
    """Watch `tokens: within 20% of baseline`, on runs that use `times` the baseline's."""
    pool = [each for own in crew.draw(rng, CASES, 40)["tokens"].values() for each in own]
    before = rng.choices(pool, k=BASELINE_RUNS)
    usual = fmean(before)

    def judge(after: Sequence[float]) -> Verdict:
        if bands.is_inside(usual, fmean(after), _BAND):  # as below, only sooner
            return "pass"
        found = bands.compare_groups(before, after, bands.Figure(_BAND), _LEVEL)
        return "fail" if found.is_confirmed else "undecided"

    return lambda: rng.choice(pool) * times, judge


def rate(rng: random.Random, holds: float) -> Watch:
    """Watch `holds: in 90% of runs`, on a crew that holds this often."""

    def judge(broken: Sequence[float]) -> Verdict:
        if sum(broken) <= 0.1 * len(broken):
            return "pass"
        is_confirmed = window.is_rate_confirmed(0.9, len(broken), int(sum(broken)))
        return "fail" if is_confirmed else "undecided"

    return lambda: rng.random() > holds, judge


def alarms(
    watch: Watch, runs_an_hour: float, length_s: float, rng: random.Random
) -> Iterator[float]:
    """Yield the second at which each alarm is raised."""
    draw, judge = watch
    alerts, now_s = Alerts(), 0.0
    times: deque[float] = deque()
    figures: deque[float] = deque()
    while (now_s := now_s + rng.expovariate(runs_an_hour / HOUR_S)) < length_s:
        times.append(now_s)
        figures.append(draw())
        while times[0] < now_s - HOUR_S:
            times.popleft()
            figures.popleft()
        result = RuleResult(
            name="", severity="error", verdict=judge(figures), applied=0, violated=0, undecided=0
        )
        changes = alerts.of_rules([result], [], int((MONTH_S + now_s) * 1e9), HOUR_S * 10**9)
        yield from (now_s for change in changes if change.event == "began")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--noise", type=Path, help="as for gate_simulation.py")
    parser.add_argument("--months", type=int, default=5)
    parser.add_argument("--runs-an-hour", type=int, nargs="+", default=[5, 30, 120])
    options = parser.parse_args()
    crew = Trials.read(options.noise) if options.noise else Synthetic()
    print(
        "| unchanged; faulty | runs an hour | false alarms in 30 days | minutes to tell a fault |"
    )
    print("| --- | --- | --- | --- |")
    worst, rng = 0.0, random.Random(0)
    for name, unchanged, faulty in (
        ("tokens; twice as many", lambda: tokens(crew, rng), lambda: tokens(crew, rng, 2)),
        ("rate of 95%; 60%", lambda: rate(rng, 0.95), lambda: rate(rng, 0.6)),
    ):
        for hourly in options.runs_an_hour:
            months = (alarms(unchanged(), hourly, MONTH_S, rng) for _ in range(options.months))
            false = fmean(len(list(month)) for month in months)
            delays = (next(alarms(faulty(), hourly, MONTH_S, rng), MONTH_S) for _ in range(11))
            print(f"| {name} | {hourly} | {false:.2f} | {median(delays) / 60:,.0f} |", flush=True)
            worst = max(worst, false)
    return int(worst > 1)


if __name__ == "__main__":
    sys.exit(main())
