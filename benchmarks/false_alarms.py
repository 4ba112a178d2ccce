"""Measure how often `serve --window 1h` raises an alarm on traffic that did not change.

Runs arrive at random with a daily rhythm: the busiest hour has six times the runs of the quietest,
and harder questions. The window is judged after each run, but at most once a minute.
Every look goes through the window's own tests and the rules for notifying. Each month has a new
baseline. Exits 1 if unchanged traffic raises more than one alarm in 30 days.
"""

from __future__ import annotations

import argparse
import math
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))  # for when it is run by its path

from benchmarks.gate.crews import Crew, Synthetic, Trials
from crewtrace.compare import bands, levels, rates, window
from crewtrace.compare.pairs import Pairing
from crewtrace.model.failures import Example, FailureGroup
from crewtrace.model.results import RuleResult, Verdict
from crewtrace.rules import quantity
from crewtrace.triage.alerts import Alerts, Change, Look

HOUR_S, DAY_S, MONTH_S = 3600, 86_400, 30 * 86_400
BASELINE_RUNS, HISTORY_RUNS, CASES = 200, 2000, 50
_BAND = quantity.parse("within 20% of baseline", quantity.COUNT)
_SHARE = window.level_share(timedelta(hours=1))
_BAND_LEVEL = levels.Level(levels.of(1, False, None)[0].chance * _SHARE, is_window=True)
_RATE_LEVEL = levels.Level(levels.of(0, True, None)[1].chance * _SHARE, is_window=True)


class Watch(NamedTuple):
    draw: Callable[[float], float]  # a run's figure, at a `rhythm`
    tell: Callable[[int, Mapping[int, float]], list[Change]]  # now, and the figures by their end


def rhythm(second: float) -> float:
    """Give -1 at midnight and 1 at noon."""
    return -math.cos(second / DAY_S * math.tau)


def arrivals(runs_an_hour: float, rng: random.Random) -> Iterator[float]:
    second = rng.uniform(0, DAY_S)
    while True:
        second += rng.expovariate(runs_an_hour * 2.4 / 1.4 / HOUR_S)
        if rng.uniform(0, 2.4) < 1.4 + rhythm(second):
            yield second


def whole_days(draw: Callable[[float], float], runs: int, rng: random.Random) -> list[float]:
    return [draw(rhythm(second)) for second, _ in zip(arrivals(1, rng), range(runs), strict=False)]


def of_rule(draw: Callable[[float], float], judge: Callable[[Sequence[float]], Verdict]) -> Watch:
    alerts = Alerts()

    def tell(now_ns: int, figures: Mapping[int, float]) -> list[Change]:
        verdict = judge(list(figures.values()))
        result = RuleResult(
            name="", severity="error", verdict=verdict, applied=0, violated=0, undecided=0
        )
        return alerts.of_rules([result], Look(now_ns, HOUR_S * 10**9, [], {}))

    return Watch(draw, tell)


def tokens(crew: Crew, rng: random.Random, times: float = 1) -> Watch:
    """Watch `tokens: within 20% of baseline`, on runs that use `times` the baseline's."""
    cases = sorted(crew.draw(rng, CASES, 40)["tokens"].values(), key=fmean)
    light, heavy = cases[: CASES // 2], cases[CASES // 2 :]

    def draw(beat: float) -> float:
        return rng.choice(rng.choice(heavy if rng.random() < 0.5 + 0.1 * beat else light))

    before = whole_days(draw, BASELINE_RUNS, rng)
    usual = fmean(before)

    def judge(after: Sequence[float]) -> Verdict:
        if bands.is_inside(usual, fmean(after), _BAND):  # as below, only sooner
            return "pass"
        found = bands.compare_groups(before, after, bands.Figure(_BAND), _BAND_LEVEL)
        return "fail" if found.is_confirmed else "undecided"

    return of_rule(lambda beat: draw(beat) * times, judge)


def breaks(rng: random.Random, share: float, beat: float) -> bool:
    return rng.random() < share * (1 + 0.2 * beat)


def rate(rng: random.Random, broken: float = 0.05) -> Watch:
    """Watch `holds: in 90% of runs`, on a crew that breaks the rule this often."""

    def judge(after: Sequence[float]) -> Verdict:
        if sum(after) <= 0.1 * len(after):
            return "pass"
        return "fail" if window.is_rate_confirmed(0.9, len(after), int(sum(after))) else "undecided"

    return of_rule(partial(breaks, rng, broken), judge)


def as_often(rng: random.Random, broken: float = 0.1) -> Watch:
    """Watch `holds: as often as baseline`, where the baseline broke it in a tenth of its runs."""
    before = [not each for each in whole_days(partial(breaks, rng, 0.1), BASELINE_RUNS, rng)]

    @cache
    def judge(runs: int, violated: int) -> Verdict:
        after = [number >= violated for number in range(runs)]
        pairing = Pairing({"": before}, {"": after}, "", is_paired=False)
        return rates.as_often({"": pairing}, _RATE_LEVEL)[""].verdict

    return of_rule(partial(breaks, rng, broken), lambda after: judge(len(after), int(sum(after))))


def error(rng: random.Random, struck: float = 0.01) -> Watch:
    """Watch a tool's error, which struck one in a hundred of the runs that the store has."""

    def as_look(now_ns: int, figures: Mapping[int, float]) -> Look:
        own = [end_ns for end_ns, has_failed in figures.items() if has_failed]
        ends = {str(end_ns): end_ns for end_ns in figures}
        return Look(now_ns, HOUR_S * 10**9, [group(own)] if own else [], ends)

    alerts = Alerts()
    earlier = whole_days(partial(breaks, rng, 0.01), HISTORY_RUNS, rng)
    history = as_look(0, dict(enumerate(earlier, MONTH_S * 10**9 - HISTORY_RUNS)))
    alerts.learn(history.groups, history.ends)
    return Watch(partial(breaks, rng, struck), lambda *now: alerts.of_groups(as_look(*now)))


def group(ends: Sequence[int]) -> FailureGroup:
    """Make the group of some runs, each named after its end."""
    return FailureGroup(
        key="0",
        kind="tool",
        subject="",
        pattern="",
        rules=(),
        run_ids=tuple(map(str, ends)),
        failed_runs=0,
        first_ns=ends[0],
        last_ns=ends[-1],
        trend=(),
        users=(),
        example=Example("", None, ""),
        distinctions=(),
    )


def alarms(
    watch: Watch, runs_an_hour: float, rng: random.Random, length_s: float = MONTH_S
) -> Iterator[float]:
    """Yield the seconds from the first run to each alarm."""
    recent: deque[tuple[int, float]] = deque()
    first_s = looked_s = 0.0
    for second in arrivals(runs_an_hour, rng):
        if second - (first_s := first_s or second) > length_s:
            return
        now_ns = int((MONTH_S + second) * 1e9)
        recent.append((now_ns, watch.draw(rhythm(second))))
        while recent[0][0] < now_ns - HOUR_S * 10**9:
            recent.popleft()
        if second - looked_s >= 60:
            looked_s, changes = second, watch.tell(now_ns + 1, dict(recent))
            yield from (second - first_s for each in changes if each.event in ("began", "rose"))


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
    for name, watch, fault in (
        ("tokens; twice as many", partial(tokens, crew, rng), 2),
        ("`in 90% of runs`, holding in 95%; 60%", partial(rate, rng), 0.4),
        ("`as often as baseline`, holding in 90%; 50%", partial(as_often, rng), 0.5),
        ("an error in 1% of runs; 30%", partial(error, rng), 0.3),
    ):
        for hourly in options.runs_an_hour:
            false = fmean(len(list(alarms(watch(), hourly, rng))) for _ in range(options.months))
            delays = (next(alarms(watch(fault), hourly, rng), MONTH_S) for _ in range(11))
            print(f"| {name} | {hourly} | {false:.2f} | {median(delays) / 60:,.0f} |", flush=True)
            worst = max(worst, false)
    return int(worst > 1)


if __name__ == "__main__":
    sys.exit(main())
